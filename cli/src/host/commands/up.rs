//! `berth up`.

use std::sync::Arc;

use anyhow::Result;
use berth_control::Storage;
use berth_protocol::client::Client;
use berth_protocol::pool::Isolation;
use berth_runner::{Runner, RunnerConfig, Timing};

use crate::data_dir::DataDir;
use crate::host::idle::IdleTracker;
use crate::host::process::{
    ClaudeBin, UpstreamFlags, check_claude, prepare_to_serve, reexec_in_cgroup, stop_signal,
};
use crate::host::sandboxes::Sandboxes;
use crate::host::service::{Service, Settings};
use crate::{Context, input};

#[derive(clap::Args)]
pub(crate) struct Up {
    #[command(flatten)]
    settings: Settings,
    /// How many sessions may have a sandbox at once. When another needs one, the session that has
    /// been idle longest is suspended
    #[arg(long, value_name = "N", default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    capacity: u32,
    /// How sessions are isolated: container or microvm [default: the same as last time, or
    /// container]
    #[arg(long)]
    isolation: Option<Isolation>,
    #[command(flatten)]
    claude: ClaudeBin,
    #[command(flatten)]
    sandboxes: Sandboxes,
    #[command(flatten)]
    upstream: UpstreamFlags,
    /// Exit after this long with no requests, no routines, and no sessions that are queued or
    /// working
    #[arg(long, value_name = "DURATION", value_parser = input::parse_seconds)]
    exit_when_idle: Option<u64>,
    /// Detach from the terminal, and exit quietly if a server is already running
    #[arg(long, hide = true)]
    background: bool,
}

impl Up {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        reexec_in_cgroup()?;
        if self.background {
            rustix::process::setsid()?;
        }
        prepare_to_serve()?;
        let data_dir = context.data_dir()?;
        data_dir.create()?;
        match data_dir.lock_for_server()? {
            Some(_lock) => self.serve(context, &data_dir).await,
            None if self.background => Ok(()),
            None => fail!(
                ServerRunning,
                "berth is already running for {}. Stop it with: berth down",
                data_dir.0.display()
            ),
        }
    }

    async fn serve(self, context: &Context, data_dir: &DataDir) -> Result<()> {
        let stop = stop_signal()?;
        let upstream = Arc::new(self.upstream.build());
        let claude_bin = check_claude(self.claude.claude_bin.as_deref(), true)?;
        let mut service = Service::open(
            self.settings,
            data_dir,
            Storage::in_folder(data_dir.control()),
            upstream.clone(),
        )
        .await?;
        let control = service.control.clone();
        let activity = IdleTracker::default();
        let isolation = self.isolation.unwrap_or(control.built_in_isolation(None).await?);
        require!(
            isolation.makes_sandboxes(),
            InvalidArguments,
            "berth up needs --isolation container or microvm"
        );
        let sandboxes = self.sandboxes.warm_by_default(isolation == Isolation::Container);
        let backend = sandboxes.open(isolation, false, data_dir, upstream).await?.into();
        control
            .set_built_in_disk(berth_sandbox::Space::limit_in(&data_dir.sandboxes(), None)?.bytes);
        // Stored only now, so that an isolation which this host cannot run does not become the
        // default.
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
        let ready = service.serve(activity.track(router), data_dir)?;
        if !self.background {
            service.print_ready(context.format, data_dir)?;
        }

        let is_busy = async || runner.is_busy() || control.has_work().await.unwrap_or(true);
        let wait_for_end = async {
            tokio::select! {
                () = stop.cancelled() => {}
                () = activity.wait_until_idle(is_busy, self.exit_when_idle) => {
                    tracing::info!("exiting, because the server is idle");
                }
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
