//! The command that starts an agent: how it finds its model, and what it must leave off.
//!
//! berth's settings go in variables and in files of its own, so a user's or a repository's settings
//! for the agent still apply. The session's machine is the boundary, so an agent's own sandbox is
//! off.

mod codex;
mod gemini;
mod opencode;

use berth_protocol::environment::AgentKind;
use berth_protocol::lease::Plan;
use berth_protocol::model::ModelEndpoint;
use berth_protocol::{ErrorCode, Failure};
use berth_sandbox::Command;

use crate::agent::folders;
use crate::machine::Machine;

pub(super) struct Launcher<'a> {
    agent: AgentKind,
    machine: &'a Machine,
    pub(super) endpoint: Option<ModelEndpoint>,
    /// Without one, the agent chooses.
    model: Option<String>,
    /// Whether the conversation was last used in another working directory.
    has_moved: bool,
}

impl<'a> Launcher<'a> {
    pub(super) fn new(plan: &Plan, machine: &'a Machine, has_moved: bool) -> Self {
        Self {
            agent: plan.agent,
            machine,
            endpoint: machine.model.clone(),
            model: plan.model.clone(),
            has_moved,
        }
    }

    /// Returns whether only a new process can take it.
    pub(super) fn set_model(&mut self, model: String) -> bool {
        let is_new = self.model.as_ref() != Some(&model);
        self.model = Some(model);
        is_new && !matches!(self.agent, AgentKind::Custom(_))
    }

    /// The model, as the agent names it.
    pub(super) fn model_id(&self) -> Option<String> {
        let model = self.model.as_ref()?;
        match (self.agent, &self.endpoint) {
            (AgentKind::OpenCode, Some(endpoint)) => Some(opencode::model_id(endpoint, model)),
            _ => Some(model.clone()),
        }
    }

    pub(super) fn command(&mut self) -> Result<Command, Failure> {
        let mut command = self.machine.user_command(self.machine.paths.agent_argv.clone());
        command.piped = true;
        match self.agent {
            AgentKind::Codex => codex::configure(self, &mut command)?,
            AgentKind::Gemini => gemini::configure(self, &mut command)?,
            AgentKind::OpenCode => opencode::configure(self, &mut command)?,
            AgentKind::Custom(_) => self.add_endpoint(&mut command),
            AgentKind::Claude | AgentKind::Shell => unreachable!("they have their own drivers"),
        }
        self.has_moved = false;
        Ok(command)
    }

    /// These win over what a start script has exported, such as a project's own key.
    fn add_endpoint(&self, command: &mut Command) {
        set(command, self.endpoint.iter().flat_map(ModelEndpoint::variables));
    }

    fn endpoint(&self) -> Result<&ModelEndpoint, Failure> {
        self.endpoint.as_ref().ok_or_else(|| {
            let title = self.agent.title();
            let message =
                format!("{title} needs a model key. Store one with `berth model connect`");
            Failure::new(ErrorCode::ModelKeyMissing, message)
        })
    }

    fn wrong_provider(&self, endpoint: &ModelEndpoint) -> Failure {
        let message =
            format!("{} cannot use the provider {}", self.agent.title(), endpoint.provider);
        Failure::new(ErrorCode::AgentUnsupported, message)
    }

    fn config_folder(&self) -> String {
        folders::config_folder(self.agent, self.machine).unwrap_or_default()
    }

    /// Has the guest write a file of berth's own settings, and returns its path.
    fn add_settings_file(&self, command: &mut Command, settings: &serde_json::Value) -> String {
        let path = format!("{}/{}.json", self.machine.paths.scratch, self.agent);
        command.files.push((path.clone(), settings.to_string().into()));
        path
    }
}

fn set<V: Into<String>>(
    command: &mut Command,
    variables: impl IntoIterator<Item = (&'static str, V)>,
) {
    command.variables.extend(variables.into_iter().map(|(name, it)| (name.into(), it.into())));
}

/// Puts `script` in front of the command. It gets `arguments`, and then the command.
fn run_first(command: &mut Command, script: &str, arguments: &[&str]) {
    let start = ["bash", "-c", script, "berth"].into_iter().chain(arguments.iter().copied());
    command.argv.splice(..0, start.map(String::from));
}
