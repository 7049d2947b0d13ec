//! Retrying requests to the server.

use std::time::Duration;

use berth_protocol::client::ClientError;
use berth_protocol::error_chain;
use berth_worker::BackOff;
use tokio::time::Instant;

/// How long a proxy in front of the server may answer 404 before the runner gives up.
const MAX_NOT_FOUND: Duration = Duration::from_secs(60);

/// The delays are short enough that a lease does not expire during one.
pub(crate) fn back_off() -> BackOff {
    BackOff::new(Duration::from_millis(100), Duration::from_secs(2))
}

/// Repeats a request for as long as its error is transient.
pub(crate) async fn retry<T, F: Future<Output = Result<T, ClientError>>>(
    request: impl Fn() -> F,
) -> Result<T, ClientError> {
    let mut back_off = back_off();
    let mut not_found_since = None;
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
                tracing::warn!(error = error_chain(&error), "a request failed, and will be retried")
            }
            outcome => return outcome,
        }
        back_off.pause().await;
    }
}
