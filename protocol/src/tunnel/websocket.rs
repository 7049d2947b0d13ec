//! A stream over a WebSocket, which passes through proxies, and which a browser can open.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use super::stream::{Fate, Reader, Writer, connection_lost};
use super::{MAX_MESSAGE_BYTES, Stream, StreamMessage};
use crate::{ApiError, Failure};

/// Well below the minute after which proxies close a silent connection.
const PING_PERIOD: Duration = Duration::from_secs(10);

/// The other side has gone if it has not even answered a ping for this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);

/// How long the other side has to take the reason for a cut.
const CUT_GRACE: Duration = Duration::from_secs(5);

pub(crate) trait Connection: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Connection for T {}

type Socket = WebSocketStream<Box<dyn Connection>>;

/// The `Sec-WebSocket-Accept` that answers a request's `Sec-WebSocket-Key`.
pub fn accept_key(request_key: &[u8]) -> String {
    tungstenite::handshake::derive_accept_key(request_key)
}

fn config() -> Option<WebSocketConfig> {
    let limit = Some(MAX_MESSAGE_BYTES);
    Some(WebSocketConfig::default().max_message_size(limit).max_frame_size(limit))
}

fn pings() -> Interval {
    let mut pings = tokio::time::interval_at(Instant::now() + PING_PERIOD, PING_PERIOD);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pings
}

fn text(message: &impl Serialize) -> Message {
    Message::text(serde_json::to_string(message).expect("messages are plain data"))
}

/// An open WebSocket that does not carry a stream's bytes yet.
pub struct WebSocket {
    socket: Socket,
    role: Role,
    pings: Interval,
}

impl WebSocket {
    /// The server's side of a connection that has been upgraded.
    pub async fn accepted(
        connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self::upgraded(Box::new(connection), Role::Server).await
    }

    pub(crate) async fn dialled(connection: impl Connection) -> Self {
        Self::upgraded(Box::new(connection), Role::Client).await
    }

    async fn upgraded(connection: Box<dyn Connection>, role: Role) -> Self {
        let socket = WebSocketStream::from_raw_socket(connection, role, config()).await;
        Self { socket, role, pings: pings() }
    }

    /// Sends the upgrade request over a connection that is not HTTP yet.
    pub(crate) async fn request(
        connection: impl Connection,
        request: http::Request<()>,
    ) -> Result<Self, tungstenite::Error> {
        let connection: Box<dyn Connection> = Box::new(connection);
        let (socket, _) =
            tokio_tungstenite::client_async_with_config(request, connection, config()).await?;
        Ok(Self { socket, role: Role::Client, pings: pings() })
    }

    /// Sends JSON as a text message. If the connection is lost, the next read says so.
    pub async fn send(&mut self, message: &(impl Serialize + Sync)) {
        let _ = self.socket.send(text(message)).await;
    }

    /// The next message, or `None` if the other side has gone. This is cancel safe.
    pub async fn next(&mut self) -> Option<Bytes> {
        let mut deadline = Instant::now() + SILENCE_LIMIT;
        loop {
            tokio::select! {
                message = self.socket.next() => match message?.ok()? {
                    Message::Close(_) => return None,
                    Message::Ping(_) | Message::Pong(_) => deadline = Instant::now() + SILENCE_LIMIT,
                    message => return Some(message.into_data()),
                },
                _ = self.pings.tick() => self.socket.send(Message::Ping(Bytes::new())).await.ok()?,
                () = tokio::time::sleep_until(deadline) => return None,
            }
        }
    }

    /// Tells the client why it gets no stream.
    pub async fn refuse(mut self, error: ApiError) {
        let refuse = async {
            self.send(&StreamMessage::Error { error }).await;
            let _ = self.socket.close(None).await;
            while self.socket.next().await.is_some() {}
        };
        let _ = timeout(CUT_GRACE, refuse).await;
    }

    /// From here on, the WebSocket carries the stream that this returns.
    pub fn into_stream(self) -> Stream {
        let (stream, far) = Stream::pair();
        tokio::spawn(self.carry(far));
        stream
    }

    async fn carry(self, mut far: Stream) {
        let Self { socket, role, pings } = self;
        let (mut sink, mut source) = socket.split();
        let outbound = async {
            let sent = transmit(&mut far.reader, &far.fate, &mut sink, pings, role).await;
            far.reader.close();
            // Closing a connection with unread data in it can lose what was sent. So the other side
            // closes first, and a client reads all that the server sent before it left.
            if sent.is_ok() || role == Role::Client {
                std::future::pending().await
            }
        };
        tokio::select! {
            () = deliver(&mut source, &mut far.writer, &far.fate, role) => {}
            () = outbound => {}
            () = async { far.fate.cut().await; sleep(CUT_GRACE).await } => return,
        }
        drop(far);
        let _ = timeout(CUT_GRACE, sink.close()).await;
    }
}

/// Returns when the WebSocket has closed.
async fn deliver(source: &mut SplitStream<Socket>, writer: &mut Writer, fate: &Fate, role: Role) {
    while let Ok(Some(Ok(message))) = timeout(SILENCE_LIMIT, source.next()).await {
        let chunk = match message {
            Message::Binary(chunk) if !chunk.is_empty() => chunk,
            Message::Text(json) => match serde_json::from_str(&json) {
                Ok(StreamMessage::End) => Bytes::new(),
                Ok(StreamMessage::Error { error }) if role == Role::Client => {
                    return fate.set_cause(Failure::new(error.code, error.message));
                }
                Ok(_) => continue,
                Err(_) => return fate.set_cause(connection_lost()),
            },
            Message::Close(_) => return,
            _ => continue,
        };
        // Once the reader has gone, the rest is dropped.
        writer.send(chunk).await;
    }
}

/// Returns when the stream's other end has been dropped, and all that it wrote has been sent.
async fn transmit(
    reader: &mut Reader,
    fate: &Fate,
    sink: &mut SplitSink<Socket, Message>,
    mut pings: Interval,
    role: Role,
) -> Result<(), tungstenite::Error> {
    let mut has_ended = false;
    loop {
        let message = tokio::select! {
            chunk = reader.next(), if !has_ended => match chunk {
                Some(chunk) if chunk.is_empty() => {
                    has_ended = true;
                    text(&StreamMessage::End)
                }
                Some(chunk) => Message::Binary(chunk),
                None => break,
            },
            () = fate.dropped(), if has_ended => break,
            _ = pings.tick() => Message::Ping(Bytes::new()),
        };
        sink.feed(message).await?;
        if has_ended || !reader.has_more() {
            sink.flush().await?;
        }
    }
    if let Some(Failure { code, message }) = fate.cause().filter(|_| role == Role::Server) {
        let error = ApiError { kind: code.kind(), code, message, field: None };
        sink.feed(text(&StreamMessage::Error { error })).await?;
    }
    sink.send(Message::Close(None)).await
}
