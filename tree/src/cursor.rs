//! A position in a folder tree that needs only one open descriptor, at any depth.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};

/// The client-only build has this crate too, and runs on systems that have no `O_PATH`.
#[cfg(not(target_os = "linux"))]
pub(crate) const O_PATH: OFlags = OFlags::empty();
#[cfg(target_os = "linux")]
pub(crate) const O_PATH: OFlags = OFlags::PATH;

const DIR_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The permissions that a cursor needs in the folders that it enters.
#[derive(Clone, Copy)]
pub enum Access {
    /// List and enter them.
    Read,
    /// Also create and remove their entries.
    Write,
}

/// A position in a folder tree.
///
/// If a folder's mode denies this user the access, the cursor changes the mode when it enters, and
/// restores the mode when it leaves.
pub struct Cursor {
    dir: OwnedFd,
    access: Access,
    path: PathBuf,
    /// The root comes first, and the current folder last.
    levels: Vec<Level>,
}

struct Level {
    /// The folder's device and inode numbers.
    file_id: (fs::Dev, u64),
    /// The mode to restore, if the cursor changed it.
    original_mode: Option<Mode>,
}

fn file_id(stat: &Stat) -> (fs::Dev, u64) {
    (stat.st_dev, stat.st_ino)
}

/// A path to an open file, for calls that take no descriptor.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens the folder behind a handle, which may be an `O_PATH` one.
fn open_dir(handle: BorrowedFd, access: Access) -> io::Result<(OwnedFd, Level)> {
    let stat = fs::fstat(handle)?;
    let read = fs::Access::READ_OK | fs::Access::EXEC_OK;
    let (bits, needed) = match access {
        Access::Read => (Mode::RUSR | Mode::XUSR, read),
        Access::Write => (Mode::RWXU, read | fs::Access::WRITE_OK),
    };
    let mode = Mode::from_raw_mode(stat.st_mode);
    let is_denied =
        !mode.contains(bits) && fs::accessat(handle, ".", needed, AtFlags::EACCESS).is_err();
    if is_denied {
        fs::chmod(path_of(&handle), mode | bits)?;
    }
    let level = Level { file_id: file_id(&stat), original_mode: is_denied.then_some(mode) };
    Ok((fs::openat(handle, ".", DIR_FLAGS, Mode::empty())?, level))
}

impl Cursor {
    /// Opens a cursor at `root`.
    pub fn new(root: impl AsFd, access: Access) -> io::Result<Self> {
        let (dir, level) = open_dir(root.as_fd(), access)?;
        Ok(Self { dir, access, path: PathBuf::new(), levels: vec![level] })
    }

    /// The folder that the cursor is in.
    pub fn dir(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }

    /// The current folder's path, relative to the root. The path may be too long for a system call.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many folders the cursor is below the root.
    pub fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    /// Moves into a subfolder. A link is refused with `NotADirectory`.
    pub fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        if matches!(name.as_encoded_bytes(), b"." | b"..")
            || name.as_encoded_bytes().contains(&b'/')
        {
            return Err(io::Error::other(format!("{name:?} is not the name of a subfolder")));
        }
        let handle = fs::openat(&self.dir, name, DIR_FLAGS | O_PATH, Mode::empty())?;
        let (dir, level) = open_dir(handle.as_fd(), self.access)?;
        self.dir = dir;
        self.levels.push(level);
        self.path.push(name);
        Ok(())
    }

    /// Moves to the parent. Fails at the root, and if the current folder was moved, so the cursor
    /// never leaves the tree.
    pub fn leave(&mut self) -> io::Result<()> {
        let [.., parent_level, level] = &self.levels[..] else {
            return Err(io::Error::other("the root has no parent"));
        };
        let parent = fs::openat(&self.dir, "..", DIR_FLAGS, Mode::empty())?;
        if file_id(&fs::fstat(&parent)?) != parent_level.file_id {
            return Err(io::Error::other("a folder was moved while it was being read"));
        }
        if let Some(mode) = level.original_mode {
            fs::fchmod(&self.dir, mode)?;
        }
        self.dir = parent;
        self.levels.pop();
        self.path.pop();
        Ok(())
    }

    /// Adds the path of the current folder's entry `name` to an error. A long path is cut short.
    pub fn error_at(&self, name: &OsStr, error: io::Error) -> io::Error {
        let path = self.path.join(name);
        let path = path.to_string_lossy();
        let more = if path.chars().nth(200).is_some() { "..." } else { "" };
        io::Error::new(error.kind(), format!("{:?}: {error}", format!("{path:.200}{more}")))
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        let Some(first) = self.levels.iter().position(|level| level.original_mode.is_some()) else {
            return;
        };
        while self.depth() > first && self.leave().is_ok() {}
        if let Some(Level { original_mode: Some(mode), .. }) = self.levels.last() {
            let _ = fs::fchmod(&self.dir, *mode);
        }
    }
}
