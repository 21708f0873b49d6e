//! The user's commands. They also run as `kubectl berth`.

mod change;
mod doctor;
mod import;
mod inspect;
mod list;
mod output;
mod purge;
mod restoration;
mod restore;
mod session;
mod status;
mod stores;
mod subject;
mod uninstall;
mod why;

pub use output::report;
pub use session::Options;

use clap::CommandFactory;
use session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each node's CPU, memory and stores: used, reserved, released and free
    Status,
    /// List volumes, or with --released the data that has no owner
    #[command(visible_alias = "bpv", alias = "volume")]
    Volumes {
        /// List released and orphaned data, with the time that it has left
        #[arg(long)]
        released: bool,
    },
    /// List Reservations
    #[command(visible_alias = "rsv", alias = "reservation")]
    Reservations,
    /// Follow a wait to its root cause, and say how to end it
    Why(why::Arguments),
    /// Check the webhooks, agents, stores and versions
    Doctor,
    /// Bring released or orphaned data back
    Restore(restore::Arguments),
    /// Erase released or orphaned data now
    Purge(purge::Arguments),
    /// Turn a directory on a node into a Berth volume, under its claim's old name
    Import(import::Arguments),
    /// Place nothing new on a store
    Cordon(stores::Target),
    /// Open a cordoned store again
    Uncordon(stores::Target),
    /// Give a dead disk up
    Forget(stores::Forget),
    /// Use an outdated copy of a store whose disk is gone
    Adopt(stores::Adopt),
    /// List the volumes in a store's directory. Needs no cluster
    Inspect {
        /// The store's directory, such as /var/lib/berth
        path: std::path::PathBuf,
    },
    /// Stop Berth and remove what it put on other objects. Erases no data
    Uninstall(change::Consent),
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
}

pub async fn run(command: Command, options: Options) -> anyhow::Result<()> {
    let session = async || Session::connect(options.clone()).await;
    match command {
        Command::Status => status::run(&session().await?).await,
        Command::Volumes { released: false } => list::volumes(&session().await?).await,
        Command::Volumes { released: true } => list::released(&session().await?).await,
        Command::Reservations => list::reservations(&session().await?).await,
        Command::Why(arguments) => why::run(&session().await?, arguments).await,
        Command::Doctor => doctor::run(&session().await?).await,
        Command::Restore(arguments) => restore::run(&session().await?, arguments).await,
        Command::Purge(arguments) => purge::run(&session().await?, arguments).await,
        Command::Import(arguments) => import::run(&session().await?, arguments).await,
        Command::Cordon(target) => stores::cordon(&session().await?, target, true).await,
        Command::Uncordon(target) => stores::cordon(&session().await?, target, false).await,
        Command::Forget(arguments) => stores::forget(&session().await?, arguments).await,
        Command::Adopt(arguments) => stores::adopt(&session().await?, arguments).await,
        Command::Inspect { path } => inspect::run(path, options.output),
        Command::Uninstall(consent) => uninstall::run(&session().await?, consent).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut crate::Arguments::command(), "berth", &mut script);
            output::emit(&String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}
