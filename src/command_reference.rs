//! Makes docs/commands.md from the commands' own help, and fails if the committed page differs.

use clap::CommandFactory;

#[test]
fn generated_reference_matches_the_commands() {
    let mut program = super::Arguments::command();
    program.build();
    let mut page = format!(
        "# Commands\n\n<!-- Generated from src/cli by `make generate`. -->\n\nEach also runs as `kubectl berth`, and takes the global options.\n\n```text\n{}```\n",
        program.render_help()
    );
    for command in program
        .get_subcommands_mut()
        .filter(|command| !command.is_hide_set() && command.get_name() != "help")
    {
        let own = command.clone().mut_args(|argument| {
            if argument.is_global_set() {
                argument.hide(true)
            } else {
                argument
            }
        });
        page += &format!(
            "\n## {}\n\n```text\n{}```\n",
            command.get_name(),
            own.clone().render_help()
        );
    }
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
    if std::env::var_os("BERTH_BLESS").is_some() {
        std::fs::write(file, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).is_ok_and(|found| found == page),
        "docs/commands.md is out of date: run `make generate`"
    );
}
