//! Machines, processes and the control plane fail, and no data is lost.

use crate::support::*;

#[test]
fn a_writer_and_its_place_survive_a_reboot_and_a_rename_and_a_deleted_volume_waits_for_its_node() {
    let t = Scenario::alone("reboot");
    let machine = release::follower_machine();
    let node = cluster::node(machine);
    let image = volume("image", "32Mi").spec(json!({"backend": "Image", "reservation": "db"}));
    let writer = pod("writer")
        .label(RESERVATION, "db")
        .cpu(50)
        .mount("image")
        .mount("plain")
        .script(WRITER);
    let plain = volume("plain", "16Mi").spec(json!({"reservation": "db"}));
    let idle = volume("idle", "16Mi").on(&node).spec(json!({"keepFor": "3s"}));
    t.apply([
        reservation("db", json!({"cpu": "100m", "storage": "64Mi"})).on(&node),
        image,
        plain,
        stateful_set(&writer, 1),
    ]);
    t.apply([idle.clone(), pod("once").mount("idle")]);
    let (sum, idle_sum) = (t.fill("writer-0"), t.fill("once"));
    t.delete("pod/once");
    let id = id_of(&t.get("bpv/idle"));
    t.sh("writer-0", "echo here >/data2/mark");

    let count = t.written_past("writer-0", 0);
    cluster::power_off(machine);
    cluster::boot(machine, &node);
    let count = t.written_past("writer-0", count);
    assert_eq!(t.checksum("writer-0"), sum);

    let before = t.running("writer-0");
    cluster::power_off(machine);
    t.delete("bpv/idle");
    t.reason("bpv/image", "StoreUnavailable", "not Ready");
    t.phase(&id, "Released");
    t.apply([idle]);
    t.phase(&id, "Live");
    let renamed = format!("renamed{machine}");
    cluster::boot(machine, &renamed);
    assert_eq!(node_of(&t.successor(&before)), renamed);
    t.written_past("writer-0", count);
    assert_eq!(t.checksum("writer-0"), sum);
    assert_eq!(t.sh("writer-0", "cat /data2/mark"), "here");
    assert_eq!(t.ready("rsv/db")["status"]["node"], renamed);
    kubectl("delete node").arg(&node).ok();
    t.apply([pod("once").mount("idle")]);
    assert_eq!(t.checksum("once"), idle_sum);
}

#[test]
fn a_partition_with_a_force_deleted_pod_and_a_deleted_volume_erases_nothing_under_the_writer() {
    let t = Scenario::alone("partition");
    let machine = release::follower_machine();
    let data = volume("data", "16Mi")
        .on(&cluster::node(machine))
        .spec(json!({"keepFor": "5s"}));
    t.apply([data.clone(), pod("old").mount("data").script(WRITER)]);
    let (sum, count) = (t.fill("old"), t.written_past("old", 0));
    let id = id_of(&t.reason("bpv/data", "Bound", ""));
    cluster::command(&format!("cut {machine}")).ok();
    t.delete("pod/old --force");
    t.delete("bpv/data");
    t.stays(8, &format!("storedvolume/{id}"), "has no deadline", |it| {
        it["status"]["eraseAt"].is_null()
    });
    t.apply([data, pod("new").mount("data").script(WRITER)]);
    t.phase(&id, "Live");
    cluster::command(&format!("heal {machine}")).ok();
    let count = t.written_past("new", count);
    t.written_past("new", count);
    assert_eq!(t.checksum("new"), sum);
}

#[test]
#[ignore = "`make soak` runs it"]
fn killing_the_agent_and_the_controller_during_create_restore_and_erase_loses_and_leaks_nothing() {
    let t = Scenario::alone("kill");
    let names: Vec<String> = (0..12).map(|n| format!("v{n}")).collect();
    let volumes = |keep: &str| {
        let spec =
            |n: usize| json!({"keepFor": keep, "backend": if n.is_multiple_of(2) { "Image" } else { "Directory" }});
        names
            .iter()
            .enumerate()
            .map(|(n, name)| volume(name, "16Mi").on("node1").spec(spec(n)))
            .collect::<Vec<_>>()
    };
    let killing = |action: &(dyn Fn(&Namespace) + Sync)| {
        let (namespace, agent, leader) = (&*t, release::agent("node1"), release::leader());
        std::thread::scope(|scope| {
            scope.spawn(|| action(namespace));
            std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(150..450)));
            scope.spawn(|| release::kill(&agent));
            release::kill(&leader);
        });
        // The kubelet restarts a container at once only the first time, so each is replaced once it is back.
        for pod in [agent, leader] {
            let pod = format!("pod/{}", name_of(&pod));
            release::system().until(&pod, "has restarted", |it| {
                is_ready(it) && it["status"]["containerStatuses"][0]["restartCount"] != 0
            });
            release::system().start_deleting(&pod);
        }
        release::wait_until_serving();
    };
    release::system().delete("pods -l app.kubernetes.io/name=berth");
    release::wait_until_serving();
    killing(&|t| t.apply(volumes("1h")));
    let ids: Vec<String> = names
        .iter()
        .map(|name| id_of(&t.reason(&format!("bpv/{name}"), "Bound", "")))
        .collect();
    t.apply([pod("a").mount("v0"), pod("b").mount("v1")]);
    let sums = [t.fill("a"), t.fill("b")];
    t.delete("pods,bpv --all");

    killing(&|t| t.apply(volumes("0s")));
    t.apply([pod("a").mount("v0"), pod("b").mount("v1")]);
    assert_eq!([t.checksum("a"), t.checksum("b")], sums);
    assert_eq!(
        names
            .iter()
            .map(|name| id_of(&t.reason(&format!("bpv/{name}"), "Bound", "")))
            .collect::<Vec<_>>(),
        ids
    );
    assert_eq!(t.stored().len(), names.len());
    t.delete("pods --all");

    killing(&|t| t.start_deleting("bpv --all"));
    for id in &ids {
        cluster::wait_until_erased(id);
        assert_eq!(cluster::attachments(1, id), "");
    }
}

