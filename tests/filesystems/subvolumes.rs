//! Volumes as subvolumes on btrfs.

use crate::disk::{Disk, assert_equal, describe, sh};
use berth::storage::backend::VolumeData;
use berth::storage::copy::{Copier, Passes};
use berth::storage::{self, Entry, Fs, RealFs, subvolume};
use berth::types::{Bytes, StoreId, VolumeId};
use std::path::Path;

/// A store of the last release, and the IDs of its volumes.
fn old_store(disk: &Disk) -> (storage::Disk<RealFs>, StoreId, Vec<VolumeId>) {
    sh(
        &disk.root(),
        &format!("cp -R '{}/tests/fixtures/store-v1/.' .", env!("CARGO_MANIFEST_DIR")),
    );
    let store = storage::Disk {
        fs: RealFs,
        root: disk.root(),
    };
    let (id, volumes) = (store.stamp().unwrap().unwrap().id, store.list().unwrap().volumes);
    (store, id, volumes.into_iter().collect())
}

fn record_of(store: &storage::Disk<RealFs>, store_id: &StoreId, id: &VolumeId) -> storage::Record {
    match store.entry(store_id, id) {
        Entry::Whole { record, .. } => record,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_plain_volume_becomes_a_subvolume_with_all_that_it_had_but_not_while_it_is_mounted() {
    let disk = Disk::new("btrfs");
    let (store, store_id, ids) = old_store(&disk);
    let record = record_of(&store, &store_id, &ids[0]);
    let volume = VolumeData {
        disk: &store,
        id: &ids[0],
        attributes: &record.attributes,
    };
    sh(
        &volume.path(),
        "head -c 3000000 /dev/urandom >big; mkdir dir; ln big dir/link; mkdir ../../../pod; mount --bind . ../../../pod",
    );
    let before = describe(&volume.dir());
    let refusal = subvolume::convert(&volume, Path::new("/proc")).unwrap_err();
    assert!(refusal.to_string().contains("restart its pods"), "{refusal}");
    assert!(!RealFs.is_subvolume(&volume.dir()).unwrap());

    sh(&disk.root(), "umount pod");
    subvolume::convert(&volume, Path::new("/proc")).unwrap();
    assert!(RealFs.is_subvolume(&volume.dir()).unwrap());
    assert_eq!(describe(&volume.dir()), before);
    assert!(store.list().unwrap().staging.is_empty());
}

#[test]
fn a_new_volume_is_a_subvolume_that_can_be_erased_and_that_a_snapshot_of_the_store_does_not_show_as_empty() {
    let disk = Disk::new("btrfs");
    let (store, store_id, ids) = old_store(&disk);
    let (record, id) = (record_of(&store, &store_id, &ids[0]), VolumeId::derive(&["new"]));
    store.create(&id, &record, true).unwrap();
    assert!(RealFs.is_subvolume(&store.volume_dir(&id)).unwrap());

    sh(&disk.root(), "btrfs -q subvolume snapshot . admins");
    let admins = storage::Disk {
        fs: RealFs,
        root: disk.root().join("admins"),
    };
    assert_eq!(admins.entry(&store_id, &id), Entry::Unrecorded { intact: false });
    store.discard(&id).and_then(|()| store.sweep(&id)).unwrap();
    assert_eq!(store.entry(&store_id, &id), Entry::Absent);
}

#[test]
fn a_tenants_own_subvolume_is_copied_whether_it_was_made_before_the_copy_began_or_after() {
    let disk = Disk::new("btrfs");
    for is_early in [true, false] {
        let (source, copy) = disk.volume(&is_early.to_string(), false);
        let nest = || sh(&source, "btrfs -q subvolume create nested; echo kept >nested/file");
        is_early.then(nest);
        let mut copier = Copier::of_volume(&source, &copy, Bytes::mebi(9)).unwrap();
        copier.live_pass(&mut |_| Ok(())).unwrap();
        (!is_early).then(nest);
        copier
            .last_pass(&mut |_| Ok(()))
            .and_then(|()| copier.finish())
            .unwrap();
        assert_equal(&source, &copy, &format!("early: {is_early}"));
    }
}

#[test]
fn a_mount_inside_a_subvolume_fails_its_copy() {
    let disk = Disk::new("btrfs");
    let (source, copy) = disk.volume("mounted", false);
    let mut copier = Copier::of_volume(&source, &copy, Bytes::mebi(9)).unwrap();
    sh(&source, "mkdir inner; mount -t tmpfs none inner");
    let outcome = copier.last_pass(&mut |_| Ok(())).and_then(|()| copier.finish());
    assert!(outcome.unwrap_err().to_string().contains("mounted inside it"));
}
