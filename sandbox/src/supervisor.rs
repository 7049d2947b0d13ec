//! The supervisor: the process that owns every mount and container of one engine.
//!
//! It is pid 1 of a pid namespace and ends when its channel to the engine closes. So however the
//! engine ends, the kernel kills every sandbox and drops every mount. Each request has a thread of
//! its own and a channel of its own.

mod bootstrap;
mod channel;
pub(crate) mod id_ranges;
mod identity;
mod launch;
mod process;
pub(crate) mod trash;
mod user_namespaces;

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_protocol::Digest;
use berth_protocol::image::Layer;
use rustix::mount::{MountFlags, MountPropagationFlags};
use serde::{Deserialize, Serialize};

pub(crate) use channel::Channel;
pub(crate) use id_ranges::IdRange;
pub(crate) use identity::{Identity, is_host_root};
pub(crate) use launch::{OUTER_ARGUMENT, enter_namespaces, launch, this_program};
pub use process::SupervisorProcess;

use crate::cancel;
use crate::container::{self, Cgroups, IdMaps};
use crate::disk::image::{self, Disks};
use crate::disk::{self, Space};
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step, catch_panic};
use crate::layer::{self, Drain, Onto, Ownership};
use crate::microvm::{self, Microvm, Programs};
use crate::tools::Tools;

pub(crate) const ARGUMENT: &str = "__supervisor";

const MAX_REMOVAL_WAIT: Duration = Duration::from_secs(1);

/// Beside the folder of layers. It has a folder for each layer that has been copied for other
/// ranges of ids.
pub(crate) const COPIES: &str = "copies";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Config {
    pub(crate) folder: PathBuf,
    pub(crate) layers: PathBuf,
    pub(crate) kind: Kind,
    pub(crate) identity: Identity,
    /// That of the unpacked layers.
    pub(crate) ownership: Ownership,
    pub(crate) cgroups: Cgroups,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Kind {
    Container { runtime: PathBuf },
    Microvm(Microvm),
}

impl Config {
    pub(crate) fn tools(&self) -> PathBuf {
        self.work().join("tools")
    }

    pub(crate) fn copies(&self) -> PathBuf {
        self.layers.with_file_name(COPIES)
    }

    /// Records which user has which range of ids.
    pub(crate) fn ranges(&self) -> PathBuf {
        self.layers.with_file_name("ranges")
    }

    /// Holds all that lives no longer than the supervisor.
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
    /// With the guest's stream, the pipe for its errors, and the channel for questions about its
    /// limits. The sandbox lasts until the reply channel closes.
    Start(SandboxSpec),
    /// With the pipes for the tar and for the log.
    Bootstrap,
    Ping,
}

pub(crate) struct Supervisor {
    pub(crate) config: Config,
    pub(crate) tools: Tools,
    pub(crate) programs: Programs,
    pub(crate) disks: Disks,
    pub(crate) id_maps: IdMaps,
}

/// What one sandbox's thread works with.
pub(crate) struct Job<'a> {
    pub(crate) number: u64,
    pub(crate) folder: &'a Path,
    pub(crate) channel: &'a Channel,
    pub(crate) questions: &'a Channel,
}

