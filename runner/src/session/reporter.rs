//! Sending a session's events and egress decisions to the control plane, in order and once.
//!
//! What arrives while one batch is being stored forms the next. Only the start and end of a step,
//! and a flood of output, are ever delayed on purpose.

mod refusal;

use berth_protocol::{ErrorCode, Failure};
use std::collections::HashSet;
use std::time::Duration;

use berth_protocol::client::{Client, ClientError};
use berth_protocol::egress::EgressRecord;
use berth_protocol::event::Event;
use berth_protocol::lease::{Checkpoint, Lease, Report, ReportBatch, TurnStart};
use berth_protocol::usage::ModelUsage;
use berth_protocol::{Binary, Digest, Host};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::retry::retry;

/// Measured as JSON. Other sessions' writes wait while a batch is stored, and many proxies refuse a
/// request over 1 MiB.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// Pieces of output are joined up to this size.
const MAX_JOINED_OUTPUT_BYTES: usize = 64 << 10;

/// After this many batches in a row that left more waiting, each is followed by a pause as long as
/// it took. So a flood uses the database for at most half of the time, and the full channels slow
/// its writer down.
const FLOOD_BATCHES: u32 = 4;
const MAX_FLOOD_PAUSE: Duration = Duration::from_millis(200);

/// A quick start's steps share one commit with its first turn, which would otherwise wait for their
/// commits.
const STEP_BATCH_DELAY: Duration = Duration::from_millis(100);

/// Further denials of one turn are only in the list of decisions.
const MAX_DENIALS_PER_TURN: usize = 100;

/// A report, and who is waiting for it to be stored.
type Item = (Report, Option<Waiter>);

/// Gets the turn that the report's batch started.
type Waiter = oneshot::Sender<Option<TurnStart>>;

/// Sending waits while the control plane is behind. If the lease ends, the session is dropped, so
/// nothing here fails.
pub(crate) struct Reporter {
    events: mpsc::Sender<Item>,
    decisions: mpsc::Sender<EgressRecord>,
    /// Each follows a decision, so that channel bounds this one.
    usage: mpsc::UnboundedSender<ModelUsage>,
}

/// The receiving end of a [`Reporter`].
pub(crate) struct Outbox {
    events: mpsc::Receiver<Item>,
    decisions: mpsc::Receiver<EgressRecord>,
    usage: mpsc::UnboundedReceiver<ModelUsage>,
}

pub(crate) fn channel() -> (Reporter, Outbox) {
    let (events, decisions, usage) =
        (mpsc::channel(64), mpsc::channel(512), mpsc::unbounded_channel());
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
        self.send_and_wait(Report::Event(event)).await;
    }

    /// Returns when the server has stored the turn's start, or with `None` if its message was
    /// withdrawn.
    pub(crate) async fn start_turn(&self, turn: u32) -> Option<TurnStart> {
        self.send_and_wait(Report::Start { turn }).await
    }

    async fn send_and_wait(&self, report: Report) -> Option<TurnStart> {
        let (stored, wait) = oneshot::channel();
        let _ = self.events.send((report, Some(stored))).await;
        match wait.await {
            Ok(start) => start,
            Err(_) => std::future::pending().await,
        }
    }

    pub(crate) async fn checkpoint(&self, turn: Option<u32>, checkpoint: Checkpoint) {
        let _ = self
            .events
            .send((Report::Checkpoint { turn, checkpoint: checkpoint.into() }, None))
            .await;
    }

    pub(crate) async fn changes(&self, digest: Digest) {
        let _ = self.events.send((Report::Changes(digest), None)).await;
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
        let (mut offset, mut backlogged) = (0, 0);
        loop {
            let mut item = tokio::select! {
                Some(item) = self.events.recv() => Some(item),
                Some(record) = self.decisions.recv() => {
                    batch.add_decision(record);
                    None
                }
                Some(usage) = self.usage.recv() => Some((Report::Usage(usage), None)),
            };
            let due = Instant::now() + STEP_BATCH_DELAY;
            loop {
                batch
                    .reports
                    .extend(std::iter::from_fn(|| self.usage.try_recv().ok()).map(Report::Usage));
                // A decision is queued before its effect shows in any output, so decisions go
                // first.
                (0..self.decisions.len())
                    .filter_map(|_| self.decisions.try_recv().ok())
                    .for_each(|record| batch.add_decision(record));
                item.into_iter().for_each(|item| batch.add_event(item));
                item =
                    if batch.bytes < MAX_BATCH_BYTES { self.events.try_recv().ok() } else { None };
                if item.is_none() && batch.has_only_steps() {
                    item = timeout_at(due, self.events.recv()).await.ok().flatten();
                }
                if item.is_none() {
                    break;
                }
            }
            let sent_at = Instant::now();
            let reports = std::mem::take(&mut batch.reports);
            let start = match send(client, lease, &mut offset, reports).await {
                Ok(start) => start,
                Err(error) => return error,
            };
            let has_more = !self.events.is_empty() || !self.decisions.is_empty();
            backlogged = if has_more && batch.waiters.is_empty() {
                FLOOD_BATCHES.min(backlogged + 1)
            } else {
                0
            };
            batch.bytes = 0;
            batch.waiters.drain(..).for_each(|stored| drop(stored.send(start.clone())));
            if backlogged == FLOOD_BATCHES {
                tokio::time::sleep(sent_at.elapsed().min(MAX_FLOOD_PAUSE)).await;
            }
        }
    }
}

