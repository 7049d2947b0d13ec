//! Routines.

use berth_protocol::routine::RoutineSpec;
use berth_protocol::{EnvironmentId, RoutineId, Secret, UserId};
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::feeds;
use crate::environments::EnvironmentRecord;
use crate::infra::db::{
    Store, count, document, optional_time, or_conflict, parsed, time, to_json, without_nul,
};
use crate::infra::error::Result;
use crate::infra::jobs::JobKind;
use crate::infra::sealing::{new_token, token_hash};
use crate::infra::signals::Topic;

#[derive(Clone)]
pub(crate) struct RoutineRecord {
    pub(crate) id: RoutineId,
    pub(crate) owner: UserId,
    pub(crate) environment_id: EnvironmentId,
    /// It names no environment.
    pub(crate) spec: RoutineSpec,
    /// As it was read, or 0 if it has never been saved.
    pub(crate) version: u64,
    pub(crate) paused: Option<String>,
    pub(crate) next_at: Option<Timestamp>,
    /// Whether saving it replaces the stored next time. An edit of anything else must not lose a
    /// time that is due.
    pub(crate) is_rescheduled: bool,
    pub(crate) failures: u64,
    pub(crate) has_token: bool,
    pub(crate) created_at: Timestamp,
}

impl RoutineRecord {
    pub(crate) fn new(
        owner: &UserId,
        environment_id: EnvironmentId,
        spec: RoutineSpec,
        next_at: Option<Timestamp>,
    ) -> Self {
        Self {
            id: RoutineId::generate(),
            owner: owner.clone(),
            environment_id,
            spec,
            version: 0,
            paused: None,
            next_at,
            is_rescheduled: true,
            failures: 0,
            has_token: false,
            created_at: Timestamp::now(),
        }
    }

    fn from_row(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            id: parsed(row, "id")?,
            owner: parsed(row, "owner_id")?,
            environment_id: parsed(row, "environment_id")?,
            spec: document(row, "spec")?,
            version: count(row, "version")?,
            paused: row.try_get("paused")?,
            next_at: optional_time(row, "next_at")?,
            is_rescheduled: false,
            failures: count(row, "failures")?,
            has_token: row.try_get::<Option<String>, _>("token_hash")?.is_some(),
            created_at: time(row, "created_at")?,
        })
    }
}

/// Keeps its row locked.
pub(crate) async fn lock(
    connection: &mut AnyConnection,
    id: &RoutineId,
) -> Result<Option<RoutineRecord>> {
    let query = sqlx::query("UPDATE routines SET failures = failures WHERE id = $1 RETURNING *");
    query
        .bind(id.as_str())
        .fetch_optional(connection)
        .await?
        .as_ref()
        .map(RoutineRecord::from_row)
        .transpose()
}

/// Stores what firing, failing and pausing change.
pub(super) async fn save_progress(
    connection: &mut AnyConnection,
    routine: &RoutineRecord,
) -> Result<()> {
    let query =
        sqlx::query("UPDATE routines SET paused = $2, next_at = $3, failures = $4 WHERE id = $1");
    let next_at =
        routine.next_at.filter(|_| routine.paused.is_none()).map(Timestamp::as_millisecond);
    let query = query
        .bind(routine.id.as_str())
        .bind(routine.paused.clone())
        .bind(next_at)
        .bind(crate::infra::db::sql_int(routine.failures));
    Ok(query.execute(connection).await.map(drop)?)
}

