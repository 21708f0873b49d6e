//! `berth volumes`, `reservations`, `snapshots` and `backups`.

use crate::api::{Condition, Phase};
use crate::cache::object::text;
use crate::cache::{BerthVolume, Cache, Kind, Meta, Pvc, Reservation, Snapshot, StoredVolume};
use crate::cli::cluster::connection::{Connection, ensure_loaded};
use crate::cli::cluster::tenant;
use crate::cli::output::{Format, about, emit, or_blank, remark, roughly};
use crate::domain::{request, resolution};
use crate::runtime::Scope;
use crate::types::{Delay, Resources, VolumeAttributes};
use jiff::Timestamp;
use serde_json::{Value, json};

/// Each cell under its heading. All rows of a table have the same headings.
type Cells = Vec<(&'static str, String)>;
/// An object's row, with the namespace that it belongs to.
type Row<'c> = (&'c Meta, &'c str, Cells);

fn render(format: Format, rows: Vec<Cells>) -> String {
    let headings: Vec<&str> = rows.first().into_iter().flatten().map(|cell| cell.0).collect();
    let texts = |cells: Cells| cells.into_iter().map(|(_, text)| text).collect();
    format.render(&headings, rows.into_iter().map(texts))
}

async fn objects_of(connection: &Connection, scope: &Scope) -> anyhow::Result<Vec<Value>> {
    if scope.kind == Kind::StoredVolume && tenant::is_needed(connection, "list").await {
        return Ok(tenant::stored_volumes(
            &tenant::cache(connection, connection.within(), &[]).await?,
        ));
    }
    connection.objects(scope).await
}

/// Prints rows, or for programs the objects behind them.
async fn show(
    connection: &Connection,
    what: &str,
    scopes: &[Scope],
    details: &[Kind],
    rows: impl Fn(&Cache) -> Vec<Row>,
) -> anyhow::Result<()> {
    let mut cache = connection.cache(&[]).await?;
    for kind in details {
        connection.load_if_allowed(&mut cache, *kind).await;
    }
    let mut objects = std::collections::HashMap::new();
    for scope in scopes {
        cache.table_mut(scope.kind).set_loaded(true);
        for mut object in objects_of(connection, scope).await? {
            let _ = cache.table_mut(scope.kind).put(&object);
            // A list of a built-in kind leaves these out of its items.
            (object["apiVersion"], object["kind"]) = (json!(scope.kind.api_version()), json!(scope.kind.name()));
            object["metadata"]
                .as_object_mut()
                .map(|meta| meta.remove("managedFields"));
            objects.insert(text(&object["metadata"]["uid"]), object);
        }
    }
    let mut rows = rows(&cache);
    let (format, everywhere) = (connection.options.output, connection.options.all_namespaces);
    ensure_loaded(&cache)?;
    rows.sort_by(|a, b| (a.1, &a.2).cmp(&(b.1, &b.2)));
    let list = || json!({"apiVersion": "v1", "kind": "List", "items": rows.iter().filter_map(|row| objects.get(&row.0.uid).cloned()).collect::<Value>()});
    if format.data(list)? {
        return Ok(());
    }
    if rows.is_empty() {
        remark(if everywhere {
            format!("No {what} found.")
        } else {
            format!("No {what} found in namespace {}.", connection.namespace)
        });
    } else {
        if everywhere {
            for (_, namespace, cells) in &mut rows {
                cells.insert(0, ("NAMESPACE", (*namespace).into()));
            }
        }
        emit(&render(format, rows.into_iter().map(|(_, _, cells)| cells).collect()));
    }
    Ok(())
}

fn ready(conditions: &[Condition]) -> (String, String) {
    Condition::ready(conditions)
        .map(|it| (it.reason.clone(), it.message.clone()))
        .unwrap_or_default()
}

fn moment(time: Option<Timestamp>) -> String {
    or_blank(&time.map(|time| format!("{time:.0}")))
}

fn age(meta: &Meta) -> String {
    roughly(meta.created, Timestamp::now())
}

pub async fn volumes(connection: &Connection) -> anyhow::Result<()> {
    let scopes = [Kind::BerthVolume, Kind::Pvc].map(|kind| Scope::within(kind, connection.within()));
    let details = [Kind::Class, Kind::StoredVolume, Kind::CorePv];
    show(connection, "volumes", &scopes, &details, volume_rows).await
}

fn volume_rows(cache: &Cache) -> Vec<Row<'_>> {
    // Without the classes, a claim that waits may be Berth's. One whose class is mistyped may be meant to be.
    let may_be_ours = |claim: &Pvc| {
        let is_pending = claim.volume_name.is_none() && claim.made_for.is_none();
        is_pending && !claim.class.is_empty() && cache.classes.get(&claim.class).is_none()
    };
    let claims = cache
        .claims
        .all()
        .filter(|claim| request::is_class_claim(cache, claim) || may_be_ours(claim));
    cache
        .volumes
        .all()
        .map(|volume| volume_row(cache, volume))
        .chain(claims.map(|claim| claim_row(cache, claim)))
        .collect()
}

