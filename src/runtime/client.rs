//! Calls to the API server, in plain JSON, so that one odd object cannot fail a whole list.

use super::json::{Page, Trimmed};
use super::{ApiError, Write};
use crate::cache::object::version_of;
use crate::cache::{Kind, Name};
use axum::body::Bytes;
use futures::{Stream, StreamExt};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request};
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use kube::core::{Status, WatchEvent};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

/// For each page, etcd counts all the objects that are left. So small pages make a long list slow.
const PAGE: usize = 500;
/// How many of a page's objects are read before the guard gets its turn.
const STINT: usize = 10;
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// Some objects of one kind.
#[derive(Clone, Debug)]
pub struct Scope {
    pub kind: Kind,
    namespace: String,
    filter: String,
}

impl Scope {
    pub fn all(kind: Kind) -> Self {
        Self::within(kind, "")
    }

    pub fn within(kind: Kind, namespace: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            filter: String::new(),
        }
    }

    pub fn one(kind: Kind, name: &Name) -> Self {
        Self::within(kind, name.namespace()).with_fields(&format!("metadata.name={}", name.name()))
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self {
            filter: format!("&fieldSelector={}", escape(selector)),
            ..self
        }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self {
            filter: format!("&labelSelector={}", escape(selector)),
            ..self
        }
    }

    fn uri(&self, query: &str) -> String {
        format!("{}?{query}{}", collection(self.kind, &self.namespace), self.filter)
    }
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn collection(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version() == "v1" { "api" } else { "apis" };
    let within = if namespace.is_empty() {
        String::new()
    } else {
        format!("/namespaces/{}", escape(namespace))
    };
    format!("/{root}/{}{within}/{}", kind.api_version(), kind.plural())
}

fn path(kind: Kind, name: &Name) -> String {
    format!("{}/{}", collection(kind, name.namespace()), escape(name.name()))
}

