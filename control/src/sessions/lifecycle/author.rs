//! Who may add each event to a session's log.

use berth_protocol::event::Event;

/// Who may add an event to a log.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// A user, or the server on a user's behalf. The runner acts on these events.
    User,
    Control,
    Runner,
}

/// Returns who may add this event to a log. A runner may also end a session that it has leased.
pub(crate) fn author(event: &Event) -> Author {
    match event {
        Event::Message { .. }
        | Event::MessageEdited { .. }
        | Event::MessageWithdrawn { .. }
        | Event::Interrupt { .. }
        | Event::Answer(_)
        | Event::Suspend
        | Event::Yield { .. }
        | Event::Stopping { .. }
        | Event::Export { .. } => Author::User,
        Event::Waiting { .. }
        | Event::Woken { .. }
        | Event::Claimed { .. }
        | Event::Requeued { .. }
        | Event::Forked { .. }
        | Event::SettingsChanged { .. }
        | Event::Unarchived
        | Event::Retried
        | Event::LimitReached(_)
        | Event::AutoFix { .. }
        | Event::ConnectorCall(_)
        | Event::Unknown => Author::Control,
        Event::TurnLost { .. }
        | Event::Suspended { .. }
        | Event::Failed(_)
        | Event::Archived
        | Event::StepStarted { .. }
        | Event::StepProgress { .. }
        | Event::StepOutput { .. }
        | Event::StepFinished(_)
        | Event::FailedSetupKept
        | Event::Ready
        | Event::FilesChanged { .. }
        | Event::TurnStarted { .. }
        | Event::Output { .. }
        | Event::Thinking { .. }
        | Event::ModeChanged { .. }
        | Event::ToolUse { .. }
        | Event::ToolResult { .. }
        | Event::Prompt(_)
        | Event::PromptWithdrawn { .. }
        | Event::Checkpointing
        | Event::Checkpointed { .. }
        | Event::CheckpointFailed(_)
        | Event::TurnFinished(_)
        | Event::GitOutput { .. }
        | Event::RepositoryAdded { .. }
        | Event::PullRequest { .. }
        | Event::Exported { .. }
        | Event::BackgroundStarted
        | Event::BackgroundFinished
        | Event::BackgroundJobs { .. }
        | Event::EgressDenied { .. }
        | Event::Notice { .. }
        | Event::Agent { .. } => Author::Runner,
    }
}
