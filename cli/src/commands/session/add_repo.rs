//! `berth session add-repo`.

use anyhow::Result;
use berth_protocol::Repository;
use berth_protocol::client::Client;
use berth_protocol::session::NewRepository;

use super::SessionArg;
use crate::commands::own_turn::follow_own_turn;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct AddRepo {
    #[command(flatten)]
    session: SessionArg,
    /// The repository: its URL, or owner/name on GitHub
    #[arg(value_name = "URL")]
    repo: Repository,
    /// The branch, tag or commit to start from [default: the default branch]
    #[arg(long = "ref", value_name = "REF")]
    git_ref: Option<String>,
}

impl AddRepo {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let id = self.session.id(client).await?;
        let request = NewRepository { url: self.repo, git_ref: self.git_ref };
        follow_own_turn(client, &client.add_repository(&id, &request).await?).await?;
        format.print(&client.session(&id).await?, |session| {
            format!("{} is added, on the branch {}.", request.url, session.branch)
        })
    }
}
