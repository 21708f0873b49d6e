//! Reads a StoredVolume that Berth 0.1.0 stored, which has flags in place of a role, and may be in mid-move or in
//! mid-rollback. The controller writes it back in today's form, and no agent acts on it until then.

use serde_json::{Map, Value, json};

const FORMER_FIELDS: [&str; 6] = [
    "arrival",
    "closed",
    "departure",
    "importUntil",
    "replaces",
    "restoreUntil",
];

/// The spec and the status in today's form, unless they have that.
pub fn stored_volume(object: &Value) -> Option<(Value, Value)> {
    let (old_spec, old) = (&object["spec"], &object["status"]);
    let is_left_behind = old_spec["setAside"] == true && old_spec["releasedAt"].is_string();
    let fence = &old["disk"]["movedTo"];
    let fault = old["problem"]["fault"].as_str();
    let has_former_fault = matches!(fault, Some("Copying" | "Importing" | "ImportFailed"));
    let has_former_field = FORMER_FIELDS.iter().any(|field| !old[field].is_null());
    if !is_left_behind && fence.is_null() && !has_former_fault && !has_former_field {
        return None;
    }

    let (mut spec, mut status) = (old_spec.as_object()?.clone(), old.as_object()?.clone());
    status.retain(|field, _| !FORMER_FIELDS.contains(&field.as_str()));
    if has_former_fault {
        status.remove("problem");
    }
    if let Some(Value::Object(disk)) = status.get_mut("disk") {
        disk.insert("fence".into(), fence.clone());
    }
    if is_left_behind {
        spec.remove("setAside");
        spec.insert("superseded".into(), json!({"by": fence, "moved": fence.is_string()}));
    }
    if old["importUntil"].is_string() {
        spec.remove("importFrom");
    }
    if old["restoreUntil"].is_string() && old_spec["keepFor"] == "0s" {
        spec.insert("keepFor".into(), json!("3d"));
    }
    upgrade_target(old, &mut spec, &mut status);
    status.insert("outgoing".into(), outgoing(object));
    Some((spec.into(), status.into()))
}

fn requester(kind: &str, name: &Value) -> Value {
    json!({"kind": kind, "name": name, "spec": ""})
}

/// A rollback had no object of its own.
fn rollback() -> Value {
    requester("Restore", &json!("rollback"))
}

fn upgrade_target(old: &Value, spec: &mut Map<String, Value>, status: &mut Map<String, Value>) {
    let arrival = &old["arrival"];
    let (by, replaces) = match (arrival, &old["replaces"]) {
        (Value::Null, Value::Null) => return,
        (Value::Null, replaces) => (rollback(), replaces),
        _ => (requester("Move", &arrival["by"]), &arrival["from"]),
    };
    if old["phase"] == "Live" {
        let at = spec
            .get("createdAt")
            .cloned()
            .unwrap_or(json!(jiff::Timestamp::UNIX_EPOCH));
        spec.insert("history".into(), json!([{"by": by, "at": at, "data": replaces}]));
        spec.insert("generation".into(), json!(1));
        spec.insert("supersedes".into(), replaces.clone());
    } else if old["phase"] == "Released" && spec.remove("superseded").is_some() {
        spec.remove("releasedAt");
        spec.insert("incoming".into(), json!({"by": by, "replaces": replaces}));
        status.insert("phase".into(), json!("Incoming"));
        status.remove("keptBecause");
        if arrival.is_object() && old["disk"].is_null() {
            spec.insert("moveFrom".into(), json!({"data": replaces, "room": arrival["room"]}));
        }
    }
}

fn outgoing(object: &Value) -> Value {
    let old = &object["status"];
    let mut outgoing = old["departure"].clone();
    let stage = match outgoing["stage"].as_str() {
        Some("Copying") => "Filling",
        Some("Closed") => "Stopping",
        Some("Redirected") => "Fencing",
        Some("Abandoned") => "Aborting",
        Some(_) => "Lifting",
        None if old["closed"].is_object() => {
            return json!({"to": object["metadata"]["name"], "by": rollback(), "stage": "Stopping"});
        }
        None => return old["outgoing"].clone(),
    };
    outgoing["stage"] = json!(stage);
    outgoing["by"] = requester("Move", &outgoing["by"]);
    outgoing
}
