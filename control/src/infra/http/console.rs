//! Serves the web console, which `console/` builds.

use std::sync::LazyLock;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use berth_protocol::Digest;

/// An image from a session is fetched with the console's key, and shown from a `blob:` URL.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; \
                      img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action \
                      'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The name and content of each file in `console/dist`. `build.rs` writes the list.
static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console_files.rs"));

const PAGE: &str = "index.html";

/// The first path segments that serve the console's page. Its own router handles the rest.
const SECTIONS: [&str; 9] = [
    "sessions",
    "environments",
    "routines",
    "pools",
    "usage",
    "team",
    "settings",
    "login",
    "previews",
];

/// A file whose name starts with this also has a hash of its content in its name.
const HASHED_PREFIX: &str = "part-";

/// The other files name the hashed ones, so this changes whenever any file does.
static BUNDLE_ETAG: LazyLock<String> = LazyLock::new(|| {
    let unhashed = FILES.iter().filter(|(name, _)| !name.starts_with(HASHED_PREFIX));
    let contents: Vec<_> = unhashed.map(|(_, content)| *content).collect();
    format!("\"{:.16}\"", Digest::of(contents.concat()).hex())
});

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("woff2") => "font/woff2",
        _ => "text/plain; charset=utf-8",
    }
}

fn serve(
    request_headers: &HeaderMap,
    name: &str,
    content: &'static [u8],
    policy: &str,
) -> Response {
    let is_hashed = name.starts_with(HASHED_PREFIX);
    let headers = [
        (CONTENT_TYPE, content_type(name)),
        (CACHE_CONTROL, if is_hashed { "max-age=31536000, immutable" } else { "no-cache" }),
        (ETAG, &BUNDLE_ETAG),
        (CONTENT_SECURITY_POLICY, policy),
    ];
    if request_headers.get(IF_NONE_MATCH).is_some_and(|tag| *tag == **BUNDLE_ETAG) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, content).into_response()
    }
}

/// The paths that serve a file.
fn paths(name: &str) -> Vec<String> {
    if name != PAGE {
        return vec![format!("/assets/{name}")];
    }
    let pages = SECTIONS.map(|section| [format!("/{section}"), format!("/{section}/{{*rest}}")]);
    pages.into_iter().flatten().chain(["/".into()]).collect()
}

/// Routes for the console's page and its assets. It may frame only `previews`.
pub(crate) fn router<S: Clone + Send + Sync + 'static>(previews: &str) -> axum::Router<S> {
    let policy = format!("{POLICY}; frame-src {previews}");
    let mut router = axum::Router::new();
    for &(name, content) in FILES {
        for path in paths(name) {
            let policy = policy.clone();
            let handler = async move |headers: HeaderMap| serve(&headers, name, content, &policy);
            router = router.route(&path, get(handler));
        }
    }
    if let Some(&(name, content)) = FILES.iter().find(|(name, _)| *name == PAGE) {
        let policy = policy.replace("form-action 'none'", "form-action 'self' https:");
        let handler = async move |headers: HeaderMap| serve(&headers, name, content, &policy);
        router = router.route(GITHUB_FORM_PATH, get(handler));
    }
    router
}

/// GitHub creates an App only from a form that the browser posts to it. The console loads this page
/// just for that, so that no other page may send a form anywhere.
const GITHUB_FORM_PATH: &str = "/settings/github/create";
