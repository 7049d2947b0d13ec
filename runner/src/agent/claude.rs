//! The `claude` agent: Claude Code in its headless mode. `stream` reads and writes its
//! lines.

mod managed_settings;
mod program;
mod provider;
mod settings;
mod stream;

use berth_protocol::agent_kind::Driver;
use berth_protocol::event::Event;
use berth_protocol::model::ModelEndpoint;
use berth_protocol::session::{AgentSettings, Answer};
use berth_protocol::variables::Variables;
use berth_protocol::{ErrorCode, Failure, Secret};
use berth_sandbox::Command;
use bytes::Bytes;
use serde_json::{Value, json};

pub use self::program::find_claude;
use self::provider::MODEL_TOKEN_VARIABLE;
use self::settings::{Arguments, Settings, Switch};
use self::stream::Conversation;
use super::context::{self, Block};
use super::json_lines::JsonLines;
use super::{Agent, AgentStatus, Message};
use crate::error::{Result, RunnerError};
use crate::machine::{Machine, ModelRoute};
use crate::self_hosted::identity::TOKEN_VARIABLE;
use crate::session::Session;

/// The sandbox or the runner's host is the boundary, so these never ask.
const APPROVED_TOOLS: [&str; 7] = ["Bash", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep"];

/// `--resume` fails without a transcript, and `--session-id` fails with one.
const START_SCRIPT: &str = r#"how=--session-id
if compgen -G "$CLAUDE_CONFIG_DIR/projects/*/$0.jsonl" >/dev/null; then how=--resume; fi
exec "$@" "$how" "$0""#;

pub(crate) struct Claude<'a> {
    machine: &'a Machine,
    /// It lacks `arguments`.
    command: Command,
    arguments: Arguments,
    /// The settings for the next message.
    wanted: AgentSettings,
    /// After it has ended, the next message starts it again on the same conversation.
    process: Option<JsonLines>,
    conversation: Conversation,
    exit_status: Option<i32>,
}

