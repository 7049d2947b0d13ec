//! Triggers: the things that start a turn without a person.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::github::Bots;
use crate::{AtField, Invalid};

/// The variable that gives the shell agent the path of a file with the trigger's text.
pub const TEXT_VARIABLE: &str = "BERTH_TRIGGER_FILE";

keywords!(
    /// The kind of trigger that started a run or turn.
    Source, "a trigger" {
    Schedule = "schedule",
    Manual = "manual",
    Api = "api",
    /// An event in a repository, on any kind of git host.
    GitHub = "github",
    AutoFix = "auto_fix",
    /// The turn only pushes the branch and opens its pull request. The agent gets no user message.
    PullRequest = "pull_request",
    /// The turn only clones a repository that the user has added. The agent gets no user message.
    AddRepository = "add_repository",
});

/// The trigger that sent a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    pub source: Source,
    /// The text that came with the trigger. Anyone may have written it, so treat it as untrusted
    /// data.
    pub text: Option<String>,
    /// For the source `pull_request`, the user's options for the pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<crate::session::PullRequestOptions>,
    /// For the source `add_repository`, what to clone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<Box<crate::session::NewRepository>>,
}

impl Origin {
    /// An origin with no options.
    pub fn new(source: Source, text: Option<String>) -> Self {
        Self { source, text, pull_request: None, repository: None }
    }

    /// The origin of the turn that clones this repository.
    pub fn add_repository(request: crate::session::NewRepository) -> Self {
        Self { repository: Some(Box::new(request)), ..Self::new(Source::AddRepository, None) }
    }
}

keywords!(
    /// A type of event in a repository that can trigger a routine. The names are GitHub's on every
    /// kind of git host.
    GitHubEvent, "an event that can trigger a routine" {
    PullRequest = "pull_request",
    Issues = "issues",
    IssueComment = "issue_comment",
    Review = "pull_request_review",
    ReviewComment = "pull_request_review_comment",
    Push = "push",
    Release = "release",
});

impl GitHubEvent {
    /// Returns the event's default actions and its other actions, each separated by spaces.
    fn actions(self) -> (&'static str, &'static str) {
        match self {
            Self::PullRequest => (
                "opened ready_for_review reopened synchronize",
                "assigned auto_merge_disabled auto_merge_enabled closed converted_to_draft \
                 demilestoned dequeued edited enqueued labeled locked milestoned \
                 review_request_removed review_requested unassigned unlabeled unlocked",
            ),
            Self::Issues => (
                "opened",
                "assigned closed deleted demilestoned edited labeled locked milestoned pinned \
                 reopened transferred typed unassigned unlabeled unlocked unpinned untyped",
            ),
            Self::IssueComment | Self::ReviewComment => ("created", "deleted edited"),
            Self::Review => ("submitted", "dismissed edited"),
            Self::Push => ("", ""),
            Self::Release => {
                ("published", "created deleted edited prereleased released unpublished")
            }
        }
    }
}

/// Starts a run for each event in the routine's repositories that matches every filter. A list
/// filter matches if any of its entries does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitHubTrigger {
    pub event: GitHubEvent,
    /// The event's actions, such as `opened`. If empty, the event's default actions are used.
    #[serde(default)]
    pub actions: Vec<String>,
    /// Logins on the git host. They match the author of the pull request, issue, comment, review or
    /// release, or the user who pushed.
    #[serde(default)]
    pub authors: Vec<String>,
    /// Patterns for a pull request's base branch, the pushed branch, or a release's target.
    #[serde(default)]
    pub branches: Vec<String>,
    /// Label names. For the actions `labeled` and `unlabeled`, they match the label that changed.
    #[serde(default)]
    pub labels: Vec<String>,
    /// If set, matches only drafts (`true`) or only non-drafts (`false`).
    pub draft: Option<bool>,
    /// Text to find in the title, the body or a pushed commit's message, ignoring case.
    pub contains: Option<String>,
    /// Whether people without write access can also trigger a run.
    #[serde(default)]
    pub anyone: bool,
    /// The bots that can trigger a run, in addition to people with write access.
    #[serde(default, skip_serializing_if = "Bots::is_empty")]
    pub bots: Bots,
}

impl GitHubTrigger {
    /// Rejects filters that could never match, and returns a canonical form so that equal triggers
    /// compare equal.
    pub fn normalised(mut self) -> Result<Self, Invalid> {
        use GitHubEvent::{Issues, Push, Release};
        let event = self.event;
        let (defaults, others) = event.actions();
        for words in [&mut self.actions, &mut self.authors, &mut self.labels] {
            words.iter_mut().for_each(|word| *word = word.trim().to_lowercase());
        }
        self.authors.iter_mut().for_each(|login| *login = login.trim_start_matches('@').into());
        let known: Vec<_> = defaults.split_whitespace().chain(others.split_whitespace()).collect();
        if let Some(action) = self.actions.iter().find(|action| !known.contains(&action.as_str())) {
            let advice = if known.is_empty() {
                "that event has no actions".into()
            } else {
                format!("use {}", known.join(", "))
            };
            return Err(Invalid::new(format!("{action:?} is not an action of {event}: {advice}"))
                .at("actions"));
        } else if self.actions.is_empty() {
            self.actions = defaults.split_whitespace().map(String::from).collect();
        }
        let unsupported = [
            ("branches", "branch", !self.branches.is_empty() && event == Issues),
            ("labels", "label", !self.labels.is_empty() && matches!(event, Push | Release)),
            ("draft", "draft state", self.draft.is_some() && matches!(event, Push | Issues)),
        ];
        if let Some((field, what, _)) = unsupported.into_iter().find(|(.., is_used)| *is_used) {
            return Err(
                Invalid::new(format!("the event {event} has no {what} to filter by")).at(field)
            );
        }
        let filters: Vec<_> = self
            .authors
            .iter()
            .chain(&self.branches)
            .chain(&self.labels)
            .chain(&self.contains)
            .collect();
        if filters.len() > 1000 || filters.iter().any(|text| !(1..=256).contains(&text.len())) {
            return Err(Invalid::new(
                "a trigger takes up to 1,000 filters, each of 1 to 256 bytes",
            ));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn trigger(settings: Value) -> Result<GitHubTrigger, Invalid> {
        serde_json::from_value::<GitHubTrigger>(settings).unwrap().normalised()
    }

    #[test]
    fn equal_triggers_have_one_form() {
        assert_eq!(
            trigger(json!({"event": "issues", "authors": [" @Octo"], "labels": ["Bug"]})).unwrap(),
            trigger(json!({
                "event": "issues",
                "actions": ["OPENED"],
                "authors": ["octo"],
                "labels": ["bug"],
            }))
            .unwrap(),
        );
    }

    #[test]
    fn a_filter_that_could_never_match_is_rejected() {
        for (settings, cause) in [
            (json!({"event": "issues", "actions": ["merged"]}), "use opened"),
            (json!({"event": "push", "actions": ["opened"]}), "no actions"),
            (json!({"event": "issues", "branches": ["main"]}), "no branch"),
            (json!({"event": "release", "labels": ["bug"]}), "no label"),
            (json!({"event": "push", "draft": false}), "no draft state"),
            (json!({"event": "push", "contains": ""}), "1 to 256 bytes"),
        ] {
            let error = trigger(settings).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
