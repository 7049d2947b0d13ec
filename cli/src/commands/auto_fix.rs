//! `berth auto-fix`.

use anyhow::{Result, anyhow, ensure};
use berth_protocol::SessionRef;
use berth_protocol::environment::AgentKind;
use berth_protocol::github::Bots;
use berth_protocol::session::{AutoFix, NewSession};
use berth_protocol::usage::Budget;

use super::limits::BudgetFlags;
use crate::Context;
use crate::session_ref::resolve;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Switch it on for a session's pull request, or for any other in a new session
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
        ensure!(old.is_some() || self == Self::default(), "--max-attempts, --fix-prompt and --fix-bot need --auto-fix");
        let bots = Some(Bots::try_from(self.fix_bot)?).filter(|bots| !bots.is_empty());
        Ok(old.map(|old| AutoFix {
            max_attempts: self.max_attempts.unwrap_or(old.max_attempts),
            prompt: self.fix_prompt.or(old.prompt),
            bots: bots.unwrap_or(old.bots),
        }))
    }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let session = match self {
            Self::Off { session } => client.set_auto_fix(&resolve(&client, &session).await?, None).await?,
            Self::On { target, settings, environment, agent, budget } => {
                let auto_fix = settings.over(Some(AutoFix::default()))?;
                let numbered = target.rsplit_once('#').filter(|_| target.parse::<SessionRef>().is_err());
                if let Some((repository, rest)) = target.rsplit_once("/pull/").or(numbered) {
                    let number = rest.split(['/', '?', '#']).next().and_then(|number| number.trim().parse().ok());
                    let request = NewSession {
                        environment,
                        agent,
                        repositories: vec![format!("{repository}.git").parse()?],
                        from_pr: Some(
                            number.ok_or(anyhow!("write a pull request as https://github.com/owner/name/pull/7"))?,
                        ),
                        budget: budget.over(Budget::default()),
                        auto_fix,
                        ..NewSession::default()
                    };
                    client.create_session(&request).await?
                } else {
                    let is_plain = environment.is_none() && agent.is_none() && budget == BudgetFlags::default();
                    ensure!(
                        is_plain,
                        "an environment, an agent and limits are for a new session. See: berth session limit"
                    );
                    client.set_auto_fix(&resolve(&client, &target.parse()?).await?, auto_fix.as_ref()).await?
                }
            }
        };
        context.format.print(&session, |session| {
            format!("Auto-fix is {} for {}.", if session.auto_fix { "on" } else { "off" }, session.session_id)
        })
    }
}
