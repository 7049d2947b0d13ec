//! A sandbox's end of one connection. It counts against the limit for as long as it is open, and
//! fails once it is idle.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep};

pub(crate) struct Client {
    pub(crate) stream: TcpStream,
    unread: Bytes,
    pub(crate) idle_limit: Duration,
    last_moved: Instant,
    /// Set again only when it rings, which is cheaper than at every read.
    alarm: Pin<Box<Sleep>>,
    _slot: OwnedSemaphorePermit,
}

impl Client {
    pub(crate) fn new(stream: TcpStream, idle_limit: Duration, slot: OwnedSemaphorePermit) -> Self {
        let alarm = Box::pin(tokio::time::sleep(idle_limit));
        Self {
            stream,
            unread: Bytes::new(),
            idle_limit,
            last_moved: Instant::now(),
            alarm,
            _slot: slot,
        }
    }

    /// The connection, with the bytes that were already read put back.
    pub(crate) fn replaying(self, seen: Vec<u8>) -> Self {
        Self { unread: seen.into(), ..self }
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        transfer: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if transfer.is_ready() {
            self.last_moved = Instant::now();
            return transfer;
        }
        loop {
            ready!(self.alarm.as_mut().poll(cx));
            let Some(left) = self.idle_limit.checked_sub(self.last_moved.elapsed()) else {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            };
            self.alarm.set(tokio::time::sleep(left));
        }
    }
}

impl AsyncRead for Client {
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
        self.watch(cx, read)
    }
}

impl AsyncWrite for Client {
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
        self.watch(cx, written)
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
