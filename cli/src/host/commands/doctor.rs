//! `berth doctor`, which checks this host by starting a real sandbox on it.

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Result, anyhow};
use berth_protocol::pool::Isolation;
use berth_protocol::{ErrorCode, error_chain};
use berth_sandbox::{Engine, EngineConfig, Limits, SandboxSpec, Space};
use serde::Serialize;
use serde_json::json;

use crate::Context;
use crate::host::process::{ClaudeBin, reexec_in_cgroup};
use crate::host::sandboxes::{Drivers, describe_cgroups};
use crate::host::systemd::logout_warning;
use crate::output::{join, size};

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// The kind of sandbox to try: container or microvm
    #[arg(long, default_value_t = Isolation::Container)]
    isolation: Isolation,
    #[command(flatten)]
    drivers: Drivers,
    #[command(flatten)]
    claude: ClaudeBin,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Ok,
    /// Sandboxes run, but something else will not work.
    Warning,
    Failed,
}

/// One line of the report.
#[derive(Serialize)]
pub(super) struct Check {
    name: &'static str,
    status: Status,
    message: String,
}

impl Check {
    /// A check whose status is `on_error` if the outcome is an error.
    pub(super) fn new(name: &'static str, on_error: Status, outcome: Result<String>) -> Self {
        match outcome {
            Ok(message) => Self { name, status: Status::Ok, message },
            Err(error) => Self { name, status: on_error, message: error_chain(error.as_ref()) },
        }
    }
}

impl Doctor {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        reexec_in_cgroup()?;
        let mut checks = Vec::new();
        let sandbox = self.try_sandbox(context, &mut checks).await;
        checks.insert(0, Check::new("sandbox", Status::Failed, sandbox));
        let can_bootstrap =
            Command::new("mmdebstrap").arg("--version").stdout(Stdio::null()).status().is_ok();
        let advice = "the default image cannot be built, because mmdebstrap is not installed. On \
                      Debian or Ubuntu: sudo apt-get install mmdebstrap";
        checks.push(Check::new(
            "image",
            Status::Warning,
            can_bootstrap
                .then(|| "mmdebstrap can build the default image".into())
                .ok_or(anyhow!(advice)),
        ));
        let claude = crate::host::process::describe_claude(self.claude.claude_bin.as_deref(), true);
        checks.push(Check::new("claude", Status::Warning, claude));
        check_server(context, &mut checks).await;

        report(context, &checks)
    }

    /// Starts a sandbox from an empty image, since the guest needs nothing from one. It runs in the
    /// data folder, where real sandboxes will run.
    async fn try_sandbox(&self, context: &Context, checks: &mut Vec<Check>) -> Result<String> {
        let data_dir = context.data_dir()?;
        data_dir.create()?;
        let scratch = tempfile::Builder::new().prefix("doctor").tempdir_in(&data_dir.0)?;
        let empty = scratch.path().join("image");
        std::fs::create_dir(&empty)?;
        let engine = Engine::open(&EngineConfig {
            folder: scratch.path().join("sandboxes"),
            is_shared: false,
            driver: self.drivers.driver(self.isolation, &data_dir)?,
        })?;
        if let Some(enforcement) = engine.enforcement() {
            let Space { bytes, files } = Space::limit_in(scratch.path(), None)?;
            let enforcer = if enforcement.has_disk_quota {
                "on its own filesystem"
            } else {
                "and a watcher enforces that limit"
            };
            let disk = format!(
                "by default a session may write {} and {files} files, {enforcer}",
                size(bytes)
            );
            checks.extend([
                Check::new("limits", Status::Warning, describe_cgroups(&enforcement)),
                Check::new("disk", Status::Warning, Ok(disk)),
                Check::new("ids", Status::Warning, Ok(enforcement.ids)),
            ]);
        }
        for (path, cause) in berth_sandbox::leftovers(&data_dir.sandboxes()) {
            let warning = anyhow!(
                "berth cannot remove {} ({cause}). Nothing uses it, so you can remove it as root",
                path.display()
            );
            checks.push(Check::new("leftover", Status::Warning, Err(warning)));
        }

        let image = berth_sandbox::import_image(empty, scratch.path().into()).await?;
        let start = async {
            for packed in &image.layers {
                engine.ensure_layer(packed.layer.digest, async |_| packed.open()).await?;
            }
            let limits =
                Limits { cpus: 1.0, memory_bytes: 256 << 20, processes: 64, disk_bytes: None };
            let layers = image.layers.iter().map(|packed| packed.layer.digest).collect();
            let spec = SandboxSpec {
                layers,
                limits,
                docker: false,
                agent_program: None,
                agent_layer: None,
                user: String::new(),
            };
            let (sandbox, _gateway) = engine.start(spec.clone()).await?;
            sandbox.guest().read("/proc/version", 1).await?;
            // A VM's kernel is not the host's.
            if self.isolation == Isolation::Container {
                checks.push(Check::new("docker", Status::Warning, try_docker(&engine, spec).await));
            }
            sandbox.stop().await
        };
        start.await.and(engine.clear_layers().await)?;
        Ok(format!("a {} started, with its network gateway", self.isolation))
    }
}

async fn try_docker(engine: &Engine, spec: SandboxSpec) -> Result<String> {
    let check = async {
        let (sandbox, _gateway) = engine.start(SandboxSpec { docker: true, ..spec }).await?;
        let checked = berth_sandbox::check_docker(sandbox.guest()).await;
        sandbox.stop().await.and(checked)
    };
    check.await.map_err(|error| anyhow!("environments with --docker cannot start: {error}"))
}

/// Prints the checks, and returns a failure status if any has failed.
pub(super) fn report(context: &Context, checks: &[Check]) -> Result<ExitCode> {
    let failed = checks.iter().filter(|check| check.status == Status::Failed);
    let problems = join(failed.map(|check| format!("{}: {}", check.name, check.message)), "\n");
    let is_ok = problems.is_empty();
    let mut result = json!({"ok": is_ok, "checks": checks});
    if !is_ok {
        result["error"] = json!(problems);
        result["code"] = json!(ErrorCode::HostCheckFailed);
    }
    context.format.print(&result, |_| {
        let line = |check: &Check| {
            format!(
                "{:9}{:9}{}\n",
                json!(check.status).as_str().unwrap_or_default(),
                check.name,
                check.message
            )
        };
        checks.iter().map(line).collect()
    })?;
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn check_server(context: &Context, checks: &mut Vec<Check>) {
    let connect = async {
        let client = context.running_server()?;
        if let Some(warning) = logout_warning(context, client.as_ref()) {
            checks.push(Check::new("service", Status::Warning, Err(anyhow!(warning))));
        }
        let Some(client) = client else {
            return Ok("not running. The next command will start it".into());
        };
        let storage = client.storage().await?;
        let free = |bytes| format!("the server has {} free", bytesize::ByteSize(bytes));
        let space = storage
            .free_bytes
            .map_or("the server stores everything in PostgreSQL and S3".into(), free);
        checks.push(Check::new(
            "storage",
            Status::Failed,
            storage.problem.map_or(Ok(space), |problem| Err(anyhow!(problem))),
        ));
        let providers = crate::output::join(client.connections().await?.model_providers, ", ");
        let model = (!providers.is_empty()).then(|| format!("a key is stored for {providers}"));
        checks.push(Check::new(
            "model",
            Status::Warning,
            model.ok_or(anyhow!("no model key is stored. Add one with: berth model connect")),
        ));
        Ok(format!("{} knows you as {}", client.url(), client.me().await?.email))
    };
    let server = connect.await;
    checks.push(Check::new("server", Status::Failed, server));
}
