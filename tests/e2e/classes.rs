//! Users' own claims on Berth's StorageClasses: placement, growth and usage.

use crate::support::*;

#[test]
fn a_deleted_claim_starts_empty_by_default_and_berth_restore_brings_it_back_with_its_labels() {
    let t = Scenario::shared("class");
    let set = |replicas: u32| stateful_set_with_claims(&pod("db"), replicas, "berth", "16Mi");
    t.apply([set(1)]);
    let (sum, id) = (t.fill("db-0"), t.claim_id("data-db-0"));
    t.apply([set(0)]);
    t.delete("pvc/data-db-0");
    t.apply([set(1)]);
    t.assert_empty("db-0");
    t.event("data-db-0", "OlderDataExists", &id);
    assert_says(&t.berth("restore --yes").printed(), "exists, with other data");

    t.apply([set(0)]);
    t.delete("pvc/data-db-0");
    t.berth(&format!("restore {id} --yes")).ok();
    assert_eq!(t.get("pvc/data-db-0")["metadata"]["labels"]["app"], "db");
    t.apply([set(1)]);
    assert_eq!(t.checksum("db-0"), sum);
    assert_says(&t.berth("volumes -o wide").ok(), &id);
}

#[test]
fn an_ephemeral_volume_goes_at_once() {
    let t = Scenario::shared("ephemeral");
    let scratch = json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim("", "berth", "16Mi")["spec"]}}});
    t.apply([pod("brief").mount_source(scratch)]);
    t.running("brief");
    let id = t.claim_id("brief-data");
    let pv = text(&t.get("pvc/brief-data")["spec"]["volumeName"]);
    t.delete("pod/brief");
    cluster::wait_until_erased(&id);
    t.gone(&format!("pv/{pv}"));
}

#[test]
fn pod_claim_and_pv_can_go_in_any_order() {
    let t = Scenario::shared("leaks");
    t.apply_global(storage_class(&t.name, json!({"keepFor": "0s"})));
    let orders = [["pv", "pvc", "pod"], ["pvc", "pod", "pv"], ["pod", "pv", "pvc"]];
    t.apply((0..3).flat_map(|n| {
        [
            claim(&format!("v{n}"), &t.name, "16Mi"),
            pod(&format!("v{n}")).mount(&format!("v{n}")),
        ]
    }));
    t.all_ready("pods", 3);
    let ids = ["v0", "v1", "v2"].map(|name| t.claim_id(name));
    let pvs: Vec<String> = t
        .list("pvc")
        .iter()
        .map(|claim| format!("pv/{}", text(&claim["spec"]["volumeName"])))
        .collect();
    for (n, order) in orders.into_iter().enumerate() {
        for kind in order {
            t.start_deleting(&format!(
                "--ignore-not-found {}",
                if kind == "pv" {
                    pvs[n].clone()
                } else {
                    format!("{kind}/v{n}")
                }
            ));
        }
    }
    ids.iter().for_each(|id| cluster::wait_until_erased(id));
    t.gone(&pvs.join(" "));
}

#[test]
fn a_class_can_limit_its_nodes() {
    let t = Scenario::shared("topology");
    let topology = json!([{"matchLabelExpressions": [{"key": HOSTNAME, "values": ["node2"]}]}]);
    t.apply_global(storage_class(&t.name, json!({})).with(json!({"allowedTopologies": topology})));
    t.apply([claim("data", &t.name, "16Mi"), pod("user").mount("data")]);
    assert_eq!(node_of(&t.running("user")), "node2");
}

#[test]
fn a_class_can_set_mount_options() {
    let t = Scenario::shared("options");
    t.apply_global(storage_class(&t.name, json!({})).with(json!({"mountOptions": ["noexec", "noatime"]})));
    t.apply([claim("data", &t.name, "16Mi"), pod("user").mount("data")]);
    t.fill("user");
    assert_says(&t.sh("user", "grep ' /data ' /proc/mounts"), "noexec,noatime");
}

