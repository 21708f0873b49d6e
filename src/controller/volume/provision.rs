//! The path that every volume and claim takes to its data: it has some, adopts some, or gets new data.

use std::collections::BTreeMap;

use serde_json::json;

use super::placement::{self, Placed};
use super::{expand, release};
use crate::api::{Departure, EventReason, Fault, Health, Phase, Reason};
use crate::cache::{By, Cache, Meta, StoredVolume};
use crate::controller::moves::leftovers;
use crate::controller::snapshot::{rollback, schedule};
use crate::domain::lifecycle::{self, Transition};
use crate::domain::moves::succession;
use crate::domain::request::{self, Request};
use crate::domain::resolution::{self, Resolution};
use crate::domain::{clones, restored, store};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Delay, Labels, OwnerKind};

/// The wait before new data that an agent had no room for is placed again.
const RETRY_PLACEMENT: Delay = Delay::Seconds(5);

/// How long after a volume the source that it names may be applied, in the same run of kubectl or Helm.
const SOURCE_LAG: Delay = Delay::Seconds(5);

pub struct Provisioned<'c> {
    /// The owner's data, once it is on disk.
    pub data: Option<&'c StoredVolume>,
    pub condition: ReadyCondition,
}

impl Provisioned<'_> {
    pub fn without_data(condition: ReadyCondition) -> Self {
        Self { data: None, condition }
    }
}

fn preparing() -> ReadyCondition {
    Reason::Provisioning.because("its data is being prepared")
}

pub fn provision<'c>(cache: &'c Cache, request: &Request<'c>, plan: &mut Plan) -> Provisioned<'c> {
    if request.claim.is_some_and(|claim| request::awaits_binder(cache, claim)) {
        return Provisioned::without_data(Reason::Provisioning.because("Kubernetes is handing its claim to Berth"));
    }
    let resolution = resolution::resolve(cache, request);
    let is_bound = matches!(resolution, Resolution::Bound { .. });
    if !is_bound && let Err(condition) = request.servable(cache) {
        return Provisioned::without_data(condition);
    }
    let wait = match resolution {
        Resolution::Blocked { condition, .. } => condition,
        Resolution::Provision { .. } => match placement::place(cache, request, plan) {
            Placed::Yes => preparing(),
            Placed::NotYet(condition) => condition,
        },
        Resolution::Adopt { data, .. } if let Some(wait) = why_undecided(cache, request, data, plan) => wait,
        Resolution::Adopt { data, instead_of } => adopt_when_unused(cache, request, data, instead_of, plan),
        Resolution::Bound { data, .. } if matches!(data.status.phase, Phase::Released | Phase::Orphaned) => {
            adopt_when_unused(cache, request, data, None, plan)
        }
        Resolution::Bound { data, .. } if data.status.disk.is_none() => await_agent(cache, data, plan),
        Resolution::Bound { data, conflicts } => {
            let condition = maintain(cache, request, data, &conflicts, plan);
            return Provisioned {
                data: Some(data),
                condition,
            };
        }
    };
    Provisioned::without_data(wait)
}

/// The wait for an object that may yet turn up, and show that released data is not what the request is to have.
fn why_undecided(cache: &Cache, request: &Request, data: &StoredVolume, plan: &mut Plan) -> Option<ReadyCondition> {
    let is_asked_for = data.is_being_restored() || request.restore_from.is_some();
    if is_asked_for || !data.is_released() {
        return None;
    }
    let is_restored = request.own_claim().is_some_and(restored::is_restored_claim);
    if is_restored && cache.pods.count(By::Claim, request.name().as_str()) == 0 {
        return Some(Reason::WaitingForFirstConsumer.because(format!(
            "its first pod shows whether a backup's files are to fill it; if not, it gets its released data {}",
            data.id
        )));
    }
    let lacks_source = request.source.is_some() && !clones::has_its_source(cache, request);
    (lacks_source && !plan.due(SOURCE_LAG.after(request.owner.created))).then(preparing)
}

fn adopt_when_unused(
    cache: &Cache,
    request: &Request,
    data: &StoredVolume,
    instead_of: Option<&StoredVolume>,
    plan: &mut Plan,
) -> ReadyCondition {
    if instead_of.is_some() {
        let consumers = release::consumers(cache, request.owner);
        if !consumers.is_empty() {
            return release::in_use(&format!("it changes to {}", data.id), &consumers);
        }
    }
    adopt(cache, request, data, instead_of, plan);
    preparing()
}

