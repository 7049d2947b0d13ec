//! Getting unpacked layers onto the disk, without making a start wait for that.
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

/// By then the kernel has written most of it by itself.
const DELAY: Duration = Duration::from_secs(60);

pub(super) struct Flusher {
    boot_id: String,
    /// Takes the paths of records.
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

    /// Whether the layer with this record is known to be whole.
    pub(super) fn vouch_for(&self, record: &Path) -> bool {
        let text = fs::read_to_string(record).unwrap_or_default();
        let Some((_, boot_id)) = text.split_once(' ') else { return text.parse::<u64>().is_ok() };
        if boot_id == self.boot_id {
            // An engine that ended early may have left it so.
            let _ = self.queue.send(record.to_owned());
        }
        boot_id == self.boot_id
    }
}

fn flush(records: HashSet<PathBuf>) -> io::Result<()> {
    // A layer that is removed and unpacked again from here on has another file as its record.
    let open = |path: PathBuf| {
        let record = File::options().read(true).write(true).open(path).ok()?;
        Some((io::read_to_string(&record).ok()?.find(' ')?, record))
    };
    let records: Vec<_> = records.into_iter().filter_map(open).collect();
    records.first().map_or(Ok(()), |(_, record)| rustix::fs::syncfs(record))?;
    records.iter().try_for_each(|(length, record)| {
        let used = record.metadata()?.modified()?;
        record.set_len(*length as u64).and_then(|()| record.set_modified(used))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_boot_trusts_a_layer_only_once_it_is_flushed() {
        let folder = tempfile::tempdir().unwrap();
        let [first, later] =
            ["one", "two"].map(|id| Flusher { boot_id: id.into(), queue: mpsc::channel().0 });
        let record = folder.path().join("record");
        assert!(!first.vouch_for(&record));
        first.record(&record, 4096).unwrap();
        assert!(first.vouch_for(&record) && !later.vouch_for(&record));
        flush([record.clone()].into()).unwrap();
        assert!(later.vouch_for(&record));
        assert_eq!(fs::read_to_string(record).unwrap(), "4096");
    }
}