#[test]
fn a_pod_can_mount_a_sub_path_of_a_claim() {
    let t = Scenario::shared("sub-path");
    let mounts = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "data", "mountPath": "/part", "subPath": "payload/deep"}]});
    t.apply([
        claim("data", "berth", "16Mi"),
        pod("user").mount("data").container(mounts),
    ]);
    t.fill("user");
    assert_eq!(t.sh("user", "ls /part"), "c");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_class_can_retain_data_for_another_claim() {
    let t = Scenario::shared("retain");
    t.apply_global(storage_class(&t.name, json!({"keepFor": "0s"})).with(json!({"reclaimPolicy": "Retain"})));
    t.apply([claim("data", &t.name, "16Mi"), pod("user").mount("data")]);
    let (sum, id) = (t.fill("user"), t.claim_id("data"));
    let pv = text(&t.get("pvc/data")["spec"]["volumeName"]);
    t.delete("pod/user pvc/data");
    t.has(&format!("pv/{pv}"), "/status/phase", "Released");
    t.stays(2, &format!("storedvolume/{id}"), "is kept", |it| {
        it["spec"]["keepFor"] == "Forever"
    });
    t.apply([
        claim("heir", &t.name, "16Mi").spec(json!({"volumeName": pv})),
        pod("user").mount("heir"),
    ]);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
fn a_burst_never_overcommits_a_store_and_a_pods_claims_land_together_or_wait_together() {
    let t = Scenario::alone("burst");
    // Each node's small store has 256Mi, so it takes one of these pods and has room left for half of another.
    let pair = |n: u32| {
        let (a, b) = (format!("a{n}"), format!("b{n}"));
        [
            claim(&a, "berth-small", "80Mi"),
            claim(&b, "berth-small", "80Mi"),
            pod(&format!("p{n}")).mount(&a).mount(&b),
        ]
    };
    t.apply((0..5).flat_map(pair));
    let running = t.all_ready("pods --field-selector status.phase=Running", 2);
    assert_ne!(node_of(&running[0]), node_of(&running[1]));
    throughout(4, "only two pods have volumes", || {
        require(t.stored().len() == 4, json!(t.stored()))
    });
    let waiting = name_of(&t.list("pods --field-selector status.phase=Pending")[0]);
    t.waits(&format!("pvc/a{}", &waiting[1..]), "NoRoom", "64Mi too little room");
    let shown = release::system()
        .list("csistoragecapacities")
        .into_iter()
        .filter(|it| it["storageClassName"] == "berth-small");
    assert_eq!(
        shown.map(|it| text(&it["capacity"])).collect::<Vec<_>>(),
        ["96Mi", "96Mi"]
    );

    let n = &name_of(&running[0])[1..];
    t.delete(&format!("pod/p{n} pvc/a{n} pvc/b{n}"));
    t.berth("purge --yes").ok();
    t.all_ready("pods --field-selector status.phase=Running", 2);
}

#[test]
#[ignore = "`make soak` runs it"]
fn namespaces_that_race_for_a_stores_last_room_never_overcommit_it() {
    let t = Scenario::alone("race");
    let (tenants, small) = (
        ["a", "b", "c", "d"].map(|name| t.another_namespace(name)),
        json!({"storeClass": "small"}),
    );
    // They all become placeable in one moment, when the store opens.
    let stores = t.list("stores");
    let store = stores
        .iter()
        .find(|it| it["status"]["class"] == "small" && it["status"]["node"] == "node1")
        .unwrap();
    let open = t.patching(
        &format!("store/{}", name_of(store)),
        json!({"spec": {"cordoned": false}}),
    );
    t.afterwards(move || drop(open.ok()));
    berth("cordon --yes").arg(name_of(store)).ok();
    for tenant in &tenants {
        tenant.apply(
            [volume("data", "100Mi"), reservation("db", json!({"storage": "100Mi"}))]
                .map(|it| it.on("node1").spec(small.clone())),
        );
        tenant.apply([volume("more", "100Mi").on("node1").spec(small.clone())]);
    }
    tenants
        .iter()
        .for_each(|tenant| drop(tenant.reason("bpv/more", "StoreUnavailable", "is cordoned")));
    berth("uncordon --yes").arg(name_of(store)).ok();
    // The store has 256Mi.
    let two_have_room = || {
        let all: Vec<Value> = tenants.iter().flat_map(|tenant| tenant.list("bpv,rsv")).collect();
        let count = |reason: &str| {
            all.iter()
                .filter(|it| condition(it, "Ready")["reason"] == reason)
                .count()
        };
        require(count("Bound") + count("Held") == 2 && count("NoRoom") == 10, json!(all))
    };
    eventually("two of the twelve have room", two_have_room);
    throughout(2, "no other gets any", two_have_room);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_pod_that_uses_a_reservation_draws_its_claims_from_it() {
    let t = Scenario::shared("draw");
    t.apply([reservation("db", json!({"cpu": "20m", "storage": "48Mi"}))]);
    t.apply([stateful_set_with_claims(
        &pod("db").label(RESERVATION, "db"),
        1,
        "berth",
        "32Mi",
    )]);
    t.running("db-0");
    t.has("rsv/db", "/status/used/storage", "32Mi");
    let size = |size: &str| json!({"spec": {"resources": {"requests": {"storage": size}}}});
    t.patch("pvc/data-db-0", size("64Mi"));
    t.waits("pvc/data-db-0", "ReservationFull", "16Mi too little");
    t.patch("pvc/data-db-0", size("48Mi"));
    t.has("pvc/data-db-0", "/status/capacity/storage", "48Mi");
    t.patching("pvc/data-db-0", size("16Mi")).refused("can not be less");
    let old = t.running("db-0");
    t.start_deleting("pod/db-0");
    t.successor(&old);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_claim_that_cannot_be_served_gets_an_event_with_the_cause_and_no_volume() {
    let t = Scenario::shared("unservable");
    let (typo, option) = (format!("{}-typo", t.name), format!("{}-option", t.name));
    t.apply_global(storage_class(&typo, json!({"keepfor": "1h"})));
    t.apply_global(storage_class(&option, json!({})).with(json!({"mountOptions": ["bind"]})));
    let context = format!("{}-context", t.name);
    t.apply_global(storage_class(&context, json!({})).with(json!({"mountOptions": ["context=u:r:t:s0"]})));
    let cases = [
        (claim("context", &context, "16Mi"), "one seLinuxOptions.level"),
        (claim("typo", &typo, "16Mi"), "unknown parameter \"keepfor\""),
        (claim("option", &option, "16Mi"), "unknown option \"bind\""),
        (
            claim("block", "berth", "16Mi").spec(json!({"volumeMode": "Block"})),
            "Block needs a StorageClass with backend: Image",
        ),
        (
            claim("unsure", "berth", "16Mi").annotation("berth.dev/exclusive", "maybe"),
            "berth.dev/exclusive",
        ),
        (
            claim("stray", "berth", "16Mi").spec(json!({"selector": {"matchLabels": {"berth.dev/owner": "nobody"}}})),
            "spec.selector",
        ),
        (
            claim("clone", "berth", "16Mi").spec(
                json!({"dataSourceRef": {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeGroup", "name": "any"}}),
            ),
            "spec.dataSource",
        ),
    ];
    t.apply(
        cases
            .iter()
            .map(|(claim, _)| claim.clone())
            .chain([pod("user").mount("typo")]),
    );
    cases
        .iter()
        .for_each(|(claim, cause)| t.event(&name_of(claim), "InvalidSpec", cause));
    assert!(t.stored().is_empty());
}

#[test]
fn a_directory_past_its_size_is_told_measured_and_counted_and_grows_in_use() {
    let t = Scenario::shared("usage");
    t.apply([
        reservation("db", json!({"storage": "64Mi"})),
        volume("data", "16Mi").spec(json!({"reservation": "db"})),
        pod("user").mount("data"),
    ]);
    let user = t.running("user");
    t.sh(
        "user",
        "dd if=/dev/urandom of=/data/file bs=1M count=40 conv=fsync; touch /data/a /data/b",
    );
    let id = id_of(&t.until("bpv/data", "is OverSize", |it| {
        is_ready(it) && condition(it, "OverSize")["status"] == "True"
    }));
    // The first figure may be from the middle of the write.
    t.until(&format!("storedvolume/{id}"), "is counted whole", |it| {
        let counted = text(&it["status"]["disk"]["overSize"]);
        counted.trim_end_matches("Mi").parse().is_ok_and(|size: u32| size >= 40)
    });
    t.apply([volume("next", "32Mi").spec(json!({"reservation": "db"}))]);
    t.reason("bpv/next", "ReservationFull", "");
    let has = |page: String, lines: [String; 2]| require(lines.iter().all(|line| page.contains(line)), &page);
    let tags = format!("{{volume_id=\"{id}\",namespace=\"{}\",name=\"data\"}}", t.name);
    let agent = release::agent(&node_of(&user));
    eventually("Berth has measured it", || {
        has(
            release::metrics(&agent),
            [format!("used_bytes{tags} 419"), format!("used_inodes{tags} 3\n")],
        )
    });

    t.patch("bpv/data", json!({"spec": {"size": "1Gi"}}));
    t.reason("bpv/data", "ReservationFull", "it stays at 16Mi and cannot grow to 1Gi");
    t.patch("bpv/data", json!({"spec": {"size": "48Mi"}}));
    t.until("bpv/data", "has grown", |it| {
        is_ready(it) && it["status"]["size"] == "48Mi" && condition(it, "OverSize").is_null()
    });
    t.has("pvc/data", "/status/capacity/storage", "48Mi");
    let tags = format!("{{namespace=\"{}\",persistentvolumeclaim=\"data\"}}", t.name);
    let kubelet = || {
        kubectl("get --raw")
            .arg(format!("/api/v1/nodes/{}/proxy/metrics", node_of(&user)))
            .ok()
    };
    eventually("the kubelet has", || {
        has(
            kubelet(),
            [format!("used_bytes{tags} 4.19"), format!("inodes_used{tags} 3\n")],
        )
    });
    t.assert_undisturbed(&user);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_tiny_claim_for_an_image_is_rounded_up() {
    let t = Scenario::shared("tiny");
    t.apply([claim("tiny", "berth-image", "1Mi"), pod("user").mount("tiny")]);
    t.fill("user");
    assert_eq!(t.get("pvc/tiny")["status"]["capacity"]["storage"], "16Mi");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_claim_that_names_its_class_by_annotation_is_served() {
    let t = Scenario::shared("old-style");
    let old_style = claim("old-style", "", "16Mi").spec(json!({"storageClassName": null}));
    t.apply([
        old_style.annotation("volume.beta.kubernetes.io/storage-class", "berth"),
        pod("user").mount("old-style"),
    ]);
    t.fill("user");
}
