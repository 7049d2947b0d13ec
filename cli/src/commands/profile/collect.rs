//! Reading a profile from an agent's configuration folder.
//!
//! Only the names in the allowlist are opened. A link is followed to a skill, to a folder of
//! Markdown or to a Markdown file, since that is how people share those between machines and
//! agents. No other link may lead out of its skill or plugin.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use berth_protocol::profile::{
    self, INSTRUCTION_FILES, MANAGED_FILES, MAX_FILE_BYTES, ProfileContent, ProfileFile,
    ProfileKind, ProfileScope,
};
use berth_protocol::{Binary, clean_text};
use serde::Serialize;

use super::{keys, plugins};

/// Each agent's configuration folder: the variable that names it, and its place in the home folder.
const FOLDERS: [(&str, &str); 4] = [
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CODEX_HOME", ".codex"),
    ("", ".gemini"),
    ("OPENCODE_CONFIG_DIR", ".config/opencode"),
];

/// The names that agents give to each folder of the profile.
const DEFINITION_FOLDERS: [(&str, &[&str]); 3] = [
    ("rules", &["rules"]),
    ("commands", &["commands", "command", "prompts"]),
    ("agents", &["agents"]),
];

/// The hidden names that are a part of a plugin.
const HIDDEN_PARTS: [&str; 3] = [".claude-plugin", ".mcp.json", ".lsp.json"];
/// Nobody would miss these, so they are left out without a word.
const LITTER: &str = ".DS_Store .git .gitattributes .github .gitignore .gitkeep .in_use \
                      .orphaned_at .system __pycache__";

/// How deep a skill may be in `skills`, and how often instructions may import others.
const MAX_NESTING: usize = 4;

#[derive(Serialize)]
pub(super) struct LeftOut {
    pub(super) path: String,
    pub(super) reason: String,
}

pub(super) struct Collected {
    pub(super) folder: PathBuf,
    pub(super) content: ProfileContent,
    pub(super) left_out: Vec<LeftOut>,
}

/// Reads `folder`, or else the first agent's folder that has something to send.
pub(super) fn from(folder: Option<PathBuf>, scope: ProfileScope) -> Result<Collected> {
    let home = std::env::home_dir().unwrap_or_default();
    let candidates = match folder {
        Some(folder) => {
            fs::read_dir(&folder).with_context(|| {
                failure!(InvalidArguments, "cannot read the folder {}", folder.display())
            })?;
            vec![folder]
        }
        None => Vec::from(FOLDERS.map(|(variable, name)| {
            let named = std::env::var_os(variable).filter(|value| !value.is_empty());
            named.map_or(home.join(name), PathBuf::from)
        })),
    };
    let mut left_out = Vec::new();
    for folder in &candidates {
        let collected = read(folder, &home, scope)?;
        if !collected.content.files.is_empty() {
            return Ok(collected);
        }
        left_out.extend(collected.left_out);
    }
    fail!(
        InvalidArguments,
        "there is nothing to send in {}. A profile has CLAUDE.md, AGENTS.md or GEMINI.md, and the \
         folders skills, commands, agents, rules and plugins\n{}",
        crate::output::join(candidates.iter().map(|folder| folder.display()), ", "),
        super::describe_left_out(&left_out).trim_end()
    )
}

fn read(folder: &Path, home: &Path, scope: ProfileScope) -> Result<Collected> {
    let mut reader = Reader::default();
    for name in INSTRUCTION_FILES {
        reader.add_instructions(&folder.join(name), name, home)?;
    }
    for (_, name) in MANAGED_FILES.into_iter().filter(|(_, name)| folder.join(name).exists()) {
        match scope {
            ProfileScope::Team => reader.add_managed(&folder.join(name), name)?,
            ProfileScope::User => reader.leave_out(name, "managed settings need --team"),
        }
    }
    if folder.join("settings.json").exists() {
        let advice = match scope {
            ProfileScope::Team => ". For Claude Code's managed settings, use managed-settings.json",
            ProfileScope::User => "",
        };
        reader.leave_out("settings.json", format!("settings are never sent{advice}"));
    }
    for (name, sources) in DEFINITION_FOLDERS {
        for source in sources {
            reader.add_definitions(&folder.join(source), name, &mut Vec::new())?;
        }
    }
    reader.add_skills(&folder.join("skills"), "skills", 0)?;
    // Codex and Gemini CLI also read the folder that agents share.
    if [".codex", ".gemini"].iter().any(|name| folder == home.join(name)) {
        reader.add_skills(&home.join(".agents/skills"), "skills", 0)?;
    }
    for (name, found) in plugins::enabled(folder)? {
        match found {
            Some(plugin) => reader.add_tree(&plugin, &format!("plugins/{name}"))?,
            None => reader.leave_out(&format!("plugins/{name}"), "its files are missing"),
        }
    }
    let content = ProfileContent { files: reader.files.into_values().collect() };
    Ok(Collected { folder: folder.into(), content, left_out: reader.left_out })
}

