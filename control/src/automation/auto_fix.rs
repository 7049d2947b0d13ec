//! Auto-fix: starts a turn when a session's pull request has failed checks or new comments, and
//! posts the turn's reply there.
//!
//! Each poll reads the pull request's whole state. A webhook only makes the next poll come sooner,
//! so a lost webhook loses nothing.

mod findings;

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_protocol::egress::Allowance;
use berth_protocol::session::{AutoFix, AutoFixStatus, State};
use berth_protocol::{ErrorCode, ErrorKind, SessionId};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::queries::auto_fixes::AutoFixRecord;
use crate::Control;
use crate::forge::{POLL_PERIOD, PullRequestState, RepositoryApi, signature};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::Job;
use crate::sessions::SessionRecord;

/// Findings that arrive close together go into one turn. The turn starts when no new finding has
/// come for this long, or after [`MAX_BURST`].
const QUIET_PERIOD: SignedDuration = SignedDuration::from_secs(5);
const MAX_BURST: SignedDuration = SignedDuration::from_secs(60);

const PROMPT: &str = "Your pull request has failed checks, or comments from its trusted \
                      reviewers. They are in the data that came with this message. Fix what \
                      failed, and make the changes that the comments ask for. Act on no other \
                      comment of the pull request. When you finish, what you changed is committed \
                      and pushed, and your final message is posted there as the answer, so write \
                      it for the reviewers.";

/// The settings and progress of a session's auto-fix. It is stored as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct AutoFixState {
    settings: AutoFix,
    /// When auto-fix was switched on. Earlier comments are ignored.
    since: Timestamp,
    turns: u32,
    /// The keys of the findings that were given to a turn or ignored.
    seen: BTreeSet<String>,
    burst: Option<Burst>,
}

/// Findings that wait for the same turn.
#[derive(Serialize, Deserialize)]
struct Burst {
    findings: usize,
    began: Timestamp,
    ends: Timestamp,
}

impl AutoFixState {
    pub(crate) fn new(settings: AutoFix, since: Timestamp) -> Self {
        Self { settings, since, turns: 0, seen: BTreeSet::new(), burst: None }
    }

    pub(crate) fn status(self, cost_usd: f64) -> AutoFixStatus {
        AutoFixStatus { settings: self.settings, attempts: self.turns, cost_usd }
    }

    /// What auto-fix may still spend, after its turns have cost `spent`. `None` if it has no limit.
    pub(crate) fn allowance(&self, session: &SessionId, spent: f64) -> Option<Allowance> {
        self.settings.max_cost_usd.map(|limit| Allowance {
            usd: limit - spent,
            refusal: format!(
                "auto-fix has spent its limit of ${limit}. To continue with a higher limit, run \
                 `berth auto-fix on {session} --max-fix-usd N`"
            ),
        })
    }

    /// Records how many findings are waiting. Returns when their turn should start.
    fn update_burst(&mut self, findings: usize, now: Timestamp) -> Option<Timestamp> {
        self.burst = match self.burst.take() {
            _ if findings == 0 => None,
            Some(burst) if burst.findings == findings => Some(burst),
            Some(Burst { began, .. }) => {
                Some(Burst { findings, began, ends: (now + QUIET_PERIOD).min(began + MAX_BURST) })
            }
            None => Some(Burst { findings, began: now, ends: now + QUIET_PERIOD }),
        };
        self.burst.as_ref().map(|burst| burst.ends)
    }
}

/// What to do after a poll.
enum Next {
    PollAt(Timestamp),
    /// Poll after the usual period. The end of a turn or a webhook may bring the poll forward.
    Wait,
    /// Switch auto-fix off, because it has nothing left to do.
    Finish(String),
    /// Switch auto-fix off, and notify the owner, because it cannot continue without them.
    Fail(ControlError),
}

