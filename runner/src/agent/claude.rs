//! The `claude` agent: Claude Code in its headless mode. `claude_stream` reads and writes its
//! lines.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use berth_protocol::account::ModelLogin;
use berth_protocol::egress::PLACEHOLDER;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::identity::MODEL_RELAY_PATH;
use berth_protocol::session::Answer;
use berth_protocol::variables::Variables;
use berth_protocol::{Binary, Secret};
use berth_sandbox::{Command, Output, Process};
use bytes::BytesMut;
use serde_json::{Value, json};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use super::claude_stream::Conversation;
use super::{Agent, claude_context, managed_settings};
use crate::error::{Result, RunnerError};
use crate::identity::TOKEN_VARIABLE;
use crate::machine::{Body, Machine};
use crate::session::Session;

/// What Claude Code sends to the relay as its key. It takes a new value of this while it runs, and
/// of no other key.
const MODEL_TOKEN_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";

/// The sandbox or the runner's host is the boundary, so these never ask.
const APPROVED_TOOLS: [&str; 7] = ["Bash", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep"];

/// A longer line is dropped. The control plane takes a batch of 32 MiB.
const MAX_LINE: usize = 16 << 20;

/// `--resume` fails without a transcript, and `--session-id` fails with one.
const LAUNCHER: &str = r#"if compgen -G "$CLAUDE_CONFIG_DIR/projects/*/$0.jsonl" >/dev/null; then how=--resume; else how=--session-id; fi
exec "$@" "$how" "$0""#;

/// Finds the operator's copy of Claude Code: the one named, else `claude` in `PATH`.
///
/// A sandbox needs its native program, and one that any user may run.
pub fn find_claude(named: Option<&Path>, for_sandbox: bool) -> Result<PathBuf> {
    let advice =
        "Install it (npm install -g @anthropic-ai/claude-code), or name it with --claude-bin PATH";
    let search = std::env::var_os("PATH").unwrap_or_default();
    let in_path = || {
        std::env::split_paths(&search)
            .map(|folder| folder.join("claude"))
            .find(|path| path.is_file())
    };
    let path = named.map(Path::to_owned).or_else(in_path);
    let path = path.ok_or_else(|| {
        RunnerError(format!("Claude Code is not installed on the runner. {advice}"))
    })?;
    let mut magic = [0; 4];
    match std::fs::File::open(&path)
        .and_then(|mut file| file.read_exact(&mut magic))
        .and_then(|()| path.canonicalize())
    {
        Ok(program) if !for_sandbox => Ok(program),
        Ok(program) if program.metadata().is_ok_and(|file| file.mode() & 0o005 != 0o005) => {
            Err(RunnerError(format!(
                "a sandbox's users may not run Claude Code. Allow that with: chmod o+rx {}",
                program.display()
            )))
        }
        Ok(program) if magic == *b"\x7fELF" => Ok(program),
        Ok(_) => Err(RunnerError(format!(
            "{} is a script, and a sandbox needs Claude Code's native program. {advice}",
            path.display()
        ))),
        Err(error) => Err(RunnerError(format!(
            "cannot read Claude Code at {}: {error}. {advice}",
            path.display()
        ))),
    }
}

pub(crate) struct Claude<'a> {
    machine: &'a Machine,
    command: Command,
    /// After it has ended, the next message starts it again on the same conversation.
    process: Option<Process>,
    conversation: Conversation,
    stdout: BytesMut,
    lines: AnyDelimiterCodec,
    stderr: Vec<u8>,
    exit_status: Option<i32>,
}

