//! The keeper: the process that owns every mount and container of one engine.
//!
//! It is pid 1 of a pid namespace and ends when its channel to the engine closes. So however the engine ends, the
//! kernel kills every sandbox and drops every mount. Each request has a thread of its own and a channel of its own.

mod bootstrap;
mod channel;
mod identity;
mod launch;
mod user_namespaces;

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_protocol::Digest;
use berth_protocol::image::Layer;
use rustix::mount::{MountFlags, MountPropagationFlags};
use serde::{Deserialize, Serialize};

pub(crate) use channel::Channel;
pub(crate) use identity::Identity;
pub(crate) use launch::{OUTER_ARGUMENT, enter_namespaces, launch, this_program};

use crate::cancel;
use crate::container::{self, Cgroups};
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step};
use crate::layer::{self, Drain, Onto, Ownership};
use crate::microvm::{self, Microvm, Programs};
use crate::tools::Tools;

pub(crate) const ARGUMENT: &str = "__keeper";

const MAX_REMOVAL_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Config {
    pub(crate) folder: PathBuf,
    pub(crate) layers: PathBuf,
    pub(crate) kind: Kind,
    pub(crate) ownership: Ownership,
    pub(crate) cgroups: Cgroups,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Kind {
    Container {
        runtime: PathBuf,
    },
    /// Each QEMU has ids of its own, counted from `first_ids`.
    Microvm {
        microvm: Microvm,
        first_ids: (u32, u32),
    },
}

impl Config {
    pub(crate) fn tools(&self) -> PathBuf {
        self.work().join("tools")
    }

    /// Holds all that lives no longer than the keeper.
    pub(crate) fn work(&self) -> PathBuf {
        self.folder.join("work")
    }
}

/// Each arrives with its reply channel, and then the descriptors that it names.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// With the compressed layer. The answer is the disk that it takes.
    Unpack(Digest),
    /// With the compressed layers end to end, and the file for their sum.
    Squash(Vec<Layer>),
    RemoveLayer(Digest),
    ClearLayers,
    /// With the guest's stream and the pipe for its errors. The sandbox lasts until the reply channel closes.
    Start(SandboxSpec),
    /// With the pipes for the tar and for the log.
    Bootstrap,
}

pub(crate) struct Keeper {
    pub(crate) config: Config,
    pub(crate) tools: Tools,
    pub(crate) programs: Programs,
}

