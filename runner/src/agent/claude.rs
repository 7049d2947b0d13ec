//! The `claude` agent: Claude Code in its headless mode. `claude_stream` reads and writes its lines.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use berth_protocol::account::ModelLogin;
use berth_protocol::egress::PLACEHOLDER;
use berth_protocol::event::Event;
use berth_protocol::lease::Plan;
use berth_protocol::session::Answer;
use berth_protocol::variables::Variables;
use berth_sandbox::{AGENT_PROGRAM, Command, Output, Process};
use bytes::BytesMut;
use serde_json::{Value, json};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use super::Agent;
use super::claude_stream::Conversation;
use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;

const CONFIG_DIR: &str = "/root/.claude";

/// The sandbox is the boundary, so these never ask.
const APPROVED_TOOLS: [&str; 7] = ["Bash", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep"];

/// A longer line is dropped. The control plane takes a batch of 32 MiB.
const LONGEST_LINE: usize = 16 << 20;

/// `--resume` fails without a transcript, and `--session-id` fails with one.
const LAUNCHER: &str = r#"if compgen -G "$CLAUDE_CONFIG_DIR/projects/*/$0.jsonl" >/dev/null; then how=--resume; else how=--session-id; fi
exec "$@" "$how" "$0""#;

/// Finds the operator's copy of Claude Code: the one named, else `claude` in `PATH`.
pub fn find_claude(named: Option<&Path>) -> Result<PathBuf> {
    let advice = "Install it (npm install -g @anthropic-ai/claude-code), or name it with: berth up --claude-bin PATH";
    let search = std::env::var_os("PATH").unwrap_or_default();
    let in_path = || std::env::split_paths(&search).map(|folder| folder.join("claude")).find(|path| path.is_file());
    let path = named.map(Path::to_owned).or_else(in_path);
    let path = path.ok_or_else(|| RunnerError(format!("Claude Code is not installed on the runner. {advice}")))?;
    let mut magic = [0; 4];
    match std::fs::File::open(&path).and_then(|mut file| file.read_exact(&mut magic)).and_then(|()| path.canonicalize())
    {
        Ok(program) if program.metadata().is_ok_and(|file| file.mode() & 0o005 != 0o005) => Err(RunnerError(format!(
            "a sandbox's users may not run Claude Code. Allow that with: chmod o+rx {}",
            program.display()
        ))),
        Ok(program) if magic == *b"\x7fELF" => Ok(program),
        Ok(_) => Err(RunnerError(format!(
            "{} is a script, and a sandbox needs Claude Code's native program. {advice}",
            path.display()
        ))),
        Err(error) => Err(RunnerError(format!("cannot read Claude Code at {}: {error}. {advice}", path.display()))),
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
}

impl<'a> Claude<'a> {
    /// Returns when Claude Code is ready, which is after the repository's SessionStart hooks.
    pub(crate) async fn start(session: &Session<'_>, machine: &'a Machine, model: Option<&ModelLogin>) -> Result<Self> {
        let mut command = machine.command(arguments(session));
        command.piped = true;
        command.variables.entry("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into()).or_insert("1".into());
        point_at_model(&mut command.variables, model);
        let fixed = [
            ("CLAUDE_CONFIG_DIR", CONFIG_DIR),
            ("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1"),
            // So that a turn is in the transcript by the time of its checkpoint.
            ("CLAUDE_CODE_EAGER_FLUSH", "1"),
            // Without this, bypassPermissions refuses to run as root.
            ("IS_SANDBOX", "1"),
        ];
        command.variables.extend(fixed.map(|(name, value)| (name.into(), value.into())));

        let mut claude = Self {
            machine,
            command,
            process: None,
            conversation: Conversation::default(),
            stdout: BytesMut::new(),
            lines: line_codec(),
            stderr: Vec::new(),
        };
        let state_file = format!("{CONFIG_DIR}/.claude.json");
        let state = trusting(&machine.sandbox.read(&state_file, 1 << 20).await?, session.plan);
        claude.launch(vec![(state_file, state.to_string().into())]);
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
    pub(crate) fn transcript(session: &Session<'_>) -> [String; 2] {
        let origin = session.plan.conversation.as_ref().unwrap_or(&session.tenure.lease.session_id);
        let digest = berth_protocol::Digest::of(origin.as_str()).hex();
        let bytes = u128::from_str_radix(&digest[..32], 16).unwrap_or_default().to_be_bytes();
        [format!("{CONFIG_DIR}/projects"), uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()]
    }

    fn launch(&mut self, files: Vec<(String, bytes::Bytes)>) {
        (self.stdout, self.lines, self.stderr) = (BytesMut::new(), line_codec(), Vec::new());
        self.process = Some(self.machine.sandbox.spawn(Command { files, ..self.command.clone() }));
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
                let said = String::from_utf8_lossy(&self.stderr);
                return Err(format!("Claude Code exited with status {status}: {said}")
                    .trim_end_matches([' ', ':', '\n'])
                    .into());
            }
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
    fn begin(&mut self, turn: u32, text: String) {
        if self.process.is_none() {
            self.launch(Vec::new());
        }
        self.conversation.begin(turn, uuid::Uuid::new_v4().to_string(), &text);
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

/// The proxy has the key, so Claude Code is told only where the model is.
fn point_at_model(variables: &mut Variables, model: Option<&ModelLogin>) {
    variables.retain(|name, _| !matches!(name.as_str(), "ANTHROPIC_BASE_URL" | "CLAUDE_CODE_USE_BEDROCK"));
    let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
    match model {
        Some(model @ ModelLogin { bedrock: Some(bedrock), .. }) => {
            set("CLAUDE_CODE_USE_BEDROCK", "1");
            set("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1");
            set("ANTHROPIC_BEDROCK_BASE_URL", &model.base_url());
            set("AWS_REGION", &bedrock.region);
        }
        _ => {
            set("ANTHROPIC_API_KEY", PLACEHOLDER);
            model.and_then(|model| model.base_url.as_ref()).inspect(|url| set("ANTHROPIC_BASE_URL", url));
        }
    }
}

fn line_codec() -> AnyDelimiterCodec {
    AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LONGEST_LINE)
}

fn arguments(session: &Session<'_>) -> Vec<String> {
    let (plan, [_, conversation]) = (session.plan, Claude::transcript(session));
    let protocol = "-p --input-format stream-json --output-format stream-json --verbose --replay-user-messages \
        --include-partial-messages --permission-prompt-tool stdio";
    // The proxy judges each fetch, and opens no route for WebFetch's own check.
    let settings = json!({"enableAllProjectMcpServers": true, "skipWebFetchPreflight": true});

    let mut arguments = vec!["bash".into(), "-c".into(), LAUNCHER.into(), conversation, AGENT_PROGRAM.into()];
    arguments.extend(protocol.split(' ').map(String::from));
    arguments.push(format!("--settings={settings}"));
    arguments.push(format!("--permission-mode={}", plan.permission_mode.as_deref().unwrap_or("default")));
    arguments.extend(plan.model.iter().map(|model| format!("--model={model}")));
    arguments.extend(plan.directories().iter().skip(1).map(|directory| format!("--add-dir={directory}")));
    arguments.push("--allowed-tools".into());
    arguments.extend(APPROVED_TOOLS.map(String::from).into_iter().chain(plan.allowed_tools.iter().cloned()));
    arguments
}

/// Claude Code's state file with the workspace marked trusted, without which a repository's permissions do not count.
fn trusting(existing: &[u8], plan: &Plan) -> Value {
    let mut state = serde_json::from_slice(existing).ok().filter(Value::is_object).unwrap_or(json!({}));
    let directories = plan.directories().into_iter().chain(["/workspace".into()]);
    state["projects"] = directories.map(|directory| (directory, json!({"hasTrustDialogAccepted": true}))).collect();
    state
}
