//! The folders of sessions that run on the host.
//!
//! `<base>/_sessions/<id>` holds `workspace`, `config` and `run`, and goes when the session leaves.
//! A runner with one slot has its checkouts at `<base>/<owner>/<name>` instead, and keeps them for
//! the next session.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_protocol::lease::{Checkpoint, Plan};
use berth_protocol::session::StepStatus;
use berth_sandbox::{HostSession, Root};

use crate::error::{Result, RunnerError};
use crate::machine::{Body, Machine};
use crate::session::Session;
use crate::steps::Steps;
use crate::{Processes, checkout};

/// Where these are in a layer, and so in a sandbox.
pub(crate) const WORKSPACE: &str = "workspace";
pub(crate) const CONFIG: &str = "root/.claude";

const SESSIONS: &str = "_sessions";

/// A runner's own folder, which it has locked.
pub struct BaseDir {
    path: String,
    _lock: File,
}

impl BaseDir {
    /// Removes what the sessions of an earlier runner have left.
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            RunnerError(format!(
                "cannot create or write to base directory {}: {cause}. Name another with --base-dir",
                path.display()
            ))
        };
        let sessions = path.join(SESSIONS);
        let prepare = || {
            fs::create_dir_all(&sessions).and_then(|()| tempfile::tempfile_in(&sessions))?;
            std::io::Result::Ok((File::open(&sessions)?, path.canonicalize()?))
        };
        let (lock, whole) = prepare().map_err(|error| unusable(&error))?;
        lock.try_lock().map_err(|_| unusable(&"another runner is using it"))?;
        // Hooks get lists of paths with colons between them.
        let path = whole.to_str().filter(|path| !path.contains([':', '\n'])).map(str::to_owned);
        let path =
            path.ok_or_else(|| unusable(&"its path must be UTF-8 with no colon or line break"))?;
        for entry in fs::read_dir(&sessions)?.collect::<std::io::Result<Vec<_>>>()? {
            if let Err(error) = HostSession::remove_tree(&entry.path()) {
                // Its session may come back, and then needs the name.
                let aside = sessions.join(format!("leftover-{}", uuid::Uuid::new_v4()));
                let kept = fs::rename(entry.path(), &aside).map_or(entry.path(), |()| aside);
                tracing::warn!("{error}. Remove {} as root", kept.display());
            }
        }
        Ok(Self { path, _lock: lock })
    }
}

pub(crate) struct Workspace {
    folder: String,
    pub(crate) directories: Vec<String>,
}

impl Workspace {
    async fn create(session: &Session<'_>, own: &Processes) -> Result<Self> {
        let (base, plan) = (own.base.path.trim_end_matches('/'), session.plan);
        let folder = format!("{base}/{SESSIONS}/{}", session.tenure.lease.session_id);
        // The session's last stay on this runner may still be ending.
        for tries in 0.. {
            match DirBuilder::new().mode(0o700).create(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && tries < 3000 => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                Err(error) => return Err(RunnerError(format!("cannot create {folder}: {error}"))),
                Ok(()) => break,
            }
        }
        let is_reserved = |directory: &String| directory.starts_with(&format!("/{WORKSPACE}/_"));
        let keeps_clones = session.runner.config.capacity == 1
            && own.checkout_hook.is_none()
            && plan.upload.is_none()
            && !plan.directories().iter().any(is_reserved);
        let root = if keeps_clones { base.to_owned() } else { format!("{folder}/{WORKSPACE}") };
        let place = |directory: String| directory.replacen(&format!("/{WORKSPACE}"), &root, 1);
        Ok(Self { directories: plan.directories().into_iter().map(place).collect(), folder })
    }

    pub(crate) fn part(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    pub(crate) fn roots(&self, plan: &Plan) -> Vec<Root> {
        let kept = self
            .directories
            .iter()
            .cloned()
            .zip(plan.directories())
            .filter(|(path, _)| !path.starts_with(&self.folder));
        let own = [(self.part(WORKSPACE), WORKSPACE.into()), (self.part("config"), CONFIG.into())];
        kept.chain(own)
            .map(|(path, name)| Root {
                path: path.into(),
                stored_as: name.trim_start_matches('/').into(),
            })
            .collect()
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        remove_tree(self.folder.clone()).await
    }
}

pub(crate) async fn remove_tree(path: String) -> Result<()> {
    let removing = tokio::task::spawn_blocking(move || HostSession::remove_tree(path.as_ref()));
    Ok(removing.await.map_err(std::io::Error::other)??)
}

/// Returns the session's machine, with the agent step begun.
pub(crate) async fn provision<'a>(
    session: &Session<'a>,
    own: &Processes,
    checkpoint: Option<Checkpoint>,
    agent_program: Option<PathBuf>,
    steps: &mut Steps<'_>,
) -> Result<&'a Machine> {
    steps.end(StepStatus::Skipped).await;
    let workspace = Workspace::create(session, own).await?;
    let workspace = session.workspace.get_or_init(|| workspace);
    [WORKSPACE, "config", "run"]
        .iter()
        .try_for_each(|name| fs::create_dir(workspace.part(name)))?;
    let (is_resuming, policy) = (checkpoint.is_some(), session.tenure.fetch_policy().await?);
    let blank = || Checkpoint { image: Default::default(), snapshot: None, layers: Vec::new() };
    let mut machine =
        Machine::host(session, own, workspace, checkpoint.unwrap_or_else(blank), agent_program)?;
    if let (Body::Hosted(host), true) = (&machine.body, is_resuming) {
        let layers = machine.origin.layers.clone();
        let file = tempfile::tempfile_in(&machine.places.scratch)?.into();
        host.restore(
            layers.clone(),
            session.download(layers.iter().map(|layer| layer.digest).collect(), file).await?,
        )
        .await?;
    }
    machine.add_identity(session, policy.model.as_ref()).await?;
    let machine = session.machine.get_or_init(|| machine);
    let status = match is_resuming {
        _ if workspace.directories.is_empty() => StepStatus::Skipped,
        true => StepStatus::Cached,
        false => {
            checkout::on_host(session, own, machine, steps).await.map(|()| StepStatus::Done)?
        }
    };
    steps.end(status).await;
    steps.end(StepStatus::Skipped).await;
    Ok(machine)
}
