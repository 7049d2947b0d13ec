//! A pull request's flags, and `berth session pr`.

use anyhow::{Result, bail};
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::session::PullRequestOptions;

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
    /// The branch that the pull request is for [default: the one that the session starts from]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
}

impl PullRequestFlags {
    pub(super) fn options(self) -> PullRequestOptions {
        PullRequestOptions { draft: self.draft, title: self.title, base: self.base }
    }
}

/// Shows the turn that pushes the work, and prints the address of each pull request.
pub(super) async fn propose(
    client: &Client,
    id: &SessionId,
    flags: PullRequestFlags,
    format: Format,
) -> Result<()> {
    let sent = client.request_pull_request(id, &flags.options()).await?;
    // As for JSON, the agent's words stay off stdout.
    let mut view = View::new(client, id, sent.event, Format::Json, Default::default());
    loop {
        match view.next_event().await?.event {
            Event::TurnFinished(outcome) if outcome.turn == sent.turn => match outcome.error {
                Some(error) => bail!(error),
                None => break,
            },
            Event::TurnLost { turn, reason, .. } if turn == sent.turn => bail!(reason),
            Event::PullRequest { .. } => {}
            event => view.show(&event)?,
        }
    }
    drop(view);
    format.print(&client.session(id).await?, |session| match session.pull_requests.join("\n") {
        none if none.is_empty() => "Nothing has changed, so there is no pull request yet.".into(),
        urls => urls,
    })
}
