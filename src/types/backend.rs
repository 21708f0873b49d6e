//! The backends, and what each can do. Rules ask for a capability, and never for a backend by name.

use super::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum Backend {
    #[default]
    Directory,
    Image,
    Quota,
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// A volume is a filesystem of its own. Its size is a hard limit, it takes that filesystem's mount options, and
    /// its use is read off and not found by a walk.
    pub own_filesystem: bool,
    /// Its size is a limit that can be lowered.
    pub shrinks: bool,
    /// A volume takes all its blocks when it is made, so a store that fills up does not hurt it.
    pub preallocates: bool,
    /// A pod can have a volume as a raw block device.
    pub raw_block: bool,
    pub smallest_size: Bytes,
}

impl Backend {
    pub fn all() -> &'static [Self] {
        <Self as clap::ValueEnum>::value_variants()
    }

    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Directory | Self::Quota => Capabilities {
                own_filesystem: false,
                shrinks: self == Self::Quota,
                preallocates: false,
                raw_block: false,
                smallest_size: Bytes::ZERO,
            },
            Self::Image => Capabilities {
                own_filesystem: true,
                shrinks: false,
                preallocates: true,
                raw_block: true,
                smallest_size: Bytes::mebi(16),
            },
        }
    }

    /// Nothing writes to a snapshot, so it needs no limit.
    pub fn of_snapshots(self) -> Self {
        match self {
            Self::Quota => Self::Directory,
            Self::Directory | Self::Image => self,
        }
    }

    /// Whether data of this backend can change to another where it lies.
    pub fn converts_to(self, other: Self) -> bool {
        (self, other) == (Self::Directory, Self::Quota)
    }
}
