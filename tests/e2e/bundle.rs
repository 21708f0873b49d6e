//! `berth doctor --bundle`.

use crate::support::*;

#[test]
fn a_bundle_has_objects_events_and_logs_and_no_secret_and_no_content() {
    let t = Scenario::shared("bundle");
    let secret = format!("hunter-{}", fastrand::u32(..));
    let user = pod("user")
        .mount("data")
        .script(&format!("echo {secret} | tee /data/{secret}; sleep inf"))
        .annotation("example.com/token", &secret)
        .container(json!({"env": [{"name": "PASSWORD", "value": secret}]}));
    t.apply([
        claim("data", "berth", "16Mi").annotation("example.com/token", &secret),
        volume("large", "1Pi")
            .on("node1")
            .annotation("example.com/token", &secret),
        object("v1", "Secret", "own").with(json!({"stringData": {"password": secret}})),
        user,
    ]);
    let nobody = json!({"matchLabels": {"berth.test/nobody": "true"}});
    let repository = format!("rest:http://admin:{secret}@127.0.0.1:1/");
    let target = json!({"repository": repository, "secretName": "absent", "namespaceSelector": nobody});
    t.apply_global(object("berth.dev/v1", "BackupTarget", &t.name).spec(target));
    t.running("user");
    t.event("large", "NoRoom", "");

    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("bundle.json");
    // It is written although a check fails.
    assert_says(&berth("doctor --bundle").arg(&path).printed(), "Wrote ");
    let written = std::fs::read_to_string(&path).unwrap();
    assert!(
        !written.contains(&secret),
        "{}",
        written.lines().find(|line| line.contains(&secret)).unwrap()
    );
    let bundle: Value = serde_json::from_str(&written).unwrap();
    assert_says(
        &bundle["objects"]["storedvolumes.berth.dev"].to_string(),
        &t.claim_id("data"),
    );
    assert_says(
        &bundle["objects"]["backuptargets.berth.dev"].to_string(),
        "@127.0.0.1:1",
    );
    assert_says(&bundle["objects"]["events"].to_string(), "NoRoom");
    assert_says(&bundle["objects"]["nodes"].to_string(), "kernelVersion");
    assert_says(&bundle["checks"].to_string(), "leads");
    assert!(!items(&bundle["logs"][name_of(&release::agent("node1"))]["lines"]).is_empty());
    berth("doctor --bundle").arg(&path).refused("exists");
}
