//! Events in repositories: which repositories routines subscribe to, which of those are polled (feeds), and
//! the events that have arrived (deliveries).

use berth_protocol::routine::Feed;
use berth_protocol::{Repository, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use super::routines::RoutineRecord;
use crate::forge::fingerprint::{EarlierDelivery, Fingerprint, Times};
use crate::forge::{Event, Site, Subject, repository_key};
use crate::infra::db::{
    FromRow, Json, Millis, Parsed, Store, now_ms, sql_int, to_json, without_nul,
};
use crate::infra::error::Result;
use crate::infra::jobs::JobKind;
use crate::infra::signals::Topic;

/// Replaces a routine's subscriptions, and starts polling each repository that has no feed yet.
pub(crate) async fn subscribe(
    connection: &mut AnyConnection,
    routine: &RoutineRecord,
) -> Result<()> {
    let id = routine.id.as_str();
    let owner = &routine.owner;
    sqlx::query("DELETE FROM subscriptions WHERE routine_id = $1")
        .bind(id)
        .execute(&mut *connection)
        .await?;
    for repository in routine.spec.repositories.iter().filter(|_| !routine.spec.github.is_empty()) {
        let key = repository_key(repository);
        let query = sqlx::query("INSERT INTO subscriptions VALUES ($1, $2) ON CONFLICT DO NOTHING");
        query.bind(&key).bind(id).execute(&mut *connection).await?;
        let query = sqlx::query(
            "INSERT INTO feeds (id, next_at, owner_id, repository, url, created_at)
             VALUES ($1, $2, $3, $4, $5, $2) ON CONFLICT DO NOTHING",
        );
        let query =
            query.bind(format!("{owner} {key}")).bind(now_ms()).bind(owner.as_str()).bind(&key);
        query.bind(repository.to_string()).execute(&mut *connection).await?;
    }
    delete_unused(connection, owner).await
}

/// Deletes the user's feeds that none of their routines subscribes to.
pub(super) async fn delete_unused(connection: &mut AnyConnection, owner: &UserId) -> Result<()> {
    let query = sqlx::query(
        "DELETE FROM feeds WHERE owner_id = $1 AND NOT EXISTS (SELECT 1 FROM subscriptions
         JOIN routines ON routines.id = routine_id
         WHERE subscriptions.repository = feeds.repository AND routines.owner_id = $1)",
    );
    Ok(query.bind(owner.as_str()).execute(connection).await.map(drop)?)
}

/// The row of a job that polls a repository's events for one user.
#[derive(FromRow)]
pub(crate) struct FeedRow {
    pub(crate) owner_id: Parsed<UserId>,
    pub(crate) url: Parsed<Repository>,
    /// When polling started. Earlier events are ignored.
    pub(crate) created_at: Millis,
    /// `None` while a webhook delivers the repository's events.
    next_at: Option<Millis>,
    error: Option<String>,
}

/// The row of a job that fires the routines that want an event.
#[derive(FromRow)]
pub(crate) struct DeliveryRow {
    /// `None` if the event was delivered to the App, for all users.
    pub(crate) owner_id: Option<Parsed<UserId>>,
    pub(crate) body: Json<Event>,
    /// The same for all deliveries of one event. `None` in a row from release 0.1.0.
    pub(crate) event_id: Option<String>,
}

#[derive(FromRow)]
struct EarlierDeliveryRow {
    event_id: String,
    channel: String,
    event_at: Millis,
    changed_at: Option<Millis>,
}

impl From<EarlierDeliveryRow> for EarlierDelivery {
    fn from(row: EarlierDeliveryRow) -> Self {
        let times =
            Times { event_at: row.event_at.0, changed_at: row.changed_at.map(|time| time.0) };
        Self { event_id: row.event_id, channel: row.channel, times }
    }
}

impl Store {
    /// Reports how each of a routine's repositories gets its events.
    pub(crate) async fn feeds(&self, routine: &RoutineRecord) -> Result<Vec<Feed>> {
        let query = sqlx::query_as::<_, FeedRow>(
            "SELECT feeds.* FROM subscriptions JOIN feeds USING (repository)
             WHERE routine_id = $1 AND owner_id = $2 ORDER BY url",
        );
        let rows = query
            .bind(routine.id.as_str())
            .bind(routine.owner.as_str())
            .fetch_all(&self.reader)
            .await?;
        let feed = |row: FeedRow| Feed {
            repository: row.url.0,
            polled: row.next_at.is_some(),
            error: row.error,
        };
        Ok(rows.into_iter().map(feed).collect())
    }

    /// Queues an event for its routines, unless a delivery with this id is already stored.
    pub(crate) async fn queue_delivery(
        &self,
        id: &str,
        owner: Option<&UserId>,
        event: &Event,
        fingerprint: &Fingerprint,
    ) -> Result<()> {
        let digest = fingerprint.digest.hex();
        let mut transaction = self.writer.begin().await?;
        // The lock lets two copies that arrive at once see each other.
        let lock = sqlx::query("UPDATE feeds SET url = url WHERE repository = $1");
        lock.bind(repository_key(&event.repository)).execute(&mut *transaction).await?;
        let query = sqlx::query_as::<_, EarlierDeliveryRow>(
            "SELECT event_id, channel, event_at, changed_at FROM deliveries WHERE fingerprint = $1
             ORDER BY created_at DESC LIMIT 200",
        );

        let rows = query.bind(&digest).fetch_all(&mut *transaction).await?;
        let earlier: Vec<_> = rows.into_iter().rev().map(EarlierDelivery::from).collect();
        let query = sqlx::query(
            "INSERT INTO deliveries (id, next_at, owner_id, body, created_at, event_id, channel,
             fingerprint, event_at, changed_at)
             VALUES ($1, $2, $3, $4, $2, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        );
        let query = query
            .bind(without_nul(id))
            .bind(now_ms())
            .bind(owner.map(ToString::to_string))
            .bind(to_json(event));
        let query = query
            .bind(without_nul(fingerprint.copy_of(&earlier).unwrap_or(id)))
            .bind(&fingerprint.channel)
            .bind(digest);
        let Times { event_at, changed_at } = fingerprint.times;
        let query =
            query.bind(event_at.as_millisecond()).bind(changed_at.map(Timestamp::as_millisecond));
        query.execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Jobs(JobKind::Deliveries)]).await
    }

    pub(crate) async fn has_delivery(&self, id: &str) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM deliveries WHERE id = $1").bind(without_nul(id));
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// Records that a webhook delivered an event for this repository, to one user or to the App.
    /// Polling of the repository stops, and auto-fix polls the event's pull request now.
    pub(crate) async fn record_webhook(
        &self,
        repository: &str,
        owner: Option<&UserId>,
        subject: &Subject,
    ) -> Result<()> {
        let owner = owner.map_or("", UserId::as_str);
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "UPDATE feeds SET next_at = NULL, error = NULL
             WHERE repository = $1 AND $2 IN ('', owner_id)",
        );
        query.bind(repository).bind(owner).execute(&mut *transaction).await?;
        let query = sqlx::query(
            "UPDATE auto_fixes SET next_at = $5
             WHERE repository = $1 AND $2 IN ('', owner_id) AND (number = $3 OR head = $4)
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
            "UPDATE feeds SET next_at = $3, created_at = $3
             WHERE next_at IS NULL AND repository LIKE $1 AND $2 IN ('', owner_id)",
        );
        let query = query.bind(format!("{}/%", site.name())).bind(owner.map_or("", UserId::as_str));
        query.bind(now_ms()).execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Jobs(JobKind::Feeds)]).await
    }
}
