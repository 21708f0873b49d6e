//! Lets kubectl find Berth as a plugin. It runs the `berth` that is installed beside it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let beside = std::env::current_exe()
        .map(|own| own.with_file_name("berth"))
        .ok()
        .filter(|path| path.is_file());
    let error = Command::new(beside.unwrap_or_else(|| "berth".into()))
        .arg0("kubectl berth")
        .args(std::env::args_os().skip(1))
        .exec();
    eprintln!("error: cannot run berth, which must be beside kubectl-berth or on PATH: {error}");
    ExitCode::FAILURE
}
