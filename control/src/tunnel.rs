//! The server's part of the tunnel into a session's sandbox.
//!
//! [`Control::open_stream`](crate::Control::open_stream), in `visit`, is the only way in. It has
//! `wake` get the session a sandbox, and `links` get a link to its runner. If the runner's link is
//! on another replica, `replicas` reaches it there.

mod keyed_limit;
mod links;
mod queries;
mod replicas;
mod routes;
mod upgrade;
mod visit;
mod wake;

use self::links::Links;
pub(crate) use self::replicas::{REPLICA_ROUTE, accept_replica};
pub(crate) use self::routes::router;
pub(crate) use self::visit::Visitor;
use crate::infra::error::Result;

/// What one replica keeps for the tunnel.
pub(crate) struct Tunnel {
    links: Links,
    streams: visit::StreamCounts,
    /// A page can open hundreds of streams at once. They queue here, and not for the database, which
    /// other sessions need too.
    admissions: keyed_limit::KeyedLimit<(berth_protocol::UserId, berth_protocol::SessionId), 2>,
    /// Present if there may be other replicas.
    replica: Option<replicas::Replica>,
}

impl Tunnel {
    /// `replica_url` is where other replicas reach this one.
    pub(crate) fn new(replica_url: Option<String>) -> Result<Self> {
        let replica = replica_url.map(replicas::Replica::new).transpose()?;
        Ok(Self {
            links: Links::default(),
            streams: Default::default(),
            admissions: Default::default(),
            replica,
        })
    }

    /// Whether anyone has a stream open through this replica.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.streams.is_empty()
    }
}
