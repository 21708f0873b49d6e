//! Keeps one table in step with the API server.
//!
//! After a break, etcd may have been put back from a backup, and a watch that resumes from a version in the future stays
//! silent. So it resumes only if `history` shows that etcd has not gone back, and otherwise lists again.
//!
//! An API server that has just started cannot resume from before its start. A large table then stays in use, follows
//! the changes from now on, and gets the few that it has missed from a list in the background.

use super::history::Verdict;
use super::json::Trimmed;
use super::{ApiError, Runtime, Scope};
use crate::cache::object::{items, name_of, version_of};
use crate::cache::{Kind, Name};
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::core::WatchEvent;
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// The server's bookmarks are a minute apart, so only the end of a watch shows in time that its connection is alive.
pub(super) const WATCH_LENGTH: Duration = Duration::from_secs(22);
/// A watch that outlasts its length by this much has lost its connection.
pub(super) const GRACE: Duration = Duration::from_secs(8);
/// A watch that ends sooner than its length by this much was cut off, perhaps for a restore of etcd.
const EARLY: Duration = Duration::from_secs(1);
/// How often to look for a kind that the cluster does not have.
const ABSENT_PAUSE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest pause after an answer that trying again at once will not change.
const REFUSED_PAUSE: Duration = Duration::from_secs(3);
/// How long a resumed watch is given to bring what it has missed, before anything is done that cannot be undone.
const REPLAY: Duration = Duration::from_secs(5);
/// A smaller table is listed again in a moment.
const LARGE_TABLE: usize = 500;
/// The most writes, of any kind, that the cluster may have had during a break, for a table to stay in use.
const MOST_MISSED: u64 = 2000;

/// How far a table that has no gap has followed its kind.
#[derive(Clone, Copy)]
struct Position {
    epoch: u64,
    /// The version of its last whole list.
    listed: u64,
    version: u64,
    /// How far the cluster had come when its watch last stopped working.
    broke_at: u64,
}

impl Position {
    /// The version to resume from, given that etcd is whole up to `verified`.
    fn resumable(self, verified: u64) -> Option<u64> {
        // What other watches have seen since the break may be from after etcd went back, and says nothing of this table.
        let vouched = verified.min(self.broke_at);
        (self.listed <= vouched).then_some(self.version.min(vouched))
    }
}

/// The names that a watch has seen deleted, while a list that may still have them is under way.
type Deletions = Mutex<Option<BTreeSet<Name>>>;

/// Up to half as long again, so that those who were turned away together do not return together.
pub fn with_jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 2.0)
}

/// Twice the last, and at most `longest` while the API server is away or busy.
fn next_pause(last: Duration, error: &ApiError, longest: Duration) -> Duration {
    let is_away = matches!(error, ApiError::NoAnswer(_) | ApiError::Busy { .. });
    (last * 2).clamp(FIRST_PAUSE, if is_away { longest } else { REFUSED_PAUSE })
}

impl Runtime {
    /// Runs for ever.
    pub async fn watch(&self, scope: Scope) {
        let (mut pause, mut position) = (Duration::ZERO, None);
        loop {
            let began = Instant::now();
            let Err(error) = self.resume_or_list(&scope, &mut position).await;
            let was_in_step = self.state().cache.table(scope.kind).is_loaded();
            if was_in_step && let Some(position) = &mut position {
                position.broke_at = self.history.lock().newest();
            }
            self.change(|state| state.cache.table_mut(scope.kind).set_loaded(false));
            // A kind whose CRD is gone has no objects. Reconcilers see the missing CRD for themselves.
            let has_no_crd = matches!(error, ApiError::NotFound(_)) && self.lacks_crd(scope.kind).await;
            if has_no_crd {
                position = None;
                self.change(|state| state.end_list(scope.kind, &BTreeSet::new(), 0, Timestamp::now()));
            }
            if has_no_crd && scope.kind.is_often_absent() {
                sleep(with_jitter(ABSENT_PAUSE)).await;
                continue;
            }
            if began.elapsed() > GRACE {
                pause = Duration::ZERO;
            }
            if pause.is_zero() {
                tracing::warn!(kind = scope.kind.name(), %error, "the watch broke");
            }
            pause = next_pause(pause, &error, self.longest_pause);
            sleep(with_jitter(pause.max(error.retry_after()))).await;
        }
    }

    /// "Not found" alone does not show it: an API server that is starting, or a proxy, can say that of any kind.
    async fn lacks_crd(&self, kind: Kind) -> bool {
        if !kind.has_crd() {
            return false;
        }
        let (scope, mut crd) = (Scope::one(Kind::Crd, &Name::of(&kind.qualified())), None);
        let listed = self.api.list(&scope, |found| crd = Some(found)).await;
        // Somebody else's CRD may be there only in a version that Berth cannot read.
        listed.is_ok() && crd.is_none_or(|crd| kind.is_often_absent() && !serves(&crd, kind))
    }

