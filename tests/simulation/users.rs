//! What users and admins do, and what that tells the oracle of their wishes.

use crate::api::Server;
use crate::history::{NAMESPACES, Source, UserAction};
use crate::oracle::{self, Oracle};
use crate::wishes::Wish;
use berth::api::{Phase, names};
use berth::cache::{By, Kind, Name, Store, StoredVolume};
use berth::webhook::new_pod;
use serde_json::{Value, json};

fn kind_of(name: &str) -> Kind {
    if name.ends_with("/claim") {
        Kind::Pvc
    } else {
        Kind::BerthVolume
    }
}

fn backend_of(name: &str) -> &'static str {
    match Name::of(name).name() {
        "usual" => "Image",
        "brief" => "Quota",
        _ => "Directory",
    }
}

fn delay_of(name: &str) -> String {
    oracle::keep_for(name).map_or("Forever".into(), |seconds| format!("{seconds}s"))
}

fn data_of(server: &Server, name: &str) -> Vec<StoredVolume> {
    server.truth.stored_volumes.by(By::Claim, name).cloned().collect()
}

/// The Move or the Restore of a volume, which is named for it.
fn request_of(server: &Server, kind: Kind, volume: &str) -> Option<Name> {
    let mut names = server.truth.table(kind).names().into_iter();
    names.find(|name| name.as_str().starts_with(volume))
}

fn request(server: &mut Server, kind: Kind, volume: &str, spec: Value) -> Option<String> {
    if request_of(server, kind, volume).is_some() {
        return None;
    }
    let name = format!("{volume}-{}-{}", server.rewinds, server.state.revision);
    server.create(kind, &name, json!({"spec": spec}));
    Some(name)
}

fn restore(server: &mut Server, oracle: &mut Oracle, volumes: &[&str], source: Source) {
    let piece = |name: &str, pick: u8| {
        let all: Vec<StoredVolume> = data_of(server, name);
        let others: Vec<&StoredVolume> = all
            .iter()
            .filter(|it| it.is_unowned() || it.fence().is_some())
            .collect();
        Some(others.get(usize::from(pick) % others.len().max(1))?.id.clone())
    };
    let wish = |name: &str| match source {
        Source::Snapshot => Some(Wish::Rollback),
        Source::Data(pick) => piece(name, pick).map(Wish::Data),
        Source::Empty => Some(Wish::Empty),
        Source::Directory => (name == volumes[0] && kind_of(name) == Kind::Pvc).then_some(Wish::Import),
    };
    let wishes: Vec<(&str, Wish)> = volumes.iter().filter_map(|name| Some((*name, wish(name)?))).collect();
    let id = |(_, wish): &(&str, Wish)| {
        if let Wish::Data(id) = wish {
            id.to_string()
        } else {
            String::new()
        }
    };
    let from = match source {
        _ if wishes.is_empty() => return,
        Source::Snapshot => json!({"snapshot": Name::of(volumes[0]).name()}),
        Source::Data(_) => json!({"data": wishes.iter().map(id).collect::<Vec<_>>().join(",")}),
        Source::Empty => json!({"empty": true}),
        Source::Directory => {
            let claim = json!({"storageClassName": "other", "accessModes": ["ReadWriteOnce"]});
            server.create(Kind::Pvc, volumes[0], json!({"spec": claim}));
            json!({"directory": {"node": "node0", "path": "/old", "size": "20Mi"}})
        }
    };
    let names: Vec<String> = wishes.iter().map(|(name, _)| Name::of(name).name().into()).collect();
    if let Some(restore) = request(
        server,
        Kind::Restore,
        volumes[0],
        json!({"volumes": names, "from": from}),
    ) {
        wishes
            .into_iter()
            .for_each(|(name, wish)| oracle.wishes.add(name, &restore, wish));
    }
}

