//! The writes that a session may make to its own repositories through GitHub's REST API.

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use super::review;
use crate::denial::Denial;
use crate::forge::routes::matches as matches_route;
use crate::git::Branches;
use crate::permit::BodyRule;

/// Below `/repos/OWNER/NAME`. `#` is a number, and `*` any one segment.
/// Merging, updating a pull request's branch and dismissing a review are left out on purpose.
const ALLOWED_WRITES: [(&str, &str); 21] = [
    ("POST", "/pulls"),
    ("PATCH", "/pulls/#"),
    ("POST DELETE", "/pulls/#/requested_reviewers"),
    // GitHub deletes only a pending review.
    ("DELETE", "/pulls/#/reviews/#"),
    ("POST", "/pulls/#/comments"),
    ("POST", "/pulls/#/comments/#/replies"),
    ("PATCH DELETE", "/pulls/comments/#"),
    ("POST", "/issues"),
    ("PATCH", "/issues/#"),
    ("POST DELETE", "/issues/#/assignees"),
    ("POST", "/issues/#/comments"),
    ("PATCH DELETE", "/issues/comments/#"),
    ("POST PUT DELETE", "/issues/#/labels"),
    ("DELETE", "/issues/#/labels/*"),
    ("POST", "/labels"),
    ("PATCH DELETE", "/labels/*"),
    ("POST", "/commits/*/comments"),
    ("PATCH DELETE", "/comments/#"),
    // These store objects, and move no ref.
    ("POST", "/git/blobs"),
    ("POST", "/git/trees"),
    ("POST", "/git/commits"),
];

/// Returns what the body must satisfy. `path` is what follows the repository's name.
pub(super) fn check_write(
    method: &str,
    path: &str,
    branches: &Branches,
) -> Result<BodyRule, Denial> {
    if ALLOWED_WRITES.iter().any(|(methods, pattern)| {
        methods.split(' ').any(|allowed| allowed == method) && matches_route(pattern, path)
    }) {
        return Ok(BodyRule::Any);
    }
    match method {
        "POST"
            if matches_route("/pulls/#/reviews", path)
                || matches_route("/pulls/#/reviews/#/events", path) =>
        {
            Ok(BodyRule::GitHubJson(JsonField::Review))
        }
        "PUT" if matches_route("/pulls/#/reviews/#", path) => {
            Ok(BodyRule::GitHubJson(JsonField::Review))
        }
        "PUT" | "DELETE" if path.starts_with("/contents/") => {
            Ok(BodyRule::GitHubJson(JsonField::Branch(branches.clone())))
        }
        "POST" if path == "/git/refs" => Ok(BodyRule::GitHubJson(JsonField::Ref(branches.clone()))),
        "PATCH" if path.starts_with("/git/refs/") => {
            check_ref(branches, &percent_decode_str(&path["/git/".len()..]).decode_utf8_lossy())
                .map(|()| BodyRule::Any)
        }
        _ => Err(Denial::request(
            "github write",
            "this GitHub API write is not allowed. A session may write pull requests, reviews, \
             issues, comments, labels and its own branch. It may not approve, merge or administer",
        )),
    }
}

fn check_ref(branches: &Branches, name: &str) -> Result<(), Denial> {
    branches.denial_reason(name).map_or(Ok(()), |why| Err(Denial::request("git push", why)))
}

/// The field of a JSON body that decides whether a write is allowed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum JsonField {
    /// `branch` must be one of these. Without it, GitHub writes to the default branch.
    Branch(Branches),
    /// `ref` must be one of these.
    Ref(Branches),
    /// `event`, of a review, must not approve.
    Review,
}

impl JsonField {
    /// Checks the field. A body with a repeated field is rejected, because the proxy and the server
    /// could each use a different value.
    pub(crate) fn check(&self, body: &[u8]) -> Result<(), Denial> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            branch: Value,
            r#ref: Value,
        }
        let fields = || {
            let fields = serde_json::from_slice::<Fields>(body)
                .ok()
                .filter(|_| body.trim_ascii_start().starts_with(b"{"));
            fields.ok_or_else(|| {
                Denial::request("git host write", "the request's body is not a JSON object")
            })
        };
        match self {
            Self::Branch(branches) => check_ref(
                branches,
                &format!("refs/heads/{}", fields()?.branch.as_str().unwrap_or_default()),
            ),
            Self::Ref(branches) => {
                check_ref(branches, fields()?.r#ref.as_str().unwrap_or_default())
            }
            Self::Review => review::check_rest_body(body),
        }
    }
}
