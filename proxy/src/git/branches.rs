//! Decides which refs a session may update.

use berth_protocol::egress::Policy;
use berth_protocol::matches_pattern;

/// The branches that a session may push to: its own, and those that match a pattern.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Branches {
    session_branch: Option<String>,
    /// `*` stands for any characters, slashes included.
    patterns: Vec<String>,
}

impl Branches {
    pub(crate) fn from_policy(policy: &Policy) -> Self {
        Self { session_branch: policy.branch.clone(), patterns: policy.push_branches.clone() }
    }

    /// Returns the reason if the session may not update this ref.
    pub(crate) fn denial_reason(&self, name: &str) -> Option<String> {
        let allowed = name
            .strip_prefix("refs/heads/")
            .filter(|branch| is_unambiguous(branch))
            .is_some_and(|branch| {
                self.session_branch.as_deref() == Some(branch)
                    || self.patterns.iter().any(|pattern| matches_pattern(pattern, branch))
            });
        if allowed {
            return None;
        }
        let names: Vec<_> =
            self.session_branch.iter().chain(&self.patterns).map(String::as_str).collect();
        if names.is_empty() {
            return Some("this session may not push to any branch".into());
        }
        Some(format!(
            "this session may push only to {}. To set which other branches are allowed: berth env \
             update NAME --push-branch PATTERN",
            names.join(", ")
        ))
    }
}

/// Whether the name is unambiguous, so that no server could read it as another branch.
fn is_unambiguous(branch: &str) -> bool {
    !branch.contains(|c: char| c.is_control() || " ~^:?*[\\%".contains(c))
        && !branch.contains("..")
        && !branch.contains("@{")
        && branch.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sessions_branch_and_the_patterns_may_be_pushed() {
        let branches = Branches {
            session_branch: Some("claude/x".into()),
            patterns: vec!["fix/*".into(), "a*b*ba".into()],
        };
        for name in ["claude/x", "fix/1", "fix/a/b", "abba", "a-b-ba"] {
            assert_eq!(branches.denial_reason(&format!("refs/heads/{name}")), None, "{name}");
        }
        for name in [
            "main",
            "claude/x2",
            "Claude/x",
            "claude/x/y",
            "fix/",
            "fix/../main",
            "fix/%2e%2e/main",
            "aba",
        ] {
            assert!(branches.denial_reason(&format!("refs/heads/{name}")).is_some(), "{name}");
        }
        assert!(
            ["refs/tags/claude/x", "claude/x", "refs/for/fix/1"]
                .iter()
                .all(|name| branches.denial_reason(name).is_some())
        );
    }
}
