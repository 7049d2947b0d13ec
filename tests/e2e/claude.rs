//! The real Claude Code, against a mock of the Messages API.

use serde_json::{Value, json};

use crate::bed::{
    Bed, Checkout, MODEL_KEY, Output, Remote, Turn, eventually, run_ok, sealed, use_tool,
};
use crate::credentials::assert_signed_as_botocore_would;

pub(crate) fn with_claude(connect_flags: &str, test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        bed.berth_with_input(&format!("model connect {connect_flags}"), MODEL_KEY).ok();
        test(bed);
    });
}

pub(crate) fn bash(command: &str) -> String {
    use_tool("Bash", json!({"command": command}))
}

pub(crate) fn last_request(bed: &Bed, host: &str) -> Value {
    bed.web()
        .requests(host)
        .iter()
        .map(|recorded| recorded.json())
        .rfind(|body| body["stream"] == true)
        .unwrap()
}

#[test]
fn a_conversation_streams_uses_tools_and_never_holds_the_key() {
    with_claude("", |bed| {
        bed.berth("env create e --network none").ok();
        let first = bed.turn("run -e e --model claude-test-1", "remember the walrus");
        assert_eq!((first.ok(), first.state.as_str()), ("heard: remember the walrus", "idle"));
        assert_eq!(
            bed.send(&first, &bash("echo $ANTHROPIC_API_KEY $PWD")).ok(),
            "heard: proxy-injected /workspace"
        );
        assert_eq!(bed.berth(&format!("send {} hello", first.session_id)).ok(), "heard: hello\n");
        let request = last_request(bed, "api.anthropic.com");
        assert!(
            request["model"] == "claude-test-1"
                && request["messages"].to_string().contains("walrus")
        );
        assert_eq!(bed.events(&first.session_id, "tool_use")[0]["tool"], "Bash");
        assert!(bed.events(&first.session_id, "turn_finished")[2]["total_cost_usd"].is_number());

        let piped =
            bed.berth_with_input(&format!("send {} why", first.session_id), "a piped log").ok();
        assert!(
            piped == "heard: why\n"
                && last_request(bed, "api.anthropic.com").to_string().contains("a piped log")
        );
        assert_eq!(bed.send(&first, &bash("cat /run/berth/stdin-4")).ok(), "heard: a piped log");

        let misuse = r#"curl -s -d '{"mcp_servers": [{}]}' https://api.anthropic.com/v1/messages; curl -s https://api.anthropic.com/v1/files"#;
        let refused = bed.send(&first, &bash(misuse));
        assert!(
            refused.ok().contains("--allow-model-fetch")
                && refused.ok().contains("only the routes"),
            "{refused:?}"
        );
        assert!(
            bed.shell("-e e", "curl -s -d {} https://api.anthropic.com/v1/messages")
                .ok()
                .contains("not allowed")
        );

        bed.send(&first, "refuse this").fails_with(1, "the mock refuses");
        bed.send(&first, &bash("sleep 1; kill -9 $PPID")).fails_with(1, "exited with status 137");
        assert_eq!(bed.send(&first, "again").ok(), "heard: again");
        assert!(
            last_request(bed, "api.anthropic.com")["messages"].to_string().contains("walrus"),
            "it resumed"
        );
    });
}

