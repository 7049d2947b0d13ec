//! A GitHub event, parsed from a webhook's payload or the events feed, and whether it matches a
//! trigger.

use berth_protocol::github::Bots;
use berth_protocol::trigger::{GitHubEvent, GitHubTrigger};
use berth_protocol::{Repository, limits, matches_pattern};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A GitHub event. Its JSON is stored in `deliveries`, and is given to the run's agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Event {
    #[serde(rename = "event")]
    pub(crate) kind: GitHubEvent,
    pub(crate) action: String,
    pub(crate) repository: Repository,
    pub(crate) time: Timestamp,
    /// The account that caused the event.
    pub(crate) sender: String,
    author: String,
    pub(crate) number: Option<u64>,
    title: String,
    pub(crate) body: String,
    url: String,
    /// The file that a review comment is on.
    path: Option<String>,
    /// The branch that filters match: the one pushed to, or a pull request's base.
    pub(crate) branch: Option<String>,
    pub(crate) commit: Option<String>,
    tag: Option<String>,
    labels: Vec<String>,
    /// The label that was added or removed.
    label: Option<String>,
    draft: Option<bool>,
    pub(crate) is_pull_request: bool,
    /// The pull request's head. If the payload lacks it, it is `None` until it is looked up.
    pub(crate) head: Option<Head>,
}

/// Where a pull request's code comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) branch: String,
    pub(crate) fork: bool,
    pub(crate) private: bool,
}

/// The pull request or the commit that a payload of any kind is about.
pub(crate) struct Subject {
    pub(crate) number: Option<u64>,
    pub(crate) commit: Option<String>,
}

impl Subject {
    pub(crate) fn of(payload: &Value) -> Self {
        let find = |paths: &[&str]| {
            paths.iter().find_map(|path| payload.pointer(path)).cloned().unwrap_or_default()
        };
        let number =
            find(&["/pull_request/number", "/issue/number", "/check_run/pull_requests/0/number"])
                .as_u64();
        Self {
            number,
            commit: find(&["/check_run/head_sha", "/check_suite/head_sha", "/sha"])
                .as_str()
                .map(String::from),
        }
    }
}

/// Returns a JSON string, cut to the limit on text. Any other value gives an empty string.
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().chars().take(limits::MAX_TEXT_CHARACTERS).collect()
}

fn non_empty(value: &Value) -> Option<String> {
    Some(text(value)).filter(|text| !text.is_empty())
}

impl Event {
    /// Parses a payload. Returns `None` for an event that cannot start a run, such as a push of a
    /// tag or one that deletes a branch.
    pub(crate) fn parse(
        kind: GitHubEvent,
        repository: Repository,
        sender: String,
        time: Timestamp,
        payload: &Value,
    ) -> Option<Self> {
        let item = &payload[match kind {
            GitHubEvent::PullRequest => "pull_request",
            GitHubEvent::Issues => "issue",
            GitHubEvent::IssueComment | GitHubEvent::ReviewComment => "comment",
            GitHubEvent::Review => "review",
            GitHubEvent::Push => "head_commit",
            GitHubEvent::Release => "release",
        }];
        let (issue, pull) = (&payload["issue"], &payload["pull_request"]);
        let mut event = Self {
            kind,
            action: text(&payload["action"]),
            repository,
            time,
            author: non_empty(&item["user"]["login"])
                .or(non_empty(&item["author"]["login"]))
                .unwrap_or(sender.clone()),
            sender,
            number: Subject::of(payload).number,
            title: text(&issue["title"]),
            body: text(&item["body"]),
            url: non_empty(&item["html_url"]).unwrap_or(text(&payload["compare"])),
            path: non_empty(&item["path"]),
            branch: None,
            commit: None,
            tag: None,
            labels: labels(issue),
            label: non_empty(&payload["label"]["name"]),
            draft: None,
            is_pull_request: pull.is_object() || issue["pull_request"].is_object(),
            head: None,
        };
        if kind == GitHubEvent::Push {
            let commit = non_empty(&payload["after"]).or(non_empty(&payload["head"]));
            event.commit = Some(commit.filter(|id| {
                id.bytes().all(|b| b.is_ascii_hexdigit()) && id.bytes().any(|b| b != b'0')
            })?);
            event.branch = Some(text(&payload["ref"]).strip_prefix("refs/heads/")?.into());
            let messages = payload["commits"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|commit| text(&commit["message"]));
            event.body = text(&messages.collect::<Vec<_>>().join("\n\n").into());
        } else if kind == GitHubEvent::Release {
            event.title = text(&item["name"]);
            event.draft = item["draft"].as_bool();
            event.branch = non_empty(&item["target_commitish"]);
            event.tag = non_empty(&item["tag_name"]);
        } else if pull["title"].is_string() {
            event.set_pull_request(pull);
        }
        Some(event).filter(|event| event.number.is_some() || !event.is_pull_request)
    }

