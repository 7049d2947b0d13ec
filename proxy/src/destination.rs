//! The host and port that a connection goes to, and the check that a request names the same host.

use std::fmt;

use berth_protocol::{Host, HostRule, Invalid};
use http::Uri;
use http::request::Parts;

use crate::denial::Denial;

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Destination {
    /// The destination of an absolute URL, and whether the URL uses TLS.
    pub(crate) fn from_url(url: &Uri) -> Result<(Self, bool), Invalid> {
        let tls = url.scheme_str() == Some("https");
        let host = url.host().unwrap_or_default().parse()?;
        Ok((Self { host, port: url.port_u16().unwrap_or(if tls { 443 } else { 80 }) }, tls))
    }
    /// Whether the authority of a URL or a Host header names this destination.
    pub(crate) fn is_named_by(&self, authority: &str) -> bool {
        Host::parse_authority(authority)
            .is_ok_and(|(host, port)| host == self.host && port.is_none_or(|p| p == self.port))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HostRule::for_destination(self.host.clone(), self.port).fmt(f)
    }
}

/// Checks that the request names the host that was allowed, because one server may serve many
/// hosts.
pub(crate) fn check_names(to: &Destination, request: &Parts) -> Result<(), Denial> {
    if request.method == http::Method::CONNECT {
        return Err(Denial::request(
            "nested proxy",
            "CONNECT is not allowed. A sandbox needs no proxy, so remove the client's proxy \
             settings",
        ));
    }
    let headers = request
        .headers
        .get_all(http::header::HOST)
        .iter()
        .map(|value| value.to_str().unwrap_or_default());
    match headers
        .chain(request.uri.authority().map(|authority| authority.as_str()))
        .find(|name| !to.is_named_by(name))
    {
        Some(other) => Err(name_mismatch(to, "the Host header", other)),
        None => Ok(()),
    }
}

/// The denial for a connection whose `field` names the host `other`.
pub(crate) fn name_mismatch(to: &Destination, field: &str, other: &str) -> Denial {
    let other: String = other.chars().take(260).collect();
    Denial::destination(
        "name mismatch",
        format!("the connection is to {to}, but {field} is {other:?}: they must agree"),
    )
}
