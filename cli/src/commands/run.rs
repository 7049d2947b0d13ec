//! `berth run` and `berth send`.

use std::process::ExitCode;

use anyhow::Result;
use berth_protocol::SessionRef;

use super::task::Task;
use super::turn::TurnFlags;
use crate::checkout::Checkout;
use crate::session_ref::resolve;
use crate::{Context, output};

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    task: Task,
    #[command(flatten)]
    turn: TurnFlags,
    /// The task, or - to read it from stdin
    prompt: String,
}

#[derive(clap::Args)]
pub(crate) struct Send {
    /// The session: its id, the start of its id, its URL, or `last`
    session: SessionRef,
    /// The model for this turn and those after it, or `default`
    #[arg(long)]
    model: Option<String>,
    /// The permission mode for this turn and those after it, such as plan or default
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<String>,
    #[command(flatten)]
    turn: TurnFlags,
    /// The message, or - to read it from stdin
    prompt: String,
}

impl Run {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let request = self.turn.request(context, self.task, &self.prompt, false).await?;
        if request.repositories.is_empty() && request.upload.is_none() {
            warn_if_in_checkout();
        }
        self.turn.start(context, &request).await
    }
}

/// Warns a user who is in a checkout, and may expect the session to have it.
fn warn_if_in_checkout() {
    // Look for `.git` first, because running git would slow every start that has no repository.
    let here = std::env::current_dir().unwrap_or_default();
    let Some(root) = here.ancestors().find(|dir| dir.join(".git").exists()) else { return };
    let Ok(checkout) = Checkout::find(root) else { return };
    let clone = checkout.remotes().first().map(|remote| {
        let url = remote.repository.to_string();
        let name = url
            .strip_prefix("https://github.com/")
            .map_or(&*url, |name| name.trim_end_matches(".git"));
        format!(
            "\n  from your pushed branch:  berth --cloud TASK\n  from its default branch:  berth \
             run --repo {name} TASK"
        )
    });
    output::warn(&format!(
        "this session has no repository. To start a session with this checkout:{}\n  with your \
         local changes:  berth run --repo . TASK",
        clone.unwrap_or_default()
    ));
}

impl Send {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let client = context.client().await?;
        let id = resolve(&client, &self.session).await?;
        let mut message = self.turn.message(context, &self.prompt).await?;
        (message.model, message.permission_mode) = (self.model, self.permission_mode);
        let sent = client.send_message(&id, &message).await?;
        self.turn.wait_and_print(context, &client, sent).await
    }
}
