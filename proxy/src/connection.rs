//! One connection from a sandbox: tunnelled, terminated or refused.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::Host;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::authority::Preferred;
use crate::client::Client;
use crate::denial::Denial;
use crate::forward::{self, Handling, Scope};
use crate::opening::{self, Opening};
use crate::proxy::Shared;
use crate::rules::{Destination, Rules, UNLISTED, Verdict, name_mismatch};
use crate::tunnel;
use crate::upstream::DialError;

/// How long a client has to say what it wants, and again to finish the TLS handshake.
pub(crate) const OPENING_TIMEOUT: Duration = Duration::from_secs(30);

/// Away from the web ports, a client that is silent this long is waiting for the server to speak
/// first.
pub(crate) const GREETING_WAIT: Duration = Duration::from_millis(200);

/// `seen` holds what the client has sent so far.
pub(crate) async fn serve(
    shared: Arc<Shared>,
    mut client: Client,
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
    let patience = if client_speaks_first { OPENING_TIMEOUT } else { GREETING_WAIT };
    let opening = match timeout(patience, opening::read(&mut client, &mut seen)).await {
        Ok(opening) => opening?,
        Err(_) if !client_speaks_first => Opening::Other,
        Err(elapsed) => return Err(elapsed.into()),
    };

    let refuse = async |denial: Denial| {
        shared.record(&to, Err(&denial)).await.map(|()| Handling::Refuse(denial))
    };
    let handling = match (verdict, &opening) {
        (Verdict::Deny(denial), _) => Handling::Refuse(denial),
        (_, Opening::Tls { server_name: Some(name) }) if !to.is_named_by(name) => {
            refuse(name_mismatch(&to, "its TLS server name", name)).await?
        }
        (Verdict::Intercept | Verdict::Tunnel { any_protocol: false, .. }, Opening::Other) => {
            refuse(not_web(&to)).await?
        }
        // Plain HTTP is always read, because only then can its Host be checked.
        (Verdict::Intercept, _) | (_, Opening::Http) => Handling::Judge,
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
            Err(DialError::Denied(denial)) => refuse(denial).await?,
            Err(DialError::Failed(error)) => {
                shared.record(&to, Ok(&rule)).await?;
                Handling::Fail(error.to_string())
            }
        },
    };

    let client = client.replaying(seen);
    match opening {
        Opening::Other => Ok(()),
        Opening::Http => forward::serve(shared, client, to, Scope::Plain, handling).await,
        Opening::Tls { server_name } => {
            // A refusal is readable only under the name that the client expects.
            let host =
                server_name.and_then(|name| name.parse::<Host>().ok()).unwrap_or(to.host.clone());
            // Over HTTP/2, libcurl 7.88 (Debian 12's) sends part of an upload twice if its socket
            // fills at the end of a frame. A push then fails with PROTOCOL_ERROR, or
            // arrives corrupt if it declared no length.
            let is_git_host = shared.rules().is_ok_and(|rules| rules.is_git_host(&to));
            let preferred = if is_git_host { Preferred::Http1 } else { Preferred::Http2 };
            let acceptor = TlsAcceptor::from(
                shared.authority.server_for(&host, preferred).map_err(io::Error::other)?,
            );
            let client = timeout(OPENING_TIMEOUT, acceptor.accept(client)).await??;
            forward::serve(shared, client, to, Scope::Tls, handling).await
        }
    }
}

pub(crate) fn verdict(rules: Option<&Rules>, to: &Destination) -> Verdict {
    rules.map_or_else(|| Verdict::Deny(Denial::no_policy()), |rules| rules.judge_destination(to))
}

fn not_web(to: &Destination) -> Denial {
    Denial::request(
        "not HTTP",
        format!("only HTTP and TLS may pass to {} on port {}", to.host, to.port),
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
        () = revoked => Err(io::Error::other("the policy no longer allows it")),
    }
}
