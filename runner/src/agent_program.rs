//! Which program a session's agent is, and the command that starts it in the machine.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use berth_protocol::ErrorCode;
use berth_protocol::agent::{AGENT_DIR, Package};
use berth_protocol::environment::AgentKind;
use berth_protocol::image::Layer;
use berth_protocol::lease::Plan;

use crate::agent::find_claude;
use crate::error::{Result, RunnerError};
use crate::session::Session;

/// Where a sandbox's agent comes from.
#[derive(Clone)]
pub(crate) enum AgentProgram {
    /// The operator's own copy of Claude Code, on the host.
    Own(PathBuf),
    /// A copy that berth has installed.
    Installed(Layer),
}

/// The program's name and its arguments. Empty for the shell.
pub(crate) fn command(plan: &Plan) -> Vec<String> {
    match (&plan.custom_agent, Package::of(plan.agent)) {
        (Some(custom), _) => custom.command.clone(),
        (None, Some(package)) => package.command.iter().map(|word| word.to_string()).collect(),
        (None, None) => Vec::new(),
    }
}

/// The command that starts the agent in a sandbox. With no `program`, the image must have it.
pub(crate) fn argv_in_sandbox(plan: &Plan, program: Option<&AgentProgram>) -> Vec<String> {
    let mut argv = command(plan);
    let Some(first) = argv.first_mut() else { return argv };
    match program {
        Some(AgentProgram::Own(_)) => *first = berth_sandbox::AGENT_PROGRAM.into(),
        Some(AgentProgram::Installed(_)) if plan.custom_agent.is_none() => {
            *first = format!("{AGENT_DIR}/bin/{first}")
        }
        // The folder stays off PATH, which the project's commands inherit.
        Some(AgentProgram::Installed(_)) if !first.contains('/') => {
            let own = format!("\"{AGENT_DIR}/bin/$0\"");
            let script = format!(r#"[ -x {own} ] && exec {own} "$@"; exec "$0" "$@""#);
            argv.splice(..0, ["sh".into(), "-c".into(), script]);
        }
        Some(AgentProgram::Installed(_)) | None => {}
    }
    argv
}

/// The command that starts the agent on the runner's host, where berth installs nothing.
pub(crate) fn argv_on_host(session: &Session<'_>) -> Result<Vec<String>> {
    let (agent, mut argv) = (session.plan.agent, command(session.plan));
    let Some(first) = argv.first_mut() else { return Ok(argv) };
    let found = match agent {
        AgentKind::Claude => find_claude(session.runner.config.claude_bin.as_deref(), false)?,
        _ if first.contains('/') => return Ok(argv),
        _ => find_in_path(first).ok_or_else(|| not_on_host(agent, first))?,
    };
    *first = found.to_string_lossy().into_owned();
    Ok(argv)
}

fn find_in_path(name: &str) -> Option<PathBuf> {
    let is_program = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search_path).map(|dir| dir.join(name));
    std::path::absolute(candidates.find(|path| is_program(path))?).ok()
}

fn not_on_host(agent: AgentKind, program: &str) -> RunnerError {
    let how = Package::of(agent)
        .map_or_else(String::new, |Package { name, tested_version, .. }| {
            format!(" (npm install -g {name}@{tested_version})")
        });
    RunnerError::new(format!(
        "{} is not installed on the runner: {program} is not in its PATH. berth installs agents \
         only in sandboxes, so install it on the host{how}, or use a pool with sandboxes",
        agent.title()
    ))
    .with_code(ErrorCode::AgentNotFound)
}
