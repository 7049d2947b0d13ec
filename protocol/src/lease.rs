//! What a runner and the control plane exchange while the runner holds a session.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::egress::EgressRecord;
use crate::environment::{AgentKind, EnvironmentSpec};
use crate::event::Event;
use crate::image::{ImageBuild, ImageContent, Layer};
use crate::{Digest, Repository, SessionId};

/// How long a lease lasts after its last renewal.
pub const LEASE_PERIOD: Duration = Duration::from_secs(60);

/// The longest that the control plane holds a long poll.
pub const POLL_PERIOD: Duration = Duration::from_secs(10);

/// Each claim of a session has a higher epoch than the last, and only the newest may write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub session_id: SessionId,
    pub epoch: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub lease: Lease,
    pub plan: Plan,
}

/// What a session runs. It is fixed when the session is created; only the network policy follows later edits.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub environment: EnvironmentSpec,
    pub agent: AgentKind,
    pub repositories: Vec<Repository>,
    pub git_ref: Option<String>,
    pub branch: String,
    pub author_email: String,
    pub model: Option<String>,
    pub permission_mode: Option<String>,
    pub allowed_tools: Vec<String>,
    /// When present, the session only builds the environment's image.
    pub image_build: Option<ImageBuild>,
}

/// The answer to a runner that needs something cached. Of all who ask at once, one is told to build.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "grant", rename_all = "snake_case")]
pub enum ImageGrant {
    Ready { image: ImageContent },
    Build { from: Option<ImageContent>, recipe: Option<String> },
    Wait,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotQuery {
    /// The image that the runner has mounted.
    pub image: ImageContent,
    /// A snapshot that turned out not to fit the repositories' tips.
    pub outdated: Option<Digest>,
    /// Whether to hold the request while another session builds.
    pub wait: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "grant", rename_all = "snake_case")]
pub enum SnapshotGrant {
    Ready { snapshot: Snapshot },
    Build { key: Digest },
    Wait,
}

/// The filesystem after checkout and setup, as one layer above the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub key: Digest,
    pub layer: Layer,
    /// The digest of the environment's cache key files when it was built.
    pub key_files: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Event(Event),
    Egress(EgressRecord),
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReportBatch {
    /// How many reports this lease sent before these. It makes a repeated batch harmless.
    pub offset: u64,
    pub reports: Vec<Report>,
}

/// What the runner has already seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct InboxCursor {
    pub event: u64,
    pub policy_version: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Inbox {
    /// Messages, interrupts and answers, in order.
    pub events: Vec<Event>,
    pub cursor: InboxCursor,
}
