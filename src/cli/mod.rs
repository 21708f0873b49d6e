//! The user's commands. They also run as `kubectl berth`.

mod cluster;
mod data;
mod diagnose;
mod nodes;
mod output;

pub use cluster::connection::Options;
pub use data::restore::respell_new_name;
pub use output::report;

use cluster::connection::Connection;

use cluster::change;
use data::{convert, import, purge, restore, rollback, snapshot};
use diagnose::{doctor, inspect, list, status, usage, why};
use nodes::{drain, forget, moves, stores, uninstall};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each node's CPU, memory and stores: promised, reserved, released, held by snapshots, and free
    Status,
    /// Show what a namespace holds, uses and lends, beside its quotas
    Usage,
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
    /// Take a snapshot of one or several volumes, while their pods run
    Snapshot(snapshot::Take),
    /// List Snapshots
    #[command(visible_alias = "bsnap")]
    Snapshots,
    /// Make a new volume as a copy of a volume or of a snapshot
    Clone(snapshot::Clone),
    /// Put volumes back as a snapshot has them, under their own claims
    Rollback(rollback::Arguments),
    /// Back volumes up to a BackupTarget, with all else that their pods write to
    Backup(data::backup::Arguments),
    /// List Backups, or the files in one
    #[command(visible_alias = "bbk")]
    Backups(data::backup_files::List),
    /// Get one file or directory out of a backup
    Fetch(data::backup_files::Fetch),
    /// Promote the standbys of some volumes, and show what that would lose
    Failover(data::failover::Arguments),
    /// Take volumes and their Reservation to another node or store, or another driver's claims to Berth, while their pods run
    Move(moves::Arguments),
    /// Move everything off a node or a store, and say whether its disks are safe to remove
    Drain(drain::Arguments),
    /// Follow a wait to its root cause, and say how to end it
    Why(why::Arguments),
    /// Check the webhooks, agents, stores and versions
    Doctor {
        /// Also write what a bug report needs to a new file. It has no secrets and no file contents [default: berth-bundle-TIME.json]
        #[arg(long, value_name = "FILE")]
        bundle: Option<Option<std::path::PathBuf>>,
    },
    /// Bring released data, orphaned data or a backup back, or start a volume afresh
    Restore(restore::Arguments),
    /// Erase released or orphaned data now
    Purge(purge::Arguments),
    /// Turn a directory on a node into a Berth volume, under its claim's old name
    Import(import::Arguments),
    /// Turn a Directory volume into a Quota, where it lies
    Convert(convert::Arguments),
    /// Place nothing new on a store, or on a node's stores
    Cordon(stores::Place),
    /// Open them again, and call their drain off
    Uncordon(stores::Place),
    /// Give up a dead disk, or all those of a dead node
    Forget(forget::Arguments),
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

pub async fn run(command: Command, options: Options, mut program: clap::Command) -> anyhow::Result<()> {
    let connection = async || Connection::connect(options.clone()).await;
    match command {
        Command::Status => status::run(&connection().await?).await,
        Command::Usage => usage::run(&connection().await?).await,
        Command::Volumes { released: false } => list::volumes(&connection().await?).await,
        Command::Volumes { released: true } => list::released(&connection().await?).await,
        Command::Reservations => list::reservations(&connection().await?).await,
        Command::Snapshot(arguments) => snapshot::take(&connection().await?, arguments).await,
        Command::Snapshots => list::snapshots(&connection().await?).await,
        Command::Clone(arguments) => snapshot::clone(&connection().await?, arguments).await,
        Command::Rollback(arguments) => rollback::run(&connection().await?, arguments).await,
        Command::Backup(arguments) => data::backup::run(&connection().await?, arguments).await,
        Command::Backups(data::backup_files::List { backup: None, .. }) => list::backups(&connection().await?).await,
        Command::Backups(arguments) => data::backup_files::list(&connection().await?, arguments).await,
        Command::Fetch(arguments) => data::backup_files::fetch(&connection().await?, arguments).await,
        Command::Failover(arguments) => data::failover::run(&connection().await?, arguments).await,
        Command::Move(arguments) => moves::run(&connection().await?, arguments).await,
        Command::Drain(arguments) => drain::run(&connection().await?, arguments).await,
        Command::Why(arguments) => why::run(&connection().await?, arguments).await,
        Command::Doctor { bundle } => doctor::run(&connection().await?, bundle).await,
        Command::Restore(arguments) => restore::run(&connection().await?, arguments).await,
        Command::Purge(arguments) => purge::run(&connection().await?, arguments).await,
        Command::Import(arguments) => import::run(&connection().await?, arguments).await,
        Command::Convert(arguments) => convert::run(&connection().await?, arguments).await,
        Command::Cordon(target) => stores::cordon(&connection().await?, target, true).await,
        Command::Uncordon(target) => stores::cordon(&connection().await?, target, false).await,
        Command::Forget(arguments) => forget::run(&connection().await?, arguments).await,
        Command::Adopt(arguments) => stores::adopt(&connection().await?, arguments).await,
        Command::Inspect { path } => inspect::run(path, options.output),
        Command::Uninstall(consent) => uninstall::run(&connection().await?, consent).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, "berth", &mut script);
            output::emit(&String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}
