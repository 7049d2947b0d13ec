//! Connectors, against the official SDK's servers in `tests/mcp/servers.cjs`.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::bed::{Bed, MCP, MODEL_KEY, Output, Turn, sealed, use_tool, with_berth, with_pool};

const TOKEN: &str = "fixed-token-5d1e";

/// Runs a command that signs in, with curl as the browser. The servers approve without a page.
fn sign_in(bed: &Bed, line: &str) -> Output {
    let mut command = bed.command(line, &[]).spawn().unwrap();
    let mut stderr = BufReader::new(command.stderr.take().unwrap());
    let mut said = String::new();
    while !said.contains("\nhttp") {
        assert!(stderr.read_line(&mut said).unwrap() > 0, "{said}");
    }
    bed.sh(&format!("curl -sSfL '{}'", said.lines().last().unwrap())).ok();
    command.stderr = Some(stderr.into_inner());
    Output::wait(command)
}

/// A script that sends one request to a connector.
fn request(connector: &str, method: &str, params: Value) -> String {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let login = r#"-H "Authorization: Bearer $CLAUDE_CODE_SESSION_ACCESS_TOKEN""#;
    format!("curl -s {login} -d '{body}' $BERTH_CONNECTORS_URL/{connector}")
}

fn call(connector: &str, tool: &str, id: &str) -> String {
    request(connector, "tools/call", json!({"name": tool, "arguments": {"id": id}}))
}

/// The connector, name and error code of each call in a session's log.
fn logged(bed: &Bed, session: &str) -> Vec<Value> {
    let summary = |it: Value| json!([it["connector"], it["name"], it["error"]["code"]]);
    bed.events(session, "connector_call").into_iter().map(summary).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in: {text}");
}

#[test]
fn a_server_is_tried_and_then_reached_only_as_far_as_its_tools_are_allowed() {
    with_berth(|bed| {
        let _servers = bed.mcp_servers();
        let add = |flags: &str, token: &str| {
            bed.berth_with_input(&format!("connector add Notes --url {flags}"), token)
        };
        add(&format!("{MCP}/key"), "").fails_with("needs a login");
        add(&format!("{MCP}/key"), "wrong").fails_with("[connector_token_refused]");
        add(&format!("{MCP}/key --tool read"), TOKEN).fails_with("It has: delete_note, echo_token");
        add("https://a.test/", "").fails_with("did not answer like an MCP server");
        add("https://internal.test/mcp", TOKEN).fails_with("--allow-private 127.0.0.2/32");
        add("http://internal.test/mcp", TOKEN).fails_with("has no TLS");
        bed.berth("run --agent shell --connector notes true").fails_with("[connector_not_found]");
        let tools = "--tool read_note --tool echo_token";
        add(&format!("{MCP}/key {tools}"), &format!("\u{feff}{TOKEN}\r\n")).ok();
        add(&format!("{MCP}/open"), "").fails_with("[name_taken]");
        bed.berth(&format!("connector add open --url {MCP}/open")).ok();

        let setup = "curl -s -d '{}' http://connectors.berth.internal/notes > /setup-got";
        bed.environment("--network none --connector notes --shared", setup);
        let first = bed.shell("-e e", &request("notes", "tools/list", json!({})));
        assert_has(first.ok(), "read_note");
        assert!(!first.output.contains("delete_note"), "{first:?}");
        let says = |script: &str, part| assert_has(bed.send(&first, script).ok(), part);
        says(&call("notes", "read_note", "1"), "note 1 says hello");
        says(&call("notes", "echo_token", "2"), "Bearer ****************");
        says(&call("notes", "delete_note", "3"), "does not allow the tool");
        says(
            &request("notes", "resources/read", json!({"uri": "notes://all"})),
            "allows only some",
        );
        says(&call("open", "read_note", "4"), "the session has no connector");
        says(&call("notes/seen", "read_note", "5"), "the session has no connector");
        says("cat /setup-got", "the session has no connector");

        // Changes reach a session that is running.
        bed.berth("connector update notes --tool delete_note").ok();
        says(&call("notes", "delete_note", "6"), "deleted 6");
        assert_eq!(
            bed.mcp_seen()["calls"],
            json!(["read_note 1", "echo_token 2", "delete_note 6"])
        );
        let expected = [
            json!(["notes", "read_note", null]),
            json!(["notes", "echo_token", null]),
            json!(["notes", "delete_note", "connector_tool_denied"]),
            json!(["notes", "notes://all", "connector_tool_denied"]),
            json!(["notes", "delete_note", null]),
        ];
        assert_eq!(logged(bed, &first.session_id), expected);
        assert!(!bed.has_stored(TOKEN));

        let member = bed.member("member@a.test");
        let as_member = |line: &str, script: &str| bed.berth_as(&member, line, &[script]);
        let script = call("notes", "delete_note", "7");
        let theirs = as_member("run --agent shell -e e", &script).ok();
        assert_has(&theirs, "you have no connector named notes");
        as_member("connector add own --url", &format!("{MCP}/open")).ok();
        bed.berth("team set --max-network trusted").ok();
        as_member("run --agent shell -e e --connector own", "true")
            .fails_with("[ceiling_exceeded]");

        bed.berth("connector remove notes").ok();
        says(&script, "you have no connector named notes");
    });
}