fn delete_options(uid: &str, version: Option<u64>, grace: Option<u32>) -> DeleteOptions {
    let preconditions = Preconditions {
        uid: Some(uid.into()),
        resource_version: version.map(|version| version.to_string()),
    };
    DeleteOptions {
        preconditions: Some(preconditions),
        grace_period_seconds: grace.map(i64::from),
        ..Default::default()
    }
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    Ok(serde_json::from_slice(body).map_err(kube::Error::SerdeError)?)
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    timeout: Duration,
}

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self, kube::Error> {
        // A write that is sent again later could land after its sender has stopped being the leader.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        Ok(Self {
            client: config.try_into()?,
            timeout: CALL_TIMEOUT,
        })
    }

    pub fn with_timeout(self, timeout: Option<Duration>) -> Self {
        Self {
            timeout: timeout.unwrap_or(self.timeout),
            ..self
        }
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let body = body.map_or_else(Bytes::new, |body| body.to_string().into());
        parse(&self.call_with_bytes(method, path, body).await?).map(|Trimmed(answer)| answer)
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        self.call(Method::POST, path, Some(body)).await
    }

    pub async fn call_with_bytes(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes, ApiError> {
        let media = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, media);
        let answer = self.exchange(request.body(body)?);
        let late = |_| ApiError::NoAnswer("the API server did not answer in time".into());
        tokio::time::timeout(self.timeout, answer).await.map_err(late)?
    }

    /// kube's own way drops the headers.
    async fn exchange(&self, request: Request<Bytes>) -> Result<Bytes, ApiError> {
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        let body = kube::client::Body::collect_bytes(body).await?;
        if head.status.is_success() {
            return Ok(body);
        }
        let plain = |_| Status::failure(String::from_utf8_lossy(&body).trim(), "");
        let status = serde_json::from_slice(&body)
            .unwrap_or_else(plain)
            .with_code(head.status.as_u16());
        let retry_after = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Err(ApiError::of_answer(status, retry_after))
    }

    /// The body of an answer that may be large and slow.
    pub async fn stream(&self, request: Request<Vec<u8>>) -> Result<impl futures::AsyncBufRead + use<>, ApiError> {
        Ok(self.client.request_stream(request).await?)
    }

    /// Sets an annotation, whatever else has changed.
    pub async fn annotate(&self, kind: Kind, name: &Name, key: &str, value: &str) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.call(Method::PATCH, &path(kind, name), Some(&patch))
            .await
            .map(drop)
    }

    /// An object as it was at one revision of etcd. The API server answers other exact lists from snapshots of its own
    /// cache, which would show nothing of etcd; a list of one name it passes on.
    pub async fn get_at(&self, kind: Kind, name: &Name, revision: u64) -> Result<Option<Value>, ApiError> {
        let path = Scope::one(kind, name).uri(&format!("resourceVersion={revision}&resourceVersionMatch=Exact"));
        let body = self.call_with_bytes(Method::GET, &path, Bytes::new()).await?;
        let first = parse::<Page>(&body)?.objects().next();
        Ok(first.transpose().map_err(kube::Error::SerdeError)?)
    }

    /// The version that a list would have now.
    pub async fn revision(&self, scope: &Scope) -> Result<u64, ApiError> {
        Ok(version_of(&self.call(Method::GET, &scope.uri("limit=1"), None).await?))
    }

    pub async fn get(&self, kind: Kind, name: &Name) -> Result<Option<Value>, ApiError> {
        match self.call(Method::GET, &path(kind, name), None).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Hands over the objects one at a time, and returns the version of the whole list.
    pub async fn list(&self, scope: &Scope, mut take: impl FnMut(Value)) -> Result<String, ApiError> {
        let first = scope.uri(&format!("limit={PAGE}"));
        let mut next = first.clone();
        loop {
            let fetch = || self.call_with_bytes(Method::GET, &next, Bytes::new());
            let body = match fetch().await {
                // Starting over would only add to the load.
                Err(ApiError::Busy { retry_after, .. }) if next != first => {
                    tokio::time::sleep(retry_after).await;
                    fetch().await?
                }
                other => other?,
            };
            let page: Page = parse(&body)?;
            for (count, object) in page.objects().enumerate() {
                take(object.map_err(kube::Error::SerdeError)?);
                if count % STINT == 0 {
                    tokio::task::yield_now().await;
                }
            }
            match page.metadata.r#continue.as_str() {
                "" => return Ok(page.metadata.resource_version),
                token => next = format!("{first}&continue={}", escape(token)),
            }
        }
    }

    pub async fn watch(
        &self,
        scope: &Scope,
        version: u64,
        length: Duration,
    ) -> Result<impl Stream<Item = Result<WatchEvent<Trimmed>, ApiError>> + use<>, ApiError> {
        let query = format!("watch=1&allowWatchBookmarks=true&timeoutSeconds={}", length.as_secs());
        let uri = scope.uri(&format!("{query}&resourceVersion={version}"));
        let request = Request::get(uri).body(Vec::new())?;
        Ok(self
            .client
            .request_events::<Trimmed>(request)
            .await?
            .map(|event| event.map_err(ApiError::from)))
    }

    async fn dry_run(&self, write: &Write) -> Result<(), ApiError> {
        let (kind, name) = write.target();
        let answer = match write {
            Write::Create { object, .. } => {
                let place = collection(kind, name.namespace());
                self.post(&format!("{place}?dryRun=All"), object).await
            }
            _ => {
                let options = json!({"dryRun": ["All"]});
                self.call(Method::DELETE, &path(kind, name), Some(&options)).await
            }
        };
        match answer {
            Err(ApiError::Conflict(_)) => Ok(()),
            Err(ApiError::Refused { message, .. }) if kind == Kind::Pvc && message.contains("exceeded quota") => Ok(()),
            other => other.map(drop),
        }
    }

    /// Returns the object as it is afterwards, or null if the answer is not that.
    pub async fn write(&self, write: &Write) -> Result<Value, ApiError> {
        let (kind, name) = write.target();
        let path = path(kind, name);
        let answer = match write {
            Write::Create { object, .. } => {
                let place = collection(kind, name.namespace());
                self.post(&format!("{place}?fieldManager=berth"), object).await?
            }
            Write::Patch {
                version, status, patch, ..
            } => {
                let mut patch = patch.clone();
                patch["metadata"]["resourceVersion"] = json!(version.to_string());
                let part = if *status { "/status" } else { "" };
                self.call(Method::PATCH, &format!("{path}{part}?fieldManager=berth"), Some(&patch))
                    .await?
            }
            Write::Delete {
                uid, version, grace, ..
            } => {
                let mut options = json!(delete_options(uid, *version, *grace));
                if kind == Kind::Job {
                    // Its pods would be left running.
                    options["propagationPolicy"] = json!("Background");
                }
                match self.call(Method::DELETE, &path, Some(&options)).await {
                    Err(ApiError::NotFound(_)) => Value::Null,
                    other => other?,
                }
            }
            Write::Evict { uid, grace, .. } => {
                let eviction = json!(Eviction {
                    metadata: ObjectMeta {
                        name: Some(name.name().into()),
                        ..Default::default()
                    },
                    delete_options: Some(delete_options(uid, None, *grace))
                });
                self.post(&format!("{path}/eviction"), &eviction).await?
            }
            Write::DryRun(write) => self.dry_run(write).await.map(|()| Value::Null)?,
            Write::Confirm { version, .. } => {
                let found = self.get(kind, name).await?;
                if found.as_ref().map(version_of) != *version {
                    return Err(ApiError::Conflict(format!("{} {name} has changed", kind.name())));
                }
                Value::Null
            }
        };
        Ok(if answer["kind"] == kind.name() {
            answer
        } else {
            Value::Null
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path_or_add_a_parameter() {
        let name = Name::new("a?b", "../secrets/x&y");
        assert_eq!(
            path(Kind::Pod, &name),
            "/api/v1/namespaces/a%3Fb/pods/..%2Fsecrets%2Fx%26y"
        );
    }
}
