//! A volume as a project on XFS or ext4.

use super::{check_tree, ensure_unmounted, labels, limit_for};
use crate::storage::backend::VolumeData;
use crate::storage::linux::project::{Label, Project, Projects};
use crate::storage::walk::{Usage, open_dir};
use crate::storage::{Disk, Fs, RealFs, Record};
use crate::types::{VolumeId, digest};
use rustix::fs::CWD;
use std::io;
use std::path::Path;

/// An empty directory beside the data, where no pod can change it. While it carries the record's ID, that ID is the
/// volume's own on this filesystem. A copy made by `cp` or `rsync` has the record, and not the label.
const CLAIM: &str = "project";
/// Far above the IDs that admins, container runtimes and the kubelet count up through.
const FIRST_ID: u32 = 1 << 30;
const MOST_TRIES: u32 = 100;

fn own_id(volume_dir: &Path, record: &Record) -> Option<u32> {
    let label = Label::of(&open_dir(CWD, volume_dir.join(CLAIM)).ok()?).ok()?;
    record.project.filter(|id| *id == label.id)
}

/// The first ID that has no file and no limit. They are scattered, so that those of a disk that is copied here, or of
/// a volume that is made at the same moment, are not the same.
fn free_id(
    volume: &VolumeId,
    recorded: Option<u32>,
    mut look_up: impl FnMut(u32) -> io::Result<Project>,
) -> io::Result<u32> {
    let scattered = (0..MOST_TRIES).filter_map(|attempt| {
        let hash = u32::from_str_radix(&digest(&[volume.as_str(), &attempt.to_string()], 8), 16).ok()?;
        Some(FIRST_ID + hash % FIRST_ID)
    });
    for id in recorded.into_iter().chain(scattered) {
        if look_up(id)? == Project::default() {
            return Ok(id);
        }
    }
    Err(io::Error::other("no project ID is free"))
}

fn claim_id(projects: &Projects, volume: &VolumeData, record: &Record) -> io::Result<u32> {
    let id = free_id(volume.id, record.project, |id| projects.get(id))?;
    // The serial stays, because the StoredVolume has no copy of the ID to fall behind.
    let record = Record {
        project: Some(id),
        ..record.clone()
    };
    volume.disk.rewrite(volume.id, &record)?;
    let claim = volume.dir().join(CLAIM);
    RealFs.remove(&claim)?;
    RealFs.make_dir(&claim, 0o700)?;
    Label { id, is_inherited: true }.put_on(&open_dir(CWD, &claim)?)?;
    Ok(id)
}

pub fn enforce(projects: &Projects, volume: &VolumeData, record: &Record, processes: &Path) -> io::Result<()> {
    let id = match own_id(&volume.dir(), record) {
        Some(id) => id,
        None => claim_id(projects, volume, record)?,
    };
    // Files that have escaped do not free the rest from the limit.
    let labelled = label_if_need_be(volume, id, processes);
    let limit = limit_for(record.attributes.size);
    if projects.get(id)?.limit != limit {
        projects.set_limit(id, limit)?;
    }
    labelled
}

fn label_if_need_be(volume: &VolumeData, id: u32, processes: &Path) -> io::Result<()> {
    let Some(stray) = labels::find_stray(&volume.path(), id)? else {
        return Ok(());
    };
    ensure_unmounted(
        volume,
        processes,
        &format!("{stray:?} is outside its project {id}, as after `chattr -p`"),
    )?;
    check_tree(&volume.path())?;
    labels::label_tree(&volume.path(), id, &volume.dir().join(CLAIM))
}

pub fn used(projects: &Projects, volume: &VolumeData, record: &Record) -> io::Result<Usage> {
    match own_id(&volume.dir(), record) {
        Some(id) if labels::find_stray(&volume.path(), id)?.is_none() => Ok(projects.get(id)?.used),
        _ => Err(io::Error::other("its project does not have all its files")),
    }
}

pub fn sweep(projects: &Projects, disk: &Disk<RealFs>, id: &VolumeId) -> io::Result<()> {
    let own = disk
        .trashed_record(id)
        .and_then(|record| own_id(&disk.trash_dir(id), &record));
    if let Some(project) = own {
        // A limit that stays only keeps its ID from being used again.
        let _ = projects.set_limit(project, Usage::default());
    }
    disk.sweep(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_keeps_its_recorded_id_unless_somebody_has_a_file_or_a_limit_under_it() {
        let (volume, one) = (
            VolumeId::derive(&["a"]),
            Usage {
                inodes: 1,
                ..Usage::default()
            },
        );
        let with_file = Project {
            used: one,
            ..Project::default()
        };
        let with_limit = Project {
            limit: one,
            ..Project::default()
        };
        let choose = |taken: &[u32], by: Project| {
            free_id(&volume, Some(7), |id| {
                Ok(if taken.contains(&id) { by } else { Project::default() })
            })
            .unwrap()
        };
        assert_eq!(choose(&[], with_file), 7);
        let second = choose(&[7], with_file);
        assert!(second >= FIRST_ID);
        assert_eq!(choose(&[7], with_limit), second);
        assert_ne!(choose(&[7, second], with_limit), second);
        let refusal = free_id(&volume, None, |_| Ok(with_file)).unwrap_err();
        assert_eq!(refusal.to_string(), "no project ID is free");
    }
}
