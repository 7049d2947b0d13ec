//! One session on this runner, from its claim to its end.

pub(crate) mod attachments;
pub(crate) mod checkpoint;
pub(crate) mod export;
mod failed_setup;
mod lease;
pub(crate) mod reporter;
mod start;
pub(crate) mod steps;
pub(crate) mod stop;
mod transfer;
mod tunnel;
pub(crate) mod visits;

use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use berth_protocol::client::{Client, ClientError};
use berth_protocol::event::Event;
use berth_protocol::lease::{Assignment, Lease, LeaseEnd, Plan};
use berth_protocol::session::PullRequestOptions;
use berth_protocol::{ErrorKind, SessionId, error_chain};
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use self::lease::LeaseHandle;
use self::reporter::Reporter;
use self::start::Purpose;
use self::stop::{StopReason, Stopped};
use self::visits::Visitors;
use crate::backend::Allocation;
use crate::machine::Machine;
use crate::script::Script;
use crate::self_hosted::identity::Identity;
use crate::self_hosted::post_session;
use crate::status::Tracker;
use crate::{Runner, SelfHosted};

/// How long to wait for the server to say why a lease ended.
const LEASE_END_TIMEOUT: Duration = Duration::from_secs(5);

/// The user's events for a session, in the order that the runner should act on them.
pub(crate) type Inbox = mpsc::UnboundedReceiver<Event>;

/// What every part of a session's code needs.
#[derive(Clone, Copy)]
pub(crate) struct Session<'a> {
    pub(crate) runner: &'a Runner,
    pub(crate) plan: &'a Plan,
    pub(crate) title: &'a str,
    pub(crate) url: &'a str,
    pub(crate) lease_handle: &'a LeaseHandle,
    pub(crate) reporter: &'a Reporter,
    pub(crate) tracker: &'a Tracker<'a>,
    pub(crate) identity: &'a Identity,
    pub(crate) visitors: &'a Visitors,
    /// The parent of the spans of its steps and turns, and the span of tasks that outlive those.
    pub(crate) span: &'a Span,
    /// The plan's, until the owner chooses others with `berth session pr`.
    pull_request_options: &'a Mutex<PullRequestOptions>,
    /// Kept here so that it can be stopped even if the session's future is dropped.
    pub(crate) machine: &'a OnceLock<Machine>,
}

/// Runs a session that the runner has claimed. `claimed_at` is when the claim was sent.
pub(crate) async fn run(runner: Arc<Runner>, assignment: Assignment, claimed_at: Instant) {
    let Lease { session_id, epoch } = &assignment.lease;
    // At this level, a warning has its span even if the log shows no info lines.
    let span = tracing::error_span!("session", id = %session_id, epoch);
    run_in_span(&runner, assignment, claimed_at).instrument(span).await
}

/// The lease is renewed until the session has been torn down. If the lease ends first, the
/// session's work is dropped and its network is closed.
async fn run_in_span(runner: &Runner, assignment: Assignment, claimed_at: Instant) {
    let Assignment { lease, lease_period_ms, plan, title, url, checkpoint, inbox: waiting } =
        assignment;
    let tracker = runner.status.track(&lease, &plan);
    let period = Duration::from_millis(lease_period_ms);
    let lease_handle = LeaseHandle::new(runner.client.clone(), lease, period, claimed_at);
    let (reporter, outbox) = reporter::channel();
    let (to_inbox, inbox) = mpsc::unbounded_channel();
    let (purpose, visitors) = (Purpose::of(&waiting.events), Visitors::new(&waiting.events));
    for event in waiting.events {
        let _ = to_inbox.send(event);
    }
    let allocation = runner.config.backend.0.clone().allocate().await;
    let (identity, machine) = Default::default();
    let session = Session {
        runner,
        plan: &plan,
        title: &title,
        url: &url,
        lease_handle: &lease_handle,
        reporter: &reporter,
        tracker: &tracker,
        identity: &identity,
        visitors: &visitors,
        span: &Span::current(),
        pull_request_options: &Mutex::new(plan.pull_request_options.clone()),
        machine: &machine,
    };

    let lease_ended = async {
        let error = tokio::select! {
            error = lease_handle.keep_alive(&runner.status, waiting.cursor, to_inbox) => error,
            error = outbox.deliver(&runner.client, &lease_handle.lease) => error,
        };
        lease_handle.close_network();
        error
    };
    let mut lease_ended = pin!(lease_ended.fuse());
    let running = start::run(&session, &*allocation, checkpoint, purpose, inbox);
    let outcome = tokio::select! {
        stopped = running => Ok(stopped),
        error = &mut lease_ended => Err(error),
    };
    let stopped = match outcome {
        Ok(stopped) => stopped,
        Err(error) => Some(StopReason::LeaseLost(session.explain_lost_lease(error).await).into()),
    };
    let last_event = match &stopped {
        // The session only built an image or a snapshot.
        None => Event::Archived,
        Some(Stopped { reason, .. }) => tokio::select! {
            event = session.tear_down(&*allocation, reason) => event,
            never = (&mut lease_ended).then(|_| std::future::pending()) => never,
        },
    };
    if !lease_ended.is_terminated() {
        tokio::select! {
            () = reporter.store(last_event) => {}
            _ = lease_ended => {}
        }
    }
}

