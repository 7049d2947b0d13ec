//! A round trip through the user's browser, which returns a code to a loopback port.
//!
//! This way, only the owner of the browser gets the code. If it went to the server, an attacker
//! could pass on their own link and have someone else's account linked to theirs.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::Secret;
use berth_protocol::github::CALLBACK_ADDRESS;
use html_escape::encode_double_quoted_attribute as attribute;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use crate::output;

/// How long the user has to finish in the browser.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// 256 random bits in URL-safe base64.
pub(crate) fn random_text() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// Opens the URL if the user is at a terminal. Callers also print it, in case there is no browser.
pub(crate) fn open_url(url: &str) {
    if std::io::stderr().is_terminal() {
        let _ = open::that_detached(url);
    }
}

/// Sends the browser to `url`, and returns the code that it comes back with. If there is a form
/// `field`, the browser sends it in a POST.
pub(crate) async fn fetch_code(mut url: Url, field: Option<(&str, String)>) -> Result<Secret> {
    let listener = TcpListener::bind(CALLBACK_ADDRESS).await.map_err(|error| {
        failure!(
            ListenFailed,
            "cannot listen on {CALLBACK_ADDRESS}: {error}. Check whether another `berth github` \
             command is running"
        )
    })?;
    let state = random_text();
    let (sender, mut outcomes) = mpsc::channel(1);
    url.query_pairs_mut().append_pair("state", &state);

    let mut router = axum::Router::new();
    if let Some((name, value)) = field {
        let page = format!(
            r#"<!doctype html><meta charset="utf-8"><title>berth</title>
<form method="post" action="{}"><input type="hidden" name="{name}" value="{}">
<button>Continue to GitHub</button></form>
<script>document.forms[0].submit()</script>"#,
            attribute(url.as_str()),
            attribute(&value)
        );
        router = router.route(&format!("/{state}"), get(Html(page)));
        url = Url::parse(&format!("http://{CALLBACK_ADDRESS}/{state}"))?;
    }
    let callback = async move |Query(mut query): Query<HashMap<String, String>>| {
        if query.get("state") != Some(&state) {
            return (StatusCode::BAD_REQUEST, "This is not the answer that berth is waiting for.");
        }
        let outcome = query.remove("code").ok_or_else(|| {
            failure!(
                BrowserFlowFailed,
                "GitHub refused the request ({}). Run the command again, and approve it in the \
                 browser",
                query.remove("error").unwrap_or_default()
            )
        });
        let _ = sender.try_send(outcome);
        (StatusCode::OK, "You can close this page. See the terminal for the result.")
    };
    tokio::spawn(axum::serve(listener, router.route("/callback", get(callback))).into_future());

    let port = CALLBACK_ADDRESS.rsplit(':').next().unwrap_or_default();
    output::note(format_args!(
        "Open the URL below in a browser. If the browser is on another machine, first forward the \
         port with: ssh -L {port}:{CALLBACK_ADDRESS}\n{url}"
    ));
    open_url(url.as_str());
    let outcome = tokio::time::timeout(TIMEOUT, outcomes.recv()).await.ok().flatten();
    let Some(outcome) = outcome else {
        fail!(
            BrowserFlowFailed,
            "timed out after 15 minutes of waiting for the browser. Run the command again"
        );
    };
    Ok(Secret::new(outcome?))
}
