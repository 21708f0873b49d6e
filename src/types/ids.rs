use serde::{Deserialize, Serialize};
use std::fmt::{self, Write};

/// The SHA-256 of some strings, in hexadecimal, cut to `length` digits.
pub fn digest(parts: &[&str], length: usize) -> String {
    hex(
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, parts.join("\0").as_bytes()).as_ref(),
        length,
    )
}

fn hex(bytes: &[u8], length: usize) -> String {
    let mut text = String::new();
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    text.truncate(length);
    text
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an ID that Berth made")]
pub struct IdError(String);

/// IDs become paths, label keys and object names, so only one shape can ever be parsed.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $digits:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(compact_str::CompactString);
        super::written_as!($name, String);

        impl $name {
            pub fn derive(parts: &[&str]) -> Self {
                Self([$prefix, &digest(parts, $digits)].concat().into())
            }

            pub fn random() -> std::io::Result<Self> {
                let bytes: [u8; 16] = aws_lc_rs::rand::generate(&aws_lc_rs::rand::SystemRandom::new())
                    .map_err(|_| std::io::Error::other("the system gave no random numbers"))?
                    .expose();
                Ok(Self::derive(&[&hex(&bytes, 32)]))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = IdError;
            fn from_str(text: &str) -> Result<Self, IdError> {
                let digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
                match text.strip_prefix($prefix) {
                    Some(digits) if digits.len() == $digits && digits.bytes().all(digit) => Ok(Self(text.into())),
                    _ => Err(IdError(text.chars().take(64).collect())),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = IdError;
            fn try_from(text: String) -> Result<Self, IdError> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

id!(
    /// Names one disk directory, wherever it is mounted.
    StoreId, "store-", 16
);
id!(
    /// Names one piece of data, whoever owns it.
    VolumeId, "vol-", 20
);

/// A PV's `volumeHandle`. That of a view has more after the ID, because a kubelet takes PVs of one handle for one volume.
#[derive(Clone, Debug, PartialEq)]
pub struct Handle {
    pub data: VolumeId,
    /// The PV only shows the data, and does not stand for it.
    pub is_view: bool,
    /// It shows it to a Job that runs restic.
    pub is_for_job: bool,
}

impl Handle {
    const VIEW: &str = ".view-";
    const JOB: &str = "job-";

    pub fn of_job(data: &VolumeId, claim_uid: &str) -> String {
        format!("{data}{}{}{}", Self::VIEW, Self::JOB, digest(&[claim_uid], 16))
    }

    pub fn of_view(data: &VolumeId, claim_uid: &str) -> String {
        format!("{data}{}{}", Self::VIEW, digest(&[claim_uid], 16))
    }
}

impl std::str::FromStr for Handle {
    type Err = IdError;
    fn from_str(text: &str) -> Result<Self, IdError> {
        let view = text.split_once(Self::VIEW);
        Ok(Self {
            data: view.map_or(text, |(id, _)| id).parse()?,
            is_view: view.is_some(),
            is_for_job: view.is_some_and(|(_, rest)| rest.starts_with(Self::JOB)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_but_an_id_can_become_a_path() {
        let id = VolumeId::random().unwrap();
        assert_eq!(id.as_str().parse::<VolumeId>().unwrap(), id);
        for text in [
            "",
            "vol-",
            "vol-../../../../etc/pass",
            "vol-0123456789ABCDEF0123",
            "store-0123456789abcdef",
        ] {
            assert!(
                text.parse::<VolumeId>()
                    .unwrap_err()
                    .to_string()
                    .contains("is not an ID")
            );
        }
    }
}
