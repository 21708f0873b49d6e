//! The disk format on a real filesystem. The simulation covers crashes and lost writes.

use super::*;
use crate::types::{Backend, Bytes, Delay, StoreId, VolumeId};
use crate::types::{MountOptions, Role};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

pub fn run(command: &mut Command) {
    assert!(command.status().unwrap().success());
}

fn whole(disk: &Disk<RealFs>, store: &StoreId, id: &VolumeId) -> Record {
    match disk.entry(store, id) {
        Entry::Whole { record, .. } => record,
        other => panic!("{other:?}"),
    }
}

/// What `read` makes of each volume of a fixture, sorted. Each must be whole, and have its file.
fn read_all<T: Ord>(name: &str, read: impl Fn(Record) -> T) -> Vec<T> {
    let (_dir, disk, store, ids) = open_fixture(name);
    let mut found = Vec::new();
    for id in &ids {
        let record = whole(&disk, &store, id);
        let greeting = disk.data_path(id, record.attributes.backend).join("greeting");
        assert_eq!(fs::read_to_string(greeting).unwrap(), "hello\n");
        found.push(read(record));
    }
    found.sort();
    found
}

fn fixture() -> (tempfile::TempDir, Disk<RealFs>, StoreId, Vec<VolumeId>) {
    open_fixture("store-v1")
}

fn open_fixture(name: &str) -> (tempfile::TempDir, Disk<RealFs>, StoreId, Vec<VolumeId>) {
    let dir = tempfile::tempdir().unwrap();
    let source = format!("{}/tests/fixtures/{name}/.", env!("CARGO_MANIFEST_DIR"));
    run(Command::new("cp").arg("-R").arg(source).arg(dir.path()));
    let disk = Disk {
        fs: RealFs,
        root: dir.path().into(),
    };
    let (store, ids) = (
        disk.stamp().unwrap().unwrap().id,
        disk.list().unwrap().volumes.into_iter().collect(),
    );
    (dir, disk, store, ids)
}

/// Nothing that a release has written to a disk may ever stop being readable.
#[test]
fn a_store_of_format_1_opens_whole() {
    let found = read_all("store-v1", |record| {
        assert_eq!(record.attributes.size, Bytes::mebi(16));
        (
            record.attributes.owner.name,
            record.live,
            record.unused_since.is_some(),
            record.attributes.keep_for,
            record.attributes.owner.labels.get("app").unwrap().to_owned(),
        )
    });
    assert_eq!(
        found,
        [
            ("claim".into(), false, true, Delay::Seconds(259_200), "demo".into()),
            ("data".into(), true, false, Delay::Forever, "demo".into())
        ]
    );
}

#[test]
fn a_store_of_format_1_with_a_quota_its_snapshot_and_a_clone_opens_whole() {
    let found = read_all("store-v1-copies", |record| {
        (
            record.attributes.owner.name.clone(),
            record.attributes.origin().map(|origin| origin.volume.clone()),
            record.project.is_some(),
            record.taken.is_some(),
        )
    });
    assert_eq!(
        found,
        [
            ("clone".into(), None, true, true),
            ("data".into(), None, true, false),
            ("first".into(), Some("data".into()), false, true),
        ]
    );
}

#[test]
fn a_store_of_format_1_whose_copies_name_their_sources_opens_whole() {
    let (_dir, disk, store, ids) = open_fixture("store-v1-sources");
    let read = |name: &str| {
        let found = ids.iter().find_map(|id| match disk.entry(&store, id) {
            Entry::Whole { record, .. } if record.attributes.owner.name == name => Some((id, record.attributes)),
            _ => None,
        });
        found.expect(name)
    };
    let [(data_id, data), (first_id, first), (clone_id, clone)] = ["data", "first", "clone"].map(read);
    assert!(data.automatic_backend);
    assert_eq!(first.lineage.as_ref(), Some(data_id));
    let from = clone.copied_from.unwrap();
    assert_eq!(
        (from.source.as_str(), from.lineage.as_ref(), from.snapshot.as_ref()),
        ("Snapshot/first", Some(data_id), Some(first_id))
    );
    let note = pristine::baseline(&disk.volume_dir(clone_id));
    assert!(matches!(note, pristine::Baseline::NeverMounted));
}

