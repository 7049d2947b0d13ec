//! Everything that the server does with a git host beyond git itself.
//!
//! Each kind of host has a module that knows its URLs and its JSON. It implements [`HostApi`] for
//! what concerns a whole host, and [`RepositoryApi`] for one repository. The rest of the server sees
//! only those and the types in `model` and `event`, whose words are GitHub's.

mod branches;
mod client;
mod connecting;
mod event;
pub(crate) mod fingerprint;
mod gitea;
pub(crate) mod github;
mod gitlab;
mod model;
mod queries;
mod routes;
mod webhook;

use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Bytes;
use axum::http::{HeaderMap, Response};
use berth_protocol::account::GitLogin;
use berth_protocol::forge::{Forge, RemoteRepository, plain_host_message};
use berth_protocol::github::Bots;
use berth_protocol::{ErrorCode, Host, HostRule, Repository, Secret, UserId};
use jiff::Timestamp;
use serde_json::Value;

use self::client::Client;
pub(crate) use self::client::{POLL_PERIOD, ResponseCache};
use self::connecting::TokenProbe;
pub(crate) use self::event::Event;
pub(crate) use self::model::{
    Check, Checks, Comment, FeedEntry, FeedPage, PullRequest, PullRequestState,
};
pub(crate) use self::routes::router;
pub(crate) use self::webhook::{Delivery, Subject};
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::sessions::SessionRecord;

/// The most repositories in a list.
const MAX_REPOSITORIES: usize = 50;

/// What is particular to one kind of git host, apart from its repositories.
#[async_trait]
trait HostApi: Sync {
    /// The URL below which the API's routes are.
    fn root(&self, site: &Site) -> String;

    /// A route that needs no token, and whose response shows the host's kind.
    fn version_route(&self) -> &'static str;

    /// Whether a response to [`Self::version_route`] is from this kind of host.
    fn recognises(&self, response: &Response<Bytes>) -> bool;

    /// How the tokens of this kind of host begin.
    fn token_prefixes(&self) -> &'static [&'static str] {
        &[]
    }

    /// How to try a token. `None` if a refusal would not show that git refuses it too.
    fn token_probe(&self, site: &Site, login: &GitLogin) -> Option<TokenProbe>;

    /// The query parameter for a page's size, and the largest size.
    fn page_size(&self) -> (&'static str, usize);

    /// The route of a repository, below which its other routes are.
    fn repository_route(&self, repository: &Repository) -> String;

    /// If a redirect to `route` is to a repository, returns that repository's own route.
    fn redirected_repository<'a>(&self, route: &'a str) -> Option<&'a str>;

    fn read_repository(&self, site: &Site, json: &Value) -> Option<RemoteRepository>;

    /// The repositories that the token's account works on, most recently active first. Those that
    /// match `search` must be among them.
    async fn repositories(&self, client: &Client, search: &str) -> Result<Vec<Value>>;

    fn open(&self, client: Client, repository: Repository) -> Box<dyn RepositoryApi>;

    /// The webhook events that triggers and auto-fix use, as the host's settings call them.
    fn webhook_events(&self) -> &'static [&'static str];

    /// Whether a webhook's request comes from someone who has the secret.
    fn is_signed(&self, headers: &HeaderMap, body: &[u8], secret: &Secret) -> bool;

    /// Reads a webhook's request. `None` if it is about no repository.
    fn read_delivery(
        &self,
        site: &Site,
        headers: &HeaderMap,
        payload: &Value,
    ) -> Result<Option<Delivery>>;
}

/// One repository's API, as one user.
#[async_trait]
pub(crate) trait RepositoryApi: Send + Sync {
    fn forge(&self) -> Forge;

    /// Fails unless the user can see the repository.
    async fn require_access(&self) -> Result<()>;

    async fn pull_request(&self, number: u64) -> Result<PullRequest>;

    /// Finds the open pull request from a branch of the repository itself, not of a fork.
    async fn open_pull_request(&self, branch: &str) -> Result<Option<PullRequest>>;

    /// The latest checks of a pull request's head.
    async fn checks(&self, pull: &PullRequest) -> Result<Checks>;

    /// The log of a [`Check`]'s job, or the end of a long one.
    async fn job_log(&self, job: u64) -> Result<Bytes>;

    /// A pull request's comments and reviews. It may have some from before `since`.
    async fn comments(&self, number: u64, since: Timestamp) -> Result<Vec<Comment>>;

    /// Comments on a pull request. The text is never run as a command.
    async fn comment(&self, number: u64, text: &str) -> Result<()>;

    /// Whether an account may push to the repository.
    async fn can_write(&self, login: &str) -> Result<bool>;

    /// Whether no person can have this login.
    fn is_bot(&self, _login: &str) -> bool {
        false
    }

    /// Whether a login is one of these bots. On most hosts a bot is an account like any other.
    fn is_among(&self, bots: &Bots, login: &str) -> bool {
        bots.names().iter().any(|name| name.eq_ignore_ascii_case(login))
    }

