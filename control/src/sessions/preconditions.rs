//! Checks that come before a request acts on a session, or starts one.

use berth_protocol::account::User;
use berth_protocol::lease::Plan;
use berth_protocol::{AtField, ErrorCode, SessionId};

use super::SessionRecord;
use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::infra::error::{ControlError, Result};

impl Control {
    /// Returns the session, if the user may do `action` to it.
    pub(crate) async fn session_for(
        &self,
        user: &User,
        action: Action,
        id: &SessionId,
    ) -> Result<SessionRecord> {
        let session = self.store.session(id).await?;
        check(user, action, Resource::Session { owner: &session.owner, shared: session.shared })
            .map(|()| session)
    }

    /// Fails if the pool of this plan has been deleted.
    pub(crate) async fn require_pool(&self, plan: &Plan) -> Result<()> {
        let Some(pool) = &plan.environment.pool else { return Ok(()) };
        self.store.pool(pool).await.map(drop).map_err(|error| match error.code {
            ErrorCode::PoolNotFound => ControlError::new(
                ErrorCode::PoolDeleted,
                format!("the pool {pool} has been deleted, so no runner can take the session"),
            ),
            _ => error,
        })
    }

    /// Fails if a session with this plan could not start: for lack of disk space, a model key, a
    /// forge, a connector or its pool. It also fixes the plan's provider.
    pub(crate) async fn check_can_start(&self, user: &User, plan: &mut Plan) -> Result<()> {
        self.store.disk.require_space()?;
        self.choose_model(&user.user_id, plan).await?;
        if let Some(first) = plan.repositories.first().filter(|_| plan.opens_pull_request) {
            self.require_forge(&user.user_id, first, "a pull request").await.at("pr")?;
        }
        self.check_connectors(user, plan).await?;
        self.require_pool(plan).await
    }
}
