//! What the command does before it connects.

use crate::support::{Run, assert_says, repo};

fn berth(words: &str) -> Run {
    Run::offline(env!("CARGO_BIN_EXE_berth")).words(words)
}

#[test]
fn it_runs_as_a_kubectl_plugin() {
    let plugins = std::path::Path::new(env!("CARGO_BIN_EXE_kubectl-berth"))
        .parent()
        .unwrap();
    let path = format!("PATH={}:{}", plugins.display(), std::env::var("PATH").unwrap());
    assert_says(
        &Run::offline("env").arg(path).words("kubectl berth --help").ok(),
        "Usage: kubectl berth",
    );
}

#[test]
fn it_writes_completions_for_a_shell() {
    assert_says(&berth("completion bash").ok(), "restore");
}

#[test]
fn it_says_what_is_wrong_with_a_command_line() {
    berth("volumes --context nowhere").refused("nowhere");
    berth("volumes --kubeconfig /no/such/file").refused("/no/such/file");
    berth("volumes -n a/b").refused("a namespace's name");
    berth("restore --all --since yesterday").refused("write a duration");
    berth("inspect").arg(repo("docs")).refused("is not a store");
}
