//! One host's sandboxes and unpacked layers, in a folder that it has locked.

mod cache;

use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use berth_protocol::Digest;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use cache::HeldLayer;

use crate::container::{Cgroups, Limits};
use crate::error::{Result, SandboxError, Step, blocking};
use crate::gateway::Gateway;
use crate::keeper::{self, Channel, Identity, Kind, Request};
use crate::layer::{self, Ownership, PackedLayer};
use crate::microvm::Microvm;
use crate::pod::Pod;
use crate::sandbox::Sandbox;

pub struct EngineConfig {
    pub folder: PathBuf,
    /// Whether other engines may use the folder at the same time, and so share its unpacked layers.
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

/// Dropping it ends every sandbox, and blocks until nothing of them is left.
pub struct Engine {
    /// Its own, and locked.
    folder: PathBuf,
    cache: cache::Cache,
    keeper: Channel,
    home: Home,
    _lock: File,
}

/// Where the keeper is.
enum Home {
    Child { outer: Child, cgroups: Cgroups, needs_cgroups: bool },
    Pod(Pod),
}

impl Engine {
    /// Locks the folder, removes whatever an earlier run left, and starts the keeper. This blocks.
    pub fn open(config: &EngineConfig) -> Result<Self> {
        let (top, identity) = (private_folder(&config.folder)?, Identity::of_this_user()?);
        let (kind, ownership, cache) = match &config.driver {
            Driver::Container(runtime) => {
                let runtime = find_program(runtime, "the container runtime", "runc")?;
                (Kind::Container { runtime }, identity.ownership(), cache::Cache::open(&top)?)
            }
            Driver::Microvm(microvm) => {
                let first_ids = identity.range_of_root().ok_or(SandboxError::new(
                    "the isolation microvm needs root, to make each machine's network and to give QEMU a user of its own",
                ))?;
                let kind = Kind::Microvm { microvm: microvm.checked()?, first_ids };
                (kind, Ownership::Machine, cache::Cache::open(&top.join(cache::DISKS))?)
            }
        };
        let (folder, lock) = if config.is_shared { lock_free_slot(&top)? } else { (top.clone(), lock(&top)?) };
        check_identity(&top, identity)?;

        let prefix = format!("berth-{:.12}", Digest::of(folder.as_os_str().as_encoded_bytes()).hex());
        let cgroups = Cgroups::create(prefix, &folder.join("cgroups.json"))?;
        let config = keeper::Config { folder, layers: cache.layers.clone(), kind, ownership, cgroups };
        // Made here, so that it belongs to the user and not to the keeper's root.
        private_folder(&config.work())?;
        let (keeper, outer) = keeper::launch(&config, identity, &lock).inspect_err(|_| config.cgroups.remove_all())?;
        let needs_cgroups = matches!(config.kind, Kind::Container { .. });
        let home = Home::Child { outer, cgroups: config.cgroups, needs_cgroups };
        Ok(Self { folder: config.folder, cache, keeper, home, _lock: lock })
    }

    /// Waits for the agent's container of this pod. That is then its one sandbox, which each start resets.
    pub async fn in_pod(folder: &Path) -> Result<Self> {
        let folder = private_folder(folder)?;
        let (lock, cache) = (lock(&folder)?, cache::Cache::open(&folder)?);
        let (pod, keeper) = blocking(Pod::accept).await?;
        Ok(Self { folder, cache, keeper, home: Home::Pod(pod), _lock: lock })
    }

    /// In a pod, the variables of the agent's container.
    pub fn pod_variables(&self) -> Option<&berth_protocol::variables::Variables> {
        match &self.home {
            Home::Pod(pod) => Some(&pod.variables),
            Home::Child { .. } => None,
        }
    }

    /// Says which limits this host cannot enforce, and how to mend that.
    pub fn unenforced_limits(&self) -> Option<String> {
        let Home::Child { cgroups, needs_cgroups: true, .. } = &self.home else { return None };
        let names = cgroups.unenforced();
        (!names.is_empty()).then(|| {
            format!(
                "limits on {} are not enforced: berth's cgroup is not delegated to it. Run it as a systemd service with \
                 Delegate=yes, or as root",
                names.join(", ")
            )
        })
    }

