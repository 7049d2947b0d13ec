//! Profiles: the instructions, skills, commands, subagents and plugins that every session of a
//! user or of the team has.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::environment::AgentKind;
use crate::{Binary, Digest, ErrorCode, Failure};

/// The maximum size of a profile's files together.
pub const MAX_BYTES: u64 = 64 << 20;
/// The maximum size of one file.
pub const MAX_FILE_BYTES: u64 = 16 << 20;
/// The maximum number of files in a profile.
pub const MAX_FILES: usize = 20_000;
/// Claude Code gets its managed settings as an argument, and Linux limits the size of one.
const MAX_MANAGED_BYTES: usize = 64 << 10;
const MAX_INSTRUCTION_BYTES: usize = 256 << 10;
const MAX_PATH_BYTES: usize = 1024;

/// The names under which agents read their user's instructions.
pub const INSTRUCTION_FILES: [&str; 3] = ["CLAUDE.md", "AGENTS.md", "GEMINI.md"];

/// The file in a team's profile that has each agent's managed settings.
pub const MANAGED_FILES: [(AgentKind, &str); 4] = [
    (AgentKind::Claude, "managed-settings.json"),
    (AgentKind::Codex, "managed-codex.toml"),
    (AgentKind::Gemini, "managed-gemini.json"),
    (AgentKind::OpenCode, "managed-opencode.json"),
];

keywords!(
    /// Whose profile it is.
    ProfileScope, "a profile's scope" {
    User = "user",
    Team = "team",
});

keywords!(
    /// What a file of a profile is a part of.
    ProfileKind, "a part of a profile" {
    Instructions = "instructions",
    Skill = "skill",
    Command = "command",
    Subagent = "subagent",
    Plugin = "plugin",
    ManagedSettings = "managed_settings",
});

impl ProfileKind {
    /// `None` for a path that no profile may have. This is the allowlist.
    pub fn of(path: &str) -> Option<Self> {
        let names: Vec<_> = path.split('/').collect();
        let is_plain = |name: &&str| {
            (1..=255).contains(&name.len())
                && ![".", "..", ".git"].contains(name)
                && !name.contains(char::is_control)
        };
        if path.len() > MAX_PATH_BYTES || !names.iter().all(is_plain) {
            return None;
        }
        let is_definition = path.ends_with(".md") || path.ends_with(".toml");
        match names[..] {
            [name] if INSTRUCTION_FILES.contains(&name) => Some(Self::Instructions),
            [name] if MANAGED_FILES.iter().any(|(_, file)| *file == name) => {
                Some(Self::ManagedSettings)
            }
            ["rules", _, ..] if path.ends_with(".md") => Some(Self::Instructions),
            ["commands", _, ..] if path.ends_with(".md") => Some(Self::Command),
            ["agents", _, ..] if is_definition => Some(Self::Subagent),
            ["skills", _, _, ..] => Some(Self::Skill),
            ["plugins", _, _, ..] => Some(Self::Plugin),
            _ => None,
        }
    }
}

/// The skill, plugin or other entry of a top folder that `path` is in, such as `skills/deploy`.
pub fn item_of(path: &str) -> &str {
    path.match_indices('/').nth(1).map_or(path, |(end, _)| &path[..end])
}

/// A file of a profile, with its content.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileFile {
    /// One of `CLAUDE.md`, `AGENTS.md` and `GEMINI.md`, or a path in `rules`, `skills`, `commands`,
    /// `agents` or `plugins`. A team's profile may also have files of managed settings.
    pub path: String,
    /// In base64.
    pub content: Binary,
    #[serde(default)]
    pub executable: bool,
}

/// All of a profile's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileContent {
    pub files: Vec<ProfileFile>,
}

/// Fails if a profile with this many files and bytes is past a limit.
pub fn check_totals(files: usize, bytes: u64) -> Result<(), Failure> {
    if files <= MAX_FILES && bytes <= MAX_BYTES {
        return Ok(());
    }
    let message = format!(
        "the profile is past the limit of {MAX_FILES} files or {} MiB. Push a folder that has only \
         what sessions need",
        MAX_BYTES >> 20
    );
    Err(Failure::new(ErrorCode::TooLarge, message))
}