impl<'a> Claude<'a> {
    /// Sets Claude Code's variables. With the relay, an operator's wrapper gets them whatever the
    /// agent is.
    pub(crate) fn add_variables(
        session: &Session<'_>,
        config: &str,
        route: ModelRoute,
        model: Option<&ModelEndpoint>,
        variables: &mut Variables,
    ) {
        match (session.plan.agent.driver(), route) {
            (Driver::Claude, _) | (Driver::Acp | Driver::Shell, ModelRoute::Relay) => {}
            (Driver::Acp | Driver::Shell, ModelRoute::Proxy) => return,
        }
        variables.entry("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into()).or_insert("1".into());
        // Without this, some models keep no to-do list, and that list is how a user follows a task.
        variables.entry("CLAUDE_CODE_ENABLE_TODO_TOOLS".into()).or_insert("1".into());
        let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
        set("CLAUDE_CONFIG_DIR", config);
        set("DISABLE_AUTOUPDATER", "1");
        if route == ModelRoute::Proxy {
            // Without this, bypassPermissions refuses to run as root.
            set("IS_SANDBOX", "1");
        }
        provider::set_variables(model, route, variables);
    }

    /// Writes its configuration folder.
    pub(crate) async fn write_config(session: &Session<'_>, machine: &Machine) -> Result<()> {
        let (path, runner) =
            (format!("{}/.claude.json", machine.paths.config), session.self_hosted());
        let existing = serde_json::from_slice(&machine.guest().read(&path, 1 << 20).await?);
        let mut state = existing.ok().filter(Value::is_object).unwrap_or(json!({}));
        // Without trust, a repository's permissions do not count.
        let trust =
            json!({"hasTrustDialogAccepted": runner.is_none_or(|runner| runner.trust_workspace)});
        let folders = machine.paths.directories.iter().chain([&machine.paths.workspace]);
        state["projects"] = folders.map(|folder| (folder, trust.clone())).collect();
        if let Some(runner) = runner {
            runner.host_config.copy_to(machine).await?;
            state["mcpServers"] = runner.host_config.mcp_servers.clone().into();
        }
        let mut command = machine.command(["true"]);
        command.files.push((path, state.to_string().into()));
        Ok(machine.spawn(command).next().await.map(drop)?)
    }

    pub(crate) fn arguments(session: &Session<'_>, machine: &Machine) -> Vec<String> {
        let plan = session.plan;
        let protocol = "-p --input-format stream-json --output-format stream-json --verbose \
                        --replay-user-messages --include-partial-messages \
                        --permission-prompt-tool stdio";
        // A sandbox's proxy judges each fetch, and neither it nor the relay opens a route for
        // WebFetch's own check.
        let mut settings =
            json!({"enableAllProjectMcpServers": true, "skipWebFetchPreflight": true});
        crate::profile::managed::add_for_claude(plan, &mut settings);

        let mut arguments: Vec<_> = protocol.split(' ').map(String::from).collect();
        arguments.push(format!("--settings={settings}"));
        let servers = crate::connectors::servers(session, machine);
        arguments.extend(crate::connectors::claude_argument(&servers));
        arguments.push("--allowed-tools".into());
        // The proxy decides which of a connector's tools may be called.
        arguments.extend(servers.iter().map(|server| format!("mcp__{}", server.name)));
        arguments.extend(
            APPROVED_TOOLS.map(String::from).into_iter().chain(plan.allowed_tools.iter().cloned()),
        );
        arguments.extend(Self::first_settings(session).arguments());
        arguments.extend(
            machine
                .paths
                .directories
                .iter()
                .skip(1)
                .map(|directory| format!("--add-dir={directory}")),
        );
        let instructions = context::instructions(session, machine);
        if !instructions.is_empty() {
            arguments.push(format!("--append-system-prompt={}", instructions.join("\n\n")));
        }
        arguments.extend(crate::profile::plugin_arguments(session, machine));
        let log = machine.paths.debug_log.as_ref();
        arguments.extend(log.map(|log| format!("--debug-file={}", log.display())));
        arguments
    }

    fn first_settings(session: &Session<'_>) -> Settings {
        Settings::new(session.plan.model.clone(), session.plan.permission_mode.clone())
    }

    /// Returns when Claude Code is ready, which is after the repository's SessionStart hooks.
    pub(crate) async fn start(
        session: &Session<'_>,
        machine: &'a Machine,
        mut arguments: Vec<String>,
    ) -> Result<Self> {
        let [_, conversation] = Self::transcript(session, machine);
        let mut command = machine.user_command(["bash", "-c", START_SCRIPT, &conversation]);
        command.argv.extend_from_slice(&machine.paths.agent_argv);
        arguments.extend(managed_settings::argument(session, machine).await);
        command.piped = true;
        // The second puts a turn in the transcript by the time of its checkpoint.
        let needed = ["CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "CLAUDE_CODE_EAGER_FLUSH"];
        command.variables.extend(needed.map(|name| (name.into(), "1".into())));

        let settings = Self::first_settings(session);
        let mut claude = Self {
            machine,
            command,
            arguments: Arguments::new(arguments, &settings),
            wanted: AgentSettings::default(),
            process: None,
            conversation: Conversation::new(settings),
            exit_status: None,
        };
        claude.launch();
        let ready = async {
            while !claude.conversation.is_ready() {
                claude.read().await.map_err(RunnerError::new)?;
            }
            Result::<_>::Ok(())
        };
        let timed_out = |_| {
            RunnerError::new(
                "Claude Code did not become ready in time (see --setup-timeout). A SessionStart \
                 hook may be stuck",
            )
        };
        tokio::time::timeout(session.script_timeout(), ready).await.map_err(timed_out)??;
        Ok(claude)
    }

    /// The folder of its projects, and the name of this session's transcript in one of them.
    pub(crate) fn transcript(session: &Session<'_>, machine: &Machine) -> [String; 2] {
        let origin = session.plan.conversation.as_ref().unwrap_or(session.id());
        let digest = berth_protocol::Digest::of(origin.as_str()).hex();
        let bytes = u128::from_str_radix(&digest[..32], 16).unwrap_or_default().to_be_bytes();
        [
            format!("{}/projects", machine.paths.config),
            uuid::Builder::from_random_bytes(bytes).into_uuid().to_string(),
        ]
    }

    fn launch(&mut self) {
        self.exit_status = None;
        let mut command = self.command.clone();
        command.argv.extend(self.arguments.with(&self.conversation.settings));
        self.process = Some(JsonLines::new(self.machine.spawn(command)));
        self.conversation.initialize();
        self.flush();
    }

    /// Starts a new process on the same conversation.
    fn restart(&mut self) {
        if let Some(process) = self.process.take() {
            process.kill();
        }
        self.conversation.handle_restart();
        self.launch();
    }

    fn flush(&mut self) {
        for line in self.conversation.take_input() {
            self.process.as_ref().inspect(|process| process.write(&line));
        }
    }

    /// Reads the next piece of output. An error says how the process ended.
    async fn read(&mut self) -> Result<(), String> {
        let Some(process) = &mut self.process else { return std::future::pending().await };
        let records = process.read("Claude Code").await.map_err(|ended| {
            self.exit_status = ended.status;
            ended.message
        })?;
        self.conversation.policy_check_failure = self.machine.instance.policy_check_failure();
        for record in records {
            self.conversation.handle_record(record);
        }
        if self.conversation.was_switch_refused() {
            self.restart();
        }
        self.flush();
        Ok(())
    }
}

impl Agent for Claude<'_> {
    const HAS_MODEL: bool = true;

    fn ask_side_question(
        &mut self,
        question: String,
        answer: tokio::sync::oneshot::Sender<String>,
    ) {
        if self.process.is_some() {
            self.conversation.ask_side_question(
                uuid::Uuid::new_v4().to_string(),
                &question,
                answer,
            );
            self.flush();
        }
    }

    fn configure(&mut self, settings: AgentSettings) {
        self.wanted = settings;
    }

    fn start_turn(&mut self, turn: u32, message: Message) {
        let is_usable =
            !std::mem::take(&mut self.conversation.needs_restart) && self.process.is_some();
        match self.conversation.settings.switch_to(std::mem::take(&mut self.wanted)) {
            Switch::Requests(requests)
                if is_usable && (requests.is_empty() || !self.arguments.are_overridden()) =>
            {
                self.conversation.switch(requests)
            }
            _ => self.restart(),
        }
        let uuid = uuid::Uuid::new_v4().to_string();
        let spell = |block| match block {
            Block::Text(text) => context::text_block(&text),
            Block::Image { media_type, data } => {
                let source = json!({"type": "base64", "media_type": media_type, "data": data});
                json!({"type": "image", "source": source})
            }
        };
        let blocks = context::blocks(&uuid, turn, &message, self.machine);
        let blocks = blocks.into_iter().map(spell).collect();
        self.conversation.start_turn(turn, uuid, &message.text, blocks);
        self.flush();
    }

    fn interrupt(&mut self) {
        self.conversation
            .interrupt(Failure::new(ErrorCode::Interrupted, "the turn was interrupted"));
        self.flush();
    }

    fn answer(&mut self, answer: Answer) {
        self.conversation.answer(answer);
        self.flush();
    }

    fn take_images(&mut self, call: &str) -> Vec<Bytes> {
        self.conversation.images.remove(call).unwrap_or_default()
    }

    fn status(&self) -> AgentStatus {
        // The exit is the last thing to be reported.
        let exit_status = self.exit_status.filter(|_| !self.conversation.has_events());
        AgentStatus { exit_status, ..self.conversation.status() }
    }

    fn renew_token(&mut self, token: &Secret) {
        let names = (self.machine.settings.model_route == ModelRoute::Relay)
            .then_some(MODEL_TOKEN_VARIABLE)
            .into_iter()
            .chain([TOKEN_VARIABLE]);
        self.conversation.set_variables(names.map(|name| (name, token.expose())).collect());
        self.flush();
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.conversation.next_event() {
                return Some(event);
            } else if let Err(cause) = self.read().await {
                self.process = None;
                self.conversation.handle_exit(cause);
            }
        }
    }
}
