//! What follows from the source that a volume names: whether older data is its own, who still waits for a source that
//! is deleted, and when a deleted clone has nothing to keep.

use crate::api::{Phase, Reason, names};
use crate::cache::{By, Cache, DataSource, Meta, StoredVolume};
use crate::domain::request::{DEFAULT_KEEP_FOR, Request};
use crate::domain::{resolution, source, staying, store};
use crate::runtime::ReadyCondition;
use crate::types::{CopiedFrom, Delay, OwnerKind, Role, VolumeAttributes};

/// A backup tool is done with its clone sooner than this.
const SHORT_LIFE: Delay = Delay::Seconds(86_400);

/// What a new copy of `data` records of its source.
pub fn copied_from(named: &DataSource, data: &StoredVolume) -> CopiedFrom {
    CopiedFrom {
        source: named.to_string(),
        lineage: Some(data.lineage().clone()),
        snapshot: data.attributes().is_snapshot().then(|| data.taken_as().clone()),
    }
}

/// What existing data records under a request. An owner that names a source while it has the data, or when it is given
/// the data, is to get it back by that same manifest.
pub fn renewed_source(request: &Request, data: &StoredVolume) -> Option<Box<CopiedFrom>> {
    let old = data.attributes();
    let is_new_owner = old.owner.uid != request.owner.uid;
    match &request.source {
        Some(named) if old.copied_from.is_none() || is_new_owner && names_another_source(request, data) => {
            Some(Box::new(CopiedFrom {
                source: named.to_string(),
                lineage: None,
                snapshot: None,
            }))
        }
        _ => old.copied_from.clone(),
    }
}

/// Whether a request names a source, and by that name alone the data is not from it.
pub fn names_another_source(request: &Request, data: &StoredVolume) -> bool {
    let recorded = data.attributes().copied_from.as_ref().map(|from| from.source.clone());
    request
        .source
        .as_ref()
        .is_some_and(|named| Some(named.to_string()) != recorded)
}

/// Whether something has the name of a request's source now.
pub fn has_its_source(cache: &Cache, request: &Request) -> bool {
    let Some(named) = &request.source else { return false };
    let name = request.name().sibling(named.name());
    match named {
        DataSource::Claim(_) => Request::named(cache, &name).is_some(),
        DataSource::Snapshot(..) => staying(&cache.snapshots, name).is_some(),
        DataSource::VolumeSnapshot(_) => staying(&cache.volume_snapshots, name).is_some(),
    }
}

/// Whether released data was made from the very source that a request names, if it names one. Once the source is gone,
/// its name is all there is to go by. An error is a reason to wait for the answer.
pub fn is_from_its_source(cache: &Cache, request: &Request, data: &StoredVolume) -> Result<bool, ReadyCondition> {
    let Some(named) = &request.source else { return Ok(true) };
    let recorded = data.attributes().copied_from.as_ref();
    // Data gets a lineage at its release, unless that was before data recorded its source.
    let is_unrecorded = recorded.is_none() && data.attributes().lineage.is_none();
    if names_another_source(request, data) && !is_unrecorded {
        return Ok(false);
    }
    let unknown = || {
        Reason::Ambiguous.because(format!(
            "the released data {0} has its name, and does not record whether it is from {named}. `berth restore {0}` takes \
             that data; onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate) takes the source's",
            data.id
        ))
    };
    if !has_its_source(cache, request) {
        return if is_unrecorded { Err(unknown()) } else { Ok(true) };
    }
    if let DataSource::Claim(name) = named {
        let mut named = cache
            .stored_volumes
            .by(By::Claim, request.name().sibling(name).as_str());
        let present = named.find(|it| it.status.phase == Phase::Live);
        return match (present, recorded.and_then(|it| it.lineage.as_ref())) {
            (Some(present), Some(lineage)) if present.lineage() == lineage => has_writes_of_its_own(data),
            (Some(_), Some(_)) => Ok(false),
            (None, _) if !is_unrecorded => Ok(true),
            _ => Err(unknown()),
        };
    }
    let piece = source::find(cache, request)?;
    match (piece, recorded.and_then(|it| it.snapshot.as_ref())) {
        (Some(piece), Some(id)) => Ok(piece.taken_as() == id),
        (Some(piece), None) if piece.made_at() > data.made_at() => Ok(false),
        _ if is_unrecorded => Err(unknown()),
        _ => Ok(true),
    }
}

