//! A link: many streams over one connection, with HTTP/2's framing and flow control.
//!
//! One side only opens streams, and the other only accepts them. A stream starts with a message
//! from the opener, which the acceptor answers with success or a [`Failure`].

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use h2::client::SendRequest;
use h2::{Reason, RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::stream::{Reader, Writer, connection_lost};
use super::{CHUNK_BYTES, MAX_MESSAGE_BYTES, Stream, failure_of, sandbox_stopped};
use crate::{ErrorCode, Failure};

/// How much of one stream may be on its way over a link, or waiting at its end.
const STREAM_WINDOW: u32 = 1 << 20;

/// More than all streams' windows together, so that stalled streams never hold up another.
const LINK_WINDOW: u32 = u32::MAX >> 1;

/// Well above the session's own limit, which is the one that users meet.
const MAX_STREAMS: u32 = 2048;

/// Bounds the overhead of small frames that have arrived and are not in a [`Backlog`] yet.
const SMALL_FRAME_BUDGET: usize = 64 << 20;

const MAX_REPLY_BYTES: usize = 64 << 10;

/// A request with all that the runner adds to it.
const MAX_HEADER_BYTES: usize = 2 * MAX_MESSAGE_BYTES;

/// The reset code for [`sandbox_stopped`]. HTTP/2 leaves it unassigned.
const SANDBOX_STOPPED: u32 = 0x100;

/// Applies the settings that both sides share. Their builders have no common trait.
macro_rules! configured {
    ($builder:ty) => {
        <$builder>::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(LINK_WINDOW)
            .max_frame_size(CHUNK_BYTES as u32)
            .max_send_buffer_size(2 * CHUNK_BYTES)
            .max_header_list_size(4096)
            .max_concurrent_streams(MAX_STREAMS)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            // Cutting many streams is ordinary use, and must not end the link.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(None)
    };
}

/// The side of a link that opens streams. The link closes when every clone and stream is dropped.
#[derive(Clone)]
pub struct Opener(Shared<BoxFuture<'static, Option<SendRequest<Bytes>>>>);

impl Opener {
    /// Nothing is sent or allocated for the link until its first stream.
    pub fn new(connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let handshake = async move {
            let handshake =
                configured!(h2::client::Builder).enable_push(false).handshake(connection);
            let (sender, connection) = handshake.await.ok()?;
            tokio::spawn(connection);
            Some(sender)
        };
        Self(handshake.boxed().shared())
    }

    /// Opens a stream, and waits until the other side has accepted or refused it.
    pub async fn open(&self, header: &(impl Serialize + Sync)) -> Result<Stream, Failure> {
        let sender = self.0.clone().await.ok_or_else(connection_lost)?;
        let request = http::Request::post("http://berth/").body(()).expect("the address is valid");
        let sent = sender.ready().await.and_then(|mut sender| sender.send_request(request, false));
        let (response, send) = sent.map_err(|_| connection_lost())?;
        let (mut stream, far) = Stream::pair();
        let receive = response.map(|response| response.map(http::Response::into_body));
        tokio::spawn(carry(far, send, receive, Side::Opener));
        // If this fails, the reply or its absence says why.
        let _ = write_message(&mut stream, header).await;
        match read_message::<Result<(), Failure>>(&mut stream, MAX_REPLY_BYTES).await {
            Ok(reply) => reply.map(|()| stream),
            Err(error) => Err(failure_of(&error).cloned().unwrap_or_else(connection_lost)),
        }
    }
}

/// Serves the accepting side of a link until it closes. Pass each stream to [`Incoming::read`].
pub async fn accept_streams(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    on_stream: impl Fn(Stream),
) {
    let handshake = configured!(h2::server::Builder).handshake::<_, Bytes>(connection);
    let Ok(mut connection) = handshake.await else { return };
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        // This fails if the stream has been cut already.
        if let Ok(send) = respond.send_response(http::Response::new(()), false) {
            let (stream, far) = Stream::pair();
            let receive = std::future::ready(Ok(request.into_body()));
            tokio::spawn(carry(far, send, receive, Side::Acceptor));
            on_stream(stream);
        }
    }
}

/// A stream whose opener is waiting to hear whether it is accepted.
pub struct Incoming(Stream);

impl Incoming {
    /// Reads what the opener asks for. `None` if it has gone, or asks for something unknown.
    pub async fn read<T: DeserializeOwned>(mut stream: Stream) -> Option<(T, Self)> {
        match read_message(&mut stream, MAX_HEADER_BYTES).await {
            Ok(header) => Some((header, Self(stream))),
            Err(error) => {
                let message = format!(
                    "the session's runner does not understand this request ({error}). Its \
                     operator must upgrade it to the server's version"
                );
                Self(stream).refuse(Failure::new(ErrorCode::RunnerTooOld, message));
                None
            }
        }
    }

    /// Resolves if the opener gives up.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.closed()
    }

    /// Calls `on_chunk` for all that passes either way, and drops it when the stream is over.
    pub fn observed(self, on_chunk: impl Fn() + Send + Sync + 'static) -> Self {
        let (stream, far) = Stream::pair();
        tokio::spawn(super::relay(self.0, far, on_chunk, std::future::pending()));
        Self(stream)
    }

    /// Tells the opener that the stream is open.
    pub fn accept(mut self) -> Stream {
        self.0.writer.send_first(encode(&Ok::<(), Failure>(())));
        self.0
    }

    /// Gives the opener this failure, with its code.
    pub fn refuse(mut self, failure: Failure) {
        let failure = Failure::new(failure.code, format!("{:.4000}", failure.message));
        self.0.writer.send_first(encode(&Err::<(), Failure>(failure)));
        self.0.writer.send_first(Bytes::new());
    }
}

