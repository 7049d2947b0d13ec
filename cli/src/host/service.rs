//! The control plane as a service: what `berth up` and `berth server` share.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use berth_control::{Control, ControlConfig, Storage};
use berth_protocol::usage::Price;
use berth_protocol::{Host, HostRule, Secret};
use berth_proxy::Upstream;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::data_folder::{ClientFile, DataFolder};
use crate::host::listen;
use crate::{Context, input};

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The address of the API [default: a free port on loopback, the same as last time if it can
    /// be]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The address that others reach the API at, for links to sessions
    #[arg(long, value_name = "URL")]
    public_url: Option<url::Url>,
    /// A further host name that users reach it by. Requests for others are refused. Repeatable
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<Host>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Make this a token of the first owner, in place of the last that was given so
    #[arg(long, value_name = "FILE")]
    owner_token_file: Option<PathBuf>,
    /// Make this a secret of the pool named default, in place of the last that was given so
    #[arg(long = "default-pool-secret-file", value_name = "FILE")]
    pool_secret_file: Option<PathBuf>,
    /// Add a host to the trusted level. Repeatable
    #[arg(long, value_name = "HOST[:PORT]")]
    trust: Vec<HostRule>,
    /// Dollars for a million tokens of each model whose name contains MODEL, in place of the list
    /// price. Repeatable
    #[arg(long, value_name = "MODEL=INPUT,OUTPUT[,CACHE_READ]")]
    model_price: Vec<Price>,
    /// How long a runner may be silent before its sessions go to another
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = lease_period)]
    lease_period: Duration,
    /// How long the token of a session on a self-hosted runner lasts. It is renewed at half of
    /// that
    #[arg(long, value_name = "DURATION", default_value = "4h", value_parser = token_life)]
    session_token_life: Duration,
    #[command(flatten)]
    storage: crate::host::storage::StorageFlags,
    /// The most that a repository may take when it is uploaded
    #[arg(long, value_name = "SIZE", env = "BERTH_UPLOAD_LIMIT", default_value = "100MB", value_parser = input::bytes)]
    upload_limit: u64,
    /// The most that snapshots may take together. The least recently used go first
    #[arg(long, value_name = "SIZE", env = "BERTH_SNAPSHOT_LIMIT", default_value = "50GiB", value_parser = input::bytes)]
    snapshot_limit: u64,
    /// How often to check whether recently used snapshots need building again in the background,
    /// or 0 for never
    #[arg(long, value_name = "DURATION", env = "BERTH_PREBUILD_PERIOD", default_value = "5m", value_parser = prebuild_period)]
    prebuild_period: Duration,
    #[command(flatten)]
    oidc: crate::host::oidc::OidcFlags,
}

/// A runner's long polls last a sixth of it, and must end before its requests time out.
fn lease_period(text: &str) -> Result<Duration, String> {
    match input::seconds(text)? {
        seconds @ 2..=120 => Ok(Duration::from_secs(seconds)),
        _ => Err("it must be from 2 seconds to 2 minutes".into()),
    }
}

/// A snapshot is built again in the last day of its life.
fn prebuild_period(text: &str) -> Result<Duration, String> {
    match input::seconds(text)? {
        seconds @ ..=43_200 => Ok(Duration::from_secs(seconds)),
        _ => Err("it must be at most 12 hours".into()),
    }
}

fn token_life(text: &str) -> Result<Duration, String> {
    match input::seconds(text)? {
        seconds @ 4..=28_800 => Ok(Duration::from_secs(seconds)),
        _ => Err("it must be from 4 seconds to 8 hours".into()),
    }
}

/// A control plane that is open, and has its address.
pub(crate) struct Service {
    pub(crate) control: Arc<Control>,
    public: Option<(TcpListener, Option<TlsAcceptor>)>,
    client: ClientFile,
    servers: JoinSet<std::io::Result<()>>,
    stop: CancellationToken,
}

