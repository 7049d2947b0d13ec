//! The operator's own Claude Code configuration, read once and given to every session.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use berth_protocol::clean_text;
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::error::{Result, RunnerError};
use crate::machine::Machine;

/// The rest of the folder is the operator's state: logins, history and transcripts.
const COPIED_NAMES: [&str; 9] = [
    "settings.json",
    "CLAUDE.md",
    "agents",
    "commands",
    "hooks",
    "output-styles",
    "plugins",
    "rules",
    "skills",
];

const MAX_BYTES: u64 = 64 << 20;

/// A link back to a folder above it would never end.
const MAX_DEPTH: usize = 32;

const MCP_TYPES: [&str; 5] = ["stdio", "http", "streamable-http", "sse", "ws"];

/// The operator's Claude Code configuration. The default is empty.
#[derive(Default)]
pub struct HostConfig {
    files: Vec<ConfigFile>,
    bytes: u64,
    pub(crate) mcp_servers: Map<String, Value>,
}

struct ConfigFile {
    name: String,
    content: Bytes,
    is_executable: bool,
}

impl HostConfig {
    /// `state` is the `.claude.json`, of which only `mcpServers` is taken. Either may be missing.
    pub fn capture(folder: &Path, state: &Path) -> Result<Self> {
        let mut config = Self::default();
        let failed = |path: &Path, error: &dyn std::fmt::Display| {
            RunnerError::new(format!("cannot seed sessions from {}: {error}", path.display()))
        };
        let mut pending: Vec<_> = COPIED_NAMES.iter().map(|name| name.to_string()).collect();
        while let Some(name) = pending.pop() {
            config
                .read_entry(folder, &name, &mut pending)
                .map_err(|error| failed(&folder.join(name), &error))?;
        }
        if state.exists() {
            let text =
                clean_text(&fs::read_to_string(state).map_err(|error| failed(state, &error))?);
            let parsed: Value =
                serde_json::from_str(&text).map_err(|error| failed(state, &error))?;
            config.mcp_servers = parsed["mcpServers"].as_object().cloned().unwrap_or_default();
        }
        config.mcp_servers.retain(|name, server| {
            let is_known =
                server.get("type").is_none_or(|kind| MCP_TYPES.iter().any(|known| kind == known));
            if !is_known {
                tracing::warn!(
                    "sessions do not get the MCP server {name}, whose type {} is not known",
                    server["type"]
                );
            }
            is_known
        });
        Ok(config)
    }

    /// Follows symbolic links, because Kubernetes mounts a ConfigMap's files through them.
    fn read_entry(
        &mut self,
        folder: &Path,
        name: &str,
        pending: &mut Vec<String>,
    ) -> std::io::Result<()> {
        let path = folder.join(name);
        let Ok(file) = fs::metadata(&path) else { return Ok(()) };
        self.bytes += file.len();
        if self.bytes > MAX_BYTES || name.split('/').count() > MAX_DEPTH {
            return Err(std::io::Error::other(
                "the configuration is past the limit of 64 MiB, or of 32 folders deep",
            ));
        } else if file.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(format!("{name}/{}", entry?.file_name().to_string_lossy()));
            }
        } else if file.is_file() {
            let is_executable = file.permissions().mode() & 0o100 != 0;
            self.files.push(ConfigFile {
                name: name.into(),
                content: fs::read(path)?.into(),
                is_executable,
            });
        }
        Ok(())
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// Replaces what a resumed session has under the same top-level names, so that the operator's
    /// current configuration applies.
    pub(crate) async fn copy_to(&self, machine: &Machine) -> Result<()> {
        if !self.has_files() {
            return Ok(());
        }
        let path = |name: &str| format!("{}/{name}", machine.paths.config);
        let run = async |script, paths: Vec<String>| {
            for batch in paths.chunks(200) {
                machine.capture(script, batch.to_vec(), &mut tokio::io::sink()).await?;
            }
            Result::<_>::Ok(())
        };
        let is_copied =
            |top: &&&str| self.files.iter().any(|file| file.name.split('/').next() == Some(top));
        run(r#"rm -rf "$@""#, COPIED_NAMES.iter().filter(is_copied).map(|top| path(top)).collect())
            .await?;
        run(
            r#"mkdir -p "${@%/*}"; touch "$@""#,
            self.files.iter().map(|file| path(&file.name)).collect(),
        )
        .await?;
        for file in &self.files {
            for piece in file.content.chunks(8 << 20) {
                machine.guest().append(&path(&file.name), file.content.slice_ref(piece)).await?;
            }
        }
        run(
            r#"chmod +x "$@""#,
            self.files
                .iter()
                .filter(|file| file.is_executable)
                .map(|file| path(&file.name))
                .collect(),
        )
        .await
    }
}
