//! Which repositories' events are wanted, how they arrive, and those that have.

use berth_protocol::routine::Feed;
use berth_protocol::{Repository, UserId};
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::routines::RoutineRecord;
use crate::automation::github::event::{Happening, Subject};
use crate::automation::github::fingerprint::{Identity, Seen, Times};
use crate::automation::github::{Site, key};
use crate::infra::db::{
    Store, document, now_ms, optional, parsed, sql_int, time, to_json, without_nul,
};
use crate::infra::error::Result;
use crate::infra::jobs::{Job, JobKind};
use crate::infra::signals::Topic;

pub(crate) async fn subscribe(
    connection: &mut AnyConnection,
    routine: &RoutineRecord,
) -> Result<()> {
    let (id, owner) = (routine.id.as_str(), &routine.owner);
    sqlx::query("DELETE FROM subscriptions WHERE routine_id = $1")
        .bind(id)
        .execute(&mut *connection)
        .await?;
    for repository in routine.spec.repositories.iter().filter(|_| !routine.spec.github.is_empty()) {
        let (key, query) = (
            key(repository),
            sqlx::query("INSERT INTO subscriptions VALUES ($1, $2) ON CONFLICT DO NOTHING"),
        );
        query.bind(&key).bind(id).execute(&mut *connection).await?;
        let query = sqlx::query(
            "INSERT INTO feeds (id, next_at, owner_id, repository, url, created_at) VALUES ($1, $2, $3, $4, $5, $2) ON CONFLICT DO NOTHING",
        );
        let query =
            query.bind(format!("{owner} {key}")).bind(now_ms()).bind(owner.as_str()).bind(&key);
        query.bind(repository.to_string()).execute(&mut *connection).await?;
    }
    drop_unwanted(connection, owner).await
}

pub(super) async fn drop_unwanted(connection: &mut AnyConnection, owner: &UserId) -> Result<()> {
    let query = sqlx::query(
        "DELETE FROM feeds WHERE owner_id = $1 AND NOT EXISTS (SELECT 1 FROM subscriptions JOIN routines ON routines.id = routine_id
         WHERE subscriptions.repository = feeds.repository AND routines.owner_id = $1)",
    );
    Ok(query.bind(owner.as_str()).execute(connection).await.map(drop)?)
}

impl Job {
    /// Whose it is, what it polls, and since when.
    pub(crate) fn feed(&self) -> Result<(UserId, Repository, Timestamp)> {
        Ok((
            parsed(&self.row, "owner_id")?,
            parsed(&self.row, "url")?,
            time(&self.row, "created_at")?,
        ))
    }

    /// The same for all deliveries of one event.
    pub(crate) fn event_id(&self) -> Result<String> {
        Ok(self.row.try_get::<Option<String>, _>("event_id")?.unwrap_or(self.id.clone()))
    }

    pub(crate) fn delivery(&self) -> Result<(Option<UserId>, Happening)> {
        Ok((optional(&self.row, "owner_id")?, document(&self.row, "body")?))
    }
}

impl Store {
    pub(crate) async fn feeds(&self, routine: &RoutineRecord) -> Result<Vec<Feed>> {
        let query = sqlx::query(
            "SELECT feeds.* FROM subscriptions JOIN feeds USING (repository) WHERE routine_id = $1 AND owner_id = $2 ORDER BY url",
        );
        let rows = query
            .bind(routine.id.as_str())
            .bind(routine.owner.as_str())
            .fetch_all(&self.reader)
            .await?;
        let feed = |row| {
            let polled = crate::infra::db::optional_time(row, "next_at")?.is_some();
            Ok(Feed { repository: parsed(row, "url")?, polled, error: row.try_get("error")? })
        };
        rows.iter().map(feed).collect()
    }

    /// Stores an event for its routines, unless one with this id was taken.
    pub(crate) async fn take_delivery(
        &self,
        id: &str,
        owner: Option<&UserId>,
        happening: &Happening,
        identity: &Identity,
    ) -> Result<()> {
        let (mut transaction, fingerprint) =
            (self.writer.begin().await?, identity.fingerprint.hex());
        // The lock lets two copies that arrive at once see each other.
        let lock = sqlx::query("UPDATE feeds SET url = url WHERE repository = $1");
        lock.bind(key(&happening.repository)).execute(&mut *transaction).await?;
        let query = sqlx::query(
            "SELECT event_id, channel, event_at, changed_at FROM deliveries WHERE fingerprint = $1 ORDER BY created_at DESC LIMIT 200",
        );
        let seen = |row: &AnyRow| {
            let times = Times {
                event_at: time(row, "event_at")?,
                changed_at: crate::infra::db::optional_time(row, "changed_at")?,
            };
            Ok(Seen { event_id: row.try_get("event_id")?, channel: row.try_get("channel")?, times })
        };
        let rows = query.bind(&fingerprint).fetch_all(&mut *transaction).await?;
        let earlier = rows.iter().rev().map(seen).collect::<Result<Vec<_>>>()?;
        let query = sqlx::query(
            "INSERT INTO deliveries (id, next_at, owner_id, body, created_at, event_id, channel, fingerprint, event_at, changed_at)
             VALUES ($1, $2, $3, $4, $2, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        );
        let query = query
            .bind(without_nul(id))
            .bind(now_ms())
            .bind(owner.map(ToString::to_string))
            .bind(to_json(happening));
        let query = query
            .bind(without_nul(identity.copy_of(&earlier).unwrap_or(id)))
            .bind(&identity.channel)
            .bind(fingerprint);
        let Times { event_at, changed_at } = identity.times;
        let query =
            query.bind(event_at.as_millisecond()).bind(changed_at.map(Timestamp::as_millisecond));
        query.execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Jobs(JobKind::Deliveries)]).await
    }

    pub(crate) async fn has_delivery(&self, id: &str) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM deliveries WHERE id = $1").bind(without_nul(id));
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// A webhook has delivered for this repository, to one user or to the App. Its polling ends,
    /// and the auto-fixes of the pull request look now.
    pub(crate) async fn hear_of(
        &self,
        repository: &str,
        owner: Option<&UserId>,
        subject: &Subject,
    ) -> Result<()> {
        let (mut transaction, owner) =
            (self.writer.begin().await?, owner.map_or("", UserId::as_str));
        let query = sqlx::query(
            "UPDATE feeds SET next_at = NULL, error = NULL WHERE repository = $1 AND $2 IN ('', owner_id)",
        );
        query.bind(repository).bind(owner).execute(&mut *transaction).await?;
        let query = sqlx::query(
            "UPDATE auto_fixes SET next_at = $5 WHERE repository = $1 AND $2 IN ('', owner_id) AND (number = $3 OR head = $4)
             AND error IS NULL",
        );
        let query = query
            .bind(repository)
            .bind(owner)
            .bind(subject.number.map(sql_int))
            .bind(subject.commit.as_deref().map(without_nul));
        query.bind(now_ms()).execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Jobs(JobKind::AutoFixes)]).await
    }

    /// Polls a site's repositories again from now on, for one user or for all.
    pub(crate) async fn resume_polling(&self, site: &Site, owner: Option<&UserId>) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "UPDATE feeds SET next_at = $3, created_at = $3 WHERE next_at IS NULL AND repository LIKE $1 AND $2 IN ('', owner_id)",
        );
        let query = query.bind(format!("{}/%", site.name())).bind(owner.map_or("", UserId::as_str));
        query.bind(now_ms()).execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Jobs(JobKind::Feeds)]).await
    }
}
