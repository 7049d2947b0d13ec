//! A routine's flags.

use std::mem::take;
use std::path::PathBuf;

use anyhow::{Result, ensure};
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
    /// The task of each run, or - to read it from stdin
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the task from this file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// An environment's name or id [default: the one chosen with `berth env use`]
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// claude, or shell to run the prompt with bash [default: the environment's]
    #[arg(long)]
    agent: Option<AgentKind>,
    /// A repository to check out: [HOST/]OWNER/NAME or a URL. Repeatable
    #[arg(long, value_name = "URL")]
    repo: Vec<String>,
    /// The branch, tag or commit of the first repository [default: its default branch]
    #[arg(long = "ref", value_name = "REF")]
    git_ref: Option<String>,
    /// Claude's model
    #[arg(long)]
    model: Option<String>,
    /// Claude Code's permission mode
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<String>,
    /// Tools to approve besides Claude's shell, file and search tools, separated by commas. Any
    /// other is denied
    #[arg(long, value_name = "LIST", alias = "allowedTools")]
    allowed_tools: Vec<String>,
    /// Push each run's work and open a pull request, or add to the routine's while that is open
    #[arg(long)]
    pr: bool,
    /// Open the pull request as a draft. --draft is a filter of GitHub's events
    #[arg(long)]
    draft_pr: bool,
    /// The pull request's title [default: the agent writes it]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The branch that the pull request is for [default: the one that a run starts from]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Wake a run's session for that pull request's failed checks and comments
    #[arg(long)]
    auto_fix: bool,
    #[command(flatten)]
    fix: FixFlags,

    /// Such as '30 9 * * 1-5', or @hourly, @daily, @weekdays, @weekly or @monthly. Repeatable
    #[arg(long, value_name = "EXPR", help_heading = "Schedule")]
    cron: Vec<String>,
    /// The IANA zone of --cron and --at [default: yours]
    #[arg(long, value_name = "TZ", help_heading = "Schedule")]
    timezone: Option<String>,
    /// Run once at this time, such as '2030-01-31 09:00' or 'in 2h'. Repeatable
    #[arg(long, value_name = "TIME", help_heading = "Schedule")]
    at: Vec<String>,
    /// Start a scheduled run even while another is going
    #[arg(long, help_heading = "Schedule")]
    allow_overlap: bool,

    #[command(flatten, next_help_heading = "GitHub")]
    github: GitHub,

    #[command(flatten, next_help_heading = "Limits")]
    budget: BudgetFlags,
    #[command(flatten)]
    limits: LimitFlags,
    /// The most runs in an hour from the fire route and GitHub [default: 60]
    #[arg(long, value_name = "N")]
    max_runs_per_hour: Option<u32>,
    /// Pause the routine after this many failed runs in a row, or with 0 never [default: 5]
    #[arg(long, value_name = "N")]
    pause_after_failures: Option<u32>,
}

// The filters apply to every event of the routine.
#[derive(clap::Args)]
struct GitHub {
    /// pull_request, issues, issue_comment, pull_request_review, pull_request_review_comment, push
    /// or release, with an action as in issues.labeled. Repeatable
    #[arg(long, value_name = "EVENT[.ACTION]", value_parser = event, value_delimiter = ',')]
    on: Vec<(GitHubEvent, Option<String>)>,
    /// Only what this account wrote or pushed. Repeatable
    #[arg(long, value_name = "LOGIN")]
    author: Vec<String>,
    /// Only with this base, pushed or released branch. * stands for any characters. Repeatable
    #[arg(long, value_name = "PATTERN")]
    branch: Vec<String>,
    /// Only with this label. Repeatable
    #[arg(long, value_name = "NAME")]
    label: Vec<String>,
    /// Only drafts, or only what is not a draft
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    draft: Option<bool>,
    /// Only with this text in the title, body or commit message
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// Let people without write access trigger it too
    #[arg(long)]
    anyone: bool,
    /// Let this bot trigger it too, such as dependabot. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    bot: Vec<String>,
}

fn event(text: &str) -> Result<(GitHubEvent, Option<String>), Invalid> {
    let (event, action) =
        text.split_once('.').map_or((text, None), |(event, action)| (event, Some(action.into())));
    Ok((event.parse()?, action))
}

