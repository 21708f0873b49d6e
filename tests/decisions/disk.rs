//! What an agent does about one piece of data, and whom it lets mount it.

use crate::kit::{Cluster, after, id, merged, released, store_of};
use berth::agent::volume::access::{self, Mounter, NoMount};
use berth::agent::volume::measured::Measured;
use berth::agent::volume::reconcile::{DiskAction, ObservedVolume};
use berth::api::Phase;
use berth::cache::{Kind, Name};
use berth::runtime::Plan;
use berth::storage::linux::ownership::{self, FsGroup};
use berth::storage::{Entry, Record};
use berth::types::Bytes;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

const HOUR: i64 = 3600;

/// The record that an object with these changes stands for.
pub fn record(changes: Value) -> Record {
    let mut cluster = Cluster::new();
    cluster.data("a", changes);
    let data = cluster.cache.stored_volumes.all().next().unwrap();
    let disk = data.status.disk.clone().unwrap();
    let live = data.status.phase == Phase::Live;
    Record {
        fence: disk.fence,
        sealed: disk.sealed.map(|sealed| *sealed),
        serial: disk.serial,
        live,
        unused_since: disk.unused_since,
        project: None,
        taken: disk.taken.map(|it| *it),
        attributes: data.attributes().clone(),
    }
}

fn whole(changes: Value) -> Entry {
    Entry::Whole {
        record: record(changes),
        resize_due: false,
    }
}

/// Decides once. Returns the action, and the object as it is afterwards.
pub fn reconcile(object: Option<Value>, observed: &ObservedVolume, seconds: i64) -> (Option<DiskAction>, Value) {
    let (mut cluster, mut plan) = (Cluster::new(), Plan::new(after(seconds)));
    object.into_iter().for_each(|changes| cluster.data("a", changes));
    let action = berth::agent::volume::reconcile::reconcile(&cluster.cache, observed, &mut plan);
    cluster.apply(plan);
    (action, cluster.stored("a"))
}

pub fn with_facts<T>(entry: &Entry, in_use: bool, work: impl FnOnce(ObservedVolume) -> T) -> T {
    let (store, id) = (&store_of("one"), &id("a"));
    work(ObservedVolume {
        pristine: None,
        node: "one",
        store,
        id,
        entry,
        in_use,
        measured: None,
        sweep_failure: None,
        progress: None,
        not_enforced: None,
        failure: None,
    })
}

/// The action's name; or else the object's phase, with any fault.
fn outcome(object: Option<Value>, entry: &Entry, in_use: bool, seconds: i64) -> String {
    match with_facts(entry, in_use, |observed| reconcile(object, &observed, seconds)) {
        (Some(action), _) => format!("{action:?}").split('(').next().unwrap().to_owned(),
        (None, Value::Null) => "no object".into(),
        (None, object) => {
            let words = [&object["status"]["phase"], &object["status"]["problem"]["fault"]];
            words
                .iter()
                .filter_map(|word| word.as_str())
                .collect::<Vec<_>>()
                .join(" ")
        }
    }
}

#[test]
fn an_order_to_erase_is_obeyed_only_if_the_record_bears_it_out() {
    let order = merged(released(0), json!({"status": {"phase": "Erasing"}}));
    let purge = merged(order.clone(), json!({"status": {"purge": true}}));
    let newer = |changes: Value| whole(merged(changes, json!({"status": {"disk": {"serial": 4}}})));
    let forever = whole(merged(released(0), json!({"spec": {"keepFor": "Forever"}})));
    for (case, object, entry, in_use, seconds, expected) in [
        ("all agree", &order, whole(released(0)), false, HOUR, "Erase"),
        (
            "early by the agent's clock",
            &order,
            whole(released(0)),
            false,
            HOUR - 1,
            "Erasing",
        ),
        (
            "by a shorter delay than the record has",
            &merged(order.clone(), json!({"spec": {"keepFor": "0s"}})),
            whole(released(0)),
            false,
            0,
            "Released",
        ),
        ("mounted", &order, whole(released(0)), true, HOUR, "Erasing DiskError"),
        ("the record is live", &order, whole(json!({})), false, HOUR, "Released"),
        (
            "the record says Forever",
            &order,
            forever.clone(),
            false,
            HOUR,
            "Released",
        ),
        (
            "the order is from a backup",
            &order,
            newer(released(0)),
            false,
            HOUR,
            "Released",
        ),
        ("a purge skips the delay", &purge, forever, false, 0, "Erase"),
        (
            "but not a mount",
            &purge,
            whole(released(0)),
            true,
            0,
            "Erasing DiskError",
        ),
        ("a purge from a backup", &purge, newer(json!({})), false, 0, "Orphaned"),
        (
            "no record",
            &order,
            Entry::Unrecorded { intact: true },
            false,
            HOUR,
            "Released",
        ),
        (
            "a damaged record",
            &purge,
            Entry::Unreadable("torn".into()),
            false,
            HOUR,
            "Erasing RecordDamaged",
        ),
        ("under way", &order, Entry::Trashed, false, HOUR, "Erasing"),
        ("done", &order, Entry::Absent, false, HOUR, "no object"),
    ] {
        assert_eq!(
            outcome(Some(object.clone()), &entry, in_use, seconds),
            expected,
            "{case}"
        );
    }
}

