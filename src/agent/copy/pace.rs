//! How fast a long copy goes, and what it tells of that.

use std::time::{Duration, Instant};

use crate::api::TransferProgress;
use crate::storage::copy::remote::Report;
use crate::types::Bytes;

/// Each pass syncs the filesystem on both sides, so those that only keep a copy fresh are at least this far apart.
pub const LEAST_REST: Duration = Duration::from_secs(5);
pub const POLL: Duration = Duration::from_millis(20);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

/// Holds a copy to a rate.
pub struct Throttle {
    free_at: Instant,
}

impl Throttle {
    pub fn new() -> Self {
        Self {
            free_at: Instant::now(),
        }
    }

    pub fn wait(&mut self, copied: Bytes, rate: Option<Bytes>) {
        if let Some(rate) = rate.filter(|_| copied > Bytes::ZERO) {
            // Time in which nothing was copied earns only a moment's credit.
            self.free_at += Duration::from_secs_f64(copied.get() as f64 / rate.get().max(1) as f64);
            let now = Instant::now();
            self.free_at = self.free_at.max(now.checked_sub(POLL).unwrap_or(now));
            std::thread::sleep(self.free_at.saturating_duration_since(now));
        }
    }
}

/// Turns a copy's reports into few figures that only grow. Passes after the first go over the same data again.
pub struct Meter {
    reported: Option<TransferProgress>,
    reported_at: Instant,
    copied: Bytes,
}

impl Meter {
    pub fn new() -> Self {
        Self {
            reported: None,
            reported_at: Instant::now(),
            copied: Bytes::ZERO,
        }
    }

    pub fn read(&mut self, report: Report) -> Option<TransferProgress> {
        self.copied = self.copied.max(report.done).min(report.total);
        let was_caught_up = self.reported.as_ref().map(|reported| reported.is_caught_up);
        if was_caught_up == Some(report.is_caught_up)
            && (report.is_caught_up || self.reported_at.elapsed() < REPORT_INTERVAL)
        {
            return None;
        }
        let before = self.reported.as_ref().map_or(self.copied, |reported| reported.copied);
        let rate =
            self.copied.saturating_sub(before).get() as f64 / self.reported_at.elapsed().as_secs_f64().max(0.001);
        let left = if report.is_caught_up {
            Bytes::ZERO
        } else {
            report.total.saturating_sub(self.copied)
        };
        self.reported_at = Instant::now();
        self.reported = Some(TransferProgress {
            copied: self.copied.ceil(),
            left: left.floor(),
            rate: Bytes::new((rate / 1024.0) as u64 * 1024),
            is_caught_up: report.is_caught_up,
        });
        self.reported.clone()
    }
}
