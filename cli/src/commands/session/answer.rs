//! `berth session answer`.

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::session::Session;

use super::SessionArg;
use crate::prompts;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").required(true))]
pub(crate) struct AnswerFlags {
    #[command(flatten)]
    session: SessionArg,
    /// Approve the permission request
    #[arg(long, group = "verdict")]
    allow: bool,
    /// Deny the request
    #[arg(long, group = "verdict")]
    deny: bool,
    /// Answer a question with an option's number, or in your own words. Give it once for each
    /// question
    #[arg(long, value_name = "TEXT", group = "verdict")]
    reply: Vec<String>,
    /// With --deny, a message for the agent
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["allow", "reply"])]
    message: Option<String>,
    /// The id of the request to answer [default: the oldest open request]
    #[arg(long, value_name = "ID")]
    request: Option<String>,
}

impl AnswerFlags {
    pub(super) async fn send(self, client: &Client) -> Result<Session> {
        let id = &self.session.id(client).await?;
        let prompts = client.session(id).await?.prompts;
        let prompt = prompts
            .iter()
            .find(|prompt| self.request.as_ref().is_none_or(|wanted| *wanted == prompt.request_id));
        let prompt = prompt.ok_or_else(|| {
            failure!(
                PromptNotOpen,
                "the session is not waiting for that answer. To see what it is waiting for: berth \
                 session show {id}"
            )
        })?;
        let answer = match prompts::approval(prompt, &self.reply) {
            _ if self.deny => prompts::denial(prompt, self.message),
            Ok(answer) => answer,
            Err(0) => fail!(
                InvalidArguments,
                "the session is asking for permission, so --reply does not apply. Use --allow or \
                 --deny"
            ),
            Err(count) => {
                fail!(
                    InvalidArguments,
                    "the session asks {count} question(s). Give --reply once for each:\n{}",
                    prompts::describe(prompt)
                )
            }
        };
        Ok(client.answer(id, &answer).await?)
    }
}
