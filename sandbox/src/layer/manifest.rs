//! Scans an overlay's writable layer, so that the next checkpoint can tell what has changed.
//!
//! A scan is a flat list of folders, and an entry takes 32 bytes plus its name. It stores no paths,
//! so its size does not depend on the tree's depth.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use berth_tree::{Access, Cursor};
use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;

use super::{Ownership, open_beneath};
use crate::cancel;
use crate::error::{Result, Step};

/// The folders of a mounted overlay. No link in them is ever followed.
pub(crate) struct Overlay {
    pub(crate) upper: OwnedFd,
    pub(crate) merged: OwnedFd,
    /// Where the kernel puts its copies of lower files that have several names, if the overlay has
    /// an index.
    pub(crate) index: Option<OwnedFd>,
    pub(crate) ownership: Ownership,
    /// Whether this is a plain folder, whose subfolders have the layers of overlays that the sandbox
    /// mounts. Their marks are stored as a list. See [`super::marks`].
    pub(crate) is_nested: bool,
}

/// What the next checkpoint is compared with. The default is an empty layer.
#[derive(Default)]
pub(crate) struct Manifest {
    pub(crate) stored: Scan,
    /// The number and the scan of the last checkpoint, while it is not known to be stored.
    pub(crate) pending: Option<(u64, Scan)>,
}

impl Manifest {
    /// Counts all that is there now as stored.
    pub(crate) fn of(overlay: &Overlay) -> Result<Self> {
        Ok(Self { stored: Scan::of(overlay)?, pending: None })
    }

    /// Makes the pending scan the stored one, if `stored` is its number. Otherwise discards it.
    pub(crate) fn advance_to(&mut self, stored: u64) {
        if let Some((_, scan)) = self.pending.take().filter(|(number, _)| *number == stored) {
            self.stored = scan;
        }
    }
}

/// A hash of a file's change time, size and mode. It is the same under all of the file's names,
/// inside the overlay and outside it. Any write changes it.
pub(super) type Version = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A whiteout, or a kind of file that layers do not store.
    Absent,
    Dir,
    File,
    /// A file with several names.
    Linked,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) version: Version,
    inode: u64,
    pub(super) kind: Kind,
    /// For a folder, its index in [`Scan::dirs`].
    dir: u32,
    name_start: u32,
    name_length: u16,
}

/// The version of a whiteout. Other absent entries have 0.
const WHITEOUT_VERSION: Version = 1;

impl Entry {
    pub(super) fn is_whiteout(&self) -> bool {
        self.kind == Kind::Absent && self.version == WHITEOUT_VERSION
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (self.version, self.inode, self.kind) == (other.version, other.inode, other.kind)
    }
}

#[derive(Default)]
pub(super) struct Dir {
    /// Whether the folder itself is opaque or redirected, and so hides lower layers.
    pub(super) is_marked: bool,
    /// Whether the entries are everything that the overlay shows here.
    pub(super) is_whole: bool,
    /// Whether this is a renamed lower folder, or is inside one. Its contents stay in the lower
    /// layer under the old name, so they are read through the overlay.
    is_renamed: bool,
    names: Box<[u8]>,
    /// Sorted by name.
    pub(super) entries: Box<[Entry]>,
}

impl Dir {
    pub(super) fn name(&self, entry: &Entry) -> &OsStr {
        name_in(&self.names, entry)
    }
}

fn name_in<'a>(names: &'a [u8], entry: &Entry) -> &'a OsStr {
    OsStr::from_bytes(&names[entry.name_start as usize..][..entry.name_length.into()])
}

/// A tree at one moment. The default is an empty one.
#[derive(Default)]
pub(crate) struct Scan {
    /// The root comes first.
    pub(super) dirs: Vec<Dir>,
    pub(super) root_version: Version,
    /// The files in the overlay's index.
    pub(super) indexed: HashSet<Version>,
    /// Files that may have names which only a lower layer lists.
    pub(super) linked_from_lower: HashSet<Version>,
    /// The latest change time of any entry.
    pub(crate) newest_ns: i64,
}

impl Scan {
    /// Scans the writable layer.
    pub(crate) fn of(overlay: &Overlay) -> Result<Self> {
        let mut scan =
            Self::read(overlay, &overlay.upper, true).step("list the session's files")?;
        scan.read_index(overlay).step("list the overlay's index")?;
        Ok(scan)
    }

