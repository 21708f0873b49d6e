//! Moves, and a workload whose log shows a lost write or a second writer.

use super::*;

/// Each line has the pod's own random word, so two copies that were both written to cannot pass for one.
const SIGNER: &str = "word=$(head -c 4 /dev/urandom | od -An -tx4); while :; do echo $word >>/data/log || exit; sync /data/log; sleep 0.1; done";

pub fn move_of(name: &str, volumes: &[&str]) -> Value {
    object("berth.dev/v1", "Move", name).spec(json!({"volumes": volumes}))
}

pub fn to_node(node: &str) -> Value {
    json!({"to": {"nodeSelector": {HOSTNAME: node}}})
}

/// It goes on writing until it is killed, this many seconds after it is told to stop.
pub fn signer(name: &str, claim: &str, grace: u32) -> Value {
    pod(name)
        .mount(claim)
        .container(json!({"command": ["sh", "-c", SIGNER]}))
        .spec(json!({"terminationGracePeriodSeconds": grace}))
}

/// A move takes more steps than most waits allow for, when a node has to come back first.
#[track_caller]
pub fn ended(t: &Namespace, name: &str) -> Value {
    let is_over = |it: &Value| it["status"]["phase"] == "Done" || it["status"]["phase"] == "Failed";
    within(240, &format!("Move {name} is over"), || {
        t.check(&format!("move/{name}"), is_over)
    })
}

#[track_caller]
pub fn done(t: &Namespace, name: &str) -> Value {
    let found = ended(t, name);
    assert_eq!(found["status"]["phase"], "Done", "{found:#}");
    found
}

/// The pod's log goes on, and starts with all that any copy of its claim on any disk has. Only one copy is unfenced.
#[track_caller]
pub fn assert_nothing_lost(t: &Namespace, pod: &str, claim: &str) {
    let read = || {
        within(240, &format!("pod {pod} can be entered"), || {
            t.exec(pod, "cat /data/log").attempt()
        })
    };
    let first = read();
    eventually("the log grows", || require(read().len() > first.len(), ""));
    let own = t.claim_id(claim);
    for data in t
        .stored()
        .iter()
        .filter(|data| data["spec"]["owner"]["name"] == claim && name_of(data) != own)
    {
        let path = format!(
            "{}/volumes/{}",
            text(&t.get(&format!("store/{}", text(&data["spec"]["store"])))["status"]["path"]),
            name_of(data)
        );
        let on_disk = |file: &str| {
            cluster::on(
                cluster::machine(&text(&data["status"]["node"])),
                &format!("cat {path}/{file}"),
            )
            .attempt()
        };
        if let Ok(old) = on_disk("data/log") {
            assert!(read().starts_with(&old), "{} has lines that {own} lacks", name_of(data));
            let record = on_disk("record.json").unwrap_or_default();
            assert!(
                !record.contains("\"live\": true") || record.contains("\"fence\""),
                "{} can be mounted too: {record}",
                name_of(data)
            );
        }
    }
}
