//! Finds the files that a person has changed, by when they changed.
//!
//! The kernel does not say who wrote a file. Between turns, it was the person if they had a stream
//! open. While the agent works too, it was the person if their stream was busy at that moment.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_protocol::event::MAX_CHANGED_PATHS;
use rustix::time::{ClockId, clock_gettime};

use super::ChangeQuery;

/// Nanoseconds since 1970, as a file's change time has them.
type Time = i128;

/// A write this close to a stream's traffic is taken to be its doing.
const MARGIN: Time = 1_000_000_000;

const MAX_PERIODS: usize = 10_000;

/// A turn waits for the search, so a vast workspace is searched only in part.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);

/// The guest has one thread, so other work gets a chance after this many files.
const FILES_PER_STEP: usize = 64;

fn now(clock: ClockId) -> Time {
    let time = clock_gettime(clock);
    Time::from(time.tv_sec) * 1_000_000_000 + Time::from(time.tv_nsec)
}

/// When the streams that can change files have been in use, since the last search.
#[derive(Clone, Default)]
pub(super) struct Uses(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    open: usize,
    /// When the first of them was open.
    since: Option<Time>,
    /// When they were busy, in order.
    busy: Vec<RangeInclusive<Time>>,
}

/// One open stream.
pub(super) struct Use {
    uses: Uses,
    opened_at: Time,
}

impl Uses {
    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub(super) fn begin(&self) -> Use {
        // Files get their times from this clock, which is behind the exact one.
        let opened_at = now(ClockId::RealtimeCoarse);
        self.lock().open(opened_at);
        Use { uses: self.clone(), opened_at }
    }

    pub(super) fn changed_files(
        &self,
        query: ChangeQuery,
    ) -> impl Future<Output = Vec<String>> + use<> {
        let periods = self.lock().take(query.is_shared, now(ClockId::RealtimeCoarse));
        async move { search(&query, &periods).await }
    }
}

impl Use {
    pub(super) fn touch(&self) {
        self.uses.lock().touch(self.opened_at, now(ClockId::Realtime));
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.uses.lock().close(self.opened_at, now(ClockId::Realtime));
    }
}

impl Record {
    fn open(&mut self, now: Time) {
        self.open += 1;
        self.since.get_or_insert(now);
        self.touch(now, now);
    }

    fn touch(&mut self, opened_at: Time, now: Time) {
        let start = (now - MARGIN).max(opened_at).max(self.since.unwrap_or(now));
        let is_full = self.busy.len() >= MAX_PERIODS;
        match self.busy.last_mut() {
            Some(last) if start <= *last.end() || is_full => {
                *last = start.min(*last.start())..=now + MARGIN
            }
            _ => self.busy.push(start..=now + MARGIN),
        }
    }

    fn close(&mut self, opened_at: Time, now: Time) {
        self.touch(opened_at, now);
        self.open -= 1;
        if let Some(last) = self.busy.last_mut().filter(|_| self.open == 0) {
            *last = *last.start()..=now;
        }
    }

    /// Returns the periods in which a change counts, and starts afresh.
    fn take(&mut self, is_shared: bool, now: Time) -> Vec<RangeInclusive<Time>> {
        let since = std::mem::replace(&mut self.since, (self.open > 0).then_some(now));
        let busy = std::mem::take(&mut self.busy);
        if is_shared { busy } else { Vec::from_iter(since.map(|since| since..=Time::MAX)) }
    }
}

async fn search(query: &ChangeQuery, periods: &[RangeInclusive<Time>]) -> Vec<String> {
    let has_changed = |file: &fs::Metadata| {
        let time = Time::from(file.ctime()) * 1_000_000_000 + Time::from(file.ctime_nsec());
        periods.iter().any(|period| period.contains(&time))
    };
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let mut folders: Vec<_> = query.roots.iter().map(PathBuf::from).collect();
    let (mut found, mut seen) = (Vec::new(), 0_usize);
    while let Some(folder) = folders.pop().filter(|_| !periods.is_empty()) {
        let mut has_changed_entry = false;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            seen += 1;
            if seen.is_multiple_of(FILES_PER_STEP) {
                tokio::task::yield_now().await;
            }
            if found.len() >= MAX_CHANGED_PATHS || Instant::now() > deadline {
                return found;
            }
            // Even `git status` writes in that folder. A commit or a checkout shows in this log.
            let is_git = entry.file_name() == ".git";
            let file = if is_git {
                fs::metadata(entry.path().join("logs/HEAD"))
            } else {
                entry.metadata()
            };
            let Ok(file) = file else { continue };
            if file.is_dir() && !is_git {
                folders.push(entry.path());
            } else if has_changed(&file) {
                has_changed_entry = true;
                if Some(file.gid()) != query.service_group {
                    found.push(entry.path().to_string_lossy().into_owned());
                }
            }
        }
        // Nothing else shows that a file was removed.
        let is_ours =
            |own: fs::Metadata| has_changed(&own) && Some(own.gid()) != query.service_group;
        if !has_changed_entry && fs::symlink_metadata(&folder).is_ok_and(is_ours) {
            found.push(format!("{}/", folder.display()));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Time = 1_000_000_000;

    #[test]
    fn while_the_agent_works_only_a_busy_stream_counts() {
        let mut record = Record::default();
        record.open(10 * SECOND);
        record.touch(10 * SECOND, 20 * SECOND);
        record.close(10 * SECOND, 21 * SECOND);
        record.open(30 * SECOND);
        let busy = [(10, 11), (19, 21), (30, 31)]
            .map(|(from, to): (Time, Time)| from * SECOND..=to * SECOND);
        assert_eq!(record.take(true, 40 * SECOND), busy);
        assert_eq!(record.take(true, 50 * SECOND), [], "an open stream that is silent");

        record.close(30 * SECOND, 60 * SECOND);
        assert_eq!(record.take(false, 70 * SECOND), [50 * SECOND..=Time::MAX]);
        assert_eq!(record.take(false, 80 * SECOND), []);
    }

    #[tokio::test]
    async fn a_search_finds_what_was_written_or_removed_and_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", root.path().display());
        for name in ["kept/old", "edited/file", "emptied/file", ".git/index"] {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(path(name), "old").unwrap();
        }
        let written_at = now(ClockId::Realtime);
        while now(ClockId::RealtimeCoarse) <= written_at {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let uses = Uses::default();
        let roots = vec![root.path().display().to_string()];
        let query = ChangeQuery { roots, service_group: None, is_shared: false };
        drop(uses.begin());
        fs::write(path(".git/index"), "new").unwrap();
        assert!(uses.changed_files(query.clone()).await.is_empty());

        drop(uses.begin());
        fs::write(path("edited/file"), "new").unwrap();
        fs::remove_file(path("emptied/file")).unwrap();
        let mut found = uses.changed_files(query.clone()).await;
        found.sort();
        assert_eq!(found, ["edited/file", "emptied/"].map(path));
        assert!(uses.changed_files(query).await.is_empty());
    }
}
