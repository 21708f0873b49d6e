//! The Quota backend on each filesystem.

use crate::support::vm::{FILESYSTEMS, WITH_PROJECTS};
use crate::support::*;

/// A Quota volume on each filesystem, named for it, in the pod `user`.
pub fn start(t: &Namespace, filesystems: &[&str], size: &str) {
    t.apply(filesystems.iter().map(|it| vm::volume(it, it, "Quota", size)));
    t.apply([vm::user("user", filesystems)]);
    t.running("user");
}

/// What fits in a volume of 8Mi. On ext4 its directories take blocks too.
pub fn whole_mebibytes(filesystem: &str) -> u64 {
    if filesystem == "xfs" { 8 } else { 7 }
}

pub fn project_of(dir: &str) -> u32 {
    let record: Value = serde_json::from_str(&vm::on(&format!("cat {dir}/record.json")).ok()).unwrap();
    record["body"]["project"].as_u64().unwrap() as u32
}

#[test]
fn a_volume_is_held_to_its_size_and_its_inodes_and_df_shows_them() {
    let t = Scenario::emulated("limit", false);
    start(&t, &WITH_PROJECTS, "8Mi");
    for name in WITH_PROJECTS {
        let dir = format!("/v/{name}");
        assert_eq!(t.df("user", &dir), (8, 512));
        assert_eq!(t.flood("user", &dir), whole_mebibytes(name));
        let files = t.sh(
            "user",
            &format!("cd {dir}; for n in $(seq 600); do true 2>/dev/null >$n || break; done; ls | wc -l"),
        );
        assert_eq!(files, "510");
        t.raises(&format!("bpv/{name}"), "VolumeFull", "used up");
    }
}

#[test]
fn a_volume_grows_and_shrinks_in_use_but_not_below_what_it_holds() {
    let t = Scenario::emulated("resize", false);
    start(&t, &FILESYSTEMS, "8Mi");
    let resize = |size: &str| {
        FILESYSTEMS
            .iter()
            .for_each(|name| t.patch(&format!("bpv/{name}"), json!({"spec": {"size": size}})))
    };
    resize("32Mi");
    for name in FILESYSTEMS {
        t.well(&format!("bpv/{name}"), "32Mi");
    }
    t.sh(
        "user",
        "for dir in /v/*; do dd if=/dev/zero of=$dir/kept bs=1M count=10 conv=fsync; done",
    );
    resize("9Mi");
    for name in FILESYSTEMS {
        t.reason(&format!("bpv/{name}"), "DoesNotFit", "which is more than 9Mi");
    }
    assert_eq!(t.df("user", "/v/xfs").0, 32);
    resize("16Mi");
    for name in FILESYSTEMS {
        t.well(&format!("bpv/{name}"), "16Mi");
        assert!((4..=6).contains(&t.flood("user", &format!("/v/{name}"))), "{name}");
    }
}

#[test]
fn a_copy_of_a_volume_gets_a_free_project_and_an_erased_one_leaves_no_limit() {
    let t = Scenario::emulated("copied", false);
    t.apply([vm::volume("xfs", "xfs", "Quota", "8Mi").spec(json!({"keepFor": "1h"}))]);
    let dir = vm::volume_dir(&t, "xfs");
    let first = project_of(&dir);
    t.delete("bpv/xfs");
    t.until("storedvolumes", "has it released", |_| {
        t.stored()[0]["status"]["eraseAt"].is_string()
    });
    // As if the store had come by rsync, to a filesystem where somebody has that ID. An agent that looked in between
    // would rightly call the data lost.
    let agent = release::pid(&release::agent(vm::NODE));
    let copy = "for part in data project; do cp -a $part new; rm -r $part; mv new $part; done";
    vm::on(&format!(
        "cd {dir}; echo kept >data/file; kill -STOP {agent}; {copy}; kill -CONT {agent}"
    ))
    .ok();
    start(&t, &["xfs"], "8Mi");
    assert_eq!(
        (t.sh("user", "cat /v/xfs/file"), t.flood("user", "/v/xfs")),
        ("kept".into(), 7)
    );
    let second = project_of(&dir);
    assert_ne!(first, second);

    let has_limit = |id: u32| {
        vm::on("xfs_quota -x -c 'report -p -n' /mnt/xfs")
            .ok()
            .contains(&format!("#{id} "))
    };
    assert!(has_limit(second));
    t.patch("bpv/xfs", json!({"spec": {"keepFor": "0s"}}));
    t.delete("pod/user bpv/xfs");
    eventually("it is erased", || require(t.stored().is_empty(), ""));
    assert!(has_limit(first) && !has_limit(second));
}

#[test]
fn an_import_comes_under_its_quota_and_one_that_is_too_large_is_left_alone() {
    let t = Scenario::emulated("import", false);
    let source = format!("/mnt/ext4/{}", t.name);
    vm::on(&format!(
        "mkdir -p {source}/inner; dd if=/dev/zero of={source}/inner/file bs=1M count=5"
    ))
    .ok();
    let import = |size: &str| {
        t.berth(&format!(
            "import old --yes --node node9 --class berth-ext4 --path {source} --size {size}"
        ))
    };
    import("4Mi").refused("which is more than --size 4Mi");
    import("8Mi").ok();
    t.apply([vm::user("user", &["old"])]);
    t.running("user");
    assert_eq!(t.flood("user", "/v/old/inner"), 2);
}
