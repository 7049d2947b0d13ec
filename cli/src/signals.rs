//! Catches the signals that would end this process, so that they can be passed on to a session.

use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// A signal that has arrived.
pub(crate) enum Caught {
    /// The terminal's size has changed.
    Resize,
    /// Any other, by its number on Linux, which a sandbox runs whatever this machine does.
    Other(u8),
}

pub(crate) struct Signals {
    resize: Signal,
    others: Vec<(u8, Signal)>,
}

impl Signals {
    /// From now on these signals no longer end the process.
    pub(crate) fn catch() -> io::Result<Self> {
        let hangup = (!is_hangup_ignored()).then_some((1, SignalKind::hangup()));
        let kinds = hangup.into_iter().chain([
            (2, SignalKind::interrupt()),
            (3, SignalKind::quit()),
            (10, SignalKind::user_defined1()),
            (12, SignalKind::user_defined2()),
            (14, SignalKind::alarm()),
            (15, SignalKind::terminate()),
        ]);
        let others = kinds.map(|(number, kind)| Ok((number, signal(kind)?)));
        Ok(Self {
            resize: signal(SignalKind::window_change())?,
            others: others.collect::<io::Result<_>>()?,
        })
    }

    pub(crate) async fn next(&mut self) -> Caught {
        std::future::poll_fn(|task| {
            for (number, signal) in &mut self.others {
                if signal.poll_recv(task).is_ready() {
                    return Poll::Ready(Caught::Other(*number));
                }
            }
            self.resize.poll_recv(task).map(|_| Caught::Resize)
        })
        .await
    }
}

/// Whether this runs under `nohup`. Only Linux tells.
fn is_hangup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}
