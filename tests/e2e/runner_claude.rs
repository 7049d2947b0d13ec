//! The real Claude Code on a `process` runner.

use serde_json::json;

use crate::bed::{Bed, Checkout, MODEL_KEY, Remote, eventually, use_tool, with_pool};
use crate::claude::{MCP_SERVER, bash, last_request, offers_web_fetch};

fn with_model(server_flags: &str, test: impl FnOnce(&mut Bed)) {
    with_pool(server_flags, |bed| {
        bed.berth_with_input("model connect --base-url https://llm.test/gateway", MODEL_KEY).ok();
        bed.berth("env update p --agent claude").ok();
        bed.configure_git();
        test(bed);
    });
}

/// What a team's CI does before it promotes a runner's image.
const SMOKE_TEST: &str = r#"pools=$BERTH_URL/v1/code/runners/self-hosted/pools
as_owner() { curl -fsS -H @- -H 'anthropic-beta: ccr-byoc-2025-07-29' "$@" <<<"Authorization: Bearer $BERTH_TOKEN"; }
made=$(as_owner -d '{"name": "smoke"}' "$pools")
pool=$(jq -er .pool.pool_id <<<"$made")
export REPLIES=$PWD/../replies && mkdir "$REPLIES"
SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET=$(jq -er .pool_secret <<<"$made") \
    ../berth self-hosted-runner --api-url "$BERTH_URL" --base-dir ../work --claude-bin ../claude >&2 &

heard() { timeout 90 sh -c 'until grep -qF "$1" "$2" 2>/dev/null; do sleep 0.1; done' - "$1" "$REPLIES/$session"; }
session=$(../berth -p 'the first probe' --environment "$pool" --ref main --output-format json | jq -er .session_id)
heard 'heard: the first probe'
../berth -p 'the second probe' --cloud "$session" --output-format json | jq -e .ok
heard 'heard: the second probe'
as_owner -X DELETE "$pools/$pool"
wait $! || true"#;

#[test]
fn a_smoke_test_reads_the_replies_through_a_seeded_stop_hook() {
    with_model("", |bed| {
        let stop = json!([{"hooks": [{"type": "command", "command": "\"$CLAUDE_CONFIG_DIR/hooks/keep-reply\""}]}]);
        bed.write("home/.claude/settings.json", json!({"hooks": {"Stop": stop}}).to_string());
        bed.script(
            "home/.claude/hooks/keep-reply",
            r#"jq -r .last_assistant_message >> "$REPLIES/${CLAUDE_CODE_REMOTE_SESSION_ID/cse_/session_}""#,
        );
        let remote = Remote::connected(bed, "git.test");
        assert_eq!(Checkout::clone_of(bed, "here", &remote).sh(SMOKE_TEST), "true");
        let recorded = bed.web().requests("llm.test").pop().unwrap();
        assert!(recorded.path.starts_with("/gateway/v1/messages"));
        assert_eq!(
            (recorded.header("x-api-key"), recorded.header("authorization")),
            (Some(MODEL_KEY), None)
        );
        assert!(
            !recorded.header("anthropic-beta").unwrap_or_default().contains("oauth"),
            "{recorded:?}"
        );
    });
}

#[test]
fn a_session_has_the_hosts_configuration_and_resumes_its_conversation_elsewhere() {
    with_model("", |bed| {
        let failing = json!([{"hooks": [{"type": "command", "command": "exit 1"}]}]);
        bed.write("config/settings.json", json!({"hooks": {"SessionStart": failing}}).to_string());
        bed.write("config/CLAUDE.md", "Always mention the narwhal.");
        bed.write("config/.credentials.json", "{}");
        bed.script("mcp", MCP_SERVER);
        let servers =
            json!({"own": {"command": bed.scratch.join("mcp")}, "odd": {"type": "pigeon"}});
        bed.write(
            "config/.claude.json",
            format!("\u{feff}{}\r\n", json!({"mcpServers": servers, "userID": "private-state"})),
        );
        bed.variables.push(("SELF_HOSTED_RUNNER_HOST_CONFIG_DIR", "config".into()));
        bed.script(
            "wrapper",
            r#"exec "$CLAUDE_RUNNER_CLAUDE_BIN" "$@" --allowed-tools 'mcp__own__*' --model pinned >/dev/null"#,
        );
        let flags = "--claude-bin claude --exec-path wrapper --health-port 9100";
        let mut first = bed.runner("first", flags);
        first.await_log("MCP server odd");
        bed.write("config/CLAUDE.md", "Always mention the pelican.");

        let session = bed.turn("run -e p --model asked", &use_tool("mcp__own__ping", json!({})));
        assert_eq!(session.ok(), "heard: pong from mcp");
        let request = last_request(bed, "llm.test");
        assert!(request["model"] == "pinned" && request.to_string().contains("narwhal"));
        let look = "(cd $CLAUDE_CONFIG_DIR; ls -A | grep -c credentials; grep -c private-state \
                    .claude.json; true)";
        assert_eq!(bed.send(&session, &bash(look)).ok(), "heard: 0\n0");
        assert_eq!(
            bed.metrics(9100, "claude_code_self_hosted_runner_")["session_start_hook_errors_total"],
            1.0
        );
        assert_eq!(bed.files_containing(MODEL_KEY, "home/first"), [""; 0]);
        assert!(first.log().contains(&session.session_id) && !first.log().contains(MODEL_KEY));

        bed.send(&session, &bash("sleep 1; kill -9 $PPID")).fails_with(1, "status 137");
        assert!(first.wait() == 0 && first.log().contains("has left (failed)"));
        let _second = bed.runner("second", flags);
        assert_eq!(bed.send(&session, "again").ok(), "heard: again");
        let request = last_request(bed, "llm.test").to_string();
        assert!(request.contains("pong from mcp") && request.contains("pelican"));
    });
}

