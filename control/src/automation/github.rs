//! The calls that the control plane makes to GitHub, as its App and as the users who have
//! authorised that.

pub(crate) mod checks;
pub(crate) mod event;
mod feed;
pub(crate) mod fingerprint;
mod grants;
pub(crate) mod reader;
mod triggers;

use std::collections::BTreeMap;
use std::time::Duration;

use berth_protocol::github::{
    APP_PERMISSIONS, Api, Authorisation, WORKFLOWS_PERMISSION, callback_url, moved_message,
};
use berth_protocol::{Host, HostRule, Repository, Secret, error_chain};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

pub(crate) use grants::Grants;

use crate::sessions::SessionRecord;

/// github.com, or a GitHub Enterprise.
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

/// One name for every spelling of a repository.
pub(crate) fn key(repository: &Repository) -> String {
    format!("{}/{}", Site::of(repository).name(), repository.name().to_lowercase())
}

/// The line that ends what a session writes on GitHub. It does not show there.
pub(crate) fn signature(session: &SessionRecord) -> String {
    let routine =
        session.plan.routine.as_ref().map(|routine| format!(" {routine}")).unwrap_or_default();
    format!("<!-- berth {}{routine} -->", session.id)
}

/// Whether the session or the routine with this id wrote the text. A quotation of it does not
/// count.
pub(crate) fn is_signed_by(text: &str, id: &str) -> bool {
    text.lines()
        .any(|line| line.starts_with("<!-- berth ") && line.split(' ').any(|word| word == id))
}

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

/// A user's authorisation of an App. Its token shows what they can reach, and never goes to a
/// runner.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) app_id: u64,
    pub(crate) login: String,
    token: UserToken,
}

#[derive(Clone, Serialize, Deserialize)]
struct UserToken {
    access: Secret,
    /// When it expires, and what buys the next. An App can turn expiry off.
    renewal: Option<(Timestamp, Secret)>,
}

#[derive(Clone, Deserialize)]
struct InstallationToken {
    token: Secret,
    expires_at: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Asking again would give the same answer.
    #[error("{0}")]
    Refused(String),
    #[error("GitHub cannot be reached: {0}")]
    Unavailable(String),
}

impl Failure {
    fn meaning(self, refusal: impl Into<String>) -> Self {
        match self {
            Self::Refused(answer) => Self::Refused(format!("{} ({answer})", refusal.into())),
            other => other,
        }
    }
}

#[derive(Default)]
pub(crate) struct GitHub {
    /// Made on first use, because it reads the system's roots.
    http: OnceCell<reqwest::Client>,
}

