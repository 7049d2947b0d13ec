//! What differs between two scans of a writable layer.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;

use super::manifest::{Entry, Folder, Kind, Overlay, Scan, Version};
use crate::cancel;
use crate::error::{Result, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Written,
    /// A folder that hides all that lower layers have in it.
    Replaced,
    Deleted,
}

/// They are worked out while they are visited, so they take no memory.
pub(crate) struct Changes<'a> {
    pub(super) overlay: &'a Overlay,
    before: &'a Scan,
    now: &'a Scan,
    /// A hard link holds only within one layer, so each of these files goes into the layer with
    /// all its names. A file that only happens to have the same version is stored once more,
    /// which does no harm.
    linked: HashSet<Version>,
    /// All that the overlay shows, if some of those names may be in lower layers. Otherwise empty.
    merged: Scan,
}

/// The entries of a folder that are still to be visited.
struct Rest<'a> {
    folder: Option<&'a Folder>,
    next: usize,
}

impl<'a> Rest<'a> {
    fn of(folder: Option<&'a Folder>) -> Self {
        Self { folder, next: 0 }
    }

    fn peek(&self) -> Option<(&'a OsStr, &'a Entry)> {
        let folder = self.folder?;
        folder.entries.get(self.next).map(|entry| (folder.name(entry), entry))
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
    /// In the earlier scan, in the later one and in the merged one.
    rests: [Rest<'a>; 3],
}

impl<'a> Changes<'a> {
    pub(crate) fn between(before: &'a Scan, now: &'a Scan, overlay: &'a Overlay) -> Result<Self> {
        let mut changes =
            Self { overlay, before, now, linked: HashSet::new(), merged: Scan::default() };
        let mut linked: HashSet<_> = now.indexed.difference(&before.indexed).copied().collect();
        if now
            .folders
            .iter()
            .flat_map(|folder| &folder.entries)
            .any(|entry| entry.kind == Kind::Linked)
        {
            let noted = changes.visit_entries(|_, _, _, entry| {
                linked.extend(
                    entry.filter(|entry| entry.kind == Kind::Linked).map(|entry| entry.version),
                );
                Ok(())
            });
            noted.step("compare the session's files")?;
        }
        if !linked.is_disjoint(&now.scattered) {
            changes.merged = Scan::of_merged(overlay)?;
        }
        Ok(Self { linked, ..changes })
    }

    pub(super) fn has_root_changed(&self) -> bool {
        self.before.root_version != self.now.root_version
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
        let rests =
            [self.before, self.now, &self.merged].map(|scan| Rest::of(scan.folders.first()));
        let mut levels = vec![Level { name: OsStr::new(""), rests }];
        // How many of the levels `visit` has been told of. The root needs no telling.
        let mut told = 1;
        while let Some(Level { rests, .. }) = levels.last_mut() {
            cancel::check()?;
            let Some(name) = rests.iter().filter_map(Rest::peek).map(|(name, _)| name).min() else {
                levels.pop();
                told = told.min(levels.len());
                continue;
            };
            let [old, new, shown] = rests.each_mut().map(|rest| rest.take(name));
            let [earlier, folder, shown_folder] =
                [(self.before, old), (self.now, new), (&self.merged, shown)]
                    .map(|(scan, entry)| scan.folder(entry?));
            let comparable = earlier
                .filter(|earlier| folder.is_some_and(|now| now.is_whole == earlier.is_whole));
            let is_linked = |entry: &Entry| {
                matches!(entry.kind, Kind::File | Kind::Linked)
                    && self.linked.contains(&entry.version)
            };
            let change = match (old, new, folder) {
                (.., Some(now)) if comparable.is_none() && (now.is_marked || earlier.is_some()) => {
                    Some(Change::Replaced)
                }
                (Some(_), None, _) => Some(Change::Deleted),
                (_, Some(new), _) if old.is_none_or(|old| !old.is_same_as(new)) => {
                    Some(if new.kind == Kind::Absent { Change::Deleted } else { Change::Written })
                }
                _ => new.or(shown).is_some_and(is_linked).then_some(Change::Written),
            };
            if let Some(change) = change {
                for (depth, level) in levels.iter().enumerate().skip(told) {
                    visit(depth - 1, level.name, Change::Written, None)?;
                }
                visit(levels.len() - 1, name, change, new)?;
                told = levels.len();
            }
            if folder.or(shown_folder).is_some() && change != Some(Change::Deleted) {
                levels
                    .push(Level { name, rests: [comparable, folder, shown_folder].map(Rest::of) });
                told += usize::from(change.is_some());
            }
        }
        Ok(())
    }
}
