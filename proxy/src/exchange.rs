//! Runs one request: checks it, adds its secrets, sends it upstream and streams the response.

use std::error::Error;
use std::io;
use std::sync::Arc;

use berth_protocol::error_chain;
use http::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, PROXY_AUTHORIZATION, USER_AGENT,
};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::body::{self, Body};
use crate::connection::while_allowed;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::forge::github::graphql;
use crate::forge::{self, signature};
use crate::mask::{Mask, MaskedBody};
use crate::model::{meter, policy_check};
use crate::permit::{Permit, Signing};
use crate::responses::bad_gateway;
use crate::rewrite::{rewrite_request, strip_hop_by_hop};
use crate::rules::Verdict;
use crate::shared::Shared;
use crate::sigv4;
use crate::upstream::DialError;

/// Runs a request. A denial is already in the audit log when this returns, and `body` then holds
/// what the client has not sent yet.
pub(crate) async fn run(
    shared: &Arc<Shared>,
    to: &Destination,
    tls: bool,
    mut head: Parts,
    body: &mut Body,
) -> Result<Response<Body>, Denial> {
    if crate::connectors::is_gateway(to) {
        return crate::connectors::serve(shared, to, head, body).await;
    }
    let is_policy_check = head.uri.path().ends_with(policy_check::ROUTE);
    let outcome = match prepare(shared, to, tls, &mut head, body).await {
        Ok(permit) => {
            let (server, tls) = permit.server(to, tls);
            let request = Request::from_parts(head, std::mem::take(body));
            send_upstream(shared, &server, tls, permit, request).await
        }
        Err(denial) => Err(shared.record_denial(to, denial).await),
    };
    if is_policy_check {
        shared.policy_check.record(to, outcome.as_ref().map(Response::status));
    }
    outcome
}

/// Runs a request that berth itself makes. Returns the status and the first MiB of the body.
pub(crate) async fn call(
    shared: &Arc<Shared>,
    method: http::Method,
    url: &str,
    json: Option<&serde_json::Value>,
) -> Result<(u16, Vec<u8>), String> {
    let request = Request::builder().method(method).uri(url);
    let request =
        request.header(USER_AGENT, "berth").header(CONTENT_TYPE, "application/json").body(());
    let (head, ()) = request.map_err(|error| error.to_string())?.into_parts();
    let (to, tls) = Destination::from_url(&head.uri).map_err(|error| error.to_string())?;
    let mut body = body::full(json.map(ToString::to_string).unwrap_or_default().into());
    let mut response =
        run(shared, &to, tls, head, &mut body).await.map_err(|denial| denial.message)?;
    let mut start = Vec::new();
    while start.len() < 1 << 20
        && let Some(frame) = response.frame().await
    {
        start.extend(frame.map_err(|error| error_chain(&error))?.into_data().unwrap_or_default());
    }
    Ok((response.status().as_u16(), start))
}

