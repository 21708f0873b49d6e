//! What a standby's agent makes of what it hears: how far it is behind, and whether the primary's node is silent. It is
//! pure. Timestamps are by the primary's clock, and durations count from this node's boot.

use crate::types::Delay;
use jiff::Timestamp;
use std::collections::VecDeque;
use std::time::Duration;

/// How long every kubelet has to show itself once the API server can be reached again.
const AFTER_OUTAGE: Duration = Duration::from_secs(45);
/// The lag that is reported covers this many rounds.
const ROUNDS: usize = 3;

/// The signs of life of one node: its agent's heartbeats, and its kubelet's renewals of the Node's Lease.
#[derive(Debug)]
pub struct Pulse {
    /// Silence counts from here.
    quiet_from: Duration,
    pub heartbeat: Option<Duration>,
    /// The last sign.
    pub alive_at: Option<Timestamp>,
    /// What the last read of the Lease showed.
    renewal: Option<Option<Timestamp>>,
    /// When that read was made. Nothing is known of the time since.
    read_at: Duration,
}

impl Pulse {
    pub fn new(now: Duration) -> Self {
        Self {
            quiet_from: now,
            heartbeat: None,
            alive_at: None,
            renewal: None,
            read_at: now,
        }
    }

    pub fn note_heartbeat(&mut self, sent_at: Timestamp, now: Duration) {
        *self = Self {
            heartbeat: Some(now),
            alive_at: Some(sent_at),
            ..Self::new(now)
        };
    }

    /// `renewal` is absent if the Lease is.
    pub fn note_lease(&mut self, renewal: Option<Timestamp>, now: Duration) {
        let is_renewed = renewal.is_some() && self.renewal.is_some_and(|known| known != renewal);
        if is_renewed {
            self.quiet_from = now;
        }
        (self.renewal, self.read_at) = (Some(renewal), now);
        self.alive_at = self.alive_at.max(renewal);
    }

    /// It may be this node that is cut off, or the API server that is down.
    pub fn note_failed_read(&mut self, now: Duration) {
        self.quiet_from = now + AFTER_OUTAGE;
    }

    /// Whether the API server has said that the kubelet has no Lease, as when its Node was deleted.
    pub fn has_no_sign(&self) -> bool {
        self.renewal == Some(None)
    }

    pub fn is_silent(&self, after: Delay) -> bool {
        self.read_at.saturating_sub(self.quiet_from) >= after.duration()
    }
}

#[derive(Debug, Default)]
pub struct Lag {
    /// The standby has all that was written until then.
    as_of: Option<Timestamp>,
    /// What the lag had come to just before each of the last rounds arrived.
    peaks: VecDeque<Duration>,
    /// Whether `as_of` is from the present stream.
    is_following: bool,
}

impl Lag {
    /// For a stream that is about to begin. `on_disk` is the instant of its last round.
    pub fn restart(&mut self, on_disk: Option<Timestamp>) {
        self.as_of = on_disk.and(self.as_of.max(on_disk));
        self.is_following = false;
    }

    pub fn note(&mut self, as_of: Timestamp, alive_at: Option<Timestamp>) {
        let is_new = self.as_of != Some(as_of);
        if let Some(peak) = alive_at.and_then(|time| self.at(time))
            && self.is_following
            && is_new
        {
            self.peaks.push_front(peak);
            self.peaks.truncate(ROUNDS);
        }
        (self.as_of, self.is_following) = (Some(as_of), true);
    }

    pub fn at(&self, time: Timestamp) -> Option<Duration> {
        Some(time.duration_since(self.as_of?).try_into().unwrap_or_default())
    }

    /// The first of 2, 4, 8… times `every` that the lag has stayed within, so that steady rounds change nothing.
    pub fn bound(&self, time: Timestamp, every: Delay) -> Option<Delay> {
        let most = self.peaks.iter().copied().fold(self.at(time)?, Duration::max);
        let step = every.duration().as_secs().max(1);
        let steps = most.as_secs().saturating_add(1).div_ceil(step).max(2);
        Some(Delay::Seconds(steps.next_power_of_two().saturating_mul(step)))
    }
}
