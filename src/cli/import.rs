//! `berth import`: has an agent take a directory in as data with no owner, and then replaces the claim.

use super::change::{Consent, converge};
use super::connection::Connection;
use super::output::say;
use super::restoration::Restoration;
use super::{change, stores, subject};
use crate::api::check::ImportSize;
use crate::api::{Fault, Phase, StoredVolumeSpec, StoredVolumeStatus, names};
use crate::cache::object::{items, nonempty};
use crate::cache::{By, Cache, Kind, Name, PodPhase, Pvc, StoredVolume};
use crate::config::Settings;
use crate::domain::ledger::StorageLedger;
use crate::domain::lifecycle::{self, Ownership};
use crate::domain::{lasting, predicates, purge, request, store};
use crate::runtime::{Plan, Scope};
use crate::telemetry;
use crate::types::{Bytes, Delay, Owner, OwnerKind, StoreId, VolumeAttributes, VolumeId, some_of};
use anyhow::{Context, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

/// How long the agent obeys a command that was killed before it could withdraw its order. It allows for clocks that
/// differ, and is renewed every `RENEWAL`.
const ORDER: SignedDuration = SignedDuration::from_mins(2);
const RENEWAL: SignedDuration = SignedDuration::from_secs(20);

#[derive(clap::Args)]
pub struct Arguments {
    /// The claim. If it is bound to a hostPath or local PV, that gives the node, path and size
    claim: String,
    /// The node that has the directory
    #[arg(long)]
    node: Option<String>,
    /// The directory on that node
    #[arg(long)]
    path: Option<String>,
    /// The volume's size [default: the claim's, or a tenth more than the data takes if that is more]
    #[arg(long)]
    size: Option<Bytes>,
    /// The StorageClass of the new claim. Its backend must be Directory or Quota
    #[arg(long, default_value = names::STORAGE_CLASS)]
    class: String,
    /// The store to import into [default: the node's store with the most room]
    #[arg(long, value_parser = stores::store_id)]
    store: Option<StoreId>,
    #[command(flatten)]
    consent: Consent,
}

struct Import {
    id: VolumeId,
    spec: StoredVolumeSpec,
    node: String,
}

/// What one run of the command has done so far.
struct Progress {
    began: Timestamp,
    /// The source that an earlier run's data must be compared with, since pods may have used it meanwhile.
    unchecked: Option<String>,
    check_ordered: Option<Timestamp>,
    failure: Option<String>,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let name = Name::new(&connection.namespace, subject::parse(&arguments.claim, &[Kind::Pvc])?.1);
    let mut scopes = [
        Kind::StoredVolume,
        Kind::Reservation,
        Kind::Namespace,
        Kind::Class,
        Kind::CorePv,
    ]
    .map(Scope::all)
    .to_vec();
    scopes.extend([Kind::Pvc, Kind::BerthVolume, Kind::Pod].map(|kind| Scope::within(kind, &connection.namespace)));
    scopes.push(Scope::all(Kind::Crd).labelled(names::APP_SELECTOR));
    let read = async || connection.cache_with_stores(&scopes).await;
    let cache = read().await?;
    ensure!(cache.volumes.get(&name).is_none(), "{name} is a Berth volume already");
    let begun = |data: &&StoredVolume| {
        lifecycle::ownership(data) == Ownership::Imported
            && data.attributes().owner.kind == OwnerKind::PersistentVolumeClaim
            && data.exists()
    };
    let earlier = cache.stored_volumes.by(By::Claim, name.as_str()).find(begun);
    let old = old_claim(&cache, &name)?;
    let import = match earlier {
        Some(data) => Import {
            id: data.id.clone(),
            spec: data.spec.clone(),
            node: data.status.node.clone(),
        },
        None => prepare(connection, &cache, &name, &arguments).await?,
    };
    let old_pv = old.and_then(|claim| claim.volume_name.as_ref());
    let mut progress = Progress {
        began: Timestamp::now(),
        unchecked: None,
        check_ordered: None,
        failure: None,
    };
    if earlier.is_some() {
        let path = source_path(connection, &cache, &name, &arguments).await?;
        if let Some((first, now)) = import.spec.import_from.as_ref().zip(path.as_ref()) {
            ensure!(
                first == now,
                "an import of {first} is half done; finish that, or run `berth purge {}`",
                import.id
            );
        }
        let id = &import.id;

        let lacks =
            || format!("pass --path to check {id} against its source, or take it as it is with `berth restore {id}`");
        progress.unchecked = Some(import.spec.import_from.clone().or(path).with_context(lacks)?);
    }
    let mut lines = Vec::from_iter(old_pv.map(|pv| format!("set the reclaim policy of PV {pv} to Retain")));
    if let Some(path) = &import.spec.import_from {
        let store = &import.spec.attributes.store;
        lines.push(format!("move {}:{path} into {store}; if that is another filesystem, copy it, verify the copy and leave the original", import.node));
    }
    if let Some(path) = &progress.unchecked {
        lines.push(format!("check that {} still matches whatever is at {path}", import.id));
    }
    lines.push(format!(
        "{} the claim {name}, {} with the data {}",
        if old.is_some() { "replace" } else { "make" },
        import.spec.attributes.size,
        import.id
    ));
    if !arguments.consent.given(&lines)? {
        return Ok(());
    }
    let mut shown = super::progress::Progress::new();
    let step = |cache: &Cache, plan: &mut Plan| {
        let wait = advance(cache, &name, &import, &mut progress, plan)?;
        let data = cache.stored_volumes.get(import.id.as_str());
        if let Some(wait) = &wait {
            shown.show(wait, data.and_then(|data| data.status.problem.as_ref()?.percent));
        }
        Ok(wait)
    };
    let outcome = tokio::select! {
        outcome = converge(connection, read, step) => outcome,
        _ = telemetry::stop_signal() => Err(anyhow!("interrupted; it is safe to run this again")),
    };
    drop(shown);
    if outcome.is_err() || progress.failure.is_some() {
        withdraw(connection, &import.id)
            .await
            .context("cannot withdraw the order to import, which lapses in 2 minutes")?;
    }
    if let Some(why) = progress.failure {
        bail!("{why}");
    }
    outcome?;
    say(format!("{name} has {}.", import.id));
    if let Some(pv) = old_pv {
        say(format!(
            "When you have checked the data, delete the old PV: kubectl delete pv {pv}"
        ));
    }
    Ok(())
}

/// Nothing keeps pods off the source once the command has ended, so the agent must leave it alone.
async fn withdraw(connection: &Connection, id: &VolumeId) -> anyhow::Result<()> {
    let scope = [Scope::one(Kind::StoredVolume, &Name::of(id.as_str()))];
    let step = |cache: &Cache, plan: &mut Plan| {
        if let Some(data) = cache
            .stored_volumes
            .get(id.as_str())
            .filter(|data| data.spec.import_from.is_some())
        {
            plan.edit(data, |_, status| status.import_until = Some(Timestamp::UNIX_EPOCH));
        }
        Ok(None)
    };
    converge(connection, async || connection.cache(&scope).await, step).await
}

/// The directory that `--path` or the old claim's PV names.
async fn source_path(
    connection: &Connection,
    cache: &Cache,
    name: &Name,
    given: &Arguments,
) -> anyhow::Result<Option<String>> {
    let pv = match cache.claims.get(name) {
        Some(claim) => claim.volume_name.as_ref().and_then(|name| cache.pvs.get(name)),
        // An earlier run may have deleted the claim. Its PV is retained.
        None => {
            let had_it = cache
                .pvs
                .all()
                .filter(|pv| pv.claim.as_ref().is_some_and(|(claim, _)| claim == name));
            had_it.filter(|pv| pv.data.is_none()).max_by_key(|pv| pv.meta.created)
        }
    };
    let Some(pv) = pv.filter(|_| given.path.is_none()) else {
        return Ok(given.path.clone());
    };
    let whole = connection.find(Kind::CorePv, &pv.meta.name).await?.unwrap_or_default();
    Ok(nonempty(&whole["spec"]["hostPath"]["path"]).or(nonempty(&whole["spec"]["local"]["path"])))
}

/// The claim that is to be replaced. No pod may use it.
fn old_claim<'c>(cache: &'c Cache, name: &Name) -> anyhow::Result<Option<&'c Pvc>> {
    let claim = cache
        .claims
        .get(name)
        .filter(|claim| !request::is_class_claim(cache, claim));
    let users = some_of(
        cache
            .pods
            .by(By::Claim, name.as_str())
            .filter(|pod| claim.is_some() && pod.phase != PodPhase::Finished)
            .map(|pod| pod.meta.name.name()),
    );
    ensure!(
        users.is_empty(),
        "these pods use {name}; scale their workload to zero first: {users}"
    );
    Ok(claim)
}

