//! Wake-ups for long polls, streams and background loops. A signal has no data: the task that wakes
//! reads the database.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_protocol::{PoolId, SessionId, UserId};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::jobs::JobKind;

/// What a signal is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Topic {
    /// A runner of the pool may be able to claim a session.
    Queue(PoolId),
    /// The pool may need more runners, or fewer.
    Demand(PoolId),
    /// An image or snapshot build may have ended.
    Builds,
    /// Something was deleted, so there may be space to free.
    Garbage,
    /// The session has new events.
    Events(SessionId),
    /// The session's runner has something to fetch.
    Inbox(SessionId),
    /// The user's overview of their sessions may have changed.
    Overview(UserId),
    /// A routine may be due sooner.
    Schedule,
    /// Someone may have lost the right to read a stream.
    Access,
    /// A job may be due sooner. Replicas send each other the serialized name, so it must not
    /// change.
    #[serde(rename = "Chore")]
    Jobs(JobKind),
}

/// The subscribers of each topic.
#[derive(Clone, Default)]
pub(crate) struct Signals {
    topics: Arc<Mutex<HashMap<Topic, watch::Sender<()>>>>,
    /// Signals for the other replicas.
    outbox: Option<mpsc::UnboundedSender<Topic>>,
}

impl Signals {
    pub(crate) fn with_outbox(outbox: mpsc::UnboundedSender<Topic>) -> Self {
        Self { outbox: Some(outbox), ..Self::default() }
    }

    /// Subscribes to a topic. Do this before reading the database, so that no change is missed.
    pub(crate) fn subscribe(&self, topic: Topic) -> Subscription {
        let receiver = self.lock().entry(topic.clone()).or_default().subscribe();
        Subscription { receiver: Some(receiver), topic, signals: self.clone() }
    }

    /// Wakes the topic's subscribers on every replica.
    pub(crate) fn send(&self, topic: &Topic) {
        self.wake(topic);
        if let Some(outbox) = &self.outbox {
            // This fails only during shutdown.
            let _ = outbox.send(topic.clone());
        }
    }

    pub(crate) fn wake_all(&self) {
        self.lock().values().for_each(|sender| sender.send_replace(()));
    }

    /// Wakes the topic's subscribers on this replica only.
    pub(crate) fn wake(&self, topic: &Topic) {
        if let Some(sender) = self.lock().get(topic) {
            sender.send_replace(());
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Topic, watch::Sender<()>>> {
        self.topics.lock().expect("no panic holds this lock")
    }
}

pub(crate) struct Subscription {
    /// Taken only on drop.
    receiver: Option<watch::Receiver<()>>,
    topic: Topic,
    signals: Signals,
}

impl Subscription {
    /// Returns when the topic has been signalled since the last call.
    pub(crate) async fn signalled(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            // The sender lives while any receiver does.
            let _ = receiver.changed().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = self.signals.lock();
        self.receiver = None;
        if topics.get(&self.topic).is_some_and(watch::Sender::is_closed) {
            topics.remove(&self.topic);
        }
    }
}
