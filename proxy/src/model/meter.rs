//! Counting what the model's answers cost, and refusing requests once a session's allowance is
//! spent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use berth_protocol::egress::Allowance;
use berth_protocol::usage::Price;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper_util::client::legacy::Error;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::reading::Reading;
use super::{OVER_BUDGET, prices};
use crate::body::Body;
use crate::denial::Denial;
use crate::proxy::Shared;

/// It lasts as long as one policy. The next policy's allowance has what was spent taken off.
#[derive(Debug, Default)]
pub(crate) struct Account {
    prices: Vec<Price>,
    allowance: Option<Allowance>,
    /// In billionths of a dollar.
    spent: AtomicU64,
}

impl Account {
    pub(crate) fn new(prices: Vec<Price>, allowance: Option<Allowance>) -> Self {
        Self { prices, allowance, spent: AtomicU64::new(0) }
    }

    /// Checks only once the request has its turn, so that those which wait see what the others
    /// cost.
    pub(crate) async fn admit(self: Arc<Self>, shared: &Shared) -> Result<Admission, Denial> {
        let slot = shared.allowance.answer().await;
        let spent = self.spent.load(Ordering::Relaxed) as f64 / 1e9;
        match &self.allowance {
            Some(allowance) if spent >= allowance.usd => {
                Err(Denial::request(OVER_BUDGET, &allowance.refusal))
            }
            _ => Ok(Admission { account: self, slot }),
        }
    }
}

pub(crate) struct Admission {
    account: Arc<Account>,
    slot: OwnedSemaphorePermit,
}

/// Charges when it is dropped, so that an answer counts however it ends.
struct Meter {
    reading: Reading,
    account: Arc<Account>,
    shared: Arc<Shared>,
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(usage) = self.reading.finish(&self.account.prices) {
            self.account.spent.fetch_add(usage.cost, Ordering::Relaxed);
            self.shared.usage.get().map(|ledger| ledger.send(usage));
        }
    }
}

/// Sends a request in a task of its own, so that a client which hangs up cannot keep the answer
/// from being counted.
pub(crate) async fn send(
    shared: &Arc<Shared>,
    admission: Admission,
    request: Request<Body>,
) -> Result<Response<Body>, Error> {
    let ((answered, answer), own) = (oneshot::channel(), shared.clone());
    let Admission { account, slot } = admission;
    let is_regional = prices::is_regional_route(request.uri().path());
    shared.spawn(async move {
        let (head, mut body) = match own.pools.send(true, request).await {
            Ok(response) => response.into_parts(),
            Err(error) => return drop(answered.send(Err(error))),
        };
        let kind =
            head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        let mut meter =
            Some(Meter { reading: Reading::new(kind, is_regional), account, shared: own });
        let (client, mut frames) = mpsc::channel(1);
        let stream = futures_util::stream::poll_fn(move |context| frames.poll_recv(context));
        drop(answered.send(Ok(Response::from_parts(head, StreamBody::new(stream).boxed_unsync()))));
        while let Some(reading) = meter.as_mut().map(|meter| &mut meter.reading) {
            let frame = tokio::select! {
                frame = body.frame() => frame,
                // Hanging up stops the model, and with that the cost.
                () = client.closed(), if reading.has_counts() => None,
            };
            let Some(frame) = frame else { break };
            frame
                .as_ref()
                .ok()
                .and_then(|frame| frame.data_ref())
                .inspect(|data| reading.feed(data));
            // The client learns of the end only after the charge.
            meter.take_if(|_| frame.is_err() || hyper::body::Body::is_end_stream(&body));
            drop(client.send(frame.map_err(std::io::Error::other)).await);
        }
        drop((meter, client, slot));
    });
    match answer.await {
        Ok(answer) => answer,
        // The proxy is stopping, and this request with it.
        Err(_) => std::future::pending().await,
    }
}
