//! One request and its response: judged, amended and streamed.

use std::error::Error;
use std::io;
use std::sync::Arc;

use berth_protocol::error_chain;
use futures_util::future::OptionFuture;
use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, COOKIE, PROXY_AUTHORIZATION, TE,
    UPGRADE, USER_AGENT,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::answer::failure;
use crate::body::{self, Body};
use crate::connection::while_allowed;
use crate::denial::Denial;
use crate::git::{graphql, signature};
use crate::mask::{Mask, MaskedBody};
use crate::model::{meter, policy_check};
use crate::proxy::Shared;
use crate::rules::{BodyRule, Destination, Pass, Signing, Verdict};
use crate::sigv4;
use crate::upstream::DialError;

pub(crate) const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "upgrade",
];

/// A denial has been recorded, and leaves in `body` what the client has yet to send.
pub(crate) async fn run(
    shared: &Arc<Shared>,
    to: &Destination,
    tls: bool,
    mut head: Parts,
    body: &mut Body,
) -> Result<Response<Body>, Denial> {
    let is_policy_check = head.uri.path().ends_with(policy_check::ROUTE);
    let outcome = match prepare(shared, to, tls, &mut head, body).await {
        Ok(pass) => {
            relay(shared, to, tls, pass, Request::from_parts(head, std::mem::take(body))).await
        }
        Err(denial) => Err(recorded(shared, to, denial).await),
    };
    if is_policy_check {
        shared.policy_check.record(to, outcome.as_ref().map(Response::status));
    }
    outcome
}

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
    let (to, tls) = destination(&head.uri)?;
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

/// Where an absolute URL leads, and whether over TLS.
pub(crate) fn destination(url: &Uri) -> Result<(Destination, bool), String> {
    let tls = url.scheme_str() == Some("https");
    let host = url.host().unwrap_or_default().parse().map_err(|error| format!("{error}"))?;
    Ok((Destination { host, port: url.port_u16().unwrap_or(if tls { 443 } else { 80 }) }, tls))
}

async fn relay(
    shared: &Arc<Shared>,
    to: &Destination,
    tls: bool,
    pass: Pass,
    mut request: Request<Body>,
) -> Result<Response<Body>, Denial> {
    let client_upgrade = hyper::upgrade::on(&mut request);
    let admission =
        match OptionFuture::from(pass.account.clone().map(|account| account.admit(shared)))
            .await
            .transpose()
        {
            Ok(admission) => admission,
            Err(denial) => return Err(recorded(shared, to, denial).await),
        };
    if let Err(error) = shared.record(to, Ok(&pass.rule)).await {
        return Ok(failure(to, &error.to_string()));
    }
    let sent = match admission {
        Some(admission) => meter::send(shared, admission, request).await,
        None => shared.pools.send(tls, request).await.map(|response| response.map(body::boxed)),
    };
    let mut response = match sent {
        Ok(response) => response,
        Err(error) => {
            return match error.source().and_then(|cause| cause.downcast_ref()) {
                Some(DialError::Denied(denial)) => Err(recorded(shared, to, denial.clone()).await),
                _ => Ok(failure(to, &error_chain(error.source().unwrap_or(&error)))),
            };
        }
    };
    if response.status() == StatusCode::UNAUTHORIZED
        && matches!(pass.signing, Some(Signing::OAuth(..)))
    {
        shared.tokens.forget(&pass.mask).await;
    }
    let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switched && !pass.upgradable {
        return Ok(failure(to, "it switched protocols unasked"));
    } else if switched {
        shared.spawn(join_upgraded(
            shared.clone(),
            to.clone(),
            client_upgrade,
            hyper::upgrade::on(&mut response),
        ));
    }
    strip_hop_by_hop(response.headers_mut(), switched);
    if let Some(reply) = &pass.reply
        && let Err(denial) = reply.read(shared, to, &pass, &mut response).await
    {
        return Err(recorded(shared, to, denial).await);
    }
    let Some(mask) = Mask::new(&pass.mask) else { return Ok(response) };
    mask.hide_in_headers(response.headers_mut());
    if response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Ok(response);
    }
    Ok(response.map(|body| body::boxed(MaskedBody::new(body, mask))))
}

/// Judges the sandbox's request, and turns it into the server's.
async fn prepare(
    shared: &Shared,
    to: &Destination,
    tls: bool,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Pass, Denial> {
    let judged = shared.rules()?.judge_request(to, tls, head);
    let mut pass = judged.or_else(|denial| shared.lfs.judge(to, tls, head, denial))?;
    let on_push = |push: &_| shared.pushes.record(to, head.uri.path(), push);
    body::admit(&shared.allowance, &pass.body, &head.headers, body, &shared.pushes, on_push)
        .await?;
    if let BodyRule::GitJson(field) = &pass.body {
        pass.add.push((CONTENT_TYPE, field.content_type()));
    }
    if let Some(scope) = pass.graphql.take() {
        pass = graphql::nodes::admit(shared, to, &scope, pass, head, body).await?;
    }
    if let Some(line) = &pass.signature {
        signature::add(&shared.allowance, line, head, body).await?;
    }
    if let Some(Signing::OAuth(client, secret)) = &pass.signing {
        let token = shared
            .tokens
            .get(&shared.pools, client, secret)
            .await
            .map_err(|why| Denial::request("missing secret", why))?;
        pass = pass.with_secret(AUTHORIZATION, "Bearer", token)?;
    }
    pass.add.extend(shared.upstream.proxy_login(to, tls).map(|login| (PROXY_AUTHORIZATION, login)));
    amend(head, to, tls, &pass).map_err(|error| {
        Denial::request("malformed", format!("the request cannot be passed on: {error}"))
    })?;
    if let Some(Signing::Aws(key, secret)) = &pass.signing {
        sigv4::sign(&shared.allowance, head, body, key, secret).await?;
    }
    Ok(pass)
}

fn amend(head: &mut Parts, to: &Destination, tls: bool, pass: &Pass) -> Result<(), http::Error> {
    let (scheme, usual_port) = if tls { ("https", 443) } else { ("http", 80) };
    let authority = if to.port == usual_port {
        to.host.to_string()
    } else {
        format!("{}:{}", to.host, to.port)
    };
    let mut path = head.uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
    if let Some(Signing::Query(name, value)) = &pass.signing {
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
    strip_hop_by_hop(headers, websocket && pass.upgradable);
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
    for name in &pass.remove {
        headers.remove(name);
    }
    for (name, value) in &pass.add {
        headers.insert(name, value.clone());
    }
    Ok(())
}

fn strip_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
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

async fn join_upgraded(shared: Arc<Shared>, to: Destination, client: OnUpgrade, server: OnUpgrade) {
    let transfer = async {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
            .await
            .map(drop)
    };
    if let Err(error) =
        while_allowed(&shared, &to, |verdict| !matches!(verdict, Verdict::Deny(_)), transfer).await
    {
        tracing::debug!(%error, "a WebSocket ended");
    }
}

pub(crate) async fn recorded(shared: &Shared, to: &Destination, denial: Denial) -> Denial {
    // The request is refused whether or not that can be recorded.
    let _ = shared.record(to, Err(&denial)).await;
    denial
}
