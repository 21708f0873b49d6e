//! `berth backups NAME` and `berth fetch`. A Job reads the repository, so that the user needs no key.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures::AsyncReadExt;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};

use crate::api::task::Task;
use crate::cache::{Kind, Name};
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::{change, subject};
use crate::cli::output::progress::Progress;
use crate::cli::output::{about, remark};
use crate::runtime::Scope;
use crate::types::{Bytes, VolumeId, digest, some_of};

/// How long the Service may take to lead to its Job.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct List {
    /// The Backup whose files are to be listed
    pub backup: Option<String>,
    /// A directory or a file in it, as VOLUME/PATH
    path: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Fetch {
    /// The Backup
    backup: String,
    /// A file in it, as VOLUME/PATH. A directory comes as a tar archive
    path: PathBuf,
    /// A new file, or - for the standard output [default: its own name, here]
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
}

/// As `restic ls` prints it.
#[derive(Deserialize, Serialize)]
struct Node {
    path: String,
    r#type: String,
    #[serde(default)]
    size: u64,
    permissions: String,
    uid: u32,
    gid: u32,
    mtime: jiff::Timestamp,
}

struct Reader<'c> {
    connection: &'c Connection,
    service: Name,
    token: String,
    /// Below `Task::VOLUMES`.
    path: PathBuf,
}

/// In a backup of one volume, its name may be left off.
fn locate(volumes: &[String], given: &Path) -> anyhow::Result<PathBuf> {
    ensure!(
        given.components().all(|part| part != Component::ParentDir),
        "a path in a backup has no .."
    );
    let path: PathBuf = given
        .components()
        .filter(|part| matches!(part, Component::Normal(_)))
        .collect();
    match volumes {
        _ if volumes.iter().any(|volume| path.starts_with(volume)) => Ok(path),
        [only] => Ok(Path::new(only).join(path).components().collect()),
        _ if path.as_os_str().is_empty() => Ok(path),
        _ => bail!("the path must begin with one of its volumes: {}", some_of(volumes)),
    }
}

impl<'c> Reader<'c> {
    async fn open(connection: &'c Connection, backup: &str, path: &Path) -> anyhow::Result<Self> {
        let name = Name::new(&connection.namespace, subject::parse(backup, &[Kind::Backup])?.1);
        let cache = connection.cache(&[Scope::one(Kind::Backup, &name)]).await?;
        let backup = cache
            .backups
            .get(&name)
            .with_context(|| format!("there is no Backup {name}; `berth backups` lists them"))?;
        let path = locate(&backup.spec.volumes, path)?;
        let (token, progress) = (
            format!("{}{}", VolumeId::random()?, VolumeId::random()?),
            Progress::new(),
        );
        let waiting_for = || progress.patiently("a Job to open the backup");
        let service: String = change::ask(connection, &backup.meta, digest(&[&token], 64), waiting_for).await?;
        Ok(Self {
            connection,
            service: Name::of(&service),
            token,
            path,
        })
    }

