//! GitHub's sites, and the GitHub App through which sessions can get their tokens.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Host, HostRule, Invalid, Repository, Secret};

/// Where GitHub sends a browser after its user has authorised the App. `berth github` listens
/// there. An App's callback must match exactly, so the port is fixed.
pub const CALLBACK_ADDRESS: &str = "127.0.0.1:47615";

pub fn callback_url() -> String {
    format!("http://{CALLBACK_ADDRESS}/callback")
}

/// What a new App may do. A session's token gets no more, except [`WORKFLOWS_PERMISSION`].
pub const APP_PERMISSIONS: [(&str, &str); 7] = [
    ("actions", "read"),
    ("checks", "read"),
    ("contents", "write"),
    ("issues", "write"),
    ("metadata", "read"),
    ("pull_requests", "write"),
    ("statuses", "read"),
];

/// Lets a token change `.github/workflows`. A session gets it only if an owner has added it to the
/// App.
pub const WORKFLOWS_PERMISSION: &str = "workflows";

/// The error for a repository that has been renamed or transferred.
pub fn moved_message(repository: &Repository, new_url: &str) -> String {
    format!(
        "{} has moved to {new_url:.600}. Use that address for --repo, in routines, and as your checkout's remote",
        repository.name()
    )
}

/// How a text on GitHub points to its session. An address that works only on the server's own
/// machine is no link there.
pub fn session_link(session_url: &str) -> String {
    let is_local = |host: url::Host<&str>| match host {
        url::Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
        url::Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        url::Host::Ipv6(address) => address.is_loopback() || address.is_unspecified(),
    };
    match url::Url::parse(session_url).is_ok_and(|url| url.host().is_some_and(is_local)) {
        true => format!("berth session `{}`", session_url.rsplit('/').next().unwrap_or_default()),
        false => session_url.into(),
    }
}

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
        let is_hosted =
            site.name().is_some_and(|name| name == "github.com" || name.ends_with(".ghe.com"));
        match is_hosted.then(|| format!("api.{site}").parse().ok()).flatten() {
            Some(host) => Self { host, port: 443, rest_root: "", graphql_path: "/graphql" },
            None => Self {
                host: site.clone(),
                port,
                rest_root: "/api/v3",
                graphql_path: "/api/graphql",
            },
        }
    }

    /// The address of a REST route such as `/user`.
    pub fn url(&self, route: &str) -> String {
        format!(
            "https://{}{}{route}",
            HostRule::for_destination(self.host.clone(), self.port),
            self.rest_root
        )
    }

    /// Splits an address of this API that names a repository by its number, as redirects do, after
    /// that number.
    pub fn split_numbered<'a>(&self, url: &'a str) -> Option<(&'a str, &'a str)> {
        let numbered = url.strip_prefix(&self.url("/repositories/"))?;
        let rest = numbered.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_number =
            rest.len() < numbered.len() && (rest.is_empty() || rest.starts_with(['/', '?']));
        is_number.then(|| url.split_at(url.len() - rest.len()))
    }
}

/// The accounts of GitHub Apps that may start work. GitHub reports write access for none of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Bots(Vec<String>);

impl Bots {
    /// No person can have a login with this ending, or Copilot's.
    pub fn is_bot(login: &str) -> bool {
        login.ends_with("[bot]") || login == "Copilot"
    }

    /// A person who has taken a bot's name does not count.
    pub fn contains(&self, login: &str) -> bool {
        Self::is_bot(login)
            && self.0.iter().any(|name| name.eq_ignore_ascii_case(login.trim_end_matches("[bot]")))
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<Vec<String>> for Bots {
    type Error = Invalid;

    /// Takes `dependabot`, `dependabot[bot]`, `@dependabot`, and `app/dependabot` as gh prints it.
    fn try_from(names: Vec<String>) -> Result<Self, Invalid> {
        let normalise = |given: &String| {
            let name = given.trim().to_lowercase();
            let name =
                name.trim_start_matches('@').trim_start_matches("app/").trim_end_matches("[bot]");
            match (1..=100).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            {
                true => Ok(name.to_owned()),
                false => Err(Invalid::new(format!(
                    "{given:.100?} is not a bot's name. Write it as dependabot or dependabot[bot]"
                ))),
            }
        };
        match names.len() {
            ..=100 => names.iter().map(normalise).collect::<Result<_, _>>().map(Self),
            _ => Err(Invalid::new("at most 100 bots can be named")),
        }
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

/// What GitHub gave the browser when a user authorised the App, with the PKCE verifier of that
/// request.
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
    fn a_named_bot_counts_and_a_person_of_that_name_does_not() {
        let bots = |names: &[&str]| {
            Bots::try_from(names.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        let named = bots(&[" Dependabot[bot]", "app/renovate", "@copilot"]).unwrap();
        assert!(
            ["dependabot[bot]", "renovate[bot]", "Copilot"]
                .iter()
                .all(|login| named.contains(login))
        );
        assert!(!["renovate", "other[bot]", "[bot]", ""].iter().any(|login| named.contains(login)));
        assert!(["", "*", "[bot]", "a b"].iter().all(|name| bots(&[name]).is_err()));
    }

    #[test]
    fn only_the_apis_own_numbered_addresses_are_split() {
        let api = Api::of(&"github.com".parse().unwrap(), 443);
        let split = api.split_numbered("https://api.github.com/repositories/42/pulls?page=2");
        assert_eq!(split, Some(("https://api.github.com/repositories/42", "/pulls?page=2")));
        for other in [
            "https://a.test/repositories/42",
            "https://api.github.com/repositories/",
            "https://api.github.com/repositories/4x",
        ] {
            assert_eq!(api.split_numbered(other), None);
        }
    }

    #[test]
    fn each_kind_of_site_has_its_api_in_its_own_place() {
        let url = |site: &str, port| Api::of(&site.parse().unwrap(), port).url("/user");
        assert_eq!(url("GitHub.com", 443), "https://api.github.com/user");
        assert_eq!(url("acme.ghe.com", 443), "https://api.acme.ghe.com/user");
        assert_eq!(url("git.acme.test", 8443), "https://git.acme.test:8443/api/v3/user");
    }
}