    /// Scans everything that the overlay shows.
    pub(super) fn of_merged(overlay: &Overlay) -> Result<Self> {
        Self::read(overlay, &overlay.merged, false).step("find the other names of a changed file")
    }

    pub(super) fn dir(&self, entry: &Entry) -> Option<&Dir> {
        (entry.kind == Kind::Dir).then(|| &self.dirs[entry.dir as usize])
    }

    /// Makes the next comparison treat this file as changed.
    pub(crate) fn invalidate(&mut self, path: &Path) {
        let mut current = 0;
        for name in path {
            let Dir { names, entries, .. } = &mut self.dirs[current];
            let Ok(found) = entries.binary_search_by(|entry| name_in(names, entry).cmp(name))
            else {
                return;
            };
            if entries[found].kind != Kind::Dir {
                entries[found].inode = u64::MAX;
                return;
            }
            current = entries[found].dir as usize;
        }
    }

    /// Makes the next comparison treat every file with one of these names as changed.
    pub(crate) fn invalidate_names(&mut self, wanted: &HashSet<&OsStr>) {
        for Dir { names, entries, .. } in &mut self.dirs {
            for entry in entries.iter_mut().filter(|entry| entry.kind != Kind::Dir) {
                if wanted.contains(name_in(names, entry)) {
                    entry.inode = u64::MAX;
                }
            }
        }
    }

    /// The folder with this name in the root.
    pub(super) fn top_dir(&self, name: &OsStr) -> Option<&Dir> {
        let root = self.dirs.first()?;
        let found = root.entries.binary_search_by(|entry| root.name(entry).cmp(name)).ok()?;
        self.dir(&root.entries[found])
    }

    fn read(overlay: &Overlay, root: &OwnedFd, has_marks: bool) -> io::Result<Self> {
        let mut scan = Self::default();
        scan.root_version = scan.version(&fs::fstat(root)?);
        // `merged` lags behind, and catches up only where it is needed. `upper` stops at a renamed
        // folder.
        let mut upper = Cursor::new(root, Access::Read)?;
        let mut merged = Cursor::new(&overlay.merged, Access::Read)?;
        let top = scan.list(upper.dir(), overlay.ownership)?;
        scan.dirs.push(top);
        // For each level: its folder, and how many of that folder's entries have been visited.
        let mut levels = vec![(0, 0)];
        while let Some(&(current, visited)) = levels.last() {
            let depth = levels.len() - 1;
            let parent = &scan.dirs[current];
            let Some(skipped) =
                parent.entries[visited..].iter().position(|entry| entry.kind == Kind::Dir)
            else {
                levels.pop();
                for cursor in [&mut upper, &mut merged] {
                    if depth > 0 && cursor.depth() == depth {
                        cursor.leave()?;
                    }
                }
                continue;
            };
            let index = visited + skipped;
            let is_whole = parent.is_whole;
            levels[depth].1 = index + 1;

            let mut is_renamed = parent.is_renamed;
            let mut is_marked = false;
            if !is_renamed {
                let name = parent.name(&parent.entries[index]);
                upper.enter(name).map_err(|error| upper.error_at(name, error))?;
                if has_marks {
                    is_renamed = overlay.mark(upper.dir(), "redirect")?.is_some();
                    is_marked = is_renamed
                        || overlay.mark(upper.dir(), "opaque")?.is_some_and(|mark| mark == b"y");
                }
            }
            while is_renamed && merged.depth() <= depth {
                let (dir, visited) = levels[merged.depth()];
                let name = scan.dirs[dir].name(&scan.dirs[dir].entries[visited - 1]);
                merged.enter(name).map_err(|error| merged.error_at(name, error))?;
            }
            let source = if is_renamed { &merged } else { &upper };
            let listed = scan.list(source.dir(), overlay.ownership);
            let listed = listed.map_err(|error| source.error_at("".as_ref(), error))?;
            let linked =
                listed.entries.iter().filter(|entry| is_renamed && entry.kind == Kind::Linked);
            scan.linked_from_lower.extend(linked.map(|entry| entry.version));
            scan.dirs[current].entries[index].dir =
                scan.dirs.len().try_into().map_err(io::Error::other)?;
            levels.push((scan.dirs.len(), 0));
            scan.dirs.push(Dir {
                is_marked,
                is_whole: is_whole || is_marked,
                is_renamed,
                ..listed
            });
        }
        Ok(scan)
    }

