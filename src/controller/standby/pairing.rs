//! Gives each volume of a group a standby on one other node, and tells the agents of both.

use crate::api::{Condition, Feature, Fill, Lend, Pairing, Phase, Reason, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::cache::Node;
use crate::cache::{Cache, Store, StoredVolume};
use crate::controller::replace::reservations;
use crate::domain::data::{health, lineage};
use crate::domain::moves::group::{Group, Volume};
use crate::domain::moves::target::backend_on;
use crate::domain::request::DEFAULT_KEEP_FOR;
use crate::domain::room::{self, Need};
use crate::domain::standby::placement::{Placer, bars_pods};
use crate::domain::standby::policy::StandbyPolicy;
use crate::domain::{resolution, source, standby, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, Delay, Role, Standby, VolumeAttributes, VolumeId};

/// How long a standby's node may be down, or bar its pods, before another takes its place.
const PATIENCE: Delay = Delay::Seconds(600);
/// How long it may bar them while a drain waits.
const PATIENCE_IN_A_DRAIN: Delay = Delay::Seconds(30);
/// How long borrowers of a stand-in's room have to stop.
const RECLAIM_WITHIN: &str = "5s";

/// Standbys that could follow a volume's data, its own first. One of earlier data is overwritten only if that is there.
fn candidates<'c>(cache: &'c Cache, primary: &StoredVolume) -> Vec<&'c StoredVolume> {
    let is_free = |standby: &&StoredVolume| {
        let follows_it = standby.attributes().standby_of() == Some(&primary.id);
        let has_outlived_its_use = standby::primary_of(cache, standby).is_some_and(|old| {
            let is_there = old.is_whole() && store::reachable(cache, &old.attributes().store).is_ok();
            is_there && old.is_superseded() && lineage::supersedes(primary, old)
        });
        let (own, theirs) = (primary.attributes(), standby.attributes());
        let is_image = |it: &VolumeAttributes| it.backend.capabilities().own_filesystem;
        let has_its_form = own.block == theirs.block && is_image(own) == is_image(theirs);
        let is_sound = standby.status.disk.is_none() || standby.is_whole();
        (follows_it || has_outlived_its_use) && has_its_form && is_sound && !resolution::is_foreign(cache, standby)
    };
    let mut all: Vec<&StoredVolume> = standby::named(cache, &primary.owner_name()).filter(is_free).collect();
    let own = primary.status.pairing.as_ref().map(|pairing| &pairing.peer);
    all.sort_by_key(|standby| Some(&standby.id) != own);
    all
}

/// Whether a standby's store is one to stay on.
fn is_fit(placer: &Placer, volume: &Volume, standby: &StoredVolume, plan: &mut Plan) -> bool {
    let Some(store) = placer.cache.stores.get(standby.attributes().store.as_str()) else {
        return false;
    };
    let has_been_down = |since| plan.due(PATIENCE.after(since));
    let is_lost = match placer.cache.nodes.get(&store.status.node) {
        Some(node) => node.is_out_of_service() || node.down_since.is_some_and(has_been_down),
        None => true,
    };
    !is_lost && !store::has_left(placer.cache, store) && !store.spec.drain && placer.allows(volume, store)
}

/// A group's standbys wait out a drain of their own node, but no other is taken up there.
fn is_to_leave(placer: &Placer, standby: &StoredVolume) -> bool {
    let Placer { cache, group, now, .. } = *placer;
    let mut present = group.volumes.iter().filter_map(|it| standby::of(cache, it.data));
    let is_new_there = !present.any(|it| it.status.node == standby.status.node);
    cache.is_being_drained(&standby.status.node) && is_new_there || bars_pods(cache, group, standby, now)
}

/// Whether what keeps a group's pods from its standbys may yet pass. Nothing fails over until new ones have had a round.
fn waits_out_bar(cache: &Cache, group: &Group, present: &[Option<&StoredVolume>], plan: &mut Plan) -> bool {
    let is_open = |it: &Option<&StoredVolume>| it.is_some_and(|it| !cache.is_being_drained(&it.status.node));
    let patience = if cache.is_being_drained(group.node) {
        PATIENCE_IN_A_DRAIN
    } else {
        PATIENCE
    };
    present.iter().all(is_open) && plan.debounce(patience)
}

/// For each volume, the standby that is to stay. All are on one node.
fn kept<'c>(placer: &Placer<'_, 'c>, may_leave: bool, plan: &mut Plan) -> Vec<Option<&'c StoredVolume>> {
    let mut node: Option<&String> = None;
    let mut kept = Vec::new();
    for volume in &placer.group.volumes {
        let all = candidates(placer.cache, volume.data).into_iter();
        let mut all = all.filter(|it| !may_leave || !is_to_leave(placer, it));
        let found = all.find(|it| node.is_none_or(|node| *node == it.status.node) && is_fit(placer, volume, it, plan));
        node = node.or(found.map(|it| &it.status.node));
        kept.push(found);
    }
    kept
}

