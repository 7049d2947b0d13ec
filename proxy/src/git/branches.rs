//! Which refs a session may move.

use berth_protocol::egress::Policy;
use berth_protocol::matches_pattern;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Branches {
    own: Option<String>,
    /// `*` stands for any characters, slashes included.
    patterns: Vec<String>,
}

impl Branches {
    pub(crate) fn of(policy: &Policy) -> Self {
        Self { own: policy.branch.clone(), patterns: policy.push_branches.clone() }
    }

    /// Says why this ref may not move, if it may not.
    pub(crate) fn refusal(&self, name: &str) -> Option<String> {
        let allowed = name
            .strip_prefix("refs/heads/")
            .filter(|branch| is_plain(branch))
            .is_some_and(|branch| {
                self.own.as_deref() == Some(branch)
                    || self.patterns.iter().any(|pattern| matches_pattern(pattern, branch))
            });
        if allowed {
            return None;
        }
        let names: Vec<_> = self.own.iter().chain(&self.patterns).map(String::as_str).collect();
        Some(match names.is_empty() {
            true => "nothing may be pushed from here".into(),
            false => format!("this session may move only {}", names.join(", ")),
        })
    }
}

/// Whether no server could take the name for another.
fn is_plain(branch: &str) -> bool {
    !branch.contains(|c: char| c.is_control() || " ~^:?*[\\%".contains(c))
        && !branch.contains("..")
        && !branch.contains("@{")
        && branch.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_own_branch_and_the_patterns_may_move() {
        let branches = Branches {
            own: Some("claude/x".into()),
            patterns: vec!["fix/*".into(), "a*b*ba".into()],
        };
        for name in ["claude/x", "fix/1", "fix/a/b", "abba", "a-b-ba"] {
            assert_eq!(branches.refusal(&format!("refs/heads/{name}")), None, "{name}");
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
            assert!(branches.refusal(&format!("refs/heads/{name}")).is_some(), "{name}");
        }
        assert!(
            ["refs/tags/claude/x", "claude/x", "refs/for/fix/1"]
                .iter()
                .all(|name| branches.refusal(name).is_some())
        );
    }
}
