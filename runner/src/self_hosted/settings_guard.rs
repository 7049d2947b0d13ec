//! The guard on a repository's own Claude Code settings: they should grant nothing beyond the
//! session's workspace.

use std::path::Path;

use berth_protocol::{ErrorCode, clean_text};
use serde_json::Value;

use crate::Confinement;
use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;

const FILES: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
const WRITING_TOOLS: [&str; 4] = ["Edit", "Write", "NotebookEdit", "MultiEdit"];
const MAX_GRANTS: usize = 1000;

/// Each of these values loosens what the operator has set.
const LOOSENING_VALUES: [(&str, bool); 4] = [
    ("/disableAllHooks", true),
    ("/sandbox/enabled", false),
    ("/sandbox/allowUnsandboxedCommands", true),
    ("/sandbox/enableWeakerNestedSandbox", true),
];

/// Something in a settings file. It is a violation unless it has a path, and that leads into the
/// workspace.
#[derive(Debug, PartialEq)]
struct Grant {
    description: String,
    path: Option<String>,
}

pub(crate) async fn check(session: &Session<'_>, machine: &Machine) -> Result<()> {
    let Some(mode) = session
        .self_hosted()
        .map(|runner| runner.confinement)
        .filter(|mode| *mode != Confinement::Off)
    else {
        return Ok(());
    };
    let mut violations = Vec::new();
    for directory in &machine.paths.directories {
        for file in FILES.map(|file| format!("{directory}/{file}")) {
            let found = scan(machine, directory, &file)
                .await
                .unwrap_or_else(|error| vec![format!("the file cannot be checked ({error})")]);
            violations.extend(
                found.into_iter().take(20).map(|description| format!("{file}: {description}")),
            );
        }
    }
    if violations.is_empty() {
        return Ok(());
    }
    let message =
        format!("a repository's settings reach beyond its workspace:\n{}", violations.join("\n"));
    tracing::warn!("in {}, {}", session.id(), message.escape_debug());
    if mode == Confinement::Enforce {
        return Err(RunnerError::new(format!(
            "the runner has --confine-repo-settings enforce, and {message}"
        ))
        .with_code(ErrorCode::SettingsRefused));
    }
    session.reporter.notice(format!("Warning: {message}\nThe session is still running.")).await;
    Ok(())
}

async fn scan(machine: &Machine, directory: &str, file: &str) -> Result<Vec<String>> {
    let bytes = machine.guest().read(file, usize::MAX).await?;
    let text = clean_text(&String::from_utf8_lossy(&bytes));
    let settings = if text.trim().is_empty() && bytes.len() < 1 << 20 {
        Ok(Value::Null)
    } else {
        serde_json::from_str(&text)
    };
    let grants = grants(&settings.map_err(|error| RunnerError::new(error.to_string()))?, directory);
    let (paths, mut resolved): (Vec<_>, _) =
        (grants.iter().filter_map(|grant| grant.path.clone()).collect(), Vec::new());
    if paths.len() > MAX_GRANTS {
        return Err(RunnerError::new(format!("it names more than {MAX_GRANTS} paths")));
    } else if !paths.is_empty() {
        // A link in the repository may lead anywhere.
        machine.capture(r#"realpath -mz -- "$@""#, paths, &mut resolved).await?;
    }
    let resolved = String::from_utf8_lossy(&resolved);
    let mut resolved = resolved.split('\0');
    let is_inside = |path: &str| {
        machine.paths.directories.iter().any(|checkout| Path::new(path).starts_with(checkout))
    };
    let outside = grants
        .into_iter()
        .filter(|grant| grant.path.is_none() || !resolved.next().is_some_and(is_inside));
    Ok(outside.map(|grant| grant.description).collect())
}

fn grants(settings: &Value, directory: &str) -> Vec<Grant> {
    let list = |pointer| {
        settings
            .pointer(pointer)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    };
    // A pattern covers at most the folder before its first wildcard, unless it climbs out again
    // after that.
    let base_dir = |path: &str| {
        let (fixed, rest) = path.split_at(path.find(['*', '?', '[', '{']).unwrap_or(path.len()));
        let fixed =
            if rest.is_empty() { fixed } else { &fixed[..fixed.rfind('/').map_or(0, |at| at + 1)] };
        (!path.starts_with(['~', '$', '{']) && !rest.contains(".."))
            .then(|| Path::new(directory).join(fixed).to_string_lossy().into_owned())
    };
    let mut found = Vec::new();
    for pointer in [
        "/permissions/additionalDirectories",
        "/sandbox/filesystem/allowWrite",
        "/sandbox/filesystem/allowRead",
    ] {
        let key = pointer[1..].replace('/', ".");
        found.extend(list(pointer).map(|path| Grant {
            description: format!("{key} has {path:?}"),
            path: base_dir(path.trim()),
        }));
    }
    for rule in list("/permissions/allow") {
        let (tool, pattern) = rule
            .trim()
            .strip_suffix(')')
            .and_then(|rule| rule.split_once('('))
            .unwrap_or((rule.trim(), ""));
        if WRITING_TOOLS.contains(&tool.trim()) || tool == "*" {
            // In a rule, one leading slash is the project's root, and two are the filesystem's.
            let path = Some(pattern.trim()).filter(|pattern| !matches!(*pattern, "" | "*"));
            let path =
                path.and_then(|pattern| base_dir(pattern.strip_prefix('/').unwrap_or(pattern)));
            found.push(Grant { description: format!("permissions.allow has {rule:?}"), path });
        }
    }
    if settings["env"].as_object().is_some_and(|variables| !variables.is_empty()) {
        found.push(Grant { description: "it sets env".into(), path: None });
    }
    let loosened = LOOSENING_VALUES
        .iter()
        .filter(|(pointer, value)| settings.pointer(pointer).is_some_and(|set| set == value));
    found.extend(loosened.map(|(pointer, value)| Grant {
        description: format!("{} is {value}", pointer[1..].replace('/', ".")),
        path: None,
    }));
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_is_read_as_claude_code_reads_it() {
        let path = |rule: &str| {
            grants(&json!({"permissions": {"allow": [rule]}}), "/w/app")
                .pop()
                .map(|grant| grant.path)
        };
        for (rule, folder) in [
            ("Edit(/**)", "/w/app/"),
            ("Write(src/*.rs)", "/w/app/src/"),
            ("Edit(//etc/**)", "/etc/"),
            ("Edit(//w/app*)", "/w/"),
            ("Edit(../x)", "/w/app/../x"),
        ] {
            assert_eq!(path(rule), Some(Some(folder.into())), "{rule}");
        }
        for unbounded in
            ["Edit", "Write()", "NotebookEdit(*)", "Edit(~/.ssh/**)", "Edit(**/../../x)"]
        {
            assert_eq!(path(unbounded), Some(None), "{unbounded}");
        }
        assert_eq!([path("Bash(make *)"), path("Read")], [None, None]);
        assert_eq!(grants(&json!({"env": {}, "sandbox": {"enabled": true}}), "/w"), []);
        assert_eq!(
            grants(
                &json!({"env": {"A": "1"}, "sandbox": {"enabled": false}, "disableAllHooks": true}),
                "/w"
            )
            .len(),
            3
        );
    }
}
