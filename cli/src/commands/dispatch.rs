//! The forms with no subcommand: `--cloud`, `-p` and `--teleport`. They match Claude Code's flags.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use berth_protocol::{Failure, SessionRef};
use serde_json::{Value, json};

use super::session::attach;
use super::task::Task;
use super::turn::TurnFlags;
use super::{checkout_environment, teleport};
use crate::output::{self, Format};
use crate::session_ref::resolve;
use crate::stdin::StdinFlags;
use crate::{Context, error};

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "From the current checkout, with no command")]
pub(crate) struct Dispatch {
    /// With a task, start a session on this checkout's branch and show the reply. With a
    /// session, attach to it
    #[arg(long, visible_alias = "remote", value_name = "TASK|SESSION", num_args = 0..=1)]
    cloud: Option<Option<String>>,
    /// Print the session, and do not wait for the reply. With -e ENV, start this task. With
    /// --cloud SESSION, send this message
    #[arg(short, long, value_name = "TEXT", num_args = 0..=1, default_missing_value = "-")]
    print: Option<String>,
    /// Bring a session's branch, uncommitted work and conversation into this checkout
    #[arg(long, value_name = "SESSION", num_args = 0..=1)]
    teleport: Option<Option<SessionRef>>,
    /// With --cloud TASK, apply this checkout's berth.yaml without asking
    #[arg(short, long, requires = "cloud", conflicts_with = "environment")]
    yes: bool,
    #[command(flatten)]
    task: Task,
    #[command(flatten)]
    turn: TurnFlags,
}

impl Dispatch {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let cloud = self.cloud.flatten();
        let has_settings = self.task != Task::default() || self.yes;
        let turn = self.turn;
        // Text with spaces is a task, even if it ends in a session's URL.
        let session: Option<SessionRef> = cloud
            .as_deref()
            .filter(|text| !text.trim().contains(char::is_whitespace))
            .and_then(|text| text.parse().ok());
        // Scripts written for Claude Code expect `--cloud TASK --environment ENV` to print an id
        // and exit.
        let is_script = context.format == Format::Json || !std::io::stdout().is_terminal();
        let detaches = self.print.is_some() || (self.task.environment.is_some() && is_script);
        match (self.teleport, self.print, cloud, session) {
            (Some(session), None, None, _) if !has_settings && turn == TurnFlags::default() => {
                let id = match session {
                    Some(session) => Some(resolve(&context.client().await?, &session).await?),
                    None => None,
                };
                teleport::teleport(context, id).await?
            }
            (Some(_), ..) => fail!(
                InvalidArguments,
                "--teleport cannot be combined with a task or with session flags. Run it alone: \
                 berth --teleport [SESSION]"
            ),
            (.., Some(_)) if has_settings => {
                fail!(
                    InvalidArguments,
                    "--environment and the other session flags apply only to a new session. \
                     Remove them to use this session"
                )
            }
            _ if detaches && turn.verbosity != Default::default() => {
                fail!(
                    InvalidArguments,
                    "--verbose has nothing to show, because this command does not wait for the \
                     turn. Use: berth run --verbose"
                )
            }
            (_, Some(message), Some(target), _) => {
                return send(context, &target, &message, &turn).await;
            }
            (_, None, _, Some(session)) => {
                require!(
                    !turn.detach && turn.stdin == StdinFlags::default() && turn.attach.is_empty(),
                    InvalidArguments,
                    "--attach, --detach, --stdin and --no-stdin need a message to send. Add -p \
                     MESSAGE"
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
                let checkout = self.task.own_checkout();
                let mut request = turn.request(context, self.task, &task, true).await?;
                if let Some(checkout) = checkout.filter(|_| request.environment.is_none()) {
                    request.environment =
                        checkout_environment::prepare(context, &checkout, self.yes).await?;
                }
                return turn.start(context, &request).await;
            }
            _ => fail!(
                InvalidArguments,
                "there is no task to start. Use --cloud TASK, or -p TASK with --environment ENV. \
                 See: berth --help"
            ),
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn send(context: &Context, target: &str, prompt: &str, turn: &TurnFlags) -> Result<ExitCode> {
    let mut session_id = target.to_owned();
    let sent = async {
        let session = target.parse()?;
        let client = context.client().await?;
        let id = resolve(&client, &session).await?;
        session_id = id.to_string();
        anyhow::Ok(client.send_message(&id, &turn.message(context, prompt).await?).await?)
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
            let failure = error::to_failure(&error);
            output::error(&failure);
            let Failure { code, message } = failure;
            let json =
                json!({"ok": false, "session_id": session_id, "error": message, "code": code});
            print_line(context, json, String::new())?;
            Ok(ExitCode::FAILURE)
        }
    }
}

/// Scripts written for Claude Code read the JSON as one line.
fn print_line(context: &Context, json: Value, text: String) -> Result<()> {
    Format::Text
        .print(&(), |()| if context.format == Format::Json { json.to_string() } else { text })
}
