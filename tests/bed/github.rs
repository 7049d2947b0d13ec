//! A mock of GitHub's API, at api.github.com and as GitHub Enterprise at git.test.
//!
//! The personal token opens everything, so only the proxy stands between a session and another
//! repository.

mod activity;
mod app;
mod graph;

use std::path::Path;

use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use super::GIT_TOKEN;
use super::web::{RecordedRequest, respond};

#[derive(Default)]
pub(crate) struct GitHub {
    pub(crate) app: app::App,
    pub(crate) graph: graph::Graph,
    pub(crate) activity: activity::Activity,
    /// Those of the REST API, numbered from 1.
    pub(crate) pulls: Vec<Value>,
}

fn json_response(status: u16, body: Value) -> Response<Bytes> {
    respond(status, &[("content-type", "application/json")], body.to_string())
}

impl GitHub {
    /// Whether a token has access to a repository, whose name is `owner/name`.
    pub(super) fn has_access(&self, token: &str, repository: &str, to_write: bool) -> bool {
        token == GIT_TOKEN || self.app.has_access(token, repository, to_write)
    }

    fn serve_pulls(
        &mut self,
        request: &RecordedRequest,
        repository: &str,
        number: Option<&str>,
    ) -> Response<Bytes> {
        let mut pull = request.json();
        let is_open_here = |pull: &Value| {
            pull["state"] == "open"
                && pull["html_url"]
                    .as_str()
                    .is_some_and(|url| url.contains(&format!("/{repository}/")))
        };
        match (request.method.as_str(), number) {
            ("POST", None)
                if self
                    .pulls
                    .iter()
                    .any(|open| open["head"]["ref"] == pull["head"] && is_open_here(open)) =>
            {
                json_response(
                    422,
                    json!({"errors": [{"message": "A pull request already exists"}]}),
                )
            }
            ("PATCH", Some(number)) => {
                let stored = &mut self.pulls[number.parse::<usize>().unwrap() - 1];
                for (field, value) in pull.as_object().unwrap() {
                    *(if field == "base" {
                        &mut stored[field]["ref"]
                    } else {
                        &mut stored[field]
                    }) = value.clone();
                }
                json_response(200, stored.clone())
            }
            ("POST", None) => {
                for side in ["head", "base"] {
                    pull[side] = json!({"ref": pull[side], "sha": "abc", "repo": {"id": 1}});
                }
                pull["html_url"] =
                    json!(format!("https://github.com/{repository}/pull/{}", self.pulls.len() + 1));
                (pull["state"], pull["number"]) = (json!("open"), json!(self.pulls.len() + 1));
                self.pulls.push(pull.clone());
                json_response(201, pull)
            }
            (_, None) => {
                let is_asked = |pull: &&Value| {
                    request
                        .path
                        .ends_with(&pull["head"]["ref"].as_str().unwrap().replace('/', "%2F"))
                };
                json_response(
                    200,
                    self.pulls
                        .iter()
                        .filter(is_asked)
                        .filter(|pull| is_open_here(pull))
                        .cloned()
                        .collect(),
                )
            }
            (_, Some(number)) => match self.pulls.get(number.parse::<usize>().unwrap() - 1) {
                Some(pull) => json_response(200, pull.clone()),
                None => json_response(404, json!({"message": "Not Found"})),
            },
        }
    }

    /// `None` if the request is not for one of its routes.
    pub(super) fn serve(
        &mut self,
        scratch: &Path,
        request: &RecordedRequest,
    ) -> Option<Response<Bytes>> {
        let path = request.path.split('?').next()?;
        let route = match request.host.as_str() {
            "api.github.com" => path,
            "git.test" if path.starts_with("/api/") => {
                path.strip_prefix("/api/v3").unwrap_or(&path["/api".len()..])
            }
            "github.com" | "git.test" => return self.app.serve_site(request, path),
            _ => return None,
        };
        let token = request
            .header("authorization")
            .and_then(|value| value.split(' ').nth(1))
            .unwrap_or_default();
        let segments: Vec<_> = route.split('/').skip(1).collect();
        if let Some(response) = self.app.serve_api(scratch, request, token, &segments) {
            return Some(response);
        }
        if segments == ["user", "repos"] && token == GIT_TOKEN {
            let folders = std::fs::read_dir(scratch.join("git/github.com/acme"));
            let describe = |folder: std::fs::DirEntry| {
                let name = folder.file_name().into_string().unwrap();
                json!({
                    "full_name": format!("acme/{name}"), "private": name.starts_with("private"),
                    "default_branch": "main", "pushed_at": "2026-01-01T00:00:00Z",
                })
            };
            let found = folders.into_iter().flatten().flatten().map(describe);
            return Some(json_response(200, found.collect()));
        }
        if let ["repos", owner, name, ref rest @ ..] = segments[..]
            && self.has_access(token, &format!("{owner}/{name}"), request.method != "GET")
            && let Some(response) = self.activity.serve(request, rest)
        {
            return Some(response);
        }
        let root = format!("https://{}{}", request.host, &path[..path.len() - route.len()]);
        let run = |repository: &str| {
            json!({"id": 7, "workflow_id": 1, "status": "completed", "conclusion": "failure", "run_attempt": 1,
                "jobs_url": format!("{root}/repos/{repository}/actions/runs/7/jobs")})
        };
        Some(match segments[..] {
            ["meta"] => json_response(200, json!({"installed_version": "3.19.0"})),
            ["graphql"] => {
                let visible = self
                    .graph
                    .repositories()
                    .filter(|name| self.has_access(token, name, false))
                    .collect();
                json_response(200, self.graph.execute(&request.json(), visible))
            }
            ["repos", owner, name, "pulls", ref rest @ ..] if rest.len() < 2 => {
                match format!("{owner}/{name}") {
                    repository if !self.has_access(token, &repository, request.method != "GET") => {
                        json_response(404, json!({"message": "Not Found"}))
                    }
                    repository => self.serve_pulls(request, &repository, rest.first().copied()),
                }
            }
            ["repos", owner, name, "actions", ref rest @ ..] => {
                match (format!("{owner}/{name}"), rest) {
                    (repository, _) if !self.has_access(token, &repository, false) => {
                        json_response(404, json!({"message": "Not Found"}))
                    }
                    (repository, ["runs", "7"]) => json_response(200, run(&repository)),
                    (_, ["workflows", "1"]) => json_response(200, json!({"id": 1, "name": "CI"})),
                    (_, ["runs", "7", "jobs"]) if !request.path.contains("page=2") => {
                        let next = format!(
                            "<{root}/repositories/42/actions/runs/7/jobs?page=2>; rel=\"next\""
                        );
                        respond(
                            200,
                            &[("link", &next)],
                            json!({"total_count": 1, "jobs": []}).to_string(),
                        )
                    }
                    (_, ["runs", "7", "jobs"]) => {
                        let step = json!({"name": "Test", "number": 1, "status": "completed", "conclusion": "failure"});
                        let job = json!({"id": 8, "name": "build", "status": "completed", "conclusion": "failure", "steps": [step]});
                        json_response(200, json!({"total_count": 1, "jobs": [job]}))
                    }
                    (_, ["runs", "7", "logs"]) => {
                        respond(302, &[("location", "https://mirror.test/logs.zip")], "")
                    }
                    _ => return None,
                }
            }
            _ => return None,
        })
    }
}