#[test]
fn empty_data_is_made_only_for_an_object_that_never_had_any_and_the_record_follows_the_object() {
    let (live, new) = (json!({}), json!({"status": {"disk": null}}));
    for (case, object, entry, expected) in [
        ("new", Some(new.clone()), Entry::Absent, "Create"),
        ("had data", Some(live.clone()), Entry::Absent, "Live Missing"),
        (
            "has only a record",
            Some(new.clone()),
            Entry::DataMissing(record(live.clone())),
            "Live Missing",
        ),
        (
            "another node's",
            Some(merged(new, json!({"status": {"node": "two"}}))),
            Entry::Absent,
            "Live",
        ),
        ("settled", Some(live.clone()), whole(live.clone()), "Live"),
        (
            "larger",
            Some(json!({"spec": {"size": "32Mi"}})),
            whole(live.clone()),
            "Grow",
        ),
        ("released", Some(released(0)), whole(live.clone()), "Rewrite"),
        (
            "lost its record",
            Some(live.clone()),
            Entry::Unrecorded { intact: true },
            "Rewrite",
        ),
        ("found with an owner", None, whole(live), "Orphaned"),
        ("found released", None, whole(released(0)), "Released"),
    ] {
        assert_eq!(outcome(object, &entry, false, 0), expected, "{case}");
    }
}

#[test]
fn the_figures_tell_what_pods_can_use_and_what_released_data_holds() {
    let disk = |object: Value, entry: Entry, measured: Measured| {
        let (_, object) = with_facts(&entry, false, |observed| {
            reconcile(
                Some(object),
                &ObservedVolume {
                    measured: Some(measured),
                    ..observed
                },
                0,
            )
        });
        object["status"]["disk"].clone()
    };
    let measured = |free: Option<i64>, is_final: bool| Measured {
        held_together: None,
        used: Bytes::mebi(5),
        free: free.map(Bytes::mebi),
        is_final,
    };
    assert_eq!(
        disk(json!({}), whole(json!({})), measured(Some(0), false))["full"],
        true
    );
    assert_eq!(
        disk(json!({}), whole(json!({})), measured(Some(1), true)),
        json!({"serial": 3, "size": "16Mi", "written": "5Mi"})
    );
    assert_eq!(
        disk(released(0), whole(released(0)), measured(None, true))["used"],
        "5Mi"
    );
    assert_eq!(
        disk(released(0), whole(released(0)), measured(None, false))["used"],
        Value::Null
    );
}

#[test]
fn a_pod_mounts_only_live_data_of_its_namespace_and_beside_those_that_the_mode_admits() {
    let exclusive = json!({});
    let (shared, several) = (json!({"spec": {"shared": true}}), json!({"spec": {"multiPod": true}}));
    let closing = json!({"status": {"lastConsumers": ["old"]}});
    let other_owner = json!({"spec": {"owner": {"uid": "earlier"}}});
    for (case, object, recorded, pod, other, expected) in [
        ("alone", &exclusive, &exclusive, "ns/db", None, "mounts"),
        (
            "exclusive",
            &exclusive,
            &exclusive,
            "ns/db",
            Some(Some("web")),
            "pod web has it mounted",
        ),
        (
            "ReadWriteOnce",
            &several,
            &several,
            "ns/db",
            Some(Some("web")),
            "mounts",
        ),
        (
            "its namesake",
            &several,
            &several,
            "ns/db",
            Some(Some("db")),
            "an earlier pod db",
        ),
        (
            "perhaps its namesake",
            &several,
            &several,
            "ns/db",
            Some(None),
            "the pod with UID 7",
        ),
        ("shared", &shared, &shared, "ns/db", Some(None), "mounts"),
        (
            "mounted as exclusive",
            &shared,
            &exclusive,
            "ns/db",
            Some(Some("web")),
            "is exclusive",
        ),
        (
            "exclusive from now on",
            &exclusive,
            &several,
            "ns/db",
            Some(Some("web")),
            "is exclusive",
        ),
        ("not recorded yet", &several, &exclusive, "ns/db", None, "not yet"),
        (
            "recorded for another",
            &exclusive,
            &other_owner,
            "ns/db",
            None,
            "not yet",
        ),
        ("released", &released(0), &exclusive, "ns/db", None, "not yet"),
        (
            "another namespace",
            &shared,
            &shared,
            "other/db",
            None,
            "another namespace",
        ),
        (
            "being deleted",
            &closing,
            &exclusive,
            "ns/db",
            None,
            "lets no new pod in",
        ),
        ("its last consumer", &closing, &exclusive, "ns/old", None, "mounts"),
    ] {
        let mut cluster = Cluster::new();
        cluster.data("a", object.clone());
        let others = Vec::from_iter(other.map(|name| Mounter {
            uid: "7".into(),
            name: name.map(str::to_owned),
        }));
        let (data, entry) = (
            cluster.cache.stored_volumes.all().next().unwrap(),
            whole(recorded.clone()),
        );
        let answer = match access::may_mount(data, &entry, &Name::of(pod), &others) {
            Ok(_) => "mounts".into(),
            Err(NoMount::NotYet(_) | NoMount::Incoming(_)) => "not yet".into(),
            Err(NoMount::Refused(why)) => why,
        };
        assert!(answer.contains(expected), "{case}: {answer}");
    }
}

