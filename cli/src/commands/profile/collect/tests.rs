use std::os::unix::fs::symlink;

use super::*;

const KEY: &str = concat!("ghp_", "a1B2c3D4e5F6g7H8i9J0kLmN");

struct Home(tempfile::TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        for (path, text) in files {
            fs::write(home.make_room(path), text).unwrap();
        }
        home
    }

    fn make_room(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn link(&self, path: &str, target: &str) {
        symlink(self.0.path().join(target), self.make_room(path)).unwrap();
    }

    fn read(&self, scope: ProfileScope) -> Result<Collected> {
        read(&self.0.path().join(".claude"), self.0.path(), scope)
    }

    /// The paths that are sent, and those that are left out.
    fn paths(&self) -> [Vec<String>; 2] {
        let Collected { content, left_out, .. } = self.read(ProfileScope::User).unwrap();
        content.check(ProfileScope::User).unwrap();
        let mut left_out: Vec<_> = left_out.into_iter().map(|it| it.path).collect();
        left_out.sort();
        [content.files.into_iter().map(|file| file.path).collect(), left_out]
    }
}

#[test]
fn logins_history_settings_and_keys_stay_behind() {
    let home = Home::with(&[
        (".claude/.credentials.json", "login"),
        (".claude/history.jsonl", "history"),
        (".claude/projects/a/b.jsonl", "history"),
        (".claude/settings.json", r#"{"env": {"A": "b"}}"#),
        (".claude/managed-settings.json", "{}"),
        (".claude/commands/git/ship.md", "Ship it"),
        (".claude/agents/leaky.md", KEY),
        (".claude/skills/a/SKILL.md", "A skill"),
        (".claude/skills/a/.env", "A=b"),
        (".claude/skills/a/.git/config", "url"),
        (".claude/skills/a/prod.pem", "key"),
        (".claude/skills/loose.txt", "notes"),
    ]);
    let [sent, left_out] = home.paths();
    assert_eq!(sent, ["commands/git/ship.md", "skills/a/SKILL.md"]);
    let expected = "agents/leaky.md managed-settings.json settings.json skills/a/.env \
                    skills/a/prod.pem skills/loose.txt";
    assert_eq!(left_out.join(" "), expected);
}

#[test]
fn a_link_leads_to_a_skill_or_to_markdown_and_nowhere_else() {
    let home = Home::with(&[
        ("dotfiles/notes.md", "Be brief"),
        ("dotfiles/skill/SKILL.md", "A skill"),
        ("dotfiles/skill/.hidden", "private"),
        (".kube/config", "private"),
        (".codex/config.toml", "private"),
    ]);
    home.link(".claude/CLAUDE.md", "dotfiles/notes.md");
    home.link(".claude/AGENTS.md", ".kube/config");
    home.link(".claude/skills/linked", "dotfiles/skill");
    home.link(".claude/skills/home", "");
    home.link(".claude/commands/config.toml", ".codex/config.toml");
    home.link(".claude/commands/again", ".claude/commands");
    for (name, target) in [
        ("config", ".kube/config"),
        ("folder", ".kube"),
        ("inner", "dotfiles/skill/.hidden"),
        ("loop", "dotfiles/skill"),
        ("nowhere", "absent"),
    ] {
        home.link(&format!("dotfiles/skill/{name}"), target);
    }
    let [sent, left_out] = home.paths();
    assert_eq!(sent, ["CLAUDE.md", "skills/linked/SKILL.md"]);
    assert_eq!(left_out.len(), 9, "{left_out:?}");
}

#[test]
fn instructions_bring_the_markdown_that_they_import() {
    let home = Home::with(&[
        (".claude/CLAUDE.md", "\u{feff}One\r\n@more.md\r\n@~/leaky.md\r\n@~/.netrc\r\n"),
        (".claude/more.md", "Two"),
        ("leaky.md", KEY),
        (".netrc", "private"),
    ]);
    let Collected { content, left_out, .. } = home.read(ProfileScope::User).unwrap();
    assert_eq!(content.files[0].content.0, "One\nTwo\n\n@~/.netrc\n");
    assert_eq!(left_out[0].path, "@~/leaky.md in CLAUDE.md");
}

#[test]
fn only_enabled_plugins_are_sent_even_from_a_folder_that_has_moved() {
    let install = |name| {
        format!(
            r#""{name}@shop": [{{"scope": "user", "installPath": "/old/plugins/cache/shop/{name}/1"}}]"#
        )
    };
    let installed =
        format!(r#"{{"plugins": {{{}}}}}"#, ["on", "off", "gone"].map(install).join(","));
    let enabled = r#"{"enabledPlugins": {"on@shop": true, "off@shop": false, "gone@shop": true}}"#;
    let home = Home::with(&[
        (".claude/settings.json", enabled),
        (".claude/plugins/installed_plugins.json", &installed),
        (".claude/plugins/cache/shop/on/1/.claude-plugin/plugin.json", "{}"),
        (".claude/plugins/cache/shop/on/1/.mcp.json", r#"{"a": {"env": {"TOKEN": "t"}}}"#),
        (".claude/plugins/cache/shop/off/1/commands/a.md", ""),
        (".claude/plugins/marketplaces/shop/README.md", ""),
    ]);
    let [sent, left_out] = home.paths();
    assert_eq!(sent, ["plugins/on/.claude-plugin/plugin.json"]);
    assert_eq!(left_out, ["plugins/gone", "plugins/on/.mcp.json", "settings.json"]);
}

#[test]
fn managed_settings_with_a_secret_fail_the_push() {
    let home = Home::with(&[(".claude/managed-settings.json", r#"{"env": {"A_TOKEN": "t"}}"#)]);
    let error = home.read(ProfileScope::Team).err().unwrap().to_string();
    assert!(error.contains("A_TOKEN"), "{error}");
}
