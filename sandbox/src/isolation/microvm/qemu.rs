//! Runs QEMU as a separate user, with its seccomp filter, in the gateway's network namespace, and
//! with few devices.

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
use crate::error::{Result, Step};
use crate::gateway::TAP;
use crate::limits::Limits;
use crate::mounts::{MountGuard, PUBLIC_PATH};
use crate::procfs::sandbox_oom_score;

/// How much of the end of the console's output is buffered.
const MAX_TAIL_BYTES: usize = 8 << 10;
/// How many lines of the console an error shows.
const MAX_TAIL_LINES: usize = 10;

const MIN_MEMORY: u64 = 128 << 20;

/// A running QEMU process, which is killed on drop.
pub(super) struct Qemu {
    process: Child,
    console: Option<JoinHandle<VecDeque<u8>>>,
}

/// Gives the calling thread a `/dev` with only what QEMU needs, owned by its user.
pub(super) fn mount_devices((uid, gid): (u32, u32)) -> Result<MountGuard> {
    const STEP: &str = "make QEMU's devices";
    rustix::mount::mount("berth", "/dev", "tmpfs", MountFlags::NOSUID, c"mode=755").step(STEP)?;
    let mounted = MountGuard("/dev".into());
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
        let [guest, init] = ports;
        let host_cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut command = Command::new(&microvm.qemu);
        command
            .args(arguments(microvm.accelerator, limits, host_cpus))
            .arg("-append")
            .arg(kernel_command_line(microvm.accelerator, || {
                fs::read_to_string("/proc/cpuinfo").ok()
            }))
            .current_dir(PUBLIC_PATH)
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
            sandbox_oom_score().to_string(),
        )
        .step("set QEMU's OOM score")?;
        let read_tail = move || {
            let mut tail = VecDeque::new();
            let mut buffer = [0; MAX_TAIL_BYTES];
            while let Ok(length @ 1..) = console.read(&mut buffer) {
                tail.extend(&buffer[..length]);
                tail.drain(..tail.len().saturating_sub(MAX_TAIL_BYTES));
            }
            tail
        };
        qemu.console = Some(
            std::thread::Builder::new()
                .spawn(read_tail)
                .step("read the virtual machine's console")?,
        );
        Ok(qemu)
    }

    /// Kills QEMU. The process is reaped only on drop, so its pid cannot have been reused.
    pub(super) fn kill(&self) {
        let _ = rustix::process::kill_process(Pid::from_child(&self.process), Signal::KILL);
    }

    /// Kills QEMU, and returns the last lines of its output and of the VM's console.
    pub(super) fn into_console_tail(mut self) -> String {
        let console = self.console.take();
        drop(self);
        let tail = Vec::from(console.and_then(|reader| reader.join().ok()).unwrap_or_default());
        last_lines(&tail)
    }
}

/// The last lines of a console's output, without control characters. The stack trace that follows a
/// kernel panic is left out.
fn last_lines(console: &[u8]) -> String {
    let text = String::from_utf8_lossy(console).replace(|c: char| c.is_control() && c != '\n', "");
    let mut lines: Vec<_> = text.trim().lines().collect();
    if let Some(panic) = lines.iter().position(|line| line.contains("Kernel panic")) {
        lines.truncate(panic + 1);
    }
    lines[lines.len().saturating_sub(MAX_TAIL_LINES)..].join("\n")
}

impl Drop for Qemu {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("berth: cannot stop a virtual machine: {error}");
        }
    }
}

