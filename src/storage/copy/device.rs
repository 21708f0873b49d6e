//! Makes an image equal to a block device. Nothing tells what has changed on one, so each pass compares all of it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;

use rustix::fs::{self, Advice};

use super::{CopyError, Passes, Watch, content};
use crate::storage::backend::{self, image};
use crate::storage::{Fs, RealFs};
use crate::types::{Backend, Bytes};

pub struct DeviceCopier {
    device: File,
    image: File,
    length: u64,
}

impl DeviceCopier {
    /// The image gets the device's sector size, on which what is stored there may depend.
    pub fn new(device: &Path, path: &Path, size: Bytes) -> io::Result<Self> {
        let mut device = File::open(device)?;
        let length = device.seek(SeekFrom::End(0))?;
        if Bytes::new(length) > size {
            return Err(CopyError::NeedsRoom(vec![Bytes::new(length)]).into());
        }
        backend::of(Backend::Image).grow(&RealFs, path, size)?;
        if fs::ioctl_blksszget(&device)? == 4096 {
            RealFs.write(&path.with_file_name(image::LARGE_SECTORS), b"")?;
        }
        let image = File::options().read(true).write(true).open(path)?;
        Ok(Self { device, image, length })
    }

    pub fn length(&self) -> Bytes {
        Bytes::new(self.length)
    }

    pub fn finish(self) -> io::Result<()> {
        self.image.sync_all()
    }
}

impl Passes for DeviceCopier {
    fn live_pass(&mut self, watch: Watch) -> io::Result<()> {
        self.last_pass(watch)?;
        self.image.sync_data()
    }

    fn last_pass(&mut self, watch: Watch) -> io::Result<()> {
        // A filesystem on the device, or another node, writes past the pages that an earlier pass has left in the cache.
        self.device.sync_all()?;
        fs::fadvise(&self.device, 0, None, Advice::DontNeed)?;
        content::mend(&self.device, &self.image, 0..self.length, watch)?;
        if self.device.seek(SeekFrom::End(0))? != self.length {
            return Err(super::not_yet("its device has changed its size"));
        }
        Ok(())
    }
}
