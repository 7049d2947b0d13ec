//! Reads Gitea's events, from a webhook's payload or a repository's activity.

use berth_protocol::Repository;
use berth_protocol::forge::split_draft_prefix;
use berth_protocol::gitea::DRAFT_PREFIXES;
use berth_protocol::trigger::GitHubEvent;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::repository::read_pull_request;
use crate::forge::model::{non_empty, text, texts, time};
use crate::forge::{Event, FeedEntry, repository_key};

/// The events in the payload of the webhook event `name`.
///
/// A payload says neither whether labels were added or removed, nor whether a review has comments on
/// lines. Both events are returned then, and a lookup later drops the one that did not happen.
pub(super) fn parse(
    repository: &Repository,
    name: &str,
    payload: &Value,
    now: Timestamp,
) -> Vec<Event> {
    use GitHubEvent::{IssueComment, Issues, PullRequest, Push, Release, Review, ReviewComment};
    let action = payload["action"].as_str().unwrap_or_default();
    let kinds = match name {
        "pull_request" | "issues" => {
            let kind = if name == "issues" { Issues } else { PullRequest };
            actions(action, payload).into_iter().map(|action| (kind, action)).collect()
        }
        "issue_comment" => vec![(IssueComment, action)],
        _ if action == "reviewed" => vec![(Review, "submitted"), (ReviewComment, "created")],
        "push" => vec![(Push, "")],
        "release" => vec![(Release, if action == "updated" { "edited" } else { action })],
        _ => Vec::new(),
    };
    let (issue, pull) = (&payload["issue"], &payload["pull_request"]);
    let event = |(kind, action): (GitHubEvent, &str)| {
        let sender = text(&payload["sender"]["login"]);
        let mut event = Event::new(kind, action, repository.clone(), sender, now);
        event.number = pull["number"].as_u64().or(issue["number"].as_u64());
        event.is_pull_request = pull.is_object() || issue["pull_request"].is_object();
        if pull.is_object() {
            event.set_pull_request(read_pull_request(pull));
        } else if issue.is_object() {
            set_issue(&mut event, issue);
        }
        let updated_at = time(&pull["updated_at"]).or(time(&issue["updated_at"]));
        match kind {
            Push => {
                let messages = texts(&payload["commits"], "message");
                event.set_push(&text(&payload["ref"]), text(&payload["after"]), &messages)?;
                event.url = text(&payload["compare_url"]);
            }
            Release => set_release(&mut event, &payload["release"]),
            IssueComment => set_comment(&mut event, &payload["comment"]),
            Review | ReviewComment => {
                event.body = text(&payload["review"]["content"]);
                event.url = text(&pull["html_url"]);
                event.identity = json!(event.sender);
            }
            _ if action == "synchronize" => event.identity = json!(event.commit),
            // The labels are found by this time, which is the host's own.
            _ if action.ends_with("labeled") => event.time = updated_at?,
            _ => {}
        }
        Some(event).filter(|event| event.number.is_some() || matches!(kind, Push | Release))
    };
    kinds.into_iter().filter_map(event).collect()
}

/// The actions that Gitea's action on an issue or a pull request stands for.
fn actions<'a>(action: &'a str, payload: &Value) -> Vec<&'a str> {
    let is_draft = |title: &str| !split_draft_prefix(title, &DRAFT_PREFIXES).0.is_empty();
    let titles = [&payload["changes"]["title"]["from"], &payload["pull_request"]["title"]];
    match (action, titles.map(|title| title.as_str().map(is_draft))) {
        ("synchronized", _) => vec!["synchronize"],
        ("label_updated", _) => vec!["labeled", "unlabeled"],
        ("label_cleared", _) => vec!["unlabeled"],
        ("edited", [Some(true), Some(false)]) => vec![action, "ready_for_review"],
        ("edited", [Some(false), Some(true)]) => vec![action, "converted_to_draft"],
        _ => vec![action],
    }
}

