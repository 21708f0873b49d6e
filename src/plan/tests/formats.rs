//! What releases have stored in clusters.

use crate::settings::Settings;
use crate::world::{Kind, World};
use serde_json::{Value, json};

/// Nothing that a release has stored in a cluster may ever stop being readable.
#[test]
fn objects_stored_by_version_1_are_read_whole() {
    let stored: Value = serde_yaml::from_str(include_str!("../../../tests/fixtures/cluster-v1.yaml")).unwrap();
    let mut world = World::new(Settings::default());
    for object in stored["items"].as_array().unwrap() {
        let kind = *Kind::ALL
            .iter()
            .find(|kind| object["kind"] == kind.name() && object["apiVersion"] == kind.api_version())
            .unwrap();
        world.table_mut(kind).put(object).unwrap();
        let name = crate::world::object::name_of(object);
        let read = match kind {
            Kind::Reservation => world.reservations.get(name).map(|it| json!([it.spec, it.status])),
            Kind::Volume => world.volumes.get(name).map(|it| json!([it.spec, it.status])),
            Kind::Store => world.stores.get(name).map(|it| json!([it.spec, it.status])),
            _ => world.data.get(name).map(|it| json!([it.spec, it.status])),
        };
        assert_eq!(read, Some(json!([object["spec"], object["status"]])));
    }
    assert!(
        [Kind::Reservation, Kind::Volume, Kind::Store, Kind::Data]
            .iter()
            .all(|kind| !world.table(*kind).names().is_empty())
    );
}
