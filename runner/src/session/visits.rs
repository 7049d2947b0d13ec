//! What a person is doing in a session through the tunnel, and which files they have changed.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::event::{Event, MAX_CHANGED_PATHS};
use berth_protocol::tunnel::StreamRequest;
use berth_sandbox::ChangeQuery;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::machine::Machine;

/// A session that was woken counts as in use for this long, while its first stream is on its way.
const ARRIVAL_TIME: Duration = Duration::from_secs(10);

/// How long after its last use a session keeps its slot from one that is waiting: with no stream
/// open, and with a silent one, such as a command that prints nothing.
const HOLD_TIME: Duration = Duration::from_secs(3);
const OPEN_HOLD_TIME: Duration = Duration::from_secs(300);

/// A silent command may be a long build, or may have been forgotten. It counts as working for this
/// long after the last use.
const SILENT_COMMAND_TIME: Duration = Duration::from_secs(4 * 3600);

/// A busy stream wakes whoever watches it at most this often.
const NOTIFY_PERIOD: Duration = Duration::from_millis(500);

/// The state of a session's streams. Polling counts only towards `streams`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Visits {
    pub(crate) streams: usize,
    pub(crate) open: usize,
    /// How many of them are commands with no terminal, which may work in silence.
    commands: usize,
    /// When one last opened, closed or moved data.
    pub(crate) last_use: Option<Instant>,
    /// How many of the open ones can change files.
    pub(crate) writers: usize,
    /// Grows with each use of such a stream.
    pub(crate) writes: u64,
    pub(crate) last_write: Option<Instant>,
    notified_at: Option<Instant>,
}

impl Visits {
    /// When a session whose own work ended at `since` was last in use.
    pub(crate) fn idle_since(&self, since: Instant) -> Instant {
        let working = if self.commands > 0 { SILENT_COMMAND_TIME } else { Duration::ZERO };
        self.last_use.map_or(since, |used| since.max(used + working))
    }

    /// From when that session gives up its slot to another.
    pub(crate) fn evictable_from(&self, since: Instant) -> Instant {
        let hold = if self.open > 0 { OPEN_HOLD_TIME } else { HOLD_TIME };
        self.last_use.map_or(since, |used| since.max(used + hold))
    }

    pub(crate) fn record_use(&mut self, is_writer: bool, now: Instant) {
        self.last_use = Some(now);
        if is_writer {
            self.writes += 1;
            self.last_write = Some(now);
        }
    }
}

pub(crate) struct Visitors {
    visits: watch::Sender<Visits>,
    /// Cancelled when the session starts to leave. That cuts its streams.
    pub(super) closed: CancellationToken,
    /// Cancelled when this is dropped.
    pub(super) lease_ended: CancellationToken,
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    /// [`Visits::writes`] at the last search, unless a stream that can write was open then.
    searched_at: Option<u64>,
    /// Whether the agent has worked since the last search.
    is_shared: bool,
    /// What the agent has not been told yet.
    paths: BTreeSet<String>,
}

impl Drop for Visitors {
    fn drop(&mut self) {
        self.lease_ended.cancel();
    }
}

impl Visitors {
    /// `waiting` are the events that came with the claim.
    pub(super) fn new(waiting: &[Event]) -> Self {
        let mut changes = Changes { searched_at: Some(0), ..Changes::default() };
        for event in waiting {
            if let Event::FilesChanged { paths } = event {
                changes.paths.extend(paths.iter().cloned());
            }
        }
        let (visits, closed, lease_ended) = Default::default();
        Self { visits, closed, lease_ended, changes: Mutex::new(changes) }
    }

    pub(crate) fn current(&self) -> Visits {
        *self.visits.borrow()
    }

    /// Signals each stream that opens or closes, but only some of their traffic.
    pub(crate) fn watch(&self) -> watch::Receiver<Visits> {
        self.visits.subscribe()
    }

    /// Cuts every stream, and takes no more.
    pub(crate) fn close(&self) {
        self.closed.cancel();
    }

    pub(super) fn expect_arrival(&self) {
        self.visits.send_modify(|visits| visits.last_use = Some(Instant::now() + ARRIVAL_TIME));
    }