/// Without any, a clone of a volume is only an earlier instant of that volume.
fn has_writes_of_its_own(clone: &StoredVolume) -> Result<bool, ReadyCondition> {
    let Some(disk) = &clone.status.disk else {
        return Ok(false);
    };
    let unknown = || {
        Reason::Provisioning.because(format!(
            "the agent on {} has yet to say whether {}, the earlier clone of this name, was written to",
            clone.status.node, clone.id
        ))
    };
    disk.pristine.map(|pristine| !pristine).ok_or_else(unknown)
}

/// The volumes and claims that name the owner of some data as their source, and have no data yet.
pub fn waiting_for<'c>(cache: &'c Cache, data: &StoredVolume) -> Vec<&'c Meta> {
    let name = data.owner_name();
    let volumes = cache
        .volumes
        .by(By::Source, name.as_str())
        .map(|it| (&it.meta, it.source()));
    let claims = cache
        .claims
        .by(By::Source, name.as_str())
        .map(|it| (&it.meta, it.source.clone()));
    let is_of_its_kind = |source: &Option<DataSource>| match source {
        Some(DataSource::Claim(_)) => !data.attributes().is_snapshot(),
        Some(DataSource::Snapshot(..)) => data.attributes().is_snapshot(),
        Some(DataSource::VolumeSnapshot(_)) | None => false,
    };
    volumes
        .chain(claims)
        .filter(|(owner, source)| is_of_its_kind(source) && owner.deleted.is_none())
        .map(|(owner, _)| owner)
        .filter(|owner| resolution::owned(cache, owner).all(|own| own.status.disk.is_none()))
        .collect()
}

/// Their UIDs, which are noted on the data when its owner is deleted.
pub fn awaited_by(cache: &Cache, data: &StoredVolume) -> Vec<String> {
    waiting_for(cache, data).iter().map(|owner| owner.uid.clone()).collect()
}

/// Whether data is a released clone, of which the agent says whether it was written to.
pub fn is_released_clone(attributes: &VolumeAttributes) -> bool {
    let is_clone = attributes
        .copied_from
        .as_ref()
        .is_some_and(|from| from.lineage.is_some());
    is_clone && attributes.released_at.is_some()
}

/// Why released data has nothing to keep, if so.
pub fn why_disposable(cache: &Cache, data: &StoredVolume) -> Option<String> {
    let attributes = data.attributes();
    let lineage = attributes.copied_from.as_ref()?.lineage.as_ref()?;
    let lived_briefly = attributes.released_at? < SHORT_LIFE.after(attributes.created_at?)?;
    let is_pristine = data.status.disk.as_ref()?.pristine?;
    let names_its_delay = match attributes.owner.kind {
        OwnerKind::PersistentVolumeClaim => attributes.owner.annotations.get(names::KEEP_FOR).is_some(),
        _ => attributes.keep_for != DEFAULT_KEEP_FOR.min(cache.settings.max_keep_for),
    };
    let is_kept_on_purpose =
        names_its_delay || attributes.keep_for == Delay::Forever || attributes.role != Role::Volume;
    if !lived_briefly || !is_pristine || is_kept_on_purpose {
        return None;
    }
    let is_sound = |it: &&StoredVolume| {
        let is_whole = it.status.disk.is_some() && it.status.problem.is_none();
        !it.is_unowned() && is_whole && store::present(cache, &it.attributes().store).is_ok()
    };
    let later = cache.stored_volumes.by(By::Lineage, lineage.as_str());
    let source = later.chain(cache.stored_volumes.get(lineage.as_str())).find(is_sound)?;
    Some(format!(
        "{} was a clone that nothing wrote to, and its source {} is still there, so it is erased now",
        data.owner_name(),
        source.owner_name()
    ))
}
