//! The supervisor: the process that owns every mount and sandbox of one engine.
//!
//! The supervisor is pid 1 of a pid namespace, and exits when its channel to the engine closes. So
//! however the engine ends, the kernel kills every sandbox and drops every mount. Each request gets
//! its own thread, reply channel and scratch folder.

mod bootstrap;
pub(crate) mod id_ranges;
mod identity;
mod launch;
pub(crate) mod layers;
mod process;
pub(crate) mod trash;
pub(crate) mod user_namespaces;

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use berth_protocol::Digest;
use berth_protocol::image::Layer;
pub(crate) use identity::{Identity, is_host_root};
pub(crate) use launch::{OUTER_ARGUMENT, enter_namespaces, launch};
pub use process::SupervisorProcess;
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use crate::cancel;
use crate::cgroups::Cgroups;
use crate::channel::Channel;
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step};
use crate::isolation::{self, Driver, Runtime};
use crate::layer::{self, Ownership};
use crate::thread::catch_panic;

/// The argument that runs this program as the supervisor.
pub(crate) const ARGUMENT: &str = "__supervisor";

/// How long a request's final reply waits for its folder to be removed. The caller then usually
/// finds the disk free, but does not wait for a million files.
const MAX_REMOVAL_WAIT: Duration = Duration::from_secs(1);

/// How long the requests' threads get to remove their folders when the engine has gone.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// The first message from the engine to its supervisor.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Config {
    /// The engine's state folder.
    pub(crate) dir: PathBuf,
    /// The folder of unpacked layers.
    pub(crate) layers: PathBuf,
    pub(crate) driver: Driver,
    pub(crate) identity: Identity,
    /// Who owns the files of unpacked layers.
    pub(crate) ownership: Ownership,
    pub(crate) cgroups: Cgroups,
}

impl Config {
    /// Has berth's program and libraries, in the form that sandboxes use.
    pub(crate) fn tools_dir(&self) -> PathBuf {
        self.work_dir().join("tools")
    }

    /// See [`layers::COPIES`].
    pub(crate) fn copies_dir(&self) -> PathBuf {
        self.layers.with_file_name(layers::COPIES)
    }

    /// Records which user has which range of ids.
    pub(crate) fn ranges_dir(&self) -> PathBuf {
        self.layers.with_file_name("ranges")
    }

    /// Has everything that lives no longer than the supervisor.
    pub(crate) fn work_dir(&self) -> PathBuf {
        self.dir.join("work")
    }
}

/// A request from the engine. Its first descriptor is the reply channel, and each variant lists the
/// descriptors that follow.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Adds a layer to the cache. Takes the packed layer, and replies with its size on disk.
    Unpack(Digest),
    /// Merges layers. Takes a file with the packed layers one after another, and the output file.
    Squash(Vec<Layer>),
    RemoveLayer(Digest),
    ClearLayers,
    /// Runs a sandbox until the reply channel closes. Takes the guest's stream, a pipe for the
    /// runtime's stderr, and the channel to the sandbox's watcher.
    Start(SandboxSpec),
    /// Builds a minimal root filesystem. Takes a pipe for the tar and a pipe for the log.
    Bootstrap,
    /// Replies at once, to prove that the supervisor is alive.
    Ping,
}

/// One sandbox for a [`Runtime`] to run.
pub(crate) struct Job<'a> {
    /// Unique among this supervisor's requests.
    pub(crate) number: u64,
    pub(crate) spec: &'a SandboxSpec,
    /// An empty folder, which is removed when the job ends.
    pub(crate) dir: &'a Path,
    /// Brings checkpoint requests, and closes when the sandbox should stop.
    pub(crate) channel: &'a Channel,
    /// For [`crate::watch::run`].
    pub(crate) watch_channel: &'a Channel,
    /// The stream that the guest must serve.
    pub(crate) guest_stream: OwnedFd,
    /// What is written here is added to the error of a failed start.
    pub(crate) stderr: OwnedFd,
}

struct Supervisor {
    config: Config,
    runtime: Box<dyn Runtime>,
}

