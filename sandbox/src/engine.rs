//! One host's sandboxes and unpacked layers, in a folder that it has locked.

mod cache;
mod launch;

use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use berth_protocol::Digest;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use cache::HeldLayer;
use launch::Launcher;

use crate::container::{Capacity, Cgroups, Limits};
use crate::disk::image;
use crate::error::{self, Result, SandboxError, Step, blocking};
use crate::gateway::Gateway;
use crate::layer::{self, Ownership, PackedLayer};
use crate::microvm::Microvm;
use crate::pod::Pod;
use crate::sandbox::{Monitor, Sandbox};
use crate::supervisor::{self, Channel, Identity, Kind, Request, SupervisorProcess, id_ranges};

pub struct EngineConfig {
    pub folder: PathBuf,
    /// Whether other engines may use the folder at the same time, and so share its unpacked
    /// layers.
    pub is_shared: bool,
    pub driver: Driver,
}

pub enum Driver {
    /// An OCI runtime with runc's command line: a path, or a name in `PATH`.
    Container(PathBuf),
    Microvm(Microvm),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// Unpacked layers, the lowest first.
    pub layers: Vec<Digest>,
    pub limits: Limits,
    /// A program of the host, shown read-only at [`crate::AGENT_PROGRAM`].
    pub agent_program: Option<PathBuf>,
    /// From [`Engine::user_key`]. Sandboxes with different keys never share host ids.
    pub user: String,
}

impl SandboxSpec {
    /// The topmost comes first. The kernel refuses a repeat, and a lower copy would add nothing.
    pub(crate) fn stack_in(&self, layers: &Path) -> Vec<PathBuf> {
        let mut seen = std::collections::HashSet::new();
        self.layers
            .iter()
            .rev()
            .filter(|digest| seen.insert(**digest))
            .map(|digest| layers.join(digest.hex()))
            .collect()
    }
}

pub struct Enforcement {
    /// The limits for which berth has no cgroup.
    pub without_cgroup: Vec<&'static str>,
    /// Whether a sandbox has a filesystem of its own. Otherwise a watcher limits its disk.
    pub has_disk_quota: bool,
    /// How users are kept apart, in words.
    pub ids: String,
}

/// Dropping it ends every sandbox, and blocks until nothing of them is left.
pub struct Engine {
    /// Its own, and locked.
    folder: PathBuf,
    cache: cache::Cache,
    supervisor: Mutex<Arc<SupervisorProcess>>,
    home: Home,
    capacity: Capacity,
}

/// Where the supervisor is.
enum Home {
    Child(Arc<Launcher>),
    Pod(Pod, #[expect(dead_code, reason = "it is the lock on the folder")] File),
}

impl Engine {
    /// Locks the folder, and starts the supervisor, which removes whatever an earlier run left. This
    /// blocks.
    pub fn open(config: &EngineConfig) -> Result<Self> {
        let (top, identity) = (private_folder(&config.folder)?, Identity::of_this_user()?);
        let (kind, ownership, cache) = match &config.driver {
            Driver::Container(runtime) => {
                let runtime = find_program(runtime, "the container runtime", "runc")?;
                (Kind::Container { runtime }, identity.ownership(), cache::Cache::open(&top)?)
            }
            Driver::Microvm(microvm) => {
                if !identity.is_host_root() {
                    return Err(SandboxError::new(
                        "the isolation microvm needs root, to make each machine's network and to give QEMU a user of its own",
                    ));
                }
                let kind = Kind::Microvm(microvm.checked()?);
                (kind, Ownership::Machine, cache::Cache::open(&top.join(cache::DISKS))?)
            }
        };
        let (folder, lock) =
            if config.is_shared { lock_free_slot(&top)? } else { (top.clone(), lock(&top)?) };
        check_identity(&top, &identity)?;

        let prefix =
            format!("berth-{:.12}", Digest::of(folder.as_os_str().as_encoded_bytes()).hex());
        let cgroups = Cgroups::create(prefix, &folder.join("cgroups.json"))?;
        let layers = cache.layers.clone();
        let config = supervisor::Config {
            folder: folder.clone(),
            layers,
            kind,
            identity,
            ownership,
            cgroups,
        };
        let launcher = Arc::new(Launcher::new(config, lock));
        let supervisor =
            launcher.running().inspect_err(|_| launcher.config.cgroups.remove_all())?;
        Ok(Self::new(folder, cache, supervisor, Home::Child(launcher)))
    }

