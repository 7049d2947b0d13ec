//! One end of a stream. The other end is a task that carries it over a link or a WebSocket.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, PollSender};

use crate::{ErrorCode, Failure};

/// The best size for a write. A keystroke waits behind whole chunks, so it is not larger.
pub const CHUNK_BYTES: usize = 64 << 10;

/// A chunk, with the headers that a link or a handler puts before it.
const MAX_WRITE_BYTES: usize = CHUNK_BYTES + (16 << 10);

/// Enough for a refusal and the end that follows it.
const QUEUED_CHUNKS: usize = 2;

/// A byte stream between a user and a guest.
///
/// `shutdown` ends this side's bytes, and the other side can still send. A stream that is dropped
/// without that is *cut*: the other side gets an error, and never a clean end. The side that opened
/// the stream also cuts it by dropping it before the other side's end.
pub struct Stream {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
    pub(super) fate: Fate,
}

/// In both directions, an empty chunk marks the end.
pub(super) struct Reader {
    chunks: mpsc::Receiver<Bytes>,
    unread: Bytes,
    has_ended: bool,
}

pub(super) struct Writer {
    chunks: PollSender<Bytes>,
    is_shut_down: bool,
}

/// What the two ends know of each other.
#[derive(Clone, Default)]
pub(super) struct Fate {
    cause: Arc<OnceLock<Failure>>,
    dropped: CancellationToken,
}

/// Why a stream was cut, if `error` came from one.
pub fn failure_of(error: &io::Error) -> Option<&Failure> {
    error.get_ref()?.downcast_ref()
}

/// The cause for a stream whose session gives up its sandbox.
pub fn sandbox_stopped() -> Failure {
    Failure::new(
        ErrorCode::SandboxStopped,
        "the session's sandbox has stopped, because the session was suspended or has ended. If it was suspended, trying again wakes it",
    )
}

pub(super) fn connection_lost() -> Failure {
    Failure::new(ErrorCode::StreamCut, "the connection to the session was lost. Try again")
}

impl Stream {
    /// Two ends that are joined to each other.
    pub fn pair() -> (Self, Self) {
        let (to_first, first) = mpsc::channel(QUEUED_CHUNKS);
        let (to_second, second) = mpsc::channel(QUEUED_CHUNKS);
        let first = Self::over_channels(first, to_second);
        let mut second = Self::over_channels(second, to_first);
        second.fate = first.fate.clone();
        (first, second)
    }

    /// A stream whose chunks the caller carries. An empty chunk marks the end.
    pub fn over_channels(incoming: mpsc::Receiver<Bytes>, outgoing: mpsc::Sender<Bytes>) -> Self {
        Self {
            reader: Reader { chunks: incoming, unread: Bytes::new(), has_ended: false },
            writer: Writer { chunks: PollSender::new(outgoing), is_shut_down: false },
            fate: Fate::default(),
        }
    }

    /// Resolves when the stream was cut or both sides have ended, even if nobody is reading it.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        self.fate.dropped.clone().cancelled_owned()
    }

    /// Cuts the stream, and tells the other end why.
    pub fn cut(self, cause: Failure) {
        self.fate.set_cause(cause);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.writer.is_shut_down {
            self.fate.cause.get_or_init(connection_lost);
        }
        self.fate.dropped.cancel();
    }
}

impl Fate {
    /// The first cause stands.
    pub(super) fn set_cause(&self, cause: Failure) {
        self.cause.get_or_init(|| cause);
    }

    pub(super) fn cause(&self) -> Option<Failure> {
        self.cause.get().cloned()
    }

    /// Resolves when the other end has been dropped.
    pub(super) async fn dropped(&self) {
        self.dropped.cancelled().await;
    }

    /// Resolves if the other end has cut the stream.
    pub(super) async fn cut(&self) {
        self.dropped().await;
        if self.cause.get().is_none() {
            std::future::pending().await
        }
    }

    fn error(&self, kind: io::ErrorKind) -> io::Error {
        self.cause().map_or(kind.into(), |cause| io::Error::new(kind, cause))
    }
}

impl Reader {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if self.has_ended || !self.unread.is_empty() {
            return Poll::Ready(Some(std::mem::take(&mut self.unread)));
        }
        let chunk = ready!(self.chunks.poll_recv(context));
        self.has_ended = chunk.as_ref().is_some_and(Bytes::is_empty);
        Poll::Ready(chunk)
    }

    /// The next chunk, or `None` if the stream was cut. This is cancel safe.
    pub(super) async fn next(&mut self) -> Option<Bytes> {
        poll_fn(|context| self.poll_next(context)).await
    }

    pub(super) fn has_more(&self) -> bool {
        !self.chunks.is_empty()
    }

    /// Makes the other end's writes fail.
    pub(super) fn close(&mut self) {
        self.chunks.close();
    }
}

impl Writer {
    fn poll_reserve(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        self.chunks.poll_reserve(context).map(|reserved| reserved.is_ok())
    }

    /// Waits for room for one chunk. Returns false if nobody reads any more.
    pub(super) async fn reserve(&mut self) -> bool {
        poll_fn(|context| self.poll_reserve(context)).await
    }

    pub(super) fn send_reserved(&mut self, chunk: Bytes) {
        self.is_shut_down |= chunk.is_empty();
        // If the reader has gone since, the next reservation fails.
        let _ = self.chunks.send_item(chunk);
    }

    /// Returns false if nobody reads any more.
    pub(super) async fn send(&mut self, chunk: Bytes) -> bool {
        let is_open = self.reserve().await;
        if is_open {
            self.send_reserved(chunk);
        }
        is_open
    }

    /// For a stream's first [`QUEUED_CHUNKS`] chunks, which always have room.
    pub(super) fn send_first(&mut self, chunk: Bytes) {
        self.is_shut_down |= chunk.is_empty();
        let _ = self.chunks.get_ref().map(|chunks| chunks.try_send(chunk));
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Some(mut chunk) = ready!(self.reader.poll_next(context)) else {
            return Poll::Ready(Err(self.fate.error(io::ErrorKind::ConnectionReset)));
        };
        buffer.put_slice(&chunk.split_to(chunk.len().min(buffer.remaining())));
        self.reader.unread = chunk;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>().min(MAX_WRITE_BYTES);
        if length == 0 {
            return Poll::Ready(Ok(0));
        }
        if self.writer.is_shut_down || !ready!(self.writer.poll_reserve(context)) {
            return Poll::Ready(Err(self.fate.error(io::ErrorKind::BrokenPipe)));
        }
        let mut chunk = Vec::with_capacity(length);
        for slice in slices {
            chunk.extend_from_slice(&slice[..slice.len().min(length - chunk.len())]);
        }
        self.writer.send_reserved(chunk.into());
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The other side may have finished and gone, so that is no error. Reading reports a cut.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.writer.is_shut_down && ready!(self.writer.poll_reserve(context)) {
            self.writer.send_reserved(Bytes::new());
        }
        Poll::Ready(Ok(()))
    }
}
