//! The API addresses of GitHub hosts, and the GitHub App from which sessions can get tokens.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Host, HostRule, Invalid, Secret};

/// Where GitHub redirects the browser after the user authorises the App. `berth github` listens
/// there. The port is fixed because an App's callback URL must match exactly.
pub const CALLBACK_ADDRESS: &str = "127.0.0.1:47615";

/// The App's callback URL, at [`CALLBACK_ADDRESS`].
pub fn callback_url() -> String {
    format!("http://{CALLBACK_ADDRESS}/callback")
}

/// The permissions of a new App. A session's token has at most these and [`WORKFLOWS_PERMISSION`].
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

/// The location of a GitHub host's APIs, for github.com or GitHub Enterprise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Api {
    pub host: Host,
    pub port: u16,
    /// The prefix of the REST API's paths.
    pub rest_root: &'static str,
    pub graphql_path: &'static str,
}

impl Api {
    /// The API of the GitHub host at `site` and `port`.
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

    /// The URL of a REST route such as `/user`.
    pub fn url(&self, route: &str) -> String {
        format!(
            "https://{}{}{route}",
            HostRule::for_destination(self.host.clone(), self.port),
            self.rest_root
        )
    }

    /// Splits a URL of the form `…/repositories/42/pulls` after the repository's number. GitHub
    /// redirects to such URLs. Returns `None` for any other URL.
    pub fn split_numbered<'a>(&self, url: &'a str) -> Option<(&'a str, &'a str)> {
        let numbered = url.strip_prefix(&self.url("/repositories/"))?;
        let rest = numbered.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_number =
            rest.len() < numbered.len() && (rest.is_empty() || rest.starts_with(['/', '?']));
        is_number.then(|| url.split_at(url.len() - rest.len()))
    }
}

/// The names of the bots that may start work. They must be listed because GitHub never reports
/// write access for a bot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Bots(Vec<String>);

impl Bots {
    /// Whether a login is a bot's. No person can have a login that ends in `[bot]`, or the login
    /// `Copilot`.
    pub fn is_bot(login: &str) -> bool {
        login.ends_with("[bot]") || login == "Copilot"
    }

    /// Whether `login` is one of these bots. A person with the same name does not match.
    pub fn contains(&self, login: &str) -> bool {
        Self::is_bot(login)
            && self.0.iter().any(|name| name.eq_ignore_ascii_case(login.trim_end_matches("[bot]")))
    }

    /// The names, in lower case and without `[bot]`.
    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// Whether no bot is listed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<Vec<String>> for Bots {
    type Error = Invalid;

    /// Accepts `dependabot`, `dependabot[bot]`, `@dependabot`, and `app/dependabot` as gh prints
    /// it.
    fn try_from(names: Vec<String>) -> Result<Self, Invalid> {
        let normalise = |given: &String| {
            let name = given.trim().to_lowercase();
            let name =
                name.trim_start_matches('@').trim_start_matches("app/").trim_end_matches("[bot]");
            let is_valid = (1..=100).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            if !is_valid {
                return Err(Invalid::new(format!(
                    "{given:.100?} is not a bot's name. Write it as dependabot or dependabot[bot]"
                )));
            }
            Ok(name.to_owned())
        };
        if names.len() > 100 {
            return Err(Invalid::new("too many bots: the limit is 100"));
        }
        names.iter().map(normalise).collect::<Result<_, _>>().map(Self)
    }
}

/// A registered GitHub App, without its secrets.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct App {
    pub host: HostRule,
    pub name: String,
    pub client_id: String,
    /// The App's page on GitHub, where it can be installed on repositories.
    pub url: String,
    /// The caller's GitHub login, if they have linked their account.
    pub linked: Option<String>,
}

/// The GitHub events that triggers and auto-fix can use.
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

/// The path to which a GitHub host delivers events: those of its App, or with `user` those of that
/// user's own webhooks.
pub fn webhook_path(host: &HostRule, user: Option<&crate::UserId>) -> String {
    format!("/v1/github/webhooks/{host}/{}", user.map_or("app", crate::UserId::as_str))
}

/// The choices for a new App.
#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AppOptions {
    /// The organisation that will own the App. The default is the user's own account.
    pub org: Option<String>,
    /// The name to suggest for the App.
    pub name: Option<String>,
    /// Whether only the App's owner, or the members of `org`, may authorise it.
    #[serde(default)]
    pub private: bool,
    /// A URL of this server that GitHub can reach. The App then sends its events there.
    pub webhook: Option<String>,
    /// Whether GitHub sends the browser back to the console, and not to `berth github`.
    #[serde(default)]
    pub console: bool,
}

/// The form that a browser posts to GitHub to create an App.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ManifestForm {
    /// The form's action. The caller adds a `state` to its query.
    pub url: String,
    /// The value of the field `manifest`.
    pub manifest: String,
    /// Where GitHub sends the browser afterwards.
    pub callback_url: String,
}

/// The start of a user's authorisation of an App from the console.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuthorisationRequest {
    /// Where to send the browser. The caller adds a `state` to its query.
    pub url: String,
    pub code_verifier: Secret,
    /// Where GitHub sends the browser afterwards. The App must list it as a callback URL.
    pub callback_url: String,
}

/// The code that GitHub returns at the end of the App manifest flow.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ManifestCode {
    pub code: Secret,
}

/// The code that GitHub returns when a user authorises the App, and the PKCE verifier of that
/// request.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Authorisation {
    pub code: Secret,
    pub code_verifier: Secret,
    /// Whether GitHub sent the code to the console, and not to `berth github login`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub console: bool,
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
    fn only_numbered_urls_of_this_api_are_split() {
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
    fn the_api_url_depends_on_the_kind_of_host() {
        let url = |site: &str, port| Api::of(&site.parse().unwrap(), port).url("/user");
        assert_eq!(url("GitHub.com", 443), "https://api.github.com/user");
        assert_eq!(url("acme.ghe.com", 443), "https://api.acme.ghe.com/user");
        assert_eq!(url("git.acme.test", 8443), "https://git.acme.test:8443/api/v3/user");
    }
}
