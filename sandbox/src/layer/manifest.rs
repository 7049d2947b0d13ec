//! What has changed in an overlay's writable layer since it was last looked at.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, OFlags, RawDir};
use rustix::io::Errno;

use super::{Ownership, beneath};
use crate::error::{Result, Step};

/// The folders of a mounted overlay. No link in them is ever followed.
pub(crate) struct Overlay {
    pub(crate) upper: OwnedFd,
    pub(crate) merged: OwnedFd,
    /// Where the kernel keeps its copies of lower files that have several names, if it does.
    pub(crate) index: Option<OwnedFd>,
    pub(crate) ownership: Ownership,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Written,
    /// A folder that hides all that lower layers have in it.
    Replaced,
    Deleted,
}

/// In an order in which each folder comes before what it holds.
pub(crate) struct Changes(pub(super) BTreeMap<PathBuf, Change>);

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What all the names of a file have in common, seen through the overlay or not. Any write changes it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Version {
    changed_ns: i64,
    size: u64,
    mode: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    version: Version,
    inode: u64,
    has_other_names: bool,
}

impl Stamp {
    /// Of a whiteout, and of a socket, which no layer can hold.
    const ABSENT: Self =
        Self { version: Version { changed_ns: 0, size: 0, mode: 0 }, inode: 0, has_other_names: false };

    fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.version.mode) == FileType::Directory
    }
}

/// Sorted by name.
type Listing = Vec<(OsString, Stamp)>;

struct Folder {
    /// Whether the listing is all that the overlay shows here.
    is_whole: bool,
    entries: Listing,
}

/// The writable layer at one moment. The default is an empty one.
#[derive(Default)]
pub(crate) struct Manifest {
    folders: HashMap<PathBuf, Folder>,
    indexed: HashSet<Version>,
    /// The latest change time among what is new in it.
    pub(crate) newest_ns: i64,
}

/// What a folder inherits from the one above it.
#[derive(Clone, Copy)]
struct Above {
    is_whole: bool,
    /// A renamed lower folder keeps its contents below, under the old name, so they are read through the overlay.
    is_renamed: bool,
    /// Whether the earlier manifest's listings here still describe what lies below the new layer.
    is_known: bool,
}

impl Manifest {
    /// The layer as it is now, and the changes that lead there from this manifest.
    pub(crate) fn compare(&self, overlay: &Overlay) -> Result<(Self, Changes)> {
        let (mut now, mut changes, mut links) = (Self::default(), BTreeMap::new(), Links::default());
        let mut pending = vec![(PathBuf::new(), Above { is_whole: false, is_renamed: false, is_known: true })];
        while let Some((path, above)) = pending.pop() {
            let (entries, is_marked, is_renamed) =
                read_folder(overlay, &path, above).step(format_args!("list /{:.200}", path.to_string_lossy()))?;
            let is_whole = above.is_whole || is_marked;
            let earlier = self.folders.get(&path).filter(|_| above.is_known);
            let comparable = earlier.filter(|earlier| earlier.is_whole == is_whole);
            if comparable.is_none() && (is_marked || earlier.is_some()) {
                changes.insert(path.clone(), Change::Replaced);
            }

            let mut before = comparable.map_or(&[][..], |folder| &folder.entries).iter().peekable();
            for (name, stamp) in &entries {
                while let Some((gone, _)) = before.next_if(|(old, _)| old < name) {
                    changes.insert(path.join(gone), Change::Deleted);
                }
                let is_new = before.next_if(|(old, _)| old == name).is_none_or(|(_, old)| old != stamp);
                if is_new {
                    changes.insert(
                        path.join(name),
                        if *stamp == Stamp::ABSENT { Change::Deleted } else { Change::Written },
                    );
                    now.newest_ns = now.newest_ns.max(stamp.version.changed_ns);
                }
                if stamp.is_folder() {
                    pending.push((path.join(name), Above { is_whole, is_renamed, is_known: comparable.is_some() }));
                } else if stamp.has_other_names {
                    links.note(path.join(name), stamp.version, is_new, is_renamed);
                }
            }
            changes.extend(before.map(|(gone, _)| (path.join(gone), Change::Deleted)));
            now.folders.insert(path, Folder { is_whole, entries });
        }

        now.indexed = links.note_index(overlay, &self.indexed).step("list the overlay's index")?;
        for path in links.other_names(overlay).step("find the other names of a changed file")? {
            changes.entry(path).or_insert(Change::Written);
        }
        let above: HashSet<_> = changes.keys().flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in above.into_iter().map(Path::to_owned).collect::<Vec<_>>() {
            changes.entry(folder).or_insert(Change::Written);
        }
        changes.remove(Path::new(""));
        Ok((now, Changes(changes)))
    }

