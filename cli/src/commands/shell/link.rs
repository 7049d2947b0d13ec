//! Keeps the user's terminal joined to a shell, over as many connections as it takes.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_protocol::client::{Client, OpenOptions};
use berth_protocol::tunnel::exec::{
    ACKNOWLEDGE_BYTES, Frame, FrameReader, JoinShell, MAX_PAYLOAD_BYTES, ShellChoice, frames,
};
use berth_protocol::tunnel::{Stream, StreamRequest, failure_of};
use berth_protocol::{ErrorCode, SessionId};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::{mpsc, watch};

use super::escape::Escape;
use crate::commands::exec;
use crate::signals::{Caught, Signals};
use crate::stdio::{self, Target};
use crate::terminal::{self, Display, RawKeys};

/// How long to try to reconnect.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(3);

/// How many reads of the keyboard may wait for a slow link.
const QUEUED_KEYS: usize = 1024;

const CTRL_C: u8 = 3;

/// Why the user is no longer in the shell.
pub(super) enum Ending {
    Exited(u8),
    /// The shell keeps running.
    Left {
        status: u8,
    },
}

pub(super) struct Link<'a> {
    client: &'a Client,
    id: &'a SessionId,
    display: Display,
    /// The shell's number and key, once it has been joined.
    pub(super) shell: Option<(u32, u32)>,
    /// How much of the shell's output has been shown. `None` while a drawing is incomplete.
    position: Option<u64>,
}

impl<'a> Link<'a> {
    pub(super) fn new(client: &'a Client, id: &'a SessionId) -> Self {
        Self { client, id, display: Display::default(), shell: None, position: None }
    }

    pub(super) async fn run(&mut self, choice: ShellChoice) -> Result<Ending> {
        let stream = exec::open(self.client, self.id, &request(choice)).await?;
        // Until here, Ctrl-C ends the wait for the session.
        let signals = Signals::catch()?;
        let _raw = RawKeys::enter()?;
        let (typed, mut outgoing) = mpsc::channel(QUEUED_KEYS);
        let (is_connected, connection) = watch::channel(true);
        let stay_joined = async {
            let mut stream = stream;
            loop {
                if let Some(status) = self.carry(stream, &mut outgoing).await? {
                    return Ok(Ending::Exited(status));
                }
                is_connected.send_replace(false);
                let dropped_at = Instant::now();
                stream = self.reconnect().await?;
                // Keys that were typed blind for long could do harm now.
                while dropped_at.elapsed() > MAX_DELAY && outgoing.try_recv().is_ok() {}
                is_connected.send_replace(true);
            }
        };
        tokio::select! {
            ending = stay_joined => ending,
            status = watch_user(signals, typed, connection) => Ok(Ending::Left { status }),
        }
    }

    /// Returns the shell's exit status, or `None` if the connection has dropped.
    async fn carry(
        &mut self,
        stream: Stream,
        outgoing: &mut mpsc::Receiver<Frame>,
    ) -> Result<Option<u8>> {
        let (reader, mut writer) = frames(stream);
        let (shown, mut acknowledgements) = watch::channel(0);
        let send = async {
            // The size may have changed while the connection was made.
            let mut frame = Frame::Resize(terminal::size());
            while writer.send(frame).await.is_ok() {
                frame = tokio::select! {
                    Some(frame) = outgoing.recv() => frame,
                    Ok(()) = acknowledgements.changed() => {
                        Frame::Consumed(*acknowledgements.borrow_and_update())
                    }
                    else => break,
                };
            }
            // What was received says why the stream has ended.
            std::future::pending().await
        };
        tokio::select! {
            status = self.receive(reader, shown) => status,
            never = send => never,
        }
    }

