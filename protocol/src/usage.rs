//! What sessions use, and the limits on that.

use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{EnvironmentId, Invalid, RoutineId, UserId};

/// The default limits on work that nobody attends: one run of a routine, all its runs in a day, and
/// all the turns of one auto-fix.
pub const DEFAULT_RUN_USD: f64 = 25.0;
pub const DEFAULT_DAILY_USD: f64 = 100.0;
pub const DEFAULT_AUTO_FIX_USD: f64 = 25.0;

/// Tokens are as the model API reported them to the proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    pub cost_usd: f64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_write_tokens: u64,
    pub cache_read_tokens: u64,
    /// The time for which a runner was held, idle time included.
    pub sandbox_seconds: f64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        // Rounded, so that a sum of decimals prints as one.
        self.cost_usd = ((self.cost_usd + other.cost_usd) * 1e9).round() / 1e9;
        self.sandbox_seconds = ((self.sandbox_seconds + other.sandbox_seconds) * 1e3).round() / 1e3;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.cache_write_tokens += other.cache_write_tokens;
        self.cache_read_tokens += other.cache_read_tokens;
    }
}

/// What one answer of the model took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelUsage {
    /// In billionths of a dollar.
    pub cost: u64,
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub cache_write_tokens: u32,
    pub cache_read_tokens: u32,
}

impl From<ModelUsage> for Usage {
    fn from(answer: ModelUsage) -> Self {
        Self {
            // No answer costs a million dollars, and sums of these must not overflow.
            cost_usd: (answer.cost as f64 / 1e9).min(1e6),
            input_tokens: answer.input_tokens.into(),
            output_tokens: answer.output_tokens.into(),
            cache_write_tokens: answer.cache_write_tokens.into(),
            cache_read_tokens: answer.cache_read_tokens.into(),
            sandbox_seconds: 0.0,
        }
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Price {
    /// It applies to each model whose name contains this.
    pub model: String,
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
}

impl std::str::FromStr for Price {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (model, numbers) = text.split_once('=').unwrap_or_default();
        let number = |text: &str| text.trim().parse().ok().filter(|usd| (0.0..1e6).contains(usd));
        let model = model.trim().to_lowercase();
        match numbers.split(',').map(number).collect::<Option<Vec<f64>>>().as_deref() {
            Some(&[input, output]) => Ok(Self { model, input, output, cache_read: input / 10.0 }),
            Some(&[input, output, cache_read]) => Ok(Self { model, input, output, cache_read }),
            _ => Err(Invalid::new(
                "write a price as MODEL=INPUT,OUTPUT[,CACHE_READ], such as sonnet=3,15",
            )),
        }
    }
}

/// The limits of one session, over all its turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub max_cost_usd: Option<f64>,
    /// It counts the time in the state `running`.
    pub max_time_secs: Option<u64>,
}

impl Budget {
    pub fn checked(self) -> Result<Self, Invalid> {
        match self.max_time_secs {
            None | Some(1..=31_536_000) => check_cost(self.max_cost_usd).map(|()| self),
            Some(_) => Err(Invalid::new("a limit on time must be from a second to 365 days")),
        }
    }
}

/// The limits of a user's or a routine's sessions together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// A day begins at midnight in UTC.
    pub max_daily_cost_usd: Option<f64>,
    /// It counts those that are queued, starting, running or need input.
    pub max_sessions: Option<u32>,
}

impl Limits {
    pub fn checked(self) -> Result<Self, Invalid> {
        match self.max_sessions {
            Some(0) => Err(Invalid::new("a limit on concurrent sessions must be at least 1")),
            _ => check_cost(self.max_daily_cost_usd).map(|()| self),
        }
    }
}

pub fn check_cost(limit: Option<f64>) -> Result<(), Invalid> {
    match limit.is_none_or(|usd| usd > 0.0 && usd <= 1e9) {
        true => Ok(()),
        false => {
            Err(Invalid::new("a limit on cost must be a number of dollars above 0, such as 2.50"))
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// Usage is kept by the hour, so this is the start of one.
    pub since: Timestamp,
    pub total: Usage,
    /// The costliest first.
    pub rows: Vec<UsageRow>,
    /// The UTC days on which anything was charged, in order.
    pub days: Vec<DailyUsage>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DailyUsage {
    pub day: Timestamp,
    pub cost_usd: f64,
    pub sandbox_seconds: f64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    pub user_id: UserId,
    pub user: String,
    pub environment_id: EnvironmentId,
    pub environment: String,
    pub routine_id: Option<RoutineId>,
    /// Its id, once it has been deleted.
    pub routine: Option<String>,
    pub sessions: u64,
    #[serde(flatten)]
    pub usage: Usage,
}
