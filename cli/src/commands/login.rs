//! `berth open`, `berth login` and `berth logout`.

use std::time::Duration;

use anyhow::{Context as _, Result};
use berth_protocol::client::{Client, ClientError};
use berth_protocol::{Digest, ErrorKind, Secret, SessionRef};
use serde_json::json;

use super::token::RevokeFlags;
use crate::data_dir::ClientFile;
use crate::session_ref::resolve;
use crate::{Context, browser, output};

#[derive(clap::Args)]
pub(crate) struct Open {
    /// The session to open: its id, the start of its id, its URL, or `last`
    session: Option<SessionRef>,
}

#[derive(clap::Args)]
pub(crate) struct Login {
    /// The server's URL
    url: String,
}

impl Open {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let page = match &self.session {
            Some(session) => format!("sessions/{}", resolve(&client, session).await?),
            None => String::new(),
        };
        let link = client.sign_in_link().await?.token.ok_or_else(|| {
            failure!(UnexpectedResponse, "the server did not return a sign-in link")
        })?;
        // The token is in the fragment, so that no server logs it.
        let url = format!("{}/{page}#link={}", client.url(), link.expose());
        browser::open_url(&url);
        context.format.print(&json!({"url": url}), |_| {
            output::note("This URL signs in one browser, and expires in five minutes.");
            url.clone()
        })
    }
}

impl Login {
    /// The token is generated here, and only its digest goes through the browser.
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let token = Secret::new(format!("berth_{}", browser::random_text()));
        let client = Client::new(self.url.trim(), token.clone())?;
        let digest = Digest::of(token.expose()).hex();
        client
            .sign_in_options()
            .await
            .with_context(|| format!("cannot sign in to {}", client.url()))?;
        let page = format!("{}/login/{digest}", client.url());
        output::note(format_args!(
            "Open the URL below in any browser, and approve the code {:.8}.\n{page}",
            digest.to_uppercase()
        ));
        browser::open_url(&page);
        let approved = async {
            loop {
                match client.me().await {
                    Err(error)
                        if error.is_transient()
                            || error.kind() == Some(ErrorKind::Authentication) => {}
                    outcome => return outcome,
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let user = tokio::time::timeout(browser::TIMEOUT, approved).await.map_err(|_| {
            failure!(
                BrowserFlowFailed,
                "timed out after 15 minutes of waiting for approval. Run `berth login` again"
            )
        })??;
        context.data_dir()?.set_login(Some(&ClientFile { url: client.url().into(), token }))?;
        context.format.print(&user, |user| {
            format!("You are signed in to {} as {}.", client.url(), user.email)
        })
    }
}

/// Revokes the token of `berth login` and removes it from this machine, even if the server is down.
pub(crate) async fn log_out(context: &Context, revocation: &RevokeFlags) -> Result<()> {
    let data_dir = context.data_dir()?;
    let ClientFile { url, token } = data_dir.login().ok_or_else(|| {
        failure!(
            NotSignedIn,
            "cannot sign out, because this terminal is not signed in with `berth login`"
        )
    })?;
    if let Err(error) = revocation.revoke(&Client::new(&url, token)?, "current").await {
        let error = error.downcast::<ClientError>()?;
        if error.kind() != Some(ErrorKind::Authentication) {
            output::warn(&format!(
                "the token could not be revoked, so it stays valid until it expires: {error}"
            ));
        }
    }
    data_dir.set_login(None)?;
    context.format.print(&json!({"url": url, "signed_in": false}), |_| {
        format!("You are signed out of {url}.")
    })
}