    /// A page of the repository's recent activity, newest first. Pages count from 1.
    async fn feed(&self, page: usize) -> Result<FeedPage>;

    /// The event that an entry of the feed stands for, if a trigger could want it.
    async fn feed_event(&self, entry: &FeedEntry) -> Result<Option<Event>>;

    /// Looks up what an event's source left out. Returns false if that shows that the event did not
    /// happen.
    async fn complete(&self, event: &mut Event) -> Result<bool>;

    async fn commit_message(&self, commit: &str) -> Result<String>;
}

/// `None` for a host that gets git alone.
fn host_api(forge: Forge) -> Option<&'static dyn HostApi> {
    match forge {
        Forge::GitHub => Some(&github::GitHub),
        Forge::GitLab => Some(&gitlab::GitLab),
        Forge::Gitea => Some(&gitea::Gitea),
        Forge::Plain => None,
    }
}

fn unsupported(site: &Site, feature: &str) -> ControlError {
    ControlError::new(ErrorCode::ForgeUnsupported, plain_host_message(&site.name(), feature))
}

impl Control {
    /// The kind of a git host, for this user.
    pub(crate) async fn forge_at(&self, user: &UserId, site: &Site) -> Result<Forge> {
        Ok(self.store.forges(user).await?.at(&site.host, site.port))
    }

    /// Fails if a repository is on a host that gets git alone. `feature` is what needs more.
    pub(crate) async fn require_forge(
        &self,
        user: &UserId,
        repository: &Repository,
        feature: &str,
    ) -> Result<()> {
        self.require_any_forge(user, std::slice::from_ref(repository), feature).await
    }

    /// Fails if there are repositories, and all are on hosts that get git alone.
    pub(crate) async fn require_any_forge(
        &self,
        user: &UserId,
        repositories: &[Repository],
        feature: &str,
    ) -> Result<()> {
        let forges = self.store.forges(user).await?;
        let are_plain = repositories.iter().all(|repository| forges.of(repository) == Forge::Plain);
        let first = repositories.first().filter(|_| are_plain);
        first.map_or(Ok(()), |first| Err(unsupported(&Site::of(first), feature)))
    }

    /// Returns a repository's API. It is anonymous if the user has no token for the host.
    pub(crate) async fn repository_api(
        self: &Arc<Self>,
        user: &UserId,
        repository: &Repository,
    ) -> Result<Box<dyn RepositoryApi>> {
        let site = Site::of(repository);
        let forge = self.forge_at(user, &site).await?;
        let api = host_api(forge).ok_or_else(|| unsupported(&site, "following a repository"))?;
        let token = self.token_for(user, &self.store.logins(user).await?, repository).await;
        let client = Client::new(self, user, (forge, api), site, token).within(repository);
        Ok(api.open(client, repository.clone()))
    }

    /// The hosts at which the user has a token, or has linked an account.
    pub(crate) async fn forge_sites(&self, user: &UserId) -> Result<Vec<Site>> {
        let logins = self.store.logins(user).await?;
        let with_token =
            logins.git.iter().map(|(host, port, _)| Site { host: host.clone(), port: *port });
        let linked = logins.github_apps.iter().map(|(site, _)| site).filter(|site| {
            logins.git_login(site).is_none() && matches!(logins.github(site), Some((_, Some(_))))
        });
        Ok(with_token.chain(linked.cloned()).collect())
    }

    /// Lists the user's repositories at a host whose paths contain `search`, most recently active
    /// first. There are none without a token, or on a host that gets git alone.
    pub(crate) async fn list_repositories(
        self: &Arc<Self>,
        user: &UserId,
        site: &Site,
        search: Option<&str>,
    ) -> Result<Vec<RemoteRepository>> {
        let forge = self.forge_at(user, site).await?;
        let token = self.account_token(user, &self.store.logins(user).await?, site).await;
        let (Some(api), Some(_)) = (host_api(forge), &token) else { return Ok(Vec::new()) };
        let client = Client::new(self, user, (forge, api), site.clone(), token);
        let search = search.unwrap_or_default().trim().to_lowercase();
        let found = api.repositories(&client, &search).await?;
        let found = found.iter().filter_map(|json| api.read_repository(site, json));
        let matching = found.filter(|found| found.url.name().to_lowercase().contains(&search));
        Ok(matching.take(MAX_REPOSITORIES).collect())
    }
}

/// A git host and its port.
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

    /// The repository whose path is this JSON string.
    fn repository(&self, path: &Value) -> Option<Repository> {
        format!("https://{}/{}", self.name(), path.as_str()?).parse().ok()
    }
}

/// The name under which a repository is stored, which is the same for every spelling of its URL.
pub(crate) fn repository_key(repository: &Repository) -> String {
    format!("{}/{}", Site::of(repository).name(), repository.name().to_lowercase())
}

/// The hidden line that ends everything a session writes on a forge.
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
