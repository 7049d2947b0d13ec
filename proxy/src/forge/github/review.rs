//! Checks pull request reviews. A session may comment and request changes. It may not approve,
//! because that would count as its owner's approval.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::denial::Denial;

/// The denial for a review that approves or dismisses.
pub(super) fn approval_denial() -> Denial {
    Denial::request(
        "github review",
        "a session may not approve a pull request or dismiss a review. A review's event must be \
         COMMENT or REQUEST_CHANGES, as with: gh pr review --comment",
    )
}

/// A review with no event stays pending, and the request that submits it is checked too.
pub(super) fn is_allowed_event(event: &Value) -> bool {
    event.is_null() || event == "COMMENT" || event == "REQUEST_CHANGES"
}

/// Checks a review that is sent through the REST API. Unknown and repeated keys are denied, because
/// a server may ignore letter case or use the last of two.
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
        Some(_) => Err(approval_denial()),
        None => Err(Denial::request(
            "github review",
            "a review must be a JSON object with only event, body, comments and commit_id, each \
             at most once",
        )),
    }
}