/// QEMU's arguments, except `-append`. No value contains a space.
fn arguments(accelerator: Accelerator, limits: &Limits, host_cpus: usize) -> Vec<String> {
    use disks::{OUTBOX, READ_ONLY, WRITABLE};
    use kernel::{INITRD, KERNEL};

    let mebibytes = limits.memory_bytes.max(MIN_MEMORY) >> 20;
    let cpus = (limits.cpus.ceil() as usize).min(host_cpus);
    let processor = match accelerator {
        Accelerator::Kvm => "-accel kvm -cpu host",
        Accelerator::Tcg => "-accel tcg -cpu max,-la57",
    };
    // Nothing on the two writable disks outlives the VM, so they are never flushed.
    let scratch_disk = "if=none,format=raw,cache=unsafe,werror=report";
    let lines: &[&str] = &[
        &format!("-M microvm,pit=on,pic=on,rtc=on {processor} -smp {cpus} -m {mebibytes}M"),
        &format!("-kernel {KERNEL} -initrd {INITRD}"),
        "-nodefaults -no-user-config -no-reboot -display none",
        "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
        "-chardev socket,id=guest,fd=0 -chardev socket,id=init,fd=1",
        "-chardev socket,id=console,fd=2 -serial chardev:console",
        // The VM's init relies on this order of the disks.
        &format!("-drive id=layers,if=none,file={READ_ONLY},format=vmdk,readonly=on"),
        "-device virtio-blk-device,drive=layers",
        &format!("-drive id=writable,file={WRITABLE},{scratch_disk},discard=unmap"),
        "-device virtio-blk-device,drive=writable",
        &format!("-drive id=outbox,file={OUTBOX},{scratch_disk}"),
        "-device virtio-blk-device,drive=outbox",
        "-device virtio-serial-device,max_ports=3",
        "-device virtserialport,chardev=guest,nr=1 -device virtserialport,chardev=init,nr=2",
        &format!("-netdev tap,id=gateway,ifname={TAP},script=no,downscript=no"),
        "-device virtio-net-device,netdev=gateway",
        "-device virtio-rng-device",
    ];
    lines.iter().flat_map(|line| line.split(' ')).map(str::to_owned).collect()
}

fn kernel_command_line(
    accelerator: Accelerator,
    read_cpuinfo: impl Fn() -> Option<String>,
) -> String {
    let line = "console=ttyS0 quiet panic=-1 reboot=t cryptomgr.notests".to_owned();
    if accelerator == Accelerator::Kvm {
        return line;
    }
    // An emulated kernel hangs when it calibrates the time stamp counter, so it is given the rate,
    // which is the host's.
    let megahertz = read_cpuinfo()
        .unwrap_or_default()
        .lines()
        .find_map(|line| line.strip_prefix("cpu MHz")?.split(':').nth(1)?.trim().parse().ok());
    format!("{line} tsc_early_khz={:.0}", megahertz.unwrap_or(2500.0) * 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value after each `flag`.
    fn values(limits: Limits, flag: &str) -> Vec<String> {
        let arguments = arguments(Accelerator::Kvm, &limits, 4);
        arguments.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1].clone()).collect()
    }

    #[test]
    fn a_vm_gets_whole_cpus_up_to_the_hosts_and_enough_memory_to_boot() {
        let cpus = |cpus| values(Limits { cpus, ..Limits::EXAMPLE }, "-smp").concat();
        assert_eq!([0.5, 2.5, 16.0].map(cpus), ["1", "3", "4"]);
        let memory =
            |memory_bytes| values(Limits { memory_bytes, ..Limits::EXAMPLE }, "-m").concat();
        assert_eq!([1 << 20, 1 << 30].map(memory), ["128M", "1024M"]);
    }

    #[test]
    fn qemu_is_confined_the_shared_layers_are_read_only_and_the_only_network_is_the_gateway() {
        let values = |flag| values(Limits::EXAMPLE, flag);
        assert!(values("-sandbox")[0].starts_with("on,"));
        let drives = values("-drive");
        assert!(drives[0].contains(disks::READ_ONLY) && drives[0].ends_with("readonly=on"));
        // QEMU would otherwise guess the format from bytes that the VM wrote.
        assert!(drives[1..].iter().all(|drive| drive.contains("format=raw")));
        assert_eq!(values("-netdev"), ["tap,id=gateway,ifname=tap0,script=no,downscript=no"]);
    }

    #[test]
    fn only_an_emulated_kernel_is_given_the_clock_rate() {
        let cpuinfo = || Some("processor\t: 0\ncpu MHz\t\t: 3200.5\n".to_owned());
        assert!(kernel_command_line(Accelerator::Tcg, cpuinfo).ends_with(" tsc_early_khz=3200500"));
        assert!(kernel_command_line(Accelerator::Tcg, || None).ends_with(" tsc_early_khz=2500000"));
        assert!(!kernel_command_line(Accelerator::Kvm, cpuinfo).contains("tsc"));
    }

    #[test]
    fn a_console_is_shown_up_to_its_panic_without_control_characters() {
        let console = b"\x1bboot\r\nKernel panic - no init\r\nCall Trace:\r\n";
        assert_eq!(last_lines(console), "boot\nKernel panic - no init");
    }
}
