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

use crate::Context;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run the control plane and a runner. Other commands start this in the background when needed
    Up(Box<up::Up>),
    /// Stop the server of this data folder. Its own runner suspends its sessions first
    Down(down::Down),
    /// Keep this data folder's server running with systemd, through logouts and reboots
    #[command(subcommand)]
    Service(service::Service),
    /// Run the control plane alone, for runners on other hosts
    Server(Box<server::Server>),
    /// Run a pool's sessions on this host, or start runners on demand
    SelfHostedRunner(Box<runner::SelfHostedRunner>),
    /// Start one runner in Kubernetes or on EC2, as an orchestrator's spawn-runner hook
    SpawnRunner(Box<spawn::SpawnRunner>),
    /// Save this data folder's records, secrets and layers in a file. berth may be running
    Backup(backup::Archive),
    /// Fill an empty data folder from a backup
    Restore(backup::Archive),
    /// Copy this data folder's records to PostgreSQL, and its layers to a blob store
    Migrate(server::Stores),
    /// Run the egress proxy alone, as a forward proxy or a sidecar
    Proxy(proxy::Standalone),
    /// Check that this host can run sandboxes, and say how to mend it
    Doctor(doctor::Doctor),
}

impl Command {
    /// Whether it runs until it is stopped.
    pub(crate) fn is_service(&self) -> bool {
        matches!(self, Self::Up(_) | Self::Proxy(_) | Self::Server(_) | Self::SelfHostedRunner(_))
    }

    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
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
