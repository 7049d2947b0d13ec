//! The settings of a new session.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_protocol::environment::AgentKind;
use berth_protocol::session::NewSession;

use super::auto_fix::FixFlags;
use super::limits::BudgetFlags;
use super::pull_request::PullRequestFlags;
use crate::checkout::Checkout;
use crate::{Context, input, output};

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct Task {
    /// An environment's name or id [default: the one chosen with `berth env use`]
    #[arg(short, long, value_name = "ENV")]
    pub(super) environment: Option<String>,
    /// A repository to check out: [HOST/]OWNER/NAME or a URL. Repeatable; the agent starts in the
    /// first, which can also be a local path to upload
    #[arg(long, value_name = "REPO")]
    repo: Vec<String>,
    /// Set a variable for this session alone. Repeatable
    #[arg(long = "env", value_name = "KEY=VALUE", value_parser = input::variable)]
    variables: Vec<(String, String)>,
    /// The branch, tag or commit of the first repository [default: its default branch]
    #[arg(long = "ref", value_name = "REF")]
    git_ref: Option<String>,
    /// claude, or shell to run the prompt with bash [default: the environment's]
    #[arg(long)]
    agent: Option<AgentKind>,
    /// Claude's model
    #[arg(long)]
    model: Option<String>,
    /// Claude Code's permission mode, such as plan or acceptEdits
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<String>,
    /// Tools to approve besides Claude's shell, file and search tools, separated by commas
    #[arg(long, value_name = "LIST", alias = "allowedTools")]
    allowed_tools: Vec<String>,
    /// Go on with this branch of the first repository, in place of a new one
    #[arg(long, value_name = "NAME", conflicts_with_all = ["git_ref", "from_pr"])]
    branch: Option<String>,
    /// Go on with the branch of this pull request
    #[arg(long, value_name = "N", conflicts_with = "git_ref")]
    from_pr: Option<u64>,
    /// After each turn, commit and push the work, and open a pull request for it
    #[arg(long)]
    pr: bool,
    #[command(flatten)]
    pull_request: PullRequestFlags,
    /// Wake the session for its pull request's failed checks and comments
    #[arg(long)]
    auto_fix: bool,
    #[command(flatten)]
    fix: FixFlags,
    #[command(flatten)]
    budget: BudgetFlags,
    /// Text of your own, which the pool's spawn-runner hook is given
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
}

impl Task {
    /// With `from_here`, a task that names no repository gets the current checkout's. A local one
    /// is uploaded.
    pub(super) async fn request(
        self,
        context: &Context,
        prompt: String,
        from_here: bool,
    ) -> Result<NewSession> {
        let mut request = NewSession {
            prompt,
            environment: self.environment,
            variables: berth_protocol::variables::unique(self.variables)?,
            git_ref: self.git_ref,
            agent: self.agent,
            model: self.model,
            permission_mode: self.permission_mode,
            allowed_tools: self
                .allowed_tools
                .into_iter()
                .filter(|list| !list.trim().is_empty())
                .collect(),
            branch: self.branch,
            from_pr: self.from_pr,
            pr: self.pr,
            pull_request: self.pull_request.options(),
            client_platform: Some("claude_code_cli".into()),
            correlation_id: self.correlation_id,
            budget: self.budget.over(Default::default()),
            auto_fix: self.fix.over(self.auto_fix.then(Default::default))?,
            ..NewSession::default()
        };
        let names_start =
            request.git_ref.is_some() || request.branch.is_some() || request.from_pr.is_some();
        let mut local = None;
        for (at, text) in self.repo.iter().enumerate() {
            if Path::new(text).exists() || text.starts_with(['.', '/', '~']) {
                ensure!(at == 0, "only the first --repo can be a local path, and {text} is one");
                local = Some(Checkout::around(text.as_ref())?);
            } else {
                // Not left to clap, whose error would repeat a token that was written in the URL.
                request.repositories.push(text.parse()?);
            }
        }
        if from_here && self.repo.is_empty() {
            match Checkout::around(".".as_ref())
                .map(|here| (here.remotes().into_iter().next(), here))
            {
                Ok((Some(remote), here)) => {
                    if !names_start {
                        request.git_ref = here.pushed_ref(&remote).await?;
                    }
                    request.repositories.push(remote.repository);
                }
                Ok((None, here)) => local = Some(here),
                Err(error) => output::warn(&format!("The session gets no repository: {error:#}")),
            }
        }
        if local.is_some() || !request.repositories.is_empty() {
            let uploaded = self.repo.first().filter(|_| local.is_some());
            request.git_identity =
                crate::checkout::git_identity(Path::new(uploaded.map_or(".", String::as_str)));
        }
        if let Some(checkout) = local {
            ensure!(
                !names_start && !request.pr,
                "an upload is on no git host, so it takes no --ref, --branch, --from-pr or --pr"
            );
            request.upload = Some(checkout.upload(&context.client().await?).await?);
        }
        Ok(request)
    }
}
