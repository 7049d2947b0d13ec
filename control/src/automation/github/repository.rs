//! GitHub's REST API for one repository, as one user. Reads are cached by ETag, and no request is
//! sent while a rate limit lasts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use berth_protocol::github::{Api, Bots, moved_message};
use berth_protocol::{Digest, ErrorCode, Repository, Secret, UserId};
use berth_proxy::RequestError;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Control;
use crate::infra::error::{ControlError, Result};

const MAX_CACHE_BYTES: usize = 64 << 20;
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 10;

/// The time between polls unless GitHub asks for another, and the wait after a rate limit that
/// gives no end.
pub(crate) const POLL_PERIOD: SignedDuration = SignedDuration::from_mins(1);

/// Cached responses, and the rate limits that are in force.
#[derive(Default)]
pub(crate) struct ResponseCache(Mutex<CacheState>);

#[derive(Default)]
struct CacheState {
    /// The ETag and body of each response, by a digest of the token and URL.
    responses: HashMap<Digest, (HeaderValue, Bytes)>,
    bytes: usize,
    /// When each rate limit ends, by user and host.
    limited: HashMap<String, Timestamp>,
}

/// A client for one repository, with one user's token.
pub(crate) struct RepositoryClient {
    control: Arc<Control>,
    repository: Repository,
    token: Option<Secret>,
    account: String,
}

