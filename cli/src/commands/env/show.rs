//! The text of `berth env show` and `berth env list`.

use berth_protocol::environment::{Effective, Environment, EnvironmentDetail, TrustedHosts};

use super::settings;
use crate::output::{age, fields, join, size, table};

/// How much of one script or list is shown without `--all`.
const MAX_LINES: usize = 10;

/// With `all`, nothing is shortened and every trusted host is listed.
pub(super) fn describe(detail: &EnvironmentDetail, all: bool) -> String {
    let environment = &detail.environment;
    let name = format!(
        "{}{}{}",
        environment.spec.name,
        if environment.default { " (your default)" } else { "" },
        if environment.archived { " (archived)" } else { "" }
    );
    let snapshots = detail
        .snapshots
        .iter()
        .map(|it| format!("{}, built {}", size(it.bytes), age(it.created_at)));
    let credentials =
        detail.credentials.iter().map(|it| format!("{} for {}", it.name, join(&it.hosts, ", ")));

    let mut rows = vec![("Name", name), ("Id", environment.id.to_string())];
    rows.extend(settings::describe(&environment.spec, detail.default_disk_bytes));
    rows.extend(environment.effective.as_ref().map(|it| ("Ceilings", describe_lowered(it))));
    rows.extend(detail.trusted.iter().flat_map(|trusted| describe_trusted(trusted, all)));
    rows.push(("Credentials", join(credentials, "\n")));
    rows.push(("Snapshots", join(snapshots, "\n")));
    fields(rows.into_iter().map(|(label, value)| (label, if all { value } else { shorten(value) })))
}

/// Each setting that the team's ceilings lower, with the value that sessions get.
fn describe_lowered(effective: &Effective) -> String {
    let lines = effective.reasons.iter().map(|(setting, reason)| {
        let applies = match setting.as_str() {
            "network" => format!("the level {}", effective.network),
            "allow" if effective.allow.is_empty() => "none of the allowed hosts".into(),
            "allow" => format!("the hosts {}", join(&effective.allow, ", ")),
            "allow_model_fetch" => "no model fetch".into(),
            "docker" => "no Docker".into(),
            "cpus" => format!("{} CPUs", effective.cpus),
            "memory_bytes" => format!("{} of memory", size(effective.memory_bytes)),
            "disk_bytes" => format!("{} of disk", size(effective.disk_bytes.unwrap_or_default())),
            _ => return reason.clone(),
        };
        format!("sessions get {applies}, because {reason}")
    });
    join(lines, "\n")
}

fn shorten(text: String) -> String {
    match text.lines().count().saturating_sub(MAX_LINES) {
        0 | 1 => text,
        more => {
            let start = join(text.lines().take(MAX_LINES), "\n");
            format!("{start}\n… and {more} more lines (--all shows them)")
        }
    }
}

fn describe_trusted(trusted: &TrustedHosts, all: bool) -> Vec<(&'static str, String)> {
    let TrustedHosts { built_in, registries, operator } = trusted;
    if !all {
        let count = built_in.len() + registries.len() + operator.len();
        return vec![("Trusted hosts", format!("{count} (--all lists them)"))];
    }
    let registries = if registries.is_empty() {
        "none yet. berth finds them when it builds or probes an image".into()
    } else {
        join(registries, "\n")
    };
    vec![
        ("Registries", registries),
        ("Operator's", join(operator, "\n")),
        ("Built in", join(built_in.chunks(4).map(|line| join(line, " ")), "\n")),
    ]
}

pub(super) fn active_table(environments: &[Environment]) -> String {
    let row = |Environment { spec, default, effective, .. }: &Environment| {
        let notes = [default.then_some("default"), spec.shared.then_some("shared")];
        [
            spec.name.clone(),
            spec.image.clone(),
            spec.agent.to_string(),
            effective.as_ref().map_or(spec.network, |it| it.network).to_string(),
            join(notes.into_iter().flatten(), ", "),
        ]
    };
    let empty = "No environments. Create one with: berth env create NAME";
    table(["NAME", "IMAGE", "AGENT", "NETWORK", ""], environments.iter().map(row), empty)
}

pub(super) fn archived_table(environments: &[Environment]) -> String {
    let row = |it: &Environment| [it.spec.name.clone(), it.id.to_string(), age(it.created_at)];
    table(["NAME", "ID", "CREATED"], environments.iter().map(row), "No archived environments.")
}
