//! A Move of another driver's claims. They are copied on their node, and `replace::remake` makes each again on Berth's PV.
//!
//! Reads: the claims with their PVs and pods, and the other Moves of the namespace.
//! Writes: the reader, the copies' StoredVolumes, the old PVs' policy, the claims' deletion, and the new PVs.
//! Keeps true: the last pass begins only when Kubernetes lets no pod have the old claims, and the old data is never written to.
//! Until the first new PV is made, giving up leaves the claims on their old PVs.

use k8s_openapi::api::core::v1;
use serde_json::json;

use super::{reader, transfer};
use crate::api::{
    ClaimRequest, EventReason, Fault, Fill, MoveStatus, Phase, Reason, ReplacedVolume, ReplacementPhase,
    StoredVolumeSpec, StoredVolumeStatus, SwitchedClaim, names,
};
use crate::cache::{Cache, Kind, Move, Pod, PodPhase, StoredVolume};
use crate::controller::replace::{Halt, Machine, Pair, Step, Use, remake};
use crate::controller::volume::core_pv;
use crate::domain::data::consumers;
use crate::domain::restore::import;
use crate::domain::room::Need;
use crate::domain::switch::{self, Foreign, Switch};
use crate::domain::{replacements, request, room, store};
use crate::runtime::objects;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Bytes, Delay, VolumeAttributes, VolumeId, some_of};

/// How long pods stay down for an agent or a reader that does not come. They then start again on their old data.
const PATIENCE: Delay = Delay::Seconds(120);

pub struct Switching<'c> {
    pub cache: &'c Cache,
    pub object: &'c Move,
    pub status: MoveStatus,
}

pub fn is_meant(cache: &Cache, object: &Move) -> bool {
    if object.status.node.is_some() || object.status.is_over() {
        return !object.status.switched.is_empty();
    }
    let is_foreign = |name: &String| Foreign::named(cache, &object.meta.name.sibling(name)).is_some();
    !object.spec.to.storage_class.is_empty() || object.spec.volumes.iter().any(is_foreign)
}

