//! `berth auto-fix`.

use anyhow::Result;
use berth_protocol::environment::AgentKind;
use berth_protocol::forge::split_pull_request_url;
use berth_protocol::github::Bots;
use berth_protocol::patch::Patch;
use berth_protocol::session::{AutoFix, NewSession};
use berth_protocol::usage::Budget;
use berth_protocol::{Repository, SessionRef};

use super::limits::{BudgetFlags, Limit, parse_dollars};
use crate::Context;
use crate::session_ref::resolve;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Turn auto-fix on for a session's pull request, or start a new session for any other pull
    /// request. If it is already on, change the settings that you give
    On {
        /// A session, or a pull request as a URL or OWNER/NAME#N. Pull requests from forks are not
        /// supported
        #[arg(value_name = "SESSION|URL")]
        target: String,
        #[command(flatten)]
        settings: FixFlags,
        /// The environment, for a new session [default: the one chosen with `berth env use`]
        #[arg(short, long, value_name = "ENV")]
        environment: Option<String>,
        /// The agent, for a new session [default: the environment's agent]
        #[arg(long)]
        agent: Option<AgentKind>,
        #[command(flatten)]
        budget: BudgetFlags,
    },
    /// Turn auto-fix off for a session
    Off {
        /// The session: its id, the start of its id, its URL, or `last`
        session: SessionRef,
    },
}

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct FixFlags {
    /// The maximum number of turns that auto-fix may start [default: 5]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The maximum model cost of all auto-fix turns together, in US dollars [default: 25]
    #[arg(long, value_name = "N|none", value_parser = parse_dollars)]
    max_fix_usd: Option<Limit<f64>>,
    /// The prompt for auto-fix turns, instead of berth's own. Required with the shell agent
    #[arg(long, value_name = "TEXT")]
    fix_prompt: Option<String>,
    /// Let auto-fix also act on this bot's comments and reviews, such as coderabbitai. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    fix_bot: Vec<String>,
}

impl FixFlags {
    /// Returns `old` with the flags that are given. `old` is `None` if auto-fix stays off.
    pub(super) fn apply_to(self, old: Option<AutoFix>) -> Result<Option<AutoFix>> {
        require!(
            old.is_some() || self == Self::default(),
            InvalidArguments,
            "--max-attempts, --max-fix-usd, --fix-prompt and --fix-bot need --auto-fix"
        );
        let bots = Some(Bots::try_from(self.fix_bot)?).filter(|bots| !bots.is_empty());
        Ok(old.map(|old| AutoFix {
            max_attempts: self.max_attempts.unwrap_or(old.max_attempts),
            max_cost_usd: self.max_fix_usd.map_or(old.max_cost_usd, |limit| limit.0),
            prompt: self.fix_prompt.or(old.prompt),
            bots: bots.unwrap_or(old.bots),
        }))
    }
}

/// Parses a pull request's URL or `OWNER/NAME#N`. `None` means that the text names a session.
fn parse_pull_request(text: &str) -> Result<Option<(Repository, u64)>> {
    let numbered = text.rsplit_once('#').filter(|_| text.parse::<SessionRef>().is_err());
    let Some((repository, rest)) = split_pull_request_url(text).or(numbered) else {
        return Ok(None);
    };
    let digits = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let Ok(number) = digits.trim().parse() else {
        fail!(
            InvalidArguments,
            "{digits:?} is not a pull request's number. Write a pull request like \
             https://github.com/owner/name/pull/7"
        );
    };
    Ok(Some((format!("{repository}.git").parse()?, number)))
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let (session, auto_fix) = match self {
            Self::Off { session } => {
                (client.set_auto_fix(&resolve(&client, &session).await?, None).await?, None)
            }
            Self::On { target, settings, environment, agent, budget } => {
                if let Some((repository, number)) = parse_pull_request(&target)? {
                    let request = NewSession {
                        environment,
                        agent,
                        repositories: vec![repository],
                        from_pr: Some(number),
                        budget: budget.apply_to(Budget::default()),
                        auto_fix: settings.apply_to(Some(AutoFix::default()))?,
                        ..NewSession::default()
                    };
                    (client.create_session(&request).await?, request.auto_fix)
                } else {
                    let has_no_session_flags = environment.is_none()
                        && agent.is_none()
                        && budget == BudgetFlags::default();
                    require!(
                        has_no_session_flags,
                        InvalidArguments,
                        "--environment, --agent, --max-budget-usd and --max-time apply only to a \
                         new session. To change this session's limits: berth session limit \
                         {target}"
                    );
                    let id = resolve(&client, &target.parse()?).await?;
                    if client.session(&id).await?.auto_fix {
                        let old = Some(client.auto_fix(&id).await?.settings);
                        let new = settings.apply_to(old.clone())?;
                        (client.update_auto_fix(&id, &Patch::between(&old, &new)).await?, new)
                    } else {
                        let new = settings.apply_to(Some(AutoFix::default()))?;
                        (client.set_auto_fix(&id, new.as_ref()).await?, new)
                    }
                }
            }
        };
        context.format.print(&session, |session| match auto_fix {
            Some(settings) => format!(
                "Auto-fix is on for {}, for {}. To change that, use --max-attempts and \
                 --max-fix-usd.",
                session.session_id,
                settings.describe_limits()
            ),
            None => format!("Auto-fix is off for {}.", session.session_id),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_pull_request_or_a_session() {
        for text in [
            "acme/app#7",
            "https://git.test/acme/app/pulls/7",
            "https://git.test/acme/app/-/merge_requests/7/diffs",
            "https://github.com/acme/app/pull/7/files#diff",
        ] {
            let (repository, number) = parse_pull_request(text).unwrap().unwrap();
            assert_eq!((repository.name(), number), ("acme/app", 7), "{text}");
        }
        assert!(parse_pull_request("last").unwrap().is_none());
        assert!(parse_pull_request("acme/app#seven").is_err());
    }
}
