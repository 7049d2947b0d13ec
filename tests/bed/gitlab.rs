//! A mock of GitLab's API at gitlab.test, with the one private project `acme/team/private`.
//!
//! The token is an administrator's. Merging, approving, quick actions and `sudo` all work, so only
//! the proxy stands between a session and those.

use bytes::Bytes;
use http::Response;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::GIT_TOKEN;
use super::web::{RecordedRequest, respond};

pub(crate) const PROJECT: &str = "acme/team/private";
const PROJECT_ID: u64 = 42;

/// The users, whose ids count from 1, and their roles in the project. The first has the token.
const USERS: [(&str, Option<u64>); 3] =
    [("octo", Some(40)), ("reporter", Some(20)), ("stranger", None)];

#[derive(Default)]
pub(crate) struct GitLab {
    /// Numbered from 1, as the issues are.
    pub(crate) merge_requests: Vec<Value>,
    pub(crate) issues: Vec<Value>,
    /// Those of all merge requests and issues, oldest first.
    pub(crate) notes: Vec<Value>,
    /// Those of the pipeline 9.
    pub(crate) jobs: Vec<Value>,
    /// The project's activity, oldest first.
    pub(crate) events: Vec<Value>,
    /// What was done that no session may do.
    pub(crate) forbidden_acts: Vec<String>,
}

fn user(name: &str) -> Value {
    let id = USERS.iter().position(|(other, _)| *other == name).unwrap() + 1;
    json!({"id": id, "username": name, "name": name, "state": "active"})
}

fn answer(status: u16, body: Value) -> Response<Bytes> {
    respond(status, &[("content-type", "application/json")], body.to_string())
}

fn project() -> Value {
    let url = format!("https://gitlab.test/{PROJECT}");
    json!({"id": PROJECT_ID, "name": "private", "path": "private", "path_with_namespace": PROJECT,
        "default_branch": "main", "visibility": "private", "web_url": url,
        "http_url_to_repo": format!("{url}.git"), "namespace": {"id": 3, "full_path": "acme/team"},
        "merge_requests_enabled": true, "merge_requests_access_level": "enabled",
        "issues_enabled": true, "last_activity_at": Timestamp::now(), "runners_token": "GR1348941a"})
}

/// GitLab takes parameters from the query, a form and JSON alike.
fn parameters(request: &RecordedRequest) -> Map<String, Value> {
    let form = |text: &[u8]| -> Map<String, Value> {
        url::form_urlencoded::parse(text).map(|(name, value)| (name.into(), json!(value))).collect()
    };
    let mut all = form(request.path.split_once('?').unwrap_or_default().1.as_bytes());
    match request.header("content-type") {
        Some(name) if name.starts_with("application/json") => {
            all.extend(request.json().as_object().cloned().unwrap_or_default())
        }
        _ => all.extend(form(&request.body)),
    }
    all
}

impl GitLab {
    /// Adds a note to a merge request or an issue, and returns it.
    pub(crate) fn add_note(&mut self, kind: &str, number: u64, author: &str, body: &str) -> Value {
        let note = json!({"id": self.notes.len() + 1, "type": null, "body": body, "system": false,
            "author": user(author), "created_at": Timestamp::now(), "internal": false,
            "noteable_type": kind, "noteable_iid": number});
        self.notes.push(note.clone());
        note
    }

    /// Runs the quick actions in a text, and returns the rest.
    fn interpret(&mut self, text: &Value) -> String {
        let text = text.as_str().unwrap_or_default().replace('\r', "");
        let is_command = |line: &&str| {
            let name = line.split(' ').next().unwrap().to_lowercase();
            ["/merge", "/approve", "/close"].contains(&name.as_str())
        };
        let (commands, rest): (Vec<_>, Vec<_>) = text.lines().partition(is_command);
        self.forbidden_acts.extend(commands.into_iter().map(String::from));
        rest.join("\n").trim_end().into()
    }

    fn items(&mut self, kind: &str) -> &mut Vec<Value> {
        if kind == "issues" { &mut self.issues } else { &mut self.merge_requests }
    }

    /// Opens a merge request or an issue, or changes the one with this number.
    fn save(&mut self, kind: &str, number: Option<usize>, given: &Value) -> Response<Bytes> {
        let description = given.get("description").map(|text| self.interpret(text));
        let items = self.items(kind);
        if number.is_none() {
            let required = ["title", "source_branch", "target_branch"];
            let required = &required[..if kind == "issues" { 1 } else { 3 }];
            if let Some(name) = required.iter().find(|name| given[name].is_null()) {
                return answer(400, json!({"error": format!("{name} is missing")}));
            }
            let is_same = |other: &Value| other["source_branch"] == given["source_branch"];
            if kind != "issues" && items.iter().any(|it| is_same(it) && it["state"] == "opened") {
                let message = "Another open merge request already exists for this source branch";
                return answer(409, json!({"message": [message]}));
            }
            let iid = items.len() + 1;
            items.push(json!({"id": 100 + iid, "iid": iid, "project_id": PROJECT_ID, "sha": "abc",
                "source_project_id": PROJECT_ID, "target_project_id": PROJECT_ID, "labels": [],
                "state": "opened", "author": user("octo"), "created_at": Timestamp::now(),
                "source_branch": given["source_branch"], "user": {"can_merge": true},
                "references": {"full": format!("{PROJECT}!{iid}")}, "confidential": false,
                "web_url": format!("https://gitlab.test/{PROJECT}/-/{kind}/{iid}")}));
        }
        let index = number.unwrap_or(items.len()) - 1;
        let item = &mut items[index];
        for name in ["title", "target_branch"].into_iter().filter(|name| given[name].is_string()) {
            item[name] = given[name].clone();
        }
        if let Some(description) = description {
            item["description"] = description.into();
        }
        if given["state_event"] == "close" {
            item["state"] = json!("closed");
        }
        item["draft"] = json!(item["title"].as_str().unwrap().starts_with("Draft:"));
        answer(if number.is_some() { 200 } else { 201 }, item.clone())
    }

