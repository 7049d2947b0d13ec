//! Wake-ups for long polls and streams. A signal carries nothing: whoever wakes reads the store.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_protocol::{PoolId, SessionId};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::jobs::Chore;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Topic {
    Queue(PoolId),
    /// The pool may need more runners, or fewer.
    Demand(PoolId),
    Builds,
    /// Something that held blobs has gone.
    Garbage,
    Events(SessionId),
    Inbox(SessionId),
    /// A routine may be due sooner.
    Schedule,
    /// Someone may have lost the right to read a stream.
    Access,
    Chore(Chore),
}

#[derive(Clone, Default)]
pub(crate) struct Signals {
    topics: Arc<Mutex<HashMap<Topic, watch::Sender<()>>>>,
    /// To the other replicas.
    outbox: Option<mpsc::UnboundedSender<Topic>>,
}

impl Signals {
    pub(crate) fn with_outbox(outbox: mpsc::UnboundedSender<Topic>) -> Self {
        Self { outbox: Some(outbox), ..Self::default() }
    }

    /// Subscribe before reading the store, and no change can fall between the two.
    pub(crate) fn subscribe(&self, topic: Topic) -> Subscription {
        let receiver = self.lock().entry(topic.clone()).or_default().subscribe();
        Subscription { receiver: Some(receiver), topic, signals: self.clone() }
    }

    pub(crate) fn send(&self, topic: &Topic) {
        self.wake(topic);
        self.outbox.as_ref().map(|outbox| outbox.send(topic.clone()));
    }

    pub(crate) fn wake_all(&self) {
        self.lock().values().for_each(|sender| sender.send_replace(()));
    }

    /// Only this replica's subscribers.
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
