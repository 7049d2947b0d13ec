//! The messages that are waiting for their turns, and what the user has changed about them.
//!
//! A withdrawn message keeps its number, and the counts of turns step over it.

use std::collections::{BTreeMap, BTreeSet};

use berth_protocol::ErrorCode;
use berth_protocol::event::Event;
use berth_protocol::session::AgentSettings;
use serde::{Deserialize, Serialize};

use super::Progress;
use crate::infra::error::{ControlError, Result};

/// What applies to the latest turn that started, and to those after it. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Changes {
    withdrawn: BTreeSet<u32>,
    pub(crate) edited: BTreeSet<u32>,
    /// The turns whose messages have attachments.
    pub(crate) attached: BTreeSet<u32>,
    /// The settings that came with each message.
    pub(crate) settings: BTreeMap<u32, AgentSettings>,
    /// Whether the user has chosen a permission mode that the agent has not been given yet.
    pub(crate) has_new_mode: bool,
    /// Whether a message or a setting differs from what the runner got with its claim or inbox.
    pub(crate) since_claim: bool,
}

impl Changes {
    pub(crate) fn is_withdrawn(&self, turn: u32) -> bool {
        self.withdrawn.contains(&turn)
    }

    /// Takes note of an event that was accepted.
    pub(super) fn record(&mut self, event: &Event) {
        match event {
            Event::Message { turn, settings, attachments, .. } => {
                self.settings.extend(settings.clone().map(|settings| (*turn, settings)));
                self.attached.extend((!attachments.is_empty()).then_some(*turn));
            }
            Event::MessageEdited { turn, .. } => {
                self.edited.insert(*turn);
                self.since_claim = true;
            }
            Event::MessageWithdrawn { turn } => {
                self.withdrawn.insert(*turn);
                self.settings.remove(turn);
                self.since_claim = true;
            }
            Event::SettingsChanged { settings } => {
                self.has_new_mode |= settings.permission_mode.is_some();
                self.since_claim = true;
            }
            Event::Claimed { .. } => self.since_claim = false,
            Event::TurnStarted { turn } => {
                self.withdrawn.retain(|other| other > turn);
                self.attached.retain(|other| other > turn);
                self.edited.retain(|other| other >= turn);
                self.settings.retain(|other, _| other > turn);
                self.has_new_mode = false;
            }
            _ => {}
        }
    }
}

impl Progress {
    /// The turns whose messages are waiting, in order.
    pub(crate) fn queued_turns(&self) -> impl Iterator<Item = u32> {
        (self.turns_started + 1..=self.turns_sent).filter(|turn| self.is_queued(*turn))
    }

    pub(crate) fn is_queued(&self, turn: u32) -> bool {
        (self.turns_started + 1..=self.turns_sent).contains(&turn) && !self.queue.is_withdrawn(turn)
    }

    pub(crate) fn is_running(&self, turn: u32) -> bool {
        self.turns_started == turn && self.turns_finished < turn
    }

    /// Fails unless the user may still edit or withdraw this turn's message.
    pub(super) fn check_queued(&self, turn: u32) -> Result<()> {
        let cause = if turn == 0 || turn > self.turns_sent {
            format!("the session has no turn {turn}")
        } else if self.queue.is_withdrawn(turn) {
            format!("the message of turn {turn} was withdrawn. Send a new one")
        } else if self.is_running(turn) {
            format!("turn {turn} has started. Interrupt it, or send another message")
        } else if !self.is_queued(turn) {
            format!("turn {turn} is over. Send another message")
        } else if self.unattended.contains(&turn) {
            format!("berth wrote the message of turn {turn}. Interrupt the turn when it starts")
        } else {
            return Ok(());
        };
        Err(ControlError::new(
            ErrorCode::MessageNotQueued,
            format!("the message cannot be changed: {cause}"),
        ))
    }

    pub(super) fn skip_withdrawn_turns(&mut self) {
        while self.turns_started == self.turns_finished
            && self.queue.is_withdrawn(self.turns_finished + 1)
        {
            self.turns_started += 1;
            self.turns_finished += 1;
            // A retry counts back from the last turn, so it must count this one too.
            self.turns_never_started += u32::from(self.turns_never_started > 0);
        }
    }
}