#[test]
fn the_api_server_going_away_and_etcd_going_back_erase_nothing() {
    let t = Scenario::alone("rewind");
    let data = |keep: &str| volume("data", "16Mi").on("node1").spec(json!({"keepFor": keep}));
    t.apply([
        data("1h"),
        pod("writer").mount("data"),
        volume("busy", "16Mi"),
        pod("busy").mount("busy").script(WRITER),
    ]);
    let (id, count) = (id_of(&t.reason("bpv/data", "Bound", "")), t.written_past("busy", 0));
    t.fill("writer");
    t.delete("pod/writer bpv/data");
    let object = format!("storedvolume/{id}");
    t.until(&object, "has a deadline", |it| it["status"]["eraseAt"].is_string());

    // The snapshot has an order to erase that was never carried out: the agent is away, and the order is withdrawn.
    let agents = |selector: Value| {
        release::system().patch(
            "daemonset/berth-agent",
            json!({"spec": {"template": {"spec": {"nodeSelector": {"away": selector}}}}}),
        )
    };
    agents(json!("true"));
    release::system().gone(&release::pods_query("agent"));
    t.patch(&object, json!({"status": {"phase": "Erasing", "purge": true}}));
    let snapshot = cluster::dir().join("run/snapshot.db");
    cluster::command("snapshot").arg(&snapshot).ok();
    t.patch(&object, json!({"status": {"phase": "Released", "purge": null}}));
    agents(Value::Null);
    release::wait_until_serving();
    t.apply([
        data("1h"),
        pod("writer").mount("data"),
        volume("later", "16Mi").on("node2"),
        pod("later").mount("later"),
    ]);
    let sums = [t.fill("writer"), t.fill("later")];
    t.delete("pod/writer pod/later");

    cluster::command("api-stop").ok();
    throughout(5, "the data stays", || require(cluster::has_on_disk(&id), ""));
    cluster::command("rewind").arg(&snapshot).ok();
    eventually("the API server is back", || t.find(&object));
    agents(Value::Null);
    t.phase(&id, "Orphaned");
    t.apply([data("1h"), pod("writer").mount("data")]);
    release::wait_until_serving();
    t.apply([volume("later", "16Mi").on("node2"), pod("later").mount("later")]);
    assert_eq!([t.checksum("writer"), t.checksum("later")], sums);
    t.written_past("busy", count);
}

#[test]
fn deleting_the_crds_orphans_data_with_no_deadline_and_a_new_installation_waits_for_the_disks() {
    let t = Scenario::alone("crds");
    let manifests = ["data", "unclaimed"].map(|name| volume(name, "16Mi").on("node2").spec(json!({"keepFor": "0s"})));
    t.apply(manifests.clone());
    t.apply([pod("user").mount("data")]);
    let (sum, unclaimed) = (t.fill("user"), id_of(&t.reason("bpv/unclaimed", "Bound", "")));
    t.delete("pod/user");
    kubectl("delete -f crds --timeout=90s").ok();
    t.gone("pvc");

    // There is room for one agent only, so the new installation does not hear of every disk.
    release::system().delete("daemonset/berth-agent --cascade=foreground");
    let three_pods = json!({"spec": {"hard": {"pods": "3"}}});
    release::system().apply([object("v1", "ResourceQuota", "hold").with(three_pods)]);
    t.afterwards(|| {
        drop(
            release::system()
                .kubectl("delete resourcequota hold --ignore-not-found")
                .ok(),
        )
    });
    release::system().has("resourcequota/hold", "/status/hard/pods", "3");
    release::installing("helm", json!({})).ok();
    eventually("the CRDs are served", || {
        t.send("apply", [volume("new", "16Mi").on("node1")]).attempt()
    });
    t.reason("bpv/new", "WaitingForAgents", "every node's agent");
    t.apply([manifests[0].clone(), pod("user").mount("data")]);
    release::system().delete("resourcequota/hold");
    assert_eq!(t.checksum("user"), sum);
    t.reason("bpv/new", "Bound", "");
    let kept = |it: &Value| {
        it["status"]["phase"] == "Orphaned" && text(&it["status"]["keptBecause"]).contains("another installation")
    };
    t.until(&format!("storedvolume/{unclaimed}"), "has no deadline", kept);
    t.stays(
        release::ORPHANS_KEEP_FOR + 1,
        &format!("storedvolume/{unclaimed}"),
        "has no deadline",
        kept,
    );
    berth("restore --all --yes").ok();
    assert_eq!(id_of(&t.reason("bpv/unclaimed", "Bound", "")), unclaimed);
}
