//! GitLab's REST API for one project.

use async_trait::async_trait;
use axum::body::Bytes;
use berth_protocol::Repository;
use berth_protocol::forge::Forge;
use berth_protocol::gitlab::without_quick_actions;
use berth_protocol::trigger::GitHubEvent;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::events;
use crate::forge::client::{Client, Fault};
use crate::forge::model::{encode, is_login, items, non_empty, text, time};
use crate::forge::{
    Check, Checks, Comment, Event, FeedEntry, FeedPage, PullRequest, PullRequestState,
    RepositoryApi,
};
use crate::infra::error::Result;

/// The lowest role that may push.
const DEVELOPER: u64 = 30;

pub(super) struct Project {
    pub(super) client: Client,
    pub(super) repository: Repository,
}

fn labels(item: &Value) -> Vec<String> {
    items(&item["labels"]).iter().map(text).collect()
}

fn read_merge_request(json: &Value) -> PullRequest {
    PullRequest {
        number: json["iid"].as_u64().unwrap_or_default(),
        url: text(&json["web_url"]),
        state: match json["state"].as_str() {
            // A merge request is locked while it is being merged.
            Some("opened" | "locked") => PullRequestState::Open,
            Some("merged") => PullRequestState::Merged,
            _ => PullRequestState::Closed,
        },
        title: text(&json["title"]),
        body: text(&json["description"]),
        author: text(&json["author"]["username"]),
        labels: labels(json),
        draft: json["draft"] == true,
        base: text(&json["target_branch"]),
        branch: text(&json["source_branch"]),
        commit: text(&json["sha"]),
        fork: !json["source_project_id"].is_u64()
            || json["source_project_id"] != json["target_project_id"],
        private: false,
        created_at: time(&json["created_at"]),
    }
}

/// Reads a job, a job that triggers another pipeline, or another system's commit status.
fn read_check(json: &Value, has_log: bool) -> Check {
    let status = match json["status"].as_str().unwrap_or_default() {
        "failed" | "manual" if json["allow_failure"] == true => "neutral",
        "failed" => "failure",
        "success" => "success",
        "running" | "canceling" => "in_progress",
        "canceled" => "cancelled",
        "skipped" => "skipped",
        "manual" => "action_required",
        _ => "queued",
    };
    let summary = ["description", "failure_reason", "yaml_errors"].map(|part| text(&json[part]));
    Check {
        key: format!("job {}", json["id"]),
        name: non_empty(&json["name"]).unwrap_or("pipeline".into()),
        status: status.into(),
        url: non_empty(&json["web_url"]).unwrap_or(text(&json["target_url"])),
        summary: summary.join("\n").trim().into(),
        job: json["id"].as_u64().filter(|_| has_log),
    }
}

impl Project {
    /// The checks of a pipeline, and of the child pipelines that have failed. GitLab nests those
    /// two deep.
    async fn pipeline_checks(&self, pipeline: &Value) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        let mut pipelines = vec![(pipeline["id"].clone(), 0)];
        while let Some((id, depth)) = pipelines.pop() {
            let jobs = self.client.list(&format!("/pipelines/{id}/jobs"), "").await?;
            checks.extend(jobs.iter().map(|job| read_check(job, true)));
            for bridge in self.client.list(&format!("/pipelines/{id}/bridges"), "").await? {
                let (check, child) = (read_check(&bridge, false), &bridge["downstream_pipeline"]);
                if check.has_failed() && depth < 2 && child["project_id"] == pipeline["project_id"]
                {
                    pipelines.push((child["id"].clone(), depth + 1));
                }
                checks.push(check);
            }
        }
        Ok(checks)
    }
}

#[async_trait]
impl RepositoryApi for Project {
    fn forge(&self) -> Forge {
        Forge::GitLab
    }

