//! `berth session retry`.

use std::process::ExitCode;

use anyhow::Result;
use berth_protocol::SessionRef;
use berth_protocol::client::Client;

use super::run::Turn;
use crate::Context;
use crate::session_ref::resolve;
use crate::view::Verbosity;

#[derive(clap::Args)]
pub(crate) struct Retry {
    /// The session: its id or the start of it, its URL, or `last`
    session: SessionRef,
    /// Return once the session is queued
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    verbosity: Verbosity,
}

impl Retry {
    /// Shows every turn that was waiting, and exits with the status of the last.
    pub(crate) async fn execute(self, context: &Context, client: &Client) -> Result<ExitCode> {
        let sent = client.retry_session(&resolve(client, &self.session).await?).await?;
        let turn = Turn {
            detach: self.detach,
            verbosity: self.verbosity,
            shows_earlier: true,
            ..Turn::default()
        };
        turn.conclude(context, client, sent).await
    }
}
