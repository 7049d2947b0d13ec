//! The tokens, cost and time that sessions use, and the limits on them.

use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AtField, EnvironmentId, Invalid, RoutineId, UserId};

/// The default cost limit for one run of a routine.
pub const DEFAULT_RUN_USD: f64 = 25.0;
/// The default cost limit for all runs of a routine in one day.
pub const DEFAULT_DAILY_USD: f64 = 100.0;
/// The default cost limit for all auto-fix turns of a session.
pub const DEFAULT_AUTO_FIX_USD: f64 = 25.0;

/// The cost, tokens and time that were used. Token counts are those that the model API reported to
/// the proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    pub cost_usd: f64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_write_tokens: u64,
    pub cache_read_tokens: u64,
    /// How long a runner was occupied, including idle time.
    pub sandbox_seconds: f64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        // Round, so that 0.1 + 0.2 prints as 0.3.
        self.cost_usd = ((self.cost_usd + other.cost_usd) * 1e9).round() / 1e9;
        self.sandbox_seconds = ((self.sandbox_seconds + other.sandbox_seconds) * 1e3).round() / 1e3;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.cache_write_tokens += other.cache_write_tokens;
        self.cache_read_tokens += other.cache_read_tokens;
    }
}

/// The cost and tokens of one model response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelUsage {
    /// The cost, in billionths of a US dollar.
    pub cost: u64,
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub cache_write_tokens: u32,
    pub cache_read_tokens: u32,
}

impl From<ModelUsage> for Usage {
    fn from(response: ModelUsage) -> Self {
        Self {
            // The cap keeps sums from overflowing. No real response costs a million dollars.
            cost_usd: (response.cost as f64 / 1e9).min(1e6),
            input_tokens: response.input_tokens.into(),
            output_tokens: response.output_tokens.into(),
            cache_write_tokens: response.cache_write_tokens.into(),
            cache_read_tokens: response.cache_read_tokens.into(),
            sandbox_seconds: 0.0,
        }
    }
}

/// A model's prices, in US dollars per million tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Price {
    /// The prices apply to every model whose name contains this text.
    pub model: String,
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
}

impl Price {
    /// Returns the price with its name in lower case, if the name and the numbers are in range.
    pub fn checked(self) -> Result<Self, Invalid> {
        let model = self.model.trim().to_lowercase();
        if !(1..=256).contains(&model.len()) || model.contains(char::is_control) {
            let message = "a price needs a model's name, or a part of it, of up to 256 characters";
            return Err(Invalid::new(message).at("model"));
        }
        let numbers =
            [("input", self.input), ("output", self.output), ("cache_read", self.cache_read)];
        match numbers.into_iter().find(|(_, usd)| !(0.0..1e6).contains(usd)) {
            Some((field, _)) => {
                Err(Invalid::new("a price must be from 0 to under a million dollars").at(field))
            }
            None => Ok(Self { model, ..self }),
        }
    }
}

keywords!(
    /// Where a price comes from: an owner (`team`), the server's `--model-price` (`flag`), berth's
    /// own list (`built_in`), or nowhere (`unknown`, which applies to every other model).
    PriceSource, "a price's source" {
    Team = "team",
    Flag = "flag",
    BuiltIn = "built_in",
    Unknown = "unknown",
});

/// A price, and where it comes from.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ListedPrice {
    #[serde(flatten)]
    pub price: Price,
    pub source: PriceSource,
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
    /// The limit on the model's cost, in US dollars.
    pub max_cost_usd: Option<f64>,
    /// The limit on the time spent in the state `running`.
    pub max_time_secs: Option<u64>,
}

impl Budget {
    /// Returns the budget if both limits are in range.
    pub fn checked(self) -> Result<Self, Invalid> {
        match self.max_time_secs {
            None | Some(1..=31_536_000) => {
                check_cost(self.max_cost_usd).at("max_cost_usd").map(|()| self)
            }
            Some(_) => {
                Err(Invalid::new("a time limit must be from 1 second to 365 days")
                    .at("max_time_secs"))
            }
        }
    }
}

/// The limits on all sessions of a user or a routine together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The limit on the model's cost per day, in US dollars. A day starts at midnight UTC.
    pub max_daily_cost_usd: Option<f64>,
    /// The limit on sessions that are queued, starting, running or waiting for input.
    pub max_sessions: Option<u32>,
}

impl Limits {
    /// Returns the limits if both are in range.
    pub fn checked(self) -> Result<Self, Invalid> {
        match self.max_sessions {
            Some(0) => Err(Invalid::new("a limit on concurrent sessions must be at least 1")
                .at("max_sessions")),
            _ => check_cost(self.max_daily_cost_usd).at("max_daily_cost_usd").map(|()| self),
        }
    }
}

/// Validates a cost limit, in US dollars.
pub fn check_cost(limit: Option<f64>) -> Result<(), Invalid> {
    if limit.is_none_or(|usd| usd > 0.0 && usd <= 1e9) {
        return Ok(());
    }
    Err(Invalid::new("a cost limit must be a number of dollars above 0, such as 2.50"))
}

/// The usage in a period.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// The start of the period. Usage is stored by the hour, so this is the start of an hour.
    pub since: Timestamp,
    pub total: Usage,
    /// The breakdown, highest cost first.
    pub rows: Vec<UsageRow>,
    /// The UTC days that have any usage, oldest first.
    pub days: Vec<DailyUsage>,
}

/// The usage on one UTC day.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DailyUsage {
    pub day: Timestamp,
    pub cost_usd: f64,
    pub sandbox_seconds: f64,
}

/// The usage for one combination of user, environment and routine.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    pub user_id: UserId,
    /// The user's email address.
    pub user: String,
    pub environment_id: EnvironmentId,
    /// The environment's name.
    pub environment: String,
    pub routine_id: Option<RoutineId>,
    /// The routine's name, or its id if it has been deleted.
    pub routine: Option<String>,
    /// The number of sessions.
    pub sessions: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_has_two_or_three_numbers() {
        let price =
            |cache_read| Price { model: "sonnet".into(), input: 3.0, output: 15.0, cache_read };
        assert_eq!(" Sonnet = 3, 15".parse(), Ok(price(0.3)));
        assert_eq!("sonnet=3,15,1".parse(), Ok(price(1.0)));
        for bad in ["", "sonnet", "sonnet=3", "sonnet=3,15,1,1", "sonnet=-1,1", "sonnet=NaN,1"] {
            assert!(bad.parse::<Price>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_limit_must_be_a_positive_number() {
        assert_eq!(check_cost(None), Ok(()));
        assert_eq!(check_cost(Some(0.01)), Ok(()));
        for bad in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert!(check_cost(Some(bad)).is_err(), "{bad}");
        }
        assert!(Budget { max_time_secs: Some(0), ..Budget::default() }.checked().is_err());
        assert!(Limits { max_sessions: Some(0), ..Limits::default() }.checked().is_err());
    }

    #[test]
    fn a_sum_of_costs_has_no_rounding_error() {
        let mut total = Usage { cost_usd: 0.1, ..Usage::default() };
        total += ModelUsage { cost: 200_000_000, ..ModelUsage::default() }.into();
        assert_eq!(total.cost_usd.to_string(), "0.3");
    }
}
