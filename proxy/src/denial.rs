//! Refusals, and how a client is told of them.

/// Why the proxy refused something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Denial {
    /// The value of `x-deny-reason`.
    pub(crate) reason: &'static str,
    /// The rule that decided, for the audit log.
    pub(crate) rule: &'static str,
    /// One line that says what to do about it.
    pub(crate) message: String,
    /// For a push, the same in the form from which git prints a reason for each ref.
    pub(crate) git_report: Option<bytes::Bytes>,
}

impl Denial {
    /// The destination itself is out of bounds.
    pub(crate) fn destination(rule: &'static str, message: String) -> Self {
        Self { reason: "host_not_allowed", rule, message, git_report: None }
    }

    pub(crate) fn no_policy() -> Self {
        Self::destination(
            "no policy",
            "the network is closed until the runner reaches the berth server".into(),
        )
    }

    /// The destination is allowed, and this request to it is not.
    pub(crate) fn request(rule: &'static str, message: impl Into<String>) -> Self {
        Self { reason: "request_not_allowed", rule, message: message.into(), git_report: None }
    }
}
