//! Another driver's claim switches to Berth and back, among a StatefulSet, a binder and an agent that are played here.

use crate::kit::{Cluster, after, merged, mounting};
use berth::api::names;
use berth::cache::{Kind, Name};
use berth::config::Settings;
use berth::runtime::{Plan, Write};
use serde_json::{Value, json};

const CLAIM: &str = "ns/data-db-0";
const POD: &str = "ns/db-0";
const MOVE: &str = "ns/off";

fn host_path() -> Value {
    json!({"hostPath": {"path": "/old"}})
}

fn csi() -> Value {
    json!({"csi": {"driver": "other", "volumeHandle": "x"}})
}

struct World {
    cluster: Cluster,
    now: i64,
    /// How many of Berth's writes have been made, and the one at which something goes wrong.
    writes: usize,
    fault: Option<(usize, Fault)>,
    /// The PV of each pod that has run.
    ran_on: Vec<String>,
    has_last_pass: bool,
    agent_is_down: bool,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    DeleteRequest,
    DeleteRequestByForce,
    DeleteReader,
    FailCopy,
}

impl World {
    fn new(source: Value, mode: &str) -> Self {
        let mut cluster = Cluster::new();
        cluster.agents(&["one"]);
        let reference = json!({"namespace": "ns", "name": "data-db-0", "uid": CLAIM});
        let pv = json!({"claimRef": reference, "persistentVolumeReclaimPolicy": "Delete"});
        let provisioned = json!({"annotations": {"pv.kubernetes.io/provisioned-by": "other"}});
        cluster.put(
            Kind::CorePv,
            "old",
            json!({"metadata": provisioned, "spec": merged(pv, source)}),
        );
        let metadata = json!({
            "labels": {"app": "db"},
            "annotations": {"meta.helm.sh/release-name": "db", "pv.kubernetes.io/bind-completed": "yes"},
            "managedFields": [{"manager": "helm"}],
            "finalizers": [names::CLAIM_PROTECTION],
        });
        let spec = json!({"storageClassName": "legacy", "volumeName": "old", "accessModes": [mode]});
        cluster.claim(
            "data-db-0",
            json!({"metadata": metadata, "spec": spec, "status": {"phase": "Bound"}}),
        );
        let set = json!({"template": {}, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]});
        cluster.put(Kind::StatefulSet, "ns/db", json!({"spec": set}));
        let mut world = Self {
            cluster,
            now: 0,
            writes: 0,
            fault: None,
            ran_on: Vec::new(),
            has_last_pass: false,
            agent_is_down: false,
        };
        world.kubernetes();
        world
            .cluster
            .put(Kind::Move, MOVE, json!({"spec": {"volumes": ["data-db-0"]}}));
        world
    }

    fn names(&self, kind: Kind) -> Vec<String> {
        self.cluster
            .cache
            .table(kind)
            .names()
            .iter()
            .map(Name::to_string)
            .collect()
    }

    fn delete(&mut self, kind: Kind, name: &str) {
        if self.cluster.get(kind, name).is_object() {
            self.cluster
                .put(kind, name, json!({"metadata": {"deletionTimestamp": after(self.now)}}));
            self.collect(kind, name);
        }
    }

    fn collect(&mut self, kind: Kind, name: &str) {
        let meta = &self.cluster.get(kind, name)["metadata"];
        if meta["deletionTimestamp"].is_string() && meta["finalizers"].as_array().is_none_or(Vec::is_empty) {
            self.cluster.remove(kind, name);
        }
    }

    fn make_claim(&mut self, object: Value) {
        let identity = json!({"uid": format!("uid-{}", self.now), "finalizers": [names::CLAIM_PROTECTION]});
        self.cluster
            .claim("data-db-0", merged(object, json!({"metadata": identity})));
    }

    /// Returns whether the controller lives on.
    fn strike(&mut self) -> bool {
        match self.fault.take_if(|(at, _)| *at == self.writes) {
            None => return true,
            Some((_, Fault::Crash)) => {}
            Some((_, Fault::DeleteRequest)) => {
                self.delete(Kind::Move, MOVE);
                self.delete(Kind::Restore, "ns/back");
            }
            Some((_, Fault::DeleteRequestByForce)) => {
                self.cluster.remove(Kind::Move, MOVE);
                self.cluster.remove(Kind::Restore, "ns/back");
                self.readers()
                    .iter()
                    .for_each(|pod| self.cluster.remove(Kind::Pod, pod));
            }
            Some((_, Fault::DeleteReader)) => self
                .readers()
                .iter()
                .for_each(|pod| self.cluster.remove(Kind::Pod, pod)),
            Some((_, Fault::FailCopy)) => {
                for id in self.names(Kind::StoredVolume) {
                    if self.cluster.get(Kind::StoredVolume, &id)["status"]["disk"].is_null() {
                        let problem = json!({"fault": "CopyFailed", "message": "I/O error"});
                        self.cluster
                            .put(Kind::StoredVolume, &id, json!({"status": {"problem": problem}}));
                    }
                }
            }
        }
        false
    }

    fn readers(&self) -> Vec<String> {
        self.names(Kind::Pod).into_iter().filter(|name| name != POD).collect()
    }

    fn controller(&mut self) {
        for kind in [Kind::Move, Kind::Restore, Kind::CorePv, Kind::Pvc, Kind::StoredVolume] {
            for name in self.names(kind) {
                let mut plan = Plan::new(after(self.now));
                berth::controller::registry(&Settings::default()).reconcile(
                    &self.cluster.cache,
                    &(kind, Name::of(&name)),
                    &mut plan,
                );
                for write in plan.steps.into_iter().chain(plan.reports) {
                    if !self.strike() {
                        return;
                    }
                    self.writes += 1;
                    let (kind, name) = (write.target().0, write.target().1.to_string());
                    match write {
                        Write::Create {
                            kind: Kind::Pvc,
                            object,
                            ..
                        } => self.make_claim(object),
                        Write::Create { object, .. } | Write::Patch { patch: object, .. } => {
                            self.cluster.put(kind, &name, object)
                        }
                        Write::Delete { .. } | Write::Evict { .. } => self.delete(kind, &name),
                        Write::Confirm { .. } | Write::DryRun(_) => {}
                    }
                    self.collect(kind, &name);
                }
            }
        }
    }

    fn bind(&mut self) {
        let claim = self.cluster.get(Kind::Pvc, CLAIM);
        let is_unbound = claim.is_object() && claim["status"]["phase"] != "Bound";
        for name in self.names(Kind::CorePv) {
            let pv = self.cluster.get(Kind::CorePv, &name);
            let holder = &pv["spec"]["claimRef"]["uid"];
            let may_have_it = claim["spec"]["volumeName"].is_null() || claim["spec"]["volumeName"] == name.as_str();
            if holder.is_null() && is_unbound && may_have_it {
                let bound =
                    json!({"spec": {"claimRef": {"uid": claim["metadata"]["uid"]}}, "status": {"phase": "Bound"}});
                self.cluster.put(Kind::CorePv, &name, bound);
                return self.cluster.put(
                    Kind::Pvc,
                    CLAIM,
                    json!({"spec": {"volumeName": name}, "status": {"phase": "Bound"}}),
                );
            } else if holder.is_null() {
                self.cluster
                    .put(Kind::CorePv, &name, json!({"status": {"phase": "Available"}}));
            } else if name == "old" && *holder != claim["metadata"]["uid"] {
                assert_eq!(
                    pv["spec"]["persistentVolumeReclaimPolicy"], "Retain",
                    "its driver erases the old data"
                );
            }
        }
        assert!(!is_unbound, "the old driver gives the claim an empty volume");
    }

    fn kubernetes(&mut self) {
        let claim = self.cluster.get(Kind::Pvc, CLAIM);
        let is_closed = claim["metadata"]["deletionTimestamp"].is_string();
        if is_closed && self.names(Kind::Pod).is_empty() {
            let mut finalizers = claim["metadata"]["finalizers"].as_array().unwrap().clone();
            finalizers.retain(|it| it != names::CLAIM_PROTECTION);
            self.cluster
                .put(Kind::Pvc, CLAIM, json!({"metadata": {"finalizers": finalizers}}));
            self.collect(Kind::Pvc, CLAIM);
        }
        // Sometimes the StatefulSet is quicker than Berth.
        if claim.is_null() && self.writes.is_multiple_of(2) {
            self.make_claim(json!({"spec": {"storageClassName": "legacy"}}));
        }
        self.bind();
        if claim["status"]["phase"] != "Bound" || is_closed {
            return;
        }
        let readers = self.readers();
        let is_exclusive = claim["spec"]["accessModes"][0] == "ReadWriteOncePod";
        let has_pod = self.cluster.get(Kind::Pod, POD).is_object();
        for reader in readers.iter().filter(|_| !is_exclusive || !has_pod) {
            self.cluster
                .put(Kind::Pod, reader, json!({"status": {"phase": "Running"}}));
        }
        let pv = claim["spec"]["volumeName"].as_str().unwrap();
        let can_mount = self
            .cluster
            .cache
            .pvs
            .get(pv)
            .unwrap()
            .data
            .as_ref()
            .is_none_or(|id| self.cluster.get(Kind::StoredVolume, id.as_str())["status"]["phase"] == "Live");
        // A pod takes longer to come than Berth's next step.
        let is_due = self.now % 5 == 0 && (!is_exclusive || readers.is_empty());
        if !has_pod && can_mount && is_due {
            let owner = json!([{"kind": "StatefulSet", "name": "db", "uid": "ns/db", "controller": true}]);
            let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            let changes = json!({"metadata": {"ownerReferences": owner}, "status": ready});
            self.cluster.pod("db-0", "0", merged(mounting(&["data-db-0"]), changes));
            if pv == "old" {
                self.has_last_pass = false;
            } else {
                assert!(self.has_last_pass, "the new data lacks what a pod wrote to the old");
            }
            self.ran_on.push(pv.into());
        }
    }

    fn agent(&mut self) {
        for id in self
            .names(Kind::StoredVolume)
            .into_iter()
            .filter(|_| !self.agent_is_down)
            .collect::<Vec<_>>()
        {
            let data = self.cluster.get(Kind::StoredVolume, &id);
            let (from, status) = (&data["spec"]["switchFrom"], &data["status"]);
            let can_read = from["hostPath"].is_string() || from["reader"].is_string() && !self.readers().is_empty();
            let changes = if status["phase"] == "Erasing" {
                self.cluster.remove(Kind::StoredVolume, &id);
                continue;
            } else if status["disk"].is_object() {
                json!({"status": {"disk": {"generation": data["spec"]["generation"]}}})
            } else if !can_read || status["problem"].is_object() {
                continue;
            } else if status["lastPass"] == true {
                self.has_last_pass = self.cluster.get(Kind::Pod, POD).is_null();
                json!({"spec": {"switchFrom": null}, "status": {"progress": null, "disk": {"serial": 1, "size": data["spec"]["size"]}}})
            } else {
                let transfer = json!({"copied": "1Mi", "left": "0", "rate": "0", "isCaughtUp": true});
                json!({"status": {"progress": {"message": "", "percent": 99, "transfer": transfer}}})
            };
            self.cluster.put(Kind::StoredVolume, &id, changes);
        }
    }

    fn run(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.now += 1;
            self.controller();
            self.kubernetes();
            self.agent();
        }
    }

    /// The pod runs, on a claim that is as its user made it. Returns whether that is on the old PV.
    #[track_caller]
    fn assert_settled(&mut self, case: &str) -> bool {
        let (claim, old) = (
            self.cluster.get(Kind::Pvc, CLAIM),
            self.cluster.get(Kind::CorePv, "old"),
        );
        let seen = format!("{case}: {}\n{claim:#}\n{old:#}", self.cluster.says(Kind::Move, MOVE));
        assert!(
            self.names(Kind::Pod) == [POD] && claim["metadata"]["deletionTimestamp"].is_null(),
            "{seen}"
        );
        assert_eq!(
            self.ran_on.last().map(String::as_str),
            claim["spec"]["volumeName"].as_str(),
            "{seen}"
        );
        let meta = &claim["metadata"];
        assert!(
            meta["labels"]["app"] == "db" && meta["annotations"]["meta.helm.sh/release-name"] == "db",
            "{seen}"
        );
        assert!(
            meta["managedFields"][0]["manager"] == "helm" && claim["spec"]["storageClassName"] == "legacy",
            "{seen}"
        );
        assert!(!meta["finalizers"].to_string().contains(names::SWITCHING), "{seen}");
        let is_old = claim["spec"]["volumeName"] == "old";
        assert_eq!(
            old["spec"]["persistentVolumeReclaimPolicy"],
            if is_old { "Delete" } else { "Retain" },
            "{seen}"
        );
        assert!(old["metadata"]["annotations"][names::CLAIM].is_null(), "{seen}");
        let writes = self.writes;
        self.run(2);
        assert_eq!(self.writes, writes, "it never rests. {seen}");
        is_old
    }

    fn go_back(&mut self) {
        let spec = json!({"volumes": ["data-db-0"], "from": {"original": true}});
        self.cluster.put(Kind::Restore, "ns/back", json!({"spec": spec}));
    }
}

