//! Carries bytes between a stream and code that blocks. That code gets a thread, and a short queue
//! between the two keeps memory flat.

use std::io::{self, BufRead, Read, Write};
use std::pin::pin;

use berth_protocol::tunnel::{Frame, Skipped, failure_of};
use berth_protocol::{ErrorCode, Failure};
use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

use crate::{CHUNK_BYTES, Progress, Result};

const QUEUED_CHUNKS: usize = 2;

/// The failure of a copy whose stream was cut.
pub fn interrupted(error: io::Error) -> Failure {
    let code = failure_of(&error).map_or(ErrorCode::StreamCut, |failure| failure.code);
    Failure::new(code, format!("the copy is incomplete: {error}"))
}

/// Runs `work` on a thread. Tokio's pool would panic in a sandbox that is at its process limit.
async fn on_thread(work: impl FnOnce() -> Result<Skipped> + Send + 'static) -> Result<Skipped> {
    let failure = |why: &dyn std::fmt::Display| {
        Failure::new(ErrorCode::CopyFailed, format!("cannot run a thread for the files: {why}"))
    };
    let (sender, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new().spawn(move || sender.send(work()));
    thread.map_err(|error| failure(&error))?;
    outcome.await.map_err(|error| failure(&error))?
}

/// Where the sender of a transfer writes. Writes fail once the transfer has ended.
pub struct Output {
    frames: mpsc::Sender<Frame>,
    chunk: Vec<u8>,
}

impl Output {
    /// Tells the receiver how large the files are. Call it before any write.
    pub fn announce(&mut self, size: u64) {
        // If the transfer has ended, the next write says so.
        let _ = self.frames.blocking_send(Frame::Size(size));
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK_BYTES - self.chunk.len());
        self.chunk.reserve_exact(CHUNK_BYTES - self.chunk.len());
        self.chunk.extend_from_slice(&bytes[..length]);
        if self.chunk.len() == CHUNK_BYTES {
            self.flush()?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        let frame = Frame::Data(std::mem::take(&mut self.chunk).into());
        self.frames.blocking_send(frame).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Sends what `produce` writes, and then its outcome, which it also returns.
pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    produce: impl FnOnce(&mut Output) -> Result<Skipped> + Send + 'static,
) -> Result<Skipped> {
    let (frames, mut queue) = mpsc::channel(QUEUED_CHUNKS);
    let produced = on_thread(move || {
        let mut output = Output { frames, chunk: Vec::new() };
        let skipped = produce(&mut output)?;
        output.flush().map(|()| skipped).map_err(interrupted)
    });
    let carried = async {
        while let Some(frame) = queue.recv().await {
            frame.write(stream).await?;
        }
        io::Result::Ok(())
    };
    let (outcome, ()) =
        tokio::try_join!(async { Ok(produced.await) }, carried).map_err(interrupted)?;
    Frame::End(outcome.clone()).write(stream).await.map_err(interrupted)?;
    outcome
}

struct Input {
    chunks: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty()
            && let Some(chunk) = self.chunks.blocking_recv()
        {
            self.chunk = chunk;
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, length: usize) {
        self.chunk.advance(length);
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

/// Gives `consume` the bytes of a transfer, until they end or `stop` resolves with a reason.
///
/// It returns only after `consume` has, so that a file which was cut short has been removed.
pub async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    progress: &Progress,
    stop: impl Future<Output = Failure>,
    consume: impl FnOnce(&mut dyn BufRead) -> Result<Skipped> + Send + 'static,
) -> Result<Skipped> {
    let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
    let mut consumed = pin!(on_thread(|| consume(&mut Input { chunks, chunk: Bytes::new() })));
    let mut finished = None;
    // The queue closes at the end of this block.
    let sent = {
        let carry = async move {
            loop {
                match Frame::read(stream).await.map_err(interrupted)? {
                    Frame::Size(size) => drop(progress.total.set(size)),
                    // The consumer may need less than all, such as without tar's padding.
                    Frame::Data(bytes) => drop(sender.send(bytes).await),
                    Frame::End(outcome) => return outcome,
                }
            }
        };
        let (mut carry, mut stop) = (pin!(carry), pin!(stop));
        loop {
            tokio::select! {
                sent = &mut carry => break sent,
                reason = &mut stop => break Err(reason),
                outcome = &mut consumed, if finished.is_none() => finished = Some(outcome?),
            }
        }
    };
    let consumed = match finished {
        Some(skipped) => Ok(skipped),
        None => consumed.await,
    };
    // The sender's failure comes first, since it is why the consumer ran out of bytes.
    let mut skipped = Skipped::default();
    skipped.merge(sent?);
    skipped.merge(consumed?);
    Ok(skipped)
}