    fn new(
        folder: PathBuf,
        cache: cache::Cache,
        supervisor: Arc<SupervisorProcess>,
        home: Home,
    ) -> Self {
        let capacity = Capacity::of_this_host();
        Self { folder, cache, supervisor: Mutex::new(supervisor), home, capacity }
    }

    /// Waits for the agent's container of this pod. That is then its one sandbox, which each start
    /// resets.
    pub async fn in_pod(folder: &Path) -> Result<Self> {
        let folder = private_folder(folder)?;
        let (lock, cache) = (lock(&folder)?, cache::Cache::open(&folder)?);
        let (pod, supervisor) = blocking(Pod::accept).await?;
        Ok(Self::new(folder, cache, SupervisorProcess::new(supervisor, None), Home::Pod(pod, lock)))
    }

    /// In a pod, the variables of the agent's container.
    pub fn pod_variables(&self) -> Option<&berth_protocol::variables::Variables> {
        match &self.home {
            Home::Pod(pod, _) => Some(&pod.variables),
            Home::Child(_) => None,
        }
    }

    fn config(&self) -> Option<&supervisor::Config> {
        if let Home::Child(launcher) = &self.home { Some(&launcher.config) } else { None }
    }

    /// The limits that a sandbox gets on this host when it asks for these.
    pub fn fit(&self, limits: Limits) -> Limits {
        self.config().map_or(limits, |_| self.capacity.fit(limits))
    }

    /// It is empty where every sandbox has ids of its own, so that a warm one can serve any user.
    pub fn user_key(&self, user: &str) -> String {
        self.config().filter(|config| !config.identity.is_host_root()).map_or("", |_| user).into()
    }

    /// What enforces each limit on this host, and whose ids the sandboxes have.
    pub fn enforcement(&self) -> Option<Enforcement> {
        let config = self.config()?;
        let is_machine = matches!(config.kind, Kind::Microvm(_));
        let limits = [("cpu", "CPU"), ("memory", "memory"), ("pids", "processes")].into_iter();
        Some(Enforcement {
            without_cgroup: limits
                .filter(|(name, _)| !is_machine && !config.cgroups.has(name))
                .map(|(_, it)| it)
                .collect(),
            has_disk_quota: is_machine || image::can_mount(),
            ids: id_ranges::describe(&config.identity),
        })
    }

    /// The supervisor that is running. If the last one has died, this starts another.
    pub async fn supervisor(&self) -> Result<Arc<SupervisorProcess>> {
        let last = error::lock(&self.supervisor).clone();
        if !last.has_ended() {
            return Ok(last);
        }
        let Home::Child(launcher) = &self.home else {
            return Err(SandboxError::new("the agent's container has ended"));
        };
        let launcher = launcher.clone();
        let supervisor = blocking(move || launcher.running()).await?;
        *error::lock(&self.supervisor) = supervisor.clone();
        Ok(supervisor)
    }

    /// Replaces the supervisor whenever it dies. It returns only in a pod, whose supervisor cannot be
    /// replaced.
    pub async fn supervise(&self) -> SandboxError {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            match (self.supervisor().await, &self.home) {
                (Ok(_), _) => {}
                (Err(error), Home::Pod(..)) => return error,
                (Err(error), Home::Child(_)) => {
                    tracing::error!(%error, "cannot start another sandbox supervisor")
                }
            }
        }
    }

    pub async fn start(&self, spec: SandboxSpec) -> Result<(Sandbox, Gateway)> {
        let (stream, guest_end) = UnixStream::pair().step("open a stream to the guest")?;
        let (errors, errors_end) = std::io::pipe().step("open a pipe")?;
        let (supervisor, (questions, questions_end)) = (self.supervisor().await?, Channel::pair()?);
        let request = Request::Start(SandboxSpec { limits: self.fit(spec.limits), ..spec });
        let channel = supervisor
            .request(&request, &[guest_end.as_fd(), errors_end.as_fd(), questions_end.as_fd()])?;
        drop((guest_end, errors_end, questions_end));
        let (channel, (started, sockets)) =
            blocking(move || channel.receive::<Result<()>>().map(|reply| (channel, reply))).await?;
        if let Err(error) = started {
            // Every writer has ended by now.
            let mut said = Vec::new();
            errors.take(4096).read_to_end(&mut said).step("read the runtime's error")?;
            return Err(SandboxError::new(
                format!("{error}: {}", String::from_utf8_lossy(&said))
                    .trim_end_matches([' ', ':', '\n']),
            ));
        }
        let gateway = match (&self.home, <[OwnedFd; 2]>::try_from(sockets)) {
            (Home::Pod(pod, _), _) => pod.gateway()?,
            (_, Ok([tcp, dns])) => {
                Gateway { tcp: tcp.into(), dns: dns.into(), is_redirected: false }
            }
            _ => return Err(SandboxError::new("too many open files to start a sandbox")),
        };
        let is_machine =
            self.config().is_some_and(|config| matches!(config.kind, Kind::Microvm(_)));
        let monitor = Monitor::new(questions, supervisor, is_machine);
        Ok((Sandbox::new(channel, stream, self.folder.clone(), monitor)?, gateway))
    }

