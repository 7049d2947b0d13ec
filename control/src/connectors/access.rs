//! Which connectors a session may use, and what its proxy is given for them. They are always those
//! of the session's owner, whoever named them.

use std::sync::Arc;

use berth_protocol::account::{Role, User};
use berth_protocol::connector::{ConnectorAccess, ConnectorAccessRequest};
use berth_protocol::lease::Plan;
use berth_protocol::{AtField, Digest, ErrorCode, Failure, UserId};
use berth_proxy::Proxy;
use jiff::Timestamp;
use tracing::Instrument;

use super::queries::ConnectorRecord;
use super::remote;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::sessions::SessionRecord;

/// How long a proxy may keep a token without asking again.
const MAX_RENEWAL_SECS: i64 = 300;

/// Whether an owner chose this connector for everyone who uses the plan's environment.
fn is_from_shared_environment(plan: &Plan, name: &String) -> bool {
    plan.environment.shared && plan.environment.connectors.contains(name)
}

impl Control {
    /// Fails if the user lacks one of the plan's connectors, or cannot use it.
    ///
    /// A shared environment still works for a user who lacks one of its connectors. The session
    /// then says so when its agent connects.
    pub(crate) async fn check_connectors(&self, user: &User, plan: &Plan) -> Result<()> {
        for name in &plan.usable_connectors() {
            let is_chosen = plan.connectors.contains(name);
            if !is_chosen && is_from_shared_environment(plan, name) {
                continue;
            }
            let check = async {
                let connector = self.store.connector(&user.user_id, name).await?;
                connector.require_signed_in()?;
                self.check_connector_ceilings(user, plan, &connector).await
            };
            check.await.map_err(|error| match is_chosen {
                true => error.at("connectors"),
                false => error.about(format_args!("the environment {}", plan.environment.name)),
            })?;
        }
        Ok(())
    }

    /// Says which of these connectors would keep the user's session from starting, and why.
    pub(crate) async fn connector_problems(
        &self,
        user: &UserId,
        names: &[String],
    ) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for name in names {
            match self.store.connector(user, name).await {
                Ok(connector) => problems.extend(connector.error),
                Err(error) if error.code == ErrorCode::ConnectorNotFound => {
                    problems.push(error.to_string())
                }
                Err(error) => return Err(error),
            }
        }
        Ok(problems)
    }

    /// Fails unless the user has each of these connectors.
    pub(crate) async fn require_connectors(&self, user: &User, names: &[String]) -> Result<()> {
        for name in names {
            self.store.connector(&user.user_id, name).await.at("connectors")?;
        }
        Ok(())
    }

    /// A connector reaches a host of its owner's choosing, as an allow rule does. So the same
    /// ceilings hold for a member's.
    async fn check_connector_ceilings(
        &self,
        user: &User,
        plan: &Plan,
        connector: &ConnectorRecord,
    ) -> Result<()> {
        if user.role == Role::Owner || is_from_shared_environment(plan, &connector.name) {
            return Ok(());
        }
        let host = remote::host_of(&remote::parse_url(connector.endpoint.url.expose())?)?;
        if crate::environments::denies(&self.store.team().await?.ceilings, &host) {
            let message = format!(
                "the team's ceilings do not let a member's session reach {host}, where the \
                 connector {} is. See the ceilings with: berth team show",
                connector.name
            );
            return Err(ControlError::new(ErrorCode::CeilingExceeded, message));
        }
        Ok(())
    }

    /// What the session's proxy needs to call one of its connectors.
    pub(super) async fn connector_access(
        self: &Arc<Self>,
        session: &SessionRecord,
        ConnectorAccessRequest { name, refused }: ConnectorAccessRequest,
    ) -> Result<ConnectorAccess> {
        if !session.plan.usable_connectors().contains(&name) {
            let message = "the session was not started with that connector";
            return Err(ControlError::new(ErrorCode::Forbidden, message));
        }
        let user = self.store.user(&session.owner).await?;
        let connector = self.fresh_connector(user.user_id.clone(), name, refused).await?;
        self.check_connector_ceilings(&user, &session.plan, &connector).await?;
        let ConnectorRecord { endpoint, tools, .. } = connector;
        let renew_at = endpoint.grant.and_then(|grant| grant.renew_at);
        let left = renew_at.map(|time| time.duration_since(Timestamp::now()).as_secs());
        Ok(ConnectorAccess {
            url: endpoint.url,
            token: endpoint.token,
            header: endpoint.header,
            tools,
            renew_in_secs: left.unwrap_or(MAX_RENEWAL_SECS).clamp(1, MAX_RENEWAL_SECS) as u64,
        })
    }

    /// Lets a relay's proxy get the session's connectors.
    pub(crate) fn attach_connectors(
        self: &Arc<Self>,
        proxy: Proxy,
        session: &SessionRecord,
    ) -> Proxy {
        // The control plane owns its relays.
        let (control, session) = (Arc::downgrade(self), Arc::new(session.clone()));
        proxy.with_connectors(move |request| {
            let (control, session) = (control.upgrade(), session.clone());
            async move {
                let stopping = || Failure::new(ErrorCode::ServerStopping, "the server is stopping");
                let control = control.ok_or_else(stopping)?;
                let access = control.connector_access(&session, request).await;
                access
                    .map_err(ControlError::into_logged)
                    .map_err(|it| Failure::new(it.code, it.message))
            }
        })
    }

    /// See [`crate::infra::db::Store::fresh_connector`]. This finishes even if its caller is dropped.
    pub(super) async fn fresh_connector(
        self: &Arc<Self>,
        owner: UserId,
        name: String,
        refused: Option<Digest>,
    ) -> Result<ConnectorRecord> {
        let control = self.clone();
        let task = async move {
            let refresh = |endpoint| control.refresh_tokens(endpoint);
            control.store.fresh_connector((&owner, &name), refused, refresh).await
        };
        let outcome = tokio::spawn(task.in_current_span()).await;
        outcome.map_err(|error| ControlError::internal("refresh a connector's token", &error))?
    }
}
