//! Records why Claude Code's request for its organisation's policy failed.
//!
//! Claude Code refuses to work without that policy. The check is Claude Code's own, so the response
//! passes unchanged. Claude Code's error names no cause, so the proxy records one.

use std::sync::Mutex;

use http::StatusCode;

use crate::denial::Denial;
use crate::destination::Destination;

pub(crate) const ROUTE: &str = "/api/claude_code/policy_limits";

/// Why the latest check failed, and what to do.
#[derive(Default)]
pub(crate) struct PolicyCheck(Mutex<Option<String>>);

impl PolicyCheck {
    /// Replaces the recorded failure with the outcome of a new check.
    pub(crate) fn record(&self, to: &Destination, outcome: Result<StatusCode, &Denial>) {
        *self.0.lock().expect("no panic holds this lock") = explain(to, outcome);
    }

    pub(crate) fn failure(&self) -> Option<String> {
        self.0.lock().expect("no panic holds this lock").clone()
    }
}

fn explain(to: &Destination, outcome: Result<StatusCode, &Denial>) -> Option<String> {
    let status = match outcome {
        Ok(status) => status,
        Err(denial) => return Some(format!("berth refused GET {ROUTE}: {denial}")),
    };
    let advice = match status.as_u16() {
        200..300 | 304 => return None,
        401 => "The key was refused. Store a valid one with: berth model connect",
        408 | 429 | 500.. => {
            "Send the message again. If it keeps failing, check that the runner can reach that \
             host."
        }
        _ => {
            "The API returned no policy for this key. Ask your Anthropic organisation's \
             administrator or Anthropic's support to enable Claude Code for it, or store another \
             key with: berth model connect"
        }
    };
    Some(format!("GET {ROUTE} at {to} answered {status}. {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_route_and_the_status_until_a_check_succeeds() {
        let check = PolicyCheck::default();
        let to = Destination { host: "llm.test".parse().unwrap(), port: 443 };
        for (status, advice) in
            [(401, "model connect"), (403, "administrator"), (404, "administrator"), (503, "again")]
        {
            check.record(&to, Ok(StatusCode::from_u16(status).unwrap()));
            let failure = check.failure().unwrap();
            assert!(
                [ROUTE, &status.to_string(), advice].iter().all(|part| failure.contains(part)),
                "{failure}"
            );
        }
        check.record(&to, Ok(StatusCode::OK));
        assert_eq!(check.failure(), None);
    }
}
