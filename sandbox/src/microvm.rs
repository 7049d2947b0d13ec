//! One virtual machine's life, on a supervisor's thread.
//!
//! Its kernel is the sandbox's to subvert. So the host mounts none of its disks, and bounds all
//! that it reads from it.

mod disk_guard;
mod disks;
mod init;
mod kernel;
mod qemu;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use berth_protocol::image::Layer;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FallocateFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use disk_guard::DiskGuard;
pub(crate) use disks::{Programs, pack_tools, turn_layer_into_disk};
pub(crate) use init::{GUEST_ARGUMENT, INIT_ARGUMENT, enter_and_serve, supervise};
pub use kernel::fetch_kernel;

use crate::container::Limits;
use crate::engine::{SandboxSpec, find_program};
use crate::error::{Result, SandboxError, Step};
use crate::gateway::Unplugged;
use crate::mounts::{bind_on_open_path, own_mounts};
use crate::supervisor::{Channel, Job, Supervisor, id_ranges};
use crate::{cancel, checkpoint, layer, watch};

const MAX_ANSWER: usize = 16 << 10;
const CANCEL_POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accelerator {
    Kvm,
    /// Emulation, which is many times slower, and which QEMU does not support as a security
    /// boundary.
    Tcg,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Microvm {
    /// A folder that [`fetch_kernel`] has filled.
    pub kernel: PathBuf,
    /// A path, or a name in `PATH`.
    pub qemu: PathBuf,
    pub accelerator: Accelerator,
    pub boot_timeout: Duration,
}

/// The first line that the machine's init is sent. It answers when it has booted, and again when
/// the guest runs.
///
/// Each later line is a [`checkpoint::Order`], or is empty and cancels the order before it.
#[derive(Serialize, Deserialize)]
struct Boot {
    /// One for each partition that holds a layer. `Some` if the layer is packed, for the machine
    /// to unpack.
    layers: Vec<Option<Layer>>,
    has_agent: bool,
    limits: Limits,
}

impl Microvm {
    /// With its paths resolved, if this host can run it.
    pub(crate) fn checked(&self) -> Result<Self> {
        if !cfg!(target_arch = "x86_64") {
            return Err(SandboxError::new("the isolation microvm needs an x86-64 host"));
        }
        find_program("mkfs.erofs".as_ref(), "the program", "erofs-utils")?;
        if self.accelerator == Accelerator::Kvm {
            File::options().write(true).open("/dev/kvm").step(
                "open /dev/kvm (switch on virtualisation, or for slow emulation that is no security boundary, add --accel tcg)",
            )?;
        }
        let qemu = find_program(&self.qemu, "the virtual machine monitor", "qemu-system-x86")?;
        Ok(Self { kernel: kernel::check(&self.kernel)?, qemu, ..self.clone() })
    }

    /// Boots a machine, sends its gateway on the job's channel, and ends it when that closes.
    pub(crate) fn run(
        &self,
        supervisor: &Supervisor,
        &Job { folder, channel, questions, .. }: &Job,
        sandbox: &SandboxSpec,
        guest: OwnedFd,
    ) -> Result<()> {
        let claim = id_ranges::claim(&supervisor.config, &sandbox.user)?;
        let (ids, mut disk) =
            (claim.range.ownership.root(), DiskGuard::new(folder, sandbox.limits.disk_bytes)?);
        own_mounts()?;
        let (boot, outbox, _shown) =
            disks::lay_out(supervisor, &self.kernel, folder, sandbox, ids, disk.size)?;
        let _opened = bind_on_open_path(folder)?;
        let _devices = qemu::own_devices(ids)?;
        let (gateway, _netfilter) = Unplugged::enter()?.plug_tap(ids.0)?;
        let (port, port_end) = UnixStream::pair().step("open a stream to the virtual machine")?;
        let qemu = qemu::Qemu::start(self, &sandbox.limits, ids, [guest, port_end.into()])?;

        let init = Init { port, channel };
        let booted = init.ask::<()>(&boot, Some(Instant::now() + self.boot_timeout));
        match booted.and_then(|_| init.answer::<()>(None)) {
            Ok(booted) => booted?,
            Err(error) => return Err(self.explain(&error, &qemu.last_words())),
        }
        channel.send(&Result::<()>::Ok(()), &[gateway.tcp.as_fd(), gateway.dns.as_fd()])?;
        drop(gateway);
        let was_saved = AtomicBool::new(false);
        let obey = |order: checkpoint::Order, out: &File| {
            let written: Result<Option<Layer>> =
                init.ask(&order, None).step("hear from the virtual machine")?;
            let copy = |layer| {
                collect(&outbox, layer, out).step("copy a layer out of the virtual machine")
            };
            let copied = written.and_then(|layer| layer.map(copy).transpose());
            empty(&outbox)
                .step("empty the virtual machine's disk for layers")
                .and(copied)
                .inspect(|_| was_saved.store(true, Ordering::Relaxed))
        };
        let check = |_, _: &mut _| disk.check(was_saved.swap(false, Ordering::Relaxed));
        watch::during(questions, check, || qemu.kill(), || checkpoint::take_orders(channel, obey))
    }

    fn explain(&self, error: &io::Error, console: &str) -> SandboxError {
        let cause = match error.kind() {
            io::ErrorKind::TimedOut => {
                let advice = match self.accelerator {
                    Accelerator::Kvm => {
                        "Where this host is itself a virtual machine, KVM may stall: try --accel tcg"
                    }
                    Accelerator::Tcg => {
                        "Emulation is slow: raise --boot-timeout, or give the environment less --memory"
                    }
                };
                format!("did not boot within {} seconds. {advice}", self.boot_timeout.as_secs())
            }
            _ => "ended while it was booting".into(),
        };
        let console = if console.is_empty() { "nothing" } else { console };
        SandboxError::new(format!(
            "the virtual machine {cause}. QEMU and its console said:\n{console}"
        ))
    }
}

/// The machine's init, over its port.
struct Init<'a> {
    port: UnixStream,
    channel: &'a Channel,
}

