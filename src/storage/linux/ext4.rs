//! The ext4 filesystem in an image, by way of e2fsprogs.

use super::loop_device::Loop;
use super::mount;
use super::superblock::Superblock;
use crate::storage::fs::{if_there, sync_parent};
use crate::storage::walk::Usage;
use crate::storage::{Fs, RealFs, Space};
use crate::types::Bytes;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};

/// Every feature is named, so that an image does not depend on the configuration of the e2fsprogs that made it, and
/// mounts on any kernel that Kubernetes supports.
const FEATURES: &str = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,sparse_super,\
                        large_file,huge_file,dir_nlink,extra_isize,metadata_csum";

/// Beside an image while resize2fs works on it: its superblock from before.
pub const SAVED_SUPERBLOCK: &str = "superblock";

fn run(program: &str, arguments: &[&str], target: &Path, worst_status: i32) -> io::Result<()> {
    let mut command = Command::new(Path::new("/usr/sbin").join(program));
    let output = command.args(arguments).arg(target).stdin(Stdio::null()).output()?;
    if output.status.code().is_some_and(|code| code <= worst_status) {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let lines: Vec<&str> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(3)..].join(" ");
    Err(io::Error::other(format!("{program} failed: {last}")))
}

/// e2fsprogs zeroes parts of a file by punching holes in it.
fn refill(image: &Path) -> io::Result<()> {
    RealFs.allocate(image, Bytes::new(std::fs::metadata(image)?.len()))
}

pub fn format(image: &Path) -> io::Result<()> {
    let extended = "nodiscard,lazy_itable_init=1,lazy_journal_init=1";
    run(
        "mke2fs",
        &[
            "-q", "-F", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-O", FEATURES, "-E", extended,
        ],
        image,
        0,
    )?;
    refill(image)
}

/// A size at which an image that `format` has made takes these files.
pub fn size_for(files: Usage) -> Bytes {
    const BYTES_PER_INODE: u64 = 16 << 10;
    const OWN_INODES: u64 = 64;
    // The journal and the tables take up to a sixth of a small image, and a twentieth of a large one.
    let bytes = files.bytes.get();
    let overhead = (bytes / 5).min(bytes / 20 + Bytes::mebi(256).get()) + Bytes::mebi(8).get();
    let for_inodes = files.inodes.saturating_add(OWN_INODES).saturating_mul(BYTES_PER_INODE);
    Bytes::new(bytes.saturating_add(overhead).max(for_inodes)).ceil()
}

/// A damaged superblock can claim any size, which would be charged to its store.
pub fn unmounted_space(image: &Path) -> io::Result<Space> {
    let space = Superblock::of(image)?.space();
    if space.total.get() > std::fs::metadata(image)?.len() {
        return Err(io::Error::other("its superblock is damaged"));
    }
    Ok(space)
}

/// Replays the journal, and repairs what can be repaired without a choice. The image must not be attached.
pub fn recover(image: &Path) -> io::Result<()> {
    undo_interrupted_growth(image)?;
    run("e2fsck", &["-p", "-E", "nodiscard"], image, 3)
}

/// The same for an image that is to be written to, which needs all its blocks.
pub fn check(image: &Path) -> io::Result<()> {
    recover(image)?;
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
            mount::with_image(&device, "", |_| run("resize2fs", &[], &device.path(), 0))
        }
        None => grow_unmounted(image),
    }
}

/// resize2fs keeps no journal here. If it is cut short it leaves a superblock that is torn or half changed, and e2fsck
/// then either refuses the image or loses files. With the old superblock back, and no block moved, e2fsck only has to
/// rebuild ext4's own tables.
fn grow_unmounted(image: &Path) -> io::Result<()> {
    undo_interrupted_growth(image)?;
    run("e2fsck", &["-f", "-p", "-E", "nodiscard"], image, 3)?;
    RealFs.sync(image)?;
    let superblock = Superblock::of(image)?;
    if Bytes::new(std::fs::metadata(image)?.len()) > superblock.largest_in_place() {
        let why = format!(
            "past {} its filesystem can safely grow only while mounted",
            superblock.largest_in_place()
        );
        return Err(io::Error::new(ErrorKind::Unsupported, why));
    }
    let (saved, temporary) = (
        image.with_file_name(SAVED_SUPERBLOCK),
        image.with_file_name("superblock.new"),
    );
    RealFs.write(&temporary, superblock.bytes())?;
    RealFs.sync(&temporary)?;
    RealFs.rename(&temporary, &saved)?;
    sync_parent(image)?;
    run("resize2fs", &[], image, 0)?;
    forget_superblock(image)?;
    refill(image)?;
    RealFs.sync(image)
}

