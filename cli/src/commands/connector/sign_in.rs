//! A connector's OAuth sign-in, from the terminal.
//!
//! The browser returns to a loopback port here, and this passes its answer to the server. The
//! tokens go only to the server.

use std::io::IsTerminal;

use anyhow::{Context as _, Result};
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::routing::get;
use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::connector::{Connector, ConnectorSignInResult, NewConnectorSignIn};
use berth_protocol::github::CALLBACK_ADDRESS;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::{browser, output};

fn has_state(query: &str, state: &str) -> bool {
    url::form_urlencoded::parse(query.as_bytes())
        .any(|(key, value)| key == "state" && value == state)
}

/// A client that berth registers can have any port, so two sign-ins can run at once.
async fn listen(needs_usual_port: bool) -> Result<TcpListener> {
    let listener = match TcpListener::bind(CALLBACK_ADDRESS).await {
        Err(_) if !needs_usual_port => TcpListener::bind("127.0.0.1:0").await,
        bound => bound,
    };
    listener.with_context(|| {
        failure!(
            ListenFailed,
            "cannot listen on {CALLBACK_ADDRESS}. Check whether another sign-in is waiting"
        )
    })
}

/// Takes the answer from a URL that the user pastes, for a browser on another machine.
fn read_pasted(state: String, answers: mpsc::Sender<String>) {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let url = url::Url::parse(line.trim()).ok();
        match url.as_ref().and_then(url::Url::query).filter(|query| has_state(query, &state)) {
            Some(query) => return drop(answers.try_send(query.to_owned())),
            None if line.trim().is_empty() => {}
            None => output::note("That is not the address that the browser ended on. Try again."),
        }
    }
}

pub(super) async fn run(client: &Client, request: NewConnectorSignIn) -> Result<Connector> {
    let listener = listen(request.client_id.is_some()).await?;
    let redirect_uri = format!("http://{}/callback", listener.local_addr()?);
    let request = NewConnectorSignIn { redirect_uri, ..request };
    let sign_in = client.begin_connector_sign_in(&request).await?;

    let (sender, mut answers) = mpsc::channel(1);
    let (state, from_browser) = (sign_in.state.clone(), sender.clone());
    let callback = async move |RawQuery(query): RawQuery| {
        let Some(query) = query.filter(|query| has_state(query, &state)) else {
            return (StatusCode::BAD_REQUEST, "This is not the answer that berth is waiting for.");
        };
        let _ = from_browser.try_send(query);
        (StatusCode::OK, "You can close this page. See the terminal for the result.")
    };
    let router = axum::Router::new().route("/callback", get(callback));
    tokio::spawn(axum::serve(listener, router).into_future());

    output::note(format_args!("Open the URL below in a browser, and sign in.\n{}", sign_in.url));
    if std::io::stdin().is_terminal() {
        output::note(
            "If the browser is on another machine, it ends on a page that does not load. Paste \
             that page's address here.",
        );
        let state = sign_in.state;
        std::thread::spawn(move || read_pasted(state, sender));
    }
    browser::open_url(&sign_in.url);
    let answer = tokio::time::timeout(browser::TIMEOUT, answers.recv()).await.ok().flatten();
    let Some(query) = answer.map(Secret::new) else {
        fail!(
            BrowserFlowFailed,
            "timed out after 15 minutes of waiting for the browser. Run the command again"
        );
    };
    Ok(client
        .finish_connector_sign_in(&ConnectorSignInResult { flow: sign_in.flow, query })
        .await?)
}
