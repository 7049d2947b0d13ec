//! Calls to GitHub as berth's App, and as the users who have authorised it.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_protocol::forge::moved_message;
use berth_protocol::github::{APP_PERMISSIONS, Api, Authorisation, WORKFLOWS_PERMISSION};
use berth_protocol::{Repository, Secret, error_chain};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::forge::Site;

/// An App as GitHub describes it at the end of the manifest flow, which is the only time that it
/// gives the secrets.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AppRecord {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) html_url: String,
    pub(crate) client_id: String,
    client_secret: Secret,
    pem: Secret,
    pub(crate) webhook_secret: Option<Secret>,
}

/// A user's authorisation of an App. Its token is used to check what they can access, and never
/// goes to a runner.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) app_id: u64,
    pub(crate) login: String,
    pub(super) token: UserToken,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct UserToken {
    pub(super) access: Secret,
    /// When the token expires, and its refresh token. `None` if the App has turned expiry off.
    pub(super) renewal: Option<(Timestamp, Secret)>,
}

#[derive(Clone, Deserialize)]
pub(super) struct InstallationToken {
    pub(super) token: Secret,
    pub(super) expires_at: Timestamp,
}

/// Why a call as the App failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GitHubError {
    /// GitHub refused, and would refuse a retry.
    #[error("{0}")]
    Refused(String),
    /// GitHub is down or is limiting requests, so a retry may work.
    #[error("GitHub cannot be reached: {0}")]
    Unavailable(String),
}

impl GitHubError {
    /// Explains what a refusal means here. An outage stays as it is.
    pub(super) fn explain(self, refusal: impl Into<String>) -> Self {
        match self {
            Self::Refused(cause) => Self::Refused(format!("{} ({cause})", refusal.into())),
            other => other,
        }
    }
}

/// The client for calls as the App.
#[derive(Default)]
pub(crate) struct AppClient {
    /// Created on first use, because that reads the system's root certificates.
    http: OnceCell<reqwest::Client>,
}