/// Its node and its lag, or else how it stands.
fn standby_cell(status: Option<&crate::api::StandbyStatus>) -> String {
    let describe = |it: &crate::api::StandbyStatus| match it.node.as_ref().zip(it.lag) {
        Some((node, lag)) => format!("{node}/{lag}"),
        None => it.reason.clone(),
    };
    status.map(describe).unwrap_or_default()
}

fn limits_cell(data: Option<&StoredVolume>) -> String {
    or_blank(&data.and_then(|it| it.status.io_limits.as_deref()))
}

fn volume_row<'c>(cache: &Cache, volume: &'c BerthVolume) -> Row<'c> {
    let (meta, spec, status) = (&volume.meta, &volume.spec, &volume.status);
    let (reason, message) = ready(&status.conditions);
    let cells = vec![
        ("NAME", meta.name.name().into()),
        ("KIND", if spec.view_of.is_some() { "view" } else { "bpv" }.into()),
        ("STATUS", reason),
        ("SIZE", or_blank(&status.size.or(spec.size.clone().try_into().ok()))),
        ("SHARED", spec.shared.to_string()),
        ("NODE", or_blank(&status.node)),
        ("RESERVATION", spec.reservation.clone()),
        ("AGE", age(meta)),
        ("STANDBY", standby_cell(status.standby.as_deref())),
        ("VOLUME-ID+", or_blank(&status.volume_id)),
        ("IO-LIMITS+", limits_cell(resolution::owned(cache, meta).next())),
        ("MESSAGE+", message),
    ];
    (meta, meta.name.namespace(), cells)
}

fn claim_row<'c>(cache: &Cache, claim: &'c Pvc) -> Row<'c> {
    let (meta, data) = (&claim.meta, resolution::owned(cache, &claim.meta).next());
    let state = match cache.classes.get(&claim.class) {
        _ if claim.bound => "Bound",
        Some(_) => "WaitingForFirstConsumer",
        None if cache.classes.all().next().is_some() => "ClassMissing",
        None => "Pending",
    };
    let (reason, message) = meta.waiting().unwrap_or((state, ""));
    let reservation = data.and_then(|it| it.attributes().reservation.as_ref());
    let cells = vec![
        ("NAME", meta.name.name().into()),
        ("KIND", "pvc".into()),
        ("STATUS", reason.into()),
        (
            "SIZE",
            if claim.bound { claim.capacity } else { claim.size }.to_string(),
        ),
        ("SHARED", claim.is_shared().to_string()),
        ("NODE", or_blank(&data.map(|it| &it.status.node))),
        ("RESERVATION", or_blank(&reservation)),
        ("AGE", age(meta)),
        (
            "STANDBY",
            standby_cell(data.and_then(|it| it.status.standby.as_deref())),
        ),
        ("VOLUME-ID+", or_blank(&data.map(|it| &it.id))),
        ("IO-LIMITS+", limits_cell(data)),
        ("MESSAGE+", message.into()),
    ];
    (meta, meta.name.namespace(), cells)
}

fn time_left(data: &StoredVolume) -> String {
    let forever = data.attributes().keep_for == Delay::Forever || data.status.kept_because.is_some();
    match (data.status.phase, data.status.erase_at) {
        (Phase::Erasing | Phase::Lost, _) => String::new(),
        (_, Some(deadline)) => roughly(Timestamp::now(), deadline),
        (_, None) if forever => "kept".into(),
        (_, None) => "not started".into(),
    }
}

/// The table of `berth volumes --released`, for some pieces of data.
pub fn data_table(pieces: &[&StoredVolume]) -> String {
    render(Format::Table, pieces.iter().map(|data| data_row(data).2).collect())
}

pub async fn released(connection: &Connection) -> anyhow::Result<()> {
    let within = connection.within();
    let scopes = [Scope::all(Kind::StoredVolume)];
    show(connection, "released data", &scopes, &[], |cache| {
        let unowned = cache
            .stored_volumes
            .all()
            .filter(|data| !matches!(data.status.phase, Phase::Incoming | Phase::Live));
        unowned
            .map(data_row)
            .filter(|(_, namespace, _)| within.is_empty() || *namespace == within)
            .collect()
    })
    .await
}

/// A snapshot may have the name of a volume.
pub fn owner_label(attributes: &VolumeAttributes) -> String {
    let prefix = if attributes.is_snapshot() { "snapshot/" } else { "" };
    format!("{prefix}{}", attributes.owner.name)
}

