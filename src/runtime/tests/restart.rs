//! A server with many pods, whose first watch ends after one change, as if it had been restarted.

use super::{runtime_with, while_watching};
use crate::cache::Kind;
use crate::runtime::Runtime;
use axum::body::Body;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const LISTED_AT: u64 = 10;
const CHANGED_AT: u64 = 11;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    List,
    Watch,
    /// For the changed pod, at the revision of its change.
    Witness,
    NodeList,
    /// The first is turned away for a second, once the server has been asked for the witness.
    NodeWatch,
    /// For a kind that the server lacks, or its CRD.
    Absent,
}

#[derive(Default)]
struct Server {
    calls: Vec<Call>,
    /// The first answers to `Call::Witness`. After those the server has the change.
    answers: VecDeque<(u16, Value)>,
}

fn pod(number: usize, version: u64) -> Value {
    let name = format!("pod-{number}");
    json!({"metadata": {"namespace": "ns", "name": name, "uid": name, "resourceVersion": version.to_string()}})
}

fn page(items: impl IntoIterator<Item = Value>) -> (u16, Value) {
    let items: Vec<Value> = items.into_iter().collect();
    let metadata = json!({"resourceVersion": LISTED_AT.to_string()});
    (200, json!({"metadata": metadata, "items": items}))
}

fn failure(code: u16, message: &str) -> (u16, Value) {
    (code, json!({"kind": "Status", "code": code, "message": message}))
}

fn silence() -> Response {
    Body::from_stream(futures::stream::pending::<Result<String, Infallible>>()).into_response()
}

fn is_node_watch(uri: &Uri) -> bool {
    uri.path().ends_with("/nodes") && uri.query().unwrap().contains("watch=1")
}

impl Server {
    fn count(&self, call: Call) -> usize {
        self.calls.iter().filter(|it| **it == call).count()
    }

    fn answer(&mut self, uri: &Uri) -> Response {
        let query = uri.query().unwrap();
        let (call, (code, body)) = if is_node_watch(uri) {
            if self.count(Call::NodeWatch) > 0 {
                return silence();
            }
            (Call::NodeWatch, failure(429, "later"))
        } else if uri.path().ends_with("/nodes") {
            (Call::NodeList, page([]))
        } else if uri.path().ends_with("/customresourcedefinitions") {
            (Call::Absent, page([]))
        } else if !uri.path().ends_with("/pods") {
            (Call::Absent, failure(404, "not found"))
        } else if query.contains("watch=1") {
            return self.watch();
        } else if query.contains("Exact") {
            // Without that, an API server may answer from a snapshot of its cache, and never ask etcd.
            assert!(query.contains("fieldSelector=metadata.name"), "{query}");
            let answer = self.answers.pop_front();
            (Call::Witness, answer.unwrap_or(page([pod(0, CHANGED_AT)])))
        } else {
            (Call::List, page((0..500).map(|number| pod(number, LISTED_AT))))
        };
        self.calls.push(call);
        (StatusCode::from_u16(code).unwrap(), body.to_string()).into_response()
    }

    fn watch(&mut self) -> Response {
        self.calls.push(Call::Watch);
        if self.count(Call::Watch) == 1 {
            return format!("{}\n", json!({"type": "MODIFIED", "object": pod(0, CHANGED_AT)})).into_response();
        }
        silence()
    }
}

async fn serve(answers: Vec<(u16, Value)>) -> (Runtime, Arc<Mutex<Server>>) {
    let server = Arc::new(Mutex::new(Server {
        answers: answers.into(),
        ..Server::default()
    }));
    let shared = server.clone();
    let answer = async move |uri: Uri| {
        while is_node_watch(&uri) && shared.lock().count(Call::Witness) == 0 {
            sleep(Duration::from_millis(10)).await;
        }
        shared.lock().answer(&uri)
    };
    (runtime_with(axum::Router::new().fallback(answer)).await, server)
}

/// Watches pods until they are in use again after the restart, and then runs `afterwards` beside the watch.
async fn restart<T>(runtime: &Runtime, server: &Mutex<Server>, afterwards: impl AsyncFnOnce() -> T) -> T {
    let returned = async {
        let was_broken = || server.lock().count(Call::Witness) > 0;
        runtime
            .until(|state| (was_broken() && state.cache.table(Kind::Pod).is_loaded()).then_some(()))
            .await;
        afterwards().await
    };
    let found = while_watching(runtime, Kind::Pod, timeout(Duration::from_secs(60), returned)).await;
    found.unwrap_or_else(|_| panic!("it is stuck after {:?}", server.lock().calls))
}

