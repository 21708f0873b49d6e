//! What the pod webhook does to a labelled pod.

use crate::api::names;
use crate::model::Span;
use crate::settings::Settings;
use crate::world::object::{items, nonempty};
use serde_json::{Value, json};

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
            Some(Ok(Span::ZERO)) => return Err(format!("annotation {key}: must be more than zero")),
            _ => {}
        }
    }
    let mut patch = Vec::new();
    let mut set =
        |field: &str, value: Value| patch.push(json!({"op": "add", "path": format!("/spec/{field}"), "value": value}));
    let labelled = tier.is_some() || nonempty(&meta["labels"][names::RESERVATION]).is_some();
    if !labelled || nonempty(&spec["nodeName"]).is_some() {
        return Ok(patch);
    }
    let (gate, gates) = (json!({"name": names::GATE}), items(&spec["schedulingGates"]));
    if !gates.contains(&gate) {
        set("schedulingGates", gates.iter().cloned().chain([gate]).collect());
    }
    // The priority plugin has run by now, so all three fields must be set, and must agree with the class.
    if spec["priority"].as_i64().unwrap_or(0) < settings.priority {
        set("priorityClassName", json!(names::PRIORITY_CLASS));
        set("priority", json!(settings.priority));
        set("preemptionPolicy", json!("Never"));
    }
    Ok(patch)
}
