//! The flags of `berth routine create` and `update`.

use std::mem::take;
use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::environment::AgentKind;
use berth_protocol::github::Bots;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::session::PullRequestOptions;
use berth_protocol::trigger::{GitHubEvent, GitHubTrigger};
use berth_protocol::{Invalid, limits};

use crate::commands::auto_fix::FixFlags;
use crate::commands::limits::{BudgetFlags, LimitFlags};
use crate::{input, times};

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The task for each run, or - to read it from stdin
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the task from this file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// The environment's name or id [default: the one chosen with `berth env use`]
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// The agent: claude, codex, gemini, opencode, one that was added, or shell to run the prompt
    /// with bash [default: the environment's agent]
    #[arg(long)]
    agent: Option<AgentKind>,
    /// A repository to check out: [HOST/]OWNER/NAME or a URL. Repeatable
    #[arg(long, value_name = "URL")]
    repo: Vec<String>,
    /// The branch, tag or commit to start from, in the first repository [default: its default
    /// branch]
    #[arg(long = "ref", value_name = "REF")]
    git_ref: Option<String>,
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
    /// Tools to approve in addition to Claude Code's shell, file and search tools, separated by commas.
    /// Every other tool is denied
    #[arg(long, value_name = "LIST", alias = "allowedTools")]
    allowed_tools: Vec<String>,
    /// Let each run use this connector of yours, besides the environment's. Repeatable
    #[arg(long = "connector", value_name = "NAME", value_delimiter = ',')]
    connectors: Vec<String>,
    /// Push each run's work and open a pull request. While that pull request is open, later runs
    /// add to it
    #[arg(long)]
    pr: bool,
    /// Open the pull request as a draft. (--draft is different: it filters events)
    #[arg(long)]
    draft_pr: bool,
    /// The pull request's title [default: the agent writes it]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The branch to merge the pull request into [default: the branch that a run starts from]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Let the run's session fix the pull request's failed checks and comments
    #[arg(long)]
    auto_fix: bool,
    #[command(flatten)]
    fix: FixFlags,

    /// Run on this cron schedule, such as '30 9 * * 1-5', @hourly, @daily, @weekdays, @weekly or
    /// @monthly. Repeatable
    #[arg(long, value_name = "EXPR", help_heading = "Schedule")]
    cron: Vec<String>,
    /// The IANA time zone for --cron and --at, such as Europe/Paris [default: this machine's]
    #[arg(long, value_name = "TZ", help_heading = "Schedule")]
    timezone: Option<String>,
    /// Run once at this time, such as '2030-01-31 09:00' or 'in 2h'. Repeatable
    #[arg(long, value_name = "TIME", help_heading = "Schedule")]
    at: Vec<String>,
    /// Start a scheduled run even if an earlier run is still working
    #[arg(long, help_heading = "Schedule")]
    allow_overlap: bool,

    #[command(flatten, next_help_heading = "Events in a repository")]
    github: GitHubFlags,

    #[command(flatten, next_help_heading = "Limits")]
    budget: BudgetFlags,
    #[command(flatten)]
    limits: LimitFlags,
    /// The maximum runs per hour that API calls and events may start [default: 60]
    #[arg(long, value_name = "N")]
    max_runs_per_hour: Option<u32>,
    /// Pause the routine after this many failed runs in a row. 0 means never [default: 5]
    #[arg(long, value_name = "N")]
    pause_after_failures: Option<u32>,
}

