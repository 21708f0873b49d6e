//! POSIX ACLs, in the kernel's encoding for extended attributes.

use rustix::fd::OwnedFd;
use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;
use std::collections::BTreeMap;

pub const ACCESS: &str = "system.posix_acl_access";
pub const DEFAULT: &str = "system.posix_acl_default";

const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const UNNAMED: u32 = u32::MAX;
/// The longest value of an extended attribute.
const LONGEST: usize = 1 << 16;

/// Rights by tag and ID, in the order that the kernel wants them.
#[derive(Clone, PartialEq)]
pub struct Acl(BTreeMap<(u16, u32), u16>);

impl Acl {
    /// The ACL that gives just what a mode gives.
    pub fn from_mode(mode: u32) -> Self {
        let rights = |shift: u32| (mode >> shift & 7) as u16;
        let entries = [
            (OWNER, rights(6)),
            (OWNING_GROUP, rights(3)),
            (MASK, rights(3)),
            (OTHERS, rights(0)),
        ];
        Self(
            entries
                .into_iter()
                .map(|(tag, rights)| ((tag, UNNAMED), rights))
                .collect(),
        )
    }

    pub fn read(file: &OwnedFd, name: &str) -> Result<Option<Self>, Errno> {
        let mut bytes = Vec::with_capacity(LONGEST);
        match fs::fgetxattr(file, name, rustix::buffer::spare_capacity(&mut bytes)) {
            Err(Errno::NODATA) => return Ok(None),
            other => other?,
        };
        let (entries, _) = bytes.get(size_of_val(&VERSION)..).unwrap_or_default().as_chunks::<8>();
        let entry = |&[t0, t1, r0, r1, i0, i1, i2, i3]: &[u8; 8]| {
            (
                (u16::from_le_bytes([t0, t1]), u32::from_le_bytes([i0, i1, i2, i3])),
                u16::from_le_bytes([r0, r1]),
            )
        };
        Ok(Some(Self(entries.iter().map(entry).collect())))
    }

    pub fn write(&self, file: &OwnedFd, name: &str) -> Result<(), Errno> {
        let mut bytes = VERSION.to_le_bytes().to_vec();
        for ((tag, id), rights) in &self.0 {
            bytes.extend(tag.to_le_bytes());
            bytes.extend(rights.to_le_bytes());
            bytes.extend(id.to_le_bytes());
        }
        fs::fsetxattr(file, name, &bytes, XattrFlags::empty())
    }

    /// Gives a group what the mask lets through. The mask is what `chmod` sets, so a private file stays private.
    pub fn admit(&mut self, group: u32) {
        let owning_group = self.0.get(&(OWNING_GROUP, UNNAMED)).copied().unwrap_or(0);
        self.0.entry((MASK, UNNAMED)).or_insert(owning_group);
        self.0.entry((NAMED_GROUP, group)).or_insert(7);
    }

    pub fn is_open_to_all(&self) -> bool {
        self.0.get(&(OTHERS, UNNAMED)) == Some(&7)
    }
}