    async fn require_access(&self) -> Result<()> {
        self.client.get("").await.map(drop)
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest> {
        let json = self.client.get(&format!("/merge_requests/{number}")).await?;
        let mut pull = read_merge_request(&json);
        if pull.fork {
            let project = self.client.get("").await?;
            pull.private = project["visibility"] != "public"
                || project["repository_access_level"] == "private";
        }
        Ok(pull)
    }

    async fn open_pull_request(&self, branch: &str) -> Result<Option<PullRequest>> {
        let route = format!("/merge_requests?state=opened&source_branch={}", encode(branch));
        let found = self.client.list(&route, "").await?;
        Ok(found.iter().map(read_merge_request).find(|pull| !pull.fork && pull.branch == branch))
    }

    /// A merge request's pipeline may run on a merge of its head, so it is not found by the commit.
    async fn checks(&self, pull: &PullRequest) -> Result<Checks> {
        let request = self.client.get(&format!("/merge_requests/{}", pull.number)).await?;
        let pipeline = &request["head_pipeline"];
        // Just after a push, the pipeline of the branch is still that of the commit before.
        let is_current =
            pipeline["sha"] == *pull.commit || text(&pipeline["ref"]).starts_with("refs/");
        // A fork's pipeline runs in the fork.
        if !is_current || pipeline["project_id"] != request["target_project_id"] {
            return Ok(Checks::default());
        }
        let mut found = self.pipeline_checks(pipeline).await?;
        let route = format!(
            "/repository/commits/{}/statuses?pipeline_id={}",
            text(&pipeline["sha"]),
            pipeline["id"]
        );
        for status in self.client.list(&route, "").await? {
            let check = read_check(&status, false);
            if found.iter().all(|job| job.key != check.key) {
                found.push(check);
            }
        }
        // A pipeline whose configuration is invalid fails with no job.
        if found.is_empty() {
            let key = format!("pipeline {}", pipeline["id"]);
            found.push(Check { key, ..read_check(pipeline, false) });
        }
        Ok(Checks { found, ..Checks::default() })
    }

    async fn job_log(&self, job: u64) -> Result<Bytes> {
        self.client.download(&format!("/jobs/{job}/trace")).await
    }

    /// Internal notes are left out, because the answer to one would be public.
    async fn comments(&self, number: u64, since: Timestamp) -> Result<Vec<Comment>> {
        let route = format!("/merge_requests/{number}/notes?order_by=created_at&sort=desc");
        let is_enough = |notes: &[Value]| {
            notes.last().and_then(|note| time(&note["created_at"])).is_some_and(|at| at < since)
        };
        let notes = self.client.list_until(&route, "", is_enough).await?;
        let comment = |note: &Value| {
            let position = &note["position"];
            Comment {
                kind: if note["type"] == "DiffNote" { "review comment" } else { "comment" },
                id: note["id"].as_u64().unwrap_or_default(),
                author: text(&note["author"]["username"]),
                body: text(&note["body"]),
                time: time(&note["created_at"]),
                path: non_empty(&position["new_path"]),
                line: position["new_line"].as_u64().or(position["old_line"].as_u64()),
                is_settled: note["resolved"] == true,
            }
        };
        Ok(notes.iter().rev().filter(|note| events::is_public_comment(note)).map(comment).collect())
    }

    async fn comment(&self, number: u64, text: &str) -> Result<()> {
        let note = json!({"body": without_quick_actions(text)});
        self.client.post(&format!("/merge_requests/{number}/notes"), note).await
    }

    async fn can_write(&self, login: &str) -> Result<bool> {
        if !is_login(login) {
            return Ok(false);
        }
        let users = self.client.host().get(&format!("/users?username={login}")).await?;
        let is_named = |user: &&Value| text(&user["username"]).eq_ignore_ascii_case(login);
        let Some(id) = items(&users).iter().find(is_named).and_then(|user| user["id"].as_u64())
        else {
            return Ok(false);
        };
        // `all` includes those who are members through a group.
        let member = self.client.get(&format!("/members/all/{id}")).await;
        let member = self.client.unless(Fault::NotFound, member)?.unwrap_or_default();
        Ok(member["access_level"].as_u64() >= Some(DEVELOPER)
            && member["state"] == "active"
            && member["membership_state"] != "awaiting")
    }

    async fn feed(&self, page: usize) -> Result<FeedPage> {
        self.client.feed("/events", "created_at", page).await
    }

    /// The feed also says `opened` for what is opened again.
    async fn feed_event(&self, entry: &FeedEntry) -> Result<Option<Event>> {
        let Some(mut event) = events::parse_entry(&self.repository, entry) else { return Ok(None) };
        if let Some(number) = event.number.filter(|_| event.action == "opened") {
            let kind = if event.is_pull_request { "merge_requests" } else { "issues" };
            let item = self.client.get(&format!("/{kind}/{number}")).await;
            let Some(item) = self.client.unless(Fault::NotFound, item)? else { return Ok(None) };
            let is_first = text(&item["author"]["username"]) == event.sender
                && time(&item["created_at"])
                    .is_none_or(|at| entry.time.duration_since(at) < SignedDuration::from_mins(5));
            if item["confidential"] == true {
                return Ok(None);
            } else if !is_first {
                event.action = "reopened".into();
            }
        }
        Ok(Some(event))
    }

    /// A confidential issue starts nothing, because what a run writes could make it public.
    async fn complete(&self, event: &mut Event) -> Result<bool> {
        if let Some(number) = event.incomplete_pull_request() {
            event.set_pull_request(self.pull_request(number).await?);
        } else if let Some(number) = event.number.filter(|_| !event.is_pull_request) {
            let issue = self.client.get(&format!("/issues/{number}")).await?;
            if event.kind == GitHubEvent::Issues {
                event.author = text(&issue["author"]["username"]);
            }
            let (title, body) = (text(&issue["title"]), text(&issue["description"]));
            event.set_issue(title, body, text(&issue["web_url"]), labels(&issue));
            return Ok(issue["confidential"] != true);
        }
        Ok(true)
    }

    async fn commit_message(&self, commit: &str) -> Result<String> {
        Ok(text(&self.client.get(&format!("/repository/commits/{commit}")).await?["message"]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_must_pass_has_failed() {
        let status = |status: &str, may_fail: bool| {
            read_check(&json!({"id": 1, "status": status, "allow_failure": may_fail}), true)
        };
        assert!(status("failed", false).has_failed());
        for (name, may_fail) in [("failed", true), ("canceled", false), ("manual", false)] {
            assert!(!status(name, may_fail).has_failed(), "{name}");
        }
    }
}
