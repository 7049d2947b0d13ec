//! `berth open`, `berth login` and `berth logout`.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use berth_protocol::client::{Client, ClientError};
use berth_protocol::{Digest, ErrorKind, Secret, SessionRef};
use serde_json::json;

use super::token::Revocation;
use crate::data_folder::ClientFile;
use crate::session_ref::resolve;
use crate::{Context, browser, output};

#[derive(clap::Args)]
pub(crate) struct Open {
    /// The session to show: its id or the start of it, its URL, or `last`
    session: Option<SessionRef>,
}

#[derive(clap::Args)]
pub(crate) struct Login {
    /// The server's address
    url: String,
}

impl Open {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let page = match &self.session {
            Some(session) => format!("sessions/{}", resolve(&client, session).await?),
            None => String::new(),
        };
        let link = client.sign_in_link().await?.token.ok_or(anyhow!("the server gave no link"))?;
        // A fragment reaches no server's log.
        let url = format!("{}/{page}#link={}", client.url(), link.expose());
        browser::show(&url);
        context.format.print(&json!({"url": url}), |_| {
            output::note("This address signs one browser in, within five minutes.");
            url.clone()
        })
    }
}

impl Login {
    /// The token is made here, and only its digest goes through the browser.
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let token = Secret::new(format!("berth_{}", browser::random_text()));
        let (client, digest) =
            (Client::new(self.url.trim(), token.clone())?, Digest::of(token.expose()).hex());
        client
            .sign_in_options()
            .await
            .with_context(|| format!("{} does not answer as berth does", client.url()))?;
        let page = format!("{}/login/{digest}", client.url());
        output::note(format_args!(
            "Open this in any browser, and approve the code {:.8}.\n{page}",
            digest.to_uppercase()
        ));
        browser::show(&page);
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
        let user = tokio::time::timeout(browser::PATIENCE, approved)
            .await
            .map_err(|_| anyhow!("nobody approved it within 15 minutes"))??;
        context.folder()?.set_login(Some(&ClientFile { url: client.url().into(), token }))?;
        context.format.print(&user, |user| {
            format!("You are signed in to {} as {}.", client.url(), user.email)
        })
    }
}

pub(crate) async fn log_out(context: &Context, revocation: &Revocation) -> Result<()> {
    let folder = context.folder()?;
    let ClientFile { url, token } =
        folder.login().ok_or(anyhow!("this terminal is not signed in with `berth login`"))?;
    if let Err(error) = revocation.revoke(&Client::new(&url, token)?, "current").await {
        let error = error.downcast::<ClientError>()?;
        if error.kind() != Some(ErrorKind::Authentication) {
            output::warn(&format!(
                "The token could not be revoked, and works until it expires: {error}"
            ));
        }
    }
    folder.set_login(None)?;
    context.format.print(&json!({"url": url, "signed_in": false}), |_| {
        format!("You are signed out of {url}.")
    })
}
