//! The writes that a session may make through GitHub's REST API, on one of its own repositories.

use http::HeaderValue;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use super::{Branches, review};
use crate::denial::Denial;
use crate::rules::BodyRule;

/// Below `/repos/OWNER/NAME`. `#` is a number, and `*` any one segment.
/// Merging, updating a pull request's branch and dismissing a review are left out on purpose.
const WRITES: [(&str, &str); 21] = [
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
pub(super) fn judge_write(
    method: &str,
    path: &str,
    branches: &Branches,
) -> Result<BodyRule, Denial> {
    if WRITES.iter().any(|(methods, pattern)| {
        methods.split(' ').any(|one| one == method) && fits(pattern, path)
    }) {
        return Ok(BodyRule::Any);
    }
    match method {
        "POST" if fits("/pulls/#/reviews", path) || fits("/pulls/#/reviews/#/events", path) => {
            Ok(BodyRule::GitJson(Field::Review))
        }
        "PUT" if fits("/pulls/#/reviews/#", path) => Ok(BodyRule::GitJson(Field::Review)),
        "PUT" | "DELETE" if path.starts_with("/contents/") => {
            Ok(BodyRule::GitJson(Field::Branch(branches.clone())))
        }
        "POST" if path == "/git/refs" => Ok(BodyRule::GitJson(Field::Ref(branches.clone()))),
        "PATCH" if path.starts_with("/git/refs/") => {
            may_move(branches, &percent_decode_str(&path["/git/".len()..]).decode_utf8_lossy())
                .map(|()| BodyRule::Any)
        }
        _ => Err(Denial::request(
            "github write",
            "a session may write pull requests, reviews, issues, comments, labels and its own branch, and may not approve, merge or administer",
        )),
    }
}

fn fits(pattern: &str, path: &str) -> bool {
    let segment_fits = |(pattern, segment): (&str, &str)| match pattern {
        "#" => !segment.is_empty() && segment.bytes().all(|digit| digit.is_ascii_digit()),
        "*" => !segment.is_empty(),
        literal => literal == segment,
    };
    pattern.split('/').count() == path.split('/').count()
        && pattern.split('/').zip(path.split('/')).all(segment_fits)
}

fn may_move(branches: &Branches, name: &str) -> Result<(), Denial> {
    branches.refusal(name).map_or(Ok(()), |why| Err(Denial::request("git push", why)))
}

/// The field of a JSON body that says what a request to a git host will change.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Field {
    /// `branch` must be one of these. Without it, GitHub writes to the default branch.
    Branch(Branches),
    /// `ref` must be one of these.
    Ref(Branches),
    /// `operation`, of Git LFS, must be `download`.
    Download,
    /// `event`, of a review, must not approve.
    Review,
}

impl Field {
    /// What the server is told that the body is. One text can be both harmless JSON and a form with
    /// other fields.
    pub(crate) fn content_type(&self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Download => "application/vnd.git-lfs+json",
            _ => "application/json",
        })
    }

    /// A repeated field does not parse, so the proxy and the server cannot each read another.
    pub(crate) fn check(&self, body: &[u8]) -> Result<(), Denial> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            branch: Value,
            r#ref: Value,
            operation: Value,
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
            Self::Branch(branches) => may_move(
                branches,
                &format!("refs/heads/{}", fields()?.branch.as_str().unwrap_or_default()),
            ),
            Self::Ref(branches) => may_move(branches, fields()?.r#ref.as_str().unwrap_or_default()),
            Self::Review => review::check_rest_body(body),
            Self::Download if fields()?.operation == "download" => Ok(()),
            Self::Download => Err(Denial::request(
                "git host write",
                "large files can be uploaded only to the session's own repositories",
            )),
        }
    }
}
