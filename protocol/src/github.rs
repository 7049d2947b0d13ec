//! GitHub's sites, and the GitHub App through which sessions can get their tokens.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Host, HostRule, Secret};

/// Where GitHub sends a browser after its user has authorised the App. `berth github` listens there.
/// An App's callback must match exactly, so the port is fixed.
pub const CALLBACK_ADDRESS: &str = "127.0.0.1:47615";

pub fn callback_url() -> String {
    format!("http://{CALLBACK_ADDRESS}/callback")
}

/// What the App may do, and so the most that a session's token may.
pub const APP_PERMISSIONS: [(&str, &str); 7] = [
    ("actions", "read"),
    ("checks", "read"),
    ("contents", "write"),
    ("issues", "write"),
    ("metadata", "read"),
    ("pull_requests", "write"),
    ("statuses", "read"),
];

/// Where a site has its APIs, if it is github.com or GitHub Enterprise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Api {
    pub host: Host,
    pub port: u16,
    /// What the REST API's paths start with.
    pub rest_root: &'static str,
    pub graphql_path: &'static str,
}

impl Api {
    pub fn of(site: &Host, port: u16) -> Self {
        let is_hosted = site.name().is_some_and(|name| name == "github.com" || name.ends_with(".ghe.com"));
        match is_hosted.then(|| format!("api.{site}").parse().ok()).flatten() {
            Some(host) => Self { host, port: 443, rest_root: "", graphql_path: "/graphql" },
            None => Self { host: site.clone(), port, rest_root: "/api/v3", graphql_path: "/api/graphql" },
        }
    }

    /// The address of a REST route such as `/user`.
    pub fn url(&self, route: &str) -> String {
        format!("https://{}{}{route}", HostRule::for_destination(self.host.clone(), self.port), self.rest_root)
    }
}

/// A registered App, without its secrets.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct App {
    pub host: HostRule,
    pub name: String,
    pub client_id: String,
    /// Its page, from which it is installed on repositories.
    pub url: String,
    /// The caller's GitHub account, if they have linked it.
    pub linked: Option<String>,
}

/// The events that triggers and auto-fix can use.
pub const WEBHOOK_EVENTS: [&str; 9] = [
    "check_run",
    "issue_comment",
    "issues",
    "pull_request",
    "pull_request_review",
    "pull_request_review_comment",
    "push",
    "release",
    "status",
];

/// Where a site delivers its App's events, or with a user's id those of that user's own webhooks.
pub fn webhook_path(host: &HostRule, user: Option<&crate::UserId>) -> String {
    format!("/v1/github/webhooks/{host}/{}", user.map_or("app", crate::UserId::as_str))
}

/// What to enter in a repository's webhook settings. The secret is not shown again.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Receiver {
    pub url: String,
    pub secret: Secret,
}

/// What GitHub gave the browser at the end of the manifest flow.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ManifestCode {
    pub code: Secret,
}

/// What GitHub gave the browser when a user authorised the App, with the PKCE verifier of that request.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Authorisation {
    pub code: Secret,
    pub code_verifier: Secret,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_site_has_its_api_in_its_own_place() {
        let url = |site: &str, port| Api::of(&site.parse().unwrap(), port).url("/user");
        assert_eq!(url("GitHub.com", 443), "https://api.github.com/user");
        assert_eq!(url("acme.ghe.com", 443), "https://api.acme.ghe.com/user");
        assert_eq!(url("git.acme.test", 8443), "https://git.acme.test:8443/api/v3/user");
    }
}
