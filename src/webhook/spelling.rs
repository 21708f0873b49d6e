//! Warnings about labels and annotations that look like Berth's, and that it would pass over in silence.

use super::review::{Answer, Review};
use crate::api::names;
use crate::cache::object::labels;
use axum::Json;
use kube::core::DynamicObject;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
enum KeyPosition {
    PodLabel,
    PodAnnotation,
    ClaimAnnotation,
    Elsewhere,
}

const USERS_KEYS: [(&str, KeyPosition); 23] = [
    (names::BACKUP_TO, KeyPosition::ClaimAnnotation),
    (names::BACKUP_SCHEDULE, KeyPosition::ClaimAnnotation),
    (names::BACKUP_TIME_ZONE, KeyPosition::ClaimAnnotation),
    (names::BACKUPS_KEPT, KeyPosition::ClaimAnnotation),
    (names::BACKUP_REHEARSAL, KeyPosition::ClaimAnnotation),
    (names::STANDBY_EVERY, KeyPosition::ClaimAnnotation),
    (names::ON_NODE_LOSS, KeyPosition::ClaimAnnotation),
    (names::NODE_LOSS_AFTER, KeyPosition::ClaimAnnotation),
    (names::SNAPSHOT_SCHEDULE, KeyPosition::ClaimAnnotation),
    (names::SNAPSHOTS_KEPT, KeyPosition::ClaimAnnotation),
    (names::SNAPSHOT_TIME_ZONE, KeyPosition::ClaimAnnotation),
    (names::LEND, KeyPosition::PodAnnotation),
    (names::KEEP_FOR, KeyPosition::ClaimAnnotation),
    (names::RESERVATION, KeyPosition::PodLabel),
    (names::TIER, KeyPosition::PodLabel),
    (names::RELEASE_AFTER_IDLE, KeyPosition::PodAnnotation),
    (names::FALLBACK_AFTER, KeyPosition::PodAnnotation),
    (names::RESTORE_FROM, KeyPosition::ClaimAnnotation),
    (names::ON_RECREATE, KeyPosition::ClaimAnnotation),
    (names::EXCLUSIVE, KeyPosition::ClaimAnnotation),
    (names::CONVERT_TO, KeyPosition::ClaimAnnotation),
    (names::MAX_PAUSE, KeyPosition::ClaimAnnotation),
    (names::SOURCE_VOLUME, KeyPosition::ClaimAnnotation),
];
/// These come back with objects that were exported.
const BERTHS_KEYS: [&str; 24] = [
    names::BACKUP_SCHEDULED,
    names::REHEARSAL_SCHEDULED,
    names::REHEARSED,
    names::STANDBY,
    names::STANDS_BY,
    names::MADE_AS,
    names::MADE_FROM,
    names::TAKEN_BY,
    names::SHAPE,
    names::WRITTEN,
    names::DRAIN,
    names::REBOUND,
    names::STANDS_IN_ON,
    names::LAST_SCHEDULED,
    names::DATA,
    names::REMEDY,
    "berth.dev/rolled-back",
    names::WAITING,
    names::SLOT,
    names::INSTANCE,
    names::PINNED_AT,
    names::PIN,
    names::OWN_PRIORITY_CLASS,
    names::PREEMPTED_AT,
];
/// A key under another prefix is taken for a slip only if its name is within this many edits of one of Berth's.
const NEAR: usize = 2;
const MOST_WARNINGS: usize = 10;

impl KeyPosition {
    fn describe(self) -> &'static str {
        match self {
            Self::PodLabel => "a label of a pod or its template",
            Self::PodAnnotation => "an annotation of a pod or its template",
            Self::ClaimAnnotation => "an annotation of a PersistentVolumeClaim or its template",
            Self::Elsewhere => "read nowhere",
        }
    }
}

/// Takes a pod, a claim, a workload or one of Berth's own objects.
pub fn warnings(object: &Value) -> Vec<String> {
    let keys = keys(object);
    // Charts often put a template's labels on the workload too, and Berth labels the Reservations of the tier.
    let is_tier_reservation = object["metadata"]["annotations"][names::INSTANCE].is_string();
    let is_in_place = |key: &str, place: KeyPosition| keys.iter().any(|found| found.0 == key && found.1 == place);
    let mut warnings: Vec<String> = Vec::new();
    for (key, _) in &keys {
        let warning = match USERS_KEYS.iter().find(|(known, _)| known == key) {
            Some((names::KEEP_FOR, _)) if object["kind"] == "PersistentVolume" => {
                Some(format!("{key} has no effect here: set spec.keepFor"))
            }
            Some((names::SNAPSHOT_SCHEDULE | names::SNAPSHOTS_KEPT | names::SNAPSHOT_TIME_ZONE, _))
                if object["kind"] == "PersistentVolume" =>
            {
                Some(format!("{key} has no effect here: set spec.snapshots"))
            }
            Some((names::STANDBY_EVERY | names::ON_NODE_LOSS | names::NODE_LOSS_AFTER, _))
                if object["kind"] == "PersistentVolume" =>
            {
                Some(format!(
                    "{key} has no effect here: set spec.standby, spec.onNodeLoss or spec.nodeLossAfter"
                ))
            }
            Some(_) if key.starts_with("berth.dev/backup") && object["kind"] == "PersistentVolume" => {
                Some(format!("{key} has no effect here: set spec.backups"))
            }
            Some((names::LEND, place))
                if is_in_place(key, *place) && !is_in_place(names::TIER, KeyPosition::PodLabel) =>
            {
                Some(format!(
                    "{key} has no effect without the label {}: reserved",
                    names::TIER
                ))
            }
            Some((_, place)) if is_in_place(key, *place) || is_tier_reservation => None,
            Some((_, place)) => Some(format!("{key} has no effect here: it is {}", place.describe())),
            None if BERTHS_KEYS.contains(&key.as_str()) => None,
            None => match nearest(key) {
                Some(known) => Some(format!("Berth does not know {key}; did you mean {known}?")),
                None => key
                    .starts_with(names::PREFIX)
                    .then(|| format!("Berth does not know {key}")),
            },
        };
        warnings.extend(warning.filter(|warning| !warnings.contains(warning)));
        if warnings.len() == MOST_WARNINGS {
            break;
        }
    }
    warnings
}