impl Service {
    pub(crate) async fn open(
        settings: Settings,
        folder: &DataFolder,
        storage: Storage,
        upstream: Arc<Upstream>,
    ) -> Result<Self> {
        let tls = settings.tls_cert.as_ref().zip(settings.tls_key.as_ref());
        let tls = tls.map(|(chain, key)| listen::tls_acceptor(chain, key)).transpose()?;
        let earlier = folder.client_file();
        let listener = settings.bind(earlier.as_ref()).await?;
        let local_url = local_url(listener.local_addr()?, tls.is_some());
        let named = settings
            .public_url
            .iter()
            .filter_map(|url| url.host_str())
            .chain(settings.listen.as_deref());
        let hosts = named
            .filter_map(|name| Some(Host::parse_authority(name).ok()?.0))
            .chain(settings.allow_host)
            .collect();
        let public_url = settings
            .public_url
            .map_or(local_url.clone(), |url| url.as_str().trim_end_matches('/').into());
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.control())?;
        let control = Control::open(ControlConfig {
            storage,
            public_url: public_url.clone(),
            hosts,
            oidc: settings.oidc.config()?,
            operator_trusted: settings.trust,
            upstream,
            model_prices: settings.model_price,
            session_token_life: settings.session_token_life,
            lease_period: settings.lease_period,
            retention: settings.storage.retention(),
            limits: settings.storage.limits(),
            disk_reserve: settings.storage.disk_reserve,
            upload_limit: settings.upload_limit,
            snapshot_limit: settings.snapshot_limit,
            prebuild_period: Some(settings.prebuild_period).filter(|period| !period.is_zero()),
        })
        .await?;
        let read = |file: &Option<PathBuf>| file.as_deref().map(input::read_secret).transpose();
        let chosen: Option<Secret> = read(&settings.owner_token_file)?;
        if let Some(token) = &chosen {
            control.set_owner_token(token).await.context("cannot use --owner-token-file")?;
        }
        let token = control.first_owner_token(chosen.or(earlier.map(|file| file.token))).await?;
        if let Some(secret) = &read(&settings.pool_secret_file)? {
            control
                .set_pool_secret(secret)
                .await
                .context("cannot use --default-pool-secret-file")?;
        }
        // A certificate is for the public name.
        let client = ClientFile { url: if tls.is_some() { public_url } else { local_url }, token };
        Ok(Self {
            control,
            public: Some((listener, tls)),
            client,
            servers: JoinSet::new(),
            stop: CancellationToken::new(),
        })
    }

    /// Serves on a loopback port of its own too, and returns that address.
    pub(crate) async fn serve_privately(&mut self, router: axum::Router) -> Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        self.servers.spawn(listen::serve(listener, None, router, self.stop.clone()));
        Ok(url)
    }

    /// Serves, and tells clients so. That holds until the returned lock is dropped.
    pub(crate) fn serve(
        &mut self,
        router: axum::Router,
        context: &Context,
        folder: &DataFolder,
    ) -> Result<File> {
        if let Some((listener, tls)) = self.public.take() {
            self.servers.spawn(listen::serve(listener, tls, router, self.stop.clone()));
        }
        let (ready, url) = (folder.announce(&self.client)?, &self.client.url);
        context.format.print(&json!({"url": url, "data_dir": folder.0}), |_| {
            format!("berth is ready at {url}")
        })?;
        sd_notify::notify(false, &[sd_notify::NotifyState::Ready])
            .context("cannot tell systemd that berth is ready")?;
        Ok(ready)
    }

    pub(crate) async fn close(self) {
        self.control.close();
        self.stop.cancel();
        // A client that has stopped reading must not keep the server alive.
        let _ = tokio::time::timeout(Duration::from_secs(3), self.servers.join_all()).await;
        let _ = tokio::time::timeout(Duration::from_secs(3), self.control.flush_usage()).await;
    }
}

impl Settings {
    async fn bind(&self, earlier: Option<&ClientFile>) -> Result<TcpListener> {
        if let Some(address) = &self.listen {
            return TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"));
        }
        let port = earlier.and_then(|file| url::Url::parse(&file.url).ok()?.port()).unwrap_or(0);
        Ok(TcpListener::bind(
            &[port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))[..],
        )
        .await?)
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