fn sources() -> [(Value, &'static str); 3] {
    [
        (host_path(), "ReadWriteOnce"),
        (csi(), "ReadWriteOnce"),
        (csi(), "ReadWriteOncePod"),
    ]
}

#[test]
fn a_claim_switches_with_one_restart_and_gets_the_parameters_of_berths_class() {
    for (source, mode) in sources() {
        let mut world = World::new(source, mode);
        world.run(40);
        assert!(!world.assert_settled(mode));
        assert_eq!(world.ran_on, ["old", "switched-ns/data-db-0"]);
        assert!(world.cluster.says(Kind::Move, MOVE).starts_with("Moved: it is Berth's"));
        let data = world
            .cluster
            .get(Kind::StoredVolume, &world.names(Kind::StoredVolume)[0]);
        assert_eq!(
            (&data["spec"]["keepFor"], &data["spec"]["owner"]["storageClass"]),
            (&json!("1h"), &json!("berth"))
        );
        assert_eq!(
            world.cluster.get(Kind::StatefulSet, "ns/db")["status"]["conditions"][0]["type"],
            "ClaimRemade"
        );
    }
}

#[test]
fn whatever_fails_at_any_write_the_pod_ends_on_data_that_has_all_its_writes() {
    use Fault::*;
    for (source, mode) in sources() {
        let mut whole = World::new(source.clone(), mode);
        whole.run(40);
        for fault in [Crash, DeleteRequest, DeleteRequestByForce, DeleteReader, FailCopy] {
            let mut ends_on_old = Vec::new();
            for at in 0..whole.writes {
                let mut world = World::new(source.clone(), mode);
                world.fault = Some((at, fault));
                world.run(50);
                ends_on_old.push(world.assert_settled(&format!("{fault:?} at write {at} of {source} {mode}")));
            }
            match fault {
                Crash => assert!(!ends_on_old.contains(&true)),
                DeleteReader => assert!(ends_on_old.contains(&false)),
                _ => assert!(ends_on_old.contains(&true) && ends_on_old.contains(&false), "{fault:?}"),
            }
        }
    }
}

#[test]
fn it_goes_back_to_the_old_pv_whatever_fails_and_the_data_from_berth_is_kept() {
    let switched = || {
        let mut world = World::new(csi(), "ReadWriteOnce");
        world.run(40);
        world.go_back();
        world
    };
    let mut whole = switched();
    let first = whole.writes;
    whole.run(30);
    assert!(whole.assert_settled("no fault"));
    let data = whole
        .cluster
        .get(Kind::StoredVolume, &whole.names(Kind::StoredVolume)[0]);
    assert_eq!(
        (&data["status"]["phase"], &data["spec"]["keepFor"]),
        (&json!("Released"), &json!("3d"))
    );
    for at in first..whole.writes {
        for fault in [Fault::Crash, Fault::DeleteRequest] {
            let mut world = switched();
            world.fault = Some((at, fault));
            world.run(30);
            let is_old = world.assert_settled(&format!("{fault:?} at write {at}"));
            assert!(is_old || !matches!(fault, Fault::Crash));
        }
    }
}

#[test]
fn a_restore_that_went_back_once_does_not_again() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    world.run(40);
    world.go_back();
    world.run(30);
    world
        .cluster
        .put(Kind::Move, "ns/again", json!({"spec": {"volumes": ["data-db-0"]}}));
    world.run(40);
    world.cluster.remove(Kind::Restore, "ns/back");
    world.go_back();
    world.run(30);
    assert!(!world.assert_settled("again"));
    assert!(
        world
            .cluster
            .says(Kind::Restore, "ns/back")
            .contains("is not done twice")
    );
}

