//! `berth session`.

mod add_repo;
mod answer;
mod attach;
mod diff;
mod events;
mod list;
mod next_turns;
mod ports;
mod retry;
mod show;
mod stop;

use std::process::ExitCode;

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::overview::Seen;
use berth_protocol::patch::Patch;
use berth_protocol::session::{Fork, Session};
use berth_protocol::session_list::SessionUpdate;
use berth_protocol::{SessionId, SessionRef};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use self::answer::AnswerFlags;
pub(super) use self::attach::attach;
use self::diff::{print_changed_files, print_diff};
use self::events::print_events;
use self::next_turns::{QueuedMessage, Set};
use self::ports::{open_preview, print_ports, share_preview};
use self::retry::Retry;
use self::show::{describe, print_egress};
use self::stop::{archive, interrupt, suspend};
use super::limits::BudgetFlags;
use super::pull_request::{PullRequestFlags, open_pull_request};
use crate::session_ref::{resolve, resolve_all};
use crate::view::Verbosity;
use crate::{Context, output};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// List your sessions, newest first
    #[command(alias = "ls", after_help = super::examples::SESSION_LIST)]
    List(list::List),
    /// Show a session's state, branch and start-up steps
    #[command(alias = "view")]
    Show(SessionArg),
    /// Change a session's title
    Rename {
        #[command(flatten)]
        session: SessionArg,
        /// The new title
        title: String,
    },
    /// Print a session's event log
    Events {
        #[command(flatten)]
        session: SessionArg,
        /// Keep printing new events until the session ends. With JSON, each event is then one line
        #[arg(short, long)]
        follow: bool,
    },
    /// Show a session's conversation and join it. Each line of stdin is sent as an answer or a
    /// message
    Attach {
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Answer a session's question or permission request
    Answer(AnswerFlags),
    /// Replace the text of a message whose turn has not started
    Edit {
        #[command(flatten)]
        message: QueuedMessage,
        /// The new text, or - to read it from stdin
        text: String,
    },
    /// Take back a message whose turn has not started
    Withdraw(QueuedMessage),
    /// Change the model or the permission mode, from the next turn on
    Set(Set),
    /// Interrupt the running turn
    Interrupt {
        #[command(flatten)]
        session: SessionArg,
        /// Interrupt only this turn. If it has finished, nothing happens
        #[arg(long, value_name = "N")]
        turn: Option<u32>,
    },
    /// Start a failed session again. It uses the environment's current settings, and runs the
    /// messages that were waiting
    Retry(Retry),
    /// Mark sessions' results as seen, so that the console stops pointing them out
    MarkSeen {
        /// The sessions [default: all of yours]
        #[arg(value_name = "SESSION")]
        sessions: Vec<SessionRef>,
    },
    /// Let every user read a session, or open one of its previews
    Share(ShareArgs),
    /// Make a shared session or preview private again
    Unshare(ShareArgs),
    /// List the ports on which a session listens, with the URLs of their previews
    Ports(SessionArg),
    /// Open a port's preview in your browser
    Preview {
        #[command(flatten)]
        session: SessionArg,
        /// The session's port
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
        /// The path to open [default: /]
        path: Option<String>,
    },
    /// Clone one more repository into a session, with the same token and push rules as the others
    AddRepo(add_repo::AddRepo),
    /// Push a session's work and open a pull request. Later turns then push too
    Pr {
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        flags: PullRequestFlags,
    },
    /// Change a session's limits on cost and time
    Limit {
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        budget: BudgetFlags,
    },
    /// List the connections that a session was allowed or refused
    Egress(SessionArg),
    /// Print all of a session's work as a patch, including uncommitted changes
    Diff {
        #[command(flatten)]
        session: SessionArg,
        /// List the changed files, with the lines added and deleted in each
        #[arg(long)]
        stat: bool,
    },
    /// Save a session's files and stop its sandbox, after any running turn. The next message
    /// resumes the session
    Suspend(SessionArg),
    /// Copy a session's files and conversation to a new session and branch
    Fork {
        #[command(flatten)]
        session: SessionArg,
        /// Copy the session as it was after this turn [default: the latest turn]
        #[arg(long, value_name = "N")]
        at_turn: Option<u32>,
    },
    /// Save sessions' files and end the sessions. Their events and files are kept for the server's
    /// retention period
    Archive(SessionArgs),
    /// Restore archived sessions. The next message resumes each one
    Unarchive(SessionArgs),
    /// Stop sessions, and delete them with their events and files
    #[command(alias = "rm")]
    Delete(SessionArgs),
}

#[derive(clap::Args)]
pub(crate) struct SessionArg {
    /// The session: its id, the start of its id, its URL, or `last`
    session: SessionRef,
}