#[tokio::test]
async fn a_large_table_is_listed_again_only_if_etcd_may_have_gone_back() {
    let no_role = failure(403, "User \"berth\" cannot list resource \"pods\"");
    for (case, answers, lists_again) in [
        ("etcd has the change", vec![], false),
        ("the roles are not read yet", vec![no_role.clone(); 2], false),
        ("the token is not known yet", vec![failure(401, "Unauthorized")], false),
        ("the kind is not served yet", vec![failure(404, "not found")], false),
        ("the role never comes", vec![no_role.clone(); 100], true),
        ("etcd has an older version", vec![page([pod(0, LISTED_AT)])], true),
        ("it shows that once it serves", vec![no_role, page([])], true),
        ("the revision is compacted", vec![failure(410, "too old")], true),
        (
            "the revision is yet to come",
            vec![failure(504, "Too large resource version")],
            true,
        ),
        ("etcd is electing", vec![failure(500, "leader changed")], false),
    ] {
        let (runtime, server) = serve(answers).await;
        let lists = restart(&runtime, &server, async || server.lock().count(Call::List)).await;
        assert_eq!(lists > 1, lists_again, "{case}");
    }
}

#[tokio::test]
async fn a_resumed_table_has_a_gap_until_its_watch_has_had_time_to_replay() {
    let (runtime, server) = serve(Vec::new()).await;
    restart(&runtime, &server, async || {
        assert!(runtime.state().cache.gaps.contains(&Kind::Pod));
        runtime.until(|state| state.cache.gaps.is_empty().then_some(())).await;
    })
    .await;
}

/// That happens all the time, and one unlucky answer would cost every table its next resumption.
#[tokio::test]
async fn looking_for_a_kind_that_is_absent_asks_nothing_about_etcd() {
    let (runtime, server) = serve(Vec::new()).await;
    let calls = restart(&runtime, &server, async || {
        let before = server.lock().calls.len();
        let kind = Kind::VolumeSnapshot;
        let loaded = runtime.until(|state| state.cache.table(kind).is_loaded().then_some(()));
        while_watching(&runtime, kind, loaded).await;
        server.lock().calls[before..].to_vec()
    })
    .await;
    assert!(calls.contains(&Call::Absent));
    assert!(!calls.contains(&Call::Witness), "{calls:?}");
}

/// A table that was listed in between could not resume after the next restart.
#[tokio::test]
async fn a_watch_that_learns_late_that_etcd_went_back_does_not_end_another_epoch() {
    let (runtime, server) = serve(vec![page([])]).await;
    let nodes_are_back = runtime.until(|state| {
        let was_listed_again = server.lock().count(Call::NodeList) >= 2;
        (was_listed_again && state.cache.table(Kind::Node).is_loaded()).then_some(())
    });
    let restarted = restart(&runtime, &server, async || nodes_are_back.await);
    while_watching(&runtime, Kind::Node, restarted).await;
    assert_eq!(runtime.history.lock().epoch, 1);
}

/// Its own watch would never tell: one from a version in the future stays silent.
#[tokio::test]
async fn a_watch_that_did_not_break_is_not_renewed_once_etcd_may_have_gone_back() {
    for (went_back, expected) in [(false, Call::Watch), (true, Call::List)] {
        let (mut runtime, server) = serve(Vec::new()).await;
        // The first watch then ends in its time.
        runtime.watch_length = Duration::from_secs(1);
        let call_after_the_watch = async {
            // `until` is not woken by a call alone.
            loop {
                if went_back && runtime.state().cache.table(Kind::Pod).size() > 0 {
                    runtime.history.lock().end_epoch(0, "the test says so");
                }
                if let Some(call) = server.lock().calls.get(2) {
                    return *call;
                }
                tokio::task::yield_now().await;
            }
        };
        let call = timeout(Duration::from_secs(60), call_after_the_watch);
        assert_eq!(while_watching(&runtime, Kind::Pod, call).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_watch_that_has_fallen_silent_is_given_up_within_half_a_minute() {
    let (runtime, server) = serve(Vec::new()).await;
    server.lock().calls.push(Call::Watch);
    let noticed = async {
        while server.lock().count(Call::Watch) < 2 {
            tokio::task::yield_now().await;
        }
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(30)).await;
        tokio::time::resume();
        while server.lock().count(Call::Watch) < 3 {
            tokio::task::yield_now().await;
        }
    };
    let noticed = timeout(Duration::from_secs(50), noticed);
    while_watching(&runtime, Kind::Pod, noticed).await.unwrap();
}
