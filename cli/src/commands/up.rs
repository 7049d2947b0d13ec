//! `berth up`.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use berth_control::{Control, ControlConfig};
use berth_protocol::HostRule;
use berth_protocol::client::Client;
use berth_runner::{Runner, RunnerConfig};
use berth_sandbox::{Engine, EngineConfig};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::activity::Activity;
use crate::data_folder::{ClientFile, DataFolder};
use crate::host::{Programs, Reach, obtain_cgroup, prepare_to_serve};
use crate::{Context, input, listen};

const RUNNER_NAME: &str = "local";

#[derive(clap::Args)]
pub(crate) struct Up {
    /// The address of the API [default: a free port on loopback, the same as last time if it can be]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The address that others reach the API at, for links to sessions
    #[arg(long, value_name = "URL")]
    public_url: Option<url::Url>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How many sandboxes may exist at once. Further sessions queue
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    capacity: u32,
    /// The kind of sandbox
    #[arg(long, value_enum, default_value_t = Isolation::Container)]
    isolation: Isolation,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    reach: Reach,
    /// Add a host to the trusted level. Repeatable
    #[arg(long, value_name = "HOST[:PORT]")]
    trust: Vec<HostRule>,
    /// Exit after this long with no request, and no session that is queued or has a sandbox
    #[arg(long, value_name = "DURATION", value_parser = input::seconds)]
    exit_when_idle: Option<u64>,
    /// Leave the terminal's session, and exit quietly if a server is running already
    #[arg(long, hide = true)]
    background: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Isolation {
    Container,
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
            None => bail!("berth is already running for {}. Stop it with: berth down", folder.0.display()),
        }
    }

    async fn serve(self, context: &Context, folder: &DataFolder) -> Result<()> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let tls = self
            .tls_cert
            .as_ref()
            .zip(self.tls_key.as_ref())
            .map(|(chain, key)| listen::tls_acceptor(chain, key))
            .transpose()?;
        let claude_bin = self.programs.claude_bin.as_deref().map(std::path::absolute).transpose()?;
        claude_bin.as_deref().map(|path| berth_runner::find_claude(Some(path))).transpose()?;
        let earlier = folder.client_file();
        let public = self.bind(earlier.as_ref()).await?;
        let local_url = local_url(public.local_addr()?, tls.is_some());
        let public_url =
            self.public_url.as_ref().map_or(local_url.clone(), |url| url.as_str().trim_end_matches('/').into());

        let engine = match self.isolation {
            Isolation::Container => {
                Engine::open(&EngineConfig { folder: folder.sandboxes(), runtime: self.programs.runtime })?
            }
        };
        engine.unenforced_limits().inspect(|warning| tracing::warn!("{warning}"));
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.control())?;
        let config =
            ControlConfig { folder: folder.control(), public_url: public_url.clone(), operator_trusted: self.trust };
        let control = Control::open(config).await?;
        let token = control.first_owner_token(earlier.map(|file| file.token)).await?;

        // The runner has a listener of its own, so it needs no certificate and its polls do not count as use.
        let private = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let client = Client::new(
            &format!("http://{}", private.local_addr()?),
            control.enrol_runner(RUNNER_NAME, self.capacity).await?,
        )?;
        let upstream = self.reach.upstream();
        let runner =
            Runner::new(client, engine, upstream, RunnerConfig { capacity: self.capacity as usize, claude_bin });

        let (stop_runner, stop_serving, activity) =
            (CancellationToken::new(), CancellationToken::new(), Activity::default());
        // A certificate is for the public name.
        let url = if tls.is_some() { public_url } else { local_url };
        let servers = [
            tokio::spawn(listen::serve(public, tls, activity.watch(control.router()), stop_serving.clone())),
            tokio::spawn(listen::serve(private, None, control.router(), stop_serving.clone())),
        ];
        let ready = folder.announce(&ClientFile { url: url.clone(), token })?;
        context.format.print(&json!({"url": url, "data_dir": folder.0}), |_| format!("berth is ready at {url}"))?;

        let wait_for_end = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                () = activity.idle(&control, self.exit_when_idle) => tracing::info!("exiting, with nothing to do"),
                () = control.reconcile() => {}
                () = stop_runner.cancelled() => {}
            }
            drop(ready);
            stop_runner.cancel();
        };
        let running = async {
            let _stop = stop_runner.clone().drop_guard();
            runner.run(stop_runner.clone()).await
        };
        let ((), ran) = tokio::join!(wait_for_end, running);

        control.end_leases(RUNNER_NAME).await?;
        control.close();
        stop_serving.cancel();
        // A client that has stopped reading must not keep the server alive.
        let _ = tokio::time::timeout(Duration::from_secs(3), futures_util::future::join_all(servers)).await;
        Ok(ran?)
    }

    async fn bind(&self, earlier: Option<&ClientFile>) -> Result<TcpListener> {
        if let Some(address) = &self.listen {
            return TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"));
        }
        let port = earlier.and_then(|file| url::Url::parse(&file.url).ok()?.port()).unwrap_or(0);
        Ok(TcpListener::bind(&[port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))[..]).await?)
    }
}

fn local_url(mut address: SocketAddr, tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("{}://{address}", if tls { "https" } else { "http" })
}
