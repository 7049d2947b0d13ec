//! The pages that berth itself shows at a preview's address.

use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::response::{Html, IntoResponse, Response};
use html_escape::{encode_double_quoted_attribute as attribute, encode_text};

use super::address::Site;

const STYLE: &str = ":root{color-scheme:light dark;font:15px/1.5 system-ui,sans-serif}\
                     main{max-width:28rem;margin:22vh auto 0;padding:0 1.5rem}\
                     h1{font-size:1.2rem;font-weight:600}p{overflow-wrap:anywhere}";

/// Why a request did not get the app's own answer.
pub(super) enum Problem {
    /// Another page made the request.
    ForeignRequest,
    NotSignedIn,
    TicketUsed,
    CookieRefused,
    Starting,
    Suspended,
    Ended,
    NothingListens,
    /// The server in the sandbox did not answer in HTTP.
    BadAnswer,
    /// With a message for the user.
    Unavailable(String),
}

impl Problem {
    /// The status, the heading and the advice.
    fn describe(&self, site: &Site) -> (StatusCode, String, String) {
        let (port, id) = (site.preview.port, &site.preview.session);
        let (status, heading, advice): (_, &str, &str) = match self {
            Self::ForeignRequest => (
                StatusCode::FORBIDDEN,
                "Another page cannot use this preview",
                "A preview answers only its own pages. To call a second port, use your dev \
                 server's proxy setting.",
            ),
            Self::NotSignedIn => (
                StatusCode::UNAUTHORIZED,
                "This preview is private",
                "It is open only to the session's owner, and to signed-in users while it is shared.",
            ),
            Self::TicketUsed => (
                StatusCode::UNAUTHORIZED,
                "This link has been used or has expired",
                "A link into a preview works once, within a minute.",
            ),
            Self::CookieRefused => (
                StatusCode::UNAUTHORIZED,
                "The browser refused this preview's cookie",
                "Open the preview in its own tab, or allow cookies for this address.",
            ),
            Self::Starting => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The session is starting",
                "This page reloads by itself.",
            ),
            Self::Suspended => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The session is suspended",
                "Its servers have stopped. Its owner can resume it and start the server again. A \
                 server in the environment's start script comes back by itself.",
            ),
            Self::Ended => (
                StatusCode::GONE,
                "The session has ended",
                "It was archived or has failed, so it runs no servers.",
            ),
            Self::NothingListens => (
                StatusCode::BAD_GATEWAY,
                &format!("Nothing listens on port {port}"),
                "Start the server in the session's terminal, or ask the agent to. This page \
                 reloads by itself.",
            ),
            Self::BadAnswer => (
                StatusCode::BAD_GATEWAY,
                &format!("Port {port} did not answer in HTTP"),
                &format!(
                    "The server may have crashed. If it speaks HTTPS or another protocol, run: \
                     berth forward {id} {port}"
                ),
            ),
            Self::Unavailable(message) => {
                (StatusCode::SERVICE_UNAVAILABLE, "The preview is not available", message)
            }
        };
        (status, heading.into(), advice.into())
    }

    pub(super) fn page(&self, site: &Site) -> Response {
        let (status, heading, advice) = self.describe(site);
        let (label, url) = match self {
            Self::ForeignRequest | Self::NotSignedIn | Self::TicketUsed | Self::CookieRefused => {
                ("Open the preview in its own tab", site.origin.clone())
            }
            _ => (
                "Open the session",
                format!("{}/sessions/{}", site.console_url, site.preview.session),
            ),
        };
        let is_passing = matches!(
            self,
            Self::Starting | Self::Suspended | Self::NothingListens | Self::Unavailable(_)
        );
        let (heading, advice, url) = (encode_text(&heading), encode_text(&advice), attribute(&url));
        let page = format!(
            r#"<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><title>{heading} · berth</title>
<style>{STYLE}</style><main><h1>{heading}</h1><p>{advice}</p>
<p><a href="{url}" target="_blank" rel="noopener">{label}</a></p></main></html>"#
        );
        (status, is_passing.then_some([("refresh", "3")]), respond(site, page)).into_response()
    }
}

/// A page that takes a frame on to `path`. After a redirect, the request would still count as the
/// console's, which a preview cannot tell from another preview's.
pub(super) fn continue_to(site: &Site, path: &str) -> Response {
    let refresh = [("refresh", format!("0; url={}", site.url(path)))];
    (refresh, respond(site, "<!doctype html><title>Preview</title>".into())).into_response()
}

fn respond(site: &Site, page: String) -> Response {
    let ancestors = &site.frame_ancestors;
    let policy =
        format!("default-src 'none'; style-src 'unsafe-inline'; frame-ancestors {ancestors}");
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
        (CONTENT_SECURITY_POLICY, &policy),
    ];
    (headers, Html(page)).into_response()
}