pub(crate) fn serve() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new("the keeper runs only as the init of its own namespace"));
    }
    let engine = Channel::from(std::io::stdin().as_fd().try_clone_to_owned().step("reach the engine")?);
    let keeper = Keeper::new(engine.receive::<Config>()?.0);
    engine.send(&keeper.as_ref().map(drop), &[])?;
    let Ok(keeper) = keeper.map(Arc::new) else { return Ok(()) };
    for job in 0_u64.. {
        let Ok((request, descriptors)) = engine.receive() else { break };
        let keeper = keeper.clone();
        // With no thread to be had, the request's channel closes, and the engine reports that.
        let _ = std::thread::Builder::new().spawn(move || keeper.handle(job, request, descriptors));
    }
    // To init, "group 1" is every other process. The threads then get a moment to remove their folders.
    let _ = rustix::process::kill_process_group(rustix::process::Pid::INIT, rustix::process::Signal::KILL);
    let deadline = Instant::now() + Duration::from_secs(10);
    while Arc::strong_count(&keeper) > 1 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Keeper {
    fn new(config: Config) -> Result<Self> {
        rustix::process::umask(0o022.into());
        rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
            .step("detach the keeper's mounts from the host's")?;
        rustix::mount::mount(
            "proc",
            "/proc",
            "proc",
            MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
            None,
        )
        .step("mount /proc for the keeper")?;
        empty(config.work())?;
        let tools = Tools::of_this_process()?;
        match config.kind {
            Kind::Container { .. } => container::mount_tools(&tools, &config.tools())?,
            Kind::Microvm { .. } => microvm::pack_tools(&tools, &config.tools())?,
        }
        Ok(Self { tools, config, programs: Programs::default() })
    }

    fn handle(&self, job: u64, request: Request, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(channel) = descriptors.next().map(Channel::from) else { return };
        let folder = self.config.work().join(job.to_string());
        let created = fs::create_dir(&folder).step(format_args!("create {}", folder.display()));
        let result = created.and_then(|()| cancel::on_hangup(&channel)).and_then(|_watch| {
            match (request, descriptors.next(), descriptors.next()) {
                (Request::Unpack(digest), Some(layer), _) => {
                    channel.send(&self.unpack(digest, layer.into(), &folder), &[])
                }
                (Request::Squash(layers), Some(packed), Some(out)) => channel
                    .send(&layer::squash(&layers, packed.into(), &folder, self.config.ownership, &out.into()), &[]),
                // The job's folder is about to be removed.
                (Request::RemoveLayer(digest), ..) => {
                    fs::rename(self.config.layers.join(digest.hex()), folder.join("layer")).step("remove a layer")
                }
                (Request::ClearLayers, ..) => empty(self.config.layers.clone()),
                (Request::Start(spec), Some(guest), Some(errors)) => match &self.config.kind {
                    Kind::Container { runtime } => {
                        container::run(self, runtime, job, &folder, &spec, [guest, errors], &channel)
                    }
                    Kind::Microvm { microvm, first_ids: (uid, gid) } => {
                        let own = |first: &u32| first + (job % u64::from(layer::IDS)) as u32;
                        microvm.run(self, (own(uid), own(gid)), &folder, &spec, guest, &channel)
                    }
                },
                (Request::Bootstrap, Some(tar), Some(log)) => bootstrap::run(&folder, tar, log),
                _ => Err(SandboxError::new("a request to the keeper lacks its descriptors")),
            }
        });
        let (removing, removed) = std::sync::mpsc::channel::<()>();
        // The answer waits for the disk to be free, but not for as long as a million files take.
        let answer = move || {
            let _ = removed.recv_timeout(MAX_REMOVAL_WAIT);
            // The engine may have stopped listening.
            let _ = channel.send(&result, &[]);
        };
        // With no thread to be had, the channel closes, and the engine reports that.
        let _ = std::thread::Builder::new().spawn(answer);
        if let Err(error) = berth_tree::remove(&folder) {
            eprintln!("berth: cannot remove {}: {error}", folder.display());
        }
        drop(removing);
    }

    /// A layer appears under its digest only when it is whole. The engine's cache sees that it reaches the disk.
    fn unpack(&self, digest: Digest, packed: File, folder: &std::path::Path) -> Result<u64> {
        let (partial, whole) = (folder.join("layer"), self.config.layers.join(digest.hex()));
        fs::create_dir(&partial).step("create a layer's folder")?;
        let unpacked = layer::unpack(Drain::new(packed), digest, &partial, self.config.ownership, Onto::Nothing)?;
        if let Kind::Microvm { .. } = self.config.kind {
            microvm::turn_layer_into_disk(&partial, unpacked)?;
        }
        fs::rename(partial, &whole)
            .or_else(|error| if whole.is_dir() { Ok(()) } else { Err(error) })
            .step("store a layer")?;
        Ok(unpacked.bytes)
    }
}

/// Moves each entry aside before removing it, so that a crash leaves none half removed under its own name.
fn empty(folder: PathBuf) -> Result<()> {
    let remove_all = || {
        for entry in fs::read_dir(&folder)?.collect::<std::io::Result<Vec<_>>>()? {
            let doomed = entry.path().with_extension("old");
            fs::rename(entry.path(), &doomed)?;
            berth_tree::remove(doomed)?;
        }
        std::io::Result::Ok(())
    };
    remove_all().step(format_args!("empty {}", folder.display()))
}
