//! The sandbox's side of one connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep};

/// A TCP stream that counts against the connection limit while it is open, and fails when it has
/// been idle for too long.
pub(crate) struct ClientStream {
    pub(crate) stream: TcpStream,
    /// Bytes that were read to detect the protocol. The next read returns them again.
    unread: Bytes,
    pub(crate) idle_timeout: Duration,
    last_activity: Instant,
    /// Reset only when it fires, which is cheaper than a reset at every read.
    idle_timer: Pin<Box<Sleep>>,
    _slot: OwnedSemaphorePermit,
}

impl ClientStream {
    pub(crate) fn new(
        stream: TcpStream,
        idle_timeout: Duration,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        let idle_timer = Box::pin(tokio::time::sleep(idle_timeout));
        Self {
            stream,
            unread: Bytes::new(),
            idle_timeout,
            last_activity: Instant::now(),
            idle_timer,
            _slot: slot,
        }
    }

    /// Puts back bytes that were already read.
    pub(crate) fn with_unread(self, seen: Vec<u8>) -> Self {
        Self { unread: seen.into(), ..self }
    }

    /// Passes on the result of a read or write, or fails it if the idle timeout has passed.
    fn check_idle<T>(
        &mut self,
        cx: &mut Context<'_>,
        transfer: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if transfer.is_ready() {
            self.last_activity = Instant::now();
            return transfer;
        }
        loop {
            ready!(self.idle_timer.as_mut().poll(cx));
            let Some(left) = self.idle_timeout.checked_sub(self.last_activity.elapsed()) else {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            };
            self.idle_timer.set(tokio::time::sleep(left));
        }
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let read = Pin::new(&mut self.stream).poll_read(cx, buf);
        self.check_idle(cx, read)
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.check_idle(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
