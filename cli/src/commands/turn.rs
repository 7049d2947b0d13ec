//! Following one turn to its end and printing its result, for `run`, `send` and `session retry`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::event::{Event, StoredEvent, TurnOutcome};
use berth_protocol::session::{NewMessage, NewSession, Sent, State, Step};
use berth_protocol::{Binary, ErrorCode, Failure, SessionId};
use console::style;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use super::attach_files::AttachFlags;
use super::task::Task;
use crate::output::{self, Format};
use crate::stdin::StdinFlags;
use crate::view::{Verbosity, View};
use crate::{BERTH_FAILED, Context, error};

#[derive(Clone, Default, PartialEq, clap::Args)]
pub(super) struct TurnFlags {
    /// Exit as soon as the message is queued, without waiting for the reply
    #[arg(short, long)]
    pub(super) detach: bool,
    #[command(flatten)]
    pub(super) verbosity: Verbosity,
    #[command(flatten)]
    pub(super) stdin: StdinFlags,
    #[command(flatten)]
    pub(super) attach: AttachFlags,
    /// Whether to show the replies of the turns that run before this one.
    #[arg(skip)]
    pub(super) shows_earlier: bool,
}

impl TurnFlags {
    /// Builds a message from the prompt and any piped input, and uploads its attachments.
    pub(super) async fn message(&self, context: &Context, prompt: &str) -> Result<NewMessage> {
        let mut message = self.stdin.message(prompt).await?;
        if !self.attach.is_empty() {
            message.attachments = self.attach.upload(&context.client().await?).await?;
        }
        Ok(message)
    }

    /// Builds the request for a new session. With `use_checkout`, a task that names no repository
    /// gets that of the current checkout.
    pub(super) async fn request(
        &self,
        context: &Context,
        task: Task,
        prompt: &str,
        use_checkout: bool,
    ) -> Result<NewSession> {
        let message = self.message(context, prompt).await?;
        let request = task.request(context, message.text, use_checkout).await?;
        Ok(NewSession { stdin: message.stdin, attachments: message.attachments, ..request })
    }

    /// Creates a session, and shows its first turn.
    pub(super) async fn start(&self, context: &Context, request: &NewSession) -> Result<ExitCode> {
        let client = context.client().await?;
        let session = client.create_session(request).await?;
        if !self.detach {
            output::note(style(&session.session_id).for_stderr().dim());
        } else if let Some(reason) = &session.waiting {
            output::note(format_args!("Queued: {reason}"));
        }
        // Without --detach, the user sees this as an event.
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
        self.wait_and_print(context, &client, sent).await
    }

