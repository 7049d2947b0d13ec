//! Rewrites a sandbox's request into the request that the server gets.

use http::header::{CONNECTION, COOKIE, TE, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Uri, Version};

use crate::destination::Destination;
use crate::permit::{Permit, Signing};

/// Headers that apply to one connection only, and so are never forwarded.
pub(crate) const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "upgrade",
];

/// Makes the URL absolute, and changes the query and the headers as `permit` says.
pub(crate) fn rewrite_request(
    head: &mut Parts,
    to: &Destination,
    tls: bool,
    permit: &Permit,
) -> Result<(), http::Error> {
    let (scheme, default_port) = if tls { ("https", 443) } else { ("http", 80) };
    let authority = if to.port == default_port {
        to.host.to_string()
    } else {
        format!("{}:{}", to.host, to.port)
    };
    let mut path = head.uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
    if let Some(Signing::Query(name, value)) = &permit.signing {
        let others = head
            .uri
            .query()
            .unwrap_or_default()
            .split_terminator('&')
            .filter(|pair| pair.split('=').next() != Some(name));
        path = format!(
            "{}?{}{name}={}",
            head.uri.path(),
            others.map(|pair| format!("{pair}&")).collect::<String>(),
            value.expose()
        );
    }
    head.uri = Uri::builder().scheme(scheme).authority(authority).path_and_query(path).build()?;

    let headers = &mut head.headers;
    let websocket = headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let takes_trailers = headers.get(TE).is_some_and(|te| te == "trailers");
    strip_hop_by_hop(headers, websocket && permit.upgradable);
    headers.remove(TE);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if head.version == Version::HTTP_2 {
        // The server may speak only HTTP/1.1, which has one Cookie header.
        let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?);
        }
    }
    for name in &permit.remove {
        headers.remove(name);
    }
    for (name, value) in &permit.add {
        headers.insert(name, value.clone());
    }
    Ok(())
}

/// Removes [`HOP_BY_HOP`] and the headers that `Connection` lists. `keep_upgrade` preserves a
/// request to switch protocols.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.get(UPGRADE).filter(|_| keep_upgrade).cloned();
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    let listed: Vec<String> = listed.map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}
