//! Keeping a connector's access token fresh.
//!
//! A refresh token may work only once, and a second use can make the server revoke the whole grant.
//! So one request at a time refreshes, across all sessions and replicas, and the others wait for its
//! result.

use std::time::Duration;

use berth_protocol::connector::sign_in_again;
use berth_protocol::{Digest, ErrorCode, UserId};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use super::oauth::TokenError;
use super::queries::{ConnectorRecord, Endpoint};
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};

/// Well over the timeout of a refresh, so that only a replica that has died loses its lock.
const LOCK_PERIOD: SignedDuration = SignedDuration::from_secs(60);

/// How long to wait for another request's refresh. It is less than a client's timeout.
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// How often to try to store new tokens. They exist nowhere else.
const STORE_ATTEMPTS: u32 = 20;

impl ConnectorRecord {
    /// Fails if its owner must sign in again.
    pub(super) fn require_signed_in(&self) -> Result<()> {
        match &self.error {
            Some(error) => Err(ControlError::new(ErrorCode::ConnectorSignedOut, error)),
            None => Ok(()),
        }
    }
}

pub(super) fn token_refused(name: &str) -> ControlError {
    let message = format!(
        "the server of the connector {name} refused its token. Store another with: berth connector \
         add {name} --url URL --replace"
    );
    ControlError::new(ErrorCode::ConnectorTokenRefused, message)
}

fn not_refreshed(name: &str, why: &str) -> ControlError {
    let message = format!("cannot refresh the token of the connector {name}: {why}. Try again");
    ControlError::new(ErrorCode::ConnectorFailed, message)
}

impl Store {
    /// Returns a connector whose token is not about to expire, and is not the one with the digest
    /// `refused`. It must not be cancelled, or new tokens could be lost.
    pub(super) async fn fresh_connector<F: Future<Output = Result<Endpoint, TokenError>>>(
        &self,
        (owner, name): (&UserId, &str),
        refused: Option<Digest>,
        refresh: impl Fn(Endpoint) -> F,
    ) -> Result<ConnectorRecord> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            let mut connector = self.connector(owner, name).await?;
            connector.require_signed_in()?;
            let (endpoint, now) = (&connector.endpoint, Timestamp::now());
            let digest = endpoint.token.as_ref().map(|token| Digest::of(token.expose()));
            let is_refused = refused.is_some() && digest == refused;
            let Some(grant) = &endpoint.grant else {
                return if is_refused { Err(token_refused(name)) } else { Ok(connector) };
            };
            let has_passed = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
            let is_usable = !is_refused && !has_passed(grant.expires_at);
            if is_usable && !(has_passed(grant.renew_at) && grant.refresh_token.is_some()) {
                return Ok(connector);
            }
            if !self.lock_connector(&connector, now, now + LOCK_PERIOD).await? {
                if is_usable {
                    return Ok(connector);
                } else if Instant::now() > deadline {
                    return Err(not_refreshed(name, "another refresh has not finished"));
                }
                sleep(POLL_PERIOD).await;
                continue;
            }
            let mut failure = None;
            match refresh(connector.endpoint.clone()).await {
                Ok(endpoint) => connector.endpoint = endpoint,
                Err(TokenError::Refused(why)) => {
                    connector.error = Some(sign_in_again(name, &why).message)
                }
                Err(TokenError::Failed(why)) => failure = Some(not_refreshed(name, &why)),
            }
            self.store_refreshed(&connector).await?;
            connector.require_signed_in()?;
            return failure.filter(|_| !is_usable).map_or(Ok(connector), Err);
        }
    }

    async fn store_refreshed(&self, connector: &ConnectorRecord) -> Result<()> {
        for _ in 1..STORE_ATTEMPTS {
            match self.unlock_connector(connector).await {
                Ok(()) => return Ok(()),
                Err(error) => tracing::warn!(%error, "cannot store a connector's tokens yet"),
            }
            sleep(Duration::from_secs(1)).await;
        }
        self.unlock_connector(connector).await
    }
}
