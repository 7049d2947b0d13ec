//! The `berth` command: it parses arguments, wires the crates together, and prints.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "host"),
    allow(dead_code, reason = "the shared modules serve the host's commands too")
)]

mod activity;
mod ask;
mod browser;
mod checkout;
mod commands;
mod connect;
mod data_folder;
mod editor;
mod follow;
#[cfg(feature = "host")]
mod host;
mod input;
mod manifest;
mod output;
mod session_ref;
mod stdin;
mod times;
mod transcript;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    account, auto_fix, credential, dispatch, env, examples, github, help, image, login, model,
    pool, routine, run, session, team, token, usage, webhook,
};
use crate::data_folder::DataFolder;
use crate::output::Format;

/// The status of `run` and `send` when the fault is not the agent's.
const BERTH_FAILED: u8 = 125;

/// Runs coding agents in sandboxes on your own machines.
#[derive(Parser)]
#[command(name = "berth", version, arg_required_else_help = true, after_help = examples::BERTH)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    dispatch: dispatch::Dispatch,
    /// JSON goes to stdout. Progress and errors always go to stderr
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t = Format::Text, value_name = "FORMAT", help_heading = "Global options")]
    output_format: Format,
    /// Where berth keeps its data [default: berth in the XDG data folder]
    #[arg(
        long,
        global = true,
        env = "BERTH_DATA_DIR",
        value_name = "DIR",
        help_heading = "Global options"
    )]
    data_dir: Option<PathBuf>,
}

// Building the flags of every command would take a sixth of a warm start.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a session with a task, and show its first turn
    #[command(after_help = examples::RUN)]
    Run(Box<run::Run>),
    /// Send a follow-up to a session, and show its turn
    #[command(after_help = examples::SEND)]
    Send(run::Send),
    /// List, inspect and end sessions
    #[command(subcommand, after_help = examples::SESSION)]
    Session(session::Command),
    /// Run saved tasks on a schedule, an API call or a GitHub event
    #[command(subcommand, after_help = examples::ROUTINE)]
    Routine(routine::Command),
    /// Answer a pull request's failed checks and comments
    #[command(subcommand, after_help = examples::AUTO_FIX)]
    AutoFix(auto_fix::Command),
    /// Show cost, tokens and sandbox time
    Usage(usage::Report),
    /// Get notified when sessions finish, fail or need input
    #[command(subcommand)]
    Webhook(webhook::Command),
    /// Manage environments: image, network, variables and scripts
    #[command(subcommand, after_help = examples::ENV)]
    Env(env::Command),
    /// Manage API keys that sessions can use but not read
    #[command(subcommand)]
    Credential(credential::Command),
    /// Manage the images that sandboxes start from
    #[command(subcommand)]
    Image(image::Command),
    /// Manage your tokens for git hosts
    #[command(subcommand, after_help = examples::GIT)]
    Git(account::Git),
    /// Give sessions their GitHub tokens through an App
    #[command(subcommand)]
    Github(github::Command),
    /// Manage the key for the model API
    #[command(subcommand)]
    Model(model::Command),
    /// Manage pools of self-hosted runners
    #[command(subcommand)]
    Pool(pool::Command),
    /// Manage users
    #[command(subcommand)]
    User(account::Users),
    /// Manage the team's defaults, ceilings and sealing key
    #[command(subcommand)]
    Team(team::Command),
    /// Print the audit log as JSON lines. For owners
    Audit(team::Audit),
    /// Manage your API tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Open the web console in your browser, signed in
    Open(login::Open),
    /// Sign this terminal in to a server, through the browser
    Login(login::Login),
    /// Revoke that sign-in, and what was made with it
    Logout(token::Revocation),
    #[cfg(feature = "host")]
    #[command(flatten)]
    Host(host::Command),
    /// Print a shell completion script
    Completions(help::Completions),
    /// Write berth's manual pages in a folder
    Manual(help::Manual),
}

/// What every command is given.
struct Context {
    format: Format,
    data_dir: Option<PathBuf>,
}

