//! Renewing a session's lease, and receiving its inbox and its network policy.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::client::{Client, ClientError};
use berth_protocol::egress::Policy;
use berth_protocol::event::Event;
use berth_protocol::lease::{InboxCursor, Lease};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::retry::{back_off, retry};
use crate::status::Status;

/// What one renewal brought.
struct Renewal {
    has_new_policy: bool,
    events: Vec<Event>,
}

/// A runner's claim on a session. If it cannot be renewed, the session's network is closed before
/// another runner can take over.
pub(crate) struct LeaseHandle {
    client: Client,
    pub(crate) lease: Lease,
    /// How long after a renewal the sandbox keeps its network. It is less than the lease, so two
    /// copies never act at once.
    safe_for: Duration,
    /// `None` until the first fetch, and while the lease is in doubt.
    policy: watch::Sender<Option<Arc<Policy>>>,
    /// Held during a fetch, so that an older policy never lands after a newer one. It holds the
    /// time at which the next is due.
    fetching: Mutex<Option<Instant>>,
    safe_until: watch::Sender<Instant>,
    link_requests: watch::Sender<u64>,
}

impl LeaseHandle {
    /// `claimed_at` is when the claim was sent. The lease began no earlier.
    pub(crate) fn new(client: Client, lease: Lease, period: Duration, claimed_at: Instant) -> Self {
        let safe_for = period * 3 / 4;
        let safe_until = watch::Sender::new(claimed_at + safe_for);
        Self {
            client,
            lease,
            safe_for,
            policy: watch::Sender::new(None),
            fetching: Mutex::new(None),
            safe_until,
            link_requests: watch::Sender::new(0),
        }
    }

    pub(crate) fn policy(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policy.subscribe()
    }

    /// How many times the server has asked for a link.
    pub(crate) fn link_requests(&self) -> watch::Receiver<u64> {
        self.link_requests.subscribe()
    }

    pub(crate) async fn fetch_policy(&self) -> Result<Arc<Policy>, ClientError> {
        let mut due = self.fetching.lock().await;
        let fetched = retry(|| self.client.policy(&self.lease)).await.map(Arc::new);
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
    pub(crate) async fn keep_alive(
        &self,
        status: &Status,
        cursor: InboxCursor,
        inbox: mpsc::UnboundedSender<Event>,
    ) -> ClientError {
        let (to_forward, renewals) = mpsc::unbounded_channel();
        tokio::select! {
            error = self.renew(status, cursor, &inbox, to_forward) => error,
            never = self.forward_events(renewals, &inbox) => match never {},
            never = self.fence() => match never {},
        }
    }

    async fn renew(
        &self,
        status: &Status,
        mut cursor: InboxCursor,
        inbox: &mpsc::UnboundedSender<Event>,
        to_forward: mpsc::UnboundedSender<Renewal>,
    ) -> ClientError {
        // The claim brought the inbox, and a renewal now would put its commit ahead of the start's.
        sleep(Duration::from_millis(50)).await;
        let mut delays = back_off();
        loop {
            // The lease was renewed no earlier than the request was sent.
            let sent = Instant::now();
            let renewal = match status.record_poll(self.client.inbox(&self.lease, cursor).await) {
                Ok(renewal) => renewal,
                Err(error) if error.is_transient() => {
                    delays.pause().await;
                    continue;
                }
                Err(error) => return error,
            };
            delays = back_off();
            let was_fenced = self.safe_until.send_replace(sent + self.safe_for) <= Instant::now();
            let is_due = self
                .fetching
                .try_lock()
                .is_ok_and(|due| due.is_some_and(|due| due <= Instant::now()));
            let has_new_policy =
                was_fenced || is_due || renewal.cursor.policy_version != cursor.policy_version;
            cursor = renewal.cursor;
            self.link_requests.send_replace(cursor.link_requests.unwrap_or_default());
            let is_urgent =
                |event: &Event| matches!(event, Event::Interrupt { .. } | Event::Stopping { .. });
            let (urgent, events): (Vec<_>, _) = renewal.events.into_iter().partition(is_urgent);
            // A session that has stopped listening is about to end the lease itself.
            urgent.into_iter().for_each(|event| drop(inbox.send(event)));
            let _ = to_forward.send(Renewal { has_new_policy, events });
        }
    }

    /// A message waits for a change of policy that came before it. The lease is renewed meanwhile.
    async fn forward_events(
        &self,
        mut renewals: mpsc::UnboundedReceiver<Renewal>,
        inbox: &mpsc::UnboundedSender<Event>,
    ) -> Infallible {
        while let Some(Renewal { has_new_policy, events }) = renewals.recv().await {
            let close_if_late = async {
                sleep(self.safe_for).await;
                self.policy.send_replace(None);
                std::future::pending::<Infallible>().await
            };
            if has_new_policy {
                let fetched = tokio::select! {
                    fetched = self.fetch_policy() => fetched,
                    never = close_if_late => match never {},
                };
                if let Err(error) = fetched {
                    tracing::warn!(%error, "cannot fetch the policy, so the network is closed");
                }
            }
            events.into_iter().for_each(|event| drop(inbox.send(event)));
        }
        std::future::pending().await
    }

    /// Closes the network whenever a renewal is late.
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
        let lease_handle = LeaseHandle::new(client, lease, Duration::from_secs(60), Instant::now());
        lease_handle.policy.send_replace(Some(Arc::default()));
        let (claimed, mut policy, status) = (Instant::now(), lease_handle.policy(), Status::new());
        let inbox = mpsc::unbounded_channel().0;
        tokio::select! {
            error = lease_handle.keep_alive(&status, InboxCursor::default(), inbox) => {
                panic!("the runner gave up the session: {error}")
            }
            _ = policy.wait_for(Option::is_none) => {}
        }
        assert_eq!(claimed.elapsed(), Duration::from_secs(45));
    }
}