    async fn resume_or_list(&self, scope: &Scope, position: &mut Option<Position>) -> Result<Infallible, ApiError> {
        // A table that is listed anyway asks too, or what it sees next would vouch for what the others have seen before.
        let verified = self.verify(scope, *position).await?;
        let is_large = self.state().cache.table(scope.kind).size() >= LARGE_TABLE;
        if is_large
            && let (Some(known), Some(verified)) = (*position, verified)
            && let Some(version) = known.resumable(verified)
        {
            let resumed = position.insert(Position { version, ..known });
            let Err(error) = self.resume(scope, resumed).await;
            // A watch that got going has broken anew, and etcd must be asked again.
            if !matches!(error, ApiError::Expired(_)) || resumed.version != version {
                return Err(error);
            }
            let present = self.api.revision(scope).await?;
            if (verified..=known.broke_at + MOST_MISSED).contains(&present) {
                let from = Position {
                    listed: present,
                    version: present,
                    ..known
                };
                return self.follow_and_fill(scope, from, position).await;
            }
        }
        *position = None;
        let listed = position.insert(self.list(scope).await?);
        self.follow(scope, listed, &Deletions::default()).await
    }

    /// The revision up to which etcd is as a table saw it, if that can be shown.
    async fn verify(&self, scope: &Scope, position: Option<Position>) -> Result<Option<u64>, ApiError> {
        let history = self.history.lock().clone();
        let is_of_this_epoch = position.is_some_and(|known| known.epoch == history.epoch);
        if !is_of_this_epoch {
            if history.newest() == 0 {
                return Ok(None);
            }
            // A kind that is absent or forbidden is tried for ever, and each question risks a needless doubt.
            self.api.revision(scope).await?;
        }
        match history.verify(&self.api).await? {
            Verdict::WholeUpTo(revision) => {
                Ok((is_of_this_epoch && self.history.lock().epoch == history.epoch).then_some(revision))
            }
            Verdict::InDoubt(cause) => {
                self.history.lock().end_epoch(history.epoch, &cause);
                Ok(None)
            }
        }
    }

    async fn list(&self, scope: &Scope) -> Result<Position, ApiError> {
        let (kind, mut listed, epoch) = (scope.kind, BTreeSet::new(), self.history.lock().epoch);
        self.change(|state| state.cache.table_mut(kind).set_loaded(false));
        let take = |object: Value| {
            self.change(|state| state.listed(kind, &object, Timestamp::now()));
            listed.insert(self.state().name_of(kind, &object));
        };
        let version = self.api.list(scope, take).await?.parse().unwrap_or(0);
        self.change(|state| state.end_list(kind, &listed, version, Timestamp::now()));
        Ok(Position {
            epoch,
            listed: version,
            version,
            broke_at: version,
        })
    }

    /// The table is trusted again once the server has had a moment to say that it cannot resume from there.
    async fn resume(&self, scope: &Scope, position: &mut Position) -> Result<Infallible, ApiError> {
        let version = position.version;
        let mut events = std::pin::pin!(self.api.watch(scope, version, self.watch_length).await?);
        if let Ok(first) = timeout(FIRST_PAUSE * 2, events.try_next()).await {
            match first? {
                Some(WatchEvent::Error(status)) => return Err(ApiError::of_answer(*status, None)),
                None => return Err(ended_early()),
                Some(_) => {}
            }
        }
        tracing::info!(kind = scope.kind.name(), version, "resumed the watch");
        self.change(|state| state.trust_with_gap(scope.kind));
        let catch_up = async {
            sleep(REPLAY).await;
            self.change(|state| state.cache.gaps.remove(&scope.kind));
            std::future::pending().await
        };
        let deletions = Deletions::default();
        tokio::select! {
            failed = catch_up => failed,
            failed = self.follow(scope, position, &deletions) => failed,
        }
    }

