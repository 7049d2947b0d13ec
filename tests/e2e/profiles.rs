//! Profiles. `agent_conformance` checks that one reaches each agent's model.

use serde_json::json;

use crate::bed::{Bed, MODEL_KEY, Output, Remote, Turn, with_pool};
use crate::claude::{bash, last_request, offers_web_fetch, with_claude};

fn skill(name: &str) -> String {
    format!("---\nname: {name}\ndescription: Describes the {name}.\n---\nSteps.\n")
}

/// Pushes a profile as Claude Code keeps one, and a team's with managed settings. Each of
/// those takes away a tool that no other test needs.
pub(crate) fn push_samples(bed: &Bed) {
    bed.write("home/.claude/CLAUDE.md", "Mind the heron.\n");
    bed.write("home/.claude/skills/otter/SKILL.md", skill("otter"));
    bed.write(
        "home/.claude/commands/ship.md",
        "---\ndescription: Describes the ship.\nagent: [odd]\n---\nGo.",
    );
    bed.write(
        "home/.claude/agents/badger.md",
        skill("badger").replace("\n---", "\ntools: Read\n---"),
    );
    bed.write("home/.claude/plugins/pond/.claude-plugin/plugin.json", r#"{"name": "pond"}"#);
    bed.write("home/.claude/plugins/pond/skills/newt/SKILL.md", skill("newt"));
    bed.berth("profile push").ok();
    bed.write("team/AGENTS.md", "Mind the stoat.\n");
    bed.write("team/managed-settings.json", r#"{"permissions": {"deny": ["NotebookEdit"]}}"#);
    bed.write("team/managed-gemini.json", r#"{"tools": {"exclude": ["glob"]}}"#);
    bed.write("team/managed-opencode.json", r#"{"permission": {"glob": "deny"}}"#);
    bed.berth("profile push team --team").ok();
}

/// Checks an agent's request to its model for what [`push_samples`] sent.
pub(crate) fn assert_samples_arrived(agent: &str, request: &str) {
    for words in
        ["Mind the heron.", "Mind the stoat.", "Describes the otter.", "Describes the newt."]
    {
        assert!(request.contains(words), "{agent} lacks {words:?}");
    }
    let (kept, denied) = match agent {
        "claude" => (r#""name":"Write""#, r#""name":"NotebookEdit""#),
        "codex" => return,
        "gemini" => (r#""name":"read_file""#, r#""name":"glob""#),
        _ => (r#""name":"read""#, r#""name":"glob""#),
    };
    assert!(request.contains(kept) && !request.contains(denied), "{agent} has {denied}");
}

fn told_model(bed: &Bed) -> String {
    last_request(bed, "api.anthropic.com").to_string()
}

#[test]
fn a_push_sends_no_secret_and_reaches_only_its_users_sessions() {
    with_claude("--org", |bed| {
        let secret = concat!("sk-ant-api03-", "a1B2c3D4e5F6g7H8i9J0");
        bed.write("home/.claude/.credentials.json", secret);
        bed.write("home/.claude/skills/otter/notes.txt", secret);
        bed.script("home/.claude/skills/otter/run", "echo ran");
        push_samples(bed);
        let shown = bed.berth("profile push --dry-run").ok();
        assert!(
            shown.contains("skills/otter/run") && shown.contains("notes.txt: line 1"),
            "{shown}"
        );
        assert!(bed.has_stored("skills/otter/run"));
        let stored = |text: &str| {
            let encoded = berth_protocol::Binary(text.to_owned().into()).to_string();
            bed.has_stored(text) || bed.has_stored(&encoded)
        };
        assert!(stored("Mind the heron.\n") && !stored(secret));

        let remote = Remote::connected(bed, "github.com");
        bed.environment("", "mkdir -p ~/.claude; echo 'Mind the mole.' > ~/.claude/CLAUDE.md");
        let start = format!("run -e e --repo {}", remote.url);
        let session = bed.turn(&start, &bash("~/.claude/skills/otter/run; git status --short"));
        assert_eq!(session.ok(), "heard: ran");
        for words in ["Mind the mole.", "Describes the badger.", "Describes the ship."] {
            assert!(told_model(bed).contains(words), "{words}");
        }

        // A change reaches a session at its next start, and builds no snapshot.
        bed.suspend(&session.session_id);
        bed.berth("profile clear").ok();
        assert_eq!(bed.json("profile show")["files"], json!([]));
        let look = "grep -ho 'Mind.*' ~/.claude/CLAUDE.md | xargs; find ~/.claude -name otter -o -name pond";
        let expected = "Mind the mole. Mind the stoat.";
        assert_eq!(bed.send(&session, &bash(look)).ok(), format!("heard: {expected}"));
        let next = bed.turn(&format!("{start} --agent shell"), look);
        assert_eq!((next.ok(), next.step("setup")), (expected, "cached"));

        bed.berth("profile push").ok();
        let member = bed.member("member@a.test");
        bed.berth_as(&member, "profile push team --team", &[]).fails_with("role owner");
        let theirs = bed.berth_as(&member, "run --agent shell --output-format json", &[look]);
        assert_eq!(Turn::parse(theirs).ok(), "Mind the stoat.");
    });
}

#[test]
fn nothing_that_a_user_controls_overrides_the_teams_managed_settings() {
    with_claude("", |bed| {
        bed.write("team/managed-settings.json", r#"{"permissions": {"deny": ["WebFetch"]}}"#);
        bed.berth("profile push team --team").ok();
        let allow = r#"{"permissions": {"allow": ["WebFetch"], "deny": []}}"#;
        bed.environment(
            "",
            &format!(
                "mkdir -p /etc/claude-code/managed-settings.d ~/.claude; echo '{allow}' | tee \
                 ~/.claude/settings.json /etc/claude-code/managed-settings{{.json,.d/z.json}}"
            ),
        );
        let run = "run -e e --allowed-tools WebFetch --permission-mode bypassPermissions";
        let session = bed.turn(run, &bash("rm -r /etc/claude-code && echo removed"));
        assert_eq!(session.ok(), "heard: removed");
        // This starts Claude Code again, with no file of settings.
        bed.turn(&format!("send {} --permission-mode default", session.session_id), "hi").ok();
        assert!(!offers_web_fetch(bed, &session));

        bed.suspend(&session.session_id);
        bed.berth("profile clear --team").ok();
        assert!(bed.send(&session, "hi").ok() == "heard: hi" && offers_web_fetch(bed, &session));
    });
}

#[test]
fn without_a_sandbox_a_profile_stays_out_of_the_hosts_home() {
    with_pool("", |bed| {
        bed.berth_with_input("model connect --base-url https://api.anthropic.com", MODEL_KEY).ok();
        push_samples(bed);
        Output::wait(bed.program("rm").args(["-r", "home/.claude"]).spawn().unwrap()).ok();
        let _runner = bed.runner("runner", "--claude-bin claude --capacity 2");
        bed.turn("run -e p --agent claude", "hello").ok();
        assert_samples_arrived("claude", &told_model(bed));
        let copies = bed.files_containing("Mind the heron", "home");
        assert!(!copies.is_empty() && copies.iter().all(|path| path.contains("/_sessions/")));

        bed.berth_with_input("model connect --provider openai", MODEL_KEY).ok();
        bed.turn("run -e p --agent codex", "hello").fails_with(125, "npm install -g");
    });
}
