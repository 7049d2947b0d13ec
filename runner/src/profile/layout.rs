//! Which of the profiles' files an agent gets, and where in its configuration folder.

use std::collections::{BTreeMap, BTreeSet};

use berth_protocol::environment::AgentKind;
use berth_protocol::profile::{INSTRUCTION_FILES, ProfileFile, ProfileKind, item_of};
use berth_protocol::{Binary, clean_text};

/// Claude Code manages the folder `plugins` itself.
pub(super) const PLUGINS_FOLDER: &str = "profile-plugins";

const START: &str = "<!-- From berth profiles. A change to a profile replaces this part. -->\n";
const END: &str = "<!-- End of berth profiles. -->\n";

pub(super) struct Layout {
    /// By their paths in the folder.
    pub(super) files: BTreeMap<String, ProfileFile>,
    pub(super) instruction_file: &'static str,
    instructions: Vec<String>,
}

impl Layout {
    /// Where two profiles have a skill or another item of the same name, the later one wins.
    pub(super) fn new(agent: AgentKind, profiles: Vec<Vec<ProfileFile>>) -> Self {
        let is_claude = matches!(agent, AgentKind::Claude | AgentKind::Shell);
        let instruction_file = match agent {
            AgentKind::Claude | AgentKind::Shell => "CLAUDE.md",
            AgentKind::Gemini => "GEMINI.md",
            AgentKind::Codex | AgentKind::OpenCode | AgentKind::Custom(_) => "AGENTS.md",
        };
        let (mut merged, mut instructions) = (BTreeMap::<String, ProfileFile>::new(), Vec::new());
        for files in profiles {
            let mut names = [instruction_file].into_iter().chain(INSTRUCTION_FILES);
            instructions
                .extend(names.find_map(|name| files.iter().find(|it| it.path == name)).map(text));
            let owned: BTreeSet<_> = files.iter().map(|file| owner(&file.path)).collect();
            merged.retain(|path, _| !owned.contains(owner(path)));
            merged.extend(files.into_iter().map(|file| (file.path.clone(), file)));
        }

        // The source of each item, so that a plugin's skill never mixes with one of the same name.
        let mut sources = BTreeMap::<String, String>::new();
        let mut files = BTreeMap::new();
        let (plugins, others): (Vec<_>, Vec<_>) =
            merged.into_values().partition(|file| file.path.starts_with("plugins/"));
        for file in others.into_iter().chain(plugins) {
            if !is_claude && file.path.starts_with("rules/") {
                instructions.push(text(&file));
            } else if let Some(path) = place(agent, &file.path) {
                let source = item_of(&file.path);
                if *sources.entry(item_of(&path).into()).or_insert_with(|| source.into()) == source
                {
                    let content = match agent {
                        AgentKind::OpenCode if path.starts_with("commands/") => {
                            Binary(with_only_description(&text(&file)).into())
                        }
                        _ => file.content,
                    };
                    files.insert(path.clone(), ProfileFile { path, content, ..file });
                }
            }
        }
        Self { files, instruction_file, instructions }
    }

    /// What to remove before the files are written, and when a later profile replaces them.
    pub(super) fn items(&self) -> Vec<String> {
        let items: BTreeSet<_> = self.files.keys().map(|path| owner(path)).collect();
        items.into_iter().map(String::from).collect()
    }

    /// The instruction file's text. What an operator, a setup script or the agent wrote there stays.
    pub(super) fn instructions_within(&self, existing: &str) -> String {
        let around = existing
            .split_once(START)
            .and_then(|(before, rest)| Some((before, rest.rsplit_once(END)?.1)));
        let (before, after) = around.unwrap_or((existing, ""));
        if self.instructions.is_empty() {
            return format!("{before}{after}");
        }
        let gap = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
        format!("{before}{gap}{START}\n{}\n\n{END}{after}", self.instructions.join("\n\n"))
    }
}

/// What is replaced as a whole: a skill's or a plugin's folder, and otherwise the file.
fn owner(path: &str) -> &str {
    match path.split('/').next() {
        Some("skills" | "plugins" | PLUGINS_FOLDER) => item_of(path),
        _ => path,
    }
}

/// Whether [`Layout::items`] can have this path. The record of them comes from the machine.
pub(super) fn is_item(path: &str) -> bool {
    let path = path.replacen(PLUGINS_FOLDER, "plugins", 1);
    path.contains('/') && [format!("{path}/x"), path].iter().any(|it| ProfileKind::of(it).is_some())
}

fn text(file: &ProfileFile) -> String {
    clean_text(&String::from_utf8_lossy(&file.content.0)).trim().into()
}

