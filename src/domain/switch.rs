//! Another driver's claims that a Move is to switch to Berth: whether it can, and where their data goes.
//!
//! They stay on the node of their pods, where the agent reads them. A later Move can take them anywhere.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::api::{Destination, Feature, Reason, ReplacementPhase, names};
use crate::cache::{By, Cache, Class, CorePv, Move, Name, Node, Pvc, Store};
use crate::domain::ledger::StorageLedger;
use crate::domain::moves::group::Group;
use crate::domain::moves::target::Search;
use crate::domain::room::Need;
use crate::domain::{predicates, request, resolution, room, search, staying, store, workloads};
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Backend, Bytes, Delay, some_of};

/// How long a workload is given to make the next pod of a claim that has switched.
const NEXT_POD: Delay = Delay::Seconds(60);

#[derive(Clone, Copy)]
pub struct Foreign<'c> {
    pub claim: &'c Pvc,
    pub pv: &'c CorePv,
}

impl<'c> Foreign<'c> {
    /// A claim that is bound to another driver's PV, even while it is being deleted.
    pub fn named(cache: &'c Cache, name: &Name) -> Option<Self> {
        let claim = cache.claims.get(name).filter(|claim| claim.bound)?;
        let pv = cache
            .pvs
            .get(claim.volume_name.as_ref()?)
            .filter(|pv| pv.is_foreign())?;
        let is_its_own = pv.claim.as_ref().is_some_and(|(_, uid)| *uid == claim.meta.uid);
        is_its_own.then_some(Self { claim, pv })
    }

    pub fn name(&self) -> &'c str {
        self.claim.meta.name.name()
    }

    /// The kubelet mounts no hostPath, and the agent reads it in place.
    pub fn needs_reader(&self) -> bool {
        self.pv.host_path.is_none()
    }

    pub fn admits_no_reader(&self) -> bool {
        self.needs_reader() && self.claim.has_mode("ReadWriteOncePod")
    }

    /// A filesystem's PV may be a whole disk, of which the claim asks for a part. The copy grows with what it finds.
    pub fn size(&self) -> Bytes {
        if self.claim.block {
            let smallest = Backend::Image.capabilities().smallest_size;
            self.claim.size.max(self.claim.capacity).max(smallest)
        } else {
            self.claim.size
        }
    }

    /// The agent copies as root, and the copy takes its pods' `fsGroup`.
    pub fn needs_consent(&self) -> bool {
        self.pv.may_hide_files && self.pv.meta.annotation(names::MAY_SWITCH) != Some("true")
    }

    pub fn is_ephemeral(&self) -> bool {
        workloads::controller(&self.claim.meta, "Pod")
            .is_some_and(|pod| self.name().starts_with(&format!("{}-", pod.name)))
    }
}

/// Why a claim cannot be deleted and made again in a moment, if so.
pub fn can_be_remade(cache: &Cache, claim: &Pvc) -> Result<(), ReadyCondition> {
    let name = claim.meta.name.name();
    check_quotas(cache, claim)?;
    if claim.meta.deleted.is_some() {
        return Err(Reason::SourceUnavailable.because(format!("{name} is being deleted")));
    }
    let known = [names::CLAIM_PROTECTION, names::FINALIZER, names::SWITCHING];
    match claim.meta.finalizers.iter().find(|it| !known.contains(&it.as_str())) {
        Some(other) => Err(Reason::SourceUnavailable.because(format!(
            "{name} must be made again, and its finalizer {other} would keep its pods down meanwhile; wait until that is \
             gone, or remove it"
        ))),
        None => Ok(()),
    }
}

