//! The one binary: the user's commands, the controller, the agent and the holder.

#[cfg(target_os = "linux")]
use berth::agent;
use berth::controller::{self, Controller};
use berth::webhook::{self, Webhooks};
use berth::{cli, telemetry};
use clap::{CommandFactory, Parser};
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

/// The cache is millions of small strings, for which the system's allocator takes more room and more time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Reservations and node-local volumes that stay a workload's own
#[derive(Parser)]
#[command(
    name = "berth",
    version,
    after_help = "Exit status: 0 if all went well, 1 if not, 2 for wrong usage."
)]
struct Arguments {
    #[command(flatten)]
    options: cli::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    User(cli::Command),
    /// Run the controller (the chart does this)
    #[command(hide = true)]
    Controller(controller::Arguments),
    /// Run a node's agent (the chart does this)
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Agent(agent::Arguments),
    /// Pause pods for a copy (an agent does this)
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Pause(agent::pause::helper::Arguments),
    /// Freeze the pods of volumes whose leases have run out (an agent does this)
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Watchdog,
    /// Copy this program to a path (the Jobs that run restic do this)
    #[command(hide = true)]
    Install { path: std::path::PathBuf },
    /// Carry a task out with restic (those Jobs do this)
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Restic(berth::restic::Arguments),
    /// Do nothing until stopped (holders do this)
    #[command(hide = true)]
    Hold,
}

async fn run(Arguments { options, command }: Arguments) -> anyhow::Result<()> {
    match command {
        Command::User(command) => cli::run(command, options, Arguments::command()).await,
        Command::Controller(arguments) => run_controller(arguments).await,
        #[cfg(target_os = "linux")]
        Command::Agent(arguments) => agent::run(arguments).await,
        #[cfg(target_os = "linux")]
        Command::Pause(arguments) => {
            agent::pause::helper::run(arguments);
            Ok(())
        }
        #[cfg(target_os = "linux")]
        Command::Watchdog => Ok(agent::pause::watchdog::run()?),
        Command::Install { path } => Ok(std::fs::copy(std::env::current_exe()?, path).map(drop)?),
        #[cfg(target_os = "linux")]
        Command::Restic(arguments) => berth::restic::run(arguments).await,
        Command::Hold => Ok(telemetry::stop_signal().await?),
    }
}

/// The controller and the webhooks share one process, because the guard must see what the leader has just given away.
async fn run_controller(arguments: controller::Arguments) -> anyhow::Result<()> {
    let options = &arguments.options;
    telemetry::start_logging(options.log, options.log_json);
    let metrics_port = options.settings.controller_metrics_port;
    let mut registry = controller::registry(&options.settings);
    webhook::register(&mut registry, &options.settings);
    let controller = Arc::new(Controller::connect(arguments, registry).await?);
    let webhooks = Arc::new(Webhooks::new(controller.runtime.clone(), controller.election.clone()));
    tokio::select! {
        stopped = controller.run() => stopped,
        failed = webhooks.clone().serve() => failed,
        failed = controller.runtime.serve_probes(metrics_port, vec![controller.runtime.clone(), controller.clone(), webhooks]) => failed,
    }
}

fn parse_arguments() -> Arguments {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let is_restore = |words: &[OsString]| {
        let parsed = Arguments::try_parse_from(words);
        parsed.is_ok_and(|it| matches!(it.command, Command::User(cli::Command::Restore(_))))
    };
    if let Some(at) = (0..words.len()).find(|at| words[*at] == "restore" && is_restore(&words[..=*at])) {
        cli::respell_new_name(&mut words[at + 1..]);
    }
    Arguments::parse_from(words)
}

fn main() -> ExitCode {
    let arguments = parse_arguments();
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(arguments));
            // Disk work is safe to cut short, and may take far longer than a pod is given to stop.
            runtime.shutdown_background();
            outcome
        });
    outcome.map_or_else(|error| cli::report(&error), |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod command_reference;
