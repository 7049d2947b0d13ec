//! Sandboxes that are started before their sessions exist.
//!
//! A spare has run only the guest. Nothing serves its gateway, and it knows no policy, variable or
//! secret. It leaves the pool for one session, and never comes back.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::Digest;
use berth_proxy::Authority;
use berth_sandbox::{Gateway, HeldLayer, Preparation, Sandbox, SandboxSpec};
use bytes::Bytes;
use futures_util::{FutureExt, future};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::Sandboxes;
use crate::error::{Result, RunnerError};

/// Only the most recently used snapshots have spares.
const MAX_SHELVES: usize = 4;
const SHELF_LIFE: Duration = Duration::from_secs(30 * 60);

/// Lets the session that took a spare start before the next one competes with it for the
/// processors.
const REFILL_DELAY: Duration = Duration::from_millis(250);

/// A running sandbox that is nobody's yet.
pub(crate) struct Spare {
    pub(crate) sandbox: Sandbox,
    pub(crate) gateway: Gateway,
    /// The sandbox trusts it already.
    pub(crate) authority: Authority,
    pub(crate) layers: Vec<HeldLayer>,
}

impl Spare {
    pub(crate) async fn start(
        own: &Sandboxes,
        spec: SandboxSpec,
        layers: Vec<HeldLayer>,
    ) -> Result<Self> {
        let authority = Authority::generate()?;
        let (sandbox, gateway) = own.engine.start(spec).await?;
        let host_roots = own.upstream.roots().map(Bytes::copy_from_slice).collect();
        sandbox.prepare(Preparation { authority: authority.certificate(), host_roots }).await?;
        Ok(Self { sandbox, gateway, authority, layers })
    }

    fn is_alive(&self) -> bool {
        self.sandbox.guest().ended().now_or_never().is_none()
    }
}

/// Spares of one kind are interchangeable.
#[derive(Clone, PartialEq)]
struct Kind {
    spec: SandboxSpec,
    /// The inode and change time of the agent's program. An upgrade replaces the file that a spare
    /// has mounted.
    agent_version: Option<(u64, i64, i64)>,
}

impl Kind {
    fn of(spec: &SandboxSpec) -> Self {
        let file = spec.agent_program.as_ref().and_then(|path| path.metadata().ok());
        Self {
            spec: spec.clone(),
            agent_version: file.map(|file| (file.ino(), file.ctime(), file.ctime_nsec())),
        }
    }
}

struct Shelf {
    kind: Kind,
    used: Instant,
    spares: Vec<Spare>,
}

#[derive(Default)]
pub(crate) struct WarmPool {
    /// The most recently used first.
    shelves: Mutex<Vec<Shelf>>,
    wanted: Notify,
}

impl WarmPool {
    /// Gives a spare if one is ready, and in any case has more of its kind started.
    pub(crate) fn take(&self, spec: &SandboxSpec) -> Option<Spare> {
        let (kind, mut shelves) = (Kind::of(spec), self.shelves());
        let known = shelves.iter().position(|shelf| shelf.kind == kind);
        let mut spares = known.map(|at| shelves.remove(at).spares).unwrap_or_default();
        spares.retain(Spare::is_alive);
        let spare = spares.pop();
        shelves.insert(0, Shelf { kind, used: Instant::now(), spares });
        shelves.truncate(MAX_SHELVES);
        self.wanted.notify_one();
        spare
    }

    /// Ends the spares that have this layer, and starts no more of them.
    pub(crate) fn forget(&self, layer: Digest) {
        self.shelves().retain(|shelf| !shelf.kind.spec.layers.contains(&layer));
    }

    pub(crate) async fn tend(&self, own: &Sandboxes) -> Infallible {
        loop {
            let _ = timeout(Duration::from_secs(60), self.wanted.notified()).await;
            sleep(REFILL_DELAY).await;
            while let Some(kind) = self.next_to_fill(own.warm) {
                let started = start_from_cache(own, &kind.spec).await;
                let mut shelves = self.shelves();
                match (shelves.iter().position(|shelf| shelf.kind == kind), started) {
                    (Some(at), Ok(spare)) => shelves[at].spares.push(spare),
                    (Some(at), Err(error)) => {
                        tracing::warn!(%error, "cannot start a warm sandbox, so the next session starts its own");
                        shelves.remove(at);
                    }
                    (None, _) => {}
                }
            }
        }
    }

    fn next_to_fill(&self, most: usize) -> Option<Kind> {
        let mut shelves = self.shelves();
        shelves.retain(|shelf| shelf.used.elapsed() < SHELF_LIFE);
        shelves.iter_mut().for_each(|shelf| shelf.spares.retain(Spare::is_alive));
        shelves.iter().find(|shelf| shelf.spares.len() < most).map(|shelf| shelf.kind.clone())
    }

    fn shelves(&self) -> MutexGuard<'_, Vec<Shelf>> {
        self.shelves.lock().expect("no panic holds this lock")
    }
}

/// Only a lease can download a layer.
async fn start_from_cache(own: &Sandboxes, spec: &SandboxSpec) -> Result<Spare> {
    let mut layers = Vec::new();
    for digest in &spec.layers {
        let missing = |_| {
            future::ready(Err(RunnerError(format!("the layer {digest} is no longer on this host"))))
        };
        layers.push(own.engine.ensure_layer(*digest, missing).await?);
    }
    Spare::start(own, spec.clone(), layers).await
}
