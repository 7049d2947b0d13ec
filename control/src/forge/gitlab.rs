//! GitLab. Its merge requests are pull requests here, and its notes are comments.

mod events;
mod project;

use async_trait::async_trait;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::body::Bytes;
use axum::http::{HeaderMap, Response};
use berth_protocol::account::GitLogin;
use berth_protocol::forge::RemoteRepository;
use berth_protocol::gitlab::{API_ROOT, project_route};
use berth_protocol::{Repository, Secret};
use jiff::Timestamp;
use serde_json::Value;

use super::client::{Client, leading_segments};
use super::connecting::{TokenProbe, has_prefix};
use super::model::{encode, items, non_empty, time};
use super::webhook::header;
use super::{Delivery, HostApi, RepositoryApi, Site};
use crate::infra::error::Result;

pub(super) struct GitLab;

#[async_trait]
impl HostApi for GitLab {
    fn root(&self, site: &Site) -> String {
        format!("https://{}{API_ROOT}", site.name())
    }

    fn version_route(&self) -> &'static str {
        "/version"
    }

    /// GitLab tells only a user its version, and refuses in its own words.
    fn recognises(&self, response: &Response<Bytes>) -> bool {
        let json: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        response.headers().contains_key("x-gitlab-meta") || json["message"] == "401 Unauthorized"
    }

    fn token_prefixes(&self) -> &'static [&'static str] {
        &["glpat-"]
    }

    /// A deploy token works for git alone, and has a user name.
    fn token_probe(&self, _site: &Site, login: &GitLogin) -> Option<TokenProbe> {
        (login.username.is_none() || has_prefix(self, login)).then_some(TokenProbe {
            route: "/user",
            refusals: &["401 Unauthorized", "invalid_token"],
        })
    }

    fn page_size(&self) -> (&'static str, usize) {
        ("per_page", 100)
    }

    fn repository_route(&self, repository: &Repository) -> String {
        project_route(repository)
    }

    fn redirected_repository<'a>(&self, route: &'a str) -> Option<&'a str> {
        leading_segments(route, "projects", 2)
    }

    fn read_repository(&self, site: &Site, json: &Value) -> Option<RemoteRepository> {
        Some(RemoteRepository {
            url: site.repository(&json["path_with_namespace"])?,
            private: json["visibility"] != "public",
            default_branch: non_empty(&json["default_branch"]),
            active_at: time(&json["last_activity_at"]),
        })
    }

    async fn repositories(&self, client: &Client, search: &str) -> Result<Vec<Value>> {
        let mut route =
            "/projects?membership=true&order_by=last_activity_at&per_page=100".to_owned();
        // GitLab finds a shorter text only as a whole name.
        if search.chars().count() >= 3 {
            route += &format!("&search_namespaces=true&search={}", encode(search));
        }
        Ok(items(&client.get(&route).await?).to_vec())
    }

    fn open(&self, client: Client, repository: Repository) -> Box<dyn RepositoryApi> {
        Box::new(project::Project { client, repository })
    }

    fn webhook_events(&self) -> &'static [&'static str] {
        &["Push", "Comments", "Issues", "Merge request", "Pipeline", "Releases"]
    }

    /// GitLab sends the secret itself.
    fn is_signed(&self, headers: &HeaderMap, _body: &[u8], secret: &Secret) -> bool {
        let token = header(headers, "x-gitlab-token");
        verify_slices_are_equal(token.as_bytes(), secret.expose().as_bytes()).is_ok()
    }

    fn read_delivery(
        &self,
        site: &Site,
        _headers: &HeaderMap,
        payload: &Value,
    ) -> Result<Option<Delivery>> {
        Ok(site.repository(&payload["project"]["path_with_namespace"]).map(|repository| {
            let events = events::parse(&repository, payload, Timestamp::now());
            Delivery::by_content(payload, repository, events::subject(payload), events)
        }))
    }
}
