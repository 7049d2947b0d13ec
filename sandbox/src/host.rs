//! The isolation `process`: a session's commands run on the host, below a guest that ends them all.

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
use crate::checkpoint::{Part, PendingCheckpoint, Sequence};
use crate::error::{Result, Step};
use crate::guest::Guest;
use crate::layer::{self, Manifest, Overlay, Ownership, PackedLayer};
use crate::pause::Paused;
use crate::supervisor::this_program;

pub(crate) const ARGUMENT: &str = "__host";

/// A folder that checkpoints cover.
pub struct Root {
    pub path: PathBuf,
    /// Its relative path in a layer, which is the same on every runner.
    pub stored_as: PathBuf,
}

/// Dropping it ends its processes in the background, and so does the death of this one.
pub struct HostSession {
    guest: Guest,
    state: Arc<Mutex<State>>,
    checkpoints: Sequence,
}

struct State {
    process: Child,
    roots: Vec<Root>,
    manifests: Vec<Manifest>,
    scratch: PathBuf,
}

impl Root {
    /// The session may have removed the folder, or put another in its place.
    pub(crate) fn open(&self) -> Result<Overlay> {
        let open = || {
            let opened = fs::create_dir_all(&self.path).and_then(|()| File::open(&self.path));
            opened.map(OwnedFd::from).step(format_args!("open {}", self.path.display()))
        };
        Ok(Overlay { upper: open()?, merged: open()?, index: None, ownership: Ownership::Plain })
    }

    pub(crate) fn part<'a>(&'a self, overlay: &'a Overlay, manifest: &'a mut Manifest) -> Part<'a> {
        Part { stored_as: &self.stored_as, seen_at: &self.path, overlay, manifest }
    }
}

impl HostSession {
    /// `scratch` must be on the filesystem of the roots. One whose `stored_as` lies below another's
    /// must come first.
    pub fn start(roots: Vec<Root>, scratch: PathBuf) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().step("make a stream to the guest")?;
        let mut command = this_program(ARGUMENT);
        command.env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0);
        let process = command.spawn().step("start the session's guest")?;
        let manifests = roots.iter().map(|_| Manifest::default()).collect();
        Ok(Self {
            guest: Guest::over(ours)?,
            state: Arc::new(Mutex::new(State { process, roots, manifests, scratch })),
            checkpoints: Sequence::default(),
        })
    }

    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Puts a checkpoint in place of what the roots hold. `packed` has its layers end to end, the
    /// lowest first.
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

    /// As [`crate::Sandbox::checkpoint`]. With `whole`, the layer holds every file, and needs none
    /// below it.
    pub async fn checkpoint(&self, whole: bool) -> Result<PendingCheckpoint> {
        let (order, mut pending) = self.checkpoints.next(whole);
        let taking = self.with_state(move |State { process, roots, manifests, scratch }| {
            let file = tempfile::tempfile_in(scratch).step("create a file for a checkpoint")?;
            let overlays = roots.iter().map(Root::open).collect::<Result<Vec<_>>>()?;
            let parts = roots.iter().zip(&overlays).zip(manifests);
            let mut parts: Vec<_> =
                parts.map(|((root, overlay), manifest)| root.part(overlay, manifest)).collect();
            let layer = order.carry_out(
                &mut parts,
                || Paused::descendants(Pid::from_child(process)),
                &file,
            )?;
            Ok(layer.map(|layer| PackedLayer::new(layer, file)))
        });
        pending.layer = taking.await?;
        Ok(pending)
    }

    /// Kills its processes, and waits until they are gone. Its files stay.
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
