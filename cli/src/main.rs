//! The `berth` program: it parses arguments, wires the other crates together, and prints.
//!
//! Start at [`Command`], which lists every command. `commands` has those that talk to a server, and
//! `host` those that run a server, a runner or a proxy on this machine. `error` says how a command
//! fails, and `output` how it prints.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "host"),
    allow(dead_code, reason = "the shared modules serve the host's commands too")
)]

// First, because the other modules use its macros.
#[macro_use]
mod error;

mod browser;
mod checkout;
mod commands;
mod completion;
mod connect;
mod data_dir;
mod follow;
#[cfg(feature = "host")]
mod host;
mod input;
mod manifest;
mod output;
mod prompts;
mod session_ref;
mod signals;
mod stdin;
mod stdio;
mod terminal;
mod times;
mod transcript;
mod usage_error;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    agent, audit, auto_fix, connector, cp, credential, dispatch, env, examples, exec, forward, git,
    github, help, image, login, mcp, model, pool, profile, routine, run, session, shell, ssh, team,
    token, usage, user, webhook,
};
use crate::data_dir::DataDir;
use crate::output::Format;

/// The exit status when berth failed, for the commands that otherwise have a session's status.
const BERTH_FAILED: u8 = 125;

/// Runs coding agents in sandboxes on your own machines.
#[derive(Parser)]
#[command(name = "berth", version, arg_required_else_help = true, after_help = examples::BERTH)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    dispatch: dispatch::Dispatch,
    /// Print results as text or JSON on stdout. Progress and error messages always go to stderr.
    /// With json, a failed command also prints its error and code on stdout
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t = Format::Text)]
    #[arg(value_name = "FORMAT", help_heading = "Global options")]
    output_format: Format,
    /// The folder for berth's data [default: $XDG_DATA_HOME/berth, or ~/.local/share/berth]
    #[arg(
        long,
        global = true,
        env = "BERTH_DATA_DIR",
        value_name = "DIR",
        help_heading = "Global options"
    )]
    data_dir: Option<PathBuf>,
}

// Flags are built lazily, because building all of them would take a sixth of a warm start.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a session with a task, and show the reply
    #[command(after_help = examples::RUN)]
    Run(Box<run::Run>),
    /// Send a message to a session, and show the reply
    #[command(after_help = examples::SEND)]
    Send(run::Send),
    /// Copy files into or out of a session
    #[command(after_help = examples::CP)]
    Cp(cp::Cp),
    /// Reach a session's TCP ports on this machine
    #[command(after_help = examples::FORWARD)]
    Forward(forward::Forward),
    /// List, inspect, interrupt and archive sessions
    #[command(subcommand, after_help = examples::SESSION)]
    Session(session::Command),
    /// Run a command in a session
    #[command(after_help = examples::EXEC)]
    Exec(exec::Exec),
    /// Open a shell in a session, or return to one
    #[command(after_help = examples::SHELL)]
    Shell(shell::Shell),
    /// Print a block for ssh_config, after which `ssh SESSION.berth` works
    #[command(after_help = examples::SSH_CONFIG)]
    SshConfig,
    /// Carry an SSH connection to a session. ssh runs this for you, as its ProxyCommand
    SshProxy(ssh::Proxy),
    /// Run saved tasks on a schedule, an API call or an event in a repository
    #[command(subcommand, after_help = examples::ROUTINE)]
    Routine(routine::Command),
    /// Let the agent fix a pull request's failed checks and comments
    #[command(subcommand, after_help = examples::AUTO_FIX)]
    AutoFix(auto_fix::Command),
    /// Show cost, tokens and sandbox time
    Usage(usage::Report),
    /// Get notified when sessions finish, fail or need input
    #[command(subcommand)]
    Webhook(webhook::Command),
    /// Write a berth.yaml for this checkout, from its lockfiles and version pins
    #[command(after_help = examples::INIT)]
    Init(commands::init::Init),
    /// Manage environments: image, network, variables and scripts
    #[command(subcommand, after_help = examples::ENV)]
    Env(env::Command),
    /// Manage API keys that sessions can use but not read
    #[command(subcommand)]
    Credential(credential::Command),
    /// Manage remote MCP servers that sessions can use
    #[command(subcommand, after_help = examples::CONNECTOR)]
    Connector(connector::Command),
    /// Let a local agent start and follow sessions. This is an MCP server on stdin and stdout
    #[command(after_help = examples::MCP)]
    Mcp,
    /// Manage the images that sandboxes start from
    #[command(subcommand)]
    Image(image::Command),
    /// List, install and add the agents that sessions run
    #[command(subcommand, after_help = examples::AGENT)]
    Agent(agent::Command),
    /// Give every session your instructions, skills, commands, subagents and plugins
    #[command(subcommand, after_help = examples::PROFILE)]
    Profile(profile::Command),
    /// Manage your tokens for git hosts
    #[command(subcommand, after_help = examples::GIT)]
    Git(git::Command),
    /// Use a GitHub App instead of personal tokens
    #[command(subcommand)]
    Github(github::Command),
    /// Manage the API key for the model
    #[command(subcommand)]
    Model(model::Command),
    /// Manage pools of self-hosted runners
    #[command(subcommand)]
    Pool(pool::Command),
    /// Manage users
    #[command(subcommand)]
    User(user::Command),
    /// Manage the team's defaults, limits and encryption key
    #[command(subcommand)]
    Team(team::Command),
    /// Print the audit log as JSON lines. Owners only
    Audit(audit::Audit),
    /// Manage your API tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Open the web console in your browser, and sign in
    Open(login::Open),
    /// Sign in to a server from this terminal, using a browser
    Login(login::Login),
    /// Sign out. This revokes the token of `berth login`, and everything created with it
    Logout(token::RevokeFlags),
    #[cfg(feature = "host")]
    #[command(flatten)]
    Host(host::Command),
    /// Print a shell completion script
    Completions(completion::Completions),
    /// Write berth's manual pages to a folder
    Manual(help::Manual),
}