fn data_row(data: &StoredVolume) -> Row<'_> {
    let (attributes, status) = (data.attributes(), &data.status);
    let used = status.disk.as_ref().and_then(|disk| disk.used);
    let problem = status.problem.as_ref().map(|it| &it.message);
    let cells = vec![
        ("NAME", owner_label(attributes)),
        ("VOLUME-ID", data.id.to_string()),
        ("PHASE", format!("{:?}", status.phase)),
        ("SIZE", attributes.size.to_string()),
        ("NODE", status.node.clone()),
        ("TIME-LEFT", time_left(data)),
        ("MADE", format!("{:.0}", data.made_at())),
        ("RELEASED", moment(attributes.released_at)),
        ("USED", or_blank(&used.map(about))),
        ("KEEP-FOR+", attributes.keep_for.to_string()),
        ("STORE+", attributes.store.to_string()),
        ("NOTE+", or_blank(&problem.or(status.kept_because.as_ref()))),
    ];
    (&data.meta, &attributes.owner.namespace, cells)
}

pub async fn reservations(connection: &Connection) -> anyhow::Result<()> {
    let scopes = [Scope::within(Kind::Reservation, connection.within())];
    show(connection, "Reservations", &scopes, &[], |cache| {
        cache.reservations.all().map(reservation_row).collect()
    })
    .await
}

fn reservation_row(reservation: &Reservation) -> Row<'_> {
    let (meta, status) = (&reservation.meta, &reservation.status);
    let (reason, message) = ready(&status.conditions);
    let share = |name: &str| {
        let [used, held] = [&status.used, &status.held].map(|amounts| Resources::format(name, amounts.get(name)));
        if status.held.get(name) == 0 {
            String::new()
        } else {
            format!("{used}/{held}")
        }
    };
    let cells = vec![
        ("NAME", meta.name.name().into()),
        ("STATUS", reason),
        ("NODE", or_blank(&status.node)),
        ("CPU", share("cpu")),
        ("MEMORY", share("memory")),
        ("STORAGE", share("storage")),
        ("FOR", or_blank(&reservation.instance())),
        ("AGE", age(meta)),
        ("CONSUMERS+", status.consumers.join(",")),
        ("MESSAGE+", message),
    ];
    (meta, meta.name.namespace(), cells)
}

pub async fn snapshots(connection: &Connection) -> anyhow::Result<()> {
    let scopes = [Scope::within(Kind::Snapshot, connection.within())];
    show(connection, "Snapshots", &scopes, &[], |cache| {
        cache.snapshots.all().map(snapshot_row).collect()
    })
    .await
}

fn snapshot_row(snapshot: &Snapshot) -> Row<'_> {
    let (meta, status) = (&snapshot.meta, &snapshot.status);
    let (reason, message) = ready(&status.conditions);
    let cells = vec![
        ("NAME", meta.name.name().into()),
        ("STATUS", reason),
        ("VOLUMES", snapshot.spec.volumes.join(",")),
        ("TAKEN", moment(status.taken_at)),
        ("HELD", or_blank(&status.held.map(about))),
        ("PAUSE", or_blank(&status.pause)),
        ("NODE", or_blank(&status.node)),
        ("AGE", age(meta)),
        ("MESSAGE+", message),
    ];
    (meta, meta.name.namespace(), cells)
}

pub async fn backups(connection: &Connection) -> anyhow::Result<()> {
    let scopes = [Scope::within(Kind::Backup, connection.within())];
    show(connection, "Backups", &scopes, &[], |cache| {
        cache.backups.all().map(backup_row).collect()
    })
    .await
}

fn backup_row(backup: &crate::cache::Backup) -> Row<'_> {
    let (meta, status) = (&backup.meta, &backup.status);
    let (reason, message) = ready(&status.conditions);
    let state = match status.percent {
        _ if status.expired => "Expired".into(),
        Some(percent) => format!("{reason} {percent}%"),
        None => reason,
    };
    let rehearsal = status.rehearsal.as_ref().map(|it| {
        if it.failure.is_some() {
            "failed".into()
        } else {
            moment(Some(it.at))
        }
    });
    let cells = vec![
        ("NAME", meta.name.name().into()),
        ("STATUS", state),
        ("VOLUMES", backup.spec.volumes.join(",")),
        ("TO", backup.spec.to.clone()),
        ("TAKEN", moment(status.stored.as_ref().map(|it| it.taken_at))),
        ("SIZE", or_blank(&status.stored.as_ref().map(|it| about(it.held)))),
        ("REHEARSED", or_blank(&rehearsal)),
        ("MESSAGE+", message),
    ];
    (meta, meta.name.namespace(), cells)
}