    pub(super) fn begin(&self, request: &StreamRequest) -> Visit {
        let (is_use, is_writer) = (!request.is_polling(), request.can_change_files());
        let is_command = matches!(request, StreamRequest::Exec(exec) if exec.terminal.is_none());
        let visit = Visit { visits: self.visits.clone(), is_use, is_writer, is_command };
        visit.count(|count, more| *count += more);
        visit
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().expect("the lock is not poisoned")
    }

    /// From now until the next search, the agent may be writing files too.
    pub(crate) fn note_agent_at_work(&self) {
        self.changes().is_shared = true;
    }

    /// Reports the files that a person has changed since the last search, if there are any. The
    /// caller must keep reading every command's output meanwhile.
    pub(crate) async fn search_for_changes(&self, session: &Session<'_>, machine: &Machine) {
        let Visits { writes, writers, .. } = self.current();
        let (is_shared, searched_at) = {
            let mut changes = self.changes();
            let before =
                std::mem::replace(&mut changes.searched_at, (writers == 0).then_some(writes));
            (std::mem::take(&mut changes.is_shared), before)
        };
        if searched_at == Some(writes) {
            return;
        }
        let workspace = &machine.paths.workspace;
        let elsewhere =
            machine.paths.directories.iter().filter(|path| !path.starts_with(workspace));
        let roots = elsewhere.chain([workspace]).cloned().collect();
        let query = ChangeQuery { roots, service_group: machine.settings.service_group, is_shared };
        // If the guest has gone, the checkpoint or the turn that follows says so.
        let paths = machine.parent().changed_files(query).await.unwrap_or_default();
        if !paths.is_empty() {
            {
                let known = &mut self.changes().paths;
                known.extend(
                    paths.iter().take(MAX_CHANGED_PATHS.saturating_sub(known.len())).cloned(),
                );
            }
            session.reporter.send(Event::FilesChanged { paths }).await;
        }
    }

    /// What the agent must be told with its next message, if anything.
    pub(crate) fn take_notice(&self) -> Option<String> {
        let paths = Vec::from_iter(std::mem::take(&mut self.changes().paths));
        let others = if paths.len() >= MAX_CHANGED_PATHS { ", and perhaps others" } else { "" };
        (!paths.is_empty()).then(|| {
            format!(
                "Files changed while the user was working in this sandbox: {}{others}. Read them \
                 again before you rely on them, and keep the user's changes.",
                paths.join(", ")
            )
        })
    }
}

/// One open stream.
pub(super) struct Visit {
    visits: watch::Sender<Visits>,
    is_use: bool,
    is_writer: bool,
    is_command: bool,
}

impl Visit {
    fn count(&self, change: impl Fn(&mut usize, usize)) {
        self.visits.send_modify(|visits| {
            change(&mut visits.streams, 1);
            change(&mut visits.open, self.is_use.into());
            change(&mut visits.writers, self.is_writer.into());
            change(&mut visits.commands, self.is_command.into());
            if self.is_use {
                visits.record_use(self.is_writer, Instant::now());
            }
        });
    }

    pub(super) fn touch(&self) {
        if self.is_use {
            let now = Instant::now();
            self.visits.send_if_modified(|visits| {
                visits.record_use(self.is_writer, now);
                let is_due = visits.notified_at.is_none_or(|at| now >= at + NOTIFY_PERIOD);
                if is_due {
                    visits.notified_at = Some(now);
                }
                is_due
            });
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.count(|count, fewer| *count -= fewer);
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::tunnel::exec::Exec;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn polling_is_no_use_and_a_silent_command_is_for_a_limited_time() {
        let (visitors, since) = (Visitors::new(&[]), Instant::now());
        tokio::time::advance(Duration::from_secs(60)).await;
        let (now, polling) = (Instant::now(), visitors.begin(&StreamRequest::Ports));
        polling.touch();
        let visits = visitors.current();
        assert_eq!((visits.idle_since(since), visits.evictable_from(since)), (since, since));

        let exec = Exec { argv: Vec::new(), directory: None, stdin: false, terminal: None };
        let command = visitors.begin(&StreamRequest::Exec(exec));
        assert_eq!(visitors.current().idle_since(since), now + SILENT_COMMAND_TIME);
        assert_eq!(visitors.current().evictable_from(since), now + OPEN_HOLD_TIME);
        drop(command);
        assert_eq!(visitors.current().idle_since(since), now);
        assert_eq!(visitors.current().evictable_from(since), now + HOLD_TIME);
    }
}
