//! Classifies a failed push by git's output.
//!
//! git has no exit code or porcelain output that tells these cases apart, so this is the one place
//! that reads its error messages.

/// Why `git push` failed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PushFailure {
    /// The push changes `.github/workflows`, and the token lacks GitHub's permission for that.
    WorkflowPermission,
    /// There is no token, or the token may not write.
    Authentication,
    /// The git host could not be reached, or berth's proxy denied the push.
    Transport,
    /// A hook or the git host rejected the commits.
    Rejected,
}

impl PushFailure {
    /// `output` must be untranslated.
    pub(crate) fn classify(output: &str) -> Self {
        let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
        if output.contains("refusing to allow") && output.contains("workflow") {
            Self::WorkflowPermission
        } else if has_any(&[
            "could not read Username",
            "Authentication failed",
            "error: 403",
            "Permission to",
        ]) {
            Self::Authentication
        } else if has_any(&[
            "unable to access",
            "RPC failed",
            "Could not read from remote",
            " berth: ",
        ]) {
            Self::Transport
        } else {
            Self::Rejected
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PushFailure::{self, *};

    #[test]
    fn each_kind_of_failure_is_recognized() {
        for (output, expected) in [
            (
                "(refusing to allow an OAuth App to create or update workflow `a`)",
                WorkflowPermission,
            ),
            ("fatal: Authentication failed for 'https://git.test/a/b'", Authentication),
            ("fatal: unable to access 'a': The requested URL returned error: 403", Authentication),
            ("fatal: unable to access 'a': Could not resolve host: git.test", Transport),
            ("remote: berth: cannot reach git.test: timed out", Transport),
            (" ! [remote rejected] a -> a (pre-receive hook declined)", Rejected),
        ] {
            assert_eq!(PushFailure::classify(output), expected, "{output}");
        }
    }
}
