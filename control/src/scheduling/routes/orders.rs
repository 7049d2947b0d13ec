//! The routes that an orchestrator calls, with its pool's secret.

use std::time::Duration;

use axum::http::StatusCode;
use berth_protocol::pool::{
    Inventory, Order, OrderQuery, OrderedSession, Orders, Orphans, QueuedSession, SpawnFailure,
};
use berth_protocol::{ErrorCode, limits};
use jiff::Timestamp;
use utoipa_axum::routes;

use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, Path, PoolAuth};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;

/// How often a waiting poll checks the queue, since no signal marks the end of a back-off or of an
/// order.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

const MAX_MESSAGE_BYTES: usize = 16 << 10;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(take_orders))
        .routes(routes!(report_failure))
        .routes(routes!(report_inventory))
}

/// Takes orders for the runners that the pool lacks. It waits up to a sixth of the lease period.
#[utoipa::path(post, path = "/v1/orchestrator/orders", responses((status = OK, body = Orders)))]
async fn take_orders(
    control: App,
    PoolAuth(access): PoolAuth,
    Json(query): Json<OrderQuery>,
) -> Result<Json<Orders>> {
    if !(10..=3600).contains(&query.expected_spawn_seconds) || query.limit > 1000 {
        return Err(ControlError::invalid(
            "expected_spawn_seconds must be from 10 to 3600, and limit at most 1000",
        ));
    }
    let (pool_id, started) = (access.pool.pool_id.clone(), tokio::time::Instant::now());
    let mut subscription = control.store.signals.subscribe(Topic::Demand(pool_id.clone()));
    let (issued, counts) = loop {
        let (issued, counts) = control.store.take_orders(&access, &query, Timestamp::now()).await?;
        let is_over = started.elapsed() >= control.poll_period() || control.closing.is_cancelled();
        if is_over || !issued.is_empty() || query.unless != Some(counts) {
            break (issued, counts);
        }
        let _ =
            tokio::time::timeout(CHECK_PERIOD.min(control.poll_period()), subscription.signalled())
                .await;
    };
    let mut orders = Vec::new();
    for order in issued {
        let session = match &order.session {
            Some(queued) => match control.describe_ordered(queued).await {
                Err(error) if error.code == ErrorCode::SessionNotFound => continue,
                described => Some(described?),
            },
            None => None,
        };
        orders.push(Order {
            token: control.order_token(&pool_id, &order, session.as_ref()).await?,
            order_id: order.id,
            session,
        });
    }
    Ok(Json(Orders {
        pool_id,
        isolation: access.pool.isolation,
        server_time: Timestamp::now(),
        counts,
        orders,
    }))
}

impl Control {
    async fn describe_ordered(&self, queued: &QueuedSession) -> Result<OrderedSession> {
        let plan = self.store.session(&queued.session_id).await?.plan;
        Ok(OrderedSession {
            session_id: queued.session_id.clone(),
            attempt: queued.attempts,
            queued_at: queued.queued_at,
            account_id: queued.owner_id.clone(),
            account_email: plan.author_email,
            repositories: plan.repositories,
            revision: plan.git_ref,
            correlation_id: plan.correlation_id,
            client_platform: plan.client_platform,
        })
    }
}

/// Lists the pool's pods or instances, and answers with those to remove.
#[utoipa::path(
    post,
    path = "/v1/orchestrator/census",
    operation_id = "report_census",
    responses((status = OK, body = Orphans)),
)]
async fn report_inventory(
    control: App,
    PoolAuth(access): PoolAuth,
    Json(inventory): Json<Inventory>,
) -> Result<Json<Orphans>> {
    for machine in &inventory.machines {
        limits::check_name("an order", &machine.order_id)?;
        limits::check_size(
            "a reason",
            machine.reason.as_ref().map_or(0, String::len),
            MAX_MESSAGE_BYTES,
        )?;
    }
    let order_ids =
        control.store.apply_inventory(&access.pool.pool_id, &inventory, Timestamp::now()).await?;
    Ok(Json(Orphans { order_ids }))
}

/// Says that an order's runner could not be started.
#[utoipa::path(
    post,
    path = "/v1/orchestrator/orders/{order}/failure",
    responses((status = NO_CONTENT)),
)]
async fn report_failure(
    control: App,
    PoolAuth(access): PoolAuth,
    Path(order): Path<String>,
    Json(failure): Json<SpawnFailure>,
) -> Result<StatusCode> {
    limits::check_size("the message", failure.message.len(), MAX_MESSAGE_BYTES)?;
    limits::check_name("an order", &order)?;
    control
        .store
        .fail_order(&access.pool.pool_id, &order, failure, Timestamp::now())
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
