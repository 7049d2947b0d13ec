//! Finding, opening and changing a merge request.

use berth_protocol::Repository;
use berth_protocol::gitlab::{project_url, without_quick_actions};
use http::Method;
use serde_json::{Value, json};

use super::GitLab;
use crate::forge::pull_request::{Call, Changes, NewRequest, OpenRequest, PullRequests, encode};

impl PullRequests for GitLab {
    fn draft_prefixes(&self) -> &'static [&'static str] {
        &["Draft:", "[Draft]", "(Draft)"]
    }

    fn as_stored(&self, text: &str) -> String {
        without_quick_actions(text)
    }

    fn search_url(&self, repository: &Repository, branch: &str, page: usize) -> Option<String> {
        let (project, branch) = (project_url(repository), encode(branch));
        (page == 1).then(|| format!("{project}/merge_requests?state=opened&source_branch={branch}"))
    }

    fn read(&self, json: &Value) -> Option<OpenRequest> {
        let text = |name: &str| json[name].as_str().unwrap_or_default().to_owned();
        Some(OpenRequest {
            number: json["iid"].as_u64()?,
            url: json["web_url"].as_str()?.to_owned(),
            title: text("title"),
            body: text("description"),
            base: text("target_branch"),
            own_branch: (json["source_project_id"] == json["target_project_id"])
                .then(|| text("source_branch")),
        })
    }

    fn open(&self, repository: &Repository, new: &NewRequest) -> Call {
        let json = json!({
            "title": new.title,
            "description": new.body,
            "source_branch": new.branch,
            "target_branch": new.base,
        });
        (Method::POST, format!("{}/merge_requests", project_url(repository)), json)
    }

    fn change(&self, repository: &Repository, number: u64, changes: Changes) -> Call {
        let url = format!("{}/merge_requests/{number}", project_url(repository));
        (Method::PUT, url, changes.into_json(["title", "description", "target_branch"]))
    }

    fn failure_reason(&self, _status: u16, response: &Value, _base: &str) -> Option<String> {
        let found = [&response["message"], &response["error_description"], &response["error"]];
        let message = found.into_iter().find(|message| !message.is_null())?;
        let text = message.as_str().or(message[0].as_str());
        Some(text.map_or_else(|| message.to_string(), str::to_owned))
    }
}
