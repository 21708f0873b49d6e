//! `berth volumes`, `reservations` and `snapshots`.

use crate::api::{Condition, Phase};
use crate::cache::object::text;
use crate::cache::{BerthVolume, Cache, Kind, Meta, Pvc, Reservation, Snapshot, StoredVolume};
use crate::cli::cluster::connection::{Connection, ensure_loaded};
use crate::cli::cluster::tenant;
use crate::cli::output::{Format, about, or_blank, remark, roughly};
use crate::domain::{request, resolution};
use crate::runtime::Scope;
use crate::types::{Delay, Resources, VolumeAttributes};
use jiff::Timestamp;
use serde_json::{Value, json};

/// An object's row, with the namespace that it belongs to.
type Row<'c> = (&'c Meta, &'c str, Vec<String>);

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
    headings: &[&str],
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
    let (mut rows, format, everywhere) = (
        rows(&cache),
        connection.options.output,
        connection.options.all_namespaces,
    );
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
        let headings: Vec<&str> = everywhere
            .then_some("NAMESPACE")
            .into_iter()
            .chain(headings.iter().copied())
            .collect();
        format.table(
            &headings,
            rows.into_iter()
                .map(|(_, namespace, cells)| everywhere.then(|| namespace.into()).into_iter().chain(cells).collect()),
        );
    }
    Ok(())
}

fn ready(conditions: &[Condition]) -> (String, String) {
    Condition::ready(conditions)
        .map(|it| (it.reason.clone(), it.message.clone()))
        .unwrap_or_default()
}

fn age(meta: &Meta) -> String {
    roughly(meta.created, Timestamp::now())
}

pub async fn volumes(connection: &Connection) -> anyhow::Result<()> {
    let scopes = [Kind::BerthVolume, Kind::Pvc].map(|kind| Scope::within(kind, connection.within()));
    let headings = [
        "NAME",
        "KIND",
        "STATUS",
        "SIZE",
        "SHARED",
        "NODE",
        "RESERVATION",
        "AGE",
        "VOLUME-ID+",
        "MESSAGE+",
    ];
    show(
        connection,
        "volumes",
        &scopes,
        &[Kind::Class, Kind::StoredVolume, Kind::CorePv],
        &headings,
        volume_rows,
    )
    .await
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
        .map(volume_row)
        .chain(claims.map(|claim| claim_row(cache, claim)))
        .collect()
}

fn volume_row(volume: &BerthVolume) -> Row<'_> {
    let (meta, spec, status) = (&volume.meta, &volume.spec, &volume.status);
    let (reason, message) = ready(&status.conditions);
    let cells = vec![
        meta.name.name().into(),
        if spec.view_of.is_some() { "view" } else { "bpv" }.into(),
        reason,
        or_blank(&status.size.or(spec.size.clone().try_into().ok())),
        spec.shared.to_string(),
        or_blank(&status.node),
        spec.reservation.clone(),
        age(meta),
        or_blank(&status.volume_id),
        message,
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
    let cells = vec![
        meta.name.name().into(),
        "pvc".into(),
        reason.into(),
        if claim.bound { claim.capacity } else { claim.size }.to_string(),
        claim.is_shared().to_string(),
        or_blank(&data.map(|it| &it.status.node)),
        or_blank(&data.and_then(|it| it.attributes().reservation.as_ref())),
        age(meta),
        or_blank(&data.map(|it| &it.id)),
        message.into(),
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

const DATA_HEADINGS: [&str; 12] = [
    "NAME",
    "VOLUME-ID",
    "PHASE",
    "SIZE",
    "NODE",
    "TIME-LEFT",
    "MADE",
    "RELEASED",
    "USED",
    "KEEP-FOR+",
    "STORE+",
    "NOTE+",
];

/// The table of `berth volumes --released`, for some pieces of data.
pub fn data_table(pieces: &[&StoredVolume]) -> String {
    Format::Table.render(&DATA_HEADINGS, pieces.iter().map(|data| data_row(data).2))
}

pub async fn released(connection: &Connection) -> anyhow::Result<()> {
    let within = connection.within();
    show(
        connection,
        "released data",
        &[Scope::all(Kind::StoredVolume)],
        &[],
        &DATA_HEADINGS,
        |cache| {
            let unowned = cache
                .stored_volumes
                .all()
                .filter(|data| !matches!(data.status.phase, Phase::Incoming | Phase::Live));
            unowned
                .map(data_row)
                .filter(|(_, namespace, _)| within.is_empty() || *namespace == within)
                .collect()
        },
    )
    .await
}

/// A snapshot may have the name of a volume.
pub fn owner_label(attributes: &VolumeAttributes) -> String {
    let prefix = if attributes.is_snapshot() { "snapshot/" } else { "" };
    format!("{prefix}{}", attributes.owner.name)
}

fn data_row(data: &StoredVolume) -> Row<'_> {
    let (attributes, status) = (data.attributes(), &data.status);
    let cells = vec![
        owner_label(attributes),
        data.id.to_string(),
        format!("{:?}", status.phase),
        attributes.size.to_string(),
        status.node.clone(),
        time_left(data),
        format!("{:.0}", data.made_at()),
        or_blank(&attributes.released_at.map(|time| format!("{time:.0}"))),
        or_blank(&status.disk.as_ref().and_then(|disk| disk.used).map(about)),
        attributes.keep_for.to_string(),
        attributes.store.to_string(),
        or_blank(
            &status
                .problem
                .as_ref()
                .map(|it| &it.message)
                .or(status.kept_because.as_ref()),
        ),
    ];
    (&data.meta, &attributes.owner.namespace, cells)
}

pub async fn reservations(connection: &Connection) -> anyhow::Result<()> {
    let headings = [
        "NAME",
        "STATUS",
        "NODE",
        "CPU",
        "MEMORY",
        "STORAGE",
        "FOR",
        "AGE",
        "CONSUMERS+",
        "MESSAGE+",
    ];
    let scopes = [Scope::within(Kind::Reservation, connection.within())];
    show(connection, "Reservations", &scopes, &[], &headings, |cache| {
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
        meta.name.name().into(),
        reason,
        or_blank(&status.node),
        share("cpu"),
        share("memory"),
        share("storage"),
        or_blank(&reservation.instance()),
        age(meta),
        status.consumers.join(","),
        message,
    ];
    (meta, meta.name.namespace(), cells)
}

pub async fn snapshots(connection: &Connection) -> anyhow::Result<()> {
    let headings = [
        "NAME", "STATUS", "VOLUMES", "TAKEN", "HELD", "PAUSE", "NODE", "AGE", "MESSAGE+",
    ];
    let scopes = [Scope::within(Kind::Snapshot, connection.within())];
    show(connection, "Snapshots", &scopes, &[], &headings, |cache| {
        cache.snapshots.all().map(snapshot_row).collect()
    })
    .await
}

fn snapshot_row(snapshot: &Snapshot) -> Row<'_> {
    let (meta, status) = (&snapshot.meta, &snapshot.status);
    let (reason, message) = ready(&status.conditions);
    let cells = vec![
        meta.name.name().into(),
        reason,
        snapshot.spec.volumes.join(","),
        or_blank(&status.taken_at.map(|time| format!("{time:.0}"))),
        or_blank(&status.held.map(about)),
        or_blank(&status.pause),
        or_blank(&status.node),
        age(meta),
        message,
    ];
    (meta, meta.name.namespace(), cells)
}