    /// `position` stays empty until the gap is filled, so that another break leads to a whole list.
    async fn follow_and_fill(
        &self,
        scope: &Scope,
        mut from: Position,
        position: &mut Option<Position>,
    ) -> Result<Infallible, ApiError> {
        let (kind, start, deletions) = (scope.kind, from.version, Mutex::new(Some(BTreeSet::new())));
        *position = None;
        tracing::info!(
            kind = kind.name(),
            version = start,
            "resumed the watch; listing what it missed"
        );
        self.change(|state| state.trust_with_gap(kind));
        let fill = async {
            let mut listed: BTreeSet<Name> = BTreeSet::new();
            let take = |object: Value| {
                let name = self.state().name_of(kind, &object);
                if !deletions.lock().as_ref().is_some_and(|all| all.contains(&name)) {
                    self.change(|state| state.fill(kind, &object, start, Timestamp::now()));
                }
                listed.insert(name);
            };
            self.api.list(scope, take).await?;
            self.change(|state| state.end_fill(kind, &listed, start, Timestamp::now()));
            *deletions.lock() = None;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            failed = fill => failed,
            failed = self.follow(scope, &mut from, &deletions) => failed,
        };
        if deletions.lock().is_none() {
            *position = Some(from);
        }
        outcome
    }

    async fn follow(
        &self,
        scope: &Scope,
        position: &mut Position,
        deletions: &Deletions,
    ) -> Result<Infallible, ApiError> {
        loop {
            let began = Instant::now();
            let silent = |_| ApiError::NoAnswer("the API server fell silent".into());
            timeout(self.watch_length + GRACE, self.follow_once(scope, position, deletions))
                .await
                .map_err(silent)??;
            if began.elapsed() + EARLY < self.watch_length {
                return Err(ended_early());
            }
            if self.history.lock().epoch != position.epoch {
                return Err(ApiError::Conflict("etcd may have gone back since its list".into()));
            }
        }
    }

    async fn follow_once(&self, scope: &Scope, position: &mut Position, deletions: &Deletions) -> Result<(), ApiError> {
        let mut events = std::pin::pin!(self.api.watch(scope, position.version, self.watch_length).await?);
        while let Some(event) = events.try_next().await? {
            let (object, is_gone) = match event {
                WatchEvent::Added(Trimmed(object)) | WatchEvent::Modified(Trimmed(object)) => (object, false),
                WatchEvent::Deleted(Trimmed(object)) => (object, true),
                WatchEvent::Error(status) => return Err(ApiError::of_answer(*status, None)),
                WatchEvent::Bookmark(mark) => {
                    position.version = mark.metadata.resource_version.parse().unwrap_or(position.version);
                    continue;
                }
            };
            position.version = version_of(&object);
            if is_gone && let Some(deleted) = deletions.lock().as_mut() {
                deleted.insert(name_of(&object));
            }
            self.change(|state| state.observe(scope.kind, &object, is_gone, Timestamp::now()));
            let mut history = self.history.lock();
            if history.epoch == position.epoch {
                history.note_event(scope.kind, object, is_gone);
            }
        }
        Ok(())
    }
}

fn serves(crd: &Value, kind: Kind) -> bool {
    let wanted = kind.api_version().rsplit('/').next();
    let mut versions = items(&crd["spec"]["versions"]).iter();
    versions.any(|version| version["name"].as_str() == wanted && version["served"] == true)
}

fn ended_early() -> ApiError {
    ApiError::NoAnswer("the API server ended it early".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_a_pause_over_up_to_half_as_long_again() {
        fastrand::seed(1);
        let tenths = |_| with_jitter(Duration::from_secs(1)).as_millis() / 100;
        assert_eq!((0..200).map(tenths).collect::<BTreeSet<_>>(), (10..15).collect());
    }

    #[test]
    fn pauses_double_up_to_a_limit_that_depends_on_the_error() {
        for (error, expected) in [
            (ended_early(), [100, 200, 400, 500, 500, 500, 500]),
            (
                ApiError::Forbidden(String::new()),
                [100, 200, 400, 800, 1600, 3000, 3000],
            ),
        ] {
            let mut pause = Duration::ZERO;
            let pauses = expected.map(|_| {
                pause = next_pause(pause, &error, Duration::from_millis(500));
                pause.as_millis()
            });
            assert_eq!(pauses, expected, "{error}");
        }
    }

    #[test]
    fn a_table_resumes_from_no_later_than_what_was_seen_before_its_break() {
        for (case, listed, version, broke_at, verified, expected) in [
            ("its own event is the newest", 10, 20, 20, 20, Some(20)),
            ("another kind's is", 10, 15, 20, 20, Some(15)),
            ("a bookmark is past them all", 10, 25, 20, 20, Some(20)),
            ("others have gone past that bookmark since", 10, 25, 20, 30, Some(20)),
            ("its list is past them all", 25, 25, 20, 20, None),
            ("others have gone past that list since", 25, 25, 20, 30, None),
        ] {
            let position = Position {
                epoch: 0,
                listed,
                version,
                broke_at,
            };
            assert_eq!(position.resumable(verified), expected, "{case}");
        }
    }
}
