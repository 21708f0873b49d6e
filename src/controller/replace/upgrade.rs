//! Ends a rollback that Berth 0.1.0 left in a Snapshot's status. One that had begun to switch its volumes is finished,
//! since some have their new data. Any other is dropped, as it was when its command ended.

use serde_json::Value;

use crate::api::Phase;
use crate::cache::object::items;
use crate::cache::{By, Cache, Snapshot, StoredVolume};
use crate::domain::data::lifecycle;
use crate::domain::data::lifecycle::Transition;
use crate::runtime::Plan;
use crate::types::{Incoming, Replaced, Role, VolumeId};

fn is_replaced_by(snapshot: &Snapshot, old: &VolumeId) -> bool {
    let rollback = &snapshot.status.rollback;
    rollback["phase"] == "Switching" && items(&rollback["leftBehind"]).iter().any(|id| id == old.as_str())
}

/// Whether data is the source or the target of such a rollback.
pub(super) fn is_switching(cache: &Cache, data: &StoredVolume) -> bool {
    let old = match data.role() {
        Role::Incoming(Incoming {
            replaces: Some(old), ..
        }) => old,
        _ => &data.id,
    };
    let mut snapshots = cache.snapshots.in_namespace(data.owner_name().namespace());
    snapshots.any(|snapshot| is_replaced_by(snapshot, old))
}

/// Returns what is to stay of it in the status.
pub fn finish_rollback(cache: &Cache, snapshot: &Snapshot, plan: &mut Plan) -> Value {
    if snapshot.status.rollback["phase"] != "Switching" {
        return Value::Null;
    }
    let in_namespace = || cache.stored_volumes.by(By::Label, snapshot.meta.name.namespace());
    let mut is_over = true;
    for source in in_namespace().filter(|old| old.status.phase == Phase::Live && is_replaced_by(snapshot, &old.id)) {
        is_over = false;
        for target in in_namespace() {
            let Role::Incoming(Incoming { by, replaces }) = target.role() else {
                continue;
            };
            if replaces.as_ref() != Some(&source.id) || !target.is_whole() {
                continue;
            }
            let mut new = super::commit::successor_of(source, target);
            new.generation = 1;
            new.supersedes.clone_from(replaces);
            new.history = vec![Replaced {
                by: by.clone(),
                at: plan.now,
                data: replaces.clone(),
            }];
            lifecycle::transition(target, Transition::Adopt, plan, |spec, _| spec.attributes = new);
        }
    }
    if is_over {
        Value::Null
    } else {
        snapshot.status.rollback.clone()
    }
}
