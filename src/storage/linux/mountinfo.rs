//! Reads the kernel's mount tables. Paths in them are bytes, which the crates for this take for UTF-8.

use crate::types::VolumeId;
use std::collections::BTreeMap;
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
    pub read_only: bool,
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

    /// Whether it is one of the kubelet's own, as the node has it or a container that sees the kubelet's directory.
    pub fn is_kubelets(&self) -> bool {
        self.point
            .iter()
            .any(|part| part == "kubernetes.io~csi" || part == "volume-subpaths")
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ').skip(2);
        let device = super::device_number(str::from_utf8(fields.next()?).ok()?)?;
        let root = unescape(fields.next()?);
        let point = unescape(fields.next()?);
        let read_only = fields.next()?.starts_with(b"ro");
        let mut rest = fields.skip_while(|field| *field != b"-").skip(1);
        Some(Self {
            device,
            root,
            point,
            read_only,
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
    let is_of_it = |mount: &Mount| mount.device == home.device && mount.root.starts_with(&root);
    Ok(!processes_with(processes, is_of_it)?.is_empty())
}

/// The directories, under a `/proc`, of the processes that see some mount.
pub fn processes_with(processes: &Path, is_meant: impl Fn(&Mount) -> bool) -> io::Result<Vec<PathBuf>> {
    let mut namespaces: BTreeMap<PathBuf, bool> = BTreeMap::new();
    let mut found = Vec::new();
    for entry in std::fs::read_dir(processes)? {
        let entry = entry?;
        let (process, is_process) = (entry.path(), entry.file_name().to_string_lossy().parse::<u32>().is_ok());
        // A process may end at any moment.
        let (true, Ok(namespace)) = (is_process, std::fs::read_link(process.join("ns/mnt"))) else {
            continue;
        };
        if !namespaces.contains_key(&namespace) {
            let Ok(mounts) = table_of(&process) else { continue };
            namespaces.insert(namespace.clone(), mounts.iter().any(&is_meant));
        }
        if namespaces.get(&namespace) == Some(&true) {
            found.push(process);
        }
    }
    Ok(found)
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
                read_only: false,
                device: rustix::fs::makedev(7, 3),
                root: r"/a\b".into(),
                point: "/mnt/my disk".into(),
                kind: "ext4".into(),
                source: "/dev/loop3".into(),
            }
        );
    }
}
