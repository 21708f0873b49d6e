//! Keeps a holder on a Reservation's unused room, and stops guarding room that no holder can cover.

use super::placement::Placement;
use super::reconcile::ReservationReconciler;
use super::{eviction, holder};
use crate::api::Reason;
use crate::cache::Pod;
use crate::domain::ledger::{self, NodeLedger, Share};
use crate::domain::predicates;
use crate::runtime::ReadyCondition;
use crate::types::Resources;

/// How much of a Reservation's room needs a holder, and how much has one.
struct Coverage {
    /// Held, and neither used by a pod nor waiting for a nominated one.
    unused: Resources,
    /// What the holder should request. If intruders have some of the room, it still keeps the scheduler off the rest.
    holder_size: Resources,
    /// Unused, and not covered by a holder that is bound.
    uncovered: Resources,
}

impl Coverage {
    fn of(share: &Share, ledger: &NodeLedger, incoming: &Resources) -> Self {
        let unused = share.held.saturating_sub(&(&share.occupied() + incoming)).compute();
        let free = (&ledger.allocatable + &share.covered).saturating_sub(&(&ledger.physical + incoming));
        Self {
            holder_size: unused.min(&free.max(&share.covered)),
            uncovered: unused.saturating_sub(&share.covered),
            unused,
        }
    }
}

impl<'c> ReservationReconciler<'c, '_> {
    /// Returns the condition `Short` if the room is not safely held.
    pub fn sync_holder(
        &mut self,
        placement: Placement,
        ledger: &mut NodeLedger<'c>,
        incoming: &Resources,
        node_is_out: bool,
    ) -> Result<(), ReadyCondition> {
        let node = placement.node.meta.name.as_str();
        let share = ledger.share(self.reservation).clone();
        let coverage = Coverage::of(&share, ledger, incoming);
        self.resize_holder(node, &coverage, node_is_out);

        if coverage.uncovered.is_empty() {
            self.resume_guarding(placement, ledger, &share)?;
        } else if !node_is_out {
            self.stop_guarding_if_overdue();
        }
        if self.status.guarded_since.is_none() {
            let refusal = self.unbound_holder().and_then(|holder| holder.unschedulable.as_deref());
            let why = refusal.unwrap_or("other pods have the room");
            let uncovered = &coverage.uncovered;
            return Err(Reason::Short.because(format!(
                "no holder covers {uncovered} on node {node}, so other pods may take it: {why}"
            )));
        }
        let exposed = share
            .held
            .saturating_sub(&share.occupied())
            .saturating_sub(&share.covered);
        let lost = eviction::shortfall(ledger).min(&exposed);
        if !lost.is_empty() {
            return Err(Reason::Short.because(format!(
                "other pods on node {node} have {lost} of its room; it returns when they leave or are evicted"
            )));
        }
        Ok(())
    }

    fn unbound_holder(&self) -> Option<&'c Pod> {
        self.holder().filter(|holder| holder.node.is_none())
    }

    fn resize_holder(&mut self, node: &str, coverage: &Coverage, node_is_out: bool) {
        let present = self.holder();
        if coverage.holder_size.is_empty() {
            holder::remove(present, self.plan);
        } else if !node_is_out {
            holder::ensure(self.cache, self.reservation, &coverage.holder_size, &[node], self.plan);
        } else if let Some(pod) = present {
            // No new holder could be bound, so one that is there and is not too large stays.
            let is_too_large = !pod.requests.compute().saturating_sub(&coverage.unused).is_empty();
            if pod.node.as_deref() != Some(node) || is_too_large {
                holder::remove(present, self.plan);
            }
        }
    }

    fn resume_guarding(
        &mut self,
        placement: Placement,
        ledger: &NodeLedger<'c>,
        share: &Share<'c>,
    ) -> Result<(), ReadyCondition> {
        if self.status.guarded_since.is_some() {
            return Ok(());
        }
        // Its holder may sit in room that another Reservation holds, and has yet to cover.
        let taken = ledger
            .clone()
            .guarded()
            .missing_for(|ledger| ledger.share(share.reservation).held = share.held.clone());
        if !taken.is_empty() {
            let node = &placement.node.meta.name;
            return Err(Reason::Short.because(format!(
                "other pods took {taken} of its room on node {node} while no holder covered it"
            )));
        }
        self.settle_on(placement);
        Ok(())
    }

    /// The scheduler would send pods to uncovered room again and again, and they would starve on the guard's refusals.
    fn stop_guarding_if_overdue(&mut self) {
        let rejection = self.cache.assumed.rejections.get(&self.reservation.meta.key());
        let since = self
            .unbound_holder()
            .map(|holder| holder.meta.created)
            .or(rejection.map(|rejection| rejection.since));
        if self
            .plan
            .due(since.and_then(|since| self.cache.settings.stand_down_after.after(since)))
        {
            self.status.guarded_since = None;
        }
    }

    /// While no pod can come in, the guard still keeps others out. Without a holder the scheduler would send them to
    /// this node again and again.
    pub fn sync_holder_without_store(&mut self) {
        let (cache, reservation) = (self.cache, self.reservation);
        let Some(node) = self.status.node.as_ref().and_then(|name| cache.nodes.get(name)) else {
            return holder::remove(self.unbound_holder(), self.plan);
        };
        let mut ledger = NodeLedger::of(cache, node, None, self.plan.now);
        ledger.share(reservation).held = ledger::footprint(&self.status.held);
        let outage = predicates::outage(node, &reservation.spec.tolerations).is_some();
        // The caller has a more pressing cause to report.
        let _ = self.sync_holder(
            Placement { node, store: None },
            &mut ledger,
            &Resources::default(),
            outage,
        );
    }
}