impl GitHub {
    /// `--on` replaces the list of events. An event that stays keeps the filters that are not
    /// given.
    fn over(self, old: Vec<GitHubTrigger>) -> Result<Vec<GitHubTrigger>> {
        let mut triggers = match self.on.is_empty() {
            true => old,
            false => self
                .on
                .iter()
                .flat_map(|(event, action)| triggers_for(*event, action.as_ref(), &old))
                .collect(),
        };
        let has_list = [&self.author, &self.branch, &self.label, &self.bot]
            .iter()
            .any(|list| !list.is_empty());
        let has_filter = has_list || self.draft.is_some() || self.contains.is_some() || self.anyone;
        ensure!(!has_filter || !triggers.is_empty(), "a filter needs an event: add --on EVENT");
        let bots = Bots::try_from(self.bot)?;
        for trigger in &mut triggers {
            trigger.authors = or_keep(self.author.clone(), take(&mut trigger.authors));
            trigger.branches = or_keep(self.branch.clone(), take(&mut trigger.branches));
            trigger.labels = or_keep(self.label.clone(), take(&mut trigger.labels));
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

/// With the filters of the old triggers for this action, or else of those for this event.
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
    let kept = or_keep(or_keep(of_action, of_event), vec![&unfiltered]);
    kept.into_iter()
        .map(|old| GitHubTrigger { actions: Vec::from_iter(action.cloned()), ..old.clone() })
        .collect()
}

fn or_keep<T>(given: Vec<T>, old: Vec<T>) -> Vec<T> {
    if given.is_empty() { old } else { given }
}

impl Settings {
    pub(super) fn over(self, old: RoutineSpec) -> Result<RoutineSpec> {
        let file = self
            .prompt_file
            .map(|file| input::read_text(&file, "the prompt", limits::MAX_PROMPT_BYTES));
        let timezone = self.timezone.unwrap_or(old.timezone);
        let zone = times::zone(&timezone)?;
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
            // Not left to clap, whose error would repeat a token that was written in the URL.
            repositories: or_keep(
                self.repo.iter().map(|url| url.parse()).collect::<Result<_, _>>()?,
                old.repositories,
            ),
            git_ref: self.git_ref.or(old.git_ref),
            model: self.model.or(old.model),
            permission_mode: self.permission_mode.or(old.permission_mode),
            allowed_tools: or_keep(self.allowed_tools, old.allowed_tools),
            pr: self.pr || old.pr,
            pull_request: PullRequestOptions {
                draft: self.draft_pr,
                title: self.title,
                base: self.base,
            }
            .over(old.pull_request),
            auto_fix: self.fix.over(old.auto_fix.or(self.auto_fix.then(Default::default)))?,
            cron: or_keep(self.cron, old.cron),
            at: or_keep(
                self.at.iter().map(|text| times::read(text, &zone, 1)).collect::<Result<_>>()?,
                old.at,
            ),
            timezone,
            github: self.github.over(old.github)?,
            allow_overlap: self.allow_overlap || old.allow_overlap,
            budget: self.budget.over(old.budget),
            limits: self.limits.over(old.limits),
            max_runs_per_hour: self.max_runs_per_hour.unwrap_or(old.max_runs_per_hour),
            pause_after_failures: self.pause_after_failures.unwrap_or(old.pause_after_failures),
            version: old.version,
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Removals {
    /// Take a setting away first. Repeatable
    #[arg(long, value_name = "FLAG", value_enum, ignore_case = true, value_delimiter = ',', help_heading = None)]
    unset: Vec<Setting>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Setting {
    Agent,
    Repo,
    Ref,
    Model,
    PermissionMode,
    AllowedTools,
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

impl Removals {
    pub(super) fn over(self, mut spec: RoutineSpec) -> RoutineSpec {
        for setting in self.unset {
            match setting {
                Setting::Agent => spec.agent = None,
                Setting::Repo => spec.repositories.clear(),
                Setting::Ref => spec.git_ref = None,
                Setting::Model => spec.model = None,
                Setting::PermissionMode => spec.permission_mode = None,
                Setting::AllowedTools => spec.allowed_tools.clear(),
                Setting::Pr => (spec.pr, spec.pull_request) = Default::default(),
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
