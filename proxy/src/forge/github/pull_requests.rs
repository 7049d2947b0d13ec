//! Finding, opening and changing a pull request.

use berth_protocol::Repository;
use http::Method;
use serde_json::{Value, json};

use super::{GitHub, api};
use crate::forge::pull_request::{Call, Changes, NewRequest, OpenRequest, PullRequests, encode};

fn pulls_url(repository: &Repository) -> String {
    api(repository).url(&format!("/repos/{}/pulls", repository.name()))
}

impl PullRequests for GitHub {
    fn search_url(&self, repository: &Repository, branch: &str, page: usize) -> Option<String> {
        let owner = repository.name().split('/').next().unwrap_or_default();
        let head = encode(&format!("{owner}:{branch}"));
        (page == 1).then(|| format!("{}?state=open&head={head}", pulls_url(repository)))
    }

    fn read(&self, json: &Value) -> Option<OpenRequest> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (head, base) = (&json["head"], &json["base"]);
        Some(OpenRequest {
            number: json["number"].as_u64()?,
            url: json["html_url"].as_str()?.to_owned(),
            title: text(&json["title"]),
            body: text(&json["body"]),
            base: text(&base["ref"]),
            own_branch: (head["repo"]["id"] == base["repo"]["id"]).then(|| text(&head["ref"])),
        })
    }

    fn open(&self, repository: &Repository, new: &NewRequest) -> Call {
        let NewRequest { title, body, branch, base, draft } = new;
        let json =
            json!({"title": title, "head": branch, "base": base, "body": body, "draft": draft});
        (Method::POST, pulls_url(repository), json)
    }

    fn change(&self, repository: &Repository, number: u64, changes: Changes) -> Call {
        let url = format!("{}/{number}", pulls_url(repository));
        (Method::PATCH, url, changes.into_json(["title", "body", "base"]))
    }

    fn failure_reason(&self, _status: u16, response: &Value, base: &str) -> Option<String> {
        let error = &response["errors"][0];
        match error["message"].as_str() {
            None if error["field"] == "base" => {
                Some(format!("there is no branch {base}. Name another with --base"))
            }
            message => message.or(response["message"].as_str()).map(str::to_owned),
        }
    }
}
