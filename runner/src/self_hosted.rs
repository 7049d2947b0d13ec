//! What `berth self-hosted-runner` adds to a session, on any back end: a token, signed commits, the
//! operator's Claude Code configuration, and a hook at the end.

mod host_config;
pub(crate) mod identity;
pub(crate) mod post_session;
pub(crate) mod settings_guard;
pub(crate) mod signer;

use std::path::PathBuf;
use std::time::Duration;

use berth_protocol::lease::Registered;
use berth_worker::Hook;

pub use self::host_config::HostConfig;

/// How long a hook that has timed out has between SIGTERM and SIGKILL.
pub(crate) const HOOK_KILL_GRACE: Duration = Duration::from_secs(2);

/// The settings of a self-hosted runner.
pub struct SelfHosted {
    /// The server's answer to the runner's registration.
    pub registered: Registered,
    /// The runner's name in its metrics.
    pub label: String,
    /// The operator's program that runs after each session.
    pub post_session: Option<Hook>,
    /// The operator's Claude Code configuration.
    pub host_config: HostConfig,
    /// Whether Claude Code applies the permissions in a repository's settings.
    pub trust_workspace: bool,
    /// What to do if those settings reach beyond the workspace.
    pub confinement: Confinement,
    /// The server's public key. If present, commits are by Claude, and the server signs them.
    pub commit_key: Option<String>,
    /// Whether a session's commits are pushed when the runner releases it.
    pub push_on_release: bool,
    /// How many commits a new clone has. All, if absent.
    pub fetch_depth: Option<u32>,
    /// The directory for sessions' debug logs. Only a failed session's log is kept.
    pub logs: PathBuf,
    /// Where to save each session's latest token.
    pub debug_token_dir: Option<PathBuf>,
}

/// What to do about a repository whose Claude Code settings reach beyond its workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confinement {
    /// Do not check.
    Off,
    /// Add a notice to the session.
    Warn,
    /// Fail the session.
    Enforce,
}