// The filters apply to every event of the routine.
#[derive(clap::Args)]
struct GitHubFlags {
    /// Run on this event, on any forge: pull_request, issues, issue_comment, pull_request_review,
    /// pull_request_review_comment, push or release. You can add an action, as in issues.labeled.
    /// Repeatable
    #[arg(long, value_name = "EVENT[.ACTION]", value_parser = parse_event, value_delimiter = ',')]
    on: Vec<(GitHubEvent, Option<String>)>,
    /// Run only for events whose author is this account. Repeatable
    #[arg(long, value_name = "LOGIN")]
    author: Vec<String>,
    /// Run only if the base, pushed or released branch matches. * matches any characters.
    /// Repeatable
    #[arg(long, value_name = "PATTERN")]
    branch: Vec<String>,
    /// Run only if the issue or pull request has this label. Repeatable
    #[arg(long, value_name = "NAME")]
    label: Vec<String>,
    /// Run only for drafts (true), or never for drafts (false)
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    draft: Option<bool>,
    /// Run only if the title, body or commit message contains this text
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// Also let people without write access trigger the routine
    #[arg(long)]
    anyone: bool,
    /// Also let this bot trigger the routine, such as dependabot. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    bot: Vec<String>,
}

fn parse_event(text: &str) -> Result<(GitHubEvent, Option<String>), Invalid> {
    let (event, action) =
        text.split_once('.').map_or((text, None), |(event, action)| (event, Some(action.into())));
    Ok((event.parse()?, action))
}

impl GitHubFlags {
    /// `--on` replaces the list of events. An event that stays keeps the filters that are not
    /// given.
    fn apply_to(self, old: Vec<GitHubTrigger>) -> Result<Vec<GitHubTrigger>> {
        let mut triggers = if self.on.is_empty() {
            old
        } else {
            self.on
                .iter()
                .flat_map(|(event, action)| triggers_for(*event, action.as_ref(), &old))
                .collect()
        };
        let has_list = [&self.author, &self.branch, &self.label, &self.bot]
            .iter()
            .any(|list| !list.is_empty());
        let has_filter = has_list || self.draft.is_some() || self.contains.is_some() || self.anyone;
        require!(
            !has_filter || !triggers.is_empty(),
            InvalidArguments,
            "a filter needs an event to filter: add --on EVENT"
        );
        let bots = Bots::try_from(self.bot)?;
        for trigger in &mut triggers {
            trigger.authors = given_or(self.author.clone(), take(&mut trigger.authors));
            trigger.branches = given_or(self.branch.clone(), take(&mut trigger.branches));
            trigger.labels = given_or(self.label.clone(), take(&mut trigger.labels));
            trigger.draft = self.draft.or(trigger.draft);
            trigger.contains = self.contains.clone().or(trigger.contains.take());
            trigger.anyone |= self.anyone;
            if !bots.is_empty() {
                trigger.bots = bots.clone();
            }
        }
        triggers.dedup();
        Ok(triggers)
    }
}

/// The new triggers for an event and action. They inherit the filters of the old triggers for that
/// action, or else of those for that event.
fn triggers_for(
    event: GitHubEvent,
    action: Option<&String>,
    old: &[GitHubTrigger],
) -> Vec<GitHubTrigger> {
    let of_event: Vec<_> = old.iter().filter(|old| old.event == event).collect();
    let of_action = of_event
        .iter()
        .copied()
        .filter(|old| action.is_some_and(|action| old.actions.contains(action)));
    let unfiltered = GitHubTrigger {
        event,
        actions: Vec::new(),
        authors: Vec::new(),
        branches: Vec::new(),
        labels: Vec::new(),
        draft: None,
        contains: None,
        anyone: false,
        bots: Bots::default(),
    };
    let of_action = of_action.collect();
    let inherited = given_or(given_or(of_action, of_event), vec![&unfiltered]);
    inherited
        .into_iter()
        .map(|old| GitHubTrigger { actions: Vec::from_iter(action.cloned()), ..old.clone() })
        .collect()
}

fn given_or<T>(given: Vec<T>, old: Vec<T>) -> Vec<T> {
    if given.is_empty() { old } else { given }
}

