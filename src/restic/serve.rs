//! Shows one backup's files to one command, through the API server's proxy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use super::program::{Restic, Tolerance};
use crate::api::task::Task;
use crate::telemetry::{self, tls};
use crate::types::digest;

/// It ends when it has had nothing to do for this long, or when it is told to.
const IDLE: Duration = Duration::from_secs(30);
const CHUNK: usize = 256 << 10;

struct Server {
    restic: Arc<Restic>,
    snapshot: String,
    token_digest: String,
    busy_until: Mutex<Instant>,
    failure: Mutex<String>,
}

pub async fn run(restic: &Arc<Restic>, snapshot: &str, token_digest: &str) -> anyhow::Result<()> {
    let server = Arc::new(Server {
        restic: restic.clone(),
        snapshot: snapshot.into(),
        token_digest: token_digest.into(),
        busy_until: Mutex::new(Instant::now() + IDLE),
        failure: Mutex::default(),
    });
    let listener = tls::Listener::start(telemetry::listen(Task::PORT).await?, tls::self_signed()?)?;
    let router = Router::new().route("/{verb}", get(answer)).with_state(server.clone());
    restic.report.lock().percent = Some(0);
    restic.has_news.notify_one();
    let idle = async move {
        while Instant::now() < *server.busy_until.lock() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        served = axum::serve(listener, router) => Ok(served?),
        () = idle => Ok(()),
    }
}

async fn answer(
    State(server): State<Arc<Server>>,
    Path(verb): Path<String>,
    headers: HeaderMap,
) -> Result<Body, (StatusCode, String)> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
    if digest(&[header(Task::TOKEN_HEADER)], 64) != server.token_digest {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "it serves another command".into()));
    }
    *server.busy_until.lock() = Instant::now() + IDLE;
    let mut path = OsString::from(format!("{}/", Task::VOLUMES));
    path.push(OsString::from_vec(
        percent_encoding::percent_decode_str(header(Task::PATH_HEADER)).collect(),
    ));
    match verb.as_str() {
        "ls" | "dump" => Ok(stream(server, verb, path)),
        "failure" => Ok(server.failure.lock().clone().into()),
        "end" => {
            *server.busy_until.lock() = Instant::now();
            Ok(Body::empty())
        }
        _ => Err((StatusCode::NOT_FOUND, String::new())),
    }
}

/// A proxy may end a stream that has failed as if it were whole, so the command asks for `failure` afterwards.
fn stream(server: Arc<Server>, verb: String, path: OsString) -> Body {
    let (sender, mut receiver) = mpsc::channel::<std::io::Result<Bytes>>(4);
    *server.failure.lock() = "it was cut short".into();
    tokio::spawn(async move {
        let pass_on = async |mut output: tokio::process::ChildStdout| loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            if output.read_buf(&mut chunk).await? == 0 {
                return Ok(());
            }
            sender.send(Ok(chunk.into())).await?;
        };
        let arguments: [&OsStr; 4] = [verb.as_ref(), "--no-lock".as_ref(), server.snapshot.as_ref(), &path];
        let mut work = std::pin::pin!(server.restic.run(&arguments, Tolerance::Slight, pass_on));
        let outcome = loop {
            *server.busy_until.lock() = Instant::now() + IDLE;
            if let Ok(outcome) = tokio::time::timeout(IDLE / 2, &mut work).await {
                break outcome;
            }
        };
        *server.failure.lock() = outcome.err().map_or_else(String::new, |error| format!("{error:#}"));
    });
    Body::from_stream(futures::stream::poll_fn(move |context| receiver.poll_recv(context)))
}