#[derive(Default)]
struct Reader {
    files: BTreeMap<String, ProfileFile>,
    bytes: u64,
    left_out: Vec<LeftOut>,
}

fn is_definition(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "md" || ending == "toml")
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "md")
}

impl Reader {
    fn leave_out(&mut self, path: &str, reason: impl Into<String>) {
        self.left_out.push(LeftOut { path: path.into(), reason: reason.into() });
    }

    /// The entries of a folder that may be sent, in order: each one's file, and its profile's path.
    fn entries(&mut self, folder: &Path, path: &str) -> Result<Vec<(PathBuf, String)>> {
        if !folder.is_dir() {
            return Ok(Vec::new());
        }
        let listed = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut listed = listed.with_context(|| cannot_read(folder))?;
        listed.sort_by_key(fs::DirEntry::file_name);
        let mut entries = Vec::new();
        for entry in listed {
            let name = entry.file_name().to_string_lossy().into_owned();
            let inner = format!("{path}/{name}");
            if LITTER.split(' ').any(|litter| litter == name) {
                continue;
            } else if name.starts_with('.') && !HIDDEN_PARTS.contains(&name.as_str()) {
                self.leave_out(&inner, "it is hidden");
            } else if name == "node_modules" || entry.path().join("pyvenv.cfg").exists() {
                self.leave_out(&inner, "its packages are for this machine");
            } else {
                entries.push((entry.path(), inner));
            }
        }
        Ok(entries)
    }

