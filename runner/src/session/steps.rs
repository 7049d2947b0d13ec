//! Timing and reporting the steps of a session's start.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_protocol::event::Event;
use berth_protocol::session::{Step, StepName, StepStatus};
use tracing::Span;

use super::reporter::Reporter;

const ORDER: [StepName; 4] =
    [StepName::Image, StepName::Checkout, StepName::Setup, StepName::Agent];

/// The steps run in order. Each begins when the one before it ends.
pub(crate) struct Steps<'a> {
    pub(crate) reporter: &'a Reporter,
    session_span: &'a Span,
    finished: usize,
    started_at: Instant,
    current: CurrentStep,
}

/// The step that is running and its span, for code that does not hold the [`Steps`].
#[derive(Clone, Default)]
pub(super) struct CurrentStep(Arc<Mutex<Option<(StepName, Span)>>>);

impl CurrentStep {
    fn get(&self) -> Option<(StepName, Span)> {
        self.0.lock().expect("the lock is not poisoned").clone()
    }

    fn set(&self, step: Option<(StepName, Span)>) {
        *self.0.lock().expect("the lock is not poisoned") = step;
    }

    pub(super) fn name(&self) -> Option<StepName> {
        self.get().map(|(name, _)| name)
    }

    /// Polls a future, which may pass through several steps, in the span of the current one.
    pub(super) async fn instrument<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|context| {
            let _entered = self.get().map(|(_, span)| span.entered());
            future.as_mut().poll(context)
        })
        .await
    }
}

impl<'a> Steps<'a> {
    pub(super) async fn begin(reporter: &'a Reporter, session_span: &'a Span) -> Self {
        let current = CurrentStep::default();
        let mut steps =
            Self { reporter, session_span, finished: 0, started_at: Instant::now(), current };
        steps.advance_to(0).await;
        steps
    }

    /// For a script that runs once the steps are over. Only its notices are reported.
    pub(crate) fn after_start(session: &super::Session<'a>) -> Self {
        Self {
            reporter: session.reporter,
            session_span: session.span,
            finished: ORDER.len(),
            started_at: Instant::now(),
            current: CurrentStep::default(),
        }
    }

    pub(super) fn current_step(&self) -> CurrentStep {
        self.current.clone()
    }

    /// Ends the current step, and begins the next.
    pub(crate) async fn end(&mut self, status: StepStatus) {
        self.report_end(status).await;
        self.advance_to(self.finished + 1).await;
    }

    /// Ends the current step, if there is one, and begins no other.
    pub(crate) async fn end_all(&mut self, status: StepStatus) {
        self.report_end(status).await;
        self.advance_to(ORDER.len()).await;
    }

    pub(crate) async fn progress(&self, percent: Option<u8>, label: impl Into<String>) {
        if let Some(name) = self.current.name() {
            self.reporter.send(Event::StepProgress { name, percent, label: label.into() }).await;
        }
    }

    pub(crate) async fn output(&self, text: String) {
        if let Some(name) = self.current.name().filter(|_| !text.is_empty()) {
            self.reporter.send(Event::StepOutput { name, text }).await;
        }
    }

    async fn advance_to(&mut self, finished: usize) {
        self.finished = finished;
        self.started_at = Instant::now();
        let Some(&name) = ORDER.get(finished) else { return self.current.set(None) };
        let span = tracing::error_span!(parent: self.session_span, "step", %name);
        self.current.set(Some((name, span)));
        self.reporter.send(Event::StepStarted { name }).await;
        // The new span is entered at the next poll.
        tokio::task::yield_now().await;
    }

    async fn report_end(&self, status: StepStatus) {
        if let Some(name) = self.current.name() {
            let ms = self.started_at.elapsed().as_millis() as u64;
            self.reporter.send(Event::StepFinished(Step { name, status, ms })).await;
        }
    }
}
