//! Keeps one table in step with the API server.
//!
//! After any break it lists again instead of resuming, because etcd may have been put back from a snapshot meanwhile,
//! and a watch that resumes from a version in the future stays silent.

use super::{ApiError, Runtime, Scope};
use crate::cache::object::{name_of, version_of};
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::core::WatchEvent;
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const WATCH_LENGTH: Duration = Duration::from_secs(120);
/// A watch that outlasts its length by this much has lost its connection.
const GRACE: Duration = Duration::from_secs(15);
/// How often to look for a kind that the cluster does not have.
const ABSENT_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

impl Runtime {
    /// Runs for ever.
    pub async fn watch(&self, scope: Scope) {
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            let Err(error) = self.list_and_follow(&scope).await;
            // A kind whose CRD is gone has no objects. Reconcilers see the missing CRD for themselves.
            let has_no_crd = matches!(error, ApiError::NotFound(_));
            if has_no_crd {
                self.change(|state| state.end_list(scope.kind, &BTreeSet::new(), 0, Timestamp::now()));
            } else {
                self.change(|state| state.cache.table_mut(scope.kind).set_loaded(false));
            }
            if has_no_crd && scope.kind.is_often_absent() {
                sleep(ABSENT_PAUSE).await;
                continue;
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
                for object in page {
                    listed.insert(name_of(object));
                    state.listed(kind, object, Timestamp::now());
                }
            });
        };
        let mut version = self.api.list(scope, take).await?;
        self.change(|state| state.end_list(kind, &listed, version.parse().unwrap_or(0), Timestamp::now()));
        drop(listed);
        loop {
            let (began, silent) = (Instant::now(), |_| {
                ApiError::NoAnswer("the API server fell silent".into())
            });
            timeout(WATCH_LENGTH + GRACE, self.follow(scope, &mut version))
                .await
                .map_err(silent)??;
            if began.elapsed() + GRACE < WATCH_LENGTH {
                return Err(ApiError::NoAnswer("the API server ended it early".into()));
            }
        }
    }

    async fn follow(&self, scope: &Scope, version: &mut String) -> Result<(), ApiError> {
        let mut events = std::pin::pin!(self.api.watch(scope, version, WATCH_LENGTH).await?);
        while let Some(event) = events.try_next().await? {
            let (object, gone) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Error(status) => return Err(ApiError::NoAnswer(status.message)),
                WatchEvent::Bookmark(mark) => {
                    *version = mark.metadata.resource_version;
                    continue;
                }
            };
            *version = version_of(&object).to_string();
            self.change(|state| state.observe(scope.kind, &object, gone, Timestamp::now()));
        }
        Ok(())
    }
}
