//! What is wrong shows where people look, and nothing shows that is not so.

use crate::support::*;

#[test]
fn why_on_a_running_pod_tells_of_its_dead_disk() {
    let t = Scenario::alone("dead-disk");
    let disk = Disk::new(&t, "64M");
    disk.start(1);
    t.apply([claim("data", "berth-bay", "16Mi"), pod("user").mount("data")]);
    t.running("user");
    eject(1);
    t.waits("pvc/data", "StoreUnavailable", "");
    let answer = t.berth("why user").ok();
    assert!(
        answer.contains("pvc/data: StoreUnavailable") && !answer.contains("Nothing here"),
        "{answer}"
    );
}

#[test]
fn a_full_image_shows_on_its_volume_in_why_and_in_a_metric() {
    let t = Scenario::shared("full-image");
    t.apply([
        volume("data", "16Mi").spec(json!({"backend": "Image"})),
        pod("user").mount("data"),
    ]);
    t.running("user");
    t.exec("user", "cat /dev/zero >/data/flood").refused("No space left");
    let id = id_of(&t.until("bpv/data", "is full", |it| {
        condition(it, "VolumeFull")["status"] == "True"
    }));
    t.warning("data", "VolumeFull", "grow it");
    assert_says(&t.berth("why user").ok(), "bpv/data: VolumeFull");
    assert_says(
        &release::metrics(&release::leader()),
        &format!("berth_volume_full{{volume_id=\"{id}\""),
    );
    t.sh("user", "rm /data/flood; sync /data");
    t.until("bpv/data", "has room", |it| condition(it, "VolumeFull").is_null());
}

#[test]
fn a_claim_shows_its_new_capacity_only_when_its_pods_can_use_it() {
    let t = Scenario::shared("capacity");
    t.apply([claim("data", "berth-image", "16Mi"), pod("user").mount("data")]);
    t.running("user");
    t.patch(
        "pvc/data",
        json!({"spec": {"resources": {"requests": {"storage": "64Mi"}}}}),
    );
    if !cluster::can_resize_in_use() {
        t.waits("pvc/data", "GrowthPending", "");
        t.stays(2, "pvc/data", "has its old capacity", |it| {
            it["status"]["capacity"]["storage"] == "16Mi"
        });
        t.delete("pod/user");
        t.apply([pod("user").mount("data")]);
    }
    t.has("pvc/data", "/status/capacity/storage", "64Mi");
    t.running("user");
    t.sh("user", "dd if=/dev/zero of=/data/file bs=1M count=40");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_reservation_is_short_while_a_neighbour_has_its_storage() {
    let t = Scenario::alone("neighbour");
    let small = json!({"storeClass": "small"});
    t.apply([reservation("db", json!({"storage": "200Mi"}))
        .on("node1")
        .spec(small.clone())]);
    t.reason("rsv/db", "Held", "");
    let other = t.another_namespace("greedy");
    other.apply([
        volume("data", "16Mi").on("node1").spec(small),
        pod("user").mount("data"),
    ]);
    other.running("user");
    other.sh("user", "dd if=/dev/zero of=/data/file bs=1M count=120 conv=fsync");
    t.reason("rsv/db", "Short", "less room than is promised");
    other.sh("user", "rm /data/file");
    t.reason("rsv/db", "Held", "");
}

#[test]
fn a_mistyped_or_misplaced_label_or_annotation_gets_a_warning_with_the_nearest_name() {
    let t = Scenario::shared("typo");
    let said = |object: Value| t.send("create --dry-run=server", [object]).printed();
    for (object, advice) in [
        (
            pod("p").label("berth.dev/teir", "reserved"),
            "did you mean berth.dev/tier?",
        ),
        (
            deployment(&pod("p").label("berth.io/tier", "reserved"), 1),
            "did you mean berth.dev/tier?",
        ),
        (
            claim("c", "berth", "1Gi").annotation("berth.dev/onRecreate", "Restore"),
            "mean berth.dev/on-recreate?",
        ),
        (pod("p").annotation(TIER, "reserved"), "it is a label of a pod"),
    ] {
        let answer = said(object);
        assert!(
            answer.contains("Warning:") && answer.contains(advice) && answer.contains("created"),
            "{answer}"
        );
    }
    let right = said(stateful_set(
        &pod("p").reserved().annotation("berth.dev/fallback-after", "1m"),
        1,
    ));
    assert!(!right.contains("Warning"), "{right}");
}

#[test]
fn an_absurd_size_is_told_in_units_that_people_read() {
    let t = Scenario::shared("absurd");
    t.apply([claim("data", "berth-immediate", "7Ei")]);
    t.waits("pvc/data", "NoRoom", "has 7Ei too little room");
}

#[test]
fn the_record_of_lost_data_goes_when_its_delay_after_the_deletion_is_over() {
    let t = Scenario::shared("lost");
    t.apply([volume("data", "16Mi").on("node1").spec(json!({"keepFor": "0s"}))]);
    let id = id_of(&t.reason("bpv/data", "Bound", ""));
    std::fs::remove_dir_all(cluster::volume_dir("node1", &id)).unwrap();
    t.reason("bpv/data", "Lost", "");
    t.delete("bpv/data");
    t.gone(&format!("storedvolume/{id}"));
}

#[test]
fn somebody_elses_webhook_that_fails_is_named_as_the_cause() {
    let t = Scenario::shared("webhook");
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["persistentvolumeclaims"]});
    let hook = json!({
        "name": "broken.berth.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"namespace": t.name, "name": "missing"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.name}},
    });
    let hooks = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        &t.name,
    );
    t.apply_global(hooks.with(json!({"webhooks": [hook]})));
    eventually("the webhook is in force", || {
        let answer = t
            .send("create --dry-run=server", [claim("probe", "berth", "1Mi")])
            .printed();
        require(answer.contains("broken.berth.test"), answer)
    });
    t.apply([volume("data", "16Mi").on("node1")]);
    t.reason("bpv/data", "Rejected", "broken.berth.test");
    t.warning("data", "Rejected", "broken.berth.test");
    t.delete(&format!("validatingwebhookconfiguration/{}", t.name));
    t.reason("bpv/data", "Bound", "");
}

