//! A runner's timeouts. Flags are in minutes or seconds, and a value over the maximum is an error.
//! Variables are in milliseconds, and a value over the maximum is clamped.

use std::time::Duration;

use anyhow::Result;
use berth_runner::Timing;
use jiff::Timestamp;

use super::variables::{PREFIX, read_variable, variable};
use crate::output;

/// The maximum for a variable: about 24.85 days.
const MAX_VARIABLE: Duration = Duration::from_millis(i32::MAX as u64);

/// Valid Unix times, from 2001 to 5138. A time given in milliseconds by mistake falls outside.
const EPOCHS: std::ops::Range<i64> = 1_000_000_000..100_000_000_000;

fn parse_number(text: &str, unit: f64, cap: f64) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if number > cap => Err(format!("the value can be at most {cap}")),
        Ok(number) if number >= 0.0 => {
            Ok(Duration::from_secs_f64((number * unit).min(f64::from(u32::MAX))))
        }
        _ => Err("write a number with no unit, 0 or more".into()),
    }
}

fn parse_minutes(text: &str) -> Result<Duration, String> {
    parse_number(text, 60.0, 10_080.0)
}

/// Parses seconds, up to `CAP`. A `CAP` of 0 means no maximum.
pub(super) fn seconds<const CAP: u32>(text: &str) -> Result<Duration, String> {
    parse_number(text, 1.0, if CAP == 0 { f64::MAX } else { CAP.into() })
}

fn read_milliseconds(name: &str) -> Result<Option<Duration>> {
    read_variable(&format!("{PREFIX}{name}_MS"), |text| {
        parse_number(text, 0.001, f64::MAX).map(|time| time.min(MAX_VARIABLE))
    })
}

fn parse_epoch(text: &str) -> Result<Timestamp, String> {
    let seconds = text.trim().parse().ok().filter(|seconds| EPOCHS.contains(seconds));
    seconds
        .and_then(|seconds| Timestamp::from_second(seconds).ok())
        .ok_or("write seconds since 1970, as `date +%s` does".into())
}

#[derive(clap::Args)]
#[command(next_help_heading = "Time")]
pub(super) struct Durations {
    /// After the last session ends, wait this long for another session of the same owner [default:
    /// 0] [$DRAIN_GRACE_MS]
    #[arg(long, value_name = "N", value_parser = seconds::<604_800>)]
    drain_grace_sec: Option<Duration>,
    /// When draining, wait this long for turns and background tasks to finish [default: 0]
    /// [$DRAIN_WAIT_MS]
    #[arg(long, value_name = "N", value_parser = seconds::<86_400>)]
    drain_wait_sec: Option<Duration>,
    /// After the first SIGTERM, keep serving the current sessions for this long [default: 0]
    /// [$DEFER_SHUTDOWN_MAX_MS]
    #[arg(long, value_name = "N", value_parser = parse_minutes)]
    defer_shutdown_max_min: Option<Duration>,
    /// Exit if no session has arrived after this long. 0 means never [default: 0]
    /// [$IDLE_SHUTDOWN_MS]
    #[arg(long, value_name = "N", value_parser = parse_minutes)]
    exit_if_unused_min: Option<Duration>,
    /// At this Unix time, stop taking sessions, release each one when its turn ends, and exit
    /// [$RETIRE_AT]
    #[arg(long, value_name = "EPOCH_SECONDS", value_parser = parse_epoch)]
    retire_at: Option<Timestamp>,
    /// Release a session that has waited this long for its user. 0 means never [default: 0]
    /// [$SESSION_IDLE_MS]
    #[arg(long, value_name = "N", value_parser = parse_minutes)]
    release_idle_session_min: Option<Duration>,
    /// Release a session that has been on this runner for this long. 0 means never [default: 0]
    /// [$MAX_LIFETIME_MS]
    #[arg(long, value_name = "N", value_parser = parse_minutes)]
    kill_session_after_min: Option<Duration>,
    /// Fail a session if its agent is not ready after this long. 0 means never [default: 15]
    /// [$STARTUP_TIMEOUT_MS]
    #[arg(long, value_name = "N", value_parser = parse_minutes)]
    startup_timeout_min: Option<Duration>,
    /// How long an agent has to exit after SIGTERM, before it gets SIGKILL [default: 5]
    /// [$SESSION_STOP_GRACE_MS]
    #[arg(long, value_name = "N", value_parser = seconds::<0>)]
    session_stop_grace_sec: Option<Duration>,
    /// The timeout of the post-session hook [default: 60] [$POST_SESSION_HOOK_TIMEOUT_MS]
    #[arg(long, value_name = "N", value_parser = seconds::<0>)]
    post_session_hook_timeout_sec: Option<Duration>,
}

impl Durations {
    /// Takes each timeout from its flag, else its variable, else its default.
    pub(super) fn timing(&self, is_persistent: bool) -> Result<Timing> {
        let given = |flag: Option<Duration>, name| {
            flag.map_or_else(|| read_milliseconds(name), |time| Ok(Some(time)))
        };
        let given_or = |flag, name, seconds| {
            given(flag, name).map(|time| time.unwrap_or(Duration::from_secs(seconds)))
        };
        let limit = |flag, name, seconds| {
            given_or(flag, name, seconds).map(|time| Some(time).filter(|time| !time.is_zero()))
        };
        let defaults = Timing::default();
        let drain_grace = given(self.drain_grace_sec, "DRAIN_GRACE")?;
        require!(
            !is_persistent || drain_grace.is_none(),
            InvalidArguments,
            "--drain-grace-sec cannot be used with --persistent, because a persistent runner \
             never exits by itself"
        );
        let from_variable = || {
            let text = variable(&format!("{PREFIX}RETIRE_AT"))?;
            parse_epoch(&text)
                .inspect_err(|advice| {
                    output::warn(&format!("{PREFIX}RETIRE_AT is ignored: {advice}"))
                })
                .ok()
        };
        Ok(Timing {
            drain_grace: (!is_persistent).then(|| drain_grace.unwrap_or_default()),
            exit_if_unused: limit(self.exit_if_unused_min, "IDLE_SHUTDOWN", 0)?,
            retire_at: self.retire_at.or_else(from_variable),
            defer_shutdown: limit(self.defer_shutdown_max_min, "DEFER_SHUTDOWN_MAX", 0)?,
            drain_wait: given_or(self.drain_wait_sec, "DRAIN_WAIT", 0)?,
            idle_release: limit(self.release_idle_session_min, "SESSION_IDLE", 0)?,
            lifetime: limit(self.kill_session_after_min, "MAX_LIFETIME", 0)?,
            lifetime_grace: read_milliseconds("MAX_LIFETIME_GRACE")?
                .unwrap_or(defaults.lifetime_grace),
            startup: limit(self.startup_timeout_min, "STARTUP_TIMEOUT", 900)?,
            stop_grace: given_or(self.session_stop_grace_sec, "SESSION_STOP_GRACE", 5)?,
            post_session: given(self.post_session_hook_timeout_sec, "POST_SESSION_HOOK_TIMEOUT")?
                .unwrap_or(defaults.post_session),
            // This wait cannot be turned off: 0 means the default.
            follow_up_grace: limit(None, "BG_RESULT_GRACE", 0)
                .ok()
                .flatten()
                .unwrap_or(defaults.follow_up_grace),
            kill_grace: given_or(None, "SIGKILL_GRACE", 30)?,
        })
    }
}
