//! Runs the programs that users run.

use super::cluster;
use serde_json::Value;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A path inside the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(repo(path)).unwrap()
}

pub fn kubectl(words: &str) -> Run {
    let mut run = Run::new("kubectl");
    // The waits start it many times a second, and this saves a quarter of its CPU.
    run.0.env("GOGC", "off").env("GOMAXPROCS", "1");
    run.words(words)
}

pub fn berth(words: &str) -> Run {
    Run::new(env!("CARGO_BIN_EXE_berth")).words(words)
}

#[must_use = "nothing runs until its outcome is asked for"]
pub struct Run(Command);

impl Run {
    /// Every program starts here or in `offline`, so none can be pointed at a cluster that is not the test cluster.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        cluster::dir();
        Self::timed(program)
    }

    /// For a program that needs no cluster. It is told of none.
    pub fn offline(program: impl AsRef<OsStr>) -> Self {
        let mut run = Self::timed(program);
        run.0
            .env("KUBECONFIG", "/dev/null")
            .env_remove("KUBERNETES_SERVICE_HOST");
        run
    }

    fn timed(program: impl AsRef<OsStr>) -> Self {
        // A program that hangs would otherwise hold the cluster's lock for ever.
        let mut command = Command::new("timeout");
        command
            .args(["--foreground", "300"])
            .arg(program)
            .current_dir(repo(""))
            .stdin(Stdio::null());
        Self(command)
    }

    /// Adds arguments that are separated by spaces.
    pub fn words(mut self, words: &str) -> Self {
        self.0.args(words.split_whitespace());
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    /// Gives up after another time than usual.
    pub fn limited(self, seconds: u64) -> Self {
        let mut command = Command::new("timeout");
        command
            .arg(seconds.to_string())
            .current_dir(repo(""))
            .stdin(Stdio::null());
        Self(command).arguments(self.0.get_args().skip(2))
    }

    fn arguments<'a>(mut self, arguments: impl Iterator<Item = &'a OsStr>) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn input(mut self, text: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.rewind().unwrap();
        self.0.stdin(file);
        self
    }

    /// Its standard output, or all that there is to know about its failure.
    pub fn attempt(mut self) -> Result<String, String> {
        match self.finish() {
            (true, output, _) => Ok(output),
            (false, output, errors) => Err(format!("{:?} failed:\n{output}{errors}", self.0)),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        match self.attempt() {
            Ok(output) => output,
            Err(failure) => panic!("{failure}"),
        }
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.words("-o json").ok()).unwrap()
    }

    /// Starts it, until the result is dropped.
    pub fn start(mut self) -> Background {
        Background(self.0.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Interrupts it at the first line that has this, and returns all that it has printed by then.
    #[track_caller]
    pub fn until_it_says(mut self, part: &str) -> String {
        let log = tempfile::NamedTempFile::new().unwrap();
        let append = || std::fs::File::options().append(true).open(&log).unwrap();
        let _running = Background(self.0.stdout(append()).stderr(append()).spawn().unwrap());
        super::eventually(&format!("it says {part:?}"), || {
            let printed = std::fs::read_to_string(&log).unwrap();
            super::require(printed.contains(part), &printed).map(|()| printed)
        })
    }

    /// All that it prints, however it ends.
    pub fn printed(mut self) -> String {
        let (_, output, errors) = self.finish();
        output + errors.as_str()
    }

    /// It must fail, and say this.
    #[track_caller]
    pub fn refused(mut self, message: &str) {
        let (succeeded, output, errors) = self.finish();
        assert!(
            !succeeded,
            "{:?} should be refused with {message:?}, but gave:\n{output}{errors}",
            self.0
        );
        assert_says(&format!("{output}{errors}"), message);
    }

    fn finish(&mut self) -> (bool, String, String) {
        let output = self.0.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        (output.status.success(), text(&output.stdout), text(&output.stderr))
    }
}

pub struct Background(std::process::Child);

impl Drop for Background {
    fn drop(&mut self) {
        // `timeout` passes SIGTERM on, which it could not do with SIGKILL.
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
