//! What happens in a repository: its events, checks, comments and collaborators. Lists have pages
//! and ETags.

use std::collections::HashMap;

use bytes::Bytes;
use http::Response;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::json_response;
use crate::bed::web::{RecordedRequest, respond};

#[derive(Default)]
pub(crate) struct Activity {
    /// By their route below the repository.
    lists: HashMap<String, Vec<Value>>,
    /// While this is set every request is refused, with this many seconds to wait.
    pub(crate) limit: Option<u64>,
    pub(crate) unchanged: usize,
    /// The ends of the routes that the token may not read. For every fine-grained token,
    /// `check-runs` is one.
    pub(crate) forbidden: Vec<&'static str>,
}

impl Activity {
    pub(crate) fn list(&mut self, route: &str) -> &mut Vec<Value> {
        self.lists.entry(route.into()).or_default()
    }

    /// Gives the item an id and a time.
    pub(crate) fn add(&mut self, route: &str, mut item: Value) {
        item["id"] = json!(1 + self.lists.values().map(Vec::len).sum::<usize>());
        (item["created_at"], item["submitted_at"]) =
            (json!(Timestamp::now()), json!(Timestamp::now()));
        self.list(route).push(item);
    }

    pub(super) fn serve(
        &mut self,
        request: &RecordedRequest,
        segments: &[&str],
    ) -> Option<Response<Bytes>> {
        let (route, query) =
            (segments.join("/"), request.path.split_once('?').unwrap_or_default().1);
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let number =
            |name: &str, default| query.get(name).map_or(default, |text| text.parse().unwrap());
        let mut items = self.list(&route).clone();
        if route == "events" {
            items.reverse();
            items.iter_mut().for_each(|event| event["id"] = event["id"].to_string().into());
        }
        let page =
            items.chunks(number("per_page", 30)).nth(number("page", 1) - 1).unwrap_or_default();
        let body = match segments {
            [.., last] if self.forbidden.contains(last) => {
                return Some(json_response(
                    403,
                    json!({"message": "Resource not accessible by personal access token"}),
                ));
            }
            ["actions", "runs"] if query.contains_key("head_sha") => json!({"workflow_runs": page}),
            ["actions", "runs", _, "jobs"] if !items.is_empty() => json!({"jobs": page}),
            ["collaborators", bot, "permission"] if bot.ends_with("%5Bbot%5D") => {
                json!({"permission": "none"})
            }
            ["issues", _, "comments"] if request.method == "POST" => {
                self.add(
                    &route,
                    json!({"body": request.json()["body"], "user": {"login": "octo"}}),
                );
                return Some(json_response(201, json!({})));
            }
            ["actions", "jobs", _, "logs"] => {
                return Some(respond(302, &[("location", "https://mirror.test/job.log")], ""));
            }
            ["collaborators", "octo" | "Codertocat", "permission"] => {
                json!({"permission": "write"})
            }
            ["collaborators", "reader", "permission"] => json!({"permission": "read"}),
            ["collaborators", ..] => {
                return Some(json_response(404, json!({"message": "Not Found"})));
            }
            ["git", "commits", _] => json!({"message": "Ship it [deploy]"}),
            ["commits", _, "check-runs"] => json!({"check_runs": page}),
            ["commits", _, "status"] => json!({"statuses": page}),
            ["events"] | ["issues" | "pulls", _, "comments" | "reviews"] => json!(page),
            _ => return None,
        };
        let etag = format!("\"{}\"", berth_protocol::Digest::of(body.to_string()));
        let headers = [("etag", etag.as_str()), ("x-poll-interval", "1")];
        Some(if let Some(seconds) = self.limit {
            respond(403, &[("retry-after", &seconds.to_string())], "")
        } else if request.header("if-none-match") == Some(&etag) {
            self.unchanged += 1;
            respond(304, &headers, "")
        } else {
            respond(200, &headers, body.to_string())
        })
    }
}
