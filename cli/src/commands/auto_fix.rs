//! `berth auto-fix`.

use anyhow::{Result, anyhow, ensure};
use berth_protocol::SessionRef;
use berth_protocol::environment::AgentKind;
use berth_protocol::github::Bots;
use berth_protocol::patch::Patch;
use berth_protocol::session::{AutoFix, NewSession};
use berth_protocol::usage::Budget;

use super::limits::{BudgetFlags, Limit, dollars};
use crate::Context;
use crate::session_ref::resolve;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Switch it on for a session's pull request, or for any other in a new session. If it is on,
    /// change the settings that are given
    On {
        /// A session, or a pull request that is not from a fork: its URL, or OWNER/NAME#N
        #[arg(value_name = "SESSION|URL")]
        target: String,
        #[command(flatten)]
        settings: FixFlags,
        /// The new session's environment [default: the one chosen with `berth env use`]
        #[arg(short, long, value_name = "ENV")]
        environment: Option<String>,
        /// The new session's agent [default: the environment's]
        #[arg(long)]
        agent: Option<AgentKind>,
        #[command(flatten)]
        budget: BudgetFlags,
    },
    /// Switch it off
    Off {
        /// The session: its id or the start of it, its URL, or `last`
        session: SessionRef,
    },
}

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct FixFlags {
    /// The most turns that auto-fix starts [default: 5]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The most dollars that the model may cost in those turns together [default: 25]
    #[arg(long, value_name = "N|none", value_parser = dollars)]
    max_fix_usd: Option<Limit<f64>>,
    /// The message of auto-fix's turns, in place of berth's own. The shell agent needs one
    #[arg(long, value_name = "TEXT")]
    fix_prompt: Option<String>,
    /// A bot whose comments and reviews auto-fix acts on, such as coderabbitai. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    fix_bot: Vec<String>,
}

impl FixFlags {
    /// `old` is present if auto-fix is to be on.
    pub(super) fn over(self, old: Option<AutoFix>) -> Result<Option<AutoFix>> {
        ensure!(
            old.is_some() || self == Self::default(),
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

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let (session, auto_fix) = match self {
            Self::Off { session } => {
                (client.set_auto_fix(&resolve(&client, &session).await?, None).await?, None)
            }
            Self::On { target, settings, environment, agent, budget } => {
                let numbered =
                    target.rsplit_once('#').filter(|_| target.parse::<SessionRef>().is_err());
                if let Some((repository, rest)) = target.rsplit_once("/pull/").or(numbered) {
                    let number = rest
                        .split(['/', '?', '#'])
                        .next()
                        .and_then(|number| number.trim().parse().ok());
                    let request = NewSession {
                        environment,
                        agent,
                        repositories: vec![format!("{repository}.git").parse()?],
                        from_pr: Some(number.ok_or(anyhow!(
                            "write a pull request as https://github.com/owner/name/pull/7"
                        ))?),
                        budget: budget.over(Budget::default()),
                        auto_fix: settings.over(Some(AutoFix::default()))?,
                        ..NewSession::default()
                    };
                    (client.create_session(&request).await?, request.auto_fix)
                } else {
                    let is_plain = environment.is_none()
                        && agent.is_none()
                        && budget == BudgetFlags::default();
                    ensure!(
                        is_plain,
                        "an environment, an agent and limits are for a new session. See: berth session limit"
                    );
                    let id = resolve(&client, &target.parse()?).await?;
                    if client.session(&id).await?.auto_fix {
                        let old = Some(client.auto_fix(&id).await?.settings);
                        let new = settings.over(old.clone())?;
                        (client.update_auto_fix(&id, &Patch::between(&old, &new)).await?, new)
                    } else {
                        let new = settings.over(Some(AutoFix::default()))?;
                        (client.set_auto_fix(&id, new.as_ref()).await?, new)
                    }
                }
            }
        };
        context.format.print(&session, |session| match auto_fix {
            Some(settings) => format!(
                "Auto-fix is on for {}, for {}. --max-attempts and --max-fix-usd change that.",
                session.session_id,
                settings.describe_limits()
            ),
            None => format!("Auto-fix is off for {}.", session.session_id),
        })
    }
}