impl ProfileContent {
    /// Validates the files, and lists them.
    pub fn check(&self, scope: ProfileScope) -> Result<Vec<ProfileEntry>, Failure> {
        let sizes = self.files.iter().map(|file| file.content.0.len() as u64);
        check_totals(self.files.len(), sizes.sum())?;
        let invalid = |message: String| Failure::new(ErrorCode::InvalidRequest, message);
        if self.files.is_empty() {
            return Err(invalid(
                "a profile needs a file. To remove one: berth profile clear".into(),
            ));
        }
        let (mut entries, mut paths) = (Vec::new(), BTreeSet::new());
        for ProfileFile { path, content: Binary(content), .. } in &self.files {
            let kind = ProfileKind::of(path)
                .filter(|kind| *kind != ProfileKind::ManagedSettings || scope == ProfileScope::Team)
                .ok_or_else(|| invalid(format!("a {scope}'s profile cannot have {path:.200}")))?;
            check_content(path, kind, content)?;
            if !paths.insert(path.as_str()) {
                return Err(invalid(format!("the profile has {path} twice")));
            }
            entries.push(ProfileEntry { path: path.clone(), kind, bytes: content.len() as u64 });
        }
        let mut folders =
            paths.iter().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
        match folders.find(|folder| paths.contains(folder)) {
            Some(both) => Err(invalid(format!("the profile has {both} as a file and as a folder"))),
            None => Ok(entries),
        }
    }
}

fn check_content(path: &str, kind: ProfileKind, content: &[u8]) -> Result<(), Failure> {
    let limit = match kind {
        ProfileKind::ManagedSettings => MAX_MANAGED_BYTES,
        ProfileKind::Instructions => MAX_INSTRUCTION_BYTES,
        _ => MAX_FILE_BYTES as usize,
    };
    crate::limits::check_size(path, content.len(), limit)
        .map_err(|error| Failure::new(ErrorCode::TooLarge, error.to_string()))?;
    let problem = match (kind, str::from_utf8(content)) {
        (ProfileKind::Instructions | ProfileKind::ManagedSettings, Err(_)) => {
            "is not text. Save it as UTF-8".into()
        }
        (ProfileKind::ManagedSettings, Ok(text)) if path.ends_with(".json") => {
            match serde_json::from_str::<serde_json::Map<_, _>>(&crate::clean_text(text)) {
                Ok(_) => return Ok(()),
                Err(error) => format!("is not a JSON object: {error}"),
            }
        }
        _ => return Ok(()),
    };
    Err(Failure::new(ErrorCode::InvalidRequest, format!("{path} {problem}")))
}

/// A file of a profile, without its content.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProfileEntry {
    pub path: String,
    pub kind: ProfileKind,
    pub bytes: u64,
}

/// A stored profile.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Profile {
    pub scope: ProfileScope,
    /// Empty if nothing has been pushed.
    pub files: Vec<ProfileEntry>,
    pub updated_at: Option<Timestamp>,
}

/// What a runner needs of the profiles before it has their files.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionProfiles {
    /// The profiles that apply. The later wins where both have the same name.
    pub scopes: Vec<ProfileScope>,
    /// Changes whenever a file does.
    pub version: Digest,
    /// The names of the plugins.
    pub plugins: BTreeSet<String>,
    /// The team's managed settings for the session's agent.
    pub managed_settings: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(scope: ProfileScope, files: &[(&str, &str)]) -> Result<usize, String> {
        let file = |(path, text): &(&str, &str)| ProfileFile {
            path: path.to_string(),
            content: Binary(text.to_string().into()),
            executable: false,
        };
        let content = ProfileContent { files: files.iter().map(file).collect() };
        content.check(scope).map(|entries| entries.len()).map_err(|failure| failure.message)
    }

    #[test]
    fn only_listed_paths_are_allowed_and_none_leaves_its_folder() {
        for path in ["CLAUDE.md", "rules/a/b.md", "skills/é $(x)/run.sh", "plugins/p/.mcp.json"] {
            assert!(ProfileKind::of(path).is_some(), "{path}");
        }
        let refused = "settings.json .credentials.json history.jsonl projects/a/b.jsonl skills/a \
                       skills/../x/y /skills/a/b skills/a/.git/config skills//b agents/a.json \
                       plugins/installed_plugins.json skills/a/b\n";
        for path in refused.split(' ') {
            assert_eq!(ProfileKind::of(path), None, "{path}");
        }
        assert_eq!(["a", "a/b", "a/b/c/d"].map(item_of), ["a", "a/b", "a/b"]);
    }

    #[test]
    fn managed_settings_are_a_teams_and_must_parse() {
        let settings = |text| [("managed-settings.json", text)];
        assert_eq!(check(ProfileScope::Team, &settings("\u{feff}{}\r\n")), Ok(1));
        assert!(check(ProfileScope::User, &settings("{}")).unwrap_err().contains("cannot have"));
        assert!(check(ProfileScope::Team, &settings("{,}")).unwrap_err().contains("line 1"));
        assert!(check(ProfileScope::Team, &settings("[]")).is_err());
    }

    #[test]
    fn a_path_is_one_file_or_one_folder() {
        let twice = check(ProfileScope::User, &[("skills/a/b", ""), ("skills/a/b", "")]);
        assert!(twice.unwrap_err().contains("twice"));
        let both = check(ProfileScope::User, &[("skills/a/b/c", ""), ("skills/a/b", "")]);
        assert!(both.unwrap_err().contains("as a folder"));
    }
}
