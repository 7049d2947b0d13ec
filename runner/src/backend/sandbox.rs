//! The back end that gives each session a sandbox behind its own proxy.
//!
//! `berth-sandbox` decides whether that is a container, a virtual machine or a pod's container.

mod agent;
mod boot;
mod cache;
mod crashes;
mod devcontainer;
mod git;
mod image;
mod instance;
mod limits;
mod push_check;
mod snapshot;
mod squash;
mod warm;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use berth_protocol::ErrorCode;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::image::ImageContent;
use berth_protocol::lease::Checkpoint;
use berth_protocol::session::StepStatus;
use berth_proxy::Upstream;
use berth_sandbox::{Engine, SupervisorProcess};

use self::agent::Lookup;
use self::crashes::Crashes;
use self::warm::WarmPool;
use super::{Allocation, AnyBackend, Backend, StartRequest};
use crate::agent_program::AgentProgram;
use crate::error::{Result, RunnerError};
use crate::session::Session;
use crate::session::steps::Steps;
use crate::session::stop::StopReason;

/// The settings of the sandbox back end.
pub struct Sandboxes {
    /// Starts the sandboxes.
    pub engine: Engine,
    /// How their proxies reach the network.
    pub upstream: Arc<Upstream>,
    /// The most bytes that unpacked layers may take, unless more are in use.
    pub cache_limit: u64,
    /// How many sandboxes to keep ready for each recently used snapshot.
    pub warm: usize,
}

impl From<Sandboxes> for AnyBackend {
    fn from(config: Sandboxes) -> Self {
        let (warm, crashes) = Default::default();
        Self(Arc::new(SandboxBackend { warm, crashes, has_run_a_session: false.into(), config }))
    }
}

struct SandboxBackend {
    /// Dropped before the engine in `config`, which waits for its sandboxes to end.
    warm: WarmPool,
    crashes: Crashes,
    /// Whether any sandbox has run a session's code.
    has_run_a_session: AtomicBool,
    config: Sandboxes,
}

impl SandboxBackend {
    fn engine(&self) -> &Engine {
        &self.config.engine
    }

    /// Whether the sandbox is another container of the runner's own pod.
    fn is_sidecar(&self) -> bool {
        self.engine().pod_variables().is_some()
    }

    /// A sidecar pod has an image of its own, and no other sandbox does.
    fn check_isolation(&self, image: &ImageContent) -> Result<()> {
        let message = match (self.is_sidecar(), image.layers.is_empty()) {
            (true, false) => {
                "the session needs a berth image, but a runner with the isolation sidecar can use \
                 only its pod's image. Use a pool with another isolation"
            }
            (false, true) => {
                "the session began in a sidecar pod, so it needs a runner with the isolation \
                 sidecar"
            }
            _ => return Ok(()),
        };
        Err(RunnerError::new(message).with_code(ErrorCode::WrongIsolation))
    }
}

#[async_trait]
impl Backend for SandboxBackend {
    async fn allocate(self: Arc<Self>) -> Box<dyn Allocation> {
        let supervisor = self.engine().supervisor().await.ok();
        Box::new(SandboxAllocation { supervisor, backend: self })
    }

    async fn maintain(&self, client: &Client) -> RunnerError {
        tokio::select! {
            never = cache::trim_periodically(self, client) => match never {},
            never = self.warm.refill(&self.config) => match never {},
            error = self.engine().supervise() => error.into(),
        }
    }
}

struct SandboxAllocation {
    /// The supervisor that was running when the session was claimed.
    supervisor: Option<Arc<SupervisorProcess>>,
    backend: Arc<SandboxBackend>,
}

#[async_trait]
impl Allocation for SandboxAllocation {
    async fn provision(
        &self,
        session: &Session<'_>,
        StartRequest { checkpoint, needs_agent, is_failed_setup }: StartRequest,
        steps: &mut Steps<'_>,
    ) -> Result<()> {
        let backend = &self.backend;
        backend.engine().supervisor().await.map_err(boot::sandbox_failed)?;
        if session.plan.agent_install.is_some() {
            agent::install_once(backend, session, steps).await?;
            steps.end_all(StepStatus::Done).await;
            return Ok(());
        }
        let fetch_image = async {
            match &checkpoint {
                Some(Checkpoint { image, .. }) => {
                    Ok((image.clone(), image::fetch(backend, session, image).await?))
                }
                None => image::fetch_or_build(backend, session, steps).await,
            }
        };
        let look_up_agent = async {
            if needs_agent { agent::look_up(session).await } else { Ok(Lookup::Found(None)) }
        };
        let ((image, mut status), lookup) = tokio::try_join!(fetch_image, look_up_agent)?;
        backend.check_isolation(&image)?;
        if session.plan.image_build.is_some() {
            steps.end_all(status).await;
            return Ok(());
        }
        let agent_program = match lookup {
            Lookup::Found(program) => program,
            Lookup::Missing(version) => {
                status = StepStatus::Done;
                let layer = agent::install_missing(backend, session, &version, steps).await?;
                Some(AgentProgram::Installed(layer))
            }
        };
        backend.has_run_a_session.store(true, Ordering::SeqCst);
        steps.end(status).await;

        // Not earlier, because building the image may have added trusted hosts.
        let policy = session.lease_handle.fetch_policy().await?;
        for notice in &policy.notices {
            session.reporter.notice(notice).await;
        }
        let mut machine = match checkpoint {
            Some(left) if is_failed_setup => {
                let machine = snapshot::resume_failed_setup(backend, session, left, steps).await?;
                session.machine.get_or_init(|| machine);
                return Ok(());
            }
            None if is_failed_setup => {
                return Err(RunnerError::new("what the setup script left is no longer stored"));
            }
            Some(checkpoint) => {
                snapshot::resume(backend, session, checkpoint, agent_program, steps).await?
            }
            None => snapshot::start(backend, session, &image, agent_program, steps).await?,
        };
        if session.plan.prebuild {
            machine.stop(Duration::ZERO, 0).await;
            steps.end_all(StepStatus::Skipped).await;
            return Ok(());
        }
        machine.add_identity(session, policy.model.as_ref()).await?;
        session.machine.get_or_init(|| machine);
        Ok(())
    }

    async fn explain_crash(&self, session: &Session<'_>, reason: &StopReason) -> Option<Event> {
        self.backend.crashes.explain(session, self.supervisor.as_ref(), reason).await
    }
}