/// Waits for new data to be made. If its disk had no room, its object goes, so that it is placed again.
fn await_agent(cache: &Cache, data: &StoredVolume, plan: &mut Plan) -> ReadyCondition {
    if data.status.fault() == Some(Fault::NoRoom) && plan.due(RETRY_PLACEMENT.after(data.meta.created)) {
        plan.delete(&data.meta);
    }
    let order = data.spec.copy_from.as_ref();
    let source = order.and_then(|order| cache.stored_volumes.get(order.data.as_str()));
    let first = source
        .filter(|source| source.is_released())
        .map_or_else(String::new, |source| {
            format!(
                "bring its deleted source back with `berth restore {}`, then ",
                source.id
            )
        });
    match health(cache, data) {
        Err(failed) if failed.reason == Reason::CopyFailed => Reason::CopyFailed.because(format!(
            "{}. To try again, {first}delete it and apply it again",
            failed.message
        )),
        other => other.err().unwrap_or_else(preparing),
    }
}

/// Looks after data that its owner has.
fn maintain(
    cache: &Cache,
    request: &Request,
    data: &StoredVolume,
    conflicts: &[&StoredVolume],
    plan: &mut Plan,
) -> ReadyCondition {
    plan.add_finalizer(request.owner);
    rollback::leave_behind(cache, request, data, plan);
    leftovers::leave_behind(cache, request, data, plan);
    if data.status.phase == Phase::Live {
        plan.edit(data, |_, status| status.readers = request.readable_from.to_vec());
    }
    let growth = expand::keep_current(cache, request, data, plan);
    let choice = settle_conflicts(cache, request, data, conflicts, plan);
    let schedule = schedule::run(cache, request, data, plan);
    let first_trouble = || {
        // The advice for lost data is to delete the volume, which would release the other data too.
        if data.status.phase == Phase::Lost {
            choice.clone()?;
        }
        health(cache, data)?;
        succession::is_open(data)?;
        choice?;
        placement::reservation_of(cache, request)?;
        request.has_no_attributes()?;
        growth?;
        schedule
    };
    match first_trouble() {
        Ok(()) => {
            let is_recorded = data.attributes().copied_from.is_some();
            let aside = match &request.source {
                Some(named) if is_recorded && clones::names_another_source(request, data) => {
                    format!(". It is not from {named}: a source counts only when a volume is made")
                }
                _ => String::new(),
            };
            Reason::Bound.because(format!("{} is on {}{aside}", data.id, data.status.node))
        }
        Err(condition) => condition,
    }
}

/// Says if other data claims the owner's name. Once the user has chosen `data`, the owner's other data is orphaned.
fn settle_conflicts(
    cache: &Cache,
    request: &Request,
    data: &StoredVolume,
    conflicts: &[&StoredVolume],
    plan: &mut Plan,
) -> Result<(), ReadyCondition> {
    if !conflicts.is_empty() {
        return Err(resolution::ambiguous(request, &[&[data], conflicts].concat()));
    }
    let Some(chosen) = &request.restore_from else {
        return Ok(());
    };
    if data.status.replaces.is_some() {
        return Ok(());
    }
    if *chosen == data.id {
        for other in resolution::owned(cache, request.owner)
            .filter(|other| other.id != data.id && !succession::leads_to(cache, other, &data.id))
        {
            orphan(other, plan);
        }
        return Ok(());
    }
    let other = cache.stored_volumes.get(chosen.as_str());
    let other = other.filter(|other| !succession::leads_to(cache, other, &data.id));
    if other.is_some_and(|other| other.exists() && !other.is_left_behind() && other.owner_name() == *request.name()) {
        let message = format!(
            "it already has the data {}; to change to {chosen}, run `berth restore {chosen}`",
            data.id
        );
        return Err(Reason::RestoreFailed.because(message));
    }
    Ok(())
}

pub fn health(cache: &Cache, data: &StoredVolume) -> Result<(), ReadyCondition> {
    if data.status.phase == Phase::Lost {
        let cause = data
            .status
            .problem
            .as_ref()
            .map_or("its store was forgotten", |problem| &problem.message);
        let mut named = cache.stored_volumes.by(By::Claim, data.owner_name().as_str());
        let advice = match named.find(|old| old.exists() && old.moved_to() == Some(&data.id)) {
            Some(old) => format!("`berth restore {}` brings back the data from before its move", old.id),
            None => "To start empty, delete the volume and apply it again".into(),
        };
        return Err(Reason::Lost.because(format!("{} is lost: {cause}. {advice}", data.id)));
    }
    store::answers(store::present(cache, &data.attributes().store)?)?;
    let Some(problem) = &data.status.problem else {
        return Ok(());
    };
    let reason = match problem.fault {
        Fault::NoRoom => Reason::NoRoom,
        Fault::Missing => Reason::Lost,
        Fault::RecordDamaged => Reason::RecordDamaged,
        Fault::DiskError => Reason::DiskError,
        Fault::GrowthPending => Reason::GrowthPending,
        Fault::Copying => Reason::Copying,
        Fault::CopyFailed => Reason::CopyFailed,
        Fault::DoesNotFit => Reason::DoesNotFit,
        Fault::ConversionPending => Reason::ConversionPending,
        Fault::Importing | Fault::ImportFailed => Reason::Importing,
    };
    Err(reason.because(format!("{} on {}: {}", data.id, data.status.node, problem.message)))
}