impl AppClient {
    /// Finishes the manifest flow, and returns the new App with its secrets.
    pub(crate) async fn register(
        &self,
        site: &Site,
        code: &Secret,
    ) -> Result<AppRecord, GitHubError> {
        if !code.expose().bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)) {
            return Err(GitHubError::Refused("that is not a code from GitHub".into()));
        }
        let route = format!("/app-manifests/{}/conversions", code.expose());
        let converted = fetch_json(self.rest(site, Method::POST, &route).await?).await;
        converted.map_err(|error| {
            error.explain("the App's code was already used, or is over an hour old")
        })
    }

    /// Finishes a user's authorisation of the App.
    pub(crate) async fn link(
        &self,
        site: &Site,
        app: &AppRecord,
        given: &Authorisation,
        callback_url: &str,
    ) -> Result<Link, GitHubError> {
        #[derive(Deserialize)]
        struct Account {
            login: String,
        }
        let grant = [
            ("code", given.code.expose()),
            ("code_verifier", given.code_verifier.expose()),
            ("redirect_uri", callback_url),
        ];
        let token = self.user_token(site, app, &grant).await?;
        let request =
            self.rest(site, Method::GET, "/user").await?.bearer_auth(token.access.expose());
        Ok(Link { app_id: app.id, login: fetch_json::<Account>(request).await?.login, token })
    }

    /// Exchanges an authorisation code or a refresh token for a user's token.
    pub(super) async fn user_token(
        &self,
        site: &Site,
        app: &AppRecord,
        grant: &[(&str, &str)],
    ) -> Result<UserToken, GitHubError> {
        #[derive(Deserialize)]
        struct TokenResponse {
            access_token: Option<Secret>,
            refresh_token: Option<Secret>,
            expires_in: Option<u32>,
            error: Option<String>,
        }
        let form = [
            &[("client_id", app.client_id.as_str()), ("client_secret", app.client_secret.expose())],
            grant,
        ]
        .concat();
        let request =
            self.client().await?.post(format!("https://{}/login/oauth/access_token", site.name()));
        // This endpoint reports a refusal with the status 200.
        let response: TokenResponse =
            fetch_json(request.header("accept", "application/json").form(&form)).await?;
        let refusal = || {
            GitHubError::Refused(format!(
                "GitHub answered {:.80}",
                response.error.unwrap_or_default()
            ))
        };
        let expiry = response
            .expires_in
            .map(|seconds| Timestamp::now() + SignedDuration::from_secs(seconds.into()));
        Ok(UserToken {
            access: response.access_token.ok_or_else(refusal)?,
            renewal: expiry.zip(response.refresh_token),
        })
    }

    /// Gets a token for this one repository. It can write only if the user can.
    pub(super) async fn installation_token(
        &self,
        app: &AppRecord,
        link: &Link,
        repository: &Repository,
    ) -> Result<InstallationToken, GitHubError> {
        #[derive(Deserialize)]
        struct RepositoryAccess {
            full_name: String,
            html_url: String,
            #[serde(default)]
            permissions: BTreeMap<String, bool>,
        }
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
            permissions: BTreeMap<String, String>,
        }
        let site = &Site::of(repository);
        let name = repository.name();
        let app_jwt = app_token(app)?;
        let (access, installation) = tokio::join!(
            self.repository::<RepositoryAccess>(repository, &link.token.access),
            fetch_json::<Installation>(
                self.rest(site, Method::GET, &format!("/repos/{name}/installation"))
                    .await?
                    .bearer_auth(&app_jwt)
            ),
        );
        // One message covers both causes, so that it does not reveal which private repositories
        // exist.
        let advice = || {
            format!(
                "{} cannot reach it, or the App is not installed on it: {}/installations/new",
                link.login, app.html_url
            )
        };
        let access = access.map_err(|error| error.explain(advice()))?;
        if !access.full_name.eq_ignore_ascii_case(name) {
            return Err(GitHubError::Refused(moved_message(repository, &access.html_url)));
        }
        let installation = installation.map_err(|error| error.explain(advice()))?;
        let can = |what: &str| access.permissions.get(what) == Some(&true);
        if !can("pull") {
            return Err(GitHubError::Refused(advice()));
        }
        let limit_permission = |(name, max_level): (&'static str, &'static str)| {
            let installed = installation.permissions.get(name)?;
            Some((name, if can("push") && installed == "write" { max_level } else { "read" }))
        };
        let mut permissions: BTreeMap<_, _> =
            APP_PERMISSIONS.into_iter().filter_map(limit_permission).collect();
        // The permission for workflows has no read level.
        permissions.extend(
            limit_permission((WORKFLOWS_PERMISSION, "write"))
                .filter(|(_, level)| *level == "write"),
        );
        let request = self
            .rest(
                site,
                Method::POST,
                &format!("/app/installations/{}/access_tokens", installation.id),
            )
            .await?;
        let wanted = json!({"repositories": [name.rsplit('/').next()], "permissions": permissions});
        fetch_json(request.bearer_auth(&app_jwt).json(&wanted)).await
    }

    /// Describes a repository. One that has moved is described under its new name.
    async fn repository<T: DeserializeOwned>(
        &self,
        repository: &Repository,
        token: &Secret,
    ) -> Result<T, GitHubError> {
        let (site, route) = (Site::of(repository), format!("/repos/{}", repository.name()));
        let request = self.rest(&site, Method::GET, &route).await?.bearer_auth(token.expose());
        let response = request.send().await.map_err(unavailable)?;
        let location =
            response.headers().get("location").and_then(|location| location.to_str().ok());
        match location.and_then(|location| Api::of(&site.host, site.port).split_numbered(location))
        {
            Some((url, _)) => {
                fetch_json(self.client().await?.get(url).bearer_auth(token.expose())).await
            }
            None => parse(response).await,
        }
    }

    async fn rest(
        &self,
        site: &Site,
        method: Method,
        route: &str,
    ) -> Result<RequestBuilder, GitHubError> {
        let request =
            self.client().await?.request(method, Api::of(&site.host, site.port).url(route));
        Ok(request.header("accept", "application/vnd.github+json"))
    }

    /// The client follows no redirect, because one leads from a renamed repository to a name that
    /// the session was not given.
    async fn client(&self) -> Result<&reqwest::Client, GitHubError> {
        let builder = reqwest::Client::builder()
            .user_agent("berth")
            .redirect(reqwest::redirect::Policy::none());
        self.http
            .get_or_try_init(async || builder.timeout(Duration::from_secs(10)).build())
            .await
            .map_err(unavailable)
    }
}

/// Leaves the URL out of the message, because it may contain a code.
fn unavailable(error: reqwest::Error) -> GitHubError {
    GitHubError::Unavailable(error_chain(&error.without_url()))
}

async fn fetch_json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, GitHubError> {
    parse(request.send().await.map_err(unavailable)?).await
}

/// Parses a response. An error never quotes the body, which may contain a secret.
async fn parse<T: DeserializeOwned>(response: reqwest::Response) -> Result<T, GitHubError> {
    let (status, headers) = (response.status(), response.headers());
    let is_limited = status == StatusCode::TOO_MANY_REQUESTS
        || headers.contains_key("retry-after")
        || headers.get("x-ratelimit-remaining").is_some_and(|remaining| remaining == "0");
    if status.is_success() {
        serde_json::from_slice(&response.bytes().await.map_err(unavailable)?).map_err(|_| {
            GitHubError::Unavailable("the response is not valid JSON from GitHub".into())
        })
    } else if is_limited || status.is_server_error() {
        Err(GitHubError::Unavailable(format!("it answered {status}")))
    } else {
        Err(GitHubError::Refused(format!("GitHub answered {status}")))
    }
}

/// Signs a JWT as the App. GitHub accepts at most ten minutes, and the minute on either side allows
/// for clock skew.
fn app_token(app: &AppRecord) -> Result<String, GitHubError> {
    let now = Timestamp::now().as_second();
    let claims = json!({"iss": app.id.to_string(), "iat": now - 60, "exp": now + 540});
    EncodingKey::from_rsa_pem(app.pem.expose().as_bytes())
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key))
        .map_err(|_| {
            GitHubError::Refused(
                "the App's key is unusable. Make the App again with: berth github setup".into(),
            )
        })
}