fn undo_interrupted_growth(image: &Path) -> io::Result<()> {
    let Some(saved) = if_there(RealFs.read(&image.with_file_name(SAVED_SUPERBLOCK)))? else {
        return Ok(());
    };
    let saved = Superblock::parse(saved)?;
    // If somebody has repaired and mounted it meanwhile, the saved one describes a filesystem that is no more.
    if Superblock::of(image)?.mounted_at() == saved.mounted_at() {
        saved.write_to(image)?;
        run("e2fsck", &["-f", "-y", "-E", "nodiscard"], image, 3)?;
    }
    forget_superblock(image)
}

fn forget_superblock(image: &Path) -> io::Result<()> {
    RealFs.sync(image)?;
    RealFs.remove(&image.with_file_name(SAVED_SUPERBLOCK))?;
    sync_parent(image)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::PathBuf;

    fn debugfs(image: &Path, request: &str) -> String {
        let output = Command::new("/usr/sbin/debugfs")
            .args(["-w", "-R", request])
            .arg(image)
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    /// A filesystem of 16Mi with one file, in an image that has grown to `size`.
    fn outgrown(size: Bytes) -> (tempfile::TempDir, PathBuf) {
        let dir = tempfile::tempdir().unwrap();
        let (image, file) = (dir.path().join("image"), dir.path().join("file"));
        RealFs
            .allocate(&image, Bytes::mebi(16))
            .and_then(|()| format(&image))
            .unwrap();
        std::fs::write(&file, "hello").unwrap();
        debugfs(&image, &format!("write {} greeting", file.display()));
        std::fs::File::options()
            .write(true)
            .open(&image)
            .unwrap()
            .set_len(size.get())
            .unwrap();
        (dir, image)
    }

    #[test]
    fn an_image_whose_growth_was_cut_short_is_mended_before_it_is_mounted_or_grown() {
        for next in [check, grow_unmounted] {
            let (_dir, image) = outgrown(Bytes::mebi(32));
            std::fs::write(
                image.with_file_name(SAVED_SUPERBLOCK),
                Superblock::of(&image).unwrap().bytes(),
            )
            .unwrap();
            // What a killed resize2fs leaves: a bad resize inode, and a superblock that fails its checksum.
            debugfs(&image, "clri <7>");
            debugfs(&image, "zap_block -o 1082 -l 1 -p 3 0");
            assert!(run("e2fsck", &["-f", "-n"], &image, 3).is_err());

            next(&image).unwrap();
            run("e2fsck", &["-f", "-n"], &image, 0).unwrap();
            assert_eq!(debugfs(&image, "cat greeting"), "hello");
            assert!(!image.with_file_name(SAVED_SUPERBLOCK).exists());
        }
    }

    #[test]
    fn a_saved_superblock_is_not_put_over_a_filesystem_that_was_mounted_since() {
        let (_dir, image) = outgrown(Bytes::mebi(32));
        let old = Superblock::of(&image).unwrap();
        grow_unmounted(&image).unwrap();
        debugfs(&image, "ssv mtime 20300101");
        let free = Superblock::of(&image).unwrap().space().available;
        assert!(free > old.space().available + Bytes::mebi(8));
        std::fs::write(image.with_file_name(SAVED_SUPERBLOCK), old.bytes()).unwrap();
        check(&image).unwrap();
        assert_eq!(Superblock::of(&image).unwrap().space().available, free);
    }

    #[test]
    fn a_superblock_that_claims_more_than_its_image_has_gives_no_figures() {
        let (_dir, image) = outgrown(Bytes::mebi(32));
        assert!(unmounted_space(&image).unwrap().total < Bytes::mebi(32));
        debugfs(&image, "zap_block -o 1030 -l 2 -p 255 0");
        assert!(unmounted_space(&image).unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn growth_that_would_move_blocks_is_left_to_the_kernel() {
        let (_dir, image) = outgrown(Bytes::mebi(64 << 10));
        assert!(grow_unmounted(&image).unwrap_err().to_string().contains("past 16Gi"));
    }
}
