//! The image step: fetching an image, or building it and finding its package registries.

use std::collections::{BTreeSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::egress::{Decision, EgressRecord, Policy};
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::image::{ImageContent, Registry};
use berth_protocol::lease::{Checkpoint, ImageGrant, Plan};
use berth_protocol::session::StepStatus;
use berth_proxy::Phase;
use tokio::sync::{mpsc, watch};

use super::SandboxBackend;
use super::boot::{self, BootRequest, Booted};
use super::cache::{fetch_layers, store_layer};
use crate::error::{Result, RunnerError};
use crate::retry::retry;
use crate::script::{Script, ScriptResult};
use crate::session::Session;
use crate::session::steps::Steps;

const RECIPE_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
const PROBE_TIMEOUT: Duration = Duration::from_secs(300);
const PACKAGE_MANAGERS: [&str; 5] = ["apt", "pip", "npm", "cargo", "conda"];

/// The status of `probe.sh` if the image does not have the package manager.
const NOT_INSTALLED: i32 = 100;

/// How much of a failed bootstrap's output its error repeats.
const TAIL_LINES: usize = 15;

/// The server has one session build an image, while the others wait for it.
pub(super) async fn fetch_or_build(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    steps: &Steps<'_>,
) -> Result<(ImageContent, StepStatus)> {
    let (client, lease) = (session.client(), session.lease());
    let mut has_waited = false;
    let (from, recipe, fallback) = loop {
        match retry(|| client.request_image(lease, has_waited)).await? {
            ImageGrant::Wait => {
                steps.progress(None, "Waiting for another session to build the image").await;
                has_waited = true;
            }
            ImageGrant::Ready { image } => {
                return fetch(backend, session, &image).await.map(|status| (image, status));
            }
            ImageGrant::Build { from, recipe, fallback } => break (from, recipe, fallback),
        }
    };
    if fallback.is_some() {
        let notice =
            "This version of berth has a new default image. Building it takes a few minutes, once.";
        steps.reporter.notice(notice).await;
    }
    // All users share an image, so nothing from this session's environment may reach the build.
    let plan = Plan {
        environment: EnvironmentSpec::default(),
        repositories: Vec::new(),
        upload: None,
        ..session.plan.clone()
    };
    let built = build(backend, &session.with_plan(&plan), from, recipe, steps).await;
    let image = match (built, fallback) {
        (Err(error), Some(old)) => {
            let warning = "Warning: the new default image could not be built, so sessions use the \
                           old one. berth tries again in a day. To try now, run: berth image build";
            steps.reporter.notice(format!("{warning}\n{error}")).await;
            fetch(backend, session, &old).await?;
            old
        }
        (built, _) => built?,
    };
    retry(|| client.store_image(lease, &image)).await?;
    Ok((image, StepStatus::Done))
}

pub(super) async fn fetch(
    backend: &SandboxBackend,
    session: &Session<'_>,
    image: &ImageContent,
) -> Result<StepStatus> {
    let layers = fetch_layers(backend.engine(), session, &image.layers).await?;
    let was_fetched = layers.iter().any(|layer| layer.was_fetched);
    Ok(if was_fetched { StepStatus::Done } else { StepStatus::Cached })
}

async fn build(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    from: Option<ImageContent>,
    recipe: Option<String>,
    steps: &Steps<'_>,
) -> Result<ImageContent> {
    let mut image = match from {
        Some(image) => image,
        None => bootstrap(backend, session, steps).await?,
    };
    if let Some(text) = &recipe {
        steps.progress(None, "Running the recipe").await;
        let mut builder = Builder::boot(backend, session, &image).await?;
        let script = session.script("the recipe", "recipe", text);
        let script = Script { timeout: RECIPE_TIMEOUT, directives: true, ..script };
        builder.run(script, steps).await?.0.success()?;
        steps.progress(None, "Saving the image").await;
        let packed = builder.booted.pack().await?;
        image.layers.push(store_layer(backend.engine(), session, packed).await?);
    }
    image.registries = find_registries(backend, session, &image, steps).await?;
    Ok(image)
}

pub(super) async fn bootstrap(
    backend: &SandboxBackend,
    session: &Session<'_>,
    steps: &Steps<'_>,
) -> Result<ImageContent> {
    steps.progress(None, "Making the base system").await;
    let (log, mut lines) = mpsc::channel::<String>(64);
    let report_output = async {
        let mut tail = VecDeque::new();
        while let Some(line) = lines.recv().await {
            steps.output(format!("{line}\n")).await;
            tail.push_back(line);
            tail.drain(..tail.len().saturating_sub(TAIL_LINES));
        }
        Vec::from(tail).join("\n")
    };
    let (packed, tail) = tokio::join!(backend.engine().bootstrap(log), report_output);
    let packed = packed.map_err(|error| RunnerError::new(format!("{error}:\n{tail}")))?;
    let layer = store_layer(backend.engine(), session, packed).await?;
    Ok(ImageContent { layers: vec![layer], ..ImageContent::default() })
}

/// Has each package manager download a package, and records the hosts that it used. Only a download
/// that succeeds counts, because it shows that those hosts serve packages with no credential.
async fn find_registries(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    image: &ImageContent,
    steps: &Steps<'_>,
) -> Result<Vec<Registry>> {
    let mut builder = Builder::boot(backend, session, image).await?;
    let mut registries = Vec::new();
    for tool in PACKAGE_MANAGERS {
        steps.progress(None, format!("Finding the registries of {tool}")).await;
        let title = format!("the probe of {tool}");
        let script = session.script(&title, "probe", include_str!("../../../../images/probe.sh"));
        let script = Script { arguments: vec![tool.into()], timeout: PROBE_TIMEOUT, ..script };
        match builder.run(script, steps).await {
            Ok((result, _)) if result.status == NOT_INSTALLED => {}
            Ok((result, records)) if result.status == 0 => {
                let allowed = records.into_iter().filter(|it| it.decision == Decision::Allowed);
                let hosts: BTreeSet<_> = allowed.map(|record| record.host).collect();
                registries.push(Registry { tool: tool.into(), hosts: hosts.into_iter().collect() });
            }
            _ => {
                let notice = format!(
                    "{tool} could not download a package, so the network level `trusted` does not \
                     include its hosts. The session's events have its output."
                );
                steps.reporter.notice(notice).await;
            }
        }
    }
    builder.booted.machine.stop(Duration::ZERO, 0).await;
    Ok(registries)
}

/// A sandbox that may reach any public host, and has no secret.
pub(super) struct Builder {
    pub(super) booted: Booted,
    decisions: mpsc::Receiver<EgressRecord>,
    _policy: watch::Sender<Option<Arc<Policy>>>,
}

impl Builder {
    pub(super) async fn boot(
        backend: &Arc<SandboxBackend>,
        session: &Session<'_>,
        image: &ImageContent,
    ) -> Result<Self> {
        let (sender, policy) =
            watch::channel(Some(Arc::new(Policy { allow_all: true, ..Policy::default() })));
        let (audit, decisions) = mpsc::channel(512);
        let origin = Checkpoint { image: image.clone(), snapshot: None, layers: Vec::new() };
        let request =
            BootRequest { origin, phase: Phase::Setup, policy, audit, agent_program: None };
        let booted = boot::boot(backend, session, request).await?;
        Ok(Self { booted, decisions, _policy: sender })
    }

    /// Also returns the proxy's decisions while the script ran. Denials go to the session's log
    /// too.
    pub(super) async fn run(
        &mut self,
        script: Script<'_>,
        steps: &Steps<'_>,
    ) -> Result<(ScriptResult, Vec<EgressRecord>)> {
        let mut records = Vec::new();
        let mut running = pin!(script.run(&self.booted.machine, steps));
        loop {
            tokio::select! {
                biased;
                Some(record) = self.decisions.recv() => {
                    if record.decision == Decision::Denied {
                        let _ = steps.reporter.decisions().send(record.clone()).await;
                    }
                    records.push(record);
                }
                result = &mut running => return Ok((result?, records)),
            }
        }
    }
}