impl<'c> Use<'c> for Switching<'c> {
    const HAS_LAST_PASS: bool = true;
    const DONE: Reason = Reason::Moved;
    const FAILED: Reason = Reason::MoveFailed;

    fn has_chosen(&self) -> bool {
        self.object.status.node.is_some()
    }

    fn choose(&mut self, machine: &mut Machine<'c, '_>) -> Step {
        let (cache, Move { meta, body }) = (self.cache, self.object);
        transfer::max_rate(self.object)?;
        if body.spec.volumes.is_empty() {
            return Err(Reason::InvalidSpec
                .because("spec.to.storageClass: it is for another driver's claims")
                .into());
        }
        let is_berths = |name: &String| request::Request::named(cache, &meta.name.sibling(name)).is_some();
        if body.spec.volumes.iter().all(is_berths) {
            machine.status.phase = Some(ReplacementPhase::Done);
            return Ok(Reason::Moved.because("it is Berth's already"));
        }
        let switch = self.switch()?;
        for Foreign { claim, .. } in &switch.claims {
            replacements::is_free(cache, &claim.meta.name, None)?;
            import::check_no_earlier(cache, &claim.meta.name)?;
        }
        if let Some(foreign) = switch.claims.iter().find(|it| it.needs_consent()) {
            let (name, pv, key) = (foreign.name(), &foreign.pv.meta.name, names::MAY_SWITCH);
            let why = format!(
                "the copy would open all the files of {name} to its pods, whatever their modes. An admin allows that with \
                 `kubectl annotate pv {pv} {key}=true`"
            );
            return Err(Reason::SourceUnavailable.because(why).into());
        }
        let (node, needs) = switch.place(&meta.name, &body.spec.to, machine.plan.now)?;
        switch::await_turn(cache, self.object, machine.plan)?;
        let (attempts, attempt) = machine.next_attempt();
        for (foreign, Need { store, .. }) in switch.claims.iter().zip(needs) {
            machine.plan.allocate(meta, Some(&store.id));
            machine.status.volumes.push(ReplacedVolume {
                name: foreign.name().into(),
                from: None,
                to: VolumeId::derive(&[&attempt, &foreign.claim.meta.uid]),
                store: store.id.clone(),
            });
            self.status.switched.push(SwitchedClaim {
                name: foreign.name().into(),
                uid: foreign.claim.meta.uid.clone(),
                persistent_volume: foreign.pv.meta.name.to_string(),
            });
        }
        machine.plan.add_finalizer(meta);
        machine.status.attempts = Some(attempts);
        self.status.node = Some(node.meta.name.to_string());
        self.status.from.clone_from(&self.status.node);
        Ok(Reason::Placing.because(format!("it holds room on node {}", node.meta.name)))
    }

    fn fill(&mut self, machine: &mut Machine<'c, '_>) -> Result<(), Halt> {
        let (cache, object) = (self.cache, self.object);
        let claims = self.chosen_claims()?;
        if let Some(deleted) = claims.iter().find(|it| it.claim.meta.deleted.is_some()) {
            return Err(Halt::Fail(format!("{} was deleted meanwhile", deleted.name())));
        }
        let (switch, node) = (self.switch()?, transfer::target_node(cache, object)?);
        if !["", node.meta.name.as_str()].contains(&switch.group.node) {
            return Err(Halt::ChooseAgain(
                Reason::Placing.because("its pods have gone to another node"),
            ));
        }
        let reader = if switch.copies_after_stop() {
            Ok(None)
        } else {
            self.running_reader(&claims, machine.plan)
        };
        self.request_copies(machine, &claims, reader.as_ref().ok().copied().flatten())?;
        machine.status.phase = Some(ReplacementPhase::Copying);
        reader?;
        let notes = claims
            .iter()
            .map(|it| remake::note_for(it.claim, &machine.requester.to_string(), machine.plan));
        let notes: Vec<Option<String>> = notes.collect();
        if !switch.copies_after_stop() {
            transfer::await_catching_up(machine, &mut self.status)?;
        }
        if notes.contains(&None) || machine.pairs.iter().any(|pair| pair.target.is_none()) {
            return Err(Reason::Copying.because("its copy begins").into());
        }
        let can_start = switch.check_node(&object.meta.name, &object.spec.to, node, machine.plan.now);
        can_start.map_err(|why| why.after("the copy is ready, but"))?;
        if switch.copies_after_stop() {
            machine
                .plan
                .steps
                .push(reader::creation(cache, object, &claims).dry_run());
        }
        for Foreign { claim, .. } in &claims {
            remake::try_out(claim, &remake::successor_name(&claim.meta.uid), machine.plan);
        }
        Ok(())
    }

    fn has_no_way_back(&self) -> bool {
        let mut claims = self.object.status.switched.iter();
        claims.any(|claim| self.cache.pvs.get(remake::successor_name(&claim.uid)).is_some())
    }

    fn other_pods(&self) -> Vec<&'c Pod> {
        let claims = self
            .object
            .status
            .switched
            .iter()
            .map(|it| self.object.meta.name.sibling(&it.name));
        claims.flat_map(|name| consumers::pods_of(self.cache, &name)).collect()
    }

    fn redirect(&mut self, machine: &mut Machine<'c, '_>) -> Result<Option<String>, Halt> {
        if self.has_no_way_back() {
            return self.hand_over(machine);
        }
        let claims = self.chosen_claims()?;
        if machine.pairs.iter().all(Pair::is_whole) && claims.iter().all(|it| it.claim.meta.deleted.is_some()) {
            return self.hand_over(machine);
        }
        let planned = machine.plan.steps.len();
        let outcome = self.last_pass(machine, &claims);
        let rejection = self.cache.assumed.rejections.get(&machine.object.key());
        let is_overdue = |plan: &mut Plan| plan.due(self.object.status.cutover_at.and_then(|it| PATIENCE.after(it)));
        let why = match (outcome, rejection) {
            // Each next pod would start on the old data, and be evicted.
            (_, Some(rejection)) if claims.iter().any(|it| it.claim.meta.deleted.is_none()) => {
                rejection.message.clone()
            }
            (Err(Halt::Wait(why)), _) if is_overdue(machine.plan) => why.message,
            (other, _) => return other,
        };
        machine.plan.steps.truncate(planned);
        Err(Halt::Fail(format!(
            "its pods start again on their old data, because {why}"
        )))
    }

    fn undo(&mut self, machine: &mut Machine<'c, '_>) {
        reader::remove(self.cache, self.object, machine.plan);
        self.status.rate = None;
        for switched in &self.object.status.switched {
            let claim = self.cache.claims.get(self.object.meta.name.sibling(&switched.name));
            if let Some(claim) = claim.filter(|claim| claim.meta.deleted.is_none()) {
                machine.plan.annotate(&claim.meta, names::SWITCHING, None);
            }
        }
    }

    fn done(&mut self, machine: &mut Machine<'c, '_>) -> String {
        let (name, switched) = (&self.object.meta.name, &self.object.status.switched);
        self.status.left = Some(Bytes::ZERO);
        self.status.rate = None;
        for (claim, pair) in switched.iter().zip(&machine.pairs) {
            if let Some(new) = self.cache.claims.get(name.sibling(&claim.name)) {
                let (by, old, store) = (&machine.requester, &claim.persistent_volume, &pair.volume.store);
                let message = format!("{by} switched it from the PV {old} to {store}");
                machine.plan.event(&new.meta, EventReason::Moved, &message);
            }
        }
        let claims: Vec<&str> = switched.iter().map(|it| it.name.as_str()).collect();
        format!(
            "it is Berth's, on node {}. `berth restore {} --original` goes back to the old data, which is retained: {}",
            self.status.node.as_deref().unwrap_or_default(),
            claims.join(" "),
            some_of(switched.iter().map(|it| format!("pv/{}", it.persistent_volume)))
        )
    }
}

