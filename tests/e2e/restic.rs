//! Backups, with stock restic and an S3 server.

use crate::support::s3::{S3, backup};
use crate::support::*;
use std::os::unix::ffi::OsStrExt;

const ODDITIES: &str = r#"cd $1; mkdir -p deep/empty; head -c 300000 /dev/urandom >deep/file; ln deep/file link; ln -s deep/file pointer
    echo bytes >"$(printf 'not\377utf8')"; echo text >'a b,$(RESTIC_PASSWORD)*'; mkfifo pipe; truncate -s 8M holes; echo end >>holes
    chown 12:34 deep/file; chmod 4751 deep/file; chown 56:78 .; chmod 2750 ."#;
const DESCRIBE: &str = r#"cd $1; find . | sort | while read -r name; do stat -c '%N %a %u:%g %F' "$name"; done | od -c
    stat -c '%h %Y' link; find . -type f | sort | while read -r name; do md5sum <"$name"; done; test $(du -k holes | cut -f1) -lt 2000"#;

fn in_dir(script: &str, dir: &str) -> String {
    format!("export LC_ALL=C; set -- {dir}; {script}")
}

fn with_device(pod: Value, claim: &str) -> Value {
    let mut volumes = items(&pod["spec"]["volumes"]).to_vec();
    volumes.push(json!({"name": "raw", "persistentVolumeClaim": {"claimName": claim}}));
    pod.spec(json!({"volumes": volumes}))
        .container(json!({"volumeDevices": [{"name": "raw", "devicePath": "/dev/raw"}]}))
}

fn attribute(path: std::path::PathBuf) -> Vec<u8> {
    let mut value = [0; 16];
    let length = rustix::fs::getxattr(path, "user.colour", &mut value).unwrap();
    value[..length].to_vec()
}

#[test]
fn every_kind_of_file_and_a_raw_device_come_back_through_berth_and_through_stock_restic() {
    let t = Scenario::shared("restic");
    let elsewhere = t.another_namespace("restic-copy");
    let s3 = S3::with_target(&t, &[&t.name, &elsewhere.name], json!({}));
    let user = with_device(pod("user").mount("files").mount("image"), "raw");
    t.apply([
        volume("files", "32Mi"),
        claim("image", "berth-image", "32Mi"),
        claim("raw", "berth-image", "16Mi").spec(json!({"volumeMode": "Block"})),
        user.clone(),
    ]);
    let node = node_of(&t.running("user"));
    t.sh(
        "user",
        &format!("{}; {}", in_dir(ODDITIES, "/data"), in_dir(ODDITIES, "/data2")),
    );
    t.sh("user", "dd if=/dev/urandom of=/dev/raw bs=1M seek=3 count=2 conv=fsync");
    let marked = cluster::volume_dir(&node, &t.claim_id("files")).join("data/deep/file");
    rustix::fs::setxattr(marked, "user.colour", b"teal", rustix::fs::XattrFlags::empty()).unwrap();
    let describe = |t: &Namespace| {
        t.running("user");
        [
            in_dir(DESCRIBE, "/data"),
            in_dir(DESCRIBE, "/data2"),
            "md5sum </dev/raw".into(),
        ]
        .map(|script| t.sh("user", &script))
    };
    let before = describe(&t);
    let tenant = t.editor();
    assert_says(
        &tenant(&format!("backup files --name all --to {}", s3.name)).printed(),
        "raw is taken too",
    );
    t.ready("backup/all");
    eventually("its snapshot is gone", || {
        require(t.stored().len() == 3, t.stored().len())
    });

    let out = tempfile::tempdir().unwrap();
    s3.restic(&format!("restore latest --host {} --sparse --target", t.name))
        .arg(out.path())
        .ok();
    let root = out.path().join("volumes");
    for name in ["files", "image"] {
        let sums = Run::new("sh").arg("-ec").arg(in_dir(
            "cd $1; stat -c '%h %a %u:%g' deep/file; cat not*; test $(du -k holes | cut -f1) -lt 2000",
            &root.join(name).to_string_lossy(),
        ));
        assert_eq!(sums.ok(), "2 4751 12:34\nbytes\n");
        assert!(
            root.join(name)
                .join(std::ffi::OsStr::from_bytes(b"not\xffutf8"))
                .exists()
        );
    }
    assert_eq!(attribute(root.join("files/deep/file")), b"teal");
    assert_says(&Run::new("md5sum").arg(root.join("raw/image")).ok(), &before[2][..32]);

    assert_says(&tenant("backups all files/deep").ok(), "12:34");
    assert_eq!(
        tenant("fetch all --to -").arg("image/a b,$(RESTIC_PASSWORD)*").ok(),
        "text\n"
    );
    tenant("fetch all files/absent").refused("the backup has no files/absent");
    elsewhere.editor()(&format!("restore --backup all --from-namespace {} --yes", t.name)).refused("lack a right");
    let reaching = restore("theirs", json!({"backup": "all", "backupNamespace": t.name}));
    elsewhere
        .send(&format!("create --as {}", elsewhere.name), [reaching])
        .refused("only someone who may");

    elsewhere
        .berth(&format!("restore --backup all --from-namespace {} --yes", t.name))
        .ok();
    elsewhere.apply([user.clone()]);
    assert_eq!(describe(&elsewhere), before);

    t.sh(
        "user",
        "rm -r /data/deep /data2/deep; dd if=/dev/urandom of=/dev/raw bs=1M count=8",
    );
    t.delete("pod/user");
    assert_says(&tenant("restore --backup all --yes").ok(), "To undo that");
    t.apply([user]);
    assert_eq!(describe(&t), before);
    assert_eq!(
        attribute(cluster::volume_dir(&node, &t.claim_id("files")).join("data/deep/file")),
        b"teal"
    );
}

