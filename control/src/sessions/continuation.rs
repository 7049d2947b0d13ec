//! Starts a session on an existing branch or pull request.

use std::sync::Arc;

use berth_protocol::github::Api;
use berth_protocol::session::NewSession;
use berth_protocol::{AtField, ErrorCode};
use serde_json::Value;

use super::plan;
use super::queries::sessions::SessionRecord;
use crate::Control;
use crate::infra::error::{ControlError, Result};

impl Control {
    /// Puts the session on the branch that the request names, if it names one.
    pub(super) async fn continue_work(
        self: &Arc<Self>,
        session: &mut SessionRecord,
        request: &NewSession,
    ) -> Result<()> {
        let Some(first) = request
            .repositories
            .first()
            .filter(|_| request.branch.is_some() || request.from_pr.is_some())
        else {
            return Ok(());
        };
        let remotes = self.remotes(session).await?;
        let mut branch = request.branch.clone().unwrap_or_default();
        if let Some(number) = request.from_pr {
            let url = Api::of(first.host(), first.port())
                .url(&format!("/repos/{}/pulls/{number}", first.name()));
            let body = remotes.read_pull_request(first, number, &url).await.at("from_pr")?;
            let pull: Value = serde_json::from_slice(&body).unwrap_or_default();
            if pull["state"] != "open" {
                return Err(ControlError::new(
                    ErrorCode::BranchNotAllowed,
                    format!("the pull request {number} of {first} is not open"),
                )
                .at("from_pr"));
            } else if pull["head"]["repo"]["id"] != pull["base"]["repo"]["id"] {
                let advice =
                    format!("To work from it on a new branch: --ref refs/pull/{number}/head");
                return Err(ControlError::new(
                    ErrorCode::BranchNotAllowed,
                    format!(
                        "the pull request {number} comes from a fork, where a session cannot \
                         push. {advice}"
                    ),
                )
                .at("from_pr"));
            }
            branch = pull["head"]["ref"].as_str().unwrap_or_default().to_owned();
            session.plan.pull_request = Some(pull["html_url"].as_str().unwrap_or(&url).to_owned());
        }
        let field = if request.from_pr.is_some() { "from_pr" } else { "branch" };
        let branch = branch.strip_prefix("refs/heads/").unwrap_or(&branch);
        if !plan::is_ref(branch) || branch == "HEAD" {
            return Err(
                ControlError::invalid(format!("{branch:?} is not the name of a branch")).at(field)
            );
        }
        // The session may push its branch to any of its repositories.
        for repository in &request.repositories {
            if remotes
                .head(repository)
                .await
                .at("repositories")?
                .branch
                .eq_ignore_ascii_case(branch)
            {
                let advice = "Leave out the branch, and the session gets a new one";
                return Err(ControlError::new(
                    ErrorCode::BranchNotAllowed,
                    format!("{branch} is the default branch of {repository}. {advice}"),
                )
                .at(field));
            }
        }
        session.plan.git_ref = Some(format!("refs/heads/{branch}"));
        session.plan.branch = branch.to_owned();
        Ok(())
    }
}
