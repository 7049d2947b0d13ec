//! A routine in `berth.yaml`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use berth_protocol::environment::AgentKind;
use berth_protocol::github::Bots;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::session::AutoFix;
use berth_protocol::trigger::GitHubTrigger;
use berth_protocol::usage::{Budget, Limits};
use berth_protocol::{Repository, limits};
use serde::Deserialize;

use crate::{input, times};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Declared {
    prompt: Option<String>,
    prompt_file: Option<PathBuf>,
    environment: Option<String>,
    agent: Option<AgentKind>,
    repos: Vec<Repository>,
    r#ref: Option<String>,
    model: Option<String>,
    permission_mode: Option<String>,
    allowed_tools: Vec<String>,
    pr: bool,
    auto_fix: bool,
    max_attempts: Option<u32>,
    fix_prompt: Option<String>,
    fix_bots: Bots,
    cron: Several,
    timezone: Option<String>,
    at: Several,
    github: Vec<GitHubTrigger>,
    allow_overlap: bool,
    max_budget_usd: Option<f64>,
    max_time: Option<String>,
    max_daily_usd: Option<f64>,
    max_sessions: Option<u32>,
    max_runs_per_hour: Option<u32>,
    pause_after_failures: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(untagged, expecting = "text in quotes, or a list of such")]
enum Several {
    One(String),
    Many(Vec<String>),
    #[default]
    None,
}

impl Several {
    fn list(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
            Self::None => Vec::new(),
        }
    }
}

impl Declared {
    pub(super) fn into_spec(self, name: String, folder: &Path) -> Result<RoutineSpec> {
        let prompt = match (self.prompt, self.prompt_file) {
            (Some(prompt), None) => prompt,
            (None, Some(file)) => input::read_text(&folder.join(file), "the prompt", limits::PROMPT_BYTES)?,
            _ => bail!("give one of prompt and prompt_file"),
        };
        if !self.auto_fix && (self.max_attempts.is_some() || self.fix_prompt.is_some() || !self.fix_bots.is_empty()) {
            bail!("max_attempts, fix_prompt and fix_bots need auto_fix: true");
        }
        let (default, timezone) = (RoutineSpec::default(), self.timezone.unwrap_or_else(times::own_zone));
        let (zone, max_attempts) =
            (times::zone(&timezone)?, self.max_attempts.unwrap_or(AutoFix::default().max_attempts));
        let max_time_secs =
            self.max_time.map(|text| input::seconds(&text).map_err(|error| anyhow!(error))).transpose()?;
        Ok(RoutineSpec {
            name,
            prompt,
            environment: self.environment,
            agent: self.agent,
            repositories: self.repos,
            git_ref: self.r#ref,
            model: self.model,
            permission_mode: self.permission_mode,
            allowed_tools: self.allowed_tools,
            pr: self.pr,
            auto_fix: self.auto_fix.then_some(AutoFix { max_attempts, prompt: self.fix_prompt, bots: self.fix_bots }),
            cron: self.cron.list(),
            timezone,
            at: self.at.list().iter().map(|text| times::absolute(text, &zone)).collect::<Result<_>>()?,
            github: self.github,
            allow_overlap: self.allow_overlap,
            budget: Budget { max_cost_usd: self.max_budget_usd, max_time_secs }.checked()?,
            limits: Limits { max_daily_cost_usd: self.max_daily_usd, max_sessions: self.max_sessions }.checked()?,
            max_runs_per_hour: self.max_runs_per_hour.unwrap_or(default.max_runs_per_hour),
            pause_after_failures: self.pause_after_failures.unwrap_or(default.pause_after_failures),
        })
    }
}
