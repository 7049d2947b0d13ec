//! The data folder, and the locks that say whether its server is running.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_protocol::Secret;
use serde::{Deserialize, Serialize};

/// Locked for the whole life of the server.
const SERVER_LOCK: &str = "server.lock";

/// Holds the server's pid, and is locked while it accepts requests.
const READY_LOCK: &str = "server.pid";

const CLIENT_FILE: &str = "client.json";
const LOGIN_FILE: &str = "login.json";

pub(crate) struct DataFolder(pub(crate) PathBuf);

#[derive(Serialize, Deserialize)]
pub(crate) struct ClientFile {
    pub(crate) url: String,
    pub(crate) token: Secret,
}

impl DataFolder {
    pub(crate) fn locate(named: Option<PathBuf>) -> Result<Self> {
        let xdg = || {
            std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute())
        };
        let default = || {
            Some(xdg().or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("berth"))
        };
        let path = named
            .or_else(default)
            .ok_or(anyhow!("there is no home folder. Name a data folder with --data-dir"))?;
        Ok(Self(std::path::absolute(path)?))
    }

    pub(crate) fn create(&self) -> Result<()> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        created.with_context(|| format!("cannot create the data folder {}", self.0.display()))
    }

    /// The control plane's database, blobs and sealing key.
    pub(crate) fn control(&self) -> PathBuf {
        self.0.join("control")
    }

    /// The runner's unpacked layers and live sandboxes.
    pub(crate) fn sandboxes(&self) -> PathBuf {
        self.0.join("sandboxes")
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.0.join("berth.log")
    }

    pub(crate) fn client_file(&self) -> Option<ClientFile> {
        self.read_client(CLIENT_FILE)
    }

    /// What `berth login` has stored.
    pub(crate) fn login(&self) -> Option<ClientFile> {
        self.read_client(LOGIN_FILE)
    }

    pub(crate) fn set_login(&self, login: Option<&ClientFile>) -> Result<()> {
        match login {
            Some(login) => self.create().and_then(|()| {
                self.write_private(LOGIN_FILE, &serde_json::to_string_pretty(login)?)
            }),
            None => Ok(fs::remove_file(self.0.join(LOGIN_FILE))?),
        }
    }

    fn read_client(&self, name: &str) -> Option<ClientFile> {
        serde_json::from_str(&berth_protocol::clean_text(
            &fs::read_to_string(self.0.join(name)).ok()?,
        ))
        .ok()
    }

    /// A random value that is made on first use, and kept in a file of this name.
    pub(crate) fn lasting_secret(&self, name: &str) -> Result<Secret> {
        if !self.0.join(name).exists() {
            self.write_private(name, &crate::browser::random_text())?;
        }
        crate::input::read_secret(&self.0.join(name))
    }

    fn write_private(&self, name: &str, line: &str) -> Result<()> {
        // A temporary file is created with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        writeln!(file, "{line}")?;
        file.as_file().sync_all()?;
        Ok(file.persist(self.0.join(name)).map(drop)?)
    }

    /// `None` if another server has the folder.
    pub(crate) fn lock_for_server(&self) -> Result<Option<File>> {
        self.lock(SERVER_LOCK)
    }

    /// Tells clients where the server is. That holds until the returned lock is dropped.
    pub(crate) fn announce(&self, client: &ClientFile) -> Result<File> {
        self.write_private(CLIENT_FILE, &serde_json::to_string_pretty(client)?)?;
        fs::write(self.0.join(READY_LOCK), std::process::id().to_string())?;
        self.lock(READY_LOCK)?.ok_or(anyhow!("{READY_LOCK} is locked by another process"))
    }

    pub(crate) fn has_server(&self) -> bool {
        self.is_locked(SERVER_LOCK)
    }

    /// The pid of the server, while it accepts requests.
    pub(crate) fn ready_server(&self) -> Option<i32> {
        self.is_locked(READY_LOCK)
            .then(|| fs::read_to_string(self.0.join(READY_LOCK)).ok()?.parse().ok())?
    }

    fn is_locked(&self, name: &str) -> bool {
        File::open(self.0.join(name))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Tries a few times, because a client holds the lock for the instant in which it tests it.
    fn lock(&self, name: &str) -> Result<Option<File>> {
        let path = self.0.join(name);
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        for _ in 0..50 {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                locked => return Ok(locked.map(|()| Some(file))?),
            }
        }
        Ok(None)
    }
}