impl Init<'_> {
    fn ask<T: DeserializeOwned>(
        &self,
        question: &impl Serialize,
        deadline: Option<Instant>,
    ) -> io::Result<Result<T>> {
        self.port.set_nonblocking(true)?;
        (&self.port).write_all((serde_json::to_string(question)? + "\n").as_bytes())?;
        self.answer(deadline)
    }

    /// Gives up at the deadline, and when the engine no longer wants the sandbox. Passes a
    /// cancellation on.
    fn answer<T: DeserializeOwned>(&self, deadline: Option<Instant>) -> io::Result<Result<T>> {
        let (mut answer, mut is_cancelled) = (Vec::new(), false);
        while answer.last() != Some(&b'\n') {
            let mut watched = [
                PollFd::new(&self.port, PollFlags::IN),
                PollFd::new(self.channel, PollFlags::RDHUP),
            ];
            rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut watched, CANCEL_POLL.try_into().ok().as_ref())
            })?;
            if !watched[1].revents().is_empty() || answer.len() > MAX_ANSWER {
                return Err(io::ErrorKind::ConnectionAborted.into());
            } else if !watched[0].revents().is_empty() {
                // One byte at a time, because the next answer may follow at once.
                answer.push(0);
                (&self.port).read_exact(answer.last_chunk_mut::<1>().expect("it has a byte"))?;
            } else if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(io::ErrorKind::TimedOut.into());
            } else if !is_cancelled && cancel::is_cancelled() {
                (&self.port).write_all(b"\n")?;
                is_cancelled = true;
            }
        }
        Ok(serde_json::from_slice(&answer)?)
    }
}

/// Takes a layer from the start of the disk that the machine writes them to.
fn collect(outbox: &File, claimed: Layer, out: &File) -> io::Result<Layer> {
    let found = layer::copy(layer::Drain::new(outbox.try_clone()?).take(claimed.bytes), out)?;
    if found.digest == claimed.digest {
        Ok(found)
    } else {
        Err(io::Error::other("it does not have its digest"))
    }
}

fn empty(outbox: &File) -> io::Result<()> {
    let whole = outbox.metadata()?.len();
    Ok(rustix::fs::fallocate(
        outbox,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        0,
        whole,
    )?)
}