    async fn receive(
        &mut self,
        mut reader: FrameReader<Stream>,
        shown: watch::Sender<u64>,
    ) -> Result<Option<u8>> {
        while let Some(frame) = reader.next().await {
            let frame = match frame {
                Ok(frame) => frame,
                Err(error) if failure_of(&error).is_some_and(|cause| may_pass(cause.code)) => break,
                Err(error) => return Err(exec::cause(&error).into()),
            };
            match frame {
                Frame::Joined { number, key, is_new } => {
                    if self.shell.replace((number, key)).is_none() && is_new {
                        note(&format!("Shell {number}. To leave it running, press Enter, ~ and ."))
                            .await;
                    }
                }
                Frame::Screen(bytes) => {
                    self.position = None;
                    self.display.show(bytes).await?;
                }
                Frame::Position(position) => {
                    self.position = Some(position);
                    shown.send_replace(position);
                }
                Frame::Output(bytes) => {
                    let position = self.position.unwrap_or(0).saturating_add(bytes.len() as u64);
                    self.display.show(bytes).await?;
                    self.position = Some(position);
                    if position.saturating_sub(*shown.borrow()) >= ACKNOWLEDGE_BYTES {
                        shown.send_replace(position);
                    }
                }
                Frame::Exit(status) => return Ok(Some(status)),
                _ => break,
            }
        }
        Ok(None)
    }

    async fn reconnect(&mut self) -> Result<Stream> {
        let Some((number, key)) = self.shell else {
            fail!(StreamCut, "the connection ended before the shell opened. Try again")
        };
        let (started, mut delay, mut has_told) = (Instant::now(), FIRST_DELAY, false);
        loop {
            tokio::time::sleep(delay).await;
            let choice = ShellChoice::Resume { number, key, position: self.position };
            let options = OpenOptions { may_wake: false, ..OpenOptions::default() };
            match self.client.open_stream_with(self.id, &request(choice), options).await {
                Ok(stream) => return Ok(stream),
                Err(error)
                    if (error.is_transient() || may_pass(error.code()))
                        && started.elapsed() < RECONNECT_TIMEOUT => {}
                Err(error) => return Err(error.into()),
            }
            if !std::mem::replace(&mut has_told, true) {
                note("\r\nThe connection has dropped. Reconnecting… To give up, press Ctrl-C.")
                    .await;
                // The note has spoilt the screen, so it must be drawn again.
                self.position = None;
            }
            delay = (delay * 2).min(MAX_DELAY);
        }
    }
}

/// Whether the shell may still be there after this failure, and the user may still join it.
fn may_pass(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(code, StreamCut | TunnelUnavailable | ServerStopping | StreamLimitReached | Internal)
}

fn request(shell: ShellChoice) -> StreamRequest {
    StreamRequest::Shell(JoinShell { shell, size: terminal::size() })
}

/// Writes a line while the terminal is raw.
async fn note(text: &str) {
    let line = format!("{}\r\n", console::style(text).for_stderr().dim());
    // There is nowhere to report a failure.
    let _ = Target::Stderr.write(line.into()).await;
}

/// Passes on keys and sizes until the user leaves, and returns the status to exit with.
async fn watch_user(
    mut signals: Signals,
    typed: mpsc::Sender<Frame>,
    is_connected: watch::Receiver<bool>,
) -> u8 {
    let watch_signals = async {
        loop {
            match signals.next().await {
                // The queue is full only on a dead link, and the next one starts with the size.
                Caught::Resize => drop(typed.try_send(Frame::Resize(terminal::size()))),
                Caught::Other(number) => return 128 + number,
            }
        }
    };
    let watch_keys = async {
        let (mut stdin, mut escape) = (stdio::read_stdin(), Escape::default());
        while let Some(io::Result::Ok(chunk)) = stdin.recv().await {
            if !*is_connected.borrow() && chunk.contains(&CTRL_C) {
                return 130;
            }
            let (keys, is_leaving) = escape.filter(&chunk);
            for part in keys.chunks(MAX_PAYLOAD_BYTES) {
                // The receiver lives as long as this does.
                let _ = typed.send(Frame::Input(Bytes::copy_from_slice(part))).await;
            }
            if is_leaving {
                // Keys that came just before are still sent, if the link takes them.
                tokio::time::sleep(FIRST_DELAY).await;
                break;
            }
        }
        0
    };
    tokio::select! {
        status = watch_signals => status,
        status = watch_keys => status,
    }
}
