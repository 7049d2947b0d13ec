//! Agents that speak the Agent Client Protocol: Codex, Gemini CLI, OpenCode and custom ones.
//!
//! This file owns the process and the clock. `conversation` is the protocol as a pure state
//! machine, and `launch` has each agent's own settings.

mod calls;
mod controls;
mod conversation;
mod diff;
mod form;
mod launch;
mod prompts;
mod transcript;

use std::future::pending;
use std::time::Duration;

use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::model::ModelEndpoint;
use berth_protocol::session::{AgentSettings, Answer};
use berth_protocol::{ErrorCode, Failure, Secret};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use self::conversation::{Awaited, Conversation, Setup};
use self::launch::Launcher;
use super::json_lines::JsonLines;
use super::{Agent, AgentStatus, Message, context};
use crate::connectors::McpServer;
use crate::error::{Result, RunnerError};
use crate::machine::{Machine, ModelRoute};
use crate::session::Session;

/// The longest wait for an answer that needs no model. `--setup-timeout` can shorten it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

/// An agent that has not stopped this long after it was asked to is killed.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Acp<'a> {
    machine: &'a Machine,
    agent: AgentKind,
    launcher: Launcher<'a>,
    /// After it has ended, the next message starts it again on the same conversation.
    process: Option<JsonLines>,
    conversation: Conversation,
    /// The settings for the next message.
    wanted: AgentSettings,
    /// The conversation's id, as its file has it.
    stored_id: Option<String>,
    answer_timeout: Duration,
    deadline: Option<(Awaited, Instant)>,
    exit_status: Option<i32>,
}

impl<'a> Acp<'a> {
    /// Returns when the agent has opened its conversation.
    pub(crate) async fn start(
        session: &Session<'_>,
        machine: &'a Machine,
        servers: Vec<McpServer>,
    ) -> Result<Self> {
        let (plan, directory) = (session.plan, machine.working_directory());
        let stored = machine.guest().read(&id_file(machine), 8192).await?;
        let stored: Value = serde_json::from_slice(&stored).unwrap_or_default();
        let stored_id = stored["id"].as_str().map(str::to_owned);
        let has_moved = stored_id.is_some() && stored["directory"] != directory;
        let mut other_directories = machine.directories();
        other_directories.retain(|other| other != directory);
        let setup = Setup {
            agent: plan.agent,
            directory: directory.to_owned(),
            other_directories,
            servers,
            instructions: context::instructions(session, machine),
        };
        let mode = plan.permission_mode.as_deref().unwrap_or("default");
        let mut acp = Self {
            machine,
            agent: plan.agent,
            launcher: Launcher::new(plan, machine, has_moved),
            process: None,
            conversation: Conversation::new(setup, stored_id.clone(), mode),
            wanted: AgentSettings::default(),
            // The file is written again, with the new directory.
            stored_id: stored_id.filter(|_| !has_moved),
            answer_timeout: ANSWER_TIMEOUT.min(session.script_timeout()),
            deadline: None,
            exit_status: None,
        };
        let at_start = |failure: Failure| {
            let error = RunnerError::new(failure.message);
            match failure.code {
                ErrorCode::AgentFailed => error,
                code => error.with_code(code),
            }
        };
        acp.launch().map_err(at_start)?;
        while !acp.conversation.is_ready() {
            acp.read().await.map_err(at_start)?;
        }
        Ok(acp)
    }

    /// Starts a new process on the same conversation.
    fn launch(&mut self) -> Result<(), Failure> {
        self.kill();
        self.exit_status = None;
        let command = self.launcher.command()?;
        self.process = Some(JsonLines::new(self.machine.spawn(command)));
        self.conversation.initialize(self.launcher.model_id());
        self.flush();
        Ok(())
    }

    fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            process.kill();
        }
        self.conversation.forget_process();
        self.deadline = None;
    }

    fn fail(&mut self, failure: Failure) {
        self.conversation.handle_failure(failure);
        self.kill();
    }

    /// Does what the conversation has asked for.
    fn flush(&mut self) {
        if let Some(id) = self.conversation.id().filter(|id| self.stored_id.as_deref() != Some(*id))
        {
            // The guest takes requests in order, so the file is there before the turn's checkpoint.
            let record = json!({"id": id, "directory": self.machine.working_directory()});
            let mut command = self.machine.command(["true"]);
            command.files.push((id_file(self.machine), record.to_string().into()));
            drop(self.machine.spawn(command));
            self.stored_id = Some(id.to_owned());
        }
        for record in self.conversation.take_input() {
            self.process.as_ref().inspect(|process| process.write(&record));
        }
        if self.conversation.needs_kill() {
            self.kill();
        }
        self.deadline = self.conversation.awaited().map(|awaited| {
            let same = self.deadline.filter(|(earlier, _)| *earlier == awaited);
            let timeout = if awaited.is_cancelled { CANCEL_TIMEOUT } else { self.answer_timeout };
            same.unwrap_or((awaited, Instant::now() + timeout))
        });
    }

    /// Reads the next piece of output. After an error, the process is of no more use.
    async fn read(&mut self) -> Result<(), Failure> {
        let Some(process) = &mut self.process else { return pending().await };
        let (title, deadline) = (self.agent.title(), self.deadline);
        let overdue = async move {
            let Some((awaited, at)) = deadline else { return pending().await };
            sleep_until(at).await;
            awaited
        };
        let failed = |message: String| Failure::new(ErrorCode::AgentFailed, message);
        // The clock comes first, so that endless output cannot hold it off.
        let read = tokio::select! {
            biased;
            awaited = overdue => Err(awaited),
            () = self.conversation.question_abandoned() => Ok(Ok(Vec::new())),
            read = process.read(title) => Ok(read),
        };
        let records = match read {
            Ok(Ok(records)) => records,
            Ok(Err(ended)) => {
                self.exit_status = ended.status;
                return Err(failed(ended.message));
            }
            Err(Awaited { is_cancelled: true, .. }) => {
                return Err(failed(format!("{title} did not stop when asked, so it was killed")));
            }
            Err(Awaited { method, .. }) => {
                let seconds = self.answer_timeout.as_secs();
                let problem = format!(
                    "{title} did not answer the Agent Client Protocol's `{method}` within \
                     {seconds} s"
                );
                return Err(failed(process.explain(&problem)));
            }
        };
        for record in records {
            self.conversation.handle_record(&record)?;
        }
        self.conversation.advance();
        self.flush();
        Ok(())
    }
}

/// The file that says which of the agent's conversations is this session's.
fn id_file(machine: &Machine) -> String {
    format!("{}/berth-conversation.json", machine.paths.config)
}

impl Agent for Acp<'_> {
    const HAS_MODEL: bool = true;

    fn configure(&mut self, settings: AgentSettings) {
        self.wanted = settings;
    }

    fn start_turn(&mut self, turn: u32, message: Message) {
        let AgentSettings { model, permission_mode } = std::mem::take(&mut self.wanted);
        let needs_restart = model.is_some_and(|model| self.launcher.set_model(model));
        if needs_restart {
            self.kill();
        }
        self.conversation.configure(self.launcher.model_id(), permission_mode);
        let id = uuid::Uuid::new_v4().to_string();
        let blocks = context::blocks(&id, turn, &message, self.machine);
        self.conversation.start_turn(turn, blocks, message.text);
        if self.process.is_none()
            && let Err(failure) = self.launch()
        {
            self.fail(failure);
        }
        self.flush();
    }

    fn ask_side_question(&mut self, question: String, answer: oneshot::Sender<String>) {
        if self.process.is_some() {
            self.conversation.ask_side_question(question, answer);
            self.flush();
        }
    }

    fn interrupt(&mut self) {
        self.conversation.interrupt();
        self.flush();
    }

    fn answer(&mut self, answer: Answer) {
        self.conversation.answer(answer);
        self.flush();
    }

    fn take_images(&mut self, call: &str) -> Vec<Bytes> {
        self.conversation.transcript.images.remove(call).unwrap_or_default()
    }

    fn status(&self) -> AgentStatus {
        AgentStatus {
            is_asking: self.conversation.is_asking(),
            // The exit is the last thing to be reported.
            exit_status: self.exit_status.filter(|_| !self.conversation.transcript.has_events()),
            ..AgentStatus::default()
        }
    }

    /// A running agent cannot take a new key, so the relay lets its first one last.
    fn renew_token(&mut self, token: &Secret) {
        if self.machine.settings.model_route == ModelRoute::Relay {
            let renewed = |endpoint| ModelEndpoint { key: token.clone(), ..endpoint };
            self.launcher.endpoint = self.launcher.endpoint.take().map(renewed);
        }
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.conversation.transcript.next_event() {
                return Some(event);
            } else if let Err(failure) = self.read().await {
                self.fail(failure);
            }
        }
    }
}
