//! Formatting routines and their runs as text.

use berth_protocol::routine::{Feed, Routine, Run};
use berth_protocol::trigger::GitHubTrigger;
use jiff::tz::TimeZone;

use crate::commands::limits::{describe_budget, describe_limits};
use crate::output::{self, age, cost, excerpt, fields, join, table};
use crate::times;

fn upcoming_times(routine: &Routine) -> impl Iterator<Item = String> {
    let zone = times::parse_zone(&routine.spec.timezone).unwrap_or(TimeZone::UTC);
    routine.next.iter().map(move |time| times::format(*time, &zone))
}

pub(super) fn describe_trigger(trigger: &GitHubTrigger) -> String {
    let lists = [
        ("", &trigger.actions),
        ("by ", &trigger.authors),
        ("on ", &trigger.branches),
        ("labelled ", &trigger.labels),
    ];
    let filters = lists
        .into_iter()
        .filter(|(_, words)| !words.is_empty())
        .map(|(prefix, words)| format!("{prefix}{}", words.join("|")));
    let rest = [
        trigger.draft.map(|is| if is { "a draft" } else { "not a draft" }.into()),
        trigger.contains.as_ref().map(|text| format!("containing {text:?}")),
        trigger.anyone.then(|| "from anyone".into()),
        (!trigger.bots.is_empty())
            .then(|| format!("from the bots {} too", trigger.bots.names().join("|"))),
    ];
    format!("{} {}", trigger.event, join(filters.chain(rest.into_iter().flatten()), ", "))
}

pub(super) fn describe(routine: &Routine) -> String {
    let spec = &routine.spec;
    let feed = |Feed { repository, polled, error }: &Feed| match error {
        Some(error) => format!("{repository}: polling fails: {error}"),
        None => format!("{repository}: {}", if *polled { "polled" } else { "by webhook" }),
    };
    let work = [
        (
            spec.pr,
            if spec.pull_request.draft {
                "opens a draft pull request"
            } else {
                "opens a pull request"
            },
        ),
        (spec.auto_fix.is_some(), "auto-fix"),
        (spec.allow_overlap, "runs may overlap"),
    ];
    let or_none = |limits: String| if limits.is_empty() { "no limit".into() } else { limits };
    fields([
        ("Routine", format!("{} ({})", spec.name, routine.id)),
        ("Paused", routine.paused_reason.clone().unwrap_or_default()),
        ("Warning", routine.warnings.join("\n")),
        ("Prompt", excerpt(&spec.prompt, 200)),
        ("Environment", join(&spec.environment, "")),
        ("Agent", join(spec.agent, "")),
        ("Provider", join(spec.provider, "")),
        ("Model", join(&spec.model, "")),
        ("Approved tools", spec.allowed_tools.join(", ")),
        ("Connectors", spec.connectors.join(", ")),
        ("Repositories", join(&spec.repositories, "\n")),
        ("Ref", join(&spec.git_ref, "")),
        ("Options", join(work.iter().filter(|(is, _)| *is).map(|(_, what)| what), ", ")),
        ("Auto-fix bots", join(spec.auto_fix.iter().flat_map(|fix| fix.bots.names()), ", ")),
        (
            "Schedule",
            join(spec.cron.iter().map(|cron| format!("{cron} in {}", spec.timezone)), "\n"),
        ),
        ("Next", join(upcoming_times(routine), "\n")),
        ("Events", join(spec.github.iter().map(describe_trigger), "\n")),
        ("Events", join(routine.feeds.iter().map(feed), "\n")),
        ("Fire URL", join(routine.has_token.then_some(&routine.fire_url), "")),
        ("Each run", or_none(describe_budget(spec.budget))),
        ("All runs", or_none(describe_limits(spec.limits))),
        ("Each auto-fix", join(spec.auto_fix.iter().map(|fix| fix.describe_limits()), "")),
    ])
}

pub(super) fn routines_table(routines: &[Routine]) -> String {
    let row = |routine: &Routine| {
        let spec = &routine.spec;
        let others = [(!spec.at.is_empty(), "once"), (routine.has_token, "api")]
            .into_iter()
            .filter(|(is, _)| *is);
        let mut triggers: Vec<_> = spec
            .cron
            .iter()
            .map(String::as_str)
            .chain(spec.github.iter().map(|on| on.event.as_str()))
            .collect();
        triggers.dedup();
        triggers.extend(others.map(|(_, name)| name));
        let next = if routine.paused {
            "paused".into()
        } else {
            upcoming_times(routine).next().unwrap_or_default()
        };
        [spec.name.clone(), join(&spec.environment, ""), excerpt(&triggers.join(", "), 50), next]
    };
    let empty = "No routines. Create one with: berth routine create NAME --prompt TEXT --cron EXPR";
    for routine in routines {
        routine
            .warnings
            .iter()
            .for_each(|warning| output::warn(&format!("{}: {warning}", routine.spec.name)));
    }
    table(["NAME", "ENVIRONMENT", "TRIGGERS", "NEXT"], routines.iter().map(row), empty)
}

pub(super) fn runs_table(runs: &[Run]) -> String {
    let row = |run: &Run| {
        let named = |prefix: &str, names: &[String]| {
            (!names.is_empty()).then(|| format!("{prefix} {}", names.join(", ")))
        };
        let notes = [
            run.reason.clone(),
            run.pull_request.clone(),
            named("refused", &run.refused_hosts),
            named("denied", &run.denied_tools),
        ];
        [
            age(run.created_at),
            excerpt(run.event.as_deref().unwrap_or(run.trigger.as_str()), 50)
                + if run.late { " (late)" } else { "" },
            run.fault.map_or(run.status.to_string(), |fault| format!("failed: {fault}")),
            cost(run.cost_usd),
            join(&run.session_id, ""),
            join(notes.iter().flatten().map(|note| excerpt(note, 100)), "; "),
        ]
    };
    table(
        ["STARTED", "TRIGGER", "STATUS", "COST", "SESSION", ""],
        runs.iter().map(row),
        "No runs yet.",
    )
}