#[test]
fn pods_that_are_down_for_an_agent_that_stays_away_start_again_on_their_old_data() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    while world.cluster.get(Kind::Pod, POD).is_object() {
        world.run(1);
    }
    world.agent_is_down = true;
    world.run(3);
    let store = crate::kit::store_of("one");
    world
        .cluster
        .put(Kind::Store, store.as_str(), json!({"status": {"agentDown": true}}));
    world.run(140);
    assert!(world.assert_settled("away"));
    assert!(
        world
            .cluster
            .says(Kind::Move, MOVE)
            .contains("start again on their old data")
    );
}

#[test]
fn what_cannot_switch_says_why_and_changes_nothing() {
    let claim = |changes: Value| (Kind::Pvc, CLAIM, changes);
    let to = |to: Value| (Kind::Move, MOVE, json!({"spec": {"to": to}}));
    let elsewhere = merged(mounting(&["data-db-0"]), json!({"spec": {"nodeName": "two"}}));
    let hard = json!({"spec": {"hard": {"legacy.storageclass.storage.k8s.io/persistentvolumeclaims": "0"}}});
    let cases = [
        (
            (Kind::Quota, "ns/no-legacy", hard),
            "ResourceQuota no-legacy would refuse",
        ),
        (
            (Kind::CorePv, "old", json!({"metadata": {"annotations": null}})),
            "kubectl annotate pv old berth.dev/may-switch=true",
        ),
        (
            claim(json!({"metadata": {"finalizers": ["example.com/hold"]}})),
            "its finalizer example.com/hold",
        ),
        (
            claim(json!({"spec": {"resources": {"requests": {"storage": "1Gi"}}}})),
            "too little room",
        ),
        (
            claim(json!({"spec": {"volumeMode": "Block"}})),
            "no Berth StorageClass \"berth-image\"",
        ),
        (
            to(json!({"storageClass": "legacy"})),
            "no Berth StorageClass \"legacy\"",
        ),
        (to(json!({"nodeSelector": {names::HOSTNAME: "two"}})), "A second Move"),
        (to(json!({"storeClass": "fast"})), "has no such store"),
        (
            (Kind::Node, "one", json!({"spec": {"unschedulable": true}})),
            "is cordoned",
        ),
        ((Kind::Pod, "ns/other", elsewhere), "its pods run on one, two"),
        (
            (Kind::Pod, POD, json!({"status": {"phase": "Succeeded"}})),
            "only a pod shows where its data is",
        ),
    ];
    for ((kind, name, changes), says) in cases {
        let mut world = World::new(host_path(), "ReadWriteOnce");
        world.cluster.put(kind, name, changes);
        let writes = world.cluster.reconcile(Kind::Move, MOVE, 0);
        let said = world.cluster.says(Kind::Move, MOVE);
        assert!(said.contains(says), "{said}");
        assert!(
            writes
                .iter()
                .all(|it| matches!(it.target().0, Kind::Move | Kind::Event))
        );
        assert_eq!(world.cluster.get(Kind::Move, MOVE)["status"]["phase"], "Waiting");
    }
}

