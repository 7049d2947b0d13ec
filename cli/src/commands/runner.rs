//! `berth self-hosted-runner`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_protocol::client::Client;
use berth_protocol::lease::Registration;
use berth_protocol::{Digest, Secret, error_chain};
use berth_runner::Runner;
use serde_json::json;

use crate::host::{Isolation, Reach, Sandboxes, obtain_cgroup, prepare_to_serve, stop_signal};
use crate::{Context, input};

const SECRET_VARIABLE: &str = "SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET";

#[derive(clap::Args)]
pub(crate) struct SelfHosted {
    /// The address of `berth server`
    #[arg(long, value_name = "URL")]
    api_url: String,
    /// A copy of runner-secret, from the server's data folder [default: the value of SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET]
    #[arg(long, value_name = "FILE")]
    environment_secret_file: Option<PathBuf>,
    /// How many sandboxes may exist at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    capacity: u32,
    /// The kind of sandbox
    #[arg(long, value_enum)]
    isolation: Isolation,
    #[command(flatten)]
    sandboxes: Sandboxes,
    #[command(flatten)]
    reach: Reach,
}

impl SelfHosted {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        obtain_cgroup()?;
        prepare_to_serve()?;
        let secret = match (&self.environment_secret_file, std::env::var(SECRET_VARIABLE)) {
            (Some(file), _) => input::read_secret(file)?,
            (None, Ok(value)) => Secret::from_input(&value)?,
            (None, Err(_)) => return Err(anyhow!("give --environment-secret-file, or set {SECRET_VARIABLE}")),
        };
        let (stop, folder, server) = (stop_signal()?, context.folder()?, Client::new(&self.api_url, secret)?);
        folder.create()?;
        // The engine's lock shows that any earlier runner of this name has gone, with its sandboxes.
        let (engine, config) = self.sandboxes.open(self.isolation, self.capacity, &folder)?;
        let registration = Registration { name: name(&folder.lasting_secret("runner-id")?), capacity: self.capacity };
        let register = async {
            loop {
                match server.register(&registration).await {
                    Err(error) if error.is_transient() => {
                        tracing::warn!(error = error_chain(&error), "cannot register yet")
                    }
                    outcome => return outcome,
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let Some(client) = stop.run_until_cancelled(register).await.transpose()? else { return Ok(()) };
        let name = &registration.name;
        context
            .format
            .print(&json!({"name": name, "url": client.url()}), |_| format!("berth is ready as the runner {name}"))?;

        let ran = Runner::new(client.clone(), engine, Arc::new(self.reach.upstream()), config).run(stop).await;
        if let Err(error) = client.leave().await {
            tracing::warn!(error = error_chain(&error), "cannot tell the server, so any leases are left to expire");
        }
        Ok(ran?)
    }
}

/// The same after a restart. Machines that were cloned with the data folder differ in their host names.
fn name(id: &Secret) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let label: String = host.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(48).collect();
    format!("{label}-{:.12}", Digest::of(format!("{host} {}", id.expose())).hex()).trim_start_matches('-').to_owned()
}
