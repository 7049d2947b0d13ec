//! Why a provider did not do what it was asked, and how that is reported to the server.

use berth_protocol::pool::SpawnFailure;

/// A failed request to a provider. The variant decides whether the order is retried.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProviderError {
    /// The request is wrong or forbidden. A retry fails too, until the operator fixes the cause.
    #[error("{0}")]
    Refused(String),
    /// The provider is throttling, or has no quota or capacity for now. Nothing was created.
    #[error("{0}")]
    Busy(String),
    /// The outcome is unknown: the provider may have carried the request out.
    #[error("{0}")]
    Unknown(String),
}

pub(crate) type Result<T, E = ProviderError> = std::result::Result<T, E>;

impl From<ProviderError> for SpawnFailure {
    fn from(error: ProviderError) -> Self {
        Self {
            retryable: !matches!(error, ProviderError::Refused(_)),
            may_exist: matches!(error, ProviderError::Unknown(_)),
            message: sanitize(&error.to_string()),
        }
    }
}

/// Redacts and shortens a provider's text, so that a session's owner may see it.
pub(crate) fn sanitize(text: &str) -> String {
    format!("{:.2000}", berth_worker::redact(text.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_is_final_and_only_an_unknown_outcome_counts_as_a_machine() {
        let flags = |variant: fn(String) -> ProviderError| {
            let failure = SpawnFailure::from(variant("https://me:pw@git.test".into()));
            assert_eq!(failure.message, "https://[redacted]@git.test");
            (failure.retryable, failure.may_exist)
        };
        assert_eq!(flags(ProviderError::Refused), (false, false));
        assert_eq!(flags(ProviderError::Busy), (true, false));
        assert_eq!(flags(ProviderError::Unknown), (true, true));
    }
}
