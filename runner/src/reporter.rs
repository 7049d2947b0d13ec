//! Sending a session's events and egress decisions to the control plane, in order and once.
//!
//! Whatever gathers while one batch is being stored forms the next. A timer delays only the marks of a start's steps.

use std::collections::HashSet;
use std::time::Duration;

use berth_protocol::Host;
use berth_protocol::client::{Client, ClientError};
use berth_protocol::egress::EgressRecord;
use berth_protocol::event::Event;
use berth_protocol::lease::{Checkpoint, Lease, Report, ReportBatch};
use berth_protocol::usage::ModelUsage;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::lease::persist;

const BATCH_BYTES: usize = 1 << 20;

/// A quick start's steps share one commit with its first turn, which would else queue behind theirs.
const STEPS_LINGER: Duration = Duration::from_millis(100);

/// Further denials of one turn are only in the list of decisions.
const DENIALS_PER_TURN: usize = 100;

/// A report, and who waits to hear that it is stored.
type Item = (Report, Option<oneshot::Sender<()>>);

/// Sending waits while the control plane is behind. If the lease ends, the session is dropped, so nothing here fails.
pub(crate) struct Reporter {
    events: mpsc::Sender<Item>,
    decisions: mpsc::Sender<EgressRecord>,
    /// Each follows a decision, so that channel bounds this one.
    usage: mpsc::UnboundedSender<ModelUsage>,
}

pub(crate) struct Outbox {
    events: mpsc::Receiver<Item>,
    decisions: mpsc::Receiver<EgressRecord>,
    usage: mpsc::UnboundedReceiver<ModelUsage>,
}

pub(crate) fn channel() -> (Reporter, Outbox) {
    let (events, decisions, usage) = (mpsc::channel(64), mpsc::channel(512), mpsc::unbounded_channel());
    (
        Reporter { events: events.0, decisions: decisions.0, usage: usage.0 },
        Outbox { events: events.1, decisions: decisions.1, usage: usage.1 },
    )
}

impl Reporter {
    pub(crate) async fn send(&self, event: Event) {
        let _ = self.events.send((Report::Event(event), None)).await;
    }

    /// Returns when this event, and all before it, are stored.
    pub(crate) async fn store(&self, event: Event) {
        let (stored, wait) = oneshot::channel();
        let _ = self.events.send((Report::Event(event), Some(stored))).await;
        if wait.await.is_err() {
            std::future::pending().await
        }
    }

    pub(crate) async fn checkpoint(&self, turn: Option<u32>, checkpoint: Checkpoint) {
        let _ = self.events.send((Report::Checkpoint { turn, checkpoint: checkpoint.into() }, None)).await;
    }

    pub(crate) async fn notice(&self, message: impl Into<String>) {
        self.send(Event::Notice { message: message.into() }).await;
    }

    pub(crate) fn decisions(&self) -> mpsc::Sender<EgressRecord> {
        self.decisions.clone()
    }

    pub(crate) fn usage(&self) -> mpsc::UnboundedSender<ModelUsage> {
        self.usage.clone()
    }
}

impl Outbox {
    /// Returns only when the control plane refuses a batch.
    pub(crate) async fn deliver(mut self, client: &Client, lease: &Lease) -> ClientError {
        let mut batch = Batcher::default();
        let mut offset = 0;
        loop {
            let mut item = tokio::select! {
                Some(item) = self.events.recv() => Some(item),
                Some(record) = self.decisions.recv() => {
                    batch.add_decision(record);
                    None
                }
                Some(usage) = self.usage.recv() => Some((Report::Usage(usage), None)),
            };
            let due = Instant::now() + STEPS_LINGER;
            loop {
                batch.reports.extend(std::iter::from_fn(|| self.usage.try_recv().ok()).map(Report::Usage));
                // A decision is queued before its effect shows in any output, so decisions go first.
                (0..self.decisions.len())
                    .filter_map(|_| self.decisions.try_recv().ok())
                    .for_each(|record| batch.add_decision(record));
                item.into_iter().for_each(|item| batch.add_event(item));
                item = if batch.bytes < BATCH_BYTES { self.events.try_recv().ok() } else { None };
                if item.is_none() && batch.has_only_steps() {
                    item = timeout_at(due, self.events.recv()).await.ok().flatten();
                }
                if item.is_none() {
                    break;
                }
            }
            let reports = ReportBatch { offset, reports: std::mem::take(&mut batch.reports) };
            if let Err(error) = persist(|| client.report(lease, &reports)).await {
                return error;
            }
            offset += reports.reports.len() as u64;
            batch.bytes = 0;
            batch.waiting.drain(..).for_each(|stored| stored.send(()).unwrap_or_default());
        }
    }
}

#[derive(Default)]
struct Batcher {
    reports: Vec<Report>,
    bytes: usize,
    waiting: Vec<oneshot::Sender<()>>,
    denied_this_turn: HashSet<(Host, u16, String)>,
}

impl Batcher {
    fn has_only_steps(&self) -> bool {
        let is_step = |report| matches!(report, &Report::Event(Event::StepStarted { .. } | Event::StepFinished(_)));
        self.reports.iter().all(is_step)
    }

    fn add_decision(&mut self, record: EgressRecord) {
        if let Some(message) = record.message.clone()
            && self.denied_this_turn.len() < DENIALS_PER_TURN
            && self.denied_this_turn.insert((record.host.clone(), record.port, record.rule.clone()))
        {
            self.reports.push(Report::Event(Event::EgressDenied {
                host: record.host.clone(),
                port: record.port,
                message,
            }));
        }
        self.bytes += 256;
        self.reports.push(Report::Egress(record));
    }

    fn add_event(&mut self, (report, stored): Item) {
        self.waiting.extend(stored);
        let Report::Event(event) = report else { return self.reports.push(report) };
        self.bytes += match &event {
            Event::Output { text, bytes: None } | Event::StepOutput { text, .. } => text.len(),
            other => serde_json::to_string(other).map_or(0, |json| json.len()),
        };
        if let Event::TurnStarted { .. } = event {
            self.denied_this_turn.clear();
        }
        match (self.reports.last_mut(), event) {
            (Some(Report::Event(Event::Output { text: last, bytes: None })), Event::Output { text, bytes: None })
            | (Some(Report::Event(Event::StepOutput { text: last, .. })), Event::StepOutput { text, .. })
                if last.len() < 64 << 10 =>
            {
                last.push_str(&text);
            }
            (_, event) => self.reports.push(Report::Event(event)),
        }
    }
}
