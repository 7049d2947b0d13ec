//! Gitea's REST API for one repository.

use async_trait::async_trait;
use axum::body::Bytes;
use axum::http::StatusCode;
use berth_protocol::Repository;
use berth_protocol::forge::{Forge, split_draft_prefix};
use berth_protocol::gitea::{DRAFT_PREFIXES, own_branch};
use berth_protocol::trigger::GitHubEvent;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::events;
use crate::forge::client::{Client, Fault};
use crate::forge::model::{is_login, items, non_empty, query_time, text, texts, time};
use crate::forge::{
    Check, Checks, Comment, Event, FeedEntry, FeedPage, PullRequest, PullRequestState,
    RepositoryApi,
};
use crate::infra::error::Result;

const HIDDEN_JOBS: &str =
    "\nIts log cannot be read: Gitea lists jobs only to the repository's owners.";

pub(super) struct GiteaRepository {
    pub(super) client: Client,
    pub(super) repository: Repository,
}

/// A public repository is hidden too if its owner is.
pub(super) fn is_private(repository: &Value) -> bool {
    repository["private"] == true || repository["owner"]["visibility"] != "public"
}

pub(super) fn read_pull_request(pull: &Value) -> PullRequest {
    let title = text(&pull["title"]);
    PullRequest {
        number: pull["number"].as_u64().unwrap_or_default(),
        url: text(&pull["html_url"]),
        state: match pull["state"].as_str() {
            Some("open") => PullRequestState::Open,
            _ if pull["merged"] == true => PullRequestState::Merged,
            _ => PullRequestState::Closed,
        },
        draft: pull["draft"] == true || !split_draft_prefix(&title, &DRAFT_PREFIXES).0.is_empty(),
        title,
        body: text(&pull["body"]),
        author: text(&pull["user"]["login"]),
        labels: texts(&pull["labels"], "name"),
        base: text(&pull["base"]["ref"]),
        branch: text(&pull["head"]["label"]),
        commit: text(&pull["head"]["sha"]),
        fork: own_branch(pull).is_none(),
        private: is_private(&pull["base"]["repo"]),
        created_at: time(&pull["created_at"]),
    }
}

fn read_comment(kind: &'static str, json: &Value) -> Comment {
    let line = |field: &str| json[field].as_u64().filter(|line| *line > 0);
    Comment {
        kind,
        id: json["id"].as_u64().unwrap_or_default(),
        author: text(&json["user"]["login"]),
        body: text(&json["body"]),
        time: time(&json["submitted_at"]).or(time(&json["created_at"])),
        path: non_empty(&json["path"]),
        line: line("position").or(line("original_position")),
        is_settled: json["state"] == "APPROVED"
            || json["dismissed"] == true
            || json["resolver"].is_object(),
    }
}

fn can_push(permission: &Value) -> bool {
    matches!(permission.as_str(), Some("write" | "admin" | "owner"))
}

impl GiteaRepository {
    /// The jobs of Actions for a commit.
    async fn jobs(&self, commit: &str) -> Result<Vec<Value>> {
        let mut jobs = Vec::new();
        let runs = self.client.get(&format!("/actions/runs?head_sha={commit}")).await?;
        for run in items(&runs["workflow_runs"]) {
            if run["head_sha"] == commit {
                let route = format!("/actions/runs/{}/jobs", run["id"]);
                jobs.extend(self.client.list(&route, "/jobs").await?);
            }
        }
        Ok(jobs)
    }

    /// The reviews that have been submitted.
    async fn reviews(&self, number: u64) -> Result<Vec<Value>> {
        let mut reviews = self.client.list(&format!("/pulls/{number}/reviews"), "").await?;
        reviews
            .retain(|review| review["state"] != "PENDING" && review["state"] != "REQUEST_REVIEW");
        Ok(reviews)
    }

    /// A review's comments on lines. They appear when the review is submitted.
    async fn line_comments(&self, number: u64, review: &Value) -> Result<Vec<Comment>> {
        if review["comments_count"] == 0 {
            return Ok(Vec::new());
        }
        let route = format!("/pulls/{number}/reviews/{}/comments", review["id"]);
        let submitted = submitted_at(review);
        let comment =
            |json: &Value| Comment { time: submitted, ..read_comment("review comment", json) };
        Ok(items(&self.client.get(&route).await?).iter().map(comment).collect())
    }

