//! One module for each of the host's commands.

mod backup;
mod doctor;
mod down;
mod proxy;
mod runner;
mod server;
mod service;
mod spawn;
mod up;

use std::process::ExitCode;

use anyhow::Result;
use berth_protocol::ErrorCode;

use crate::Context;
use crate::error::OrCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run the server with a local runner. Other commands start this in the background when needed
    Up(Box<up::Up>),
    /// Stop the server on this machine, after suspending its sessions
    Down(down::Down),
    /// Run the server with systemd, so that it survives logouts and reboots
    #[command(subcommand)]
    Service(service::Service),
    /// Run only the server, for runners on other hosts
    Server(Box<server::Server>),
    /// Run a pool's sessions on this host, or start runners on demand
    SelfHostedRunner(Box<runner::SelfHostedRunner>),
    /// Start one runner in Kubernetes or on EC2. Call this from an orchestrator's spawn-runner hook
    SpawnRunner(Box<spawn::SpawnRunner>),
    /// Back up this data folder to a file. That covers records, secrets and layers, and the server
    /// may keep running
    Backup(backup::Archive),
    /// Restore a backup into an empty data folder
    Restore(backup::Archive),
    /// Copy this machine's database to PostgreSQL, and its stored files to a blob store
    Migrate(server::Stores),
    /// Run only the egress proxy, as a forward proxy or a sidecar
    Proxy(proxy::ProxyFlags),
    /// Check that this host can run sandboxes, and show how to fix problems
    Doctor(doctor::Doctor),
}

impl Command {
    /// Whether the command runs until it is stopped.
    pub(crate) fn is_service(&self) -> bool {
        matches!(self, Self::Up(_) | Self::Proxy(_) | Self::Server(_) | Self::SelfHostedRunner(_))
    }

    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let code = self.default_error_code();
        self.run(context).await.or_code(code)
    }

    /// The code for this command's errors that have no more specific one.
    fn default_error_code(&self) -> ErrorCode {
        match self {
            Self::Up(_) | Self::Down(_) | Self::Server(_) => ErrorCode::ServerFailed,
            Self::Service(_) => ErrorCode::ServiceFailed,
            Self::SelfHostedRunner(_) => ErrorCode::RunnerFailed,
            Self::SpawnRunner(_) => ErrorCode::SpawnFailed,
            Self::Backup(_) => ErrorCode::BackupFailed,
            Self::Restore(_) => ErrorCode::RestoreFailed,
            Self::Migrate(_) => ErrorCode::MigrationFailed,
            Self::Proxy(_) => ErrorCode::LocalError,
            Self::Doctor(_) => ErrorCode::HostCheckFailed,
        }
    }

    async fn run(self, context: &Context) -> Result<ExitCode> {
        let done = match self {
            Self::Doctor(command) => return command.execute(context).await,
            Self::SelfHostedRunner(command) => return command.execute(context).await,
            Self::SpawnRunner(command) => return command.execute(context).await,
            Self::Up(command) => command.execute(context).await,
            Self::Down(command) => command.execute(context).await,
            Self::Service(command) => command.execute(context).await,
            Self::Server(command) => command.execute(context).await,
            Self::Backup(archive) => archive.back_up(context).await,
            Self::Restore(archive) => archive.restore(context).await,
            Self::Migrate(stores) => stores.migrate(context).await,
            Self::Proxy(command) => command.execute(context).await,
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}
