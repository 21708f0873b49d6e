//! The two files that Berth reads back: a store's stamp and a volume's record.

use super::record_v2::RecordV2;
use crate::types::Sealed;
use crate::types::{StoreId, Taken, VolumeAttributes, VolumeId, digest};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub id: StoreId,
    pub epoch: i64,
    /// The node that last used it.
    pub node: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "RecordV2", into = "RecordV2")]
pub struct Record {
    /// Counts the writes of this record.
    pub serial: i64,
    /// Whether the data has an owner.
    pub live: bool,
    /// Since when it has had no owner and no mount. The delay counts from here.
    pub unused_since: Option<Timestamp>,
    /// The project ID of a Quota volume's files on XFS or ext4.
    pub project: Option<u32>,
    /// Present if the data began as a copy.
    pub taken: Option<Taken>,
    /// The data that is about to take its place. While this stands, it is never mounted.
    pub fence: Option<VolumeId>,
    /// Present on a standby that takes no more rounds. No other becomes a volume.
    pub sealed: Option<Sealed>,
    pub attributes: VolumeAttributes,
}

/// Each file has a version of its own.
pub trait VersionedFile: Serialize + DeserializeOwned {
    const VERSION: u64;

    /// Turns the body of the version before into this one's.
    fn upgrade(body: Value) -> Value {
        body
    }
}

impl VersionedFile for Stamp {
    const VERSION: u64 = 1;
}

impl VersionedFile for Record {
    const VERSION: u64 = 2;

    fn upgrade(body: Value) -> Value {
        super::record_v2::upgrade(body)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has format version {found}, and this Berth reads up to {known}; upgrade Berth")]
    Newer { found: u64, known: u64 },
    #[error("it is damaged: {0}")]
    Damaged(String),
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    sha256: String,
    #[serde(borrow)]
    body: &'a RawValue,
}

pub fn encode<T: VersionedFile>(body: &T) -> std::io::Result<Vec<u8>> {
    let body = serde_json::to_string_pretty(body)?;
    let version = T::VERSION;
    let sum = digest(&[&body], 64);
    Ok(format!("{{\"version\": {version}, \"sha256\": \"{sum}\", \"body\": {body}}}\n").into_bytes())
}

pub fn decode<T: VersionedFile>(bytes: &[u8]) -> Result<T, FormatError> {
    let damaged = |error: serde_json::Error| FormatError::Damaged(error.to_string());
    let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version > T::VERSION {
        return Err(FormatError::Newer {
            found: version,
            known: T::VERSION,
        });
    }
    let Envelope { sha256, body } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version == 0 || sha256 != digest(&[body.get()], 64) {
        return Err(FormatError::Damaged("its checksum does not match".into()));
    }
    if version < T::VERSION {
        let old: Value = serde_json::from_str(body.get()).map_err(damaged)?;
        return serde_json::from_value(T::upgrade(old)).map_err(damaged);
    }
    serde_json::from_str(body.get()).map_err(damaged)
}

pub fn is_outdated<T: VersionedFile>(bytes: &[u8]) -> bool {
    serde_json::from_slice(bytes).is_ok_and(|Versioned { version }| version < T::VERSION)
}
