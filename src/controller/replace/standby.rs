//! Promoting standbys. One is whole only once it is sealed: after a last round from its fenced primary, or if that is cut
//! off, after its lease. `agent::standby::lease` says why that is safe.

use super::{Halt, Machine, Pair, Use, supersede};
use crate::api::{Pairing, Reason, ReplacementPhase, Revocation, Seal, SealAfter};
use crate::cache::Kind;
use crate::cache::StoredVolume;
use crate::domain::standby;
use crate::types::{Sealed, digest};

impl<'c> Pair<'c> {
    /// Its target, until that is promoted.
    pub fn standby(&self) -> Option<&'c StoredVolume> {
        self.target.filter(|target| target.is_standby())
    }

    pub(super) fn seal(&self) -> Option<SealAfter> {
        Some(self.standby()?.status.seal.as_ref()?.after)
    }
}

impl<'c> Machine<'c, '_> {
    fn seal_for(&self, after: SealAfter) -> Seal {
        let attempt = self.status.attempts.unwrap_or(0).to_string();
        Seal {
            id: digest(&[&self.object.uid, &attempt, &format!("{after:?}")], 16),
            after,
        }
    }

    /// How a standby was sealed for this request, if it was.
    pub(super) fn sealed(&self, pair: Pair<'c>) -> Option<&'c Sealed> {
        let (standby, own) = (pair.standby()?, self.seal_for(pair.seal()?));
        let is_asked_for = standby.status.seal.as_deref() == Some(&own);
        standby
            .sealed()
            .filter(|sealed| is_asked_for && sealed.request == own.id)
    }

    /// Whether its standbys are to be promoted with no last round. Once that has begun, it stays so.
    pub(super) fn is_failover<U: Use<'c>>(&self) -> bool {
        let is_cut_off = |pair: &Pair| {
            let Some(standby) = pair.standby() else { return false };
            let is_out_of_reach = |source: &StoredVolume| {
                source.status.revocation.is_some() || standby::is_cut_off(self.cache, source, standby)
            };
            pair.seal() == Some(SealAfter::LeaseEnd) || pair.source.is_none_or(is_out_of_reach)
        };
        let has_last_round =
            |pair: &Pair<'c>| pair.seal() == Some(SealAfter::LastRound) && self.sealed(*pair).is_some();
        !U::HAS_LAST_PASS && self.pairs.iter().any(is_cut_off) && !self.pairs.iter().all(has_last_round)
    }

    /// Succeeds once a last round would be short, so that the pods are not stopped in vain.
    pub fn await_standbys(&self) -> Result<(), Halt> {
        for pair in &self.pairs {
            let name = &pair.volume.name;
            let Some(standby) = pair
                .standby()
                .filter(|it| it.attributes().standby_of() == pair.volume.from.as_ref())
            else {
                return Err(Halt::ChooseAgain(
                    Reason::Placing.because(format!("the standby of {name} is gone")),
                ));
            };
            let report = standby.status.report.as_deref();
            if standby::is_far_behind(standby) || report.is_some_and(|it| it.is_interrupted) {
                let problem = report.and_then(|it| it.problem.as_ref());
                let cause = problem.map_or(String::new(), |why| format!(": {why}"));
                return Err(Reason::Copying
                    .because(format!("the standby of {name} has to catch up{cause}"))
                    .into());
            }
        }
        Ok(())
    }

    pub(super) fn ask_to_seal(&mut self, after: SealAfter) {
        let seal = self.seal_for(after);
        let mut standbys: Vec<&StoredVolume> = self.pairs.iter().filter_map(Pair::standby).collect();
        // As their primaries' group is, or the two agents would not agree on a stream.
        standbys.sort_by_key(|standby| standby.attributes().standby_of());
        for standby in &standbys {
            let Some(of) = standby.attributes().standby_of() else {
                continue;
            };
            // One whose primary no agent reports has had no request since its object was made.
            let alone = Pairing {
                peer: of.clone(),
                node: standby.status.node.clone(),
                group: standbys.iter().map(|it| it.id.clone()).collect(),
                every: standby::policy::SHORTEST_SILENCE,
                max_pause: standby::policy::SHORTEST_SILENCE,
                silent_after: standby::policy::SHORTEST_SILENCE,
                waives_lease: false,
            };
            self.plan.edit(standby, |_, status| {
                status.seal = Some(Box::new(seal.clone()));
                let group = alone.group.clone();
                status.pairing.get_or_insert(Box::new(alone)).group = group;
            });
        }
    }

    /// What holds up the seal of a standby, if anything.
    pub(super) fn why_unsealed(&self, pair: Pair<'c>) -> Option<String> {
        let standby = pair.standby().filter(|_| self.sealed(pair).is_none())?;
        let wait = match pair.seal() {
            Some(SealAfter::LeaseEnd) => format!("the lease of {} to run out", pair.volume.name),
            _ => format!("the last round of {}", pair.volume.name),
        };
        let problem = standby
            .status
            .report
            .as_ref()
            .and_then(|report| report.problem.as_ref());
        Some(problem.map_or(wait.clone(), |why| format!("{wait}: {why}")))
    }

    /// Whether the standbys that have not been promoted are of one instant.
    pub(super) fn are_of_one_instant(&self) -> bool {
        let mut instants = self
            .pairs
            .iter()
            .filter_map(|pair| self.sealed(*pair))
            .map(|sealed| sealed.at);
        let first = instants.next();
        instants.all(|other| Some(other) == first)
    }

    /// Takes the primaries' leases away. Succeeds once no pod can run on them, whatever their node last said.
    pub(super) fn revoke_leases(&mut self) -> Result<(), Halt> {
        let sources: Vec<&StoredVolume> = self.pairs.iter().filter_map(|pair| pair.source).collect();
        for source in sources.iter().filter(|source| source.status.revocation.is_none()) {
            if !source.status.leased && source.fence().is_none() && !standby::is_declared_dead(self.cache, source) {
                let node = &source.status.node;
                return Err(Halt::Wait(Reason::AgentUnavailable.because(format!(
                    "the agent on {node} had handed its lease back, so nothing there would stop the pods of {}. If that node \
                     is off, run `kubectl taint node {node} {}=:NoExecute`, or `berth forget {node}`",
                    source.attributes().owner.name,
                    crate::api::names::OUT_OF_SERVICE
                ))));
            }
        }
        self.status.phase = Some(ReplacementPhase::CuttingOver);
        let began = *self.status.cutover_at.get_or_insert(self.plan.now);
        let have_expired = sources.iter().all(|source| source.has_expired());
        let waits_for = self.pairs.iter().find_map(|pair| self.why_unsealed(*pair));
        let is_by_lease = self
            .pairs
            .iter()
            .all(|pair| pair.standby().is_none() || pair.seal() == Some(SealAfter::LeaseEnd));
        // A backup of etcd may have brought back a revocation that was withdrawn, so that reads have renewed the lease.
        let listed_at = self.cache.listed_at.get(&Kind::StoredVolume);
        let has_stood = listed_at.is_none_or(|time| self.plan.due(standby::REFUSAL.after(*time)));
        let is_over = waits_for.is_none() && is_by_lease && has_stood;
        if is_over && !self.are_of_one_instant() {
            return Err(Halt::Fail("its standbys are not of one instant".into()));
        }
        for source in sources.iter().filter(|source| !source.has_expired()) {
            if self.only_if_node_lost && source.is_whole() && supersede::is_seen_since(source, began, self.plan) {
                return Err(Halt::Fail(format!("the agent on {} has answered", source.status.node)));
            }
            let revocation = Revocation {
                by: self.requester.clone(),
                has_expired: is_over && source.status.revocation.is_some(),
            };
            self.plan
                .edit(source, |_, status| status.revocation = Some(Box::new(revocation)));
        }
        // It follows the revocations, and is not written unless they all are.
        self.ask_to_seal(SealAfter::LeaseEnd);
        if is_over && have_expired {
            return Ok(());
        }
        self.check_targets()?;
        let wait = waits_for.unwrap_or_else(|| "its leases to run out".into());
        Err(Reason::CuttingOver.because(format!("it waits for {wait}")).into())
    }
}
