//! A commit's checks, read from whichever routes the user's token may use.

use std::collections::HashSet;

use berth_protocol::ErrorCode;
use serde_json::{Value, json};

use super::repository::RepositoryClient;
use crate::infra::error::Result;

pub(crate) const ACTIONS_APP: &str = "github-actions";

/// A commit's check runs and statuses, as GitHub's JSON.
#[derive(Default)]
pub(crate) struct Checks {
    /// Check runs, or in their place the jobs of GitHub Actions, which have the same ids and
    /// fields.
    pub(crate) runs: Vec<Value>,
    pub(crate) statuses: Vec<Value>,
    /// The permissions that the token lacks, so that some checks are missing.
    pub(crate) missing_permissions: Vec<&'static str>,
}

fn unless_forbidden(items: Result<Vec<Value>>) -> Result<Option<Vec<Value>>> {
    match items {
        Err(error) if error.code == ErrorCode::GitHubForbidden => Ok(None),
        items => items.map(Some),
    }
}

impl RepositoryClient {
    /// Reads a commit's checks. A fine-grained token cannot read a private repository's check runs,
    /// so this falls back to the jobs of GitHub Actions.
    pub(crate) async fn checks(&self, commit: &str) -> Result<Checks> {
        let runs = match unless_forbidden(
            self.list(&format!("/commits/{commit}/check-runs"), "/check_runs").await,
        )? {
            None => unless_forbidden(self.jobs(commit).await)?,
            runs => runs,
        };
        let statuses =
            unless_forbidden(self.list(&format!("/commits/{commit}/status"), "/statuses").await)?;
        let missing =
            [runs.is_none().then_some("Actions"), statuses.is_none().then_some("Commit statuses")];
        Ok(Checks {
            runs: runs.unwrap_or_default(),
            statuses: statuses.unwrap_or_default(),
            missing_permissions: missing.into_iter().flatten().collect(),
        })
    }

    async fn jobs(&self, commit: &str) -> Result<Vec<Value>> {
        let mut jobs = Vec::new();
        for run in latest_runs(
            self.list(&format!("/actions/runs?head_sha={commit}"), "/workflow_runs").await?,
        ) {
            let mut run_jobs =
                self.list(&format!("/actions/runs/{}/jobs", run["id"]), "/jobs").await?;
            for job in run_jobs.iter_mut().filter_map(Value::as_object_mut) {
                job.insert("app".into(), json!({"slug": ACTIONS_APP}));
            }
            // A run whose workflow file is invalid fails with no job, and has no log.
            jobs.extend(if run_jobs.is_empty() { vec![run] } else { run_jobs });
        }
        Ok(jobs)
    }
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