#[test]
fn an_unchanged_file_is_not_read_again_and_one_that_only_looks_unchanged_is() {
    let t = Scenario::shared("unchanged");
    let s3 = S3::with_target(&t, &[&t.name], json!({}));
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    t.running("user");
    let write = |word: &str| {
        t.sh(
            "user",
            &format!("echo {word} >/data/file; touch -d '2020-01-01 00:00' /data/file; sleep 3"),
        )
    };
    let unmodified = |name: &str| {
        t.berth(&format!("backup data --name {name} --to {}", s3.name)).ok();
        s3.snapshots().pop().unwrap()["summary"]["files_unmodified"].clone()
    };
    write("one");
    assert_eq!([unmodified("first"), unmodified("second")], [0, 1]);
    write("two");
    assert_eq!(unmodified("third"), 0);
    t.berth("restore data --backup third --to beside --yes").ok();
    t.apply([pod("reader").mount("beside")]);
    t.running("reader");
    assert_eq!(t.sh("reader", "cat /data/file"), "two");
}

#[test]
fn the_manuals_schedule_backs_up_rehearses_and_rotates_and_a_new_namespace_gets_its_data_back() {
    let t = Scenario::shared("scheduled");
    let s3 = S3::with_target(&t, &[&t.name], json!({"pruneEvery": "1s"}));
    let examples: Vec<Value> = manual::blocks("docs/back-up.md", "yaml")
        .iter()
        .filter(|it| !manual::is_values(it))
        .flat_map(|it| documents(it))
        .collect();
    t.send("apply --dry-run=server", examples.clone()).ok();
    let often = json!({"to": s3.name, "schedule": "* * * * *", "rehearse": "* * * * *", "keep": {"last": 1, "hourly": null, "daily": null}});
    let data = examples
        .into_iter()
        .find(|it| it["kind"] == "PersistentVolume")
        .unwrap();
    let app = pod("app").mount("data").mount("wal");
    let manifests = [
        data.spec(json!({"size": "16Mi", "backups": often})),
        claim("wal", "berth", "16Mi"),
        stateful_set(&app, 1),
    ];
    t.apply(manifests.clone());
    let sum = t.fill("app-0");
    t.sh("app-0", "echo log >/data2/wal");
    let written = jiff::Timestamp::now();
    t.apply([backup("older", &["data", "wal"], &s3.name).annotation("berth.dev/scheduled-for", "data")]);
    t.ready("backup/older");
    within(180, "a scheduled backup has displaced the older one", || {
        let all = t.list("backups");
        let is_later = |it: &Value| is_ready(it) && time(&it["status"]["stored"]["takenAt"]) > written;
        require(
            all.iter().any(is_later) && all.iter().all(|it| name_of(it) != "older"),
            json!(all),
        )
    });
    assert!(!json!(s3.snapshots()).to_string().contains("name=older"));
    within(180, "a rehearsal has worked", || {
        t.check("pvc/data", |it| {
            it["metadata"]["annotations"]["berth.dev/rehearsed"].is_string()
        })
    });
    t.patch(&s3.object(), json!({"spec": {"pruneEvery": "1d"}}));

    remove(&t);
    t.gone(&format!("namespace/{}", t.name));
    t.create();
    t.apply(manifests);
    t.reason("bpv/data", "RestoreAvailable", "berth restore");
    t.stays_pending("app-0");
    let foreign = name_of(&t.list("backups")[0]);
    t.editor()(&format!("fetch {foreign} wal/wal --to -")).refused("An admin can run");
    assert_says(&t.berth("restore --all --yes").ok(), "backups of data, wal");
    assert_eq!(t.checksum("app-0"), sum);
    assert_eq!(t.sh("app-0", "cat /data2/wal"), "log");
}

