//! Tests of tickets and sharing on both databases, and of what crosses the proxy.

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, Method, Request};
use berth_protocol::tunnel::Stream;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::address::{Addresses, Preview, Site as PreviewSite};
use super::headers::{self, Placement};
use super::proxy;
use crate::testing::*;

on_both_databases!(a_ticket_works_once_and_only_for_its_own_preview);

async fn a_ticket_works_once_and_only_for_its_own_preview(site: Site) {
    let (store, session) = (&site.store, site.queue(None).await.unwrap().session.id);
    let [preview, other] = [3000, 3001].map(|port| Preview { session: session.clone(), port });
    let token = store.login(&site.token).await.unwrap().unwrap().hash;
    let ticket = store.add_preview_ticket(&preview, token).await.unwrap();
    assert_eq!(store.preview_cookie_token(&preview, &ticket).await.unwrap(), None);
    assert!(store.trade_preview_ticket(&other, &ticket).await.unwrap().is_none());

    let trades = join_all([(); 4].map(|()| store.trade_preview_ticket(&preview, &ticket))).await;
    let cookies: Vec<_> = trades.into_iter().filter_map(Result::unwrap).collect();
    let [cookie] = &cookies[..] else { panic!("{} trades succeeded", cookies.len()) };
    assert_eq!(store.preview_cookie_token(&preview, cookie).await.unwrap(), Some(token));
    assert_eq!(store.preview_cookie_token(&other, cookie).await.unwrap(), None);
    assert!(store.trade_preview_ticket(&preview, cookie).await.unwrap().is_none());

    for (one, shared) in [(&preview, true), (&preview, true), (&other, true), (&other, false)] {
        store.share_preview(one, shared).await.unwrap();
    }
    assert_eq!(store.shared_ports(&session).await.unwrap(), [3000]);
    store.delete_session(&session).await.unwrap();
    assert!(store.shared_ports(&session).await.unwrap().is_empty());
}

fn preview_site() -> PreviewSite {
    let addresses =
        Addresses::new("https://berth.test".parse().unwrap(), "p.test".parse().ok(), &[]);
    addresses.parse(&format!("80-{}.p.test", SessionId::generate().digits())).unwrap()
}

/// Headers from `name: value` lines, in which `OWN` is the preview's origin.
fn parse(site: &PreviewSite, lines: &str) -> HeaderMap {
    let header = |line: &str| {
        let (name, value) = line.trim().split_once(": ").unwrap();
        (name.parse::<HeaderName>().unwrap(), value.replace("OWN", &site.origin).parse().unwrap())
    };
    lines.lines().map(header).collect()
}

#[test]
fn another_page_can_only_open_a_preview_in_a_tab() {
    let site = preview_site();
    for (method, lines, is_allowed) in [
        (Method::POST, "sec-fetch-site: same-origin\norigin: null", true),
        (Method::GET, "sec-fetch-site: cross-site\nsec-fetch-dest: document", true),
        (Method::GET, "sec-fetch-site: same-site\nsec-fetch-dest: iframe", false),
        (
            Method::GET,
            "sec-fetch-site: none\nsec-fetch-dest: document\nsec-purpose: prefetch",
            false,
        ),
        (Method::POST, "sec-fetch-site: same-site\nsec-fetch-dest: document", false),
        (Method::GET, "sec-fetch-site: same-site\nsec-fetch-dest: image", false),
        (Method::GET, "origin: OWN", true),
        (Method::GET, "origin: OWN.a.test", false),
        (Method::POST, "origin: null", false),
    ] {
        assert_eq!(
            headers::is_own_request(&site, &method, &parse(&site, lines)),
            is_allowed,
            "{lines}"
        );
    }
}

/// Returns the head of the request as the server got it, and the response as the browser would.
async fn exchange(
    site: &PreviewSite,
    placement: Placement,
    request: &str,
    answer: &str,
) -> (String, Option<axum::response::Response>) {
    let (near, far) = Stream::pair();
    let mut sent = Request::get("/a?b").body(Body::empty()).unwrap();
    *sent.headers_mut() = parse(site, request);
    let server = async {
        let (mut far, mut head) = (BufReader::new(far), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(far.read_line(&mut head).await.unwrap(), 0);
        }
        let answer: Vec<_> = answer.lines().map(str::trim).collect();
        far.write_all(format!("{}\r\n\r\n", answer.join("\r\n")).as_bytes()).await.unwrap();
        far.shutdown().await.unwrap();
        head
    };
    tokio::join!(server, proxy::exchange(site, placement, near, sent))
}

#[tokio::test]
async fn the_app_sees_localhost_and_cannot_reach_beyond_its_own_host() {
    let site = preview_site();
    let request = "cookie: a=1; __Host-berth-preview=x\ncookie: berth-preview-frame=y; b=2
                   origin: OWN\nreferer: OWN/page\nx-forwarded-access-token: z\nupgrade: h2c";
    let answer = "HTTP/1.1 302 Found
                  Location: http://127.0.0.1/next?a#b
                  Set-Cookie: domain=1; DOMAIN = p.test; Path=/; SameSite=Strict;domain=test
                  Set-Cookie: __Host-berth-preview=mine; Secure; Path=/
                  Clear-Site-Data: \"cookies\"
                  X-Accel-Redirect: /internal
                  X-Frame-Options: DENY
                  Content-Security-Policy: img-src 'self'; frame-ancestors 'none'
                  Cache-Control: public, max-age=60, s-maxage=60";
    let (head, response) = exchange(&site, Placement::FirstParty, request, answer).await;
    let mut lines: Vec<_> = head.trim_end().lines().collect();
    lines.sort_unstable();
    let expected = [
        "Cookie: a=1; b=2",
        "GET /a?b HTTP/1.1",
        "Host: localhost:80",
        "Origin: http://localhost:80",
        "Referer: http://localhost:80/page",
    ];
    assert_eq!(lines, expected);
    let expected = "location: OWN/next?a#b
                    set-cookie: domain=1; Path=/; SameSite=Strict
                    content-security-policy: img-src 'self'
                    content-security-policy: frame-ancestors 'self' https://berth.test
                    cache-control: max-age=60\ncache-control: private
                    cross-origin-resource-policy: same-origin
                    origin-agent-cluster: ?1\nx-accel-buffering: no";
    assert_eq!(*response.unwrap().headers(), parse(&site, expected));

    let framed = exchange(&site, Placement::ThirdParty, request, answer).await.1.unwrap();
    assert_eq!(
        framed.headers()["set-cookie"],
        "domain=1; Path=/; SameSite=None; Secure; Partitioned"
    );
    for answer in ["SSH-2.0-OpenSSH", "HTTP/1.1 101 Switching Protocols\nUpgrade: h2c"] {
        assert!(
            exchange(&site, Placement::FirstParty, request, answer).await.1.is_none(),
            "{answer}"
        );
    }
}
