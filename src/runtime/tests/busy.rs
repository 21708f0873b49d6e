//! A server that turns calls away as API Priority and Fairness does: in plain text, with a header.

use super::{runtime_with, while_watching};
use crate::cache::{Kind, Name};
use crate::runtime::{ApiError, Runtime, Write};
use axum::http::StatusCode;
use serde_json::json;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Also returns when each request came.
async fn with_busy_server() -> (Runtime, mpsc::UnboundedReceiver<Instant>) {
    let (arrivals, arrived) = mpsc::unbounded_channel();
    let refuse = async move || {
        arrivals.send(Instant::now()).unwrap();
        let header = [("retry-after", RETRY_AFTER.as_secs().to_string())];
        (
            StatusCode::TOO_MANY_REQUESTS,
            header,
            "Too many requests, please try again later.",
        )
    };
    (runtime_with(axum::Router::new().fallback(refuse)).await, arrived)
}

#[tokio::test]
async fn a_list_that_is_turned_away_is_not_tried_again_before_its_time() {
    let (runtime, mut arrived) = with_busy_server().await;
    let twice = async { [arrived.recv().await.unwrap(), arrived.recv().await.unwrap()] };
    let [first, second] = while_watching(&runtime, Kind::Pod, twice).await;
    assert!(second - first >= RETRY_AFTER);
}

#[tokio::test]
async fn a_write_that_is_turned_away_waits_and_is_not_sent_again() {
    let (runtime, mut arrived) = with_busy_server().await;
    let answer = runtime
        .send(&Write::create(Kind::Pod, &Name::of("a/b"), json!({})))
        .await;
    assert!(matches!(answer, Err(ApiError::Busy { .. })));
    assert!(arrived.try_recv().unwrap().elapsed() >= RETRY_AFTER);
    assert!(arrived.is_empty());
}