    /// Waits for the turn unless it is detached, prints its result, and returns its exit status.
    pub(super) async fn wait_and_print(
        &self,
        context: &Context,
        client: &Client,
        sent: Sent,
    ) -> Result<ExitCode> {
        let mut result = TurnResult::new(&sent);
        if self.detach {
            context.format.print(&result, |result| result.session_id.to_string())?;
            return Ok(ExitCode::SUCCESS);
        }
        match self.follow(context.format, client, &sent, &mut result).await {
            Ok(outcome) => {
                // A shell command that fails has printed its own error.
                if let Some(failure) = turn_failure(&outcome).filter(|_| outcome.error.is_some()) {
                    output::error(&failure);
                }
                result.finish(outcome);
            }
            Err(error) if error.is::<output::ClosedPipe>() => return Err(error),
            Err(error) => {
                let failure = error::to_failure(&error);
                output::error(&failure);
                result.exit_code = Some(BERTH_FAILED.into());
                result.set_failure(failure);
            }
        }
        if result.state == State::Failed {
            suggest_next_step(client, &sent.session_id, result.code).await;
        }
        context.format.print(&result, |_| String::new())?;
        Ok(ExitCode::from(result.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
    }

    /// Shows the turn until it has finished. Ctrl-C interrupts it, and a second one stops waiting.
    async fn follow(
        &self,
        format: Format,
        client: &Client,
        sent: &Sent,
        result: &mut TurnResult,
    ) -> Result<TurnOutcome> {
        let id = &sent.session_id;
        let mut view = View::new(client, id, sent.event, format, self.verbosity);
        if std::io::stdin().is_terminal() {
            view.read_stdin();
        }
        let mut interrupts = signal(SignalKind::interrupt())?;
        let mut was_interrupted = false;
        // Until this turn starts, any reply belongs to an earlier turn.
        let mut has_started = false;
        loop {
            let StoredEvent { state, event, .. } = tokio::select! {
                stored = view.next_event() => stored?,
                _ = interrupts.recv() => {
                    self.interrupt(client, sent, has_started, was_interrupted).await?;
                    was_interrupted = true;
                    continue;
                }
            };
            result.state = state;
            if let Event::TurnLost { turn, reason, code } = &event
                && *turn == sent.turn
            {
                // The session's new state is only in the next event.
                result.state = client.session(id).await.map_or(state, |session| session.state);
                let message = match code {
                    _ if !has_started => reason.clone(),
                    ErrorCode::SandboxStopped => format!(
                        "the session stopped during the turn: {reason}. berth will not run this \
                         turn again. To continue, send another message: berth send {id} MESSAGE"
                    ),
                    _ => format!("{reason}. berth will not run this turn again"),
                };
                return Err(Failure::new(*code, message).into());
            }
            require!(
                event != Event::MessageWithdrawn { turn: sent.turn },
                MessageWithdrawn,
                "the message was withdrawn before its turn started"
            );
            let is_reply = matches!(
                event,
                Event::Output { .. } | Event::ToolUse { .. } | Event::ToolResult { .. }
            );
            if has_started || self.shows_earlier || !is_reply {
                view.show(&event)?;
            }
            if let Event::TurnStarted { turn } = event {
                has_started = turn == sent.turn;
            }
            match event {
                Event::TurnFinished(outcome) if outcome.turn == sent.turn => {
                    if outcome.code == Some(ErrorCode::Interrupted) && outcome.error.is_none() {
                        view.note("Interrupted.");
                    }
                    return Ok(outcome);
                }
                Event::Output { .. } if !has_started => {}
                // Text has been printed already, and collecting it would only use memory.
                event if format == Format::Json => result.record(event),
                _ => {}
            }
        }
    }

    /// Handles Ctrl-C. An error means that the command should stop waiting.
    async fn interrupt(
        &self,
        client: &Client,
        sent: &Sent,
        has_started: bool,
        is_second: bool,
    ) -> Result<()> {
        let id = &sent.session_id;
        require!(
            !is_second,
            Cancelled,
            "stopped waiting. The session is still running. To follow it: berth session attach \
             {id}"
        );
        // While an earlier turn is being shown, the user means that turn.
        let turn = Some(sent.turn).filter(|_| has_started || !self.shows_earlier);
        if let Some(turn) = turn {
            let current = client.session(id).await?.current_turn;
            require!(
                current.is_none_or(|current| current >= turn),
                Cancelled,
                "stopped waiting. Your message is queued behind another turn, and will still run. \
                 To take it back: berth session withdraw {id} --turn {turn}"
            );
        }
        client.interrupt(id, turn).await?;
        Ok(())
    }
}

async fn suggest_next_step(client: &Client, id: &SessionId, code: Option<ErrorCode>) {
    let session = client.session(id).await;
    let environment = session.map_or("ENV".into(), |it| output::quote_name(&it.environment));
    output::note(next_step(id, &environment, code));
}

/// What to do about a session that failed to start.
fn next_step(id: &SessionId, environment: &str, code: Option<ErrorCode>) -> String {
    let retry = format!("berth session retry {id}");
    let store_script = |flag| {
        format!(
            "Fix the script, and store it with: berth env update {environment} {flag} FILE\n\
             Then run: {retry}"
        )
    };
    match code {
        Some(ErrorCode::SetupScriptFailed) => store_script("--setup-script"),
        Some(ErrorCode::StartScriptFailed) => store_script("--start-script"),
        Some(
            ErrorCode::DevcontainerInvalid
            | ErrorCode::DevcontainerBuildFailed
            | ErrorCode::DevcontainerCommandFailed,
        ) => format!("Push a fix, or change the environment {environment}. Then run: {retry}"),
        Some(ErrorCode::CheckoutFailed) => format!(
            "If --repo, --ref or --base is wrong, start a new session.\n\
             Otherwise fix the cause, and run: {retry}"
        ),
        _ => format!("Fix the cause, then run: {retry}"),
    }
}

/// Why a finished turn failed, or `None` if it succeeded.
pub(super) fn turn_failure(outcome: &TurnOutcome) -> Option<Failure> {
    let message = match (&outcome.error, outcome.code, outcome.exit_code) {
        (Some(error), ..) => error.clone(),
        (None, _, 0) => return None,
        (None, Some(ErrorCode::Interrupted), _) => "the turn was interrupted".into(),
        (None, _, status) => format!("the command exited with status {status}"),
    };
    let default_code = match outcome.error {
        Some(_) => ErrorCode::AgentFailed,
        None => ErrorCode::CommandFailed,
    };
    Some(Failure::new(outcome.code.unwrap_or(default_code), message))
}

/// What `run` and `send` print with `--output-format json`.
#[derive(Serialize)]
struct TurnResult {
    session_id: SessionId,
    url: String,
    state: State,
    /// Null until the turn has finished.
    exit_code: Option<i32>,
    output: String,
    /// The exact bytes of an output that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    output_base64: Option<Binary>,
    /// Null unless the turn failed, as is `code`.
    error: Option<String>,
    code: Option<ErrorCode>,
    steps: Vec<Step>,
    /// The URL of the first pull request that this turn opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pull_request: Option<String>,
    /// With several repositories, a turn may open several pull requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pull_requests: Vec<String>,
    /// The output so far, once any of it is not UTF-8.
    #[serde(skip)]
    exact_output: Option<Vec<u8>>,
}

impl TurnResult {
    fn new(sent: &Sent) -> Self {
        Self {
            session_id: sent.session_id.clone(),
            url: sent.url.clone(),
            state: sent.state,
            exit_code: None,
            output: String::new(),
            output_base64: None,
            error: None,
            code: None,
            steps: Vec::new(),
            pull_request: None,
            pull_requests: Vec::new(),
            exact_output: None,
        }
    }

    fn record(&mut self, event: Event) {
        match event {
            Event::Claimed { .. } => self.steps.clear(),
            Event::StepStarted { .. } | Event::TurnStarted { .. } => self.output.clear(),
            Event::StepOutput { text, .. } => self.output += &text,
            Event::StepFinished(step) => self.steps.push(step),
            Event::PullRequest { url, .. } => {
                self.pull_request.get_or_insert(url.clone());
                self.pull_requests.push(url);
            }
            Event::Output { text, bytes } => {
                if bytes.is_some() || self.exact_output.is_some() {
                    let exact = self.exact_output.get_or_insert_with(|| self.output.clone().into());
                    exact.extend_from_slice(bytes.as_ref().map_or(text.as_bytes(), |it| &it.0));
                }
                self.output += &text;
            }
            _ => {}
        }
    }

    fn finish(&mut self, outcome: TurnOutcome) {
        if let Some(failure) = turn_failure(&outcome) {
            self.set_failure(failure);
        }
        self.exit_code = Some(outcome.exit_code);
        self.output_base64 = self.exact_output.take().map(|bytes| Binary(bytes.into()));
        if let Some(reply) = outcome.reply {
            self.output = reply;
        }
    }

    fn set_failure(&mut self, failure: Failure) {
        self.error = Some(failure.message);
        self.code = Some(failure.code);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn result_of(events: Vec<Event>, outcome: TurnOutcome) -> Value {
        let session_id = SessionId::generate();
        let sent = Sent { session_id, url: String::new(), state: State::Idle, turn: 1, event: 0 };
        let mut result = TurnResult::new(&sent);
        events.into_iter().for_each(|event| result.record(event));
        result.finish(outcome);
        json!(result)
    }

    #[test]
    fn a_turn_has_an_error_and_a_code_exactly_when_it_failed() {
        for (exit_code, error, code, expected) in [
            (0, None, None, json!([null, null])),
            (3, None, None, json!(["the command exited with status 3", "command_failed"])),
            (
                130,
                None,
                Some(ErrorCode::Interrupted),
                json!(["the turn was interrupted", "interrupted"]),
            ),
            (
                137,
                Some("too big"),
                Some(ErrorCode::OutOfMemory),
                json!(["too big", "out_of_memory"]),
            ),
        ] {
            let error = error.map(str::to_owned);
            let outcome = TurnOutcome { exit_code, error, code, ..Default::default() };
            let result = result_of(Vec::new(), outcome);
            assert_eq!(json!([result["error"], result["code"]]), expected);
        }
    }

    #[test]
    fn the_advice_after_a_failed_start_fits_its_cause() {
        let advice = |code| next_step(&SessionId::generate(), "web", Some(code));
        assert!(advice(ErrorCode::SetupScriptFailed).contains("env update web --setup-script"));
        assert!(advice(ErrorCode::StartScriptFailed).contains("env update web --start-script"));
        assert!(advice(ErrorCode::CheckoutFailed).contains("start a new session"));
        assert!(!advice(ErrorCode::ImageFailed).contains("script"));
    }

    #[test]
    fn output_that_is_not_utf8_is_also_given_exactly() {
        let text = |text: &str| Event::Output { text: text.into(), bytes: None };
        let invalid =
            Event::Output { text: "\u{fffd}".into(), bytes: Some(Binary(vec![0xff].into())) };
        let result = result_of(vec![text("a"), invalid, text("b")], TurnOutcome::default());
        assert_eq!(result["output"], "a\u{fffd}b");
        assert_eq!(result["output_base64"], "Yf9i");
    }
}
