//! Asks the agents for a Move's copies, and follows them.

use crate::api::MoveSpec;
use crate::api::{
    Feature, Fill, MoveRequest, MoveStatus, Phase, Reason, StoredVolumeSpec, StoredVolumeStatus, TransferProgress,
};
use crate::cache::Move;
use crate::cache::Node;
use crate::cache::{Cache, Store, StoredVolume};
use crate::controller::replace::{Halt, Machine, Pair};
use crate::domain::data::lineage;
use crate::domain::moves::target::backend_on;
use crate::domain::room::Need;
use crate::domain::{replacements, room, store};
use crate::runtime::ReadyCondition;
use crate::types::{Bytes, VolumeAttributes};

/// For each volume, which has an equal share.
pub fn max_rate(object: &Move) -> Result<Option<Bytes>, ReadyCondition> {
    let given = &object.spec.max_rate;
    if given.is_null() || given == "" {
        return Ok(None);
    }
    let volumes = object.status.volumes.len().max(1) as u64;
    match Bytes::try_from(given.clone()) {
        Ok(rate) if rate >= MoveSpec::SLOWEST_RATE => Ok(Some(Bytes::new(rate.get() / volumes))),
        _ => Err(Reason::InvalidSpec.because(format!(
            "spec.maxRate: it must be a quantity from {}, such as 100Mi",
            MoveSpec::SLOWEST_RATE
        ))),
    }
}

/// Its stores may have been cordoned, or have followed their disks.
pub fn target_node<'c>(cache: &'c Cache, object: &Move) -> Result<&'c Node, Halt> {
    let status = &object.status;
    let again = |why: String| Halt::ChooseAgain(Reason::Placing.because(why));
    let of_volumes = status.volumes.iter().map(|it| &it.store);
    for id in of_volumes.chain(status.reservations.iter().map(|it| &it.store)) {
        let is_usable = cache.stores.get(id.as_str()).is_some_and(|store| {
            let is_open = !store.spec.is_closed() && !store.spec.forgotten;
            is_open && Some(&store.status.node) == status.node.as_ref()
        });
        if !is_usable {
            return Err(again(format!("{id} is no longer open to it")));
        }
        store::reachable(cache, id).map_err(|why| why.after("its target is away:"))?;
    }
    let node = status.node.as_ref().and_then(|name| cache.nodes.get(name));
    node.ok_or_else(|| again("its node is gone".into()))
}

pub fn can_leave(cache: &Cache, data: &StoredVolume) -> Result<(), ReadyCondition> {
    let home = store::present(cache, &data.attributes().store);
    let readable = home.and_then(|home| store::can_transfer(cache, home).and(store::supports(home, Feature::Replace)));
    readable.map_err(|why| why.after(format!("{} cannot be read:", data.attributes().owner.name)))?;
    lineage::is_open(data)
}

pub fn request_copies(machine: &mut Machine, node: &str, max_rate: Option<Bytes>) -> Result<(), Halt> {
    let cache = machine.cache;
    for source in machine.pairs.iter().filter_map(|pair| pair.source) {
        if source.status.outgoing.is_none() {
            can_leave(cache, source)?;
        }
    }
    make_room(machine)?;
    machine.announce_to_sources(|source, outgoing| {
        let home = cache.stores.get(source.attributes().store.as_str());
        outgoing.node = Some(node.into());
        outgoing.max_rate = max_rate;
        // Clones keep the blocks that pods overwrite, which can come to the volume's whole size.
        outgoing.may_clone = home.is_some_and(|home| room::fit_free(cache, home, source.charge()).is_ok());
    })
}