/// What is refused is sent in smaller parts, or replaced by a notice. If neither helps, the session
/// fails with the cause.
async fn send(
    client: &Client,
    lease: &Lease,
    offset: &mut u64,
    reports: Vec<Report>,
) -> Result<Option<TurnStart>, ClientError> {
    let (mut waiting, mut start) = (vec![reports], None);
    while let Some(reports) = waiting.pop() {
        let batch = ReportBatch { offset: *offset, reports };
        let error = match retry(|| client.report(lease, &batch)).await {
            Ok(started) => {
                start = start.or(started);
                *offset += batch.reports.len() as u64;
                continue;
            }
            Err(error) if error.is_too_large() || error.kind().is_none() => error,
            Err(error) => return Err(error),
        };
        // A route that stays missing is missing for any batch.
        match refusal::replace(batch.reports, &error).filter(|_| error.is_refusal()) {
            Some(parts) => waiting.extend(parts.into_iter().rev()),
            None => {
                let message = format!("the session's events could not be stored: {error}");
                let last = ReportBatch {
                    offset: *offset,
                    reports: vec![Report::Event(Event::Failed(Failure::new(
                        ErrorCode::EventsRefused,
                        message,
                    )))],
                };
                // If this is refused too, the lease expires, and the runner's log has the cause.
                let _ = client.report(lease, &last).await;
                return Err(error);
            }
        }
    }
    Ok(start)
}

/// An upper bound on the length of `text` as a JSON string.
fn escaped_len(text: &str) -> usize {
    text.len() + 5 * text.bytes().filter(|byte| *byte < b' ').count()
}

#[derive(Default)]
struct Batcher {
    reports: Vec<Report>,
    bytes: usize,
    waiters: Vec<Waiter>,
    denied_this_turn: HashSet<(Host, u16, String)>,
}

impl Batcher {
    fn has_only_steps(&self) -> bool {
        let is_step = |report| {
            matches!(report, &Report::Event(Event::StepStarted { .. } | Event::StepFinished(_)))
        };
        self.reports.iter().all(is_step)
    }

    fn add_decision(&mut self, record: EgressRecord) {
        // The server makes an event of a connector's own.
        if let Some(call) = &record.connector {
            self.bytes += serde_json::to_string(call).map_or(0, |json| json.len());
        } else if let Some(message) = record.message.clone()
            && self.denied_this_turn.len() < MAX_DENIALS_PER_TURN
            && self.denied_this_turn.insert((record.host.clone(), record.port, record.rule.clone()))
        {
            self.reports.push(Report::Event(Event::EgressDenied {
                host: record.host.clone(),
                port: record.port,
                message,
                code: ErrorCode::EgressDenied,
            }));
        }
        self.bytes += 256;
        self.reports.push(Report::Egress(record));
    }

    fn add_event(&mut self, (report, stored): Item) {
        self.waiters.extend(stored);
        if let Report::Start { .. } = report {
            self.denied_this_turn.clear();
        }
        let Report::Event(event) = report else { return self.reports.push(report) };
        self.bytes += match &event {
            Event::Output { text, bytes: None } | Event::StepOutput { text, .. } => {
                escaped_len(text)
            }
            Event::Output { text, bytes: Some(Binary(bytes)) } => {
                escaped_len(text) + bytes.len() * 4 / 3
            }
            other => serde_json::to_string(other).map_or(0, |json| json.len()),
        };
        match (self.reports.last_mut(), event) {
            (
                Some(Report::Event(Event::Output { text: last, bytes: None })),
                Event::Output { text, bytes: None },
            )
            | (
                Some(Report::Event(Event::StepOutput { text: last, .. })),
                Event::StepOutput { text, .. },
            ) if last.len() < MAX_JOINED_OUTPUT_BYTES => {
                last.push_str(&text);
            }
            // Each row of the log has a cost of its own, so a trickle of binary output is joined
            // too.
            (
                Some(Report::Event(Event::Output { text: last, bytes: exact })),
                Event::Output { text, bytes },
            ) if last.len() < 4 << 10 => {
                let first = exact.as_ref().map_or(last.as_bytes(), |exact| &exact.0);
                *exact = Some(Binary(
                    [first, bytes.as_ref().map_or(text.as_bytes(), |bytes| &bytes.0)]
                        .concat()
                        .into(),
                ));
                last.push_str(&text);
            }
            (_, event) => self.reports.push(Report::Event(event)),
        }
    }
}
