//! Claude Code's own forms of starting, messaging and fetching a cloud session, which have no subcommand.

use std::process::ExitCode;

use anyhow::{Result, bail};
use berth_protocol::{SessionId, error_chain};
use serde_json::{Value, json};

use super::attach::attach;
use super::run::Turn;
use super::task::Task;
use super::teleport;
use crate::Context;
use crate::output::{self, Format};

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "From the current checkout, with no command")]
pub(crate) struct Dispatch {
    /// Start a session with this task, and show its first turn. With -p, the session to send to
    #[arg(long, visible_alias = "remote", value_name = "TASK|SESSION", num_args = 0..=1)]
    cloud: Option<Option<String>>,
    /// With --environment, start a session with this task. With --cloud, send this message. Neither waits
    #[arg(short, long, value_name = "TEXT", num_args = 0..=1, default_missing_value = "-")]
    print: Option<String>,
    /// Bring a session's branch, uncommitted work and conversation here
    #[arg(long, value_name = "SESSION", num_args = 0..=1, value_parser = SessionId::from_reference)]
    teleport: Option<Option<SessionId>>,
    #[command(flatten)]
    task: Task,
}

impl Dispatch {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let (cloud, has_settings) = (self.cloud.flatten(), self.task != Task::default());
        // A task may well end in a session's address.
        let session = cloud
            .as_deref()
            .filter(|text| !text.trim().contains(char::is_whitespace))
            .and_then(|text| SessionId::from_reference(text).ok());
        match (self.teleport, self.print, cloud, session) {
            (Some(id), None, None, _) if !has_settings => teleport::teleport(context, id).await?,
            (Some(_), ..) => bail!("--teleport takes no task and no settings"),
            (.., Some(_)) if has_settings => bail!("a session that exists takes no --environment or other settings"),
            (_, Some(message), Some(target), _) => return send(context, &target, Turn::text(&message)?).await,
            (_, None, _, Some(id)) => attach(&context.client().await?, &id, context.format, Default::default()).await?,
            (_, Some(task), None, _) | (_, None, Some(task), _) if self.task.environment.is_some() => {
                let request = self.task.request(context, Turn::text(&task)?, true).await?;
                let session = context.client().await?.create_session(&request).await?;
                let (id, url) = (session.session_id, session.url);
                print_line(context, json!({"ok": true, "session_id": id, "url": url}), format!("Created {id}\n{url}"))?;
            }
            (_, None, Some(task), _) => return Turn::following(task).start(context, self.task, true).await,
            _ => bail!("give a task as --cloud TASK, or as -p TASK with --environment ENV. See: berth --help"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn send(context: &Context, target: &str, message: String) -> Result<ExitCode> {
    let id = SessionId::from_reference(target);
    let sent = async { anyhow::Ok(context.client().await?.send_message(&id.clone()?, message).await?) };
    match sent.await {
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
            let (id, error) = (id.map_or(target.to_owned(), |id| id.to_string()), error_chain(error.as_ref()));
            output::error(&error);
            print_line(context, json!({"ok": false, "session_id": id, "error": error}), String::new())?;
            Ok(ExitCode::FAILURE)
        }
    }
}

/// Scripts written for Claude Code read the JSON as one line.
fn print_line(context: &Context, json: Value, text: String) -> Result<()> {
    Format::Text.print(&(), |()| if context.format == Format::Json { json.to_string() } else { text })
}
