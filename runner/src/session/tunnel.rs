//! The runner's part of the tunnel: it dials a link when the server asks for one, and passes each
//! stream on it to the machine's guest.

use std::convert::Infallible;
use std::time::Duration;

use berth_protocol::client::Client;
use berth_protocol::lease::Lease;
use berth_protocol::tunnel::{self, Incoming, MAX_SESSION_STREAMS, Stream, StreamRequest};
use berth_protocol::{ErrorCode, Failure, error_chain};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Session;
use super::visits::Visit;
use crate::machine::Machine;

/// How long a link outlives its session, so that the streams' last bytes and their ends get out.
const LINK_GRACE: Duration = Duration::from_secs(5);

type Requests = mpsc::UnboundedSender<(StreamRequest, Incoming)>;

/// Links and streams are tasks of their own, so none of them can delay the session or its lease.
pub(super) async fn serve(session: &Session<'_>, machine: &Machine) -> Infallible {
    let mut link_requests = session.lease_handle.link_requests();
    let (requests, mut requested) = mpsc::unbounded_channel();
    let (visitors, mut answered) = (session.visitors, 0);
    let _close = visitors.closed.clone().drop_guard();
    loop {
        let asked = async {
            let count = link_requests.wait_for(|count| *count > answered).await;
            count.ok().map(|count| *count)
        };
        tokio::select! {
            Some(count) = asked => {
                answered = count;
                let (client, lease) = (session.client().clone(), session.lease().clone());
                let link = serve_link(client, lease, requests.clone(), visitors.lease_ended.clone());
                tokio::spawn(link.instrument(session.span.clone()));
            }
            Some((request, incoming)) = requested.recv() => admit(session, machine, request, incoming),
        }
    }
}

/// The server closes a link that it no longer uses, and asks again if this one fails.
async fn serve_link(client: Client, lease: Lease, requests: Requests, ended: CancellationToken) {
    let serve = async {
        match client.open_link(&lease).await {
            Ok(link) => {
                let on_stream = |stream| drop(tokio::spawn(read_request(stream, requests.clone())));
                tunnel::accept_streams(link, on_stream).await;
            }
            Err(error) => tracing::warn!("cannot connect the tunnel: {}", error_chain(&error)),
        }
    };
    tokio::select! {
        () = serve => {}
        () = async { ended.cancelled().await; tokio::time::sleep(LINK_GRACE).await } => {}
    }
}

async fn read_request(stream: Stream, requests: Requests) {
    if let Some(request) = Incoming::read(stream).await
        && let Err(mpsc::error::SendError((_, incoming))) = requests.send(request)
    {
        incoming.refuse(leaving());
    }
}

/// The server then waits for the session to leave, and wakes it again.
fn leaving() -> Failure {
    Failure::new(ErrorCode::SessionStopping, "the session is giving up its sandbox")
}

fn admit(session: &Session<'_>, machine: &Machine, request: StreamRequest, incoming: Incoming) {
    let visitors = session.visitors;
    if visitors.closed.is_cancelled() {
        return incoming.refuse(leaving());
    } else if visitors.current().streams >= MAX_SESSION_STREAMS {
        let message = format!(
            "the session has {MAX_SESSION_STREAMS} streams open, which is the limit. Close a \
             shell, a copy or a forwarded connection"
        );
        return incoming.refuse(Failure::new(ErrorCode::StreamLimitReached, message));
    }
    let visit = visitors.begin(&request);
    let opening = machine.parent().open_stream(request, machine.user_command([""; 0]));
    tokio::spawn(pass_on(incoming, opening, visit, visitors.closed.clone()));
}

async fn pass_on(
    incoming: Incoming,
    opening: impl Future<Output = Result<Stream, Failure>>,
    visit: Visit,
    closed: CancellationToken,
) {
    let stopped = || async {
        closed.cancelled().await;
        tunnel::sandbox_stopped()
    };
    let opened = tokio::select! {
        opened = opening => opened,
        // The guest may have begun, so the request must not be sent again.
        failure = stopped() => Err(failure),
        () = incoming.closed() => return,
    };
    match opened {
        Ok(guest) => tunnel::relay(incoming.accept(), guest, || visit.touch(), stopped()).await,
        Err(failure) => incoming.refuse(failure),
    }
}
