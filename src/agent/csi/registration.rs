//! The kubelet's plugin registration. The kubelet tries a socket only once, so a failure calls for a new one.

use super::messages::kubelet::{Empty, PluginInfo, RegistrationStatus, registration_server};
use super::{Plugin, Reply};
use crate::api::names;
use parking_lot::Mutex;
use std::time::{Duration, Instant};
use tonic::{Request, Response};

/// How long the kubelet is given to answer. A registration takes it a second or two.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub struct Registration(Mutex<Option<Unregistered>>);

struct Unregistered {
    why: String,
    since: Instant,
    retry_at: Instant,
}

impl Default for Registration {
    fn default() -> Self {
        let registration = Self(Mutex::new(None));
        registration.began();
        registration
    }
}

impl Registration {
    /// The socket is new, or a kubelet is asking about it.
    pub fn began(&self) {
        self.note(None, REGISTRATION_TIMEOUT);
    }

    pub fn failed(&self, why: String) {
        self.note(Some(why), RETRY);
    }

    pub fn succeeded(&self) {
        *self.0.lock() = None;
    }

    fn note(&self, why: Option<String>, retry_after: Duration) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let since = state.as_ref().map_or(now, |old| old.since);
        let why = why
            .or(state.take().map(|old| old.why))
            .unwrap_or_else(|| "the kubelet has not answered".into());
        *state = Some(Unregistered {
            why,
            since,
            retry_at: now + retry_after,
        });
    }

    pub fn is_done(&self) -> bool {
        self.0.lock().is_none()
    }

    pub fn is_retry_due(&self) -> bool {
        self.0
            .lock()
            .as_ref()
            .is_some_and(|state| Instant::now() >= state.retry_at)
    }

    /// Why the driver is not registered, if that has lasted longer than a restart does.
    pub fn lasting_problem(&self) -> Option<String> {
        self.0
            .lock()
            .as_ref()
            .filter(|state| state.since.elapsed() > REGISTRATION_TIMEOUT)
            .map(|state| state.why.clone())
    }
}

#[tonic::async_trait]
impl registration_server::Registration for Plugin {
    async fn get_info(&self, _: Request<Empty>) -> Reply<PluginInfo> {
        self.0.registration.began();
        Ok(Response::new(PluginInfo {
            kind: "CSIPlugin".into(),
            name: names::DRIVER.into(),
            endpoint: super::socket(&self.0).display().to_string(),
            versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(&self, request: Request<RegistrationStatus>) -> Reply<Empty> {
        let status = request.into_inner();
        tracing::info!(
            registered = status.registered,
            error = status.error,
            "the kubelet answered"
        );
        if status.registered {
            self.0.registration.succeeded();
        } else {
            self.0.registration.failed(status.error);
        }
        Ok(Response::new(Empty {}))
    }
}