/// OpenCode refuses to start if a command's front matter is not of its own form, and Claude Code
/// names models in another way.
fn with_only_description(command: &str) -> String {
    let parts = command.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
    let (header, body) = parts.unwrap_or(("", command));
    let description = header.lines().find_map(|line| line.strip_prefix("description:"));
    let description = description.unwrap_or_default().trim().trim_matches(['"', '\'']);
    format!("---\ndescription: {}\n---\n{}\n", serde_json::json!(description), body.trim_start())
}

/// Each agent has its own format for commands and subagents, and may refuse to start on another's.
fn place(agent: AgentKind, path: &str) -> Option<String> {
    use AgentKind::{Claude, Codex, Gemini, OpenCode, Shell};
    let (_, rest) = path.split_once('/')?;
    let is_read = match (ProfileKind::of(path)?, agent) {
        (ProfileKind::Plugin, Claude | Shell) => return Some(format!("{PLUGINS_FOLDER}/{rest}")),
        (ProfileKind::Plugin, _) => {
            let inner = rest.split_once('/')?.1;
            return (ProfileKind::of(inner) == Some(ProfileKind::Skill)).then(|| inner.into());
        }
        (ProfileKind::Skill, _) | (ProfileKind::Instructions, Claude | Shell) => true,
        (ProfileKind::Command, Claude | Shell | OpenCode)
        | (ProfileKind::Subagent, Claude | Shell | Gemini) => path.ends_with(".md"),
        (ProfileKind::Subagent, Codex) => path.ends_with(".toml"),
        _ => false,
    };
    is_read.then(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::plain_file;

    fn layout(agent: AgentKind) -> Layout {
        let profile = |whose: &str, paths: &str| {
            let file = |path: &str| plain_file(path.into(), format!("{whose} {path}").into());
            paths.split(' ').map(file).collect::<Vec<_>>()
        };
        let user = "CLAUDE.md GEMINI.md rules/r.md skills/a/SKILL.md skills/a/only-mine \
                    commands/c.md agents/c.toml agents/s.md plugins/p/skills/a/other \
                    plugins/p/skills/b/SKILL.md plugins/p/hooks/hooks.json";
        let team = "AGENTS.md skills/a/SKILL.md managed-settings.json";
        Layout::new(agent, vec![profile("user", user), profile("team", team)])
    }

    #[test]
    fn each_agent_gets_what_it_can_read_and_the_teams_skill_replaces_a_whole_one() {
        let claude = layout(AgentKind::Claude);
        assert_eq!(
            claude.items(),
            ["agents/s.md", "commands/c.md", "profile-plugins/p", "rules/r.md", "skills/a"]
        );
        assert!(claude.items().iter().all(|item| is_item(item)));
        assert_eq!(claude.instructions, ["user CLAUDE.md", "team AGENTS.md"]);

        let gemini = layout(AgentKind::Gemini);
        let paths = Vec::from_iter(gemini.files.keys());
        assert_eq!(paths, ["agents/s.md", "skills/a/SKILL.md", "skills/b/SKILL.md"]);
        assert_eq!(text(&gemini.files["skills/a/SKILL.md"]), "team skills/a/SKILL.md");
        assert_eq!(gemini.instructions, ["user GEMINI.md", "team AGENTS.md", "user rules/r.md"]);
    }

    #[test]
    fn opencode_gets_front_matter_that_it_always_accepts() {
        let command = "---\nmodel: sonnet\ndescription: [a, b]\n---\nGo $ARGUMENTS";
        let expected = "---\ndescription: \"[a, b]\"\n---\nGo $ARGUMENTS\n";
        assert_eq!(with_only_description(command), expected);
        assert_eq!(with_only_description("Go"), "---\ndescription: \"\"\n---\nGo\n");
    }

    #[test]
    fn a_record_cannot_name_what_a_profile_never_wrote() {
        for path in ["", "skills", "skills/..", "projects/a", "/etc", "CLAUDE.md", "skills/a/../.."]
        {
            assert!(!is_item(path), "{path}");
        }
    }

    #[test]
    fn other_instructions_survive_a_profiles_change_and_its_removal() {
        let (full, empty) = (layout(AgentKind::Claude), Layout::new(AgentKind::Claude, Vec::new()));
        let written = full.instructions_within("from setup") + "remembered\n";
        assert!(written.contains("user CLAUDE.md\n\nteam AGENTS.md"));
        assert_eq!(full.instructions_within(&written), written);
        assert_eq!(empty.instructions_within(&written), "from setup\nremembered\n");
    }
}
