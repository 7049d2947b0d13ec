//! A routine in `berth.yaml`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use berth_protocol::environment::AgentKind;
use berth_protocol::github::Bots;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::session::{AutoFix, PullRequestOptions};
use berth_protocol::trigger::{GitHubEvent, GitHubTrigger};
use berth_protocol::usage::{Budget, Limits};
use berth_protocol::{Repository, limits};
use serde::Deserialize;

use super::values::{self, Dollars};
use crate::{input, times};

/// A routine's keys.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RoutineEntry {
    prompt: Option<String>,
    prompt_file: Option<PathBuf>,
    environment: Option<String>,
    agent: Option<AgentKind>,
    #[serde(deserialize_with = "values::list")]
    repos: Vec<Repository>,
    r#ref: Option<String>,
    model: Option<String>,
    provider: Option<berth_protocol::model::Provider>,
    permission_mode: Option<String>,
    #[serde(deserialize_with = "values::list")]
    allowed_tools: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    connectors: Vec<String>,
    #[serde(deserialize_with = "values::switch")]
    pr: bool,
    draft: bool,
    title: Option<String>,
    base: Option<String>,
    #[serde(deserialize_with = "values::switch")]
    auto_fix: bool,
    #[serde(deserialize_with = "values::optional")]
    max_attempts: Option<u32>,
    #[serde(deserialize_with = "values::optional")]
    max_fix_usd: Option<Dollars>,
    fix_prompt: Option<String>,
    #[serde(deserialize_with = "bots")]
    fix_bots: Bots,
    #[serde(deserialize_with = "values::list")]
    cron: Vec<String>,
    timezone: Option<String>,
    #[serde(deserialize_with = "values::list")]
    at: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    github: Vec<Trigger>,
    #[serde(deserialize_with = "values::switch")]
    allow_overlap: bool,
    #[serde(deserialize_with = "values::optional")]
    max_budget_usd: Option<Dollars>,
    #[serde(deserialize_with = "values::seconds")]
    max_time: Option<u64>,
    #[serde(deserialize_with = "values::optional")]
    max_daily_usd: Option<Dollars>,
    #[serde(deserialize_with = "values::optional")]
    max_sessions: Option<u32>,
    #[serde(deserialize_with = "values::optional")]
    max_runs_per_hour: Option<u32>,
    #[serde(deserialize_with = "values::optional")]
    pause_after_failures: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Trigger {
    event: GitHubEvent,
    #[serde(default, deserialize_with = "values::list")]
    actions: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    authors: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    branches: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    labels: Vec<String>,
    #[serde(default, deserialize_with = "values::optional")]
    draft: Option<bool>,
    contains: Option<String>,
    #[serde(default, deserialize_with = "values::switch")]
    anyone: bool,
    #[serde(default, deserialize_with = "bots")]
    bots: Bots,
}

impl From<Trigger> for GitHubTrigger {
    fn from(trigger: Trigger) -> Self {
        let Trigger { event, actions, authors, branches, labels, draft, contains, anyone, bots } =
            trigger;
        Self { event, actions, authors, branches, labels, draft, contains, anyone, bots }
    }
}

fn bots<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Bots, D::Error> {
    Bots::try_from(values::list::<D, String>(deserializer)?).map_err(serde::de::Error::custom)
}

impl RoutineEntry {
    /// Fills in the defaults. A relative `prompt_file` starts in `dir`.
    pub(super) fn into_spec(self, name: String, dir: &Path) -> Result<RoutineSpec> {
        let prompt = match (self.prompt, self.prompt_file) {
            (Some(prompt), None) => prompt,
            (None, Some(file)) => {
                input::read_text(&dir.join(file), "the prompt", limits::MAX_PROMPT_BYTES)?
            }
            _ => bail!("give either prompt or prompt_file"),
        };
        let has_fix_limit = self.max_attempts.is_some() || self.max_fix_usd.is_some();
        if !self.auto_fix
            && (has_fix_limit || self.fix_prompt.is_some() || !self.fix_bots.is_empty())
        {
            bail!("max_attempts, max_fix_usd, fix_prompt and fix_bots need auto_fix: true");
        }
        let default = RoutineSpec::default();
        let timezone = self.timezone.unwrap_or_else(times::system_zone);
        let zone = times::parse_zone(&timezone)?;
        let max_attempts = self.max_attempts.unwrap_or(AutoFix::default().max_attempts);

        let dollars = |given: Option<Dollars>, default| given.map_or(default, |given| given.0);
        let max_cost_usd = dollars(self.max_fix_usd, AutoFix::default().max_cost_usd);
        let max_daily_cost_usd = dollars(self.max_daily_usd, default.limits.max_daily_cost_usd);
        Ok(RoutineSpec {
            name,
            prompt,
            environment: self.environment,
            agent: self.agent,
            repositories: self.repos,
            git_ref: self.r#ref,
            model: self.model,
            provider: self.provider,
            permission_mode: self.permission_mode,
            allowed_tools: self.allowed_tools,
            connectors: self.connectors,
            pr: self.pr,
            pull_request: PullRequestOptions {
                draft: self.draft,
                title: self.title,
                base: self.base,
            },
            auto_fix: self.auto_fix.then_some(AutoFix {
                max_attempts,
                max_cost_usd,
                prompt: self.fix_prompt,
                bots: self.fix_bots,
            }),
            cron: self.cron,
            timezone,
            at: self
                .at
                .iter()
                .map(|text| times::parse_absolute(text, &zone))
                .collect::<Result<_>>()?,
            github: self.github.into_iter().map(Into::into).collect(),
            allow_overlap: self.allow_overlap,
            budget: Budget {
                max_cost_usd: dollars(self.max_budget_usd, default.budget.max_cost_usd),
                max_time_secs: self.max_time,
            }
            .checked()?,
            limits: Limits { max_daily_cost_usd, max_sessions: self.max_sessions }.checked()?,
            max_runs_per_hour: self.max_runs_per_hour.unwrap_or(default.max_runs_per_hour),
            pause_after_failures: self.pause_after_failures.unwrap_or(default.pause_after_failures),
            version: None,
        })
    }
}
