//! Reads GitHub's events, from a webhook's payload or the events feed.

use berth_protocol::Repository;
use berth_protocol::trigger::GitHubEvent;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::repository::read_pull_request;
use crate::forge::model::{non_empty, text, texts, time};
use crate::forge::{Event, FeedEntry, Subject};

pub(super) fn subject(payload: &Value) -> Subject {
    Subject::find(
        payload,
        &["/pull_request/number", "/issue/number", "/check_run/pull_requests/0/number"],
        &["/check_run/head_sha", "/check_suite/head_sha", "/sha"],
    )
}

/// Returns `None` for an event that cannot start a run, such as a push of a tag or one that deletes
/// a branch.
pub(crate) fn parse(
    kind: GitHubEvent,
    repository: Repository,
    sender: String,
    at: Timestamp,
    payload: &Value,
) -> Option<Event> {
    let item = &payload[match kind {
        GitHubEvent::PullRequest => "pull_request",
        GitHubEvent::Issues => "issue",
        GitHubEvent::IssueComment | GitHubEvent::ReviewComment => "comment",
        GitHubEvent::Review => "review",
        GitHubEvent::Push => "head_commit",
        GitHubEvent::Release => "release",
    }];
    let (issue, pull) = (&payload["issue"], &payload["pull_request"]);
    let mut event = Event::new(kind, &text(&payload["action"]), repository, sender, at);
    if let Some(author) = non_empty(&item["user"]["login"]).or(non_empty(&item["author"]["login"]))
    {
        event.author = author;
    }
    event.number = subject(payload).number;
    event.title = text(&issue["title"]);
    event.body = text(&item["body"]);
    event.url = non_empty(&item["html_url"]).unwrap_or(text(&payload["compare"]));
    event.path = non_empty(&item["path"]);
    event.labels = texts(&issue["labels"], "name");
    event.label = non_empty(&payload["label"]["name"]);
    event.is_pull_request = pull.is_object() || issue["pull_request"].is_object();
    let pushed = non_empty(&payload["after"]).or(non_empty(&payload["head"]));
    match kind {
        GitHubEvent::Push => {
            let messages = texts(&payload["commits"], "message");
            event.set_push(&text(&payload["ref"]), pushed?, &messages)?;
            let seconds = payload["repository"]["pushed_at"].as_i64();
            event.changed_at = seconds.and_then(|at| Timestamp::from_second(at).ok());
            return Some(event);
        }
        GitHubEvent::Release => {
            event.title = text(&item["name"]);
            event.draft = item["draft"].as_bool();
            event.branch = non_empty(&item["target_commitish"]);
            event.tag = non_empty(&item["tag_name"]);
        }
        _ if pull["title"].is_string() => event.set_pull_request(read_pull_request(pull)),
        _ => {}
    }
    let action = event.action.as_str();
    event.identity = match kind {
        GitHubEvent::PullRequest if action == "synchronize" => {
            json!(pushed.or(non_empty(&pull["head"]["sha"])))
        }
        GitHubEvent::PullRequest | GitHubEvent::Issues => json!([
            action.ends_with("labeled").then_some(&payload["label"]["name"]),
            action.ends_with("assigned").then_some(&payload["assignee"]["login"])
        ]),
        _ => item["id"].clone(),
    };
    if !matches!(kind, GitHubEvent::Review | GitHubEvent::Release) {
        event.changed_at = time(&item["updated_at"]);
    }
    Some(event).filter(|event| event.number.is_some() || !event.is_pull_request)
}

/// Parses an entry of the feed, and renames the two actions that webhooks call something else.
pub(super) fn parse_entry(repository: &Repository, entry: &FeedEntry) -> Option<Event> {
    let json = &entry.json;
    let kind = match json["type"].as_str()? {
        "PullRequestEvent" => GitHubEvent::PullRequest,
        "IssuesEvent" => GitHubEvent::Issues,
        "IssueCommentEvent" => GitHubEvent::IssueComment,
        "PullRequestReviewEvent" => GitHubEvent::Review,
        "PullRequestReviewCommentEvent" => GitHubEvent::ReviewComment,
        "PushEvent" => GitHubEvent::Push,
        "ReleaseEvent" => GitHubEvent::Release,
        _ => return None,
    };
    let sender = text(&json["actor"]["login"]);
    let mut event = parse(kind, repository.clone(), sender, entry.time, &json["payload"])?;
    match (kind, event.action.as_str()) {
        (GitHubEvent::PullRequest, "merged") => event.action = "closed".into(),
        (GitHubEvent::Review, "created") => event.action = "submitted".into(),
        _ => {}
    }
    Some(event)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_counts_only_if_it_leaves_a_branch_and_keeps_its_stored_field_names() {
        let push = |git_ref: &str, commit: &str| {
            let repository = "https://github.com/acme/app".parse().unwrap();
            let payload = json!({"ref": git_ref, "after": commit});
            parse(GitHubEvent::Push, repository, "octo".into(), Timestamp::UNIX_EPOCH, &payload)
        };
        assert!(push("refs/tags/v1", "ab").is_none());
        assert!(push("refs/heads/main", "00").is_none());
        let push = push("refs/heads/main", "ab").unwrap();
        assert_eq!(push.git_ref(berth_protocol::forge::Forge::GitHub).unwrap(), "refs/heads/main");
        assert_eq!(json!(push)["event"], "push");
    }

    #[test]
    fn a_bot_counts_by_itself_only_for_its_own_pull_request_in_the_repository() {
        let counts = |kind, sender: &str, author: &str, head_repository: u32| {
            let pull = json!({"number": 1, "title": "Bump", "user": {"login": author},
                "head": {"repo": {"id": head_repository}}, "base": {"repo": {"id": 1}}});
            let (repository, payload) =
                ("https://github.com/acme/app".parse().unwrap(), json!({"pull_request": pull}));
            let event = parse(kind, repository, sender.into(), Timestamp::UNIX_EPOCH, &payload);
            berth_protocol::github::Bots::is_bot(sender)
                && event.unwrap().is_senders_own_pull_request()
        };
        let (pull, bot) = (GitHubEvent::PullRequest, "dependabot[bot]");
        assert!(counts(pull, bot, bot, 1));
        assert!(!counts(pull, bot, bot, 2) && !counts(pull, bot, "stranger", 1));
        assert!(
            !counts(pull, "stranger", "stranger", 1) && !counts(GitHubEvent::Review, bot, bot, 1)
        );
    }
}
