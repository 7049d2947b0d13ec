//! Where a copy goes: the rules of `docker cp` for a target that is a folder, a file or missing.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use berth_protocol::tunnel::Layout;
use berth_protocol::{ErrorCode, Failure};

use crate::{Result, file_failure, quote};

/// Who made an archive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    User,
    /// Its files lose their setuid and setgid bits.
    Sandbox,
}

/// Where to copy to. Nothing is written outside it, whatever the archive says.
pub struct Target {
    pub path: PathBuf,
    pub layout: Layout,
    pub origin: Origin,
}

/// The existing folder that gets the copy, and the copy's name in it. A folder's contents that go
/// straight into it have no name.
pub(crate) struct Placement {
    pub(crate) folder: PathBuf,
    pub(crate) name: Option<OsString>,
}

impl Target {
    /// `is_folder` says what the source turned out to be.
    pub(crate) fn place(&self, is_folder: bool) -> Result<Placement> {
        let path = &self.path;
        let refuse =
            |code, why| Failure::new(code, format!("cannot copy to {}: {why}", quote(path)));
        let no_folder =
            || refuse(ErrorCode::FileNotFound, "there is no such folder. Create it first");
        // An earlier copy may have made this link, to send the next one somewhere else.
        let is_own_link = fs::symlink_metadata(path).is_ok_and(|link| {
            link.is_symlink() && link.uid() == rustix::process::geteuid().as_raw()
        });
        if is_own_link && self.origin == Origin::Sandbox {
            let why = "it is a link. Name what it points to, or for a folder add a / at the end";
            return Err(refuse(ErrorCode::CopyFailed, why));
        }
        let beside = |path: &Path| {
            let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
            let folder = parent.unwrap_or(Path::new(".")).to_owned();
            let name = path.file_name().filter(|_| folder.is_dir()).ok_or_else(no_folder)?;
            Ok(Placement { folder, name: Some(name.into()) })
        };
        let bytes = path.as_os_str().as_bytes();
        let names_folder = bytes.ends_with(b"/") || bytes.ends_with(b"/.");
        match fs::metadata(path) {
            Ok(existing) if existing.is_dir() => {
                let name = match &self.layout {
                    Layout::Named(name) => Some(name.0.clone().into()),
                    Layout::Contents | Layout::Archive => None,
                };
                Ok(Placement { folder: path.clone(), name })
            }
            Ok(_) if is_folder => {
                Err(refuse(ErrorCode::CopyFailed, "it is a file, and the source is a folder"))
            }
            Ok(existing) if existing.is_file() => beside(
                &fs::canonicalize(path).map_err(|error| file_failure("copy to", path, &error))?,
            ),
            Ok(_) => Err(refuse(ErrorCode::CopyFailed, "it is a device, socket or named pipe")),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(file_failure("copy to", path, &error))
            }
            Err(_) if self.layout == Layout::Archive || (names_folder && !is_folder) => {
                Err(no_folder())
            }
            Err(_) => beside(path),
        }
    }
}
