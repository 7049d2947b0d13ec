//! Handles redirects for a repository that was renamed or transferred. The new path would get no
//! token, so the client gets a denial with the new name.

use berth_protocol::Repository;
use berth_protocol::github::{Api, moved_message};
use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Request};
use url::Url;

use crate::denial::Denial;
use crate::permit::Permit;
use crate::pools::Pools;

const RULE: &str = "repository moved";

/// Denies a redirect of the ref list to another repository. A redirect that only adds `.git` is
/// allowed, and so is one to a login page.
pub(super) fn check_git_redirect(repository: &Repository, location: &str) -> Result<(), Denial> {
    let target = || {
        let mut url = Url::parse(&format!("{repository}/info/refs")).ok()?.join(location).ok()?;
        url.set_query(None);
        url.as_str().strip_suffix("/info/refs")?.parse::<Repository>().ok()
    };
    match target() {
        Some(new)
            if new.host() != repository.host()
                || !new.name().eq_ignore_ascii_case(repository.name()) =>
        {
            Err(Denial::request(RULE, moved_message(repository, &new.to_string())))
        }
        _ => Ok(()),
    }
}

/// GitHub's API redirects to a repository by its number. If the number is still this repository's,
/// as after a branch was renamed, this returns the same URL with the repository's name.
pub(super) async fn follow_api_redirect(
    pools: &Pools,
    permit: &Permit,
    repository: &Repository,
    location: &str,
) -> Result<Option<HeaderValue>, Denial> {
    let api = Api::of(repository.host(), repository.port());
    let Some((numbered, rest)) = api.split_numbered(location) else { return Ok(None) };
    let request = Request::get(numbered).header(USER_AGENT, "berth");
    let request =
        permit.add.iter().fold(request, |request, (name, value)| request.header(name, value));
    let Ok(found) = pools.fetch_json(request, Bytes::new()).await else { return Ok(None) };
    match (found["full_name"].as_str(), found["html_url"].as_str()) {
        (Some(name), _) if name.eq_ignore_ascii_case(repository.name()) => {
            Ok(api.url(&format!("/repos/{}{rest}", repository.name())).try_into().ok())
        }
        // An issue that was transferred redirects in the same way.
        (_, Some(url)) if rest.starts_with("/issues/") => Err(Denial::request(
            RULE,
            format!(
                "the issue, or all of {}, has moved to {url:.600}. Start a new session with \
                 --repo for that repository",
                repository.name()
            ),
        )),
        (_, Some(url)) => Err(Denial::request(RULE, moved_message(repository, url))),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_redirect_to_another_repository_is_a_move() {
        let moved = |location| {
            check_git_redirect(&"https://git.test/acme/app".parse().unwrap(), location).err()
        };
        for (location, new) in [
            (
                "https://git.test/corp/web.git/info/refs?service=git-upload-pack",
                "https://git.test/corp/web.git",
            ),
            ("/acme/app2/info/refs", "https://git.test/acme/app2"),
            ("https://new.test/acme/app/info/refs", "https://new.test/acme/app"),
        ] {
            assert!(
                moved(location).unwrap().message.contains(&format!("has moved to {new}.")),
                "{location}"
            );
        }
        for location in [
            "https://git.test/acme/app.git/info/refs?service=git-upload-pack",
            "/users/sign_in",
            "//",
        ] {
            assert_eq!(moved(location), None, "{location}");
        }
    }
}
