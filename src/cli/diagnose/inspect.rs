//! `berth inspect`: reads a store's directory, and changes nothing.

use super::list::owner_label;
use crate::cli::output::{Format, about, or_blank, say};
use crate::storage::{Disk, Entry, RealFs, Record};
use crate::types::{Role, VolumeId};
use anyhow::Context;
use serde_json::json;
use std::path::PathBuf;

pub fn run(root: PathBuf, format: Format) -> anyhow::Result<()> {
    let disk = Disk { fs: RealFs, root };
    let unreadable = || format!("cannot read {}", disk.root.display());
    let listing = disk.list().with_context(unreadable)?;
    let stamp = disk
        .stamp()
        .with_context(unreadable)?
        .with_context(|| format!("{} is not a store: it has no store.json", disk.root.display()))?;
    let look = |id: &VolumeId| -> (&str, Option<Record>, String) {
        match disk.entry(&stamp.id, id) {
            Entry::Whole { record, .. } if record.live => ("Live", Some(record), String::new()),
            Entry::Whole { record, .. } if matches!(record.attributes.role, Role::Incoming(_)) => {
                ("Incoming", Some(record), String::new())
            }
            Entry::Whole { record, .. } if record.attributes.standby_of().is_some() => {
                ("Standby", Some(record), String::new())
            }
            Entry::Whole { record, .. } if record.attributes.released_at.is_some() => {
                ("Released", Some(record), String::new())
            }
            Entry::Whole { record, .. } => ("Orphaned", Some(record), String::new()),
            Entry::Absent | Entry::Trashed => ("Erasing", None, String::new()),
            Entry::DataMissing(record) => ("Lost", Some(record), "it has no data".into()),
            Entry::Unrecorded { .. } => ("Unknown", None, "it has no record".into()),
            Entry::Unreadable(why) => ("Unknown", None, why),
        }
    };
    let volumes: Vec<_> = listing.volumes.union(&listing.trash).map(|id| (id, look(id))).collect();
    let path = |id: &VolumeId, record: &Option<Record>| {
        record
            .as_ref()
            .map(|it| disk.data_path(id, it.attributes.backend).display().to_string())
    };
    let whole = || {
        let each = volumes.iter().map(|(id, (phase, record, problem))| json!({"volumeID": id, "phase": phase, "path": path(id, record), "record": record, "problem": problem}));
        json!({"store": stamp, "volumes": each.collect::<Vec<_>>(), "foreign": listing.foreign})
    };
    if format.data(whole)? {
        return Ok(());
    }
    say(format!(
        "{}, epoch {}, last used on node {}",
        stamp.id, stamp.epoch, stamp.node
    ));
    let rows = volumes.iter().map(|(id, (phase, record, problem))| {
        let attributes = record.as_ref().map(|record| &record.attributes);
        vec![
            id.to_string(),
            or_blank(&attributes.map(|it| &it.owner.namespace)),
            or_blank(&attributes.map(owner_label)),
            (*phase).into(),
            or_blank(&attributes.map(|it| it.size)),
            or_blank(&attributes.map(|it| format!("{:?}", it.backend))),
            or_blank(&attributes.map(|it| it.keep_for)),
            problem.clone(),
            or_blank(
                &record
                    .as_ref()
                    .and_then(|it| it.taken.as_ref().filter(|_| it.attributes.is_snapshot()))
                    .map(|taken| about(taken.held)),
            ),
            or_blank(&attributes.map(|it| it.generation)),
            or_blank(&path(id, record)),
        ]
    });
    format.table(
        &[
            "VOLUME-ID",
            "NAMESPACE",
            "OWNER",
            "PHASE",
            "SIZE",
            "BACKEND",
            "KEEP-FOR",
            "PROBLEM",
            "HELD",
            "GENERATION",
            "PATH+",
        ],
        rows,
    );
    listing
        .foreign
        .iter()
        .for_each(|path| say(format!("Not Berth's: {path}")));
    Ok(())
}
