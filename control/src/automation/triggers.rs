//! Firing the routines whose triggers match a delivered event.

use std::sync::Arc;

use berth_protocol::lease::Foreign;
use berth_protocol::routine::Fault;
use berth_protocol::trigger::{GitHubEvent, Origin, Source};
use berth_protocol::{ErrorCode, ErrorKind, Repository};
use jiff::Timestamp;

use super::firing::EventTarget;
use super::queries::feeds::DeliveryRow;
use super::queries::routines::RoutineRecord;
use super::queries::runs::{Firing, NotStarted};
use crate::Control;
use crate::forge::{Event, Site, is_signed_by, repository_key};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::Job;

/// What to do with an event for one routine.
enum Decision {
    Run,
    Ignore,
    /// Record a run that has no session, so that the owner can see why.
    Record(NotStarted),
}

impl Control {
    /// Fires every routine that wants a delivered event. If that fails for one routine, the job is
    /// retried for all, and the event's id stops the others from firing twice.
    pub(crate) async fn process_delivery(self: &Arc<Self>, job: &Job) -> Result<()> {
        let row: DeliveryRow = job.decode()?;
        let owner = row.owner_id.map(|id| id.0);
        let event = row.body.0;
        let id = row.event_id.as_ref().unwrap_or(&job.id);
        let mut outcome = Ok(());
        for routine in
            self.store.subscribers(&repository_key(&event.repository), owner.as_ref()).await?
        {
            let fired = self.trigger_routine(&routine, id, event.clone(), owner.is_none()).await;
            outcome = outcome.and(fired);
        }
        outcome
    }

    async fn trigger_routine(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        id: &str,
        mut event: Event,
        is_from_app: bool,
    ) -> Result<()> {
        let attached = routine
            .spec
            .repositories
            .iter()
            .find(|attached| repository_key(attached) == repository_key(&event.repository));
        let is_wanted = routine.spec.github.iter().any(|trigger| event.matches_kind(trigger))
            && event.time.as_second() >= routine.created_at.as_second();
        let Some(repository) = attached.filter(|_| is_wanted) else { return Ok(()) };
        let decision = match self.decide(routine, repository, &mut event, is_from_app).await {
            Err(error) if matches!(error.kind(), ErrorKind::Internal | ErrorKind::RateLimited) => {
                return Err(error);
            }
            Err(error) => Decision::Record(NotStarted::Failed(Fault::Setup, error)),
            Ok(decision) => decision,
        };
        let origin = Origin::new(Source::GitHub, serde_json::to_string_pretty(&event).ok());
        let key = event.run_key.clone().unwrap_or(id.into());
        let firing = Firing { key, origin, event: Some(event.summary()), due: None, late: false };
        let foreign = event
            .head
            .as_ref()
            .filter(|head| head.fork)
            .map(|head| Foreign { private: head.private });
        match decision {
            Decision::Run => {
                let forge = self.forge_at(&routine.owner, &Site::of(repository)).await?;
                self.fire(
                    routine,
                    firing,
                    Some(EventTarget { repository, git_ref: event.git_ref(forge), foreign }),
                )
                .await
            }
            Decision::Record(reason) => {
                self.store.fire(&routine.id, firing, Err(reason), Timestamp::now()).await
            }
            Decision::Ignore => Ok(None),
        }
        .map(drop)
    }

    /// Decides whether the event starts a run. It looks up the details that the payload lacks, and
    /// adds them to the event.
    async fn decide(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        repository: &Repository,
        event: &mut Event,
        is_from_app: bool,
    ) -> Result<Decision> {
        let api = self.repository_api(&routine.owner, repository).await?;
        // The App gets events from repositories that this user may not be able to see.
        if is_from_app && let Err(error) = api.require_access().await {
            let is_hidden = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Permission);
            return if is_hidden { Ok(Decision::Ignore) } else { Err(error) };
        }
        let is_push = event.kind == GitHubEvent::Push;
        if !api.complete(event).await? {
            return Ok(Decision::Ignore);
        } else if let Some(commit) =
            event.commit.as_ref().filter(|_| is_push && event.body.is_empty())
            && routine
                .spec
                .github
                .iter()
                .any(|trigger| event.matches_kind(trigger) && trigger.contains.is_some())
        {
            event.body = api.commit_message(commit).await?;
        }
        let matching: Vec<_> =
            routine.spec.github.iter().filter(|trigger| event.matches(trigger)).collect();
        if matching.is_empty() || self.is_own_event(routine, event).await? {
            return Ok(Decision::Ignore);
        }
        // Only someone with write access can push or release. A bot can open a pull request from a
        // branch of the repository only if it is installed there, but anyone who can read can too.
        let sender = &event.sender;
        let is_trusted = is_push
            || event.kind == GitHubEvent::Release
            || (api.is_bot(sender) && event.is_senders_own_pull_request())
            || matching.iter().any(|trigger| trigger.anyone || api.is_among(&trigger.bots, sender));
        if is_trusted || api.can_write(sender).await? {
            return Ok(Decision::Run);
        }
        let message = if api.is_bot(sender) {
            format!(
                "{sender:.100} is a bot. To let it trigger the routine, add --bot {:.100}",
                sender.trim_end_matches("[bot]")
            )
        } else {
            format!("{sender:.100} has no write access")
        };
        let error = ControlError::new(ErrorCode::SenderNotAllowed, message);
        Ok(Decision::Record(NotStarted::Skipped(error)))
    }

    /// Whether one of the routine's own sessions caused the event. Reacting to that would loop.
    async fn is_own_event(&self, routine: &RoutineRecord, event: &Event) -> Result<bool> {
        let branch = match (event.kind, event.action.as_str()) {
            (GitHubEvent::Push, _) => event.branch.as_ref(),
            (GitHubEvent::PullRequest, "opened" | "synchronize") => {
                event.head.as_ref().map(|head| &head.branch)
            }
            (GitHubEvent::PullRequest | GitHubEvent::Issues, action) if action != "opened" => None,
            _ => return Ok(is_signed_by(&event.body, routine.id.as_str())),
        };
        match branch {
            Some(branch) => self.store.is_branch_of(&routine.id, branch).await,
            None => Ok(false),
        }
    }
}
