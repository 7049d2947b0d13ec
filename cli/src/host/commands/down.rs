//! `berth down`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use berth_sandbox::{Driver, Engine, EngineConfig};
use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::Context;
use crate::data_folder::DataFolder;

#[derive(clap::Args)]
pub(crate) struct Down {
    /// Also remove the unpacked layers. For an ordinary user, they have owners that rm cannot
    /// remove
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
        let folder = context.folder()?;
        let was_running = folder.has_server();
        stop_server(&folder).await?;
        if self.clear_cache && folder.sandboxes().exists() {
            let config = EngineConfig {
                folder: folder.sandboxes(),
                is_shared: false,
                driver: Driver::Container(self.runtime),
            };
            Engine::open(&config)?.clear_layers().await?;
        }
        let text = if was_running { "berth has stopped." } else { "berth was not running." };
        context.format.print(&json!({"stopped": was_running}), |_| text.into())
    }
}

/// Returns once the folder has no server.
pub(super) async fn stop_server(folder: &DataFolder) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    while folder.has_server() {
        if Instant::now() > deadline {
            bail!("the server has not stopped. See {}", folder.log().display());
        } else if let Some(pid) = folder.ready_server().and_then(Pid::from_raw) {
            rustix::process::kill_process(pid, Signal::TERM).context("cannot signal the server")?;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
