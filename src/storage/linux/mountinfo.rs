//! Reads the kernel's mount tables. Paths in them are bytes, which the crates for this take for UTF-8.

use crate::types::VolumeId;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub device: u64,
    /// The path of its source within its filesystem.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The type of its filesystem.
    pub kind: String,
    /// Its device, as that was named when it was mounted.
    pub source: PathBuf,
}

impl Mount {
    /// The Directory or Quota volume that this is a mount of, whole or in part.
    pub fn directory_volume(&self) -> Option<VolumeId> {
        let ids = self
            .root
            .ancestors()
            .filter(|path| path.ends_with("data"))
            .filter_map(|data| data.parent()?.file_name()?.to_str()?.parse().ok());
        // A pod can name its own directories as it likes, so the outermost counts.
        ids.last()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ').skip(2);
        let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
        let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
        let root = unescape(fields.next()?);
        let point = unescape(fields.next()?);
        let mut rest = fields.skip_while(|field| *field != b"-").skip(1);
        Some(Self {
            device,
            root,
            point,
            kind: String::from_utf8_lossy(rest.next().unwrap_or_default()).into_owned(),
            source: unescape(rest.next().unwrap_or_default()),
        })
    }
}

/// The kernel writes a space as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(
            str::from_utf8(digits)
                .ok()
                .and_then(|digits| u8::from_str_radix(digits, 8).ok()),
        );
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

pub fn table() -> io::Result<Vec<Mount>> {
    table_of(Path::new("/proc/self"))
}

fn table_of(process: &Path) -> io::Result<Vec<Mount>> {
    Ok(std::fs::read(process.join("mountinfo"))?
        .split(|byte| *byte == b'\n')
        .filter_map(Mount::parse)
        .collect())
}

/// The mount that a path lies in. Of several at one point, the last hides the rest.
pub fn containing<'m>(mounts: &'m [Mount], path: &Path) -> Option<&'m Mount> {
    mounts
        .iter()
        .filter(|mount| path.starts_with(&mount.point))
        .max_by_key(|mount| mount.point.as_os_str().len())
}

/// Whether any process under a `/proc` has a directory, or a part of it, mounted. A hostPath shows in no table but
/// its container's. A directory that is a mount point itself cannot be told from the mounts of it, and counts as not.
pub fn is_mounted_anywhere(dir: &Path, processes: &Path) -> io::Result<bool> {
    let own = table()?;
    let Some(home) = containing(&own, dir).filter(|home| home.point != dir) else {
        return Ok(false);
    };
    let root = home.root.join(dir.strip_prefix(&home.point).map_err(io::Error::other)?);
    let mut namespaces = BTreeSet::new();
    for process in std::fs::read_dir(processes)? {
        let process = process?.path();
        // A process may end at any moment, and other entries are no processes at all.
        let is_new = std::fs::read_link(process.join("ns/mnt")).is_ok_and(|namespace| namespaces.insert(namespace));
        let mounts = if is_new {
            table_of(&process).unwrap_or_default()
        } else {
            Vec::new()
        };
        if mounts
            .iter()
            .any(|mount| mount.device == home.device && mount.root.starts_with(&root))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_with_spaces_is_read_whole() {
        let mount =
            Mount::parse(br"36 35 7:3 /a\134b /mnt/my\040disk rw,noatime master:1 - ext4 /dev/loop3 rw").unwrap();
        assert_eq!(
            mount,
            Mount {
                device: rustix::fs::makedev(7, 3),
                root: r"/a\b".into(),
                point: "/mnt/my disk".into(),
                kind: "ext4".into(),
                source: "/dev/loop3".into(),
            }
        );
    }
}