impl Settings {
    pub(super) fn apply_to(self, old: RoutineSpec) -> Result<RoutineSpec> {
        let file = self
            .prompt_file
            .map(|file| input::read_text(&file, "the prompt", limits::MAX_PROMPT_BYTES));
        let timezone = self.timezone.unwrap_or(old.timezone);
        let zone = times::parse_zone(&timezone)?;
        Ok(RoutineSpec {
            name: old.name,
            prompt: self
                .prompt
                .as_deref()
                .map(input::read_prompt)
                .or(file)
                .unwrap_or(Ok(old.prompt))?,
            environment: self.environment.or(old.environment),
            agent: self.agent.or(old.agent),
            // Parsed here, because clap's error would repeat any token in the URL.
            repositories: given_or(
                self.repo.iter().map(|url| url.parse()).collect::<Result<_, _>>()?,
                old.repositories,
            ),
            git_ref: self.git_ref.or(old.git_ref),
            model: self.model.or(old.model),
            provider: self.provider.or(old.provider),
            permission_mode: self.permission_mode.or(old.permission_mode),
            allowed_tools: given_or(self.allowed_tools, old.allowed_tools),
            connectors: given_or(self.connectors, old.connectors),
            pr: self.pr || old.pr,
            pull_request: PullRequestOptions {
                draft: self.draft_pr,
                title: self.title,
                base: self.base,
            }
            .over(old.pull_request),
            auto_fix: self.fix.apply_to(old.auto_fix.or(self.auto_fix.then(Default::default)))?,
            cron: given_or(self.cron, old.cron),
            at: given_or(
                self.at.iter().map(|text| times::parse(text, &zone, 1)).collect::<Result<_>>()?,
                old.at,
            ),
            timezone,
            github: self.github.apply_to(old.github)?,
            allow_overlap: self.allow_overlap || old.allow_overlap,
            budget: self.budget.apply_to(old.budget),
            limits: self.limits.apply_to(old.limits),
            max_runs_per_hour: self.max_runs_per_hour.unwrap_or(old.max_runs_per_hour),
            pause_after_failures: self.pause_after_failures.unwrap_or(old.pause_after_failures),
            version: old.version,
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct UnsetFlag {
    /// Remove the setting of this flag, before the other flags are applied. Repeatable
    #[arg(long, value_name = "FLAG", value_enum, ignore_case = true, value_delimiter = ',')]
    #[arg(help_heading = None)]
    unset: Vec<Setting>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Setting {
    Agent,
    Repo,
    Ref,
    Model,
    Provider,
    PermissionMode,
    AllowedTools,
    Connector,
    Pr,
    DraftPr,
    Title,
    Base,
    AutoFix,
    FixBot,
    Cron,
    At,
    AllowOverlap,
    On,
}

impl UnsetFlag {
    pub(super) fn apply_to(self, mut spec: RoutineSpec) -> RoutineSpec {
        for setting in self.unset {
            match setting {
                Setting::Agent => spec.agent = None,
                Setting::Repo => spec.repositories.clear(),
                Setting::Ref => spec.git_ref = None,
                Setting::Model => spec.model = None,
                Setting::Provider => spec.provider = None,
                Setting::PermissionMode => spec.permission_mode = None,
                Setting::AllowedTools => spec.allowed_tools.clear(),
                Setting::Connector => spec.connectors.clear(),
                Setting::Pr => {
                    spec.pr = false;
                    spec.pull_request = PullRequestOptions::default();
                }
                Setting::DraftPr => spec.pull_request.draft = false,
                Setting::Title => spec.pull_request.title = None,
                Setting::Base => spec.pull_request.base = None,
                Setting::AutoFix => spec.auto_fix = None,
                Setting::FixBot => {
                    spec.auto_fix.iter_mut().for_each(|fix| fix.bots = Bots::default())
                }
                Setting::Cron => spec.cron.clear(),
                Setting::At => spec.at.clear(),
                Setting::AllowOverlap => spec.allow_overlap = false,
                Setting::On => spec.github.clear(),
            }
        }
        spec
    }
}
