//! A session's events, across dropped connections, with none lost or repeated.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use berth_protocol::client::{Client, ClientError};
use berth_protocol::event::StoredEvent;
use berth_protocol::{ErrorKind, SessionId};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

/// How long the server may be away.
const PATIENCE: Duration = Duration::from_secs(30);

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

    /// Never call this again after the session's last event. Cancelling it loses nothing.
    pub(crate) async fn next(&mut self) -> Result<StoredEvent> {
        let mut lost_since = None;
        loop {
            let Some(stream) = &mut self.stream else {
                match self.client.events(self.id, self.after, true).await {
                    Ok(stream) => (self.stream, lost_since) = (Some(stream.boxed()), None),
                    Err(error)
                        if error.is_transient()
                            && lost_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
                    {
                        tokio::time::sleep(Duration::from_millis(500)).await;
                    }
                    Err(error) if error.kind() == Some(ErrorKind::NotFound) => {
                        bail!("the session has been deleted")
                    }
                    Err(error) => {
                        return Err(error).with_context(|| {
                            format!("lost sight of the session (berth session attach {})", self.id)
                        });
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