/// A quota that has been lowered lets the claims that are there stay, and admits none in their place.
fn check_quotas(cache: &Cache, claim: &Pvc) -> Result<(), ReadyCondition> {
    let namespace = claim.meta.name.namespace();
    let of_class = format!("{}{}", claim.class, super::class_quota::INFIX);
    for quota in cache
        .quotas
        .in_namespace(namespace)
        .filter(|it| !it.has_plain_scopes && it.scopes.is_empty())
    {
        for (key, limit) in &quota.hard {
            let own = key.strip_prefix(&of_class);
            let counted = cache
                .claims
                .in_namespace(namespace)
                .filter(|it| own.is_none() || it.class == claim.class);
            let used: u64 = match own.unwrap_or(key) {
                "persistentvolumeclaims" | "count/persistentvolumeclaims" => counted.count() as u64,
                "requests.storage" => counted.map(|it| it.size).sum::<Bytes>().get(),
                _ => continue,
            };
            if Bytes::new(used) > Bytes::new(*limit) {
                return Err(Reason::QuotaExceeded.because(format!(
                    "{} must be made again, and ResourceQuota {} would refuse that for {key}; raise it until then",
                    claim.meta.name.name(),
                    quota.meta.name.name()
                )));
            }
        }
    }
    Ok(())
}

/// The class whose parameters a claim gets, and the backend of its data. The data gains no limit unless the class names one.
pub fn class_for<'c>(cache: &'c Cache, to: &Destination, claim: &Pvc) -> Result<(&'c Class, Backend), ReadyCondition> {
    let invalid = |why: String| Reason::InvalidSpec.because(format!("spec.to.storageClass: {why}"));
    let name = match to.storage_class.as_str() {
        "" if claim.block => names::IMAGE_CLASS,
        "" => names::STORAGE_CLASS,
        named => named,
    };
    let class = cache.classes.get(name).filter(|class| class.ours);
    let class = class.ok_or_else(|| invalid(format!("there is no Berth StorageClass {name:?}")))?;
    let (backend, short) = (request::backend_of(class)?, claim.meta.name.name());
    match (claim.block, backend.capabilities().raw_block) {
        (true, false) => Err(invalid(format!(
            "{short} is a Block claim, and {name} has no backend: Image"
        ))),
        (false, true) => Err(invalid(format!(
            "{name} makes images, and the files of {short} become a Directory or a Quota"
        ))),
        _ if claim.block && claim.is_shared() => Err(Reason::InvalidSpec.because(format!(
            "{short} is a Block claim that is ReadWriteMany, which Berth cannot serve"
        ))),
        _ => Ok((class, backend)),
    }
}

pub struct Switch<'c> {
    cache: &'c Cache,
    pub claims: Vec<Foreign<'c>>,
    /// Their pods. Its node is empty if none is on one.
    pub group: Group<'c>,
}

impl<'c> Switch<'c> {
    pub fn of(cache: &'c Cache, namespace: &str, claims: &[String]) -> Result<Self, ReadyCondition> {
        let mut switch = Self {
            cache,
            claims: Vec::new(),
            group: Group::default(),
        };
        for short in claims.iter().collect::<BTreeSet<&String>>() {
            let name = Name::new(namespace, short);
            let foreign = Foreign::named(cache, &name).ok_or_else(|| why_not_foreign(cache, &name))?;
            if foreign.is_ephemeral() {
                return Err(
                    Reason::InvalidSpec.because(format!("{short} is an ephemeral volume, which ends with its pod"))
                );
            }
            can_be_remade(cache, foreign.claim)?;
            switch.claims.push(foreign);
            switch.group.add_users(cache, &name);
        }
        let pods = switch.group.pods.iter().filter(|pod| pod.is_active());
        let nodes: BTreeSet<&str> = pods.filter_map(|pod| pod.node.as_deref()).collect();
        if nodes.len() > 1 {
            let nodes = some_of(nodes);
            return Err(Reason::WrongNode.because(format!(
                "its pods run on {nodes}, and a volume of Berth's is on one node"
            )));
        }
        switch.group.node = nodes.first().copied().unwrap_or("");
        Ok(switch)
    }

