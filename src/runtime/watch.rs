//! Keeps one table in step with the API server.
//!
//! After any break it lists again instead of resuming, because etcd may have been put back from a snapshot meanwhile,
//! and a watch that resumes from a version in the future stays silent.

use super::{ApiError, Runtime, Scope, State};
use crate::cache::object::{Parsed, name_of, version_of};
use crate::cache::{Kind, Name, Topic};
use futures::TryStreamExt;
use kube::core::WatchEvent;
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const WATCH_LENGTH: Duration = Duration::from_secs(120);
/// A watch that outlasts its length by this much has lost its connection.
const GRACE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

impl Runtime {
    /// Runs for ever.
    pub async fn watch(&self, scope: Scope) {
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            let Err(error) = self.list_and_follow(&scope).await;
            // A kind whose CRD is gone has no objects. Decisions see the missing CRD for themselves.
            if error.code == 404 {
                self.replace(scope.kind, &BTreeSet::new(), 0);
            } else {
                self.change(|state| state.unsynced.insert(scope.kind));
            }
            if pause < LONGEST_PAUSE {
                tracing::warn!(kind = scope.kind.name(), %error, "the watch broke; listing again");
            }
            pause = if began.elapsed() > GRACE { Duration::ZERO } else { pause };
            pause = (pause * 2).clamp(Duration::from_millis(250), LONGEST_PAUSE);
            sleep(pause).await;
        }
    }

    async fn list_and_follow(&self, scope: &Scope) -> Result<std::convert::Infallible, ApiError> {
        let (kind, mut listed) = (scope.kind, BTreeSet::new());
        let take = |page: &[Value]| {
            self.change(|state| {
                state.unsynced.insert(kind);
                for object in page {
                    listed.insert(name_of(object));
                    let topics = state.cache.table_mut(kind).put(object);
                    self.took(state, kind, object, topics);
                }
            });
        };
        let mut version = self.api.list(scope, take).await?;
        self.replace(kind, &listed, version.parse().unwrap_or(0));
        drop(listed);
        loop {
            let (began, silent) = (Instant::now(), |_| ApiError::new(0, "the API server fell silent"));
            timeout(WATCH_LENGTH + GRACE, self.follow(scope, &mut version)).await.map_err(silent)??;
            if began.elapsed() + GRACE < WATCH_LENGTH {
                return Err(ApiError::new(0, "the API server ended it early"));
            }
        }
    }

    async fn follow(&self, scope: &Scope, version: &mut String) -> Result<(), ApiError> {
        let mut events = std::pin::pin!(self.api.watch(scope, version, WATCH_LENGTH).await?);
        while let Some(event) = events.try_next().await? {
            let (object, gone) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Error(status) => return Err(ApiError::new(0, status.message)),
                WatchEvent::Bookmark(mark) => {
                    *version = mark.metadata.resource_version;
                    continue;
                }
            };
            *version = version_of(&object).to_string();
            self.change(|state| {
                let topics = state.cache.table_mut(scope.kind).observe(&object, gone);
                self.took(state, scope.kind, &object, topics);
            });
        }
        Ok(())
    }

    /// An object that cannot be read keeps its last readable state, so that it is never taken for deleted.
    fn took(&self, state: &mut State, kind: Kind, object: &Value, topics: Parsed<Vec<Topic>>) {
        match topics {
            Ok(topics) => self.spread(state, (kind, name_of(object)), &topics),
            Err(error) => tracing::warn!(kind = kind.name(), name = %name_of(object), %error, "skipping an odd object"),
        }
    }

    /// Ends a list: drops what it did not have, and trusts the table again.
    fn replace(&self, kind: Kind, listed: &BTreeSet<Name>, version: u64) {
        self.change(|state| {
            for name in state.cache.table(kind).names().into_iter().filter(|name| !listed.contains(name)) {
                let topics = state.cache.table_mut(kind).remove(&name);
                self.spread(state, (kind, name), &topics);
            }
            *state.cache.table_mut(kind).watched() = version;
            state.unsynced.remove(&kind);
        });
    }
}