impl GitHub {
    pub(crate) async fn register(&self, site: &Site, code: &Secret) -> Result<AppRecord, Failure> {
        if !code.expose().bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)) {
            return Err(Failure::Refused("that is not a code of GitHub's".into()));
        }
        let route = format!("/app-manifests/{}/conversions", code.expose());
        let converted = answer(self.rest(site, Method::POST, &route).await?).await;
        converted.map_err(|failure| failure.meaning("the App's code is used or over an hour old"))
    }

    pub(crate) async fn link(
        &self,
        site: &Site,
        app: &AppRecord,
        given: &Authorisation,
    ) -> Result<Link, Failure> {
        #[derive(Deserialize)]
        struct Account {
            login: String,
        }
        let callback = callback_url();
        let grant = [
            ("code", given.code.expose()),
            ("code_verifier", given.code_verifier.expose()),
            ("redirect_uri", &callback),
        ];
        let token = self.user_token(site, app, &grant).await?;
        let request =
            self.rest(site, Method::GET, "/user").await?.bearer_auth(token.access.expose());
        Ok(Link { app_id: app.id, login: answer::<Account>(request).await?.login, token })
    }

    async fn user_token(
        &self,
        site: &Site,
        app: &AppRecord,
        grant: &[(&str, &str)],
    ) -> Result<UserToken, Failure> {
        #[derive(Deserialize)]
        struct Granted {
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
        // A refusal here has the status 200.
        let granted: Granted =
            answer(request.header("accept", "application/json").form(&form)).await?;
        let refusal = || {
            Failure::Refused(format!("GitHub answered {:.80}", granted.error.unwrap_or_default()))
        };
        let expiry = granted
            .expires_in
            .map(|seconds| Timestamp::now() + SignedDuration::from_secs(seconds.into()));
        Ok(UserToken {
            access: granted.access_token.ok_or_else(refusal)?,
            renewal: expiry.zip(granted.refresh_token),
        })
    }

    /// A token for this one repository, which can write only if the user can.
    async fn installation_token(
        &self,
        app: &AppRecord,
        link: &Link,
        repository: &Repository,
    ) -> Result<InstallationToken, Failure> {
        #[derive(Deserialize)]
        struct Reach {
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
        let (site, name, as_app) = (&Site::of(repository), repository.name(), app_token(app)?);
        let (reach, installation) = tokio::join!(
            self.repository::<Reach>(repository, &link.token.access),
            answer::<Installation>(
                self.rest(site, Method::GET, &format!("/repos/{name}/installation"))
                    .await?
                    .bearer_auth(&as_app)
            ),
        );
        // The same words for both, so that they do not tell which private repositories exist.
        let advice = || {
            format!(
                "{} cannot reach it, or the App is not installed on it: {}/installations/new",
                link.login, app.html_url
            )
        };
        let reach = reach.map_err(|failure| failure.meaning(advice()))?;
        if !reach.full_name.eq_ignore_ascii_case(name) {
            return Err(Failure::Refused(moved_message(repository, &reach.html_url)));
        }
        let installation = installation.map_err(|failure| failure.meaning(advice()))?;
        let can = |what: &str| reach.permissions.get(what) == Some(&true);
        if !can("pull") {
            return Err(Failure::Refused(advice()));
        }
        let narrowed = |(name, most): (&'static str, &'static str)| {
            let installed = installation.permissions.get(name)?;
            Some((name, if can("push") && installed == "write" { most } else { "read" }))
        };
        let mut permissions: BTreeMap<_, _> =
            APP_PERMISSIONS.into_iter().filter_map(narrowed).collect();
        // This one has no level for reading.
        permissions.extend(
            narrowed((WORKFLOWS_PERMISSION, "write")).filter(|(_, level)| *level == "write"),
        );
        let request = self
            .rest(
                site,
                Method::POST,
                &format!("/app/installations/{}/access_tokens", installation.id),
            )
            .await?;
        let wanted = json!({"repositories": [name.rsplit('/').next()], "permissions": permissions});
        answer(request.bearer_auth(&as_app).json(&wanted)).await
    }

    /// A repository that has moved is described under its new name.
    async fn repository<T: DeserializeOwned>(
        &self,
        repository: &Repository,
        token: &Secret,
    ) -> Result<T, Failure> {
        let (site, route) = (Site::of(repository), format!("/repos/{}", repository.name()));
        let request = self.rest(&site, Method::GET, &route).await?.bearer_auth(token.expose());
        let response = request.send().await.map_err(unavailable)?;
        let location =
            response.headers().get("location").and_then(|location| location.to_str().ok());
        match location.and_then(|location| Api::of(&site.host, site.port).split_numbered(location))
        {
            Some((url, _)) => {
                answer(self.client().await?.get(url).bearer_auth(token.expose())).await
            }
            None => parse(response).await,
        }
    }

    async fn rest(
        &self,
        site: &Site,
        method: Method,
        route: &str,
    ) -> Result<RequestBuilder, Failure> {
        let request =
            self.client().await?.request(method, Api::of(&site.host, site.port).url(route));
        Ok(request.header("accept", "application/vnd.github+json"))
    }

    /// It follows no redirect: one leads from a renamed repository to another name than was
    /// attached.
    async fn client(&self) -> Result<&reqwest::Client, Failure> {
        let builder = reqwest::Client::builder()
            .user_agent("berth")
            .redirect(reqwest::redirect::Policy::none());
        self.http
            .get_or_try_init(async || builder.timeout(Duration::from_secs(10)).build())
            .await
            .map_err(unavailable)
    }
}

/// A URL may hold a code.
fn unavailable(error: reqwest::Error) -> Failure {
    Failure::Unavailable(error_chain(&error.without_url()))
}

async fn answer<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Failure> {
    parse(request.send().await.map_err(unavailable)?).await
}

/// An error never quotes the answer, which may hold a secret.
async fn parse<T: DeserializeOwned>(response: reqwest::Response) -> Result<T, Failure> {
    let (status, headers) = (response.status(), response.headers());
    let is_limited = status == StatusCode::TOO_MANY_REQUESTS
        || headers.contains_key("retry-after")
        || headers.get("x-ratelimit-remaining").is_some_and(|remaining| remaining == "0");
    match status {
        _ if status.is_success() => {
            serde_json::from_slice(&response.bytes().await.map_err(unavailable)?)
                .map_err(|_| Failure::Unavailable("the answer is not GitHub's".into()))
        }
        _ if is_limited || status.is_server_error() => {
            Err(Failure::Unavailable(format!("it answered {status}")))
        }
        _ => Err(Failure::Refused(format!("GitHub answered {status}"))),
    }
}

/// GitHub takes a token of at most ten minutes. The minute on either side allows for its clock.
fn app_token(app: &AppRecord) -> Result<String, Failure> {
    let now = Timestamp::now().as_second();
    let claims = json!({"iss": app.id.to_string(), "iat": now - 60, "exp": now + 540});
    EncodingKey::from_rsa_pem(app.pem.expose().as_bytes())
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key))
        .map_err(|_| {
            Failure::Refused(
                "the App's key is unusable. Make the App again with: berth github setup".into(),
            )
        })
}
