//! Recording what a session uses. `charges` has one row for each session and hour.

use berth_protocol::session::State;
use berth_protocol::usage::{ModelUsage, Usage};
use berth_protocol::webhook::WebhookEvent;
use berth_protocol::{ErrorCode, SessionId};
use jiff::Timestamp;

use super::limits::{daily_allowance, session_scopes};
use crate::infra::db::{Parsed, sql_int};
use crate::infra::error::Result;
use crate::infra::signals::Topic;
use crate::sessions::{Log, has_lease};
use crate::usage::budget::sandbox_usage;
use crate::usage::units::{HOUR_MS, start_of, to_nanodollars};

impl Log<'_> {
    /// Charges the time that the session spent in the state that it is leaving.
    pub(crate) async fn charge_elapsed_time(&mut self, now: Timestamp) -> Result<()> {
        let time = now.duration_since(std::mem::replace(&mut self.session.state_since, now));
        if self.state_before == State::Running {
            self.session.worked += time;
        }
        if has_lease(self.state_before) {
            self.charge(sandbox_usage(self.state_before, time), now).await
        } else {
            Ok(())
        }
    }

    /// Charges one model response. If that spends a daily budget, the owner's other sessions fetch
    /// their policies again, and the first such response notifies the owner's webhooks.
    pub(crate) async fn charge_for_model(&mut self, usage: ModelUsage) -> Result<()> {
        let now = Timestamp::now();
        let usage = Usage::from(usage);
        self.charge(usage, now).await?;
        self.charge_auto_fix(usage.cost_usd).await?;
        let owner = &self.session.owner;
        let scopes = session_scopes(&mut self.transaction, &self.session).await?;
        let left = daily_allowance(&mut self.transaction, owner, &scopes, now).await?;
        let Some(left) = left.filter(|left| left.usd <= 0.0) else { return Ok(()) };
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "UPDATE leases SET policy_version = policy_version + 1
             WHERE (SELECT owner_id FROM sessions WHERE id = session_id) = $1 RETURNING session_id",
        );
        let sessions = query.bind(owner.as_str()).fetch_all(&mut *self.transaction).await?;
        self.topics.extend(sessions.into_iter().map(|Parsed(id)| Topic::Inbox(id)));
        let was_under_budget = left.usd + usage.cost_usd > 0.0;
        if was_under_budget {
            let message = format!("No more turns start today: {}.", left.refusal);
            self.notify_owner(
                WebhookEvent::NeedsInput,
                Some(ErrorCode::DailyCostLimitReached),
                message,
            )
            .await?;
        }
        Ok(())
    }

    async fn charge(&mut self, usage: Usage, now: Timestamp) -> Result<()> {
        self.session.usage += usage;
        sqlx::query(
            "INSERT INTO charges VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
             ON CONFLICT (session_id, hour_at) DO UPDATE
             SET cost = charges.cost + $6, input_tokens = charges.input_tokens + $7,
             output_tokens = charges.output_tokens + $8,
             cache_write_tokens = charges.cache_write_tokens + $9,
             cache_read_tokens = charges.cache_read_tokens + $10,
             sandbox_ms = charges.sandbox_ms + $11",
        )
        .bind(self.session.id.as_str())
        .bind(start_of(HOUR_MS, now))
        .bind(self.session.owner.as_str())
        .bind(self.session.environment_id.as_str())
        .bind(self.session.plan.routine.as_ref().map(ToString::to_string))
        .bind(to_nanodollars(usage.cost_usd))
        .bind(sql_int(usage.input_tokens))
        .bind(sql_int(usage.output_tokens))
        .bind(sql_int(usage.cache_write_tokens))
        .bind(sql_int(usage.cache_read_tokens))
        .bind((usage.sandbox_seconds * 1e3).round() as i64)
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
