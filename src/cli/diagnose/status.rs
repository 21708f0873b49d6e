//! `berth status`: who has each node's CPU, memory and disks.

use crate::api::Condition;
use crate::cache::{Cache, Kind, Store};
use crate::cli::cluster::connection::Connection;
use crate::cli::output::{Colour, about, clean, emit, paint, say};
use crate::domain::ledger::{NodeLedger, StorageLedger};
use crate::domain::store;
use crate::runtime::Scope;
use crate::types::{Bytes, Resources};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeSet;

const WIDTH: usize = 24;

/// CPU is in millicores, and all else in bytes.
#[derive(Serialize)]
struct Share {
    name: String,
    total: i64,
    promised: i64,
    /// The same, under the name that scripts know.
    used: i64,
    reserved: i64,
    released: i64,
    free: i64,
    snapshots: i64,
    #[serde(skip_serializing_if = "String::is_empty")]
    note: String,
}

impl Share {
    fn new(name: &str, total: i64, [used, reserved, released, snapshots]: [i64; 4], note: String) -> Self {
        let free = [used, reserved, released, snapshots]
            .into_iter()
            .fold(total, i64::saturating_sub)
            .max(0);
        Self {
            name: name.into(),
            total,
            promised: used,
            used,
            reserved,
            released,
            free,
            snapshots,
            note,
        }
    }

    fn bar(&self) -> String {
        let (mut bar, mut left) = (String::new(), WIDTH);
        for (amount, mark, colour) in [
            (self.promised, "#", Colour::Green),
            (self.reserved, "=", Colour::Blue),
            (self.released, "~", Colour::Yellow),
            (self.snapshots, "+", Colour::Yellow),
        ] {
            // Anything at all shows as one cell.
            let cells = ((amount as u128 * WIDTH as u128).div_ceil(self.total.max(1) as u128) as usize).min(left);
            bar += &paint(colour, &mark.repeat(cells));
            left -= cells;
        }
        bar + &".".repeat(left)
    }

    fn line(&self) -> String {
        let show = |amount: i64| {
            if self.name == "cpu" {
                Resources::format("cpu", amount)
            } else {
                about(Bytes::new(amount))
            }
        };
        let figures = columns([self.promised, self.reserved, self.released, self.free].map(show));
        format!("  {:<22} [{}]{figures}  {}", self.name, self.bar(), clean(&self.note))
            .trim_end()
            .to_owned()
    }
}

fn columns(cells: [impl std::fmt::Display; 4]) -> String {
    cells.map(|cell| format!("{cell:>10}")).concat()
}

fn shares(cache: &Cache, node: &str) -> Vec<Share> {
    let mut shares = Vec::new();
    if let Some(node) = cache.nodes.get(node) {
        let ledger = NodeLedger::of(cache, node, None, Timestamp::now());
        let (idle, committed) = (ledger.idle(), ledger.committed());
        let share = |name: &str| {
            Share::new(
                name,
                ledger.allocatable.get(name),
                [committed.get(name) - idle.get(name), idle.get(name), 0, 0],
                String::new(),
            )
        };
        shares.extend(["cpu", "memory"].map(share));
    }
    let share = |store: &Store| {
        let (ledger, status) = (StorageLedger::of(cache, store), &store.status);
        let state = Condition::ready(&status.conditions)
            .filter(|it| it.reason != "Available")
            .map_or("", |it| &it.reason);
        let held = if ledger.snapshots > Bytes::ZERO {
            format!("+snapshots {}", about(ledger.snapshots))
        } else {
            String::new()
        };
        let note = [status.path.as_str(), &status.class, state, &held]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(", ");
        Share::new(
            store.id.as_str(),
            status.usable.signed(),
            [ledger.live, ledger.reserved, ledger.released, ledger.snapshots].map(Bytes::signed),
            note,
        )
    };
    shares.extend(store::on_node(cache, node).map(share));
    shares
}

pub async fn run(connection: &Connection) -> anyhow::Result<()> {
    let cache = connection
        .cache_with_stores(&[Kind::StoredVolume, Kind::Reservation, Kind::Pod, Kind::Namespace].map(Scope::all))
        .await?;
    let nodes = cache.nodes.all().map(|node| node.meta.name.as_str());
    let stores = cache.stores.all().filter(|store| !store.spec.forgotten);
    let names: BTreeSet<&str> = nodes.chain(stores.map(|store| store.status.node.as_str())).collect();
    let state = |name: &str| match cache.nodes.get(name) {
        None => "Gone",
        Some(node) if !node.ready => "NotReady",
        Some(node) if node.cordoned => "Cordoned",
        Some(_) => "Ready",
    };
    let each = |name: &&str| json!({"name": name, "state": state(name), "resources": shares(&cache, name)});
    let whole = || json!({"nodes": names.iter().map(each).collect::<Vec<_>>()});
    if connection.options.output.data(whole)? {
        return Ok(());
    }
    let headings = columns(["#PROMISED", "=RESERVED", "~RELEASED", ".FREE"]);
    say(format!("{:<51}{headings}", "NODE"));
    for name in names {
        let state = state(name);
        let colour = if state == "Ready" { Colour::Green } else { Colour::Red };
        emit(&format!("{} ({})", clean(name), paint(colour, state)));
        shares(&cache, name).iter().for_each(|share| emit(&share.line()));
    }
    Ok(())
}
