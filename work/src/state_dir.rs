//! Reads and writes berth's own files in a checkout's git folder.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use berth_tree::TempTree;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;

/// The folder `.git/berth`. Snapshots and checkpoints contain it, so its formats may only gain
/// fields.
pub(crate) struct StateDir(pub(crate) PathBuf);

impl StateDir {
    /// Reads a JSON file. A missing file gives the default value.
    pub(crate) fn read<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        match fs::read(self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
            content => Ok(serde_json::from_slice(&content?)?),
        }
    }

    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write_bytes(name, &serde_json::to_vec(value)?)
    }

    pub(crate) fn write_bytes(&self, name: &str, content: &[u8]) -> Result<()> {
        replace_file(&self.0.join(name), content)
    }

    /// A folder that is removed when it is dropped.
    pub(crate) fn temp_dir(&self) -> Result<TempTree> {
        fs::create_dir_all(&self.0)?;
        Ok(TempTree::new_in(&self.0)?)
    }
}

/// Replaces a file atomically.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    file.persist(path).map(drop).map_err(|error| error.error.into())
}
