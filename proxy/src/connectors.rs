//! Connectors: the remote MCP servers that a session may use.
//!
//! A sandbox sends MCP messages to `http://connectors.berth.internal/NAME`. The proxy checks each
//! one, and makes a request of its own to the server's URL. So the server's host is never opened to
//! the sandbox, and the sandbox chooses no path, query or header but MCP's own.
//!
//! `message` reads and checks what a sandbox sends, `answers` filters what comes back, and
//! `gateway` does the I/O.

mod answers;
mod gateway;
mod message;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_protocol::connector::{ConnectorAccess, ConnectorAccessRequest, SANDBOX_HOST};
use berth_protocol::{Digest, ErrorCode, Failure};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

pub(crate) use self::gateway::serve;
use crate::destination::Destination;
use crate::rules::Phase;

/// How long a failure to get access is remembered, so that a sandbox cannot flood the server.
const FAILURE_LIFE: Duration = Duration::from_secs(1);

/// Asks berth's server for a connector's URL, allowed tools and current token.
pub(crate) type AccessSource = Box<
    dyn Fn(ConnectorAccessRequest) -> BoxFuture<'static, Result<ConnectorAccess, Failure>>
        + Send
        + Sync,
>;

type Outcome = Result<Arc<ConnectorAccess>, Failure>;

/// Whether the proxy itself answers requests to this destination.
pub(crate) fn is_gateway(to: &Destination) -> bool {
    to.host.name() == Some(SANDBOX_HOST)
}

/// The connectors of one version of a policy. What they cache ends with that version.
pub(crate) struct Connectors(HashMap<String, Arc<Connector>>);

impl Connectors {
    pub(crate) fn new(names: Vec<String>, phase: Phase) -> Self {
        let names = names.into_iter().filter(|_| phase == Phase::Agent);
        let entry =
            |name: String| (name.clone(), Arc::new(Connector { name, ..Default::default() }));
        Self(names.map(entry).collect())
    }

    fn get(&self, name: &str) -> Option<&Arc<Connector>> {
        self.0.get(name)
    }
}

#[derive(Default)]
struct Connector {
    name: String,
    /// The latest answer of berth's server, and until when it holds. It is locked while the server
    /// is asked.
    access: tokio::sync::Mutex<Option<(Outcome, Instant)>>,
    /// The last failure of a request that is not a call. Clients repeat those by themselves.
    last_failure: Mutex<Option<Failure>>,
}

impl Connector {
    /// Returns what is needed to call the connector, with a token other than `refused`.
    async fn access(&self, source: Option<&AccessSource>, refused: Option<Digest>) -> Outcome {
        let mut cached = self.access.lock().await;
        let is_refused = |outcome: &Outcome| {
            refused.is_some() && outcome.as_ref().is_ok_and(|it| token_digest(it) == refused)
        };
        if let Some((outcome, until)) = &*cached
            && Instant::now() < *until
            && !is_refused(outcome)
        {
            return outcome.clone();
        }
        let source = source.ok_or_else(|| {
            Failure::new(ErrorCode::ConnectorNotFound, "this proxy serves no connectors")
        })?;
        let request = ConnectorAccessRequest { name: self.name.clone(), refused };
        let outcome = source(request).await.map(Arc::new);
        let life = outcome
            .as_ref()
            .map_or(FAILURE_LIFE, |access| Duration::from_secs(access.renew_in_secs.min(3600)));
        *cached = Some((outcome.clone(), Instant::now() + life));
        outcome
    }

    /// Whether this differs from the last failure that was given here.
    fn is_new_failure(&self, failure: &Failure) -> bool {
        let mut last = self.last_failure.lock().expect("no panic holds this lock");
        last.replace(failure.clone()).as_ref() != Some(failure)
    }
}

fn token_digest(access: &ConnectorAccess) -> Option<Digest> {
    access.token.as_ref().map(|token| Digest::of(token.expose()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use berth_protocol::Secret;
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[test]
    fn setup_gets_no_connector() {
        let has = |phase| Connectors::new(vec!["a".into()], phase).get("a").is_some();
        assert!(has(Phase::Agent) && !has(Phase::Setup));
    }

    #[tokio::test(start_paused = true)]
    async fn the_server_is_asked_once_for_each_token_however_many_requests_need_it() {
        let count = AtomicUsize::new(0);
        let source: AccessSource = Box::new(move |_| {
            let token = Some(Secret::new(count.fetch_add(1, Ordering::Relaxed).to_string()));
            let (url, tools) = (Secret::new("https://a.test"), Vec::new());
            let access = ConnectorAccess { url, token, header: None, tools, renew_in_secs: 60 };
            std::future::ready(Ok(access)).boxed()
        });
        let connector = Connector::default();
        let tokens = async |refused: Option<&str>| {
            let asked = (0..3).map(|_| connector.access(Some(&source), refused.map(Digest::of)));
            let given = join_all(asked).await.into_iter();
            given
                .map(|it| it.unwrap().token.clone().unwrap().expose().to_owned())
                .collect::<String>()
        };
        assert_eq!(tokens(None).await, "000");
        assert_eq!(tokens(Some("0")).await, "111");
        assert_eq!(tokens(Some("0")).await, "111");
        tokio::time::sleep(Duration::from_secs(61)).await;
        assert_eq!(tokens(None).await, "222");
    }
}