pub(super) fn set_issue(event: &mut Event, issue: &Value) {
    if event.kind == GitHubEvent::Issues {
        event.author = text(&issue["user"]["login"]);
    }
    let (title, body) = (text(&issue["title"]), text(&issue["body"]));
    event.set_issue(title, body, text(&issue["html_url"]), texts(&issue["labels"], "name"));
}

pub(super) fn set_release(event: &mut Event, release: &Value) {
    event.title = text(&release["name"]);
    event.body = text(&release["body"]);
    event.url = text(&release["html_url"]);
    event.draft = release["draft"].as_bool();
    event.branch = non_empty(&release["target_commitish"]);
    event.tag = non_empty(&release["tag_name"]);
    event.identity = json!(event.tag);
}

fn set_comment(event: &mut Event, comment: &Value) {
    if let Some(author) = non_empty(&comment["user"]["login"]) {
        event.author = author;
    }
    event.body = text(&comment["body"]);
    event.url = text(&comment["html_url"]);
    event.identity = comment["id"].clone();
}

/// Takes from an issue's timeline the labels that the event added or removed: those of the sender's
/// last change up to the event's time. Returns false if there are none.
pub(super) fn set_changed_labels(event: &mut Event, timeline: &[Value]) -> bool {
    let changes: Vec<_> = timeline
        .iter()
        .filter(|entry| entry["type"] == "label" && entry["user"]["login"] == *event.sender)
        .filter_map(|entry| Some((time(&entry["created_at"])?, entry)))
        .filter(|(at, _)| *at <= event.time)
        .collect();
    let Some(last) = changes.iter().map(|(at, _)| *at).max() else { return false };
    let is_added = event.action == "labeled";
    event.changed_labels = changes
        .iter()
        .filter(|(at, entry)| *at == last && (entry["body"] == "1") == is_added)
        .map(|(_, entry)| text(&entry["label"]["name"]))
        .collect();
    // Labels that are set one by one within a second have a webhook each.
    let (repository, number) =
        (repository_key(&event.repository), event.number.unwrap_or_default());
    event.run_key = Some(format!("{repository} {number} {} {last}", event.action));
    !event.changed_labels.is_empty()
}

