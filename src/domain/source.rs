//! Which data a copy is made of. Every name is looked up in one namespace, which so reaches only its own.

use jiff::Timestamp;

use super::data::snapshots;
use super::request::{self, Request};
use super::resolution::{self, Resolution};
use super::{staying, store};
use crate::api::{CopyRequest, Phase, Reason, names};
use crate::cache::{By, Cache, DataSource, Meta, Name, Snapshot, StoredVolume};
use crate::runtime::ReadyCondition;
use crate::types::{Backend, Bytes, Delay, Role, VolumeAttributes, VolumeId, some_of};

pub const DEFAULT_MAX_PAUSE: Delay = Delay::Seconds(10);
pub const REQUEST_LIFE: Delay = Delay::Seconds(86_400);
/// A pod that is paused for longer than this fails most liveness probes.
const LONGEST_PAUSE: Delay = Delay::Seconds(300);

fn unavailable(why: String) -> ReadyCondition {
    Reason::SourceUnavailable.because(why)
}

pub fn parse_max_pause(field: &str, text: &str) -> Result<Delay, ReadyCondition> {
    let allowed = text
        .parse()
        .ok()
        .filter(|pause| (Delay::Seconds(1)..=LONGEST_PAUSE).contains(pause));
    allowed.ok_or_else(|| {
        Reason::InvalidSpec.because(format!("{field}: it must be a duration from 1s to {LONGEST_PAUSE}"))
    })
}

/// The longest pause that a volume's owner allows, where no Snapshot says.
pub fn max_pause_of(cache: &Cache, data: &StoredVolume) -> Result<Delay, ReadyCondition> {
    Ok(named_max_pause(cache, data)?.unwrap_or(DEFAULT_MAX_PAUSE))
}

/// The same, if the owner names one.
pub fn named_max_pause(cache: &Cache, data: &StoredVolume) -> Result<Option<Delay>, ReadyCondition> {
    let owner = resolution::owner_of(cache, data).filter(|_| !data.attributes().is_snapshot());
    let named = owner.and_then(|owner| owner.annotation(names::MAX_PAUSE));
    let field = format!("{} of {}", names::MAX_PAUSE, data.attributes().owner.name);
    named
        .filter(|text| !text.is_empty())
        .map(|text| parse_max_pause(&field, text))
        .transpose()
}

/// The data that a claim or volume has now.
pub fn data_of<'c>(cache: &'c Cache, name: &Name) -> Result<&'c StoredVolume, ReadyCondition> {
    let bare = name.name();
    let why = match Request::named(cache, name) {
        None if request::is_view(cache, name) => {
            format!("{bare} is a view, and only its owner can copy or move that data")
        }
        None if let Some(claim) = request::foreign_claim(cache, name) => {
            let state = if claim.bound { "" } else { ", and is not bound" };
            format!("{bare} is another driver's claim{state}")
        }
        None => format!("this namespace has no volume or Berth claim {bare}"),
        Some(request) => match request.map(|request| resolution::resolve(cache, &request)) {
            Ok(Resolution::Bound { data, .. }) if data.status.phase == Phase::Live && data.status.disk.is_some() => {
                return Ok(data);
            }
            _ => format!("{bare} has no data yet; `berth why {bare}` says why"),
        },
    };
    Err(unavailable(why))
}

/// A Snapshot's own data, in the order of its volumes.
pub fn pieces<'c>(cache: &'c Cache, snapshot: &Snapshot) -> Vec<&'c StoredVolume> {
    let named = cache.stored_volumes.by(By::Snapshot, snapshot.meta.name.as_str());
    let mut own: Vec<&StoredVolume> = named
        .filter(|data| data.attributes().owner.uid == snapshot.meta.uid && snapshots::is_current(cache, data))
        .collect();
    own.sort_by_key(|data| {
        snapshot
            .spec
            .volumes
            .iter()
            .position(|volume| volume == volume_of(data))
    });
    own
}

/// The claim that a snapshot's data was taken of.
pub fn volume_of(piece: &StoredVolume) -> &str {
    piece.attributes().origin().map_or("", |origin| &origin.volume)
}

