//! What someone can do who may only edit one namespace, and what their quotas keep them from.

use crate::support::*;

fn released(t: &Namespace, name: &str) -> String {
    t.apply([volume(name, "16Mi").on("node1")]);
    let id = id_of(&t.ready(&format!("bpv/{name}")));
    t.delete(&format!("bpv/{name}"));
    t.has(&format!("releasedvolume/{id}"), "/status/phase", "Released");
    id
}

#[test]
fn an_editor_lists_restores_and_purges_the_namespaces_own_data() {
    let t = Scenario::shared("editor");
    let as_editor = t.editor();
    t.apply([stateful_set_with_claims(&pod("db"), 1, "berth", "16Mi")]);
    let (sum, id) = (t.fill("db-0"), t.claim_id("data-db-0"));
    t.start_deleting("pvc/data-db-0 pod/db-0");
    t.has(&format!("releasedvolume/{id}"), "/status/phase", "Released");
    t.until(&format!("releasedvolume/{id}"), "knows of the new data", |it| {
        items(&it["status"]["storedVolumes"]).len() == 2
    });
    t.assert_empty("db-0");
    let empty = t.claim_id("data-db-0");
    assert_says(&as_editor("volumes --released").ok(), &id);
    assert_says(&as_editor("why db-0").ok(), "Older data of data-db-0 exists");

    as_editor("restore data-db-0 --yes").ok();
    t.running("db-0");
    assert_eq!(t.checksum("db-0"), sum);
    as_editor(&format!("purge {id} --yes")).attempt().unwrap_err();
    t.has(&format!("releasedvolume/{empty}"), "/status/phase", "Released");
    as_editor(&format!("purge {empty} --yes")).ok();
    assert!(!cluster::has_on_disk(&empty) && cluster::has_on_disk(&id));

    let other = released(&t, "other");
    as_editor("restore other --as again --yes").ok();
    assert_eq!(id_of(&t.ready("bpv/again")), other);
    t.gone("releasedvolumes");
}

#[test]
fn an_editor_reaches_no_data_of_another_namespace_or_of_an_earlier_one() {
    let t = Scenario::shared("outsider");
    let neighbour = t.another_namespace("neighbour");
    let (earlier, theirs) = (released(&t, "data"), released(&neighbour, "data"));
    let copy = neighbour.get(&format!("releasedvolume/{theirs}"));
    t.recreate();
    let as_editor = t.editor();
    assert_says(&as_editor("volumes --released").printed(), "No released data");
    for id in [&earlier, &theirs] {
        for command in ["restore", "purge"] {
            as_editor(&format!("{command} {id} --yes")).refused("there is no data");
        }
    }
    as_editor("volumes --released -A").refused("only an admin");
    berth(&format!("purge data --yes --as {} -n {}", t.name, neighbour.name)).refused("you lack a right");

    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(10);
    let request = json!({"action": "Purge", "release": copy["status"]["release"], "until": until});
    t.apply([object("berth.dev/v1", "ReleasedVolume", &theirs).spec(json!({"request": request}))]);
    t.gone("releasedvolumes");
    t.phase(&theirs, "Released");
}

#[test]
fn a_class_quota_holds_by_every_route_and_usage_shows_what_takes_it() {
    let t = Scenario::shared("budget");
    let as_editor = t.editor();
    let small = |name: &str| volume(name, "8Mi").spec(json!({"storeClass": "small"})).on("node2");
    t.apply([
        small("data"),
        pod("app").mount("data"),
        reservation("idle", json!({"cpu": "30m"})),
    ]);
    t.running("app");
    t.sh("app", "head -c 3200000 /dev/urandom >/data/file");
    let key = "berth-small.storageclass.storage.k8s.io/requests.storage";
    let hard =
        json!({key: "0", "berth-image.storageclass.storage.k8s.io/requests.storage": "0", "requests.storage": "1Gi"});
    t.apply([resource_quota("team", hard)]);
    t.has("resourcequota/team", "/status/hard/requests.storage", "1Gi");
    t.apply([
        small("more"),
        volume("image", "16Mi").spec(json!({"backend": "Image"})).on("node2"),
        reservation("db", json!({"storage": "8Mi"})).spec(json!({"storeClass": "small"})),
        snapshot("copy", &["data"]),
    ]);
    for object in ["bpv/more", "rsv/db", "bsnap/copy"] {
        t.reason(object, "QuotaExceeded", key);
    }
    t.reason("bpv/image", "QuotaExceeded", "berth-image");
    t.ready("bpv/data");

    t.until("pvc/data", "tells what is written", |it| {
        it["metadata"]["annotations"]["berth.dev/written"] == "3Mi"
    });
    let storage = json!({"promised": 8 << 20, "written": 3 << 20, "released": 0, "snapshots": 0});
    for usage in [t.berth("usage").json(), as_editor("usage").json()] {
        let usage = &usage["namespaces"][0];
        assert_eq!(usage["storage"], storage);
        assert_eq!(
            usage["resources"]["cpu"],
            json!({"held": 30, "used": 0, "idle": 30, "lent": 0})
        );
        assert!(usage["idleSince"].is_string());
    }
    assert_says(&berth("usage -A").ok(), "`kubectl describe quota` shows less");
    let page = release::metrics(&release::leader());
    assert_says(
        &page,
        &format!(
            "berth_namespace_cpu_millicores{{namespace=\"{}\",state=\"idle\"}} 30\n",
            t.name
        ),
    );
    assert_says(
        &page,
        &format!(
            "berth_namespace_storage_bytes{{namespace=\"{}\",state=\"written\"}} {}\n",
            t.name,
            3 << 20
        ),
    );
}

