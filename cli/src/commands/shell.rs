//! `berth shell`.

mod escape;
mod link;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use berth_protocol::client::Client;
use berth_protocol::tunnel::StreamRequest;
use berth_protocol::tunnel::exec::{Exec, ShellChoice, ShellInfo};
use berth_protocol::{ErrorCode, SessionId, SessionRef};
use serde_json::json;
use tokio::io::AsyncReadExt;

use self::link::{Ending, Link};
use super::exec;
use crate::{Context, error, output, session_ref};

/// Far more than the list of shells takes. A sandbox could send any amount.
const MAX_REPLY_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Shell {
    /// The session: its id, the start of its id, its URL, or `last`
    session: SessionRef,
    /// Start another shell [default: return to a shell that was left running, if there is one]
    #[arg(long, group = "action")]
    new: bool,
    /// Join the shell with this number, even if another terminal or the console is in it
    #[arg(long, group = "action", value_name = "N")]
    join: Option<u32>,
    /// List the running shells
    #[arg(long, group = "action")]
    list: bool,
    /// End the shell with this number, and all that runs in it
    #[arg(long, group = "action", value_name = "N")]
    end: Option<u32>,
}

impl Shell {
    pub(crate) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let client = context.client().await?;
        let id = session_ref::resolve(&client, &self.session).await?;
        if self.list {
            context.format.print(&list(&client, &id).await?, |shells| table(shells))?;
        } else if let Some(number) = self.end {
            ask(&client, &id, &StreamRequest::EndShell { number }).await?;
            context
                .format
                .print(&json!({"number": number}), |_| format!("Ended shell {number}."))?;
        } else {
            let choice = match self.join {
                Some(number) => ShellChoice::Number(number),
                None if self.new => ShellChoice::New,
                None => ShellChoice::Unattended,
            };
            return join(&client, &id, choice).await;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Puts the user's terminal in a shell, and returns the status to exit with. If stdin is not a
/// terminal, a new shell runs it as a script.
pub(crate) async fn join(client: &Client, id: &SessionId, choice: ShellChoice) -> Result<ExitCode> {
    if !std::io::stdin().is_terminal() {
        require!(
            matches!(choice, ShellChoice::New | ShellChoice::Unattended),
            InvalidArguments,
            "--join needs a terminal on stdin. To run a script in a new shell, leave it out"
        );
        return exec::run(client, id, Exec { stdin: true, ..Exec::default() }).await;
    }
    let mut link = Link::new(client, id);
    let ending = link.run(choice).await;
    let shell = link.shell;
    drop(link);
    if shell.is_some() && !matches!(ending, Ok(Ending::Exited(_))) {
        // The cursor is still on the shell's line.
        output::note("");
    }
    Ok(ExitCode::from(match ending? {
        Ending::Exited(status) => status,
        Ending::Left { status } => {
            if let Some((number, _)) = shell {
                output::note(format_args!(
                    "Left shell {number} running. Return with: berth shell {id} --join {number}"
                ));
            }
            status
        }
    }))
}

async fn ask(client: &Client, id: &SessionId, request: &StreamRequest) -> Result<Vec<u8>> {
    let mut reply = Vec::new();
    let stream = exec::open(client, id, request).await?;
    let read = stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply).await;
    read.map_err(|error| exec::cause(&error))?;
    Ok(reply)
}

async fn list(client: &Client, id: &SessionId) -> Result<Vec<ShellInfo>> {
    let reply = match ask(client, id, &StreamRequest::Shells).await {
        Err(error) if error::to_failure(&error).code == ErrorCode::SessionNotRunning => {
            return Ok(Vec::new());
        }
        reply => reply?,
    };
    serde_json::from_slice(&reply)
        .with_context(|| failure!(UnexpectedResponse, "the session's list of shells is not valid"))
}

fn table(shells: &[ShellInfo]) -> String {
    let row = |shell: &ShellInfo| {
        [shell.number.to_string(), shell.clients.to_string(), output::excerpt(&shell.command, 60)]
    };
    output::table(["SHELL", "CLIENTS", "COMMAND"], shells.iter().map(row), "No shell is running.")
}
