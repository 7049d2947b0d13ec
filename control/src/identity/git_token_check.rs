//! Tries a git token at its host before it is stored.
//!
//! Git's protocol cannot check a token without a repository, so a host's own API is asked where its
//! kind is known. Only a plain refusal counts: a host that is down, private or of another kind must
//! still be connectable.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Request, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::account::GitLogin;
use berth_protocol::github::Api;
use berth_protocol::{ErrorCode, Repository};

use crate::Control;
use crate::automation::github::Site;
use crate::infra::error::{ControlError, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

struct Probe {
    url: String,
    authorization: String,
    /// A refusal has the status 401, and one of these in its body. Another 401 may be from a
    /// company's sign-in proxy in front of the API.
    refusals: &'static [&'static str],
}

fn probe(site: &Site, repository: Option<&Repository>, login: &GitLogin) -> Option<Probe> {
    let token = login.token.expose();
    if let Some(repository) = repository {
        let user = login.username.as_deref().unwrap_or("x-access-token");
        let url = format!("{repository}/info/refs?service=git-upload-pack");
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}")));
        return url.starts_with("https:").then_some(Probe { url, authorization, refusals: &[""] });
    }
    let authorization = format!("Bearer {token}");
    let api = Api::of(&site.host, site.port);
    let is_from_github = ["ghp_", "gho_", "github_pat_"].iter().any(|it| token.starts_with(it));
    if api.host != site.host || is_from_github {
        return Some(Probe {
            url: api.url("/user"),
            authorization,
            refusals: &["Bad credentials"],
        });
    }
    // GitLab's deploy tokens work for git alone, and each has a user name.
    let is_personal = site.host.name() == Some("gitlab.com") && login.username.is_none();
    (is_personal || token.starts_with("glpat-")).then(|| Probe {
        url: format!("https://{}/api/v4/user", site.name()),
        authorization,
        refusals: &["401 Unauthorized", "invalid_token"],
    })
}

impl Control {
    /// Fails if the host refuses the token. `repository` must be on `site`.
    pub(super) async fn check_git_token(
        &self,
        site: &Site,
        repository: Option<&Repository>,
        login: &GitLogin,
    ) -> Result<()> {
        let Some(probe) = probe(site, repository, login) else { return Ok(()) };
        let request = Request::get(probe.url)
            .header("authorization", probe.authorization)
            // In this version, the answer does not list the repository's refs.
            .header("git-protocol", "version=2");
        let Ok(request) = request.body(Bytes::new()) else { return Ok(()) };
        let Ok(Ok(response)) = tokio::time::timeout(TIMEOUT, self.caller.send(request)).await
        else {
            return Ok(());
        };
        let body = String::from_utf8_lossy(response.body());
        if response.status() != StatusCode::UNAUTHORIZED
            || !probe.refusals.iter().any(|text| body.contains(text))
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
        let url = |host: &str, repository: Option<&str>, user: Option<&str>, token: &str| {
            let login = GitLogin { username: user.map(Into::into), token: Secret::new(token) };
            let repository = repository.map(|url| url.parse::<Repository>().unwrap());
            let probe = probe(&Site::parse(host).unwrap(), repository.as_ref(), &login);
            probe.map(|probe| probe.url).unwrap_or_default()
        };
        assert_eq!(url("github.com", None, None, "x"), "https://api.github.com/user");
        assert_eq!(url("git.test:8443", None, None, "ghp_x"), "https://git.test:8443/api/v3/user");
        assert_eq!(url("git.test", None, None, "glpat-x"), "https://git.test/api/v4/user");
        assert_eq!(url("gitlab.com", None, None, "x"), "https://gitlab.com/api/v4/user");
        assert_eq!(url("gitlab.com", None, Some("gitlab+deploy-token-1"), "x"), "");
        assert_eq!(url("git.test", None, None, "x"), "");
        assert_eq!(
            url("git.test", Some("git.test/acme/app"), None, "x"),
            "https://git.test/acme/app/info/refs?service=git-upload-pack"
        );
        assert_eq!(url("git.test:3000", Some("http://git.test:3000/acme/app"), None, "x"), "");
    }
}
