//! One repository's REST API, as one user. Reads are conditional, and a rate limit is waited out.

use berth_protocol::ErrorCode;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use berth_protocol::github::{Api, Bots, moved_message};
use berth_protocol::{Digest, ErrorKind, Repository, Secret, UserId};
use berth_proxy::CallError;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Control;
use crate::infra::error::{ControlError, Result};

const MAX_REMEMBERED_BYTES: usize = 64 << 20;
const PAGE: usize = 100;
const MAX_PAGES: usize = 10;

/// GitHub asks for this between polls unless it says otherwise, and after a rate limit with no end.
pub(crate) const POLL_PERIOD: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub(crate) struct Memory(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    /// The ETag and the body of each answer, by token and address.
    answers: HashMap<Digest, (HeaderValue, Bytes)>,
    bytes: usize,
    /// Until when a user is limited, by user and site.
    limited: HashMap<String, Timestamp>,
}

pub(crate) struct Reader {
    control: Arc<Control>,
    repository: Repository,
    token: Option<Secret>,
    account: String,
}

impl Control {
    pub(crate) async fn reader(
        self: &Arc<Self>,
        user: &UserId,
        repository: &Repository,
    ) -> Result<Reader> {
        let token = self.token_for(user, &self.store.logins(user).await?, repository).await;
        Ok(Reader {
            control: self.clone(),
            repository: repository.clone(),
            token,
            account: format!("{user} {}", repository.host()),
        })
    }
}

fn number(headers: &HeaderMap, name: &str) -> Option<i64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// When a refusal that is a rate limit ends.
fn limited_until(response: &Response<Bytes>, now: Timestamp) -> Option<Timestamp> {
    let (status, headers) = (response.status(), response.headers());
    let reset = number(headers, "x-ratelimit-reset")
        .filter(|_| number(headers, "x-ratelimit-remaining") == Some(0));
    let seconds =
        number(headers, "retry-after").or(reset.map(|reset| reset.saturating_sub(now.as_second())));
    let is_limit = status == 429
        || (status == 403
            && (seconds.is_some()
                || String::from_utf8_lossy(response.body()).contains("rate limit")));
    is_limit.then(|| {
        now + seconds
            .map_or(POLL_PERIOD, |seconds| SignedDuration::from_secs(seconds.clamp(1, 3600)))
    })
}

/// For a failure that may pass.
fn for_now(message: String) -> ControlError {
    ControlError::limited(message, Timestamp::now())
}