pub(crate) fn serve() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new("the supervisor runs only as the init of its own namespace"));
    }
    // The outer process holds the lock on the folder, so the supervisor must not outlive it.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
        .step("tie the supervisor to its parent")?;
    let engine =
        Channel::from(std::io::stdin().as_fd().try_clone_to_owned().step("reach the engine")?);
    let supervisor = Supervisor::new(engine.receive::<Config>()?.0);
    engine.send(&supervisor.as_ref().map(drop), &[])?;
    let Ok(supervisor) = supervisor.map(Arc::new) else { return Ok(()) };
    let tidying = supervisor.clone();
    // With no thread to be had, the next supervisor does it.
    let _ = std::thread::Builder::new().spawn(move || trash::empty(&tidying.config.folder));
    for job in 0_u64.. {
        let Ok((request, descriptors)) = engine.receive() else { break };
        let supervisor = supervisor.clone();
        // With no thread to be had, the request's channel closes, and the engine reports that.
        let _ =
            std::thread::Builder::new().spawn(move || supervisor.handle(job, request, descriptors));
    }
    // To init, "group 1" is every other process. The threads then get a moment to remove their
    // folders.
    let _ = rustix::process::kill_process_group(
        rustix::process::Pid::INIT,
        rustix::process::Signal::KILL,
    );
    let deadline = Instant::now() + Duration::from_secs(10);
    while Arc::strong_count(&supervisor) > 1 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Supervisor {
    fn new(config: Config) -> Result<Self> {
        rustix::process::umask(0o022.into());
        rustix::mount::mount_change(
            "/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )
        .step("detach the supervisor's mounts from the host's")?;
        rustix::mount::mount(
            "proc",
            "/proc",
            "proc",
            MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
            None,
        )
        .step("mount /proc for the supervisor")?;
        let tools = Tools::of_this_process()?;
        match config.kind {
            Kind::Container { .. } => container::mount_tools(&tools, &config.tools())?,
            Kind::Microvm(_) => microvm::pack_tools(&tools, &config.tools())?,
        }
        let disks = if matches!(config.kind, Kind::Container { .. }) && image::can_mount() {
            Disks::keeping_ready(
                disk::quota::with_grace(Space::limit_in(&config.folder, None)?),
                config.work(),
            )
        } else {
            Disks::default()
        };
        Ok(Self { tools, config, programs: Programs::default(), disks, id_maps: IdMaps::default() })
    }

    fn handle(&self, job: u64, request: Request, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(channel) = descriptors.next().map(Channel::from) else { return };
        if let Request::Ping = request {
            return channel.send(&Result::<()>::Ok(()), &[]).unwrap_or_default();
        }
        let (files, questions) =
            ([descriptors.next(), descriptors.next()], descriptors.next().map(Channel::from));
        let folder = self.config.work().join(job.to_string());
        let result = catch_panic(|| {
            fs::create_dir(&folder).step(format_args!("create {}", folder.display()))?;
            let _watch = cancel::on_hangup(&channel)?;
            match (request, files, &questions) {
                (Request::Unpack(digest), [Some(layer), _], _) => {
                    channel.send(&self.unpack(digest, layer.into(), &folder), &[])
                }
                (Request::Squash(layers), [Some(packed), Some(out)], _) => channel.send(
                    &layer::squash(
                        &layers,
                        packed.into(),
                        &folder,
                        self.config.ownership,
                        &out.into(),
                    ),
                    &[],
                ),
                (Request::RemoveLayer(digest), ..) => {
                    self.remove_layer(digest, &folder).step("remove a layer")
                }
                (Request::ClearLayers, ..) => self.clear_layers(),
                (Request::Start(spec), [Some(guest), Some(errors)], Some(questions)) => {
                    let job = Job { number: job, folder: &folder, channel: &channel, questions };
                    match &self.config.kind {
                        Kind::Container { runtime } => {
                            container::run(self, runtime, &job, &spec, [guest, errors])
                        }
                        Kind::Microvm(microvm) => microvm.run(self, &job, &spec, guest),
                    }
                }
                (Request::Bootstrap, [Some(tar), Some(log)], _) => {
                    bootstrap::run(&folder, tar, log)
                }
                _ => Err(SandboxError::new("a request to the supervisor lacks its descriptors")),
            }
        });
        if let (Some(questions), Err(_)) = (questions, &result) {
            // The engine may have stopped listening.
            let _ = questions.send(&result, &[]);
        }
        let (removing, removed) = std::sync::mpsc::channel::<()>();
        // The answer waits for the disk to be free, but not for as long as a million files take.
        let answer = move || {
            let _ = removed.recv_timeout(MAX_REMOVAL_WAIT);
            // The engine may have stopped listening.
            let _ = channel.send(&result, &[]);
        };
        // With no thread to be had, the channel closes, and the engine reports that.
        let _ = std::thread::Builder::new().spawn(answer);
        if berth_tree::remove(&folder).is_err()
            && trash::set_aside(&folder, &self.config.folder).is_ok()
        {
            trash::empty(&self.config.folder);
        }
        drop(removing);
    }

    /// Moves it into the job's folder, which is about to be removed.
    fn remove_layer(&self, digest: Digest, folder: &Path) -> std::io::Result<()> {
        let copies = self.config.copies().join(digest.hex());
        if copies.exists() {
            fs::rename(copies, folder.join(COPIES))?;
        }
        fs::rename(self.config.layers.join(digest.hex()), folder.join("layer"))
    }

    /// Each is moved aside first, so that a crash leaves none half removed under its own name.
    fn clear_layers(&self) -> Result<()> {
        let (config, step) = (&self.config, "remove the unpacked layers");
        for folder in [&config.copies(), &config.layers] {
            for entry in fs::read_dir(folder).step(step)?.collect::<Vec<_>>() {
                entry
                    .and_then(|entry| trash::set_aside(&entry.path(), &config.folder))
                    .step(step)?;
            }
        }
        trash::empty(&config.folder);
        match trash::leftovers(&config.folder).first() {
            Some((path, cause)) => {
                Err(SandboxError::new(format!("cannot remove {}: {cause}", path.display())))
            }
            None => Ok(()),
        }
    }

    /// A layer appears under its digest only when it is whole. The engine's cache sees that it
    /// reaches the disk.
    fn unpack(&self, digest: Digest, packed: File, folder: &Path) -> Result<u64> {
        let (partial, whole) = (folder.join("layer"), self.config.layers.join(digest.hex()));
        fs::create_dir(&partial).step("create a layer's folder")?;
        let unpacked = layer::unpack(
            Drain::new(packed),
            digest,
            &partial,
            self.config.ownership,
            Onto::Nothing,
        )?;
        disk::check_reserve(folder, unpacked.bytes)?;
        if let Kind::Microvm(_) = self.config.kind {
            microvm::turn_layer_into_disk(&partial, unpacked)?;
        }
        fs::rename(partial, &whole)
            .or_else(|error| if whole.is_dir() { Ok(()) } else { Err(error) })
            .step("store a layer")?;
        Ok(unpacked.bytes)
    }
}
