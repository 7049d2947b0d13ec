//! The REST API of Gitea, which Forgejo shares.

use berth_protocol::Repository;
use berth_protocol::gitea::{API_ROOT, DRAFT_PREFIXES, own_branch, repository_url};
use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::pull_request::{Call, Changes, NewRequest, OpenRequest, PullRequests};
use super::routes::Routes;
use super::write::{Fields, Write};
use super::{
    ApiRequest, ForgeRules, below_repository, is_owner_and_name, own_destination, signature,
};
use crate::credential::is_read;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::permit::Permit;

/// The API cannot search pull requests by branch, so the most recently updated are read. A page
/// must fit in what [`crate::Proxy::call`] returns.
const SEARCH_PAGE_SIZE: usize = 15;
const MAX_SEARCH_PAGES: usize = 40;

const NEW_REQUEST: &str =
    "title body head base assignee assignees reviewers team_reviewers milestone labels due_date";
const REQUEST: &str = "title body base state assignee assignees milestone labels due_date \
    unset_due_date allow_maintainer_edit";
const NEW_ISSUE: &str = "title body ref assignee assignees milestone labels due_date closed";
const ISSUE: &str = "title body ref state assignee assignees milestone due_date unset_due_date";
const LABEL: &str = "name color description exclusive is_archived";

const ROUTES: Routes = Routes {
    rule: "gitea api",
    // Below `/actions` are also variables, and the token that registers a runner.
    reads: &[
        "",
        "/actions/artifacts/**",
        "/actions/jobs/**",
        "/actions/runs/**",
        "/actions/tasks",
        "/actions/workflows/**",
        "/activities/feeds",
        "/archive/**",
        "/assignees",
        "/branches/**",
        "/commits/**",
        "/compare/**",
        "/contents/**",
        "/git/**",
        "/issue_templates",
        "/issues/**",
        "/labels/**",
        "/languages",
        "/media/**",
        "/milestones/**",
        "/pulls/**",
        "/raw/**",
        "/releases/**",
        "/reviewers",
        "/statuses/*",
        "/tags/**",
        "/topics",
        "/wiki/**",
    ],
    // Deleting a review or a request for one is left out, because either can unblock a merge.
    writes: &[
        ("POST", "/pulls", NEW_REQUEST),
        ("PATCH", "/pulls/#", REQUEST),
        ("POST", "/pulls/#/requested_reviewers", "reviewers team_reviewers"),
        ("POST", "/pulls/#/reviews", "event body comments commit_id"),
        ("POST", "/pulls/#/reviews/#", "event body"),
        ("POST", "/issues", NEW_ISSUE),
        ("PATCH", "/issues/#", ISSUE),
        ("POST", "/issues/#/comments", "body"),
        ("PATCH DELETE", "/issues/comments/#", "body"),
        ("POST PUT DELETE", "/issues/#/labels", "labels"),
        ("DELETE", "/issues/#/labels/#", ""),
        ("POST", "/labels", LABEL),
        ("PATCH DELETE", "/labels/#", LABEL),
    ],
    denied_parameters: &["sudo", "token", "access_token"],
    adjust,
};

pub(super) struct Gitea;

impl ForgeRules for Gitea {
    fn api_destination(&self, repository: &Repository) -> Option<Destination> {
        is_owner_and_name(repository).then(|| own_destination(repository))
    }

    fn check(&self, request: &ApiRequest) -> Option<Result<Permit, Denial>> {
        let route = request.head.uri.path().strip_prefix(API_ROOT)?;
        if is_read(request.head) && matches!(route, "/user" | "/version" | "/settings/api") {
            return Some(ROUTES.read(request, request.repositories.first()?));
        }
        let (attached, route) = request.repositories.iter().find_map(|attached| {
            Some((attached, below_repository(route, &attached.repository)?))
        })?;
        if route.starts_with("/compare/") && percent_decode_str(route).any(|byte| byte == b':') {
            let why = "a session may not compare with another repository";
            return Some(Err(Denial::request(ROUTES.rule, why)));
        }
        Some(ROUTES.check(request, attached, route))
    }
}

fn adjust(write: &Write, fields: &mut Fields) -> Result<(), String> {
    // A review with no event stays pending, and the request that submits it is checked too.
    if let Some(event) = fields.get("event").filter(|event| !event.is_null())
        && !matches!(event.as_str(), Some("" | "PENDING" | "COMMENT" | "REQUEST_CHANGES"))
    {
        return Err(
            "a session may not approve a pull request. A review's event must be COMMENT or \
                    REQUEST_CHANGES"
                .into(),
        );
    }
    // A pull request from a private fork would show that fork's code.
    let name = write.repository.name();
    if let Some((source, _)) = fields.get("head").and_then(|head| head.as_str()?.split_once(':'))
        && !name.split('/').next().is_some_and(|owner| owner.eq_ignore_ascii_case(source))
    {
        return Err(format!("a session may open a pull request only from a branch of {name}"));
    }
    if let Some(line) = &write.signature {
        signature::append_to_bodies(fields, line);
    }
    Ok(())
}

impl PullRequests for Gitea {
    fn draft_prefixes(&self) -> &'static [&'static str] {
        &DRAFT_PREFIXES
    }

    fn search_url(&self, repository: &Repository, _branch: &str, page: usize) -> Option<String> {
        let query = format!("state=open&sort=recentupdate&limit={SEARCH_PAGE_SIZE}&page={page}");
        (page <= MAX_SEARCH_PAGES).then(|| format!("{}/pulls?{query}", repository_url(repository)))
    }

    fn read(&self, json: &Value) -> Option<OpenRequest> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Some(OpenRequest {
            number: json["number"].as_u64()?,
            url: json["html_url"].as_str()?.to_owned(),
            title: text(&json["title"]),
            body: text(&json["body"]),
            base: text(&json["base"]["ref"]),
            own_branch: own_branch(json).map(str::to_owned),
        })
    }

    fn open(&self, repository: &Repository, new: &NewRequest) -> Call {
        let json =
            json!({"title": new.title, "body": new.body, "head": new.branch, "base": new.base});
        (Method::POST, format!("{}/pulls", repository_url(repository)), json)
    }

    fn change(&self, repository: &Repository, number: u64, changes: Changes) -> Call {
        let url = format!("{}/pulls/{number}", repository_url(repository));
        (Method::PATCH, url, changes.into_json(["title", "body", "base"]))
    }

    fn failure_reason(&self, status: u16, response: &Value, base: &str) -> Option<String> {
        match status {
            404 => Some(format!(
                "there is no branch {base}, or the repository takes no pull requests. Name \
                 another branch with --base"
            )),
            _ => response["message"].as_str().map(str::to_owned),
        }
    }
}