/// The event of an entry in a repository's activity.
pub(super) fn parse_entry(repository: &Repository, entry: &FeedEntry) -> Option<Event> {
    use GitHubEvent::{IssueComment, Issues, PullRequest, Push, Release, Review};
    let json = &entry.json;
    let operation = json["op_type"].as_str()?;
    let (kind, action) = match operation {
        "create_pull_request" => (PullRequest, "opened"),
        "reopen_pull_request" => (PullRequest, "reopened"),
        "close_pull_request" | "merge_pull_request" | "auto_merge_pull_request" => {
            (PullRequest, "closed")
        }
        "create_issue" => (Issues, "opened"),
        "reopen_issue" => (Issues, "reopened"),
        "close_issue" => (Issues, "closed"),
        "comment_issue" | "comment_pull" => (IssueComment, "created"),
        "approve_pull_request" | "reject_pull_request" => (Review, "submitted"),
        "commit_repo" => (Push, ""),
        "publish_release" => (Release, "published"),
        _ => return None,
    };
    let sender = text(&json["act_user"]["login"]);
    let mut event = Event::new(kind, action, repository.clone(), sender, entry.time);
    let (name, content) = (text(&json["ref_name"]), json["content"].as_str().unwrap_or_default());
    match kind {
        Push => {
            let push: Value = serde_json::from_str(content).ok()?;
            let messages = texts(&push["Commits"], "Message");
            event.set_push(&name, text(&push["HeadCommit"]["Sha1"]), &messages)?;
            return Some(event);
        }
        Release => {
            event.tag = Some(name.strip_prefix("refs/tags/").unwrap_or(&name).to_owned());
            event.identity = json!(event.tag);
            return Some(event);
        }
        // A comment that has been deleted is left out of its entry.
        IssueComment => {
            set_comment(&mut event, Some(&json["comment"]).filter(|it| it.is_object())?)
        }
        Review => {
            set_comment(&mut event, &json["comment"]);
            event.identity = json!(event.sender);
        }
        _ => {}
    }
    // The content starts with the number: as `7|…` in Gitea, and as `["7",…]` in Forgejo.
    let digits = content.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    event.number = Some(digits?.parse().ok()?);
    event.is_pull_request = operation.contains("pull");
    Some(event)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::forge::fingerprint::Fingerprint;

    fn repository() -> Repository {
        "https://git.test/acme/app".parse().unwrap()
    }

    fn delivered(name: &str, mut payload: Value) -> Vec<Event> {
        payload["sender"] = json!({"login": "octo"});
        parse(&repository(), name, &payload, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_title_that_loses_its_prefix_is_ready_for_review() {
        let actions = |from: &str, to: &str| {
            let payload = json!({"action": "edited", "changes": {"title": {"from": from}},
                "pull_request": {"number": 1, "title": to}});
            let events = delivered("pull_request", payload);
            events.into_iter().map(|event| event.action).collect::<Vec<_>>()
        };
        assert_eq!(actions("WIP: a", "a"), ["edited", "ready_for_review"]);
        assert_eq!(actions("a", "[wip] a"), ["edited", "converted_to_draft"]);
        assert_eq!(actions("a", "b"), ["edited"]);
    }

    #[test]
    fn the_timeline_says_which_labels_changed() {
        let at = |second: u32| format!("2026-01-01T00:00:0{second}Z");
        let change = |second, login: &str, body: &str, label: &str| {
            json!({"type": "label", "created_at": at(second), "user": {"login": login},
                "body": body, "label": {"name": label}})
        };
        let timeline = [
            change(1, "octo", "1", "earlier"),
            change(2, "octo", "1", "bug"),
            change(2, "other", "", "theirs"),
            change(3, "octo", "", "later"),
        ];
        let payload =
            json!({"action": "label_updated", "issue": {"number": 1, "updated_at": at(2)}});
        let mut events = delivered("issues", payload);
        assert!(set_changed_labels(&mut events[0], &timeline));
        assert_eq!(
            (&*events[0].action, &*events[0].changed_labels),
            ("labeled", &["bug".to_owned()][..])
        );
        assert!(!set_changed_labels(&mut events[1], &timeline));
    }

    #[test]
    fn a_webhook_and_the_feed_give_one_event_the_same_fingerprint() {
        let issue = json!({"number": 7});
        for (name, payload, mut json) in [
            (
                "issues",
                json!({"action": "opened", "issue": issue}),
                json!({"op_type": "create_issue", "content": r#"["7","Fix 8"]"#}),
            ),
            (
                "issue_comment",
                json!({"action": "created", "issue": issue, "comment": {"id": 3}}),
                json!({"op_type": "comment_issue", "content": "7|a", "comment": {"id": 3}}),
            ),
            (
                "pull_request_approved",
                json!({"action": "reviewed", "pull_request": issue}),
                json!({"op_type": "approve_pull_request", "content": "7|"}),
            ),
            (
                "push",
                json!({"ref": "refs/heads/a", "after": "ab"}),
                json!({"op_type": "commit_repo", "ref_name": "refs/heads/a",
                    "content": r#"{"HeadCommit": {"Sha1": "ab"}}"#}),
            ),
            (
                "release",
                json!({"action": "published", "release": {"tag_name": "v1"}}),
                json!({"op_type": "publish_release", "ref_name": "refs/tags/v1"}),
            ),
        ] {
            json["act_user"] = json!({"login": "octo"});
            let entry = FeedEntry { id: "1".into(), time: Timestamp::UNIX_EPOCH, json };
            let digest = |event: &Event| Fingerprint::of(String::new(), event).digest;
            let polled = parse_entry(&repository(), &entry).unwrap();
            assert_eq!(digest(&delivered(name, payload)[0]), digest(&polled), "{name}");
        }
    }
}