#[test]
fn an_import_takes_its_directory_only_while_its_data_is_incoming() {
    let by = json!({"kind": "Restore", "name": "in", "spec": ""});
    let incoming = json!({"spec": {"owner": {"uid": ""}, "incoming": {"by": by}}, "status": {"phase": "Incoming"}});
    let prepared = Entry::DataMissing(record(incoming.clone()));
    for (phase, entry, expected) in [
        ("Incoming", &Entry::Absent, "Prepare"),
        ("Incoming", &prepared, "Fill"),
        ("Orphaned", &prepared, "Orphaned Missing"),
    ] {
        let changes = json!({"spec": {"importFrom": "/srv"}, "status": {"phase": phase}});
        let mut object = merged(incoming.clone(), changes);
        object["status"]["disk"] = Value::Null;
        assert_eq!(outcome(Some(object), entry, false, 0), expected);
    }
}

#[test]
fn an_agent_makes_no_data_for_a_spec_with_a_field_that_it_does_not_know() {
    for (spec, expected) in [(json!({}), "Create"), (json!({"backupFrom": "s3"}), "Live Unsupported")] {
        let object = json!({"spec": spec, "status": {"disk": null}});
        assert_eq!(outcome(Some(object), &Entry::Absent, false, 0), expected);
    }
}

#[test]
fn an_import_has_its_last_pass_only_once_the_old_claim_is_gone() {
    let mut cluster = Cluster::new();
    let old = json!({"spec": {"storageClassName": "legacy"}});
    cluster.claim("data", old.clone());
    let from = json!({"directory": {"node": "one", "path": "/srv"}});
    cluster.restore("in", json!({"volumes": ["data"], "from": from}));
    let turns = |cluster: &mut Cluster, count: usize| {
        (0..count).for_each(|_| drop(cluster.reconcile(Kind::Restore, "ns/in", 10)));
        cluster.cache.stored_volumes.all().next().unwrap().status.last_pass
    };
    assert!(!turns(&mut cluster, 5));
    let data = cluster.cache.table(Kind::StoredVolume).names().remove(0);
    let transfer = json!({"copied": "1Mi", "left": "0", "rate": "0", "isCaughtUp": true});
    cluster.put(
        Kind::StoredVolume,
        data.as_str(),
        json!({"status": {"progress": {"message": "", "percent": 99, "transfer": transfer}}}),
    );

    // Each deletion of the claim is refused.
    for _ in 0..5 {
        assert!(!turns(&mut cluster, 1));
        cluster.claim("data", old.clone());
    }
    assert!(turns(&mut cluster, 5), "{}", cluster.says(Kind::Restore, "ns/in"));
    assert_eq!(cluster.get(Kind::Pvc, "ns/data")["spec"]["storageClassName"], "berth");
}

#[test]
fn each_mount_gives_the_files_to_its_group_unless_it_has_none_or_goes_by_the_root() {
    for (only_on_root_mismatch, expected) in [
        (None, [0o700, 0o600]),
        (Some(false), [0o2770, 0o660]),
        (Some(true), [0o700, 0o600]),
    ] {
        let volume = tempfile::tempdir().unwrap();
        let [data, dir, file] = ["data", "data/dir", "data/dir/file"].map(|path| volume.path().join(path));
        fs::create_dir(&data).unwrap();
        let id = data.metadata().unwrap().gid();
        let group = only_on_root_mismatch.map(|only_on_root_mismatch| FsGroup {
            id,
            only_on_root_mismatch,
        });
        let mount = || ownership::apply(&data, volume.path(), false, group).unwrap();
        mount();
        fs::create_dir(&dir).unwrap();
        fs::write(&file, "").unwrap();
        for (path, mode) in [(&dir, 0o700), (&file, 0o600)] {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        mount();
        assert_eq!(
            [dir, file].map(|path| path.metadata().unwrap().mode() & 0o7777),
            expected,
            "{group:?}"
        );
    }
}