    /// Reads a file, unless it must be left out. `is_allowed` judges where a link leads.
    fn load(
        &mut self,
        file: &Path,
        path: &str,
        is_allowed: impl Fn(&Path) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let reason = match file.canonicalize().and_then(|real| Ok((real.metadata()?, real))) {
            Err(_) => "it is a broken link".into(),
            Ok((_, real)) if !is_allowed(&real) => format!("it is a link to {}", real.display()),
            Ok((metadata, _)) if !metadata.is_file() => "it is not a file".into(),
            Ok((metadata, _)) if metadata.len() > MAX_FILE_BYTES => {
                format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)
            }
            Ok((_, real)) if keys::is_private_name(file) || keys::is_private_name(&real) => {
                "a file with its name usually has a login, a key or history".into()
            }
            Ok((_, real)) => {
                let content = fs::read(real).with_context(|| cannot_read(file))?;
                match keys::find(file, &content) {
                    Some(reason) => reason,
                    None => return Ok(Some(content)),
                }
            }
        };
        self.leave_out(path, reason);
        Ok(None)
    }

    fn keep(&mut self, file: &Path, path: &str, content: Vec<u8>) -> Result<()> {
        if ProfileKind::of(path).is_none() {
            self.leave_out(path, "its name is too long, or has a control character");
            return Ok(());
        }
        self.bytes += content.len() as u64;
        let executable = file.metadata().is_ok_and(|it| it.permissions().mode() & 0o100 != 0);
        let file = ProfileFile { path: path.into(), content: Binary(content.into()), executable };
        self.files.entry(path.into()).or_insert(file);
        Ok(profile::check_totals(self.files.len(), self.bytes)?)
    }

    fn add_instructions(&mut self, file: &Path, name: &str, home: &Path) -> Result<()> {
        if file.symlink_metadata().is_err() {
            return Ok(());
        }
        match self.with_imports(file, name, home, 0)? {
            Some(text) if !text.trim_ascii().is_empty() => self.keep(file, name, text),
            _ => Ok(()),
        }
    }

    /// Puts in the text of each Markdown file that a line such as `@notes.md` imports. No session
    /// has that file, and only some agents know imports.
    fn with_imports(
        &mut self,
        file: &Path,
        path: &str,
        home: &Path,
        depth: usize,
    ) -> Result<Option<Vec<u8>>> {
        let Some(content) = self.load(file, path, is_markdown)? else { return Ok(None) };
        let Ok(text) = str::from_utf8(&content) else { return Ok(Some(content)) };
        let (mut whole, mut is_code) = (Vec::new(), false);
        for line in clean_text(text).split_inclusive('\n') {
            is_code ^= line.trim_start().starts_with("```");
            let name = line.trim().trim_start_matches("- ").strip_prefix('@');
            let target = name.filter(|_| !is_code && depth < MAX_NESTING).map(|name| {
                name.strip_prefix("~/").map_or(file.with_file_name(name), |rest| home.join(rest))
            });
            match target.filter(|target| is_markdown(target) && target.is_file()) {
                Some(target) if whole.len() as u64 <= MAX_FILE_BYTES => {
                    let path = format!("{} in {path}", line.trim());
                    whole.extend(
                        self.with_imports(&target, &path, home, depth + 1)?.unwrap_or_default(),
                    );
                    whole.push(b'\n');
                }
                _ => whole.extend(line.as_bytes()),
            }
        }
        Ok(Some(whole))
    }

    /// Sessions must not lose a restriction in silence, so such a file is sent or the push fails.
    fn add_managed(&mut self, file: &Path, name: &str) -> Result<()> {
        let Some(content) = self.load(file, name, |_| true)? else {
            let reason = self.left_out.pop().map(|it| it.reason).unwrap_or_default();
            fail!(InvalidArguments, "{name} cannot be sent: {reason}. Every session could read it");
        };
        self.keep(file, name, content)
    }

    /// Adds the Markdown and TOML files below a folder. `above` has the folders that led here.
    fn add_definitions(
        &mut self,
        folder: &Path,
        path: &str,
        above: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let Some(real) = folder.canonicalize().ok().filter(|real| !above.contains(real)) else {
            return Ok(());
        };
        above.push(real.clone());
        for (file, path) in self.entries(folder, path)? {
            if file.is_dir() {
                self.add_definitions(&file, &path, above)?;
            } else if !is_definition(&file) || ProfileKind::of(&path).is_none() {
                self.leave_out(&path, "no agent reads such a file there");
            } else if let Some(content) = self.load(&file, &path, |target| {
                is_markdown(target) || target.starts_with(&real) || target.ends_with(&path)
            })? {
                self.keep(&file, &path, content)?;
            }
        }
        above.pop();
        Ok(())
    }

    fn add_skills(&mut self, folder: &Path, path: &str, depth: usize) -> Result<()> {
        for (inner, path) in self.entries(folder, path)? {
            if self.files.contains_key(&format!("{path}/SKILL.md")) {
                continue;
            } else if inner.join("SKILL.md").is_file() {
                self.add_tree(&inner, &path)?;
            } else if inner.is_dir() && !inner.is_symlink() && depth < MAX_NESTING {
                self.add_skills(&inner, &path, depth + 1)?;
            } else {
                self.leave_out(&path, "it is not in a folder with a SKILL.md");
            }
        }
        Ok(())
    }

    /// Adds all that is in a skill or a plugin.
    fn add_tree(&mut self, root: &Path, path: &str) -> Result<()> {
        let root = root.canonicalize().with_context(|| cannot_read(root))?;
        let mut pending = vec![(root.clone(), path.to_owned(), Vec::new())];
        while let Some((folder, path, mut above)) = pending.pop() {
            above.push(folder.clone());
            for (file, path) in self.entries(&folder, &path)? {
                let is_allowed = |target: &Path| match target.strip_prefix(&root) {
                    Ok(inside) => inside.iter().all(|name| {
                        !name.as_encoded_bytes().starts_with(b".")
                            || HIDDEN_PARTS.iter().any(|part| name == *part)
                    }),
                    Err(_) => is_markdown(&file) && is_markdown(target) && target.is_file(),
                };
                match file.canonicalize() {
                    Ok(real) if real.is_dir() && is_allowed(&real) && !above.contains(&real) => {
                        pending.push((real, path, above.clone()))
                    }
                    _ => {
                        if let Some(content) = self.load(&file, &path, is_allowed)? {
                            self.keep(&file, &path, content)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

pub(super) fn cannot_read(path: &Path) -> berth_protocol::Failure {
    failure!(InvalidArguments, "cannot read {}", path.display())
}

#[cfg(test)]
mod tests;
