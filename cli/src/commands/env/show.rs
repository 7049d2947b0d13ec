//! The text of `berth env show`.

use berth_protocol::HostRule;
use berth_protocol::environment::{EnvironmentDetail, Inspect, NetworkLevel};
use berth_protocol::limits::DEFAULT_DISK;

use crate::output::{self, age, fields, list, size};

/// Of one script or list, unless all is asked for.
const MAX_LINES: usize = 10;

pub(super) fn describe(
    EnvironmentDetail { environment, credentials, snapshots, trusted, default_disk_bytes }: &EnvironmentDetail,
    all: bool,
) -> String {
    let spec = &environment.spec;
    let when = |holds: bool, text: &str| if holds { text.to_owned() } else { String::new() };
    let wrapped = |hosts: Vec<String>| list(hosts.chunks(4).map(|line| line.join(" ")), "\n");
    let disk = match (spec.disk_bytes, *default_disk_bytes) {
        (Some(bytes), _) => format!("{} of disk", size(bytes)),
        (None, Some(bytes)) => format!("{} of disk (the default on this host)", size(bytes)),
        (None, None) => format!("the default disk ({DEFAULT_DISK})"),
    };
    let shorten = |(label, value): (&'static str, String)| match value
        .lines()
        .count()
        .saturating_sub(MAX_LINES)
    {
        more @ 2.. if !all => (
            label,
            format!(
                "{}\n… and {more} more lines (--all shows them)",
                list(value.lines().take(MAX_LINES), "\n")
            ),
        ),
        _ => (label, value),
    };
    let saved = list(
        spec.allow
            .iter()
            .map(HostRule::to_string)
            .chain(spec.include_trusted.then(|| "the trusted hosts".into())),
        "\n",
    );
    let own = fields(
        [
            (
                "Name",
                spec.name.clone()
                    + &when(environment.default, " (your default)")
                    + &when(environment.archived, " (archived)"),
            ),
            ("Id", environment.id.to_string()),
            ("Shared", when(spec.shared, "yes")),
            ("Pool", spec.pool.clone().unwrap_or_default()),
            ("Image", spec.image.clone()),
            ("Agent", spec.agent.to_string()),
            (
                "Limits",
                format!("{} CPUs, {} of memory, {disk}", spec.cpus, size(spec.memory_bytes)),
            ),
            (
                "Variables",
                list(spec.variables.iter().map(|(key, value)| format!("{key}={value}")), "\n"),
            ),
            ("Setup script", spec.setup_script.clone().unwrap_or_default()),
            ("Setup timeout", output::duration(spec.setup_timeout_secs * 1000)),
            ("Cache key files", list(&spec.cache_key_files, "\n")),
            ("Setup in volumes", when(spec.setup_in_volumes, "yes")),
            ("Start script", spec.start_script.clone().unwrap_or_default()),
            ("Idle timeout", output::duration(spec.idle_timeout_secs * 1000)),
            ("Clone depth", spec.clone_depth.map(|depth| depth.to_string()).unwrap_or_default()),
            ("Commit trailer", when(!spec.commit_trailer, "off")),
            (
                "Snapshots",
                list(
                    snapshots
                        .iter()
                        .map(|one| format!("{}, built {}", size(one.bytes), age(one.created_at))),
                    "\n",
                ),
            ),
            (
                "Credentials",
                list(
                    credentials
                        .iter()
                        .map(|one| format!("{} for {}", one.name, list(&one.hosts, ", "))),
                    "\n",
                ),
            ),
            (
                "Network",
                spec.network.to_string()
                    + &when(spec.inspect == Inspect::All, ", inspecting all TLS"),
            ),
            ("Also pushes", list(&spec.push_branches, "\n")),
            ("Model fetch", when(spec.allow_model_fetch, "allowed")),
            ("Allowed", when(spec.network != NetworkLevel::None, &list(&spec.allow, "\n"))),
            (
                "Saved hosts",
                when(
                    spec.network == NetworkLevel::None && !saved.is_empty(),
                    &format!("closed now, and open again at the level custom:\n{saved}"),
                ),
            ),
        ]
        .map(shorten),
    );
    own + &trusted.as_ref().map_or(String::new(), |trusted| {
        if !all {
            let count = trusted.built_in.len() + trusted.registries.len() + trusted.operator.len();
            return fields([("Trusted hosts", format!("{count} (--all lists them)"))]);
        }
        let unprobed = when(
            trusted.registries.is_empty(),
            "none yet: building or probing an image finds them",
        );
        fields([
            ("Registries", list(&trusted.registries, "\n") + &unprobed),
            ("Operator's", list(&trusted.operator, "\n")),
            ("Built in", wrapped(trusted.built_in.iter().map(HostRule::to_string).collect())),
        ])
    })
}
