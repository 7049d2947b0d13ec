//! The engine's side of every isolation whose supervisor is a child process on this host.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use berth_protocol::Digest;

use super::{Driver, Isolation};
use crate::cgroups::Cgroups;
use crate::engine::{Cache, Enforcement, Engine, EngineConfig};
use crate::error::{Result, Step};
use crate::gateway::Gateway;
use crate::layer::Ownership;
use crate::limits::{Capacity, Limits};
use crate::state_dir::{check_id_mapping, create_private_dir, lock_dir, lock_free_slot};
use crate::supervisor::{self, Config, Identity, SupervisorProcess, id_ranges, trash};
use crate::thread::lock;

/// What differs between local isolations, as far as the engine can tell.
pub(super) struct Options {
    /// With its paths resolved.
    pub(super) driver: Driver,
    pub(super) identity: Identity,
    /// Who owns the files of unpacked layers.
    pub(super) ownership: Ownership,
    /// The subfolder for the layer cache, if the layers are not stored as plain folders.
    pub(super) cache_subdir: Option<&'static str>,
    /// Whether each sandbox has its own kernel. That kernel then enforces the limits, without the
    /// host's cgroups, and only the guest can see that the disk is full.
    pub(super) has_guest_kernel: bool,
    /// See [`Enforcement::has_disk_quota`].
    pub(super) has_disk_quota: bool,
}

struct Local {
    config: Config,
    has_guest_kernel: bool,
    has_disk_quota: bool,
    capacity: Capacity,
    /// The lock on the engine's folder.
    dir_lock: File,
    /// Locked while a supervisor starts, so that only one does.
    supervisor: Mutex<Option<Arc<SupervisorProcess>>>,
}

/// Locks the engine's folder and starts the supervisor, after removing what a crash left behind.
pub(super) fn open(engine: &EngineConfig, options: Options) -> Result<Engine> {
    let Options { driver, identity, ownership, cache_subdir, has_guest_kernel, has_disk_quota } =
        options;
    let top = create_private_dir(&engine.folder)?;
    let cache = Cache::open(&cache_subdir.map_or(top.clone(), |subdir| top.join(subdir)))?;
    let (dir, dir_lock) =
        if engine.is_shared { lock_free_slot(&top)? } else { (top.clone(), lock_dir(&top)?) };
    check_id_mapping(&top, &identity.to_string())?;

    let prefix = format!("berth-{:.12}", Digest::of(dir.as_os_str().as_encoded_bytes()).hex());
    let cgroups = Cgroups::create(prefix, &dir.join("cgroups.json"))?;
    let layers = cache.layers.clone();
    let local = Local {
        config: Config { dir: dir.clone(), layers, driver, identity, ownership, cgroups },
        has_guest_kernel,
        has_disk_quota,
        capacity: Capacity::of_this_host(),
        dir_lock,
        supervisor: Mutex::default(),
    };
    let supervisor = local.restart_supervisor().inspect_err(|_| local.close())?;
    Ok(Engine::new(dir, cache, supervisor, Arc::new(local)))
}

impl Local {
    fn launch_supervisor(&self) -> Result<Arc<SupervisorProcess>> {
        let config = &self.config;
        config.cgroups.remove_containers();
        let work = config.work_dir();
        trash::move_to_trash(&work, &config.dir)
            .step(format_args!("move {} to the trash", work.display()))?;
        // The engine creates these, so that they belong to the user and not to the supervisor's
        // root.
        for dir in [work, config.copies_dir(), config.ranges_dir(), trash::dir(&config.dir)] {
            create_private_dir(&dir)?;
        }
        supervisor::launch(config, &self.dir_lock)
    }
}

impl Isolation for Local {
    fn restart_supervisor(&self) -> Result<Arc<SupervisorProcess>> {
        let mut current = lock(&self.supervisor);
        if let Some(running) = current.as_ref().filter(|supervisor| !supervisor.has_exited()) {
            return Ok(running.clone());
        }
        if let Some(exited) = current.take() {
            let reason = exited.stop().unwrap_or("the sandbox supervisor has ended");
            tracing::error!("{reason}. Starting another");
        }
        Ok(current.insert(self.launch_supervisor()?).clone())
    }

    fn close(&self) {
        if let Some(supervisor) = lock(&self.supervisor).take() {
            supervisor.stop();
        }
        self.config.cgroups.remove_all();
    }

    fn gateway(&self, sockets: Vec<OwnedFd>) -> Result<Gateway> {
        Gateway::from_sockets(sockets)
    }

    fn fit(&self, limits: Limits) -> Limits {
        self.capacity.fit(limits)
    }

    fn assigns_ids_per_user(&self) -> bool {
        !self.config.identity.is_host_root()
    }

    fn guest_reports_full_disk(&self) -> bool {
        self.has_guest_kernel
    }

    fn enforcement(&self) -> Option<Enforcement> {
        let without_cgroup = [("cpu", "CPU"), ("memory", "memory"), ("pids", "processes")]
            .into_iter()
            .filter(|(controller, _)| {
                !self.has_guest_kernel && !self.config.cgroups.has(controller)
            })
            .map(|(_, limit)| limit)
            .collect();
        let ids = id_ranges::describe(&self.config.identity);
        Some(Enforcement { without_cgroup, has_disk_quota: self.has_disk_quota, ids })
    }
}
