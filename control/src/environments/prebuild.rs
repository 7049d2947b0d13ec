//! Prebuilds: building a snapshot before a session needs it, and sharing the snapshots of shared
//! environments.
//!
//! A prebuild is a session with no message, so it runs in the same pool and with the same settings
//! as the next real session.

use std::sync::Arc;

use berth_protocol::image::ImageContent;
use berth_protocol::{Digest, ErrorCode, SessionId};
use jiff::{SignedDuration, Timestamp};

use super::queries::prebuilds::Prebuild;
use super::queries::snapshots::REFRESH_AGE;
use crate::Control;
use crate::infra::error::Result;
use crate::infra::jobs::Job;
use crate::sessions::plan::SnapshotKeys;
use crate::sessions::{SessionRecord, plan};

/// How long to wait before repeating a build that left no snapshot, if nothing has changed.
const RETRY_AFTER: SignedDuration = SignedDuration::from_hours(24);

impl Control {
    /// Starts a prebuild if one is needed. Returns when to check again, if ever.
    pub(crate) async fn run_prebuild(self: &Arc<Self>, job: &Job) -> Result<Option<Timestamp>> {
        let wanted = Prebuild::from_job(job)?;
        let now = Timestamp::now();
        let next_check = self.config.prebuild_period.map(|period| now + period);
        let (session, key) = match self.plan_prebuild(&wanted).await {
            Ok(Some(planned)) => planned,
            Err(error) if error.code == ErrorCode::Internal => return Err(error),
            // The next session that starts from this snapshot schedules the prebuild again.
            _ => return Ok(None),
        };
        let is_fresh =
            self.store.snapshot_time(key).await?.is_some_and(|built| built > now - REFRESH_AGE);
        let environment = &session.plan.environment;
        let follows_commits = !environment.cache_key_files.is_empty()
            || environment.detects_setup()
            || session.plan.uses_devcontainer();
        if is_fresh && !follows_commits {
            return Ok(next_check);
        }

        let heads = self.remotes(&session).await?.heads(&wanted.repositories).await?;
        let branch =
            wanted.git_ref.as_deref().map(|name| name.strip_prefix("refs/heads/").unwrap_or(name));
        // Only the default branch is prebuilt.
        if branch.zip(heads.first()).is_some_and(|(branch, head)| branch != head.branch) {
            return Ok(None);
        }
        let commits: String =
            heads.iter().filter(|_| follows_commits).map(|head| head.commit.as_str()).collect();
        let attempt = Digest::of(format!("{key} {commits}"));
        if wanted.tried == Some(attempt) && (is_fresh || wanted.tried_at > now - RETRY_AFTER) {
            return Ok(next_check);
        }
        if let Some(last) = &wanted.last_session {
            match self.store.session(last).await {
                Ok(last) if last.progress.state.has_ended() => {
                    self.store.delete_session(&last.id).await?
                }
                Ok(_) => return Ok(next_check),
                Err(error) if error.code == ErrorCode::SessionNotFound => {}
                Err(error) => return Err(error),
            }
        }
        self.store.queue_prebuild(job, session, attempt).await?;
        Ok(next_check)
    }

    /// Plans the prebuild's session, and the key of the snapshot that it would build. Returns
    /// `None` if there is nothing to build, or the owner is disabled.
    async fn plan_prebuild(&self, wanted: &Prebuild) -> Result<Option<(SessionRecord, Digest)>> {
        let id = SessionId::generate();
        let user = self.store.user(&wanted.owner).await?;
        let environment = self.active_environment(&user, wanted.environment_id.as_str()).await?;
        let pool = self.store.pool(environment.spec.pool_id().as_str()).await?;
        let has_work = environment.spec.setup_script.is_some() || !wanted.repositories.is_empty();
        if user.disabled || !has_work || !pool.isolation.makes_sandboxes() {
            return Ok(None);
        }
        let mut plan = plan::for_prebuild(&id, &user, environment.spec, wanted);
        self.apply_ceilings(&environment.id, &mut plan.environment).await?;
        let image = self.require_image(&plan.environment.image, &pool.pool_id).await?.content;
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

    /// Returns the key of a dev container's image. `inputs` is the digest of what the repository
    /// contributes to it.
    ///
    /// The ref is no part of the key, so an upload or a pull request that leaves those inputs alone
    /// uses the cached image. What such a session builds is never stored under the key.
    pub(crate) async fn devcontainer_key(
        &self,
        SessionRecord { id, owner, environment_id, plan, .. }: &SessionRecord,
        image: &ImageContent,
        inputs: Digest,
    ) -> Result<Digest> {
        let (environment, mut credentials) = tokio::try_join!(
            self.store.environment(environment_id),
            self.store.credentials(environment_id)
        )?;
        credentials.retain(|credential| credential.setup);
        let spec = &environment.spec;
        let others = plan.repositories.get(usize::from(plan.upload.is_none())..);
        let parts = serde_json::json!([
            ["devcontainer", inputs, image.layers, image.variables],
            [environment.id, environment.generation, owner, plan.environment.pool],
            // What the build could reach. A fork's code gets nothing that a credential fetched.
            [spec.network, spec.allow, spec.uses_trusted_list(), credentials, others],
            plan.foreign.map(|_| id),
        ]);
        Ok(Digest::of(parts.to_string()))
    }

    /// Returns the key of the session's snapshot.
    ///
    /// If a shared prebuild is newer than the owner's snapshot, it is copied to the owner's key
    /// first, but only if the git hosts confirm that the owner can read every repository in it.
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
