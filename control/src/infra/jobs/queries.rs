//! Claiming and finishing jobs. Each kind has a table with the columns `id`, `next_at`, `attempts`
//! and `error`.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use sqlx::any::AnyRow;

use crate::infra::db::{Count, FromRow, Millis, Store, sql_int, without_nul};
use crate::infra::error::Result;

/// A claimed job becomes due again after this long, in case its replica has died.
const CLAIM_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

/// How long a delivery is kept to detect repeats. GitHub can deliver again for three days.
pub(crate) const DELIVERY_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A kind of background job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum JobKind {
    Feeds,
    Deliveries,
    AutoFixes,
    Notifications,
    Prebuilds,
}

impl JobKind {
    /// The table of this kind's jobs.
    pub(super) fn table(self) -> &'static str {
        match self {
            Self::Feeds => "feeds",
            Self::Deliveries => "deliveries",
            Self::AutoFixes => "auto_fixes",
            Self::Notifications => "notifications",
            Self::Prebuilds => "prebuilds",
        }
    }

    /// Replaces `JOBS` in a query with this kind's table.
    fn sql(self, text: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(text.replace("JOBS", self.table()))
    }
}

/// A claimed job.
pub(crate) struct Job {
    pub(crate) id: String,
    /// How many attempts there have been since the last success, including this one.
    pub(crate) attempts: u64,
    claimed_until: Timestamp,
    row: AnyRow,
}

/// The columns that every kind of job has.
#[derive(FromRow)]
struct JobRow {
    id: String,
    attempts: Count,
    next_at: Millis,
}

impl Job {
    /// Decodes the job's row, which has every column of its table.
    pub(crate) fn decode<T: for<'r> FromRow<'r, AnyRow>>(&self) -> Result<T> {
        Ok(T::from_row(&self.row)?)
    }
}

impl Store {
    pub(super) async fn next_job_time(&self, kind: JobKind) -> Result<Option<Timestamp>> {
        let query = sqlx::query_scalar(kind.sql("SELECT MIN(next_at) AS time FROM JOBS"));
        let time: Option<Millis> = query.fetch_one(&self.reader).await?;
        Ok(time.map(|time| time.0))
    }

    /// Claims up to `limit` jobs that are due, by moving their next time into the future.
    pub(crate) async fn claim_jobs(
        &self,
        kind: JobKind,
        limit: usize,
        now: Timestamp,
    ) -> Result<Vec<Job>> {
        let query = sqlx::query(kind.sql(
            "UPDATE JOBS SET next_at = $2, attempts = attempts + 1 WHERE next_at <= $1
             AND id IN (SELECT id FROM JOBS WHERE next_at <= $1 ORDER BY next_at LIMIT $3)
             RETURNING *",
        ));
        let query = query
            .bind(now.as_millisecond())
            .bind((now + CLAIM_TIMEOUT).as_millisecond())
            .bind(sql_int(limit as u64));
        let job = |row: AnyRow| {
            let JobRow { id, attempts, next_at } = JobRow::from_row(&row)?;
            Ok(Job { id, attempts: attempts.0, claimed_until: next_at.0, row })
        };
        query.fetch_all(&self.writer).await?.into_iter().map(job).collect()
    }

    /// Stores when the job runs next, and its error. A time that was set while the job ran is left
    /// alone.
    pub(super) async fn finish_job(
        &self,
        kind: JobKind,
        job: &Job,
        next: Option<Timestamp>,
        error: Option<&str>,
    ) -> Result<()> {
        sqlx::query(kind.sql(
            "UPDATE JOBS SET next_at = CASE WHEN next_at = $2 THEN $3 ELSE next_at END, attempts
             = $4, error = $5 WHERE id = $1",
        ))
        .bind(&job.id)
        .bind(job.claimed_until.as_millisecond())
        .bind(next.map(Timestamp::as_millisecond))
        .bind(error.map_or(0, |_| sql_int(job.attempts)))
        .bind(error.map(without_nul))
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    /// Deletes old deliveries, unused prebuilds, expired tokens and finished notifications.
    pub(in crate::infra) async fn delete_finished_work(&self, now: Timestamp) -> Result<()> {
        for (sql, retention) in [
            ("DELETE FROM deliveries WHERE created_at < $1", DELIVERY_RETENTION),
            ("DELETE FROM prebuilds WHERE used_at < $1", crate::environments::SNAPSHOT_TTL),
            ("DELETE FROM tokens WHERE expires_at < $1", SignedDuration::ZERO),
        ] {
            sqlx::query(sql).bind((now - retention).as_millisecond()).execute(&self.writer).await?;
        }
        let sql = "DELETE FROM notifications WHERE next_at IS NULL;
            UPDATE deliveries SET body = NULL WHERE next_at IS NULL AND body IS NOT NULL";
        Ok(sqlx::raw_sql(sql).execute(&self.writer).await.map(drop)?)
    }
}
