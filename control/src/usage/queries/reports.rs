//! Sums of what sessions have used.

use berth_protocol::UserId;
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::usage::{DailyUsage, Usage, UsageRow};
use jiff::{SignedDuration, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{HOUR_MS, dollars, start_of};
use crate::infra::db::{Store, count, document, optional, parsed};
use crate::infra::error::Result;

impl Store {
    pub(crate) async fn daily_usage(
        &self,
        owner: Option<&UserId>,
        since: Timestamp,
    ) -> Result<Vec<DailyUsage>> {
        let query = sqlx::query(
            "SELECT hour_at - hour_at % 86400000 AS day_at, CAST(SUM(cost) AS BIGINT) AS cost, CAST(SUM(sandbox_ms) AS BIGINT) AS sandbox_ms
             FROM (SELECT owner_id, hour_at, cost, sandbox_ms FROM charges UNION ALL
                 SELECT owner_id, $3, 0, $3 - state_since FROM leases JOIN sessions ON id = session_id WHERE state_since <= $3
             ) AS parts WHERE hour_at >= $2 AND $1 IN ('', owner_id) GROUP BY 1 ORDER BY 1",
        );
        let rows = query
            .bind(owner.map_or("", UserId::as_str))
            .bind(since.as_millisecond())
            .bind(crate::infra::db::now_ms())
            .fetch_all(&self.reader)
            .await?;
        let day = |row| {
            Ok(DailyUsage {
                day: crate::infra::db::time(row, "day_at")?,
                cost_usd: dollars(row, "cost")?,
                sandbox_seconds: count(row, "sandbox_ms")? as f64 / 1e3,
            })
        };
        rows.iter().map(day).collect()
    }

    /// Of one user, or of all. Returns the start of the first hour too.
    pub(crate) async fn usage(
        &self,
        owner: Option<&UserId>,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<(Timestamp, Vec<UsageRow>)> {
        let query = sqlx::query(
            "SELECT sums.*, email, environments.spec AS environment, routines.spec AS routine FROM (
                SELECT owner_id, environment_id, routine_id, COUNT(DISTINCT session_id) AS sessions, CAST(SUM(cost) AS BIGINT) AS cost,
                CAST(SUM(input_tokens) AS BIGINT) AS input_tokens, CAST(SUM(output_tokens) AS BIGINT) AS output_tokens,
                CAST(SUM(cache_write_tokens) AS BIGINT) AS cache_write_tokens, CAST(SUM(cache_read_tokens) AS BIGINT) AS cache_read_tokens,
                CAST(SUM(sandbox_ms) AS BIGINT) AS sandbox_ms FROM (
                    SELECT * FROM charges WHERE hour_at >= $2 UNION ALL
                    SELECT id, 0, owner_id, environment_id, routine_id, 0, 0, 0, 0, 0, $3 - state_since
                    FROM leases JOIN sessions ON id = session_id WHERE state_since <= $3 AND $2 <= $3
                ) AS parts WHERE $1 IN ('', owner_id) GROUP BY owner_id, environment_id, routine_id
             ) AS sums JOIN users ON users.id = sums.owner_id JOIN environments ON environments.id = sums.environment_id
             LEFT JOIN routines ON routines.id = routine_id ORDER BY cost DESC, sandbox_ms DESC",
        );
        let start = start_of(HOUR_MS, since.max(Timestamp::UNIX_EPOCH));
        let query =
            query.bind(owner.map_or("", UserId::as_str)).bind(start).bind(now.as_millisecond());
        let rows =
            query.fetch_all(&self.reader).await?.iter().map(usage_row).collect::<Result<_>>()?;
        Ok((Timestamp::UNIX_EPOCH + SignedDuration::from_millis(start), rows))
    }
}

fn usage_row(row: &AnyRow) -> Result<UsageRow> {
    Ok(UsageRow {
        user_id: parsed(row, "owner_id")?,
        user: row.try_get("email")?,
        environment_id: parsed(row, "environment_id")?,
        environment: document::<EnvironmentSpec>(row, "environment")?.name,
        routine_id: optional(row, "routine_id")?,
        routine: match row.try_get::<Option<String>, _>("routine")? {
            Some(_) => Some(document::<RoutineSpec>(row, "routine")?.name),
            None => row.try_get("routine_id")?,
        },
        sessions: count(row, "sessions")?,
        usage: Usage {
            cost_usd: dollars(row, "cost")?,
            input_tokens: count(row, "input_tokens")?,
            output_tokens: count(row, "output_tokens")?,
            cache_write_tokens: count(row, "cache_write_tokens")?,
            cache_read_tokens: count(row, "cache_read_tokens")?,
            sandbox_seconds: count(row, "sandbox_ms")? as f64 / 1e3,
        },
    })
}
