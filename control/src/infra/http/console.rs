//! Serves the web console, which `console/` builds.

use std::sync::LazyLock;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use berth_protocol::Digest;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors \
                      'none'; require-trusted-types-for 'script'";

const PAGE: &[u8] = include_bytes!("../../../../console/dist/index.html");
const ASSETS: [(&str, &str, &[u8]); 3] = [
    (
        "/assets/console.js",
        "text/javascript; charset=utf-8",
        include_bytes!("../../../../console/dist/console.js"),
    ),
    (
        "/assets/console.css",
        "text/css; charset=utf-8",
        include_bytes!("../../../../console/dist/console.css"),
    ),
    ("/assets/icon.svg", "image/svg+xml", include_bytes!("../../../../console/dist/icon.svg")),
];

/// The first path segments that serve the console's page. Its own router handles the rest.
const SECTIONS: [&str; 8] =
    ["sessions", "environments", "routines", "pools", "usage", "team", "settings", "login"];

static BUNDLE_ETAG: LazyLock<String> = LazyLock::new(|| {
    format!("\"{:.16}\"", Digest::of([PAGE, ASSETS[0].2, ASSETS[1].2, ASSETS[2].2].concat()).hex())
});

fn serve(
    request_headers: &HeaderMap,
    content_type: &'static str,
    content: &'static [u8],
) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &BUNDLE_ETAG),
        (CONTENT_SECURITY_POLICY, POLICY),
    ];
    if request_headers.get(IF_NONE_MATCH).is_some_and(|tag| *tag == **BUNDLE_ETAG) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, content).into_response()
    }
}

/// Routes for the console's page and its assets.
pub(crate) fn router<S: Clone + Send + Sync + 'static>() -> axum::Router<S> {
    let pages = SECTIONS
        .into_iter()
        .flat_map(|section| [format!("/{section}"), format!("/{section}/{{*rest}}")])
        .chain(["/".into()]);
    let files = pages
        .map(|path| (path, "text/html; charset=utf-8", PAGE))
        .chain(ASSETS.map(|(path, content_type, content)| (path.into(), content_type, content)));
    files.fold(axum::Router::new(), |router, (path, content_type, content)| {
        router.route(
            &path,
            get(async move |request_headers: HeaderMap| {
                serve(&request_headers, content_type, content)
            }),
        )
    })
}