/// Where it fails, the standbys that there are go on as they are.
pub fn keep(
    cache: &Cache,
    group: &Group,
    wanted: &StandbyPolicy,
    silent_after: Delay,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let placer = Placer {
        cache,
        group,
        to: &wanted.to,
        now: plan.now,
    };
    // Nothing is changed about what may be the last copy.
    for Volume { data, .. } in &group.volumes {
        store::supports(store::reachable(cache, &data.attributes().store)?, Feature::Standby)?;
        if !data.is_whole() {
            return health::check(cache, data);
        }
    }
    let mut kept_now = kept(&placer, true, plan);
    let mut trouble = Ok(());
    if kept_now.iter().any(Option::is_none) {
        // One that should leave is better than none.
        let present = kept(&placer, false, plan);
        trouble = match placer.run(&kept_now) {
            Ok(_) if waits_out_bar(cache, group, &present, plan) => Ok(()),
            Ok(stores) => match create(cache, group, &kept_now, &stores, plan) {
                Ok(()) => return Ok(()),
                failure => failure,
            },
            Err(why) => Err(why),
        };
        kept_now = present;
    }
    match kept_now.into_iter().collect::<Option<Vec<&StoredVolume>>>() {
        Some(standbys) => trouble.and(look_after(cache, group, &standbys, wanted.every, silent_after, plan)),
        None => trouble,
    }
}

fn look_after(
    cache: &Cache,
    group: &Group,
    standbys: &[&StoredVolume],
    every: Delay,
    silent_after: Delay,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    check_mirrors(cache, group, plan)?;
    pair(cache, group, standbys, every, silent_after, plan)?;
    let has_room = resize(cache, group, standbys, plan);
    hold_reservations(cache, group, standbys, plan).and(has_room)
}

/// Each primary's store must have room for its mirror.
fn check_mirrors(cache: &Cache, group: &Group, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let mut needs = Vec::new();
    for Volume { data, request } in group.volumes.iter().filter(|it| it.data.status.pairing.is_none()) {
        let store = store::present(cache, &data.attributes().store)?;
        needs.push((
            request.owner,
            Need {
                store,
                backend: data.attributes().backend,
                size: data.charge(),
            },
        ));
    }
    let all: Vec<Need> = needs.iter().map(|(_, need)| *need).collect();
    room::fit_together(cache, &all).map_err(|why| why.after("each round is set aside on its own store first, and"))?;
    needs
        .iter()
        .for_each(|(owner, need)| plan.allocate(owner, Some(&need.store.id)));
    Ok(())
}

fn create<'c>(
    cache: &Cache,
    group: &Group,
    kept: &[Option<&StoredVolume>],
    stores: &[&'c Store],
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let all = group.volumes.iter().zip(stores).zip(kept);
    let missing: Vec<(&Volume, &Store)> = all
        .filter(|(_, kept)| kept.is_none())
        .map(|((it, store), _)| (it, *store))
        .collect();
    let need = |(volume, store): &(&Volume, &'c Store)| Need {
        store,
        backend: volume.data.attributes().requested_backend(),
        size: volume.data.charge(),
    };
    let needs: Vec<Need> = missing.iter().map(need).collect();
    let namespace = missing
        .first()
        .map_or("", |(volume, _)| volume.request.name().namespace());
    room::admit_together(cache, namespace, &needs)?;
    check_mirrors(cache, group, plan)?;
    for (Volume { data, request }, store) in missing {
        let mut attributes = VolumeAttributes {
            store: store.id.clone(),
            size: data.charge(),
            backend: backend_on(data, store),
            role: Role::Standby(Standby { of: data.id.clone() }),
            lineage: Some(data.lineage().clone()),
            generation: 0,
            supersedes: None,
            history: Vec::new(),
            reservation: None,
            created_at: Some(plan.now),
            keep_for: data.attributes().keep_for.max(DEFAULT_KEEP_FOR),
            ..data.attributes().clone()
        };
        attributes.owner.uid.clear();
        // The version tells it from an earlier standby on the same store.
        let id = VolumeId::derive(&[&data.meta.uid, &data.meta.version.to_string(), store.id.as_str()]);
        if cache.stored_volumes.get(id.as_str()).is_none() {
            plan.allocate(request.owner, Some(&store.id));
            let status = StoredVolumeStatus::new(Phase::Incoming, &store.status.node);
            plan.create_stored_volume(&id, &StoredVolumeSpec::new(attributes, Fill::Nothing), &status);
        }
    }
    Ok(())
}

