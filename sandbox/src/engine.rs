//! The engine: starts one host's sandboxes through its supervisor, and caches their layers.

mod cache;

use std::collections::HashSet;
use std::io::{BufRead, BufReader, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_protocol::Digest;
use berth_protocol::variables::Variables;
pub use cache::PinnedLayer;
pub(crate) use cache::{Cache, DISK_IMAGE_CACHE};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::channel::Channel;
use crate::error::{Result, SandboxError, Step};
use crate::gateway::Gateway;
use crate::isolation::{self, Driver, Isolation};
use crate::layer::{self, PackedLayer};
use crate::limits::Limits;
use crate::sandbox::{Monitor, Sandbox};
use crate::supervisor::{Request, SupervisorProcess};
use crate::thread::{blocking, lock, spawn_blocking};

/// How much of a runtime's stderr goes into the error of a failed start.
const MAX_STDERR_BYTES: u64 = 4096;

/// The settings of an [`Engine`].
pub struct EngineConfig {
    /// Where the engine stores unpacked layers and the files of running sandboxes.
    pub folder: PathBuf,
    /// Whether other engines may use the folder at the same time, and so share its unpacked
    /// layers.
    pub is_shared: bool,
    /// The isolation to use.
    pub driver: Driver,
}

/// What a sandbox starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// The lowest comes first. Each must be pinned with [`Engine::ensure_layer`].
    pub layers: Vec<Digest>,
    /// The engine lowers these to what the host has. See [`Engine::fit`].
    pub limits: Limits,
    /// Whether Docker can run in it. A container then gets more capabilities and system calls.
    pub docker: bool,
    /// A program of the host, which is mounted read-only at [`crate::AGENT_PROGRAM`].
    pub agent_program: Option<PathBuf>,
    /// An installed agent, which is mounted read-only at [`berth_protocol::agent::AGENT_DIR`]. It
    /// must be pinned with [`Engine::ensure_agent_layer`].
    pub agent_layer: Option<Digest>,
    /// From [`Engine::user_key`]. Sandboxes with different keys never share host ids.
    pub user: String,
}

impl SandboxSpec {
    /// The layers' folders in `layers_dir`, the topmost first. A repeated layer appears only at its
    /// highest place: the kernel refuses a repeat, and the lower copy would add nothing.
    pub(crate) fn layer_dirs(&self, layers_dir: &Path) -> Vec<PathBuf> {
        let mut seen = HashSet::new();
        self.layers
            .iter()
            .rev()
            .filter(|digest| seen.insert(**digest))
            .map(|digest| layers_dir.join(digest.hex()))
            .collect()
    }
}

/// How this host enforces a sandbox's limits.
pub struct Enforcement {
    /// The names of the limits for which berth has no cgroup.
    pub without_cgroup: Vec<&'static str>,
    /// Whether each sandbox has its own filesystem. Otherwise a watcher limits its disk.
    pub has_disk_quota: bool,
    /// A sentence on how users are separated by host ids.
    pub ids: String,
}

/// Starts sandboxes. Dropping the engine stops them all, and blocks until nothing of them is left.
pub struct Engine {
    /// The state folder that this engine has locked.
    dir: PathBuf,
    cache: Cache,
    /// The latest supervisor, which may have exited.
    supervisor: Mutex<Arc<SupervisorProcess>>,
    isolation: Arc<dyn Isolation>,
}

impl Engine {
    /// Locks the folder, removes whatever a crash left there, and waits until the supervisor is
    /// ready. This blocks.
    pub fn open(config: &EngineConfig) -> Result<Self> {
        isolation::open(config)
    }

    /// As [`Self::open`] with [`Driver::Pod`], without blocking while the agent's container starts.
    pub async fn in_pod(dir: &Path) -> Result<Self> {
        let config = EngineConfig { folder: dir.into(), is_shared: false, driver: Driver::Pod };
        blocking(move || Self::open(&config)).await
    }

    pub(crate) fn new(
        dir: PathBuf,
        cache: Cache,
        supervisor: Arc<SupervisorProcess>,
        isolation: Arc<dyn Isolation>,
    ) -> Self {
        Self { dir, cache, supervisor: Mutex::new(supervisor), isolation }
    }

    /// In a pod, the environment variables of the agent's container.
    pub fn pod_variables(&self) -> Option<&Variables> {
        self.isolation.image_variables()
    }

    /// The limits that a sandbox gets on this host when it asks for `limits`.
    pub fn fit(&self, limits: Limits) -> Limits {
        self.isolation.fit(limits)
    }

    /// The value for [`SandboxSpec::user`]. It is empty where every sandbox has its own host ids,
    /// so that a warm sandbox can serve any user.
    pub fn user_key(&self, user: &str) -> String {
        if self.isolation.assigns_ids_per_user() { user.into() } else { String::new() }
    }