#[test]
fn no_flipped_bit_or_cut_makes_a_record_read_as_another() {
    let (_dir, disk, store, ids) = fixture();
    let (path, entry) = (
        disk.volume_dir(&ids[0]).join("record.json"),
        disk.entry(&store, &ids[0]),
    );
    let (good, mut random) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(5));
    for _ in 0..500 {
        let mut bad = good.clone();
        if random.bool() {
            bad[random.usize(..good.len())] ^= 1 << random.u8(..8)
        } else {
            bad.truncate(random.usize(..good.len() - 1))
        }
        fs::write(&path, bad).unwrap();
        let found = disk.entry(&store, &ids[0]);
        assert!(matches!(found, Entry::Unreadable(_)) || found == entry, "{found:?}");
    }
}

#[test]
fn a_store_that_lost_its_stamp_is_an_outdated_copy_of_itself_and_never_a_new_store() {
    let (dir, disk, store, ids) = fixture();
    let stamp = dir.path().join("store.json");
    fs::write(&stamp, r#"{"version": 2, "anything": "else"}"#).unwrap();
    assert!(disk.stamp().unwrap_err().to_string().contains("format version 2"));
    fs::remove_file(stamp).unwrap();
    assert_eq!(
        disk.stamp().unwrap().map(|stamp| (stamp.id, stamp.epoch)),
        Some((store, 0))
    );
    ids.iter()
        .for_each(|id| fs::remove_file(disk.volume_dir(id).join("record.json")).unwrap());
    assert!(
        disk.stamp()
            .unwrap_err()
            .to_string()
            .contains("it has volumes, but no store.json")
    );
}

#[test]
fn erasing_follows_no_link_and_copes_with_any_depth() {
    let (dir, disk, store, ids) = fixture();
    let data = disk.data_path(&ids[0], Backend::Directory);
    symlink(disk.volume_dir(&ids[1]), data.join("link")).unwrap();
    let mut deep = walk::open_dir(rustix::fs::CWD, &data).unwrap();
    for _ in 0..3000 {
        rustix::fs::mkdirat(&deep, "deeper", 0o755.into()).unwrap();
        deep = walk::open_dir(&deep, "deeper").unwrap();
    }
    disk.discard(&ids[0]).and_then(|()| disk.sweep(&ids[0])).unwrap();
    assert_eq!(fs::read_dir(dir.path().join("trash")).unwrap().count(), 0);
    assert!(matches!(disk.entry(&store, &ids[1]), Entry::Whole { .. }));
}

#[test]
fn a_file_with_several_names_counts_once() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("one"), vec![1; 1 << 20]).unwrap();
    fs::hard_link(dir.path().join("one"), dir.path().join("two")).unwrap();
    let usage = walk::usage(dir.path(), || Ok(())).unwrap();
    assert!(usage.inodes == 1 && usage.bytes < Bytes::mebi(2), "{usage:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn verifying_a_copy_catches_a_source_that_has_changed() {
    let changes: [fn(&Path); 3] = [
        |source| fs::write(source.join("greeting"), "hullo\n").unwrap(),
        |source| fs::write(source.join("new"), "").unwrap(),
        |source| fs::remove_file(source.join("greeting")).unwrap(),
    ];
    for change in changes {
        let (dir, disk, _, ids) = fixture();
        let (source, copy) = (disk.data_path(&ids[0], Backend::Directory), dir.path().join("copy"));
        copy::copy_still(&source, &copy, &mut |_| Ok(())).unwrap();
        change(&source);
        assert!(
            copy::verify(&source, &copy, &mut |_| Ok(()))
                .unwrap_err()
                .to_string()
                .contains("the copy differs")
        );
    }
}

#[test]
fn mount_options_are_checked_by_name_and_backend() {
    let parse = |options: &str, backend: Backend| MountOptions::parse(&[options.into()], backend);
    assert_eq!(
        parse("noatime, commit=30", Backend::Image),
        Ok(MountOptions {
            flags: vec!["noatime"],
            ext4: vec!["commit=30".into()],
            ..Default::default()
        })
    );
    assert_eq!(
        parse("commit=30", Backend::Directory),
        Err("\"commit=30\" needs backend: Image".into())
    );
    for option in ["context=\"system_u:object_r:container_file_t:s0:c1,c2\"", "fscontext=a"] {
        let refusal = parse(option, Backend::Image).unwrap_err();
        assert!(refusal.contains("seLinuxOptions.level"), "{refusal}");
    }
    for option in ["discard", "nobarrier", "commit", "commit=soon", "journal_dev=7"] {
        assert!(
            parse(option, Backend::Image)
                .unwrap_err()
                .starts_with(&format!("unknown option {option:?}"))
        );
    }
}

