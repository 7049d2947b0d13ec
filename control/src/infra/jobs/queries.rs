//! Rows that are worked on at a time, by one replica, and again if that fails.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use crate::infra::db::{FromRow, Millis, Store, count, int, optional_time, storable};
use crate::infra::error::Result;

/// A row whose replica has died is taken again after this.
const HELD_FOR: SignedDuration = SignedDuration::from_mins(2);

/// GitHub can deliver again for three days.
pub(crate) const DELIVERY_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Chore {
    Feeds,
    Deliveries,
    AutoFixes,
    Notifications,
    Prebuilds,
}

impl Chore {
    fn sql(self, text: &str) -> AssertSqlSafe<String> {
        let table = match self {
            Self::Feeds => "feeds",
            Self::Deliveries => "deliveries",
            Self::AutoFixes => "auto_fixes",
            Self::Notifications => "notifications",
            Self::Prebuilds => "prebuilds",
        };
        AssertSqlSafe(text.replace("CHORE", table))
    }
}

pub(crate) struct Task {
    pub(crate) id: String,
    /// This one included.
    pub(crate) attempts: u64,
    pub(crate) row: AnyRow,
}

impl Task {
    /// Decodes the job's row, which has every column of its table.
    pub(crate) fn decode<T: for<'r> sqlx::FromRow<'r, AnyRow>>(&self) -> Result<T> {
        Ok(T::from_row(&self.row)?)
    }
}

impl Store {
    pub(crate) async fn next_chore_time(&self, chore: Chore) -> Result<Option<Timestamp>> {
        let query = sqlx::query(chore.sql("SELECT MIN(next_at) AS time FROM CHORE"));
        optional_time(&query.fetch_one(&self.reader).await?, "time")
    }

    pub(crate) async fn take_tasks(
        &self,
        chore: Chore,
        most: usize,
        now: Timestamp,
    ) -> Result<Vec<Task>> {
        let query = sqlx::query(chore.sql(
            "UPDATE CHORE SET next_at = $2, attempts = attempts + 1 WHERE next_at <= $1
             AND id IN (SELECT id FROM CHORE WHERE next_at <= $1 ORDER BY next_at LIMIT $3) RETURNING *",
        ));
        let query = query
            .bind(now.as_millisecond())
            .bind((now + HELD_FOR).as_millisecond())
            .bind(int(most as u64));
        let task = |row: AnyRow| {
            Ok(Task { id: row.try_get("id")?, attempts: count(&row, "attempts")?, row })
        };
        query.fetch_all(&self.writer).await?.into_iter().map(task).collect()
    }

    /// A time that something else has set meanwhile stays.
    pub(crate) async fn put_back(
        &self,
        chore: Chore,
        task: &Task,
        next: Option<Timestamp>,
        error: Option<&str>,
    ) -> Result<()> {
        #[derive(FromRow)]
        struct Taken {
            next_at: Millis,
        }
        sqlx::query(chore.sql(
            "UPDATE CHORE SET next_at = CASE WHEN next_at = $2 THEN $3 ELSE next_at END, attempts = $4, error = $5 WHERE id = $1",
        ))
        .bind(&task.id)
        .bind(task.decode::<Taken>()?.next_at.0.as_millisecond())
        .bind(next.map(Timestamp::as_millisecond))
        .bind(error.map_or(0, |_| int(task.attempts)))
        .bind(error.map(storable))
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    pub(crate) async fn forget_old_work(&self, now: Timestamp) -> Result<()> {
        for (sql, life) in [
            ("DELETE FROM deliveries WHERE created_at < $1", DELIVERY_LIFE),
            ("DELETE FROM prebuilds WHERE used_at < $1", crate::environments::SNAPSHOT_LIFE),
            ("DELETE FROM tokens WHERE expires_at < $1", SignedDuration::ZERO),
        ] {
            sqlx::query(sql).bind((now - life).as_millisecond()).execute(&self.writer).await?;
        }
        let tidy = "DELETE FROM notifications WHERE next_at IS NULL; UPDATE deliveries SET body = NULL WHERE next_at IS NULL AND body IS NOT NULL";
        Ok(sqlx::raw_sql(tidy).execute(&self.writer).await.map(drop)?)
    }
}
