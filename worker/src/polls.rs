//! Polling the control plane: what is known of the last polls, and how long to pause after one has
//! failed.

use std::sync::Mutex;
use std::time::Duration;

use berth_protocol::client::ClientError;
use berth_protocol::{ErrorKind, error_chain};
use jiff::Timestamp;
use prometheus::IntCounterVec;

use crate::Metrics;

/// Pauses that double. Each is cut by up to half, so that a fleet does not come back in step.
pub struct BackOff {
    next: Duration,
    longest: Duration,
}

impl BackOff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first.min(longest), longest }
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next()).await;
    }

    fn next(&mut self) -> Duration {
        let pause = self.next.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.longest);
        pause
    }
}

pub struct Polls {
    errors: IntCounterVec,
    last: Mutex<Last>,
}

#[derive(Default)]
struct Last {
    attempt: Option<Timestamp>,
    success: Option<Timestamp>,
}

impl Polls {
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

    /// Notes how a poll ended, and passes that on. To be told that a lease has ended is an answer.
    pub fn note<T>(&self, outcome: Result<T, ClientError>) -> Result<T, ClientError> {
        let (now, mut last) = (Timestamp::now(), self.last());
        last.attempt = Some(now);
        let Some(error) =
            outcome.as_ref().err().filter(|error| error.kind() != Some(ErrorKind::StaleLease))
        else {
            last.success = Some(now);
            return outcome;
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
        let verdict = if is_malformed { "rejecting the malformed poll response: " } else { "" };
        tracing::warn!("Poll failed: {verdict}{}", error_chain(error));
        outcome
    }

    pub fn last_attempt(&self) -> Option<Timestamp> {
        self.last().attempt
    }

    pub fn last_success(&self) -> Option<Timestamp> {
        self.last().success
    }

    /// Whether the last one succeeded.
    pub fn is_connected(&self) -> bool {
        let last = self.last();
        last.success.is_some() && last.success == last.attempt
    }

    fn last(&self) -> std::sync::MutexGuard<'_, Last> {
        self.last.lock().expect("no panic holds this lock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_to_a_limit_and_differ_between_processes() {
        fastrand::seed(1);
        let [one, other] = [(); 2].map(|()| {
            let mut back_off = BackOff::new(Duration::from_secs(2), Duration::from_secs(20));
            [(); 6].map(|()| back_off.next().as_secs_f64())
        });
        assert_ne!(one, other);
        for (pause, most) in one.into_iter().zip([2.0, 4.0, 8.0, 16.0, 20.0, 20.0]) {
            assert!((most / 2.0..=most).contains(&pause), "{one:?}");
        }
    }
}
