//! `berth run` and `berth send`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, bail};
use berth_protocol::client::Client;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::{NewSession, Sent, State, Step};
use berth_protocol::{Repository, SessionId, limits};
use console::style;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::{self, Format};
use crate::view::{Verbosity, View};
use crate::{BERTH_FAILED, Context, input};

#[derive(clap::Args)]
pub(crate) struct Run {
    /// An environment's name or id [default: the one chosen with `berth env use`]
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// A repository to check out. Repeatable; the agent starts in the first
    #[arg(long, value_name = "URL")]
    repo: Vec<String>,
    /// The branch, tag or commit of the first repository [default: its default branch]
    #[arg(long = "ref", value_name = "REF")]
    git_ref: Option<String>,
    /// claude, or shell to run the prompt with bash [default: the environment's]
    #[arg(long)]
    agent: Option<AgentKind>,
    /// Claude's model
    #[arg(long)]
    model: Option<String>,
    /// Claude Code's permission mode, such as plan or acceptEdits
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<String>,
    /// Tools to approve besides Claude's shell, file and search tools, separated by commas
    #[arg(long, value_name = "LIST", alias = "allowedTools")]
    allowed_tools: Vec<String>,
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
struct Turn {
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
}

impl Run {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let request = NewSession {
            prompt: self.turn.prompt()?,
            environment: self.environment,
            repositories: self.repo.iter().map(|text| repository(text)).collect::<Result<_>>()?,
            git_ref: self.git_ref,
            agent: self.agent,
            model: self.model,
            permission_mode: self.permission_mode,
            allowed_tools: self.allowed_tools.into_iter().filter(|list| !list.trim().is_empty()).collect(),
        };
        let client = context.client().await?;
        let session = client.create_session(&request).await?;
        if !self.turn.detach {
            output::note(style(&session.session_id).for_stderr().dim());
        } else if let Some(reason) = &session.waiting {
            output::note(format_args!("Queued: {reason}"));
        }
        let sent = Sent { session_id: session.session_id, url: session.url, state: session.state, turn: 1, event: 0 };
        self.turn.conclude(context, &client, sent).await
    }
}

/// Not left to clap, whose error would repeat a token that was written in the URL.
fn repository(text: &str) -> Result<Repository> {
    if std::path::Path::new(text).exists() {
        bail!("--repo takes a URL, and {text} is a local path. Push the repository to a git host first");
    }
    Ok(text.parse()?)
}

impl Send {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let prompt = self.turn.prompt()?;
        let client = context.client().await?;
        let sent = client.send_message(&self.session, prompt).await?;
        self.turn.conclude(context, &client, sent).await
    }
}

impl Turn {
    fn prompt(&self) -> Result<String> {
        match self.prompt.as_str() {
            "-" => input::read_text("-".as_ref(), "the prompt", limits::PROMPT_BYTES)
                .map(|text| berth_protocol::clean_text(&text)),
            text => Ok(text.to_owned()),
        }
    }

    async fn conclude(&self, context: &Context, client: &Client, sent: Sent) -> Result<ExitCode> {
        let Sent { session_id, url, state, .. } = sent.clone();
        let mut outcome =
            Outcome { session_id, url, state, exit_code: None, output: String::new(), error: None, steps: Vec::new() };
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
            if is_ours || !matches!(event, Event::Output { .. } | Event::ToolUse { .. } | Event::ToolResult { .. }) {
                view.show(&event)?;
            }
            match event {
                Event::StepStarted { .. } => outcome.output.clear(),
                Event::StepOutput { text, .. } if format == Format::Json => outcome.output += &text,
                Event::StepFinished(step) => outcome.steps.push(step),
                Event::Requeued { .. } => outcome.steps.clear(),
                Event::TurnStarted { turn } => (is_ours, outcome.output) = (turn == sent.turn, String::new()),
                Event::Output { text } if is_ours && format == Format::Json => outcome.output += &text,
                Event::TurnFinished(finished) if finished.turn == sent.turn => {
                    (outcome.exit_code, outcome.error) = (Some(finished.exit_code), finished.error);
                    finished.reply.into_iter().for_each(|reply| outcome.output = reply);
                    return Ok(());
                }
                Event::Failed { message } => bail!(message),
                Event::Archived => bail!("the session was archived before the turn finished"),
                _ => {}
            }
        }
    }
}
