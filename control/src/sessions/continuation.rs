//! Starts a session on an existing branch or pull request.

use std::sync::Arc;

use berth_protocol::session::NewSession;
use berth_protocol::{AtField, ErrorCode, ErrorKind, Repository, UserId};

use super::plan;
use super::queries::sessions::SessionRecord;
use crate::Control;
use crate::forge::{PullRequest, PullRequestState};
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
        let heads = remotes.heads(&request.repositories).await.at("repositories")?;
        let mut branch = request.branch.clone().unwrap_or_default();
        if let Some(number) = request.from_pr {
            let pull = self.pull_request_to_continue(&session.owner, first, number).await;
            let pull = pull.at("from_pr")?;
            branch = pull.branch;
            session.plan.pull_request = Some(pull.url);
        }
        let field = if request.from_pr.is_some() { "from_pr" } else { "branch" };
        let branch = branch.strip_prefix("refs/heads/").unwrap_or(&branch);
        if !plan::is_ref(branch) || branch == "HEAD" {
            return Err(
                ControlError::invalid(format!("{branch:?} is not the name of a branch")).at(field)
            );
        }
        // The session may push its branch to any of its repositories.
        for (repository, head) in request.repositories.iter().zip(heads) {
            if head.branch.eq_ignore_ascii_case(branch) {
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

    /// Fails unless a session could push to the pull request.
    async fn pull_request_to_continue(
        self: &Arc<Self>,
        user: &UserId,
        repository: &Repository,
        number: u64,
    ) -> Result<PullRequest> {
        self.require_forge(user, repository, "starting from a pull request").await?;
        let api = self.repository_api(user, repository).await?;
        let pull = api.pull_request(number).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => ControlError::new(
                ErrorCode::PullRequestUnreadable,
                format!(
                    "cannot read the pull request {number} of {repository}: the host answered \
                     404. Check the number"
                ),
            ),
            _ => ControlError::new(ErrorCode::RepositoryUnreadable, error.to_string()),
        })?;
        let why = if pull.state != PullRequestState::Open {
            format!("the pull request {number} of {repository} is not open")
        } else if pull.fork {
            format!(
                "the pull request {number} comes from a fork, where a session cannot push. To \
                 work from it on a new branch: --ref {}",
                api.forge().pull_request_ref(number)
            )
        } else {
            return Ok(pull);
        };
        Err(ControlError::new(ErrorCode::BranchNotAllowed, why))
    }
}
