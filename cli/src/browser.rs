//! A round trip through the user's browser, which ends with a code on this machine's loopback.
//!
//! The code so reaches only the person whose browser it is. Were it sent to the server, whoever
//! passed on their own link could have someone else's account tied to theirs.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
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

pub(crate) const PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(crate) fn random_text() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// Opens the address for a person at a terminal. With no browser here, the printed address serves.
pub(crate) fn show(url: &str) {
    if std::io::stderr().is_terminal() {
        let _ = open::that_detached(url);
    }
}

/// Sends the browser to `url`, by a POST if there is a form's field, and returns the code that it
/// comes back with.
pub(crate) async fn fetch_code(mut url: Url, field: Option<(&str, String)>) -> Result<Secret> {
    let listener = TcpListener::bind(CALLBACK_ADDRESS).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {CALLBACK_ADDRESS}. Is another `berth github` waiting?")
    })?;
    let (state, (sender, mut outcomes)) = (random_text(), mpsc::channel(1));
    url.query_pairs_mut().append_pair("state", &state);

    let mut router = axum::Router::new();
    if let Some((name, value)) = field {
        let page = format!(
            r#"<!doctype html><meta charset="utf-8"><title>berth</title>
<form method="post" action="{}"><input type="hidden" name="{name}" value="{}"><button>Continue to GitHub</button></form>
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
            anyhow!("GitHub answered {}", query.remove("error").unwrap_or_default())
        });
        let _ = sender.try_send(outcome);
        (StatusCode::OK, "You can close this page. The terminal has the result.")
    };
    tokio::spawn(axum::serve(listener, router.route("/callback", get(callback))).into_future());

    let port = CALLBACK_ADDRESS.rsplit(':').next().unwrap_or_default();
    output::note(format_args!(
        "Open this in a browser. For one on another machine, first forward the port: ssh -L {port}:{CALLBACK_ADDRESS}\n{url}"
    ));
    show(url.as_str());
    let outcome = tokio::time::timeout(PATIENCE, outcomes.recv()).await.ok().flatten();
    outcome.ok_or(anyhow!("the browser did not come back within 15 minutes"))?.map(Secret::new)
}
