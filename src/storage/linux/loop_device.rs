//! Loop devices. The kernel offers them only through ioctls.

#![allow(unsafe_code)]

use super::checked;
use rustix::fs::{CWD, FileType, mknodat};
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The node's own sysfs. A container's may be read-only, even if the container is privileged.
const WRITABLE_SYSFS: &str = "/host/sys";

// From linux/loop.h.
const CLEAR_FD: libc::Ioctl = 0x4C01;
const GET_STATUS64: libc::Ioctl = 0x4C05;
const SET_CAPACITY: libc::Ioctl = 0x4C07;
const CONFIGURE: libc::Ioctl = 0x4C0A;
const CONTROL_GET_FREE: libc::Ioctl = 0x4C82;
const READ_ONLY: u32 = 1;
const AUTOCLEAR: u32 = 4;
const DIRECT_IO: u32 = 16;

#[repr(C)]
#[derive(Default)]
struct Info {
    device: u64,
    inode: u64,
    geometry: [u64; 3],
    number_and_encryption: [u32; 3],
    flags: u32,
    names_and_keys: [u64; 22],
}

#[repr(C)]
#[derive(Default)]
struct Config {
    fd: u32,
    block_size: u32,
    info: Info,
    reserved: [u64; 8],
}

const _: () = assert!(size_of::<Info>() == 232 && size_of::<Config>() == 304);

fn ioctl(file: &File, request: libc::Ioctl) -> io::Result<libc::c_int> {
    // SAFETY: it is called only with requests that take no argument.
    checked(unsafe { libc::ioctl(file.as_raw_fd(), request, 0) })
}

/// An attached loop device. One that clears itself stays attached while this or a mount holds it.
pub struct Loop {
    file: File,
    pub name: String,
}

impl Loop {
    fn open(name: String) -> io::Result<Self> {
        let path = Path::new("/dev").join(&name);
        let number = fs::read_to_string(format!("/sys/block/{name}/dev"))?;
        if let Some(number) = super::device_number(number.trim()) {
            // Not every /dev learns of new devices by itself.
            let _ = mknodat(CWD, &path, FileType::BlockDevice, 0o660.into(), number);
        }
        Ok(Self {
            file: OpenOptions::new().read(true).write(true).open(path)?,
            name,
        })
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    fn info(&self) -> io::Result<Info> {
        let mut info = Info::default();
        // SAFETY: the request fills one loop_info64, whose size and layout Info has.
        checked(unsafe { libc::ioctl(self.file.as_raw_fd(), GET_STATUS64, &raw mut info) }).map(|_| info)
    }

    /// The device that has this very file. Its path would not tell: it depends on who attached it.
    pub fn find(image: &Path) -> io::Result<Option<Self>> {
        let file = fs::metadata(image)?;
        let above = image.iter().count().saturating_sub(2);
        let tail: PathBuf = image.iter().skip(above).collect();
        for entry in fs::read_dir("/sys/block")? {
            let entry = entry?;
            let backing = fs::read_to_string(entry.path().join("loop/backing_file")).unwrap_or_default();
            if Path::new(backing.trim_end()).ends_with(&tail) {
                let found = Self::open(entry.file_name().to_string_lossy().into_owned())
                    .and_then(|device| Ok((device.info()?, device)));
                match found {
                    Ok((info, device)) if (info.device, info.inode) == (file.dev(), file.ino()) => {
                        return Ok(Some(device));
                    }
                    Err(error) if error.raw_os_error() != Some(libc::ENXIO) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    /// Nothing holds a raw device open between its publishing and its pod's start, so that one must not clear itself.
    pub fn attach(image: &Path, sector_size: u32, clears_itself: bool, read_only: bool) -> io::Result<Self> {
        let backing = OpenOptions::new().read(true).write(!read_only).open(image)?;
        let flags = DIRECT_IO | if clears_itself { AUTOCLEAR } else { 0 } | if read_only { READ_ONLY } else { 0 };
        let config = Config {
            fd: backing.as_raw_fd().unsigned_abs(),
            block_size: sector_size,
            info: Info {
                flags,
                ..Info::default()
            },
            ..Config::default()
        };
        let control = File::open("/dev/loop-control")?;
        for _ in 0..64 {
            let device = Self::open(format!("loop{}", ioctl(&control, CONTROL_GET_FREE)?))?;
            // SAFETY: the request reads one loop_config, whose size and layout Config has.
            match checked(unsafe { libc::ioctl(device.file.as_raw_fd(), CONFIGURE, &raw const config) }) {
                // Another process took it first.
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {}
                other => {
                    // A trim inside the image would punch holes in it, and give its room away.
                    device.switch_off("block", "queue/discard_max_bytes");
                    return other.map(|_| device);
                }
            }
        }
        Err(io::Error::other("no loop device is free"))
    }

    /// Sets one of the kernel's settings for this device to zero. The data is served even if that fails.
    pub fn switch_off(&self, subsystem: &str, setting: &str) {
        if let Err(error) = fs::write(format!("{WRITABLE_SYSFS}/{subsystem}/{}/{setting}", self.name), "0") {
            tracing::warn!(device = self.name, setting, %error, "cannot keep an image from giving its room away");
        }
    }

    pub fn number(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.rdev())
    }

    pub fn is_read_only(&self) -> io::Result<bool> {
        Ok(self.info()?.flags & READ_ONLY != 0)
    }

    /// Makes the device as large as its file is now.
    pub fn refresh_size(&self) -> io::Result<()> {
        ioctl(&self.file, SET_CAPACITY).map(drop)
    }

    /// Takes effect when the last user closes it.
    pub fn detach(self) -> io::Result<()> {
        ioctl(&self.file, CLEAR_FD).map(drop)
    }
}
