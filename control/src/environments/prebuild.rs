//! Building snapshots before sessions need them, and sharing those of shared environments.
//!
//! A prebuild is a session with no message, so it runs where and as the next real one would.

use std::sync::Arc;

use berth_protocol::image::ImageContent;
use berth_protocol::{Digest, ErrorKind, SessionId};
use jiff::{SignedDuration, Timestamp};

use super::queries::builds::REFRESH_AGE;
use super::queries::prebuilds::Prebuild;
use crate::Control;
use crate::infra::error::Result;
use crate::infra::jobs::Job;
use crate::sessions::SessionRecord;
use crate::sessions::plan::{self, SnapshotKeys};

/// How long a build that left no snapshot waits, if nothing changes.
const RETRY_AFTER: SignedDuration = SignedDuration::from_hours(24);

impl Control {
    /// Starts a prebuild if one is needed. Returns when to look again, if ever.
    pub(crate) async fn prebuild(self: &Arc<Self>, task: &Job) -> Result<Option<Timestamp>> {
        let (wanted, now) = (task.prebuild()?, Timestamp::now());
        let later = Ok(self.config.prebuild_period.map(|period| now + period));
        let (session, key) = match self.plan_prebuild(&wanted).await {
            Ok(Some(planned)) => planned,
            Err(error) if error.kind() == ErrorKind::Internal => return Err(error),
            // The next session that can start from it brings it back.
            _ => return Ok(None),
        };
        let is_fresh =
            self.store.snapshot_time(key).await?.is_some_and(|built| built > now - REFRESH_AGE);
        let follows_commits = !session.plan.environment.cache_key_files.is_empty();
        if is_fresh && !follows_commits {
            return later;
        }

        let heads = self.remotes(&session).await?.heads(&wanted.repositories).await?;
        let branch =
            wanted.git_ref.as_deref().map(|name| name.strip_prefix("refs/heads/").unwrap_or(name));
        if branch.zip(heads.first()).is_some_and(|(branch, head)| branch != head.branch) {
            return Ok(None);
        }
        let commits: String =
            heads.iter().filter(|_| follows_commits).map(|head| head.commit.as_str()).collect();
        let attempt = Digest::of(format!("{key} {commits}"));
        if wanted.tried == Some(attempt) && (is_fresh || wanted.tried_at > now - RETRY_AFTER) {
            return later;
        }
        if let Some(last) = &wanted.last_session {
            match self.store.session(last).await {
                Ok(last) if last.progress.state.has_ended() => {
                    self.store.delete_session(&last.id).await?
                }
                Ok(_) => return later,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        self.store.queue_prebuild(task, session, attempt).await.and(later)
    }

    /// The session, and the key that it would build. `None` if it has nothing to build, or nobody
    /// to build it for.
    async fn plan_prebuild(&self, wanted: &Prebuild) -> Result<Option<(SessionRecord, Digest)>> {
        let (id, user) = (SessionId::generate(), self.store.user(&wanted.owner).await?);
        let environment = self.open_environment(&user, wanted.environment_id.as_str()).await?;
        let pool = self.store.pool(environment.spec.pool_id().as_str()).await?;
        let has_work = environment.spec.setup_script.is_some() || !wanted.repositories.is_empty();
        if user.disabled || !has_work || !pool.isolation.makes_sandboxes() {
            return Ok(None);
        }
        let mut plan = plan::for_prebuild(&id, &user, environment.spec, wanted);
        self.hold_to_ceilings(&environment.id, &mut plan.environment).await?;
        let image = self.existing_image(&plan.environment.image, &pool.pool_id).await?.content;
        let title = format!("Prebuild {}", plan.environment.name);
        let session = SessionRecord::new(id, user.user_id, environment.id, title, plan);
        let key = self.snapshot_keys(&session, &image).await?.to_build(&session.plan);
        Ok(Some((session, key)))
    }

    async fn snapshot_keys(
        &self,
        session: &SessionRecord,
        image: &ImageContent,
    ) -> Result<SnapshotKeys> {
        let id = &session.environment_id;
        let (environment, credentials) =
            tokio::try_join!(self.store.environment(id), self.store.credentials(id))?;
        Ok(plan::snapshot_keys(session, image, &environment, &credentials))
    }

    /// The key of this session's snapshot. A newer shared prebuild is first put under it, if the
    /// git hosts show that the session's owner can read every repository in that.
    pub(crate) async fn snapshot_key(
        self: &Arc<Self>,
        session: &SessionRecord,
        image: &ImageContent,
    ) -> Result<Digest> {
        let keys = self.snapshot_keys(session, image).await?;
        if let Some(common) = keys.common.filter(|_| !session.plan.prebuild)
            && self.store.snapshot_time(common).await? > self.store.snapshot_time(keys.own).await?
            && self.remotes(session).await?.heads(&session.plan.repositories).await.is_ok()
        {
            self.store.adopt_snapshot(common, keys.own, &session.owner).await?;
        }
        Ok(keys.to_build(&session.plan))
    }
}
