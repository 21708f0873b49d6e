//! An S3 server beside the API server, and stock restic to look into it.

use super::*;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

/// The control plane's, which pods can reach.
const ADDRESS: &str = "10.213.0.1";

pub struct S3 {
    /// That of its BackupTarget and its Secret.
    pub name: String,
    port: u16,
    dir: tempfile::TempDir,
    server: Option<Background>,
}

pub fn backup(name: &str, volumes: &[&str], to: &str) -> Value {
    object("berth.dev/v1", "Backup", name).spec(json!({"volumes": volumes, "to": to}))
}

impl S3 {
    /// Starts a server with an empty bucket.
    pub fn new(name: &str) -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(9100);
        let (port, dir) = (NEXT.fetch_add(1, Ordering::Relaxed), tempfile::tempdir().unwrap());
        let mut s3 = Self {
            name: name.into(),
            port,
            dir,
            server: None,
        };
        std::fs::create_dir(s3.bucket()).unwrap();
        s3.start();
        s3
    }

    /// The same, with a target for the test's namespaces that answers.
    pub fn with_target(t: &Scenario, namespaces: &[&str], spec: Value) -> Self {
        let s3 = Self::new(&t.name);
        s3.set_password("password");
        t.apply_global(s3.target(namespaces).spec(spec));
        let secret = format!("secret/{}", t.name);
        t.afterwards(move || release::system().delete(&secret));
        t.ready(&s3.object());
        s3
    }

    pub fn object(&self) -> String {
        format!("backuptarget/{}", self.name)
    }

    pub fn target(&self, namespaces: &[&str]) -> Value {
        let listed = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces});
        object("berth.dev/v1", "BackupTarget", &self.name).spec(json!({
            "repository": self.repository(),
            "secretName": self.name,
            "namespaceSelector": {"matchExpressions": [listed]},
        }))
    }

    pub fn variables(&self, password: &str) -> Value {
        json!({"RESTIC_PASSWORD": password, "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"})
    }

    pub fn set_password(&self, password: &str) {
        release::system()
            .apply([object("v1", "Secret", &self.name).with(json!({"stringData": self.variables(password)}))]);
    }

    pub fn repository(&self) -> String {
        format!("s3:http://{ADDRESS}:{}/backups", self.port)
    }

    pub fn bucket(&self) -> PathBuf {
        self.dir.path().join("backups")
    }

    /// rclone spins if it may not keep a directory for a moment.
    pub fn start(&mut self) {
        let flags = format!(
            "serve s3 --config /dev/null --addr {ADDRESS}:{} --auth-key key,secret --dir-cache-time 100ms --no-checksum --etag-hash=",
            self.port
        );
        let server = release::beside_the_api_server("rclone")
            .words(&flags)
            .arg(self.dir.path());
        self.server = Some(server.limited(3600).start());
        let url = format!("http://{ADDRESS}:{}/", self.port);
        eventually("the S3 server listens", || {
            release::beside_the_api_server("curl")
                .words("-s --noproxy *")
                .arg(&url)
                .attempt()
        });
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn restic(&self, words: &str) -> Run {
        let variables = self.variables("password");
        let pairs = variables
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}={}", text(value)));
        let env = pairs.fold(release::beside_the_api_server("env"), Run::arg);
        env.words(&format!("NO_PROXY={ADDRESS} no_proxy={ADDRESS} restic --no-cache -r"))
            .arg(self.repository())
            .words(words)
    }

    pub fn snapshots(&self) -> Vec<Value> {
        serde_json::from_str(&self.restic("snapshots --no-lock --json").ok()).unwrap()
    }

    /// Has its target listed again, and waits until that has ended.
    pub fn list(&self, t: &Namespace) -> Value {
        let since = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 1).unwrap();
        t.kubectl(&format!(
            "annotate --overwrite {} berth.dev/list-after={since}",
            self.object()
        ))
        .ok();
        t.until(&self.object(), "has been listed", |it| {
            time(&it["status"]["listing"]["beganAt"]) >= since
        })
    }
}

/// The running pod of a Job whose name begins so, and that is for a target.
pub fn job_pod(s3: &S3, purpose: &str) -> Value {
    eventually(&format!("a Job runs to {purpose}"), || {
        let is_it = |pod: &Value| {
            let container = &pod["spec"]["containers"][0];
            let runs = pod["status"]["containerStatuses"][0]["state"]["running"].is_object();
            runs && name_of(pod).starts_with(purpose) && container["envFrom"][0]["secretRef"]["name"] == s3.name
        };
        release::pods("backup").into_iter().find(is_it).ok_or_else(String::new)
    })
}