    async fn get(&self, verb: &str) -> anyhow::Result<impl futures::AsyncRead + Unpin> {
        let (namespace, name, began) = (self.service.namespace(), self.service.name(), Instant::now());
        loop {
            let request = http::Request::get(format!(
                "/api/v1/namespaces/{namespace}/services/https:{name}:/proxy/{verb}"
            ))
            .header(Task::TOKEN_HEADER, &self.token)
            .header(
                Task::PATH_HEADER,
                percent_encode(self.path.as_os_str().as_bytes(), NON_ALPHANUMERIC).to_string(),
            );
            match self.connection.api.stream(request.body(Vec::new())?).await {
                Err(error) if !error.is_refusal() && began.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(250)).await
                }
                other => {
                    return other
                        .map(Box::pin)
                        .context("the API server does not reach the backup's Job");
                }
            }
        }
    }

    async fn read(&self, verb: &str) -> anyhow::Result<String> {
        let mut bytes = Vec::new();
        self.get(verb).await?.read_to_end(&mut bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn ensure_whole(&self) -> anyhow::Result<()> {
        let failure = self.read("failure").await?;
        ensure!(failure.is_empty(), "the backup cannot be read: {failure}");
        Ok(())
    }

    /// What is at the path, and then what that has if it is a directory.
    async fn nodes(&self) -> anyhow::Result<Vec<Node>> {
        let lines = self.read("ls").await?;
        self.ensure_whole().await?;
        let mut nodes: Vec<Node> = lines
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        ensure!(!nodes.is_empty(), "the backup has no {}", self.path.display());
        for node in &mut nodes {
            node.path = node
                .path
                .trim_start_matches(Task::VOLUMES)
                .trim_start_matches('/')
                .into();
        }
        nodes.retain(|node| !node.path.is_empty() && !node.path.starts_with('.'));
        Ok(nodes)
    }

    /// Lets the Job go, whatever has come of it.
    async fn close<T>(self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.read("end")).await;
        outcome
    }
}

pub async fn list(connection: &Connection, arguments: List) -> anyhow::Result<()> {
    let reader = Reader::open(
        connection,
        &arguments.backup.unwrap_or_default(),
        &arguments.path.unwrap_or_default(),
    )
    .await?;
    let nodes = reader.nodes().await;
    let (nodes, format) = (reader.close(nodes).await?, connection.options.output);
    if !format.data(|| serde_json::json!({"files": nodes}))? {
        let row = |it: Node| {
            vec![
                it.permissions,
                format!("{}:{}", it.uid, it.gid),
                about(Bytes::new(it.size)),
                format!("{:.0}", it.mtime),
                it.path,
            ]
        };
        format.table(
            &["MODE", "OWNER", "SIZE", "MODIFIED", "PATH"],
            nodes.into_iter().map(row),
        );
    }
    Ok(())
}

pub async fn fetch(connection: &Connection, arguments: Fetch) -> anyhow::Result<()> {
    let reader = Reader::open(connection, &arguments.backup, &arguments.path).await?;
    let outcome = fetch_to(&reader, arguments.to).await;
    reader.close(outcome).await
}

async fn fetch_to(reader: &Reader<'_>, to: Option<PathBuf>) -> anyhow::Result<()> {
    let name = reader.path.file_name().context("name a volume, or a file in one")?;
    let nodes = reader.nodes().await?;
    let size = nodes.first().filter(|it| it.r#type == "file").map(|it| it.size);
    let to = to.unwrap_or_else(|| {
        if size.is_some() {
            name.into()
        } else {
            Path::new(name).with_added_extension("tar")
        }
    });
    if to == Path::new("-") {
        return download(reader, size, &mut std::io::stdout()).await;
    }
    let mut options = std::fs::File::options();
    let file = std::os::unix::fs::OpenOptionsExt::mode(options.write(true).create_new(true), 0o600).open(&to);
    let mut file = file.with_context(|| format!("cannot make {}", to.display()))?;
    download(reader, size, &mut file)
        .await
        .inspect_err(|_| drop(std::fs::remove_file(&to)))?;
    remark(format!("Wrote {}.", to.display()));
    Ok(())
}

async fn download(reader: &Reader<'_>, size: Option<u64>, out: &mut impl Write) -> anyhow::Result<()> {
    let (mut stream, mut progress) = (reader.get("dump").await?, Progress::new());
    let (mut chunk, mut written) = (vec![0; 256 << 10], 0);
    loop {
        let length = stream.read(&mut chunk).await?;
        if length == 0 {
            break;
        }
        out.write_all(&chunk[..length])?;
        written += length as u64;
        progress.show(
            "its content",
            size.map(|size| (written * 100 / size.max(written)) as u8),
        );
    }
    out.flush()?;
    reader.ensure_whole().await?;
    ensure!(
        size.is_none_or(|size| size == written),
        "only {written} of its bytes came"
    );
    Ok(())
}
