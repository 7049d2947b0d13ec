//! GitLab's REST API. A project is named by its whole path, with `%2F` for each slash, or by its
//! number.

pub(crate) mod projects;
mod pull_requests;

use berth_protocol::Repository;
use berth_protocol::gitlab::{API_ROOT, without_quick_actions};
use http::header::ACCEPT_ENCODING;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::routes::Routes;
use super::write::{Fields, Write};
use super::{ApiRequest, ForgeRules, own_destination, signature};
use crate::credential::is_read;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::git::{Attached, ResponseKind};
use crate::permit::Permit;

/// The header in which `glab` sends its token.
pub(super) const TOKEN_HEADER: &str = "private-token";

const NEW_REQUEST: &str = "title description source_branch target_branch target_project_id labels \
    assignee_id assignee_ids reviewer_ids milestone_id remove_source_branch squash \
    allow_collaboration";
const REQUEST: &str = "title description target_branch state_event labels add_labels \
    remove_labels assignee_id assignee_ids reviewer_ids milestone_id remove_source_branch squash \
    allow_collaboration discussion_locked";
const NEW_ISSUE: &str = "title description labels assignee_id assignee_ids milestone_id due_date \
    weight issue_type confidential";
/// Without `confidential`, which could make an issue public.
const ISSUE: &str = "title description state_event labels add_labels remove_labels assignee_id \
    assignee_ids milestone_id due_date weight issue_type discussion_locked";
const LABEL: &str = "name new_name color description priority";

const ROUTES: Routes = Routes {
    rule: "gitlab api",
    // A pipeline's variables are left out, like the project's.
    reads: &[
        "",
        "/approval_rules",
        "/approvals",
        "/events",
        "/issues/**",
        "/jobs/**",
        "/labels/**",
        "/languages",
        "/members/**",
        "/merge_requests/**",
        "/milestones/**",
        "/packages/**",
        "/pipelines",
        "/pipelines/latest",
        "/pipelines/#",
        "/pipelines/#/bridges",
        "/pipelines/#/jobs",
        "/pipelines/#/test_report",
        "/pipelines/#/test_report_summary",
        "/releases/**",
        "/repository/**",
        "/search",
        "/templates/**",
        "/users",
        "/wikis/**",
    ],
    // Draft notes are left out, because publishing them can approve.
    writes: &[
        ("POST", "/merge_requests", NEW_REQUEST),
        ("PUT", "/merge_requests/#", REQUEST),
        ("POST", "/merge_requests/#/notes", "body internal"),
        ("PUT DELETE", "/merge_requests/#/notes/#", "body"),
        ("POST", "/merge_requests/#/discussions", "body commit_id position"),
        ("PUT", "/merge_requests/#/discussions/*", "resolved"),
        ("POST", "/merge_requests/#/discussions/*/notes", "body"),
        ("PUT DELETE", "/merge_requests/#/discussions/*/notes/#", "body resolved"),
        ("POST", "/issues", NEW_ISSUE),
        ("PUT", "/issues/#", ISSUE),
        ("POST", "/issues/#/notes", "body internal"),
        ("PUT DELETE", "/issues/#/notes/#", "body"),
        ("POST", "/issues/#/discussions", "body"),
        ("POST", "/issues/#/discussions/*/notes", "body"),
        ("POST", "/labels", LABEL),
        ("PUT DELETE", "/labels", LABEL),
        ("PUT DELETE", "/labels/*", LABEL),
        ("POST", "/repository/commits/*/comments", "note path line line_type"),
    ],
    denied_parameters: &["sudo", "private_token", "access_token", "from_project_id"],
    adjust,
};

pub(super) struct GitLab;

impl ForgeRules for GitLab {
    /// A path without a slash could be read as another project's number.
    fn api_destination(&self, repository: &Repository) -> Option<Destination> {
        repository.name().contains('/').then(|| own_destination(repository))
    }

    fn check(&self, request: &ApiRequest) -> Option<Result<Permit, Denial>> {
        let (path, query) = (request.head.uri.path(), request.head.uri.query().unwrap_or_default());
        if path == "/api/graphql" && !is_read(request.head) {
            return Some(Err(Denial::request(
                ROUTES.rule,
                "GitLab's GraphQL API is not enabled for sessions. Use REST: glab api \
                 projects/:fullpath/...",
            )));
        }
        let route = path.strip_prefix(API_ROOT)?;
        // glab asks who its user is, and for the number of an assignee.
        let names_user = query.split(['&', ';']).any(|pair| pair.starts_with("username="))
            && query.split(['&', ';']).all(|pair| {
                matches!(pair.split_once('='), Some(("username" | "page" | "per_page", value))
                    if value.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'))
            });
        if is_read(request.head)
            && (matches!(route, "/user" | "/version" | "/metadata")
                || (route == "/users" && names_user))
        {
            return Some(ROUTES.read(request, request.repositories.first()?));
        }
        let (project, route) = split_project(path)?;
        let attached = request.repositories.iter().find(|attached| is_named(attached, project))?;
        Some(ROUTES.check(request, attached, route).map(|mut permit| {
            if route.is_empty() {
                permit.response = Some(ResponseKind::GitLabProject);
                permit.remove.extend([ACCEPT_ENCODING, http::header::RANGE]);
            }
            permit
        }))
    }
}

/// Splits a path into the segment that names a project, and what follows that.
fn split_project(path: &str) -> Option<(&str, &str)> {
    let rest = path.strip_prefix(API_ROOT)?.strip_prefix("/projects/")?;
    Some(rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

fn is_named(attached: &Attached, segment: &str) -> bool {
    let name = percent_decode_str(segment).decode_utf8_lossy();
    name.eq_ignore_ascii_case(attached.repository.name())
        || attached.id.get().is_some_and(|id| id.to_string() == segment)
}

fn adjust(write: &Write, fields: &mut Fields) -> Result<(), String> {
    // With this field, a fork's merge request is opened in another project.
    if let Some(target) = fields.remove("target_project_id").filter(|id| !id.is_null())
        && write.id.is_none_or(|id| target != id && target.as_str() != Some(&id.to_string()))
    {
        return Err(format!(
            "a session may open a merge request only in {} itself. Leave out target_project_id",
            write.repository.name()
        ));
    }
    for name in ["body", "description", "note"] {
        match fields.get_mut(name) {
            Some(Value::String(text)) => {
                *text = without_quick_actions(text);
                if let Some(line) = &write.signature {
                    signature::append(text, line);
                }
            }
            None | Some(Value::Null) => {}
            Some(_) => return Err(format!("the field {name} must be a string")),
        }
    }
    Ok(())
}
