//! The flags that say how a runner makes its sandboxes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use berth_protocol::pool::Isolation;
use berth_proxy::Upstream;
use berth_runner::backend::sandbox;
use berth_sandbox::{Accelerator, Driver, Enforcement, Engine, EngineConfig, Microvm};

use crate::data_dir::DataDir;
use crate::input;

const DEFAULT_CACHE_LIMIT: u64 = 50 << 30;
const DEFAULT_BOOT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Accel {
    Kvm,
    Tcg,
}

#[derive(clap::Args)]
pub(crate) struct KernelDir {
    /// The folder with the kernel for virtual machines [default: kernel in the data folder]
    #[arg(long, value_name = "DIR", env = "BERTH_KERNEL_DIR")]
    kernel_dir: Option<PathBuf>,
}

impl KernelDir {
    pub(crate) fn or_in(&self, folder: &DataDir) -> PathBuf {
        self.kernel_dir.clone().unwrap_or(folder.0.join("kernel"))
    }
}

#[derive(clap::Args)]
pub(crate) struct Drivers {
    /// The OCI runtime for containers [default: runc]
    #[arg(long, value_name = "PROGRAM", env = "BERTH_RUNTIME")]
    runtime: Option<PathBuf>,
    /// The accelerator for virtual machines. tcg is emulation: it is slow, and is not a security
    /// boundary [default: kvm]
    #[arg(long, value_enum, ignore_case = true, env = "BERTH_ACCEL")]
    accel: Option<Accel>,
    /// The QEMU program for virtual machines [default: qemu-system-x86_64]
    #[arg(long, value_name = "PROGRAM")]
    qemu: Option<PathBuf>,
    /// How long a virtual machine may take to boot [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = input::parse_positive_duration)]
    boot_timeout: Option<Duration>,
    #[command(flatten)]
    kernel: KernelDir,
}

impl Drivers {
    /// Refuses a flag that this isolation would ignore. Variables are not refused, because they may
    /// be set for another command.
    fn check(&self, isolation: Isolation) -> Result<()> {
        let is_flag = |is_set: bool, variable| is_set && std::env::var_os(variable).is_none();
        let rules = [
            (is_flag(self.runtime.is_some(), "BERTH_RUNTIME"), Isolation::Container, "--runtime"),
            (is_flag(self.accel.is_some(), "BERTH_ACCEL"), Isolation::Microvm, "--accel"),
            (
                is_flag(self.kernel.kernel_dir.is_some(), "BERTH_KERNEL_DIR"),
                Isolation::Microvm,
                "--kernel-dir",
            ),
            (self.qemu.is_some(), Isolation::Microvm, "--qemu"),
            (self.boot_timeout.is_some(), Isolation::Microvm, "--boot-timeout"),
        ];
        match rules.into_iter().find(|(is_given, needs, _)| *is_given && *needs != isolation) {
            Some((_, needs, flag)) => fail!(InvalidArguments, "{flag} needs --isolation {needs}"),
            None => Ok(()),
        }
    }

    pub(crate) fn driver(&self, isolation: Isolation, folder: &DataDir) -> Result<Driver> {
        self.check(isolation)?;
        Ok(match isolation {
            Isolation::Container => {
                Driver::Container(self.runtime.clone().unwrap_or("runc".into()))
            }
            Isolation::Microvm => Driver::Microvm(Microvm {
                kernel: self.kernel.or_in(folder),
                qemu: self.qemu.clone().unwrap_or("qemu-system-x86_64".into()),
                accelerator: if let Some(Accel::Tcg) = self.accel {
                    Accelerator::Tcg
                } else {
                    Accelerator::Kvm
                },
                boot_timeout: self.boot_timeout.unwrap_or(DEFAULT_BOOT_TIMEOUT),
            }),
            Isolation::Process | Isolation::Sidecar => fail!(
                InvalidArguments,
                "this command needs --isolation container or microvm, not {isolation}"
            ),
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Sandboxes {
    #[command(flatten)]
    drivers: Drivers,
    /// The size limit for the cache of unpacked layers. The least recently used are removed first
    /// [default: 50GiB]
    #[arg(long, value_name = "SIZE", env = "BERTH_CACHE_LIMIT", value_parser = input::parse_bytes)]
    cache_limit: Option<u64>,
    /// How many spare sandboxes to keep ready for each recently used snapshot. 0 means none
    /// [default: 1 for the containers of `berth up`, otherwise 0]
    #[arg(long, value_name = "N", env = "BERTH_WARM")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=256))]
    warm: Option<u16>,
}

impl Sandboxes {
    pub(crate) fn check(&self, isolation: Isolation) -> Result<()> {
        if self.cache_limit.is_some() && !isolation.makes_sandboxes() {
            fail!(
                InvalidArguments,
                "--cache-limit needs --isolation container or microvm. Other isolations do not \
                 unpack layers"
            );
        } else if self.warm.is_some_and(|count| count > 0) && !isolation.makes_sandboxes() {
            fail!(
                InvalidArguments,
                "--warm needs --isolation container or microvm. To keep runners ready, use the \
                 orchestrator's --min-idle"
            );
        }
        self.drivers.check(isolation)
    }

    pub(crate) fn warm_by_default(self, is_warm: bool) -> Self {
        Self { warm: self.warm.or(Some(is_warm.into())), ..self }
    }

    pub(crate) async fn open(
        self,
        isolation: Isolation,
        is_shared: bool,
        folder: &DataDir,
        upstream: Arc<Upstream>,
    ) -> Result<sandbox::Sandboxes> {
        let engine = match isolation {
            Isolation::Sidecar => Engine::in_pod(&folder.sandboxes()).await?,
            _ => {
                let driver = self.drivers.driver(isolation, folder)?;
                Engine::open(&EngineConfig { folder: folder.sandboxes(), is_shared, driver })?
            }
        };
        if let Some(Err(warning)) = engine.enforcement().as_ref().map(describe_cgroups) {
            tracing::warn!("{warning}");
        }
        let (cache_limit, warm) =
            (self.cache_limit.unwrap_or(DEFAULT_CACHE_LIMIT), self.warm.unwrap_or(0).into());
        Ok(sandbox::Sandboxes { engine, upstream, cache_limit, warm })
    }
}

/// Describes how limits are enforced. It is an error if any limit has no cgroup, and so is less
/// exact.
pub(crate) fn describe_cgroups(Enforcement { without_cgroup, .. }: &Enforcement) -> Result<String> {
    let fallback = |limit: &&str| match *limit {
        "CPU" => "CPU is limited by pinning to whole processors at a low priority",
        "memory" => "memory is limited by a watcher",
        _ => "processes are limited by RLIMIT_NPROC",
    };
    if !without_cgroup.is_empty() {
        bail!(
            "berth has no cgroup of its own, so {}. For exact limits, run it as root or as a \
             systemd service with Delegate=yes",
            without_cgroup.iter().map(fallback).collect::<Vec<_>>().join(", and ")
        );
    }
    Ok("CPU, memory and process limits are enforced".into())
}