impl Store {
    /// Creates or updates all of them. Returns false, and saves none, if one has changed or gone
    /// since it was read.
    pub(crate) async fn save_declared(
        &self,
        environments: &[EnvironmentRecord],
        routines: &[RoutineRecord],
    ) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        for environment in environments {
            if !crate::environments::save(&mut transaction, environment).await? {
                return Ok(false);
            }
        }
        for routine in routines {
            let name = &routine.spec.name;
            if lock(&mut transaction, &routine.id).await?.map_or(0, |stored| stored.version)
                != routine.version
            {
                return Ok(false);
            }
            sqlx::query(
                "INSERT INTO routines (id, owner_id, environment_id, name_key, spec, next_at, failures, created_at)
                 VALUES ($1, $2, $3, $4, $5, $6, 0, $7) ON CONFLICT (id) DO UPDATE SET environment_id = $3, name_key = $4,
                 spec = $5, version = routines.version + 1,
                 next_at = CASE WHEN routines.paused IS NULL AND $8 = 1 THEN $6 ELSE routines.next_at END",
            )
            .bind(routine.id.as_str())
            .bind(routine.owner.as_str())
            .bind(routine.environment_id.as_str())
            .bind(name.to_lowercase())
            .bind(to_json(&routine.spec))
            .bind(routine.next_at.map(Timestamp::as_millisecond))
            .bind(routine.created_at.as_millisecond())
            .bind(i64::from(routine.is_rescheduled))
            .execute(&mut *transaction)
            .await
            .map_err(or_conflict(format!("a routine named {name} exists already. Change it with: berth routine update")))?;
            feeds::subscribe(&mut transaction, routine).await?;
        }
        self.commit_policy_change(transaction).await?;
        [Topic::Schedule, Topic::Jobs(JobKind::Feeds)]
            .iter()
            .for_each(|topic| self.signals.send(topic));
        Ok(true)
    }

    async fn routines_by(
        &self,
        sql: &'static str,
        first: &str,
        second: &str,
    ) -> Result<Vec<RoutineRecord>> {
        let rows = sqlx::query(sql)
            .bind(without_nul(first))
            .bind(without_nul(second))
            .fetch_all(&self.reader)
            .await?;
        rows.iter().map(RoutineRecord::from_row).collect()
    }

    pub(crate) async fn routines(&self, owner: &UserId) -> Result<Vec<RoutineRecord>> {
        let query = sqlx::query("SELECT * FROM routines WHERE owner_id = $1 ORDER BY name_key")
            .bind(owner.as_str());
        query.fetch_all(&self.reader).await?.iter().map(RoutineRecord::from_row).collect()
    }

    /// Finds by id or by name.
    pub(crate) async fn find_routine(
        &self,
        owner: &UserId,
        name: &str,
    ) -> Result<Option<RoutineRecord>> {
        let sql = "SELECT * FROM routines WHERE owner_id = $1 AND (id = $2 OR name_key = $2)";
        Ok(self.routines_by(sql, owner.as_str(), &name.to_lowercase()).await?.pop())
    }

    pub(crate) async fn routine_by_token(
        &self,
        id: &str,
        token: &Secret,
    ) -> Result<Option<RoutineRecord>> {
        Ok(self
            .routines_by(
                "SELECT * FROM routines WHERE id = $1 AND token_hash = $2",
                id,
                &token_hash(token),
            )
            .await?
            .pop())
    }

    /// Those that want this repository's events: of one user, or of all.
    pub(crate) async fn subscribers(
        &self,
        repository: &str,
        owner: Option<&UserId>,
    ) -> Result<Vec<RoutineRecord>> {
        let sql = "SELECT routines.* FROM subscriptions JOIN routines ON id = routine_id
                   WHERE repository = $1 AND $2 IN ('', owner_id) AND paused IS NULL";
        self.routines_by(sql, repository, owner.map_or("", UserId::as_str)).await
    }

    pub(crate) async fn due_routines(&self, now: Timestamp) -> Result<Vec<RoutineRecord>> {
        let query =
            sqlx::query("SELECT * FROM routines WHERE next_at <= $1 ORDER BY next_at LIMIT 256");
        query
            .bind(now.as_millisecond())
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(RoutineRecord::from_row)
            .collect()
    }

    pub(crate) async fn next_routine_time(&self) -> Result<Option<Timestamp>> {
        optional_time(
            &sqlx::query("SELECT MIN(next_at) AS time FROM routines")
                .fetch_one(&self.reader)
                .await?,
            "time",
        )
    }

    /// Whether a routine or an auto-fix may start a turn, or a notification is yet to be sent.
    pub(crate) async fn has_triggers(&self) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 FROM routines WHERE paused IS NULL UNION ALL SELECT 1 FROM auto_fixes
             UNION ALL SELECT 1 FROM notifications WHERE next_at IS NOT NULL LIMIT 1",
        );
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// The times that pass while it is paused are not made up for.
    pub(crate) async fn pause_routine(
        &self,
        id: &RoutineId,
        reason: Option<&str>,
        now: Timestamp,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let routine = lock(&mut transaction, id).await?;
        if let Some(routine) =
            routine.filter(|routine| routine.paused.is_some() != reason.is_some())
        {
            let next_at = crate::automation::schedule::Schedule::of(&routine.spec)?.after(now);
            let changed =
                RoutineRecord { paused: reason.map(String::from), next_at, failures: 0, ..routine };
            save_progress(&mut transaction, &changed).await?;
            // A feed that no routine wanted has not been polled, and is not caught up with.
            let query = sqlx::query(
                "UPDATE feeds SET created_at = $2 WHERE owner_id = $3 AND repository IN (SELECT repository FROM subscriptions WHERE routine_id = $1)
                 AND NOT EXISTS (SELECT 1 FROM subscriptions JOIN routines ON routines.id = routine_id
                     WHERE subscriptions.repository = feeds.repository AND routines.owner_id = $3 AND paused IS NULL AND routines.id <> $1)",
            );
            query
                .bind(id.as_str())
                .bind(now.as_millisecond())
                .bind(changed.owner.as_str())
                .execute(&mut *transaction)
                .await?;
        }
        self.commit(transaction, vec![Topic::Schedule]).await
    }

    /// Any earlier one stops working. With no maker, the routine has none.
    pub(crate) async fn set_routine_token(
        &self,
        id: &RoutineId,
        maker: Option<&crate::identity::Login>,
    ) -> Result<Secret> {
        let (token, mut transaction) = (new_token(), self.writer.begin().await?);
        let made_with =
            crate::identity::ancestry(&mut transaction, maker.map(|maker| maker.hash)).await?;
        let query =
            sqlx::query("UPDATE routines SET token_hash = $2, token_made_with = $3 WHERE id = $1");
        query
            .bind(id.as_str())
            .bind(maker.map(|_| token_hash(&token)))
            .bind(made_with)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await.map(|()| token)?)
    }

    /// Its runs go with it, and their sessions stay.
    pub(crate) async fn delete_routine(&self, routine: &RoutineRecord) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("DELETE FROM routines WHERE id = $1")
            .bind(routine.id.as_str())
            .execute(&mut *transaction)
            .await?;
        feeds::drop_unwanted(&mut transaction, &routine.owner).await?;
        Ok(transaction.commit().await?)
    }
}