#[test]
fn each_fault_of_a_target_is_named_holds_new_claims_back_and_rotates_nothing() {
    let t = Scenario::shared("target");
    let mut s3 = S3::with_target(&t, &[&t.name], json!({}));
    let (to, target) = (s3.name.clone(), s3.object());
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    t.fill("user");
    t.apply([backup("good", &["data"], &to)]);
    t.ready("backup/good");

    s3.set_password("mistyped");
    t.apply([backup("refused", &["data"], &to)]);
    t.reason("backup/refused", "BackupFailed", "wrong password");
    t.reason(&target, "TargetUnavailable", "wrong password");
    t.apply([
        claim("new", "berth", "16Mi").annotation("berth.dev/backup-to", &to),
        pod("new").mount("new"),
    ]);
    t.waits("pvc/new", "TargetUnavailable", "wrong password");
    s3.set_password("");
    t.waits("pvc/new", "TargetUnavailable", "has no RESTIC_PASSWORD");
    s3.set_password("password");
    s3.stop();
    t.waits("pvc/new", "TargetUnavailable", "connection refused");
    let aside = s3.bucket().with_file_name(".aside");
    std::fs::rename(s3.bucket(), &aside).unwrap();
    s3.start();
    t.reason(&target, "TargetUnavailable", "bucket");
    t.stays_pending("new");
    std::fs::rename(&aside, s3.bucket()).unwrap();
    t.assert_empty("new");

    let packs = Run::new("find")
        .arg(s3.bucket().join("data"))
        .words("-type f -size +100k -print -delete")
        .ok();
    assert!(!packs.is_empty());
    t.kubectl("annotate backup/good berth.dev/rehearse=now").ok();
    t.raises("backup/good", "BackupFailed", "its rehearsal failed");
    t.patch("backup/good", json!({"spec": {"keepFor": "0s"}}));
    t.patch(&target, json!({"spec": {"pruneEvery": "20s"}}));
    t.raises(&target, "BackupFailed", "the repository is damaged");
    assert_eq!(s3.snapshots().len(), 1);
    t.reason("backup/refused", "BackupFailed", "wrong password");
}