#[test]
fn the_next_switch_of_a_namespace_waits_until_the_last_ones_pod_is_ready() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    let next = |world: &mut World| {
        world
            .cluster
            .put(Kind::Move, "ns/next", json!({"spec": {"volumes": ["other"]}}));
        let pv = json!({"claimRef": {"namespace": "ns", "name": "other", "uid": "ns/other"}});
        world
            .cluster
            .put(Kind::CorePv, "other", json!({"spec": merged(pv, csi())}));
        world.cluster.claim(
            "other",
            json!({"spec": {"volumeName": "other"}, "status": {"phase": "Bound"}}),
        );
        world.cluster.reconcile(Kind::Move, "ns/next", world.now);
        let said = world.cluster.says(Kind::Move, "ns/next");
        [
            (Kind::Move, "ns/next"),
            (Kind::CorePv, "other"),
            (Kind::Pvc, "ns/other"),
        ]
        .into_iter()
        .for_each(|(kind, name)| world.cluster.remove(kind, name));
        said
    };
    world.run(1);
    assert_eq!(next(&mut world), "InUse: Move off goes first");
    world.run(40);
    assert!(next(&mut world).starts_with("Placing"));
    world.cluster.put(Kind::Pod, POD, json!({"status": {"conditions": []}}));
    assert!(next(&mut world).contains("whose pod is not Ready yet"));
}

