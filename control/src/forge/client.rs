//! Calls to a forge's REST API as one user. Reads are cached by ETag, and no request is sent while a
//! rate limit lasts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use berth_protocol::forge::{Forge, moved_message};
use berth_protocol::{Digest, ErrorCode, Repository, Secret, UserId};
use berth_proxy::RequestError;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use url::Url;

use super::model::{FeedEntry, FeedPage, items, time};
use super::{HostApi, Site};
use crate::Control;
use crate::infra::error::{ControlError, Result};

const MAX_CACHE_BYTES: usize = 64 << 20;

/// The most items that are read of one list.
const MAX_ITEMS: usize = 1000;

/// The time between polls unless the host asks for another, and the wait after a rate limit that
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

/// A client for one host or one repository, with one user's token.
#[derive(Clone)]
pub(super) struct Client {
    control: Arc<Control>,
    forge: Forge,
    api: &'static dyn HostApi,
    site: Site,
    /// If set, routes are below this repository's.
    repository: Option<Repository>,
    token: Option<Secret>,
    account: String,
}

/// The ways in which a call fails.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    NotFound,
    Forbidden,
    RateLimited,
    Unavailable,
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

impl Client {
    pub(super) fn new(
        control: &Arc<Control>,
        user: &UserId,
        (forge, api): (Forge, &'static dyn HostApi),
        site: Site,
        token: Option<Secret>,
    ) -> Self {
        let account = format!("{user} {}", site.name());
        Self { control: control.clone(), forge, api, site, repository: None, token, account }
    }

    /// The client for routes below a repository.
    pub(super) fn within(self, repository: &Repository) -> Self {
        Self { repository: Some(repository.clone()), ..self }
    }

    /// The client for the host's other routes.
    pub(super) fn host(&self) -> Self {
        Self { repository: None, ..self.clone() }
    }

    fn code(&self, fault: Fault) -> ErrorCode {
        match (self.forge, fault) {
            (Forge::GitHub, Fault::NotFound) => ErrorCode::GitHubNotFound,
            (Forge::GitHub, Fault::Forbidden) => ErrorCode::GitHubForbidden,
            (Forge::GitHub, Fault::RateLimited) => ErrorCode::GitHubRateLimited,
            (Forge::GitHub, Fault::Unavailable) => ErrorCode::GitHubUnavailable,
            (_, Fault::NotFound) => ErrorCode::ForgeNotFound,
            (_, Fault::Forbidden) => ErrorCode::ForgeForbidden,
            (_, Fault::RateLimited) => ErrorCode::ForgeRateLimited,
            (_, Fault::Unavailable) => ErrorCode::ForgeUnavailable,
        }
    }

    /// Turns one way of failing into `None`.
    pub(super) fn unless<T>(&self, fault: Fault, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.code == self.code(fault) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The error for a failure that is worth retrying.
    fn unavailable(&self, message: String) -> ControlError {
        ControlError::new(self.code(Fault::Unavailable), message).with_retry_at(Timestamp::now())
    }

    fn cache(&self) -> MutexGuard<'_, CacheState> {
        self.control.forge_cache.0.lock().expect("no panic holds this lock")
    }

    fn url(&self, route: &str) -> String {
        let below =
            self.repository.as_ref().map(|repository| self.api.repository_route(repository));
        format!("{}{}{route}", self.api.root(&self.site), below.unwrap_or_default())
    }

    async fn send(&self, request: axum::http::Result<Request<Bytes>>) -> Result<Response<Bytes>> {
        let request = request.map_err(|error| {
            ControlError::invalid(format!(
                "cannot build a request to {}: {error}",
                self.site.name()
            ))
        })?;
        self.control.caller.send(request).await.map_err(|error| match error {
            RequestError::Refused(reason) => ControlError::new(ErrorCode::Forbidden, reason),
            RequestError::Failed(reason) => self.unavailable(reason),
        })
    }

    fn authorise(&self, request: Builder) -> Builder {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {}", token.expose())),
            None => request,
        }
    }

    /// Fails if the response is a redirect to the repository's new address.
    async fn require_unmoved(&self, response: &Response<Bytes>) -> Result<()> {
        let root = self.api.root(&self.site);
        let new_url = || {
            let location = response.headers().get("location")?.to_str().ok()?;
            let url = Url::parse(&root).ok()?.join(location).ok()?;
            let route = self.api.redirected_repository(url.as_str().strip_prefix(&root)?)?;
            response.status().is_redirection().then(|| format!("{root}{route}"))
        };
        let (Some(old), Some(url)) = (&self.repository, new_url()) else { return Ok(()) };
        let found = self.send(self.authorise(Request::get(url)).body(Bytes::new())).await?;
        let found: Value = serde_json::from_slice(found.body()).unwrap_or_default();
        match self.api.read_repository(&self.site, &found) {
            Some(new) if !new.url.name().eq_ignore_ascii_case(old.name()) => {
                let message = moved_message(old, &new.url.to_string());
                Err(ControlError::new(self.code(Fault::NotFound), message))
            }
            _ => Ok(()),
        }
    }

