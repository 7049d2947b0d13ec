//! One virtual machine's life, on a keeper's thread.
//!
//! Its kernel is the sandbox's to subvert. So the host mounts none of its disks, and bounds all that it reads from it.

mod disks;
mod init;
mod kernel;
mod qemu;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_protocol::image::Layer;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FallocateFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use disks::{Programs, pack_tools, turn_into_disk};
pub(crate) use init::{GUEST_ARGUMENT, INIT_ARGUMENT, enter_and_serve, supervise};
pub use kernel::fetch_kernel;

use crate::container::Limits;
use crate::engine::{SandboxSpec, find_program};
use crate::error::{Result, SandboxError, Step};
use crate::gateway::Unplugged;
use crate::keeper::{Channel, Keeper};
use crate::mounts::{bind_on_open_path, own_mounts};
use crate::{checkpoint, layer};

const LONGEST_ANSWER: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accelerator {
    Kvm,
    /// Emulation, which is many times slower, and which QEMU does not support as a security boundary.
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

/// The first line that the machine's init is sent. Each later one is a [`checkpoint::Order`].
#[derive(Serialize, Deserialize)]
struct Boot {
    /// How many partitions hold layers.
    layers: usize,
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

    /// Boots a machine as the user and group `ids`, sends its gateway on `channel`, and ends it when that closes.
    pub(crate) fn run(
        &self,
        keeper: &Keeper,
        ids: (u32, u32),
        folder: &Path,
        sandbox: &SandboxSpec,
        guest: OwnedFd,
        channel: &Channel,
    ) -> Result<()> {
        own_mounts()?;
        let (boot, outbox, _shown) = disks::lay_out(keeper, &self.kernel, folder, sandbox, ids)?;
        let _opened = bind_on_open_path(folder)?;
        let _devices = qemu::own_devices(ids)?;
        let (gateway, _netfilter) = Unplugged::enter()?.plug_tap(ids.0)?;
        let (port, port_end) = UnixStream::pair().step("open a stream to the virtual machine")?;
        let qemu = qemu::Qemu::start(self, &sandbox.limits, ids, [guest, port_end.into()])?;

        let init = Init { port, channel };
        match init.ask::<()>(&boot, Some(Instant::now() + self.boot_timeout)) {
            Ok(booted) => booted?,
            Err(error) => return Err(self.explain(&error, &qemu.last_words())),
        }
        channel.send(&Result::<()>::Ok(()), &[gateway.tcp.as_fd(), gateway.dns.as_fd()])?;
        drop(gateway);
        checkpoint::take_orders(channel, |order, out| {
            let written: Option<Layer> = init.ask(&order, None).step("hear from the virtual machine")??;
            written
                .map(|layer| collect(&outbox, layer, out).step("copy a layer out of the virtual machine"))
                .transpose()
        })
    }

    fn explain(&self, error: &io::Error, console: &str) -> SandboxError {
        let cause = match error.kind() {
            io::ErrorKind::TimedOut => {
                let advice = match self.accelerator {
                    Accelerator::Kvm => "Where this host is itself a virtual machine, KVM may stall: try --accel tcg",
                    Accelerator::Tcg => {
                        "Emulation is slow: raise --boot-timeout, or give the environment less --memory"
                    }
                };
                format!("did not boot within {} seconds. {advice}", self.boot_timeout.as_secs())
            }
            _ => "ended while it was booting".into(),
        };
        let console = if console.is_empty() { "nothing" } else { console };
        SandboxError::new(format!("the virtual machine {cause}. QEMU and its console said:\n{console}"))
    }
}

/// The machine's init, over its port.
struct Init<'a> {
    port: UnixStream,
    channel: &'a Channel,
}

impl Init<'_> {
    /// Gives up at the deadline, and when the engine no longer wants the sandbox.
    fn ask<T: DeserializeOwned>(&self, question: &impl Serialize, deadline: Option<Instant>) -> io::Result<Result<T>> {
        self.port.set_nonblocking(true)?;
        (&self.port).write_all((serde_json::to_string(question)? + "\n").as_bytes())?;
        let mut answer = Vec::new();
        while answer.last() != Some(&b'\n') {
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()).try_into().unwrap_or_default());
            let mut watched = [PollFd::new(&self.port, PollFlags::IN), PollFd::new(self.channel, PollFlags::RDHUP)];
            if rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, left.as_ref()))? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            } else if !watched[1].revents().is_empty() || answer.len() > LONGEST_ANSWER {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            let mut more = [0; 1024];
            match (&self.port).read(&mut more)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => answer.extend(&more[..length]),
            }
        }
        Ok(serde_json::from_slice(&answer)?)
    }
}

/// Takes a layer from the start of the disk that the machine writes them to, and empties that.
fn collect(outbox: &File, claimed: Layer, out: &File) -> io::Result<Layer> {
    io::Seek::rewind(&mut &*outbox)?;
    let found = layer::copy(outbox.take(claimed.bytes), out)?;
    let whole = outbox.metadata()?.len();
    rustix::fs::fallocate(outbox, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, whole)?;
    if found.digest == claimed.digest { Ok(found) } else { Err(io::Error::other("it does not have its digest")) }
}
