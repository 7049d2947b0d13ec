//! Handles the API's redirects for a repository that was renamed or transferred.

use berth_protocol::Repository;
use berth_protocol::forge::moved_message;
use berth_protocol::github::Api;
use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Request};

use crate::denial::Denial;
use crate::git::MOVED;
use crate::permit::Permit;
use crate::pools::Pools;

/// GitHub's API redirects to a repository by its number. If the number is still this repository's,
/// as after a branch was renamed, this returns the same URL with the repository's name.
pub(crate) async fn follow_api_redirect(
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
            MOVED,
            format!(
                "the issue, or all of {}, has moved to {url:.600}. Start a new session with \
                 --repo for that repository",
                repository.name()
            ),
        )),
        (_, Some(url)) => Err(Denial::request(MOVED, moved_message(repository, url))),
        _ => Ok(None),
    }
}