/// Unless told which of a snapshot's volumes, a copy takes the one of its own name.
fn choose_volume<'v>(
    copy: &Name,
    snapshot: &str,
    volumes: &'v [String],
    named: Option<&str>,
) -> Result<&'v str, ReadyCondition> {
    let chosen = match (named, volumes) {
        (None, [only]) => Some(only),
        _ => volumes.iter().find(|name| *name == named.unwrap_or(copy.name())),
    };
    chosen.map(String::as_str).ok_or_else(|| {
        Reason::InvalidSpec.because(format!(
            "Snapshot {snapshot} has the volumes {}, and not {:?}; the copy must have one of these names, or name one in a bpv's \
             copyOf.volume or a claim's annotation {}",
            some_of(volumes),
            named.unwrap_or(copy.name()),
            names::SOURCE_VOLUME
        ))
    })
}

/// The data of a source that was deleted while a request waited for it.
fn kept_for<'c>(cache: &'c Cache, copy: &Meta, named: &DataSource) -> Option<&'c StoredVolume> {
    let name = copy.name.sibling(named.name());
    let is_kept = |data: &&StoredVolume| {
        data.status.awaited_by.contains(&copy.uid) && data.exists() && data.status.disk.is_some()
    };
    match named {
        DataSource::Claim(_) => {
            let all = cache.stored_volumes.by(By::Claim, name.as_str());
            all.filter(is_kept)
                .find(|data| data.fence().is_none() && *data.role() == Role::Volume)
        }
        DataSource::Snapshot(bare, named) => {
            let all = cache.stored_volumes.by(By::Snapshot, name.as_str());
            all.filter(is_kept).find(|piece| {
                let volumes = piece.attributes().origin().map_or(&[][..], |of| &of.volumes);
                choose_volume(&copy.name, bare, volumes, named.as_deref()) == Ok(volume_of(piece))
            })
        }
        DataSource::VolumeSnapshot(_) => None,
    }
}

fn staying_snapshot<'c>(cache: &'c Cache, name: &Name) -> Result<&'c Snapshot, ReadyCondition> {
    staying(&cache.snapshots, name).ok_or_else(|| {
        let bare = name.name();
        let mut kept = cache.stored_volumes.by(By::Snapshot, name.as_str());
        if kept.any(|data| data.exists() && !resolution::is_foreign(cache, data)) {
            unavailable(format!(
                "this namespace has no Snapshot {bare}; `berth restore snapshot/{bare}` brings it back"
            ))
        } else {
            unavailable(format!("this namespace has no Snapshot {bare}"))
        }
    })
}

pub fn ready_snapshot<'c>(cache: &'c Cache, name: &Name) -> Result<&'c Snapshot, ReadyCondition> {
    let snapshot = staying_snapshot(cache, name)?;
    if snapshot.reason() != Some(Reason::Taken) {
        return Err(not_ready(snapshot));
    }
    Ok(snapshot)
}

fn not_ready(snapshot: &Snapshot) -> ReadyCondition {
    let bare = snapshot.meta.name.name();
    unavailable(format!("Snapshot {bare} is not Ready: {}", snapshot.message()))
}

fn in_snapshot<'c>(
    cache: &'c Cache,
    copy: &Name,
    bare: &str,
    volume: Option<&str>,
) -> Result<&'c StoredVolume, ReadyCondition> {
    let snapshot = staying_snapshot(cache, &copy.sibling(bare))?;
    let volume = choose_volume(copy, bare, &snapshot.spec.volumes, volume)?;
    let piece = pieces(cache, snapshot)
        .into_iter()
        .find(|piece| volume_of(piece) == volume && piece.taken().is_some());
    let piece = piece.filter(|_| snapshot.reason() == Some(Reason::Taken));
    piece.ok_or_else(|| not_ready(snapshot))
}

/// The snapshot's data that a VolumeSnapshotContent's handle names.
pub fn by_handle<'c>(cache: &'c Cache, handle: &str) -> Option<&'c StoredVolume> {
    // An admin may have given a content the ID that a snapshot has since it moved.
    let taken_as = cache
        .stored_volumes
        .get(handle)
        .map_or(handle, |data| data.taken_as().as_str());
    snapshots::current(cache, taken_as).filter(|data| data.exists())
}