/// The global flags, which every command gets.
struct Context {
    format: Format,
    data_dir: Option<PathBuf>,
}

impl Context {
    fn data_dir(&self) -> Result<DataDir> {
        DataDir::locate(self.data_dir.clone())
    }
}

fn main() -> ExitCode {
    #[cfg(feature = "host")]
    if let Some(status) = berth_work::run_helper().or_else(berth_detect::run_helper) {
        return status;
    }
    #[cfg(feature = "host")]
    if let Some(status) = berth_sandbox::run_helper().or_else(berth_devcontainer::run_helper) {
        return status;
    }
    completion::answer_shell();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The grouped layout is slow to build, so only help and errors pay for it.
        Err(error) => {
            let grouped = help::grouped(Cli::command()).try_get_matches();
            return usage_error::report(&grouped.err().unwrap_or(error));
        }
    };
    if cli.command.is_some() && cli.dispatch != dispatch::Dispatch::default() {
        let message = "only --output-format and --data-dir can come before a command";
        return usage_error::report(
            &Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message),
        );
    }
    let failure_status = if matches!(
        cli.command,
        Some(Command::Run(_) | Command::Send(_) | Command::Exec(_) | Command::Shell(_))
    ) {
        BERTH_FAILED
    } else {
        1
    };
    let context = Context { format: cli.output_format, data_dir: cli.data_dir };
    match execute(cli.command, cli.dispatch, &context) {
        Ok(status) => status,
        // The pipe's reader has exited. A shell reports 141 (SIGPIPE) for other programs too.
        Err(error) if error.is::<output::ClosedPipe>() => ExitCode::from(141),
        Err(error) => {
            error::report(&error::to_failure(&error), context.format);
            ExitCode::from(failure_status)
        }
    }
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
            Command::Cp(command) => command.execute(context).await.map(succeeded),
            Command::Forward(command) => command.execute(context).await.map(succeeded),
            Command::Exec(command) => command.execute(context).await,
            Command::Shell(command) => command.execute(context).await,
            Command::SshConfig => ssh::print_config(context).map(succeeded),
            Command::SshProxy(command) => command.execute(context).await.map(succeeded),
            Command::Routine(command) => command.execute(context).await.map(succeeded),
            Command::AutoFix(command) => command.execute(context).await.map(succeeded),
            Command::Usage(command) => command.execute(context).await.map(succeeded),
            Command::Webhook(command) => command.execute(context).await.map(succeeded),
            Command::Init(command) => command.execute(context).map(succeeded),
            Command::Env(command) => command.execute(context).await.map(succeeded),
            Command::Credential(command) => command.execute(context).await.map(succeeded),
            Command::Agent(command) => command.execute(context).await.map(succeeded),
            Command::Profile(command) => command.execute(context).await.map(succeeded),
            Command::Connector(command) => command.execute(context).await.map(succeeded),
            Command::Mcp => mcp::serve(context).await.map(succeeded),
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
