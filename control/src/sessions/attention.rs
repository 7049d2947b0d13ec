//! Decides what a session needs from its owner.

use berth_protocol::ErrorCode;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::overview::Attention;
use berth_protocol::session::State;

use super::Progress;

/// What an event does to the result that the owner has yet to see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum News {
    Result(Attention),
    /// The owner has moved on from it.
    Cleared,
}

impl News {
    pub(super) fn of(event: &Event) -> Option<Self> {
        Some(match event {
            Event::TurnFinished(TurnOutcome { exit_code: 0, .. }) => {
                Self::Result(Attention::Finished)
            }
            Event::TurnFinished(TurnOutcome { code, .. }) => Self::ended(code.unwrap_or_default()),
            Event::TurnLost { code, .. } => Self::ended(*code),
            Event::Failed(failure) => Self::ended(failure.code),
            Event::Message { .. } | Event::Retried => Self::Cleared,
            _ => return None,
        })
    }

    /// What the owner ended themselves is no news to them.
    fn ended(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Interrupted | ErrorCode::InterruptedBeforeStart => Self::Cleared,
            _ => Self::Result(Attention::Failed),
        }
    }
}

/// What a session needs, given the result that is `unseen`, if there is one.
pub(super) fn attention(progress: &Progress, unseen: Option<Attention>) -> Attention {
    match progress.state {
        State::NeedsInput => Attention::NeedsInput,
        _ if progress.has_failed() => Attention::Failed,
        _ if progress.has_open_turn() => Attention::Working,
        // A server that a turn left running must not hide that the turn has finished.
        State::Running => unseen.unwrap_or(Attention::Working),
        // A session that has only woken to show its diff is not working.
        _ => unseen.unwrap_or(Attention::None),
    }
}
