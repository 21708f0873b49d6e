//! What the Jobs that run restic decide: which snapshots are backups, which go, and which files are read again.

use crate::backups::{cluster, done, own_id, stored};
use crate::kit::*;
use berth::cache::{Kind, Name};
use berth::restic::catalog::{self, Change};
use berth::restic::prune;
use berth::restic::survey::Survey;
use berth::restic::tags::{Entry, Snapshot};
use berth::storage::copy::{Copier, Passes};
use berth::types::Bytes;
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

fn entry(name: &str, changes: Value) -> Entry {
    let name = Name::of(name);
    let stored = serde_json::from_value(merged(stored(name.name(), 0, &[("data", "data")]), changes)).unwrap();
    Entry {
        uid: "gone".into(),
        name,
        keep_for: None,
        stored,
    }
}

fn snapshot(entry: &Entry, files: i64) -> Snapshot {
    let (id, host) = (&entry.stored.snapshot, entry.name.namespace());
    serde_json::from_value(
        json!({"id": id, "hostname": host, "tags": entry.tags(), "summary": {"total_files_processed": files}}),
    )
    .unwrap()
}

#[test]
fn the_tags_of_version_1_are_read_whole() {
    let all: Vec<Snapshot> = serde_json::from_str(include_str!("../fixtures/backup-v1.json")).unwrap();
    let found = all[0].entry().unwrap();
    assert!(all[0].has_all_files(&found));
    let expected = json!({
        "snapshot": all[0].id, "takenAt": "2027-01-15T08:00:00.25Z", "cluster": "0123456789ab", "namespaceUID": "n-1",
        "scheduledFor": "data", "held": "5Mi",
        "volumes": [
            {"name": "data", "size": "1Gi", "shared": true, "lineage": "vol-00000000000000000001", "generation": 2, "files": 1, "bytes": 10},
            {"name": "raw", "size": "16Mi", "block": true, "backend": "Image", "storageClass": "berth-image",
             "lineage": "vol-00000000000000000002", "generation": 0, "files": 1, "bytes": 16777216},
        ],
        "restores": [{"by": {"kind": "Restore", "name": "undo", "spec": "abcdef"}, "at": "2027-01-01T00:00:00Z"}],
    });
    assert_eq!(
        (json!(found.stored), found.name.as_str(), found.keep_for.as_deref()),
        (expected, "shop/nightly", Some("90d"))
    );
    assert_eq!(snapshot(&found, 3).entry(), Some(found));
    assert_eq!(all[1].entry(), None);
}

#[test]
fn a_listing_gives_each_whole_backup_a_backup_and_takes_over_no_other() {
    let spec = json!({"spec": {"volumes": ["data"], "to": "offsite"}});
    let waiting = |reason: &str| {
        let ready =
            json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": START});
        merged(
            spec.clone(),
            json!({"status": {"phase": "Waiting", "conditions": [ready]}}),
        )
    };
    let found = entry("ns/b", json!({}));
    let longer = format!("ns/b-{:.8}", found.stored.snapshot);
    for (case, namesake, files, imported) in [
        ("it is new", None, 3, Some("ns/b")),
        ("it lacks a file", None, 2, None),
        (
            "its manifest waits for its volumes",
            Some(waiting("SourceUnavailable")),
            3,
            Some("ns/b"),
        ),
        (
            "a new one of its name is about to be taken",
            Some(waiting("Provisioning")),
            3,
            Some(longer.as_str()),
        ),
        (
            "it is about to report",
            Some(merged(
                spec.clone(),
                json!({"metadata": {"uid": "gone"}, "status": {"phase": "Running"}}),
            )),
            3,
            None,
        ),
    ] {
        let mut cluster = cluster();
        namesake
            .into_iter()
            .for_each(|it| cluster.put(Kind::Backup, "ns/b", it));
        let (changes, _) = catalog::compare(&cluster.cache, "offsite", &[own_id()], &[snapshot(&found, files)]);
        let expected = imported.map(|name| Change::Import(Name::of(name), Box::new(found.clone())));
        assert_eq!(changes, Vec::from_iter(expected), "{case}");
    }
}

#[test]
fn a_listing_tells_of_what_the_repository_has_lost_and_of_namespaces_that_are_not_there() {
    let mut cluster = cluster();
    done(&mut cluster, "lost", 0, &[("data", "data")], json!({}));
    done(
        &mut cluster,
        "pruned",
        0,
        &[("data", "data")],
        json!({"status": {"expired": true}}),
    );
    let theirs = snapshot(&entry("shop/b", json!({"cluster": "other"})), 3);
    let (changes, listing) = catalog::compare(&cluster.cache, "offsite", &[own_id()], &[theirs]);
    assert_eq!(
        changes,
        [
            Change::SetMissing(Name::of("ns/lost"), true),
            Change::Delete(Name::of("ns/pruned"))
        ]
    );
    assert_eq!(
        (listing.absent_namespaces, listing.other_clusters),
        (vec!["shop".to_owned()], vec!["other".to_owned()])
    );
}

