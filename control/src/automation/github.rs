//! Everything that the control plane does with GitHub.
//!
//! `app` acts as berth's GitHub App, and `repository` calls the REST API for one user. An event
//! comes from a webhook or from `feed`, is parsed by `event`, and fires routines in `triggers`.

mod app;
pub(crate) mod checks;
pub(crate) mod event;
mod feed;
pub(crate) mod fingerprint;
mod installation_tokens;
pub(crate) mod manifest;
pub(crate) mod repository;
mod triggers;

use berth_protocol::{Host, HostRule, Repository};

pub(crate) use self::app::{AppRecord, GitHub, GitHubError, Link};
pub(crate) use self::installation_tokens::TokenCache;
use crate::sessions::SessionRecord;

/// github.com, or a GitHub Enterprise server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Site {
    pub(crate) fn of(repository: &Repository) -> Self {
        Self { host: repository.host().clone(), port: repository.port() }
    }

    pub(crate) fn parse(authority: &str) -> Result<Self, berth_protocol::Invalid> {
        Host::parse_authority(authority)
            .map(|(host, port)| Self { host, port: port.unwrap_or(443) })
    }

    pub(crate) fn name(&self) -> HostRule {
        HostRule::for_destination(self.host.clone(), self.port)
    }
}

/// The name under which a repository is stored, which is the same for every spelling of its URL.
pub(crate) fn repository_key(repository: &Repository) -> String {
    format!("{}/{}", Site::of(repository).name(), repository.name().to_lowercase())
}

/// The hidden line that ends everything a session writes on GitHub.
pub(crate) fn signature(session: &SessionRecord) -> String {
    let routine =
        session.plan.routine.as_ref().map(|routine| format!(" {routine}")).unwrap_or_default();
    format!("<!-- berth {}{routine} -->", session.id)
}

/// Whether the text has the signature of the session or routine with this id. A quoted signature
/// does not count.
pub(crate) fn is_signed_by(text: &str, id: &str) -> bool {
    text.lines()
        .any(|line| line.starts_with("<!-- berth ") && line.split(' ').any(|word| word == id))
}
