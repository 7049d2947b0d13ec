//! The isolation `process`: a session's commands run on the host, as descendants of a guest that
//! kills them all when the session ends.

pub(crate) mod launcher;

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use berth_protocol::image::Layer;
use rustix::process::Pid;

use crate::cancel;
use crate::checkpoint::{CheckpointCounter, Part, PendingCheckpoint};
use crate::error::{Result, Step};
use crate::guest::Guest;
use crate::layer::{self, Manifest, Overlay, Ownership, PackedLayer};
use crate::pause::Paused;
use crate::program::helper_command;

/// The argument that runs this program as a guest on the host.
pub(crate) const ARGUMENT: &str = "__host";

/// A folder that checkpoints cover.
pub struct Root {
    /// The folder's path on this host.
    pub path: PathBuf,
    /// The folder's relative path in a layer, which is the same on every runner.
    pub stored_as: PathBuf,
}

/// A session with no sandbox. Its processes are killed in the background when this is dropped, or
/// when the runner dies.
pub struct HostSession {
    guest: Guest,
    state: Arc<Mutex<State>>,
    checkpoints: CheckpointCounter,
}

struct State {
    process: Child,
    roots: Vec<Root>,
    manifests: Vec<Manifest>,
    scratch: PathBuf,
}

impl Root {
    /// Opens the folder for a checkpoint. It is opened each time, because the session may have
    /// removed or replaced it.
    pub(crate) fn open(&self) -> Result<Overlay> {
        let open = || {
            let opened = fs::create_dir_all(&self.path).and_then(|()| File::open(&self.path));
            opened.map(OwnedFd::from).step(format_args!("open {}", self.path.display()))
        };
        Ok(Overlay {
            upper: open()?,
            merged: open()?,
            index: None,
            ownership: Ownership::Plain,
            is_nested: false,
        })
    }

    pub(crate) fn part<'a>(&'a self, overlay: &'a Overlay, manifest: &'a mut Manifest) -> Part<'a> {
        Part { stored_as: &self.stored_as, mount_point: &self.path, overlay, manifest }
    }
}

impl HostSession {
    /// Starts the session's guest. `scratch` must be on the same filesystem as the roots. A root
    /// whose `stored_as` is below another's must come before that one.
    pub fn start(roots: Vec<Root>, scratch: PathBuf) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().step("make a stream to the guest")?;
        let mut command = helper_command(ARGUMENT);
        command.env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0);
        let process = command.spawn().step("start the session's guest")?;
        let manifests = roots.iter().map(|_| Manifest::default()).collect();
        Ok(Self {
            guest: Guest::over(ours)?,
            state: Arc::new(Mutex::new(State { process, roots, manifests, scratch })),
            checkpoints: CheckpointCounter::default(),
        })
    }

    /// Runs the session's commands.
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Replaces the contents of the roots with a checkpoint. `packed` has the checkpoint's layers
    /// one after another, the lowest first.
    pub async fn restore(&self, layers: Vec<Layer>, packed: tokio::fs::File) -> Result<()> {
        let packed = packed.into_std().await;
        self.with_state(move |State { roots, manifests, scratch, .. }| {
            let staged =
                berth_tree::TempTree::new_in(scratch).step("make a folder for the checkpoint")?;
            layer::unpack_all(&layers, packed, staged.path(), Ownership::Plain)?;
            for (root, manifest) in roots.iter().zip(manifests) {
                let from = staged.path().join(&root.stored_as);
                Self::remove_tree(&root.path)?;
                // A folder can be renamed onto an empty one.
                let made = fs::create_dir_all(&from).and_then(|()| fs::create_dir_all(&root.path));
                made.and_then(|()| fs::rename(from, &root.path))
                    .step(format_args!("restore {}", root.path.display()))?;
                *manifest = Manifest::of(&root.open()?)?;
            }
            Ok(())
        })
        .await
    }

    /// As [`crate::Sandbox::checkpoint`]. With `is_full`, the layer has every file, and needs no
    /// layer below it.
    pub async fn checkpoint(&self, is_full: bool) -> Result<PendingCheckpoint> {
        let (request, mut pending) = self.checkpoints.next(is_full);
        let take_checkpoint =
            self.with_state(move |State { process, roots, manifests, scratch }| {
                let file = tempfile::tempfile_in(scratch).step("create a file for a checkpoint")?;
                let overlays = roots.iter().map(Root::open).collect::<Result<Vec<_>>>()?;
                let parts = roots.iter().zip(&overlays).zip(manifests);
                let mut parts: Vec<_> =
                    parts.map(|((root, overlay), manifest)| root.part(overlay, manifest)).collect();
                let layer = request.execute(
                    &mut parts,
                    || Paused::descendants(Pid::from_child(process)),
                    &file,
                )?;
                Ok(layer.map(|layer| PackedLayer::new(layer, file)))
            });
        pending.layer = take_checkpoint.await?;
        Ok(pending)
    }

    /// Kills the session's processes, and waits until they are gone. The files stay.
    pub async fn stop(&self) -> Result<()> {
        self.guest.exit(0);
        self.with_state(|state| state.process.wait().map(drop).step("wait for the session's guest"))
            .await
    }

    /// Removes a folder if it exists, even where a session has made parts of it read-only.
    pub fn remove_tree(path: &Path) -> Result<()> {
        berth_tree::remove(path).step(format_args!("remove {}", path.display()))
    }

    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.state.clone();
        cancel::blocking(move || work(&mut state.lock().expect("no panic holds this lock"))).await
    }
}
