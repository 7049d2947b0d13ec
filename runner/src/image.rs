//! The image step: fetching an image, or building and probing it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::egress::{Decision, EgressRecord, Policy};
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::image::{ImageContent, Registry};
use berth_protocol::lease::{Checkpoint, ImageGrant, Plan};
use berth_protocol::session::StepStatus;
use berth_proxy::Phase;
use tokio::sync::{mpsc, watch};

use crate::error::{Result, RunnerError};
use crate::lease::persist;
use crate::machine::{Boot, Machine};
use crate::script::Script;
use crate::session::Session;
use crate::steps::Steps;

const RECIPE_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
const PROBE_TIMEOUT: Duration = Duration::from_secs(300);
const PACKAGE_MANAGERS: [&str; 5] = ["apt", "pip", "npm", "cargo", "conda"];

/// How `probe.sh` says that the image lacks a package manager.
const NOT_INSTALLED: i32 = 100;

pub(crate) async fn obtain(
    session: &Session<'_>,
    steps: &Steps<'_>,
) -> Result<(ImageContent, StepStatus)> {
    let (client, lease) = (&session.runner.client, &session.tenure.lease);
    let mut waited = false;
    loop {
        match persist(|| client.request_image(lease, waited)).await? {
            ImageGrant::Wait => {
                steps.progress(None, "Waiting for another session to build the image").await;
                waited = true;
            }
            ImageGrant::Ready { image } => {
                return fetch(session, &image).await.map(|status| (image, status));
            }
            ImageGrant::Build { from, recipe, fallback } => {
                // All users share an image, so nothing of this session's own environment may reach
                // its build.
                let plan = Plan {
                    environment: EnvironmentSpec::default(),
                    repositories: Vec::new(),
                    upload: None,
                    ..session.plan.clone()
                };
                if fallback.is_some() {
                    let message = "This version of berth has a new default image. Building it takes a few minutes, once.";
                    steps.reporter.notice(message).await;
                }
                let image = match (
                    build(&Session { plan: &plan, ..*session }, from, recipe, steps).await,
                    fallback,
                ) {
                    (Err(error), Some(old)) => {
                        let warning = "Warning: the new default image could not be built, so sessions use the old one. \
                            berth tries again in a day. To try now, run: berth image build";
                        steps.reporter.notice(format!("{warning}\n{error}")).await;
                        fetch(session, &old).await.map(|_| old)?
                    }
                    (built, _) => built?,
                };
                persist(|| client.store_image(lease, &image)).await?;
                return Ok((image, StepStatus::Done));
            }
        }
    }
}

pub(crate) async fn fetch(session: &Session<'_>, image: &ImageContent) -> Result<StepStatus> {
    let fetched = session.fetch_layers(&image.layers).await?.iter().any(|layer| layer.was_fetched);
    Ok(if fetched { StepStatus::Done } else { StepStatus::Cached })
}

async fn build(
    session: &Session<'_>,
    from: Option<ImageContent>,
    recipe: Option<String>,
    steps: &Steps<'_>,
) -> Result<ImageContent> {
    let mut image = match from {
        Some(image) => image,
        None => bootstrap(session, steps).await?,
    };
    if let Some(text) = &recipe {
        steps.progress(None, "Running the recipe").await;
        let mut builder = Builder::boot(session, &image).await?;
        let script = Script {
            title: "the recipe",
            file: "recipe",
            text,
            arguments: Vec::new(),
            timeout: RECIPE_TIMEOUT,
            directives: true,
        };
        builder.run(script, steps).await?.0.success()?;
        steps.progress(None, "Saving the image").await;
        image.layers.push(session.keep_layer(builder.machine.pack().await?).await?);
    }
    image.registries = probe(session, &image, steps).await?;
    Ok(image)
}

async fn bootstrap(session: &Session<'_>, steps: &Steps<'_>) -> Result<ImageContent> {
    steps.progress(None, "Making the base system").await;
    let (log, mut lines) = mpsc::channel::<String>(64);
    let relay = async {
        let mut last = std::collections::VecDeque::new();
        while let Some(line) = lines.recv().await {
            steps.output(format!("{line}\n")).await;
            last.push_back(line);
            last.drain(..last.len().saturating_sub(15));
        }
        Vec::from(last).join("\n")
    };
    let (packed, tail) = tokio::join!(session.runner.sandboxes()?.engine.bootstrap(log), relay);
    let packed = packed.map_err(|error| RunnerError(format!("{error}:\n{tail}")))?;
    Ok(ImageContent { layers: vec![session.keep_layer(packed).await?], ..ImageContent::default() })
}

/// Only a package manager that succeeded teaches anything: its hosts serve packages with no
/// credential.
async fn probe(
    session: &Session<'_>,
    image: &ImageContent,
    steps: &Steps<'_>,
) -> Result<Vec<Registry>> {
    let mut builder = Builder::boot(session, image).await?;
    let mut registries = Vec::new();
    for tool in PACKAGE_MANAGERS {
        steps.progress(None, format!("Finding the registries of {tool}")).await;
        let (title, text) =
            (&format!("the probe of {tool}"), include_str!("../../images/probe.sh"));
        let script = Script {
            title,
            file: "probe",
            text,
            arguments: vec![tool.into()],
            timeout: PROBE_TIMEOUT,
            directives: false,
        };
        match builder.run(script, steps).await {
            Ok((finished, _)) if finished.status == NOT_INSTALLED => {}
            Ok((finished, decisions)) if finished.status == 0 => {
                let hosts: BTreeSet<_> = decisions
                    .into_iter()
                    .filter(|d| d.decision == Decision::Allowed)
                    .map(|d| d.host)
                    .collect();
                registries.push(Registry { tool: tool.into(), hosts: hosts.into_iter().collect() });
            }
            _ => {
                let advice =
                    "so `trusted` has not learnt its hosts. The session's events have its output";
                steps
                    .reporter
                    .notice(format!("{tool} could not download a package, {advice}."))
                    .await;
            }
        }
    }
    builder.machine.stop(Duration::ZERO, 0).await;
    Ok(registries)
}

/// A machine that may reach any public host, and has no secret.
struct Builder {
    machine: Machine,
    decisions: mpsc::Receiver<EgressRecord>,
    _policy: watch::Sender<Option<Arc<Policy>>>,
}

impl Builder {
    async fn boot(session: &Session<'_>, image: &ImageContent) -> Result<Self> {
        let (sender, policy) =
            watch::channel(Some(Arc::new(Policy { allow_all: true, ..Policy::default() })));
        let (audit, decisions) = mpsc::channel(512);
        let origin = Checkpoint { image: image.clone(), snapshot: None, layers: Vec::new() };
        let boot = Boot { origin, phase: Phase::Setup, policy, audit, agent_program: None };
        Ok(Self { machine: Machine::boot(session, boot).await?, decisions, _policy: sender })
    }

    /// Also returns the proxy's decisions while the script ran. Its denials are reported as the
    /// session's own.
    async fn run(
        &mut self,
        script: Script<'_>,
        steps: &Steps<'_>,
    ) -> Result<(crate::script::Finished, Vec<EgressRecord>)> {
        let mut seen = Vec::new();
        let mut running = std::pin::pin!(script.run(&self.machine, steps));
        loop {
            tokio::select! {
                biased;
                Some(record) = self.decisions.recv() => {
                    if record.decision == Decision::Denied {
                        let _ = steps.reporter.decisions().send(record.clone()).await;
                    }
                    seen.push(record);
                }
                finished = &mut running => return Ok((finished?, seen)),
            }
        }
    }
}