    /// Only an administrator may ask for another account's permission. Anyone may list the possible
    /// assignees: those who can write, and the members of teams that can read pull requests.
    async fn can_write_by_lists(&self, login: &str) -> Result<bool> {
        let assignees = texts(&self.client.get("/assignees").await?, "login");
        if !assignees.iter().any(|name| name.eq_ignore_ascii_case(login)) {
            return Ok(false);
        } else if self.client.status("/teams").await? == StatusCode::METHOD_NOT_ALLOWED {
            // The repository is a user's, so it has no teams.
            return Ok(true);
        }
        let teams = self.client.get("/teams").await?;
        let writes = |team: &&Value| {
            can_push(&team["permission"]) || can_push(&team["units_map"]["repo.code"])
        };
        let writers: Vec<_> = items(&teams).iter().filter(writes).collect();
        if writers.len() == items(&teams).len() {
            return Ok(true);
        }
        for team in writers {
            let route = format!("/teams/{}/members/{login}", team["id"]);
            if self.client.host().status(&route).await?.is_success() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Finds which labels an event added or removed. Returns false if there are none.
    async fn find_changed_labels(&self, event: &mut Event, number: u64) -> Result<bool> {
        let since = query_time(event.time - SignedDuration::from_mins(1));
        let timeline =
            self.client.list(&format!("/issues/{number}/timeline?since={since}"), "").await?;
        Ok(events::set_changed_labels(event, &timeline))
    }

    /// Adds the comments on lines of the sender's latest review. Returns false for a review comment
    /// if there are none.
    async fn add_line_comments(&self, event: &mut Event, number: u64) -> Result<bool> {
        let mut reviews = self.reviews(number).await?;
        let latest = event.time + SignedDuration::from_secs(2);
        reviews.retain(|review| {
            review["user"]["login"] == *event.sender && submitted_at(review) <= Some(latest)
        });
        let comments = match reviews.iter().max_by_key(|review| submitted_at(review)) {
            Some(review) => self.line_comments(number, review).await?,
            None => Vec::new(),
        };
        let parts = comments.iter().map(|comment| {
            format!("{}: {}", comment.path.as_deref().unwrap_or_default(), comment.body)
        });
        let all: Vec<_> = [event.body.clone()].into_iter().chain(parts).collect();
        event.body = text(&all.join("\n\n").trim().into());
        event.path = comments.first().and_then(|comment| comment.path.clone());
        Ok(event.kind == GitHubEvent::Review || !comments.is_empty())
    }
}

/// `submitted_at` is when a review was begun, which can be long before it is submitted.
fn submitted_at(review: &Value) -> Option<Timestamp> {
    time(&review["submitted_at"])
        .max(time(&review["updated_at"]).filter(|_| review["dismissed"] != true))
}

#[async_trait]
impl RepositoryApi for GiteaRepository {
    fn forge(&self) -> Forge {
        Forge::Gitea
    }

    async fn require_access(&self) -> Result<()> {
        self.client.get("").await.map(drop)
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest> {
        Ok(read_pull_request(&self.client.get(&format!("/pulls/{number}")).await?))
    }

    /// The API cannot search by branch.
    async fn open_pull_request(&self, branch: &str) -> Result<Option<PullRequest>> {
        let is_wanted = |pull: &Value| own_branch(pull) == Some(branch);
        let route = "/pulls?state=open&sort=recentupdate";
        let open = self.client.list_until(route, "", |pulls| pulls.iter().any(is_wanted)).await?;
        Ok(open.iter().find(|pull| is_wanted(pull)).map(read_pull_request))
    }

    /// Every check is a commit status. One from Actions links to its job's page.
    async fn checks(&self, pull: &PullRequest) -> Result<Checks> {
        let route = format!("/commits/{}/status", pull.commit);
        let statuses = self.client.list(&route, "/statuses").await?;
        let has_failed_job = statuses.iter().any(|status| {
            status["status"] == "failure" && text(&status["target_url"]).contains("/actions/runs/")
        });
        let jobs = if has_failed_job { self.jobs(&pull.commit).await } else { Ok(Vec::new()) };
        // Forgejo, and Gitea before 1.25, have no routes for jobs.
        let jobs =
            self.client.unless(Fault::Forbidden, self.client.unless(Fault::NotFound, jobs))?;
        let note = if jobs.is_none() { HIDDEN_JOBS } else { "" };
        let jobs = jobs.flatten().unwrap_or_default();
        let page = url::Url::parse(&pull.url).ok();
        let check = |status: &Value| {
            let target = non_empty(&status["target_url"]);
            let url = target.and_then(|target| page.as_ref()?.join(&target).ok());
            let url = url.map(String::from).unwrap_or_default();
            let job = jobs.iter().find(|job| job["html_url"] == *url);
            Check {
                key: format!("status {} {}", pull.commit, status["id"]),
                name: text(&status["context"]),
                status: match text(&status["status"]) {
                    status if status == "warning" => "neutral".into(),
                    status => status,
                },
                summary: text(&status["description"])
                    + if url.contains("/actions/runs/") { note } else { "" },
                job: job.and_then(|job| job["id"].as_u64()),
                url,
            }
        };
        Ok(Checks { found: statuses.iter().map(check).collect(), ..Checks::default() })
    }

    async fn job_log(&self, job: u64) -> Result<Bytes> {
        self.client.download(&format!("/actions/jobs/{job}/logs")).await
    }

    async fn comments(&self, number: u64, since: Timestamp) -> Result<Vec<Comment>> {
        let mut found = Vec::new();
        for review in self.reviews(number).await? {
            let time = submitted_at(&review);
            if time.is_some_and(|time| time.as_second() >= since.as_second()) {
                found.push(Comment { time, ..read_comment("review", &review) });
                found.extend(self.line_comments(number, &review).await?);
            }
        }
        // This list has no pages.
        let route = format!("/issues/{number}/comments?since={}", query_time(since));
        let comments = self.client.get(&route).await?;
        found.extend(items(&comments).iter().map(|json| read_comment("comment", json)));
        Ok(found)
    }

    async fn comment(&self, number: u64, text: &str) -> Result<()> {
        self.client.post(&format!("/issues/{number}/comments"), json!({"body": text})).await
    }

    async fn can_write(&self, login: &str) -> Result<bool> {
        if !is_login(login) {
            return Ok(false);
        }
        let found = self.client.get(&format!("/collaborators/{login}/permission")).await;
        match self.client.unless(Fault::Forbidden, self.client.unless(Fault::NotFound, found))? {
            Some(found) => Ok(found.is_some_and(|found| can_push(&found["permission"]))),
            None => self.can_write_by_lists(login).await,
        }
    }

    async fn feed(&self, page: usize) -> Result<FeedPage> {
        self.client.feed("/activities/feeds", "created", page).await
    }

    async fn feed_event(&self, entry: &FeedEntry) -> Result<Option<Event>> {
        Ok(events::parse_entry(&self.repository, entry))
    }

    async fn complete(&self, event: &mut Event) -> Result<bool> {
        if let Some(tag) = event.tag.clone().filter(|_| event.url.is_empty()) {
            let tag =
                percent_encoding::utf8_percent_encode(&tag, percent_encoding::NON_ALPHANUMERIC);
            let route = format!("/releases/tags/{tag}");
            events::set_release(event, &self.client.get(&route).await?);
        }
        let Some(number) = event.number else { return Ok(true) };
        if event.incomplete_pull_request().is_some() {
            event.set_pull_request(self.pull_request(number).await?);
        } else if !event.is_pull_request && event.title.is_empty() {
            events::set_issue(event, &self.client.get(&format!("/issues/{number}")).await?);
        }
        match event.kind {
            GitHubEvent::Review | GitHubEvent::ReviewComment => {
                self.add_line_comments(event, number).await
            }
            _ if event.action.ends_with("labeled") => self.find_changed_labels(event, number).await,
            _ => Ok(true),
        }
    }

    async fn commit_message(&self, commit: &str) -> Result<String> {
        let route = format!("/git/commits/{commit}?stat=false&files=false&verification=false");
        Ok(text(&self.client.get(&route).await?["commit"]["message"]))
    }
}
