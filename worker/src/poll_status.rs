//! Records the results of a worker's polls of the server, for `/healthz` and `/metrics`.

use std::sync::Mutex;

use berth_protocol::client::ClientError;
use berth_protocol::{ErrorKind, error_chain};
use jiff::Timestamp;
use prometheus::IntCounterVec;

use crate::Metrics;

/// When a worker last polled the server, and how many of its polls have failed.
pub struct PollStatus {
    errors: IntCounterVec,
    last: Mutex<LastPoll>,
}

#[derive(Default)]
struct LastPoll {
    attempt: Option<Timestamp>,
    success: Option<Timestamp>,
}

impl PollStatus {
    /// Registers the counter of failed polls in `metrics`.
    pub fn new(metrics: &Metrics) -> Self {
        let kinds = ["transport", "timeout", "5xx", "429", "4xx"];
        Self {
            errors: metrics.counters(
                "poll_errors_total",
                "Polls that failed.",
                "error_kind",
                &kinds,
            ),
            last: Mutex::default(),
        }
    }

    /// Records a poll's result, logs a failure, and returns the result. A stale lease counts as a
    /// success, because the server did answer.
    pub fn record<T>(&self, result: Result<T, ClientError>) -> Result<T, ClientError> {
        let now = Timestamp::now();
        let mut last = self.last();
        last.attempt = Some(now);
        let Some(error) =
            result.as_ref().err().filter(|error| error.kind() != Some(ErrorKind::StaleLease))
        else {
            last.success = Some(now);
            return result;
        };
        let kind = match error {
            ClientError::Transport(error) if error.is_timeout() => "timeout",
            ClientError::Status { status, .. } if status.as_u16() == 429 => "429",
            ClientError::Status { status, .. } if status.is_client_error() => "4xx",
            ClientError::Status { status, .. } if status.is_server_error() => "5xx",
            ClientError::Api(error) if error.kind == ErrorKind::Internal => "5xx",
            ClientError::Api(_) => "4xx",
            _ => "transport",
        };
        self.errors.with_label_values(&[kind]).inc();
        let is_malformed = matches!(error, ClientError::Unexpected { .. });
        let prefix = if is_malformed { "rejecting the malformed poll response: " } else { "" };
        tracing::warn!("Poll failed: {prefix}{}", error_chain(error));
        result
    }

    /// When the last poll ended, in success or failure.
    pub fn last_attempt(&self) -> Option<Timestamp> {
        self.last().attempt
    }

    /// When the last successful poll ended.
    pub fn last_success(&self) -> Option<Timestamp> {
        self.last().success
    }

    /// Whether the last poll succeeded.
    pub fn is_connected(&self) -> bool {
        let last = self.last();
        last.success.is_some() && last.success == last.attempt
    }

    fn last(&self) -> std::sync::MutexGuard<'_, LastPoll> {
        self.last.lock().expect("no panic holds this lock")
    }
}
