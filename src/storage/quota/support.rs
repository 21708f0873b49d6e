//! Whether a store's filesystem enforces quotas, and the command that would make it.

use super::Quotas;
use crate::storage::linux::btrfs::Qgroups;
use crate::storage::linux::filesystem::{self, Filesystem};
use crate::storage::linux::project::{Mode, Projects};
use crate::types::shell_word;
use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("its filesystem is not XFS, ext4 or btrfs")]
    Filesystem,
    #[error("its filesystem is mounted without prjquota")]
    MountOption,
    #[error("its ext4 lacks the features project and quota")]
    Ext4Features,
    #[error("its btrfs has quotas off")]
    QgroupsOff,
    #[error("its btrfs has stopped counting")]
    QgroupsInconsistent,
    #[error("its quotas cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

impl Quotas {
    /// Whether new volumes can count on a store's quotas. The limits of qgroups that have stopped counting still bite,
    /// so `of` gives those too, to be raised and lifted.
    pub fn check(store: &Path) -> Result<(), Unsupported> {
        match Self::of(store)? {
            Self::Qgroups(qgroups) if qgroups.are_inconsistent() => Err(Unsupported::QgroupsInconsistent),
            _ => Ok(()),
        }
    }

    pub fn of(store: &Path) -> Result<Self, Unsupported> {
        let kind = Filesystem::of(store)?;
        match kind {
            Filesystem::Other => Err(Unsupported::Filesystem),
            Filesystem::Btrfs => match Qgroups::on(store)? {
                qgroups if !qgroups.are_enabled() => Err(Unsupported::QgroupsOff),
                qgroups => Ok(Self::Qgroups(qgroups)),
            },
            Filesystem::Xfs | Filesystem::Ext4 => {
                let projects = Projects::on(&filesystem::device(store)?)?;
                match projects.mode()? {
                    Mode::Enforcing => Ok(Self::Projects(projects)),
                    Mode::Off if kind == Filesystem::Ext4 => Err(Unsupported::Ext4Features),
                    Mode::Off | Mode::Counting => Err(Unsupported::MountOption),
                }
            }
        }
    }
}

impl From<Unsupported> for io::Error {
    fn from(cause: Unsupported) -> Self {
        Self::other(format!("its store enforces no quota: {cause}"))
    }
}

impl Unsupported {
    /// The cause, and what an admin can do about it. `point` and `device` are as the node has them.
    pub fn advice(&self, point: &Path, device: &Path) -> String {
        let is_root = point == Path::new("/");
        let point = shell_word(&point.to_string_lossy());
        let device = shell_word(&device.to_string_lossy());
        let add_features = format!("tune2fs -O project,quota -Q prjquota {device}");
        let mount = format!("mount -o prjquota {device} {point}");
        let offline = |commands: String| {
            format!(
                "stop the pods that use it, run `umount {point} && {commands}` on the node, and add prjquota in /etc/fstab"
            )
        };
        let cure = match self {
            Self::Filesystem | Self::Unreadable(_) => return self.to_string(),
            Self::QgroupsOff => format!("run `btrfs quota enable {point}` on the node"),
            Self::QgroupsInconsistent => format!("run `btrfs quota rescan -w {point}` on the node"),
            Self::MountOption if is_root => "boot the node with the kernel argument rootflags=prjquota".into(),
            Self::MountOption => offline(mount),
            Self::Ext4Features if is_root => {
                format!(
                    "run `{add_features}` from a rescue system, and boot with rootflags=prjquota; or use another disk"
                )
            }
            Self::Ext4Features => offline(format!("{add_features} && {mount}")),
        };
        format!("{self}; {cure}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_is_a_command_that_can_be_pasted_and_never_unmounts_the_root() {
        let advice = |cause: Unsupported, point: &str| cause.advice(point.as_ref(), "/dev/sdb1".as_ref());
        let command = "`umount '/mnt/my disk' && mount -o prjquota /dev/sdb1 '/mnt/my disk'`";
        assert!(advice(Unsupported::MountOption, "/mnt/my disk").contains(command));
        for cause in [Unsupported::MountOption, Unsupported::Ext4Features] {
            let text = advice(cause, "/");
            assert!(
                text.contains("rootflags=prjquota") && !text.contains("umount"),
                "{text}"
            );
        }
    }
}
