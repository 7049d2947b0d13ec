//! From a delivered event to the runs of the routines that want it.

use std::sync::Arc;

use berth_protocol::github::Bots;
use berth_protocol::lease::Foreign;
use berth_protocol::routine::Fault;
use berth_protocol::trigger::{GitHubEvent, Origin, Source};
use berth_protocol::{ErrorKind, Repository};
use jiff::Timestamp;

use super::event::{Happening, text};
use super::{is_signed_by, key};
use crate::Control;
use crate::automation::firing::Scene;
use crate::automation::queries::routines::RoutineRecord;
use crate::automation::queries::runs::{Firing, Miss};
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::Job;

enum Verdict {
    Run,
    Ignore,
    Miss(Miss),
}

impl Control {
    /// If it fails for one routine it is tried again for all, and those that have fired do not fire
    /// twice.
    pub(crate) async fn trigger(self: &Arc<Self>, task: &Job) -> Result<()> {
        let ((owner, happening), mut outcome) = (task.delivery()?, Ok(()));
        let id = task.event_id()?;
        for routine in self.store.subscribers(&key(&happening.repository), owner.as_ref()).await? {
            outcome = outcome
                .and(self.trigger_one(&routine, &id, happening.clone(), owner.is_none()).await);
        }
        outcome
    }

    async fn trigger_one(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        id: &str,
        mut happening: Happening,
        is_apps: bool,
    ) -> Result<()> {
        let attached = routine
            .spec
            .repositories
            .iter()
            .find(|attached| key(attached) == key(&happening.repository));
        let is_wanted = routine.spec.github.iter().any(|trigger| happening.is_kind_of(trigger))
            && happening.time.as_second() >= routine.created_at.as_second();
        let Some(repository) = attached.filter(|_| is_wanted) else { return Ok(()) };
        let verdict = match self.judge(routine, repository, &mut happening, is_apps).await {
            Err(error) if matches!(error.kind(), ErrorKind::Internal | ErrorKind::RateLimited) => {
                return Err(error);
            }
            Err(error) => Verdict::Miss(Miss::Failed(Fault::Setup, error)),
            Ok(verdict) => verdict,
        };
        let origin = Origin::new(Source::GitHub, serde_json::to_string_pretty(&happening).ok());
        let firing = Firing {
            key: id.into(),
            origin,
            event: Some(happening.summary()),
            due: None,
            late: false,
        };
        let foreign = happening
            .head
            .as_ref()
            .filter(|head| head.fork)
            .map(|head| Foreign { private: head.private });
        match verdict {
            Verdict::Run => {
                self.fire(
                    routine,
                    firing,
                    Some(Scene { repository, git_ref: happening.git_ref(), foreign }),
                )
                .await
            }
            Verdict::Miss(miss) => {
                self.store.fire(&routine.id, firing, Err(miss), Timestamp::now()).await
            }
            Verdict::Ignore => Ok(None),
        }
        .map(drop)
    }

    async fn judge(
        self: &Arc<Self>,
        routine: &RoutineRecord,
        repository: &Repository,
        happening: &mut Happening,
        is_apps: bool,
    ) -> Result<Verdict> {
        let reader = self.reader(&routine.owner, repository).await?;
        // The App hears of repositories that this user may not be able to see.
        match if is_apps { reader.get("").await.map(drop) } else { Ok(()) } {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Permission) => {
                return Ok(Verdict::Ignore);
            }
            other => other?,
        }
        let is_push = happening.event == GitHubEvent::Push;
        if let Some(number) =
            happening.number.filter(|_| happening.is_pull_request && happening.head.is_none())
        {
            happening.describe(&reader.get(&format!("/pulls/{number}")).await?);
        } else if let Some(commit) =
            happening.commit.as_ref().filter(|_| is_push && happening.body.is_empty())
            && routine
                .spec
                .github
                .iter()
                .any(|trigger| happening.is_kind_of(trigger) && trigger.contains.is_some())
        {
            happening.body = text(&reader.get(&format!("/git/commits/{commit}")).await?["message"]);
        }
        let passed: Vec<_> =
            routine.spec.github.iter().filter(|trigger| happening.passes(trigger)).collect();
        if passed.is_empty() || self.is_own(routine, happening).await? {
            return Ok(Verdict::Ignore);
        }
        // Pushing and releasing take write access.
        let sender = &happening.sender;
        let is_open = is_push
            || happening.event == GitHubEvent::Release
            || happening.is_bots_own_pull_request()
            || passed.iter().any(|trigger| trigger.anyone || trigger.bots.contains(sender));
        if is_open || reader.can_write(sender).await? {
            return Ok(Verdict::Run);
        }
        Ok(Verdict::Miss(Miss::Skipped(ControlError::conflict(match Bots::is_bot(sender) {
            true => format!(
                "{sender:.100} is a bot. To let it trigger the routine, add --bot {:.100}",
                sender.trim_end_matches("[bot]")
            ),
            false => format!("{sender:.100} has no write access"),
        }))))
    }

    /// Whether one of the routine's own sessions did it.
    async fn is_own(&self, routine: &RoutineRecord, happening: &Happening) -> Result<bool> {
        let branch = match (happening.event, happening.action.as_str()) {
            (GitHubEvent::Push, _) => happening.branch.as_ref(),
            (GitHubEvent::PullRequest, "opened" | "synchronize") => {
                happening.head.as_ref().map(|head| &head.branch)
            }
            (GitHubEvent::PullRequest | GitHubEvent::Issues, action) if action != "opened" => None,
            _ => return Ok(is_signed_by(&happening.body, routine.id.as_str())),
        };
        match branch {
            Some(branch) => self.store.is_branch_of(&routine.id, branch).await,
            None => Ok(false),
        }
    }
}