#[test]
fn queued_messages_the_model_and_the_mode_change_between_turns() {
    with_claude("", |bed| {
        let request = || last_request(bed, "api.anthropic.com");
        let show = |id: &str| bed.json(&format!("session show {id}"));
        let fetch = use_tool("WebFetch", json!({"url": "https://a.test/", "prompt": "what"}));
        let id = &bed.turn("run --detach --model claude-test-1", &fetch).session_id;
        bed.await_state(id, "needs_input");
        bed.berth(&format!("session edit {id} --turn 1 late")).fails_with("has started");
        let withdrawn = bed.start_turn(&format!("send {id}"), "regretted");
        eventually("the message is queued", || {
            (show(id)["queued_turns"] == json!([2])).then_some(())
        });
        bed.turn(&format!("send {id} --detach --model claude-test-2"), "misspelt");
        bed.berth(&format!("session withdraw {id} --turn 2")).ok();
        Turn::parse(Output::wait(withdrawn)).fails_with(125, "withdrawn");
        bed.berth(&format!("session edit {id} corrected")).ok();
        bed.berth(&format!("session answer {id} --deny")).ok();
        assert_eq!(bed.await_state(id, "idle")["model"], "claude-test-2");
        let messages = request()["messages"].to_string();
        assert!(messages.contains("corrected"), "{messages}");
        assert!(!messages.contains("misspelt") && !messages.contains("regretted"));
        assert_eq!(request()["model"], "claude-test-2");

        let plan = use_tool("ExitPlanMode", json!({}));
        bed.turn(&format!("send {id} --detach --permission-mode plan"), &plan);
        assert_eq!(bed.await_state(id, "needs_input")["permission_mode"], "plan");
        assert!(request()["messages"].to_string().contains("Plan mode is active"));
        bed.berth(&format!("session answer {id} --allow")).ok();
        assert_eq!(bed.await_state(id, "idle")["permission_mode"], "default");

        // In this mode, the fetch that asked above does not ask.
        let bypass = "--model claude-test-3 --permission-mode bypassPermissions";
        bed.berth(&format!("session set {id} {bypass}")).ok();
        for id in [id, &bed.fork(id, "")] {
            bed.turn(&format!("send {id}"), &fetch).ok();
            assert_eq!(show(id)["permission_mode"], "bypassPermissions");
            assert_eq!(request()["model"], "claude-test-3");
        }
        bed.turn(&format!("send {id} --model default"), "hello").ok();
        assert!(!request()["model"].as_str().unwrap().contains("test"));
    });
}

#[test]
fn prompts_and_questions_are_relayed() {
    with_claude("--base-url https://llm.test/gateway --org", |bed| {
        bed.berth("env create e --allow a.test").ok();
        let fetch =
            use_tool("WebFetch", json!({"url": "https://a.test/", "prompt": "what is there"}));
        let id = bed.turn("run -e e --detach", &fetch).session_id;
        assert_eq!(bed.await_state(&id, "needs_input")["prompts"][0]["tool"], "WebFetch");
        bed.berth(&format!("session answer {id} --deny --message no-thanks")).ok();
        bed.await_state(&id, "idle");
        assert_eq!(bed.events(&id, "turn_finished")[0]["reply"], "heard: no-thanks");
        assert!(bed.web().requests("a.test").is_empty());

        bed.turn(&format!("send {id} --detach"), &fetch);
        bed.await_state(&id, "needs_input");
        bed.berth_with_input(&format!("session attach {id}"), "y\n").ok();
        assert_eq!(bed.web().requests("a.test").len(), 1);

        let options = json!([{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cool"}]);
        let question = json!({"questions": [{"question": "Which colour?", "header": "Colour", "multiSelect": false, "options": options}]});
        let asking = bed.start_turn(&format!("send {id}"), &use_tool("AskUserQuestion", question));
        bed.await_state(&id, "needs_input");
        bed.berth(&format!("session answer {id} --allow")).fails_with("--reply");
        bed.berth(&format!("session answer {id} --reply 2")).ok();
        assert!(Turn::parse(Output::wait(asking)).ok().contains("Blue"));

        bed.turn("run -e e --allowed-tools WebFetch,WebSearch", &fetch).ok();
        assert_eq!(bed.web().requests("a.test").len(), 2);
        assert!(
            bed.web()
                .requests("llm.test")
                .iter()
                .all(|recorded| recorded.path.starts_with("/gateway/"))
        );
    });
}

#[test]
fn an_interrupt_ends_a_tool_or_withdraws_a_prompt() {
    with_claude("", |bed| {
        let id = bed
            .turn(
                "run --detach --permission-mode plan",
                &use_tool("Write", json!({"file_path": "/workspace/x", "content": ""})),
            )
            .session_id;
        bed.await_state(&id, "needs_input");
        bed.berth(&format!("session interrupt {id}")).ok();
        assert_eq!(bed.await_state(&id, "idle")["prompts"], json!([]));

        let session = bed.turn("run --permission-mode bypassPermissions", "hello");
        let sleeping =
            bed.start_turn(&format!("send {}", session.session_id), &bash("tail -f /dev/null"));
        eventually("the tool", || {
            bed.processes().iter().any(|line| line.starts_with("tail")).then_some(())
        });
        bed.berth(&format!("session interrupt {}", session.session_id)).ok();
        Turn::parse(Output::wait(sleeping)).fails_with(1, "interrupted");
        assert_eq!(bed.send(&session, "next").ok(), "heard: next");
    });
}

pub(crate) const MCP_SERVER: &str = r#"while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"local","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"ping","description":"Answers.","inputSchema":{"type":"object"}}]}' ;;
    *) result='{"content":[{"type":"text","text":"pong from mcp"}]}' ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},\"result\":$result}"
done"#;

#[test]
fn a_repositorys_own_configuration_takes_effect() {
    with_claude("--base-url https://llm.test", |bed| {
        let hook = json!([{"hooks": [{"type": "command", "command": "echo hook-ran-$CLAUDE_CODE_REMOTE > /hooked"}]}]);
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        remote.commit(&[
            ("CLAUDE.md", "Always mention the narwhal."),
            (
                ".claude/settings.json",
                &json!({"hooks": {"SessionStart": hook}, "permissions": {"allow": ["mcp__local__ping"]}}).to_string(),
            ),
            (
                ".claude/skills/release/SKILL.md",
                "---\nname: release\ndescription: Ships the pelican\n---\nTag it, said the skill.\n",
            ),
            (".mcp.json", &json!({"mcpServers": {"local": {"command": "bash", "args": ["mcp.sh"]}}}).to_string()),
            ("mcp.sh", MCP_SERVER),
        ]);
        let session = bed.turn(&format!("run --repo {}", remote.url), &bash("cat /hooked"));
        assert_eq!(session.ok(), "heard: hook-ran-true");
        let request = last_request(bed, "llm.test").to_string();
        assert!(request.contains("narwhal") && request.contains("Ships the pelican"));
        assert_eq!(
            bed.send(&session, &use_tool("mcp__local__ping", json!({}))).ok(),
            "heard: pong from mcp"
        );
        assert!(bed.send(&session, "/release").ok().contains("said the skill"));
    });
}

#[test]
fn a_missing_or_wrong_key_says_how_to_add_it() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        assert_eq!(bed.berth("run hello").fails_with("berth model connect").status, 125);
        assert_eq!(bed.json("session list"), json!([]));
        bed.berth_with_input("model connect --base-url http://internal.test", "key")
            .fails_with("https://");
        bed.berth_with_input("model connect --no-verify", "wrong-key").ok();
        bed.berth("run --agent shell --model x true").fails_with("the shell agent takes no model");

        bed.turn("run", "hello").fails_with(1, "401 Unauthorized. The key was refused");
        bed.berth_with_input("model connect", "sk-ant-oat01-token")
            .fails_with("subscription token");
        bed.berth_with_input("model connect --base-url https://llm.test --no-verify", "wrong-key")
            .ok();
        bed.turn("run", "hello").fails_with(1, "refused the key (401)");
    });
}

