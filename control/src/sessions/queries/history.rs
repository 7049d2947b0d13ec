//! Reading a session's events and egress decisions.

use berth_protocol::egress::EgressRecord;
use berth_protocol::environment::RefusedHost;
use berth_protocol::event::StoredEvent;
use berth_protocol::{EnvironmentId, HostRule, SessionId, UserId};
use futures_util::TryStreamExt;

use super::event_encoding::Packed;
use crate::infra::db::{Count, FromRow, Json, Parsed, Store, sql_int};
use crate::infra::error::Result;

/// A page of events stops growing at this size, which bounds a reader's memory.
const PAGE_BYTES: usize = 1 << 20;

#[derive(FromRow)]
struct EventRow {
    seq: Count,
    #[sqlx(flatten)]
    event: Packed,
}

#[derive(FromRow)]
struct RefusalRow {
    wanted_rule: Parsed<HostRule>,
    refusals: Count,
}

impl Store {
    /// A page of the events after number `after`, each as its number and its JSON.
    pub(crate) async fn events(&self, id: &SessionId, after: u64) -> Result<Vec<(u64, String)>> {
        let query = sqlx::query_as::<_, EventRow>(
            "SELECT seq, body, packed FROM events WHERE session_id = $1 AND seq > $2
             ORDER BY seq LIMIT 500",
        );
        let mut rows = query.bind(id.as_str()).bind(sql_int(after)).fetch(&self.reader);
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(row) = rows.try_next().await?
        {
            let json = row.event.into_json()?;
            bytes += json.len();
            page.push((row.seq.0, json));
        }
        Ok(page)
    }

    /// A page of the events before number `before`, as JSON and in order. `kind` selects one type
    /// of output event.
    pub(in crate::sessions) async fn history(
        &self,
        id: &SessionId,
        before: u64,
        kind: Option<&str>,
    ) -> Result<Vec<String>> {
        let query = sqlx::query_as::<_, Packed>(
            "SELECT body, packed FROM events WHERE session_id = $1 AND seq < $2 AND body LIKE $3
             ORDER BY seq DESC LIMIT 200",
        );
        // The type follows the three fields that every event has.
        let pattern = kind.map_or("%".into(), |kind| format!(r#"{{"seq":%,"type":"{kind}"%"#));
        let mut rows =
            query.bind(id.as_str()).bind(sql_int(before)).bind(pattern).fetch(&self.reader);
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(event) = rows.try_next().await?
        {
            let json = event.into_json()?;
            bytes += json.len();
            page.push(json);
        }
        page.reverse();
        Ok(page)
    }

    /// The next events that the session's runner must act on.
    pub(crate) async fn events_for_runner(
        &self,
        id: &SessionId,
        after: u64,
    ) -> Result<Vec<StoredEvent>> {
        let events: Vec<Json<StoredEvent>> = sqlx::query_scalar(
            "SELECT body FROM events WHERE session_id = $1 AND seq > $2 AND for_runner = 1
             ORDER BY seq LIMIT 16",
        )
        .bind(id.as_str())
        .bind(sql_int(after))
        .fetch_all(&self.reader)
        .await?;
        Ok(events.into_iter().map(|event| event.0).collect())
    }

    /// The hosts that this user's sessions in an environment were refused because no rule allows
    /// them, the most frequent first.
    pub(crate) async fn refused_hosts(
        &self,
        environment: &EnvironmentId,
        owner: &UserId,
    ) -> Result<Vec<RefusedHost>> {
        let rows: Vec<RefusalRow> = sqlx::query_as(
            "SELECT wanted_rule, COUNT(*) AS refusals FROM decisions
             JOIN sessions ON sessions.id = session_id
             WHERE environment_id = $1 AND owner_id = $2 AND wanted_rule IS NOT NULL
             GROUP BY wanted_rule ORDER BY refusals DESC, wanted_rule LIMIT 1000",
        )
        .bind(environment.as_str())
        .bind(owner.as_str())
        .fetch_all(&self.reader)
        .await?;
        let refused = |row: RefusalRow| RefusedHost {
            host: row.wanted_rule.0,
            count: row.refusals.0,
            can_allow: false,
        };
        Ok(rows.into_iter().map(refused).collect())
    }

    /// A page of the session's egress decisions, oldest first.
    pub(in crate::sessions) async fn decisions(
        &self,
        id: &SessionId,
        offset: u64,
    ) -> Result<Vec<EgressRecord>> {
        let records: Vec<Json<EgressRecord>> = sqlx::query_scalar(
            "SELECT body FROM decisions WHERE session_id = $1 AND seq > $2 ORDER BY seq LIMIT 5000",
        )
        .bind(id.as_str())
        .bind(sql_int(offset))
        .fetch_all(&self.reader)
        .await?;
        Ok(records.into_iter().map(|record| record.0).collect())
    }
}
