//! As much of the binder, the collector, the scheduler and the kubelet as Berth leans on.

use crate::api::Server;
use crate::cluster::{Cluster, NODE_CPU, SPARE};
use crate::machine::{Machine, Mount};
use crate::oracle::{Failure, Oracle};
use berth::agent::volume::access::{self, Mounter};
use berth::api::names;
use berth::cache::{By, Cache, Kind, Name, Node, Pod, Pvc, Reservation};
use berth::domain::predicates;
use berth::webhook::guard::{self, AdmissionDecision};
use serde_json::json;

impl Cluster {
    pub fn run_kubernetes(&mut self, oracle: &mut Oracle) -> Result<(), Failure> {
        self.bind_and_collect();
        let mut waiting: Vec<Pod> = self
            .server
            .truth
            .pods
            .all()
            .filter(|pod| pod.node.is_none() && pod.gates.is_empty())
            .cloned()
            .collect();
        waiting.sort_by_key(|pod| std::cmp::Reverse(pod.priority));
        waiting.iter().for_each(|pod| self.schedule(pod));
        (0..self.machines.len()).try_for_each(|at| self.run_kubelet(at, oracle))
    }

    fn bind_and_collect(&mut self) {
        let (truth, mut patches, mut orphans) = (&self.server.truth, Vec::new(), Vec::new());
        for claim in truth.claims.all() {
            let pv = truth
                .pvs
                .all()
                .find(|pv| pv.claim.as_ref().is_some_and(|(_, uid)| *uid == claim.meta.uid));
            if let Some(pv) = pv.filter(|_| !claim.bound) {
                let bound = json!({"spec": {"volumeName": pv.meta.name.as_str()}, "status": {"phase": "Bound", "capacity": {"storage": pv.capacity}}});
                patches.push((claim.meta.name.clone(), bound));
            }
            if !claim.bound && claim.meta.annotation(names::SELECTED_NODE).is_some() {
                let noted = json!({"metadata": {"annotations": {names::PROVISIONER: names::DRIVER}}});
                patches.push((claim.meta.name.clone(), noted));
            }
            if claim
                .made_for
                .as_ref()
                .is_some_and(|uid| truth.volumes.get(&claim.meta.name).is_none_or(|it| it.meta.uid != *uid))
            {
                orphans.push((Kind::Pvc, claim.meta.name.clone()));
            }
        }
        let stranded = truth.pods.all().filter(|pod| {
            pod.node
                .as_ref()
                .is_some_and(|node| self.machines.iter().all(|it| it.node != *node))
        });
        let is_ownerless = |it: &&Reservation| {
            let owner = it.meta.controller.as_ref().filter(|owner| owner.kind == "Move");
            owner.is_some_and(|owner| {
                truth
                    .moves
                    .get(it.meta.name.sibling(&owner.name))
                    .is_none_or(|it| it.meta.uid != owner.uid)
            })
        };
        orphans.extend(truth.reservations.all().filter(is_ownerless).map(|it| it.meta.key()));
        orphans.extend(stranded.map(|pod| (Kind::Pod, pod.meta.name.clone())));
        patches
            .into_iter()
            .for_each(|(name, patch)| self.server.patch(Kind::Pvc, name.as_str(), patch));
        orphans
            .into_iter()
            .for_each(|(kind, name)| self.server.delete(kind, name.as_str()));
    }

    fn schedule(&mut self, pod: &Pod) {
        // The chart's policy refuses to bind the pod that asks an autoscaler for a node.
        if pod.meta.name.name().starts_with("need-") {
            return;
        }
        let (truth, name) = (&self.server.truth, &pod.meta.name);
        let claims: Option<Vec<_>> = pod
            .claims
            .iter()
            .map(|claim| {
                truth
                    .claims
                    .get(name.sibling(claim))
                    .filter(|it| it.meta.deleted.is_none())
            })
            .collect();
        let unbound: Vec<Name> = claims
            .iter()
            .flatten()
            .filter(|claim| !claim.bound)
            .map(|claim| claim.meta.name.clone())
            .collect();
        let is_provisioning = claims
            .iter()
            .flatten()
            .any(|claim| !claim.bound && claim.meta.annotation(names::SELECTED_NODE).is_some());
        let node = truth
            .nodes
            .all()
            .find(|node| claims.is_some() && suits(truth, pod, node))
            .map(|node| node.meta.name.to_string());
        let message = if pod.claims.is_empty() {
            "Insufficient cpu"
        } else {
            "no node"
        };
        let scheduled = |status: &str, reason: &str| json!({"conditions": [{"type": "PodScheduled", "status": status, "reason": reason, "message": message}]});
        match node {
            None => self.server.patch(
                Kind::Pod,
                name.as_str(),
                json!({"status": scheduled("False", "Unschedulable")}),
            ),
            Some(_) if is_provisioning => {}
            Some(node) if !unbound.is_empty() => {
                for claim in unbound {
                    self.server.patch(
                        Kind::Pvc,
                        claim.as_str(),
                        json!({"metadata": {"annotations": {names::SELECTED_NODE: node}}}),
                    );
                }
            }
            Some(node) => {
                let admit =
                    |cache: &mut Cache| guard::admit(cache, name, Some(&pod.meta.uid), &node, false, self.server.now);
                let mut decision = admit(&mut self.controller.watches.state.cache);
                if matches!(decision, AdmissionDecision::Unsure(_)) {
                    self.controller.watches.follow(&self.server, |_| 0);
                    decision = admit(&mut self.controller.watches.state.cache);
                }
                if decision == AdmissionDecision::Allow {
                    let mut status = scheduled("True", "");
                    status["conditions"][0]["lastTransitionTime"] = json!(self.server.now);
                    self.server.patch(
                        Kind::Pod,
                        name.as_str(),
                        json!({"spec": {"nodeName": node}, "status": status}),
                    );
                }
            }
        }
    }

