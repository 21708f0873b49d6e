//! Mounts volumes, and reads from the kernel who has them mounted.

use super::loop_device::Loop;
use super::ownership::{self, FsGroup};
use super::{ext4, mountinfo};
use crate::storage::{Disk, Fs, RealFs};
use crate::types::{Backend, MountOptions, VolumeAttributes, VolumeId};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// Mounts made here are private to this process, and go with it.
const SCRATCH: &str = "/run/berth";

/// Runs something on a mount that only this process sees.
fn with_scratch<T>(
    attach: impl FnOnce(&Path) -> Result<(), Errno>,
    work: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let place = Path::new(SCRATCH).join(NEXT.fetch_add(1, Ordering::Relaxed).to_string());
    std::fs::create_dir_all(&place)?;
    let result = attach(&place).map_err(io::Error::from).and_then(|()| work(&place));
    let _ = mount::unmount(&place, UnmountFlags::DETACH);
    let _ = std::fs::remove_dir(&place);
    result
}

pub fn with_image<T>(device: &Loop, options: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    // A loop device zeroes blocks by punching holes in its image, which gives their room away. So ext4 is kept from
    // zeroing its inode tables, which read as zeroes anyway, and the ends of extents.
    let options = CString::new(format!("errors=remount-ro,noinit_itable,{options}"))?;
    let work = |place: &Path| {
        device.switch_off("fs/ext4", "extent_max_zeroout_kb");
        work(place)
    };
    with_scratch(|place| mount::mount(device.path(), place, "ext4", MountFlags::empty(), options.as_c_str()), work)
}

/// A mount's flags do not travel to the host after the mount has, so they are set on a private mount first.
fn bind(source: &Path, target: &Path, options: &MountOptions) -> io::Result<()> {
    let flag = |name: &&str| match *name {
        "ro" => MountFlags::RDONLY,
        "noexec" => MountFlags::NOEXEC,
        "nosuid" => MountFlags::NOSUID,
        "nodev" => MountFlags::NODEV,
        "noatime" => MountFlags::NOATIME,
        "nodiratime" => MountFlags::NODIRATIME,
        "strictatime" => MountFlags::STRICTATIME,
        _ => MountFlags::empty(),
    };
    let flags: MountFlags = options.flags.iter().map(flag).collect();
    std::fs::create_dir_all(target)?;
    let work = |place: &Path| {
        if !flags.is_empty() {
            // A remount replaces all flags, so those that the disk was mounted with are given again.
            let inherited = rustix::fs::statvfs(place)?.f_flag.bits()
                & (libc::ST_RDONLY | libc::ST_NOSUID | libc::ST_NODEV | libc::ST_NOEXEC);
            mount::mount_remount(
                place,
                flags | MountFlags::BIND | MountFlags::from_bits_truncate(inherited as u32),
                "",
            )?;
        }
        Ok(mount::mount_bind(place, target)?)
    };
    with_scratch(|place| mount::mount_bind(source, place), work)
}

/// Unmounts a target and removes it, as far as that is still to be done.
pub fn unmount(target: &Path) -> io::Result<()> {
    loop {
        match mount::unmount(target, UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => break,
            Err(error) => return Err(error.into()),
        }
    }
    // Never a whole tree: if anything is inside, it may be somebody's data.
    match if target.is_dir() { std::fs::remove_dir(target) } else { std::fs::remove_file(target) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// One volume's data. The caller holds that volume's lock.
pub struct VolumeData<'a> {
    pub disk: &'a Disk<RealFs>,
    pub id: &'a VolumeId,
    pub attributes: &'a VolumeAttributes,
}

impl VolumeData<'_> {
    fn path(&self) -> PathBuf {
        self.disk.data_path(self.id, self.attributes.backend)
    }

    /// Where it, or a part of it, is mounted.
    pub fn mount_points(&self) -> io::Result<Vec<PathBuf>> {
        let mut mounts = mountinfo::table()?;
        if self.attributes.backend == Backend::Directory {
            mounts.retain(|mount| mount.directory_volume().as_ref() == Some(self.id));
        } else {
            let Some(device) = Loop::find(&self.path())? else { return Ok(Vec::new()) };
            let (number, node) = (device.number()?, Path::new("/").join(&device.name));
            mounts.retain(|mount| mount.device == number || mount.root == node);
        }
        Ok(mounts.into_iter().map(|mount| mount.point).collect())
    }

    /// Whether anything still uses it. A raw device that no mount refers to is let go first.
    pub fn is_in_use(&self) -> io::Result<bool> {
        if !self.mount_points()?.is_empty() {
            return Ok(true);
        }
        if self.attributes.block {
            Loop::find(&self.path())?.map(Loop::detach).transpose()?;
        }
        Ok(self.attributes.backend == Backend::Image && Loop::find(&self.path())?.is_some())
    }

    pub fn resize(&self) -> io::Result<()> {
        ext4::resize(&self.path(), self.attributes.block)
    }

    pub fn publish(&self, target: &Path, options: &MountOptions, group: Option<FsGroup>) -> io::Result<()> {
        let (path, read_only) = (self.path(), options.flags.contains(&"ro"));
        let share = |data: &Path| {
            if !read_only && !RealFs.space(data)?.read_only {
                ownership::apply(data, &self.disk.volume_dir(self.id), self.attributes.shared, group)?;
            }
            bind(data, target, options)
        };
        if self.attributes.backend == Backend::Directory {
            return share(&path);
        }
        // Pods that mount a device together share it. The kubelet keeps those that may only read from writing.
        let read_only = read_only && (self.attributes.is_exclusive() || self.disk.space()?.read_only);
        let device = match Loop::find(&path)? {
            Some(device) if self.attributes.block && device.is_read_only()? != read_only => {
                if !self.mount_points()?.is_empty() {
                    return Err(io::Error::other("another pod has its device attached read-only; restart that pod"));
                }
                return device.detach().and(Err(io::Error::other("its device is still attached for an earlier pod")));
            }
            Some(device) => device,
            None if self.attributes.block => Loop::attach(&path, false, read_only)?,
            None => ext4::check(&path).and_then(|()| Loop::attach(&path, true, false))?,
        };
        if self.attributes.block {
            target.parent().map(std::fs::create_dir_all).transpose()?;
            RealFs.write(target, b"")?;
            return Ok(mount::mount_bind(device.path(), target)?);
        }
        // Pods get a subdirectory, so that a new volume is empty of lost+found too.
        with_image(&device, &options.ext4.join(","), |root| {
            let data = root.join("data");
            if RealFs.is_dir(&data)?.is_none() {
                let draft = root.join("data.new");
                RealFs.remove(&draft)?;
                RealFs.make_dir(&draft, 0o777)?;
                RealFs.rename(&draft, &data)?;
                RealFs.sync(root)?;
            }
            share(&data)
        })
    }
}
