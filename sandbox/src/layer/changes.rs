//! Compares two scans of a writable layer.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;

use super::manifest::{Dir, Entry, Kind, Overlay, Scan, Version};
use crate::cancel;
use crate::error::{Result, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Written,
    /// A folder that hides everything that lower layers have in it.
    Replaced,
    Deleted,
}

/// The differences between two scans. They are computed while they are visited, so they take no
/// memory.
pub(crate) struct Changes<'a> {
    pub(super) overlay: &'a Overlay,
    before: &'a Scan,
    pub(super) after: &'a Scan,
    /// The changed files that have several names. A hard link works only within one layer, so each
    /// goes into the layer with all of its names. A file that only happens to have the same
    /// version is stored once more, which does no harm.
    linked: HashSet<Version>,
    /// Everything that the overlay shows, if some of those names may be in lower layers. Otherwise
    /// empty.
    merged: Scan,
}

/// The entries of a folder that are still to be visited.
struct Remaining<'a> {
    dir: Option<&'a Dir>,
    next: usize,
}

impl<'a> Remaining<'a> {
    fn of(dir: Option<&'a Dir>) -> Self {
        Self { dir, next: 0 }
    }

    fn peek(&self) -> Option<(&'a OsStr, &'a Entry)> {
        let dir = self.dir?;
        dir.entries.get(self.next).map(|entry| (dir.name(entry), entry))
    }

    fn take(&mut self, name: &OsStr) -> Option<&'a Entry> {
        self.peek()
            .filter(|(next, _)| *next == name)
            .map(|(_, entry)| entry)
            .inspect(|_| self.next += 1)
    }
}

struct Level<'a> {
    name: &'a OsStr,
    /// The folder's remaining entries in the earlier scan, the later scan and the merged scan.
    remaining: [Remaining<'a>; 3],
}

impl<'a> Changes<'a> {
    pub(crate) fn between(before: &'a Scan, after: &'a Scan, overlay: &'a Overlay) -> Result<Self> {
        let mut changes =
            Self { overlay, before, after, linked: HashSet::new(), merged: Scan::default() };
        let mut linked: HashSet<_> = after.indexed.difference(&before.indexed).copied().collect();
        if after.dirs.iter().flat_map(|dir| &dir.entries).any(|entry| entry.kind == Kind::Linked) {
            let visited = changes.visit_entries(|_, _, _, entry| {
                linked.extend(
                    entry.filter(|entry| entry.kind == Kind::Linked).map(|entry| entry.version),
                );
                Ok(())
            });
            visited.step("compare the session's files")?;
        }
        if !linked.is_disjoint(&after.linked_from_lower) {
            changes.merged = Scan::of_merged(overlay)?;
        }
        Ok(Self { linked, ..changes })
    }

    pub(super) fn has_root_changed(&self) -> bool {
        self.before.root_version != self.after.root_version
    }

    /// Calls `visit` with each change's name and the depth of its folder. The folders above a
    /// change come before it.
    pub(super) fn visit(
        &self,
        mut visit: impl FnMut(usize, &OsStr, Change) -> io::Result<()>,
    ) -> io::Result<()> {
        self.visit_entries(|depth, name, change, _| visit(depth, name, change))
    }

    fn visit_entries(
        &self,
        mut visit: impl FnMut(usize, &OsStr, Change, Option<&Entry>) -> io::Result<()>,
    ) -> io::Result<()> {
        let remaining =
            [self.before, self.after, &self.merged].map(|scan| Remaining::of(scan.dirs.first()));
        let mut levels = vec![Level { name: OsStr::new(""), remaining }];
        // How many of the levels `visit` has been called for. The root counts without a call.
        let mut visited_levels = 1;
        while let Some(Level { remaining, .. }) = levels.last_mut() {
            cancel::check()?;
            let Some(name) =
                remaining.iter().filter_map(Remaining::peek).map(|(name, _)| name).min()
            else {
                levels.pop();
                visited_levels = visited_levels.min(levels.len());
                continue;
            };
            let [old, new, shown] = remaining.each_mut().map(|entries| entries.take(name));
            let [earlier, dir, shown_dir] =
                [(self.before, old), (self.after, new), (&self.merged, shown)]
                    .map(|(scan, entry)| scan.dir(entry?));
            let comparable = earlier
                .filter(|earlier| dir.is_some_and(|after| after.is_whole == earlier.is_whole));
            let is_linked = |entry: &Entry| {
                matches!(entry.kind, Kind::File | Kind::Linked)
                    && self.linked.contains(&entry.version)
            };
            let change = match (old, new, dir) {
                (.., Some(after))
                    if comparable.is_none() && (after.is_marked || earlier.is_some()) =>
                {
                    Some(Change::Replaced)
                }
                (Some(_), None, _) => Some(Change::Deleted),
                (_, Some(new), _) if old.is_none_or(|old| !old.is_same_as(new)) => {
                    Some(if new.kind == Kind::Absent { Change::Deleted } else { Change::Written })
                }
                _ => new.or(shown).is_some_and(is_linked).then_some(Change::Written),
            };
            if let Some(change) = change {
                for (depth, level) in levels.iter().enumerate().skip(visited_levels) {
                    visit(depth - 1, level.name, Change::Written, None)?;
                }
                visit(levels.len() - 1, name, change, new)?;
                visited_levels = levels.len();
            }
            if dir.or(shown_dir).is_some() && change != Some(Change::Deleted) {
                levels.push(Level {
                    name,
                    remaining: [comparable, dir, shown_dir].map(Remaining::of),
                });
                visited_levels += usize::from(change.is_some());
            }
        }
        Ok(())
    }
}
