//! A shared volume is read from another namespace.

use crate::support::moves::{move_of, to_node};
use crate::support::*;

fn view(of: &Namespace, name: &str) -> Value {
    object("berth.dev/v1", "PersistentVolume", "model").spec(json!({"viewOf": {"namespace": of.name, "name": name}}))
}

fn shared_with(guest: &Namespace) -> Value {
    volume("data", "16Mi").spec(json!({"shared": true, "readableFrom": [guest.name]}))
}

#[test]
fn a_view_is_read_only_whatever_the_pod_asks_and_its_readers_hold_the_deletion_back() {
    let t = Scenario::shared("view");
    let guest = t.another_namespace("guest");
    let root = json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}});
    // The webhook cannot know yet that this pod's claim is a view.
    guest.apply([pod("early").mount("model").container(root)]);
    guest.apply([view(&t, "data")]);
    guest.reason("bpv/model", "NotShared", "does not exist, or is not shared");
    t.apply([shared_with(&guest), pod("writer").mount("data")]);
    let sum = t.fill("writer");
    guest.ready("bpv/model");
    guest.apply([pod("reader")
        .mount("model")
        .spec(json!({"securityContext": {"fsGroup": 7}}))]);
    assert_eq!(
        guest.running("reader")["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"],
        true
    );
    for reader in ["early", "reader"] {
        assert_eq!(guest.checksum(reader), sum);
        guest.exec(reader, "touch /data/mine").refused("Read-only file system");
    }
    guest
        .exec("early", "mount -o remount,bind,rw /data")
        .refused("permission denied");
    let readers = ["early", "reader"].map(|pod| format!("{}/{pod}", guest.name));
    t.has(
        "bpv/data",
        "/status/consumers",
        json!(["writer", readers[0], readers[1]]),
    );
    assert_eq!(guest.berth("usage").json()["namespaces"][0]["storage"]["promised"], 0);

    t.patch("bpv/data", json!({"spec": {"readableFrom": null}}));
    guest.reason("bpv/model", "NotShared", "");
    guest.apply([pod("late").mount("model")]);
    guest.warning("late", "FailedMount", "is not shared with this namespace");
    t.delete("pod/writer");
    t.start_deleting("bpv/data");
    let id = id_of(&t.reason("bpv/data", "InUse", &readers[1]));
    assert_eq!(guest.checksum("reader"), sum);
    for command in ["why bpv/data", "restore data --dry-run"] {
        assert_says(&t.berth(command).printed(), &readers[1]);
    }
    guest.delete("pod/early pod/reader");
    t.phase(&id, "Released");
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_view_follows_a_move_and_its_deletion_touches_no_data() {
    let t = Scenario::shared("viewmove");
    let guest = t.another_namespace("guest");
    t.apply([
        shared_with(&guest).on("node1").spec(json!({"backend": "Image"})),
        stateful_set(&pod("writer").mount("data"), 1),
    ]);
    let sum = t.fill("writer-0");
    guest.apply([stateful_set(&pod("reader").mount("model"), 1), view(&t, "data")]);
    let reader = guest.running("reader-0");
    t.apply([move_of("away", &["data"]).spec(to_node("node2"))]);
    t.reason("move/away", "Moved", "");
    assert_eq!(node_of(&guest.successor(&reader)), "node2");
    assert_eq!(guest.checksum("reader-0"), sum);

    let pv = format!("pv/{}", text(&guest.get("pvc/model")["spec"]["volumeName"]));
    guest.delete("statefulset/reader bpv/model");
    guest.gone(&format!("pvc/model {pv}"));
    assert_eq!(t.checksum("writer-0"), sum);
}

#[test]
fn a_view_takes_no_other_field_and_only_a_shared_volume_has_readers() {
    let t = Scenario::shared("viewinput");
    t.send("apply", [view(&t, "data").spec(json!({"size": "1Gi"}))])
        .refused("it takes no other field");
    t.send("apply", [shared_with(&t).spec(json!({"shared": false}))])
        .refused("only a volume with `shared: true`");
    t.send("apply", [volume("data", "").spec(json!({"size": null}))])
        .refused("spec.size");
    t.apply([volume("model", "16Mi")]);
    t.send("apply", [view(&t, "data")])
        .refused("viewOf cannot be set, changed or removed");
}