impl Reader {
    fn memory(&self) -> MutexGuard<'_, Remembered> {
        self.control.memory.0.lock().expect("no panic holds this lock")
    }

    async fn send(&self, request: axum::http::Result<Request<Bytes>>) -> Result<Response<Bytes>> {
        let request = request
            .map_err(|error| ControlError::invalid(format!("cannot ask GitHub that: {error}")))?;
        self.control.caller.send(request).await.map_err(|error| match error {
            CallError::Refused(why) => ControlError::new(ErrorCode::Forbidden, why),
            CallError::Failed(why) => for_now(why),
        })
    }

    fn authorise(&self, request: Builder) -> Builder {
        self.token.iter().fold(request, |request, token| {
            request.header("authorization", format!("Bearer {}", token.expose()))
        })
    }

    /// The repository's new address, if the response is a redirect to that.
    async fn moved_to(&self, response: &Response<Bytes>) -> Result<Option<String>> {
        let api = Api::of(self.repository.host(), self.repository.port());
        let location =
            response.headers().get("location").filter(|_| response.status().is_redirection());
        let Some((url, _)) =
            location.and_then(|location| api.split_numbered(location.to_str().ok()?))
        else {
            return Ok(None);
        };
        let found = self.send(self.authorise(Request::get(url)).body(Bytes::new())).await?;
        let found: Value = serde_json::from_slice(found.body()).unwrap_or_default();
        let is_renamed = found["full_name"]
            .as_str()
            .is_some_and(|name| !name.eq_ignore_ascii_case(self.repository.name()));
        Ok(found["html_url"].as_str().filter(|_| is_renamed).map(str::to_owned))
    }

    /// `route` follows the repository's name. A 304 and a 302 are no errors.
    async fn call(
        &self,
        route: &str,
        etag: Option<HeaderValue>,
        json: Option<Value>,
    ) -> Result<Response<Bytes>> {
        let (repository, now) = (&self.repository, Timestamp::now());
        let limited = |until| {
            ControlError::limited(format!("GitHub's rate limit lasts until {until:.0}"), until)
        };
        if let Some(until) = self.memory().limited.get(&self.account).filter(|until| **until > now)
        {
            return Err(limited(*until));
        }
        let url = Api::of(repository.host(), repository.port())
            .url(&format!("/repos/{}{route}", repository.name()));
        let request = if json.is_some() {
            Request::post(url).header("content-type", "application/json")
        } else {
            Request::get(url)
        };
        let request = self.authorise(request);
        let request =
            etag.into_iter().fold(request, |request, etag| request.header("if-none-match", etag));
        let body = json.map(|json| json.to_string()).unwrap_or_default();
        let response = self
            .send(request.header("accept", "application/vnd.github+json").body(body.into()))
            .await?;
        if let Some(until) = limited_until(&response, now) {
            self.memory().limited.insert(self.account.clone(), until);
            return Err(limited(until));
        }
        let status = response.status();
        if let Some(url) = self.moved_to(&response).await? {
            return Err(ControlError::not_found(moved_message(repository, &url)));
        }
        let said = format!(
            "GitHub answered {status} for {}{}",
            repository.name(),
            route.split('?').next().unwrap_or_default()
        );
        let advice = format!(
            "{said}. Check its name, and your token: berth git connect {}",
            repository.host()
        );
        match status.as_u16() {
            200..300 | 302 | 304 => Ok(response),
            500.. => Err(for_now(said)),
            404 => Err(ControlError::not_found(advice)),
            _ => Err(ControlError::new(ErrorCode::Forbidden, advice)),
        }
    }

    /// Also returns how long GitHub wants before the next poll.
    pub(crate) async fn poll(&self, route: &str) -> Result<(Value, SignedDuration)> {
        let key = Digest::of(json!([self.token, self.repository, route]).to_string());
        let earlier = self.memory().answers.get(&key).cloned();
        let (head, mut body) = self
            .call(route, earlier.as_ref().map(|(etag, _)| etag.clone()), None)
            .await?
            .into_parts();
        if let Some((_, earlier)) = earlier.filter(|_| head.status == StatusCode::NOT_MODIFIED) {
            body = earlier;
        } else if let Some(etag) = head.headers.get("etag") {
            let mut memory = self.memory();
            memory.bytes += body.len() + 256;
            if memory.bytes > MAX_REMEMBERED_BYTES {
                (memory.answers, memory.bytes) = Default::default();
            }
            memory.answers.insert(key, (etag.clone(), body.clone()));
        }
        let period = number(&head.headers, "x-poll-interval")
            .map(|seconds| SignedDuration::from_secs(seconds.clamp(1, 3600)));
        let json = serde_json::from_slice(&body)
            .map_err(|_| for_now("the answer is not GitHub's".into()))?;
        Ok((json, period.unwrap_or(POLL_PERIOD)))
    }

    pub(crate) async fn get(&self, route: &str) -> Result<Value> {
        self.poll(route).await.map(|(json, _)| json)
    }

    /// The items at `pointer` in each page. Pages are counted, because an unchanged page does not
    /// say that another follows it.
    pub(crate) async fn list(&self, route: &str, pointer: &str) -> Result<Vec<Value>> {
        let (mut items, joiner) = (Vec::new(), if route.contains('?') { '&' } else { '?' });
        for page in 1..=MAX_PAGES {
            let answer = self.get(&format!("{route}{joiner}per_page={PAGE}&page={page}")).await?;
            items.extend(
                answer.pointer(pointer).and_then(Value::as_array).cloned().unwrap_or_default(),
            );
            if items.len() < page * PAGE {
                break;
            }
        }
        Ok(items)
    }

    pub(crate) async fn comment(&self, number: u64, text: String) -> Result<()> {
        self.call(&format!("/issues/{number}/comments"), None, Some(json!({"body": text})))
            .await
            .map(drop)
    }

    /// The open pull request of a branch of the repository itself.
    pub(crate) async fn open_pull_request(&self, branch: &str) -> Result<Option<Value>> {
        let head =
            format!("{}:{branch}", self.repository.name().split('/').next().unwrap_or_default());
        let query = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("head", &head)
            .finish();
        Ok(self.get(&format!("/pulls?state=open&{query}")).await?.get(0).cloned())
    }

    /// An event's `author_association` does not say this: a member or a collaborator may only be
    /// able to read. GitHub reports no access for a bot, whatever it can do.
    pub(crate) async fn can_write(&self, login: &str) -> Result<bool> {
        if login.is_empty()
            || Bots::is_bot(login)
            || !login.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Ok(false);
        }
        match self.get(&format!("/collaborators/{login}/permission")).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            answer => Ok(matches!(answer?["permission"].as_str(), Some("admin" | "write"))),
        }
    }

    /// The address of a log is signed, and is sent no token.
    pub(crate) async fn job_log(&self, job: u64) -> Result<Bytes> {
        let mut response = self.call(&format!("/actions/jobs/{job}/logs"), None, None).await?;
        if let Some(url) = response.headers().get("location").and_then(|url| url.to_str().ok()) {
            response = self.send(Request::get(url).body(Bytes::new())).await?;
        }
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            status => Err(ControlError::not_found(format!("the log's server answered {status}"))),
        }
    }
}
