//! Version 1 of `record.json`, field by field. It has types of its own, so that no change to the API changes a disk.
//! A field may be added if it is left out at its default, so that each record without it still means the same.

use super::Record;
use crate::types::{
    Backend, Bytes, CopiedFrom, Delay, Labels, Origin, Owner, OwnerKind, StoreId, Taken, VolumeAttributes, VolumeId,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordV1 {
    serial: i64,
    live: bool,
    unused_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    project: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    taken: Option<TakenV1>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    moved_to: Option<VolumeId>,
    terms: TermsV1,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TermsV1 {
    store: StoreId,
    owner: OwnerV1,
    size: Bytes,
    backend: Backend,
    #[serde(default)]
    block: bool,
    #[serde(default)]
    shared: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    multi_pod: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reservation: Option<String>,
    keep_for: Delay,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    retain: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    set_aside: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    created_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    released_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshot_of: Option<OriginV1>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    automatic_backend: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lineage: Option<VolumeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    copied_from: Option<CopiedFromV1>,
    installation: String,
}

#[derive(Serialize, Deserialize)]
struct CopiedFromV1 {
    source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lineage: Option<VolumeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshot: Option<VolumeId>,
}

#[derive(Serialize, Deserialize)]
struct OriginV1 {
    volume: String,
    data: VolumeId,
    volumes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backend: Option<Backend>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TakenV1 {
    at: Timestamp,
    pause_millis: u64,
    cloned: bool,
    held: Bytes,
    held_together: Bytes,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OwnerV1 {
    kind: OwnerKind,
    namespace: String,
    #[serde(rename = "namespaceUID")]
    namespace_uid: String,
    name: String,
    uid: String,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    annotations: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    storage_class: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    access_modes: Vec<String>,
}

impl From<Record> for RecordV1 {
    fn from(
        Record {
            serial,
            live,
            unused_since,
            project,
            taken,
            moved_to,
            attributes,
        }: Record,
    ) -> Self {
        Self {
            serial,
            live,
            unused_since,
            project,
            taken: taken.map(Into::into),
            moved_to,
            terms: attributes.into(),
        }
    }
}

impl From<RecordV1> for Record {
    fn from(
        RecordV1 {
            serial,
            live,
            unused_since,
            project,
            taken,
            moved_to,
            terms,
        }: RecordV1,
    ) -> Self {
        Self {
            serial,
            live,
            unused_since,
            project,
            taken: taken.map(Into::into),
            moved_to,
            attributes: terms.into(),
        }
    }
}

/// Converts both ways between two structs with these fields, and after a semicolon these optional ones. A field that
/// either gains stops the build.
macro_rules! same_fields {
    ($one:ident, $other:ident: $($field:ident),* $(; $($optional:ident),*)?) => {
        impl From<$one> for $other {
            fn from($one { $($field,)* $($($optional,)*)? }: $one) -> Self {
                Self { $($field: $field.into(),)* $($($optional: $optional.map(Into::into),)*)? }
            }
        }

        impl From<$other> for $one {
            fn from($other { $($field,)* $($($optional,)*)? }: $other) -> Self {
                Self { $($field: $field.into(),)* $($($optional: $optional.map(Into::into),)*)? }
            }
        }
    };
}

same_fields! { Owner, OwnerV1: kind, namespace, namespace_uid, name, uid, labels, annotations, storage_class, access_modes }
same_fields! { CopiedFrom, CopiedFromV1: source, lineage, snapshot }
same_fields! { Origin, OriginV1: volume, data, volumes, backend }
same_fields! { Taken, TakenV1: at, pause_millis, cloned, held, held_together }
same_fields! {
    VolumeAttributes, TermsV1: store, owner, size, backend, block, shared, multi_pod, reservation, keep_for, retain,
    set_aside, created_at, released_at, installation, automatic_backend, lineage; snapshot_of, copied_from
}
