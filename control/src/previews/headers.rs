//! What may cross between a browser and a preview's server. These functions do no I/O.

use axum::http::header::*;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use berth_protocol::Secret;
use url::Url;

use super::address::Site;

/// berth's own cookies have this in their names.
const COOKIE_NAME: &str = "berth-preview";

/// Headers that describe one connection, besides those that `Connection` names.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Response headers that reach beyond the preview's origin, or that berth replaces.
const DROPPED_FROM_RESPONSES: [&str; 7] = [
    "alt-svc",
    "clear-site-data",
    "nel",
    "strict-transport-security",
    "surrogate-control",
    "x-frame-options",
    "x-sendfile",
];

/// Where a browser shows a preview.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placement {
    /// In a tab, or in a frame of a console on the same site.
    FirstParty,
    /// In a frame of a console on another site, where a browser keeps only partitioned cookies.
    ThirdParty,
}

impl Placement {
    pub(super) const ALL: [Self; 2] = [Self::FirstParty, Self::ThirdParty];

    /// Where the request that brings a ticket comes from.
    pub(super) fn of(request: &HeaderMap) -> Self {
        match (text(request, "sec-fetch-site"), text(request, "sec-fetch-dest")) {
            (Some("cross-site"), Some("iframe")) => Self::ThirdParty,
            _ => Self::FirstParty,
        }
    }

    /// The prefix stops the domain's other previews from setting the cookie.
    fn cookie_name(self, site: &Site) -> String {
        let prefix = if site.is_https() { "__Host-" } else { "" };
        format!("{prefix}{COOKIE_NAME}{}", if self == Self::ThirdParty { "-frame" } else { "" })
    }

    /// The `Set-Cookie` header that signs a browser in to this host alone.
    pub(super) fn set_cookie(self, site: &Site, value: &Secret, seconds: i64) -> String {
        let attributes = match self {
            Self::ThirdParty => PARTITIONED,
            Self::FirstParty if site.is_https() => "SameSite=Lax; Secure",
            Self::FirstParty => "SameSite=Lax",
        };
        let (name, value) = (self.cookie_name(site), value.expose());
        format!("{name}={value}; Path=/; HttpOnly; Max-Age={seconds}; {attributes}")
    }

    /// The value of berth's cookie in a request.
    pub(super) fn cookie(self, site: &Site, request: &HeaderMap) -> Option<Secret> {
        let start = format!("{}=", self.cookie_name(site));
        let value = cookies(request).find_map(|pair| pair.strip_prefix(start.as_bytes()))?;
        str::from_utf8(value).ok().map(Secret::new)
    }
}

/// Browsers count `localhost` and its subdomains as secure, even over HTTP.
const PARTITIONED: &str = "SameSite=None; Secure; Partitioned";

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn parts(value: &HeaderValue, separator: u8) -> impl Iterator<Item = &[u8]> {
    let parts = value.as_bytes().split(move |byte| *byte == separator);
    parts.map(<[u8]>::trim_ascii).filter(|part| !part.is_empty())
}

fn cookies(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    request.get_all(COOKIE).iter().flat_map(|line| parts(line, b';'))
}

/// The lower-case name of a cookie, an attribute or a directive.
fn name_of(part: &[u8]) -> String {
    let name = part.split(|byte| *byte == b'=' || byte.is_ascii_whitespace()).next();
    String::from_utf8_lossy(name.unwrap_or_default()).to_ascii_lowercase()
}

fn is_berths(cookie: &[u8]) -> bool {
    name_of(cookie).trim_start_matches("__host-").starts_with(COOKIE_NAME)
}

/// Whether the preview's own page made the request, or someone is opening it in a tab.
///
/// Cookies cannot tell: the previews of a domain are one site, and those in the console's frames
/// share a partition. So a browser would add this preview's cookie to another preview's requests.
pub(super) fn is_own_request(site: &Site, method: &Method, request: &HeaderMap) -> bool {
    match text(request, "sec-fetch-site") {
        Some("same-origin") => true,
        // Unlike a frame or a prefetch, a tab cannot be hidden from the user.
        Some(_) => is_for_tab(method, request) && !request.contains_key("sec-purpose"),
        // A WebSocket, or a domain without HTTPS.
        None => text(request, "origin").is_none_or(|origin| origin == site.origin),
    }
}

/// Whether the response will be the page of a whole tab.
pub(super) fn is_for_tab(method: &Method, request: &HeaderMap) -> bool {
    let wants_page = || text(request, "accept").is_some_and(|types| types.contains("text/html"));
    method == Method::GET
        && text(request, "sec-fetch-dest").map_or_else(wants_page, |place| place == "document")
}

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    text(headers, "upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    let listed = headers.get_all(CONNECTION).into_iter().flat_map(|line| parts(line, b','));
    let listed: Vec<_> = listed.map(name_of).collect();
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    remove_where(headers, |name| HOP_BY_HOP.contains(&name) || listed.iter().any(|n| n == name));
    if is_upgrade {
        append(headers, CONNECTION, "Upgrade");
        append(headers, UPGRADE, "websocket");
    }
}

