//! The flags of a new session, and the request that they make.

use std::path::Path;

use anyhow::Result;
use berth_protocol::environment::AgentKind;
use berth_protocol::session::NewSession;

use super::auto_fix::FixFlags;
use super::limits::BudgetFlags;
use super::pull_request::PullRequestFlags;
use crate::checkout::Checkout;
use crate::{Context, input, output};

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct Task {
    /// The environment's name or id [default: the one chosen with `berth env use`]
    #[arg(short, long, value_name = "ENV")]
    pub(super) environment: Option<String>,
    /// A repository to check out: [HOST/]OWNER/NAME or a URL. Repeatable. The agent starts in the
    /// first one, which can also be a local path to upload
    #[arg(long, value_name = "REPO")]
    repo: Vec<String>,
    /// Set a variable for this session only. Repeatable
    #[arg(long = "env", value_name = "KEY=VALUE", value_parser = input::parse_variable)]
    variables: Vec<(String, String)>,
    /// The branch, tag or commit to start from, in the first repository [default: its default
    /// branch]
    #[arg(long = "ref", value_name = "REF")]
    git_ref: Option<String>,
    /// The agent: claude, codex, gemini, opencode, one that was added, or shell to run the prompt
    /// with bash [default: the environment's agent]
    #[arg(long)]
    agent: Option<AgentKind>,
    /// The model for the agent to use
    #[arg(long)]
    model: Option<String>,
    /// Whose model API to use: anthropic, openai, google, bedrock, vertex or foundry [default: a
    /// connected one that suits the agent and the model]
    #[arg(long)]
    provider: Option<berth_protocol::model::Provider>,
    /// The permission mode, such as plan or acceptEdits
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<String>,
    /// Tools to approve in addition to Claude Code's shell, file and search tools, separated by commas
    #[arg(long, value_name = "LIST", alias = "allowedTools")]
    allowed_tools: Vec<String>,
    /// Let the session use this connector of yours, besides the environment's. Repeatable
    #[arg(long = "connector", value_name = "NAME", value_delimiter = ',')]
    connectors: Vec<String>,
    /// Work on this existing branch of the first repository, instead of a new branch
    #[arg(long, value_name = "NAME", conflicts_with_all = ["git_ref", "from_pr"])]
    branch: Option<String>,
    /// Work on the branch of this pull request
    #[arg(long, value_name = "N", conflicts_with = "git_ref")]
    from_pr: Option<u64>,
    /// After each turn, commit and push the work, and open a pull request for it
    #[arg(long)]
    pr: bool,
    #[command(flatten)]
    pull_request: PullRequestFlags,
    /// Let the session fix its pull request's failed checks and comments
    #[arg(long)]
    auto_fix: bool,
    #[command(flatten)]
    fix: FixFlags,
    #[command(flatten)]
    budget: BudgetFlags,
    /// Your own id for this session. berth passes it to the hook that starts a runner for it
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
}

impl Task {
    /// The checkout on this machine that `--cloud` takes the session's code from.
    pub(super) fn own_checkout(&self) -> Option<Checkout> {
        let path = Path::new(self.repo.first().map_or(".", String::as_str));
        path.exists().then(|| Checkout::find(path).ok())?
    }

    /// Builds the request, and uploads a local repository if there is one. With `use_checkout`, a
    /// task that names no repository gets that of the current checkout.
    pub(super) async fn request(
        self,
        context: &Context,
        prompt: String,
        use_checkout: bool,
    ) -> Result<NewSession> {
        let mut request = NewSession {
            prompt,
            environment: self.environment,
            variables: berth_protocol::variables::unique(self.variables)?,
            git_ref: self.git_ref,
            agent: self.agent,
            model: self.model,
            provider: self.provider,
            permission_mode: self.permission_mode,
            allowed_tools: self
                .allowed_tools
                .into_iter()
                .filter(|tools| !tools.trim().is_empty())
                .collect(),
            connectors: self.connectors,
            branch: self.branch,
            from_pr: self.from_pr,
            pr: self.pr,
            pull_request: self.pull_request.options(),
            client_platform: Some("claude_code_cli".into()),
            correlation_id: self.correlation_id,
            budget: self.budget.apply_to(Default::default()),
            auto_fix: self.fix.apply_to(self.auto_fix.then(Default::default))?,
            ..NewSession::default()
        };
        let has_start_ref =
            request.git_ref.is_some() || request.branch.is_some() || request.from_pr.is_some();
        let mut local = None;
        for (at, text) in self.repo.iter().enumerate() {
            if Path::new(text).exists() || text.starts_with(['.', '/', '~']) {
                require!(
                    at == 0,
                    InvalidArguments,
                    "{text} is a local path, and only the first --repo can be one. Put it first, \
                     or give its URL"
                );
                local = Some(Checkout::find(text.as_ref())?);
            } else {
                // Parsed here, because clap's error would repeat any token in the URL.
                request.repositories.push(text.parse()?);
            }
        }
        if use_checkout && self.repo.is_empty() {
            match Checkout::find(".".as_ref()).map(|here| (here.remotes().into_iter().next(), here))
            {
                Ok((Some(remote), here)) => {
                    if !has_start_ref {
                        request.git_ref = here.pushed_ref(&remote).await?;
                    }
                    request.repositories.push(remote.repository);
                }
                Ok((None, here)) => local = Some(here),
                Err(error) => output::warn(&format!("the session has no repository: {error:#}")),
            }
        }
        if local.is_some() || !request.repositories.is_empty() {
            let uploaded = self.repo.first().filter(|_| local.is_some());
            request.git_identity =
                crate::checkout::git_identity(Path::new(uploaded.map_or(".", String::as_str)));
        }
        if let Some(checkout) = local {
            require!(
                !has_start_ref && !request.pr,
                InvalidArguments,
                "--ref, --branch, --from-pr and --pr cannot be used with an upload, because it is \
                 on no git host. Push the repository, and give its URL with --repo"
            );
            request.upload = Some(checkout.upload(&context.client().await?).await?);
        }
        Ok(request)
    }
}