    /// Whether nothing can be copied until the pods have stopped.
    pub fn copies_after_stop(&self) -> bool {
        self.claims.iter().any(Foreign::admits_no_reader)
    }

    /// Its node, and what each claim needs there.
    pub fn place(
        &self,
        name: &Name,
        to: &Destination,
        now: Timestamp,
    ) -> Result<(&'c Node, Vec<Need<'c>>), ReadyCondition> {
        let cache = self.cache;
        let fit = |node: &'c Node| {
            self.check_node(name, to, node, now)?;
            Ok((node, self.stores_on(node, to)?))
        };
        let is_anywhere = |it: &&Foreign| {
            let affinity = it.pv.affinity.as_ref();
            let mut nodes = cache
                .nodes
                .all()
                .filter(|node| affinity.is_some_and(|it| predicates::selects_node(it, node)));
            it.pv.local && (affinity.is_none() || nodes.nth(1).is_some())
        };
        let (node, needs) = if let Some(node) = cache.nodes.get(self.group.node) {
            fit(node)?
        } else if let Some(unknown) = self.claims.iter().find(is_anywhere) {
            return Err(Reason::SourceUnavailable.because(format!(
                "{} is on a node's own disk, and its PV names no single node, so only a pod shows where its data is; start one",
                unknown.name()
            )));
        } else {
            let nodes = predicates::nodes_with(cache, &to.node_selector, name.as_str());
            let nodes = nodes.filter_map(|node| cache.nodes.get(&node.meta.name));
            let mut nodes = nodes.filter(|node| self.is_reachable_from(node)).peekable();
            let none = || {
                let why = "another driver's claim switches on a node that can mount it, and none that was asked for can. A \
                           second Move can then take it elsewhere";
                Reason::NoMatchingNode.because(why)
            };
            nodes.peek().ok_or_else(none)?;
            search::few(nodes.map(fit), 1)?.into_iter().next().ok_or_else(none)?
        };
        room::admit_together(cache, name.namespace(), &needs)?;
        Ok((node, needs))
    }

    fn is_reachable_from(&self, node: &Node) -> bool {
        let mut affinities = self.claims.iter().filter_map(|it| it.pv.affinity.as_ref());
        affinities.all(|affinity| predicates::selects_node(affinity, node))
    }

    /// Whether the pods could start again on a node.
    pub fn check_node(&self, name: &Name, to: &Destination, node: &Node, now: Timestamp) -> Result<(), ReadyCondition> {
        if !predicates::has_labels(&node.meta.labels, &to.node_selector) {
            return Err(stays_on(node, "which does not match to.nodeSelector"));
        }
        let search = Search {
            cache: self.cache,
            group: &self.group,
            to,
            name,
            now,
        };
        search.check_node(node)
    }

    fn stores_on(&self, node: &Node, to: &Destination) -> Result<Vec<Need<'c>>, ReadyCondition> {
        let (cache, mut needs): (&Cache, Vec<Need>) = (self.cache, Vec::new());
        for foreign in &self.claims {
            let (class, backend) = class_for(cache, to, foreign.claim)?;
            let store_class = match to.store_class.as_str() {
                "" if to.store.is_empty() => class.parameters.get("storeClass").unwrap_or(""),
                named => named,
            };
            let is_meant = |store: &&Store| {
                store::is_of_class(store, store_class) && (to.store.is_empty() || to.store == store.id.as_str())
            };
            let try_store = |store: &'c Store| {
                store::open(cache, store)?;
                store::supports(store, Feature::Switch)?;
                store::serves(store, backend)?;
                let need = Need {
                    store,
                    backend,
                    size: foreign.size(),
                };
                room::fit_together(cache, &[needs.as_slice(), &[need]].concat()).map(|()| need)
            };
            let stores: Vec<&Store> = store::on_node(cache, node.meta.name.as_str())
                .filter(is_meant)
                .collect();
            let lack = || stays_on(node, "which has no such store");
            if stores.is_empty() {
                return Err(lack());
            }
            let fitting = search::few(stores.into_iter().map(try_store), usize::MAX)?;
            let roomiest = fitting
                .into_iter()
                .max_by_key(|need| StorageLedger::of(cache, need.store).free(need.store));
            needs.push(roomiest.ok_or_else(lack)?);
        }
        Ok(needs)
    }
}

