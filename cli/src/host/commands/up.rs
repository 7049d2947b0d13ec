//! `berth up`.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use berth_control::Storage;
use berth_protocol::client::Client;
use berth_protocol::pool::Isolation;
use berth_runner::{Runner, RunnerConfig, Timing};

use crate::data_folder::DataFolder;
use crate::host::activity::Activity;
use crate::host::process::{
    ClaudeBin, Reach, check_claude, obtain_cgroup, prepare_to_serve, stop_signal,
};
use crate::host::sandboxes::Sandboxes;
use crate::host::service::{Service, Settings};
use crate::{Context, input};

#[derive(clap::Args)]
pub(crate) struct Up {
    #[command(flatten)]
    settings: Settings,
    /// How many sessions may have a sandbox at once. For one more, the session that has been idle
    /// longest is suspended
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    capacity: u32,
    /// container or microvm [default: as last time, at first container]
    #[arg(long)]
    isolation: Option<Isolation>,
    #[command(flatten)]
    claude: ClaudeBin,
    #[command(flatten)]
    sandboxes: Sandboxes,
    #[command(flatten)]
    reach: Reach,
    /// Exit after this long with no request, no routine, and no session that is queued or at work
    #[arg(long, value_name = "DURATION", value_parser = input::seconds)]
    exit_when_idle: Option<u64>,
    /// Leave the terminal's session, and exit quietly if a server is running already
    #[arg(long, hide = true)]
    background: bool,
}

impl Up {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        obtain_cgroup()?;
        if self.background {
            rustix::process::setsid()?;
        }
        prepare_to_serve()?;
        let folder = context.folder()?;
        folder.create()?;
        match folder.lock_for_server()? {
            Some(_lock) => self.serve(context, &folder).await,
            None if self.background => Ok(()),
            None => bail!(
                "berth is already running for {}. Stop it with: berth down",
                folder.0.display()
            ),
        }
    }

    async fn serve(self, context: &Context, folder: &DataFolder) -> Result<()> {
        let (stop, upstream) = (stop_signal()?, Arc::new(self.reach.upstream()));
        let claude_bin = check_claude(self.claude.claude_bin.as_deref(), true)?;
        let mut service = Service::open(
            self.settings,
            folder,
            Storage::in_folder(folder.control()),
            upstream.clone(),
        )
        .await?;
        let (control, activity) = (service.control.clone(), Activity::default());
        let isolation = self.isolation.unwrap_or(control.built_in_isolation(None).await?);
        ensure!(isolation.makes_sandboxes(), "berth up needs --isolation container or microvm");
        let sandboxes = self.sandboxes.warm_by_default(isolation == Isolation::Container);
        let backend = sandboxes.open(isolation, false, folder, upstream).await?.into();
        control.set_built_in_disk(berth_sandbox::Space::limit_in(&folder.sandboxes(), None)?.bytes);
        // Only now, so that a choice which this host cannot run does not last.
        control.built_in_isolation(Some(isolation)).await?;
        let config = RunnerConfig {
            capacity: self.capacity as usize,
            claude_bin,
            backend,
            timing: Timing::default(),
            self_hosted: None,
        };
        let router = control.router();

        // The runner has a listener of its own, so it needs no certificate and its polls do not
        // count as use.
        let url = service.serve_privately(router.clone()).await?;
        let client = Client::new(&url, control.enrol_local_runner(self.capacity).await?)?;
        let runner = Runner::new(client, config);
        let ready = service.serve(activity.watch(router), context, folder)?;

        let is_busy = async || runner.is_busy() || control.has_work().await.unwrap_or(true);
        let wait_for_end = async {
            tokio::select! {
                () = stop.cancelled() => {}
                () = activity.idle(is_busy, self.exit_when_idle) => tracing::info!("exiting, with nothing to do"),
                () = control.reconcile() => {}
            }
            drop(ready);
            runner.stop();
        };
        let running = async {
            let _stop = stop.clone().drop_guard();
            runner.run().await
        };
        let ((), ran) = tokio::join!(wait_for_end, running);
        drop(runner);
        service.close().await;
        Ok(ran.map(drop)?)
    }
}