/// Only what is over comes again.
fn apply_again(server: &mut Server, oracle: &mut Oracle, volume: &str) {
    for kind in [Kind::Move, Kind::Restore, Kind::Snapshot] {
        let Some(name) = request_of(server, kind, volume) else {
            continue;
        };
        let old = server.get(kind, &name).unwrap().clone();
        if old["status"]["conditions"][0]["status"] != "True" || !old["metadata"]["deletionTimestamp"].is_null() {
            continue;
        }
        server.patch(kind, name.as_str(), json!({"metadata": {"finalizers": null}}));
        if kind == Kind::Snapshot {
            // Its data is released, as by a proper deletion.
            for id in old["status"]["volumes"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|it| it["volumeID"].as_str())
            {
                let released = json!({"spec": {"releasedAt": server.now}, "status": {"phase": "Released"}});
                server.patch(Kind::StoredVolume, id, released);
            }
        }
        server.delete(kind, name.as_str());
        let metadata = json!({"annotations": old["metadata"]["annotations"]});
        server.create(kind, name.as_str(), json!({"metadata": metadata, "spec": old["spec"]}));
        let uid = server.truth.table(kind).meta(&name).unwrap().uid.clone();
        oracle
            .snapshots
            .came_again(old["metadata"]["uid"].as_str().unwrap(), &uid);
        let is_kept = |it: &Value| {
            data_of(server, volume)
                .iter()
                .any(|data| data.id.as_str() == it["to"] && !data.is_unowned())
        };
        let has_its_data = old["status"]["volumes"]
            .as_array()
            .is_some_and(|all| all.iter().any(is_kept));
        if kind == Kind::Move && has_its_data && !oracle.accounts.is_disturbed() {
            oracle.repeated.insert(name.to_string());
        }
        oracle.count("requests that came again");
    }
}

pub fn act(action: UserAction, server: &mut Server, oracle: &mut Oracle) {
    if let UserAction::Delete(name) | UserAction::StripFinalizer(name) | UserAction::DeleteStoredVolume(name) = action {
        oracle.wishes.may_repeat(name);
        oracle.repeated.clear();
    }
    match action {
        UserAction::Restore(name, second, source) => {
            let volumes: Vec<&str> = [name].into_iter().chain(second).collect();
            restore(server, oracle, &volumes, source);
        }
        UserAction::ApplyAgain(name) => apply_again(server, oracle, name),
        UserAction::Clone(name, source) if kind_of(name) == Kind::BerthVolume => {
            let spec = json!({"size": "40Mi", "copyOf": {"volume": Name::of(source).name()}, "backend": backend_of(name), "keepFor": delay_of(name)});
            server.create(Kind::BerthVolume, name, json!({"spec": spec}));
            oracle.wishes.clones.insert(name.into());
        }
        UserAction::Clone(..) => {}
        UserAction::View(name) => {
            let of = Name::of(name);
            let namespace = NAMESPACES.into_iter().find(|it| *it != of.namespace()).unwrap();
            let spec = json!({"viewOf": {"namespace": of.namespace(), "name": of.name()}});
            server.create(Kind::BerthVolume, &format!("{namespace}/view"), json!({"spec": spec}));
            let mut pod = json!({"spec": {"containers": [{}], "volumes": [{"persistentVolumeClaim": {"claimName": "view", "readOnly": true}}]}});
            pod["metadata"]["ownerReferences"] =
                json!([{"kind": "ReplicaSet", "name": "reader", "uid": "reader", "controller": true}]);
            server.create(Kind::Pod, &format!("{namespace}/pod{}", crate::history::SLOTS - 1), pod);
        }
        UserAction::Forget => {
            let has_left = |store: &&Store| {
                berth::domain::store::present(&server.truth, &store.id).is_err() && oracle.dead.contains(&store.id)
            };
            let dead: Vec<String> = server
                .truth
                .stores
                .all()
                .filter(has_left)
                .map(|it| it.id.to_string())
                .collect();
            dead.iter()
                .for_each(|id| server.patch(Kind::Store, id, json!({"spec": {"forgotten": true}})));
        }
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
                "readableFrom": NAMESPACES,
                "backend": backend_of(name),
                "keepFor": delay_of(name),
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
                .filter(|data| !matches!(data.status.phase, Phase::Incoming | Phase::Live))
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
            request(server, Kind::Move, name, spec);
        }
        UserAction::DeleteMove(name) | UserAction::DeleteRestore(name) => {
            let kind = if matches!(action, UserAction::DeleteMove(_)) {
                Kind::Move
            } else {
                Kind::Restore
            };
            request_of(server, kind, name)
                .into_iter()
                .for_each(|it| server.delete(kind, it.as_str()));
        }
        UserAction::DeleteSnapshot(name) => server.delete(Kind::Snapshot, name),
        UserAction::ForceDeletePod(slot) => {
            for namespace in NAMESPACES {
                server.delete(Kind::Pod, &format!("{namespace}/pod{slot}"));
            }
        }
    }
}
