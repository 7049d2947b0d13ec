//! Which previews are shared, and the passes with which browsers enter them.
//!
//! A pass is a ticket or a cookie. It opens one preview, and works only while the token that it was
//! made with does. Only its hash is stored.

use berth_protocol::{Digest, Secret, SessionId};
use jiff::{SignedDuration, Timestamp};

use super::address::Preview;
use crate::infra::db::{Count, Parsed, Store, now_ms};
use crate::infra::error::Result;
use crate::infra::sealing::{new_token, token_hash};
use crate::infra::signals::Topic;

const TICKET_TTL: SignedDuration = SignedDuration::from_mins(1);
pub(super) const COOKIE_TTL: SignedDuration = SignedDuration::from_hours(7 * 24);

fn expiry(ttl: SignedDuration) -> i64 {
    (Timestamp::now() + ttl).as_millisecond()
}

impl Store {
    pub(super) async fn share_preview(&self, preview: &Preview, shared: bool) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(if shared {
            "INSERT INTO shared_previews VALUES ($1, $2) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM shared_previews WHERE session_id = $1 AND port = $2"
        });
        let query = query.bind(preview.session.as_str()).bind(i64::from(preview.port));
        query.execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Access]).await
    }

    pub(super) async fn shared_ports(&self, session: &SessionId) -> Result<Vec<u16>> {
        let query = sqlx::query_scalar::<_, Count>(
            "SELECT port FROM shared_previews WHERE session_id = $1 ORDER BY port",
        );
        let ports = query.bind(session.as_str()).fetch_all(&self.reader).await?;
        Ok(ports.into_iter().map(|port| port.0 as u16).collect())
    }

    /// Makes a ticket for the token with the hash `made_with`, and removes the expired passes.
    pub(super) async fn add_preview_ticket(
        &self,
        preview: &Preview,
        made_with: Digest,
    ) -> Result<Secret> {
        let (ticket, mut transaction) = (new_token(), self.writer.begin().await?);
        let query = sqlx::query("DELETE FROM preview_passes WHERE expires_at <= $1");
        query.bind(now_ms()).execute(&mut *transaction).await?;
        sqlx::query("INSERT INTO preview_passes VALUES ($1, 'ticket', $2, $3, $4, $5)")
            .bind(token_hash(&ticket))
            .bind(preview.session.as_str())
            .bind(i64::from(preview.port))
            .bind(made_with.to_string())
            .bind(expiry(TICKET_TTL))
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await.map(|()| ticket)?)
    }

    /// Uses up a ticket, and returns the cookie that takes its place.
    pub(super) async fn trade_preview_ticket(
        &self,
        preview: &Preview,
        ticket: &Secret,
    ) -> Result<Option<Secret>> {
        let cookie = new_token();
        let traded = sqlx::query(
            "UPDATE preview_passes SET hash = $1, kind = 'cookie', expires_at = $2
             WHERE hash = $3 AND kind = 'ticket' AND session_id = $4 AND port = $5
             AND expires_at > $6",
        )
        .bind(token_hash(&cookie))
        .bind(expiry(COOKIE_TTL))
        .bind(token_hash(ticket))
        .bind(preview.session.as_str())
        .bind(i64::from(preview.port))
        .bind(now_ms())
        .execute(&self.writer)
        .await?;
        Ok((traded.rows_affected() > 0).then_some(cookie))
    }

    /// The hash of the token that a preview's cookie was made with.
    pub(super) async fn preview_cookie_token(
        &self,
        preview: &Preview,
        cookie: &Secret,
    ) -> Result<Option<Digest>> {
        let query = sqlx::query_scalar::<_, Parsed<Digest>>(
            "SELECT made_with FROM preview_passes WHERE hash = $1 AND kind = 'cookie'
             AND session_id = $2 AND port = $3 AND expires_at > $4",
        );
        let query = query.bind(token_hash(cookie)).bind(preview.session.as_str());
        let query = query.bind(i64::from(preview.port)).bind(now_ms());
        Ok(query.fetch_optional(&self.reader).await?.map(|token| token.0))
    }
}
