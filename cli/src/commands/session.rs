//! `berth session`.

mod list;

use berth_protocol::Failure;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::session::{Export, Fork, Session, State};
use berth_protocol::session_list::SessionUpdate;
use berth_protocol::{SessionId, SessionRef};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use super::attach::attach;
use super::events::print_events;
use super::limits::{BudgetFlags, describe_budget};
use super::pull_request::{PullRequestFlags, propose};
use super::retry::Retry;
use crate::follow::Follower;
use crate::output::{self, Format, age, fields, list, table};
use crate::session_ref::{resolve, resolve_all};
use crate::view::Verbosity;
use crate::{Context, ask};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// List your sessions, newest first
    #[command(alias = "ls", after_help = super::examples::SESSION_LIST)]
    List(list::List),
    /// Show a session's state, branch and start steps
    #[command(alias = "view")]
    Show(One),
    /// Change a session's title
    Rename {
        #[command(flatten)]
        one: One,
        /// The new title
        title: String,
    },
    /// Print a session's stored events
    Events {
        #[command(flatten)]
        one: One,
        /// Go on until the session ends. JSON is then one event a line
        #[arg(short, long)]
        follow: bool,
    },
    /// Show a session's conversation and join it. Each line of stdin is an answer or a message
    Attach {
        #[command(flatten)]
        one: One,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Answer the prompt that a session is waiting on
    Answer(Answering),
    /// Interrupt the running turn
    Interrupt {
        #[command(flatten)]
        one: One,
        /// Only this turn. If it has finished, nothing happens
        #[arg(long, value_name = "N")]
        turn: Option<u32>,
    },
    /// Start a failed session again, with its environment as it is now and the messages that were
    /// waiting
    Retry(Retry),
    /// Let every user read a session
    Share(One),
    /// Make a shared session private again
    Unshare(One),
    /// Push a session's work and open a pull request for it. Its later turns push too
    Pr {
        #[command(flatten)]
        one: One,
        #[command(flatten)]
        flags: PullRequestFlags,
    },
    /// Change a session's limits on cost and time
    Limit {
        #[command(flatten)]
        one: One,
        #[command(flatten)]
        budget: BudgetFlags,
    },
    /// List the connections that a session was allowed or refused
    Egress(One),
    /// Print a patch of all the session's work, committed or not
    Diff(One),
    /// Store a session's files and end its sandbox, once no turn is running. A message wakes it
    Suspend(One),
    /// Copy a session's files and conversation to a new session and branch
    Fork {
        #[command(flatten)]
        one: One,
        /// As they were after this turn [default: the latest]
        #[arg(long, value_name = "N")]
        at_turn: Option<u32>,
    },
    /// Store sessions' files and end them. Their events and files stay for the server's retention
    /// period
    Archive(Several),
    /// Restore archived sessions. A message wakes each
    Unarchive(Several),
    /// End sessions, and remove them with their events and files
    #[command(alias = "rm")]
    Delete(Several),
}

#[derive(clap::Args)]
pub(crate) struct One {
    /// The session: its id or the start of it, its URL, or `last`
    session: SessionRef,
}

