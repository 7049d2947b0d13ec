//! The disk limit of a container whose writable layer is a plain folder of the host.
//!
//! Adding up its files is slow, and the host's free space is quick to read. A container cannot have
//! grown by more than that has fallen. So its files are added up when the fall could have taken it
//! past its limit, with the container paused. If it is past, its writers are killed.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use berth_tree::{Access, Cursor};
use rustix::fs::{AtFlags, FallocateFlags, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use super::tasks::{OpenFile, Task, Tasks};
use super::{LimitHit, time_to_fill};
use crate::disk::{Budget, MIN_ALLOWANCE, Space};
use crate::error::{Result, Step};
use crate::pause::Paused;

/// What a container that is past its limit may still write, so that a turn can clean up.
const TOLERANCE: Space = Space { bytes: MIN_ALLOWANCE, files: 1000 };
const MIN_STEP: Space = Space { bytes: 1 << 20, files: 100 };
const MAX_PERIOD: Duration = Duration::from_millis(100);

/// Space that others free can hide a container's growth, so its files are also added up at least
/// this often.
const MIN_SURVEY_PERIOD: Duration = Duration::from_secs(5);

pub(crate) struct DiskWatch {
    budget: Budget,
    /// Holds the writable layer.
    folder: File,
    /// At the last count.
    used: Space,
    /// The processor time that it had by then. A container that has had none since has written
    /// nothing.
    ticks: Option<u64>,
    free: Space,
    /// How far the host's free space has fallen since the last count, and how far it may before
    /// the next.
    fallen: Space,
    allowance: Space,
    /// While it is past a limit: the size at which its writers are killed again, and how often
    /// they have been.
    past: Option<(Space, u32)>,
    next_survey: Instant,
}

impl DiskWatch {
    pub(crate) fn new(mut budget: Budget, folder: File) -> Result<Self> {
        let (allowance, free) =
            (budget.room(0)?.least(budget.limit), Space::free_in(&budget.folder)?);
        let (used, fallen, next_survey) =
            (Space::default(), Space::default(), Instant::now() + MIN_SURVEY_PERIOD);
        Ok(Self {
            budget,
            folder,
            used,
            ticks: None,
            free,
            fallen,
            allowance,
            past: None,
            next_survey,
        })
    }

    /// How many bytes it may write from now on.
    pub(crate) fn allowance(&self) -> u64 {
        self.allowance.bytes
    }

    /// Returns the limit if writers were stopped for it, and when to look again. No checkpoint may
    /// be running.
    pub(crate) fn check(
        &mut self,
        tasks: &Tasks,
        freezer: &Option<PathBuf>,
        was_saved: bool,
    ) -> Result<(Option<LimitHit>, Duration)> {
        let free = Space::free_in(&self.budget.folder)?;
        (self.fallen, self.free) = (self.fallen.plus(self.free.minus(free)), free);
        if was_saved || Instant::now() >= self.next_survey {
            self.survey(tasks, was_saved)?;
        }
        if !self.fallen.exceeds(self.allowance) {
            let left = self.allowance.minus(self.fallen);
            return Ok((
                None,
                time_to_fill(left.bytes.min(left.files.saturating_mul(16 << 10))).min(MAX_PERIOD),
            ));
        }
        let before = tasks.list();
        if self.ticks == Some(ticks(&before)) {
            return Ok((None, MAX_PERIOD / 4));
        }
        let began = SystemTime::now();
        let _paused = Paused::container(tasks.init, freezer.clone())
            .step("pause the sandbox to measure its files")?;
        let all = tasks.list();
        let mut used = self.count(&all, false).step("measure the sandbox's files")?;
        let mut room = self.budget.room(used.bytes)?;
        let is_past = used.exceeds(self.budget.limit) || room.bytes == 0 || room.files == 0;
        let (tolerated, strikes) = self.past.unwrap_or((self.used, 0));
        let hit = (is_past && used.exceeds(tolerated)).then(|| self.budget.hit(used));
        if hit.is_some() {
            // Each time that it goes on growing, more processes are killed.
            all.iter().filter(|task| is_writing_large_file(task, began)).for_each(Task::kill);
            before.iter().filter(|task| strikes >= 1 && task.is_busy).for_each(Task::kill);
            all.iter().filter(|_| strikes >= 2).for_each(Task::kill);
            used = self.count(&[], true).unwrap_or(used);
            room = self.budget.room(used.bytes)?;
        }
        self.past = is_past.then(|| match (hit, self.past) {
            (None, Some(_)) => (tolerated.least(used.plus(TOLERANCE)), strikes),
            _ => (used.plus(TOLERANCE), strikes + u32::from(hit.is_some())),
        });
        let left = self.past.map_or(self.budget.limit.minus(used).least(room), |(tolerated, _)| {
            tolerated.minus(used)
        });
        self.allowance = left.plus(MIN_STEP);
        (self.used, self.ticks, self.fallen) = (used, Some(ticks(&all)), Space::default());
        self.free = Space::free_in(&self.budget.folder)?;
        Ok((hit, time_to_fill(0)))
    }

    /// Adds up the files of a container that runs on. That can miss some, so it only ever brings a
    /// count forward.
    fn survey(&mut self, tasks: &Tasks, was_saved: bool) -> Result<()> {
        let began = Instant::now();
        let is_due = began >= self.next_survey || self.fallen.bytes > MIN_ALLOWANCE;
        let all = if is_due { tasks.list() } else { Vec::new() };
        let found = (is_due && self.ticks != Some(ticks(&all)))
            .then(|| self.count(&all, false).ok())
            .flatten();
        let (used, before) = (found.unwrap_or(self.used), self.used);
        if was_saved {
            self.budget.mark_saved(used.bytes);
        }
        self.budget.room(used.bytes)?;
        let grown = used.minus(before);
        self.fallen = self.fallen.plus(grown.minus(self.fallen));
        if is_due {
            self.next_survey = Instant::now() + MIN_SURVEY_PERIOD.max(began.elapsed() * 50);
        }
        Ok(())
    }

    /// What its files take of the host, with those that are deleted and still open.
    fn count(&self, tasks: &[Task], releases_unwritten: bool) -> io::Result<Space> {
        let is_on_disk = |file: &OpenFile| !file.is_memfd() && !file.name.starts_with("/dev");
        let deleted = tasks
            .iter()
            .flat_map(Task::open_files)
            .filter(|file| file.metadata.nlink() == 0 && is_on_disk(file));
        let deleted: HashMap<_, _> = deleted.map(|file| (file.id(), file.bytes())).collect();
        Ok(add_up(&self.folder, releases_unwritten)?
            .plus(Space { bytes: deleted.values().sum(), files: deleted.len() as u64 }))
    }
}

fn ticks(tasks: &[Task]) -> u64 {
    tasks.iter().map(|task| task.ticks + task.threads).sum()
}

fn is_writing_large_file(task: &Task, at: SystemTime) -> bool {
    let is_recent = |file: &OpenFile| {
        file.metadata.modified().is_ok_and(|time| time + Duration::from_secs(1) > at)
    };
    task.open_files().any(|file| {
        file.is_writable && file.bytes() > MIN_STEP.bytes && !file.is_memfd() && is_recent(&file)
    })
}

fn add_up(folder: &File, releases_unwritten: bool) -> io::Result<Space> {
    let mut total = Space::default();
    berth_tree::walk(&mut Cursor::new(folder, Access::Read)?, |cursor, name| {
        let stat = || rustix::fs::statat(cursor.folder(), name, AtFlags::SYMLINK_NOFOLLOW);
        let mut status = match stat() {
            Err(Errno::NOENT) => return Ok(false),
            status => status?,
        };
        let kind = FileType::from_raw_mode(status.st_mode);
        if releases_unwritten
            && kind == FileType::RegularFile
            && status.st_blocks as u64 * 512 > MIN_STEP.bytes
        {
            let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            // A program that is running cannot be opened for writing, and has nothing to release.
            let _ = rustix::fs::openat(cursor.folder(), name, flags, Mode::empty())
                .map(|file| release_unwritten(&file.into()));
            status = stat()?;
        }
        // Each name of a file counts for its share.
        let names =
            if kind == FileType::Directory { 1 } else { u64::from(status.st_nlink as u32).max(1) };
        total = total.plus(Space { bytes: status.st_blocks as u64 * 512 / names, files: 1 });
        Ok(kind == FileType::Directory)
    })?;
    Ok(total)
}

/// `fallocate` takes space faster than any check. This frees what was taken and never written,
/// which changes no byte.
fn release_unwritten(file: &File) -> io::Result<()> {
    let (before, mut holes, mut next) = (file.metadata()?, Vec::new(), 0);
    while next < before.len() {
        let start = rustix::fs::seek(file, SeekFrom::Hole(next))?;
        next = match rustix::fs::seek(file, SeekFrom::Data(start)) {
            Err(Errno::NXIO) => before.len(),
            found => found?,
        };
        holes.push((start, next - start));
    }
    let written = before.len() - holes.iter().map(|(_, length)| length).sum::<u64>();
    if before.blocks() * 512 > written + MIN_STEP.bytes {
        for (start, length) in holes.into_iter().filter(|(_, length)| *length > 0) {
            rustix::fs::fallocate(
                file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                start,
                length,
            )?;
        }
        // This frees the blocks past the end.
        file.set_len(before.len())?;
        file.set_modified(before.modified()?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn holes_are_free_links_count_once_and_space_that_was_never_written_can_be_released() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        std::fs::write(path("data"), vec![1; 2 << 20]).unwrap();
        std::fs::hard_link(path("data"), path("link")).unwrap();
        File::create(path("sparse")).unwrap().set_len(1 << 36).unwrap();
        let reserved = File::create(path("reserved")).unwrap();
        rustix::fs::fallocate(&reserved, FallocateFlags::empty(), 0, 8 << 20).unwrap();
        rustix::fs::fallocate(&reserved, FallocateFlags::KEEP_SIZE, 8 << 20, 8 << 20).unwrap();
        reserved.write_all_at(b"kept", 4 << 20).unwrap();

        let total = |releases| add_up(&File::open(folder.path()).unwrap(), releases).unwrap();
        assert_eq!((total(false).bytes >> 20, total(false).files), (18, 4));
        assert!(total(true).bytes < 5 << 20);
        assert_eq!(std::fs::read(path("reserved")).unwrap()[4 << 20..][..5], *b"kept\0");
    }
}
