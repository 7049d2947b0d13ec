//! What a runner and the control plane exchange while the runner holds a session.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::account::GitIdentity;
use crate::egress::EgressRecord;
use crate::environment::{AgentKind, EnvironmentSpec};
use crate::event::Event;
use crate::image::{ImageBuild, ImageContent, Layer};
use crate::pool::{Isolation, Pool};
use crate::session::{PullRequestOptions, Upload};
use crate::usage::{Budget, ModelUsage};
use crate::{Digest, PoolId, Repository, RoutineId, Secret, SessionId};

/// How long a lease lasts after its last renewal, unless the operator chooses otherwise.
pub const LEASE_PERIOD: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    /// A secret of the runner's own. A later runner with the same one takes its place, and its
    /// leases end.
    pub key: Secret,
    /// What sessions and owners know it by.
    pub label: String,
    pub capacity: u32,
    /// It must be the pool's.
    pub isolation: Isolation,
    /// Whether its first session locks it to that session's owner. A `process` runner must lock.
    pub locks: bool,
    /// The address or id of a user to lock it to from the start.
    pub account: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Registered {
    pub token: Secret,
    pub runner_id: String,
    pub pool_id: PoolId,
    /// The only session that it may take, if its work order was for one.
    pub session_id: Option<SessionId>,
}

/// What a pool's secret or a work order opens.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Admission {
    pub pool: Pool,
    pub server_time: jiff::Timestamp,
}

keywords!(
    /// Why a lease is no longer its runner's.
    LeaseEnd, "a lease's end" {
    /// The session was archived or deleted.
    Closed = "closed",
    Withdrawn = "withdrawn",
    /// The session has been claimed again.
    Taken = "taken",
});

/// A pull request to open or to update for a session's branch, which is pushed.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Proposal {
    /// The branch to propose the session's for.
    pub base: String,
    /// The description, which begins the body.
    pub reply: Option<String>,
    /// The session's own when absent.
    pub title: Option<String>,
    /// The position of its repository in the plan.
    #[serde(default)]
    pub repository: usize,
    #[serde(default)]
    pub draft: bool,
    /// Whether the user has named the title, so that it replaces even one that a person wrote.
    #[serde(default)]
    pub sets_title: bool,
    /// The same, for the base.
    #[serde(default)]
    pub sets_base: bool,
}

/// Each claim of a session has a higher epoch than the last, and only the newest may write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub session_id: SessionId,
    pub epoch: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub lease: Lease,
    pub lease_period_ms: u64,
    pub plan: Plan,
    pub title: String,
    pub url: String,
    /// What to start from, if the session has run before.
    pub checkpoint: Option<Checkpoint>,
    /// The messages and exports that are waiting.
    pub inbox: Inbox,
}

/// A session's whole filesystem at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    pub image: ImageContent,
    pub snapshot: Option<Layer>,
    /// What the session changed, the lowest first.
    pub layers: Vec<Layer>,
}

impl Checkpoint {
    /// All that a sandbox mounts for it, the lowest first.
    pub fn stack(&self) -> Vec<Layer> {
        self.image.layers.iter().chain(&self.snapshot).chain(&self.layers).copied().collect()
    }
}

/// What a session runs. It is fixed when the session is created; only the network policy follows
/// later edits.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub environment: EnvironmentSpec,
    /// The session's own variables. `environment` has them too, and a retry adds them to the
    /// current settings.
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub variables: crate::variables::Variables,
    pub agent: AgentKind,
    pub repositories: Vec<Repository>,
    pub git_ref: Option<String>,
    pub branch: String,
    /// The owner's address.
    pub author_email: String,
    pub git_identity: Option<GitIdentity>,
    pub model: Option<String>,
    pub permission_mode: Option<String>,
    pub allowed_tools: Vec<String>,
    /// When present, the session only builds the environment's image.
    pub image_build: Option<ImageBuild>,
    /// Whether the session only builds or checks a snapshot.
    #[serde(default)]
    pub prebuild: bool,
    pub upload: Option<Upload>,
    #[serde(default)]
    pub opens_pull_request: bool,
    #[serde(default)]
    pub pull_request_options: PullRequestOptions,
    /// The pull request that the session continues.
    pub pull_request: Option<String>,
    /// For a fork, the session in which its conversation began.
    pub conversation: Option<SessionId>,
    pub client_platform: Option<String>,
    pub correlation_id: Option<String>,
    /// The routine that it is a run of.
    pub routine: Option<RoutineId>,
    /// Its owner can change this later.
    #[serde(default)]
    pub budget: Budget,
    /// Present if its code is a pull request from a fork. It then gets no credentials, and can
    /// write nothing.
    pub foreign: Option<Foreign>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Foreign {
    /// Whether the repository cannot be read without a token.
    pub private: bool,
}

impl Plan {
    /// Who its commits are by.
    pub fn author(&self) -> GitIdentity {
        let (email, name) =
            (self.author_email.clone(), self.author_email.split('@').next().unwrap_or_default());
        self.git_identity.clone().unwrap_or(GitIdentity { name: name.into(), email })
    }

    /// Where its repositories are checked out. The agent starts in the first.
    pub fn directories(&self) -> Vec<String> {
        let uploaded = self.upload.iter().map(|upload| format!("/workspace/local/{}", upload.name));
        uploaded.chain(self.repositories.iter().map(Repository::directory)).collect()
    }

    /// Whether its code is an upload or a pull request's head. A snapshot built from such code
    /// serves no other session.
    pub fn is_unvetted(&self) -> bool {
        let proposes = |name: &str| {
            ["pull/", "merge-requests/"]
                .iter()
                .any(|start| name.trim_start_matches("refs/").starts_with(start))
        };
        self.upload.is_some()
            || self.pull_request.is_some()
            || self.git_ref.as_deref().is_some_and(proposes)
    }
}

/// The answer to a runner that needs something cached. Of all who ask at once, one is told to
/// build.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "grant", rename_all = "snake_case")]
pub enum ImageGrant {
    Ready {
        image: ImageContent,
    },
    Build {
        from: Option<ImageContent>,
        recipe: Option<String>,
        /// The outdated image that this build replaces. If the build fails, the runner stores and
        /// uses this one.
        #[serde(default)]
        fallback: Option<ImageContent>,
    },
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
    Usage(ModelUsage),
    /// Its layers are uploaded. With a turn, it is the filesystem at that turn's end.
    Checkpoint {
        turn: Option<u32>,
        checkpoint: Box<Checkpoint>,
    },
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

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Inbox {
    /// The user's events, in order.
    pub events: Vec<Event>,
    pub cursor: InboxCursor,
}
