//! Backups while processes, nodes and the whole cluster die.

use crate::support::s3::{S3, backup, job_pod};
use crate::support::*;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

/// Makes another cluster in this one's place, with nothing on its disks.
fn destroy_and_rebuild() {
    let images = tempfile::tempdir().unwrap();
    Run::new("cp")
        .arg("-rT")
        .arg(cluster::dir().join("images"))
        .arg(images.path())
        .ok();
    cluster::command("down").ok();
    cluster::command("up 2").ok();
    for image in std::fs::read_dir(images.path()).unwrap() {
        cluster::command("load").arg(image.unwrap().path()).ok();
    }
    for machine in cluster::MACHINES {
        std::fs::create_dir_all(cluster::path(machine, "/mnt/small")).unwrap();
    }
    release::install(json!({}));
}

#[test]
#[ignore = "`make soak` runs it"]
fn postgresql_comes_back_from_its_manifests_on_a_new_cluster() {
    let t = Scenario::alone("rebuilt");
    let mut s3 = S3::with_target(&t, &[&t.name], json!({}));
    let server = postgres::with_two_volumes("db", "data", "wal").reserved().cpu(100);
    let manifests = [
        claim("wal", "berth", "256Mi"),
        claim("data", "berth", "256Mi").annotation("berth.dev/backup-to", &s3.name),
        stateful_set(&server, 1),
    ];
    t.apply(manifests.clone());
    t.running("db-0");
    postgres::prepare(&t, "db-0");
    let (acknowledged, stop, namespace) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false), (*t).clone());
    let before = std::thread::scope(|scope| {
        let _stop = postgres::Stop(&stop);
        scope.spawn(|| postgres::load(&namespace, "db-0", &acknowledged, &stop, 30));
        eventually("it has committed", || {
            require(acknowledged.lock().unwrap().len() > 20, "")
        });
        let before = acknowledged.lock().unwrap().clone();
        t.berth("backup data").ok();
        before
    });

    s3.stop();
    destroy_and_rebuild();
    s3.start();
    t.create();
    t.apply(manifests);
    t.waits("pvc/data", "TargetUnavailable", "there is no BackupTarget");
    t.stays_pending("db-0");
    s3.set_password("password");
    t.apply([s3.target(&[&t.name])]);
    berth("restore --all --yes").ok();
    t.running("db-0");
    postgres::assert_whole(&t, "db-0", &before);
    t.reason(&s3.object(), "Available", "are never pruned here");
}

#[derive(Clone, Copy, Debug)]
enum Victim {
    Job,
    Agent,
    Controller,
    Server,
}

fn strike(victim: Victim, s3: &mut S3, job: &Value) {
    match victim {
        Victim::Job => {
            release::kill(job);
            // rclone spins on an upload that was cut off, and then takes most of a minute for each listing.
            s3.stop();
            s3.start();
        }
        Victim::Agent => release::kill(&release::agent(&node_of(job))),
        Victim::Controller => release::kill(&release::leader()),
        Victim::Server => {
            s3.stop();
            std::thread::sleep(std::time::Duration::from_secs(3));
            s3.start();
        }
    }
}

fn files_in(s3: &S3, dir: &str) -> usize {
    Run::new("find")
        .arg(s3.bucket().join(dir))
        .words("-type f")
        .printed()
        .lines()
        .filter(|it| !it.starts_with("find:"))
        .count()
}

