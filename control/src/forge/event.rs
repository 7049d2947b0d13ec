//! Something that happened in a repository, and whether it matches a trigger. Each forge's module
//! makes these from its own webhooks and feed.

use berth_protocol::forge::Forge;
use berth_protocol::trigger::{GitHubEvent, GitHubTrigger};
use berth_protocol::{Repository, matches_pattern};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::PullRequest;
use super::model::text;

/// An event. Its JSON is stored in `deliveries`, and is given to the run's agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Event {
    #[serde(rename = "event")]
    pub(crate) kind: GitHubEvent,
    pub(crate) action: String,
    pub(crate) repository: Repository,
    pub(crate) time: Timestamp,
    /// The account that caused the event.
    pub(crate) sender: String,
    pub(super) author: String,
    pub(crate) number: Option<u64>,
    pub(super) title: String,
    pub(crate) body: String,
    pub(super) url: String,
    /// The file that a review comment is on.
    pub(super) path: Option<String>,
    /// The branch that filters match: the one pushed to, or a pull request's base.
    pub(crate) branch: Option<String>,
    pub(crate) commit: Option<String>,
    pub(super) tag: Option<String>,
    pub(super) labels: Vec<String>,
    /// The label that was added or removed.
    pub(super) label: Option<String>,
    /// The same, on a host where one event can change several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) changed_labels: Vec<String>,
    pub(super) draft: Option<bool>,
    pub(crate) is_pull_request: bool,
    /// The pull request's head. If the payload lacks it, it is `None` until it is looked up.
    pub(crate) head: Option<Head>,
    /// What tells it from other events of its kind, action and number. Only its fingerprint uses
    /// this and `changed_at`.
    #[serde(skip)]
    pub(super) identity: Value,
    /// The time that the payload gives.
    #[serde(skip)]
    pub(super) changed_at: Option<Timestamp>,
    /// Set by a lookup that finds which change several deliveries stand for, so that they start one
    /// run.
    #[serde(skip)]
    pub(crate) run_key: Option<String>,
}

/// Where a pull request's code comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) branch: String,
    pub(crate) fork: bool,
    pub(crate) private: bool,
}

impl Event {
    /// An event with no details. Its sender counts as its author.
    pub(super) fn new(
        kind: GitHubEvent,
        action: &str,
        repository: Repository,
        sender: String,
        time: Timestamp,
    ) -> Self {
        Self {
            kind,
            action: action.into(),
            repository,
            time,
            author: sender.clone(),
            sender,
            number: None,
            title: String::new(),
            body: String::new(),
            url: String::new(),
            path: None,
            branch: None,
            commit: None,
            tag: None,
            labels: Vec::new(),
            label: None,
            changed_labels: Vec::new(),
            draft: None,
            is_pull_request: false,
            head: None,
            identity: Value::Null,
            changed_at: None,
            run_key: None,
        }
    }

    /// Fills in a push to the ref `name`. Returns `None` unless it leaves a branch at `commit`.
    pub(super) fn set_push(
        &mut self,
        name: &str,
        commit: String,
        messages: &[String],
    ) -> Option<()> {
        let is_commit =
            commit.bytes().all(|b| b.is_ascii_hexdigit()) && commit.bytes().any(|b| b != b'0');
        self.branch = Some(name.strip_prefix("refs/heads/").filter(|_| is_commit)?.into());
        self.identity = json!([name, commit]);
        self.commit = Some(commit);
        self.body = text(&messages.join("\n\n").into());
        Some(())
    }

    /// The number of the event's pull request, if its details have yet to be looked up.
    pub(super) fn incomplete_pull_request(&self) -> Option<u64> {
        self.number.filter(|_| self.is_pull_request && self.head.is_none())
    }

    /// Fills in the details of the event's pull request.
    pub(super) fn set_pull_request(&mut self, pull: PullRequest) {
        self.head = Some(Head { branch: pull.branch, fork: pull.fork, private: pull.private });
        self.title = pull.title;
        self.labels = pull.labels;
        self.draft = Some(pull.draft);
        self.branch = Some(pull.base).filter(|branch| !branch.is_empty());
        self.commit = Some(pull.commit).filter(|commit| !commit.is_empty());
        if self.kind == GitHubEvent::PullRequest {
            (self.author, self.body, self.url) = (pull.author, pull.body, pull.url);
        } else if self.url.is_empty() {
            self.url = pull.url;
        }
    }

