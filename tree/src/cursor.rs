//! A position in a tree, held with one descriptor.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// What a cursor needs to do in the folders that it enters.
#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
}

/// If a folder's mode denies this user the access, the cursor grants it on entering and takes it
/// back on leaving.
pub struct Cursor {
    folder: OwnedFd,
    access: Access,
    path: PathBuf,
    /// The root comes first, and the current folder last.
    levels: Vec<Level>,
}

struct Level {
    id: (u64, u64),
    /// The mode to put back.
    locked_mode: Option<Mode>,
}

fn id(status: &Stat) -> (u64, u64) {
    (status.st_dev, status.st_ino)
}

/// A path to an open file, for calls that take no descriptor.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens the folder behind a handle, which may be an `O_PATH` one.
fn open(handle: BorrowedFd, access: Access) -> io::Result<(OwnedFd, Level)> {
    let (status, read) = (fs::fstat(handle)?, fs::Access::READ_OK | fs::Access::EXEC_OK);
    let (bits, needed) = match access {
        Access::Read => (Mode::RUSR | Mode::XUSR, read),
        Access::Write => (Mode::RWXU, read | fs::Access::WRITE_OK),
    };
    let mode = Mode::from_raw_mode(status.st_mode);
    let is_locked =
        !mode.contains(bits) && fs::accessat(handle, ".", needed, AtFlags::EACCESS).is_err();
    if is_locked {
        fs::chmod(path_of(&handle), mode | bits)?;
    }
    let level = Level { id: id(&status), locked_mode: is_locked.then_some(mode) };
    Ok((fs::openat(handle, ".", FOLDER, Mode::empty())?, level))
}

impl Cursor {
    pub fn new(root: impl AsFd, access: Access) -> io::Result<Self> {
        let (folder, level) = open(root.as_fd(), access)?;
        Ok(Self { folder, access, path: PathBuf::new(), levels: vec![level] })
    }

    pub fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    /// Relative to the root. It may be too long for a system call.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Zero at the root.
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
        let handle = fs::openat(&self.folder, name, FOLDER | OFlags::PATH, Mode::empty())?;
        let (folder, level) = open(handle.as_fd(), self.access)?;
        self.folder = folder;
        self.levels.push(level);
        self.path.push(name);
        Ok(())
    }

    /// Moves to the parent. It fails at the root, and if the folder has been moved, so it never
    /// leads out of the tree.
    pub fn leave(&mut self) -> io::Result<()> {
        let [.., above, here] = &self.levels[..] else {
            return Err(io::Error::other("the root has no parent"));
        };
        let parent = fs::openat(&self.folder, "..", FOLDER, Mode::empty())?;
        if id(&fs::fstat(&parent)?) != above.id {
            return Err(io::Error::other("a folder was moved while it was being read"));
        }
        if let Some(mode) = here.locked_mode {
            fs::fchmod(&self.folder, mode)?;
        }
        self.folder = parent;
        self.levels.pop();
        self.path.pop();
        Ok(())
    }

    /// Names an entry of the current folder in an error. Only the start of a long path is shown.
    pub fn error_at(&self, name: &OsStr, error: io::Error) -> io::Error {
        let path = self.path.join(name);
        let path = path.to_string_lossy();
        let more = if path.chars().nth(200).is_some() { "..." } else { "" };
        io::Error::new(error.kind(), format!("{:?}: {error}", format!("{path:.200}{more}")))
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        let Some(first) = self.levels.iter().position(|level| level.locked_mode.is_some()) else {
            return;
        };
        while self.depth() > first && self.leave().is_ok() {}
        if let Some(Level { locked_mode: Some(mode), .. }) = self.levels.last() {
            let _ = fs::fchmod(&self.folder, *mode);
        }
    }
}
