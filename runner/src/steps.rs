//! Timing and announcing the steps of a start.

use std::time::Instant;

use berth_protocol::event::Event;
use berth_protocol::session::{Step, StepName, StepStatus};

use crate::reporter::Reporter;

const ORDER: [StepName; 4] =
    [StepName::Image, StepName::Checkout, StepName::Setup, StepName::Agent];

/// The steps run in order. Each begins when the one before it ends.
pub(crate) struct Steps<'a> {
    pub(crate) reporter: &'a Reporter,
    finished: usize,
    since: Instant,
}

impl<'a> Steps<'a> {
    pub(crate) async fn begin(reporter: &'a Reporter) -> Self {
        reporter.send(Event::StepStarted { name: ORDER[0] }).await;
        Self { reporter, finished: 0, since: Instant::now() }
    }

    fn current(&self) -> Option<StepName> {
        ORDER.get(self.finished).copied()
    }

    pub(crate) async fn end(&mut self, status: StepStatus) {
        self.report_end(status).await;
        (self.finished, self.since) = (self.finished + 1, Instant::now());
        if let Some(name) = self.current() {
            self.reporter.send(Event::StepStarted { name }).await;
        }
    }

    /// Ends the current step, if there is one, and begins no other.
    pub(crate) async fn end_all(&mut self, status: StepStatus) {
        self.report_end(status).await;
        self.finished = ORDER.len();
    }

    async fn report_end(&self, status: StepStatus) {
        if let Some(name) = self.current() {
            let ms = self.since.elapsed().as_millis() as u64;
            self.reporter.send(Event::StepFinished(Step { name, status, ms })).await;
        }
    }

    pub(crate) async fn progress(&self, percent: Option<u8>, label: impl Into<String>) {
        if let Some(name) = self.current() {
            self.reporter.send(Event::StepProgress { name, percent, label: label.into() }).await;
        }
    }

    pub(crate) async fn output(&self, text: String) {
        if let Some(name) = self.current().filter(|_| !text.is_empty()) {
            self.reporter.send(Event::StepOutput { name, text }).await;
        }
    }
}
