//! Opening and serving the control plane, for both `berth up` and `berth server`.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use berth_control::{Control, ControlConfig, PreviewDomain, Storage};
use berth_protocol::usage::Price;
use berth_protocol::{Host, HostRule, Secret};
use berth_proxy::Upstream;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::data_dir::{ClientFile, DataDir};
use crate::host::listen;
use crate::host::replica_address::{ReplicaAddress, replica_url};
use crate::input;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The address to serve the API on [default: a free loopback port, the same as last time if
    /// possible]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The URL that users reach the server at. Links to sessions use it
    #[arg(long, value_name = "URL")]
    public_url: Option<url::Url>,
    /// Another host name that users reach the server by. Requests for unknown names are refused.
    /// Repeatable
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<Host>,
    /// The address at which other replicas reach this one, with the port of --listen unless it has
    /// its own [default: the address of --listen, or else this host's address towards PostgreSQL]
    #[arg(long, value_name = "HOST[:PORT]", env = "BERTH_REPLICA_ADDRESS")]
    replica_address: Option<ReplicaAddress>,
    /// Serve previews at PORT-ID.DOMAIN, which wildcard DNS must send to this server. Use a domain
    /// that nothing else uses [default: localhost, if the public URL is on loopback]
    #[arg(long, value_name = "DOMAIN[:PORT]", env = "BERTH_PREVIEW_DOMAIN")]
    preview_domain: Option<PreviewDomain>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key for --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Use the token in this file as a token of the first owner. It replaces any token given
    /// earlier with this flag
    #[arg(long, value_name = "FILE")]
    owner_token_file: Option<PathBuf>,
    /// Use the secret in this file as a secret of the pool named default. It replaces any secret
    /// given earlier with this flag
    #[arg(long = "default-pool-secret-file", value_name = "FILE")]
    pool_secret_file: Option<PathBuf>,
    /// Allow this host at the network level trusted. Repeatable
    #[arg(long, value_name = "HOST[:PORT]")]
    trust: Vec<HostRule>,
    /// The price of each model whose name contains MODEL, in US dollars per million tokens. It
    /// replaces the list price. Repeatable
    #[arg(long, value_name = "MODEL=INPUT,OUTPUT[,CACHE_READ]")]
    model_price: Vec<Price>,
    /// How long a runner may be unreachable before its sessions move to another runner
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_lease_period)]
    lease_period: Duration,
    /// How long a session's token is valid on a self-hosted runner. It is renewed halfway through
    #[arg(long, value_name = "DURATION", default_value = "4h", value_parser = parse_token_life)]
    session_token_life: Duration,
    #[command(flatten)]
    storage: crate::host::storage::StorageFlags,
    /// The size limit for an uploaded repository
    #[arg(long, value_name = "SIZE", env = "BERTH_UPLOAD_LIMIT", default_value = "100MB")]
    #[arg(value_parser = input::parse_bytes)]
    upload_limit: u64,
    /// The size limit for all snapshots together. The least recently used are removed first
    #[arg(long, value_name = "SIZE", env = "BERTH_SNAPSHOT_LIMIT", default_value = "50GiB")]
    #[arg(value_parser = input::parse_bytes)]
    snapshot_limit: u64,
    /// How often to check whether recently used snapshots need a rebuild in the background. 0
    /// means never
    #[arg(long, value_name = "DURATION", env = "BERTH_PREBUILD_PERIOD", default_value = "5m")]
    #[arg(value_parser = parse_prebuild_period)]
    prebuild_period: Duration,
    #[command(flatten)]
    oidc: crate::host::oidc::OidcFlags,
}

/// A runner's long poll lasts a sixth of the period, and must end before the request times out.
fn parse_lease_period(text: &str) -> Result<Duration, String> {
    match input::parse_seconds(text)? {
        seconds @ 2..=120 => Ok(Duration::from_secs(seconds)),
        _ => Err("the period must be from 2 seconds to 2 minutes".into()),
    }
}

/// A snapshot is rebuilt during the last day before it expires, so checks must be more frequent
/// than that.
fn parse_prebuild_period(text: &str) -> Result<Duration, String> {
    match input::parse_seconds(text)? {
        seconds @ ..=43_200 => Ok(Duration::from_secs(seconds)),
        _ => Err("the period must be at most 12 hours".into()),
    }
}

