//! Requests a Snapshot's copies, and sets room aside for them.
//!
//! What a snapshot adds to its store is known only once it is taken. So it is given what there is, up to the size of
//! its source. If that is too little the agent keeps nothing and says what it needs, and the request waits for that much.

use crate::api::{CopyRequest, Fault, Fill, Phase, Reason, StoredVolumeSpec, StoredVolumeStatus};
use crate::cache::{By, Cache, Snapshot, StoredVolume};
use crate::controller::installation;
use crate::domain::class_quota::{self, Demand};
use crate::domain::data::{attributes, health};
use crate::domain::{quota, room, source, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, Delay, Origin, Owner, OwnerKind, Role, VolumeAttributes, VolumeId};

/// Even a snapshot that shares every block takes some for its directories.
const LEAST_ROOM: Bytes = Bytes::mebi(1);

/// Either way the Snapshot is not Ready yet: `Ok` is for a step that was taken, and `Err` for a wait.
type Step = Result<ReadyCondition, ReadyCondition>;

pub fn copying() -> ReadyCondition {
    Reason::Copying.because("it is being taken")
}

/// A delay that cannot be read never ends.
pub fn keep_for(snapshot: &Snapshot) -> Delay {
    snapshot.spec.keep_for.parse().unwrap_or(Delay::Forever)
}

/// `leftovers` are from a start that was cut short before all its objects were made.
pub fn begin(cache: &Cache, snapshot: &Snapshot, leftovers: &[&StoredVolume], plan: &mut Plan) -> Step {
    if !leftovers.is_empty() {
        leftovers.iter().for_each(|piece| plan.delete(&piece.meta));
        return Ok(copying());
    }
    let max_pause = source::parse_max_pause("spec.maxPause", &snapshot.spec.max_pause)?;
    installation::ready(cache)?;
    let (name, volumes) = (&snapshot.meta.name, &snapshot.spec.volumes);
    let sources: Vec<&StoredVolume> = volumes
        .iter()
        .map(|volume| source::data_of(cache, &name.sibling(volume)))
        .collect::<Result<_, _>>()?;
    if let Some([one, other]) = sources
        .windows(2)
        .find(|pair| pair[0].status.node != pair[1].status.node)
    {
        let place = |data: &StoredVolume| format!("{} is on {}", data.attributes().owner.name, data.status.node);
        let message = format!(
            "spec.volumes: they must be on one node, but {} and {}",
            place(one),
            place(other)
        );
        return Err(Reason::InvalidSpec.because(message));
    }
    let rooms = grant(cache, snapshot, &sources, &vec![LEAST_ROOM; sources.len()], plan)?;
    let group: Vec<VolumeId> = volumes
        .iter()
        .map(|volume| VolumeId::derive(&[&snapshot.meta.uid, volume]))
        .collect();
    plan.add_finalizer(&snapshot.meta);
    // The agent begins when it sees the first, so that goes last.
    for ((source, room), id) in sources.iter().zip(rooms).zip(&group).rev() {
        let request = CopyRequest {
            remote: false,
            data: source.id.clone(),
            group: group.clone(),
            max_pause,
            room,
        };
        let spec = StoredVolumeSpec::new(attributes(snapshot, source, plan), Fill::Copy(Box::new(request)));
        plan.create_stored_volume(id, &spec, &StoredVolumeStatus::new(Phase::Live, &source.status.node));
    }
    Ok(copying())
}

fn attributes(snapshot: &Snapshot, source: &StoredVolume, plan: &Plan) -> VolumeAttributes {
    let of = source.attributes();
    VolumeAttributes {
        owner: Owner {
            kind: OwnerKind::Snapshot,
            name: snapshot.meta.name.name().into(),
            uid: snapshot.meta.uid.clone(),
            labels: attributes::lasting_labels(&snapshot.meta),
            annotations: attributes::lasting_annotations(&snapshot.meta),
            ..of.owner.clone()
        },
        lineage: Some(source.lineage().clone()),
        copied_from: None,
        generation: 0,
        supersedes: None,
        history: Vec::new(),
        role: Role::Snapshot(Origin {
            volume: of.owner.name.clone(),
            data: source.id.clone(),
            volumes: snapshot.spec.volumes.clone(),
            backend: (of.backend.of_snapshots() != of.backend).then_some(of.backend),
            moved_to: None,
        }),
        backend: of.backend.of_snapshots(),
        size: source.status.disk.as_ref().map_or(of.size, |disk| disk.size),
        reservation: None,
        keep_for: keep_for(snapshot),
        retain: false,
        created_at: Some(plan.now),
        ..of.clone()
    }
}