#[test]
#[ignore = "`make soak` runs it"]
fn whoever_is_killed_in_a_backup_a_pruning_or_a_restore_nothing_partial_counts_and_the_next_run_works() {
    let t = Scenario::alone("killed");
    let mut s3 = S3::with_target(&t, &[&t.name], json!({"maxRate": "20Mi", "pruneEvery": "1s"}));
    let check =
        "cd /data; if [ -e sums ]; then md5sum -c sums || echo partial >/tmp/bad; else ls >/tmp/found; fi; sleep inf";
    t.apply([
        volume("data", "600Mi"),
        stateful_set(&pod("app").mount("data").script(check), 1),
    ]);
    let mut earlier: Option<String> = None;
    for victim in [Victim::Job, Victim::Agent, Victim::Controller, Victim::Server] {
        let (old, name) = (t.running("app-0"), format!("{victim:?}").to_lowercase());
        let sums = t.sh(
            "app-0",
            "cd /data; for n in 1 2 3 4; do head -c 40000000 /dev/urandom >$n; done; md5sum 1 2 3 4 | tee sums",
        );
        t.apply([backup(&name, &["data"], &s3.name)]);
        t.until(&format!("backup/{name}"), "is under way", |it| {
            it["status"]["percent"].as_u64() > Some(0)
        });
        let saving = job_pod(&s3, "backup");
        strike(victim, &mut s3, &saving);
        within(180, "it is Ready", || t.check(&format!("backup/{name}"), is_ready));
        release::wait_until_serving();

        let doomed = earlier.replace(name.clone()).unwrap_or_else(|| {
            t.berth(&format!("backup data --name spare --to {}", s3.name)).ok();
            "spare".into()
        });
        t.patch(&format!("backup/{doomed}"), json!({"spec": {"keepFor": "0s"}}));
        let pruning = job_pod(&s3, "prune");
        eventually("it has its lock", || require(files_in(&s3, "locks") > 0, ""));
        strike(victim, &mut s3, &pruning);
        within(180, "it has pruned", || {
            let has_ended = release::system().list("jobs").is_empty();
            require(has_ended && t.find(&format!("backup/{doomed}")).is_err(), "")
        });
        release::wait_until_serving();
        assert_eq!((s3.snapshots().len(), files_in(&s3, "locks")), (1, 0), "{victim:?}");

        t.sh("app-0", "rm /data/*");
        t.apply([restore(&name, json!({"backup": name}))]);
        let (fetching, id) = (
            job_pod(&s3, "restore"),
            text(&t.get(&format!("restore/{name}"))["status"]["volumes"][0]["to"]),
        );
        let first = cluster::volume_dir(&node_of(&fetching), &id).join("data/1");
        eventually("it has begun to write", || require(first.exists(), ""));
        strike(victim, &mut s3, &fetching);
        within(180, "it is done", || t.check(&format!("restore/{name}"), is_ready));
        t.successor(&old);
        assert_eq!(
            t.sh(
                "app-0",
                "cd /data; md5sum 1 2 3 4; ! ls /tmp/bad /tmp/found 2>/dev/null"
            ),
            sums,
            "{victim:?}"
        );
        release::wait_until_serving();
    }
    s3.restic("check --read-data").ok();
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_full_bucket_is_named_and_its_backup_goes_on_once_there_is_room() {
    let t = Scenario::shared("full");
    let mut s3 = S3::new(&t.name);
    s3.stop();
    let bucket = s3.bucket();
    let mount = |options: &str| {
        Run::new("mount")
            .words(&format!("-t tmpfs tmpfs -o {options}"))
            .arg(&bucket)
            .ok()
    };
    mount("size=1m");
    let unmount = Run::new("umount").arg("-l").arg(&bucket);
    t.afterwards(move || drop(unmount.ok()));
    s3.start();
    s3.set_password("password");
    t.apply_global(s3.target(&[&t.name]));
    t.apply([volume("data", "16Mi"), pod("user").mount("data")]);
    t.running("user");
    t.sh("user", "head -c 4000000 /dev/urandom >/data/file");
    t.apply([backup("large", &["data"], &s3.name)]);
    t.reason(
        "backup/large",
        "Interrupted",
        "cannot write to the repository, which may be full",
    );
    mount("remount,size=64m");
    t.ready("backup/large");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_volume_whose_node_is_lost_comes_back_from_its_latest_backup() {
    let t = Scenario::alone("lost-backup");
    let s3 = S3::with_target(&t, &[&t.name], json!({}));
    let machine = release::follower_machine();
    let node = cluster::node(machine);
    let policy = json!({"backups": {"to": s3.name}, "onNodeLoss": "Backup", "nodeLossAfter": "15s"});
    kubectl("cordon").arg(cluster::node(cluster::other(machine))).ok();
    t.apply([
        volume("data", "16Mi").spec(policy),
        stateful_set(&pod("app").mount("data").reserved().cpu(10), 1),
    ]);
    let (sum, old, id) = (t.fill("app-0"), t.running("app-0"), t.claim_id("data"));
    kubectl("uncordon").arg(cluster::node(cluster::other(machine))).ok();
    t.berth("backup data").ok();
    cluster::power_off(machine);
    let new = within(180, "it runs elsewhere", || {
        t.check("pod/app-0", |it| is_ready(it) && uid_of(it) != uid_of(&old))
    });
    assert_ne!(node_of(&new), node);
    assert_eq!(t.checksum("app-0"), sum);
    cluster::boot(machine, &node);
    t.phase(&id, "Released");
}
