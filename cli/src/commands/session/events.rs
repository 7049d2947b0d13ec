//! `berth session events`.

use anyhow::Result;
use berth_protocol::Binary;
use berth_protocol::attachment::Attachment;
use berth_protocol::client::Client;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure, SessionId};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::follow::Follower;
use crate::output::{self, Format, join, size};
use crate::prompts;
use crate::view::tool_summary;

/// Prints each event as it arrives, so that a long log needs little memory.
pub(super) async fn print_events(
    client: &Client,
    id: &SessionId,
    follow: bool,
    format: Format,
) -> Result<()> {
    let mut last = None;
    let mut mid_line = false;
    let mut print = |stored: &StoredEvent| {
        output::write(match (format, stored.seq) {
            (Format::Text, _) => event_text(stored, &mut mid_line),
            (Format::Json, _) if follow => format!("{}\n", json!(stored)),
            (Format::Json, 1) => format!("[\n{}", json!(stored)),
            (Format::Json, _) => format!(",\n{}", json!(stored)),
        })
    };
    let mut events = std::pin::pin!(client.events(id, 0, false).await?);
    let read = loop {
        match events.try_next().await {
            Ok(Some(stored)) => {
                print(&stored)?;
                last = Some((stored.seq, stored.state));
            }
            end => break end,
        }
    };
    // The list is closed even after an error, so that the error's JSON is a value of its own.
    if !follow && format == Format::Json {
        output::write(if last.is_some() { "\n]\n" } else { "[]\n" })?;
    }
    read?;
    let (after, mut state) = last.unwrap_or((0, State::Queued));
    let mut follower = Follower::new(client, id, after);
    while follow && !state.has_ended() {
        let stored = follower.next().await?;
        print(&stored)?;
        state = stored.state;
    }
    Ok(())
}

/// What came with a message's text, as words to put after it.
pub(super) fn describe_input(stdin: Option<&Binary>, attachments: &[Attachment]) -> String {
    let piped = stdin.map(|stdin| format!("{} on stdin", size(stdin.0.len() as u64)));
    let parts: Vec<_> = attachments.iter().map(|file| file.name.clone()).chain(piped).collect();
    if parts.is_empty() { String::new() } else { format!(" (with {})", parts.join(", ")) }
}

/// Formats output exactly as it was written, and any other event as one line with its time.
fn event_text(stored: &StoredEvent, mid_line: &mut bool) -> String {
    let detail = match &stored.event {
        Event::Output { text, .. } | Event::StepOutput { text, .. } => {
            *mid_line = !text.ends_with('\n');
            return text.clone();
        }
        Event::Agent { .. } | Event::StepProgress { .. } | Event::Unknown => return String::new(),
        Event::Message { text, origin: Some(origin), .. } => {
            format!("({}) {text}\n{}", origin.source, origin.text.as_deref().unwrap_or_default())
        }
        Event::Message { text, stdin, attachments, .. } => {
            format!("{text}{}", describe_input(stdin.as_ref(), attachments))
        }
        Event::ToolResult { text, .. } | Event::Thinking { text } | Event::GitOutput { text } => {
            text.clone()
        }
        Event::Waiting { reason } | Event::Requeued { reason } | Event::Suspended { reason } => {
            reason.clone()
        }
        Event::Yield { reason } | Event::Stopping { reason, .. } => reason.clone(),
        Event::Interrupt { turn: Some(turn) } => turn.to_string(),
        Event::BackgroundJobs { running } => if *running { "running" } else { "ended" }.into(),
        Event::Failed(Failure { message, .. })
        | Event::Notice { message }
        | Event::LimitReached(Failure { message, .. })
        | Event::AutoFix { message, .. }
        | Event::CheckpointFailed(Failure { message, .. })
        | Event::EgressDenied { message, .. } => message.clone(),
        Event::Claimed { runner, .. } => format!("by the runner {runner}"),
        Event::StepStarted { name } => name.to_string(),
        Event::StepFinished(step) => {
            format!("{} {} in {}", step.name, step.status, output::duration(step.ms))
        }
        Event::TurnStarted { turn } | Event::MessageWithdrawn { turn } => turn.to_string(),
        Event::MessageEdited { turn, text } => format!("{turn}: {text}"),
        Event::SettingsChanged { settings } => {
            join(settings.model.iter().chain(&settings.permission_mode), ", ")
        }
        Event::ModeChanged { permission_mode } => permission_mode.clone(),
        Event::TurnLost { turn, reason, .. } => format!("{turn}: {reason}"),
        Event::Checkpointed { bytes, ms } => {
            format!("{} in {}", size(*bytes), output::duration(*ms))
        }
        Event::Forked { from, turn, .. } => {
            format!("from {from} {}", turn.map_or(String::new(), |turn| format!("at turn {turn}")))
        }
        Event::PullRequest { url, .. } => url.clone(),
        Event::RepositoryAdded { repository, directory } => format!("{repository} in {directory}"),
        Event::FilesChanged { paths } => paths.join(", "),
        Event::Exported { error, .. } => error.clone().unwrap_or_default(),
        Event::TurnFinished(end) => {
            format!(
                "{} with status {} {}",
                end.turn,
                end.exit_code,
                end.error.as_deref().unwrap_or_default()
            )
        }
        Event::ToolUse { tool, input, .. } => format!("{tool} {}", tool_summary(input)),
        Event::ConnectorCall(call) => {
            let error = call.error.as_ref().map(|error| &error.message);
            format!("{} {}", call.title(), join(error.or(call.arguments.as_ref()), ""))
        }
        Event::Prompt(prompt) => prompts::describe(prompt),
        Event::Answer(answer) => {
            format!(
                "{} {}",
                if answer.allow { "allow" } else { "deny" },
                join(answer.answers.values(), "; ")
            )
        }
        _ => String::new(),
    };
    let kind = json!(stored.event)["type"].as_str().unwrap_or_default().to_owned();
    let code = failure_code(&stored.event).map(|code| format!(" [{code}]")).unwrap_or_default();
    let line = format!("[{:.0}] {kind}{code} {detail}", stored.time);
    format!("{}{}\n", if std::mem::take(mid_line) { "\n" } else { "" }, line.trim_end())
}

fn failure_code(event: &Event) -> Option<ErrorCode> {
    match event {
        Event::Failed(failure)
        | Event::LimitReached(failure)
        | Event::CheckpointFailed(failure) => Some(failure.code),
        Event::ConnectorCall(call) => call.error.as_ref().map(|error| error.code),
        Event::TurnLost { code, .. } | Event::EgressDenied { code, .. } => Some(*code),
        Event::Stopping { code, .. } | Event::Exported { code, .. } => *code,
        Event::TurnFinished(outcome) => outcome.code,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failures_line_has_its_code() {
        let text = |event| {
            let stored = StoredEvent {
                seq: 1,
                time: jiff::Timestamp::UNIX_EPOCH,
                state: State::Failed,
                event,
            };
            event_text(&stored, &mut false)
        };
        assert_eq!(
            text(Event::Failed(failure!(ImageFailed, "no image"))),
            "[1970-01-01T00:00:00Z] failed [image_failed] no image\n"
        );
        assert_eq!(text(Event::Archived), "[1970-01-01T00:00:00Z] archived\n");
    }
}
