//! Claude Code's own forms of starting, messaging and fetching a cloud session, which have no
//! subcommand.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use berth_protocol::{SessionRef, error_chain};
use serde_json::{Value, json};

use super::attach::attach;
use super::run::Turn;
use super::task::Task;
use super::teleport;
use crate::Context;
use crate::output::{self, Format};
use crate::session_ref::resolve;
use crate::stdin::StdinFlags;

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "From the current checkout, with no command")]
pub(crate) struct Dispatch {
    /// Start a session on this checkout's branch and show its first turn, or attach to a session
    #[arg(long, visible_alias = "remote", value_name = "TASK|SESSION", num_args = 0..=1)]
    cloud: Option<Option<String>>,
    /// Without waiting, start this task (with -e ENV) or send this message (with --cloud SESSION)
    #[arg(short, long, value_name = "TEXT", num_args = 0..=1, default_missing_value = "-")]
    print: Option<String>,
    /// Bring a session's branch, uncommitted work and conversation here
    #[arg(long, value_name = "SESSION", num_args = 0..=1)]
    teleport: Option<Option<SessionRef>>,
    #[command(flatten)]
    task: Task,
    #[command(flatten)]
    turn: Turn,
}

impl Dispatch {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let (cloud, has_settings) = (self.cloud.flatten(), self.task != Task::default());
        let turn = self.turn;
        // A task may well end in a session's address.
        let session: Option<SessionRef> = cloud
            .as_deref()
            .filter(|text| !text.trim().contains(char::is_whitespace))
            .and_then(|text| text.parse().ok());
        // Scripts written for Claude Code expect `--cloud TASK --environment ENV` to print an id
        // and exit.
        let is_script = context.format == Format::Json || !std::io::stdout().is_terminal();
        let detaches = self.print.is_some() || (self.task.environment.is_some() && is_script);
        match (self.teleport, self.print, cloud, session) {
            (Some(session), None, None, _) if !has_settings && turn == Turn::default() => {
                let id = match session {
                    Some(session) => Some(resolve(&context.client().await?, &session).await?),
                    None => None,
                };
                teleport::teleport(context, id).await?
            }
            (Some(_), ..) => bail!("--teleport takes no task and no settings"),
            (.., Some(_)) if has_settings => {
                bail!("a session that exists takes no --environment or other settings")
            }
            _ if detaches && turn.verbosity != Default::default() => {
                bail!(
                    "this form does not wait for the turn, so --verbose has nothing to show. Use: berth run --verbose"
                )
            }
            (_, Some(message), Some(target), _) => {
                return send(context, &target, &message, turn.stdin).await;
            }
            (_, None, _, Some(session)) => {
                ensure!(
                    !turn.detach && turn.stdin == StdinFlags::default(),
                    "to send a message, add -p MESSAGE"
                );
                let client = context.client().await?;
                attach(&client, &resolve(&client, &session).await?, context.format, turn.verbosity)
                    .await?
            }
            (_, Some(task), None, _) | (_, None, Some(task), _)
                if detaches && self.task.environment.is_some() =>
            {
                let request = turn.request(context, self.task, &task, true).await?;
                let session = context.client().await?.create_session(&request).await?;
                let (id, url) = (session.session_id, session.url);
                print_line(
                    context,
                    json!({"ok": true, "session_id": id, "url": url}),
                    format!("Created {id}\n{url}"),
                )?;
            }
            (_, None, Some(task), _) => {
                return turn
                    .start(context, &turn.request(context, self.task, &task, true).await?)
                    .await;
            }
            _ => bail!(
                "give a task as --cloud TASK, or as -p TASK with --environment ENV. See: berth --help"
            ),
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn send(
    context: &Context,
    target: &str,
    prompt: &str,
    stdin: StdinFlags,
) -> Result<ExitCode> {
    let mut named = target.to_owned();
    let sent = async {
        let (session, client) = (target.parse()?, context.client().await?);
        let id = resolve(&client, &session).await?;
        named = id.to_string();
        anyhow::Ok(client.send_message(&id, &stdin.message(prompt).await?).await?)
    };
    let sent = sent.await;
    match sent {
        Ok(sent) => {
            let (id, url) = (sent.session_id, sent.url);
            print_line(
                context,
                json!({"ok": true, "session_id": id, "url": url}),
                format!("Sent to cloud session.\n{id}\n{url}"),
            )?;
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => {
            let error = error_chain(error.as_ref());
            output::error(&error);
            print_line(
                context,
                json!({"ok": false, "session_id": named, "error": error}),
                String::new(),
            )?;
            Ok(ExitCode::FAILURE)
        }
    }
}

/// Scripts written for Claude Code read the JSON as one line.
fn print_line(context: &Context, json: Value, text: String) -> Result<()> {
    Format::Text
        .print(&(), |()| if context.format == Format::Json { json.to_string() } else { text })
}
