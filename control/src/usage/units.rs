//! The units that usage is stored in: billionths of a dollar, and whole hours and days in UTC.

use jiff::{SignedDuration, Timestamp};

use crate::infra::db::Count;

pub(super) const HOUR_MS: i64 = 3_600_000;
pub(super) const DAY_MS: i64 = 24 * HOUR_MS;

/// Converts a `cost` column to dollars.
pub(crate) fn to_dollars(Count(nanodollars): Count) -> f64 {
    nanodollars as f64 / 1e9
}

/// Converts dollars to the value of a `cost` column.
pub(crate) fn to_nanodollars(dollars: f64) -> i64 {
    (dollars * 1e9).round() as i64
}

/// The start of the hour or day that contains `time`, in milliseconds.
pub(super) fn start_of(period_ms: i64, time: Timestamp) -> i64 {
    time.as_millisecond().div_euclid(period_ms) * period_ms
}

/// The next 00:00 UTC, when daily budgets reset.
pub(super) fn next_midnight(now: Timestamp) -> Timestamp {
    now + SignedDuration::from_millis(start_of(DAY_MS, now) + DAY_MS - now.as_millisecond())
}
