//! Polling a repository's events feed, for a server that GitHub's webhooks cannot reach.

use std::sync::Arc;

use berth_protocol::Repository;
use berth_protocol::trigger::GitHubEvent;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::event::{Event, text};
use super::fingerprint::Fingerprint;
use super::repository::POLL_PERIOD;
use super::repository_key;
use crate::Control;
use crate::automation::queries::feeds::FeedRow;
use crate::infra::db::Parsed;
use crate::infra::error::Result;
use crate::infra::jobs::{DELIVERY_RETENTION, Job};

/// The feed holds 300 events.
const MAX_PAGES: usize = 3;
const PAGE_SIZE: usize = 100;

fn time(entry: &Value) -> Option<Timestamp> {
    entry["created_at"].as_str()?.parse().ok()
}

/// Parses an entry of the feed, and renames the two actions that webhooks call something else.
fn parse_entry(repository: &Repository, entry: &Value) -> Option<Event> {
    let kind = match entry["type"].as_str()? {
        "PullRequestEvent" => GitHubEvent::PullRequest,
        "IssuesEvent" => GitHubEvent::Issues,
        "IssueCommentEvent" => GitHubEvent::IssueComment,
        "PullRequestReviewEvent" => GitHubEvent::Review,
        "PullRequestReviewCommentEvent" => GitHubEvent::ReviewComment,
        "PushEvent" => GitHubEvent::Push,
        "ReleaseEvent" => GitHubEvent::Release,
        _ => return None,
    };
    let mut event = Event::parse(
        kind,
        repository.clone(),
        text(&entry["actor"]["login"]),
        time(entry)?,
        &entry["payload"],
    )?;
    match (kind, event.action.as_str()) {
        (GitHubEvent::PullRequest, "merged") => event.action = "closed".into(),
        (GitHubEvent::Review, "created") => event.action = "submitted".into(),
        _ => {}
    }
    Some(event)
}

impl Control {
    /// Queues a delivery for each new event in the feed. Returns when to poll again.
    pub(crate) async fn poll_feed(self: &Arc<Self>, job: &Job) -> Result<Timestamp> {
        let FeedRow { owner_id: Parsed(owner), url: Parsed(repository), created_at, .. } =
            job.decode()?;
        let routines = self.store.subscribers(&repository_key(&repository), Some(&owner)).await?;
        if routines.is_empty() {
            return Ok(Timestamp::now() + POLL_PERIOD);
        }
        let triggers: Vec<_> = routines.iter().flat_map(|routine| &routine.spec.github).collect();
        let wants_synchronize = triggers
            .iter()
            .any(|trigger| trigger.actions.iter().any(|action| action == "synchronize"));
        let since = created_at.0.max(Timestamp::now() - DELIVERY_RETENTION / 2).as_second();
        let is_recent = |entry: &&Value| time(entry).is_some_and(|time| time.as_second() >= since);

        // An event can appear in the feed hours late, so new events are found by id, not by time.
        let github = self.github_repository(&owner, &repository).await?;
        let mut period = POLL_PERIOD;
        let mut new = Vec::new();
        for page in 1..=MAX_PAGES {
            let (entries, requested_period) =
                github.poll(&format!("/events?per_page={PAGE_SIZE}&page={page}")).await?;
            period = requested_period;
            let recent: Vec<_> =
                entries.as_array().into_iter().flatten().filter(is_recent).collect();
            for (entry, event) in
                recent.iter().filter_map(|entry| Some((entry, parse_entry(&repository, entry)?)))
            {
                let id = format!("{} {:.40}", job.id, text(&entry["id"]));
                if !self.store.has_delivery(&id).await? {
                    new.push((
                        id,
                        Fingerprint::of(job.id.clone(), &event, &entry["payload"]),
                        event,
                    ));
                }
            }
            if recent.len() < PAGE_SIZE {
                break;
            }
        }
        for (id, fingerprint, event) in new.into_iter().rev() {
            // The feed has no `synchronize` event, so one is made from a push to a pull request's
            // branch.
            if let Some(branch) = event
                .branch
                .as_ref()
                .filter(|_| wants_synchronize && event.kind == GitHubEvent::Push)
                && let Some(pull) = github.open_pull_request(branch).await?
                && time(&pull).is_some_and(|opened| opened < event.time)
                && let payload = json!({
                    "action": "synchronize", "pull_request": pull, "after": event.commit,
                })
                && let Some(update) = Event::parse(
                    GitHubEvent::PullRequest,
                    repository.clone(),
                    event.sender.clone(),
                    event.time,
                    &payload,
                )
            {
                let fingerprint = Fingerprint::of(job.id.clone(), &update, &payload);
                self.store
                    .queue_delivery(
                        &format!("{id} synchronize"),
                        Some(&owner),
                        &update,
                        &fingerprint,
                    )
                    .await?;
            }
            self.store.queue_delivery(&id, Some(&owner), &event, &fingerprint).await?;
        }
        Ok(Timestamp::now() + period)
    }
}
