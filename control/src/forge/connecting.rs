//! Finds out a git host's kind, and tries a token there, before the token is stored.
//!
//! Git's protocol cannot check a token without a repository, so the host's own API is asked where
//! its kind is known. Only a plain refusal counts: a host that is down, private or of another kind
//! must still be connectable.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{Request, Response, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::account::GitLogin;
use berth_protocol::forge::Forge;
use berth_protocol::{ErrorCode, Repository, UserId};
use futures_util::future::join_all;

use super::queries::StoredForge;
use super::{HostApi, Site, host_api};
use crate::Control;
use crate::infra::error::{ControlError, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

const KINDS: [Forge; 3] = [Forge::GitHub, Forge::GitLab, Forge::Gitea];

/// A route of a forge's API at which to try a token.
pub(super) struct TokenProbe {
    pub(super) route: &'static str,
    /// A refusal has the status 401, and one of these in its body. Another 401 may be from a
    /// company's sign-in proxy in front of the API.
    pub(super) refusals: &'static [&'static str],
}

/// Whether a token begins as those of this kind of host do.
pub(super) fn has_prefix(api: &dyn HostApi, login: &GitLogin) -> bool {
    api.token_prefixes().iter().any(|prefix| login.token.expose().starts_with(prefix))
}

/// The Authorization header with which git sends a login.
pub(super) fn basic_authorization(login: &GitLogin) -> String {
    let user = login.username.as_deref().unwrap_or("x-access-token");
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", login.token.expose())))
}

/// The URL to ask, the Authorization header, and the texts that mark a refusal.
fn probe(
    forge: Forge,
    site: &Site,
    repository: Option<&Repository>,
    login: &GitLogin,
) -> Option<(String, String, &'static [&'static str])> {
    if let Some(repository) = repository {
        let url = format!("{repository}/info/refs?service=git-upload-pack");
        return url.starts_with("https:").then(|| (url, basic_authorization(login), &[""][..]));
    }
    let api = host_api(forge)?;
    let TokenProbe { route, refusals } = api.token_probe(site, login)?;
    Some((api.root(site) + route, format!("Bearer {}", login.token.expose()), refusals))
}

impl Control {
    async fn ask(&self, request: Builder) -> Option<Response<Bytes>> {
        let request = request.body(Bytes::new()).ok()?;
        tokio::time::timeout(TIMEOUT, self.caller.send(request)).await.ok()?.ok()
    }

    /// Decides what to store as a host's kind. `None` if it is unknown.
    ///
    /// A kind that the user once named stays, so that a new token never opens an API that they
    /// closed. So does a detected one, while the host cannot be asked.
    pub(crate) async fn choose_forge(
        &self,
        user: &UserId,
        site: &Site,
        named: Option<Forge>,
        login: &GitLogin,
    ) -> Result<Option<StoredForge>> {
        let stored = self.store.stored_forge(user, site).await?;
        let named = named.map(|forge| StoredForge { forge, is_chosen: true });
        if let Some(chosen) = named.or(stored.filter(|stored| stored.is_chosen)) {
            return Ok(Some(chosen));
        }
        let by_token = || {
            KINDS.into_iter().find(|kind| host_api(*kind).is_some_and(|api| has_prefix(api, login)))
        };
        let detected = self.detect_forge(site).await.or_else(by_token);
        Ok(detected.map(|forge| StoredForge { forge, is_chosen: false }).or(stored))
    }

    /// Asks the host for each kind's version. No token is sent.
    async fn detect_forge(&self, site: &Site) -> Option<Forge> {
        if let Some(known) = Forge::of_public_host(&site.host) {
            return Some(known);
        }
        let answers = KINDS.map(|forge| async move {
            let api = host_api(forge)?;
            let response = self.ask(Request::get(api.root(site) + api.version_route())).await?;
            api.recognises(&response).then_some(forge)
        });
        join_all(answers).await.into_iter().flatten().next()
    }