/// The chart's value, from the controller's own settings.
async fn has_hard_limits(connection: &Connection, cache: &Cache) -> anyhow::Result<bool> {
    let controller = connection
        .find(Kind::Deployment, &cache.own(names::CONTROLLER))
        .await?
        .unwrap_or_default();
    let variables = items(&controller["spec"]["template"]["spec"]["containers"][0]["env"]);
    let written = variables
        .iter()
        .find(|it| it["name"] == Settings::VARIABLE)
        .and_then(|it| it["value"].as_str());
    Ok(written
        .and_then(|json| Settings::parse(json).ok())
        .is_some_and(|it| it.hard_limits))
}

async fn prepare(connection: &Connection, cache: &Cache, name: &Name, given: &Arguments) -> anyhow::Result<Import> {
    let claim = cache.claims.get(name);
    ensure!(
        !claim.is_some_and(|claim| request::is_class_claim(cache, claim)),
        "{name} is a Berth claim already"
    );
    ensure!(
        !claim.is_some_and(|claim| claim.block),
        "{name} is a block device, and only directories can be imported"
    );
    let pv = claim.and_then(|claim| cache.pvs.get(claim.volume_name.as_ref()?));
    let lacks = |flag: &str| format!("no hostPath or local PV of a claim {name} says what to use for {flag}; pass it");
    let path = source_path(connection, cache, name, given)
        .await?
        .with_context(|| lacks("--path"))?;
    ensure!(
        path.starts_with('/') && path.len() <= 4096,
        "--path must be an absolute path on the node"
    );
    let size = given
        .size
        .or(claim.map(|claim| claim.size))
        .filter(|size| *size > Bytes::ZERO)
        .with_context(|| lacks("--size"))?;
    let affinity = pv.and_then(|pv| pv.affinity.as_deref());
    let nodes: Vec<String> = cache
        .nodes
        .all()
        .filter(|node| affinity.is_some_and(|it| predicates::selects_node(it, node)))
        .map(|it| it.meta.name.to_string())
        .collect();
    let node = given
        .node
        .as_ref()
        .or(nodes.first().filter(|_| nodes.len() == 1))
        .with_context(|| lacks("--node"))?;

    let class = cache
        .classes
        .get(&given.class)
        .filter(|class| class.ours)
        .with_context(|| format!("there is no Berth StorageClass {:?}", given.class))?;
    let parameter = |key: &str| class.parameters.get(key).unwrap_or("");
    let backend = request::backend_of(class).map_err(|condition| anyhow!(condition.message))?;
    ensure!(
        !backend.capabilities().own_filesystem,
        "StorageClass {} makes images, and an import is a Directory or a Quota",
        given.class
    );
    let stores = cache
        .stores
        .by(By::Node, node)
        .filter(|it| store::open(cache, it).is_ok() && given.store.as_ref().is_none_or(|id| *id == it.id));
    let stores = stores.filter(|it| parameter("storeClass").is_empty() || it.status.class == parameter("storeClass"));
    let best = stores.max_by_key(|it| {
        (
            store::serves(it, backend).is_ok(),
            StorageLedger::of(cache, it).free(it),
            &it.id,
        )
    });
    let best =
        best.with_context(|| format!("node {node} has no open store for this; `kubectl get stores` lists them"))?;
    store::serves(best, backend).map_err(|condition| anyhow!(condition.message))?;
    let automatic_backend = request::named_backend(class) == Ok(None) && has_hard_limits(connection, cache).await?;
    let backend = if automatic_backend {
        store::automatic_backend(best)
    } else {
        backend
    };
    let progress = super::progress::Progress::new();
    let measuring = || progress.patiently(&format!("the agent on {node} to measure {path}"));
    let needs: ImportSize = change::ask(connection, &best.meta, &path, measuring).await?;
    let needed = if backend.capabilities().has_quota {
        needs.quota
    } else {
        needs.directory
    };
    ensure!(
        needed <= size || given.size.is_none(),
        "{path} needs a size of {}, which is more than --size {size}",
        needed.ceil()
    );
    let size = if needed <= size {
        size
    } else {
        (needed + Bytes::new(needed.get() / 10)).ceil()
    };
    let (free, store) = (StorageLedger::of(cache, best).free(best), &best.id);
    ensure!(size <= free, "{store} has {free} free, and the volume needs {size}");

    let namespace = cache
        .namespaces
        .get(name.namespace())
        .with_context(|| format!("there is no namespace {}", name.namespace()))?;
    let owner = Owner {
        kind: OwnerKind::PersistentVolumeClaim,
        namespace: name.namespace().into(),
        namespace_uid: namespace.meta.uid.clone(),
        name: name.name().into(),
        uid: String::new(),
        labels: claim.map(|claim| lasting::labels(&claim.meta)).unwrap_or_default(),
        annotations: claim.map(|claim| lasting::annotations(&claim.meta)).unwrap_or_default(),
        storage_class: Some(given.class.clone()),
        access_modes: claim.map_or_else(|| vec!["ReadWriteOnce".into()], |claim| claim.access_modes.clone()),
    };
    let attributes = VolumeAttributes {
        store: store.clone(),
        shared: claim.is_some_and(|claim| claim.is_shared()),
        multi_pod: false,
        owner,
        size,
        backend,
        block: false,
        reservation: None,
        // However long the import is left half done, nothing collects it.
        keep_for: Delay::Forever,
        retain: false,
        set_aside: false,
        snapshot_of: None,
        automatic_backend,
        lineage: None,
        copied_from: None,
        created_at: Some(Timestamp::now()),
        released_at: None,
        installation: cache.installation().context("one of Berth's CRDs is missing")?,
    };
    Ok(Import {
        id: VolumeId::random()?,
        spec: StoredVolumeSpec {
            import_from: Some(path),
            ..StoredVolumeSpec::new(attributes)
        },
        node: node.clone(),
    })
}