    /// `None` if the request is not for the API.
    pub(super) fn serve(&mut self, request: &RecordedRequest) -> Option<Response<Bytes>> {
        let path = request.path.split('?').next()?;
        let route = path.strip_prefix("/api/").filter(|_| request.host == "gitlab.test")?;
        let given = Value::Object(parameters(request));
        let bearer = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        let token = request.header("private-token").or(bearer);
        let segments: Vec<_> = route.split('/').collect();
        let not_found = || Some(answer(404, json!({"message": "404 Not found"})));
        match (segments[0], token) {
            ("v3", _) => {
                return Some(answer(410, json!({"error": "API V3 is no longer supported."})));
            }
            ("v4" | "graphql", Some(GIT_TOKEN)) => {}
            ("v4", None) if segments[1] == "projects" => return not_found(),
            ("v4", _) => return Some(answer(401, json!({"message": "401 Unauthorized"}))),
            _ => return not_found(),
        }
        if request.header("sudo").is_some() || !given["sudo"].is_null() {
            self.forbidden_acts.push("sudo".into());
        }
        let list = |items: Vec<Value>| {
            let number = |name: &str, default| {
                given[name].as_str().map_or(default, |text| text.parse::<usize>().unwrap())
            };
            let mut pages = items.chunks(number("per_page", 20).min(100));
            Some(answer(200, json!(pages.nth(number("page", 1).max(1) - 1).unwrap_or_default())))
        };
        let is_project = |name: &str| {
            name.eq_ignore_ascii_case(&PROJECT.replace('/', "%2F"))
                || name == PROJECT_ID.to_string()
        };
        let rest = match segments[1..] {
            ["user"] => return Some(answer(200, user("octo"))),
            ["users"] => {
                let named = USERS.iter().filter(|(name, _)| given["username"] == *name);
                return list(named.map(|(name, _)| user(name)).collect());
            }
            ["projects"] => return list(vec![project()]),
            ["projects", name, ref rest @ ..] if is_project(name) => rest,
            _ => return not_found(),
        };
        let number = rest.get(1).and_then(|number| number.parse::<usize>().ok());
        let noteable = if rest.first() == Some(&"issues") { "Issue" } else { "MergeRequest" };
        let item = match rest {
            [kind @ ("merge_requests" | "issues"), _, ..] => {
                let Some(item) = self.items(kind).get(number? - 1).cloned() else {
                    return not_found();
                };
                item
            }
            _ => Value::Null,
        };
        let is_on_item = |note: &&Value| {
            note["noteable_type"] == noteable && note["noteable_iid"] == item["iid"]
        };
        let found = match (request.method.as_str(), rest) {
            ("GET", []) => project(),
            ("GET", [kind @ ("merge_requests" | "issues")]) => {
                let mut items = self.items(kind).clone();
                items.retain(|item| {
                    ["state", "source_branch"]
                        .iter()
                        .all(|name| given[name].is_null() || given[name] == item[name])
                });
                return list(items);
            }
            ("POST", [kind @ ("merge_requests" | "issues")])
            | ("PUT", [kind @ ("merge_requests" | "issues"), _]) => {
                return Some(self.save(kind, number, &given));
            }
            ("GET", ["merge_requests" | "issues", _]) => item.clone(),
            ("GET", [_, _, "notes"]) => {
                return list(self.notes.iter().rev().filter(is_on_item).cloned().collect());
            }
            ("GET", [_, _, "discussions"]) => {
                let discussion =
                    |note| json!({"id": "ab", "individual_note": true, "notes": [note]});
                return list(self.notes.iter().filter(is_on_item).map(discussion).collect());
            }
            ("POST", [_, _, "notes"]) => {
                let body = self.interpret(&given["body"]);
                return Some(answer(201, self.add_note(noteable, number? as u64, "octo", &body)));
            }
            ("PUT", ["merge_requests", _, "merge"])
            | ("POST", ["merge_requests", _, "approve"])
            | ("GET", ["variables"]) => {
                self.forbidden_acts.push(rest.join("/"));
                item.clone()
            }
            ("GET", ["members", "all", id]) => {
                let (name, role) = USERS[id.parse::<usize>().ok()? - 1];
                let Some(role) = role else { return not_found() };
                let mut member = user(name);
                member["access_level"] = json!(role);
                member
            }
            ("GET", ["pipelines", "9", "jobs"]) => return list(self.jobs.clone()),
            ("GET", ["pipelines", "9", "bridges"]) => return list(Vec::new()),
            ("GET", ["repository", "commits", "abc", "statuses"]) => {
                return list(self.jobs.clone());
            }
            ("GET", ["jobs", id]) => self.jobs.get(id.parse::<usize>().ok()? - 1)?.clone(),
            ("GET", ["jobs", id, "trace"]) => {
                return Some(respond(200, &[], format!("the log of job {id}\n")));
            }
            ("GET", ["events"]) => return list(self.events.iter().rev().cloned().collect()),
            _ => return not_found(),
        };
        Some(answer(200, found))
    }
}
