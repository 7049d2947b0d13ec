//! Routines, and saving them together with environments.

use berth_protocol::routine::RoutineSpec;
use berth_protocol::{AtField, EnvironmentId, ErrorCode, RoutineId, Secret, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use super::feeds;
use crate::automation::schedule::Schedule;
use crate::environments::EnvironmentRecord;
use crate::identity::Login;
use crate::infra::db::{
    Count, FromRow, Json, Millis, Parsed, Store, on_duplicate, sql_int, to_json, without_nul,
};
use crate::infra::error::Result;
use crate::infra::jobs::JobKind;
use crate::infra::sealing::{new_token, token_hash};
use crate::infra::signals::Topic;

/// A stored routine.
#[derive(Clone)]
pub(crate) struct RoutineRecord {
    pub(crate) id: RoutineId,
    pub(crate) owner: UserId,
    pub(crate) environment_id: EnvironmentId,
    /// Its `environment` is always `None`. See `environment_id`.
    pub(crate) spec: RoutineSpec,
    /// The version that was read, or 0 for a record that is not saved yet.
    pub(crate) version: u64,
    /// Why the routine is paused, if it is.
    pub(crate) paused: Option<String>,
    pub(crate) next_at: Option<Timestamp>,
    /// Whether saving replaces the stored `next_at`. An edit that leaves the schedule alone must
    /// not lose a run that is due.
    pub(crate) is_rescheduled: bool,
    /// How many runs in a row have failed.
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
}

#[derive(FromRow)]
struct RoutineRow {
    id: Parsed<RoutineId>,
    owner_id: Parsed<UserId>,
    environment_id: Parsed<EnvironmentId>,
    spec: Json<RoutineSpec>,
    version: Count,
    paused: Option<String>,
    next_at: Option<Millis>,
    failures: Count,
    token_hash: Option<String>,
    created_at: Millis,
}

impl From<RoutineRow> for RoutineRecord {
    fn from(row: RoutineRow) -> Self {
        Self {
            id: row.id.0,
            owner: row.owner_id.0,
            environment_id: row.environment_id.0,
            spec: row.spec.0,
            version: row.version.0,
            paused: row.paused,
            next_at: row.next_at.map(|time| time.0),
            is_rescheduled: false,
            failures: row.failures.0,
            has_token: row.token_hash.is_some(),
            created_at: row.created_at.0,
        }
    }
}

/// Loads a routine, and locks its row until the transaction ends.
pub(crate) async fn lock(
    connection: &mut AnyConnection,
    id: &RoutineId,
) -> Result<Option<RoutineRecord>> {
    let query = sqlx::query_as::<_, RoutineRow>(
        "UPDATE routines SET failures = failures WHERE id = $1 RETURNING *",
    );
    Ok(query.bind(id.as_str()).fetch_optional(connection).await?.map(Into::into))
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
        .bind(sql_int(routine.failures));
    Ok(query.execute(connection).await.map(drop)?)
}

impl Store {
    /// Creates or updates all of these records. Returns false, and saves none, if one was changed
    /// or deleted after it was read.
    pub(crate) async fn save_declared(
        &self,
        environments: &[EnvironmentRecord],
        routines: &[RoutineRecord],
    ) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        for environment in environments {
            if !crate::environments::save_environment(&mut transaction, environment).await? {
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
            let taken = format!(
                "a routine named {name} exists already. Change it with: berth routine update {}",
                berth_protocol::quote_name(name)
            );
            sqlx::query(
                "INSERT INTO routines (id, owner_id, environment_id, name_key, spec, next_at, \
                 failures,
 created_at)
                 VALUES ($1, $2, $3, $4, $5, $6, 0, $7) ON CONFLICT (id) DO UPDATE
                 SET environment_id = $3, name_key = $4,
                 spec = $5, version = routines.version + 1,
                 next_at = CASE WHEN routines.paused IS NULL AND $8 = 1
                 THEN $6 ELSE routines.next_at END",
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
            .map_err(on_duplicate(ErrorCode::NameTaken, taken))
            .at("name")?;
            feeds::subscribe(&mut transaction, routine).await?;
        }
        self.commit_policy_change(transaction).await?;
        self.signals.send(&Topic::Schedule);
        self.signals.send(&Topic::Jobs(JobKind::Feeds));
        Ok(true)
    }

    async fn routines_by(
        &self,
        sql: &'static str,
        first: &str,
        second: &str,
    ) -> Result<Vec<RoutineRecord>> {
        let rows = sqlx::query_as::<_, RoutineRow>(sql)
            .bind(without_nul(first))
            .bind(without_nul(second))
            .fetch_all(&self.reader)
            .await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    pub(crate) async fn routines(&self, owner: &UserId) -> Result<Vec<RoutineRecord>> {
        let query = sqlx::query_as::<_, RoutineRow>(
            "SELECT * FROM routines WHERE owner_id = $1 ORDER BY name_key",
        )
        .bind(owner.as_str());
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(Into::into).collect())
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

    /// Lists the unpaused routines that subscribe to a repository, of one user or of all.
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
        let query = sqlx::query_as::<_, RoutineRow>(
            "SELECT * FROM routines WHERE next_at <= $1 ORDER BY next_at LIMIT 256",
        );
        let rows = query.bind(now.as_millisecond()).fetch_all(&self.reader).await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    pub(crate) async fn next_routine_time(&self) -> Result<Option<Timestamp>> {
        let query =
            sqlx::query_scalar::<_, Option<Millis>>("SELECT MIN(next_at) AS time FROM routines");
        Ok(query.fetch_one(&self.reader).await?.map(|time| time.0))
    }

    /// Whether a routine or an auto-fix may start a turn, or a notification is yet to be sent.
    pub(crate) async fn has_triggers(&self) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 FROM routines WHERE paused IS NULL UNION ALL SELECT 1 FROM auto_fixes
             UNION ALL SELECT 1 FROM notifications WHERE next_at IS NOT NULL LIMIT 1",
        );
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// Pauses a routine for `reason`, or with no reason resumes it. The runs that were due while it
    /// was paused are not made up.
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
            let next_at = Schedule::of(&routine.spec)?.after(now);
            let changed =
                RoutineRecord { paused: reason.map(String::from), next_at, failures: 0, ..routine };
            save_progress(&mut transaction, &changed).await?;
            // A feed is not polled while all of its routines are paused. Skip the events of that
            // time.
            let query = sqlx::query(
                "UPDATE feeds SET created_at = $2
                 WHERE owner_id = $3 AND repository IN (SELECT repository FROM subscriptions
                 WHERE routine_id = $1)
                 AND NOT EXISTS (SELECT 1 FROM subscriptions
                 JOIN routines ON routines.id = routine_id
                     WHERE subscriptions.repository = feeds.repository AND routines.owner_id = $3
                     AND paused IS NULL AND routines.id <> $1)",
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

    /// Replaces a routine's token with a new one that depends on `parent`. With no parent, it only
    /// revokes the token, and the returned secret is not valid.
    pub(crate) async fn set_routine_token(
        &self,
        id: &RoutineId,
        parent: Option<&Login>,
    ) -> Result<Secret> {
        let token = new_token();
        let mut transaction = self.writer.begin().await?;
        let made_with =
            crate::identity::token_ancestry(&mut transaction, parent.map(|parent| parent.hash))
                .await?;
        let query =
            sqlx::query("UPDATE routines SET token_hash = $2, token_made_with = $3 WHERE id = $1");
        query
            .bind(id.as_str())
            .bind(parent.map(|_| token_hash(&token)))
            .bind(made_with)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await.map(|()| token)?)
    }

    /// Deletes a routine and its runs. Their sessions stay.
    pub(crate) async fn delete_routine(&self, routine: &RoutineRecord) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("DELETE FROM routines WHERE id = $1")
            .bind(routine.id.as_str())
            .execute(&mut *transaction)
            .await?;
        feeds::delete_unused(&mut transaction, &routine.owner).await?;
        Ok(transaction.commit().await?)
    }
}
