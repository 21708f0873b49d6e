//! Finds the node's directories from inside the agent's container.

use crate::api::names;
use crate::config::StoreSettings;
use crate::storage::linux::mountinfo::{self, Mount};
use crate::storage::{Disk, Listing, RealFs, Space, Stamp};
use crate::types::StoreId;
use std::io;
use std::path::{Component, Path, PathBuf};

const HOST: &str = "/host";
const MOST_LINKS: usize = 40;

/// Where a path on the node is here. Its symbolic links point within the node's root, and not the container's.
pub fn locate(path: &Path) -> io::Result<PathBuf> {
    resolve(Path::new(HOST), path)
}

/// The other way: what the node calls a path here.
pub fn on_node(path: &Path) -> PathBuf {
    Path::new("/").join(path.strip_prefix(HOST).unwrap_or(path))
}

fn resolve(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let (mut found, mut rest, mut links) = (root.to_owned(), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        match parts.next() {
            None => return Ok(found),
            Some(Component::Normal(name)) => found.push(name),
            Some(Component::RootDir) => found = root.to_owned(),
            Some(Component::ParentDir) if found != root => drop(found.pop()),
            Some(_) => {}
        }
        rest = parts.as_path().to_owned();
        if let Ok(target) = found.read_link() {
            found.pop();
            rest = target.join(rest);
            links += 1;
        }
        if links > MOST_LINKS {
            return Err(io::Error::other("its symbolic links form a loop"));
        }
    }
}

/// Where the agent keeps what need not outlive the node's pods.
pub fn plugin_dir(kubelet_dir: &Path) -> PathBuf {
    kubelet_dir.join("plugins").join(names::DRIVER)
}

/// Where the agent keeps what must outlive it, and not the node's boot.
pub fn run_dir() -> PathBuf {
    Path::new(HOST).join("run").join(names::DRIVER)
}

/// The node's own `/proc`.
pub fn processes() -> PathBuf {
    Path::new(HOST).join("proc")
}

pub fn has_selinux() -> bool {
    Path::new(HOST).join("sys/fs/selinux/enforce").exists()
}

/// Whether a directory is on a filesystem that the kubelet watches: its own, or that of the container images.
pub fn is_kubelets(dir: &Path, kubelet_dir: &str, mounts: &[Mount]) -> bool {
    let device = |path: &Path| mountinfo::containing(mounts, path).map(|mount| mount.device);
    let watched = [kubelet_dir, "/var/lib/containerd", "/var/lib/containers"];
    let mut found = watched.iter().filter_map(|path| locate(Path::new(path)).ok());
    found.any(|path| device(&path) == device(dir))
}

/// What one disk showed, even if it was unmounted meanwhile.
pub struct Opened {
    pub disk: Disk<RealFs>,
    pub stamp: Stamp,
    pub space: Space,
    pub listing: Listing,
}

/// Opens a configured directory, and makes it a store if it has never been one.
pub fn open(settings: &StoreSettings, node: &str) -> io::Result<Opened> {
    let disk = Disk {
        fs: RealFs,
        root: locate(Path::new(&settings.path))?,
    };
    if !settings.require_mount {
        std::fs::create_dir_all(&disk.root)?;
    }
    check_mount(settings, &disk.root)?;
    disk.held(|held| {
        let stamp = match held.stamp()? {
            Some(stamp) => stamp,
            None => {
                // It may be empty only because its disk has just been unmounted.
                check_mount(settings, &disk.root)?;
                held.initialize(StoreId::random()?, node)?
            }
        };
        Ok(Opened {
            disk: disk.clone(),
            stamp,
            space: held.space()?,
            listing: held.list()?,
        })
    })
}

fn check_mount(settings: &StoreSettings, root: &Path) -> io::Result<()> {
    if settings.require_mount && !mountinfo::table()?.iter().any(|mount| mount.point == root) {
        return Err(io::Error::other("no disk is mounted there, and requireMount is true"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_symbolic_link_is_followed_within_the_root_of_the_node() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        std::fs::create_dir(root.join("var")).unwrap();
        symlink("/data/disk", root.join("var/absolute")).unwrap();
        symlink("../../../data", root.join("var/relative")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        assert_eq!(
            resolve(root, Path::new("/var/absolute/berth")).unwrap(),
            root.join("data/disk/berth")
        );
        assert_eq!(resolve(root, Path::new("/var/relative/")).unwrap(), root.join("data"));
        assert!(
            resolve(root, Path::new("/loop"))
                .unwrap_err()
                .to_string()
                .contains("form a loop")
        );
    }
}
