//! What a session may do on a git host, and which requests get its owner's token.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::account::GitLogin;
use berth_protocol::egress::GitHost;
use berth_protocol::{Repository, Secret};
use http::Method;
use http::header::AUTHORIZATION;
use http::request::Parts;

use crate::credential::is_read;
use crate::denial::Denial;
use crate::path;
use crate::rules::{Destination, Pass};

/// Hosts that take writes to repositories, and so are under these rules in every session.
const FORGES: [&str; 10] = [
    "github.com",
    "www.github.com",
    "api.github.com",
    "gist.github.com",
    "uploads.github.com",
    "gitlab.com",
    "www.gitlab.com",
    "bitbucket.org",
    "www.bitbucket.org",
    "api.bitbucket.org",
];

/// What `GH_TOKEN` holds in a sandbox.
const PLACEHOLDER: &str = "proxy-injected";

pub(crate) struct GitRules {
    repositories: Vec<Repository>,
    hosts: Vec<GitHost>,
}

impl GitRules {
    pub(crate) fn new(repositories: Vec<Repository>, hosts: Vec<GitHost>) -> Self {
        Self { repositories, hosts }
    }

    pub(crate) fn governs(&self, to: &Destination) -> bool {
        let web = matches!(to.port, 80 | 443);
        let serves = |host, port| host == &to.host && (web || port == to.port);
        (web && to.host.name().is_some_and(|name| FORGES.contains(&name)))
            || self.repositories.iter().any(|repository| serves(repository.host(), repository.port()))
            || self.hosts.iter().any(|known| serves(&known.host, known.port))
    }

    pub(crate) fn has_repository_at(&self, to: &Destination) -> bool {
        self.repositories.iter().any(|repository| serves_git(repository, to) || api_root(repository, to).is_some())
    }

    /// `level` is what the network level says of the host. It decides for everything but attached repositories.
    pub(crate) fn judge(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
        level: Result<String, Denial>,
    ) -> Result<Pass, Denial> {
        let path = request.uri.path();
        if path::is_ambiguous(path) {
            return Err(Denial::request("git path", "a path with dot segments or empty ones is refused on a git host"));
        }
        let asks_to_push = path.ends_with("/git-receive-pack")
            || url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .any(|(key, value)| key == "service" && value != "git-upload-pack");
        if asks_to_push {
            return Err(Denial::request("git push", "pushing from a session is not allowed"));
        }
        let attached =
            self.repositories.iter().find_map(|repository| Some((repository, target(repository, to, path)?)));
        // Only at this depth: deeper paths belong to APIs that take a file's name last.
        let fetches = request.method == Method::POST
            && path.ends_with("/git-upload-pack")
            && !path.starts_with("/api/")
            && !to.host.name().is_some_and(|name| name.starts_with("api."));
        if !is_read(request) && !fetches {
            return Err(Denial::request(
                "git host write",
                format!("a session may read from {to}, and may not write to it"),
            ));
        }
        let Some((repository, target)) = attached else {
            return level.map(Pass::by);
        };
        let pass = Pass::by(format!("repository {}", repository.name()));
        match self.login(repository).filter(|_| tls && !has_own_token(request)) {
            None => Ok(pass),
            Some(login) if target == Target::Api => pass.with_secret(AUTHORIZATION, "Bearer", login.token.clone()),
            Some(login) => {
                let pair =
                    format!("{}:{}", login.username.as_deref().unwrap_or("x-access-token"), login.token.expose());
                let pass = Pass { mask: vec![login.token.clone()], ..pass };
                pass.with_secret(AUTHORIZATION, "Basic", Secret::new(BASE64_STANDARD.encode(pair)))
            }
        }
    }

