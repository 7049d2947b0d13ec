//! `berth session edit`, `withdraw` and `set`: changing what the next turns run with.

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::session::AgentSettings;

use super::SessionArg;
use super::show::describe;
use crate::input;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct QueuedMessage {
    #[command(flatten)]
    session: SessionArg,
    /// The message's turn [default: the last one that is queued]
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
}

impl QueuedMessage {
    async fn find(&self, client: &Client) -> Result<(SessionId, u32)> {
        let id = self.session.id(client).await?;
        let turn = match self.turn {
            Some(turn) => Some(turn),
            None => client.session(&id).await?.queued_turns.pop(),
        };
        let Some(turn) = turn else {
            fail!(
                MessageNotQueued,
                "no message is queued. To end a turn that has started: berth session interrupt \
                 {id}"
            )
        };
        Ok((id, turn))
    }

    pub(super) async fn edit(self, client: &Client, text: &str, format: Format) -> Result<()> {
        let text = if text == "-" { input::read_prompt(text)? } else { text.to_owned() };
        let (id, turn) = self.find(client).await?;
        let session = client.edit_message(&id, turn, text).await?;
        format.print(&session, |_| format!("The message of turn {turn} is edited."))
    }

    pub(super) async fn withdraw(self, client: &Client, format: Format) -> Result<()> {
        let (id, turn) = self.find(client).await?;
        let session = client.withdraw_message(&id, turn).await?;
        format.print(&session, |_| format!("The message of turn {turn} is withdrawn."))
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("setting").required(true).multiple(true))]
pub(crate) struct Set {
    #[command(flatten)]
    session: SessionArg,
    /// The model for the agent to use. Claude Code also takes `default`
    #[arg(long, group = "setting")]
    model: Option<String>,
    /// The permission mode, such as plan or default
    #[arg(long, value_name = "MODE", group = "setting")]
    permission_mode: Option<String>,
}

impl Set {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let id = self.session.id(client).await?;
        let settings = AgentSettings { model: self.model, permission_mode: self.permission_mode };
        format.print(&client.change_settings(&id, &settings).await?, describe)
    }
}
