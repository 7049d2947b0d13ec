//! Where each agent keeps its settings and its conversation. Checkpoints include these folders.

use berth_protocol::ErrorCode;
use berth_protocol::environment::AgentKind;

use super::Claude;
use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;

/// The folder that an agent takes for its user's home. On the runner's own host, the real one is
/// the operator's, and no checkpoint includes it.
pub(crate) fn home(machine: &Machine) -> String {
    let is_on_host = machine.instance.uses_launcher();
    let own = machine.command(["true"]).variables.remove("HOME").filter(|_| !is_on_host);
    own.unwrap_or_else(|| machine.paths.config.clone())
}

/// The folder of an agent's settings, instructions and skills, if berth knows it.
pub(crate) fn config_folder(agent: AgentKind, machine: &Machine) -> Option<String> {
    let name = match agent {
        AgentKind::Claude => return Some(machine.paths.config.clone()),
        AgentKind::Codex => ".codex",
        AgentKind::Gemini => ".gemini",
        AgentKind::OpenCode => ".config/opencode",
        AgentKind::Shell | AgentKind::Custom(_) => return None,
    };
    Some(format!("{}/{name}", home(machine)))
}

pub(super) fn opencode_data(machine: &Machine) -> String {
    format!("{}/.local/share/opencode", home(machine))
}

/// The arguments of `conversation.sh`: a pattern for the folder that has the agent's own record of
/// the conversation, and how the names of its files start.
pub(crate) fn conversation_files(session: &Session<'_>, machine: &Machine) -> Result<Vec<String>> {
    let agent = session.plan.agent;
    let config = config_folder(agent, machine).unwrap_or_default();
    Ok(match agent {
        AgentKind::Claude => {
            let [projects, uuid] = Claude::transcript(session, machine);
            vec![projects, uuid, "in-projects".into()]
        }
        AgentKind::Codex => vec![config, "sessions".into()],
        AgentKind::Gemini => vec![format!("{config}/tmp/berth"), "chats".into()],
        AgentKind::OpenCode => vec![opencode_data(machine), "opencode.db".into()],
        AgentKind::Shell | AgentKind::Custom(_) => {
            let message = format!("berth does not know where {agent} keeps a conversation");
            return Err(RunnerError::new(message).with_code(ErrorCode::AgentUnsupported));
        }
    })
}
