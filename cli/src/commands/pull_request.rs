//! The flags for a pull request, and `berth session pr`.

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::session::PullRequestOptions;

use super::own_turn::follow_own_turn;
use crate::output::Format;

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
    follow_own_turn(client, &client.request_pull_request(id, &flags.options()).await?).await?;
    format.print(&client.session(id).await?, |session| match session.pull_requests.join("\n") {
        none if none.is_empty() => {
            "The session has no changes, so there is no pull request yet.".into()
        }
        urls => urls,
    })
}