#[test]
fn a_store_of_format_1_with_what_a_move_left_behind_opens_whole_and_fenced() {
    let (_dir, disk, store, ids) = open_fixture("store-v1-moves");
    let record = whole(&disk, &store, &ids[0]);
    assert!(record.fence.is_some() && matches!(record.attributes.role, Role::Superseded(_)) && !record.live);
    assert_eq!(
        fs::read_to_string(disk.data_path(&ids[0], Backend::Directory).join("greeting")).unwrap(),
        "hello\n"
    );
}

#[test]
fn the_empty_directory_that_a_backup_leaves_of_a_subvolume_is_not_taken_for_the_data() {
    let (_dir, disk, store, ids) = fixture();
    let mut record = whole(&disk, &store, &ids[0]);
    record.attributes.backend = Backend::Quota;
    disk.rewrite(&ids[0], &record).unwrap();
    disk.note_subvolume(&ids[0], true).unwrap();
    assert!(matches!(disk.entry(&store, &ids[0]), Entry::Whole { .. }));
    fs::remove_file(disk.data_path(&ids[0], Backend::Quota).join("greeting")).unwrap();
    assert!(matches!(disk.entry(&store, &ids[0]), Entry::DataMissing(_)));
    disk.note_subvolume(&ids[0], false).unwrap();
    assert!(matches!(disk.entry(&store, &ids[0]), Entry::Whole { .. }));
}

#[test]
fn nothing_is_staged_on_the_mount_point_of_a_disk_that_has_gone() {
    let (_dir, disk, store, ids) = fixture();
    let record = whole(&disk, &store, &ids[0]);
    let point = tempfile::tempdir().unwrap();
    let gone = Disk {
        fs: RealFs,
        root: point.path().into(),
    };
    assert!(gone.create(&ids[0], &record, true).is_err());
    assert_eq!(gone.list().unwrap(), Listing::default());
}

#[cfg(target_os = "linux")]
#[test]
fn a_volume_whose_disk_has_gone_is_not_taken_to_have_no_notes() {
    let (dir, disk, store, ids) = fixture();
    let record = whole(&disk, &store, &ids[0]);
    let volume = backend::VolumeData {
        disk: &disk,
        id: &ids[0],
        attributes: &record.attributes,
    };
    assert!(volume.notes().is_ok());
    drop(dir);
    assert!(volume.notes().is_err());
}

#[test]
fn a_record_of_format_1_says_the_same_once_it_is_written_in_format_2() {
    let fixtures = ["store-v1", "store-v1-copies", "store-v1-moves", "store-v1-sources"];
    for (_dir, disk, store, ids) in fixtures.map(open_fixture) {
        for id in &ids {
            let before = disk.entry(&store, id);
            let Entry::Whole { record, .. } = &before else { panic!() };
            disk.rewrite(id, record).unwrap();
            let written = fs::read_to_string(disk.volume_dir(id).join("record.json")).unwrap();
            assert!(written.starts_with(r#"{"version": 2,"#));
            assert_eq!(disk.entry(&store, id), before);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_standby_of_format_2_opens_whole_and_knows_its_instant() {
    let primaries = read_all("store-v2-standby", |record| record.attributes.standby_of().cloned());
    let primary: VolumeId = "vol-108ca2bea89e4976dff3".parse().unwrap();
    assert_eq!(primaries, [Some(primary.clone())]);
    let (_dir, disk, _, ids) = open_fixture("store-v2-standby");
    let spool = copy::rounds::spool::Spool::read(&disk, &ids[0], &primary, crate::types::Backend::Directory);
    let round = spool.unwrap().close().unwrap();
    assert_eq!((round.of, round.size), (primary, Bytes::mebi(16)));
    assert_eq!(round.at.to_string(), "2027-01-01T03:53:07.314305647Z");
}

#[test]
fn a_store_of_format_2_opens_whole_with_each_role_and_generation() {
    let found = read_all("store-v2", |record| {
        let attributes = &record.attributes;
        let role = match &attributes.role {
            Role::Volume => "volume",
            Role::Snapshot(_) => "snapshot",
            Role::Incoming(_) => "incoming",
            Role::Standby(_) => "standby",
            Role::Superseded(superseded) if superseded.moved => "moved",
            Role::Superseded(_) => "superseded",
            Role::SetAside => "set aside",
        };
        let (name, generation) = (&attributes.owner.name, attributes.generation);
        format!("{name} {role} {generation} {}", attributes.history.len())
    });
    let expected = [
        "busy incoming 0 0",
        "busy volume 0 0",
        "calm snapshot 0 0",
        "data superseded 0 0",
        "data volume 1 1",
        "early snapshot 0 0",
        "moved moved 0 0",
    ];
    assert_eq!(found, expected);
}