fn parse_token_life(text: &str) -> Result<Duration, String> {
    match input::parse_seconds(text)? {
        seconds @ 4..=28_800 => Ok(Duration::from_secs(seconds)),
        _ => Err("the duration must be from 4 seconds to 8 hours".into()),
    }
}

/// An open control plane with its bound listener.
pub(crate) struct Service {
    pub(crate) control: Arc<Control>,
    public: Option<(TcpListener, Option<TlsAcceptor>)>,
    client: ClientFile,
    servers: JoinSet<std::io::Result<()>>,
    stop: CancellationToken,
}

impl Service {
    /// Binds the API's address and opens the store. Nothing is served until [`Self::serve`].
    pub(crate) async fn open(
        settings: Settings,
        data_dir: &DataDir,
        storage: Storage,
        upstream: Arc<Upstream>,
    ) -> Result<Self> {
        let tls = settings.tls_cert.as_ref().zip(settings.tls_key.as_ref());
        let tls = tls.map(|(chain, key)| listen::tls_acceptor(chain, key)).transpose()?;
        let previous = data_dir.client_file();
        let listener = settings.bind(previous.as_ref()).await?;
        let local_url = local_url(listener.local_addr()?, tls.is_some());
        let replica_url = match &storage.database_url {
            Some(database) => {
                let (chosen, bound) = (settings.replica_address, listener.local_addr()?);
                Some(replica_url(chosen, bound, database, tls.is_some()).await)
            }
            None => None,
        };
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
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir.control())?;
        let control = Control::open(ControlConfig {
            storage,
            public_url: public_url.clone(),
            replica_url,
            hosts,
            preview_domain: settings.preview_domain,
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
        let token = control.first_owner_token(chosen.or(previous.map(|file| file.token))).await?;
        if let Some(secret) = &read(&settings.pool_secret_file)? {
            control
                .set_pool_secret(secret)
                .await
                .context("cannot use --default-pool-secret-file")?;
        }
        // With TLS, local clients must use the public name, because the certificate is for that
        // name.
        let client = ClientFile { url: if tls.is_some() { public_url } else { local_url }, token };
        Ok(Self {
            control,
            public: Some((listener, tls)),
            client,
            servers: JoinSet::new(),
            stop: CancellationToken::new(),
        })
    }

    /// Also serves on a separate loopback port, and returns its URL.
    pub(crate) async fn serve_privately(&mut self, router: axum::Router) -> Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        self.servers.spawn(listen::serve(listener, None, router, self.stop.clone()));
        Ok(url)
    }

    /// Starts serving, and notifies clients and systemd. The server counts as ready until the
    /// returned lock is dropped.
    pub(crate) fn serve(&mut self, router: axum::Router, data_dir: &DataDir) -> Result<File> {
        if let Some((listener, tls)) = self.public.take() {
            self.servers.spawn(listen::serve(listener, tls, router, self.stop.clone()));
        }
        let ready = data_dir.announce(&self.client)?;
        sd_notify::notify(false, &[sd_notify::NotifyState::Ready])
            .context("cannot notify systemd that berth is ready")?;
        Ok(ready)
    }

    pub(crate) fn print_ready(&self, format: Format, data_dir: &DataDir) -> Result<()> {
        let url = &self.client.url;
        format.print(&json!({"url": url, "data_dir": data_dir.0}), |_| {
            format!("berth is ready at {url}")
        })
    }

    /// Stops serving, and gives open requests a few seconds to finish.
    pub(crate) async fn close(self) {
        self.control.close();
        self.stop.cancel();
        // A client that has stopped reading must not keep the server alive.
        let _ = tokio::time::timeout(Duration::from_secs(3), self.servers.join_all()).await;
        let _ = tokio::time::timeout(Duration::from_secs(3), self.control.flush_usage()).await;
    }
}

impl Settings {
    async fn bind(&self, previous: Option<&ClientFile>) -> Result<TcpListener> {
        if let Some(address) = &self.listen {
            return TcpListener::bind(address)
                .await
                .with_context(|| failure!(ListenFailed, "cannot listen on {address}"));
        }
        let port = previous.and_then(|file| url::Url::parse(&file.url).ok()?.port()).unwrap_or(0);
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
