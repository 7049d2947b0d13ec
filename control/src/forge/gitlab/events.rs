//! Reads GitLab's events, from a webhook's payload or a project's activity.
//!
//! Neither names a merge request's author, so its details are always looked up later.

use berth_protocol::Repository;
use berth_protocol::trigger::GitHubEvent;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::forge::model::{items, non_empty, text, texts};
use crate::forge::{Event, FeedEntry, Subject};

pub(super) fn subject(payload: &Value) -> Subject {
    let is_merge_request = payload["object_kind"] == "merge_request";
    let number = if is_merge_request { "/object_attributes/iid" } else { "/merge_request/iid" };
    Subject::find(payload, &[number], &["/object_attributes/sha", "/sha"])
}

/// Whether a person wrote the note, for everyone who can read its issue or merge request.
pub(super) fn is_public_comment(note: &Value) -> bool {
    ["system", "internal", "confidential"].iter().all(|flag| note[flag] != true)
}

/// The events in a webhook's payload.
pub(super) fn parse(repository: &Repository, payload: &Value, now: Timestamp) -> Vec<Event> {
    let sender = non_empty(&payload["user"]["username"]).unwrap_or(text(&payload["user_username"]));
    let new =
        |kind, action: &str| Event::new(kind, action, repository.clone(), sender.clone(), now);
    let item = &payload["object_attributes"];
    match payload["object_kind"].as_str().unwrap_or_default() {
        "merge_request" | "issue" => item_events(payload, new),
        "note" if payload["event_type"] != "confidential_note" => {
            let action = if item["action"] == "update" { "edited" } else { "created" };
            let number =
                payload["merge_request"]["iid"].as_u64().or(payload["issue"]["iid"].as_u64());
            let event = note_event(new(GitHubEvent::IssueComment, action), item, number);
            let (body, url) = (text(&item["note"]), text(&item["url"]));
            event.map(|event| Event { body, url, ..event }).into_iter().collect()
        }
        "push" => {
            let mut event = new(GitHubEvent::Push, "");
            let messages = texts(&payload["commits"], "message");
            let pushed = event.set_push(&text(&payload["ref"]), text(&payload["after"]), &messages);
            event.url = texts(&payload["commits"], "url").pop().unwrap_or_default();
            pushed.map(|()| event).into_iter().collect()
        }
        "release" => {
            let action = match payload["action"].as_str() {
                Some("create") => "published",
                Some("update") => "edited",
                Some("delete") => "deleted",
                _ => return Vec::new(),
            };
            vec![Event {
                title: text(&payload["name"]),
                body: text(&payload["description"]),
                url: text(&payload["url"]),
                tag: non_empty(&payload["tag"]),
                commit: non_empty(&payload["commit"]["id"]),
                draft: Some(false),
                identity: payload["id"].clone(),
                ..new(GitHubEvent::Release, action)
            }]
        }
        _ => Vec::new(),
    }
}

/// The events of a merge request or an issue. One update can stand for several.
fn item_events(payload: &Value, new: impl Fn(GitHubEvent, &str) -> Event) -> Vec<Event> {
    let (item, changes) = (&payload["object_attributes"], &payload["changes"]);
    let is_pull_request = payload["object_kind"] == "merge_request";
    let kind = if is_pull_request { GitHubEvent::PullRequest } else { GitHubEvent::Issues };
    let event = |kind, action: &str| Event {
        number: item["iid"].as_u64(),
        is_pull_request,
        title: text(&item["title"]),
        body: if kind == GitHubEvent::Review { String::new() } else { text(&item["description"]) },
        url: text(&item["url"]),
        labels: texts(&payload["labels"], "title"),
        ..new(kind, action)
    };
    let mut events = Vec::new();
    match item["action"].as_str().unwrap_or_default() {
        "open" => events.push(event(kind, "opened")),
        "reopen" => events.push(event(kind, "reopened")),
        "close" | "merge" => events.push(event(kind, "closed")),
        "approval" | "approved" => events.push(review(event(GitHubEvent::Review, "submitted"))),
        "unapproval" | "unapproved" => events.push(review(event(GitHubEvent::Review, "dismissed"))),
        "update" => {
            if item["oldrev"].is_string() {
                let identity = item["last_commit"]["id"].clone();
                events.push(Event { identity, ..event(kind, "synchronize") });
            }
            match changes["draft"]["current"].as_bool() {
                Some(false) => events.push(event(kind, "ready_for_review")),
                Some(true) => events.push(event(kind, "converted_to_draft")),
                None => {}
            }
            if ["title", "description", "target_branch"]
                .iter()
                .any(|field| changes[field].is_object())
            {
                events.push(event(kind, "edited"));
            }
        }
        _ => return events,
    }
    for (list, name, added, removed) in [
        ("labels", "title", "labeled", "unlabeled"),
        ("assignees", "username", "assigned", "unassigned"),
        ("reviewers", "username", "review_requested", "review_request_removed"),
    ] {
        let (before, after) = (&changes[list]["previous"], &changes[list]["current"]);
        for (action, old, new) in [(added, before, after), (removed, after, before)] {
            let mut names = texts(new, name);
            names.retain(|found| items(old).iter().all(|other| other[name] != **found));
            if !names.is_empty() {
                let identity = json!(names);
                let changed_labels = if list == "labels" { names } else { Vec::new() };
                events.push(Event { identity, changed_labels, ..event(kind, action) });
            }
        }
    }
    events.retain(|event| event.number.is_some());
    events
}

/// An approval has no id, so it is known by who gave it.
fn review(event: Event) -> Event {
    Event { identity: json!(event.sender), ..event }
}

