//! `berth down`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use berth_sandbox::{Driver, Engine, EngineConfig};
use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::Context;
use crate::data_dir::DataDir;

#[derive(clap::Args)]
pub(crate) struct Down {
    /// Also remove the cache of unpacked layers. Without root, rm cannot remove those files
    #[arg(long)]
    clear_cache: bool,
    /// The OCI runtime, which --clear-cache needs
    #[arg(
        long,
        value_name = "PROGRAM",
        env = "BERTH_RUNTIME",
        default_value = "runc",
        hide = true
    )]
    runtime: PathBuf,
}

impl Down {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let data_dir = context.data_dir()?;
        let was_running = data_dir.has_server();
        stop_server(&data_dir).await?;
        if self.clear_cache && data_dir.sandboxes().exists() {
            let config = EngineConfig {
                folder: data_dir.sandboxes(),
                is_shared: false,
                driver: Driver::Container(self.runtime),
            };
            Engine::open(&config)?.clear_layers().await?;
        }
        let text = if was_running { "berth has stopped." } else { "berth was not running." };
        context.format.print(&json!({"stopped": was_running}), |_| text.into())
    }
}

/// Stops the data folder's server, and waits until it has exited.
pub(super) async fn stop_server(data_dir: &DataDir) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    while data_dir.has_server() {
        if Instant::now() > deadline {
            bail!(
                "timed out waiting for the server to stop. See its log: {}",
                data_dir.log().display()
            );
        } else if let Some(pid) = data_dir.ready_server().and_then(Pid::from_raw) {
            rustix::process::kill_process(pid, Signal::TERM).context("cannot signal the server")?;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
