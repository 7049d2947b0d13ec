//! Gitea, and Forgejo, which has the same API and webhooks.

mod events;
mod repository;

use async_trait::async_trait;
use axum::body::Bytes;
use axum::http::{HeaderMap, Response};
use berth_protocol::account::GitLogin;
use berth_protocol::forge::RemoteRepository;
use berth_protocol::gitea::API_ROOT;
use berth_protocol::{Repository, Secret};
use jiff::Timestamp;
use serde_json::Value;

use super::client::{Client, Fault, leading_segments};
use super::connecting::TokenProbe;
use super::model::{encode, items, non_empty, text, time};
use super::webhook::{has_hmac, header};
use super::{Delivery, HostApi, RepositoryApi, Site, Subject};
use crate::infra::error::Result;

pub(super) struct Gitea;

/// A header that Gitea and Forgejo each have under their own name.
fn own_header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let values = ["gitea", "forgejo"].map(|maker| header(headers, &format!("x-{maker}-{name}")));
    values.into_iter().find(|value| !value.is_empty()).unwrap_or_default()
}

#[async_trait]
impl HostApi for Gitea {
    fn root(&self, site: &Site) -> String {
        format!("https://{}{API_ROOT}", site.name())
    }

    fn version_route(&self) -> &'static str {
        "/version"
    }

    /// A server that shows nothing to strangers refuses in its own words.
    fn recognises(&self, response: &Response<Bytes>) -> bool {
        let json: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        json["version"].is_string() || text(&json["message"]).starts_with("Only signed in user")
    }

    /// With a user name, the token may be a password, which only git takes.
    fn token_probe(&self, _site: &Site, login: &GitLogin) -> Option<TokenProbe> {
        login
            .username
            .is_none()
            .then_some(TokenProbe { route: "/user", refusals: &["/api/swagger"] })
    }

    fn page_size(&self) -> (&'static str, usize) {
        ("limit", 50)
    }

    fn repository_route(&self, repository: &Repository) -> String {
        format!("/repos/{}", repository.name())
    }

    fn redirected_repository<'a>(&self, route: &'a str) -> Option<&'a str> {
        leading_segments(route, "repos", 3)
    }

    fn read_repository(&self, site: &Site, json: &Value) -> Option<RemoteRepository> {
        Some(RemoteRepository {
            url: site.repository(&json["full_name"])?,
            private: repository::is_private(json),
            default_branch: non_empty(&json["default_branch"]).filter(|_| json["empty"] != true),
            active_at: time(&json["updated_at"]),
        })
    }

    async fn repositories(&self, client: &Client, search: &str) -> Result<Vec<Value>> {
        // Without the user's number, the search also finds strangers' public repositories. A token
        // may lack the scope to read it.
        let user = client.unless(Fault::Forbidden, client.get("/user").await)?.unwrap_or_default();
        let uid = user["id"].as_u64().unwrap_or_default();
        let route = format!("/repos/search?sort=updated&order=desc&limit=50&uid={uid}");
        let mut found = items(&client.get(&route).await?["data"]).to_vec();
        // The search looks at names alone, and not at owners.
        let name = search.rsplit('/').next().unwrap_or_default();
        if !name.is_empty() {
            let named = client.get(&format!("{route}&q={}", encode(name))).await?;
            for json in items(&named["data"]) {
                if found.iter().all(|other| other["id"] != json["id"]) {
                    found.push(json.clone());
                }
            }
        }
        Ok(found)
    }

    fn open(&self, client: Client, repository: Repository) -> Box<dyn RepositoryApi> {
        Box::new(repository::GiteaRepository { client, repository })
    }

    fn webhook_events(&self) -> &'static [&'static str] {
        &["All events"]
    }

    fn is_signed(&self, headers: &HeaderMap, body: &[u8], secret: &Secret) -> bool {
        has_hmac(secret, body, own_header(headers, "signature"))
    }

    fn read_delivery(
        &self,
        site: &Site,
        headers: &HeaderMap,
        payload: &Value,
    ) -> Result<Option<Delivery>> {
        let name = own_header(headers, "event");
        let subject = Subject::find(payload, &["/pull_request/number", "/issue/number"], &["/sha"]);
        Ok(site.repository(&payload["repository"]["full_name"]).map(|repository| {
            let events = events::parse(&repository, name, payload, Timestamp::now());
            Delivery::by_content(payload, repository, subject, events)
        }))
    }
}