#[test]
fn nothing_is_evicted_before_admission_has_been_asked_about_all_that_follows() {
    let mut world = World::new(csi(), "ReadWriteOncePod");
    world.run(2);
    let writes = world.cluster.reconcile(Kind::Move, MOVE, world.now);
    let eviction = writes.iter().position(|it| matches!(it, Write::Evict { .. })).unwrap();
    let tried = writes[..eviction].iter().filter_map(|write| match write {
        Write::DryRun(write) => Some((write.target().0, matches!(**write, Write::Create { .. }))),
        _ => None,
    });
    assert_eq!(
        tried.collect::<Vec<_>>(),
        [(Kind::Pod, true), (Kind::Pvc, false), (Kind::Pvc, true)]
    );
}

#[test]
fn a_pod_that_is_still_starting_holds_the_cutover_up() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    let starting = merged(mounting(&["data-db-0"]), json!({"status": {"phase": "Pending"}}));
    world.cluster.pod("bare", "0", starting);
    for _ in 0..10 {
        world.controller();
        world.agent();
    }
    assert!(
        world
            .cluster
            .says(Kind::Move, MOVE)
            .ends_with("waits for these to stop: bare")
    );
}

#[test]
fn a_host_path_that_any_node_may_have_is_pinned_to_the_one_that_has_the_data() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    world.run(40);
    let term = &world.cluster.get(Kind::CorePv, "old")["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    assert_eq!(term["matchExpressions"][0]["values"], json!(["one"]));
}

