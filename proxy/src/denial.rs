//! The reason why the proxy denied a connection or a request.

/// Why the proxy denied something. Code that must tell denials apart compares `rule`, and never
/// `message`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Denial {
    /// The value of `x-deny-reason`.
    pub(crate) reason: &'static str,
    /// The id of the rule that decided. The audit log stores it, so it must not change.
    pub(crate) rule: &'static str,
    /// One line for the user and the agent: what was denied, why, and what to do.
    pub(crate) message: String,
    /// For a push: the same reason in git's report format, so that git prints it for each ref.
    pub(crate) git_report: Option<bytes::Bytes>,
}

impl Denial {
    /// Denies the destination itself.
    pub(crate) fn destination(rule: &'static str, message: String) -> Self {
        Self { reason: "host_not_allowed", rule, message, git_report: None }
    }

    /// Denies everything, because the proxy has no current policy.
    pub(crate) fn no_policy() -> Self {
        Self::destination(
            "no policy",
            "the network is closed until the runner reaches the berth server. Try again later"
                .into(),
        )
    }

    /// Denies one request to a destination that is allowed.
    pub(crate) fn request(rule: &'static str, message: impl Into<String>) -> Self {
        Self { reason: "request_not_allowed", rule, message: message.into(), git_report: None }
    }
}
