//! Git repositories, named by URL or as `owner/name`.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::{Host, Invalid};

/// A repository that is served over git's smart HTTP protocol. SSH and scp-style URLs are converted
/// to HTTPS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repository {
    tls: bool,
    host: Host,
    port: u16,
    /// The path as written. A final `.git` stays, because some servers need it.
    path: String,
}

impl Repository {
    /// The git host.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The git host's HTTP or HTTPS port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The path with no outer slashes and no `.git`: `owner/name` on GitHub.
    pub fn name(&self) -> &str {
        self.path.strip_suffix(".git").unwrap_or(&self.path)
    }

    /// The directory of the checkout: `/workspace/<owner>/<name>`. If the path has no owner, the
    /// host's name is used.
    pub fn directory(&self) -> String {
        let mut segments = self.name().rsplit('/');
        let name = segments.next().unwrap_or_default();
        let owner = segments.next().map_or_else(|| self.host.to_string(), str::to_owned);
        format!("/workspace/{owner}/{name}")
    }
}

/// Parses a URL, `owner/name` on GitHub, or `host[:port]/owner/name`.
impl FromStr for Repository {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let Some((first, path)) = text.trim_end_matches('/').split_once('/') else {
            return Self::from_url(text);
        };
        let is_deep = path.contains('/');
        // In scp's spelling, a path follows the colon.
        let is_url =
            first.split_once(':').is_some_and(|(_, port)| !is_deep || port.parse::<u16>().is_err());
        if is_url || first.contains('@') || text.starts_with(['.', '/', '~']) {
            Self::from_url(text)
        } else if is_deep || first.contains('.') {
            Self::from_url(&format!("https://{text}"))
        } else {
            Self::from_url(&format!("https://github.com/{text}"))
        }
    }
}

impl Repository {
    /// Parses a remote URL as git does. `owner/name` is rejected, because git reads it as a local
    /// path.
    pub fn from_url(text: &str) -> Result<Self, Invalid> {
        // Errors never quote the text, because it may contain a password.
        let invalid = |why: &str| {
            Invalid::new(format!(
                "the repository URL {why}. Write it as owner/name or https://host/owner/name"
            ))
        };
        let text = text.trim();
        let url = match text.split_once(':') {
            Some((login, path)) if !path.starts_with("//") && !login.contains('/') => {
                format!("ssh://{login}/{path}")
            }
            _ => text.to_owned(),
        };
        let url = Url::parse(&url).map_err(|_| invalid("is not a valid URL"))?;
        let (tls, port) = match url.scheme() {
            "https" => (true, url.port().unwrap_or(443)),
            "http" => (false, url.port().unwrap_or(80)),
            "ssh" => (true, 443),
            _ => return Err(invalid("must start with https://, http:// or ssh://")),
        };
        if url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty()) {
            return Err(invalid(
                "must not contain a user name or a token (store a token with `berth git connect \
                 HOST`)",
            ));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(invalid("must not have a query or a fragment (name a branch with --ref)"));
        }
        let host = url.host_str().ok_or_else(|| invalid("has no host"))?.parse()?;
        let repository = Self { tls, host, port, path: url.path().trim_matches('/').to_owned() };
        let is_segment = |segment: &str| {
            !matches!(segment, "" | "." | "..")
                && segment.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.~+".contains(&b))
        };
        if repository.path.len() > 512 || !repository.name().split('/').all(is_segment) {
            return Err(invalid("needs a path of letters, digits and - _ . ~ +"));
        }
        Ok(repository)
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, path, .. } = self;
        match (self.tls, self.port) {
            (true, 443) => write!(f, "https://{host}/{path}"),
            (true, port) => write!(f, "https://{host}:{port}/{path}"),
            (false, 80) => write!(f, "http://{host}/{path}"),
            (false, port) => write!(f, "http://{host}:{port}/{path}"),
        }
    }
}

impl_serde_as_string!(Repository);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_spellings_name_the_https_repository() {
        for text in [
            "https://GitHub.com/acme/app.git/",
            "git@github.com:acme/app.git",
            "ssh://git@github.com:22/acme/app.git",
        ] {
            let repository: Repository = text.parse().unwrap();
            assert_eq!(repository.to_string(), "https://github.com/acme/app.git");
            assert_eq!(repository.directory(), "/workspace/acme/app");
        }
    }

    #[test]
    fn short_forms_name_a_repository_as_they_do_for_gh() {
        for (text, url) in [
            ("acme/app", "https://github.com/acme/app"),
            (" acme/app.js/ ", "https://github.com/acme/app.js"),
            ("github.com/acme/app", "https://github.com/acme/app"),
            ("git.test:3000/group/team/app.git", "https://git.test:3000/group/team/app.git"),
            ("git.test/app", "https://git.test/app"),
            ("git.test:acme/app", "https://git.test/acme/app"),
            ("git.test:42/app", "https://git.test/42/app"),
            ("git@git.test:42/team/app", "https://git.test/42/team/app"),
        ] {
            assert_eq!(text.parse::<Repository>().unwrap().to_string(), url);
        }
        for text in [
            "app",
            "acme/",
            "/srv/app",
            "../acme/app",
            "~/app",
            "token@git.test/acme/app",
            "acme/app#1",
        ] {
            assert!(text.parse::<Repository>().is_err(), "{text}");
        }
        assert!(Repository::from_url("acme/app").is_err());
    }

    #[test]
    fn the_directory_is_always_two_levels_below_the_workspace() {
        let directory =
            |text: &str| text.parse::<Repository>().map(|repository| repository.directory());
        assert_eq!(directory("https://git.test:3000/app").unwrap(), "/workspace/git.test/app");
        assert_eq!(directory("https://git.test/group/team/app").unwrap(), "/workspace/team/app");
        for text in [
            "https://git.test/a/...git",
            "https://git.test/a/.git",
            "https://git.test/",
            "file:///etc",
            "./app",
        ] {
            assert!(directory(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_token_in_the_url_is_refused_and_not_echoed() {
        let error =
            "https://me:hunter2@git.test/a/b".parse::<Repository>().unwrap_err().to_string();
        assert!(error.contains("berth git connect") && !error.contains("hunter2"), "{error}");
    }
}
