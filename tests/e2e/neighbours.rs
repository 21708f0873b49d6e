//! No tenant, store or caller harms another.

use crate::support::moves::{done, move_of, to_node};
use crate::support::*;

#[test]
fn a_snapshot_pauses_no_reader_of_another_namespace() {
    let t = Scenario::shared("unpaused");
    let other = t.another_namespace("reader");
    let shared = json!({"shared": true, "readableFrom": [other.name]});
    t.apply([volume("data", "16Mi").on("node1").spec(shared)]);
    t.ready("bpv/data");
    let view = object("berth.dev/v1", "PersistentVolume", "view")
        .spec(json!({"viewOf": {"namespace": t.name, "name": "data"}}));
    other.apply([view]);
    other.ready("bpv/view");
    other.apply([pod("reader").mount("view")]);
    other.running("reader");
    t.berth("snapshot data --name snap").ok();
    assert_eq!(t.get("bsnap/snap")["status"]["pause"], "0.00s");
    other.delete("pod/reader");
}

#[test]
fn a_second_pod_with_another_group_leaves_the_files_to_the_first() {
    let t = Scenario::shared("groups");
    let with_group = |name: &str, group: u32| {
        pod(name)
            .mount("data")
            .spec(json!({"securityContext": {"fsGroup": group}}))
    };
    t.apply([claim("data", "berth", "16Mi"), with_group("db", 999)]);
    t.running("db");
    t.sh("db", "touch /data/file; chmod 600 /data/file");
    let read_only = json!({"volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": true}]});
    t.apply([with_group("backup", 7).container(read_only)]);
    t.running("backup");
    assert_eq!(t.sh("db", "stat -c '%g %a' /data/file"), "999 600");
}

#[test]
fn two_stores_on_one_filesystem_do_not_both_promise_its_room() {
    let t = Scenario::alone("one-disk");
    let (root, image) = ("/mnt/pair", cluster::dir().join("run").join(&t.name));
    t.afterwards(move || drop(cluster::on(1, &format!("umount -l {root}")).printed()));
    let make = format!(
        "truncate -s 200M {0}; mkfs.ext4 -q -m 0 {0}; mkdir -p {root}; mount -o loop {0} {root}",
        image.display()
    );
    cluster::on(1, &make).ok();
    let mut stores = release::values()["stores"].clone();
    for class in ["left", "right"] {
        let store = json!({"path": format!("{root}/{class}"), "class": class, "requireMount": false, "nodeSelector": {HOSTNAME: "node1"}});
        stores.as_array_mut().unwrap().push(store);
    }
    release::installing("helm", json!({"stores": stores}))
        .words("--force-conflicts")
        .ok();
    let pair = || -> Vec<Value> {
        t.list("stores")
            .into_iter()
            .filter(|it| text(&it["status"]["path"]).starts_with(root))
            .collect()
    };
    eventually("both are Ready", || {
        require(pair().iter().filter(|it| is_ready(it)).count() == 2, "")
    });
    let ids: Vec<String> = pair().iter().map(name_of).collect();
    let on = |class: &str| {
        volume(class, "100Mi")
            .on("node1")
            .spec(json!({"storeClass": class, "keepFor": "0s"}))
    };
    t.afterwards(move || {
        release::installing("helm", json!({})).words("--force-conflicts").ok();
        // Until then the old agent would make them again.
        release::system().kubectl("rollout status daemonset/berth-agent").ok();
        kubectl("delete stores").words(&ids.join(" ")).ok();
    });
    t.apply([on("left")]);
    t.ready("bpv/left");
    t.apply([on("right")]);
    t.reason("bpv/right", "NoRoom", "other stores of its filesystem");
    t.delete("bpv/left");
    let id = id_of(&t.ready("bpv/right"));
    t.delete("bpv/right");
    t.gone(&format!("storedvolume/{id}"));
}

#[test]
fn the_metrics_need_a_token_with_the_right_and_only_the_api_server_can_have_the_guard_count_a_pod() {
    let t = Scenario::shared("callers");
    let stranger = format!(
        "Authorization: Bearer {}",
        t.kubectl("create token default").ok().trim()
    );
    for pod in [release::leader(), release::agent("node1")] {
        release::call(&pod, 8080, "metrics").refused("401");
        release::call(&pod, 8080, "metrics")
            .arg("-H")
            .arg(&stranger)
            .refused("403");
        release::call(&pod, 8080, "readyz").ok();
    }

    let widget = t.widgets("node1", 2);
    let waiting = |name: &str| pod(name).needs(&widget, 1).spec(json!({"schedulerName": "none"}));
    t.apply([
        reservation("held", json!({&widget: 1})),
        waiting("forged"),
        waiting("real"),
    ]);
    t.ready("rsv/held");
    let binding = object("v1", "Binding", "forged").with(json!({"target": {"name": "node1"}}));
    let request = json!({
        "uid": "1", "name": "forged", "namespace": t.name, "operation": "CREATE", "userInfo": {}, "object": binding,
        "kind": {"group": "", "version": "v1", "kind": "Binding"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    for path in ["guard", "guard/0123", "guard/0123/forwarded"] {
        let call = release::call(&release::leader(), 8443, path).words("-H Content-Type:application/json -d");
        assert_says(&call.arg(review.to_string()).ok(), "\"allowed\":true");
    }
    t.bind("real", "node1").ok();
    t.bind("forged", "node1").refused("holds this room");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_move_keeps_to_the_template_of_a_workload_that_is_scaled_down_and_takes_its_other_claims_along() {
    let t = Scenario::shared("template");
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let claims = ["data", "wal"].map(|name| claim(name, "berth", "16Mi"));
    t.apply([stateful_set_with_claims(&pod("db").spec(apart), 2, "berth", "16Mi")
        .spec(json!({"volumeClaimTemplates": claims}))]);
    let target = node_of(&t.all_ready("pods", 2)[1]);
    t.kubectl("scale statefulset/db --replicas 0").ok();
    t.gone("pods");
    t.apply([move_of("off", &["data-db-0"]).spec(to_node(&target))]);
    t.reason("move/off", "NoMatchingNode", "anti-affinity");
    t.delete("pvc/data-db-1 pvc/wal-db-1");
    assert_eq!(items(&done(&t, "off")["status"]["volumes"]).len(), 2);
}

#[test]
fn karpenter_cannot_delete_the_claim_of_a_node_that_has_data() {
    let t = Scenario::shared("karpenter");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let names = json!({"kind": "NodeClaim", "plural": "nodeclaims"});
    let crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "nodeclaims.karpenter.sh",
    );
    t.apply_global(
        crd.spec(json!({"group": "karpenter.sh", "scope": "Cluster", "names": names, "versions": [version]})),
    );
    t.afterwards(|| drop(kubectl("label node/node1 karpenter.sh/nodepool-").ok()));
    kubectl("label node/node1 karpenter.sh/nodepool=static").ok();
    t.apply([volume("data", "16Mi").on("node1")]);
    let claim_of =
        |node: &str| object("karpenter.sh/v1", "NodeClaim", node).with(json!({"status": {"nodeName": node}}));
    eventually("the CRD is served", || {
        t.send("apply", [claim_of("node1"), claim_of("other")]).attempt()
    });
    eventually("the deletion is refused", || {
        let said = kubectl("delete nodeclaim/node1 --dry-run=server").printed();
        require(said.contains("berth drain node1"), said)
    });
    kubectl("delete nodeclaim/other").ok();
}
