//! Following a session's events. It reconnects when needed, and no event is lost or repeated.

use std::time::{Duration, Instant};

use anyhow::Result;
use berth_protocol::client::{Client, ClientError};
use berth_protocol::event::StoredEvent;
use berth_protocol::{ErrorKind, Failure, SessionId, error_chain};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

/// How long to retry while the server cannot be reached.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads a session's events in order, starting after a given number.
pub(crate) struct Follower<'a> {
    client: &'a Client,
    id: &'a SessionId,
    after: u64,
    stream: Option<BoxStream<'static, Result<StoredEvent, ClientError>>>,
}

impl<'a> Follower<'a> {
    pub(crate) fn new(client: &'a Client, id: &'a SessionId, after: u64) -> Self {
        Self { client, id, after, stream: None }
    }

    /// Waits for the next event. It is cancel safe. Do not call it after the session's last event.
    pub(crate) async fn next(&mut self) -> Result<StoredEvent> {
        let mut lost_since = None;
        loop {
            let Some(stream) = &mut self.stream else {
                match self.client.events(self.id, self.after, true).await {
                    Ok(stream) => {
                        self.stream = Some(stream.boxed());
                        lost_since = None;
                    }
                    Err(error)
                        if error.is_transient()
                            && lost_since.get_or_insert_with(Instant::now).elapsed()
                                < RECONNECT_TIMEOUT =>
                    {
                        tokio::time::sleep(Duration::from_millis(500)).await;
                    }
                    Err(error) if error.kind() == Some(ErrorKind::NotFound) => {
                        let message = format!("the session {} has been deleted", self.id);
                        return Err(Failure::new(error.code(), message).into());
                    }
                    Err(error) => {
                        let message = format!(
                            "cannot follow the session: {}. It may still be running. To follow it \
                             again: berth session attach {}",
                            error_chain(&error),
                            self.id
                        );
                        return Err(Failure::new(error.code(), message).into());
                    }
                }
                continue;
            };
            match stream.next().await {
                Some(Ok(event)) => {
                    self.after = event.seq;
                    return Ok(event);
                }
                Some(Err(
                    error @ (ClientError::Unexpected { .. } | ClientError::Status { .. }),
                )) => {
                    return Err(error.into());
                }
                _ => {
                    self.stream = None;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}