impl Context {
    fn folder(&self) -> Result<DataFolder> {
        DataFolder::locate(self.data_dir.clone())
    }
}

fn main() -> ExitCode {
    #[cfg(feature = "host")]
    if let Some(status) = berth_work::run_helper() {
        return status;
    }
    #[cfg(feature = "host")]
    if let Some(status) = berth_sandbox::run_helper() {
        return status;
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // Parsed again, so that only a request for help pays for its layout.
        Err(error) => {
            return refuse_arguments(
                &help::grouped(Cli::command()).try_get_matches().err().unwrap_or(error),
            );
        }
    };
    if cli.command.is_some() && cli.dispatch != dispatch::Dispatch::default() {
        let message = "only --output-format and --data-dir can come before a command";
        return refuse_arguments(
            &Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message),
        );
    }
    let failure = if matches!(cli.command, Some(Command::Run(_) | Command::Send(_))) {
        BERTH_FAILED
    } else {
        1
    };
    match execute(
        cli.command,
        cli.dispatch,
        &Context { format: cli.output_format, data_dir: cli.data_dir },
    ) {
        Ok(status) => status,
        // The reader of a pipe has seen enough, and a shell would report the same for any other
        // program.
        Err(error) if error.is::<output::ClosedPipe>() => ExitCode::from(141),
        Err(error) => {
            output::error(&berth_protocol::error_chain(error.as_ref()));
            ExitCode::from(failure)
        }
    }
}

/// `run` and `send` pass on the agent's status, so their own mistakes must not look like a shell's
/// 2.
fn refuse_arguments(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    let matches = Cli::command().ignore_errors(true).try_get_matches();
    let is_turn =
        matches.is_ok_and(|matches| matches!(matches.subcommand_name(), Some("run" | "send")));
    ExitCode::from(if is_turn && error.use_stderr() {
        BERTH_FAILED
    } else {
        error.exit_code() as u8
    })
}

fn execute(
    command: Option<Command>,
    dispatch: dispatch::Dispatch,
    context: &Context,
) -> Result<ExitCode> {
    let mut runtime = match &command {
        #[cfg(feature = "host")]
        Some(Command::Host(command)) if command.is_service() => {
            tokio::runtime::Builder::new_multi_thread()
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let succeeded = |()| ExitCode::SUCCESS;
    let result = runtime.block_on(async {
        let Some(command) = command else { return dispatch.execute(context).await };
        match command {
            Command::Run(command) => command.execute(context).await,
            Command::Send(command) => command.execute(context).await,
            Command::Session(command) => command.execute(context).await,
            Command::Routine(command) => command.execute(context).await.map(succeeded),
            Command::AutoFix(command) => command.execute(context).await.map(succeeded),
            Command::Usage(command) => command.execute(context).await.map(succeeded),
            Command::Webhook(command) => command.execute(context).await.map(succeeded),
            Command::Env(command) => command.execute(context).await.map(succeeded),
            Command::Credential(command) => command.execute(context).await.map(succeeded),
            Command::Image(command) => command.execute(context).await.map(succeeded),
            Command::Git(command) => command.execute(context).await.map(succeeded),
            Command::Github(command) => command.execute(context).await.map(succeeded),
            Command::Model(command) => command.execute(context).await.map(succeeded),
            Command::User(command) => command.execute(context).await.map(succeeded),
            Command::Team(command) => command.execute(context).await.map(succeeded),
            Command::Audit(command) => command.execute(context).await.map(succeeded),
            Command::Token(command) => command.execute(context).await.map(succeeded),
            Command::Open(command) => command.execute(context).await.map(succeeded),
            Command::Login(command) => command.execute(context).await.map(succeeded),
            Command::Logout(revocation) => {
                login::log_out(context, &revocation).await.map(succeeded)
            }
            Command::Pool(command) => command.execute(context).await.map(succeeded),
            Command::Completions(command) => command.execute(context).map(succeeded),
            Command::Manual(command) => command.execute(context).map(succeeded),
            #[cfg(feature = "host")]
            Command::Host(command) => command.execute(context).await,
        }
    });
    // A read of the terminal may still be blocking a thread.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests;