impl SessionArg {
    async fn id(&self, client: &Client) -> Result<SessionId> {
        resolve(client, &self.session).await
    }
}

#[derive(clap::Args)]
pub(crate) struct ShareArgs {
    #[command(flatten)]
    session: SessionArg,
    /// Apply to the preview of this port, and not to the session
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
}

#[derive(clap::Args)]
pub(crate) struct SessionArgs {
    /// The sessions. Each is an id, the start of an id, a URL, or `last`
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<SessionRef>,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let (client, format) = (&context.client().await?, context.format);
        let state = |session: &Session| format!("{} is {}.", session.session_id, session.state);
        let done = match self {
            Self::Retry(retry) => return retry.execute(context, client).await,
            Self::List(list) => list.execute(client, format).await,
            Self::Rename { session, title } => {
                let renamed = client
                    .update_session(
                        &session.id(client).await?,
                        &SessionUpdate { title: Some(title) },
                    )
                    .await?;
                format.print(&renamed, |session| {
                    format!("{} is renamed: {}", session.session_id, session.title)
                })
            }
            Self::Show(session) => {
                format.print(&client.session(&session.id(client).await?).await?, describe)
            }
            Self::Events { session, follow } => {
                print_events(client, &session.id(client).await?, follow, format).await
            }
            Self::Attach { session, verbosity } => {
                attach(client, &session.id(client).await?, format, verbosity).await
            }
            Self::Answer(flags) => format.print(&flags.send(client).await?, state),
            Self::Edit { message, text } => message.edit(client, &text, format).await,
            Self::Withdraw(message) => message.withdraw(client, format).await,
            Self::Set(set) => set.execute(client, format).await,
            Self::Interrupt { session, turn } => {
                interrupt(client, &session.id(client).await?, turn, format).await
            }
            Self::Limit { session, budget } => {
                let id = session.id(client).await?;
                let old = client.session(&id).await?.budget;
                let patch = Patch::between(&old, &budget.apply_to(old));
                format.print(&client.update_budget(&id, &patch).await?, describe)
            }
            Self::MarkSeen { sessions } => {
                let ids = resolve_all(client, &sessions).await?;
                for session_id in
                    ids.iter().cloned().map(Some).chain(ids.is_empty().then_some(None))
                {
                    client.mark_seen(&Seen { session_id, through: None }).await?;
                }
                format.print(&json!({"seen": true}), |_| "Marked as seen.".into())
            }
            Self::Ports(session) => print_ports(client, &session.id(client).await?, format).await,
            Self::Preview { session, port, path } => {
                open_preview(client, &session.id(client).await?, port, path, format).await
            }
            Self::Share(ShareArgs { session, port: Some(port) }) => {
                share_preview(client, &session.id(client).await?, port, true, format).await
            }
            Self::Unshare(ShareArgs { session, port: Some(port) }) => {
                share_preview(client, &session.id(client).await?, port, false, format).await
            }
            Self::Share(ShareArgs { session, port: None }) => format
                .print(&client.share_session(&session.id(client).await?, true).await?, |session| {
                    session.url.clone()
                }),
            Self::Unshare(ShareArgs { session, port: None }) => format.print(
                &client.share_session(&session.id(client).await?, false).await?,
                |session| format!("{} is now private.", session.session_id),
            ),
            Self::AddRepo(add) => add.execute(client, format).await,
            Self::Pr { session, flags } => {
                open_pull_request(client, &session.id(client).await?, flags, format).await
            }
            Self::Egress(session) => print_egress(client, &session.id(client).await?, format).await,
            Self::Diff { session, stat: false } => {
                print_diff(client, &session.id(client).await?, format).await
            }
            Self::Diff { session, stat: true } => {
                print_changed_files(client, &session.id(client).await?, format).await
            }
            Self::Suspend(session) => {
                format.print(&suspend(client, &session.id(client).await?).await?, state)
            }
            Self::Fork { session, at_turn } => format.print(
                &client.fork_session(&session.id(client).await?, &Fork { at_turn }).await?,
                |fork| {
                    output::note(format_args!(
                        "The fork is on the branch {}. Send it a message to start it.",
                        fork.branch
                    ));
                    fork.session_id.to_string()
                },
            ),
            Self::Unarchive(args) => {
                for id in &resolve_all(client, &args.sessions).await? {
                    format.print(&client.unarchive_session(id).await?, state)?;
                }
                Ok(())
            }
            Self::Archive(args) => {
                let ids = resolve_all(client, &args.sessions).await?;
                let mut archived =
                    futures_util::stream::iter(&ids).map(|id| archive(client, id)).buffered(16);
                while let Some(session) = archived.try_next().await? {
                    format.print(&session, state)?;
                }
                Ok(())
            }
            Self::Delete(args) => {
                for id in &resolve_all(client, &args.sessions).await? {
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
