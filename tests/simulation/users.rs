//! What users and admins do, and what that tells the oracle of their wishes.

use crate::api::Server;
use crate::history::{NAMESPACES, UserAction};
use crate::oracle::{self, Oracle};
use berth::api::{Phase, names};
use berth::cache::{By, Kind, Name, StoredVolume};
use berth::webhook::new_pod;
use serde_json::{Value, json};

fn kind_of(name: &str) -> Kind {
    if name.ends_with("/claim") {
        Kind::Pvc
    } else {
        Kind::BerthVolume
    }
}

fn data_of(server: &Server, name: &str) -> Vec<StoredVolume> {
    server.truth.stored_volumes.by(By::Claim, name).cloned().collect()
}

pub fn act(action: UserAction, server: &mut Server, oracle: &mut Oracle) {
    match action {
        UserAction::Apply { name, mebibytes, .. } if kind_of(name) == Kind::Pvc => {
            let resources = json!({"requests": {"storage": format!("{mebibytes}Mi")}});
            let spec = json!({"storageClassName": "berth", "accessModes": ["ReadWriteOnce"], "resources": resources});
            server.create(Kind::Pvc, name, json!({"spec": spec}));
        }
        UserAction::Apply { name, mebibytes, .. } if server.truth.volumes.get(name).is_some() => {
            server.patch(
                Kind::BerthVolume,
                name,
                json!({"spec": {"size": format!("{mebibytes}Mi")}}),
            );
        }
        UserAction::Apply {
            name,
            mebibytes,
            reservation,
            at_once,
            shared,
        } => {
            let spec = json!({
                "size": format!("{mebibytes}Mi"), "shared": shared, "reservation": reservation,
                "nodeSelector": at_once.then(|| json!({"disk": "yes"})),
                "backend": if name.ends_with("/usual") { "Image" } else { "Directory" },
                "keepFor": oracle::keep_for(name).map_or("Forever".into(), |seconds| format!("{seconds}s")),
            });
            server.create(Kind::BerthVolume, name, json!({"spec": spec}));
            oracle.applied(&server.truth, name);
        }
        UserAction::Delete(name) => {
            oracle.released.insert(name.into());
            server.delete(kind_of(name), name);
        }
        UserAction::StripFinalizer(name) => {
            // In the other order, a controller that lags would see a proper deletion, and release the data.
            server.patch(kind_of(name), name, json!({"metadata": {"finalizers": null}}));
            server.delete(kind_of(name), name);
        }
        UserAction::Purge(name) => {
            for data in data_of(server, name)
                .iter()
                .filter(|data| data.status.phase != Phase::Live && data.status.arrival.is_none())
            {
                oracle.purged.insert(data.id.clone());
                server.patch(
                    Kind::StoredVolume,
                    data.id.as_str(),
                    json!({"status": {"phase": "Erasing", "purge": true}}),
                );
            }
        }
        UserAction::DeleteStoredVolume(name) => {
            for data in data_of(server, name) {
                server.delete(Kind::StoredVolume, data.id.as_str());
            }
        }
        UserAction::Reserve {
            namespace,
            name,
            cpu,
            mebibytes,
        } => {
            let object =
                json!({"spec": {"resources": {"cpu": format!("{cpu}m"), "storage": format!("{mebibytes}Mi")}}});
            server.create(Kind::Reservation, &format!("{namespace}/{name}"), object.clone());
            server.patch(Kind::Reservation, &format!("{namespace}/{name}"), object);
        }
        UserAction::Unreserve(namespace, name) => server.delete(Kind::Reservation, &format!("{namespace}/{name}")),
        UserAction::StartPod {
            namespace,
            slot,
            claims,
            reservation,
            tier,
            cpu,
        } => {
            let volume = |claim: &&str| json!({"persistentVolumeClaim": {"claimName": Name::of(claim).name()}});
            let volumes: Vec<Value> = claims.iter().flatten().map(volume).collect();
            let labels = json!({names::RESERVATION: reservation.unwrap_or(""), names::TIER: if tier { names::RESERVED } else { "" }});
            let mut pod = json!({
                "metadata": {"labels": labels},
                "spec": {"containers": [{"resources": {"requests": {"cpu": format!("{cpu}m")}}}], "volumes": volumes},
            });
            if slot == 0 {
                pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true}]);
            }
            let patch = new_pod::mutate(&serde_json::from_value(pod.clone()).unwrap(), &server.truth.settings).unwrap();
            json_patch::patch(&mut pod, &patch).unwrap();
            server.create(Kind::Pod, &format!("{namespace}/pod{slot}"), pod);
        }
        UserAction::Snapshot(name, second) => {
            let volumes: Vec<String> = [Some(name), second]
                .into_iter()
                .flatten()
                .map(|it| Name::of(it).name().into())
                .collect();
            server.create(
                Kind::Snapshot,
                name,
                json!({"spec": {"volumes": volumes, "keepFor": "0s"}}),
            );
        }
        UserAction::Move { name, when_stopped } => {
            let spec = json!({"volumes": [Name::of(name).name()], "cutover": if when_stopped { "WhenStopped" } else { "Evict" }});
            server.create(Kind::Move, name, json!({"spec": spec}));
        }
        UserAction::DeleteMove(name) => server.delete(Kind::Move, name),
        UserAction::DeleteSnapshot(name) => server.delete(Kind::Snapshot, name),
        UserAction::ForceDeletePod(slot) => {
            for namespace in NAMESPACES {
                server.delete(Kind::Pod, &format!("{namespace}/pod{slot}"));
            }
        }
    }
}
