//! A session's plan: everything that is decided when the session is created.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::account::GitIdentity;
use crate::agent::{AgentInstall, CustomAgent};
use crate::environment::{AgentKind, EnvironmentSpec};
use crate::forge::Forges;
use crate::image::ImageBuild;
use crate::profile::SessionProfiles;
use crate::session::{PullRequestOptions, Upload};
use crate::usage::Budget;
use crate::{Repository, RoutineId, SessionId};

/// What a session runs. It is fixed when the session is created. Only the network policy follows
/// later edits to the environment. The model, the permission mode and added repositories follow the
/// session's events.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub environment: EnvironmentSpec,
    /// The session's own variables. They are already merged into `environment`. A retry merges
    /// them into the environment's current settings.
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub variables: crate::variables::Variables,
    pub agent: AgentKind,
    /// The agent's definition, if an owner added it.
    pub custom_agent: Option<CustomAgent>,
    /// If present, the session only installs its agent.
    pub agent_install: Option<AgentInstall>,
    /// The owner's profile and the team's. The server fills this in at each claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profiles: Option<SessionProfiles>,
    pub repositories: Vec<Repository>,
    /// How many of them, at the end, were added after the session was created.
    #[serde(default)]
    pub added_repositories: usize,
    /// The branch, tag or commit of the first repository to start from.
    pub git_ref: Option<String>,
    /// The branch that the session works on.
    pub branch: String,
    /// The email address of the session's owner.
    pub author_email: String,
    pub git_identity: Option<GitIdentity>,
    /// Whose model API the session uses. A session from release 0.1.0 has none, and uses the first
    /// that suits its agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<crate::model::Provider>,
    pub model: Option<String>,
    pub permission_mode: Option<String>,
    pub allowed_tools: Vec<String>,
    /// The connectors that were chosen for the session itself. The environment may name more.
    #[serde(default)]
    pub connectors: Vec<String>,
    /// If present, the session only builds the environment's image.
    pub image_build: Option<ImageBuild>,
    /// Whether the session only builds or checks a snapshot.
    #[serde(default)]
    pub prebuild: bool,
    pub upload: Option<Upload>,
    /// Whether the branch is pushed after each turn, and a pull request opened.
    #[serde(default)]
    pub opens_pull_request: bool,
    #[serde(default)]
    pub pull_request_options: PullRequestOptions,
    /// The URL of the pull request that the session continues.
    pub pull_request: Option<String>,
    /// For a fork, the session in which its conversation began.
    pub conversation: Option<SessionId>,
    pub client_platform: Option<String>,
    pub correlation_id: Option<String>,
    /// The routine that started the session.
    pub routine: Option<RoutineId>,
    /// The limits on cost and time. The session's owner can change them later.
    #[serde(default)]
    pub budget: Budget,
    /// Present if the session's code is a pull request from a fork. The session then gets no
    /// credentials and no write access.
    pub foreign: Option<Foreign>,
    /// The kinds of the owner's git hosts. It is filled in each time that a runner claims the
    /// session.
    #[serde(default, skip_serializing_if = "Forges::is_empty")]
    pub forges: Forges,
}

/// Marks a session whose code is a pull request from a fork.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Foreign {
    /// Whether reading the repository needs a token.
    pub private: bool,
}

impl Plan {
    /// Whether the session only builds an image or a snapshot, or installs an agent.
    pub fn only_builds(&self) -> bool {
        self.image_build.is_some() || self.prebuild || self.agent_install.is_some()
    }

    /// The author of the session's commits.
    pub fn author(&self) -> GitIdentity {
        self.git_identity.clone().unwrap_or_else(|| GitIdentity {
            name: self.author_email.split('@').next().unwrap_or_default().into(),
            email: self.author_email.clone(),
        })
    }

    /// The directories of the checkouts. The agent starts in the first, unless that was added later.
    pub fn directories(&self) -> Vec<String> {
        let uploaded = self.upload.iter().map(|upload| format!("/workspace/local/{}", upload.name));
        uploaded.chain(self.repositories.iter().map(Repository::directory)).collect()
    }

    /// Whether the session starts from the dev container of its first checkout.
    pub fn uses_devcontainer(&self) -> bool {
        self.environment.devcontainer.is_some()
            && self.directories().len() > self.added_repositories
    }

    /// Whether the code is an upload or the head of a pull request. A snapshot that is built from
    /// such code is never used for another session.
    pub fn is_unvetted(&self) -> bool {
        self.upload.is_some() || self.pull_request.is_some() || self.starts_at_pull_request()
    }

    fn starts_at_pull_request(&self) -> bool {
        let name = self.git_ref.as_deref().unwrap_or_default().trim_start_matches("refs/");
        ["pull/", "merge-requests/"].iter().any(|start| name.starts_with(start))
    }

    /// The names of the connectors that the session may use. Code from a fork gets none.
    ///
    /// A trigger knows whether a pull request comes from a fork. A ref that a user typed may, so it
    /// gets only the connectors that the user chose with it.
    pub fn usable_connectors(&self) -> Vec<String> {
        if self.foreign.is_some() || self.prebuild || self.image_build.is_some() {
            return Vec::new();
        }
        let mut names = self.connectors.clone();
        if self.routine.is_some() || !self.starts_at_pull_request() {
            names.extend(self.environment.connectors.iter().cloned());
        }
        names.sort();
        names.dedup();
        names
    }
}
