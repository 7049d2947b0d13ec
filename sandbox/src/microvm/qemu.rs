//! QEMU's process: a user of its own, its seccomp filter, the gateway's network, and few devices.

use std::collections::VecDeque;
use std::fs;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::JoinHandle;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};

use super::{Accelerator, Microvm, disks, kernel};
use crate::container::Limits;
use crate::error::{Result, Step};
use crate::gateway::TAP;
use crate::mounts::{Mount, OPEN_PATH};

/// How much of the console's end is kept, and how many lines of that an error shows.
const LAST_WORDS: usize = 8 << 10;
const LAST_LINES: usize = 10;

const MIN_MEMORY: u64 = 128 << 20;

/// Dropping it ends the machine.
pub(super) struct Qemu {
    process: Child,
    console: Option<JoinHandle<VecDeque<u8>>>,
}

/// Gives the calling thread a `/dev` with only what QEMU needs, owned by its user.
pub(super) fn own_devices((uid, gid): (u32, u32)) -> Result<Mount> {
    const STEP: &str = "make QEMU's devices";
    rustix::mount::mount("berth", "/dev", "tmpfs", MountFlags::NOSUID, c"mode=755").step(STEP)?;
    let mounted = Mount("/dev".into());
    fs::create_dir("/dev/net").step(STEP)?;
    for (path, major, minor) in [
        ("/dev/null", 1, 3),
        ("/dev/urandom", 1, 9),
        ("/dev/net/tun", 10, 200),
        ("/dev/kvm", 10, 232),
    ] {
        mknodat(
            CWD,
            path,
            FileType::CharacterDevice,
            Mode::RUSR | Mode::WUSR,
            makedev(major, minor),
        )
        .step(STEP)?;
        std::os::unix::fs::chown(path, Some(uid), Some(gid)).step(STEP)?;
    }
    Ok(mounted)
}

impl Qemu {
    /// `ports` are the streams of the guest and of the init.
    pub(super) fn start(
        microvm: &Microvm,
        limits: &Limits,
        (uid, gid): (u32, u32),
        ports: [OwnedFd; 2],
    ) -> Result<Self> {
        let (mut console, console_end) =
            UnixStream::pair().step("open the virtual machine's console")?;
        let ([guest, init], mut command) = (ports, Command::new(&microvm.qemu));
        command.args(arguments(microvm.accelerator, limits).split_whitespace());
        command
            .arg("-append")
            .arg(kernel_line(microvm.accelerator))
            .current_dir(OPEN_PATH)
            .env_clear()
            .uid(uid)
            .gid(gid);
        let process = command.stdin(guest).stdout(init).stderr(OwnedFd::from(console_end)).spawn();
        let mut qemu = Self {
            process: process.step(format_args!("start {}", microvm.qemu.display()))?,
            console: None,
        };
        fs::write(
            format!("/proc/{}/oom_score_adj", qemu.process.id()),
            crate::container::oom_score().to_string(),
        )
        .step("rank QEMU for the kernel's OOM killer")?;
        let keep_the_end = move || {
            let (mut end, mut more) = (VecDeque::new(), [0; LAST_WORDS]);
            while let Ok(length @ 1..) = console.read(&mut more) {
                end.extend(&more[..length]);
                end.drain(..end.len().saturating_sub(LAST_WORDS));
            }
            end
        };
        qemu.console = Some(
            std::thread::Builder::new()
                .spawn(keep_the_end)
                .step("read the virtual machine's console")?,
        );
        Ok(qemu)
    }

    /// The process is reaped only when this is dropped, so its id is still its own.
    pub(super) fn kill(&self) {
        let _ = rustix::process::kill_process(Pid::from_child(&self.process), Signal::KILL);
    }

    /// Ends the machine.
    pub(super) fn last_words(mut self) -> String {
        let console = self.console.take();
        drop(self);
        let end = Vec::from(console.and_then(|reader| reader.join().ok()).unwrap_or_default());
        let text = String::from_utf8_lossy(&end).replace(|c: char| c.is_control() && c != '\n', "");
        let mut lines: Vec<_> = text.trim().lines().collect();
        // What follows a panic is the kernel's stack.
        lines.truncate(
            lines
                .iter()
                .position(|line| line.contains("Kernel panic"))
                .map_or(usize::MAX, |at| at + 1),
        );
        lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("berth: cannot end a virtual machine: {error}");
        }
    }
}

fn arguments(accelerator: Accelerator, limits: &Limits) -> String {
    let mebibytes = limits.memory_bytes.max(MIN_MEMORY) >> 20;
    let cpus = (limits.cpus.ceil() as usize)
        .min(std::thread::available_parallelism().map_or(1, usize::from));
    let processor = match accelerator {
        Accelerator::Kvm => "-accel kvm -cpu host",
        Accelerator::Tcg => "-accel tcg -cpu max,-la57",
    };
    let (kernel, initrd, read_only, writable, outbox) =
        (kernel::KERNEL, kernel::INITRD, disks::READ_ONLY, disks::WRITABLE, disks::OUTBOX);
    // Nothing on the two writable disks outlives the machine, so they are never flushed.
    format!(
        "-M microvm,pit=on,pic=on,rtc=on {processor} -smp {cpus} -m {mebibytes}M -kernel {kernel} -initrd {initrd}
         -nodefaults -no-user-config -no-reboot -display none
         -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny
         -chardev socket,id=guest,fd=0 -chardev socket,id=init,fd=1 -chardev socket,id=console,fd=2 -serial chardev:console
         -drive id=layers,if=none,file={read_only},format=vmdk,readonly=on -device virtio-blk-device,drive=layers
         -drive id=writable,if=none,file={writable},format=raw,cache=unsafe,discard=unmap,werror=report
         -device virtio-blk-device,drive=writable
         -drive id=outbox,if=none,file={outbox},format=raw,cache=unsafe,werror=report -device virtio-blk-device,drive=outbox
         -device virtio-serial-device,max_ports=3 -device virtserialport,chardev=guest,nr=1 -device virtserialport,chardev=init,nr=2
         -netdev tap,id=gateway,ifname={TAP},script=no,downscript=no -device virtio-net-device,netdev=gateway
         -device virtio-rng-device"
    )
}

fn kernel_line(accelerator: Accelerator) -> String {
    let line = "console=ttyS0 quiet panic=-1 reboot=t cryptomgr.notests".to_owned();
    if accelerator == Accelerator::Kvm {
        return line;
    }
    // An emulated kernel hangs when it measures the time stamp counter, which runs at the host's
    // rate.
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let megahertz = processors
        .lines()
        .find_map(|line| line.strip_prefix("cpu MHz")?.split(':').nth(1)?.trim().parse().ok());
    format!("{line} tsc_early_khz={:.0}", megahertz.unwrap_or(2500.0) * 1000.0)
}
