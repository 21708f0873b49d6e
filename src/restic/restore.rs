//! Fills volumes from a backup. It takes no lock, so neither a stale one nor a bucket that is full stands in its way.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::ensure;
use tokio::io::AsyncReadExt;

use super::program::{self, Restic, Tolerance};
use super::survey::Survey;
use crate::api::task::{Layout, Mount, Task};
use crate::api::{BackedUpVolume, StoredBackup};
use crate::storage::{Fs, RealFs};

/// The container runtime labels a volume for its next pod.
const COMMON: [&str; 4] = ["restore", "--no-lock", "--sparse", "--exclude-xattr=security.selinux"];
/// A pruning may have moved what it was about to read. The next try keeps what is there and right.
const TRIES: usize = 2;
const CHUNK: usize = 1 << 20;

async fn with_tries<T>(work: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    for _ in 1..TRIES {
        match work().await {
            Err(error) if !program::was_killed(&error) => eprintln!("{error:#}"),
            other => return other,
        }
    }
    work().await
}

/// `restic repair` and `restic rewrite` leave a snapshot its tags, and restic restores what is left with no error.
fn ensure_whole(volume: &BackedUpVolume, dir: &Path) -> anyhow::Result<()> {
    let found = Survey::default().add(&volume.name, dir, Path::new(Task::NOTES), jiff::Timestamp::now())?;
    ensure!(
        found == (volume.files, volume.bytes),
        "{} had {} files of {} bytes, and the repository has {} of {}; restic alone can restore those",
        volume.name,
        volume.files,
        volume.bytes,
        found.0,
        found.1
    );
    Ok(())
}

pub async fn run(restic: &Restic, stored: &StoredBackup, mounts: &[Mount]) -> anyhow::Result<()> {
    let snapshot = stored.snapshot.as_str();
    let path_of = |mount: &Mount| Path::new(Task::VOLUMES).join(&mount.name);
    // A failed write is told only to what was open before it.
    let opened: Vec<File> = mounts
        .iter()
        .map(|it| File::open(path_of(it)))
        .collect::<Result<_, _>>()?;
    let mut arguments: Vec<String> = COMMON
        .into_iter()
        .chain([snapshot, "--target=/"])
        .map(str::to_owned)
        .collect();
    for mount in mounts {
        let mut wanted = path_of(mount);
        if mount.layout == Layout::Device {
            let length = with_tries(async || device(restic, snapshot, &wanted.join("image")).await).await?;
            let size = stored.volume(&mount.name).map_or(0, |volume| volume.size.get());
            ensure!(
                length >= size,
                "the repository has only {length} bytes of {}",
                mount.name
            );
            // What a pod has stored on a device may depend on the size of its sectors.
            wanted.push(crate::storage::backend::LARGE_SECTORS);
            RealFs.remove(&wanted)?;
        }
        arguments.push(format!("--include={}", wanted.display()));
    }
    with_tries(async || restic.follow(&arguments, Tolerance::Full).await.map(drop)).await?;
    for mount in mounts.iter().filter(|it| it.layout != Layout::Device) {
        stored
            .volume(&mount.name)
            .map_or(Ok(()), |volume| ensure_whole(volume, &path_of(mount)))?;
    }
    Ok(opened.iter().try_for_each(rustix::fs::syncfs)?)
}

/// The new image has its blocks already, reads as zeroes, and may be the larger. Returns the length of the old one.
async fn device(restic: &Restic, snapshot: &str, path: &Path) -> anyhow::Result<u64> {
    let image = File::options().write(true).open(path)?;
    let size = image.metadata()?.len();
    let write = async |mut output: tokio::process::ChildStdout| {
        let (mut chunk, mut offset) = (vec![0; CHUNK], 0);
        loop {
            let length = output.read(&mut chunk).await?;
            if length == 0 {
                image.sync_all()?;
                return Ok(offset);
            }
            ensure!(
                offset + length as u64 <= size,
                "the backup's device is larger than the new one"
            );
            if chunk[..length].iter().any(|byte| *byte != 0) {
                image.write_all_at(&chunk[..length], offset)?;
            }
            offset += length as u64;
            restic.report.lock().percent = Some((offset * 99 / size) as u8);
        }
    };
    let arguments = ["dump", "--no-lock", snapshot, &path.to_string_lossy()];
    restic.run(&arguments, Tolerance::Full, write).await
}

pub async fn rehearse(restic: &Restic, stored: &StoredBackup) -> anyhow::Result<()> {
    let snapshot: &str = &format!("{}:{}", stored.snapshot, Task::VOLUMES);
    let target = format!("--target={}", Task::SCRATCH);
    let arguments = [&COMMON[..], &[snapshot, "--verify", &target]].concat();
    with_tries(async || restic.follow(&arguments, Tolerance::Full).await.map(drop)).await?;
    stored
        .volumes
        .iter()
        .try_for_each(|volume| ensure_whole(volume, &Path::new(Task::SCRATCH).join(&volume.name)))
}