/// Gives each copy an object, as large as its source has come to be.
pub fn make_room(machine: &mut Machine) -> Result<(), Halt> {
    let cache = machine.cache;
    let is_being_filled = |pair: &&Pair| {
        pair.target
            .is_none_or(|target| matches!(target.spec.fill, Fill::Move(_)))
    };
    let unfinished: Vec<Pair> = machine.pairs.iter().filter(is_being_filled).copied().collect();
    let mut needs: Vec<Need> = Vec::new();
    for Pair { volume, source, target } in &unfinished {
        let Some(source) = source else { continue };
        let size = source
            .charge()
            .saturating_sub(target.map_or(Bytes::ZERO, |it| it.charge()));
        if size > Bytes::ZERO {
            let store = store::present(cache, &volume.store)?;
            let backend = match source.attributes().automatic_backend {
                true => source.attributes().requested_backend(),
                false => source.backend_on_disk(),
            };
            needs.push(Need { store, backend, size });
        }
    }
    match room::fit_together(cache, &needs) {
        Err(why) if machine.pairs.iter().all(|pair| pair.target.is_none()) => return Err(Halt::ChooseAgain(why)),
        other => other.map_err(|why| why.after("its data has grown, and"))?,
    }
    room::admit_together(cache, machine.object.name.namespace(), &needs)?;
    for need in &needs {
        machine.plan.allocate(machine.object, Some(&need.store.id));
    }
    for pair in unfinished {
        if let Some((source, store)) = pair.source.zip(cache.stores.get(pair.volume.store.as_str())) {
            describe_copy(machine, pair, source, store);
        }
    }
    Ok(())
}

fn describe_copy(machine: &mut Machine, pair: Pair, source: &StoredVolume, store: &Store) {
    // A copy has the size that is in its source's record.
    let size = source
        .status
        .disk
        .as_ref()
        .map_or(source.attributes().size, |disk| disk.size);
    let backend = backend_on(source, store);
    let fill = Fill::Move(MoveRequest {
        data: source.id.clone(),
        room: source.charge().saturating_sub(size),
    });
    if let Some(target) = pair.target {
        machine.plan.edit(target, |spec, _| {
            spec.attributes.size = size;
            spec.attributes.backend = backend;
            spec.fill = fill;
        });
        return;
    }
    let attributes = VolumeAttributes {
        store: store.id.clone(),
        size,
        backend,
        lineage: Some(source.lineage().clone()),
        ..replacements::incoming(source.attributes(), &machine.requester, Some(&source.id))
    };
    let status = StoredVolumeStatus::new(Phase::Incoming, &store.status.node);
    machine
        .plan
        .create_stored_volume(&pair.volume.to, &StoredVolumeSpec::new(attributes, fill), &status);
}

/// Either disk may turn up on another node.
pub fn follow_disks(machine: &mut Machine, status: &mut MoveStatus) {
    for pair in &machine.pairs {
        let Some((source, store)) = pair.source.zip(machine.cache.stores.get(pair.volume.store.as_str())) else {
            continue;
        };
        status.from = Some(source.status.node.clone());
        status.node = Some(store.status.node.clone());
        machine.plan.edit(source, |_, of_source| {
            if let Some(outgoing) = &mut of_source.outgoing {
                outgoing.node.clone_from(&status.node);
            }
        });
    }
}

/// Notes the progress. Succeeds once another pass would shorten the last one but little.
pub fn await_catching_up(machine: &Machine, status: &mut MoveStatus) -> Result<(), Halt> {
    status.rate = None;
    machine.check_sources(|_| true)?;
    machine.check_targets()?;
    if machine.pairs.iter().any(|pair| pair.standby().is_some()) {
        return machine.await_standbys();
    }
    let reported = |pair: &Pair| pair.target?.status.progress.as_ref()?.transfer.clone();
    let all: Vec<TransferProgress> = machine
        .pairs
        .iter()
        .map(|pair| reported(pair).unwrap_or_default())
        .collect();
    let copied: Bytes = all.iter().map(|it| it.copied).sum();
    let left: Bytes = all.iter().map(|it| it.left).sum();
    let rate: Bytes = all.iter().map(|it| it.rate).sum();
    status.copied = Some(copied);
    status.left = Some(left);
    if all.iter().all(|it| it.is_caught_up) {
        return Ok(());
    }
    status.rate = (rate > Bytes::ZERO).then_some(rate);
    let message = match copied + left {
        Bytes::ZERO => "its copy begins".into(),
        total => format!("{copied} of {total} copied"),
    };
    Err(Reason::Copying.because(message).into())
}