#[test]
fn an_erasure_that_cannot_finish_says_why_to_those_who_wait_for_its_room() {
    let t = Scenario::shared("unerasable");
    let carved = |name: &str| volume(name, "16Mi").spec(json!({"reservation": "disk", "keepFor": "0s"}));
    t.apply([
        reservation("disk", json!({"storage": "16Mi"})).on("node1"),
        carved("old"),
    ]);
    let id = id_of(&t.reason("bpv/old", "Bound", ""));
    cluster::on(
        1,
        &format!("cd /var/lib/berth/volumes/{id}/data; mkdir held; mount -t tmpfs none held"),
    )
    .ok();
    let unmount = cluster::on(1, &format!("umount /var/lib/berth/*/{id}/data/held"));
    t.afterwards(move || drop(unmount.printed()));
    t.delete("bpv/old");
    t.apply([carved("new")]);
    t.reason(
        "bpv/new",
        "ReservationFull",
        &format!("the erasure of {id} cannot finish"),
    );
    assert_says(&t.berth("volumes --released -o wide").ok(), "something is mounted on");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_new_tenants_reservation_does_not_count_the_data_of_an_earlier_namespace() {
    let t = Scenario::shared("new-tenant");
    let objects = |name: &str| {
        [
            reservation("db", json!({"storage": "16Mi"})),
            volume(name, "16Mi").spec(json!({"reservation": "db"})),
        ]
    };
    t.apply(objects("old"));
    t.reason("bpv/old", "Bound", "");
    t.recreate();
    t.apply(objects("new"));
    t.reason("bpv/new", "Bound", "");
    t.has("rsv/db", "/status/used/storage", "16Mi");
}

#[test]
fn healthy_claims_get_no_warning() {
    let t = Scenario::shared("quiet");
    t.apply((0..20).map(|n| claim(&format!("at-once-{n}"), "berth-immediate", "1Mi")));
    let pair = |name: String| [claim(&name, "berth", "1Mi"), pod(&name).mount(&name)];
    t.apply((0..4).flat_map(|n| pair(format!("waiting-{n}"))));
    t.until("pvc", "are all bound", |list| {
        items(&list["items"]).iter().all(|it| it["status"]["phase"] == "Bound")
    });
    let warnings = t.list("events --field-selector type=Warning,involvedObject.kind=PersistentVolumeClaim");
    assert_eq!(
        warnings.iter().map(|event| text(&event["message"])).collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn why_names_a_storage_class_that_does_not_exist() {
    let t = Scenario::shared("noclass");
    t.apply([claim("data", "berth-imediate", "16Mi")]);
    assert_says(&t.berth("why data").ok(), "there is no StorageClass berth-imediate");
}

#[test]
fn a_hint_is_spelled_as_the_command_was_and_says_when_it_needs_an_admin() {
    let t = Scenario::shared("hint");
    t.apply([claim("data", "berth", "16Mi"), pod("user").mount("data")]);
    t.running("user");
    t.start_deleting("pvc/data");
    t.kubectl("create role reader --verb=list --resource=pods,pvc,persistentvolumes.berth.dev,reservations")
        .ok();
    t.kubectl("create rolebinding reader --role=reader --user=tenant").ok();
    let mut config = kubectl("config view --raw --flatten").json();
    for user in config["users"].as_array_mut().unwrap() {
        user["user"]["as"] = json!("tenant");
    }
    let tenant = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&tenant, config.to_string()).unwrap();
    let plugin = || Run::new(env!("CARGO_BIN_EXE_kubectl-berth")).words(&format!("why data -n {}", t.name));

    assert_says(
        &plugin().ok(),
        &format!("Next: kubectl berth restore data -n {}", t.name),
    );
    let answer = eventually("the tenant may ask", || {
        plugin().arg("--kubeconfig").arg(tenant.path()).attempt()
    });
    assert_says(
        &answer,
        &format!(
            "Next: ask an admin to run kubectl berth restore data -n {} --kubeconfig",
            t.name
        ),
    );
}
