//! What an operator chooses for a runner.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use crate::SelfHosted;
use crate::backend::AnyBackend;
use crate::self_hosted::post_session::PUSH_TIMEOUT;

/// What a drain may take beyond its configured parts.
const CLEAN_UP_TIME: Duration = Duration::from_secs(15);

/// How long a runner that is releasing its sessions waits for one's background tasks.
pub(crate) const BACKGROUND_GRACE: Duration = Duration::from_secs(60);

/// The settings of a [`Runner`](crate::Runner).
pub struct RunnerConfig {
    /// How many sessions it may run at once.
    pub capacity: usize,
    /// Claude Code's program. If absent, each session looks for `claude` in `PATH` as it starts.
    pub claude_bin: Option<PathBuf>,
    /// Where sessions' commands run.
    pub backend: AnyBackend,
    /// The runner's timeouts.
    pub timing: Timing,
    /// Absent for the runner of `berth up`.
    pub self_hosted: Option<SelfHosted>,
}

/// A runner's timeouts. The defaults are those of `berth up`.
#[derive(Clone, Debug)]
pub struct Timing {
    /// How long the runner waits for more work after its last session. If absent it never exits,
    /// and suspends idle sessions to make room.
    pub drain_grace: Option<Duration>,
    /// How long the runner waits for its first session.
    pub exit_if_unused: Option<Duration>,
    /// When the runner stops claiming sessions, and releases those that it has.
    pub retire_at: Option<Timestamp>,
    /// How long the runner keeps serving its sessions after the first signal to stop.
    pub defer_shutdown: Option<Duration>,
    /// How long a drain waits for turns and background tasks.
    pub drain_wait: Duration,
    /// How long a session may wait for its user, even at a prompt.
    pub idle_release: Option<Duration>,
    /// How long a session may stay on the runner.
    pub lifetime: Option<Duration>,
    /// How long a running turn may continue after `lifetime`.
    pub lifetime_grace: Duration,
    /// How long an agent has to become ready.
    pub startup: Option<Duration>,
    /// How long an agent has between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
    /// How long the post-session hook may run.
    pub post_session: Duration,
    /// How long a session counts as busy after a background task ends, so that the agent can begin
    /// to read the result.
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
    /// How long sessions have to finish their turns after a deferred shutdown.
    pub(crate) fn release_grace(&self) -> Duration {
        self.drain_wait.max(BACKGROUND_GRACE) + CLEAN_UP_TIME
    }
}

impl RunnerConfig {
    /// The longest that a drain takes.
    pub(crate) fn drain_timeout(&self) -> Duration {
        let Timing { drain_wait, stop_grace, post_session, kill_grace, .. } = self.timing;
        let pushes = self.self_hosted.as_ref().is_some_and(|runner| runner.push_on_release);
        let push = if pushes { PUSH_TIMEOUT } else { Duration::ZERO };
        drain_wait + stop_grace + kill_grace.max(post_session + CLEAN_UP_TIME + push)
    }

    /// How long a stopping session tries to upload its files. It is shorter if a post-session hook
    /// needs the rest of a drain.
    pub(crate) fn final_upload_timeout(&self) -> Duration {
        let has_hook =
            self.self_hosted.as_ref().is_some_and(|runner| runner.post_session.is_some());
        Duration::from_secs(if has_hook { 10 } else { 60 })
    }
}
