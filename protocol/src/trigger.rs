//! What starts a turn without a person.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;
use crate::github::Bots;

/// Names the file in which the shell agent finds a trigger's text.
pub const TEXT_VARIABLE: &str = "BERTH_TRIGGER_FILE";

keywords!(Source, "a trigger" {
    Schedule = "schedule",
    Manual = "manual",
    Api = "api",
    GitHub = "github",
    AutoFix = "auto_fix",
    /// The turn only pushes the branch and opens its pull request. The agent gets no message from the user.
    PullRequest = "pull_request",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    pub source: Source,
    /// What came with the trigger. It is data, and anyone may have written it.
    pub text: Option<String>,
    /// With the source `pull_request`, what the user has chosen for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<crate::session::PullRequestOptions>,
}

impl Origin {
    pub fn new(source: Source, text: Option<String>) -> Self {
        Self { source, text, pull_request: None }
    }
}

keywords!(GitHubEvent, "a GitHub event that can trigger a routine" {
    PullRequest = "pull_request",
    Issues = "issues",
    IssueComment = "issue_comment",
    Review = "pull_request_review",
    ReviewComment = "pull_request_review_comment",
    Push = "push",
    Release = "release",
});

impl GitHubEvent {
    /// Those that a trigger takes if it names none, and the others.
    fn actions(self) -> (&'static str, &'static str) {
        match self {
            Self::PullRequest => (
                "opened ready_for_review reopened synchronize",
                "assigned auto_merge_disabled auto_merge_enabled closed converted_to_draft demilestoned dequeued edited \
                 enqueued labeled locked milestoned review_request_removed review_requested unassigned unlabeled unlocked",
            ),
            Self::Issues => (
                "opened",
                "assigned closed deleted demilestoned edited labeled locked milestoned pinned reopened transferred typed \
                 unassigned unlabeled unlocked unpinned untyped",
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

/// Fires for an event in any of the routine's repositories that passes every filter. A list passes
/// if any entry does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitHubTrigger {
    pub event: GitHubEvent,
    #[serde(default)]
    pub actions: Vec<String>,
    /// Who wrote the pull request, issue, comment, review or release, or who pushed.
    #[serde(default)]
    pub authors: Vec<String>,
    /// Patterns for a pull request's base, the branch that is pushed, or a release's target.
    #[serde(default)]
    pub branches: Vec<String>,
    /// For the actions `labeled` and `unlabeled`, this is the label that changed.
    #[serde(default)]
    pub labels: Vec<String>,
    pub draft: Option<bool>,
    /// Text in the title or body, or in a pushed commit's message, in any letter case.
    pub contains: Option<String>,
    /// Whether people without write access can trigger it too.
    #[serde(default)]
    pub anyone: bool,
    /// The bots that can trigger it, besides people with write access.
    #[serde(default, skip_serializing_if = "Bots::is_empty")]
    pub bots: Bots,
}

impl GitHubTrigger {
    /// Refuses a filter that could never pass, and gives equal triggers one form.
    pub fn normalised(mut self) -> Result<Self, Invalid> {
        use GitHubEvent::{Issues, Push, Release};
        let (event, (usual, others)) = (self.event, self.event.actions());
        for words in [&mut self.actions, &mut self.authors, &mut self.labels] {
            words.iter_mut().for_each(|word| *word = word.trim().to_lowercase());
        }
        self.authors.iter_mut().for_each(|login| *login = login.trim_start_matches('@').into());
        let known: Vec<_> = usual.split_whitespace().chain(others.split_whitespace()).collect();
        if let Some(action) = self.actions.iter().find(|action| !known.contains(&action.as_str())) {
            let advice = if known.is_empty() {
                "it has none".into()
            } else {
                format!("use {}", known.join(", "))
            };
            return Err(Invalid::new(format!("{action:?} is not an action of {event}: {advice}")));
        } else if self.actions.is_empty() {
            self.actions = usual.split_whitespace().map(String::from).collect();
        }
        let misfits = [
            ("branch", !self.branches.is_empty() && event == Issues),
            ("label", !self.labels.is_empty() && matches!(event, Push | Release)),
            ("draft state", self.draft.is_some() && matches!(event, Push | Issues)),
        ];
        if let Some((what, _)) = misfits.into_iter().find(|(_, is_misfit)| *is_misfit) {
            return Err(Invalid::new(format!("the event {event} has no {what} to filter by")));
        }
        let filters: Vec<_> = self
            .authors
            .iter()
            .chain(&self.branches)
            .chain(&self.labels)
            .chain(&self.contains)
            .collect();
        match filters.len() <= 1000 && filters.iter().all(|text| (1..=256).contains(&text.len())) {
            true => Ok(self),
            false => {
                Err(Invalid::new("a trigger takes up to 1,000 filters, each of 1 to 256 bytes"))
            }
        }
    }
}
