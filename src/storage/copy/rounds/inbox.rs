//! The standby's side: a round goes into the spools, and from there into the standbys only once all of it has come.

use super::spool::{self, Round, Spool};
use super::{Currency, Greeting, Notice, Received, Shared, scrub};
use crate::storage::copy::remote::wire::unexpected;
use crate::storage::copy::remote::{Receiver, Report, Wire};
use crate::storage::copy::{Watch, interruption};
use crate::types::Bytes;
use rustix::fd::OwnedFd;
use std::io::{self, Read, Write};
use std::path::PathBuf;

pub type Progress<'r> = &'r mut dyn FnMut(Report) -> io::Result<()>;

#[derive(Debug, PartialEq)]
pub enum News {
    Current(Currency),
    /// Why the primary has taken no instant.
    Delayed(String),
    Checked,
    /// A file of the standby at this place in the group is not as it was sent. A new stream mends that.
    Differs(usize, String),
}

pub struct Inbox<'r, S> {
    wire: Wire<Shared<S>>,
    spools: &'r mut [Spool],
    /// Each with its spool's directory.
    receivers: Vec<(Receiver<'r, Shared<S>>, OwnedFd)>,
    has_had_round: bool,
}

impl<'r, S: Read + Write> Inbox<'r, S> {
    /// `spool::recover` must have succeeded. There is one of `progress` for each spool.
    pub fn open(stream: S, spools: &'r mut [Spool], progress: impl Iterator<Item = Progress<'r>>) -> io::Result<Self> {
        let stream = Shared::new(stream);
        let mut wire = Wire::new(stream.share());
        if wire.receive::<Greeting>()? != Greeting::of(spools.iter().map(|spool| spool.of.clone())) {
            return Err(interruption(
                "the two agents are of different releases, or do not agree yet on the volumes",
            ));
        }
        let mut receivers = Vec::new();
        for (spool, watch) in spools.iter_mut().zip(progress) {
            let home = spool.open()?;
            receivers.push((Receiver::new(stream.share(), &spool.path(), Bytes::ZERO, watch)?, home));
        }
        wire.send(&Received)?;
        wire.flush()?;
        Ok(Self {
            wire,
            spools,
            receivers,
            has_had_round: false,
        })
    }

    /// Waits for the primary's next notice, and carries it out. `room` is the most that each standby may take. `on_commit`
    /// is called when a round is sure to outlast a crash. `acknowledge` must follow, unless a file differs.
    pub fn next(
        &mut self,
        room: &dyn Fn() -> Vec<Bytes>,
        on_commit: &mut dyn FnMut(Currency),
        watch: Watch,
    ) -> io::Result<News> {
        let news = match self.wire.receive()? {
            Notice::Unchanged(currency) if self.has_had_round => News::Current(currency),
            Notice::Delayed(why) => News::Delayed(format!("{why:.500}")),
            Notice::Scrub if self.has_had_round => {
                let standbys: Vec<PathBuf> = self.spools.iter().map(Spool::data).collect();
                match scrub::check(&mut self.wire, &standbys)? {
                    Some((at, file)) => News::Differs(at, file),
                    None => News::Checked,
                }
            }
            Notice::Round(currency, summaries) if summaries.len() == self.spools.len() => {
                let mut rounds = Vec::new();
                let lanes = self.spools.iter().zip(&mut self.receivers);
                for (((spool, (receiver, home)), summary), room) in lanes.zip(summaries).zip(room()) {
                    receiver.room = room;
                    receiver.take_instant(home, spool.is_directory())?;
                    rounds.push(Round::new(&spool.of, currency.as_of, summary));
                }
                if rounds.len() != self.spools.len() {
                    return Err(io::Error::other("the room of one of its standbys is not known"));
                }
                spool::commit(self.spools, rounds)?;
                on_commit(currency);
                self.has_had_round = true;
                self.spools.iter_mut().try_for_each(|spool| spool.apply(watch))?;
                News::Current(currency)
            }
            Notice::Unchanged(_) | Notice::Scrub | Notice::Round(..) => return Err(unexpected()),
        };
        Ok(news)
    }

    /// The primary makes its next notice only after this.
    pub fn acknowledge(&mut self) -> io::Result<()> {
        self.wire.send(&Received)?;
        self.wire.flush()
    }
}
