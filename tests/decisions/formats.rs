//! What releases have stored in clusters.

use crate::kit::merged;
use berth::cache::object::name_of;
use berth::cache::{Cache, Kind};
use berth::config::Settings;
use berth::domain::{request, switch};
use serde_json::{Value, json};

/// Nothing that a release has stored in a cluster may ever stop being readable.
#[test]
fn objects_stored_by_version_1_are_read_whole() {
    assert_read_whole(
        include_str!("../fixtures/cluster-v1.yaml"),
        [Kind::Reservation, Kind::BerthVolume, Kind::Store, Kind::StoredVolume],
    );
}

#[test]
fn quotas_snapshots_and_clones_stored_by_version_1_are_read_whole() {
    assert_read_whole(
        include_str!("../fixtures/cluster-v1-copies.yaml"),
        [Kind::Snapshot, Kind::BerthVolume, Kind::Store, Kind::StoredVolume],
    );
}

#[test]
fn moves_and_a_drain_stored_by_version_1_are_read_whole() {
    assert_read_whole(
        include_str!("../fixtures/cluster-v1-moves.yaml"),
        [Kind::Move, Kind::BerthVolume, Kind::Store, Kind::StoredVolume],
    );
}

#[test]
fn loans_views_and_released_volumes_stored_by_version_1_are_read_whole() {
    assert_read_whole(
        include_str!("../fixtures/cluster-v1-teams.yaml"),
        [
            Kind::Reservation,
            Kind::BerthVolume,
            Kind::ReleasedVolume,
            Kind::StoredVolume,
        ],
    );
}

#[test]
fn lineages_sources_and_time_zones_stored_by_version_1_are_read_whole() {
    assert_read_whole(
        include_str!("../fixtures/cluster-v1-sources.yaml"),
        [Kind::Snapshot, Kind::BerthVolume, Kind::Store, Kind::StoredVolume],
    );
}

#[test]
fn roles_generations_and_restores_are_read_whole() {
    assert_read_whole(
        include_str!("../fixtures/cluster-v2.yaml"),
        [Kind::Restore, Kind::Move, Kind::Store, Kind::StoredVolume],
    );
}

#[test]
fn standbys_backups_switches_and_limits_on_io_are_read_whole() {
    assert_read_whole(
        include_str!("../fixtures/cluster-v2-survival.yaml"),
        [Kind::Backup, Kind::BackupTarget, Kind::Move, Kind::StoredVolume],
    );
}

#[test]
fn a_switched_claim_is_still_berths_and_still_has_its_way_back() {
    let mut cache = Cache::new(Settings::default());
    for (kind, object) in objects(include_str!("../fixtures/cluster-v2-switch.yaml")) {
        cache.table_mut(kind).put(&object).unwrap();
    }
    let claim = cache.claims.all().next().unwrap();
    assert!(request::has_switched(claim) && request::is_class_claim(&cache, claim));
    let original = switch::original_of(&cache, claim).unwrap();
    assert!(original.is_foreign() && original.host_path.is_some());
}

fn objects(fixture: &str) -> Vec<(Kind, Value)> {
    let stored: Value = serde_yaml::from_str(fixture).unwrap();
    let with_kind = |object: &Value| {
        let is_its = |kind: &&Kind| object["kind"] == kind.name() && object["apiVersion"] == kind.api_version();
        (*Kind::ALL.iter().find(is_its).unwrap(), object.clone())
    };
    stored["items"].as_array().unwrap().iter().map(with_kind).collect()
}

fn assert_read_whole(fixture: &str, kinds: [Kind; 4]) {
    let mut cache = Cache::new(Settings::default());
    for &(kind, ref object) in &objects(fixture) {
        cache.table_mut(kind).put(object).unwrap();
        let name = name_of(object);
        let read = match kind {
            Kind::Reservation => cache.reservations.get(name).map(|it| json!([it.spec, it.status])),
            Kind::BerthVolume => cache.volumes.get(name).map(|it| json!([it.spec, it.status])),
            Kind::Snapshot => cache.snapshots.get(name).map(|it| json!([it.spec, it.status])),
            Kind::Move => cache.moves.get(name).map(|it| json!([it.spec, it.status])),
            Kind::Restore => cache.restores.get(name).map(|it| json!([it.spec, it.status])),
            Kind::Backup => cache.backups.get(name).map(|it| json!([it.spec, it.status])),
            Kind::BackupTarget => cache.backup_targets.get(name).map(|it| json!([it.spec, it.status])),
            Kind::ReleasedVolume => cache.released.get(name).map(|it| json!([it.spec, it.status])),
            Kind::Store => cache.stores.get(name).map(|it| json!([it.spec, it.status])),
            _ => cache.stored_volumes.get(name).map(|it| json!([it.spec, it.status])),
        };
        assert_eq!(read, Some(in_todays_form(object)));
    }
    assert!(kinds.iter().all(|kind| !cache.table(*kind).names().is_empty()));
}

/// The spec and the status of an object. The data of a move of version 1 had no role.
fn in_todays_form(object: &Value) -> Value {
    let status = &object["status"];
    let (fence, arrival, departure) = (&status["disk"]["movedTo"], &status["arrival"], &status["departure"]);
    let mover = |name: &Value| json!({"kind": "Move", "name": name, "spec": ""});
    let changes = if fence.is_string() {
        json!({
            "spec": {"setAside": null, "superseded": {"by": fence, "moved": true}},
            "status": {"disk": {"movedTo": null, "fence": fence}},
        })
    } else if arrival.is_object() {
        json!({
            "spec": {
                "setAside": null,
                "releasedAt": null,
                "incoming": {"by": mover(&arrival["by"]), "replaces": arrival["from"]},
                "moveFrom": {"data": arrival["from"], "room": arrival["room"]},
            },
            "status": {"phase": "Incoming", "arrival": null, "problem": null, "keptBecause": null},
        })
    } else if departure.is_object() {
        let outgoing = merged(
            departure.clone(),
            json!({"by": mover(&departure["by"]), "stage": "Filling"}),
        );
        json!({"status": {"departure": null, "outgoing": outgoing}})
    } else {
        json!({})
    };
    let new = merged(object.clone(), changes);

    json!([new["spec"], new["status"]])
}