/// The snapshot-controller keeps one that is deleted for the claims that were there before.
fn in_volume_snapshot<'c>(cache: &'c Cache, name: &Name, copy: &Meta) -> Result<&'c StoredVolume, ReadyCondition> {
    let bare = name.name();
    let snapshot = cache
        .volume_snapshots
        .get(name)
        .filter(|snapshot| snapshot.meta.deleted_at().is_none_or(|deleted| deleted >= copy.created));
    let snapshot = snapshot.ok_or_else(|| unavailable(format!("this namespace has no VolumeSnapshot {bare}")))?;
    // Its user can name any content. Only an admin or the snapshot-controller can make a content name it back.
    let content = snapshot
        .content
        .as_ref()
        .and_then(|content| cache.contents.get(content));
    let content = content.filter(|content| content.claimant.0 == *name && content.claimant.1 == snapshot.meta.uid);
    if content.is_some_and(|content| !content.ours) {
        return Err(Reason::InvalidSpec.because(format!("VolumeSnapshot {bare} is of another driver")));
    }
    let handle = content
        .filter(|content| content.is_ready)
        .and_then(|content| content.snapshot_handles.first());
    let handle = handle.ok_or_else(|| unavailable(format!("VolumeSnapshot {bare} is not ready to use")))?;
    by_handle(cache, handle)
        .ok_or_else(|| unavailable(format!("no store has {handle}, the data of VolumeSnapshot {bare}")))
}

/// The data that a request's source stands for, if it names one.
pub fn find<'c>(cache: &'c Cache, request: &Request) -> Result<Option<&'c StoredVolume>, ReadyCondition> {
    request
        .source
        .as_ref()
        .map(|source| named(cache, request.owner, source))
        .transpose()
}

/// The data that a source stands for, when this volume or claim names it.
pub fn named<'c>(cache: &'c Cache, copy: &Meta, source: &DataSource) -> Result<&'c StoredVolume, ReadyCondition> {
    if let Some(data) = kept_for(cache, copy, source) {
        return Ok(data);
    }
    match source {
        DataSource::Claim(name) if name == copy.name.name() => {
            Err(Reason::InvalidSpec.because("it cannot start as a copy of itself"))
        }
        DataSource::Claim(name) => data_of(cache, &copy.name.sibling(name)),
        DataSource::Snapshot(name, volume) => in_snapshot(cache, &copy.name, name, volume.as_deref()),
        DataSource::VolumeSnapshot(name) => in_volume_snapshot(cache, &copy.name.sibling(name), copy),
    }
}

/// The same, if a new volume can start as a copy of it now.
pub fn of_request<'c>(cache: &'c Cache, request: &Request) -> Result<Option<&'c StoredVolume>, ReadyCondition> {
    let Some(data) = find(cache, request)? else {
        return Ok(None);
    };
    can_be_copied(data, request.size, request.block)?;
    let home = store::present(cache, &data.attributes().store).and_then(store::answers);
    home.map_err(|condition| condition.after("its source's node makes or sends the copy, but"))?;
    Ok(Some(data))
}

pub fn can_be_copied(data: &StoredVolume, size: Bytes, block: bool) -> Result<(), ReadyCondition> {
    if data.attributes().block != block {
        let message = "its source has the other volumeMode, and a raw device is copied only to a Block claim";
        return Err(Reason::InvalidSpec.because(message));
    }
    if size < data.attributes().size {
        return Err(Reason::InvalidSpec.because(format!(
            "its source has the size {}, so it needs at least that",
            data.attributes().size
        )));
    }
    Ok(())
}

/// The room that a volume needs beyond its size while it is copied. Between an image and a directory, the data is
/// first copied as it is.
pub fn scratch_room(source: &StoredVolume, backend: Backend) -> Bytes {
    let is_image = |backend: Backend| backend.capabilities().own_filesystem;
    if is_image(source.attributes().backend) == is_image(backend) {
        Bytes::ZERO
    } else {
        source.attributes().size
    }
}

/// When the agent of a source on another node stops taking up the request for a copy. The copy's own agent can keep the
/// request in place, but cannot change the age of its object.
pub fn request_expires(copy: &StoredVolume) -> Option<Timestamp> {
    let is_remote = copy.copy_request()?.remote;
    is_remote.then(|| REQUEST_LIFE.after(copy.meta.created))?
}

/// The request for one volume, which is to be on `node`.
pub fn copy_request(
    cache: &Cache,
    source: &StoredVolume,
    id: &VolumeId,
    copy: &VolumeAttributes,
    node: &str,
) -> Result<CopyRequest, ReadyCondition> {
    Ok(CopyRequest {
        data: source.id.clone(),
        group: vec![id.clone()],
        max_pause: max_pause_of(cache, source)?,
        room: scratch_room(source, copy.backend),
        remote: source.status.node != node,
    })
}
