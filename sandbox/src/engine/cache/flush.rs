//! Flushes unpacked layers to disk in the background, so that no start waits for a flush.
//!
//! A flush covers the whole filesystem, so it also waits for all that other sessions have written.
//! A layer is therefore used at once and flushed later. Until then its record names this boot, and
//! no later boot trusts it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use crate::error::{Result, Step};

/// How long to wait before a flush. By then the kernel has written most of the data by itself.
const DELAY: Duration = Duration::from_secs(60);

/// The handle of the thread that flushes.
pub(super) struct Flusher {
    boot_id: String,
    /// The paths of the records whose layers need a flush.
    queue: mpsc::Sender<PathBuf>,
}

impl Flusher {
    pub(super) fn start() -> Result<Self> {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .step("read the id of this boot")?;
        let (queue, records) = mpsc::channel();
        let flush_all = move || {
            while let Ok(first) = records.recv() {
                std::thread::sleep(DELAY);
                if let Err(error) = flush(records.try_iter().chain([first]).collect()) {
                    tracing::warn!(%error, "cannot flush the unpacked layers");
                }
            }
        };
        std::thread::Builder::new().spawn(flush_all).step("start a thread")?;
        Ok(Self { boot_id: boot_id.trim().to_owned(), queue })
    }

    /// Writes the record of a layer that has just been unpacked.
    pub(super) fn record(&self, record: &Path, bytes: u64) -> io::Result<()> {
        fs::write(record, format!("{bytes} {}", self.boot_id))?;
        let _ = self.queue.send(record.to_owned());
        Ok(())
    }

    /// Whether the layer with this record is known to be complete: it was flushed, or it was
    /// unpacked in this boot.
    pub(super) fn is_complete(&self, record: &Path) -> bool {
        let text = fs::read_to_string(record).unwrap_or_default();
        let Some((_, boot_id)) = text.split_once(' ') else { return text.parse::<u64>().is_ok() };
        if boot_id == self.boot_id {
            // The engine that unpacked the layer may have exited before its flush.
            let _ = self.queue.send(record.to_owned());
        }
        boot_id == self.boot_id
    }
}

/// Syncs the filesystem, and then cuts the boot id off each record.
fn flush(records: HashSet<PathBuf>) -> io::Result<()> {
    // A layer that is removed and unpacked again from here on has another file as its record.
    let open = |path: PathBuf| {
        let record = File::options().read(true).write(true).open(path).ok()?;
        Some((io::read_to_string(&record).ok()?.find(' ')?, record))
    };
    let records: Vec<_> = records.into_iter().filter_map(open).collect();
    records.first().map_or(Ok(()), |(_, record)| rustix::fs::syncfs(record))?;
    records.iter().try_for_each(|(length, record)| {
        let last_used = record.metadata()?.modified()?;
        record.set_len(*length as u64).and_then(|()| record.set_modified(last_used))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_boot_trusts_a_layer_only_once_it_is_flushed() {
        let dir = tempfile::tempdir().unwrap();
        let [first, later] =
            ["one", "two"].map(|id| Flusher { boot_id: id.into(), queue: mpsc::channel().0 });
        let record = dir.path().join("record");
        assert!(!first.is_complete(&record));
        first.record(&record, 4096).unwrap();
        assert!(first.is_complete(&record) && !later.is_complete(&record));
        flush([record.clone()].into()).unwrap();
        assert!(later.is_complete(&record));
        assert_eq!(fs::read_to_string(record).unwrap(), "4096");
    }
}