#[test]
fn a_claim_that_another_has_made_first_gets_the_pv_whatever_it_asks_for_and_keeps_it() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    while world.cluster.get(Kind::Pvc, CLAIM).is_object() {
        world.kubernetes();
        world.agent();
        world.now += 1;
        world.controller();
    }
    let pv = "switched-ns/data-db-0";
    world.make_claim(json!({"spec": {"storageClassName": "legacy", "resources": {"requests": {"storage": "1Gi"}}}}));
    let uid = world.cluster.get(Kind::Pvc, CLAIM)["metadata"]["uid"].clone();
    // The binder writes the PV first.
    world
        .cluster
        .put(Kind::CorePv, pv, json!({"spec": {"claimRef": {"uid": uid}}}));
    world.cluster.reconcile(Kind::CorePv, pv, world.now);
    assert_eq!(world.cluster.get(Kind::CorePv, pv)["spec"]["claimRef"]["uid"], uid);
    assert_eq!(world.cluster.get(Kind::Pvc, CLAIM)["spec"]["volumeName"], pv);
}

#[test]
fn a_later_namespace_of_the_same_name_gets_no_pv_of_a_switch() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    while world.cluster.get(Kind::Pvc, CLAIM)["metadata"]["deletionTimestamp"].is_null() {
        world.run(1);
    }
    world.cluster.remove(Kind::Move, MOVE);
    world.cluster.remove(Kind::Namespace, "ns");
    for _ in 0..5 {
        world.controller();
        world.bind();
    }
    let old = world.cluster.get(Kind::CorePv, "old");
    assert!(old["metadata"]["annotations"][names::CLAIM].is_null());
    assert_eq!(old["spec"]["claimRef"]["uid"], CLAIM);
}

