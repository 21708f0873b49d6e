//! A Reservation's side of its loans: it makes way for borrowers, and takes its room back from them.
//!
//! A loan is recalled once, and its borrower is gone within `reclaimWithin` of that. `borrowing` makes the loans.

use super::eviction;
use super::gating::{self, PendingPods};
use super::reconcile::ReservationReconciler;
use crate::api::{EventReason, Loan, names};
use crate::cache::{By, Pod, Reservation};
use crate::domain::ledger::NodeLedger;
use crate::domain::lending::{self, DEFAULT_RECLAIM_WITHIN};
use crate::runtime::Write;
use crate::types::{Delay, Resources};
use jiff::Timestamp;

/// How long a borrower has to be bound. It outlasts the scheduler's longest back-off.
const BIND_WITHIN: Delay = Delay::Seconds(20);
/// How long a recalled loan stays if its pod is not bound. A binding that the guard allowed just before may yet show up.
const LATE_BINDING: Delay = Delay::Seconds(12);
/// A kubelet needs this many seconds after a grace period to report that the pod has stopped.
const REPORTING_TIME: u64 = 2;

impl<'c> ReservationReconciler<'c, '_> {
    /// Drops the loans that are over, and notes the window.
    pub fn review_loans(&mut self) {
        self.status.next_window = self.policy.and_then(|policy| policy.window).map(Box::new);
        self.plan.due(self.status.next_window.as_ref().map(|window| window.end));
        self.status.loans.clear();
        for (loan, pod) in lending::loans(self.cache, self.reservation) {
            let mut loan = loan.clone();
            if pod.node.is_none() {
                if loan.recalled_at.is_none() && self.plan.due(BIND_WITHIN.after(loan.since)) {
                    loan.recalled_at = Some(self.plan.now);
                }
                if loan
                    .recalled_at
                    .is_some_and(|time| self.plan.due(LATE_BINDING.after(time)))
                {
                    continue;
                }
            }
            self.status.loans.push(loan);
        }
    }

    fn loans(&self) -> Vec<(Loan, &'c Pod)> {
        let all = self.status.loans.iter();
        all.filter_map(|loan| Some((loan.clone(), lending::borrower(self.cache, self.reservation, loan)?)))
            .collect()
    }

    fn recall(&mut self, pod: &Pod, time: Timestamp) {
        for loan in self.status.loans.iter_mut().filter(|loan| loan.uid == pod.meta.uid) {
            loan.recalled_at.get_or_insert(time);
        }
    }

    /// Recalls the loans that must end. Returns why, for their borrowers' Events.
    pub fn recall_loans(&mut self, ledger: &NodeLedger<'c>, pending: &PendingPods<'c>) -> String {
        let loans = self.loans();
        let why_all = match self.policy {
            Some(policy) => policy
                .closed_for(self.plan)
                .map(|it| format!("its window opens at {}", it.start)),
            None => Some("it no longer lends".into()),
        };
        let owners = || pending.admitted.iter().chain(&pending.reclaiming);
        let is_wanted = why_all.is_some() || owners().next().is_some();
        for (_, pod) in loans
            .iter()
            .filter(|(_, pod)| why_all.is_some() || is_wanted && pod.node.is_none())
        {
            self.recall(pod, self.plan.now);
        }
        if let Some(why) = why_all {
            return why;
        }
        let mut ledger = ledger.clone();
        owners().for_each(|owner| ledger.add(owner));
        let mut staying: Vec<&Pod> = Vec::new();
        for (loan, pod) in loans.iter().filter(|(_, pod)| pod.node.is_some()) {
            match loan.recalled_at {
                Some(_) => ledger.remove(pod),
                None => staying.push(pod),
            }
        }
        // Loans are listed oldest first. A borrower that is stopping anyway costs nothing.
        staying.sort_by_key(|pod| !pod.is_active());
        // An owner's wait began when it was made, unless it has been waiting for something else.
        let newcomers = pending
            .reclaiming
            .iter()
            .filter(|owner| owner.meta.annotation(names::WAITING).is_none());
        let since = newcomers
            .map(|owner| owner.meta.created)
            .fold(self.plan.now, Timestamp::min);
        for pod in victims(ledger, self.reservation, staying) {
            self.recall(pod, since);
        }
        "its own pod needs the room".into()
    }

    /// Nominates the borrowers that are yet to be bound, so that the scheduler keeps their room from other pods once the
    /// holder has left it. Returns that room.
    pub fn expect_borrowers(&mut self, node: &str) -> Resources {
        let mut expected = Resources::default();
        for (loan, pod) in self.loans() {
            if pod.node.is_some() {
                continue;
            }
            if loan.recalled_at.is_none() {
                expected += &loan.resources;
                gating::nominate(pod, Some(node), self.plan);
            } else if pod.nominated.as_deref() == Some(node) && !self.is_expected_by_another(pod) {
                // The scheduler may never clear it, and would keep other borrowers out of the room.
                gating::nominate(pod, None, self.plan);
            }
        }
        expected
    }

    fn is_expected_by_another(&self, pod: &Pod) -> bool {
        let lenders = self.cache.reservations.by(By::Borrower, pod.meta.name.as_str());
        let mut others = lenders.filter(|lender| lender.meta.name != self.reservation.meta.name);
        others.any(|lender| lender.has_open_loan_to(pod))
    }

    /// Stops the borrowers whose loans are recalled. One that is still there at the deadline is deleted by force.
    pub fn stop_borrowers(&mut self, node: &str, why: &str) {
        let reclaim_within = self.policy.map_or(DEFAULT_RECLAIM_WITHIN, |it| it.reclaim_within);
        let message = format!(
            "Reservation {} takes back what it lent on node {node}, because {why}",
            self.reservation.meta.name
        );
        for (loan, pod) in self.loans().into_iter().filter(|(_, pod)| pod.node.is_some()) {
            let Some(deadline) = loan.recalled_at.and_then(|time| reclaim_within.after(time)) else {
                continue;
            };
            let grace = grace_until(deadline, self.plan.now).min(pod.grace_seconds);
            let is_overdue = self.plan.due(Some(deadline));
            match pod.meta.deleted_at() {
                None => {
                    // An eviction tells a Job that its pod did not fail, but a budget or a webhook can refuse it.
                    let was_tried = self.reservation.loan_to(pod).is_some_and(|it| it.recalled_at.is_some())
                        || eviction::is_protected(self.cache, pod);
                    let write = if was_tried {
                        Write::delete_within(&pod.meta, grace)
                    } else {
                        Write::evict_within(&pod.meta, Some(grace))
                    };
                    self.plan.evict(write, &pod.meta, EventReason::Reclaimed, &message);
                }
                Some(_) if pod.deletion_grace_seconds == Some(0) => {}
                Some(_) if is_overdue => self.plan.steps.push(Write::delete_at_once(&pod.meta)),
                Some(end) if end > deadline && pod.deletion_grace_seconds > Some(grace) => {
                    self.plan.steps.push(Write::delete_within(&pod.meta, grace));
                }
                Some(_) => {}
            }
        }
    }
}