fn pair(
    cache: &Cache,
    group: &Group,
    standbys: &[&StoredVolume],
    every: Delay,
    silent_after: Delay,
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let mut pairs: Vec<(&StoredVolume, &StoredVolume)> = group
        .volumes
        .iter()
        .map(|it| it.data)
        .zip(standbys.iter().copied())
        .collect();
    pairs.sort_by_key(|(primary, _)| &primary.id);
    let named = pairs.iter().map(|(primary, _)| source::named_max_pause(cache, primary));
    let named: Vec<Option<Delay>> = named.collect::<Result<_, _>>()?;
    let max_pause = named.into_iter().flatten().min().unwrap_or(source::DEFAULT_MAX_PAUSE);
    let (primaries, standbys): (Vec<VolumeId>, Vec<VolumeId>) = pairs
        .iter()
        .map(|(primary, standby)| (primary.id.clone(), standby.id.clone()))
        .unzip();
    // That node may be about to reboot, and to take the API server with it.
    let is_out = |node: &Node| !node.ready || node.is_being_drained();
    let mut nodes = pairs.iter().map(|(_, standby)| cache.nodes.get(&standby.status.node));
    let waives_lease = nodes.any(|node| node.is_none_or(is_out));
    let with = |peer: &StoredVolume, group: &[VolumeId]| {
        Some(Box::new(Pairing {
            peer: peer.id.clone(),
            node: peer.status.node.clone(),
            group: group.to_vec(),
            every,
            max_pause,
            silent_after,
            waives_lease,
        }))
    };
    for (primary, standby) in pairs {
        plan.edit(primary, |_, status| {
            status.pairing = with(standby, &primaries);
            status.leased &= !waives_lease;
        });
        plan.edit(standby, |spec, status| {
            if spec.attributes.standby_of() != Some(&primary.id) {
                spec.attributes.role = Role::Standby(Standby { of: primary.id.clone() });
                spec.attributes.lineage = Some(primary.lineage().clone());
                status.report = None;
            }
            if let Some(report) = &mut status.report
                && standby::silent_since(primary, standby).is_none()
            {
                report.silent_since = None;
            }
            status.pairing = with(primary, &standbys);
            status.erase_at = None;
        });
    }
    Ok(())
}

/// A standby is given as much room as its primary takes.
fn resize(cache: &Cache, group: &Group, standbys: &[&StoredVolume], plan: &mut Plan) -> Result<(), ReadyCondition> {
    for (Volume { data, request }, standby) in group.volumes.iter().zip(standbys) {
        let more = data.charge().saturating_sub(standby.charge());
        if more > Bytes::ZERO {
            let store = store::present(cache, &standby.attributes().store)?;
            room::fit_free(cache, store, more + more).map_err(|why| why.after("it has grown, and"))?;
            plan.allocate(request.owner, Some(&store.id));
            plan.edit(standby, |spec, _| spec.attributes.size = data.charge());
        }
    }
    Ok(())
}

/// The CPU and memory of each Reservation wait beside the standbys, and are lent out meanwhile.
fn hold_reservations(
    cache: &Cache,
    group: &Group,
    standbys: &[&StoredVolume],
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    let mut outcome = Ok(());
    for (moved, standby) in standby::reservations(cache, group, standbys) {
        let original = group.reservations.iter().find(|it| it.meta.name.name() == moved.name);
        let Some(original) = original.filter(|it| it.meta.deleted.is_none()) else {
            continue;
        };
        let (name, wanted) = (
            reservations::name_beside_standby(original, &moved.store),
            reservations::to_hold(cache, group, original, true),
        );
        if wanted.is_empty() {
            cache
                .reservations
                .get(&name)
                .inspect(|stand_in| plan.delete(&stand_in.meta));
            continue;
        }
        let mut spec = reservations::spec_of_stand_in(original, &moved.store, &wanted);
        spec.lend = Some(Lend {
            reclaim_within: Some(RECLAIM_WITHIN.into()),
            idle_for: None,
        });
        let annotations = [
            (names::STANDS_IN_ON, moved.store.as_str()),
            (names::STANDS_BY, standby.id.as_str()),
        ];
        let stand_in = reservations::keep_stand_in(cache, &name, &original.meta, &annotations, spec, plan);
        let ready = stand_in.and_then(|it| Condition::ready(&it.status.conditions));
        let trouble = ready.and_then(|it| Some(Reason::parse(&it.reason)?.because(&it.message)));
        if let Some(why) = trouble.filter(|it| !it.reason.is_ready() && !it.reason.is_brief()) {
            outcome = Err(why.after(format!("the room of Reservation {} is not held there:", moved.name)));
        }
    }
    outcome
}
