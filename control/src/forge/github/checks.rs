//! A commit's checks, read from whichever routes the user's token may use.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::forge::client::{Client, Fault};
use crate::forge::model::{non_empty, text};
use crate::forge::{Check, Checks};
use crate::infra::error::Result;

const ACTIONS_APP: &str = "github-actions";

/// A fine-grained token cannot read a private repository's check runs, so this falls back to the
/// jobs of GitHub Actions, which have the same ids and fields.
pub(super) async fn read(client: &Client, commit: &str) -> Result<Checks> {
    let runs = client.list(&format!("/commits/{commit}/check-runs"), "/check_runs").await;
    let runs = match client.unless(Fault::Forbidden, runs)? {
        None => client.unless(Fault::Forbidden, jobs(client, commit).await)?,
        runs => runs,
    };
    let statuses = client.list(&format!("/commits/{commit}/status"), "/statuses").await;
    let statuses = client.unless(Fault::Forbidden, statuses)?;
    let missing =
        [runs.is_none().then_some("Actions"), statuses.is_none().then_some("Commit statuses")];
    let runs = runs.iter().flatten().map(read_run);
    Ok(Checks {
        found: runs.chain(statuses.iter().flatten().map(read_status)).collect(),
        missing_permissions: missing.into_iter().flatten().collect(),
    })
}

fn read_run(run: &Value) -> Check {
    let output = ["title", "summary", "text"].map(|part| text(&run["output"][part])).join("\n");
    Check {
        key: format!("check {}", run["id"]),
        name: text(&run["name"]),
        status: non_empty(&run["conclusion"]).unwrap_or(text(&run["status"])),
        url: text(&run["html_url"]),
        summary: output.trim().into(),
        job: run["id"].as_u64().filter(|_| run["app"]["slug"] == ACTIONS_APP),
    }
}

fn read_status(status: &Value) -> Check {
    Check {
        key: format!("status {}", status["id"]),
        name: text(&status["context"]),
        status: text(&status["state"]),
        url: text(&status["target_url"]),
        summary: text(&status["description"]),
        job: None,
    }
}

async fn jobs(client: &Client, commit: &str) -> Result<Vec<Value>> {
    let mut jobs = Vec::new();
    let runs = client.list(&format!("/actions/runs?head_sha={commit}"), "/workflow_runs").await?;
    for run in latest_runs(runs) {
        let mut run_jobs =
            client.list(&format!("/actions/runs/{}/jobs", run["id"]), "/jobs").await?;
        for job in run_jobs.iter_mut().filter_map(Value::as_object_mut) {
            job.insert("app".into(), json!({"slug": ACTIONS_APP}));
        }
        // A run whose workflow file is invalid fails with no job, and has no log.
        jobs.extend(if run_jobs.is_empty() { vec![run] } else { run_jobs });
    }
    Ok(jobs)
}

/// Keeps only the last run of each workflow for each event, since a workflow can run twice for one
/// commit.
fn latest_runs(mut runs: Vec<Value>) -> Vec<Value> {
    runs.sort_by_key(|run| std::cmp::Reverse(run["id"].as_u64()));
    let mut seen = HashSet::new();
    runs.retain(|run| seen.insert((run["workflow_id"].as_u64(), run["event"].to_string())));
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_run_of_a_workflow_replaces_an_earlier_one() {
        let runs = [(1, 7, "push"), (2, 7, "pull_request"), (3, 7, "push"), (4, 8, "push")];
        let runs = runs.map(
            |(id, workflow, event)| json!({"id": id, "workflow_id": workflow, "event": event}),
        );
        assert_eq!(
            latest_runs(runs.into()).iter().map(|run| run["id"].clone()).collect::<Vec<_>>(),
            [4, 3, 2]
        );
    }
}