    /// It does not check access modes, so that exclusivity rests on the agent alone.
    fn run_kubelet(&mut self, at: usize, oracle: &mut Oracle) -> Result<(), Failure> {
        let machine = &mut self.machines[at];
        if machine.cut_off {
            return Ok(());
        }
        let (truth, node) = (&self.server.truth, machine.node.clone());
        let has_stopped = |mount: &mut Mount| {
            // A backup of etcd may have the pod as it was before it was bound.
            let is_gone = truth
                .pods
                .get(&mount.pod)
                .is_none_or(|pod| pod.meta.uid != mount.pod_uid || pod.node.as_ref() != Some(&node));
            mount.turns_left -= u8::from(is_gone);
            mount.turns_left == 0
        };
        for mount in machine.mounts.extract_if(.., has_stopped).collect::<Vec<_>>() {
            machine.enqueue(&mount.id);
        }
        for mount in machine.mounts.iter().filter(|mount| !mount.is_view) {
            oracle.write(&machine.disk, &mount.id, mount.backend, self.server.now);
        }
        let mut started = Vec::new();
        for pod in truth
            .pods
            .by(By::Node, &machine.node)
            .filter(|pod| !pod.claims.is_empty())
        {
            for claim in pod
                .claims
                .iter()
                .filter_map(|claim| truth.claims.get(pod.meta.name.sibling(claim)))
            {
                mount(machine, &self.server, pod, claim, oracle)?;
            }
            if machine
                .mounts
                .iter()
                .filter(|mount| mount.pod_uid == pod.meta.uid)
                .count()
                == pod.claims.len()
            {
                started.push(pod.meta.name.clone());
            }
        }
        for pod in started {
            self.server
                .patch(Kind::Pod, pod.as_str(), json!({"status": {"phase": "Running"}}));
        }
        Ok(())
    }
}

fn suits(truth: &Cache, pod: &Pod, node: &Node) -> bool {
    let name = node.meta.name.as_str();
    let nominated = |other: &&Pod| {
        other.node.is_none()
            && other.nominated.as_deref() == Some(name)
            && other.priority >= pod.priority
            && other.meta.name != pod.meta.name
    };
    let taken: i64 = truth
        .pods
        .by(By::Node, name)
        .chain(truth.pods.all().filter(nominated))
        .map(|other| other.requests.get("cpu"))
        .sum();
    let shown = truth
        .stores
        .by(By::Node, name)
        .flat_map(|store| truth.capacities.by(By::Store, store.id.as_str()))
        .map(|it| it.room)
        .max();
    let mut unbound = pod
        .claims
        .iter()
        .filter_map(|claim| truth.claims.get(pod.meta.name.sibling(claim)))
        .filter(|claim| !claim.bound);
    node.ready
        && name != SPARE
        && unbound.all(|claim| claim.class != names::IMMEDIATE_CLASS && Some(claim.size) <= shown)
        && taken + pod.requests.get("cpu") <= NODE_CPU
        && pod.constraints.as_ref().is_some_and(|wants| wants.select(node))
        && pod
            .claims
            .iter()
            .filter_map(|claim| truth.claims.get(pod.meta.name.sibling(claim))?.volume_name.as_ref())
            .all(|pv| truth.pvs.get(pv).is_some())
        && truth.pvs_of(pod).all(|pv| {
            pv.affinity
                .as_ref()
                .is_some_and(|it| predicates::selects_node(it, node))
        })
}

fn mount(machine: &mut Machine, server: &Server, pod: &Pod, claim: &Pvc, oracle: &mut Oracle) -> Result<(), Failure> {
    let pv = claim.volume_name.as_ref().and_then(|name| server.truth.pvs.get(name));
    let Some(id) = pv.and_then(|pv| pv.data.clone().or(pv.view_of.clone())) else {
        return Ok(());
    };
    let is_view = pv.is_some_and(|pv| pv.view_of.is_some());
    let mounts = || machine.mounts.iter().filter(|mount| mount.id == id);
    let has_it = |mount: &Mount| mount.pod_uid == pod.meta.uid && mount.claim == claim.meta.name;
    if !machine.is_active || machine.mounts.iter().any(has_it) {
        return Ok(());
    }
    let Some(data) = machine.watches.state.cache.stored_volumes.get(id.as_str()) else {
        return Ok(());
    };
    let entry = machine.disk.entry(&machine.store, &id);
    let others: Vec<Mounter> = mounts()
        .map(|mount| Mounter {
            uid: mount.pod_uid.clone(),
            name: Some(mount.pod.name().into()),
        })
        .collect();
    let allowed = match is_view {
        true => access::may_read(data, &entry, &pod.meta.name),
        false => access::may_mount(data, &entry, &pod.meta.name, &others),
    };
    let Ok(record) = allowed else { return Ok(()) };
    if is_view {
        oracle.read(machine, &id)?;
    } else {
        oracle.mounted(server, claim, machine, &id)?;
        oracle.write(&machine.disk, &id, record.attributes.backend, server.now);
    }
    let shared = *claim.access_modes != ["ReadWriteOncePod"];
    machine.mounts.push(Mount {
        pod: pod.meta.name.clone(),
        pod_uid: pod.meta.uid.clone(),
        claim: claim.meta.name.clone(),
        claim_uid: claim.meta.uid.clone(),
        is_view,
        id,
        shared,
        turns_left: if pod.meta.controller.is_some() { 3 } else { 1 },
        backend: record.attributes.backend,
    });
    Ok(())
}
