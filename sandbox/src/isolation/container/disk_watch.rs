//! Limits the disk of a container whose writable layer is a plain folder of the host.
//!
//! Measuring the container's files is slow, and reading the host's free space is fast. A container
//! cannot have grown by more than the free space has shrunk. So the container is paused and
//! measured only when it could have passed its limit. If it has, its writers are killed.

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
use crate::disk::{Budget, MIN_ALLOWANCE, Space};
use crate::error::{Result, Step};
use crate::limits::LimitHit;
use crate::pause::Paused;
use crate::watch::time_to_fill;

/// What a container that is past its limit may still write, so that a turn can clean up.
const TOLERANCE: Space = Space { bytes: MIN_ALLOWANCE, files: 1000 };
/// Added to every allowance, so that a container at its limit is not measured after each write.
const MIN_STEP: Space = Space { bytes: 1 << 20, files: 100 };
const MAX_PERIOD: Duration = Duration::from_millis(100);

/// Space that others free can hide a container's growth, so its files are also measured this often,
/// without a pause.
const MIN_SURVEY_PERIOD: Duration = Duration::from_secs(5);

/// The state of one container's disk watcher.
pub(super) struct DiskWatch {
    budget: Budget,
    /// Contains the writable layer.
    dir: File,
    /// What the container used at the last measurement.
    used: Space,
    /// The container's processor time at the last measurement. If that is unchanged, the container
    /// has written nothing.
    ticks: Option<u64>,
    /// The host's free space at the last check.
    free: Space,
    /// How much the host's free space has shrunk since the last measurement.
    shrunk: Space,
    /// How large `shrunk` may get before the next measurement.
    allowance: Space,
    /// Set while the container is over a limit: the size at which its writers are killed again,
    /// and how many times they have been killed.
    over_limit: Option<(Space, u32)>,
    next_survey: Instant,
}

impl DiskWatch {
    pub(super) fn new(mut budget: Budget, dir: File) -> Result<Self> {
        Ok(Self {
            allowance: budget.room(0)?.min(budget.limit),
            free: Space::free_in(&budget.dir)?,
            budget,
            dir,
            used: Space::default(),
            ticks: None,
            shrunk: Space::default(),
            over_limit: None,
            next_survey: Instant::now() + MIN_SURVEY_PERIOD,
        })
    }

    /// How many more bytes the container may write.
    pub(super) fn allowance(&self) -> u64 {
        self.allowance.bytes
    }

    /// Returns the limit if writers were killed for it, and how long to wait before the next check.
    /// Must not be called during a checkpoint.
    pub(super) fn check(
        &mut self,
        tasks: &Tasks,
        freezer: &Option<PathBuf>,
        was_saved: bool,
    ) -> Result<(Option<LimitHit>, Duration)> {
        let free = Space::free_in(&self.budget.dir)?;
        self.shrunk = self.shrunk.plus(self.free.minus(free));
        self.free = free;
        if was_saved || Instant::now() >= self.next_survey {
            self.survey(tasks, was_saved)?;
        }
        if !self.shrunk.exceeds(self.allowance) {
            let left = self.allowance.minus(self.shrunk);
            return Ok((
                None,
                time_to_fill(left.bytes.min(left.files.saturating_mul(16 << 10))).min(MAX_PERIOD),
            ));
        }
        let before = tasks.list();
        if self.ticks == Some(cpu_ticks(&before)) {
            return Ok((None, MAX_PERIOD / 4));
        }
        let started = SystemTime::now();
        let _paused = Paused::container(tasks.init, freezer.clone())
            .step("pause the sandbox to measure its files")?;
        let all = tasks.list();
        let mut used = self.measure(&all, false).step("measure the sandbox's files")?;
        let mut room = self.budget.room(used.bytes)?;
        let is_over_limit = used.exceeds(self.budget.limit) || room.bytes == 0 || room.files == 0;
        let (tolerated, strikes) = self.over_limit.unwrap_or((self.used, 0));
        let hit = (is_over_limit && used.exceeds(tolerated)).then(|| self.budget.hit(used));
        if hit.is_some() {
            // Each time that the container grows again, more of its processes are killed.
            all.iter().filter(|task| is_writing_large_file(task, started)).for_each(Task::kill);
            if strikes >= 1 {
                before.iter().filter(|task| task.is_busy).for_each(Task::kill);
            }
            if strikes >= 2 {
                all.iter().for_each(Task::kill);
            }
            used = self.measure(&[], true).unwrap_or(used);
            room = self.budget.room(used.bytes)?;
        }
        self.over_limit = is_over_limit.then(|| match (hit, self.over_limit) {
            (None, Some(_)) => (tolerated.min(used.plus(TOLERANCE)), strikes),
            _ => (used.plus(TOLERANCE), strikes + u32::from(hit.is_some())),
        });
        let left =
            self.over_limit.map_or(self.budget.limit.minus(used).min(room), |(tolerated, _)| {
                tolerated.minus(used)
            });
        self.allowance = left.plus(MIN_STEP);
        self.used = used;
        self.ticks = Some(cpu_ticks(&all));
        self.shrunk = Space::default();
        self.free = Space::free_in(&self.budget.dir)?;
        Ok((hit, time_to_fill(0)))
    }