#[test]
fn an_admin_turns_purging_off_and_caps_new_delays() {
    let t = Scenario::alone("limits");
    let as_editor = t.editor();
    let kept = |name: &str, delay: &str| volume(name, "16Mi").on("node1").spec(json!({"keepFor": delay}));
    t.apply([volume("declared", "16Mi")]);
    t.has("pvc/declared", "/status/phase", "Pending");
    t.kubectl("annotate pvc declared berth.dev/keep-for=1m")
        .refused("set spec.keepFor on that");
    let annotated = |delay: &str| claim("claim", "berth-immediate", "16Mi").annotation("berth.dev/keep-for", delay);
    t.apply([kept("old", "30d"), annotated("90m")]);
    t.send("apply", [annotated("3 days")]).refused("must be a duration");
    let (old, of_claim) = (id_of(&t.ready("bpv/old")), t.claim_id("claim"));
    release::install(json!({"volumes": {"tenantsMayPurge": false, "maxKeepFor": "1d"}}));

    t.send("apply", [kept("long", "25h")]).refused("at most 1d");
    t.send("apply", [annotated("Forever")]).refused("at most 1d");
    t.apply([
        kept("old", "30d").spec(json!({"size": "17Mi"})),
        volume("new", "16Mi").on("node1"),
    ]);
    let new = id_of(&t.ready("bpv/new"));
    t.warning("new", "DelayCapped", "kept for 1d and not 3d");
    t.delete("bpv/old bpv/new pvc/claim");
    for (id, delay) in [(&old, "30d"), (&new, "1d"), (&of_claim, "1h30m")] {
        assert_eq!(t.phase(id, "Released")["spec"]["keepFor"], delay);
    }
    t.has(&format!("releasedvolume/{new}"), "/status/phase", "Released");
    as_editor("purge new --yes").refused("this cluster has turned that off");
    as_editor("restore old --yes").ok();
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_claim_on_a_class_of_another_name_does_not_get_round_a_class_quota() {
    let t = Scenario::shared("detour");
    let key = "berth-small.storageclass.storage.k8s.io/requests.storage";
    let allow = |size: &str| t.apply([resource_quota("team", json!({key: size}))]);
    allow("7Mi");
    t.until("resourcequota/team", "is counted", |it| {
        it["status"]["used"][key] == "0"
    });
    let class = storage_class(&t.name, json!({"storeClass": "small"}));
    t.apply_global(class.with(json!({"volumeBindingMode": "Immediate"})));
    t.apply([claim("data", &t.name, "8Mi")]);
    t.waits("pvc/data", "QuotaExceeded", key);
    assert!(t.stored().is_empty());
    allow("8Mi");
    t.has("pvc/data", "/status/phase", "Bound");
}

#[test]
#[ignore = "`make soak` runs it"]
fn usage_tells_used_room_from_idle_and_live_data_from_released_data_and_snapshots() {
    let t = Scenario::shared("figures");
    let as_editor = t.editor();
    let requests = json!({"resources": {"requests": {"memory": "10Mi"}}});
    t.apply([
        resource_quota("team", json!({"requests.storage": "1Gi"})),
        reservation("db", json!({"memory": "64Mi"})),
        volume("data", "32Mi"),
        pod("app").label(RESERVATION, "db").container(requests).mount("data"),
    ]);
    t.running("app");
    t.sh("app", "head -c 3200000 /dev/urandom >/data/file");
    released(&t, "old");
    t.apply([snapshot("copy", &["data"])]);
    t.ready("bsnap/copy");

    let usage = t.berth("usage").json()["namespaces"][0].clone();
    assert_eq!(
        usage["resources"]["memory"],
        json!({"held": 64 << 20, "used": 10 << 20, "idle": 54 << 20, "lent": 0})
    );
    let mebibytes =
        |usage: &Value| ["promised", "released", "snapshots"].map(|it| usage["storage"][it].as_u64().unwrap() >> 20);
    assert_eq!(mebibytes(&usage), [32, 16, 3]);
    // An editor sees only the Snapshot's own figure, which is rounded up.
    assert_eq!(mebibytes(&as_editor("usage").json()["namespaces"][0]), [32, 16, 4]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_commands_reach_the_cluster_as_the_user_that_kubectls_flags_name() {
    let t = Scenario::shared("flags");
    let id = released(&t, "data");
    t.kubectl("create serviceaccount robot").ok();
    t.kubectl("create rolebinding edit --clusterrole edit --group team --serviceaccount")
        .arg(format!("{}:robot", t.name))
        .ok();
    let list = |flags: &str| t.berth("volumes --released").words(flags);
    let listed = eventually("the role is in force", || list("--as alice --as-group team").attempt());
    assert_says(&listed, &id);
    list("--as alice").refused("you lack a right");

    let server = kubectl("config view --minify -o jsonpath={..server}").ok();
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&authority, text(&t.get("configmap/kube-root-ca.crt")["data"]["ca.crt"])).unwrap();
    let direct = |token: &str| list(&format!("--kubeconfig /dev/null --server {server} --token {token}"));
    let token = t.kubectl("create token robot").ok();
    let trusting = direct(&token).arg("--certificate-authority").arg(authority.path());
    assert_says(&trusting.ok(), &id);
    assert_says(&direct(&token).arg("--insecure-skip-tls-verify").ok(), &id);
    direct(&token).refused("certificate");
    direct("wrong")
        .arg("--insecure-skip-tls-verify")
        .refused("Unauthorized");
}
