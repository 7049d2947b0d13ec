//! Sandboxes that are started before their sessions exist.
//!
//! A warm sandbox has run only the guest. Nothing serves its gateway, and it knows no policy,
//! variable or secret. It leaves the pool for one session, and never comes back.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::Digest;
use berth_proxy::Authority;
use berth_sandbox::{Gateway, PinnedLayer, Preparation, Sandbox, SandboxSpec};
use bytes::Bytes;
use futures_util::{FutureExt, future};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Sandboxes;
use crate::error::{Result, RunnerError};

/// Only the most recently used snapshots have warm sandboxes.
const MAX_GROUPS: usize = 4;
const UNUSED_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Lets the session that took a warm sandbox start before the next one competes with it for CPU.
const REFILL_DELAY: Duration = Duration::from_millis(250);

/// A running sandbox that no session has used.
pub(super) struct FreshSandbox {
    pub(super) sandbox: Sandbox,
    pub(super) gateway: Gateway,
    /// The sandbox trusts it already.
    pub(super) authority: Authority,
    pub(super) layers: Vec<PinnedLayer>,
}

impl FreshSandbox {
    pub(super) async fn start(
        config: &Sandboxes,
        spec: SandboxSpec,
        layers: Vec<PinnedLayer>,
    ) -> Result<Self> {
        let authority = Authority::generate()?;
        let (sandbox, gateway) = config.engine.start(spec).await?;
        let host_roots = config.upstream.roots().map(Bytes::copy_from_slice).collect();
        sandbox.prepare(Preparation { authority: authority.certificate(), host_roots }).await?;
        Ok(Self { sandbox, gateway, authority, layers })
    }

    fn is_alive(&self) -> bool {
        self.sandbox.guest().ended().now_or_never().is_none()
    }
}

/// Sandboxes with the same key are interchangeable.
#[derive(Clone, PartialEq)]
struct Key {
    spec: SandboxSpec,
    /// The inode and change time of the agent's program. An upgrade replaces the file that a
    /// sandbox has mounted.
    agent_version: Option<(u64, i64, i64)>,
}

impl Key {
    fn of(spec: &SandboxSpec) -> Self {
        let file = spec.agent_program.as_ref().and_then(|path| path.metadata().ok());
        Self {
            spec: spec.clone(),
            agent_version: file.map(|file| (file.ino(), file.ctime(), file.ctime_nsec())),
        }
    }
}

struct Group {
    key: Key,
    last_used: Instant,
    ready: Vec<FreshSandbox>,
}

#[derive(Default)]
pub(super) struct WarmPool {
    /// The most recently used first.
    groups: Mutex<Vec<Group>>,
    needs_refill: Notify,
}

impl WarmPool {
    /// Returns a warm sandbox if one is ready. In either case, more like it are started.
    pub(super) fn take(&self, spec: &SandboxSpec) -> Option<FreshSandbox> {
        let (key, mut groups) = (Key::of(spec), self.groups());
        let known = groups.iter().position(|group| group.key == key);
        let mut ready = known.map(|at| groups.remove(at).ready).unwrap_or_default();
        ready.retain(FreshSandbox::is_alive);
        let sandbox = ready.pop();
        groups.insert(0, Group { key, last_used: Instant::now(), ready });
        groups.truncate(MAX_GROUPS);
        self.needs_refill.notify_one();
        sandbox
    }

    /// Ends the warm sandboxes that have this layer, and starts no more of them.
    pub(super) fn forget(&self, layer: Digest) {
        let has_layer =
            |spec: &SandboxSpec| spec.layers.contains(&layer) || spec.agent_layer == Some(layer);
        self.groups().retain(|group| !has_layer(&group.key.spec));
    }

    pub(super) async fn refill(&self, config: &Sandboxes) -> Infallible {
        loop {
            let _ = timeout(Duration::from_secs(60), self.needs_refill.notified()).await;
            sleep(REFILL_DELAY).await;
            while let Some(key) = self.next_to_fill(config.warm) {
                let started = start_from_cache(config, &key.spec).await;
                let mut groups = self.groups();
                match (groups.iter().position(|group| group.key == key), started) {
                    (Some(at), Ok(sandbox)) => groups[at].ready.push(sandbox),
                    (Some(at), Err(error)) => {
                        tracing::warn!(%error, "cannot start a warm sandbox");
                        groups.remove(at);
                    }
                    (None, _) => {}
                }
            }
        }
    }

    fn next_to_fill(&self, target: usize) -> Option<Key> {
        let mut groups = self.groups();
        groups.retain(|group| group.last_used.elapsed() < UNUSED_TIMEOUT);
        groups.iter_mut().for_each(|group| group.ready.retain(FreshSandbox::is_alive));
        groups.iter().find(|group| group.ready.len() < target).map(|group| group.key.clone())
    }

    fn groups(&self) -> MutexGuard<'_, Vec<Group>> {
        self.groups.lock().expect("the lock is not poisoned")
    }
}

/// Downloading a layer needs a lease, and a warm sandbox has none.
async fn start_from_cache(config: &Sandboxes, spec: &SandboxSpec) -> Result<FreshSandbox> {
    let mut layers = Vec::new();
    for digest in spec.layers.iter().chain(&spec.agent_layer) {
        let missing = |_| {
            future::ready(Err(RunnerError::new(format!(
                "the layer {digest} is no longer on this host"
            ))))
        };
        layers.push(config.engine.ensure_layer(*digest, missing).await?);
    }
    FreshSandbox::start(config, spec.clone(), layers).await
}