#[test]
fn a_sign_in_is_refreshed_once_for_all_sessions_until_its_server_ends_it() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        let _servers = bed.mcp_servers();
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        bed.berth("connector add a --oauth --url https://a.test/").fails_with("offers no OAuth");
        let example = "http://localhost:3000/mcp --oauth --tool greet";
        sign_in(bed, &format!("connector add example --url {example}")).ok();
        let greet = use_tool("mcp__example__greet", json!({"name": "Ada"}));
        assert_has(bed.turn("run --connector example", &greet).ok(), "Hello, Ada!");
        let offered = bed.web().requests("api.anthropic.com").pop().unwrap().json().to_string();
        assert!(offered.contains("mcp__example__greet") && !offered.contains("multi-greet"));

        sign_in(bed, &format!("connector add notes --url {MCP}/mcp --oauth --tool read_note")).ok();
        let read = call("notes", "read_note", "1");
        let sessions = [(); 2].map(|()| bed.shell("--connector notes", &read));
        for round in 1..=2 {
            bed.sh(&format!("curl -sSf {MCP}/expire")).ok();
            let script = format!("for _ in 1 2 3 4; do {read} & done | grep -c 'says hello'");
            let start = |it: &Turn| bed.start_turn(&format!("send {}", it.session_id), &script);
            for turn in sessions.each_ref().map(start) {
                assert_eq!(Turn::parse(Output::wait(turn)).ok(), "4");
            }
            assert_eq!(bed.mcp_seen()["refreshes"], round);
        }
        let tokens = bed.mcp_seen()["tokens"].take();
        let latest = &tokens.as_array().unwrap()[4..];
        assert!(latest.iter().all(|token| !bed.has_stored(token.as_str().unwrap())));

        bed.sh(&format!("curl -sSf {MCP}/expire?all=1")).ok();
        assert_has(bed.send(&sessions[0], &read).ok(), "berth connector login notes");
        bed.berth("run --connector notes hello").fails_with("[connector_signed_out]");
        assert_has(&bed.berth("connector list").ok(), "(signed out)");
        assert_has(&sign_in(bed, "connector login notes").ok(), "Allowed tools: read_note.");
        assert_has(bed.send(&sessions[0], &read).ok(), "says hello");
        bed.berth("connector remove notes").ok();
        assert_eq!(bed.mcp_seen()["revocations"], 1);
    });
}

/// The agent calls a connector in a new conversation, and in one that it has loaded again.
fn check_agent(agent: &str, connect: &str, tool: &str, input: Value) {
    with_berth(|bed| {
        let _servers = bed.mcp_servers();
        bed.import_agent(agent);
        bed.berth_with_input(&format!("model connect {connect}"), MODEL_KEY).ok();
        let add = format!("connector add notes --url {MCP}/key --tool read_note");
        bed.berth_with_input(&add, TOKEN).ok();
        bed.berth("env create e --network none --connector notes").ok();
        let prompt = use_tool(tool, input);
        let first = bed.turn(&format!("run -e e --agent {agent}"), &prompt);
        assert_has(first.ok(), "note 1 says hello");
        bed.suspend(&first.session_id);
        assert_has(bed.send(&first, &prompt).ok(), "note 1 says hello");
        assert_eq!(logged(bed, &first.session_id), vec![json!(["notes", "read_note", null]); 2]);
    });
}

#[test]
fn with_codex() {
    let script = r#"text(await tools.mcp__notes__read_note({id: "1"}))"#;
    check_agent("codex", "--provider openai --model gpt-6.2-sol", "exec", json!(script));
}

#[test]
fn with_gemini_cli() {
    let connect = "--provider google --model gemini-2.5-pro";
    check_agent("gemini", connect, "mcp_notes_read_note", json!({"id": "1"}));
}

#[test]
fn with_opencode() {
    let connect = "--provider openai --base-url https://llm.test/v1";
    check_agent("opencode", connect, "notes_read_note", json!({"id": "1"}));
}

#[test]
fn a_routine_on_a_process_runner_calls_its_connector_through_the_relay() {
    with_pool("", |bed| {
        let _servers = bed.mcp_servers();
        let runner = bed.runner("runner", "--claude-bin claude");
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        let add = format!("connector add notes --url {MCP}/key --tool read_note");
        bed.berth_with_input(&add, TOKEN).ok();
        let prompt = use_tool("mcp__notes__read_note", json!({"id": "1"}));
        bed.try_routine("r -e p --connector other --prompt", &[&prompt])
            .fails_with("[connector_not_found]");
        let routine = json!({
            "environment": "p", "agent": "claude", "connectors": ["notes"], "prompt": prompt,
        });
        bed.write("berth.yaml", json!({"routines": {"r": routine}}).to_string());
        bed.berth("routine apply").ok();
        let run = bed.run_routine("r");
        assert_has(&bed.output_of(&run), "note 1 says hello");
        let session = run["session_id"].as_str().unwrap();
        let calls =
            crate::bed::await_value("the call", || logged(bed, session), |it| !it.is_empty());
        assert_eq!(calls, [json!(["notes", "read_note", null])]);
        assert!(bed.files_containing(TOKEN, "home/runner").is_empty());
        bed.berth("connector remove notes").ok();
        assert_has(&bed.berth("routine show r").ok(), "Its runs fail: you have no connector");
        runner.stop();
    });
}

#[test]
fn the_console_adds_connectors_and_offers_them_in_its_forms() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        let _servers = bed.mcp_servers();
        crate::console::run(bed, "connectors.js");
    });
}
