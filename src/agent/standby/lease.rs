//! The rules by which a primary has stopped before its standby starts. They are pure, and compare no two machines' clocks.
//!
//! A primary's pods run only while it has a lease. Its standby renews that, and so does a read of its StoredVolume that
//! shows no revocation. Each renewal counts from when it was asked for. A standby is asked to seal itself only after the
//! revocation is in the API. It then refuses the primary, and waits longer than any earlier renewal can last.

use crate::cache::StoredVolume;
use crate::domain::standby;
use crate::types::Role;
use std::time::Duration;

pub const TERM: Duration = standby::TERM.duration();
/// From a standby's first refusal until its seal.
const REFUSAL: Duration = standby::REFUSAL.duration();
/// After etcd is put back from a backup, only the standby's agent can tell of a failover. It gets this long to.
pub const SETTLING: Duration = Duration::from_secs(30);

/// What a read of the primary's StoredVolume showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Clear,
    Revoked,
    Failed,
}

impl Reading {
    /// With Berth's CRDs gone, nothing can be promoted.
    pub fn of(data: Option<&StoredVolume>, is_installed: bool) -> Self {
        match data {
            Some(data) if data.status.revocation.is_some() || *data.role() != Role::Volume => Self::Revoked,
            None if is_installed => Self::Failed,
            _ => Self::Clear,
        }
    }
}

/// Times count from the node's boot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lease {
    until: Duration,
    /// Since when every read has been clear.
    clear_since: Option<Duration>,
}

impl Lease {
    pub fn lasting_until(until: Duration) -> Self {
        Self {
            until,
            clear_since: None,
        }
    }

    pub fn until(&self) -> Duration {
        self.until
    }

    pub fn is_valid(&self, now: Duration) -> bool {
        now < self.until
    }

    pub fn note_grant(&mut self, asked_at: Duration) {
        self.until = self.until.max(asked_at + TERM);
        self.clear_since = None;
    }

    pub fn note_reading(&mut self, asked_at: Duration, now: Duration, reading: Reading) {
        if reading != Reading::Clear {
            self.clear_since = None;
            return;
        }
        let has_settled = now >= *self.clear_since.get_or_insert(now) + SETTLING;
        if self.is_valid(now) || has_settled {
            self.note_grant(asked_at);
        }
    }
}

/// A standby's side.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grantor {
    /// The request to seal that it has seen, and when.
    refusal: Option<(String, Duration)>,
}

impl Grantor {
    /// `request` is the ID of the request to seal after the lease's end that stands now, if any.
    pub fn note_request(&mut self, request: Option<&str>, now: Duration) {
        if self.refusal.as_ref().map(|(id, _)| id.as_str()) != request {
            self.refusal = request.map(|id| (id.to_owned(), now));
        }
    }

    pub fn may_grant(&self) -> bool {
        self.refusal.is_none()
    }

    pub fn may_seal(&self, request: &str, now: Duration) -> bool {
        let refusal = self.refusal.as_ref();
        refusal.is_some_and(|(id, since)| id == request && now >= *since + REFUSAL)
    }
}

/// The time since the node's boot. It never jumps, and all its processes share it.
pub fn uptime() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Duration::try_from(time).unwrap_or_default()
}
