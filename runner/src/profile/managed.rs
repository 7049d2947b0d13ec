//! The team's managed settings, which an agent puts above its user's and the repository's.

use berth_protocol::ErrorCode;
use berth_protocol::environment::AgentKind;
use berth_protocol::lease::Plan;
use serde_json::Value;

use super::{plain_file, write_files};
use crate::error::{Result, RunnerError};
use crate::machine::Machine;

/// With these, a user's environment could name other managed settings, or win over them.
const OVERRULING_VARIABLES: [&str; 4] = [
    "CLAUDE_CODE_MANAGED_SETTINGS_PATH",
    "GEMINI_CLI_SYSTEM_SETTINGS_PATH",
    "OPENCODE_PERMISSION",
    "OPENCODE_TEST_MANAGED_CONFIG_DIR",
];

/// The file that an agent reads its managed settings from, and others that could overrule that.
fn system_files(agent: AgentKind) -> Option<(&'static str, &'static [&'static str])> {
    match agent {
        AgentKind::Claude => Some((
            "/etc/claude-code/managed-settings.json",
            &["/etc/claude-code/managed-settings.d"],
        )),
        AgentKind::Codex => Some(("/etc/codex/requirements.toml", &[])),
        AgentKind::Gemini => Some(("/etc/gemini-cli/settings.json", &[])),
        AgentKind::OpenCode => {
            Some(("/etc/opencode/opencode.json", &["/etc/opencode/opencode.jsonc"]))
        }
        AgentKind::Shell | AgentKind::Custom(_) => None,
    }
}

/// Writes the settings at every start, over what a setup script or an earlier turn left. With no
/// settings, it removes them.
pub(super) async fn write(agent: AgentKind, machine: &Machine, text: Option<&str>) -> Result<()> {
    let Some((path, rivals)) = system_files(agent) else { return Ok(()) };
    if machine.instance.uses_launcher() {
        // `/etc` is the host's own. Claude Code also gets the settings as arguments.
        if agent == AgentKind::Claude || text.is_none() {
            return Ok(());
        }
        let message = format!(
            "the team has managed settings for {}, which need a sandbox. Use a pool whose isolation \
             is not process",
            agent.title()
        );
        return Err(RunnerError::new(message).with_code(ErrorCode::AgentUnsupported));
    }
    let paths = rivals.iter().chain([&path]).map(|path| path.to_string()).collect();
    machine.capture(r#"rm -rf -- "$@""#, paths, &mut tokio::io::sink()).await?;
    let Some(text) = text else { return Ok(()) };
    let variables = machine.command(["true"]).variables;
    for name in OVERRULING_VARIABLES.into_iter().filter(|name| variables.contains_key(*name)) {
        machine.set_variable(name, "");
    }
    write_files(machine, vec![plain_file(path.into(), text.to_owned().into())]).await
}

/// Adds the team's managed settings to settings for one of Claude Code's arguments. Unlike the
/// file, an argument cannot be changed from inside the session.
pub(crate) fn add_for_claude(plan: &Plan, settings: &mut Value) {
    let text = plan.profiles.as_ref().and_then(|profiles| profiles.managed_settings.as_deref());
    if let Some(team) = text.and_then(|text| serde_json::from_str(text).ok()) {
        merge(settings, team);
    }
}

/// As Claude Code merges its sources: lists are joined, and any other value of `over` wins.
fn merge(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                merge(under.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(under), Value::Array(over)) => under.extend(over),
        (under, over) => *under = over,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_sources_keep_their_restrictions() {
        let mut settings = json!({"permissions": {"deny": ["A"]}, "on": true, "kept": 1});
        merge(
            &mut settings,
            json!({"permissions": {"deny": ["B"]}, "on": false, "more": {"a": 1}}),
        );
        let merged =
            json!({"permissions": {"deny": ["A", "B"]}, "on": false, "kept": 1, "more": {"a": 1}});
        assert_eq!(settings, merged);
    }
}
