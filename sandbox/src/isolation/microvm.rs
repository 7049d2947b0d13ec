//! The isolation `microvm`: each sandbox is a QEMU virtual machine with its own kernel.
//!
//! Each VM is run by a thread of the supervisor. The sandbox can take over the VM's kernel, so the
//! host mounts none of the VM's disks, and limits the size of everything that it reads from the VM.

mod disk_guard;
mod disks;
mod init;
mod init_client;
mod kernel;
mod qemu;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_protocol::image::Layer;
use serde::{Deserialize, Serialize};

use self::disk_guard::DiskGuard;
use self::disks::AgentImages;
use self::init_client::InitClient;
pub use self::kernel::fetch_kernel;
use super::{Driver, Runtime, local};
use crate::checkpoint::{self, CheckpointRequest};
use crate::disk::image::Templates;
use crate::engine::{DISK_IMAGE_CACHE, Engine, EngineConfig};
use crate::error::{Result, SandboxError, Step};
use crate::gateway::GatewayNamespace;
use crate::layer::{Ownership, UnpackStats};
use crate::limits::Limits;
use crate::mounts::{bind_to_public_path, unshare_mounts};
use crate::program::find_program;
use crate::supervisor::{Config, Identity, Job, id_ranges};
use crate::tools::Tools;
use crate::watch;

/// How QEMU runs the VM's processors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accelerator {
    /// Hardware virtualisation, through `/dev/kvm`.
    Kvm,
    /// Emulation, which is many times slower, and which QEMU does not support as a security
    /// boundary.
    Tcg,
}

/// The settings of the isolation `microvm`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Microvm {
    /// A folder that [`fetch_kernel`] has filled.
    pub kernel: PathBuf,
    /// QEMU's program: a path, or a name in `PATH`.
    pub qemu: PathBuf,
    /// How QEMU runs the VM's processors.
    pub accelerator: Accelerator,
    /// How long a VM's kernel may take to boot.
    pub boot_timeout: Duration,
}

/// The first line that the host sends to the VM's init. The init replies once when it has booted,
/// and again when the guest runs.
///
/// Each later line is a [`CheckpointRequest`] in JSON. An empty line cancels the request before it.
#[derive(Serialize, Deserialize)]
struct BootRequest {
    /// One entry for each partition that has a layer. `Some` if the layer is still packed, for the
    /// VM to unpack.
    layers: Vec<Option<Layer>>,
    has_agent: bool,
    /// Whether the last of `layers` is an installed agent, and no part of the root filesystem.
    has_agent_layer: bool,
    has_docker: bool,
    limits: Limits,
}

/// Opens an engine whose sandboxes are VMs with these settings.
pub(super) fn open(config: &EngineConfig, microvm: &Microvm) -> Result<Engine> {
    let identity = Identity::of_this_user()?;
    if !identity.is_host_root() {
        return Err(SandboxError::new(
            "the isolation microvm needs root, to create each VM's network and to run QEMU as a \
             separate user",
        ));
    }
    let options = local::Options {
        driver: Driver::Microvm(microvm.resolve()?),
        identity,
        ownership: Ownership::Vm,
        cache_subdir: Some(DISK_IMAGE_CACHE),
        has_guest_kernel: true,
        has_disk_quota: true,
    };
    local::open(config, options)
}

pub(super) fn create_runtime(config: &Config, microvm: &Microvm) -> Result<Box<dyn Runtime>> {
    disks::create_tools_image(&Tools::of_this_process()?, &config.tools_dir())?;
    Ok(Box::new(MicrovmRuntime {
        settings: microvm.clone(),
        templates: Templates::default(),
        agent_images: AgentImages::default(),
    }))
}

pub(super) fn run_helper(argument: &str) -> Option<Result<u8>> {
    match argument {
        init::INIT_ARGUMENT => Some(init::run_init().map(|()| 0)),
        init::GUEST_ARGUMENT => Some(init::run_guest()),
        _ => None,
    }
}

