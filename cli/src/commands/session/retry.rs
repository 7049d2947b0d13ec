//! `berth session retry`.

use std::process::ExitCode;

use anyhow::Result;
use berth_protocol::SessionRef;
use berth_protocol::client::Client;

use crate::Context;
use crate::commands::turn::TurnFlags;
use crate::session_ref::resolve;
use crate::view::Verbosity;

#[derive(clap::Args)]
pub(crate) struct Retry {
    /// The session: its id, the start of its id, its URL, or `last`
    session: SessionRef,
    /// Exit as soon as the session is queued
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    verbosity: Verbosity,
}

impl Retry {
    /// Shows every turn that was waiting, and exits with the status of the last.
    pub(crate) async fn execute(self, context: &Context, client: &Client) -> Result<ExitCode> {
        let sent = client.retry_session(&resolve(client, &self.session).await?).await?;
        let turn = TurnFlags {
            detach: self.detach,
            verbosity: self.verbosity,
            shows_earlier: true,
            ..TurnFlags::default()
        };
        turn.wait_and_print(context, client, sent).await
    }
}
