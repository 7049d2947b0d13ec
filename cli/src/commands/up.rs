//! `berth up` and `berth down`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use berth_control::{Control, ControlConfig};
use berth_protocol::client::Client;
use berth_protocol::{Host, HostRule};
use berth_proxy::Upstream;
use berth_runner::{Runner, RunnerConfig};
use berth_sandbox::{Engine, EngineConfig};
use ipnet::IpNet;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::data_folder::{ClientFile, DataFolder};
use crate::{Context, input, listen};

const RUNNER_NAME: &str = "local";

/// Set once berth has started itself again in a cgroup of its own.
const DELEGATED: &str = "BERTH_DELEGATED";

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

/// The programs that a runner needs.
#[derive(clap::Args)]
pub(crate) struct Programs {
    /// The OCI runtime
    #[arg(long, value_name = "PROGRAM", env = "BERTH_RUNTIME", default_value = "runc")]
    pub(crate) runtime: PathBuf,
    /// Claude Code's native program [default: claude in PATH]
    #[arg(long, value_name = "PATH", env = "BERTH_CLAUDE_BIN")]
    pub(crate) claude_bin: Option<PathBuf>,
}

/// What the proxy may dial, beyond any policy.
#[derive(clap::Args)]
pub(crate) struct Reach {
    /// Let the proxy reach this private, loopback or link-local network, under its rules. Repeatable
    #[arg(long, value_name = "CIDR", value_parser = network)]
    allow_private: Vec<IpNet>,
    /// Have the proxy resolve a name to this address. Repeatable
    #[arg(long, value_name = "NAME=IP", value_parser = host_entry)]
    add_host: Vec<(Host, IpAddr)>,
}

impl Reach {
    pub(crate) fn upstream(self) -> Upstream {
        Upstream::new(self.allow_private, self.add_host.into_iter().collect())
    }
}

/// Starts the log, and raises the limit on open files: each proxy may hold a thousand connections.
pub(crate) fn prepare_to_serve() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    Ok(rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: most.map(|most| most.min(1 << 20)), maximum: most },
    )?)
}

fn network(text: &str) -> Result<IpNet, String> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write a network such as 10.0.0.0/8".into())
}

fn host_entry(text: &str) -> Result<(Host, IpAddr), String> {
    let parse = || text.split_once('=').and_then(|(name, address)| name.parse().ok().zip(address.parse().ok()));
    parse().ok_or("write a name and an address, such as db.internal=10.0.0.5".into())
}

/// Starts this command again in a cgroup of its own, where limits need one and systemd can give it.
pub(crate) fn obtain_cgroup() -> Result<()> {
    match std::env::var_os(DELEGATED).is_none().then(berth_sandbox::delegating_command).flatten() {
        Some(mut command) => Err(command
            .arg(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .env(DELEGATED, "1")
            .exec()
            .into()),
        None => Ok(()),
    }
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
        let runner = Runner::new(
            client,
            Arc::new(engine),
            upstream,
            RunnerConfig { capacity: self.capacity as usize, claude_bin },
        );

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

/// Whether users are calling the API. Each request in flight holds a clone of the inner `Arc`.
#[derive(Default)]
struct Activity(Arc<AtomicBool>);

impl Activity {
    fn watch(&self, router: axum::Router) -> axum::Router {
        let activity = Arc::downgrade(&self.0);
        router.layer(axum::middleware::from_fn(move |request, next: axum::middleware::Next| {
            let in_flight = activity.upgrade().inspect(|was_used| was_used.store(true, Ordering::Relaxed));
            async move { (next.run(request).await, in_flight).0 }
        }))
    }

    /// Resolves after this many seconds with no request and no work.
    async fn idle(&self, control: &Control, seconds: Option<u64>) {
        let Some(limit) = seconds.map(Duration::from_secs) else { return std::future::pending().await };
        let mut last_use = Instant::now();
        while last_use.elapsed() < limit {
            tokio::time::sleep(limit / 20).await;
            let has_requests = self.0.swap(false, Ordering::Relaxed) || Arc::strong_count(&self.0) > 1;
            if has_requests || control.is_busy().await.unwrap_or(true) {
                last_use = Instant::now();
            }
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Down {
    /// Also remove the unpacked layers. For an ordinary user, they have owners that rm cannot remove
    #[arg(long)]
    clear_cache: bool,
    /// The OCI runtime, which --clear-cache needs
    #[arg(long, value_name = "PROGRAM", env = "BERTH_RUNTIME", default_value = "runc", hide = true)]
    runtime: PathBuf,
}

impl Down {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let folder = context.folder()?;
        let (was_running, deadline) = (folder.has_server(), Instant::now() + Duration::from_secs(120));
        while folder.has_server() {
            if let Some(pid) = folder.ready_server().and_then(Pid::from_raw) {
                rustix::process::kill_process(pid, Signal::TERM).context("cannot signal the server")?;
            } else if Instant::now() > deadline {
                bail!("the server has not stopped. See {}", folder.log().display());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        if self.clear_cache && folder.sandboxes().exists() {
            Engine::open(&EngineConfig { folder: folder.sandboxes(), runtime: self.runtime })?.clear_layers().await?;
        }
        let text = if was_running { "berth has stopped." } else { "berth was not running." };
        context.format.print(&json!({"stopped": was_running}), |_| text.into())
    }
}