    /// Makes the next comparison take this file for changed.
    pub(crate) fn distrust(&mut self, path: &Path) {
        let folder = path.parent().and_then(|parent| self.folders.get_mut(parent));
        let entry =
            folder.and_then(|folder| folder.entries.iter_mut().find(|(name, _)| Some(&**name) == path.file_name()));
        if let Some((_, stamp)) = entry {
            stamp.inode = u64::MAX;
        }
    }
}

/// Also says whether the folder itself is marked as hiding lower layers, and whether it was read through the overlay.
fn read_folder(overlay: &Overlay, path: &Path, above: Above) -> io::Result<(Listing, bool, bool)> {
    let through_overlay = || list(&beneath(&overlay.merged, path, OFlags::DIRECTORY)?);
    if above.is_renamed {
        return Ok((through_overlay()?, false, true));
    }
    let folder = beneath(&overlay.upper, path, OFlags::DIRECTORY)?;
    if overlay.mark(&folder, "redirect")?.is_some() {
        return Ok((through_overlay()?, true, true));
    }
    Ok((list(&folder)?, overlay.mark(&folder, "opaque")?.is_some_and(|value| value == b"y"), false))
}

impl Overlay {
    fn mark(&self, file: &OwnedFd, name: &str) -> io::Result<Option<Vec<u8>>> {
        if self.ownership == Ownership::Plain {
            return Ok(None);
        }
        let mut value = [0; 4096];
        match fs::fgetxattr(file, self.ownership.overlay_xattr(name), &mut value[..]) {
            Err(Errno::NODATA) => Ok(None),
            length => Ok(Some(value[..length?].to_vec())),
        }
    }
}

fn list(folder: &OwnedFd) -> io::Result<Listing> {
    let (mut buffer, mut listing) = ([MaybeUninit::uninit(); 32 << 10], Vec::new());
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let status = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let stamp = match FileType::from_raw_mode(status.st_mode) {
            FileType::CharacterDevice | FileType::BlockDevice | FileType::Socket => Stamp::ABSENT,
            kind => {
                let changed_ns =
                    status.st_ctime.saturating_mul(1_000_000_000).saturating_add(status.st_ctime_nsec as i64);
                let version = Version { changed_ns, size: status.st_size as u64, mode: status.st_mode };
                Stamp {
                    version,
                    inode: status.st_ino,
                    has_other_names: kind != FileType::Directory && status.st_nlink > 1,
                }
            }
        };
        listing.push((OsString::from_vec(name.to_bytes().to_vec()), stamp));
    }
    listing.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    Ok(listing)
}

/// A hard link holds only within one layer, so a file that goes into a layer goes with all its names.
#[derive(Default)]
struct Links {
    seen: Vec<(PathBuf, Version)>,
    changed: HashSet<Version>,
    /// Files that may have names which only a lower layer lists.
    scattered: HashSet<Version>,
}

impl Links {
    fn note(&mut self, path: PathBuf, version: Version, is_new: bool, may_be_lower: bool) {
        self.changed.extend(is_new.then_some(version));
        self.scattered.extend(may_be_lower.then_some(version));
        self.seen.push((path, version));
    }

    /// A write to a lower file under one name shows under the others too, though the writable layer lacks those.
    fn note_index(&mut self, overlay: &Overlay, earlier: &HashSet<Version>) -> io::Result<HashSet<Version>> {
        let Some(index) = &overlay.index else { return Ok(HashSet::new()) };
        let mut versions = HashSet::new();
        for (name, Stamp { version, .. }) in list(&beneath(index, Path::new(""), OFlags::DIRECTORY)?)? {
            if FileType::from_raw_mode(version.mode) == FileType::RegularFile {
                // The file's names are then its links in the writable layer, less the index's own.
                let is_gathered = overlay
                    .mark(&beneath(index, name.as_ref(), OFlags::NONBLOCK)?, "nlink")?
                    .is_some_and(|count| count == b"U-1");
                self.scattered.extend((!is_gathered).then_some(version));
                self.changed.extend((!earlier.contains(&version)).then_some(version));
                versions.insert(version);
            }
        }
        Ok(versions)
    }

    /// A file that only happens to look the same is stored once more, which does no harm.
    fn other_names(self, overlay: &Overlay) -> io::Result<Vec<PathBuf>> {
        if self.changed.is_disjoint(&self.scattered) {
            let changed = self.seen.into_iter().filter(|(_, version)| self.changed.contains(version));
            return Ok(changed.map(|(path, _)| path).collect());
        }
        let (mut names, mut pending) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = pending.pop() {
            for (name, stamp) in list(&beneath(&overlay.merged, &folder, OFlags::DIRECTORY)?)? {
                if stamp.is_folder() {
                    pending.push(folder.join(name));
                } else if self.changed.contains(&stamp.version) {
                    names.push(folder.join(name));
                }
            }
        }
        Ok(names)
    }
}
