//! What a Move would do, worked out as the controller will. Each is weighed by itself, so that may choose another store.

use crate::api::Destination;
use crate::cache::{Cache, Kind, Name};
use crate::cli::cluster::connection::Connection;
use crate::domain::data::consumers;
use crate::domain::moves::group::Group;
use crate::domain::moves::target::Search;
use crate::domain::standby;
use crate::runtime::Scope;
use crate::types::some_of;
use jiff::Timestamp;
use std::collections::BTreeSet;

/// It takes an admin's rights.
pub async fn read(connection: &Connection) -> anyhow::Result<Cache> {
    let kinds = [
        Kind::StoredVolume,
        Kind::Reservation,
        Kind::BerthVolume,
        Kind::Move,
        Kind::Restore,
        Kind::Pvc,
        Kind::CorePv,
        Kind::Pod,
        Kind::Class,
        Kind::Namespace,
        Kind::Quota,
    ];
    let mut cache = connection.cache_with_stores(&kinds.map(Scope::all)).await?;
    connection.load_workloads(&mut cache, "").await;
    Ok(cache)
}

pub fn describe(cache: &Cache, name: &Name, group: &Group, to: &Destination, evicts: bool) -> String {
    let volumes = group
        .volumes
        .iter()
        .map(|it| format!("{} ({})", it.request.name(), it.data.attributes().size));
    let what = some_of(
        volumes.chain(
            group
                .reservations
                .iter()
                .map(|it| format!("Reservation {}", it.meta.name)),
        ),
    );
    let search = Search {
        cache,
        group,
        to,
        name,
        now: Timestamp::now(),
    };
    if search.is_there_already() {
        return format!("leave {what} on {}, where it is already", group.node);
    }
    let mut line = match standby::for_move(cache, group, to).filter(|(node, _)| search.check_node(node).is_ok()) {
        Some((node, _)) => format!("move {what} from {} to the standby on {}", group.node, node.meta.name),
        None => match search.run() {
            Ok(target) => {
                let stores: BTreeSet<String> = target.stores.iter().map(|(_, store)| store.describe()).collect();
                format!("move {what} from {}, probably to {}", group.node, some_of(stores))
            }
            Err(why) => format!("move {what} once that can be done ({})", why.message),
        },
    };
    for (verb, is_evicted) in [("evict", true), ("wait for you to stop", false)] {
        let pods = group
            .pods
            .iter()
            .filter(|pod| pod.node.is_some() && (evicts && consumers::is_replaceable(pod)) == is_evicted);
        let pods = some_of(pods.map(|pod| pod.meta.name.name()));
        if !pods.is_empty() {
            line += &format!("; {verb} {pods}");
        }
    }
    if group.pods.is_empty() && group.absent_pods.is_empty() {
        line += "; it has no pod now, so nothing checks that its next pod can run there";
    }
    line
}