impl<'c> Switching<'c> {
    fn switch(&self) -> Result<Switch<'c>, ReadyCondition> {
        Switch::of(self.cache, self.object.meta.name.namespace(), &self.object.spec.volumes)
    }

    /// The very claims that it chose, on the same PVs. They are in the order of the machine's pairs.
    fn chosen_claims(&self) -> Result<Vec<Foreign<'c>>, Halt> {
        let find = |chosen: &SwitchedClaim| {
            let found = Foreign::named(self.cache, &self.object.meta.name.sibling(&chosen.name));
            let found = found.filter(|it| it.claim.meta.uid == chosen.uid);
            found.ok_or_else(|| Halt::Fail(format!("{} or its PV was deleted meanwhile", chosen.name)))
        };
        self.object.status.switched.iter().map(find).collect()
    }

    /// Makes the reader if one is needed, and waits until it has its mounts.
    fn running_reader(&self, claims: &[Foreign], plan: &mut Plan) -> Result<Option<&'c Pod>, Halt> {
        if !claims.iter().any(Foreign::needs_reader) {
            return Ok(None);
        }
        let are_closed = claims.iter().any(|it| it.claim.meta.deleted.is_some());
        match reader::find(self.cache, self.object) {
            Some(pod) if pod.is_active() && pod.phase == PodPhase::Running => Ok(Some(pod)),
            Some(pod) if pod.phase == PodPhase::Finished && pod.meta.deleted.is_none() => Err(Halt::Fail(format!(
                "the kubelet refused or evicted pod {}, which mounts its claims",
                pod.meta.name.name()
            ))),
            _ if are_closed => Err(Halt::Fail(
                "the pod that mounts its claims was removed during the cutover".into(),
            )),
            Some(pod) => Err(Reason::Copying
                .because(format!(
                    "it waits for pod {0} to mount its claims; `kubectl describe pod {0}` says how that stands",
                    pod.meta.name.name()
                ))
                .into()),
            None => {
                plan.steps.push(reader::creation(self.cache, self.object, claims));
                Err(Reason::Copying.because("it starts a pod that mounts its claims").into())
            }
        }
    }

    /// Gives each copy an object, as large as its agent has found the source to be.
    fn request_copies(&self, machine: &mut Machine, claims: &[Foreign], reader: Option<&Pod>) -> Result<(), Halt> {
        let (cache, max_rate) = (self.cache, transfer::max_rate(self.object)?);
        let mut needs: Vec<Need> = Vec::new();
        for (foreign, pair) in claims.iter().zip(&machine.pairs) {
            let size = match pair.target {
                Some(target) => needed_size(target).saturating_sub(target.attributes().size),
                None => foreign.size(),
            };
            if size > Bytes::ZERO {
                let (_, backend) = switch::class_for(cache, &self.object.spec.to, foreign.claim)?;
                let store = store::present(cache, &pair.volume.store)?;
                needs.push(Need { store, backend, size });
            }
        }
        room::fit_together(cache, &needs)?;
        room::admit_together(cache, self.object.meta.name.namespace(), &needs)?;
        for need in &needs {
            machine.plan.allocate(machine.object, Some(&need.store.id));
        }
        for (foreign, pair) in claims.iter().zip(machine.pairs.clone()) {
            let fill = Fill::Claim(Box::new(ClaimRequest {
                persistent_volume: foreign.pv.meta.name.to_string(),
                host_path: foreign.pv.host_path.as_deref().map(Into::into),
                reader: reader
                    .filter(|_| foreign.needs_reader())
                    .map(|pod| pod.meta.uid.clone()),
                max_rate,
            }));
            match pair.target {
                Some(target) if target.is_whole() => {}
                Some(target) => {
                    machine.plan.edit(target, |spec, status| {
                        if spec.attributes.size < needed_size(target) {
                            spec.attributes.size = needed_size(target);
                            status.problem = None;
                        }
                        spec.fill = fill;
                    });
                }
                None => {
                    let spec = StoredVolumeSpec::new(self.attributes(machine, foreign, pair)?, fill);
                    let status =
                        StoredVolumeStatus::new(Phase::Incoming, self.status.node.as_deref().unwrap_or_default());
                    machine.plan.create_stored_volume(&pair.volume.to, &spec, &status);
                }
            }
        }
        Ok(())
    }

    fn attributes(&self, machine: &Machine, foreign: &Foreign, pair: Pair) -> Result<VolumeAttributes, ReadyCondition> {
        let (class, backend) = switch::class_for(self.cache, &self.object.spec.to, foreign.claim)?;
        let name = &foreign.claim.meta.name;
        let model = VolumeAttributes {
            backend,
            block: foreign.claim.block,
            created_at: Some(machine.plan.now),
            ..import::attributes(self.cache, name, class, &pair.volume.store, foreign.size())?
        };
        Ok(replacements::incoming(&model, &machine.requester, None))
    }

    /// Closes the claims, and asks for the last pass once their pods are gone. Returns what it waits for. What it waits
    /// for with an error may never come.
    fn last_pass(&self, machine: &mut Machine, claims: &[Foreign]) -> Result<Option<String>, Halt> {
        let cache = self.cache;
        for pair in &machine.pairs {
            store::reachable(cache, &pair.volume.store)?;
        }
        // No pod can mount a closed claim, and the scheduler gives none a ReadWriteOncePod claim that the reader has.
        let reader = self.running_reader(claims, machine.plan)?;
        self.request_copies(machine, claims, reader)?;
        let mut pods: Vec<&str> = Vec::new();
        for foreign in claims {
            if remake::is_noted(foreign.pv) && foreign.claim.meta.deleted.is_some() {
                pods.extend(remake::clear_pods(cache, foreign.claim, machine.plan));
            } else {
                self.close(foreign, machine)?;
            }
        }
        if claims.iter().any(|it| it.claim.meta.deleted.is_none()) {
            return Err(Reason::CuttingOver
                .because("its claims have yet to be closed to new pods")
                .into());
        }
        if let Some(pod) = self
            .other_pods()
            .into_iter()
            .find(|pod| pod.is_active() && pod.meta.controller.is_none())
        {
            return Err(Reason::InUse
                .because(format!("pod {} came during the cutover", pod.meta.name.name()))
                .into());
        }
        if !pods.is_empty() {
            return Ok(Some(format!("these pods to stop: {}", some_of(pods))));
        }
        for target in machine.pairs.iter().filter_map(|pair| pair.target) {
            machine
                .plan
                .edit(target, |_, status| status.last_pass |= !target.is_whole());
        }
        Ok(None)
    }

    /// The old PV is retained, and able to take its claim back, before that is deleted.
    fn close(&self, Foreign { claim, pv }: &Foreign, machine: &mut Machine) -> Result<(), Halt> {
        switch::can_be_remade(self.cache, claim).map_err(|why| Halt::Fail(why.message))?;
        let Some(note) = remake::note_for(claim, &machine.requester.to_string(), machine.plan) else {
            return Ok(());
        };
        let mut patch = json!({"metadata": {"annotations": {names::CLAIM: note}}, "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        if !pv.retain {
            patch["metadata"]["annotations"][names::RECLAIM_POLICY] = json!("Delete");
        }
        // A pod that went back to it on another node would find an empty directory.
        let node = self.status.node.as_ref().and_then(|name| self.cache.nodes.get(name));
        if let Some(hostname) = node.and_then(|it| it.meta.label(names::HOSTNAME))
            && pv.host_path.is_some()
            && pv.affinity.is_none()
        {
            let term = json!({"matchExpressions": [objects::requirement(names::HOSTNAME, "In", &[hostname])]});
            patch["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
        }
        machine.plan.patch(&pv.meta, patch);
        remake::close(claim, machine.plan);
        Ok(())
    }

    /// Makes the new PVs, each with its claim noted on it. Returns what there is still to wait for.
    fn hand_over(&self, machine: &mut Machine) -> Result<Option<String>, Halt> {
        let (cache, mut wait) = (self.cache, None);
        for (chosen, pair) in self.object.status.switched.iter().zip(machine.pairs.clone()) {
            let name = remake::successor_name(&chosen.uid);
            let Some(successor) = cache.pvs.get(&name) else {
                let claim = machine.claim_of(pair);
                let old = Foreign::named(cache, &claim).filter(|it| it.claim.meta.uid == chosen.uid);
                if let Some((old, target)) = old.zip(pair.target) {
                    machine.plan.confirm(cache, Kind::CorePv, &old.pv.meta.name);
                    machine.plan.create(Kind::CorePv, &name, successor_of(&old, target));
                    wait = Some(format!("the new PV of {}", chosen.name));
                }
                continue;
            };
            if let Some(rejection) = cache.assumed.rejections.get(&successor.meta.key()) {
                let why = format!("{} cannot be made again: {}", chosen.name, rejection.message);
                return Err(Reason::Rejected.because(why).into());
            }
            if remake::is_noted(successor) {
                wait = Some(format!("the claim {} to be made again on the PV {name}", chosen.name));
            }
        }
        reader::remove(cache, self.object, machine.plan);
        Ok(wait)
    }
}

fn needed_size(target: &StoredVolume) -> Bytes {
    let problem = target.status.problem.as_ref().filter(|it| it.fault == Fault::NoRoom);
    problem.and_then(|it| it.needs.first().copied()).unwrap_or_default()
}

/// It names the claim with no UID, and has the reclaim policy that the old PV had.
fn successor_of(old: &Foreign, data: &StoredVolume) -> v1::PersistentVolume {
    let mut pv = core_pv::pv_for(old.claim, data, data.id.to_string());
    let latest = old.claim.manifest.as_ref().map(ToString::to_string);
    let note = latest.or(old.pv.meta.annotation(names::CLAIM).map(Into::into));
    let annotations = pv.metadata.annotations.get_or_insert_default();
    annotations.extend(note.map(|note| (names::CLAIM.into(), note)));
    let spec = pv.spec.get_or_insert_default();
    spec.claim_ref.get_or_insert_default().uid = None;
    if old.pv.meta.annotation(names::RECLAIM_POLICY).is_none() {
        spec.persistent_volume_reclaim_policy = Some("Retain".into());
    }
    pv
}