    /// Fills in the details of the event's pull request. A head that is not known to be in the same
    /// repository counts as a fork's.
    pub(crate) fn set_pull_request(&mut self, pull: &Value) {
        let (head, base) = (&pull["head"], &pull["base"]);
        let fork = !head["repo"]["id"].is_u64() || head["repo"]["id"] != base["repo"]["id"];
        self.head = Some(Head {
            branch: text(&head["ref"]),
            fork,
            private: base["repo"]["private"] == true,
        });
        self.title = text(&pull["title"]);
        self.labels = labels(pull);
        self.draft = Some(pull["draft"] == true);
        self.branch = non_empty(&base["ref"]);
        self.commit = non_empty(&head["sha"]);
        if self.kind == GitHubEvent::PullRequest {
            self.author = text(&pull["user"]["login"]);
            self.body = text(&pull["body"]);
            self.url = text(&pull["html_url"]);
        }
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
        let labels = self
            .label
            .as_ref()
            .filter(|_| self.action.ends_with("labeled"))
            .map_or(&self.labels[..], std::slice::from_ref);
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

    /// Whether a bot acted on its own pull request, from a branch of the repository itself. Only an
    /// installed App can do that. A person is not trusted for the same, because anyone who can read
    /// a repository can open a pull request between two of its branches.
    pub(crate) fn is_bots_own_pull_request(&self) -> bool {
        self.kind == GitHubEvent::PullRequest
            && Bots::is_bot(&self.sender)
            && self.sender == self.author
            && self.head.as_ref().is_some_and(|head| !head.fork)
    }

    /// The ref that the event's run checks out. A draft release has no tag yet.
    pub(crate) fn git_ref(&self) -> Option<String> {
        match (self.kind, self.number) {
            (_, Some(number)) if self.is_pull_request => Some(format!("refs/pull/{number}/head")),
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

fn labels(item: &Value) -> Vec<String> {
    item["labels"].as_array().into_iter().flatten().map(|label| text(&label["name"])).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_push_counts_only_if_it_leaves_a_branch_and_keeps_its_stored_field_names() {
        let parse = |git_ref: &str, commit: &str| {
            let repository = "https://github.com/acme/app".parse().unwrap();
            let payload = json!({"ref": git_ref, "after": commit});
            Event::parse(
                GitHubEvent::Push,
                repository,
                "octo".into(),
                Timestamp::UNIX_EPOCH,
                &payload,
            )
        };
        assert!(parse("refs/tags/v1", "ab").is_none());
        assert!(parse("refs/heads/main", "00").is_none());
        let push = parse("refs/heads/main", "ab").unwrap();
        assert_eq!(push.git_ref().unwrap(), "refs/heads/main");
        assert_eq!(json!(push)["event"], "push");
    }

    #[test]
    fn a_bot_counts_by_itself_only_for_its_own_pull_request_in_the_repository() {
        let counts = |kind, sender: &str, author: &str, head_repository: u32| {
            let pull = json!({"number": 1, "title": "Bump", "user": {"login": author},
                "head": {"repo": {"id": head_repository}}, "base": {"repo": {"id": 1}}});
            let (repository, payload) =
                ("https://github.com/acme/app".parse().unwrap(), json!({"pull_request": pull}));
            let event =
                Event::parse(kind, repository, sender.into(), Timestamp::UNIX_EPOCH, &payload);
            event.unwrap().is_bots_own_pull_request()
        };
        let (pull, bot) = (GitHubEvent::PullRequest, "dependabot[bot]");
        assert!(counts(pull, bot, bot, 1));
        assert!(!counts(pull, bot, bot, 2) && !counts(pull, bot, "stranger", 1));
        assert!(
            !counts(pull, "stranger", "stranger", 1) && !counts(GitHubEvent::Review, bot, bot, 1)
        );
    }
}
