//! Plain values that both the cluster and the disk format are written in.

mod attributes;
mod backend;
mod bytes;
mod cron;
mod delay;
mod ids;
mod io_limits;
pub mod labels;
mod mount_options;
pub mod quantity;
mod resources;
mod role;

pub use attributes::{CopiedFrom, Owner, OwnerKind, Taken, VolumeAttributes};
pub use backend::{Backend, Capabilities};
pub use bytes::Bytes;
pub use cron::Cron;
pub use delay::Delay;
pub use ids::{Handle, StoreId, VolumeId, digest};
pub use io_limits::IoLimits;
pub use labels::Labels;
pub use mount_options::MountOptions;
pub use resources::{Resources, STORAGE};
pub use role::{Incoming, Origin, Replaced, RequestKind, Requester, Role, Sealed, Standby, Superseded};

/// Gives a type the schema of the plainer one that it is written as.
macro_rules! written_as {
    ($type:ty, $plain:ty) => {
        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <$plain>::json_schema(generator)
            }
        }
    };
}
pub(crate) use written_as;

/// Joins names for a message, cutting a long list short.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// Text as one word of a command that a user may paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub fn is_zero(number: &i64) -> bool {
    *number == 0
}
