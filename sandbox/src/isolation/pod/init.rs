//! The init of a pod's agent container. To start a sandbox, it empties two volumes, unpacks the
//! layers into them, and serves as the guest.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Seek;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_protocol::Digest;
use berth_protocol::agent::AGENT_DIR;
use berth_protocol::pod::{INTERNAL_DIR, STORED_DIRS};
use berth_protocol::variables::Variables;
use berth_tree::TempTree;
use rustix::process::{DumpableBehavior, Pid};

use crate::channel::Channel;
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step};
use crate::guest::{self, GuestMode, SCRATCH_DIR};
use crate::host::Root;
use crate::layer::{self, Manifest, Ownership, UnpackTarget};
use crate::pause::Paused;
use crate::supervisor::Request;
use crate::{cancel, checkpoint};

/// How long the runner may take to start.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Supervisor {
    /// The layers stay packed until a sandbox starts.
    layers: Mutex<HashMap<Digest, Arc<File>>>,
    /// Locked while a sandbox runs, because the container can have only one.
    sandbox_lock: Mutex<()>,
}

/// The init's `main`. It returns when the runner has exited, which ends the pod.
pub(super) fn serve() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new(
            "the agent's container must have a pid namespace of its own",
        ));
    }
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step("protect the guest")?;
    let runner = connect()?;
    let supervisor = Arc::new(Supervisor::default());
    // apt's downloaders switch to another user, which no process here may do. The write fails if
    // the image has no apt.
    let _ = fs::write("/etc/apt/apt.conf.d/00berth", "APT::Sandbox::User \"root\";\n");
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let is_from_image = |name: &str| {
        !name.starts_with("KUBERNETES_") && !["HOSTNAME", "PWD", "SHLVL", "_"].contains(&name)
    };
    runner.send(
        &Result::<Variables>::Ok(variables.filter(|(name, _)| is_from_image(name)).collect()),
        &[],
    )?;
    while let Ok((request, descriptors)) = runner.receive() {
        let supervisor = supervisor.clone();
        std::thread::Builder::new()
            .spawn(move || supervisor.handle(request, descriptors))
            .step("start a thread")?;
    }
    Ok(())
}

fn connect() -> Result<Channel> {
    let started = Instant::now();
    loop {
        match super::rendezvous().and_then(|(socket, name)| socket.connect(&name).map(|()| socket))
        {
            Err(_) if started.elapsed() < CONNECT_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(10))
            }
            socket => return Ok(OwnedFd::from(socket.step("reach the runner's container")?).into()),
        }
    }
}

impl Supervisor {
    fn layers(&self) -> MutexGuard<'_, HashMap<Digest, Arc<File>>> {
        self.layers.lock().expect("no panic holds this lock")
    }

    fn handle(&self, request: Request, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(channel) = descriptors.next().map(Channel::from) else { return };
        let (first, second) = (descriptors.next(), descriptors.next());
        // A pod has no watcher. Dropping the remaining descriptors closes the watch channel, on
        // which the runner would otherwise wait.
        drop(descriptors);
        let result =
            cancel::on_hangup(&channel).and_then(|_cancel| match (request, first, second) {
                (Request::Unpack(digest), Some(packed), _) => {
                    self.layers().insert(digest, Arc::new(packed.into()));
                    channel.send(&Result::<u64>::Ok(0), &[])
                }
                (Request::Squash(layers), Some(packed), Some(out)) => {
                    let scratch =
                        TempTree::new_in(INTERNAL_DIR).step("make a folder to join layers in");
                    let squash = |scratch: TempTree| {
                        layer::squash(
                            &layers,
                            packed.into(),
                            scratch.path(),
                            Ownership::Namespaced,
                            &out.into(),
                        )
                    };
                    channel.send(&scratch.and_then(squash), &[])
                }
                (Request::RemoveLayer(digest), ..) => {
                    self.layers().remove(&digest);
                    Ok(())
                }
                (Request::Start(spec), Some(stream), _) => self.run(&spec, stream, &channel),
                _ => Err(SandboxError::new(
                    "a sidecar pod cannot build an image. It runs only the image from \
                     --session-image",
                )),
            });
        // The runner may have stopped listening.
        let _ = channel.send(&result, &[]);
    }

    fn run(&self, spec: &SandboxSpec, stream: OwnedFd, channel: &Channel) -> Result<()> {
        let _guard = self.sandbox_lock.lock().expect("no panic holds this lock");
        for dir in STORED_DIRS.into_iter().chain([SCRATCH_DIR]) {
            berth_tree::empty(dir).step(format_args!("empty {dir}"))?;
        }
        if fs::symlink_metadata(AGENT_DIR).is_ok() {
            berth_tree::remove(AGENT_DIR).step(format_args!("remove {AGENT_DIR}"))?;
        }
        if let Some(digest) = spec.agent_layer {
            std::os::unix::fs::symlink(super::agent_dir(digest), AGENT_DIR)
                .step(format_args!("make {AGENT_DIR}"))?;
        }
        for digest in &spec.layers {
            let packed = self.layers().get(digest).cloned().ok_or(SandboxError::new(format!(
                "the agent's container lacks the layer {digest}"
            )))?;
            (&*packed).rewind().step("read a layer")?;
            layer::unpack(
                &*packed,
                *digest,
                "/".as_ref(),
                Ownership::Plain,
                UnpackTarget::EarlierLayers,
            )?;
        }
        let roots = STORED_DIRS.map(|path| Root { path: path.into(), stored_as: path[1..].into() });
        let overlays = roots.iter().map(Root::open).collect::<Result<Vec<_>>>()?;
        let mut manifests = STORED_DIRS.map(|_| Manifest::default());
        let parts = roots.iter().zip(&overlays).zip(&mut manifests);
        let mut parts: Vec<_> =
            parts.map(|((root, overlay), manifest)| root.part(overlay, manifest)).collect();

        let shutdown_handle = stream.try_clone().step("share the guest's stream")?;
        let guest = std::thread::Builder::new()
            .spawn(|| guest::serve_stream(stream, GuestMode::Sandbox))
            .step("start the guest")?;
        let served = channel.send_ok().and_then(|()| {
            checkpoint::serve_requests(channel, |request, out| {
                request.execute(&mut parts, || Paused::descendants(Pid::INIT), out)
            })
        });
        // This fails only if the guest has ended already.
        let _ = rustix::net::shutdown(shutdown_handle, rustix::net::Shutdown::Both);
        drop(guest.join());
        guest::kill_descendants();
        served
    }
}
