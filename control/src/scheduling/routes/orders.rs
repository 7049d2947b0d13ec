//! What an orchestrator calls, with its pool's secret.

use std::time::Duration;

use axum::http::StatusCode;
use berth_protocol::pool::{
    Census, Order, OrderQuery, OrderedSession, Orders, Orphans, QueuedSession, SpawnFailure,
};
use berth_protocol::{ErrorKind, limits};
use jiff::Timestamp;
use utoipa_axum::routes;

use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, Path, SecretHolder};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;

/// The end of a back-off, or of an order's time, is signalled by nothing.
const LOOK_PERIOD: Duration = Duration::from_secs(1);

const MESSAGE_BYTES: usize = 16 << 10;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(take_orders))
        .routes(routes!(report_failure))
        .routes(routes!(report_census))
}

/// Takes orders for the runners that the pool lacks. It waits up to a sixth of the lease period.
#[utoipa::path(post, path = "/v1/orchestrator/orders", responses((status = OK, body = Orders)))]
async fn take_orders(
    control: App,
    SecretHolder(admitted): SecretHolder,
    Json(query): Json<OrderQuery>,
) -> Result<Json<Orders>> {
    if !(10..=3600).contains(&query.expected_spawn_seconds) || query.limit > 1000 {
        return Err(ControlError::invalid(
            "expected_spawn_seconds must be from 10 to 3600, and limit at most 1000",
        ));
    }
    let (pool_id, began) = (admitted.pool.pool_id.clone(), tokio::time::Instant::now());
    let mut news = control.store.signals.subscribe(Topic::Demand(pool_id.clone()));
    let (issued, counts) = loop {
        let (issued, counts) =
            control.store.take_orders(&admitted, &query, Timestamp::now()).await?;
        let is_over = began.elapsed() >= control.poll_period() || control.closing.is_cancelled();
        if is_over || !issued.is_empty() || query.unless != Some(counts) {
            break (issued, counts);
        }
        let _ =
            tokio::time::timeout(LOOK_PERIOD.min(control.poll_period()), news.signalled()).await;
    };
    let mut orders = Vec::new();
    for order in issued {
        let session = match &order.session {
            Some(queued) => match control.describe_ordered(queued).await {
                Err(deleted) if deleted.kind() == ErrorKind::NotFound => continue,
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
        isolation: admitted.pool.isolation,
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
#[utoipa::path(post, path = "/v1/orchestrator/census", responses((status = OK, body = Orphans)))]
async fn report_census(
    control: App,
    SecretHolder(admitted): SecretHolder,
    Json(census): Json<Census>,
) -> Result<Json<Orphans>> {
    for machine in &census.machines {
        limits::check_name("an order", &machine.order_id)?;
        limits::check_size(
            "a reason",
            machine.reason.as_ref().map_or(0, String::len),
            MESSAGE_BYTES,
        )?;
    }
    let order_ids =
        control.store.take_census(&admitted.pool.pool_id, &census, Timestamp::now()).await?;
    Ok(Json(Orphans { order_ids }))
}

/// Says that an order's runner could not be started.
#[utoipa::path(post, path = "/v1/orchestrator/orders/{order}/failure", responses((status = NO_CONTENT)))]
async fn report_failure(
    control: App,
    SecretHolder(admitted): SecretHolder,
    Path(order): Path<String>,
    Json(failure): Json<SpawnFailure>,
) -> Result<StatusCode> {
    limits::check_size("the message", failure.message.len(), MESSAGE_BYTES)?;
    limits::check_name("an order", &order)?;
    control
        .store
        .fail_order(&admitted.pool.pool_id, &order, failure, Timestamp::now())
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
