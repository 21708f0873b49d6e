//! A Directory becomes a Quota.

use crate::support::vm::FILESYSTEMS;
use crate::support::*;

const FILL: &str = "mkdir -p a/b c; head -c 3200000 /dev/urandom >a/b/file; ln a/b/file c/second; ln -s ../a c/link; \
                    mkfifo c/pipe; chown -h 5:6 c/link a/b; touch -d 2001-01-01 c a/b/file";
const DESCRIBE: &str = "find . -mindepth 1 | sort | xargs stat -c '%N %F %a %u:%g %h %Y' | sed -E 's/(directory [^ ]+ [^ ]+) [0-9]+/\\1/'; \
                        sha256sum a/b/file";

#[test]
fn a_directory_is_converted_at_its_next_restart_with_every_file_as_it_was() {
    let t = Scenario::emulated("convert", false);
    let in_each = |script: &str| t.sh("user", &format!("for dir in /v/*; do cd $dir; {script}; done"));
    t.apply(FILESYSTEMS.map(|it| vm::volume(it, it, "Directory", "8Mi")));
    t.apply([vm::user("user", &FILESYSTEMS)]);
    t.running("user");
    in_each(FILL);
    let before = in_each(DESCRIBE);
    for name in FILESYSTEMS {
        let said = t.berth(&format!("convert {name} --backend Quota --yes")).ok();
        assert_says(&said, "when its pods next stop");
        t.reason(&format!("bpv/{name}"), "ConversionPending", "restart them");
    }
    t.delete("pod/user");
    t.apply([vm::user("user", &FILESYSTEMS)]);
    t.running("user");
    assert_eq!(in_each(DESCRIBE), before);
    for name in FILESYSTEMS {
        assert_eq!(t.well(&format!("bpv/{name}"), "8Mi")["status"]["backend"], "Quota");
        assert!((3..=4).contains(&t.flood("user", &format!("/v/{name}/a/b"))), "{name}");
    }
    // `mv` would copy what it cannot rename, and so hide a file that is outside the project.
    let inodes = "stat -c %i link pipe second";
    assert_eq!(
        in_each(&format!("cd c; {inodes}")),
        in_each(&format!("mv c/* a; cd a; {inodes}"))
    );
}
