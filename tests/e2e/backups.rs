//! Objects that a backup tool exported, and puts back.

use crate::support::*;

/// An object as a backup tool restores it: with no status, and nothing that the API server gave it.
fn exported(object: &Value) -> Value {
    let meta = &object["metadata"];
    let kept = json!({"name": meta["name"], "labels": meta["labels"], "annotations": meta["annotations"]});
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": kept, "spec": object["spec"]})
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_restored_pod_is_not_held_to_the_store_that_it_was_pinned_to() {
    let t = Scenario::shared("old-pin");
    t.apply([
        reservation("db", json!({"cpu": "20m"})),
        pod("db").label(RESERVATION, "db"),
    ]);
    let pinned = t.running("db");
    let store = text(&t.get("rsv/db")["status"]["store"]);
    t.delete("pod/db");

    let saved = exported(&pinned).spec(json!({"nodeName": null, "priority": null}));
    let saved: Value = serde_json::from_str(&saved.to_string().replace(&store, "store-0123456789abcdef")).unwrap();
    let mut unlabelled = saved.clone().with(json!({"metadata": {"name": "unlabelled"}}));
    unlabelled["metadata"]["labels"] = json!({});
    t.send("create", [saved, unlabelled]).ok();
    t.all_ready("pods", 2);
}

#[test]
fn stores_and_stored_volumes_without_their_status_can_be_restored_and_the_disks_fill_it_in() {
    let t = Scenario::alone("statusless");
    let disk = Disk::new(&t, "64M");
    let store = format!("store/{}", disk.start(1));
    t.apply([
        volume("data", "16Mi").spec(json!({"storeClass": "bay"})),
        pod("user").mount("data"),
    ]);
    let sum = t.fill("user");
    let data = format!("storedvolume/{}", id_of(&t.reason("bpv/data", "Bound", "")));
    t.delete("pod/user");
    let saved = [
        exported(&t.get(&store)).spec(json!({"cordoned": true})),
        exported(&t.get(&data)),
    ];
    eject(1);
    t.reason(&store, "StoreUnavailable", "");
    t.delete(&format!("{store} {data}"));

    t.send("create", saved).ok();
    t.reason("bpv/data", "StoreUnavailable", "restored from a backup");
    disk.insert(1);
    t.reason(&store, "Cordoned", "");
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}
