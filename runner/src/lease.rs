//! Holding a session: renewing its lease, and following its inbox and its policy.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::client::{Client, ClientError};
use berth_protocol::egress::Policy;
use berth_protocol::event::Event;
use berth_protocol::lease::{InboxCursor, Lease};
use berth_worker::BackOff;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::status::Status;

/// Short enough that a lease is not lost in a pause.
pub(crate) fn back_off() -> BackOff {
    BackOff::new(Duration::from_millis(100), Duration::from_secs(2))
}

/// How long a proxy in front of the server may answer 404 before that is taken as final.
const MAX_NOT_FOUND: Duration = Duration::from_secs(60);

/// Repeats a request for as long as its failure may pass.
pub(crate) async fn persist<T, F: Future<Output = Result<T, ClientError>>>(
    request: impl Fn() -> F,
) -> Result<T, ClientError> {
    let (mut back_off, mut not_found_since) = (back_off(), None);
    loop {
        match request().await {
            Err(ClientError::Status { url, status })
                if status == 404
                    && not_found_since.get_or_insert_with(Instant::now).elapsed()
                        > MAX_NOT_FOUND =>
            {
                return Err(ClientError::Status { url, status });
            }
            Err(error) if error.is_transient() => {
                tracing::warn!(error = berth_protocol::error_chain(&error), "will try again")
            }
            outcome => return outcome,
        }
        back_off.pause().await;
    }
}

/// What one renewal brought.
struct News {
    has_new_policy: bool,
    events: Vec<Event>,
}

pub(crate) struct Tenure {
    client: Client,
    pub(crate) lease: Lease,
    /// How long after a renewal the sandbox keeps its network. It is less than the lease, so two
    /// copies never act at once.
    safe_for: Duration,
    /// `None` until the first fetch, and while the lease is in doubt.
    policy: watch::Sender<Option<Arc<Policy>>>,
    /// Held during a fetch, so that an older policy never lands after a newer one. It has when the
    /// next is due.
    fetching: Mutex<Option<Instant>>,
    safe_until: watch::Sender<Instant>,
}

impl Tenure {
    /// `asked` is when the claim was sent. The lease began no earlier.
    pub(crate) fn new(client: Client, lease: Lease, period: Duration, asked: Instant) -> Self {
        let safe_for = period * 3 / 4;
        let safe_until = watch::Sender::new(asked + safe_for);
        Self {
            client,
            lease,
            safe_for,
            policy: watch::Sender::new(None),
            fetching: Mutex::new(None),
            safe_until,
        }
    }

    pub(crate) fn policy(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policy.subscribe()
    }

    pub(crate) async fn fetch_policy(&self) -> Result<Arc<Policy>, ClientError> {
        let mut due = self.fetching.lock().await;
        let fetched = persist(|| self.client.policy(&self.lease)).await.map(Arc::new);
        *due = fetched
            .as_ref()
            .ok()
            .and_then(|policy| Some(Instant::now() + Duration::from_secs(policy.renew_in_secs?)));
        let is_safe = Instant::now() < *self.safe_until.borrow();
        self.policy.send_replace(fetched.as_ref().ok().filter(|_| is_safe).cloned());
        fetched
    }

    pub(crate) fn close_network(&self) {
        self.safe_until.send_replace(Instant::now());
        self.policy.send_replace(None);
    }

    /// Passes the user's events to `inbox`, and returns only when the lease has ended.
    pub(crate) async fn hold(
        &self,
        status: &Status,
        cursor: InboxCursor,
        inbox: mpsc::UnboundedSender<Event>,
    ) -> ClientError {
        let (to_delivery, news) = mpsc::unbounded_channel();
        tokio::select! {
            error = self.renew(status, cursor, &inbox, to_delivery) => error,
            never = self.deliver(news, &inbox) => match never {},
            never = self.fence() => match never {},
        }
    }

    async fn renew(
        &self,
        status: &Status,
        mut cursor: InboxCursor,
        inbox: &mpsc::UnboundedSender<Event>,
        to_delivery: mpsc::UnboundedSender<News>,
    ) -> ClientError {
        // The claim brought the inbox, and a renewal now would put its commit ahead of the start's.
        sleep(Duration::from_millis(50)).await;
        let mut pauses = back_off();
        loop {
            // The lease was renewed no earlier than the request was sent.
            let sent = Instant::now();
            let news = match status.note_poll(self.client.inbox(&self.lease, cursor).await) {
                Ok(news) => news,
                Err(error) if error.is_transient() => {
                    pauses.pause().await;
                    continue;
                }
                Err(error) => return error,
            };
            pauses = back_off();
            let was_fenced = self.safe_until.send_replace(sent + self.safe_for) <= Instant::now();
            let is_due = self
                .fetching
                .try_lock()
                .is_ok_and(|due| due.is_some_and(|due| due <= Instant::now()));
            let has_new_policy =
                was_fenced || is_due || news.cursor.policy_version != cursor.policy_version;
            cursor = news.cursor;
            let is_urgent =
                |event: &Event| matches!(event, Event::Interrupt { .. } | Event::Stopping { .. });
            let (urgent, events): (Vec<_>, _) = news.events.into_iter().partition(is_urgent);
            // A session that has stopped listening is about to end the lease itself.
            urgent.into_iter().for_each(|event| drop(inbox.send(event)));
            let _ = to_delivery.send(News { has_new_policy, events });
        }
    }

    /// A message waits for a change of policy that came before it. The lease is renewed meanwhile.
    async fn deliver(
        &self,
        mut news: mpsc::UnboundedReceiver<News>,
        inbox: &mpsc::UnboundedSender<Event>,
    ) -> Infallible {
        while let Some(News { has_new_policy, events }) = news.recv().await {
            let close_if_late = async {
                sleep(self.safe_for).await;
                self.policy.send_replace(None);
                std::future::pending::<Infallible>().await
            };
            if has_new_policy
                && let Err(error) = tokio::select! { fetched = self.fetch_policy() => fetched, never = close_if_late => match never {} }
            {
                tracing::warn!(%error, session = %self.lease.session_id, "no policy, so no network");
            }
            events.into_iter().for_each(|event| drop(inbox.send(event)));
        }
        std::future::pending().await
    }

    async fn fence(&self) -> Infallible {
        let mut safe_until = self.safe_until.subscribe();
        loop {
            let deadline = *safe_until.borrow_and_update();
            sleep_until(deadline).await;
            if *safe_until.borrow() == deadline {
                self.policy.send_replace(None);
                // `self` holds the sender, so this ends only with a renewal.
                let _ = safe_until.changed().await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::{Secret, SessionId};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_runner_that_cannot_renew_closes_the_network_before_the_lease_expires() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client =
            Client::new(&format!("http://{}", silent.local_addr().unwrap()), Secret::new("token"))
                .unwrap();
        let lease = Lease { session_id: SessionId::generate(), epoch: 1 };
        let tenure = Tenure::new(client, lease, Duration::from_secs(60), Instant::now());
        tenure.policy.send_replace(Some(Arc::default()));
        let (claimed, mut policy, status) = (Instant::now(), tenure.policy(), Status::new());
        tokio::select! {
            error = tenure.hold(&status, InboxCursor::default(), mpsc::unbounded_channel().0) => panic!("it gave the session up: {error}"),
            _ = policy.wait_for(Option::is_none) => assert_eq!(claimed.elapsed(), Duration::from_secs(45)),
        }
    }
}