#[test]
fn the_copy_grows_to_what_its_agent_finds() {
    let mut world = World::new(host_path(), "ReadWriteOnce");
    world.agent_is_down = true;
    world.run(3);
    let id = world.names(Kind::StoredVolume).remove(0);
    for (needed, size, says) in [("1Gi", "16Mi", "NoRoom"), ("40Mi", "40Mi", "")] {
        let problem = json!({"fault": "NoRoom", "message": "", "needs": [needed]});
        world
            .cluster
            .put(Kind::StoredVolume, &id, json!({"status": {"problem": problem}}));
        world.run(1);
        assert_eq!(world.cluster.get(Kind::StoredVolume, &id)["spec"]["size"], size);
        assert!(world.cluster.says(Kind::Move, MOVE).starts_with(says));
    }
    world.agent_is_down = false;
    world.run(40);
    assert!(!world.assert_settled("grown"));
}

#[test]
fn a_cutover_fails_once_one_pod_is_back_while_a_budget_keeps_another_and_does_not_evict_by_turns() {
    for (kept_since, fails) in [(Some(-60), true), (Some(60), true), (None, false)] {
        let mut world = World::new(host_path(), "ReadWriteOnce");
        while world.cluster.get(Kind::Move, MOVE)["status"]["phase"] != "CuttingOver" {
            assert!(world.now < 40);
            world.run(1);
        }
        let owner = json!([{"kind": "StatefulSet", "name": "db", "uid": "ns/db", "controller": true}]);
        for (name, seconds) in [("back", 60), ("kept", kept_since.unwrap_or(60))] {
            let metadata = json!({"ownerReferences": owner, "creationTimestamp": after(seconds)});
            let pod = merged(mounting(&["data-db-0"]), json!({"metadata": metadata}));
            world.cluster.pod(name, "0", pod);
        }
        if kept_since.is_some() {
            let protected = &mut world.cluster.cache.assumed.protected;
            protected.insert(Name::of("ns/kept"), after(world.now));
        }
        (0..4).for_each(|_| world.controller());
        let said = world.cluster.get(Kind::Move, MOVE)["status"].to_string();
        let is_told = said.contains("back started again while a PodDisruptionBudget kept kept running");
        let is_spared = world.cluster.get(Kind::Pod, "ns/back").is_object();
        assert_eq!((is_told, is_spared), (fails, fails), "{kept_since:?}: {said}");
    }
}