impl One {
    async fn id(&self, client: &Client) -> Result<SessionId> {
        resolve(client, &self.session).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Several {
    /// The sessions: each an id or the start of it, a URL, or `last`
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<SessionRef>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").required(true))]
pub(crate) struct Answering {
    #[command(flatten)]
    one: One,
    /// Give permission
    #[arg(long, group = "verdict")]
    allow: bool,
    /// Refuse
    #[arg(long, group = "verdict")]
    deny: bool,
    /// Reply to a question, with an option's number or in words. Once for each question
    #[arg(long, value_name = "TEXT", group = "verdict")]
    reply: Vec<String>,
    /// What to tell the agent with --deny
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["allow", "reply"])]
    message: Option<String>,
    /// The prompt's request id [default: the oldest that is open]
    #[arg(long, value_name = "ID")]
    request: Option<String>,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let (client, format) = (&context.client().await?, context.format);
        let state = |session: &Session| format!("{} is {}.", session.session_id, session.state);
        let done = match self {
            Self::Retry(retry) => return retry.execute(context, client).await,
            Self::List(list) => list.execute(client, format).await,
            Self::Rename { one, title } => {
                let renamed = client
                    .update_session(&one.id(client).await?, &SessionUpdate { title: Some(title) })
                    .await?;
                format.print(&renamed, |session| {
                    format!("{} is renamed: {}", session.session_id, session.title)
                })
            }
            Self::Show(one) => {
                format.print(&client.session(&one.id(client).await?).await?, describe)
            }
            Self::Events { one, follow } => {
                print_events(client, &one.id(client).await?, follow, format).await
            }
            Self::Attach { one, verbosity } => {
                attach(client, &one.id(client).await?, format, verbosity).await
            }
            Self::Answer(answering) => format.print(&answering.send(client).await?, state),
            Self::Interrupt { one, turn } => {
                interrupt(client, &one.id(client).await?, turn, format).await
            }
            Self::Limit { one, budget } => {
                let id = one.id(client).await?;
                let old = client.session(&id).await?.budget;
                let patch = berth_protocol::patch::Patch::between(&old, &budget.over(old));
                format.print(&client.update_budget(&id, &patch).await?, describe)
            }
            Self::Share(one) => format
                .print(&client.share_session(&one.id(client).await?, true).await?, |session| {
                    session.url.clone()
                }),
            Self::Unshare(one) => format
                .print(&client.share_session(&one.id(client).await?, false).await?, |_| {
                    "It is private.".into()
                }),
            Self::Pr { one, flags } => propose(client, &one.id(client).await?, flags, format).await,
            Self::Egress(one) => print_egress(client, &one.id(client).await?, format).await,
            Self::Diff(one) => print_diff(client, &one.id(client).await?, format).await,
            Self::Suspend(one) => {
                format.print(&suspend(client, &one.id(client).await?).await?, state)
            }
            Self::Fork { one, at_turn } => format.print(
                &client.fork_session(&one.id(client).await?, &Fork { at_turn }).await?,
                |fork| {
                    output::note(format_args!(
                        "The fork is on the branch {}. A message starts it.",
                        fork.branch
                    ));
                    fork.session_id.to_string()
                },
            ),
            Self::Unarchive(several) => {
                for id in &resolve_all(client, &several.sessions).await? {
                    format.print(&client.unarchive_session(id).await?, state)?;
                }
                Ok(())
            }
            Self::Archive(several) => {
                let ids = resolve_all(client, &several.sessions).await?;
                let mut archived =
                    futures_util::stream::iter(&ids).map(|id| archive(client, id)).buffered(16);
                while let Some(session) = archived.try_next().await? {
                    format.print(&session, state)?;
                }
                Ok(())
            }
            Self::Delete(several) => {
                for id in &resolve_all(client, &several.sessions).await? {
                    client.delete_session(id).await?;
                    format.print(&json!({"session_id": id, "deleted": true}), |_| {
                        format!("{id} is deleted.")
                    })?;
                }
                Ok(())
            }
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

fn describe(session: &Session) -> String {
    let steps = session
        .steps
        .iter()
        .map(|step| format!("{:9}{:8}{}", step.name, step.status, output::duration(step.ms)));
    fields([
        ("Session", session.session_id.to_string()),
        ("Title", session.title.clone()),
        ("State", session.state.to_string()),
        ("Because", session.suspended_because.clone().unwrap_or_default()),
        ("Waiting", session.waiting.clone().unwrap_or_default()),
        (
            "Background",
            if session.background_jobs { "Jobs that a turn started are running" } else { "" }
                .into(),
        ),
        (
            "Stopping",
            list(session.becomes.map(|state| format!("Storing its files, and then {state}")), ""),
        ),
        ("Checkpoint", session.checkpoint_error.clone().unwrap_or_default()),
        ("Error", session.error.clone().unwrap_or_default()),
        ("Prompts", list(session.prompts.iter().map(ask::describe), "\n")),
        ("Environment", session.environment.clone()),
        ("Agent", session.agent.to_string()),
        ("Repositories", list(&session.repositories, "\n")),
        ("Upload", session.upload.as_ref().map_or(String::new(), |upload| upload.name.clone())),
        ("Ref", session.git_ref.clone().unwrap_or_default()),
        ("Branch", session.branch.clone()),
        ("Pull request", session.pull_requests.join("\n")),
        ("Fork of", list(&session.forked_from, "")),
        ("Shared by", list(session.shared.then_some(&session.owner), "")),
        ("Auto-fix", if session.auto_fix { "on" } else { "" }.into()),
        ("Routine", list(&session.routine_id, "")),
        (
            "Cost",
            list((session.usage.cost_usd > 0.0).then(|| output::cost(session.usage.cost_usd)), ""),
        ),
        ("Limits", describe_budget(session.budget)),
        ("Steps", list(steps, "\n")),
        ("Turns", session.turns.to_string()),
        ("Started", age(session.created_at)),
        ("URL", session.url.clone()),
    ])
}

impl Answering {
    async fn send(self, client: &Client) -> Result<Session> {
        let id = &self.one.id(client).await?;
        let prompts = client.session(id).await?.prompts;
        let prompt = prompts
            .iter()
            .find(|prompt| self.request.as_ref().is_none_or(|wanted| *wanted == prompt.request_id));
        let prompt = prompt.ok_or(anyhow!("the session is not waiting for that answer"))?;
        let answer = match ask::approval(prompt, &self.reply) {
            _ if self.deny => ask::refusal(prompt, self.message),
            Ok(answer) => answer,
            Err(0) => bail!("the session asks for permission: use --allow or --deny"),
            Err(count) => {
                bail!(
                    "the session asks {count} question(s): give --reply once for each\n{}",
                    ask::describe(prompt)
                )
            }
        };
        Ok(client.answer(id, &answer).await?)
    }
}

async fn interrupt(
    client: &Client,
    id: &SessionId,
    turn: Option<u32>,
    format: Format,
) -> Result<()> {
    let before = client.session(id).await?;
    let turn = turn.or(before.current_turn);
    format.print(&client.interrupt(id, turn).await?, |after| match turn {
        Some(turn) if Some(turn) != before.current_turn => {
            format!("Turn {turn} has finished already.")
        }
        None if before.background_jobs => {
            format!("No turn is running. To end its background jobs: berth session suspend {id}")
        }
        None if after.last_event == before.last_event => "No turn is running.".into(),
        _ => "Interrupted.".into(),
    })
}

/// Returns once the session is archived.
async fn archive(client: &Client, id: &SessionId) -> Result<Session> {
    let mut session = client.archive_session(id).await?;
    if session.becomes.is_some() {
        output::note(format_args!(
            "Still storing the files of {id}. It is archived when that is done, even if you stop waiting."
        ));
        let mut follower = Follower::new(client, id, session.last_event);
        while follower.next().await?.event != Event::Archived {}
        session = client.session(id).await?;
    }
    session.checkpoint_error.iter().for_each(|error| output::warn(error));
    Ok(session)
}

/// Returns once the sandbox is gone.
async fn suspend(client: &Client, id: &SessionId) -> Result<Session> {
    let asked = client.suspend_session(id).await?;
    match asked.state {
        State::Suspended => return Ok(asked),
        State::Queued => bail!("the session is queued, and has no sandbox yet"),
        _ if asked.current_turn.is_none() => {}
        State::NeedsInput => output::note(format_args!(
            "Its turn is waiting for your answer, and it is suspended after that turn. Answer with \
             `berth session answer {id}`, or end the turn with `berth session interrupt {id}`."
        )),
        _ => output::note(format_args!(
            "Waiting for the turn to finish. To end it now: berth session interrupt {id}"
        )),
    }
    let mut follower = Follower::new(client, id, asked.last_event);
    loop {
        match follower.next().await?.event {
            Event::Suspended { .. } => return Ok(client.session(id).await?),
            Event::CheckpointFailed(Failure { message, .. })
            | Event::Failed(Failure { message, .. }) => bail!(message),
            Event::Archived | Event::Requeued { .. } => {
                bail!("the session's sandbox ended another way. See: berth session show {id}")
            }
            _ => {}
        }
    }
}

async fn print_diff(client: &Client, id: &SessionId, format: Format) -> Result<()> {
    let (chunks, left_out) = client.export(id, Export::Diff).await?;
    left_out.iter().for_each(|notice| output::warn(notice));
    let mut chunks = std::pin::pin!(chunks);
    // Whole lines are written, so that no character is split on a terminal.
    let mut pending = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        pending.extend(&chunk);
        if format == Format::Text && chunk.contains(&b'\n') {
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            output::write(pending.drain(..whole))?;
        }
    }
    match format {
        Format::Text => output::write(pending),
        Format::Json => format
            .print(&json!({"session_id": id, "diff": String::from_utf8_lossy(&pending), "left_out": left_out}), |_| {
                String::new()
            }),
    }
}

async fn print_egress(client: &Client, id: &SessionId, format: Format) -> Result<()> {
    let mut records = Vec::new();
    while let page @ [_, ..] = &client.egress(id, records.len() as u64).await?[..] {
        records.extend_from_slice(page);
    }
    format.print(&records, |records| {
        let rows = records.iter().map(|r| {
            [
                format!("{:.0}", r.time),
                r.host.to_string(),
                r.port.to_string(),
                r.decision.to_string(),
                r.rule.clone(),
            ]
        });
        table(
            ["TIME", "HOST", "PORT", "DECISION", "RULE"],
            rows,
            "The session has made no connections.",
        )
    })
}