    /// Measures the container without pausing it. That can miss files, so the result is used only
    /// to bring the next exact measurement forward.
    fn survey(&mut self, tasks: &Tasks, was_saved: bool) -> Result<()> {
        let started = Instant::now();
        let is_due = started >= self.next_survey || self.shrunk.bytes > MIN_ALLOWANCE;
        let all = if is_due { tasks.list() } else { Vec::new() };
        let found = (is_due && self.ticks != Some(cpu_ticks(&all)))
            .then(|| self.measure(&all, false).ok())
            .flatten();
        let used = found.unwrap_or(self.used);
        if was_saved {
            self.budget.mark_saved(used.bytes);
        }
        self.budget.room(used.bytes)?;
        let grown = used.minus(self.used);
        self.shrunk = self.shrunk.plus(grown.minus(self.shrunk));
        if is_due {
            self.next_survey = Instant::now() + MIN_SURVEY_PERIOD.max(started.elapsed() * 50);
        }
        Ok(())
    }

    /// What the container's files use on the host, including deleted files that `tasks` have open.
    fn measure(&self, tasks: &[Task], releases_unwritten: bool) -> io::Result<Space> {
        let is_on_disk = |file: &OpenFile| !file.is_memfd() && !file.name.starts_with("/dev");
        let deleted = tasks
            .iter()
            .flat_map(Task::open_files)
            .filter(|file| file.metadata.nlink() == 0 && is_on_disk(file));
        let deleted: HashMap<_, _> = deleted.map(|file| (file.id(), file.bytes())).collect();
        Ok(measure_tree(&self.dir, releases_unwritten)?
            .plus(Space { bytes: deleted.values().sum(), files: deleted.len() as u64 }))
    }
}

fn cpu_ticks(tasks: &[Task]) -> u64 {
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

/// Adds up the files below `dir`. With `releases_unwritten`, it also calls [`release_unwritten`]
/// on large files.
fn measure_tree(dir: &File, releases_unwritten: bool) -> io::Result<Space> {
    let mut total = Space::default();
    berth_tree::walk(&mut Cursor::new(dir, Access::Read)?, |cursor, name| {
        let read_stat = || rustix::fs::statat(cursor.dir(), name, AtFlags::SYMLINK_NOFOLLOW);
        let mut stat = match read_stat() {
            Err(Errno::NOENT) => return Ok(false),
            stat => stat?,
        };
        let kind = FileType::from_raw_mode(stat.st_mode);
        if releases_unwritten
            && kind == FileType::RegularFile
            && stat.st_blocks as u64 * 512 > MIN_STEP.bytes
        {
            let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            // A program that is running cannot be opened for writing, and has nothing to release.
            let _ = rustix::fs::openat(cursor.dir(), name, flags, Mode::empty())
                .map(|file| release_unwritten(&file.into()));
            stat = read_stat()?;
        }
        // A file with several hard links is divided among them, so that it counts once.
        let links =
            if kind == FileType::Directory { 1 } else { u64::from(stat.st_nlink as u32).max(1) };
        total = total.plus(Space { bytes: stat.st_blocks as u64 * 512 / links, files: 1 });
        Ok(kind == FileType::Directory)
    })?;
    Ok(total)
}

/// Frees the blocks of a file that were allocated and never written, which changes none of its
/// bytes. `fallocate` takes space faster than any check can stop it.
fn release_unwritten(file: &File) -> io::Result<()> {
    let before = file.metadata()?;
    let mut holes = Vec::new();
    let mut next = 0;
    while next < before.len() {
        // A write that was under way at the pause may still make the file longer.
        let start = rustix::fs::seek(file, SeekFrom::Hole(next))?.min(before.len());
        next = match rustix::fs::seek(file, SeekFrom::Data(start)) {
            Err(Errno::NXIO) => before.len(),
            found => found?.min(before.len()),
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
        file.set_len(file.metadata()?.len())?;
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
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        std::fs::write(path("data"), vec![1; 2 << 20]).unwrap();
        std::fs::hard_link(path("data"), path("link")).unwrap();
        File::create(path("sparse")).unwrap().set_len(1 << 36).unwrap();
        let reserved = File::create(path("reserved")).unwrap();
        rustix::fs::fallocate(&reserved, FallocateFlags::empty(), 0, 8 << 20).unwrap();
        rustix::fs::fallocate(&reserved, FallocateFlags::KEEP_SIZE, 8 << 20, 8 << 20).unwrap();
        reserved.write_all_at(b"kept", 4 << 20).unwrap();

        let total = |releases| measure_tree(&File::open(dir.path()).unwrap(), releases).unwrap();
        assert_eq!((total(false).bytes >> 20, total(false).files), (18, 4));
        assert!(total(true).bytes < 5 << 20);
        assert_eq!(std::fs::read(path("reserved")).unwrap()[4 << 20..][..5], *b"kept\0");
    }
}