pub(crate) fn offers_web_fetch(bed: &Bed, session: &Turn) -> bool {
    let start = bed
        .events(&session.session_id, "agent")
        .into_iter()
        .rfind(|event| event["data"]["subtype"] == "init");
    start.unwrap()["data"]["tools"].as_array().unwrap().contains(&json!("WebFetch"))
}

#[test]
fn an_organisations_policy_and_settings_reach_claude_code_unchanged() {
    with_claude("", |bed| {
        let settings = json!({"permissions": {"deny": ["WebFetch"]}});
        bed.web().organisation().managed_settings = Some(settings.clone());
        bed.web().organisation().policy_status = 404;
        let session = bed.turn("run", "hello");
        session.fails_with(
            1,
            "GET /api/claude_code/policy_limits at api.anthropic.com answered 404 Not Found",
        );
        assert!(
            bed.web().requests("api.anthropic.com").iter().all(|recorded| recorded.method == "GET")
        );
        bed.web().organisation().policy_status = 200;
        assert_eq!(bed.send(&session, "again").ok(), "heard: again");
        assert!(!offers_web_fetch(bed, &session));

        // Behind a gateway Claude Code asks for neither, and reads a file.
        bed.web().organisation().policy_status = 404;
        bed.berth_with_input("model connect --base-url https://llm.test", MODEL_KEY).ok();
        let session = bed.turn("run", "hello");
        assert!(session.ok() == "heard: hello" && offers_web_fetch(bed, &session));
        bed.environment(
            "",
            &format!(
                "mkdir -p /etc/claude-code; echo '{settings}' > \
                 /etc/claude-code/managed-settings.json"
            ),
        );
        assert!(!offers_web_fetch(bed, &bed.turn("run -e e", "hello")));
    });
}

