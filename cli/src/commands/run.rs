//! `berth run` and `berth send`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, bail};
use berth_protocol::client::Client;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::{Sent, State, Step};
use berth_protocol::{SessionId, limits};
use console::style;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use super::task::Task;
use crate::output::{self, Format};
use crate::view::{Verbosity, View};
use crate::{BERTH_FAILED, Context, input};

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    task: Task,
    #[command(flatten)]
    turn: Turn,
}

#[derive(clap::Args)]
pub(crate) struct Send {
    /// The session's id or URL
    #[arg(value_parser = SessionId::from_reference)]
    session: SessionId,
    #[command(flatten)]
    turn: Turn,
}

#[derive(clap::Args)]
pub(super) struct Turn {
    /// Return once the message is queued
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    verbosity: Verbosity,
    /// The task, or - to read it from stdin
    prompt: String,
}

#[derive(Serialize)]
struct Outcome {
    session_id: SessionId,
    url: String,
    state: State,
    /// Absent until the turn has finished.
    exit_code: Option<i32>,
    output: String,
    error: Option<String>,
    steps: Vec<Step>,
    /// The address of one that this turn opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pull_request: Option<String>,
}

impl Run {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        self.turn.start(context, self.task, false).await
    }
}

impl Send {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let prompt = Turn::text(&self.turn.prompt)?;
        let client = context.client().await?;
        let sent = client.send_message(&self.session, prompt).await?;
        self.turn.conclude(context, &client, sent).await
    }
}

impl Turn {
    pub(super) fn following(prompt: String) -> Self {
        Self { detach: false, verbosity: Verbosity::default(), prompt }
    }

    /// Makes a session with this as its first turn.
    pub(super) async fn start(&self, context: &Context, task: Task, from_here: bool) -> Result<ExitCode> {
        let request = task.request(context, Self::text(&self.prompt)?, from_here).await?;
        let client = context.client().await?;
        let session = client.create_session(&request).await?;
        if !self.detach {
            output::note(style(&session.session_id).for_stderr().dim());
        } else if let Some(reason) = &session.waiting {
            output::note(format_args!("Queued: {reason}"));
        }
        let sent = Sent { session_id: session.session_id, url: session.url, state: session.state, turn: 1, event: 0 };
        self.conclude(context, &client, sent).await
    }

    pub(super) fn text(prompt: &str) -> Result<String> {
        match prompt {
            "-" => input::read_text("-".as_ref(), "the prompt", limits::PROMPT_BYTES)
                .map(|text| berth_protocol::clean_text(&text)),
            text => Ok(text.to_owned()),
        }
    }

    async fn conclude(&self, context: &Context, client: &Client, sent: Sent) -> Result<ExitCode> {
        let Sent { session_id, url, state, .. } = sent.clone();
        let mut outcome = Outcome {
            session_id,
            url,
            state,
            exit_code: None,
            output: String::new(),
            error: None,
            steps: Vec::new(),
            pull_request: None,
        };
        if self.detach {
            context.format.print(&outcome, |outcome| outcome.session_id.to_string())?;
            return Ok(ExitCode::SUCCESS);
        }
        match self.follow(context.format, client, &sent, &mut outcome).await {
            Err(error) if error.is::<output::ClosedPipe>() => return Err(error),
            Err(error) => {
                (outcome.exit_code, outcome.error) =
                    (Some(BERTH_FAILED.into()), Some(berth_protocol::error_chain(error.as_ref())))
            }
            Ok(()) => {}
        }
        outcome.error.as_deref().inspect(|message| output::error(message));
        context.format.print(&outcome, |_| String::new())?;
        Ok(ExitCode::from(outcome.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
    }

    /// Shows the turn until it has finished. Ctrl-C interrupts it, and a second one stops waiting.
    async fn follow(&self, format: Format, client: &Client, sent: &Sent, outcome: &mut Outcome) -> Result<()> {
        let mut view = View::new(client, &sent.session_id, sent.event, format, self.verbosity);
        if std::io::stdin().is_terminal() {
            view.read_stdin();
        }
        let (mut interrupts, mut interrupted) = (signal(SignalKind::interrupt())?, false);
        // Until this turn starts, a reply is an earlier turn's.
        let mut is_ours = false;
        loop {
            let StoredEvent { state, event, .. } = tokio::select! {
                stored = view.next_event() => stored?,
                _ = interrupts.recv() => {
                    if std::mem::replace(&mut interrupted, true) || (sent.turn > 1 && !is_ours) {
                        bail!("stopped waiting. The session goes on: berth session attach {}", sent.session_id);
                    }
                    client.interrupt(&sent.session_id).await?;
                    continue;
                }
            };
            outcome.state = state;
            if let Event::TurnLost { turn, reason } = &event
                && *turn == sent.turn
            {
                // What becomes of the session is in the next event.
                outcome.state = client.session(&sent.session_id).await.map_or(state, |session| session.state);
                bail!("{reason}{}", if is_ours { ". The turn is not run again" } else { "" });
            }
            if is_ours || !matches!(event, Event::Output { .. } | Event::ToolUse { .. } | Event::ToolResult { .. }) {
                view.show(&event)?;
            }
            match event {
                Event::StepStarted { .. } => outcome.output.clear(),
                Event::StepOutput { text, .. } if format == Format::Json => outcome.output += &text,
                Event::StepFinished(step) => outcome.steps.push(step),
                Event::Claimed { .. } => outcome.steps.clear(),
                Event::PullRequest { url } => outcome.pull_request = Some(url),
                Event::TurnStarted { turn } => (is_ours, outcome.output) = (turn == sent.turn, String::new()),
                Event::Output { text } if is_ours && format == Format::Json => outcome.output += &text,
                Event::TurnFinished(finished) if finished.turn == sent.turn => {
                    (outcome.exit_code, outcome.error) = (Some(finished.exit_code), finished.error);
                    finished.reply.into_iter().for_each(|reply| outcome.output = reply);
                    return Ok(());
                }
                _ => {}
            }
        }
    }
}