    fn login(&self, repository: &Repository) -> Option<&GitLogin> {
        let known = self.hosts.iter().find(|known| known.host == *repository.host() && known.port == repository.port());
        known?.login.as_ref()
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Target {
    Git,
    Api,
}

/// Which face of this repository the request addresses, if any.
fn target(repository: &Repository, to: &Destination, path: &str) -> Option<Target> {
    // GitHub ignores letter case. On another host, another case may be another repository.
    let on_github = repository.host().name() == Some("github.com");
    let fold = |text: &str| if on_github { text.to_ascii_lowercase() } else { text.to_owned() };
    let (path, name) = (fold(path), fold(repository.name()));
    if api_root(repository, to).is_some_and(|root| path::below(&path, &format!("{root}/repos/{name}")).is_some()) {
        return Some(Target::Api);
    }
    let rest = path.strip_prefix('/')?.strip_prefix(&name)?;
    let service = rest.strip_prefix(".git").unwrap_or(rest);
    (serves_git(repository, to) && matches!(service, "/info/refs" | "/git-upload-pack")).then_some(Target::Git)
}

fn serves_git(repository: &Repository, to: &Destination) -> bool {
    *repository.host() == to.host && repository.port() == to.port
}

/// Where GitHub's REST API for this repository starts at this destination.
fn api_root(repository: &Repository, to: &Destination) -> Option<&'static str> {
    match repository.host().name() {
        Some("github.com") => (to.host.name() == Some("api.github.com") && to.port == 443).then_some(""),
        _ => serves_git(repository, to).then_some("/api/v3"),
    }
}

fn has_own_token(request: &Parts) -> bool {
    request.headers.get(AUTHORIZATION).is_some_and(|value| {
        let token = value.as_bytes().rsplit(|b| *b == b' ').next().unwrap_or_default();
        let decoded = BASE64_STANDARD.decode(token).unwrap_or_default();
        token != PLACEHOLDER.as_bytes() && memchr::memmem::find(&decoded, PLACEHOLDER.as_bytes()).is_none()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::rules::tests::{added, judge, rules};
    use crate::rules::{Phase, Rules};

    fn policy(trusted: bool) -> Rules {
        let hosts = json!([{"host": "github.com", "port": 443, "login": {"token": "secret"}}]);
        rules(
            json!({"trusted": trusted, "repositories": ["https://github.com/Acme/app"], "git_hosts": hosts}),
            Phase::Agent,
        )
    }

    #[test]
    fn an_attached_repository_gets_the_token_at_every_level() {
        let rules = policy(false);
        for line in [
            "GET https://github.com/acme/APP.git/info/refs?service=git-upload-pack",
            "POST https://github.com/Acme/app/git-upload-pack",
        ] {
            assert_eq!(added(judge(&rules, line, &[])).unwrap(), "Basic eC1hY2Nlc3MtdG9rZW46c2VjcmV0");
        }
        let api = "GET https://api.github.com/repos/acme/app/pulls";
        assert_eq!(added(judge(&rules, api, &[("authorization", "token proxy-injected")])).unwrap(), "Bearer secret");
        assert_eq!(added(judge(&rules, api, &[("authorization", "token mine")])), None);
    }

    #[test]
    fn other_repositories_get_no_token_and_follow_the_level() {
        for line in [
            "GET https://github.com/acme/app2/info/refs?service=git-upload-pack",
            "POST https://github.com/acme/other.git/git-upload-pack",
            "GET https://api.github.com/repos/acme/app-private",
            "GET https://api.github.com/user/repos",
            "GET http://github.com/acme/app/info/refs",
        ] {
            assert_eq!(added(judge(&policy(true), line, &[])), None, "{line}");
            assert_eq!(judge(&policy(false), line, &[]).unwrap_err().reason, "host_not_allowed", "{line}");
        }
    }

    #[test]
    fn nothing_is_written() {
        for line in [
            "GET https://github.com/acme/app/info/refs?service=git-receive-pack",
            "POST https://github.com/acme/app/git-receive-pack",
            "POST https://gitlab.com/other/app.git/git-receive-pack",
            "PUT https://api.github.com/repos/acme/app/contents/x",
            "POST https://api.github.com/repos/acme/app/contents/git-upload-pack",
            "POST https://api.github.com/graphql",
            "GET https://api.github.com/repos/acme/app/%2e%2e/other",
        ] {
            assert_eq!(judge(&policy(true), line, &[]).unwrap_err().reason, "request_not_allowed", "{line}");
        }
    }
}