impl Control {
    /// Returns a client for a repository. It is anonymous if the user has no token for the host.
    pub(crate) async fn github_repository(
        self: &Arc<Self>,
        user: &UserId,
        repository: &Repository,
    ) -> Result<RepositoryClient> {
        let token = self.token_for(user, &self.store.logins(user).await?, repository).await;
        Ok(RepositoryClient {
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

/// If the response is a rate limit, returns when that ends.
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

/// The error for a failure that is worth retrying.
fn unavailable(message: String) -> ControlError {
    ControlError::new(ErrorCode::GitHubUnavailable, message).with_retry_at(Timestamp::now())
}

impl RepositoryClient {
    fn cache(&self) -> MutexGuard<'_, CacheState> {
        self.control.github_cache.0.lock().expect("no panic holds this lock")
    }

    async fn send(&self, request: axum::http::Result<Request<Bytes>>) -> Result<Response<Bytes>> {
        let request = request.map_err(|error| {
            ControlError::invalid(format!("cannot build the request to GitHub: {error}"))
        })?;
        self.control.caller.send(request).await.map_err(|error| match error {
            RequestError::Refused(reason) => ControlError::new(ErrorCode::Forbidden, reason),
            RequestError::Failed(reason) => unavailable(reason),
        })
    }

    fn authorise(&self, request: Builder) -> Builder {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {}", token.expose())),
            None => request,
        }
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

    /// Sends a request to `route`, which follows the repository's name in the URL. It is a POST if
    /// there is `json`. The statuses 302 and 304 are not errors.
    async fn call(
        &self,
        route: &str,
        etag: Option<HeaderValue>,
        json: Option<Value>,
    ) -> Result<Response<Bytes>> {
        let repository = &self.repository;
        let now = Timestamp::now();
        let limited = |until| {
            let message = format!("GitHub's rate limit lasts until {until:.0}");
            ControlError::new(ErrorCode::GitHubRateLimited, message).with_retry_at(until)
        };
        if let Some(until) = self.cache().limited.get(&self.account).filter(|until| **until > now) {
            return Err(limited(*until));
        }
        let url = Api::of(repository.host(), repository.port())
            .url(&format!("/repos/{}{route}", repository.name()));
        let request = if json.is_some() {
            Request::post(url).header("content-type", "application/json")
        } else {
            Request::get(url)
        };
        let mut request = self.authorise(request);
        if let Some(etag) = etag {
            request = request.header("if-none-match", etag);
        }
        let body = json.map(|json| json.to_string()).unwrap_or_default();
        let response = self
            .send(request.header("accept", "application/vnd.github+json").body(body.into()))
            .await?;
        if let Some(until) = limited_until(&response, now) {
            self.cache().limited.insert(self.account.clone(), until);
            return Err(limited(until));
        }
        let status = response.status();
        if let Some(url) = self.moved_to(&response).await? {
            return Err(ControlError::new(
                ErrorCode::GitHubNotFound,
                moved_message(repository, &url),
            ));
        }
        let status_text = format!(
            "GitHub answered {status} for {}{}",
            repository.name(),
            route.split('?').next().unwrap_or_default()
        );
        let advice = format!(
            "{status_text}. Check the repository's name, and your token: berth git connect {}",
            repository.host()
        );
        match status.as_u16() {
            200..300 | 302 | 304 => Ok(response),
            500.. => Err(unavailable(status_text)),
            404 => Err(ControlError::new(ErrorCode::GitHubNotFound, advice)),
            _ => Err(ControlError::new(ErrorCode::GitHubForbidden, advice)),
        }
    }

    /// Reads a route, and also returns how long GitHub asks to wait before the next poll.
    pub(crate) async fn poll(&self, route: &str) -> Result<(Value, SignedDuration)> {
        let key = Digest::of(json!([self.token, self.repository, route]).to_string());
        let earlier = self.cache().responses.get(&key).cloned();
        let (head, mut body) = self
            .call(route, earlier.as_ref().map(|(etag, _)| etag.clone()), None)
            .await?
            .into_parts();
        if let Some((_, earlier)) = earlier.filter(|_| head.status == StatusCode::NOT_MODIFIED) {
            body = earlier;
        } else if let Some(etag) = head.headers.get("etag") {
            let mut cache = self.cache();
            cache.bytes += body.len() + 256;
            if cache.bytes > MAX_CACHE_BYTES {
                cache.responses = HashMap::new();
                cache.bytes = 0;
            }
            cache.responses.insert(key, (etag.clone(), body.clone()));
        }
        let period = number(&head.headers, "x-poll-interval")
            .map(|seconds| SignedDuration::from_secs(seconds.clamp(1, 3600)));
        let json = serde_json::from_slice(&body)
            .map_err(|_| unavailable("the response is not valid JSON from GitHub".into()))?;
        Ok((json, period.unwrap_or(POLL_PERIOD)))
    }

    pub(crate) async fn get(&self, route: &str) -> Result<Value> {
        self.poll(route).await.map(|(json, _)| json)
    }

    /// Collects the items at the JSON `pointer` from every page. It counts pages itself, because a
    /// 304 does not say whether another page follows.
    pub(crate) async fn list(&self, route: &str, pointer: &str) -> Result<Vec<Value>> {
        let joiner = if route.contains('?') { '&' } else { '?' };
        let mut items = Vec::new();
        for page in 1..=MAX_PAGES {
            let response =
                self.get(&format!("{route}{joiner}per_page={PAGE_SIZE}&page={page}")).await?;
            items.extend(
                response.pointer(pointer).and_then(Value::as_array).cloned().unwrap_or_default(),
            );
            if items.len() < page * PAGE_SIZE {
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

    /// Finds the open pull request from a branch of the repository itself, not of a fork.
    pub(crate) async fn open_pull_request(&self, branch: &str) -> Result<Option<Value>> {
        let head =
            format!("{}:{branch}", self.repository.name().split('/').next().unwrap_or_default());
        let query = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("head", &head)
            .finish();
        Ok(self.get(&format!("/pulls?state=open&{query}")).await?.get(0).cloned())
    }

    /// Whether an account has write access. An event's `author_association` is not enough, because
    /// a member or collaborator may only be able to read. GitHub reports no access for a bot,
    /// whatever it can do.
    pub(crate) async fn can_write(&self, login: &str) -> Result<bool> {
        if login.is_empty()
            || Bots::is_bot(login)
            || !login.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Ok(false);
        }
        match self.get(&format!("/collaborators/{login}/permission")).await {
            Err(error) if error.code == ErrorCode::GitHubNotFound => Ok(false),
            response => Ok(matches!(response?["permission"].as_str(), Some("admin" | "write"))),
        }
    }

    /// Downloads a job's log. GitHub redirects to a signed URL, which must not be sent the token.
    pub(crate) async fn job_log(&self, job: u64) -> Result<Bytes> {
        let mut response = self.call(&format!("/actions/jobs/{job}/logs"), None, None).await?;
        if let Some(url) = response.headers().get("location").and_then(|url| url.to_str().ok()) {
            response = self.send(Request::get(url).body(Bytes::new())).await?;
        }
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            status => Err(ControlError::new(
                ErrorCode::GitHubNotFound,
                format!("the log's server answered {status}"),
            )),
        }
    }
}
