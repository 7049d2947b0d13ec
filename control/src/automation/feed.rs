//! Polling a repository's activity, for a server that its host's webhooks cannot reach.

use std::sync::Arc;

use berth_protocol::trigger::GitHubEvent;
use jiff::Timestamp;

use super::queries::feeds::FeedRow;
use crate::Control;
use crate::forge::fingerprint::Fingerprint;
use crate::forge::{POLL_PERIOD, repository_key};
use crate::infra::db::Parsed;
use crate::infra::error::Result;
use crate::infra::jobs::{DELIVERY_RETENTION, Job};

/// GitHub's feed holds no more.
const MAX_ENTRIES: usize = 300;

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

        // An event can appear in the feed hours late, so new events are found by id, not by time.
        let api = self.repository_api(&owner, &repository).await?;
        let mut period = POLL_PERIOD;
        let (mut new, mut count) = (Vec::new(), 0);
        for page in 1.. {
            let page = api.feed(page).await?;
            period = page.period;
            count += page.entries.len().max(1);
            let mut has_more = page.is_full && count < MAX_ENTRIES;
            for entry in &page.entries {
                let id = format!("{} {:.40}", job.id, entry.id);
                if entry.time.as_second() < since {
                    has_more = false;
                } else if !self.store.has_delivery(&id).await?
                    && let Some(event) = api.feed_event(entry).await?
                {
                    new.push((id, event));
                }
            }
            if !has_more {
                break;
            }
        }
        for (id, event) in new.into_iter().rev() {
            // No feed has a `synchronize` event, so one is made from a push to a pull request's
            // branch.
            if let Some(branch) = event
                .branch
                .as_ref()
                .filter(|_| wants_synchronize && event.kind == GitHubEvent::Push)
                && let Some(pull) = api.open_pull_request(branch).await?
                && pull.created_at.is_some_and(|opened| opened < event.time)
            {
                let (id, update) = (format!("{id} synchronize"), event.synchronizing(pull));
                let fingerprint = Fingerprint::of(job.id.clone(), &update);
                self.store.queue_delivery(&id, Some(&owner), &update, &fingerprint).await?;
            }
            let fingerprint = Fingerprint::of(job.id.clone(), &event);
            self.store.queue_delivery(&id, Some(&owner), &event, &fingerprint).await?;
        }
        Ok(Timestamp::now() + period)
    }
}