/// Makes `event` that of a note, if the note is a comment on an issue or a merge request.
fn note_event(event: Event, note: &Value, number: Option<u64>) -> Option<Event> {
    let is_pull_request = note["noteable_type"] == "MergeRequest";
    (is_public_comment(note) && (is_pull_request || note["noteable_type"] == "Issue"))
        .then_some(())?;
    Some(Event {
        kind: if note["type"] == "DiffNote" { GitHubEvent::ReviewComment } else { event.kind },
        number: Some(number?),
        is_pull_request,
        body: text(&note["body"]),
        path: non_empty(&note["position"]["new_path"]),
        identity: note["id"].clone(),
        ..event
    })
}

/// The event of an entry in a project's activity.
pub(super) fn parse_entry(repository: &Repository, entry: &FeedEntry) -> Option<Event> {
    let json = &entry.json;
    let sender = text(&json["author_username"]);
    let new = |kind, action: &str| {
        Event::new(kind, action, repository.clone(), sender.clone(), entry.time)
    };
    let (push, note) = (&json["push_data"], &json["note"]);
    if push["ref_type"] == "branch" {
        let mut event = new(GitHubEvent::Push, "");
        let name = format!("refs/heads/{}", non_empty(&push["ref"])?);
        return event.set_push(&name, text(&push["commit_to"]), &[]).map(|()| event);
    } else if note.is_object() {
        let number = note["noteable_iid"].as_u64();
        return note_event(new(GitHubEvent::IssueComment, "created"), note, number);
    }
    let kind = match json["target_type"].as_str()? {
        "MergeRequest" => GitHubEvent::PullRequest,
        "Issue" => GitHubEvent::Issues,
        _ => return None,
    };
    let event = match json["action_name"].as_str()? {
        "opened" => new(kind, "opened"),
        "reopened" => new(kind, "reopened"),
        "closed" | "accepted" | "merged" => new(kind, "closed"),
        "approved" => review(new(GitHubEvent::Review, "submitted")),
        _ => return None,
    };
    let number = Some(json["target_iid"].as_u64()?);
    Some(Event { number, is_pull_request: kind == GitHubEvent::PullRequest, ..event })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::forge::fingerprint::Fingerprint;

    fn repository() -> Repository {
        "https://git.test/acme/team/app".parse().unwrap()
    }

    fn delivered(mut payload: Value) -> Vec<Event> {
        payload["user"] = json!({"username": "octo"});
        parse(&repository(), &payload, Timestamp::UNIX_EPOCH)
    }

    fn summaries(payload: Value) -> Vec<String> {
        delivered(payload).iter().map(Event::summary).collect()
    }

    #[test]
    fn one_update_can_be_several_events() {
        let label = |name: &str| json!({"title": name});
        let update = json!({"object_kind": "merge_request",
            "object_attributes": {"iid": 7, "action": "update", "oldrev": "ab"},
            "changes": {"draft": {"previous": true, "current": false},
                "labels": {"previous": [label("old"), label("kept")],
                    "current": [label("kept"), label("a"), label("b")]}}});
        let events = delivered(update);
        let actions: Vec<_> = events.iter().map(|event| event.action.as_str()).collect();
        assert_eq!(actions, ["synchronize", "ready_for_review", "labeled", "unlabeled"]);
        assert_eq!(events[2].changed_labels, ["a", "b"]);
        assert_eq!(events[3].changed_labels, ["old"]);
    }

    #[test]
    fn only_a_persons_public_note_on_an_issue_or_a_merge_request_is_a_comment() {
        let note = |field: &str, value: Value| {
            let mut note = json!({"id": 1, "note": "Hello", "noteable_type": "MergeRequest"});
            note[field] = value;
            summaries(
                json!({"object_kind": "note", "object_attributes": note, "merge_request": {"iid": 7}}),
            )
        };
        assert_eq!(note("action", json!("create")), ["issue_comment.created #7 by octo"]);
        assert_eq!(
            note("type", json!("DiffNote")),
            ["pull_request_review_comment.created #7 by octo"]
        );
        assert!(note("system", json!(true)).is_empty() && note("internal", json!(true)).is_empty());
        assert!(note("noteable_type", json!("Commit")).is_empty());
    }

    #[test]
    fn a_webhook_and_the_feed_give_one_event_the_same_fingerprint() {
        let item = |action: &str| json!({"iid": 7, "action": action});
        for (payload, mut json) in [
            (
                json!({"object_kind": "merge_request", "object_attributes": item("merge")}),
                json!({"target_type": "MergeRequest", "action_name": "accepted", "target_iid": 7}),
            ),
            (
                json!({"object_kind": "merge_request", "object_attributes": item("approved")}),
                json!({"target_type": "MergeRequest", "action_name": "approved", "target_iid": 7}),
            ),
            (
                json!({"object_kind": "push", "ref": "refs/heads/a", "after": "ab"}),
                json!({"push_data": {"ref_type": "branch", "ref": "a", "commit_to": "ab"}}),
            ),
            (
                json!({"object_kind": "note", "issue": {"iid": 7},
                    "object_attributes": {"id": 3, "noteable_type": "Issue"}}),
                json!({"note": {"id": 3, "noteable_type": "Issue", "noteable_iid": 7}}),
            ),
        ] {
            json["author_username"] = json!("octo");
            let entry = FeedEntry { id: "1".into(), time: Timestamp::UNIX_EPOCH, json };
            let digest = |event: &Event| Fingerprint::of(String::new(), event).digest;
            let polled = parse_entry(&repository(), &entry).unwrap();
            assert_eq!(digest(&delivered(payload)[0]), digest(&polled), "{}", polled.summary());
        }
    }
}
