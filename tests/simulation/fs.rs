//! A filesystem in memory, whose process can die at any write and whose power can fail.

use berth::storage::{Fs, Space};
use berth::types::Bytes;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

pub const CAPACITY: Bytes = Bytes::mebi(200);

#[derive(Clone, PartialEq)]
enum Content {
    Dir(BTreeMap<String, usize>),
    File(Vec<u8>),
}

#[derive(Clone)]
struct Inode {
    cached: Content,
    synced: Content,
}

pub struct MemoryFs {
    inodes: RefCell<Vec<Inode>>,
    /// How many more writes the process lives to make.
    pub fuel: Cell<Option<u32>>,
    /// No block is free, so nothing can be made or filled.
    pub is_full: Cell<bool>,
}

impl MemoryFs {
    pub fn new() -> Self {
        let root = Content::Dir(BTreeMap::new());
        Self {
            inodes: RefCell::new(vec![Inode {
                cached: root.clone(),
                synced: root,
            }]),
            fuel: Cell::default(),
            is_full: Cell::default(),
        }
    }

    pub fn inodes_made(&self) -> usize {
        self.inodes.borrow().len()
    }

    pub fn copy(&self) -> Self {
        Self {
            inodes: self.inodes.clone(),
            ..Self::new()
        }
    }

    fn take_block(&self) -> io::Result<()> {
        if self.is_full.get() {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    /// Each file and directory keeps or loses its unsynced changes by itself.
    pub fn lose_power(&self, random: &mut fastrand::Rng) {
        for inode in self
            .inodes
            .borrow_mut()
            .iter_mut()
            .filter(|inode| inode.cached != inode.synced)
        {
            if random.bool() {
                inode.cached = inode.synced.clone()
            } else {
                inode.synced = inode.cached.clone()
            }
        }
    }

    /// Uses up one write, or fails if the process is dead.
    pub fn spend(&self) -> io::Result<()> {
        match self.fuel.get() {
            Some(0) => return Err(io::Error::other("the process is dead")),
            left => self.fuel.set(left.map(|left| left - 1)),
        }
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        path.iter()
            .try_fold(0, |at, name| match &self.inodes.borrow()[at].cached {
                Content::Dir(entries) => entries
                    .get(name.to_str().unwrap())
                    .copied()
                    .ok_or(ErrorKind::NotFound.into()),
                Content::File(_) => Err(ErrorKind::NotADirectory.into()),
            })
    }

    fn link(&self, path: &Path, inode: Option<usize>) -> io::Result<()> {
        let (parent, name) = (
            self.find(path.parent().unwrap())?,
            path.file_name().unwrap().to_str().unwrap(),
        );
        let Content::Dir(entries) = &mut self.inodes.borrow_mut()[parent].cached else {
            return Err(ErrorKind::NotADirectory.into());
        };
        match inode {
            Some(inode) => entries.insert(name.into(), inode),
            None => entries.remove(name),
        };
        Ok(())
    }

    fn make(&self, path: &Path, empty: Content) -> io::Result<usize> {
        let at = self.inodes.borrow().len();
        self.inodes.borrow_mut().push(Inode {
            cached: empty.clone(),
            synced: empty,
        });
        self.link(path, Some(at)).map(|()| at)
    }
}

impl Fs for MemoryFs {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        match &self.inodes.borrow()[self.find(path)?].cached {
            Content::File(bytes) => Ok(bytes.clone()),
            Content::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        match &self.inodes.borrow()[self.find(path)?].cached {
            Content::Dir(entries) => Ok(entries.keys().cloned().collect()),
            Content::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn is_dir(&self, path: &Path) -> io::Result<Option<bool>> {
        Ok(self
            .find(path)
            .ok()
            .map(|at| matches!(self.inodes.borrow()[at].cached, Content::Dir(_))))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space {
            total: CAPACITY,
            available: if self.is_full.get() { Bytes::ZERO } else { CAPACITY },
            ..Space::default()
        })
    }

    fn make_dir(&self, path: &Path, _: u32) -> io::Result<()> {
        self.spend()?;
        if self.find(path).is_ok() {
            Err(ErrorKind::AlreadyExists.into())
        } else {
            self.take_block()?;
            self.make(path, Content::Dir(BTreeMap::new())).map(drop)
        }
    }

    fn make_subvolume_or_dir(&self, path: &Path) -> io::Result<()> {
        self.make_dir(path, 0o700)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.spend()?;
        let at = self
            .find(path)
            .or_else(|_| self.make(path, Content::File(Vec::new())))?;
        self.inodes.borrow_mut()[at].cached = Content::File(Vec::new());
        if !bytes.is_empty() {
            self.take_block()?;
        }
        self.inodes.borrow_mut()[at].cached = Content::File(bytes.into());
        Ok(())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.spend()?;
        let at = self.find(path)?;
        let inode = &mut self.inodes.borrow_mut()[at];
        inode.synced = inode.cached.clone();
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.spend()?;
        if self.is_dir(to)? == Some(true) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.link(to, Some(self.find(from)?))?;
        self.link(from, None)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if self.find(path).is_ok() {
            self.spend().and_then(|()| self.link(path, None))
        } else {
            Ok(())
        }
    }

    fn allocate(&self, path: &Path, _: Bytes) -> io::Result<()> {
        self.take_block()?;
        if self.find(path).is_ok() {
            self.spend()
        } else {
            self.write(path, b"")
        }
    }

    fn is_empty(&self, dir: &Path) -> io::Result<bool> {
        Ok(self.list(dir)?.is_empty())
    }

    fn is_subvolume(&self, _: &Path) -> io::Result<bool> {
        Ok(false)
    }

    fn sector_size(&self, _: &Path) -> Option<u32> {
        None
    }

    fn format(&self, path: &Path) -> io::Result<()> {
        self.write(path, b"")
    }
}
