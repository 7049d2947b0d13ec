//! One host's sandboxes and unpacked layers, in a folder that it has locked.

mod cache;

use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use berth_protocol::Digest;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use cache::HeldLayer;

use crate::container::{Cgroups, Limits};
use crate::error::{Result, SandboxError, Step, blocking};
use crate::gateway::Gateway;
use crate::keeper::{self, Channel, Identity, Request};
use crate::layer::{self, PackedLayer};
use crate::sandbox::Sandbox;

pub struct EngineConfig {
    pub folder: PathBuf,
    /// An OCI runtime with runc's command line: a path, or a name in `PATH`.
    pub runtime: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// Unpacked layers, the lowest first.
    pub layers: Vec<Digest>,
    pub limits: Limits,
    /// A program of the host, shown read-only at [`crate::AGENT_PROGRAM`].
    pub agent_program: Option<PathBuf>,
}

/// Dropping it ends every sandbox, and blocks until nothing of them is left.
pub struct Engine {
    config: keeper::Config,
    keeper: Channel,
    outer: Mutex<Child>,
    held: cache::Holds,
    _lock: File,
}

impl Engine {
    /// Locks the folder, removes whatever an earlier run left, and starts the keeper. This blocks.
    pub fn open(config: &EngineConfig) -> Result<Self> {
        let step = format!("use the folder {}", config.folder.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&config.folder).step(&step)?;
        // Layers hold set-id programs, which no other user of the host may reach.
        fs::set_permissions(&config.folder, fs::Permissions::from_mode(0o700)).step(&step)?;
        let folder = config.folder.canonicalize().step(&step)?;
        let runtime = find_program(&config.runtime)?;
        let identity = Identity::of_this_user()?;
        let lock = lock(&folder)?;
        check_identity(&folder, identity)?;

        let prefix = format!("berth-{:.12}", Digest::of(folder.as_os_str().as_encoded_bytes()).hex());
        let cgroups = Cgroups::create(prefix, &folder.join("cgroups.json"))?;
        let config = keeper::Config { folder, runtime, ownership: identity.ownership(), cgroups };
        // Made here, so that they belong to the user and not to the keeper's root.
        [config.work(), config.layers(), config.folder.join(cache::USES)]
            .into_iter()
            .try_for_each(fs::create_dir_all)
            .step(&step)?;
        let (keeper, outer) = keeper::launch(&config, identity, &lock).inspect_err(|_| config.cgroups.remove_all())?;
        Ok(Self { config, keeper, outer: Mutex::new(outer), held: Default::default(), _lock: lock })
    }

    /// Says which limits this host cannot enforce, and how to mend that.
    pub fn unenforced_limits(&self) -> Option<String> {
        let names = self.config.cgroups.unenforced();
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
        while self.outer.lock().expect("no panic holds this lock").try_wait().is_ok_and(|status| status.is_none()) {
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
        let [tcp, dns] = <[OwnedFd; 2]>::try_from(sockets)
            .map_err(|_| SandboxError::new("too many open files to start a sandbox"))?;
        Ok((Sandbox::new(channel, stream, self.config.folder.clone())?, Gateway { tcp: tcp.into(), dns: dns.into() }))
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
        let scratch = self.config.folder.clone();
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
        if let Ok(outer) = self.outer.get_mut()
            && let Err(error) = outer.wait()
        {
            tracing::warn!(%error, "cannot wait for the keeper");
        }
        self.config.cgroups.remove_all();
    }
}

fn find_program(name: &Path) -> Result<PathBuf> {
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
            "the container runtime {} is not installed. On Debian: sudo apt-get install runc",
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
