//! Counts what the model's responses cost, and denies requests once a session's budget is spent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use berth_protocol::egress::Allowance;
use berth_protocol::model::Api;
use berth_protocol::usage::Price;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper_util::client::legacy::Error;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::OVER_BUDGET;
use super::usage_parser::UsageParser;
use crate::body::Body;
use crate::denial::Denial;
use crate::shared::Shared;

/// What a session may still spend. It lasts as long as one policy: the next policy's allowance
/// already has the spent amount subtracted.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    pub(super) prices: Vec<Price>,
    /// Whether every model costs nothing.
    pub(super) is_free: bool,
    allowance: Option<Allowance>,
    /// In billionths of a dollar.
    spent: AtomicU64,
}

impl Budget {
    pub(crate) fn new(prices: Vec<Price>, is_free: bool, allowance: Option<Allowance>) -> Self {
        Self { prices, is_free, allowance, spent: AtomicU64::new(0) }
    }
}

/// What the meter knows of a request before its response comes.
#[derive(Clone, Debug)]
pub(crate) struct Bill {
    pub(super) budget: Arc<Budget>,
    pub(super) api: Api,
    /// The model that the request names. The response may name it more exactly.
    pub(super) model: String,
    pub(super) is_regional: bool,
    /// The input tokens to charge if the response has no counts.
    pub(super) estimated_input: u32,
}

impl Bill {
    /// Waits for a slot, and only then checks the budget, so that a waiting request sees what
    /// earlier requests cost.
    pub(crate) async fn reserve(self, shared: &Shared) -> Result<Reservation, Denial> {
        let slot = shared.limiter.model_request().await;
        let spent = self.budget.spent.load(Ordering::Relaxed) as f64 / 1e9;
        match &self.budget.allowance {
            Some(allowance) if spent >= allowance.usd => {
                Err(Denial::request(OVER_BUDGET, &allowance.refusal))
            }
            _ => Ok(Reservation { bill: self, slot }),
        }
    }
}

/// The right to send one request to the model.
pub(crate) struct Reservation {
    bill: Bill,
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
        if let Some(usage) = self.parser.finish() {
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
    tls: bool,
    request: Request<Body>,
) -> Result<Response<Body>, Error> {
    let (mut respond, response) = oneshot::channel();
    let task_shared = shared.clone();
    let Reservation { bill, slot } = reservation;
    shared.spawn(async move {
        let sent = tokio::select! {
            sent = task_shared.pools.send_private(tls, request) => sent,
            // A local server can take minutes over a prompt, and serves nobody else meanwhile.
            () = respond.closed(), if bill.budget.is_free => return,
        };
        let (head, mut body) = match sent {
            Ok(response) => response.into_parts(),
            Err(error) => {
                let _ = respond.send(Err(error));
                return;
            }
        };
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let mut meter = head.status.is_success().then(|| Meter {
            budget: bill.budget.clone(),
            parser: UsageParser::new(bill, content_type.unwrap_or_default()),
            shared: task_shared,
        });
        let (client, mut frames) = mpsc::channel(1);
        let stream = futures_util::stream::poll_fn(move |context| frames.poll_recv(context));
        let _ =
            respond.send(Ok(Response::from_parts(head, StreamBody::new(stream).boxed_unsync())));
        let mut client_left_at = None;
        loop {
            let patience = meter.as_ref().map(|meter| meter.parser.patience()).unwrap_or_default();
            let abandoned = async {
                client.closed().await;
                sleep_until(*client_left_at.get_or_insert_with(Instant::now) + patience).await
            };
            let frame = tokio::select! {
                frame = body.frame() => frame,
                // Closing the connection stops the model, and so stops the cost.
                () = abandoned => None,
            };
            let Some(frame) = frame else { break };
            let data = frame.as_ref().ok().and_then(|frame| frame.data_ref());
            if let (Some(meter), Some(data)) = (&mut meter, data) {
                meter.parser.feed(data);
            }
            // Charge before the client sees the end of the response.
            if frame.is_err() || hyper::body::Body::is_end_stream(&body) {
                meter = None;
            }
            drop(meter.take_if(|meter| meter.parser.has_ended()));
            let is_cut = frame.is_err();
            let _ = client.send(frame.map_err(std::io::Error::other)).await;
            if is_cut {
                break;
            }
        }
        drop((meter, client, slot));
    });
    match response.await {
        Ok(response) => response,
        // The proxy is stopping, and this request with it.
        Err(_) => std::future::pending().await,
    }
}
