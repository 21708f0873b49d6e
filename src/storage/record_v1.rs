//! Version 1 of `record.json`, field by field. It has types of its own, so that no change to the API changes a disk.
//! A field may be added if it is left out at its default, and if a release that ignores it loses no data.

use super::Record;
use crate::types::{Backend, Bytes, Delay, Labels, Owner, OwnerKind, StoreId, VolumeAttributes};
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
    installation: String,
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
            attributes,
        }: Record,
    ) -> Self {
        Self {
            serial,
            live,
            unused_since,
            project,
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
            terms,
        }: RecordV1,
    ) -> Self {
        Self {
            serial,
            live,
            unused_since,
            project,
            attributes: terms.into(),
        }
    }
}

/// Converts both ways between two structs with these fields. A field that either gains stops the build.
macro_rules! same_fields {
    ($one:ident, $other:ident: $($field:ident),*) => {
        impl From<$one> for $other {
            fn from($one { $($field),* }: $one) -> Self {
                Self { $($field: $field.into()),* }
            }
        }

        impl From<$other> for $one {
            fn from($other { $($field),* }: $other) -> Self {
                Self { $($field: $field.into()),* }
            }
        }
    };
}

same_fields! { Owner, OwnerV1: kind, namespace, namespace_uid, name, uid, labels, annotations, storage_class, access_modes }
same_fields! {
    VolumeAttributes, TermsV1: store, owner, size, backend, block, shared, multi_pod, reservation, keep_for, retain,
    set_aside, created_at, released_at, installation
}
