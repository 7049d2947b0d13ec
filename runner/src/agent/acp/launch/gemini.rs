//! Gemini CLI.

use berth_protocol::Failure;
use berth_protocol::model::{Api, Provider};
use berth_sandbox::Command;
use serde_json::json;

use super::{Launcher, run_first, set};
use crate::agent::folders;

pub(super) fn configure(launcher: &Launcher<'_>, command: &mut Command) -> Result<(), Failure> {
    let (endpoint, machine) = (launcher.endpoint()?, launcher.machine);
    endpoint.url(Api::Gemini).ok_or_else(|| launcher.wrong_provider(endpoint))?;
    let login = if endpoint.provider == Provider::Vertex { "vertex-ai" } else { "gemini-api-key" };
    // Its file tools refuse every other folder.
    let attachments = machine.paths.attachments();
    let mut folders = machine.directories();
    folders.push(attachments.clone());
    folders.retain(|folder| !folder.starts_with(&format!("{}/", machine.working_directory())));
    folders.retain(|folder| folder != machine.working_directory());
    let settings = json!({
        "security": {"auth": {"selectedType": login}},
        "privacy": {"usageStatisticsEnabled": false},
        "general": {
            "enableAutoUpdate": false,
            "enableAutoUpdateNotification": false,
            // It would delete the conversation of a session that was suspended for a month.
            "sessionRetention": {"enabled": false},
        },
        "context": {"includeDirectories": folders},
    });
    let defaults = launcher.add_settings_file(command, &settings);
    let variables = [
        ("GEMINI_CLI_HOME", folders::home(machine)),
        ("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", defaults),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true".into()),
        ("GEMINI_CLI_NO_RELAUNCH", "true".into()),
        ("GEMINI_SANDBOX", "false".into()),
    ];
    set(command, variables);
    set(command, launcher.model.iter().map(|model| ("GEMINI_MODEL", model)));
    launcher.add_endpoint(command);
    let projects = json!({"projects": {machine.working_directory(): "berth"}}).to_string();
    let arguments = [machine.working_directory(), &projects, &attachments];
    run_first(command, include_str!("../../../scripts/gemini.sh"), &arguments);
    Ok(())
}