impl<'a> Claude<'a> {
    /// On the host a wrapper gets them, whatever the agent.
    pub(crate) fn add_variables(
        session: &Session<'_>,
        config: &str,
        model: Option<&ModelLogin>,
        variables: &mut Variables,
    ) {
        let is_hosted = session.processes().is_some();
        if session.plan.agent != AgentKind::Claude && !is_hosted {
            return;
        }
        variables.retain(|name, _| {
            !matches!(
                name.as_str(),
                "ANTHROPIC_API_KEY" | "ANTHROPIC_BASE_URL" | "CLAUDE_CODE_USE_BEDROCK"
            )
        });
        variables.entry("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into()).or_insert("1".into());
        let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
        set("CLAUDE_CONFIG_DIR", config);
        set("DISABLE_AUTOUPDATER", "1");

        // A proxy has the key, so Claude Code is told only where the model is.
        let relay = is_hosted.then(|| format!("{}{MODEL_RELAY_PATH}", session.runner.client.url()));
        if let Some(model @ ModelLogin { bedrock: Some(bedrock), .. }) = model {
            set("CLAUDE_CODE_USE_BEDROCK", "1");
            set("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1");
            set("ANTHROPIC_BEDROCK_BASE_URL", &relay.unwrap_or(model.base_url()));
            set("AWS_REGION", &bedrock.region);
            is_hosted.then(|| set("ANTHROPIC_AUTH_TOKEN", session.identity.token().expose()));
        } else {
            relay
                .as_ref()
                .or(model.and_then(|model| model.base_url.as_ref()))
                .inspect(|url| set("ANTHROPIC_BASE_URL", url));
            (!is_hosted).then(|| set("ANTHROPIC_API_KEY", PLACEHOLDER));
        }
        match is_hosted {
            true => set(MODEL_TOKEN_VARIABLE, session.identity.token().expose()),
            // Without this, bypassPermissions refuses to run as root.
            false => set("IS_SANDBOX", "1"),
        }
    }

    /// Writes its configuration folder.
    pub(crate) async fn furnish(session: &Session<'_>, machine: &Machine) -> Result<()> {
        let (path, own) =
            (format!("{}/.claude.json", machine.places.config), session.self_hosted());
        let existing = serde_json::from_slice(&machine.guest().read(&path, 1 << 20).await?);
        let mut state = existing.ok().filter(Value::is_object).unwrap_or(json!({}));
        // Without trust, a repository's permissions do not count.
        let trust = json!({"hasTrustDialogAccepted": own.is_none_or(|own| own.trust_workspace)});
        let folders = machine.places.directories.iter().chain([&machine.places.workspace]);
        state["projects"] = folders.map(|folder| (folder, trust.clone())).collect();
        if let Some(own) = own {
            own.host_config.seed(machine).await?;
            state["mcpServers"] = own.host_config.mcp_servers.clone().into();
        }
        let mut command = machine.command(["true"]);
        command.files.push((path, state.to_string().into()));
        Ok(machine.spawn(command).next().await.map(drop)?)
    }

    pub(crate) fn arguments(session: &Session<'_>, machine: &Machine) -> Vec<String> {
        let plan = session.plan;
        let protocol = "-p --input-format stream-json --output-format stream-json --verbose --replay-user-messages \
            --include-partial-messages --permission-prompt-tool stdio";
        // A sandbox's proxy judges each fetch, and neither it nor the relay opens a route for
        // WebFetch's own check.
        let settings = json!({"enableAllProjectMcpServers": true, "skipWebFetchPreflight": true});

        let mut arguments: Vec<_> = protocol.split(' ').map(String::from).collect();
        arguments.push(format!("--settings={settings}"));
        arguments.push("--allowed-tools".into());
        arguments.extend(
            APPROVED_TOOLS.map(String::from).into_iter().chain(plan.allowed_tools.iter().cloned()),
        );
        arguments.push(format!(
            "--permission-mode={}",
            plan.permission_mode.as_deref().unwrap_or("default")
        ));
        arguments.extend(plan.model.iter().map(|model| format!("--model={model}")));
        arguments.extend(
            machine
                .places
                .directories
                .iter()
                .skip(1)
                .map(|directory| format!("--add-dir={directory}")),
        );
        let log = session.debug_log().filter(|_| !machine.is_sandboxed());
        arguments.extend(log.map(|log| format!("--debug-file={}", log.display())));
        arguments
    }

    /// Returns when Claude Code is ready, which is after the repository's SessionStart hooks.
    pub(crate) async fn start(
        session: &Session<'_>,
        machine: &'a Machine,
        arguments: Vec<String>,
    ) -> Result<Self> {
        let [_, conversation] = Self::transcript(session, machine);
        let mut command =
            machine.command(["bash", "-c", LAUNCHER, &conversation, &machine.places.agent_program]);
        command.argv.extend(arguments);
        command.argv.extend(managed_settings::argument(session).await);
        command.piped = true;
        // The second puts a turn in the transcript by the time of its checkpoint.
        let needed = ["CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "CLAUDE_CODE_EAGER_FLUSH"];
        command.variables.extend(needed.map(|name| (name.into(), "1".into())));

        let mut claude = Self {
            machine,
            command,
            process: None,
            conversation: Conversation::default(),
            stdout: BytesMut::new(),
            lines: line_codec(),
            stderr: Vec::new(),
            exit_status: None,
        };
        claude.launch();
        let ready = async {
            while !claude.conversation.is_ready() {
                claude.read().await.map_err(RunnerError)?;
            }
            Result::<_>::Ok(())
        };
        let late = |_| {
            RunnerError(
                "Claude Code did not become ready in time (see --setup-timeout). A SessionStart hook may be stuck"
                    .into(),
            )
        };
        tokio::time::timeout(session.script_timeout(), ready).await.map_err(late)??;
        Ok(claude)
    }

    /// The folder of its projects, and the name of this session's transcript in one of them.
    pub(crate) fn transcript(session: &Session<'_>, machine: &Machine) -> [String; 2] {
        let origin = session.plan.conversation.as_ref().unwrap_or(&session.tenure.lease.session_id);
        let digest = berth_protocol::Digest::of(origin.as_str()).hex();
        let bytes = u128::from_str_radix(&digest[..32], 16).unwrap_or_default().to_be_bytes();
        [
            format!("{}/projects", machine.places.config),
            uuid::Builder::from_random_bytes(bytes).into_uuid().to_string(),
        ]
    }

    fn launch(&mut self) {
        (self.stdout, self.lines, self.stderr) = (BytesMut::new(), line_codec(), Vec::new());
        (self.process, self.exit_status) = (Some(self.machine.spawn(self.command.clone())), None);
        self.conversation.initialise();
        self.flush();
    }

    fn flush(&mut self) {
        for line in self.conversation.take_input() {
            self.process.as_ref().inspect(|process| process.write(format!("{line}\n")));
        }
    }

    /// Takes in the next piece of output. An error says how the process ended.
    async fn read(&mut self) -> Result<(), String> {
        let Some(process) = &mut self.process else { return std::future::pending().await };
        match process.next().await.map_err(|error| error.to_string())? {
            Output::Stdout(bytes) => self.stdout.extend_from_slice(&bytes),
            Output::Stderr(bytes) => {
                self.stderr.extend(bytes);
                self.stderr.drain(..self.stderr.len().saturating_sub(4096));
            }
            Output::Exited(status) => {
                self.exit_status = Some(status);
                let said = String::from_utf8_lossy(&self.stderr);
                return Err(format!("Claude Code exited with status {status}: {said}")
                    .trim_end_matches([' ', ':', '\n'])
                    .into());
            }
        }
        if let Body::Sandboxed { proxy, .. } = &self.machine.body {
            self.conversation.policy_check_failure = proxy.policy_check_failure();
        }
        while let Some(line) = self.lines.decode(&mut self.stdout).transpose() {
            if let Some(record) = line.ok().and_then(|line| serde_json::from_slice(&line).ok()) {
                self.conversation.hear(record);
            }
        }
        self.flush();
        Ok(())
    }
}

impl Agent for Claude<'_> {
    const HAS_MODEL: bool = true;

    fn ask_aside(&mut self, question: String, answer: tokio::sync::oneshot::Sender<String>) {
        if self.process.is_some() {
            self.conversation.ask_aside(uuid::Uuid::new_v4().to_string(), &question, answer);
            self.flush();
        }
    }

    fn begin(&mut self, turn: u32, super::Message { text, data, stdin, news }: super::Message) {
        if std::mem::take(&mut self.conversation.needs_restart) {
            self.process.take().inspect(|process| process.kill());
        }
        if self.process.is_none() {
            self.launch();
        }
        let uuid = uuid::Uuid::new_v4().to_string();
        let mut context =
            Vec::from_iter((!news.is_empty()).then(|| claude_context::news(&uuid, &news)));
        context.extend(data.map(|data| claude_context::trigger(&uuid, &data)));
        if let Some(Binary(bytes)) = stdin {
            let path = format!("{}/stdin-{turn}", self.machine.places.scratch);
            context.push(claude_context::stdin(&uuid, &bytes, &path));
            // The guest takes requests in order, so the file is there before Claude Code has the
            // message.
            let mut command = self.machine.command(["true"]);
            command.files.push((path, bytes));
            drop(self.machine.spawn(command));
        }
        self.conversation.begin(turn, uuid, &text, &context);
        self.flush();
    }

    fn interrupt(&mut self) {
        self.conversation.interrupt("the turn was interrupted");
        self.flush();
    }

    fn answer(&mut self, answer: Answer) {
        self.conversation.answer(answer);
        self.flush();
    }

    fn is_working(&self) -> bool {
        self.conversation.is_working()
    }

    fn has_jobs(&self) -> bool {
        self.conversation.has_jobs()
    }

    fn is_asking(&self) -> bool {
        self.conversation.is_asking()
    }

    fn expects_follow_up(&self) -> bool {
        self.conversation.expects_follow_up()
    }

    fn exit_status(&self) -> Option<i32> {
        self.exit_status.filter(|_| !self.conversation.has_events())
    }

    fn renew_token(&mut self, token: &Secret) {
        let names = (!self.machine.is_sandboxed())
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
            } else if let Err(ending) = self.read().await {
                self.process = None;
                self.conversation.lose_process(ending);
            }
        }
    }
}

fn line_codec() -> AnyDelimiterCodec {
    AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE)
}
