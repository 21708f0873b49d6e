//! A scheduler that has missed the binding of a claim.

use crate::support::*;

/// The race cannot be brought about, so a pod that waits for its volume's node is given the message that it leaves.
#[test]
fn the_scheduler_tries_a_pod_again_whose_claims_it_still_holds_to_be_unbound() {
    let t = Scenario::alone("requeue");
    let on = |node: &str| json!({"nodeSelector": {HOSTNAME: node}});
    t.apply([volume("data", "16Mi").spec(on("node1"))]);
    t.has("pvc/data", "/status/phase", "Bound");
    t.apply([pod("db").mount("data").spec(on("node2"))]);
    t.unschedulable("db");

    let stale = "pod has unbound immediate PersistentVolumeClaims";
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": stale});
    let is_stale = |pod: &Value| pod["status"]["conditions"][0]["message"] == stale;
    // A change to a node or to a store's room has it try again too.
    eventually("its claim is touched", || {
        if !is_stale(&t.get("pod/db")) {
            let patch = json!({"status": {"conditions": [condition]}});
            t.patch("pod/db --subresource status", patch);
        }
        t.check("pvc/data", |it| {
            it["metadata"]["annotations"]["berth.dev/requeued-at"].is_string()
        })
    });
    t.patch(
        "pod/db --subresource status",
        json!({"status": {"conditions": [condition]}}),
    );
    t.until("pod/db", "has been tried again", |it| !is_stale(it));
}
