//! `berth self-hosted-runner`, and its subcommands.

mod common_flags;
mod decode_token;
mod doctor;
mod durations;
mod flags;
mod orchestrator;
mod serve;
mod setup;
mod variables;

use std::process::ExitCode;

use anyhow::Result;

use crate::Context;
use crate::host::process::ClaudeBin;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, after_long_help = flags::VARIABLES_HELP)]
pub(crate) struct SelfHostedRunner {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: flags::Flags,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a runner for each waiting session, in Kubernetes, on EC2, or through a spawn-runner
    /// hook
    Orchestrator(Box<orchestrator::Flags>),
    /// Verify a session's token, and print its claims
    DecodeToken(decode_token::DecodeToken),
    /// Check this host and these flags. If the runner is running, check it too
    Doctor(Box<flags::Flags>),
    /// Create a pool, save its secret, and write instructions for starting its runner
    Setup(setup::Setup),
    /// Prepare a sidecar pod. Its init container runs this
    #[command(hide = true)]
    PreparePod(ClaudeBin),
}

impl SelfHostedRunner {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        match self.command {
            None => serve::serve(self.flags, context).await,
            Some(Command::Orchestrator(flags)) => flags.execute(context).await,
            Some(Command::Doctor(flags)) => doctor::run_checks(*flags, context).await,
            Some(Command::DecodeToken(command)) => {
                command.execute().await.map(|()| ExitCode::SUCCESS)
            }
            Some(Command::PreparePod(ClaudeBin { claude_bin })) => {
                // Without a copy of its own, the runner installs Claude Code.
                let claude = berth_runner::find_claude(claude_bin.as_deref(), true).ok();
                Ok(berth_sandbox::prepare_pod(claude.as_deref()).map(|()| ExitCode::SUCCESS)?)
            }
            Some(Command::Setup(command)) => {
                command.execute(context).await.map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
