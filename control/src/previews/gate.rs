//! Takes every request for a preview's host, so that the API never answers there, and lets through
//! those that a signed-in browser makes for the preview's own page.
//!
//! ```text
//! preview, no cookie ─▶ console ─▶ /.berth/enter?ticket ─▶ /.berth/entered ─▶ preview
//! ```

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, LOCATION, REFERRER_POLICY, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use berth_protocol::{ErrorCode, Secret};
use tracing::Instrument;
use url::Url;

use super::address::Site;
use super::headers::{self, Placement};
use super::pages::{self, Problem};
use super::queries::COOKIE_TTL;
use crate::Control;
use crate::identity::Login;
use crate::infra::error::Result;
use crate::infra::http::App;

/// Trades a ticket for a cookie.
const ENTER: &str = "/.berth/enter";

/// Checks that the browser kept the cookie. Otherwise it would go round for ever.
const ENTERED: &str = "/.berth/entered";

/// The link that takes a browser with this ticket to `path`.
pub(super) fn entry_url(site: &Site, ticket: &Secret, path: &str) -> Url {
    let mut url = site.url(ENTER);
    url.query_pairs_mut().append_pair("ticket", ticket.expose()).append_pair("path", path);
    url
}

pub(crate) async fn layer(control: App, request: Request, next: Next) -> Response {
    let host = headers::text(request.headers(), "host");
    let Some(site) = host.and_then(|host| control.previews.parse(host)) else {
        return next.run(request).await;
    };
    let span = tracing::error_span!("preview", session = %site.preview.session, site.preview.port);
    let served = async {
        control.serve_preview(&site, request).await.unwrap_or_else(|error| {
            let problem = match error.code {
                ErrorCode::Unauthenticated | ErrorCode::PreviewNotFound => Problem::NotSignedIn,
                ErrorCode::PortNotListening => Problem::NothingListens,
                _ => Problem::Unavailable(error.into_logged().message),
            };
            problem.page(&site)
        })
    };
    served.instrument(span).await
}

fn redirect(url: &Url) -> Response {
    let headers =
        [(LOCATION, url.as_str()), (CACHE_CONTROL, "no-store"), (REFERRER_POLICY, "no-referrer")];
    (StatusCode::SEE_OTHER, headers).into_response()
}

fn parameter(head: &Parts, name: &str) -> String {
    let mut pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into()).unwrap_or_default()
}

/// Sends a tab to the console for a ticket. Nothing else can go there: it refuses to be framed.
fn ask_for_ticket(site: &Site, head: &Parts) -> Response {
    let (id, port) = (&site.preview.session, site.preview.port);
    let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    match Url::parse_with_params(
        &format!("{}/previews/{id}/{port}", site.console_url),
        [("path", path)],
    ) {
        Ok(url) if headers::is_for_tab(&head.method, &head.headers) => redirect(&url),
        _ => Problem::NotSignedIn.page(site),
    }
}

impl Control {
    async fn serve_preview(self: &Arc<Self>, site: &Site, request: Request) -> Result<Response> {
        let (head, body) = request.into_parts();
        match head.uri.path() {
            ENTER => return self.enter_preview(site, &head).await,
            ENTERED => {}
            _ if headers::is_own_request(site, &head.method, &head.headers) => {}
            _ => return Ok(Problem::ForeignRequest.page(site)),
        }
        match (self.preview_viewer(site, &head.headers).await?, head.uri.path()) {
            (Some(_), ENTERED) if headers::is_own_request(site, &head.method, &head.headers) => {
                Ok(redirect(&site.url(&parameter(&head, "path"))))
            }
            (Some(_), ENTERED) => Ok(pages::continue_to(site, &parameter(&head, "path"))),
            (None, ENTERED) => Ok(Problem::CookieRefused.page(site)),
            (None, _) => Ok(ask_for_ticket(site, &head)),
            (Some((login, placement)), _) => {
                self.forward_to_preview(site, login, placement, Request::from_parts(head, body))
                    .await
            }
        }
    }

    async fn enter_preview(&self, site: &Site, head: &Parts) -> Result<Response> {
        let ticket = Secret::new(parameter(head, "ticket"));
        let mut next = site.url(ENTERED);
        next.query_pairs_mut().append_pair("path", &parameter(head, "path"));
        let Some(cookie) = self.store.trade_preview_ticket(&site.preview, &ticket).await? else {
            // A browser that restores a frame asks for its first address again.
            let is_inside = self.preview_viewer(site, &head.headers).await?.is_some();
            return Ok(if is_inside { redirect(&next) } else { Problem::TicketUsed.page(site) });
        };
        let cookie = Placement::of(&head.headers).set_cookie(site, &cookie, COOKIE_TTL.as_secs());
        Ok(([(SET_COOKIE, cookie)], redirect(&next)).into_response())
    }

    /// Whose cookie the request has, if they may open the preview at this moment.
    async fn preview_viewer(
        &self,
        site: &Site,
        request: &HeaderMap,
    ) -> Result<Option<(Login, Placement)>> {
        let preview = &site.preview;
        for placement in Placement::ALL {
            if let Some(cookie) = placement.cookie(site, request)
                && let Some(token) = self.store.preview_cookie_token(preview, &cookie).await?
                && let Some(login) = self.store.login_by_hash(token).await?
            {
                match self.session_for_preview(&login.user, &preview.session, preview.port).await {
                    Ok(_) => return Ok(Some((login, placement))),
                    Err(error) if error.code == ErrorCode::PreviewNotFound => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(None)
    }
}
