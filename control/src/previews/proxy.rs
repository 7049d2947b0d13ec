//! Passes one HTTP request to a server in a sandbox, over a stream of its own.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, Uri, Version};
use axum::response::{IntoResponse, Response};
use berth_protocol::ErrorCode;
use berth_protocol::session::State;
use berth_protocol::tunnel::{Stream, StreamRequest};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::address::{Preview, Site};
use super::headers::{self, Placement};
use super::pages::Problem;
use crate::Control;
use crate::identity::Login;
use crate::infra::error::Result;
use crate::tunnel::Visitor;

/// How long a request waits while the session has all the streams that it may. Behind an HTTP/2
/// proxy, a page can ask for a thousand modules at once.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

impl Control {
    pub(super) async fn forward_to_preview(
        self: &Arc<Self>,
        site: &Site,
        login: Login,
        placement: Placement,
        request: Request,
    ) -> Result<Response> {
        let problem = match self.open_preview(&site.preview, login).await {
            Ok(stream) => match exchange(site, placement, stream, request).await {
                Some(response) => return Ok(response),
                None => Problem::BadAnswer,
            },
            Err(error) if error.code == ErrorCode::SessionArchived => Problem::Ended,
            Err(error) if error.code == ErrorCode::SessionNotRunning => {
                match self.store.session(&site.preview.session).await?.progress.state {
                    State::Queued | State::Starting => Problem::Starting,
                    State::Failed | State::Archived => Problem::Ended,
                    _ => Problem::Suspended,
                }
            }
            Err(error) => return Err(error),
        };
        Ok(problem.page(site))
    }

    async fn open_preview(self: &Arc<Self>, preview: &Preview, login: Login) -> Result<Stream> {
        let (port, started) = (preview.port, Instant::now());
        loop {
            let visitor = Visitor { may_wake: false, preview: Some(port), ..login.clone().into() };
            match self
                .open_stream(visitor, &preview.session, &StreamRequest::Preview { port })
                .await
            {
                Err(error)
                    if error.code == ErrorCode::StreamLimitReached
                        && started.elapsed() < QUEUE_TIMEOUT =>
                {
                    tokio::time::sleep(RETRY_INTERVAL).await
                }
                opened => return opened,
            }
        }
    }
}

/// `None` if the server's answer is not HTTP. Neither body is held in memory.
pub(super) async fn exchange(
    site: &Site,
    placement: Placement,
    stream: Stream,
    mut request: Request,
) -> Option<Response> {
    let upgrade =
        headers::is_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    headers::prepare_request(site, request.headers_mut(), upgrade.is_some());
    *request.uri_mut() = Uri::from(request.uri().path_and_query()?.clone());
    *request.version_mut() = Version::HTTP_11;

    // Some small servers look for a header only in its usual spelling.
    let handshake = hyper::client::conn::http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.ok()?;
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await.ok()?;

    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_upgrade {
        let (browser, server) = (upgrade?, hyper::upgrade::on(&mut response));
        tokio::spawn(async move {
            if let Ok((browser, server)) = tokio::try_join!(browser, server) {
                // An error closes both sides, which is all that there is to do.
                let (mut browser, mut server) = (TokioIo::new(browser), TokioIo::new(server));
                let _ = tokio::io::copy_bidirectional(&mut browser, &mut server).await;
            }
        });
    }
    let (mut head, body) = response.into_parts();
    headers::prepare_response(site, placement, &mut head.headers, is_upgrade);
    let mut response = (head.status, Body::new(body)).into_response();
    *response.headers_mut() = head.headers;
    Some(response)
}