    /// How this host enforces limits. `None` in a pod, where Kubernetes enforces them.
    pub fn enforcement(&self) -> Option<Enforcement> {
        self.isolation.enforcement()
    }

    /// The running supervisor. If the last one has exited, this starts another.
    pub async fn supervisor(&self) -> Result<Arc<SupervisorProcess>> {
        let latest = lock(&self.supervisor).clone();
        if !latest.has_exited() {
            return Ok(latest);
        }
        let isolation = self.isolation.clone();
        let supervisor = blocking(move || isolation.restart_supervisor()).await?;
        *lock(&self.supervisor) = supervisor.clone();
        Ok(supervisor)
    }

    /// Restarts the supervisor whenever it exits. Returns only if that is impossible, as in a pod.
    pub async fn supervise(&self) -> SandboxError {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            match self.supervisor().await {
                Ok(_) => {}
                Err(error @ SandboxError::AgentContainerExited) => return error,
                Err(error) => tracing::error!(%error, "cannot start another sandbox supervisor"),
            }
        }
    }

    /// Starts a sandbox. It has no network until the caller serves the returned gateway.
    pub async fn start(&self, spec: SandboxSpec) -> Result<(Sandbox, Gateway)> {
        let (guest_stream, guest_end) = UnixStream::pair().step("open a stream to the guest")?;
        let (stderr, stderr_end) = std::io::pipe().step("open a pipe")?;
        let (watch_channel, watch_end) = Channel::pair()?;
        let supervisor = self.supervisor().await?;
        let request = Request::Start(SandboxSpec { limits: self.fit(spec.limits), ..spec });
        let channel = supervisor
            .request(&request, &[guest_end.as_fd(), stderr_end.as_fd(), watch_end.as_fd()])?;
        drop((guest_end, stderr_end, watch_end));

        let (channel, (started, sockets)) =
            blocking(move || channel.receive::<Result<()>>().map(|reply| (channel, reply))).await?;
        started.map_err(|error| with_stderr(&error, stderr))?;
        let gateway = self.isolation.gateway(sockets)?;
        let monitor =
            Monitor::new(watch_channel, supervisor, self.isolation.guest_reports_full_disk());
        Ok((Sandbox::new(channel, guest_stream, self.dir.clone(), monitor)?, gateway))
    }

    /// Builds a minimal root filesystem from this host's apt sources. Each line of the build's
    /// output is sent to `log`.
    pub async fn bootstrap(&self, log: mpsc::Sender<String>) -> Result<PackedLayer> {
        let (tar, tar_end) = std::io::pipe().step("open a pipe")?;
        let (lines, lines_end) = std::io::pipe().step("open a pipe")?;
        let reply = self.request(&Request::Bootstrap, &[tar_end.as_fd(), lines_end.as_fd()])?;
        drop((tar_end, lines_end));
        spawn_blocking(move || {
            let mut lines = BufReader::new(lines).split(b'\n').map_while(|line| line.ok());
            lines
                .try_for_each(|line| log.blocking_send(String::from_utf8_lossy(&line).into_owned()))
        });
        let scratch = self.dir.clone();
        blocking(move || {
            let packed = PackedLayer::write(&scratch, |out| layer::compress_archive(tar, out));
            reply.receive_result::<()>().and(packed)
        })
        .await
    }

    fn request(&self, request: &Request, descriptors: &[BorrowedFd]) -> Result<Channel> {
        let supervisor = lock(&self.supervisor).clone();
        supervisor.request(request, descriptors)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        lock(&self.supervisor).stop();
        self.isolation.close();
    }
}

/// Adds the runtime's stderr to the error of a failed start. Every writer of the pipe has exited by
/// then, so the read does not block.
fn with_stderr(error: &SandboxError, stderr: PipeReader) -> SandboxError {
    let mut output = Vec::new();
    // If the read fails, the error still names the failed step.
    let _ = stderr.take(MAX_STDERR_BYTES).read_to_end(&mut output);
    let message = format!("{error}: {}", String::from_utf8_lossy(&output));
    SandboxError::new(message.trim_end_matches([' ', ':', '\n']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_layer_is_mounted_once_at_its_highest_place() {
        let [one, two] = ["one", "two"].map(Digest::of);
        let spec = SandboxSpec {
            layers: vec![one, two, one],
            limits: Limits::EXAMPLE,
            docker: false,
            agent_program: None,
            agent_layer: None,
            user: String::new(),
        };
        assert_eq!(
            spec.layer_dirs("".as_ref()),
            [one, two].map(|layer| PathBuf::from(layer.hex()))
        );
    }
}
