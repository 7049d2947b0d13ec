//! Giving a session its owner's profile and the team's.
//!
//! The files go into the agent's configuration folder after the machine has started, so no snapshot
//! has them. `layout` decides where, and `managed` applies the team's managed settings.

mod layout;
pub(crate) mod managed;

use berth_protocol::environment::AgentKind;
use berth_protocol::profile::{ProfileFile, SessionProfiles};
use berth_protocol::{Binary, Digest};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::layout::{Layout, PLUGINS_FOLDER};
use crate::agent::{config_folder, home};
use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::retry::retry;
use crate::session::Session;

const RECORD_FILE: &str = ".berth-profile";

/// The most that the guest reads of a file.
const MAX_READ_BYTES: usize = 1 << 20;

/// A request to the guest may have this much, and one more file.
const BATCH_BYTES: usize = 8 << 20;
const BATCH_FILES: usize = 200;

/// What was written, so that a later start can replace exactly that.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    version: Option<Digest>,
    items: Vec<String>,
    has_managed_settings: bool,
}

/// The folder in which the session's agent reads its user's files. A shell gets them as Claude Code
/// would, and a custom agent in the folder that agents share by convention.
fn folder(agent: AgentKind, machine: &Machine) -> String {
    config_folder(agent, machine).unwrap_or_else(|| match agent {
        AgentKind::Custom(_) => format!("{}/.agents", home(machine)),
        _ => machine.paths.config.clone(),
    })
}

/// Claude Code's arguments for the profiles' plugins.
pub(crate) fn plugin_arguments(session: &Session<'_>, machine: &Machine) -> Vec<String> {
    let names = session.plan.profiles.iter().flat_map(|profiles| &profiles.plugins);
    let config = &machine.paths.config;
    names.map(|name| format!("--plugin-dir={config}/{PLUGINS_FOLDER}/{name}")).collect()
}

/// Brings the machine up to date with the profiles. Files that a session has edited stay as they
/// are until a profile changes.
pub(crate) async fn apply(session: &Session<'_>, machine: &Machine) -> Result<()> {
    let (agent, profiles) = (session.plan.agent, session.plan.profiles.as_ref());
    let is_new = machine.origin.layers.is_empty();
    if is_new && profiles.is_none() {
        return Ok(());
    }
    let folder = folder(agent, machine);
    let record_path = format!("{folder}/{RECORD_FILE}");
    let mut old = Record::default();
    if !is_new {
        let text = machine.guest().read(&record_path, MAX_READ_BYTES).await.unwrap_or_default();
        old = serde_json::from_slice(&text).unwrap_or_default();
    }
    let settings = profiles.and_then(|profiles| profiles.managed_settings.as_deref());
    if settings.is_some() || old.has_managed_settings {
        managed::write(agent, machine, settings).await?;
    }
    if profiles.is_some() {
        machine.set_variable("BERTH_PROFILE_DIR", &folder);
    }
    // The operator's configuration has just replaced the folders that it has.
    let was_replaced = session.self_hosted().is_some_and(|runner| runner.host_config.has_files());
    let version = profiles.map(|profiles| profiles.version);
    if version == old.version && !(was_replaced && version.is_some()) {
        return Ok(());
    }

    let layout = Layout::new(agent, download(session, profiles).await?);
    let record =
        Record { version, items: layout.items(), has_managed_settings: settings.is_some() };
    let replace = async {
        let old_items = old.items.iter().filter(|item| layout::is_item(item));
        let items = old_items.chain(&record.items).map(|item| format!("{folder}/{item}"));
        for batch in items.collect::<Vec<_>>().chunks(BATCH_FILES) {
            machine.capture(r#"rm -rf -- "$@""#, batch.into(), &mut tokio::io::sink()).await?;
        }
        let mut files = Vec::new();
        let path = format!("{folder}/{}", layout.instruction_file);
        let existing = machine.guest().read(&path, MAX_READ_BYTES).await?;
        if existing.len() == MAX_READ_BYTES {
            return Err(RunnerError::new(format!("{path} is larger than 1 MiB")));
        }
        let text = layout.instructions_within(&String::from_utf8_lossy(&existing));
        if text.as_bytes() != existing {
            files.push(plain_file(path, text.into()));
        }
        let in_folder =
            |file: ProfileFile| ProfileFile { path: format!("{folder}/{}", file.path), ..file };
        files.extend(layout.files.into_values().map(in_folder));
        files.push(plain_file(record_path, serde_json::json!(record).to_string().into()));
        write_files(machine, files).await
    };
    let outcome = replace.await;
    match outcome.map_err(|error| format!("the profile could not be written: {error}")) {
        // The session's own files may be in the way, and only a turn can move them.
        Err(message) if !is_new => session.reporter.notice(format!("Warning: {message}")).await,
        other => other.map_err(RunnerError::new)?,
    }
    Ok(())
}

/// The files of each profile, the user's first.
async fn download(
    session: &Session<'_>,
    profiles: Option<&SessionProfiles>,
) -> Result<Vec<Vec<ProfileFile>>> {
    let mut all = Vec::new();
    for scope in profiles.map(|profiles| profiles.scopes.clone()).unwrap_or_default() {
        all.push(retry(|| session.client().session_profile(session.lease(), scope)).await?.files);
    }
    Ok(all)
}

fn plain_file(path: String, content: Bytes) -> ProfileFile {
    ProfileFile { path, content: Binary(content), executable: false }
}

/// Writes files by their whole paths, in order.
async fn write_files(machine: &Machine, files: Vec<ProfileFile>) -> Result<()> {
    let mut files = files.into_iter().peekable();
    while files.peek().is_some() {
        let mut command = machine.command(["chmod", "755", "--"]);
        let mut bytes = 0;
        while let Some(file) =
            files.next_if(|_| bytes < BATCH_BYTES && command.files.len() < BATCH_FILES)
        {
            bytes += file.content.0.len();
            command.argv.extend(file.executable.then(|| file.path.clone()));
            command.files.push((file.path, file.content.0));
        }
        if command.argv.len() == 3 {
            command.argv = vec!["true".into()];
        }
        match machine.spawn(command).next().await? {
            berth_sandbox::Output::Exited(0) => {}
            _ => return Err(RunnerError::new("a file could not be made executable")),
        }
    }
    Ok(())
}
