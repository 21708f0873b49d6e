//! The ext4 filesystem in an image, by way of e2fsprogs.

use super::loops::Loop;
use super::{Fs, RealFs};
use crate::model::Bytes;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

/// Every feature is named, so that an image does not depend on the configuration of the e2fsprogs that made it, and
/// mounts on any kernel that Kubernetes supports.
const FEATURES: &str = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,sparse_super,\
                        large_file,huge_file,dir_nlink,extra_isize,metadata_csum";

fn run(program: &str, arguments: &[&str], target: &Path, worst_status: i32) -> io::Result<()> {
    let mut command = Command::new(Path::new("/usr/sbin").join(program));
    let output = command.args(arguments).arg(target).stdin(Stdio::null()).output()?;
    if output.status.code().is_some_and(|code| code <= worst_status) {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let last: Vec<&str> = said.lines().rev().filter(|line| !line.trim().is_empty()).take(3).collect();
    Err(io::Error::other(format!("{program} failed: {}", last.into_iter().rev().collect::<Vec<_>>().join(" "))))
}

/// e2fsprogs zeroes parts of a file by punching holes in it.
fn refill(image: &Path) -> io::Result<()> {
    RealFs.allocate(image, Bytes::new(std::fs::metadata(image)?.len()))
}

pub fn format(image: &Path) -> io::Result<()> {
    let extended = "nodiscard,lazy_itable_init=1,lazy_journal_init=1";
    run(
        "mke2fs",
        &["-q", "-F", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-O", FEATURES, "-E", extended],
        image,
        0,
    )?;
    refill(image)
}

/// Replays the journal, and repairs what can be repaired without a choice. The image must not be attached.
pub fn check(image: &Path) -> io::Result<()> {
    run("e2fsck", &["-p", "-E", "nodiscard"], image, 3)?;
    // A copy of the disk may have been made sparse. If the room cannot be had again, the data is still served.
    let _ = refill(image);
    Ok(())
}

/// Makes the filesystem as large as its image. For a raw image it is enough that the device is.
pub fn resize(image: &Path, raw: bool) -> io::Result<()> {
    match Loop::find(image)? {
        Some(device) if raw => device.refresh_size(),
        None if raw => Ok(()),
        Some(device) => {
            device.refresh_size()?;
            // resize2fs looks for the mount by the device's name.
            super::mount::with_image(&device, "", |_| run("resize2fs", &[], &device.path(), 0))
        }
        None => {
            run("e2fsck", &["-f", "-p", "-E", "nodiscard"], image, 3)?;
            run("resize2fs", &[], image, 0)?;
            refill(image)?;
            RealFs.sync(image)
        }
    }
}
