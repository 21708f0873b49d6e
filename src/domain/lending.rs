//! When a Reservation lends, and how its loans stand.

use crate::api::{Lend, Loan, Reason, Timetable, Window};
use crate::cache::{Cache, Pod, PodPhase, Reservation};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Cron, Delay, Resources};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub const DEFAULT_RECLAIM_WITHIN: Delay = Delay::Seconds(30);
const DEFAULT_IDLE_FOR: Delay = Delay::Seconds(10);
/// Borrowers are recalled this much sooner than they need be for a window, so that the last write is in time.
const MARGIN: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy)]
pub struct LendingPolicy {
    pub reclaim_within: Delay,
    pub idle_for: Delay,
    /// The one that is open, or else the next.
    pub window: Option<Window>,
}

fn invalid(field: &str, error: impl std::fmt::Display) -> ReadyCondition {
    Reason::InvalidSpec.because(format!("spec.{field}: {error}. It holds its room, and lends none"))
}

fn delay(field: &str, text: &str) -> Result<Delay, ReadyCondition> {
    match text.parse() {
        Ok(Delay::Forever) => Err(invalid(field, "it must have an end")),
        other => other.map_err(|error| invalid(field, error)),
    }
}

/// It depends on nothing but the time, so neither a clock that jumps nor a controller that was down can miss one.
pub fn window(timetable: &Timetable, now: Timestamp) -> Result<Option<Window>, ReadyCondition> {
    let cron: Cron = timetable
        .start
        .parse()
        .map_err(|error| invalid("schedule.start", error))?;
    let duration = delay("schedule.duration", &timetable.duration)?;
    let zone = match timetable.time_zone.as_str() {
        "" => TimeZone::UTC,
        name => {
            TimeZone::get(name).map_err(|_| invalid("schedule.timeZone", format!("{name:?} is not a time zone")))?
        }
    };
    let start = duration
        .before(now)
        .and_then(|earliest| cron.next_in_zone(earliest, &zone));
    Ok(start.and_then(|start| {
        Some(Window {
            start,
            end: duration.after(start)?,
        })
    }))
}

impl LendingPolicy {
    /// There is none for a Reservation that does not lend.
    pub fn of(reservation: &Reservation, now: Timestamp) -> Result<Option<Self>, ReadyCondition> {
        if !reservation.lends() {
            return Ok(None);
        }
        let Lend {
            reclaim_within,
            idle_for,
        } = reservation.spec.lend.clone().unwrap_or_default();
        let timetable = reservation.spec.schedule.as_ref();
        Ok(Some(Self {
            reclaim_within: reclaim_within
                .map_or(Ok(DEFAULT_RECLAIM_WITHIN), |text| delay("lend.reclaimWithin", &text))?,
            idle_for: idle_for.map_or(Ok(DEFAULT_IDLE_FOR), |text| delay("lend.idleFor", &text))?,
            window: timetable.map_or(Ok(None), |timetable| window(timetable, now))?,
        }))
    }

    /// The window that the room must be free for, if it is open or so near that borrowers must go now.
    pub fn closed_for(&self, plan: &mut Plan) -> Option<Window> {
        let window = self.window?;
        plan.due(Some(window.end));
        let recall = self.reclaim_within.before(window.start)?.checked_sub(MARGIN).ok();
        plan.due(recall).then_some(window)
    }
}

/// The pod that has a loan, unless it has finished, or runs on another node.
pub fn borrower<'c>(cache: &'c Cache, reservation: &Reservation, loan: &Loan) -> Option<&'c Pod> {
    let pod = cache.pods.get(&loan.pod).filter(|pod| pod.meta.uid == loan.uid)?;
    let may_be_here = pod.node.is_none() || pod.node == reservation.status.node;
    (may_be_here && pod.phase != PodPhase::Finished).then_some(pod)
}

/// A Reservation's loans that have a borrower.
pub fn loans<'c>(cache: &'c Cache, reservation: &'c Reservation) -> impl Iterator<Item = (&'c Loan, &'c Pod)> {
    let all = reservation.status.loans.iter();
    all.filter_map(|loan| Some((loan, borrower(cache, reservation, loan)?)))
}

/// Those whose borrowers the scheduler is yet to bind, and may.
pub fn expected<'c>(cache: &'c Cache, reservation: &'c Reservation) -> impl Iterator<Item = (&'c Loan, &'c Pod)> {
    loans(cache, reservation).filter(|(loan, pod)| pod.node.is_none() && loan.recalled_at.is_none())
}

/// What the borrowers on its node have.
pub fn lent(cache: &Cache, reservation: &Reservation) -> Resources {
    let bound = loans(cache, reservation).filter(|(_, pod)| pod.node.is_some());
    bound.map(|(loan, _)| &loan.resources).sum()
}

/// Disk is never lent, in any form.
pub fn lendable(resources: &Resources) -> Resources {
    resources.compute().only(|name| name != "ephemeral-storage")
}