/// Trouble that does not keep pods from mounting the data, the most pressing first.
pub fn warning(cache: &Cache, data: &StoredVolume) -> Option<ReadyCondition> {
    let (attributes, disk) = (data.attributes(), data.status.disk.as_ref()?);
    let store = store::present(cache, &attributes.store).ok()?;
    let trouble = store::health(store).err();
    if store.status.health == Health::ReadOnly {
        return trouble;
    }
    if let Some(why) = why_not_enforced(cache, data) {
        return Some(Reason::NotEnforced.because(format!("it can grow past its size of {}: {why}", attributes.size)));
    }
    if disk.full {
        return Some(
            Reason::VolumeFull.because(format!("its {} are used up; grow it or remove files", data.capacity())),
        );
    }
    if let Some(real) = disk.over_size {
        return Some(Reason::OverSize.because(format!(
            "it holds about {real}, which is more than its size of {}; grow it or remove files",
            attributes.size
        )));
    }
    if attributes.backend.capabilities().preallocates {
        None
    } else {
        trouble
    }
}

/// Why a Quota volume is not held to its size, if so.
pub fn why_not_enforced(cache: &Cache, data: &StoredVolume) -> Option<String> {
    let (attributes, quota) = (data.attributes(), data.status.disk.as_ref()?.quota.as_ref()?);
    match store::serves(cache.stores.get(attributes.store.as_str())?, attributes.backend) {
        Err(condition) => Some(condition.message),
        Ok(()) => (!quota.enforced).then(|| quota.message.clone()),
    }
}

fn orphan(data: &StoredVolume, plan: &mut Plan) {
    lifecycle::transition(data, Transition::Orphan, plan, |spec, _| {
        lifecycle::disown(&mut spec.attributes)
    });
}

/// A StatefulSet may make a claim again before `berth restore` can, and without what was set on the old one, such as its
/// schedule of snapshots. Returns whether the claim still lacks any of that.
fn restore_metadata(claim: &Meta, data: &StoredVolume, plan: &mut Plan) -> bool {
    let had = &data.attributes().owner;
    let lacking =
        |old: &Labels, new: &Labels| -> BTreeMap<String, String> { old.only(|key| new.get(key).is_none()).into() };
    let labels = lacking(&had.labels, &claim.labels);
    let annotations = lacking(&had.annotations, &claim.annotations);
    let lacks_any = had.kind == OwnerKind::PersistentVolumeClaim && labels.len() + annotations.len() > 0;
    if lacks_any {
        plan.patch(
            claim,
            json!({"metadata": {"labels": labels, "annotations": annotations}}),
        );
    }
    lacks_any
}

/// Gives existing data to an owner. An order to erase it competes for the same compare-and-swap.
fn adopt(cache: &Cache, request: &Request, data: &StoredVolume, instead_of: Option<&StoredVolume>, plan: &mut Plan) {
    let Some(attributes) = expand::renewed(cache, request, data) else {
        return;
    };
    if data.is_being_restored() && request.own_claim().is_some() && restore_metadata(request.owner, data, plan) {
        return;
    }

    if attributes.reservation != data.attributes().reservation {
        plan.allocate(request.owner, Some(&attributes.store));
    }
    plan.confirm(cache, request.owner.kind, request.name());
    if data.status.phase == Phase::Live && data.attributes().owner.uid != request.owner.uid {
        plan.confirm(
            cache,
            resolution::owner_kind(data.attributes().owner.kind),
            &data.owner_name(),
        );
    }
    plan.add_finalizer(request.owner);
    if let Some(loser) = instead_of {
        orphan(loser, plan);
    }
    let kept = attributes.keep_for;
    lifecycle::transition(data, Transition::Adopt, plan, |spec, status| {
        // Data that was left behind gets an owner only when somebody asks for just that data.
        if let Some(copy) = data
            .moved_to()
            .filter(|_| data.is_being_restored() || data.is_left_behind())
        {
            status.departure = Some(Box::new(Departure::reopening(copy)));
        }
        spec.attributes = attributes;
        status.restore_until = None;
        status.import_until = None;
    });
    plan.event(
        request.owner,
        EventReason::Restored,
        &format!("it has the existing data {} on {}", data.id, data.status.node),
    );
    tell_of_cap(request, kept, plan);
}

/// It follows the write that gives the data its delay.
pub fn tell_of_cap(request: &Request, kept: Delay, plan: &mut Plan) {
    if let Some(asked) = request.keep_for.filter(|asked| kept < *asked) {
        let message = format!(
            "after its deletion its data is kept for {kept} and not {asked}, which is the most that this cluster allows"
        );
        plan.steps
            .push(plan.new_event(request.owner, EventReason::DelayCapped, &message));
    }
}
