//! A small cluster in memory, for table tests: the namespace `ns`, the class `berth`, and the node `one` with a store.

use berth::api::names;
use berth::cache::{Cache, Key, Kind, Name};
use berth::config::Settings;
use berth::runtime::{Plan, Write};
use berth::types::{StoreId, VolumeId};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const INSTALLATION: &str = "persistentvolumes.berth.dev/storedvolumes.berth.dev";

pub fn after(seconds: i64) -> Timestamp {
    START + SignedDuration::from_secs(seconds)
}

pub fn id(word: &str) -> VolumeId {
    VolumeId::derive(&[word])
}

pub fn store_of(node: &str) -> StoreId {
    StoreId::derive(&[node])
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Changes to `Cluster::data` that make it data whose owner has gone.
pub fn orphaned() -> Value {
    json!({"spec": {"owner": {"uid": "earlier"}}, "status": {"phase": "Orphaned"}})
}

/// The same, for an owner that gave it up at that time.
pub fn released(seconds: i64) -> Value {
    let status = json!({"phase": "Released", "notBefore": after(seconds), "disk": {"unusedSince": after(seconds)}});
    merged(
        orphaned(),
        json!({"spec": {"releasedAt": after(seconds)}, "status": status}),
    )
}

/// Each object's UID is its name, with its namespace.
pub struct Cluster {
    pub cache: Cache,
    objects: BTreeMap<Key, Value>,
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self {
            cache: Cache::new(Settings::default()),
            objects: BTreeMap::new(),
        };
        cluster.put(Kind::Crd, names::VOLUME_CRD, json!({}));
        cluster.put(Kind::Crd, names::STORED_VOLUME_CRD, json!({}));
        cluster.put(Kind::Namespace, "ns", json!({}));
        let reported = json!({"metadata": {"annotations": {names::INSTALLATION: INSTALLATION}}});
        cluster.put(Kind::Lease, "berth-system/berth-installation", reported);
        let class = json!({"provisioner": names::DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "parameters": {"keepFor": "1h"}});
        cluster.put(Kind::Class, "berth", class);
        cluster.node("one", "100Mi");
        cluster
    }

    /// Makes an object, or merges changes into it.
    pub fn put(&mut self, kind: Kind, name: &str, changes: Value) {
        let name = Name::of(name);
        let identity = json!({"namespace": name.namespace(), "name": name.name(), "uid": name.as_str(), "resourceVersion": "1", "creationTimestamp": START});
        let object = self
            .objects
            .entry((kind, name))
            .or_insert(json!({"metadata": identity}));
        json_patch::merge(object, &changes);
        self.cache.table_mut(kind).put(object).unwrap();
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        self.objects.remove(&(kind, Name::of(name)));
        self.cache.table_mut(kind).remove(&Name::of(name));
    }

    /// Null if there is no such object.
    pub fn get(&self, kind: Kind, name: &str) -> Value {
        self.objects.get(&(kind, Name::of(name))).cloned().unwrap_or_default()
    }

    /// A Ready node of 1 CPU, with one store.
    pub fn node(&mut self, name: &str, room: &str) {
        let store = store_of(name);
        let labels = json!({names::HOSTNAME: name, names::store_label(&store): "true"});
        let status =
            json!({"allocatable": {"cpu": "1", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
        self.put(
            Kind::Node,
            name,
            json!({"metadata": {"labels": labels}, "status": status}),
        );
        let status = json!({"node": name, "path": "/disk", "capacity": room, "usable": room, "health": "Healthy", "epoch": 5, "features": ["Replace", "MoveSnapshots", "Standby", "Backup", "Switch", "IoLimits"]});
        self.put(
            Kind::Store,
            store.as_str(),
            json!({"metadata": {"labels": {names::STORE: store}}, "status": status}),
        );
    }

    /// The agents of these nodes report their stores, and can send data.
    pub fn agents(&mut self, nodes: &[&str]) {
        for node in nodes {
            let store = json!({"id": store_of(node), "path": "/disk", "volumes": 1});
            let report = json!({"endpoint": {"address": "127.0.0.1", "certificate": ""}, "stores": [store]});
            let lease = json!({"metadata": {"annotations": {names::REPORT: report.to_string()}}});
            self.put(
                Kind::Lease,
                &format!("berth-system/{}", names::agent_lease(node)),
                lease,
            );
        }
    }

    /// The Berth PersistentVolume `ns/data`, of 16Mi.
    pub fn volume(&mut self, changes: Value) {
        self.put(
            Kind::BerthVolume,
            "ns/data",
            merged(json!({"spec": {"size": "16Mi", "keepFor": "1h"}}), changes),
        );
    }

    /// A ReadWriteOnce claim of 16Mi on the class `berth`.
    pub fn claim(&mut self, name: &str, changes: Value) {
        let spec = json!({"storageClassName": "berth", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "16Mi"}}});
        self.put(Kind::Pvc, &format!("ns/{name}"), merged(json!({"spec": spec}), changes));
    }

    /// Live data of 16Mi on node `one`, that belongs to the PersistentVolume `ns/data`.
    pub fn data(&mut self, word: &str, changes: Value) {
        let store = store_of("one");
        let owner = json!({"kind": "PersistentVolume", "namespace": "ns", "namespaceUID": "ns", "name": "data", "uid": "ns/data"});
        let spec = json!({"store": store, "owner": owner, "size": "16Mi", "backend": "Directory", "keepFor": "1h", "installation": INSTALLATION});
        let status = json!({"phase": "Live", "node": "one", "disk": {"serial": 3, "size": "16Mi"}});
        let object = json!({"metadata": {"labels": {names::STORE: store}}, "spec": spec, "status": status});
        self.put(Kind::StoredVolume, id(word).as_str(), merged(object, changes));
    }

    pub fn stored(&self, word: &str) -> Value {
        self.get(Kind::StoredVolume, id(word).as_str())
    }

    /// The StoredVolume that carries an owner's UID, or null.
    pub fn data_of(&self, owner: &str) -> Value {
        let mut all = self.cache.stored_volumes.all();
        let own = all.find(|data| data.attributes().owner.uid == owner);
        own.map_or(Value::Null, |data| self.get(Kind::StoredVolume, data.id.as_str()))
    }

    /// The reason and the message of an object's first condition.
    pub fn says(&self, kind: Kind, name: &str) -> String {
        let ready = &self.get(kind, name)["status"]["conditions"][0];
        format!(
            "{}: {}",
            ready["reason"].as_str().unwrap_or(""),
            ready["message"].as_str().unwrap_or("")
        )
    }

    /// The reason and the message of a claim's wait, or nothing.
    pub fn wait_of(&self, claim: &str) -> String {
        let claim = self.get(Kind::Pvc, claim);
        claim["metadata"]["annotations"][names::WAITING]
            .as_str()
            .unwrap_or("")
            .into()
    }

    /// A bound claim with live data on node `one`. The data's ID is made from the claim's name.
    pub fn bound_claim(&mut self, name: &str, changes: Value) {
        let (uid, pv) = (format!("ns/{name}"), format!("pvc-ns-{name}"));
        let owner = json!({"kind": "PersistentVolumeClaim", "name": name, "uid": uid});
        self.data(name, json!({"spec": {"owner": owner}}));
        let csi = json!({"driver": names::DRIVER, "volumeHandle": id(name)});
        let claim = json!({"namespace": "ns", "name": name, "uid": uid});
        self.put(
            Kind::CorePv,
            &pv,
            json!({"spec": {"csi": csi, "claimRef": claim, "capacity": {"storage": "16Mi"}}}),
        );
        let status = json!({"phase": "Bound", "capacity": {"storage": "16Mi"}});
        let bound =
            json!({"metadata": {"finalizers": [names::FINALIZER]}, "spec": {"volumeName": pv}, "status": status});
        self.claim(name, merged(bound, changes));
    }

    /// A Snapshot that was taken after so many seconds. Each of its volumes comes with the word of its data.
    pub fn snapshot(&mut self, name: &str, seconds: i64, volumes: &[(&str, &str)], changes: Value) {
        self.put(Kind::Crd, names::SNAPSHOT_CRD, json!({}));
        let (uid, at) = (format!("ns/{name}"), after(seconds));
        let all: Vec<&str> = volumes.iter().map(|(volume, _)| *volume).collect();
        for (volume, word) in volumes {
            let taken = json!({"at": at, "pauseMillis": 1, "cloned": true, "held": "1Mi", "heldTogether": "1Mi"});
            let spec = json!({
                "owner": {"kind": "Snapshot", "name": name, "uid": uid},
                "snapshotOf": {"volume": volume, "data": id(word), "volumes": all},
                "createdAt": at,
            });
            self.data(
                &format!("{name}/{volume}"),
                json!({"spec": spec, "status": {"disk": {"taken": taken}}}),
            );
        }
        let ready =
            json!({"type": "Ready", "status": "True", "reason": "Taken", "message": "", "lastTransitionTime": at});
        let snapshot = json!({
            "metadata": {"creationTimestamp": at, "finalizers": [names::FINALIZER]},
            "spec": {"volumes": all},
            "status": {"conditions": [ready], "takenAt": at},
        });
        self.put(Kind::Snapshot, &uid, merged(snapshot, changes));
    }

    pub fn pod(&mut self, name: &str, cpu: &str, changes: Value) {
        let pod = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}});
        self.put(Kind::Pod, &format!("ns/{name}"), merged(pod, changes));
    }

    /// Runs the controller's decision on one object, and makes its writes. Returns them.
    pub fn reconcile(&mut self, kind: Kind, name: &str, seconds: i64) -> Vec<Write> {
        let (key, mut plan) = ((kind, Name::of(name)), Plan::new(after(seconds)));
        berth::controller::registry(&Settings::default()).reconcile(&self.cache, &key, &mut plan);
        self.cache.assumed.note_debounced(&key, plan.debounced, plan.now);
        self.apply(plan)
    }

    pub fn apply(&mut self, plan: Plan) -> Vec<Write> {
        let writes = [plan.steps, plan.reports].concat();
        for write in &writes {
            let (kind, name) = write.target();
            match write {
                Write::Create { object, .. } => self.put(kind, name.as_str(), object.clone()),
                Write::Patch { patch, .. } => self.put(kind, name.as_str(), patch.clone()),
                Write::Delete { .. } | Write::Evict { .. } => self.remove(kind, name.as_str()),
                Write::Confirm { .. } | Write::DryRun(_) => {}
            }
        }
        writes
    }
}

/// Changes to `Cluster::pod` that have it run on node `one` with these claims.
pub fn mounting(claims: &[&str]) -> Value {
    let volumes: Vec<Value> = claims
        .iter()
        .map(|claim| json!({"persistentVolumeClaim": {"claimName": claim}}))
        .collect();
    json!({"spec": {"nodeName": "one", "volumes": volumes}, "status": {"phase": "Running"}})
}

/// The reason and the message of each Event among some writes.
pub fn events(writes: &[Write]) -> Vec<String> {
    let told = |write: &Write| match write {
        Write::Create {
            kind: Kind::Event,
            object,
            ..
        } => Some(format!(
            "{}: {}",
            object["reason"].as_str()?,
            object["message"].as_str()?
        )),
        _ => None,
    };
    writes.iter().filter_map(told).collect()
}

/// Changes to `Cluster::claim` that have Kubernetes hand it to Berth, for node `one`.
pub fn scheduled() -> Value {
    json!({"metadata": {"annotations": {names::SELECTED_NODE: "one", names::PROVISIONER: names::DRIVER}}})
}