#[test]
fn an_organisations_managed_settings_apply_behind_the_relay() {
    with_model("", |bed| {
        bed.berth_with_input("model connect --base-url https://api.anthropic.com", MODEL_KEY).ok();
        let settings =
            json!({"permissions": {"deny": ["WebFetch"]}, "env": {"TOKEN": "managed-secret"}});
        bed.web().organisation().managed_settings = Some(settings);
        let _runner = bed.runner("runner", "--claude-bin claude");
        let session = bed.turn("run -e p", "hello");
        assert!(session.ok() == "heard: hello" && !offers_web_fetch(bed, &session));
        let claude =
            bed.processes().into_iter().find(|line| line.contains("--managed-settings")).unwrap();
        assert!(!claude.contains("managed-secret"));
    });
}

#[test]
fn claude_goes_on_past_the_life_of_its_first_token() {
    with_model("--session-token-life 12s", |bed| {
        let _runner = bed.runner("runner", "--claude-bin claude --capacity 2");
        let verify = bash(
            "sleep 13; $CLAUDE_RUNNER_CLAUDE_BIN self-hosted-runner decode-token $(cat \
             $CLAUDE_SESSION_INGRESS_TOKEN_FILE) | jq -r .iss",
        );
        let session = bed.turn("run -e p", &verify);
        assert_eq!(session.ok(), "heard: ccr");
        assert_eq!(
            bed.send(
                &session,
                &bash("$CLAUDE_RUNNER_CLAUDE_BIN self-hosted-runner decode-token | jq -r .iss")
            )
            .ok(),
            "heard: ccr"
        );

        bed.berth_with_input(
            "model connect --aws-access-key-id AKID --aws-region eu-west-1 --base-url https://llm.test",
            "aws-secret",
        )
        .ok();
        assert_eq!(
            bed.turn("run -e p --model eu.anthropic.claude-test-v1:0", &verify).ok(),
            "heard: ccr"
        );
        assert!(
            bed.web()
                .requests("llm.test")
                .pop()
                .unwrap()
                .header("authorization")
                .unwrap()
                .starts_with("AWS4")
        );
    });
}

#[test]
fn a_repositorys_settings_are_guarded_and_trusted_as_the_flags_say() {
    with_model("", |bed| {
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        let settings = |allow: &str| {
            json!({"permissions": {"allow": ["Edit(/src/**)", "WebFetch", allow]}}).to_string()
        };
        bed.sh("ln -s /etc git/git.test/acme/app/way-out").ok();
        remote.git("add way-out");
        remote.commit(&[(".claude/settings.json", &settings("Edit(/way-out/**)"))]);
        let (run, fetch) = (
            format!("run -e p --repo {}", remote.url),
            use_tool("WebFetch", json!({"url": "https://a.test/", "prompt": "look"})),
        );
        let runner = |flags: &str| bed.runner("runner", &format!("--claude-bin claude {flags}"));

        let mut enforcing = runner("--confine-repo-settings ENFORCE");
        let refused = bed.turn(&run, "hello");
        refused.fails_with(125, "permissions.allow has \"Edit(/way-out/**)\"");
        assert!(enforcing.wait() == 0 && !refused.error.unwrap().contains("/src/"));

        let mut warning = runner("");
        let session = bed.turn(&run, &fetch);
        assert!(
            session.ok().starts_with("heard")
                && warning.log().contains("reach beyond its workspace")
        );
        bed.suspend(&session.session_id);
        warning.wait();

        let mut distrustful = runner(
            "--trust-workspace false --confine-repo-settings off --release-idle-session-min 0.03",
        );
        let id = bed.turn(&format!("{run} --detach"), &fetch).session_id;
        eventually("the prompt", || bed.events(&id, "prompt").pop());
        assert!(distrustful.wait() == 0 && !distrustful.log().contains("reach beyond"));
        assert_eq!(
            bed.events(&id, "turn_lost")[0]["reason"],
            "it was idle",
            "to wait for an answer is idle"
        );
    });
}
