//! What the pod webhook does to a new pod.

use crate::api::names;
use crate::cache::object::{items, labels, nonempty, text};
use crate::config::Settings;
use crate::types::Delay;
use serde_json::{Value, json};

/// What Berth noted on an earlier pod, of which this one is a copy or a backup.
const OLD_MARKS: [&str; 5] = [names::PINNED_AT, names::PIN, names::SLOT, names::WAITING, names::PREEMPTED_AT];

/// The JSON patch for a new pod, or why the pod is refused.
pub fn mutate(pod: &Value, settings: &Settings) -> Result<Vec<Value>, String> {
    let (meta, spec) = (&pod["metadata"], &pod["spec"]);
    let tier = nonempty(&meta["labels"][names::TIER]);
    if let Some(tier) = tier.as_ref().filter(|tier| *tier != names::RESERVED) {
        return Err(format!("label {}: {tier:?} is not a tier; the only one is {:?}", names::TIER, names::RESERVED));
    }
    for key in [names::RELEASE_AFTER_IDLE, names::FALLBACK_AFTER] {
        match nonempty(&meta["annotations"][key]).map(|text| text.parse()) {
            Some(Err(error)) => return Err(format!("annotation {key}: {error}")),
            Some(Ok(Delay::ZERO)) => return Err(format!("annotation {key}: must be more than zero")),
            _ => {}
        }
    }
    let mut patch = drop_old_marks(pod);
    let labelled = tier.is_some() || nonempty(&meta["labels"][names::RESERVATION]).is_some();
    if !labelled || nonempty(&spec["nodeName"]).is_some() {
        return Ok(patch);
    }
    let mut set = |path: &str, value: Value| patch.push(json!({"op": "add", "path": path, "value": value}));
    let (gate, gates) = (json!({"name": names::GATE}), items(&spec["schedulingGates"]));
    if !gates.contains(&gate) {
        set("/spec/schedulingGates", gates.iter().cloned().chain([gate]).collect());
    }
    // The priority plugin has run by now, so all three fields must be set, and must agree with the class.
    if spec["priority"].as_i64().unwrap_or(0) < settings.priority {
        if meta["annotations"].is_null() {
            set("/metadata/annotations", json!({}));
        }
        set(&entry("/metadata/annotations", names::OWN_PRIORITY_CLASS), json!(text(&spec["priorityClassName"])));
        set("/spec/priorityClassName", json!(names::PRIORITY_CLASS));
        set("/spec/priority", json!(settings.priority));
        set("/spec/preemptionPolicy", json!("Never"));
    }
    Ok(patch)
}

fn drop_old_marks(pod: &Value) -> Vec<Value> {
    let annotations = &pod["metadata"]["annotations"];
    let marks = OLD_MARKS.iter().filter(|key| annotations[key].is_string());
    let mut paths: Vec<String> = marks.map(|key| entry("/metadata/annotations", key)).collect();
    if annotations[names::PINNED_AT].is_string() {
        let is_pin = |key: &str| key.starts_with(names::STORE_LABEL_PREFIX) || annotations[names::PIN] == key;
        let pins = labels(&pod["spec"]["nodeSelector"]).only(is_pin);
        paths.extend(pins.iter().map(|(key, _)| entry("/spec/nodeSelector", key)));
    }
    paths.into_iter().map(|path| json!({"op": "remove", "path": path})).collect()
}

/// The JSON pointer to an entry of a map.
fn entry(map: &str, key: &str) -> String {
    format!("{map}/{}", key.replace('~', "~0").replace('/', "~1"))
}