/// Records the decision, sends the request upstream, and masks secrets in the response.
async fn send_upstream(
    shared: &Arc<Shared>,
    to: &Destination,
    tls: bool,
    permit: Permit,
    mut request: Request<Body>,
) -> Result<Response<Body>, Denial> {
    let client_upgrade = hyper::upgrade::on(&mut request);
    let reservation = match permit.model.as_ref().and_then(|call| call.bill.clone()) {
        Some(bill) => match bill.reserve(shared).await {
            Ok(reservation) => Some(reservation),
            Err(denial) => return Err(shared.record_denial(to, denial).await),
        },
        None => None,
    };
    if let Err(error) = shared.record(to, Ok(&permit.rule)).await {
        return Ok(bad_gateway(to, &error.to_string()));
    }
    let sent = match reservation {
        Some(reservation) => meter::send(shared, reservation, tls, request).await,
        None if permit.model.is_some() => {
            shared.pools.send_private(tls, request).await.map(|response| response.map(body::boxed))
        }
        None => shared.pools.send(tls, request).await.map(|response| response.map(body::boxed)),
    };
    let mut response = match sent {
        Ok(response) => response,
        Err(error) => {
            return match error.source().and_then(|cause| cause.downcast_ref()) {
                Some(DialError::Denied(denial)) => {
                    Err(shared.record_denial(to, denial.clone()).await)
                }
                _ => Ok(bad_gateway(to, &error_chain(error.source().unwrap_or(&error)))),
            };
        }
    };
    if response.status() == StatusCode::UNAUTHORIZED
        && matches!(permit.signing, Some(Signing::OAuth(..)))
    {
        shared.tokens.invalidate(&permit.mask).await;
    }
    let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switched && !permit.upgradable {
        return Ok(bad_gateway(
            to,
            "the server switched protocols, which is not allowed for this request",
        ));
    } else if switched {
        shared.spawn_connection(copy_upgraded(
            shared.clone(),
            to.clone(),
            client_upgrade,
            hyper::upgrade::on(&mut response),
        ));
    }
    strip_hop_by_hop(response.headers_mut(), switched);
    if let Some(kind) = &permit.response
        && let Err(denial) = kind.inspect(shared, to, &permit, &mut response).await
    {
        return Err(shared.record_denial(to, denial).await);
    }
    let Some(mask) = Mask::new(&permit.mask) else { return Ok(response) };
    mask.hide_in_headers(response.headers_mut());
    if response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Ok(response);
    }
    Ok(response.map(|body| body::boxed(MaskedBody::new(body, mask))))
}

/// Checks the sandbox's request, and turns it into the request that the server gets.
async fn prepare(
    shared: &Shared,
    to: &Destination,
    tls: bool,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Permit, Denial> {
    forge::prepare(shared, to, tls, head).await?;
    let decision = shared.rules()?.check_request(to, tls, head);
    let mut permit = decision.or_else(|denial| shared.lfs.check(to, tls, head, denial))?;
    let on_push = |push: &_| shared.pushes.record(to, head.uri.path(), push);
    body::check(&shared.limiter, &permit.body, &head.headers, body, &shared.pushes, on_push)
        .await?;
    if let Some(call) = &mut permit.model {
        call.prepare(&shared.limiter, head, body).await?;
    }
    let (server, tls) = permit.server(to, tls);
    let to = &server;
    let content_type = permit.body.content_type();
    permit.add.extend(content_type.map(|value| (CONTENT_TYPE, value)));
    if let Some(write) = permit.write.take() {
        write.apply(&shared.limiter, &mut permit, head, body).await?;
    }
    if let Some(scope) = permit.graphql.take() {
        permit = graphql::nodes::check(shared, to, &scope, permit, head, body).await?;
    }
    if let Some(line) = &permit.signature {
        signature::add(&shared.limiter, line, head, body).await?;
    }
    if let Some(Signing::OAuth(client, secret)) = &permit.signing {
        let token = shared
            .tokens
            .get(&shared.pools, client, secret)
            .await
            .map_err(|why| Denial::request("missing secret", why))?;
        permit = permit.with_secret(AUTHORIZATION, "Bearer", token)?;
    }
    // A request to a local model never passes through the company's proxy.
    let proxy_login = shared.upstream.proxy_login(to, tls).filter(|_| permit.model.is_none());
    permit.add.extend(proxy_login.map(|login| (PROXY_AUTHORIZATION, login)));
    rewrite_request(head, to, tls, &permit).map_err(|error| {
        Denial::request("malformed", format!("cannot forward the request: {error}"))
    })?;
    if let Some(Signing::Aws(key, secret)) = &permit.signing {
        sigv4::sign(&shared.limiter, head, body, key, secret).await?;
    }
    Ok(permit)
}

/// Copies a WebSocket's bytes in both directions, for as long as the policy allows the host.
async fn copy_upgraded(
    shared: Arc<Shared>,
    to: Destination,
    client: OnUpgrade,
    server: OnUpgrade,
) -> io::Result<()> {
    let transfer = async {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await?;
        Ok(())
    };
    while_allowed(&shared, &to, |verdict| !matches!(verdict, Verdict::Deny(_)), transfer).await
}
