//! The directories of sessions that run on the host.
//!
//! `<base>/_sessions/<id>` has `workspace`, `config` and `run`, and is removed when the session
//! leaves. A runner with one slot has its checkouts at `<base>/<owner>/<name>` instead, and keeps
//! them for the next session.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use berth_protocol::lease::Plan;
use berth_sandbox::{HostSession, Root};

use super::Processes;
use crate::error::{Result, RunnerError};
use crate::machine::{CONFIG_DIR, WORKSPACE_DIR};
use crate::session::Session;

const SESSIONS_DIR: &str = "_sessions";

/// How long a session waits for its own previous run on this runner to be cleaned up.
const MAX_RESERVE_ATTEMPTS: u32 = 3000;
const RESERVE_DELAY: Duration = Duration::from_millis(100);

/// The runner's `--base-dir`, which it has locked.
pub struct BaseDir {
    path: String,
    _lock: File,
}

impl BaseDir {
    /// Locks the directory, and removes what an earlier runner's sessions left in it.
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            RunnerError::new(format!(
                "cannot create or write to base directory {}: {cause}. Choose another with \
                 --base-dir",
                path.display()
            ))
        };
        let sessions = path.join(SESSIONS_DIR);
        let prepare = || {
            fs::create_dir_all(&sessions).and_then(|()| tempfile::tempfile_in(&sessions))?;
            std::io::Result::Ok((File::open(&sessions)?, path.canonicalize()?))
        };
        let (lock, absolute) = prepare().map_err(|error| unusable(&error))?;
        lock.try_lock().map_err(|_| unusable(&"another runner is using it"))?;
        // Hooks get lists of paths with colons between them.
        let path = absolute.to_str().filter(|path| !path.contains([':', '\n'])).map(str::to_owned);
        let path =
            path.ok_or_else(|| unusable(&"its path must be UTF-8 with no colon or line break"))?;
        for entry in fs::read_dir(&sessions)?.collect::<std::io::Result<Vec<_>>>()? {
            if let Err(error) = HostSession::remove_tree(&entry.path()) {
                // The session may come back, and then needs the name.
                let renamed = sessions.join(format!("leftover-{}", uuid::Uuid::new_v4()));
                let left = fs::rename(entry.path(), &renamed).map_or(entry.path(), |()| renamed);
                tracing::warn!("{error}. Remove {} as root", left.display());
            }
        }
        Ok(Self { path, _lock: lock })
    }
}

/// One session's directory, and where its checkouts are.
pub(super) struct Workspace {
    root: String,
    pub(super) directories: Vec<String>,
}

impl Workspace {
    /// Creates the session's directory, empty.
    pub(super) async fn reserve(session: &Session<'_>, config: &Processes) -> Result<Self> {
        let plan = session.plan;
        let base = config.base.path.trim_end_matches('/');
        let root = format!("{base}/{SESSIONS_DIR}/{}", session.id());
        for attempt in 0.. {
            match DirBuilder::new().mode(0o700).create(&root) {
                Ok(()) => break,
                Err(error)
                    if error.kind() == ErrorKind::AlreadyExists
                        && attempt < MAX_RESERVE_ATTEMPTS =>
                {
                    tokio::time::sleep(RESERVE_DELAY).await
                }
                Err(error) => {
                    return Err(RunnerError::new(format!("cannot create {root}: {error}")));
                }
            }
        }
        let prefix = format!("/{WORKSPACE_DIR}");
        let is_reserved = |directory: &String| directory.starts_with(&format!("{prefix}/_"));
        let keeps_clones = session.runner.config.capacity == 1
            && config.checkout_hook.is_none()
            && plan.upload.is_none()
            && !plan.directories().iter().any(is_reserved);
        let parent = if keeps_clones { base.to_owned() } else { format!("{root}{prefix}") };
        let on_host = |directory: String| directory.replacen(&prefix, &parent, 1);
        Ok(Self { directories: plan.directories().into_iter().map(on_host).collect(), root })
    }

    pub(super) fn create_parts(&self) -> Result<()> {
        Ok([self.files(), self.agent_config(), self.scratch()]
            .iter()
            .try_for_each(fs::create_dir)?)
    }

    pub(super) fn files(&self) -> String {
        format!("{}/{WORKSPACE_DIR}", self.root)
    }

    pub(super) fn agent_config(&self) -> String {
        format!("{}/config", self.root)
    }

    pub(super) fn scratch(&self) -> String {
        format!("{}/run", self.root)
    }

    /// The directories that a checkpoint stores, each under the path that it has in a sandbox.
    pub(super) fn roots(&self, plan: &Plan) -> Vec<Root> {
        let checkouts = self.directories.iter().cloned().zip(plan.directories());
        let kept_clones = checkouts.filter(|(path, _)| !path.starts_with(&self.root));
        kept_clones
            .chain([(self.files(), WORKSPACE_DIR.into()), (self.agent_config(), CONFIG_DIR.into())])
            .map(|(path, name)| Root {
                path: path.into(),
                stored_as: name.trim_start_matches('/').into(),
            })
            .collect()
    }

    pub(super) async fn remove(&self) -> Result<()> {
        remove_tree(self.root.clone()).await
    }
}

pub(super) async fn remove_tree(path: String) -> Result<()> {
    let removing = tokio::task::spawn_blocking(move || HostSession::remove_tree(path.as_ref()));
    Ok(removing.await.map_err(std::io::Error::other)??)
}
