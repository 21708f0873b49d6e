//! Small disks that a test plugs into a machine's /mnt/bay, the store of class `bay`.

use super::cluster::{self, MACHINES};
use super::json::{is_ready, items, name_of};
use super::run::{berth, kubectl};
use super::scenario::Scenario;
use super::wait::eventually;
use std::fs;
use std::path::PathBuf;

pub struct Disk(PathBuf);

impl Disk {
    /// A blank ext4 disk. When the test ends, the bays are emptied and their stores forgotten.
    pub fn new(t: &Scenario, size: &str) -> Self {
        Self::made_by(t, size, "mkfs.ext4 -q -m 0")
    }

    pub fn made_by(t: &Scenario, size: &str, mkfs: &str) -> Self {
        let disk = Self::file(t);
        cluster::on(1, &format!("truncate -s {size} {0}; {mkfs} {0}", disk.0.display())).ok();
        disk
    }

    fn file(t: &Scenario) -> Self {
        let path = cluster::dir().join(format!("run/disk-{:x}", fastrand::u64(..)));
        let remove = path.clone();
        t.afterwards(move || {
            MACHINES.into_iter().for_each(eject);
            for store in bay_stores().iter().filter(|store| store["spec"]["forgotten"] != true) {
                eventually("the store is forgotten", || {
                    berth("forget --yes").arg(name_of(store)).attempt()
                });
            }
            fs::remove_file(remove).unwrap();
        });
        Self(path)
    }

    /// A copy of a disk that is in no machine.
    pub fn copy(&self, t: &Scenario) -> Self {
        let copy = Self::file(t);
        fs::copy(&self.0, &copy.0).unwrap();
        copy
    }

    pub fn insert(&self, machine: u8) {
        cluster::on(
            machine,
            &format!("mkdir -p /mnt/bay; mount -o loop {} /mnt/bay", self.0.display()),
        )
        .ok();
    }

    /// Inserts it, waits until it is in use, and returns its store's ID.
    pub fn start(&self, machine: u8) -> String {
        self.insert(machine);
        store_in_bay(machine)
    }
}

/// Waits until the disk in a machine's bay is in use, and returns its store's ID.
pub fn store_in_bay(machine: u8) -> String {
    let here = |store: &&serde_json::Value| is_ready(store) && store["status"]["node"] == cluster::node(machine);
    eventually("the disk is a Ready store", || {
        let (stamp, stores) = (cluster::on(machine, "cat /mnt/bay/store.json").attempt()?, bay_stores());
        stores
            .iter()
            .filter(here)
            .map(name_of)
            .find(|id| stamp.contains(id))
            .ok_or(stamp)
    })
}

fn bay_stores() -> Vec<serde_json::Value> {
    items(&kubectl("get stores").json()["items"])
        .iter()
        .filter(|store| store["status"]["path"] == "/mnt/bay")
        .cloned()
        .collect()
}

pub fn eject(machine: u8) {
    let script = "if mountpoint -q /mnt/bay; then sync -f /mnt/bay; umount -l /mnt/bay; fi";
    cluster::on(machine, script).ok();
}