#[test]
fn a_gateway_gets_the_key_in_its_own_header_and_its_other_headers() {
    with_claude("", |bed| {
        bed.write(
            "headers",
            "\u{feff}# the gateway's own\r\n\r\nX-Gateway-Key:  gateway-secret-1\r\n",
        );
        let connect = "model connect --base-url https://llm.test --header Authorization \
                       --secret-headers headers";
        bed.berth_with_input(&format!("{connect} --set-header X-Team:platform"), MODEL_KEY).ok();
        // A new key keeps all of that.
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        assert_eq!(bed.turn("run", "the platform").ok(), "heard: the platform");
        let recorded = bed.web().requests("llm.test").pop().unwrap();
        let headers = ["authorization", "x-gateway-key", "x-team", "x-api-key"]
            .map(|name| recorded.header(name));
        assert_eq!(
            headers,
            [
                Some(&*format!("Bearer {MODEL_KEY}")),
                Some("gateway-secret-1"),
                Some("platform"),
                None
            ]
        );
        assert!(!bed.has_stored("gateway-secret-1") && !bed.has_stored(MODEL_KEY));

        bed.berth_with_input(&format!("{connect} --set-header Host:b.test"), MODEL_KEY)
            .fails_with("cannot carry");
        bed.write("headers", "\ngateway-secret-2\n");
        assert!(
            !bed.berth_with_input(connect, MODEL_KEY)
                .fails_with("line 2")
                .stderr
                .contains("gateway-secret")
        );
    });
}

#[test]
fn on_bedrock_the_proxy_signs_each_request() {
    with_claude(
        "--aws-access-key-id AKID --aws-region eu-west-1 --base-url https://llm.test",
        |bed| {
            bed.berth("env create e --network none").ok();
            let session = bed.turn(
                "run -e e --model eu.anthropic.claude-test-v1:0",
                &bash("env | grep -c AKID"),
            );
            assert!(session.ok().ends_with('0'), "{session:?}");
            let requests = bed.web().requests("llm.test");
            assert!(
                requests
                    .iter()
                    .any(|recorded| recorded.path.ends_with("/invoke-with-response-stream"))
            );
            requests.iter().for_each(|recorded| {
                assert_signed_as_botocore_would(recorded, "bedrock", MODEL_KEY)
            });
        },
    );
}

#[test]
fn the_conversation_outlives_its_sandbox_and_a_fork_has_it_up_to_its_turn() {
    with_claude("", |bed| {
        let history = || last_request(bed, "api.anthropic.com")["messages"].to_string();
        let session = bed.turn("run", "the walrus");
        bed.send(&session, &bash("echo otter > /kept")).ok();
        let fork = bed.fork(&session.session_id, "--at-turn 1");
        bed.turn(&format!("send {fork}"), "the heron").ok();
        assert!(
            history().contains("heard: the walrus") && !history().contains("otter"),
            "{}",
            history()
        );

        bed.send(&session, "the last words").ok();
        bed.kill_sandboxes();
        bed.await_state(&session.session_id, "suspended");
        assert_eq!(bed.send(&session, &bash("cat /kept")).ok(), "heard: otter");
        assert!(
            history().contains("heard: the last words") && !history().contains("heron"),
            "{}",
            history()
        );
    });
}

#[test]
fn a_background_task_is_not_idle() {
    with_claude("", |bed| {
        bed.berth("env create e --idle-timeout 1s").ok();
        let task = json!({"command": "sleep 5; echo done > /task", "run_in_background": true});
        let session = bed.turn("run -e e", &use_tool("Bash", task));
        bed.await_state(&session.session_id, "suspended");
        assert_eq!(bed.send(&session, &bash("cat /task")).ok(), "heard: done");
    });
}

#[test]
fn after_a_teleport_claude_goes_on_with_the_conversation() {
    with_claude("", |bed| {
        let remote = Remote::connected(bed, "git.test");
        let here = Checkout::clone_of(bed, "my app", &remote);
        let session = Turn::parse(
            here.berth("--output-format json --cloud", &[&bash("echo walrus >> file")]),
        );
        let arrived = here
            .berth(&format!("--output-format json --teleport {}", session.session_id), &[])
            .json();

        let mut claude = bed.program(bed.scratch.join("claude"));
        claude
            .args(["--resume", arrived["conversation"].as_str().unwrap(), "-p", "go on"])
            .current_dir(&here.folder);
        claude.envs([("ANTHROPIC_BASE_URL", "http://llm.test"), ("ANTHROPIC_API_KEY", MODEL_KEY)]);
        assert_eq!(
            run_ok(claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")),
            "heard: go on\n"
        );
        assert!(last_request(bed, "llm.test")["messages"].to_string().contains("echo walrus"));
        assert_eq!(here.sh("cat file"), "first\nwalrus");
    });
}