    /// Sends a request, which is a POST if there is `json`. A rate limit and a move are errors.
    async fn exchange(
        &self,
        route: &str,
        etag: Option<HeaderValue>,
        json: Option<Value>,
    ) -> Result<Response<Bytes>> {
        let now = Timestamp::now();
        let limited = |until: Timestamp| {
            let message = format!("{}'s rate limit lasts until {until:.0}", self.site.name());
            ControlError::new(self.code(Fault::RateLimited), message).with_retry_at(until)
        };
        let earlier_limit = self.cache().limited.get(&self.account).copied();
        if let Some(until) = earlier_limit.filter(|until| *until > now) {
            return Err(limited(until));
        }
        let request = match json {
            Some(_) => Request::post(self.url(route)).header("content-type", "application/json"),
            None => Request::get(self.url(route)),
        };
        let mut request = self.authorise(request);
        if let Some(etag) = etag {
            request = request.header("if-none-match", etag);
        }
        let body = json.map(|json| json.to_string()).unwrap_or_default();
        let response = self.send(request.body(body.into())).await?;
        if let Some(until) = limited_until(&response, now) {
            self.cache().limited.insert(self.account.clone(), until);
            return Err(limited(until));
        }
        self.require_unmoved(&response).await?;
        Ok(response)
    }

    /// As [`Self::exchange`], and any status but a success, 302 or 304 is an error.
    async fn call(
        &self,
        route: &str,
        etag: Option<HeaderValue>,
        json: Option<Value>,
    ) -> Result<Response<Bytes>> {
        let response = self.exchange(route, etag, json).await?;
        let (status, host) = (response.status(), self.site.name());
        let name = self.repository.as_ref().map_or("", Repository::name);
        let route = route.split('?').next().unwrap_or_default();
        let status_text = format!("{host} answered {status} for {name}{route}");
        let advice = format!(
            "{status_text}. Check the repository's name, and your token: berth git connect {host}"
        );
        match status.as_u16() {
            200..300 | 302 | 304 => Ok(response),
            500.. => Err(self.unavailable(status_text)),
            404 => Err(ControlError::new(self.code(Fault::NotFound), advice)),
            _ => Err(ControlError::new(self.code(Fault::Forbidden), advice)),
        }
    }

    /// The status with which the host answers a read. A failure of the host is an error.
    pub(super) async fn status(&self, route: &str) -> Result<StatusCode> {
        match self.exchange(route, None, None).await?.status() {
            status if status.is_server_error() => {
                Err(self.unavailable(format!("{} answered {status}", self.site.name())))
            }
            status => Ok(status),
        }
    }

    /// Reads a route, and also returns how long the host asks to wait before the next poll.
    async fn poll(&self, route: &str) -> Result<(Value, SignedDuration)> {
        let key = Digest::of(json!([self.token, self.url(route)]).to_string());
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
        let json = serde_json::from_slice(&body).map_err(|_| {
            self.unavailable(format!(
                "{} did not answer with JSON, as {} does. Check the host's kind: berth git list",
                self.site.name(),
                self.forge.title()
            ))
        })?;
        Ok((json, period.unwrap_or(POLL_PERIOD)))
    }

    pub(super) async fn get(&self, route: &str) -> Result<Value> {
        self.poll(route).await.map(|(json, _)| json)
    }

    pub(super) async fn post(&self, route: &str, json: Value) -> Result<()> {
        self.call(route, None, Some(json)).await.map(drop)
    }

    fn paged(&self, route: &str, page: usize) -> String {
        let (parameter, size) = self.api.page_size();
        let joiner = if route.contains('?') { '&' } else { '?' };
        format!("{route}{joiner}{parameter}={size}&page={page}")
    }

    /// Collects the items at the JSON `pointer` from every page.
    pub(super) async fn list(&self, route: &str, pointer: &str) -> Result<Vec<Value>> {
        self.list_until(route, pointer, |_| false).await
    }

    /// As [`Self::list`], but reads no more pages once it has enough. It counts pages itself,
    /// because a 304 does not say whether another page follows.
    pub(super) async fn list_until(
        &self,
        route: &str,
        pointer: &str,
        is_enough: impl Fn(&[Value]) -> bool,
    ) -> Result<Vec<Value>> {
        let (_, size) = self.api.page_size();
        let mut found = Vec::new();
        for page in 1..=MAX_ITEMS / size {
            let response = self.get(&self.paged(route, page)).await?;
            found.extend_from_slice(response.pointer(pointer).map_or(&[], items));
            if found.len() < page * size || is_enough(&found) {
                break;
            }
        }
        Ok(found)
    }

    /// Reads a page of a feed whose entries have an `id`, and their time in `time_field`.
    pub(super) async fn feed(
        &self,
        route: &str,
        time_field: &str,
        page: usize,
    ) -> Result<FeedPage> {
        let (json, period) = self.poll(&self.paged(route, page)).await?;
        let entry = |json: &Value| {
            let id = json["id"].as_str().map_or_else(|| json["id"].to_string(), str::to_owned);
            Some(FeedEntry { id, time: time(&json[time_field])?, json: json.clone() })
        };
        let entries = items(&json).iter().filter_map(entry).collect();
        Ok(FeedPage { entries, is_full: items(&json).len() >= self.api.page_size().1, period })
    }

    /// Downloads a log. A host may redirect to a signed URL, which must not be sent the token.
    pub(super) async fn download(&self, route: &str) -> Result<Bytes> {
        let mut response = self.call(route, None, None).await?;
        if let Some(url) = response.headers().get("location").and_then(|url| url.to_str().ok()) {
            response = self.send(Request::get(url).body(Bytes::new())).await?;
        }
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            status => Err(ControlError::new(
                self.code(Fault::NotFound),
                format!("the log's server answered {status}"),
            )),
        }
    }
}

/// The first `count` segments of a route, if it starts with `/{first}/`.
pub(super) fn leading_segments<'a>(route: &'a str, first: &str, count: usize) -> Option<&'a str> {
    let path = route.split('?').next()?;
    let end = path.match_indices('/').nth(count).map_or(path.len(), |(at, _)| at);
    (path.split('/').nth(1) == Some(first)).then(|| &path[..end])
}