impl<'a> Session<'a> {
    pub(crate) fn id(&self) -> &'a SessionId {
        &self.lease().session_id
    }

    pub(crate) fn lease(&self) -> &'a Lease {
        &self.lease_handle.lease
    }

    pub(crate) fn client(&self) -> &'a Client {
        &self.runner.client
    }

    pub(crate) fn self_hosted(&self) -> Option<&'a SelfHosted> {
        self.runner.config.self_hosted.as_ref()
    }

    /// Present if the session gets a token, and so can have its commits signed. A session that runs
    /// code from a forked repository does not, because that code must not act as the owner.
    pub(crate) fn token_issuer(&self) -> Option<&'a SelfHosted> {
        self.self_hosted().filter(|_| self.plan.foreign.is_none())
    }

    /// The same session, with another plan.
    pub(crate) fn with_plan(&self, plan: &'a Plan) -> Self {
        Self { plan, ..*self }
    }

    pub(crate) fn pull_request_options(&self) -> PullRequestOptions {
        self.pull_request_options.lock().expect("the lock is not poisoned").clone()
    }

    pub(crate) fn set_pull_request_options(&self, chosen: PullRequestOptions) {
        let options = chosen.over(self.pull_request_options());
        *self.pull_request_options.lock().expect("the lock is not poisoned") = options;
    }

    pub(crate) fn script_timeout(&self) -> Duration {
        Duration::from_secs(self.plan.environment.setup_timeout_secs)
    }

    /// A script with no arguments, and the environment's timeout.
    pub(crate) fn script<'s>(&self, title: &'s str, file: &'s str, text: &'s str) -> Script<'s> {
        let timeout = self.script_timeout();
        Script { title, file, text, arguments: Vec::new(), timeout, directives: false }
    }

    /// Only a post-session hook needs to know why, so only a self-hosted runner asks.
    async fn explain_lost_lease(&self, error: ClientError) -> LeaseEnd {
        if error.kind() != Some(ErrorKind::StaleLease) {
            tracing::error!("giving up {}: {}", self.id(), error_chain(&error));
        } else if self.self_hosted().is_some()
            && let Ok(Ok(end)) =
                timeout(LEASE_END_TIMEOUT, self.client().lease_end(self.lease())).await
        {
            return end;
        }
        LeaseEnd::Withdrawn
    }

    /// Stops the machine and cleans up, after the last checkpoint. Returns the session's last
    /// event.
    async fn tear_down(&self, allocation: &dyn Allocation, reason: &StopReason) -> Event {
        let crash = allocation.explain_crash(self, reason).await;
        let last_event = crash.unwrap_or_else(|| reason.last_event());
        if let Event::Failed(failure) = &last_event {
            // The message may quote a script's output, so it is only in the session's events.
            tracing::warn!(code = %failure.code, "the session failed");
        }
        if let Some(machine) = self.machine.get() {
            post_session::push_on_release(self, machine, reason).await;
            let status = if let StopReason::AgentExited(status) = reason { *status } else { 0 };
            machine.stop(self.runner.config.timing.stop_grace, status as u8).await;
        }
        self.tracker.record_stop(reason);
        if let Some(runner) = self.self_hosted() {
            post_session::finish(self, runner, reason, allocation.host_checkouts()).await;
        }
        if let Err(error) = allocation.clean_up().await {
            let id = self.id();
            tracing::warn!("the workspace of {id} stays until the runner starts again: {error}");
        }
        last_event
    }
}