    fn version(&mut self, stat: &Stat) -> Version {
        let changed_ns =
            stat.st_ctime.saturating_mul(1_000_000_000).saturating_add(stat.st_ctime_nsec as i64);
        self.newest_ns = self.newest_ns.max(changed_ns);
        let mut hasher = DefaultHasher::new();
        [changed_ns, stat.st_size, stat.st_mode.into()].hash(&mut hasher);
        hasher.finish()
    }

    fn list(&mut self, dir: BorrowedFd, ownership: Ownership) -> io::Result<Dir> {
        let (mut names, mut entries) = (Vec::new(), Vec::new());
        berth_tree::for_each_name(dir, |name, inode| {
            // No copy goes on in a sandbox that starts from this checkpoint.
            if berth_copy::is_draft(name.as_bytes()) {
                return Ok(());
            }
            let name_start = names
                .len()
                .try_into()
                .map_err(|_| io::Error::other("the folder has too many entries"))?;
            let name_length = name.len() as u16;
            entries.push(Entry {
                version: 0,
                inode,
                kind: Kind::Absent,
                dir: 0,
                name_start,
                name_length,
            });
            names.extend_from_slice(name.as_bytes());
            cancel::check()
        })?;
        // Inodes lie in about this order, in memory and on disk, so this order is the fastest to
        // stat.
        entries.sort_unstable_by_key(|entry| entry.inode);
        for entry in &mut entries {
            cancel::check()?;
            let stat = fs::statat(dir, name_in(&names, entry), AtFlags::SYMLINK_NOFOLLOW)?;
            entry.kind = match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => Kind::Dir,
                _ if !ownership.stores(&stat) => Kind::Absent,
                _ if stat.st_nlink > 1 => Kind::Linked,
                _ => Kind::File,
            };
            (entry.version, entry.inode) = if entry.kind == Kind::Absent {
                let is_device = FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice;
                (if is_device && stat.st_rdev == 0 { WHITEOUT_VERSION } else { 0 }, 0)
            } else {
                (self.version(&stat), stat.st_ino)
            };
        }
        entries.sort_unstable_by(|a, b| name_in(&names, a).cmp(name_in(&names, b)));
        Ok(Dir { names: names.into(), entries: entries.into(), ..Dir::default() })
    }

    /// Scans the overlay's index. A write to a lower file under one name shows under its other
    /// names too, although the writable layer lacks those.
    fn read_index(&mut self, overlay: &Overlay) -> io::Result<()> {
        let Some(index) = &overlay.index else { return Ok(()) };
        let listed = self.list(index.as_fd(), overlay.ownership)?;
        for entry in
            listed.entries.iter().filter(|entry| matches!(entry.kind, Kind::File | Kind::Linked))
        {
            cancel::check()?;
            let handle =
                open_beneath(index, listed.name(entry).as_ref(), OFlags::PATH | OFlags::NOFOLLOW)?;
            // `U-1` means that all of the file's names are in the writable layer: its link count
            // there, minus the index's own link.
            let count = xattr::get_deref(
                berth_tree::path_of(&handle),
                overlay.ownership.overlay_xattr("nlink"),
            )?;
            self.linked_from_lower
                .extend(count.is_none_or(|count| count != b"U-1").then_some(entry.version));
            self.indexed.insert(entry.version);
        }
        Ok(())
    }
}

impl Overlay {
    pub(crate) fn is_in_memory(&self) -> Result<bool> {
        Ok(fs::fstatfs(&self.upper).step("examine the writable layer")?.f_type == libc::TMPFS_MAGIC)
    }

    /// Reads one of the overlay's own attributes of a folder.
    pub(super) fn mark(&self, dir: BorrowedFd, name: &str) -> io::Result<Option<Vec<u8>>> {
        if self.ownership == Ownership::Plain {
            return Ok(None);
        }
        let mut value = [0; 4096];
        // An overlay that a container mounts cannot use `trusted.` attributes.
        let is_unprivileged = self.is_nested && self.ownership != Ownership::Vm;
        let owner = if is_unprivileged { Ownership::Namespaced } else { self.ownership };
        match fs::fgetxattr(dir, owner.overlay_xattr(name), &mut value[..]) {
            Err(Errno::NODATA) => Ok(None),
            length => Ok(Some(value[..length?].to_vec())),
        }
    }
}