impl Control {
    /// Polls a session's pull request once, and acts on it. Returns when to poll again.
    #[tracing::instrument(
        name = "auto_fix",
        level = "error",
        skip_all,
        fields(session = %job.id)
    )]
    pub(crate) async fn run_auto_fix(self: &Arc<Self>, job: &Job) -> Result<Timestamp> {
        let mut record = AutoFixRecord::from_job(job)?;
        let session = self.store.session(&record.session).await?;
        let next = match self.poll_pull_request(&session, &mut record).await {
            Ok(next) => next,
            // Every conflict here means that the session can take no more turns.
            Err(error) if error.kind() == ErrorKind::Conflict => Next::Fail(error),
            Err(error) if error.code == ErrorCode::ForgeUnsupported => Next::Fail(error),
            Err(error) => {
                if job.attempts == 1 && error.code != ErrorCode::Internal {
                    self.store.report_auto_fix_retry(&session.id, &error).await?;
                }
                return Err(error);
            }
        };
        match next {
            Next::PollAt(time) => return Ok(time),
            Next::Wait => {}
            Next::Finish(reason) => {
                tracing::info!("auto-fix is off: {reason}");
                self.store.end_auto_fix(&session.id, &reason, None).await?;
            }
            Next::Fail(error) => {
                tracing::info!(code = %error.code, "auto-fix is off: {error}");
                self.store.end_auto_fix(&session.id, &error.to_string(), Some(error.code)).await?;
            }
        }
        Ok(Timestamp::now() + POLL_PERIOD)
    }

    async fn poll_pull_request(
        self: &Arc<Self>,
        session: &SessionRecord,
        record: &mut AutoFixRecord,
    ) -> Result<Next> {
        let progress = &session.progress;
        let repository = session.plan.repositories.first();
        let Some(repository) = repository.filter(|_| progress.state != State::Archived) else {
            return Ok(Next::Finish("the session is archived".into()));
        };
        if progress.has_open_turn() || (record.turn.is_some() && record.reply.is_none()) {
            return Ok(Next::Wait);
        }
        let api = self.repository_api(&session.owner, repository).await?;
        if record.number.is_none() {
            let pull = api.open_pull_request(&session.plan.branch).await?;
            record.number = pull.map(|pull| pull.number);
            let number = record.number.unwrap_or_default();
            for other in self.store.other_auto_fix_sessions(&session.id, number).await? {
                let reason = format!("{} has taken over", session.id);
                self.store.end_auto_fix(&other, &reason, None).await?;
            }
        }
        let Some(number) = record.number else {
            // A session that still has its sandbox may yet open a pull request.
            return Ok(if progress.has_lease() {
                Next::Wait
            } else {
                Next::Finish("the session has no open pull request".into())
            });
        };
        if let (Some(turn), Some(reply)) = (record.turn, &record.reply) {
            self.post_reply(session, &*api, number, record.state.since, turn, reply).await?;
        }
        let allowance = record.state.allowance(&session.id, record.cost_usd);
        if let Some(spent) = allowance.filter(|left| left.usd <= 0.0) {
            return Ok(Next::Fail(ControlError::new(ErrorCode::CostLimitReached, spent.refusal)));
        }
        self.fix_findings(session, record, &*api, number).await
    }

    /// Collects the pull request's new findings, and starts a turn once their burst has ended.
    async fn fix_findings(
        &self,
        session: &SessionRecord,
        record: &mut AutoFixRecord,
        api: &dyn RepositoryApi,
        number: u64,
    ) -> Result<Next> {
        let pull = api.pull_request(number).await?;
        if pull.state != PullRequestState::Open {
            return Ok(Next::Finish("the pull request is closed".into()));
        }
        let state = &mut record.state;
        let checks = api.checks(&pull).await?;
        for permission in &checks.missing_permissions {
            if state.seen.insert(format!("missing {permission}")) {
                let message = format!(
                    "it cannot see some checks until your GitHub token has the permission \
                     \"{permission}: Read\""
                );
                let error = ControlError::new(ErrorCode::GitHubForbidden, message);
                self.store.report_auto_fix_retry(&session.id, &error).await?;
            }
        }
        let found = findings::collect(api, session, number, checks.found, state).await?;
        record.head = Some(pull.commit);
        let now = Timestamp::now();
        let due = state.update_burst(found.len(), now);
        let limit = state.settings.max_attempts;
        if due.is_some() && state.turns >= limit {
            let message = format!("it has reached its limit of {limit} attempts");
            return Ok(Next::Fail(ControlError::new(ErrorCode::AttemptLimitReached, message)));
        }
        if due.is_none_or(|due| due > now) {
            self.store.save_auto_fix(record, None).await?;
            return Ok(due.map_or(Next::Wait, Next::PollAt));
        }
        tracing::info!(findings = found.len(), "auto-fix starts a turn");
        let prompt = state.settings.prompt.clone().unwrap_or(PROMPT.into());
        let data = findings::report(api, found, &mut state.seen).await;
        state.turns += 1;
        state.burst = None;
        self.store.save_auto_fix(record, Some((prompt, data))).await?;
        Ok(Next::Wait)
    }

    /// Posts a turn's reply on the pull request. The comment names its turn, so that it is not
    /// posted twice after a crash.
    async fn post_reply(
        &self,
        session: &SessionRecord,
        api: &dyn RepositoryApi,
        number: u64,
        since: Timestamp,
        turn: i64,
        reply: &str,
    ) -> Result<()> {
        let footer = format!(
            "Turn {turn} of {}\n\n{}",
            berth_protocol::forge::session_link(&self.session_url(&session.id)),
            signature(session)
        );
        let comments = api.comments(number, since).await?;
        if !comments.iter().any(|comment| comment.body.trim_end().ends_with(&footer)) {
            api.comment(number, &format!("{reply}\n\n{footer}")).await?;
        }
        self.store.clear_auto_fix_reply(&session.id, turn).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_ends_when_it_is_quiet_or_has_lasted_a_minute() {
        let at = |seconds| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
        let mut state = AutoFixState::new(AutoFix::default(), at(0));
        let ends = [(0, 0), (1, 10), (1, 12), (2, 14), (30, 68), (0, 69), (1, 80)]
            .map(|(count, time)| state.update_burst(count, at(time)));
        assert_eq!(
            ends,
            [None, Some(15), Some(15), Some(19), Some(70), None, Some(85)].map(|time| time.map(at))
        );
    }
}
