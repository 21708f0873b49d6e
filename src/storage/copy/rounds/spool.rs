//! What keeps a standby whole. Rounds are received into a second copy, its spool. Each spool of a group is marked when it
//! has all of a round, and only when all are marked is any applied to its standby. After a crash they are applied again.

use crate::storage::backend::{self, Notes};
use crate::storage::copy::remote::Summary;
use crate::storage::copy::{Copier, Watch, copy_still, place};
use crate::storage::record::VersionedFile;
use crate::storage::walk::open_dir;
use crate::storage::{Disk, Fs, RealFs};
use crate::types::{Backend, Bytes, VolumeId};
use jiff::Timestamp;
use rustix::fd::OwnedFd;
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};

const SPOOL: &str = "spool";
const STATE: &str = "standby.json";

/// One instant of one volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    pub of: VolumeId,
    pub at: Timestamp,
    pub size: Bytes,
    pub backend: Backend,
    pub resize_due: bool,
    pub notes: Notes,
}

impl Round {
    pub fn new(of: &VolumeId, at: Timestamp, summary: Summary) -> Self {
        Self {
            of: of.clone(),
            at,
            size: Bytes::new(summary.size),
            backend: summary.backend,
            resize_due: summary.resize_due,
            notes: summary.notes,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct State {
    /// What the standby has. It is absent before the first round, and while `spooled` is being applied.
    applied: Option<Round>,
    /// What the spool has all of.
    spooled: Option<Round>,
    /// The standbys that that round is for.
    group: Vec<VolumeId>,
}

impl VersionedFile for State {
    const VERSION: u64 = 1;
}

pub struct Spool {
    disk: Disk<RealFs>,
    pub id: VolumeId,
    /// The data that it is to follow.
    pub of: VolumeId,
    backend: Backend,
    state: State,
    applier: Option<Copier>,
}

impl Spool {
    pub fn read(disk: &Disk<RealFs>, id: &VolumeId, of: &VolumeId, backend: Backend) -> io::Result<Self> {
        Ok(Self {
            state: disk.read_beside(id, STATE)?.unwrap_or_default(),
            disk: disk.clone(),
            id: id.clone(),
            of: of.clone(),
            backend,
            applier: None,
        })
    }

    /// The instant that the standby has whole, if any. It may be of earlier data than `of`.
    pub fn applied(&self) -> Option<&Round> {
        self.state.applied.as_ref().filter(|_| self.state.spooled.is_none())
    }

    pub fn data(&self) -> PathBuf {
        self.disk.data_path(&self.id, self.backend)
    }

    fn dir(&self) -> PathBuf {
        self.disk.volume_dir(&self.id).join(SPOOL)
    }

    pub(super) fn path(&self) -> PathBuf {
        self.dir().join(backend::of(self.backend).data_name())
    }

    pub(super) fn is_directory(&self) -> bool {
        backend::of(self.backend).is_directory()
    }

    fn save(&mut self, state: State) -> io::Result<()> {
        self.disk.write_beside(&self.id, STATE, &state)?;
        self.state = state;
        Ok(())
    }

    /// Gives a standby that has no spool one that starts as a copy of its own data, or else of `other`. A new stream
    /// compares all of it, so it need only be much like the volume.
    pub fn seed(&mut self, other: Option<&Path>, watch: Watch) -> io::Result<()> {
        if RealFs.is_dir(&self.dir())?.is_some() {
            return Ok(());
        }
        RealFs.make_dir(&self.dir(), 0o700)?;
        let own = self.applied().map(|_| self.data());
        if let Some(seed) = own.as_deref().or(other)
            && copy_still(seed, &self.path(), watch).is_err()
        {
            RealFs.remove(&self.path())?;
        }
        Ok(())
    }

    pub(super) fn open(&mut self) -> io::Result<OwnedFd> {
        if self.state.spooled.is_some() {
            return Err(io::Error::other("its last round has yet to be applied"));
        }
        // The standby is compared anew too.
        self.applier = None;
        self.seed(None, &mut |_| Ok(()))?;
        Ok(open_dir(CWD, self.dir())?)
    }

    pub(super) fn apply(&mut self, watch: Watch) -> io::Result<()> {
        self.save(State {
            applied: None,
            ..self.state.clone()
        })?;
        let mut applier = match self.applier.take() {
            Some(applier) => applier,
            None => Copier::new(&self.path(), &self.data(), Bytes::new(i64::MAX))?,
        };
        applier.follow(watch)?;
        self.applier = Some(applier);
        self.save(State {
            applied: self.state.spooled.clone(),
            ..State::default()
        })
    }

    /// Leaves the standby's directory as that of any volume, but for its record and what says which instant it has.
    pub fn close(&mut self) -> io::Result<Round> {
        let round = self.applied().cloned();
        let round = round.ok_or_else(|| io::Error::other("it has not had its first round"))?;
        self.applier = None;
        RealFs.remove(&self.dir())?;
        if self.is_directory() {
            place::remove_mirror_notes(&self.data())?;
        }
        let dir = self.disk.volume_dir(&self.id);
        round.notes.write_to(&dir)?;
        rustix::fs::syncfs(open_dir(CWD, &dir)?)?;
        Ok(round)
    }
}

/// Marks each spool as having all of its round.
pub(super) fn commit(spools: &mut [Spool], rounds: Vec<Round>) -> io::Result<()> {
    let group: Vec<VolumeId> = spools.iter().map(|spool| spool.id.clone()).collect();
    for (spool, round) in spools.iter_mut().zip(rounds) {
        if backend::of(round.backend).data_name() != backend::of(spool.backend).data_name() {
            return Err(io::Error::other("its volume has another backend"));
        }
        spool.save(State {
            applied: spool.state.applied.clone(),
            spooled: Some(round),
            group: group.clone(),
        })?;
    }
    Ok(())
}

/// Finishes or drops a round that was cut short. It is dropped only if a standby that it was for never had all of it, and
/// this one still has the round before.
pub fn recover(spools: &mut [Spool], watch: Watch) -> io::Result<()> {
    let states: Vec<(VolumeId, State)> = spools.iter().map(|it| (it.id.clone(), it.state.clone())).collect();
    for spool in spools {
        let Some(round) = &spool.state.spooled else { continue };
        let lacks_it = |(id, other): &(VolumeId, State)| {
            let mut rounds = other.applied.iter().chain(&other.spooled);
            spool.state.group.contains(id) && !rounds.any(|theirs| theirs.at == round.at)
        };
        if states.iter().any(lacks_it) && spool.state.applied.is_some() {
            spool.save(State {
                applied: spool.state.applied.clone(),
                ..State::default()
            })?;
        } else {
            spool.apply(watch)?;
        }
    }
    Ok(())
}
