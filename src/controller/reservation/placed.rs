//! A Reservation that has a node: it follows its disk, grows, takes its pods in, or gives its place up.

use super::gating::PendingPods;
use super::holder;
use super::placement::Placement;
use super::reconcile::{self, ReservationReconciler};
use crate::api::{EventReason, Phase, Reason, ReservationStatus};
use crate::cache::{By, StoredVolume};
use crate::domain::data::lineage;
use crate::domain::ledger::{self, NodeLedger};
use crate::domain::replacements;
use crate::domain::{lending, membership, predicates, store};
use crate::runtime::ReadyCondition;
use crate::types::Bytes;

impl<'c> ReservationReconciler<'c, '_> {
    /// Each step that changes where the Reservation is or what it holds ends the reconcile, so that the status records
    /// that before any pod is let in.
    pub fn keep(&mut self) -> ReadyCondition {
        self.status.held = self.status.held.min(&self.wanted);
        if self.store_is_forgotten() {
            return self.unplace("its store was forgotten");
        }
        if self.has_its_data_left() {
            return self.unplace("its data is on another store now");
        }
        let whereabouts = self.whereabouts();
        if let Ok(placement) = whereabouts
            && self.status.node.as_deref() != Some(placement.node.meta.name.as_str())
        {
            return self.settle_on(placement);
        }
        if self.is_tier() && self.pod_runs_elsewhere() {
            return self.unplace("its pod runs on another node");
        }
        let placement = match whereabouts {
            Ok(placement) => placement,
            Err(away) => return self.wait_for_return(away),
        };
        if let Some(anchored) = self.first_store(placement) {
            return self.grant(anchored);
        }
        let mut cannot_grow = None;
        if self.status.held != self.wanted {
            let more = self.wanted.saturating_sub(&self.status.held);
            match self.fits(placement) {
                Ok(()) => return self.grant(placement),
                Err(why) => cannot_grow = Some(why.after(format!("it keeps what it holds, and cannot add {more}:"))),
            }
        }
        match self.serve_pods(placement) {
            Ok(()) => cannot_grow.unwrap_or_else(|| reconcile::held_on(placement)),
            Err(condition) => condition,
        }
    }

    /// A Restore can take its data elsewhere, and after etcd is put back from a backup only the disks know of a Move.
    fn has_its_data_left(&self) -> bool {
        let (cache, name) = (self.cache, &self.reservation.meta.name);
        let Some(here) = &self.status.store else { return false };
        // Where its store is away, its pods' data counts too, although that takes none of its room.
        let is_away = store::present(cache, here).is_err();
        let live = || {
            let waiting = self.members.iter().filter(|pod| is_away && pod.node.is_none());
            let all = ledger::reserved_data_anywhere(cache, name).chain(waiting.flat_map(|pod| cache.data_of(pod)));
            all.filter(|data| data.status.phase == Phase::Live)
        };
        let came_from_here = |data: &StoredVolume| {
            let mut named = cache.stored_volumes.by(By::Claim, data.owner_name().as_str());
            named.any(|old| old.attributes().store == *here && lineage::supersedes(data, old))
        };
        let has_data_here = live().any(|data| data.attributes().store == *here);
        let is_moving = replacements::of_reservation(cache, name).next().is_some();
        !has_data_here && !is_moving && live().any(came_from_here)
    }

    fn store_is_forgotten(&self) -> bool {
        let store = self
            .status
            .store
            .as_ref()
            .and_then(|id| self.cache.stores.get(id.as_str()));
        store.is_some_and(|store| store.spec.forgotten)
    }

    fn pod_runs_elsewhere(&self) -> bool {
        let runs_here = self.running().any(|pod| pod.node == self.status.node);
        let mut nodes = self
            .running()
            .filter_map(|pod| self.cache.nodes.get(pod.node.as_ref()?));
        !runs_here && nodes.any(|node| node.ready)
    }

    /// Its store or its node is away.
    fn wait_for_return(&mut self, away: ReadyCondition) -> ReadyCondition {
        let pending = PendingPods::blocked(self.cache, self.reservation, &away);
        if let Some(moving) = self.fall_back(&pending, true) {
            return moving;
        }
        self.sync_holder_without_store();
        away
    }

    /// Whether its pods and its holder have just its room between them. It then need not read the node's other pods, and
    /// so is not reconciled at each change to one.
    fn is_settled(&self) -> bool {
        let status = &self.status;
        if status.guarded_since.is_none()
            || !status.loans.is_empty()
            || self.members.iter().any(|pod| pod.node.is_none())
        {
            return false;
        }
        let used = membership::used(self.cache, self.reservation);
        let unused = status.held.compute().saturating_sub(&used);
        match self.holder() {
            Some(holder) => {
                !unused.is_empty()
                    && holder.is_active()
                    && holder.node == status.node
                    && holder.requests.compute() == unused
            }
            None => unused.is_empty(),
        }
    }

    /// Hands the room from the holder to the pods that wait for it. Returns the most pressing trouble.
    fn serve_pods(&mut self, placement: Placement<'c>) -> Result<(), ReadyCondition> {
        let reservation = self.reservation;
        let outage = predicates::outage(placement.node, &reservation.spec.tolerations);
        if outage.is_none() && self.is_settled() {
            return self.has_its_storage(placement);
        }
        let mut ledger = NodeLedger::of(self.cache, placement.node, None, self.plan.now);
        // A pod that the guard has just let in is counted among the pending ones.
        ledger.share(reservation).used = membership::used(self.cache, reservation);
        ledger.share(reservation).lent = lending::lent(self.cache, reservation);
        ledger.share(reservation).held = ledger::footprint(&self.status.held);
        let pending = PendingPods::at(self.cache, reservation, placement, &ledger);
        if let Some(moving) = self.fall_back(&pending, outage.is_some()) {
            return Err(moving);
        }
        // The order matters. The nomination covers the room before the holder goes, and the holder is gone before the
        // scheduler looks at the pod.
        let node = placement.node.meta.name.as_str();
        let why_recalled = self.recall_loans(&ledger, &pending);
        pending.nominate(node, self.plan);
        let incoming = &pending.incoming() + &self.expect_borrowers(node);
        let coverage = self.sync_holder(placement, &mut ledger, &incoming, outage.is_some());
        pending.pin_and_ungate(placement, self.plan);
        // On a node that is out of reach, a borrower that is deleted by force would go on running.
        if placement.node.ready {
            self.stop_borrowers(node, &why_recalled);
        }

        if let Some(outage) = outage {
            return Err(outage);
        }
        coverage?;
        self.has_its_storage(placement)
    }

    fn whereabouts(&self) -> Result<Placement<'c>, ReadyCondition> {
        let store = self
            .status
            .store
            .as_ref()
            .map(|id| store::present(self.cache, id))
            .transpose()?;
        let name = store
            .map(|store| &store.status.node)
            .or(self.status.node.as_ref())
            .map_or("", String::as_str);
        let node = self
            .cache
            .nodes
            .get(name)
            .ok_or_else(|| Reason::NodeUnavailable.because(format!("node {name} is gone")))?;
        Ok(Placement { node, store })
    }

    /// Whether the store can still give the storage that is held. What is preallocated is safe whatever happens.
    fn has_its_storage(&self, placement: Placement) -> Result<(), ReadyCondition> {
        let Some(store) = placement.store else { return Ok(()) };
        let preallocated: Bytes = self
            .reserved_data()
            .filter(|data| data.attributes().backend.capabilities().preallocates)
            .map(|it| it.charge())
            .sum();
        if self.status.held.storage() <= preallocated {
            return Ok(());
        }
        store::health(store)?;
        if store.status.overcommitted {
            return Err(Reason::Short.because(format!(
                "{} on {} has less room than is promised, because a volume or other files have outgrown theirs; \
                 `berth status` shows it",
                store.id, store.status.node
            )));
        }
        Ok(())
    }

    /// Deals with the pods that cannot come in. Returns a `ReadyCondition` if the Reservation moves for them.
    fn fall_back(&mut self, pending: &PendingPods<'c>, node_is_out: bool) -> Option<ReadyCondition> {
        let after = self.fallback_after;
        let overdue = pending.overdue(self.cache, after, self.plan);
        if self.is_tier()
            && pending
                .waiting
                .iter()
                .any(|(pod, condition)| condition.reason == Reason::WrongNode && pod.is_gated())
        {
            return Some(self.unplace("its pod must now run on another node"));
        }
        let has_data =
            || ledger::reserved_data_anywhere(self.cache, &self.reservation.meta.name).any(|data| data.exists());
        let can_move = || node_is_out && self.running().next().is_none() && !has_data() && self.candidates().is_ok();
        if !overdue.is_empty() && (self.is_tier() || can_move()) {
            return Some(self.unplace(&format!("its node could not take its pod for {after}")));
        }
        self.send_away(pending, &overdue);
        None
    }

    fn unplace(&mut self, why: &str) -> ReadyCondition {
        holder::remove(self.holder(), self.plan);
        self.status = ReservationStatus {
            idle_since: self.status.idle_since,
            ..ReservationStatus::default()
        };
        self.plan.event(
            &self.reservation.meta,
            EventReason::FellBack,
            &format!("it gives up its place, because {why}"),
        );
        Reason::Placing.because("it is looking for another node")
    }
}
