//! `berth proxy`: the egress proxy without a server.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use berth_protocol::egress::{EgressRecord, Policy};
use berth_proxy::{Limits, Phase, Proxy};
use berth_worker::Metrics;
use prometheus::{Gauge, IntCounterVec};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use crate::host::policy_file::{self, Sources};
use crate::host::process::{UpstreamFlags, prepare_to_serve, stop_signal};
use crate::output::{self, Format};
use crate::{Context, input};

const RELOAD_PERIOD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct ProxyFlags {
    /// The policy file, in YAML. It is reloaded when it or one of its secret files changes
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The address of the forward proxy. Anyone who can reach it can use its credentials
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3128")]
    listen: SocketAddr,
    /// The address for connections that a firewall redirects to the proxy
    #[arg(long, value_name = "ADDR")]
    transparent_listen: Option<SocketAddr>,
    /// The address to serve /healthz and /metrics on
    #[arg(long, value_name = "ADDR")]
    health_listen: Option<SocketAddr>,
    /// Write the CA certificate that clients must trust to this file. The certificate is new at
    /// every start
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// The maximum new connections and requests per second, after a burst of ten times as many.
    /// Any more must wait
    #[arg(long, value_name = "N", default_value_t = Limits::default().rate)]
    max_rate: NonZeroU32,
    /// Close a connection that has been idle for this long [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = input::parse_positive_duration)]
    idle_timeout: Option<Duration>,
    #[command(flatten)]
    upstream: UpstreamFlags,
}

impl ProxyFlags {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        prepare_to_serve()?;
        let stop = stop_signal()?;
        let (policy, sources) = policy_file::read(&self.policy);
        let policy = watch::Sender::new(Some(Arc::new(policy?)));
        let mut listeners = [None, None, None];
        for (listener, address) in listeners.iter_mut().zip([
            Some(self.listen),
            self.transparent_listen,
            self.health_listen,
        ]) {
            if let Some(address) = address {
                *listener = Some(
                    TcpListener::bind(address)
                        .await
                        .with_context(|| failure!(ListenFailed, "cannot listen on {address}"))?,
                );
            }
        }
        let addresses = listeners
            .iter()
            .flatten()
            .map(TcpListener::local_addr)
            .collect::<std::io::Result<Vec<_>>>()?;
        let upstream =
            self.upstream.build().with_own_ports(addresses.iter().map(SocketAddr::port).collect());
        let (audit, records) = mpsc::channel(1024);
        let mut limits = Limits::default();
        limits.rate = self.max_rate;
        limits.idle = self.idle_timeout.unwrap_or(limits.idle);
        let proxy =
            Proxy::new(Arc::new(upstream), Phase::Agent, limits, policy.subscribe(), audit)?;
        if let Some(path) = &self.ca_cert {
            std::fs::write(path, proxy.certificate())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }

        let metrics = Metrics::new("berth_proxy");
        let decisions = metrics.counters(
            "decisions_total",
            "Connections and requests that were allowed or denied.",
            "decision",
            &["allowed", "denied"],
        );
        let is_current = metrics.gauge(
            "policy_current",
            "1 if the policy file is in force, and 0 if it is invalid and an older policy is in \
             force.",
        );
        is_current.set(1.0);
        let [forward, transparent, health] = listeners;
        if let Some(listener) = forward {
            proxy.serve_forwarded(listener);
        }
        if let Some(listener) = transparent {
            proxy.serve_redirected(listener);
        }
        if let Some(listener) = health {
            crate::host::health::serve(
                listener,
                || json!({"status": "ok"}),
                move || metrics.text(),
            );
        }
        output::note(format_args!("berth's proxy is ready at {}", addresses[0]));
        let serving = async {
            tokio::select! {
                () = stop.cancelled() => {}
                never = reload(&self.policy, sources, &policy, &is_current) => match never {},
            }
            // This closes every connection. The log then ends after the last decision.
            drop(proxy);
            Ok(())
        };
        tokio::try_join!(serving, log_decisions(records, context.format, &decisions))
            .map(drop)
            .context("cannot write the audit log")
    }
}

async fn reload(
    path: &Path,
    mut sources: Sources,
    policy: &watch::Sender<Option<Arc<Policy>>>,
    is_current: &Gauge,
) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(RELOAD_PERIOD).await;
        if !sources.have_changed() {
            continue;
        }
        let read;
        (read, sources) = tokio::task::block_in_place(|| policy_file::read(path));
        is_current.set(u8::from(read.is_ok()).into());
        match read {
            Ok(read) => {
                policy.send_replace(Some(Arc::new(read)));
                tracing::info!("reloaded the policy");
            }
            Err(error) => tracing::error!(
                "cannot load the new policy, so the old one stays in force: {error:#}"
            ),
        }
    }
}

/// Writes one line on stdout for each decision.
async fn log_decisions(
    mut records: mpsc::Receiver<EgressRecord>,
    format: Format,
    decisions: &IntCounterVec,
) -> std::io::Result<()> {
    let mut stdout = tokio::io::stdout();
    let mut batch = Vec::new();
    while records.recv_many(&mut batch, 1024).await > 0 {
        let line = |record: EgressRecord| {
            decisions.with_label_values(&[record.decision.as_str()]).inc();
            match format {
                Format::Json => format!("{}\n", json!(record)),
                Format::Text => {
                    format!(
                        "{:.3} {} {}:{} {}\n",
                        record.time, record.decision, record.host, record.port, record.rule
                    )
                }
            }
        };
        stdout.write_all(batch.drain(..).map(line).collect::<String>().as_bytes()).await?;
        stdout.flush().await?;
        // Batches the records, because waking this task costs more than checking a request.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