fn keys(object: &Value) -> Vec<(String, KeyPosition)> {
    let (pod, claim) = (
        [KeyPosition::PodLabel, KeyPosition::PodAnnotation],
        [KeyPosition::Elsewhere, KeyPosition::ClaimAnnotation],
    );
    let own = match object["kind"].as_str() {
        Some("Pod") => pod,
        Some("PersistentVolumeClaim") => claim,
        _ => [KeyPosition::Elsewhere; 2],
    };
    let spec = &object["spec"];
    let mut parts = vec![
        (object, own),
        (&spec["template"], pod),
        (&spec["jobTemplate"]["spec"]["template"], pod),
    ];
    parts.extend(
        spec["volumeClaimTemplates"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|template| (template, claim)),
    );
    let mut keys = Vec::new();
    for (part, shares) in parts {
        for (field, place) in ["labels", "annotations"].into_iter().zip(shares) {
            keys.extend(
                labels(&part["metadata"][field])
                    .iter()
                    .map(|(key, _)| (key.to_owned(), place)),
            );
        }
    }
    keys
}

/// The key that was most likely meant, if this one looks like a slip.
fn nearest(key: &str) -> Option<&'static str> {
    let (prefix, name) = key.split_once('/')?;
    if !prefix.starts_with("berth") {
        return None;
    }
    let name = name.to_ascii_lowercase();
    let distance = |known: &str| strsim::damerau_levenshtein(&name, known.trim_start_matches(names::PREFIX));
    let known = USERS_KEYS
        .iter()
        .map(|(known, _)| *known)
        .min_by_key(|known| distance(known))?;
    let most_edits = if key.starts_with(names::PREFIX) {
        NEAR.max(name.len() / 3)
    } else {
        NEAR
    };
    (distance(known) <= most_edits).then_some(known)
}

pub async fn handle(review: Review<DynamicObject>) -> Answer {
    let mut response = review.allowed();
    response.warnings = Some(warnings(&json!(review.0.object)));
    Json(response.into_review())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_slip_gets_the_nearest_name_and_what_is_right_or_somebody_elses_gets_nothing() {
        let labelled = |key: &str| json!({"metadata": {"labels": {key: "x"}}});
        let pod = |key: &str| json!({"kind": "Pod", "metadata": labelled(key)["metadata"]});
        let workload =
            |template: Value| json!({"metadata": labelled(names::TIER)["metadata"], "spec": {"template": template}});
        let cron_job = json!({"spec": {"jobTemplate": {"spec": {"template": labelled("berth.dev/Tier")}}}});
        for (object, expected) in [
            (
                pod("berth.dev/teir"),
                Some("Berth does not know berth.dev/teir; did you mean berth.dev/tier?"),
            ),
            (
                pod("berth/reservation"),
                Some("Berth does not know berth/reservation; did you mean berth.dev/reservation?"),
            ),
            (
                cron_job,
                Some("Berth does not know berth.dev/Tier; did you mean berth.dev/tier?"),
            ),
            (
                workload(json!({})),
                Some("berth.dev/tier has no effect here: it is a label of a pod or its template"),
            ),
            (workload(labelled(names::TIER)), None),
            (
                json!({"kind": "Pod", "metadata": {"annotations": {names::LEND: "30s"}}}),
                Some("berth.dev/lend has no effect without the label berth.dev/tier: reserved"),
            ),
            (
                json!({"kind": "PersistentVolume", "metadata": {"annotations": {names::KEEP_FOR: "3d"}}}),
                Some("berth.dev/keep-for has no effect here: set spec.keepFor"),
            ),
            (pod("berthing.example.com/ship"), None),
            (pod("app.kubernetes.io/tier"), None),
        ] {
            assert_eq!(warnings(&object), Vec::from_iter(expected), "{object}");
        }
    }
}
