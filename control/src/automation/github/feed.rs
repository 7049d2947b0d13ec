//! Polling a repository's events, for a server that GitHub cannot reach.

use std::sync::Arc;

use berth_protocol::Repository;
use berth_protocol::trigger::GitHubEvent;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::event::{Happening, text};
use super::fingerprint::Identity;
use super::key;
use super::reader::POLL_PERIOD;
use crate::Control;
use crate::infra::error::Result;
use crate::infra::jobs::{DELIVERY_RETENTION, Job};

/// The feed holds 300 events.
const PAGES: usize = 3;
const PAGE: usize = 100;

fn time(entry: &Value) -> Option<Timestamp> {
    entry["created_at"].as_str()?.parse().ok()
}

/// The feed has names of its own for two actions.
fn read(repository: &Repository, entry: &Value) -> Option<Happening> {
    let event = match entry["type"].as_str()? {
        "PullRequestEvent" => GitHubEvent::PullRequest,
        "IssuesEvent" => GitHubEvent::Issues,
        "IssueCommentEvent" => GitHubEvent::IssueComment,
        "PullRequestReviewEvent" => GitHubEvent::Review,
        "PullRequestReviewCommentEvent" => GitHubEvent::ReviewComment,
        "PushEvent" => GitHubEvent::Push,
        "ReleaseEvent" => GitHubEvent::Release,
        _ => return None,
    };
    let mut happening = Happening::read(
        event,
        repository.clone(),
        text(&entry["actor"]["login"]),
        time(entry)?,
        &entry["payload"],
    )?;
    match (event, happening.action.as_str()) {
        (GitHubEvent::PullRequest, "merged") => happening.action = "closed".into(),
        (GitHubEvent::Review, "created") => happening.action = "submitted".into(),
        _ => {}
    }
    Some(happening)
}

impl Control {
    /// Returns when to poll again.
    pub(crate) async fn poll_feed(self: &Arc<Self>, task: &Job) -> Result<Timestamp> {
        let (owner, repository, since) = task.feed()?;
        let routines = self.store.subscribers(&key(&repository), Some(&owner)).await?;
        if routines.is_empty() {
            return Ok(Timestamp::now() + POLL_PERIOD);
        }
        let triggers: Vec<_> = routines.iter().flat_map(|routine| &routine.spec.github).collect();
        let wants_updates = triggers
            .iter()
            .any(|trigger| trigger.actions.iter().any(|action| action == "synchronize"));
        let since = since.max(Timestamp::now() - DELIVERY_RETENTION / 2).as_second();
        let is_recent = |entry: &&Value| time(entry).is_some_and(|time| time.as_second() >= since);

        // An event may join the feed hours late, so each is known by its id, and no time marks
        // where to go on.
        let (reader, mut period, mut new) =
            (self.reader(&owner, &repository).await?, POLL_PERIOD, Vec::new());
        for page in 1..=PAGES {
            let answer;
            (answer, period) = reader.poll(&format!("/events?per_page={PAGE}&page={page}")).await?;
            let recent: Vec<_> =
                answer.as_array().into_iter().flatten().filter(is_recent).collect();
            for (entry, happening) in
                recent.iter().filter_map(|entry| Some((entry, read(&repository, entry)?)))
            {
                let id = format!("{} {:.40}", task.id, text(&entry["id"]));
                if !self.store.has_delivery(&id).await? {
                    new.push((
                        id,
                        Identity::of(task.id.clone(), &happening, &entry["payload"]),
                        happening,
                    ));
                }
            }
            if recent.len() < PAGE {
                break;
            }
        }
        for (id, identity, happening) in new.into_iter().rev() {
            // The feed does not say that a push has changed a pull request.
            if let Some(branch) = happening
                .branch
                .as_ref()
                .filter(|_| wants_updates && happening.event == GitHubEvent::Push)
                && let Some(pull) = reader.open_pull_request(branch).await?
                && time(&pull).is_some_and(|opened| opened < happening.time)
                && let payload = json!({"action": "synchronize", "pull_request": pull, "after": happening.commit})
                && let Some(update) = Happening::read(
                    GitHubEvent::PullRequest,
                    repository.clone(),
                    happening.sender.clone(),
                    happening.time,
                    &payload,
                )
            {
                let identity = Identity::of(task.id.clone(), &update, &payload);
                self.store
                    .take_delivery(&format!("{id} synchronize"), Some(&owner), &update, &identity)
                    .await?;
            }
            self.store.take_delivery(&id, Some(&owner), &happening, &identity).await?;
        }
        Ok(Timestamp::now() + period)
    }
}