fn encode(message: &impl Serialize) -> Bytes {
    let json = serde_json::to_vec(message).expect("messages are plain data");
    [&(json.len() as u32).to_be_bytes()[..], &json].concat().into()
}

/// Writes JSON after its length, which is four bytes in big-endian order.
pub async fn write_message(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &(impl Serialize + Sync),
) -> io::Result<()> {
    writer.write_all(&encode(message)).await?;
    writer.flush().await
}

/// Reads what [`write_message`] wrote, unless it is longer than `limit`.
pub async fn read_message<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let length = reader.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too long"));
    }
    let mut json = vec![0; length];
    reader.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}

/// An acceptor may finish and leave while the opener is still sending or has not read everything.
/// An opener that leaves early cuts the stream at once.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Opener,
    Acceptor,
}

/// Carries one stream over its link.
async fn carry(
    mut far: Stream,
    mut send: SendStream<Bytes>,
    receive: impl Future<Output = Result<RecvStream, h2::Error>>,
    side: Side,
) {
    let inbound = async {
        tokio::select! {
            received = async { deliver(receive.await?, &mut far.writer, side).await } => received,
            () = far.fate.dropped() => Ok(()),
        }
    };
    let outbound = async {
        let sent = transmit(&mut far.reader, &mut send).await;
        far.reader.close();
        if side == Side::Opener { Ok(()) } else { sent }
    };
    let both = futures_util::future::try_join(inbound, outbound);
    let outcome = tokio::select! {
        outcome = both => Some(outcome),
        () = far.fate.cut() => None,
    };
    match outcome {
        Some(Ok(_)) => {}
        Some(Err(error)) if error.reason() == Some(SANDBOX_STOPPED.into()) => {
            far.cut(sandbox_stopped())
        }
        Some(Err(_)) => far.cut(connection_lost()),
        None if far.fate.cause().is_some_and(|cause| cause.code == ErrorCode::SandboxStopped) => {
            send.send_reset(SANDBOX_STOPPED.into())
        }
        None => send.send_reset(Reason::CANCEL),
    }
}

async fn transmit(reader: &mut Reader, send: &mut SendStream<Bytes>) -> Result<(), h2::Error> {
    loop {
        let chunk = tokio::select! {
            chunk = reader.next() => chunk,
            reset = poll_fn(|context| send.poll_reset(context)) => return Err(reset?.into()),
        };
        // `carry` sees the cut.
        let Some(mut chunk) = chunk else { return std::future::pending().await };
        if chunk.is_empty() {
            return send.send_data(chunk, true);
        }
        while !chunk.is_empty() {
            send.reserve_capacity(chunk.len());
            while send.capacity() == 0 {
                poll_fn(|context| send.poll_capacity(context)).await.ok_or(Reason::CANCEL)??;
            }
            let length = chunk.len().min(send.capacity());
            send.send_data(chunk.split_to(length), false)?;
        }
    }
}

/// Takes every frame as it arrives, but gives the sender more room only as the reader reads.
async fn deliver(
    mut receive: RecvStream,
    writer: &mut Writer,
    side: Side,
) -> Result<(), h2::Error> {
    let (mut backlog, mut end) = (Backlog::default(), None);
    while end.is_none() || !backlog.is_empty() {
        tokio::select! {
            biased;
            is_open = writer.reserve(), if !backlog.is_empty() => {
                if !is_open {
                    return Ok(());
                }
                let chunk = backlog.pop();
                // This fails only once the stream has closed.
                let _ = receive.flow_control().release_capacity(chunk.len());
                writer.send_reserved(chunk);
            }
            frame = receive.data(), if end.is_none() => match frame {
                Some(Ok(chunk)) => backlog.push(chunk),
                Some(Err(error)) if side == Side::Acceptor => return Err(error),
                Some(Err(error)) => end = Some(Err(error)),
                None => end = Some(Ok(())),
            },
        }
    }
    end.transpose()?;
    writer.send(Bytes::new()).await;
    Ok(())
}

/// What a slow reader has not taken yet. Small chunks are joined, because the window counts only
/// bytes, and each chunk also keeps a whole read buffer alive.
#[derive(Default)]
struct Backlog {
    chunks: VecDeque<Bytes>,
    joined: BytesMut,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.joined.is_empty()
    }

    fn push(&mut self, chunk: Bytes) {
        let is_large = chunk.len() >= CHUNK_BYTES / 4;
        if !self.joined.is_empty() && (is_large || self.joined.len() + chunk.len() > CHUNK_BYTES) {
            self.chunks.push_back(std::mem::take(&mut self.joined).freeze());
        }
        if is_large { self.chunks.push_back(chunk) } else { self.joined.extend_from_slice(&chunk) }
    }

    fn pop(&mut self) -> Bytes {
        self.chunks.pop_front().unwrap_or_else(|| std::mem::take(&mut self.joined).freeze())
    }
}