fn stays_on(node: &Node, why: &str) -> ReadyCondition {
    Reason::NoMatchingNode.because(format!(
        "another driver's claim switches on the node that has it, {}, {why}. A second Move can then take it elsewhere",
        node.meta.name
    ))
}

fn why_not_foreign(cache: &Cache, name: &Name) -> ReadyCondition {
    let short = name.name();
    match cache.claims.get(name) {
        None => Reason::SourceUnavailable.because(format!("there is no claim {short} in this namespace")),
        Some(claim) if request::is_foreign_claim(cache, claim) => {
            Reason::SourceUnavailable.because(format!("{short} is not bound to another driver's PV"))
        }
        Some(_) => Reason::InvalidSpec.because(format!(
            "{short} is Berth's already, and another driver's claims need a Move of their own"
        )),
    }
}

/// The switches of a namespace take turns, so that a workload has one replica down at a time, and a switch that leaves a
/// pod broken is the last.
pub fn await_turn(cache: &Cache, own: &Move, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let all = cache.moves.in_namespace(own.meta.name.namespace());
    for other in all.filter(|it| it.meta.name != own.meta.name && !it.status.switched.is_empty()) {
        let short = other.meta.name.name();
        let waits_for_user = other.spec.cutover == crate::api::Cutover::WhenStopped && !other.status.is_cutting_over();
        if !other.status.is_over() && !waits_for_user {
            return Err(Reason::InUse.because(format!("Move {short} goes first")));
        }
        if other.status.phase != Some(ReplacementPhase::Done) {
            continue;
        }
        let claims = other.status.switched.iter().map(|it| other.meta.name.sibling(&it.name));
        for claim in claims.filter_map(|name| staying(&cache.claims, name)) {
            if !is_in_use_again(cache, claim, plan) {
                return Err(Reason::InUse.because(format!(
                    "Move {short} has switched {}, whose pod is not Ready yet. To go on without it, delete that Move",
                    claim.meta.name.name()
                )));
            }
        }
    }
    Ok(())
}

fn is_in_use_again(cache: &Cache, claim: &Pvc, plan: &mut Plan) -> bool {
    let named = cache.pods.by(By::Claim, claim.meta.name.as_str());
    let mut pods = named.filter(|pod| pod.is_active() && !pod.is_reader()).peekable();
    if pods.peek().is_some() {
        return pods.all(|pod| pod.is_ready);
    }
    let has_workload = !workloads::absent_users(cache, &claim.meta.name).is_empty();
    !has_workload || plan.due(NEXT_POD.after(claim.meta.created))
}

/// The other driver's PV that a claim had, for as long as that can be bound to it again.
pub fn original_of<'c>(cache: &'c Cache, claim: &'c Pvc) -> Result<&'c CorePv, ReadyCondition> {
    let name = &claim.meta.name;
    let data = resolution::owned(cache, &claim.meta);
    let mut originals = data.flat_map(|data| cache.pvs.by(By::Successor, data.lineage().as_str()));
    let is_kept_for_it = |pv: &&CorePv| {
        pv.retain && pv.meta.deleted.is_none() && pv.claim.as_ref().is_some_and(|(named, _)| named == name)
    };
    originals.find(is_kept_for_it).ok_or_else(|| {
        Reason::SourceUnavailable.because(format!(
            "no retained PV of another driver is kept for {}. It never switched, or that PV was deleted or given away",
            name.name()
        ))
    })
}