/// The room that each copy needs, if the agent has found that they had too little.
pub fn unmet_needs<'c>(pieces: &[&'c StoredVolume]) -> Option<&'c [Bytes]> {
    let problem = pieces.first()?.status.problem.as_ref()?;
    (problem.fault == Fault::NoRoom && problem.needs.len() == pieces.len()).then_some(&problem.needs)
}

pub fn find_room(
    cache: &Cache,
    snapshot: &Snapshot,
    pieces: &[&StoredVolume],
    needs: &[Bytes],
    plan: &mut Plan,
) -> Step {
    let set_room = |piece: &StoredVolume, room: Bytes, plan: &mut Plan| {
        plan.edit(piece, |spec, status| {
            if let Fill::Copy(request) = &mut spec.fill {
                request.room = room;
            }
            status.problem.take_if(|_| room > Bytes::ZERO);
        })
    };
    // While it waits it holds nothing.
    if pieces.iter().any(|piece| piece.charge() > Bytes::ZERO) {
        pieces.iter().for_each(|piece| _ = set_room(piece, Bytes::ZERO, plan));
        return Ok(copying());
    }
    let source_of = |piece: &&StoredVolume| {
        let found = piece
            .copy_request()
            .and_then(|request| cache.stored_volumes.get(request.data.as_str()));
        let gone = || Reason::CopyFailed.because(format!("{} went while it waited for room", source::volume_of(piece)));
        found.filter(|data| data.status.phase == Phase::Live).ok_or_else(gone)
    };
    let sources: Vec<&StoredVolume> = pieces.iter().map(source_of).collect::<Result<_, _>>()?;
    let needs: Vec<Bytes> = needs.iter().map(|need| need.ceil().max(LEAST_ROOM)).collect();
    let total: Bytes = needs.iter().copied().sum();
    let rooms =
        grant(cache, snapshot, &sources, &needs, plan).map_err(|wait| wait.after(format!("it needs {total}, and")))?;
    for (piece, room) in pieces.iter().zip(rooms).rev() {
        set_room(piece, room, plan);
    }
    Ok(copying())
}

/// At least `needs` for each source's copy, and more where there is room to spare.
fn grant(
    cache: &Cache,
    snapshot: &Snapshot,
    sources: &[&StoredVolume],
    needs: &[Bytes],
    plan: &mut Plan,
) -> Result<Vec<Bytes>, ReadyCondition> {
    let (namespace, total) = (snapshot.meta.name.namespace(), needs.iter().copied().sum());
    quota::admit_storage(cache, namespace, total)?;
    let spare_quota = quota::storage_left(cache, namespace).map(|left| left.saturating_sub(total));
    let demand = |(source, need): (&&StoredVolume, &Bytes)| {
        let home = cache.stores.get(source.attributes().store.as_str())?;
        Some(Demand::to_add(
            home,
            source.attributes().requested_backend(),
            (*need).max(Bytes::new(1)),
        ))
    };
    let demands: Vec<Demand> = sources.iter().zip(needs).filter_map(demand).collect();
    let spare_quota = spare_quota
        .into_iter()
        .chain(class_quota::admit(cache, namespace, &demands)?)
        .min();
    let mut rooms = Vec::new();
    for (source, need) in sources.iter().zip(needs) {
        is_free_to_copy(cache, source)?;
        let home = store::present(cache, &source.attributes().store)?;
        store::writable(cache, home)?;
        let neighbours = sources.iter().zip(needs).filter(|(other, _)| {
            let store = &other.attributes().store;
            *store == home.id || home.status.neighbours().contains(store)
        });
        let needed_here: Bytes = neighbours.map(|(_, need)| *need).sum();
        let spare = room::fit_free(cache, home, needed_here)?.saturating_sub(needed_here);
        let spare = spare_quota.map_or(spare, |quota| quota.min(spare));
        let share = Bytes::new(spare.get() / sources.len() as u64);
        rooms.push(*need + share.min(source.charge()));
    }
    sources
        .iter()
        .for_each(|source| plan.allocate(&snapshot.meta, Some(&source.attributes().store)));
    Ok(rooms)
}

/// A volume's snapshots are taken one at a time, so that each is counted with all before it.
fn is_free_to_copy(cache: &Cache, source: &StoredVolume) -> Result<(), ReadyCondition> {
    let is_unsafe = |wait: &ReadyCondition| matches!(wait.reason, Reason::Lost | Reason::RecordDamaged);
    if let Some(wait) = health::check(cache, source).err().filter(is_unsafe) {
        return Err(Reason::SourceUnavailable.because(wait.message));
    }
    let mut copies = cache.stored_volumes.by(By::StoredVolume, source.id.as_str());
    match copies.find(|copy| copy.attributes().is_snapshot() && copy.charge() > Bytes::ZERO) {
        Some(other) => {
            Err(Reason::Copying.because(format!("Snapshot {} is taken first", other.attributes().owner.name)))
        }
        None => Ok(()),
    }
}
