//! The flags for a pull request, and `berth session pr`.

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::session::PullRequestOptions;
use berth_protocol::{Failure, SessionId};

use super::turn::turn_failure;
use crate::output::Format;
use crate::view::View;

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct PullRequestFlags {
    /// Open the pull request as a draft
    #[arg(long)]
    draft: bool,
    /// The pull request's title [default: the agent writes it]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The branch to merge the pull request into [default: the branch that the session starts
    /// from]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
}

impl PullRequestFlags {
    pub(super) fn options(self) -> PullRequestOptions {
        PullRequestOptions { draft: self.draft, title: self.title, base: self.base }
    }
}

/// Shows the turn that pushes the work, and prints the URL of each pull request.
pub(super) async fn open_pull_request(
    client: &Client,
    id: &SessionId,
    flags: PullRequestFlags,
    format: Format,
) -> Result<()> {
    let sent = client.request_pull_request(id, &flags.options()).await?;
    // `Format::Json` keeps the agent's reply off stdout.
    let mut view = View::new(client, id, sent.event, Format::Json, Default::default());
    loop {
        match view.next_event().await?.event {
            Event::TurnFinished(outcome) if outcome.turn == sent.turn => {
                match turn_failure(&outcome) {
                    Some(failure) => return Err(failure.into()),
                    None => break,
                }
            }
            Event::TurnLost { turn, reason, code } if turn == sent.turn => {
                return Err(Failure::new(code, reason).into());
            }
            Event::PullRequest { .. } => {}
            event => view.show(&event)?,
        }
    }
    drop(view);
    format.print(&client.session(id).await?, |session| match session.pull_requests.join("\n") {
        none if none.is_empty() => {
            "The session has no changes, so there is no pull request yet.".into()
        }
        urls => urls,
    })
}
