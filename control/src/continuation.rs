//! Sessions that go on with an existing branch or pull request.
//!
//! The git host is asked through a proxy with the session's own policy, so this reaches nothing that the session could not.

use std::sync::Arc;

use berth_protocol::github::Api;
use berth_protocol::session::NewSession;
use berth_protocol::{Repository, error_chain};
use berth_proxy::{Limits, Phase, Proxy};
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use crate::error::{ControlError, Result};
use crate::store::SessionRecord;
use crate::{Control, plan};

impl Control {
    /// Puts the session on the branch that the request names, if it names one.
    pub(crate) async fn continue_work(
        self: &Arc<Self>,
        session: &mut SessionRecord,
        request: &NewSession,
    ) -> Result<()> {
        let Some(first) =
            request.repositories.first().filter(|_| request.branch.is_some() || request.from_pr.is_some())
        else {
            return Ok(());
        };
        let policy = watch::Sender::new(Some(Arc::new(self.session_policy(session).await?)));
        let (audit, _decisions) = mpsc::channel(256);
        let proxy =
            Proxy::new(self.config.upstream.clone(), Phase::Setup, Limits::default(), policy.subscribe(), audit)
                .map_err(|error| ControlError::internal("start a proxy", &error))?;

        let mut branch = request.branch.clone().unwrap_or_default();
        if let Some(number) = request.from_pr {
            let url = Api::of(first.host(), first.port()).url(&format!("/repos/{}/pulls/{number}", first.name()));
            let pull: Value = serde_json::from_slice(&read(&proxy, first, &url).await?).unwrap_or_default();
            if pull["state"] != "open" {
                return Err(ControlError::invalid(format!("the pull request {number} of {first} is not open")));
            } else if pull["head"]["repo"]["id"] != pull["base"]["repo"]["id"] {
                let advice = format!("To work from it on a new branch: --ref refs/pull/{number}/head");
                return Err(ControlError::invalid(format!(
                    "the pull request {number} comes from a fork, where a session cannot push. {advice}"
                )));
            }
            branch = pull["head"]["ref"].as_str().unwrap_or_default().to_owned();
            session.plan.pull_request = Some(pull["html_url"].as_str().unwrap_or(&url).to_owned());
        }
        let branch = branch.strip_prefix("refs/heads/").unwrap_or(&branch);
        if !plan::is_ref(branch) || branch == "HEAD" {
            return Err(ControlError::invalid(format!("{branch:?} is not the name of a branch")));
        }
        // The session may push its branch to any of its repositories.
        for repository in &request.repositories {
            if default_branch(&proxy, repository).await?.eq_ignore_ascii_case(branch) {
                let advice = "Leave it out, and the session gets a branch of its own";
                return Err(ControlError::invalid(format!("{branch} is the default branch of {repository}. {advice}")));
            }
        }
        (session.plan.git_ref, session.plan.branch) = (Some(format!("refs/heads/{branch}")), branch.to_owned());
        Ok(())
    }
}

async fn default_branch(proxy: &Proxy, repository: &Repository) -> Result<String> {
    let refs = read(proxy, repository, &format!("{repository}/info/refs?service=git-upload-pack")).await?;
    let refs = String::from_utf8_lossy(&refs);
    let name = refs.split([' ', '\0', '\n']).find_map(|capability| capability.strip_prefix("symref=HEAD:refs/heads/"));
    name.map(str::to_owned)
        .ok_or_else(|| ControlError::invalid(format!("{repository} does not say which branch is its default")))
}

async fn read(proxy: &Proxy, repository: &Repository, url: &str) -> Result<Vec<u8>> {
    let cause = match proxy.call(url, None).await {
        Ok((200, body)) => return Ok(body),
        Ok((status @ 300..400, _)) => format!("it answered {status}. Write the URL as the host does, with any .git"),
        Ok((502, said)) => String::from_utf8_lossy(&said).chars().take(300).collect(),
        Ok((status, _)) => {
            format!("it answered {status}. If it is private, store a token: berth git connect {}", repository.host())
        }
        Err(error) => error_chain(&error),
    };
    Err(ControlError::invalid(format!("cannot read {url}: {}", cause.trim())))
}
