//! What an operator chooses for a runner.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::lease::Registered;
use berth_protocol::{Host, Repository};
use berth_proxy::Upstream;
use berth_sandbox::Engine;
use berth_worker::Hook;
use jiff::Timestamp;

use crate::{BaseDir, HostConfig};

/// What a drain may take beyond its stated parts.
const CLEAN_UP_TIME: Duration = Duration::from_secs(15);

pub(crate) const PUSH_TIME: Duration = Duration::from_secs(30);

pub struct RunnerConfig {
    /// How many sessions it may hold at once.
    pub capacity: usize,
    /// Claude Code's program. When absent, `claude` is looked for in `PATH` as each session
    /// starts.
    pub claude_bin: Option<PathBuf>,
    pub backend: Backend,
    pub timing: Timing,
    /// Absent for the runner of `berth up`.
    pub self_hosted: Option<SelfHosted>,
}

pub enum Backend {
    Sandboxes(Sandboxes),
    /// It needs [`RunnerConfig::self_hosted`].
    Processes(Processes),
}

pub struct Sandboxes {
    pub engine: Engine,
    pub upstream: Arc<Upstream>,
    /// The most bytes that unpacked layers may take, unless more are in use.
    pub cache_limit: u64,
    /// How many sandboxes to keep ready on each recently used snapshot.
    pub warm: usize,
}

pub struct Processes {
    pub base: BaseDir,
    /// This program, which a wrapper runs in turn.
    pub launcher: String,
    pub wrapper: Option<Hook>,
    pub checkout_hook: Option<Hook>,
    /// Whether the checkout hook may leave a tree that is not git's.
    pub skip_git_verify: bool,
    pub host_rewrites: Vec<(Host, String)>,
    /// Hosts, as rewritten, that are reached over SSH.
    pub ssh_hosts: Vec<String>,
    /// Whether git goes through the control plane. The rewrites then do not apply.
    pub git_relay: bool,
    /// Whether an environment's own proxy variables give way to the runner's.
    pub pins_proxy: bool,
}

impl Processes {
    pub(crate) fn clone_url(&self, repository: &Repository) -> String {
        let url = repository.to_string();
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (authority, path) = rest.split_once('/').unwrap_or_default();
        let rewrite =
            self.host_rewrites.iter().find(|(from, _)| from == repository.host()).map(|(_, to)| to);
        let host = rewrite.map_or(repository.host().to_string(), |to| {
            to.split(':').next().unwrap_or_default().into()
        });
        match rewrite {
            _ if self.git_relay => url,
            _ if self.ssh_hosts.contains(&host) => format!("git@{host}:{path}"),
            Some(to) if to.contains(':') => format!("{scheme}://{to}/{path}"),
            _ => format!(
                "{scheme}://{}/{path}",
                authority.replacen(&repository.host().to_string(), &host, 1)
            ),
        }
    }
}

/// What is done about a repository whose settings reach beyond its workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confinement {
    Off,
    Warn,
    Enforce,
}

pub struct SelfHosted {
    pub registered: Registered,
    pub label: String,
    pub post_session: Option<Hook>,
    pub host_config: HostConfig,
    pub trust_workspace: bool,
    pub confinement: Confinement,
    /// When present, commits are by Claude, and are signed with this public key's private one.
    pub commit_key: Option<String>,
    pub push_on_release: bool,
    /// How many commits a new clone has. All when absent.
    pub fetch_depth: Option<u32>,
    /// Where each session's debug log is. That of a session which failed stays.
    pub logs: PathBuf,
    /// Where to save each session's latest token.
    pub debug_token_dir: Option<PathBuf>,
}

/// The default is that of `berth up`.
#[derive(Clone, Debug)]
pub struct Timing {
    /// How long it waits for more after its last session. When absent it stays, and suspends idle
    /// sessions to make room.
    pub drain_grace: Option<Duration>,
    /// How long it waits for its first session.
    pub exit_if_unused: Option<Duration>,
    pub retire_at: Option<Timestamp>,
    /// How long it goes on serving after it is first told to stop.
    pub defer_shutdown: Option<Duration>,
    /// How long a drain waits for turns and background tasks.
    pub drain_wait: Duration,
    pub idle_release: Option<Duration>,
    pub lifetime: Option<Duration>,
    /// How long past its lifetime a session's turn may go on.
    pub lifetime_grace: Duration,
    pub startup: Option<Duration>,
    /// How long an agent has between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
    pub post_session: Duration,
    /// How long a session counts as busy after a background task, for the turn that reads its
    /// result to begin.
    pub follow_up_grace: Duration,
    /// The least time that sessions get to end, once their agents have been told to.
    pub kill_grace: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            drain_grace: None,
            exit_if_unused: None,
            retire_at: None,
            defer_shutdown: None,
            drain_wait: Duration::ZERO,
            idle_release: None,
            lifetime: None,
            lifetime_grace: Duration::from_secs(900),
            startup: None,
            stop_grace: Duration::ZERO,
            post_session: Duration::from_secs(60),
            follow_up_grace: Duration::from_secs(30),
            kill_grace: Duration::from_secs(90),
        }
    }
}

impl Timing {
    /// How long sessions have to be released in an orderly way after a deferred shutdown.
    pub(crate) fn release_grace(&self) -> Duration {
        self.drain_wait.max(crate::release::BACKGROUND_HOLD) + CLEAN_UP_TIME
    }
}

impl RunnerConfig {
    /// The longest that a drain takes.
    pub(crate) fn drain_time(&self) -> Duration {
        let Timing { drain_wait, stop_grace, post_session, kill_grace, .. } = self.timing;
        let push = if self.self_hosted.as_ref().is_some_and(|own| own.push_on_release) {
            PUSH_TIME
        } else {
            Duration::ZERO
        };
        drain_wait + stop_grace + kill_grace.max(post_session + CLEAN_UP_TIME + push)
    }

    /// How long a leaving session tries to upload its files. A post-session hook keeps its share of
    /// a drain.
    pub(crate) fn last_upload_time(&self) -> Duration {
        let has_hook = self.self_hosted.as_ref().is_some_and(|own| own.post_session.is_some());
        Duration::from_secs(if has_hook { 10 } else { 60 })
    }
}