/// The supervisor's `main`. Its channel to the engine is stdin.
pub(crate) fn serve() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new("the supervisor runs only as pid 1 of its own namespace"));
    }
    // The outer process has the lock on the folder, so the supervisor must not outlive it.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .step("tie the supervisor to its parent")?;
    let engine =
        Channel::from(std::io::stdin().as_fd().try_clone_to_owned().step("reach the engine")?);
    let supervisor = Supervisor::new(engine.receive::<Config>()?.0);
    engine.send(&supervisor.as_ref().map(drop), &[])?;
    let Ok(supervisor) = supervisor.map(Arc::new) else { return Ok(()) };

    let cleaner = supervisor.clone();
    // If no thread can be started, the next supervisor empties the trash.
    let _ = std::thread::Builder::new().spawn(move || trash::empty(&cleaner.config.dir));
    for number in 0_u64.. {
        let Ok((request, descriptors)) = engine.receive() else { break };
        let supervisor = supervisor.clone();
        // If no thread can be started, the reply channel closes, and the engine reports that.
        let _ = std::thread::Builder::new()
            .spawn(move || supervisor.handle(number, request, descriptors));
    }

    // This is `kill(-1)`, which kills every other process of the namespace.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    while Arc::strong_count(&supervisor) > 1 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Supervisor {
    fn new(config: Config) -> Result<Self> {
        rustix::process::umask(0o022.into());
        let propagation = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", propagation)
            .step("detach the supervisor's mounts from the host's")?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        rustix::mount::mount("proc", "/proc", "proc", flags, None)
            .step("mount /proc for the supervisor")?;
        Ok(Self { runtime: isolation::create_runtime(&config)?, config })
    }

    fn handle(&self, number: u64, request: Request, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(channel) = descriptors.next().map(Channel::from) else { return };
        if let Request::Ping = request {
            let _ = channel.send_ok();
            return;
        }
        let files = [descriptors.next(), descriptors.next()];
        let watch_channel = descriptors.next().map(Channel::from);
        let config = &self.config;
        let dir = config.work_dir().join(number.to_string());
        let result = catch_panic(|| {
            fs::create_dir(&dir).step(format_args!("create {}", dir.display()))?;
            let _cancel = cancel::on_hangup(&channel)?;
            match (request, files, &watch_channel) {
                (Request::Unpack(digest), [Some(packed), _], _) => {
                    let bytes = layers::add(config, &*self.runtime, digest, packed.into(), &dir);
                    channel.send(&bytes, &[])
                }
                (Request::Squash(layers), [Some(packed), Some(out)], _) => {
                    let squashed =
                        layer::squash(&layers, packed.into(), &dir, config.ownership, &out.into());
                    channel.send(&squashed, &[])
                }
                (Request::RemoveLayer(digest), ..) => {
                    layers::remove(config, digest, &dir).step("remove a layer")
                }
                (Request::ClearLayers, ..) => layers::clear(config),
                (Request::Start(spec), [Some(guest_stream), Some(stderr)], Some(watch_channel)) => {
                    let job = Job {
                        number,
                        spec: &spec,
                        dir: &dir,
                        channel: &channel,
                        watch_channel,
                        guest_stream,
                        stderr,
                    };
                    self.runtime.run(config, job)
                }
                (Request::Bootstrap, [Some(tar), Some(log)], _) => bootstrap::run(&dir, tar, log),
                _ => Err(SandboxError::new(
                    "the sandbox supervisor did not receive a request's file descriptors. Raise \
                     the limit on open files",
                )),
            }
        });
        if let (Some(watch_channel), Err(_)) = (watch_channel, &result) {
            // The engine reads this as the reason why the sandbox ended, if it is still listening.
            let _ = watch_channel.send(&result, &[]);
        }
        self.clean_up_and_reply(&dir, channel, result);
    }

    /// Removes a request's folder. The reply is sent when that is done, or after
    /// [`MAX_REMOVAL_WAIT`].
    fn clean_up_and_reply(&self, dir: &Path, channel: Channel, result: Result<()>) {
        let (removing, removed) = mpsc::channel::<()>();
        let reply = move || {
            let _ = removed.recv_timeout(MAX_REMOVAL_WAIT);
            // The engine may have stopped listening.
            let _ = channel.send(&result, &[]);
        };
        // If no thread can be started, the channel closes, and the engine reports that.
        let _ = std::thread::Builder::new().spawn(reply);
        if berth_tree::remove(dir).is_err() && trash::move_to_trash(dir, &self.config.dir).is_ok() {
            trash::empty(&self.config.dir);
        }
        drop(removing);
    }
}
