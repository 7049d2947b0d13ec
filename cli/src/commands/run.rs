//! `berth run` and `berth send`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, bail};
use berth_protocol::client::Client;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::{NewSession, Sent, State, Step};
use berth_protocol::{Binary, SessionId, SessionRef};
use console::style;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use super::task::Task;
use crate::checkout::Checkout;
use crate::output::{self, Format};
use crate::session_ref::resolve;
use crate::stdin::StdinFlags;
use crate::view::{Verbosity, View};
use crate::{BERTH_FAILED, Context};

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    task: Task,
    #[command(flatten)]
    turn: Turn,
    /// The task, or - to read it from stdin
    prompt: String,
}

#[derive(clap::Args)]
pub(crate) struct Send {
    /// The session: its id or the start of it, its URL, or `last`
    session: SessionRef,
    #[command(flatten)]
    turn: Turn,
    /// The message, or - to read it from stdin
    prompt: String,
}

#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub(super) struct Turn {
    /// Return once the message is queued
    #[arg(short, long)]
    pub(super) detach: bool,
    #[command(flatten)]
    pub(super) verbosity: Verbosity,
    #[command(flatten)]
    pub(super) stdin: StdinFlags,
    /// Whether to show the replies of the turns that run before this one.
    #[arg(skip)]
    pub(super) shows_earlier: bool,
}

#[derive(Serialize)]
struct Outcome {
    session_id: SessionId,
    url: String,
    state: State,
    /// Absent until the turn has finished.
    exit_code: Option<i32>,
    output: String,
    /// The exact bytes of an output that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    output_base64: Option<Binary>,
    error: Option<String>,
    steps: Vec<Step>,
    /// The address of one that this turn opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pull_request: Option<String>,
    /// With several repositories, it may open more than one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pull_requests: Vec<String>,
}

impl Run {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let request = self.turn.request(context, self.task, &self.prompt, false).await?;
        if request.repositories.is_empty() && request.upload.is_none() {
            mention_checkout();
        }
        self.turn.start(context, &request).await
    }
}

/// Someone in a checkout may expect the session to have it.
fn mention_checkout() {
    // Running git would slow every start that has no repository.
    let here = std::env::current_dir().unwrap_or_default();
    let Some(root) = here.ancestors().find(|folder| folder.join(".git").exists()) else { return };
    let Ok(checkout) = Checkout::around(root) else { return };
    let clone = checkout.remotes().first().map(|remote| {
        let url = remote.repository.to_string();
        let name = url.strip_prefix("https://github.com/").map_or(&*url, |name| name.trim_end_matches(".git"));
        format!(
            "\n  from your pushed branch:  berth --cloud TASK\n  from its default branch:  berth run --repo {name} TASK"
        )
    });
    output::warn(&format!(
        "This session has no repository. To start one with this checkout:{}\n  with your local changes:  berth run --repo . TASK",
        clone.unwrap_or_default()
    ));
}

impl Send {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let client = context.client().await?;
        let id = resolve(&client, &self.session).await?;
        let sent = client.send_message(&id, &self.turn.stdin.message(&self.prompt).await?).await?;
        self.turn.conclude(context, &client, sent).await
    }
}

impl Turn {
    /// With `from_here`, a task that names no repository gets the current checkout's.
    pub(super) async fn request(
        &self,
        context: &Context,
        task: Task,
        prompt: &str,
        from_here: bool,
    ) -> Result<NewSession> {
        let message = self.stdin.message(prompt).await?;
        Ok(NewSession {
            stdin: message.stdin,
            ..task.request(context, message.text, from_here).await?
        })
    }

    /// Makes a session, and shows its first turn.
    pub(super) async fn start(&self, context: &Context, request: &NewSession) -> Result<ExitCode> {
        let client = context.client().await?;
        let session = client.create_session(request).await?;
        if !self.detach {
            output::note(style(&session.session_id).for_stderr().dim());
        } else if let Some(reason) = &session.waiting {
            output::note(format_args!("Queued: {reason}"));
        }
        // One who follows the session sees this as an event.
        if let Some(auto_fix) = request.auto_fix.as_ref().filter(|_| self.detach) {
            output::note(format_args!("Auto-fix is on, for {}.", auto_fix.describe_limits()));
        }
        let sent = Sent {
            session_id: session.session_id,
            url: session.url,
            state: session.state,
            turn: 1,
            event: 0,
        };
        self.conclude(context, &client, sent).await
    }

