//! The data folder (`--data-dir`), and the locks that show whether its server is running.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_protocol::Secret;
use serde::{Deserialize, Serialize};

/// Locked for the whole life of the server.
const SERVER_LOCK: &str = "server.lock";

/// Contains the server's pid, and is locked while the server accepts requests.
const READY_LOCK: &str = "server.pid";

const CLIENT_FILE: &str = "client.json";
const LOGIN_FILE: &str = "login.json";

/// The path of a data folder, which may not exist yet.
pub(crate) struct DataDir(pub(crate) PathBuf);

/// A server's URL and a token for it, as stored in `client.json` or `login.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClientFile {
    pub(crate) url: String,
    pub(crate) token: Secret,
}

impl DataDir {
    /// Uses `named`, or else `berth` in the XDG data folder.
    pub(crate) fn locate(named: Option<PathBuf>) -> Result<Self> {
        let xdg = || {
            std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute())
        };
        let default = || {
            Some(xdg().or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("berth"))
        };
        let path = named.or_else(default).ok_or_else(|| {
            failure!(
                InvalidArguments,
                "cannot find a data folder, because HOME is not set. Give one with --data-dir"
            )
        })?;
        Ok(Self(std::path::absolute(path)?))
    }

    pub(crate) fn create(&self) -> Result<()> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        created.with_context(|| {
            failure!(LocalError, "cannot create the data folder {}", self.0.display())
        })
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

    /// What this folder's own server stored when it last started.
    pub(crate) fn client_file(&self) -> Option<ClientFile> {
        self.read_client(CLIENT_FILE)
    }

    /// What `berth login` has stored.
    pub(crate) fn login(&self) -> Option<ClientFile> {
        self.read_client(LOGIN_FILE)
    }

    /// Stores the login, or with `None` removes it.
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

    /// Reads the random secret in the file `name`, and creates that file on first use.
    pub(crate) fn read_or_create_secret(&self, name: &str) -> Result<Secret> {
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

    /// Takes the server's lock. `None` means that another server has it.
    pub(crate) fn lock_for_server(&self) -> Result<Option<File>> {
        self.lock(SERVER_LOCK)
    }

    /// Writes the file that clients connect with. The server counts as ready until the returned
    /// lock is dropped.
    pub(crate) fn announce(&self, client: &ClientFile) -> Result<File> {
        self.write_private(CLIENT_FILE, &serde_json::to_string_pretty(client)?)?;
        fs::write(self.0.join(READY_LOCK), std::process::id().to_string())?;
        self.lock(READY_LOCK)?
            .with_context(|| failure!(ServerRunning, "{READY_LOCK} is locked by another process"))
    }

    /// Whether a server is running, even if it is still starting or stopping.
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

    /// Retries briefly, because a client takes the lock for an instant to test it.
    fn lock(&self, name: &str) -> Result<Option<File>> {
        let path = self.0.join(name);
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .with_context(|| failure!(LocalError, "cannot open {}", path.display()))?;
        for _ in 0..50 {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                locked => return Ok(locked.map(|()| Some(file))?),
            }
        }
        Ok(None)
    }
}