    /// Fails if the host refuses the token. `repository` must be on `site`.
    pub(crate) async fn check_git_token(
        &self,
        forge: Option<StoredForge>,
        site: &Site,
        repository: Option<&Repository>,
        login: &GitLogin,
    ) -> Result<()> {
        let forge = forge.map_or(Forge::Plain, |stored| stored.forge);
        let Some((url, authorization, refusals)) = probe(forge, site, repository, login) else {
            return Ok(());
        };
        let request = Request::get(url)
            .header("authorization", authorization)
            // In this version, the answer does not list the repository's refs.
            .header("git-protocol", "version=2");
        let Some(response) = self.ask(request).await else { return Ok(()) };
        let body = String::from_utf8_lossy(response.body());
        if response.status() != StatusCode::UNAUTHORIZED
            || !refusals.iter().any(|text| body.contains(text))
        {
            return Ok(());
        }
        let message = format!(
            "{} refused this token, so it was not stored. Check that it is complete and has not \
             expired, and whether it needs a user name",
            site.name()
        );
        Err(ControlError::new(ErrorCode::GitTokenRefused, message))
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::Secret;

    use super::*;

    #[test]
    fn a_token_is_tried_only_at_its_own_host_and_over_https() {
        use Forge::{GitHub, GitLab, Gitea, Plain};
        let url = |forge, host: &str, repository: Option<&str>, user: Option<&str>, token: &str| {
            let login = GitLogin { username: user.map(Into::into), token: Secret::new(token) };
            let repository = repository.map(|url| url.parse::<Repository>().unwrap());
            let probe = probe(forge, &Site::parse(host).unwrap(), repository.as_ref(), &login);
            probe.map(|(url, ..)| url).unwrap_or_default()
        };
        let at_host = |forge, host, user, token| url(forge, host, None, user, token);
        assert_eq!(at_host(GitHub, "github.com", None, "x"), "https://api.github.com/user");
        assert_eq!(
            at_host(GitHub, "git.test:8443", None, "ghp_x"),
            "https://git.test:8443/api/v3/user"
        );
        assert_eq!(
            at_host(GitLab, "git.test", Some("me"), "glpat-x"),
            "https://git.test/api/v4/user"
        );
        assert_eq!(at_host(GitLab, "gitlab.com", None, "x"), "https://gitlab.com/api/v4/user");
        assert_eq!(at_host(GitLab, "gitlab.com", Some("gitlab+deploy-token-1"), "x"), "");
        assert_eq!(at_host(Gitea, "git.test", None, "x"), "https://git.test/api/v1/user");
        assert_eq!(at_host(Plain, "git.test", None, "ghp_x"), "");
        assert_eq!(
            url(Plain, "git.test", Some("git.test/acme/app"), None, "x"),
            "https://git.test/acme/app/info/refs?service=git-upload-pack"
        );
        assert_eq!(url(Gitea, "git.test:3000", Some("http://git.test:3000/a/b"), None, "x"), "");
    }

    #[test]
    fn each_kind_recognises_only_its_own_answer() {
        for (status, header, body, kind) in [
            (200, "a", r#"{"installed_version": "3.19.0"}"#, Some(Forge::GitHub)),
            (
                401,
                "x-github-request-id",
                r#"{"message": "Must authenticate"}"#,
                Some(Forge::GitHub),
            ),
            (401, "a", r#"{"message": "401 Unauthorized"}"#, Some(Forge::GitLab)),
            (200, "a", r#"{"version": "11.0.1+gitea-1.22.0"}"#, Some(Forge::Gitea)),
            (
                403,
                "a",
                r#"{"message": "Only signed in user is allowed to call APIs."}"#,
                Some(Forge::Gitea),
            ),
            (200, "a", "<html>Sign in</html>", None),
            (401, "www-authenticate", "401 Unauthorized", None),
            (404, "a", r#"{"message": "Not Found"}"#, None),
        ] {
            let response = Response::builder().status(status).header(header, "1");
            let response = response.body(Bytes::from(body)).unwrap();
            let found =
                KINDS.into_iter().filter(|kind| host_api(*kind).unwrap().recognises(&response));
            assert_eq!(found.collect::<Vec<_>>(), Vec::from_iter(kind), "{body}");
        }
    }
}
