//! Counts what the model's responses cost, and denies requests once a session's budget is spent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use berth_protocol::egress::Allowance;
use berth_protocol::usage::Price;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper_util::client::legacy::Error;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::usage_parser::UsageParser;
use super::{OVER_BUDGET, prices};
use crate::body::Body;
use crate::denial::Denial;
use crate::shared::Shared;

/// What a session may still spend. It lasts as long as one policy: the next policy's allowance
/// already has the spent amount subtracted.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    prices: Vec<Price>,
    allowance: Option<Allowance>,
    /// In billionths of a dollar.
    spent: AtomicU64,
}

impl Budget {
    pub(crate) fn new(prices: Vec<Price>, allowance: Option<Allowance>) -> Self {
        Self { prices, allowance, spent: AtomicU64::new(0) }
    }

    /// Waits for a slot, and only then checks the budget, so that a waiting request sees what
    /// earlier requests cost.
    pub(crate) async fn reserve(self: Arc<Self>, shared: &Shared) -> Result<Reservation, Denial> {
        let slot = shared.limiter.model_request().await;
        let spent = self.spent.load(Ordering::Relaxed) as f64 / 1e9;
        match &self.allowance {
            Some(allowance) if spent >= allowance.usd => {
                Err(Denial::request(OVER_BUDGET, &allowance.refusal))
            }
            _ => Ok(Reservation { budget: self, slot }),
        }
    }
}

/// The right to send one request to the model.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    slot: OwnedSemaphorePermit,
}

/// Charges the budget when it is dropped, so that a response is counted however it ends.
struct Meter {
    parser: UsageParser,
    budget: Arc<Budget>,
    shared: Arc<Shared>,
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(usage) = self.parser.finish(&self.budget.prices) {
            self.budget.spent.fetch_add(usage.cost, Ordering::Relaxed);
            if let Some(ledger) = self.shared.usage.get() {
                let _ = ledger.send(usage);
            }
        }
    }
}

/// Sends a request in a task of its own, so that the response is counted even if the client
/// disconnects.
pub(crate) async fn send(
    shared: &Arc<Shared>,
    reservation: Reservation,
    request: Request<Body>,
) -> Result<Response<Body>, Error> {
    let (respond, response) = oneshot::channel();
    let task_shared = shared.clone();
    let Reservation { budget, slot } = reservation;
    let is_regional = prices::is_regional_route(request.uri().path());
    shared.spawn(async move {
        let (head, mut body) = match task_shared.pools.send(true, request).await {
            Ok(response) => response.into_parts(),
            Err(error) => {
                let _ = respond.send(Err(error));
                return;
            }
        };
        let content_type = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|content_type| content_type.to_str().ok())
            .unwrap_or_default();
        let mut meter = Some(Meter {
            parser: UsageParser::new(content_type, is_regional),
            budget,
            shared: task_shared,
        });
        let (client, mut frames) = mpsc::channel(1);
        let stream = futures_util::stream::poll_fn(move |context| frames.poll_recv(context));
        let _ =
            respond.send(Ok(Response::from_parts(head, StreamBody::new(stream).boxed_unsync())));
        while let Some(parser) = meter.as_mut().map(|meter| &mut meter.parser) {
            let frame = tokio::select! {
                frame = body.frame() => frame,
                // Closing the connection stops the model, and so stops the cost.
                () = client.closed(), if parser.has_counts() => None,
            };
            let Some(frame) = frame else { break };
            if let Some(data) = frame.as_ref().ok().and_then(|frame| frame.data_ref()) {
                parser.feed(data);
            }
            // Charge before the client sees the end of the response.
            if frame.is_err() || hyper::body::Body::is_end_stream(&body) {
                meter = None;
            }
            let _ = client.send(frame.map_err(std::io::Error::other)).await;
        }
        drop((meter, client, slot));
    });
    match response.await {
        Ok(response) => response,
        // The proxy is stopping, and this request with it.
        Err(_) => std::future::pending().await,
    }
}
