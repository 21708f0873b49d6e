//! Version 2 of `record.json`, field by field. It has types of its own, so that no change to the API changes a disk.
//! A field may be added if it is left out at its default, so that each record without it still means the same.

use super::Record;
use crate::types::{
    Backend, Bytes, CopiedFrom, Delay, Incoming, Labels, Origin, Owner, OwnerKind, Replaced, RequestKind, Requester,
    Role, StoreId, Superseded, Taken, VolumeAttributes, VolumeId,
};
use crate::types::{Sealed, Standby};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;

/// Version 1 has no generations, names the fence `movedTo`, and has flags in place of a role.
pub fn upgrade(mut record: Value) -> Value {
    let Some(terms) = record.get("terms").filter(|terms| terms.is_object()) else {
        return record;
    };
    let fence = record["movedTo"].clone();
    let role = match (&terms["snapshotOf"], terms["setAside"] == true, &terms["releasedAt"]) {
        (Value::Object(origin), _, _) => json!({"snapshot": origin}),
        (_, true, Value::Null) => json!("setAside"),
        (_, true, _) => json!({"superseded": {"by": fence, "moved": fence.is_string()}}),
        (_, false, _) => json!("volume"),
    };
    record["terms"]["role"] = role;
    record["terms"]["generation"] = json!(0);
    record["fence"] = fence;
    record
}

/// Declares the disk's twin of a struct, and converts both ways. A field that either lacks stops the build. The fields
/// after `each` are options or lists of twins.
macro_rules! twin {
    ($visibility:vis $twin:ident of $original:ident {
        $($(#[$serde:meta])* $field:ident: $type:ty,)*
    } $(each $method:ident { $(#[$each_serde:meta])* $each:ident: $each_type:ty })*) => {
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        $visibility struct $twin {
            $($(#[$serde])* $field: $type,)*
            $($(#[$each_serde])* $each: $each_type,)*
        }

        impl From<$original> for $twin {
            fn from($original { $($field,)* $($each,)* }: $original) -> Self {
                Self { $($field: $field.into(),)* $($each: $method($each),)* }
            }
        }

        impl From<$twin> for $original {
            fn from($twin { $($field,)* $($each,)* }: $twin) -> Self {
                Self { $($field: $field.into(),)* $($each: $method($each),)* }
            }
        }
    };
}

fn option<A: Into<B>, B>(value: Option<A>) -> Option<B> {
    value.map(Into::into)
}

fn boxed<A: Into<B>, B>(value: Option<Box<A>>) -> Option<Box<B>> {
    value.map(|it| Box::new((*it).into()))
}

fn list<A: Into<B>, B>(values: Vec<A>) -> Vec<B> {
    values.into_iter().map(Into::into).collect()
}

twin! {
    pub RecordV2 of Record {
        serial: i64,
        live: bool,
        unused_since: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        project: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fence: Option<VolumeId>,
        #[serde(rename = "terms")]
        attributes: TermsV2,
    }
    each option { #[serde(default, skip_serializing_if = "Option::is_none")] taken: Option<TakenV2> }
    each option { #[serde(default, skip_serializing_if = "Option::is_none")] sealed: Option<SealedV2> }
}

twin! {
    TermsV2 of VolumeAttributes {
        store: StoreId,
        owner: OwnerV2,
        role: RoleV2,
        generation: i64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        supersedes: Option<VolumeId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lineage: Option<VolumeId>,
        size: Bytes,
        backend: Backend,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        automatic_backend: bool,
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
        #[serde(default, skip_serializing_if = "Option::is_none")]
        created_at: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        released_at: Option<Timestamp>,
        installation: Arc<str>,
    }
    each boxed { #[serde(default, skip_serializing_if = "Option::is_none")] copied_from: Option<Box<CopiedFromV2>> }
    each list { #[serde(default, skip_serializing_if = "Vec::is_empty")] history: Vec<ReplacedV2> }
}

twin! {
    OwnerV2 of Owner {
        kind: OwnerKind,
        namespace: String,
        #[serde(rename = "namespaceUID")]
        namespace_uid: Arc<str>,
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
}

twin!(CopiedFromV2 of CopiedFrom { source: String, lineage: Option<VolumeId>, snapshot: Option<VolumeId>, });
twin! {
    OriginV2 of Origin {
        volume: String,
        data: VolumeId,
        volumes: Vec<String>,
        backend: Option<Backend>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        moved_to: Option<VolumeId>,
    }
}
twin!(TakenV2 of Taken { at: Timestamp, pause_millis: u64, cloned: bool, held: Bytes, held_together: Bytes, });
twin!(SealedV2 of Sealed {
    request: String,
    at: Timestamp,
});

twin!(StandbyV2 of Standby {
    of: VolumeId,
});

twin!(IncomingV2 of Incoming { by: RequesterV2, replaces: Option<VolumeId>, });
twin!(SupersededV2 of Superseded { by: Option<VolumeId>, moved: bool, });
twin!(RequesterV2 of Requester { kind: RequestKind, name: String, spec: String, });
twin!(ReplacedV2 of Replaced { by: RequesterV2, at: Timestamp, data: Option<VolumeId>, });

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RoleV2 {
    Volume,
    Snapshot(OriginV2),
    Incoming(IncomingV2),
    Standby(StandbyV2),
    Superseded(SupersededV2),
    SetAside,
}

impl From<Role> for RoleV2 {
    fn from(role: Role) -> Self {
        match role {
            Role::Volume => Self::Volume,
            Role::Snapshot(origin) => Self::Snapshot(origin.into()),
            Role::Incoming(incoming) => Self::Incoming(incoming.into()),
            Role::Superseded(superseded) => Self::Superseded(superseded.into()),
            Role::Standby(standby) => Self::Standby(standby.into()),
            Role::SetAside => Self::SetAside,
        }
    }
}

impl From<RoleV2> for Role {
    fn from(role: RoleV2) -> Self {
        match role {
            RoleV2::Volume => Self::Volume,
            RoleV2::Snapshot(origin) => Self::Snapshot(origin.into()),
            RoleV2::Incoming(incoming) => Self::Incoming(incoming.into()),
            RoleV2::Superseded(superseded) => Self::Superseded(superseded.into()),
            RoleV2::Standby(standby) => Self::Standby(standby.into()),
            RoleV2::SetAside => Self::SetAside,
        }
    }
}