fn grace_until(deadline: Timestamp, now: Timestamp) -> u32 {
    let left = u64::try_from(deadline.duration_since(now).as_secs()).unwrap_or(0);
    left.saturating_sub(REPORTING_TIME)
        .max(1)
        .try_into()
        .unwrap_or(u32::MAX)
}

/// What the node lacks because borrowers have room that the Reservation's own pods need.
fn shortage<'c>(ledger: &mut NodeLedger<'c>, lender: &'c Reservation) -> Resources {
    let overcommitted = ledger.committed().saturating_sub(&ledger.allocatable);
    let share = ledger.share(lender);
    share
        .occupied()
        .saturating_sub(&share.held)
        .min(&share.lent)
        .min(&overcommitted)
}

/// The fewest borrowers whose going ends the shortage. Of two that do as much, the later in the list goes.
fn victims<'c>(mut ledger: NodeLedger<'c>, lender: &'c Reservation, mut staying: Vec<&'c Pod>) -> Vec<&'c Pod> {
    let mut victims: Vec<&Pod> = Vec::new();
    loop {
        let before = shortage(&mut ledger, lender);
        // Each resource weighs the same, whatever its unit.
        let relief = |pod: &Pod| -> i128 {
            let mut without = ledger.clone();
            without.remove(pod);
            let freed = before.saturating_sub(&shortage(&mut without, lender));
            before
                .iter()
                .map(|(name, amount)| (i128::from(freed.get(name)) << 60) / i128::from(amount))
                .sum()
        };
        if before.is_empty() {
            break;
        }
        let Some(best) = (0..staying.len()).max_by_key(|at| relief(staying[*at])) else {
            break;
        };
        let victim = staying.remove(best);
        ledger.remove(victim);
        victims.push(victim);
    }
    // A later victim may have made an earlier one needless.
    victims.retain(|victim| {
        ledger.add(victim);
        let must_go = !shortage(&mut ledger, lender).is_empty();
        if must_go {
            ledger.remove(victim);
        }
        must_go
    });
    victims
}
