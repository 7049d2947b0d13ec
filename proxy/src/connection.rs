//! Handles one connection from a sandbox: tunnels it, intercepts it or denies it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::Host;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::authority::Preferred;
use crate::client_stream::ClientStream;
use crate::denial::Denial;
use crate::destination::{Destination, name_mismatch};
use crate::http_server::{self, Handling, Transport};
use crate::rules::{Rules, UNLISTED, Verdict};
use crate::shared::Shared;
use crate::sniff::{self, Protocol};
use crate::tunnel;
use crate::upstream::DialError;

/// How long a client has to send its first bytes, and again to finish the TLS handshake.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// On ports other than 80 and 443, a client that is silent for this long is waiting for the server
/// to speak first.
pub(crate) const SERVER_FIRST_TIMEOUT: Duration = Duration::from_millis(200);

/// Serves a connection until it ends. `seen` holds what the client has sent so far.
pub(crate) async fn serve(
    shared: Arc<Shared>,
    mut client: ClientStream,
    to: Destination,
    mut seen: Vec<u8>,
) -> io::Result<()> {
    let verdict = match verdict(shared.rules.borrow().as_deref(), &to) {
        Verdict::Deny(denial) if denial.rule == UNLISTED && shared.lfs.has_host(&to) => {
            Verdict::Intercept
        }
        verdict => verdict,
    };
    if let Verdict::Deny(denial) = &verdict {
        shared.record(&to, Err(denial)).await?;
    }
    let client_speaks_first = matches!(to.port, 80 | 443) || verdict == Verdict::Intercept;
    let sniff_timeout = if client_speaks_first { HANDSHAKE_TIMEOUT } else { SERVER_FIRST_TIMEOUT };
    let protocol = match timeout(sniff_timeout, sniff::read(&mut client, &mut seen)).await {
        Ok(protocol) => protocol?,
        Err(_) if !client_speaks_first => Protocol::Other,
        Err(elapsed) => return Err(elapsed.into()),
    };

    let deny = async |denial: Denial| {
        shared.record(&to, Err(&denial)).await.map(|()| Handling::Deny(denial))
    };
    let handling = match (verdict, &protocol) {
        (Verdict::Deny(denial), _) => Handling::Deny(denial),
        (_, Protocol::Tls { server_name: Some(name) }) if !to.is_named_by(name) => {
            deny(name_mismatch(&to, "the TLS server name", name)).await?
        }
        (Verdict::Intercept | Verdict::Tunnel { any_protocol: false, .. }, Protocol::Other) => {
            deny(not_http_or_tls(&to)).await?
        }
        // Plain HTTP is always intercepted, because only then can its Host be checked.
        (Verdict::Intercept, _) | (_, Protocol::Http) => Handling::Check,
        (Verdict::Tunnel { rule, .. }, _) => match shared.upstream.dial(&to).await {
            Ok(server) => {
                shared.record(&to, Ok(&rule)).await?;
                let still_allowed = |verdict: Verdict| matches!(verdict, Verdict::Tunnel { .. });
                return while_allowed(
                    &shared,
                    &to,
                    still_allowed,
                    tunnel::run(client, server, seen),
                )
                .await;
            }
            Err(DialError::Denied(denial)) => deny(denial).await?,
            Err(DialError::Failed(error)) => {
                shared.record(&to, Ok(&rule)).await?;
                Handling::Fail(error.to_string())
            }
        },
    };

    let client = client.with_unread(seen);
    match protocol {
        Protocol::Other => Ok(()),
        Protocol::Http => http_server::serve(shared, client, to, Transport::Plain, handling).await,
        Protocol::Tls { server_name } => {
            // A client can read a denial only if the certificate has the name that it expects.
            let host =
                server_name.and_then(|name| name.parse::<Host>().ok()).unwrap_or(to.host.clone());
            // Over HTTP/2, libcurl 7.88 (Debian 12's) sends part of an upload twice if its socket
            // fills at the end of a frame. A push then fails with PROTOCOL_ERROR, or
            // arrives corrupt if it declared no length.
            let is_git_host = shared.rules().is_ok_and(|rules| rules.is_git_host(&to));
            let preferred = if is_git_host { Preferred::Http1 } else { Preferred::Http2 };
            let acceptor = TlsAcceptor::from(
                shared.authority.server_config(&host, preferred).map_err(io::Error::other)?,
            );
            let client = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(client)).await??;
            http_server::serve(shared, client, to, Transport::Tls, handling).await
        }
    }
}

/// What the current rules say about a destination. With no rules, everything is denied.
pub(crate) fn verdict(rules: Option<&Rules>, to: &Destination) -> Verdict {
    rules.map_or_else(|| Verdict::Deny(Denial::no_policy()), |rules| rules.check_destination(to))
}

fn not_http_or_tls(to: &Destination) -> Denial {
    Denial::request(
        "not HTTP",
        format!(
            "only HTTP and TLS are allowed to {} on port {}, and this connection is neither",
            to.host, to.port
        ),
    )
}

/// Runs `transfer` until it ends, or until a change of policy gives a verdict that `allows`
/// rejects.
pub(crate) async fn while_allowed(
    shared: &Shared,
    to: &Destination,
    allows: impl Fn(Verdict) -> bool,
    transfer: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let mut rules = shared.rules.subscribe();
    let revoked = async {
        let _ = rules.wait_for(|rules| !allows(verdict(rules.as_deref(), to))).await;
    };
    tokio::select! {
        result = transfer => result,
        () = revoked => Err(io::Error::other("the policy no longer allows this connection")),
    }
}