#[test]
fn a_pruning_forgets_only_what_this_cluster_made_and_has_let_expire() {
    let own = own_id();
    for (case, name, of, files, expired, goes) in [
        ("it has expired", "ns/b", own.as_str(), 3, Some(true), true),
        ("it has not", "ns/b", &own, 3, Some(false), false),
        ("its Backup was deleted", "ns/b", &own, 3, None, false),
        ("it is another cluster's", "ns/b", "other", 3, Some(true), false),
        ("it lacks a file", "ns/b", &own, 2, None, true),
        ("its namespace has long been gone", "old/b", &own, 3, None, true),
        ("that is another cluster's", "old/b", "other", 3, None, false),
        ("its namespace has just gone", "recent/b", &own, 3, None, false),
    ] {
        let mut cluster = cluster();
        expired.into_iter().for_each(|it| {
            done(
                &mut cluster,
                "b",
                0,
                &[("data", "data")],
                json!({"status": {"expired": it}}),
            )
        });
        let all = [snapshot(&entry(name, json!({"cluster": of})), files)];
        let chosen = prune::choose(
            &cluster.cache,
            "offsite",
            &[own_id()],
            &["old".into(), "ns".into()],
            &all,
        );
        assert_eq!(chosen.len(), usize::from(goes), "{case}");
    }
}

#[test]
fn a_pruning_spares_what_another_target_keeps_and_what_somebody_has_rewritten() {
    let mut cluster = cluster();
    done(
        &mut cluster,
        "b",
        0,
        &[("data", "data")],
        json!({"status": {"expired": true}}),
    );
    done(
        &mut cluster,
        "twin",
        0,
        &[("data", "data")],
        json!({"spec": {"to": "other"}, "status": {"stored": stored("b", 0, &[("data", "data")])}}),
    );
    let mut rewritten = snapshot(&entry("ns/c", json!({})), 2);
    rewritten.original = Some("earlier".into());
    let all = [snapshot(&entry("ns/b", json!({})), 3), rewritten];
    assert!(prune::choose(&cluster.cache, "offsite", &[own_id()], &[], &all).is_empty());
}

fn survey(source: &Path) -> Survey {
    let home = tempfile::tempdir().unwrap();
    let copy = home.path().join("data");
    let mut copier = Copier::new(source, &copy, Bytes::mebi(64))
        .unwrap()
        .noting_origins()
        .unwrap();
    copier.live_pass(&mut |_| Ok(())).unwrap();
    copier.last_pass(&mut |_| Ok(())).unwrap();
    copier.finish().unwrap();
    let mut survey = Survey::default();
    survey.add("data", &copy, home.path(), jiff::Timestamp::now()).unwrap();
    survey
}

#[test]
fn a_change_that_keeps_a_files_size_and_time_is_found() {
    fn write(path: &Path, text: &str) {
        fs::write(path, text).unwrap();
        fs::File::open(path)
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
    }
    fn swap(root: &Path, one: &str, other: &str) {
        let (cwd, flags) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
        rustix::fs::renameat_with(cwd, root.join(one), cwd, root.join(other), flags).unwrap();
    }
    type Change = fn(&Path);
    let cases: [(&str, Change, bool); 6] = [
        ("nothing", |_| (), true),
        (
            "a plain write",
            |root| fs::write(root.join("a/file"), "new").unwrap(),
            true,
        ),
        (
            "a rename to a new name",
            |root| fs::rename(root.join("a/file"), root.join("new")).unwrap(),
            true,
        ),
        (
            "a write that puts the time back",
            |root| write(&root.join("a/file"), "new"),
            false,
        ),
        (
            "two files that change places",
            |root| swap(root, "a/file", "b/file"),
            false,
        ),
        ("two directories that do", |root| swap(root, "a", "b"), false),
    ];
    let roots = cases.map(|_| tempfile::tempdir().unwrap());
    for dir in roots
        .iter()
        .flat_map(|root| ["a", "b"].map(|name| root.path().join(name)))
    {
        fs::create_dir(&dir).unwrap();
        write(&dir.join("file"), &dir.file_name().unwrap().to_string_lossy().repeat(3));
    }
    let fresh = survey(roots[0].path());
    assert!(
        !fresh.hides_no_change_since(&fresh.to_bytes()),
        "a file that has just been written is trusted"
    );
    std::thread::sleep(std::time::Duration::from_millis(2100));
    let before = roots.each_ref().map(|root| survey(root.path()).to_bytes());
    roots
        .iter()
        .zip(cases)
        .for_each(|(root, (_, change, _))| change(root.path()));
    std::thread::sleep(std::time::Duration::from_millis(2100));
    for ((root, (case, _, is_plain)), before) in roots.iter().zip(cases).zip(before) {
        assert_eq!(survey(root.path()).hides_no_change_since(&before), is_plain, "{case}");
    }
}
