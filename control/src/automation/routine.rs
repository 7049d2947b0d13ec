//! Validating a routine's settings, and turning them into the request for one run's session.

use berth_protocol::account::User;
use berth_protocol::routine::RoutineSpec;
use berth_protocol::session::NewSession;
use berth_protocol::{AtField, Invalid, SessionId, clean_text, limits};
use jiff::{SignedDuration, Timestamp};

use super::queries::routines::RoutineRecord;
use super::schedule::Schedule;
use crate::environments::EnvironmentRecord;
use crate::sessions::plan;

pub(super) const MAX_TRIGGERS: usize = 100;

/// The request that starts one run of the routine.
pub(crate) fn session_request(spec: &RoutineSpec) -> NewSession {
    NewSession {
        prompt: spec.prompt.clone(),
        repositories: spec.repositories.clone(),
        git_ref: spec.git_ref.clone(),
        agent: spec.agent,
        provider: spec.provider,
        model: spec.model.clone(),
        permission_mode: spec.permission_mode.clone(),
        allowed_tools: spec.allowed_tools.clone(),
        connectors: spec.connectors.clone(),
        pr: spec.pr,
        pull_request: spec.pull_request.clone(),
        auto_fix: spec.auto_fix.clone(),
        budget: spec.budget,
        client_platform: Some("scheduled_trigger".into()),
        ..NewSession::default()
    }
}

/// Validates `spec` as a new routine or as a replacement for `old`, and returns the record to save.
pub(crate) fn revise(
    user: &User,
    old: Option<RoutineRecord>,
    mut spec: RoutineSpec,
    environment: &EnvironmentRecord,
    now: Timestamp,
) -> Result<RoutineRecord, Invalid> {
    let require = |condition: bool, message: &str| {
        if condition { Ok(()) } else { Err(Invalid::new(message)) }
    };
    limits::check_name("a routine", &spec.name).at("name")?;
    require(
        !spec.name.to_lowercase().starts_with("trig_"),
        "a routine's name cannot start with trig_, because ids do",
    )
    .at("name")?;
    let triggers = spec.cron.len() + spec.at.len() + spec.github.len();
    require(triggers <= MAX_TRIGGERS, "a routine can have at most 100 triggers")?;
    require(
        spec.github.is_empty() || !spec.repositories.is_empty(),
        "a trigger for an event needs a repository: add --repo URL",
    )
    .at("repositories")?;
    require(spec.max_runs_per_hour > 0, "the limit on runs in an hour must be at least 1")
        .at("max_runs_per_hour")?;
    spec.prompt = clean_text(&spec.prompt);
    spec.limits = spec.limits.checked().at("limits")?;
    for (index, trigger) in spec.github.iter_mut().enumerate() {
        *trigger = trigger.clone().normalised().at(format_args!("github[{index}]"))?;
    }
    // Planning a session now finds the mistakes that would otherwise fail every run.
    let plan =
        plan::for_task(&SessionId::generate(), user, &environment.spec, &session_request(&spec))?;
    spec.provider.map(|it| crate::models::check_pair(plan.agent, it)).transpose()?;

    // The database stores whole milliseconds.
    for time in &mut spec.at {
        *time -= SignedDuration::from_nanos((time.subsec_nanosecond() % 1_000_000).into());
    }
    spec.at.sort();
    spec.at.dedup();
    let is_new = |time: &&Timestamp| old.as_ref().is_none_or(|old| !old.spec.at.contains(time));
    if let Some(past) = spec.at.iter().filter(is_new).find(|time| **time <= now) {
        let example = (now + SignedDuration::from_hours(24)).strftime("%Y-%m-%dT09:00:00Z");
        return Err(Invalid::new(format!(
            "{past} is in the past. Give a future time, such as {example}"
        ))
        .at("at"));
    }
    let schedule = Schedule::of(&spec)?;
    spec.timezone = schedule.zone_name().into();
    spec.environment = None;
    let next_at = schedule.after(now);
    let environment_id = environment.id.clone();
    Ok(match old {
        Some(old) => {
            let is_same = (&old.spec.cron, &old.spec.at, &old.spec.timezone)
                == (&spec.cron, &spec.at, &spec.timezone);
            RoutineRecord { spec, environment_id, next_at, is_rescheduled: !is_same, ..old }
        }
        None => RoutineRecord::new(&user.user_id, environment_id, spec, next_at),
    })
}
