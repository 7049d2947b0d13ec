//! A commit's checks, by whichever routes the user's token can read.

use std::collections::HashSet;

use berth_protocol::ErrorKind;
use serde_json::{Value, json};

use super::reader::Reader;
use crate::infra::error::Result;

pub(crate) const ACTIONS_APP: &str = "github-actions";

#[derive(Default)]
pub(crate) struct Checks {
    /// Check runs, or in their place the jobs of GitHub Actions, which have the same ids and
    /// fields.
    pub(crate) runs: Vec<Value>,
    pub(crate) statuses: Vec<Value>,
    /// The permissions for want of which some checks are left out.
    pub(crate) missing_permissions: Vec<&'static str>,
}

fn unless_forbidden(items: Result<Vec<Value>>) -> Result<Option<Vec<Value>>> {
    match items {
        Err(error) if error.kind() == ErrorKind::Permission => Ok(None),
        items => items.map(Some),
    }
}

impl Reader {
    /// No fine-grained token can read the check runs of a private repository.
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
            let mut own = self.list(&format!("/actions/runs/{}/jobs", run["id"]), "/jobs").await?;
            own.iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|job| drop(job.insert("app".into(), json!({"slug": ACTIONS_APP}))));
            // A run whose workflow file is invalid fails with no job, and has no log.
            jobs.extend(if own.is_empty() { vec![run] } else { own });
        }
        Ok(jobs)
    }
}

/// A workflow can run twice for one commit and event, and then only its last result holds.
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
