//! An event of GitHub's, read from a webhook's payload or the events feed, and whether a trigger
//! wants it.

use berth_protocol::github::Bots;
use berth_protocol::trigger::{GitHubEvent, GitHubTrigger};
use berth_protocol::{Repository, limits, matches_pattern};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The agent is given this as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Happening {
    pub(crate) event: GitHubEvent,
    pub(crate) action: String,
    pub(crate) repository: Repository,
    pub(crate) time: Timestamp,
    /// Who did it.
    pub(crate) sender: String,
    author: String,
    pub(crate) number: Option<u64>,
    title: String,
    pub(crate) body: String,
    url: String,
    /// The file that a review comment is on.
    path: Option<String>,
    /// The one that a filter sees.
    pub(crate) branch: Option<String>,
    pub(crate) commit: Option<String>,
    tag: Option<String>,
    labels: Vec<String>,
    /// The one that was added or removed.
    label: Option<String>,
    draft: Option<bool>,
    pub(crate) is_pull_request: bool,
    /// Absent until it has been looked up, if the event did not describe it.
    pub(crate) head: Option<Head>,
}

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

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().chars().take(limits::MAX_TEXT_CHARACTERS).collect()
}

fn maybe(value: &Value) -> Option<String> {
    Some(text(value)).filter(|text| !text.is_empty())
}

impl Happening {
    /// A push counts only if it leaves a branch.
    pub(crate) fn read(
        event: GitHubEvent,
        repository: Repository,
        sender: String,
        time: Timestamp,
        payload: &Value,
    ) -> Option<Self> {
        let item = &payload[match event {
            GitHubEvent::PullRequest => "pull_request",
            GitHubEvent::Issues => "issue",
            GitHubEvent::IssueComment | GitHubEvent::ReviewComment => "comment",
            GitHubEvent::Review => "review",
            GitHubEvent::Push => "head_commit",
            GitHubEvent::Release => "release",
        }];
        let (issue, pull) = (&payload["issue"], &payload["pull_request"]);
        let mut happening = Self {
            event,
            action: text(&payload["action"]),
            repository,
            time,
            author: maybe(&item["user"]["login"])
                .or(maybe(&item["author"]["login"]))
                .unwrap_or(sender.clone()),
            sender,
            number: Subject::of(payload).number,
            title: text(&issue["title"]),
            body: text(&item["body"]),
            url: maybe(&item["html_url"]).unwrap_or(text(&payload["compare"])),
            path: maybe(&item["path"]),
            branch: None,
            commit: None,
            tag: None,
            labels: labels(issue),
            label: maybe(&payload["label"]["name"]),
            draft: None,
            is_pull_request: pull.is_object() || issue["pull_request"].is_object(),
            head: None,
        };
        if event == GitHubEvent::Push {
            let commit = maybe(&payload["after"]).or(maybe(&payload["head"]));
            happening.commit = Some(commit.filter(|id| {
                id.bytes().all(|b| b.is_ascii_hexdigit()) && id.bytes().any(|b| b != b'0')
            })?);
            happening.branch = Some(text(&payload["ref"]).strip_prefix("refs/heads/")?.into());
            let messages = payload["commits"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|commit| text(&commit["message"]));
            happening.body = text(&messages.collect::<Vec<_>>().join("\n\n").into());
        } else if event == GitHubEvent::Release {
            (happening.title, happening.draft) = (text(&item["name"]), item["draft"].as_bool());
            (happening.branch, happening.tag) =
                (maybe(&item["target_commitish"]), maybe(&item["tag_name"]));
        } else if pull["title"].is_string() {
            happening.describe(pull);
        }
        Some(happening).filter(|happening| happening.number.is_some() || !happening.is_pull_request)
    }

    /// Takes in its pull request. One whose head is not known to be in the same repository counts
    /// as a fork's.
    pub(crate) fn describe(&mut self, pull: &Value) {
        let (head, base) = (&pull["head"], &pull["base"]);
        let fork = !head["repo"]["id"].is_u64() || head["repo"]["id"] != base["repo"]["id"];
        self.head = Some(Head {
            branch: text(&head["ref"]),
            fork,
            private: base["repo"]["private"] == true,
        });
        (self.title, self.labels, self.draft) =
            (text(&pull["title"]), labels(pull), Some(pull["draft"] == true));
        (self.branch, self.commit) = (maybe(&base["ref"]), maybe(&head["sha"]));
        if self.event == GitHubEvent::PullRequest {
            (self.author, self.body, self.url) =
                (text(&pull["user"]["login"]), text(&pull["body"]), text(&pull["html_url"]));
        }
    }

    pub(crate) fn is_kind_of(&self, trigger: &GitHubTrigger) -> bool {
        trigger.event == self.event
            && (trigger.actions.is_empty() || trigger.actions.contains(&self.action))
    }

    pub(crate) fn passes(&self, trigger: &GitHubTrigger) -> bool {
        let any = |wanted: &[String], is_met: &dyn Fn(&String) -> bool| {
            wanted.is_empty() || wanted.iter().any(is_met)
        };
        let labels = self
            .label
            .as_ref()
            .filter(|_| self.action.ends_with("labeled"))
            .map_or(&self.labels[..], std::slice::from_ref);
        // A comment is not searched by the title of what it is on.
        let is_titled = matches!(
            self.event,
            GitHubEvent::PullRequest | GitHubEvent::Issues | GitHubEvent::Release
        );
        let words =
            format!("{}\n{}", if is_titled { &self.title } else { "" }, self.body).to_lowercase();
        self.is_kind_of(trigger)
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
    /// installed App can. A person is not trusted for this: anyone who can read a repository
    /// can open a request between two of its branches.
    pub(crate) fn is_bots_own_pull_request(&self) -> bool {
        self.event == GitHubEvent::PullRequest
            && Bots::is_bot(&self.sender)
            && self.sender == self.author
            && self.head.as_ref().is_some_and(|head| !head.fork)
    }

    /// What its run checks out. A draft release has no tag yet.
    pub(crate) fn git_ref(&self) -> Option<String> {
        match (self.event, self.number) {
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

    pub(crate) fn summary(&self) -> String {
        let place = self
            .number
            .map(|number| format!("#{number}"))
            .or(self.tag.clone())
            .or(self.branch.clone());
        let kind = format!("{}.{}", self.event, self.action);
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
    fn a_bot_counts_by_itself_only_for_its_own_pull_request_in_the_repository() {
        let counts = |event, sender: &str, author: &str, head_repository: u32| {
            let pull = json!({"number": 1, "title": "Bump", "user": {"login": author},
                "head": {"repo": {"id": head_repository}}, "base": {"repo": {"id": 1}}});
            let (repository, payload) =
                ("https://github.com/acme/app".parse().unwrap(), json!({"pull_request": pull}));
            let happening =
                Happening::read(event, repository, sender.into(), Timestamp::UNIX_EPOCH, &payload);
            happening.unwrap().is_bots_own_pull_request()
        };
        let (pull, bot) = (GitHubEvent::PullRequest, "dependabot[bot]");
        assert!(counts(pull, bot, bot, 1));
        assert!(!counts(pull, bot, bot, 2) && !counts(pull, bot, "stranger", 1));
        assert!(
            !counts(pull, "stranger", "stranger", 1) && !counts(GitHubEvent::Review, bot, bot, 1)
        );
    }
}
