//! What a runner and the server exchange: registration, leases on sessions, and reports.

mod plan;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::plan::{Foreign, Plan};
use crate::egress::EgressRecord;
use crate::event::Event;
use crate::image::{ImageContent, Layer};
use crate::pool::{Isolation, Pool};
use crate::session::AgentSettings;
use crate::usage::ModelUsage;
use crate::{Digest, PoolId, Secret, SessionId};

/// The default for how long a lease lasts after its last renewal.
pub const LEASE_PERIOD: Duration = Duration::from_secs(60);

/// A runner's request to join a pool.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    /// A secret that the runner chooses. A later runner with the same key replaces this one, whose
    /// leases then end.
    pub key: Secret,
    /// The runner's name, as sessions and owners see it.
    pub label: String,
    /// How many sessions the runner can run at once.
    pub capacity: u32,
    /// Must match the pool's isolation.
    pub isolation: Isolation,
    /// Whether the runner is locked to the owner of its first session. Must be true for the
    /// isolation `process`.
    pub locks: bool,
    /// The email address or id of a user to lock the runner to from the start.
    pub account: Option<String>,
}

/// The result of registering a runner.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Registered {
    /// The token for the runner's later requests.
    pub token: Secret,
    pub runner_id: String,
    pub pool_id: PoolId,
    /// The only session that the runner may take, if its work order named one.
    pub session_id: Option<SessionId>,
}

/// The pool that a pool secret or a work order gives access to.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Admission {
    pub pool: Pool,
    pub server_time: jiff::Timestamp,
}

keywords!(
    /// Why a lease has ended.
    LeaseEnd, "a lease's end" {
    /// The session was archived or deleted.
    Closed = "closed",
    /// The server ended the lease, and no other runner has claimed the session.
    Withdrawn = "withdrawn",
    /// The session has been claimed again.
    Taken = "taken",
});

/// A request to open or update the pull request for a session's pushed branch.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Proposal)]
pub struct PullRequestSpec {
    /// The branch to merge into.
    pub base: String,
    /// The description, which goes at the start of the body.
    pub reply: Option<String>,
    /// The default is the session's title.
    pub title: Option<String>,
    /// The index of the repository in the plan.
    #[serde(default)]
    pub repository: usize,
    #[serde(default)]
    pub draft: bool,
    /// Whether the user chose the title. If so, it replaces even a title that a person edited.
    #[serde(default)]
    pub sets_title: bool,
    /// Whether the user chose the base. If so, it replaces the base of an open pull request.
    #[serde(default)]
    pub sets_base: bool,
}

/// A runner's right to run a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub session_id: SessionId,
    /// Increases with each claim of the session. Only the newest lease may write.
    pub epoch: u64,
}

/// A session that a runner has claimed, with everything needed to start it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub lease: Lease,
    /// How long the lease lasts after each renewal.
    pub lease_period_ms: u64,
    pub plan: Plan,
    pub title: String,
    /// The session's page in the console.
    pub url: String,
    /// The files to resume from, if the session has run before.
    pub checkpoint: Option<Checkpoint>,
    /// The messages and exports that are waiting.
    pub inbox: Inbox,
}

/// A session's whole filesystem at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    pub image: ImageContent,
    /// The layer that checkout and setup produced.
    pub snapshot: Option<Layer>,
    /// The layers with the session's changes, lowest first.
    pub layers: Vec<Layer>,
}

impl Checkpoint {
    /// All layers that a sandbox mounts for this checkpoint, lowest first.
    pub fn stack(&self) -> Vec<Layer> {
        self.image.layers.iter().chain(&self.snapshot).chain(&self.layers).copied().collect()
    }
}

/// The response to a runner that needs an image. If several runners need the same missing image,
/// one builds it and the others wait.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "grant", rename_all = "snake_case")]
pub enum ImageGrant {
    /// The image exists.
    Ready { image: ImageContent },
    /// This runner must build the image.
    Build {
        from: Option<ImageContent>,
        recipe: Option<String>,
        /// The outdated image that this build replaces. If the build fails, the runner stores and
        /// uses this image.
        #[serde(default)]
        fallback: Option<ImageContent>,
    },
    /// Another session is building the image. Ask again.
    Wait,
}

/// A runner's request for a session's snapshot.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotQuery {
    /// The image that the runner has mounted.
    pub image: ImageContent,
    /// Asks for a dev container's image in place of the snapshot. This is the digest of what the
    /// repository contributes to that image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devcontainer: Option<Digest>,
    /// A snapshot that the runner found to be out of date for the repositories' latest commits.
    pub outdated: Option<Digest>,
    /// Whether the server should delay its response while another session builds the snapshot.
    pub wait: bool,
}

/// The response to a runner that needs a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "grant", rename_all = "snake_case")]
pub enum SnapshotGrant {
    /// The snapshot exists.
    Ready { snapshot: Snapshot },
    /// This runner must build the snapshot, and store it under `key`.
    Build { key: Digest },
    /// Another session is building the snapshot. Ask again.
    Wait,
}

/// The filesystem after checkout and setup, as one layer above the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    /// The cache key.
    pub key: Digest,
    pub layer: Layer,
    /// A dev container's image, which lies between the environment's image and `layer`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Layer>,
    /// The digest of the environment's cache key files when the snapshot was built.
    pub key_files: Digest,
}

/// Something that a runner reports about its session.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Event(Event),
    Egress(EgressRecord),
    Usage(ModelUsage),
    /// A request to start this turn. The server stores `turn_started` and answers with a
    /// `TurnStart`, unless the message was withdrawn.
    Start {
        turn: u32,
    },
    /// A checkpoint whose layers are uploaded. With `turn`, it has the files at the end of that
    /// turn.
    Checkpoint {
        turn: Option<u32>,
        checkpoint: Box<Checkpoint>,
    },
    /// An uploaded export of the changes, made after the session's last checkpoint.
    Changes(Digest),
}

/// What a turn starts with. Its message can no longer change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TurnStart {
    /// The message's text, if it was edited.
    pub text: Option<String>,
    pub settings: AgentSettings,
}

/// Reports, in the order in which they happened.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReportBatch {
    /// How many reports were sent under this lease before these. The server uses it to ignore a
    /// batch that is sent twice.
    pub offset: u64,
    pub reports: Vec<Report>,
}

/// What the runner has already seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct InboxCursor {
    /// The number of the last event.
    pub event: u64,
    /// Changes when the session's network policy does.
    pub policy_version: u64,
    /// How many times the server has asked the runner to dial the session's link. A runner that has
    /// no tunnel leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_requests: Option<u64>,
}

/// The events that a runner must act on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Inbox {
    /// The user's events, in order.
    pub events: Vec<Event>,
    /// The cursor to send with the next request.
    pub cursor: InboxCursor,
}