    /// Makes a minimal system from this host's apt sources. Each line of its log goes to `log`.
    pub async fn bootstrap(&self, log: mpsc::Sender<String>) -> Result<PackedLayer> {
        let (tar, tar_end) = std::io::pipe().step("open a pipe")?;
        let (lines, lines_end) = std::io::pipe().step("open a pipe")?;
        let reply = self.request(&Request::Bootstrap, &[tar_end.as_fd(), lines_end.as_fd()])?;
        drop((tar_end, lines_end));
        tokio::task::spawn_blocking(move || {
            let mut lines = BufReader::new(lines).split(b'\n').map_while(|line| line.ok());
            lines
                .try_for_each(|line| log.blocking_send(String::from_utf8_lossy(&line).into_owned()))
        });
        let scratch = self.folder.clone();
        blocking(move || {
            let packed = PackedLayer::write(&scratch, |out| layer::compress_archive(tar, out));
            reply.outcome::<()>().and(packed)
        })
        .await
    }

    fn request(&self, request: &Request, descriptors: &[BorrowedFd]) -> Result<Channel> {
        let supervisor = error::lock(&self.supervisor).clone();
        supervisor.request(request, descriptors)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        error::lock(&self.supervisor).end();
        if let Home::Child(launcher) = &self.home {
            launcher.close();
        }
    }
}

/// Layers hold set-id programs, which no other user of the host may reach.
fn private_folder(folder: &Path) -> Result<PathBuf> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.and_then(|()| fs::set_permissions(folder, fs::Permissions::from_mode(0o700)))
        .and_then(|()| folder.canonicalize())
        .step(format_args!("use the folder {}", folder.display()))
}

pub(crate) fn find_program(name: &Path, what: &str, package: &str) -> Result<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    // Debian keeps runc in sbin, which an ordinary user's PATH lacks.
    let folders =
        std::env::split_paths(&search).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
    let found = if name.components().count() > 1 {
        Some(name.to_owned())
    } else {
        folders.map(|f| f.join(name)).find(|path| path.is_file())
    };
    found.and_then(|path| path.canonicalize().ok()).ok_or_else(|| {
        SandboxError::new(format!(
            "{what} {} is not installed. On Debian: sudo apt-get install {package}",
            name.display()
        ))
    })
}

/// Waits a little, because the supervisor of a killed run holds the lock until its sandboxes are gone.
fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join("lock")).step(format_args!("lock {}", folder.display()))?;
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20))
            }
            locked => {
                return locked.map(|()| file).step(format_args!(
                    "lock {}, which another runner may be using",
                    folder.display()
                ));
            }
        }
    }
}

/// The lowest, so that what a killed engine left is soon swept.
fn lock_free_slot(top: &Path) -> Result<(PathBuf, File)> {
    let mut slot = 0;
    loop {
        let folder = private_folder(&top.join(format!("slots/{slot}")))?;
        let file =
            File::create(folder.join("lock")).step(format_args!("lock {}", folder.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => slot += 1,
            locked => {
                return locked
                    .step(format_args!("lock {}", folder.display()))
                    .map(|()| (folder, file));
            }
        }
    }
}

/// Unpacked layers have the host's ids in them, and are wrong under any other mapping.
fn check_identity(folder: &Path, identity: &Identity) -> Result<()> {
    let record = folder.join("ids");
    match fs::read_to_string(&record) {
        Ok(recorded) if !recorded.is_empty() && recorded != identity.to_string() => {
            Err(SandboxError::new(format!(
                "{} was made by another user, or with other subordinate ids. It is only a cache: remove it as root",
                folder.display()
            )))
        }
        Ok(recorded) if !recorded.is_empty() => Ok(()),
        _ => fs::write(&record, identity.to_string())
            .step(format_args!("write {}", record.display())),
    }
}
