//! The variables that a session on the host starts with.

use berth_protocol::lease::Plan;
use berth_protocol::variables::{self, Variables};

use super::Processes;

/// A session does not inherit the runner's secrets, or a key that would bypass the model relay.
const WITHHELD_PREFIXES: [&str; 5] = [
    "SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET",
    "SELF_HOSTED_RUNNER_POOL_SECRET",
    "SELF_HOSTED_RUNNER_PROXY_AUTHORIZATION_",
    "BERTH_",
    "ANTHROPIC_AUTH_TOKEN",
];

/// The runner's own variables. Those that are not UTF-8 are left out.
pub(super) fn of_runner() -> Variables {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

pub(super) fn for_session(config: &Processes, plan: &Plan, runner: Variables) -> Variables {
    merge(runner, &plan.environment.variables, config.pins_proxy)
}

fn merge(mut runner: Variables, environment: &Variables, pins_proxy: bool) -> Variables {
    runner.retain(|name, _| !WITHHELD_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    let mut chosen = variables::expand(environment, &runner);
    chosen.retain(|name, _| !(pins_proxy && is_proxy_setting(name)));
    runner.extend(chosen);
    runner
}

fn is_proxy_setting(name: &str) -> bool {
    ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].contains(&name.to_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Variables {
        variables::parse(&text.replace(' ', "\n")).unwrap()
    }

    #[test]
    fn a_session_does_not_inherit_the_runners_secrets() {
        let runner = parse("SELF_HOSTED_RUNNER_POOL_SECRET=a ANTHROPIC_AUTH_TOKEN=b LANG=C");
        assert_eq!(merge(runner, &parse("CI=1"), false), parse("LANG=C CI=1"));
    }

    #[test]
    fn a_pinned_proxy_wins_over_the_environments() {
        let merged = |pins| merge(parse("HTTPS_PROXY=runner"), &parse("HTTPS_PROXY=own"), pins);
        assert_eq!(merged(true), parse("HTTPS_PROXY=runner"));
        assert_eq!(merged(false), parse("HTTPS_PROXY=own"));
    }
}