    pub(super) async fn conclude(
        &self,
        context: &Context,
        client: &Client,
        sent: Sent,
    ) -> Result<ExitCode> {
        let Sent { session_id, url, state, .. } = sent.clone();
        let mut outcome = Outcome {
            session_id,
            url,
            state,
            exit_code: None,
            output: String::new(),
            output_base64: None,
            error: None,
            steps: Vec::new(),
            pull_request: None,
            pull_requests: Vec::new(),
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
        if outcome.state == State::Failed {
            output::note(format_args!(
                "Fix the cause (after editing a script, store it again with `berth env update`), and try again with: berth session retry {}",
                sent.session_id
            ));
        }
        context.format.print(&outcome, |_| String::new())?;
        Ok(ExitCode::from(outcome.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
    }

    /// Shows the turn until it has finished. Ctrl-C interrupts it, and a second one stops waiting.
    async fn follow(
        &self,
        format: Format,
        client: &Client,
        sent: &Sent,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut view = View::new(client, &sent.session_id, sent.event, format, self.verbosity);
        if std::io::stdin().is_terminal() {
            view.read_stdin();
        }
        let (mut interrupts, mut interrupted) = (signal(SignalKind::interrupt())?, false);
        // Until this turn starts, a reply is an earlier turn's.
        let mut is_ours = false;
        let mut exact: Option<Vec<u8>> = None;
        loop {
            let StoredEvent { state, event, .. } = tokio::select! {
                stored = view.next_event() => stored?,
                _ = interrupts.recv() => {
                    if std::mem::replace(&mut interrupted, true) {
                        bail!("stopped waiting. The session goes on: berth session attach {}", sent.session_id);
                    }
                    // An earlier turn that is on show is the one that the user means.
                    let (id, turn) = (&sent.session_id, Some(sent.turn).filter(|_| is_ours || !self.shows_earlier));
                    if turn.is_some() && client.session(id).await?.current_turn.is_some_and(|current| current < sent.turn) {
                        bail!(
                            "stopped waiting. The message is still queued behind another turn, and will run. \
                             Once it has started, end it with: berth session interrupt {id} --turn {}",
                            sent.turn
                        );
                    }
                    client.interrupt(id, turn).await?;
                    continue;
                }
            };
            outcome.state = state;
            if let Event::TurnLost { turn, reason, .. } = &event
                && *turn == sent.turn
            {
                // What becomes of the session is in the next event.
                outcome.state =
                    client.session(&sent.session_id).await.map_or(state, |session| session.state);
                bail!("{reason}{}", if is_ours { ". The turn is not run again" } else { "" });
            }
            if is_ours
                || self.shows_earlier
                || !matches!(
                    event,
                    Event::Output { .. } | Event::ToolUse { .. } | Event::ToolResult { .. }
                )
            {
                view.show(&event)?;
            }
            match event {
                Event::StepStarted { .. } => outcome.output.clear(),
                Event::StepOutput { text, .. } if format == Format::Json => outcome.output += &text,
                Event::StepFinished(step) => outcome.steps.push(step),
                Event::Claimed { .. } => outcome.steps.clear(),
                Event::PullRequest { url, .. } => {
                    outcome.pull_request.get_or_insert(url.clone());
                    outcome.pull_requests.push(url);
                }
                Event::TurnStarted { turn } => {
                    (is_ours, outcome.output) = (turn == sent.turn, String::new())
                }
                Event::Output { text, bytes } if is_ours && format == Format::Json => {
                    if bytes.is_some() || exact.is_some() {
                        let exact = exact.get_or_insert_with(|| outcome.output.clone().into());
                        exact.extend_from_slice(
                            bytes.as_ref().map_or(text.as_bytes(), |bytes| &bytes.0),
                        );
                    }
                    outcome.output += &text;
                }
                Event::TurnFinished(finished) if finished.turn == sent.turn => {
                    (outcome.exit_code, outcome.error) = (Some(finished.exit_code), finished.error);
                    outcome.output_base64 = exact.map(|bytes| Binary(bytes.into()));
                    finished.reply.into_iter().for_each(|reply| outcome.output = reply);
                    return Ok(());
                }
                _ => {}
            }
        }
    }
}
