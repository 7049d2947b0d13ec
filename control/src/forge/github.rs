//! github.com and GitHub Enterprise.
//!
//! `app` acts as berth's GitHub App, `repository` calls the REST API for one user, and `events`
//! reads what webhooks and the events feed say.

mod app;
mod checks;
mod events;
mod installation_tokens;
mod manifest;
mod repository;
mod routes;

use async_trait::async_trait;
use axum::body::Bytes;
use axum::http::{HeaderMap, Response};
use berth_protocol::account::GitLogin;
use berth_protocol::forge::RemoteRepository;
use berth_protocol::github::{Api, WEBHOOK_EVENTS};
use berth_protocol::{Repository, Secret};
use jiff::Timestamp;
use serde_json::Value;

pub(crate) use self::app::{AppClient, AppRecord, GitHubError, Link};
#[cfg(test)]
pub(crate) use self::events::parse as parse_event;
pub(crate) use self::installation_tokens::TokenCache;
pub(crate) use self::routes::routes;
use super::client::{Client, leading_segments};
use super::connecting::{TokenProbe, has_prefix};
use super::model::{non_empty, text, time};
use super::webhook::{has_hmac, header};
use super::{Delivery, HostApi, MAX_REPOSITORIES, RepositoryApi, Site};
use crate::infra::error::{ControlError, Result};

pub(super) struct GitHub;

#[async_trait]
impl HostApi for GitHub {
    fn root(&self, site: &Site) -> String {
        Api::of(&site.host, site.port).url("")
    }

    fn version_route(&self) -> &'static str {
        "/meta"
    }

    /// In private mode the answer is a refusal, which still has GitHub's headers.
    fn recognises(&self, response: &Response<Bytes>) -> bool {
        let json: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        json["installed_version"].is_string()
            || response.headers().keys().any(|name| name.as_str().starts_with("x-github-"))
    }

    fn token_prefixes(&self) -> &'static [&'static str] {
        &["ghp_", "gho_", "github_pat_"]
    }

    /// On GitHub Enterprise, git may also take a password.
    fn token_probe(&self, site: &Site, login: &GitLogin) -> Option<TokenProbe> {
        let is_hosted = Api::of(&site.host, site.port).host != site.host;
        (is_hosted || has_prefix(self, login))
            .then_some(TokenProbe { route: "/user", refusals: &["Bad credentials"] })
    }

    fn page_size(&self) -> (&'static str, usize) {
        ("per_page", 100)
    }

    fn repository_route(&self, repository: &Repository) -> String {
        format!("/repos/{}", repository.name())
    }

    fn redirected_repository<'a>(&self, route: &'a str) -> Option<&'a str> {
        leading_segments(route, "repositories", 2)
    }

    fn read_repository(&self, site: &Site, json: &Value) -> Option<RemoteRepository> {
        Some(RemoteRepository {
            url: site.repository(&json["full_name"])?,
            private: json["private"] == true,
            default_branch: non_empty(&json["default_branch"]),
            active_at: time(&json["pushed_at"]),
        })
    }

    /// GitHub's search cannot be limited to a user's own repositories, so their list is read.
    async fn repositories(&self, client: &Client, search: &str) -> Result<Vec<Value>> {
        let is_enough = |found: &[Value]| {
            let names = found.iter().map(|json| text(&json["full_name"]).to_lowercase());
            names.filter(|name| name.contains(search)).count() >= MAX_REPOSITORIES
        };
        client.list_until("/user/repos?sort=pushed", "", is_enough).await
    }

    fn open(&self, client: Client, repository: Repository) -> Box<dyn RepositoryApi> {
        Box::new(repository::GitHubRepository { client, repository })
    }

    fn webhook_events(&self) -> &'static [&'static str] {
        &WEBHOOK_EVENTS
    }

    fn is_signed(&self, headers: &HeaderMap, body: &[u8], secret: &Secret) -> bool {
        let digits = header(headers, "x-hub-signature-256").strip_prefix("sha256=");
        digits.is_some_and(|digits| has_hmac(secret, body, digits))
    }

    fn read_delivery(
        &self,
        site: &Site,
        headers: &HeaderMap,
        payload: &Value,
    ) -> Result<Option<Delivery>> {
        let id = header(headers, "x-github-delivery");
        if !(1..=128).contains(&id.len()) {
            return Err(ControlError::invalid("the header X-GitHub-Delivery is missing"));
        }
        let Some(repository) = site.repository(&payload["repository"]["full_name"]) else {
            return Ok(None);
        };
        let sender = text(&payload["sender"]["login"]);
        let kind = header(headers, "x-github-event").parse().ok();
        let event = kind.and_then(|kind| {
            events::parse(kind, repository.clone(), sender, Timestamp::now(), payload)
        });
        Ok(Some(Delivery {
            id: id.into(),
            hook: format!("{:.40}", header(headers, "x-github-hook-id")),
            repository,
            subject: events::subject(payload),
            events: event.into_iter().collect(),
        }))
    }
}
