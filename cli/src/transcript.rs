//! Saving a session's conversation where the user's local Claude Code can resume it.

use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use crate::output;

/// Unpacks the export for the project in the current folder. Returns the conversation's id, if
/// there was one.
pub(crate) fn install(export: impl Read) -> Result<Option<String>> {
    let config = std::env::var_os("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".claude")));
    let slug = std::env::current_dir()?
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    unpack(
        export,
        &config
            .with_context(|| {
                failure!(
                    LocalError,
                    "cannot save the conversation, because HOME is not set. Set HOME or \
                     CLAUDE_CONFIG_DIR"
                )
            })?
            .join("projects")
            .join(slug),
    )
}

/// Accepts only regular files of one conversation, because a project's folder also has other
/// conversations and Claude's memory.
fn unpack(export: impl Read, project: &Path) -> Result<Option<String>> {
    let mut conversation = None;
    for entry in tar::Archive::new(export).entries()? {
        let mut entry = entry?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let name = entry.path()?.into_owned();
        let top = name.iter().next().and_then(|top| top.to_str()).unwrap_or_default();
        let id = top.strip_suffix(".jsonl").unwrap_or(top).to_owned();
        let is_id = id.len() == 36 && id.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-');
        let is_relative = name.components().all(|part| matches!(part, Component::Normal(_)));
        require!(
            is_id && is_relative && *conversation.get_or_insert(id.clone()) == id,
            ExportFailed,
            "cannot save the session's conversation, because it contains the unexpected file \
             {name:?}"
        );

        let (path, mut content) = (project.join(&name), Vec::new());
        entry.read_to_end(&mut content)?;
        // The user may have continued an earlier copy, which must not be lost.
        if std::fs::read(&path).is_ok_and(|existing| !content.starts_with(&existing)) {
            let backup = path
                .with_added_extension(format!("{}.old", jiff::Timestamp::now().as_millisecond()));
            std::fs::rename(&path, &backup)?;
            output::warn(&format!(
                "your local copy of the conversation is different, so it was moved to {}",
                backup.display()
            ));
        }
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.parent().unwrap_or(project))?;
        std::fs::write(&path, content)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(conversation)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0b6a1c52-0000-4000-8000-000000000001";

    fn export(name: &str, content: &str) -> Vec<u8> {
        let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
        tar.into_inner().unwrap()
    }

    #[test]
    fn only_the_conversations_own_files_are_written_and_a_different_copy_is_kept() {
        let project = tempfile::tempdir().unwrap();
        let files = || std::fs::read_dir(project.path()).unwrap().count();
        for name in
            ["memory/MEMORY.md", "../settings.json", &format!("{ID}/../../settings.json"), "/etc/x"]
        {
            assert!(unpack(&export(name, "x")[..], project.path()).is_err(), "{name}");
        }
        assert_eq!(files(), 0);
        for (content, count) in [("one", 1), ("one two", 1), ("other", 2)] {
            assert_eq!(
                unpack(&export(&format!("{ID}.jsonl"), content)[..], project.path())
                    .unwrap()
                    .as_deref(),
                Some(ID)
            );
            assert_eq!(files(), count);
        }
    }
}
