//! Usage reports. They include the time that running sandboxes have used so far.

use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::usage::{DailyUsage, Usage, UsageRow};
use berth_protocol::{EnvironmentId, RoutineId, UserId};
use jiff::{SignedDuration, Timestamp};

use crate::infra::db::{Count, FromRow, Json, Millis, Parsed, Store, now_ms};
use crate::infra::error::Result;
use crate::usage::units::{HOUR_MS, start_of, to_dollars};

#[derive(FromRow)]
struct DayRow {
    day_at: Millis,
    cost: Count,
    sandbox_ms: Count,
}

#[derive(FromRow)]
struct SumsRow {
    owner_id: Parsed<UserId>,
    email: String,
    environment_id: Parsed<EnvironmentId>,
    environment: Json<EnvironmentSpec>,
    routine_id: Option<Parsed<RoutineId>>,
    /// `None` if the routine was deleted. The report then names it by its id.
    routine: Option<Json<RoutineSpec>>,
    sessions: Count,
    cost: Count,
    input_tokens: Count,
    output_tokens: Count,
    cache_write_tokens: Count,
    cache_read_tokens: Count,
    sandbox_ms: Count,
}

impl From<SumsRow> for UsageRow {
    fn from(row: SumsRow) -> Self {
        let routine_id = row.routine_id.map(|id| id.0);
        let routine_name = row.routine.map(|Json(spec)| spec.name);
        Self {
            user_id: row.owner_id.0,
            user: row.email,
            environment_id: row.environment_id.0,
            environment: row.environment.0.name,
            routine: routine_name.or_else(|| routine_id.as_ref().map(ToString::to_string)),
            routine_id,
            sessions: row.sessions.0,
            usage: Usage {
                cost_usd: to_dollars(row.cost),
                input_tokens: row.input_tokens.0,
                output_tokens: row.output_tokens.0,
                cache_write_tokens: row.cache_write_tokens.0,
                cache_read_tokens: row.cache_read_tokens.0,
                sandbox_seconds: row.sandbox_ms.0 as f64 / 1e3,
            },
        }
    }
}

impl Store {
    /// Adds up usage by day in UTC, for one user or for all.
    pub(crate) async fn daily_usage(
        &self,
        owner: Option<&UserId>,
        since: Timestamp,
    ) -> Result<Vec<DailyUsage>> {
        let query = sqlx::query_as::<_, DayRow>(
            "SELECT hour_at - hour_at % 86400000 AS day_at, CAST(SUM(cost) AS BIGINT) AS cost,
 CAST(SUM(sandbox_ms) AS BIGINT) AS sandbox_ms
             FROM (SELECT owner_id, hour_at, cost, sandbox_ms FROM charges UNION ALL
                 SELECT owner_id, $3, 0, $3 - state_since FROM leases
                 JOIN sessions ON id = session_id WHERE state_since <= $3
             ) AS parts WHERE hour_at >= $2 AND $1 IN ('', owner_id) GROUP BY 1 ORDER BY 1",
        );
        let rows = query
            .bind(owner.map_or("", UserId::as_str))
            .bind(since.as_millisecond())
            .bind(now_ms())
            .fetch_all(&self.reader)
            .await?;
        let day = |row: DayRow| DailyUsage {
            day: row.day_at.0,
            cost_usd: to_dollars(row.cost),
            sandbox_seconds: row.sandbox_ms.0 as f64 / 1e3,
        };
        Ok(rows.into_iter().map(day).collect())
    }

    /// Adds up usage by user, environment and routine, for one user or for all. Also returns
    /// `since`, rounded down to the hour.
    pub(crate) async fn usage(
        &self,
        owner: Option<&UserId>,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<(Timestamp, Vec<UsageRow>)> {
        let query = sqlx::query_as::<_, SumsRow>(
            "SELECT sums.*, email, environments.spec AS environment, routines.spec AS routine \
             FROM (
                SELECT owner_id, environment_id, routine_id,
                COUNT(DISTINCT session_id) AS sessions, CAST(SUM(cost) AS BIGINT) AS cost,
                CAST(SUM(input_tokens) AS BIGINT) AS input_tokens,
                CAST(SUM(output_tokens) AS BIGINT) AS output_tokens,
                CAST(SUM(cache_write_tokens) AS BIGINT) AS cache_write_tokens,
                CAST(SUM(cache_read_tokens) AS BIGINT) AS cache_read_tokens,
                CAST(SUM(sandbox_ms) AS BIGINT) AS sandbox_ms FROM (
                    SELECT * FROM charges WHERE hour_at >= $2 UNION ALL
                    SELECT id, 0, owner_id, environment_id, routine_id, 0, 0, 0, 0, 0,
                    $3 - state_since
                    FROM leases JOIN sessions ON id = session_id
                    WHERE state_since <= $3 AND $2 <= $3
                ) AS parts WHERE $1 IN ('', owner_id)
                GROUP BY owner_id, environment_id, routine_id
             ) AS sums JOIN users ON users.id = sums.owner_id
             JOIN environments ON environments.id = sums.environment_id
             LEFT JOIN routines ON routines.id = routine_id ORDER BY cost DESC, sandbox_ms DESC",
        );
        let start = start_of(HOUR_MS, since.max(Timestamp::UNIX_EPOCH));
        let query =
            query.bind(owner.map_or("", UserId::as_str)).bind(start).bind(now.as_millisecond());
        let rows = query.fetch_all(&self.reader).await?.into_iter().map(Into::into).collect();
        Ok((Timestamp::UNIX_EPOCH + SignedDuration::from_millis(start), rows))
    }
}