    /// Resolves if the keeper dies, after which no sandbox can start.
    pub async fn failed(&self) {
        while !self.keeper.is_closed() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn start(&self, spec: SandboxSpec) -> Result<(Sandbox, Gateway)> {
        let (stream, guest_end) = UnixStream::pair().step("open a stream to the guest")?;
        let (errors, errors_end) = std::io::pipe().step("open a pipe")?;
        let channel = self.request(&Request::Start(spec), &[guest_end.as_fd(), errors_end.as_fd()])?;
        drop((guest_end, errors_end));
        let (channel, (started, sockets)) =
            blocking(move || channel.receive::<Result<()>>().map(|reply| (channel, reply))).await?;
        if let Err(error) = started {
            // Every writer has ended by now.
            let mut said = Vec::new();
            errors.take(4096).read_to_end(&mut said).step("read the runtime's error")?;
            return Err(SandboxError::new(
                format!("{error}: {}", String::from_utf8_lossy(&said)).trim_end_matches([' ', ':', '\n']),
            ));
        }
        let gateway = match (&self.home, <[OwnedFd; 2]>::try_from(sockets)) {
            (Home::Pod(pod), _) => pod.gateway()?,
            (_, Ok([tcp, dns])) => Gateway { tcp: tcp.into(), dns: dns.into(), is_redirected: false },
            _ => return Err(SandboxError::new("too many open files to start a sandbox")),
        };
        Ok((Sandbox::new(channel, stream, self.folder.clone())?, gateway))
    }

    /// Makes a minimal system from this host's apt sources. Each line of its log goes to `log`.
    pub async fn bootstrap(&self, log: mpsc::Sender<String>) -> Result<PackedLayer> {
        let (tar, tar_end) = std::io::pipe().step("open a pipe")?;
        let (lines, lines_end) = std::io::pipe().step("open a pipe")?;
        let reply = self.request(&Request::Bootstrap, &[tar_end.as_fd(), lines_end.as_fd()])?;
        drop((tar_end, lines_end));
        tokio::task::spawn_blocking(move || {
            let mut lines = BufReader::new(lines).split(b'\n').map_while(|line| line.ok());
            lines.try_for_each(|line| log.blocking_send(String::from_utf8_lossy(&line).into_owned()))
        });
        let scratch = self.folder.clone();
        blocking(move || {
            let packed = PackedLayer::write(&scratch, |out| layer::compress_archive(tar, out));
            reply.outcome::<()>().and(packed)
        })
        .await
    }

    fn request(&self, request: &Request, descriptors: &[BorrowedFd]) -> Result<Channel> {
        let (reply, theirs) = Channel::pair()?;
        self.keeper.send(request, &[&[theirs.as_fd()], descriptors].concat())?;
        Ok(reply)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.keeper.finish();
        if let Home::Child { outer, cgroups, .. } = &mut self.home {
            if let Err(error) = outer.wait() {
                tracing::warn!(%error, "cannot wait for the keeper");
            }
            cgroups.remove_all();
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
    let folders = std::env::split_paths(&search).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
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

/// Waits a little, because the keeper of a killed run holds the lock until its sandboxes are gone.
fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join("lock")).step(format_args!("lock {}", folder.display()))?;
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            locked => {
                return locked
                    .map(|()| file)
                    .step(format_args!("lock {}, which another runner may be using", folder.display()));
            }
        }
    }
}

/// The lowest, so that what a killed engine left is soon swept.
fn lock_free_slot(top: &Path) -> Result<(PathBuf, File)> {
    let mut slot = 0;
    loop {
        let folder = private_folder(&top.join(format!("slots/{slot}")))?;
        let file = File::create(folder.join("lock")).step(format_args!("lock {}", folder.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => slot += 1,
            locked => return locked.step(format_args!("lock {}", folder.display())).map(|()| (folder, file)),
        }
    }
}

/// Unpacked layers have the host's ids in them, and are wrong under any other mapping.
fn check_identity(folder: &Path, identity: Identity) -> Result<()> {
    let record = folder.join("ids");
    match fs::read_to_string(&record) {
        Ok(recorded) if !recorded.is_empty() && recorded != identity.to_string() => Err(SandboxError::new(format!(
            "{} was made by another user, or with other subordinate ids. It is only a cache: remove it as root",
            folder.display()
        ))),
        _ => fs::write(&record, identity.to_string()).step(format_args!("write {}", record.display())),
    }
}
