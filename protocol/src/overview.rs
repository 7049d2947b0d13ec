//! A user's sessions, grouped by what they need from that user.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::session::State;
use crate::{Repository, RoutineId, SessionId};

keywords!(
    /// What a session needs from its owner.
    Attention, "a group of sessions" {
    /// The agent is waiting for an answer.
    NeedsInput = "needs_input",
    /// The session has failed, or its latest turn has and the owner has not seen that.
    Failed = "failed",
    /// A turn has finished, and the owner has not seen that.
    Finished = "finished",
    Working = "working",
    None = "none",
});

/// The caller's sessions, apart from archived ones and builds.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// Changes whenever `groups` does.
    pub version: String,
    /// The groups that have a session, the most urgent first.
    pub groups: Vec<SessionGroup>,
}

/// The sessions that need the same thing.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionGroup {
    pub attention: Attention,
    /// How many sessions the group has, including those that are not listed.
    pub total: u64,
    /// The sessions that changed last, the latest first.
    pub sessions: Vec<SessionSummary>,
}

/// A session in an overview.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionSummary {
    pub session_id: SessionId,
    pub title: String,
    pub state: State,
    pub repositories: Vec<Repository>,
    /// The environment's name.
    pub environment: String,
    /// The routine that started the session.
    pub routine_id: Option<RoutineId>,
    pub pull_request: Option<String>,
    /// Whether a turn has ended since the owner last looked.
    pub unseen: bool,
    /// When the session last began or ended a turn, or needed something else.
    pub changed_at: Timestamp,
}

/// Which sessions' results the caller has seen.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Seen {
    /// The default is all of the caller's sessions.
    pub session_id: Option<SessionId>,
    /// The latest `changed_at` that the caller has seen. Later results stay unseen.
    pub through: Option<Timestamp>,
}
