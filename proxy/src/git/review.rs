//! A session may comment on a pull request and request changes. It may not approve, because that
//! would count as its owner's approval.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::denial::Denial;

pub(super) const REFUSAL: &str = "a session may not approve a pull request or dismiss a review. \
    A review's event must be COMMENT or REQUEST_CHANGES, as with: gh pr review --comment";

pub(super) fn refusal() -> Denial {
    Denial::request("github review", REFUSAL)
}

/// A review with no event stays pending, and submitting it is judged again.
pub(super) fn is_allowed_event(event: &Value) -> bool {
    event.is_null() || event == "COMMENT" || event == "REQUEST_CHANGES"
}

/// Unknown and repeated keys are refused, because a server may ignore letter case or take the last
/// of two.
pub(super) fn check_rest_body(body: &[u8]) -> Result<(), Denial> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Review {
        event: Value,
        #[serde(rename = "body")]
        _body: IgnoredAny,
        #[serde(rename = "comments")]
        _comments: IgnoredAny,
        #[serde(rename = "commit_id")]
        _commit_id: IgnoredAny,
    }
    if body.is_empty() {
        return Ok(());
    }
    match serde_json::from_slice::<Review>(body)
        .ok()
        .filter(|_| body.trim_ascii_start().starts_with(b"{"))
    {
        Some(review) if is_allowed_event(&review.event) => Ok(()),
        Some(_) => Err(refusal()),
        None => Err(Denial::request(
            "github review",
            "a review must be a JSON object with only event, body, comments and commit_id, each at most once",
        )),
    }
}
