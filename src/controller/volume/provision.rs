//! The path that every volume and claim takes to its data: it has some, adopts some, or gets new data.

use super::{expand, io_limits, placement};
use crate::api::{EventReason, Fault, Phase, Reason};
use crate::cache::{By, Cache, StoredVolume};
use crate::controller::snapshot::schedule;
use crate::domain::data::lifecycle::{self, Transition};
use crate::domain::data::{attributes, clones, consumers, health, lineage};
use crate::domain::placement::reservation_of;
use crate::domain::request::{self, Request};
use crate::domain::resolution::{self, Resolution};
use crate::domain::restored;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::Delay;

/// The wait before new data that an agent had no room for is placed again.
const RETRY_PLACEMENT: Delay = Delay::Seconds(5);

/// How long after a volume the source that it names may be applied, in the same run of kubectl or Helm.
const SOURCE_LAG: Delay = Delay::Seconds(5);

pub struct Provisioned<'c> {
    /// The owner's data, once it is on disk.
    pub data: Option<&'c StoredVolume>,
    pub condition: ReadyCondition,
    /// Trouble that keeps no pod from the data.
    pub warning: Option<ReadyCondition>,
}

impl Provisioned<'_> {
    pub fn without_data(condition: ReadyCondition) -> Self {
        Self {
            data: None,
            condition,
            warning: None,
        }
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
        Resolution::Provision { .. } => placement::place(cache, request, plan).err().unwrap_or_else(preparing),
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
                warning: health::warning(cache, data).or_else(|| crate::domain::backup::trouble(cache, request, data)),
            };
        }
    };
    Provisioned::without_data(wait)
}

/// The wait for an object that may yet turn up, and show that released data is not what the request is to have.
fn why_undecided(cache: &Cache, request: &Request, data: &StoredVolume, plan: &mut Plan) -> Option<ReadyCondition> {
    let is_asked_for = request.restore_from.is_some();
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
        let consumers = consumers::of(cache, request.owner);
        if !consumers.is_empty() {
            return consumers::in_use(&format!("it changes to {}", data.id), &consumers);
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
    let copy = data.copy_request();
    let source = copy.and_then(|copy| cache.stored_volumes.get(copy.data.as_str()));
    let first = source
        .filter(|source| source.is_released())
        .map_or_else(String::new, |source| {
            format!(
                "bring its deleted source back with `berth restore {}`, then ",
                source.id
            )
        });
    match health::check(cache, data) {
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

    if data.status.phase == Phase::Live {
        plan.edit(data, |_, status| status.readers = request.readable_from.to_vec());
    }
    let growth = expand::keep_current(cache, request, data, plan);
    let limits = io_limits::keep_current(cache, request, data, plan);
    let choice = settle_conflicts(cache, request, data, conflicts, plan);
    let schedule = schedule::run(cache, request, data, plan);
    let backups = crate::controller::backup::schedule::run(cache, request, data, plan);
    let first_trouble = || {
        // Other data of its name is a better way back than any that lost data could name.
        if data.status.phase == Phase::Lost {
            choice.clone()?;
        }
        health::check(cache, data)?;
        lineage::is_open(data)?;
        choice?;
        reservation_of(cache, request)?;
        limits?;
        growth?;
        backups?;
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
            let limited = crate::domain::io_limits::describe(data).map_or(String::new(), |it| format!(". {it}"));
            Reason::Bound.because(format!("{} is on {}{aside}{limited}", data.id, data.status.node))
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

    if *chosen == data.id {
        for other in resolution::owned(cache, request.owner)
            .filter(|other| other.id != data.id && !lineage::supersedes(data, other))
        {
            lifecycle::set_aside(other, plan);
        }
        return Ok(());
    }
    let other = cache.stored_volumes.get(chosen.as_str());
    let other = other.filter(|other| !lineage::supersedes(data, other));
    if other.is_some_and(|other| other.exists() && !other.is_superseded() && other.owner_name() == *request.name()) {
        let message = format!(
            "it already has the data {}; to change to {chosen}, run `berth restore {chosen}`",
            data.id
        );
        return Err(Reason::RestoreFailed.because(message));
    }
    Ok(())
}

/// Gives existing data to an owner. A request to erase it competes for the same compare-and-swap.
fn adopt(cache: &Cache, request: &Request, data: &StoredVolume, instead_of: Option<&StoredVolume>, plan: &mut Plan) {
    let Some(attributes) = attributes::renewed(cache, request, data) else {
        return;
    };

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
        lifecycle::set_aside(loser, plan);
    }
    let kept = attributes.keep_for;
    lifecycle::transition(data, Transition::Adopt, plan, |spec, _| spec.attributes = attributes);
    plan.event(
        request.owner,
        EventReason::Restored,
        &format!("it has the existing data {} on {}", data.id, data.status.node),
    );
    report_cap(request, kept, plan);
}

/// It follows the write that gives the data its delay.
pub fn report_cap(request: &Request, kept: Delay, plan: &mut Plan) {
    if let Some(asked) = request.keep_for.filter(|asked| kept < *asked) {
        let message = format!(
            "after its deletion its data is kept for {kept} and not {asked}, which is the most that this cluster allows"
        );
        plan.steps
            .push(plan.new_event(request.owner, EventReason::DelayCapped, &message));
    }
}