/// What all of one supervisor's VMs share.
struct MicrovmRuntime {
    settings: Microvm,
    templates: Templates,
    agent_images: AgentImages,
}

impl Runtime for MicrovmRuntime {
    fn convert_layer(&self, dir: &Path, stats: UnpackStats) -> Result<()> {
        disks::convert_layer(dir, stats)
    }

    fn run(&self, config: &Config, job: Job) -> Result<()> {
        let Job { spec, dir, channel, watch_channel, guest_stream, .. } = job;
        // Locals are dropped in reverse order: QEMU is killed before its mounts and ids are
        // released.
        let claim = id_ranges::claim(config, &spec.user)?;
        let (uid, gid) = claim.range.ownership.root();
        let mut disk = DiskGuard::new(dir, spec.limits.disk_bytes)?;
        unshare_mounts()?;
        let (boot, outbox, _mounts) =
            disks::prepare(self, config, dir, spec, (uid, gid), disk.size)?;
        let _public = bind_to_public_path(dir)?;
        let _devices = qemu::mount_devices((uid, gid))?;
        let (gateway, _netfilter) = GatewayNamespace::enter()?.connect_tap(uid)?;
        let (port, port_end) = UnixStream::pair().step("open a stream to the virtual machine")?;
        let ports = [guest_stream, port_end.into()];
        let qemu = qemu::Qemu::start(&self.settings, &spec.limits, (uid, gid), ports)?;

        let init = InitClient::new(port, channel);
        match init.boot(&boot, self.settings.boot_timeout) {
            Ok(guest_started) => guest_started?,
            Err(error) => return Err(self.settings.boot_error(&error, &qemu.into_console_tail())),
        }
        gateway.send(channel)?;

        let was_saved = AtomicBool::new(false);
        let take_checkpoint = |request: CheckpointRequest, out: &File| {
            let layer = init.checkpoint(request, &outbox, out)?;
            was_saved.store(true, Ordering::Relaxed);
            Ok(layer)
        };
        let check_limits = |_, _: &mut _| disk.check(was_saved.swap(false, Ordering::Relaxed));
        let serve = || checkpoint::serve_requests(channel, take_checkpoint);
        watch::run(watch_channel, check_limits, || qemu.kill(), serve)
    }
}

impl Microvm {
    /// Checks that this host can run VMs, and returns the settings with absolute paths.
    fn resolve(&self) -> Result<Self> {
        if !cfg!(target_arch = "x86_64") {
            return Err(SandboxError::new("the isolation microvm needs an x86-64 host"));
        }
        find_program("mkfs.erofs".as_ref(), "the program", "erofs-utils")?;
        if self.accelerator == Accelerator::Kvm {
            File::options().write(true).open("/dev/kvm").step(
                "open /dev/kvm (enable virtualisation, or add --accel tcg for slow emulation that \
                 is not a security boundary)",
            )?;
        }
        let qemu = find_program(&self.qemu, "the virtual machine monitor", "qemu-system-x86")?;
        Ok(Self { kernel: kernel::check(&self.kernel)?, qemu, ..self.clone() })
    }

    fn boot_error(&self, error: &io::Error, console: &str) -> SandboxError {
        let cause = if error.kind() == io::ErrorKind::TimedOut {
            let advice = match self.accelerator {
                Accelerator::Kvm => {
                    "If this host is itself a virtual machine, KVM may stall: try --accel tcg"
                }
                Accelerator::Tcg => {
                    "Emulation is slow: raise --boot-timeout, or give the environment less --memory"
                }
            };
            format!("did not boot within {} seconds. {advice}", self.boot_timeout.as_secs())
        } else {
            "ended while it was booting".into()
        };
        let console = if console.is_empty() { "(no output)" } else { console };
        SandboxError::new(format!(
            "the virtual machine {cause}. The last output of QEMU and the console:\n{console}"
        ))
    }
}