    /// Fills in the details of the event's issue, unless it came with them.
    pub(super) fn set_issue(
        &mut self,
        title: String,
        body: String,
        url: String,
        labels: Vec<String>,
    ) {
        if !self.title.is_empty() {
            return;
        }
        (self.title, self.labels) = (title, labels);
        if self.kind == GitHubEvent::Issues {
            self.body = body;
        }
        if self.url.is_empty() {
            self.url = url;
        }
    }

    /// The event that this push is for the pull request of its branch.
    pub(crate) fn synchronizing(&self, pull: PullRequest) -> Self {
        let (repository, sender) = (self.repository.clone(), self.sender.clone());
        let mut event = Self {
            number: Some(pull.number),
            is_pull_request: true,
            identity: json!(self.commit),
            ..Self::new(GitHubEvent::PullRequest, "synchronize", repository, sender, self.time)
        };
        event.set_pull_request(pull);
        event
    }

    /// Whether the trigger is for this kind of event and this action.
    pub(crate) fn matches_kind(&self, trigger: &GitHubTrigger) -> bool {
        trigger.event == self.kind
            && (trigger.actions.is_empty() || trigger.actions.contains(&self.action))
    }

    /// Whether the event matches the trigger's kind and all of its filters.
    pub(crate) fn matches(&self, trigger: &GitHubTrigger) -> bool {
        let any = |wanted: &[String], is_met: &dyn Fn(&String) -> bool| {
            wanted.is_empty() || wanted.iter().any(is_met)
        };
        let changed = self.label.as_ref().map_or(&self.changed_labels[..], std::slice::from_ref);
        let is_labelling = self.action.ends_with("labeled") && !changed.is_empty();
        let labels = if is_labelling { changed } else { &self.labels[..] };
        // For a comment, `contains` ignores the title of the issue or pull request.
        let is_titled = matches!(
            self.kind,
            GitHubEvent::PullRequest | GitHubEvent::Issues | GitHubEvent::Release
        );
        let words =
            format!("{}\n{}", if is_titled { &self.title } else { "" }, self.body).to_lowercase();
        self.matches_kind(trigger)
            && any(&trigger.authors, &|login| login.eq_ignore_ascii_case(&self.author))
            && any(&trigger.branches, &|pattern| {
                self.branch.as_ref().is_some_and(|branch| matches_pattern(pattern, branch))
            })
            && any(&trigger.labels, &|wanted| {
                labels.iter().any(|label| label.to_lowercase() == *wanted)
            })
            && trigger.draft.is_none_or(|draft| self.draft == Some(draft))
            && trigger.contains.as_ref().is_none_or(|wanted| words.contains(&wanted.to_lowercase()))
    }

    /// Whether the sender acted on their own pull request, from a branch of the repository itself.
    pub(crate) fn is_senders_own_pull_request(&self) -> bool {
        self.kind == GitHubEvent::PullRequest
            && self.sender == self.author
            && self.head.as_ref().is_some_and(|head| !head.fork)
    }

    /// The ref that the event's run checks out. A draft release has no tag yet.
    pub(crate) fn git_ref(&self, forge: Forge) -> Option<String> {
        match (self.kind, self.number) {
            (_, Some(number)) if self.is_pull_request => Some(forge.pull_request_ref(number)),
            (GitHubEvent::Push, _) => {
                self.branch.as_ref().map(|branch| format!("refs/heads/{branch}"))
            }
            _ => self
                .tag
                .as_ref()
                .filter(|_| self.draft != Some(true) && self.action != "deleted")
                .map(|tag| format!("refs/tags/{tag}")),
        }
    }

    /// One line for the list of runs, such as `pull_request.opened #7 by octo`.
    pub(crate) fn summary(&self) -> String {
        let place = self
            .number
            .map(|number| format!("#{number}"))
            .or(self.tag.clone())
            .or(self.branch.clone());
        let kind = format!("{}.{}", self.kind, self.action);
        format!(
            "{} {:.100} by {:.100}",
            kind.trim_end_matches('.'),
            place.unwrap_or_default(),
            self.sender
        )
    }
}
