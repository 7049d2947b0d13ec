//! GitHub's REST API for one repository.

use async_trait::async_trait;
use axum::body::Bytes;
use berth_protocol::Repository;
use berth_protocol::forge::Forge;
use berth_protocol::github::Bots;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{checks, events};
use crate::forge::client::{Client, Fault};
use crate::forge::model::{encode, is_login, non_empty, query_time, text, texts, time};
use crate::forge::{
    Checks, Comment, Event, FeedEntry, FeedPage, PullRequest, PullRequestState, RepositoryApi,
};
use crate::infra::error::Result;

pub(super) struct GitHubRepository {
    pub(super) client: Client,
    pub(super) repository: Repository,
}

pub(super) fn read_pull_request(pull: &Value) -> PullRequest {
    let (head, base) = (&pull["head"], &pull["base"]);
    PullRequest {
        number: pull["number"].as_u64().unwrap_or_default(),
        url: text(&pull["html_url"]),
        state: match pull["state"].as_str() {
            Some("open") => PullRequestState::Open,
            _ if pull["merged"] == true => PullRequestState::Merged,
            _ => PullRequestState::Closed,
        },
        title: text(&pull["title"]),
        body: text(&pull["body"]),
        author: text(&pull["user"]["login"]),
        labels: texts(&pull["labels"], "name"),
        draft: pull["draft"] == true,
        base: text(&base["ref"]),
        branch: text(&head["ref"]),
        commit: text(&head["sha"]),
        fork: !head["repo"]["id"].is_u64() || head["repo"]["id"] != base["repo"]["id"],
        private: base["repo"]["private"] == true,
        created_at: time(&pull["created_at"]),
    }
}

#[async_trait]
impl RepositoryApi for GitHubRepository {
    fn forge(&self) -> Forge {
        Forge::GitHub
    }

    async fn require_access(&self) -> Result<()> {
        self.client.get("").await.map(drop)
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest> {
        Ok(read_pull_request(&self.client.get(&format!("/pulls/{number}")).await?))
    }

    async fn open_pull_request(&self, branch: &str) -> Result<Option<PullRequest>> {
        let owner = self.repository.name().split('/').next().unwrap_or_default();
        let route = format!("/pulls?state=open&head={}", encode(&format!("{owner}:{branch}")));
        Ok(self.client.get(&route).await?.get(0).map(read_pull_request))
    }

    async fn checks(&self, pull: &PullRequest) -> Result<Checks> {
        checks::read(&self.client, &pull.commit).await
    }

    async fn job_log(&self, job: u64) -> Result<Bytes> {
        self.client.download(&format!("/actions/jobs/{job}/logs")).await
    }

    async fn comments(&self, number: u64, since: Timestamp) -> Result<Vec<Comment>> {
        let since = query_time(since);
        let mut found = Vec::new();
        for (kind, route, time_field) in [
            ("review", format!("/pulls/{number}/reviews"), "submitted_at"),
            ("review comment", format!("/pulls/{number}/comments?since={since}"), "created_at"),
            ("comment", format!("/issues/{number}/comments?since={since}"), "created_at"),
        ] {
            let listed = self.client.list(&route, "").await?;
            found.extend(listed.iter().map(|comment| Comment {
                kind,
                id: comment["id"].as_u64().unwrap_or_default(),
                author: text(&comment["user"]["login"]),
                body: text(&comment["body"]),
                time: time(&comment[time_field]),
                path: non_empty(&comment["path"]),
                line: comment["line"].as_u64().or(comment["original_line"].as_u64()),
                is_settled: comment["state"] == "APPROVED" || comment["state"] == "DISMISSED",
            }));
        }
        Ok(found)
    }

    async fn comment(&self, number: u64, text: &str) -> Result<()> {
        self.client.post(&format!("/issues/{number}/comments"), json!({"body": text})).await
    }

    /// An event's `author_association` is not enough, because a member or collaborator may only be
    /// able to read. GitHub reports no access for a bot, whatever it can do.
    async fn can_write(&self, login: &str) -> Result<bool> {
        if !is_login(login) || Bots::is_bot(login) {
            return Ok(false);
        }
        let found = self.client.get(&format!("/collaborators/{login}/permission")).await;
        let found = self.client.unless(Fault::NotFound, found)?.unwrap_or_default();
        Ok(matches!(found["permission"].as_str(), Some("admin" | "write")))
    }

    fn is_bot(&self, login: &str) -> bool {
        Bots::is_bot(login)
    }

    fn is_among(&self, bots: &Bots, login: &str) -> bool {
        bots.contains(login)
    }

    async fn feed(&self, page: usize) -> Result<FeedPage> {
        self.client.feed("/events", "created_at", page).await
    }

    async fn feed_event(&self, entry: &FeedEntry) -> Result<Option<Event>> {
        Ok(events::parse_entry(&self.repository, entry))
    }

    async fn complete(&self, event: &mut Event) -> Result<bool> {
        if let Some(number) = event.incomplete_pull_request() {
            event.set_pull_request(self.pull_request(number).await?);
        }
        Ok(true)
    }

    async fn commit_message(&self, commit: &str) -> Result<String> {
        Ok(text(&self.client.get(&format!("/git/commits/{commit}")).await?["message"]))
    }
}