fn advance(
    cache: &Cache,
    name: &Name,
    import: &Import,
    progress: &mut Progress,
    plan: &mut Plan,
) -> anyhow::Result<Option<String>> {
    let old = old_claim(cache, name)?;
    let agent = format!("the agent on {}", import.node);
    if let Some(pv) = old
        .and_then(|claim| cache.pvs.get(claim.volume_name.as_ref()?))
        .filter(|pv| !pv.retain)
    {
        plan.patch(&pv.meta, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
        return Ok(Some("the old PV to be retained".into()));
    }
    let until = Some(plan.now + ORDER);
    let Some(data) = cache.stored_volumes.get(import.id.as_str()) else {
        if progress.failure.is_some() {
            return Ok(None);
        }
        let status = StoredVolumeStatus {
            import_until: until,
            ..StoredVolumeStatus::new(Phase::Orphaned, &import.node)
        };
        plan.create_stored_volume(&import.id, &import.spec, &status);
        return Ok(Some(agent));
    };
    if data.spec.import_from.is_some() {
        return Ok(await_agent(data, &agent, progress, plan));
    }
    // The agent may answer a check before the next look, so the time that was written with the order shows that it landed.
    if progress
        .check_ordered
        .is_some_and(|ordered| data.status.import_until >= Some(ordered))
    {
        progress.unchecked = None;
    }
    if let Some(source) = progress.unchecked.clone() {
        progress.check_ordered = until;
        plan.edit(data, |spec, status| {
            spec.import_from = Some(source);
            (status.import_until, status.problem) = (until, None);
        });
        return Ok(Some(agent));
    }
    progress.failure = None;
    let Some(old) = old else {
        return Restoration {
            id: import.id.clone(),
            name: name.clone(),
            displaces: None,
        }
        .advance(cache, plan);
    };
    plan.delete(&old.meta);
    Ok(Some(
        "the old claim to go (a finished pod that names it keeps it)".into(),
    ))
}

/// Keeps the order alive while the agent works, and takes it back if the agent fails.
fn await_agent(data: &StoredVolume, agent: &str, progress: &mut Progress, plan: &mut Plan) -> Option<String> {
    let (now, until) = (plan.now, data.status.import_until.unwrap_or_default());
    if until < progress.began + ORDER {
        // The order is an earlier run's, and so is any problem that the agent has reported.
        plan.edit(data, |_, status| {
            (status.import_until, status.problem) = (Some(now + ORDER), None)
        });
        return Some(agent.into());
    }
    match &data.status.problem {
        Some(problem) if problem.fault != Fault::Importing => {
            progress.failure = Some(problem.message.clone());
            if data.status.disk.is_some() {
                // The data may be the only copy, so only its user may decide to purge it.
                return None;
            }
            // The agent obeys this only while it has no data under the ID.
            purge::order(data, plan);
            Some(format!("{agent}: {}", problem.message))
        }
        problem => {
            if until < now + ORDER - RENEWAL {
                plan.edit(data, |_, status| status.import_until = Some(now + ORDER));
            }
            let Some(problem) = problem else {
                return Some(agent.into());
            };
            // A large copy may take minutes for each percent, and must not pass for an agent that is stuck.
            let half_minutes = now.duration_since(progress.began).as_secs().unsigned_abs() / 30;
            Some(format!(
                "{agent}: {}, after {}",
                problem.message,
                Delay::Seconds(half_minutes * 30)
            ))
        }
    }
}