fn append(headers: &mut HeaderMap, name: HeaderName, value: impl AsRef<[u8]>) {
    if let Ok(value) = HeaderValue::from_bytes(value.as_ref())
        && !value.is_empty()
    {
        headers.append(name, value);
    }
}

/// Replaces each value of a header. One that becomes empty is dropped.
fn rewrite(headers: &mut HeaderMap, name: HeaderName, change: impl Fn(&HeaderValue) -> Vec<u8>) {
    let values: Vec<_> = headers.get_all(&name).iter().map(change).collect();
    headers.remove(&name);
    values.into_iter().for_each(|value| append(headers, name.clone(), value));
}

/// Makes a request look as if its browser were inside the sandbox, at `http://localhost:PORT`. Dev
/// servers refuse any other `Host` or `Origin`. Call it only after [`is_own_request`].
pub(super) fn prepare_request(site: &Site, headers: &mut HeaderMap, is_upgrade: bool) {
    let kept: Vec<_> = cookies(headers).filter(|cookie| !is_berths(cookie)).collect();
    let cookies = kept.join(&b"; "[..]);
    remove_hop_by_hop(headers, is_upgrade);
    // A proxy in front of berth adds these, and some carry its own login.
    remove_where(headers, |name| {
        matches!(name, "cookie" | "forwarded" | "host" | "x-real-ip" | "x-scheme")
            || [
                "x-forwarded-",
                "x-original-",
                "x-auth-request-",
                "cf-access-",
                "x-amzn-oidc-",
                "x-goog-iap-",
            ]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    });
    append(headers, COOKIE, cookies);
    let host = format!("localhost:{}", site.preview.port);
    append(headers, HOST, &host);
    for name in [ORIGIN, REFERER] {
        rewrite(headers, name, |url| match url.as_bytes().strip_prefix(site.origin.as_bytes()) {
            Some(path @ ([] | [b'/', ..])) => [b"http://", host.as_bytes(), path].concat(),
            _ => url.as_bytes().into(),
        });
    }
}

/// Confines a response to the preview's own host and viewer, and lets the console frame it.
pub(super) fn prepare_response(
    site: &Site,
    placement: Placement,
    headers: &mut HeaderMap,
    is_upgrade: bool,
) {
    remove_hop_by_hop(headers, is_upgrade);
    // nginx obeys X-Accel headers, and a CDN its own Cache-Control.
    remove_where(headers, |name| {
        DROPPED_FROM_RESPONSES.contains(&name)
            || name.starts_with("x-accel-")
            || name.ends_with("-cache-control")
    });
    rewrite(headers, SET_COOKIE, |cookie| confine_cookie(cookie, placement));
    rewrite(headers, LOCATION, |url| outer_url(site, url).unwrap_or(url.as_bytes().into()));
    rewrite(headers, CONTENT_SECURITY_POLICY, |policy| {
        let kept = parts(policy, b';').filter(|part| name_of(part) != "frame-ancestors");
        kept.collect::<Vec<_>>().join(&b"; "[..])
    });
    append(headers, CONTENT_SECURITY_POLICY, format!("frame-ancestors {}", site.frame_ancestors));

    // A shared cache would serve the preview to anyone. Without a rule, a browser would guess one.
    let has_rule = headers.contains_key(CACHE_CONTROL);
    rewrite(headers, CACHE_CONTROL, |rules| {
        let is_shared = |rule: &&[u8]| matches!(&*name_of(rule), "public" | "s-maxage");
        parts(rules, b',').filter(|rule| !is_shared(rule)).collect::<Vec<_>>().join(&b", "[..])
    });
    append(headers, CACHE_CONTROL, if has_rule { "private" } else { "private, no-cache" });
    for (name, value) in [
        ("cross-origin-resource-policy", "same-origin"),
        // Without it, two previews of a domain could agree to share one by `document.domain`.
        ("origin-agent-cluster", "?1"),
        ("x-accel-buffering", "no"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// Makes a cookie host-only. In another site's frame it also becomes partitioned, or the browser
/// would drop it, and no one could sign in to the app there.
fn confine_cookie(cookie: &HeaderValue, placement: Placement) -> Vec<u8> {
    let mut parts = parts(cookie, b';');
    let Some(pair) = parts.next().filter(|pair| !is_berths(pair)) else { return Vec::new() };
    let is_framed = placement == Placement::ThirdParty;
    let attributes = parts.filter(|attribute| match &*name_of(attribute) {
        "domain" => false,
        "samesite" | "secure" | "partitioned" => !is_framed,
        _ => true,
    });
    let mut kept: Vec<_> = [pair].into_iter().chain(attributes).collect();
    kept.extend(is_framed.then_some(PARTITIONED.as_bytes()));
    kept.join(&b"; "[..])
}

/// The preview's address for a URL at which the server sees itself.
fn outer_url(site: &Site, url: &HeaderValue) -> Option<Vec<u8>> {
    let url = Url::parse(url.to_str().ok()?).ok()?;
    let is_own = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].contains(&url.host_str()?)
        && url.port_or_known_default() == Some(site.preview.port);
    is_own.then(|| site.url(&url[url::Position::BeforePath..]).as_str().into())
}
