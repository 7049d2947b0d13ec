//! Usage, as the proxy counts it, and the limits on it.

use serde_json::{Value, json};

use crate::bed::{Bed, MODEL_KEY, Output, Turn, eventually, for_both_databases, processes, sealed};
use crate::claude::bash;

for_both_databases!(
    cost_is_counted_at_the_proxy_and_stops_a_session,
    time_and_concurrency_are_limited
);

fn usage(bed: &Bed, session: &str) -> Value {
    bed.json(&format!("session show {session}"))["usage"].clone()
}

/// The mock's every answer has 1,000 tokens in and 100 out, which with this model cost $0.0045.
const SONNET: &str = "--model claude-sonnet-4-6";

fn cost_is_counted_at_the_proxy_and_stops_a_session(bed: &mut Bed) {
    bed.berth_with_input("model connect", MODEL_KEY).ok();
    let first = bed.turn(&format!("run {SONNET} --max-budget-usd 0.02"), "hello");
    let id = &first.session_id;
    let claimed = bed.events(id, "turn_finished")[0]["total_cost_usd"].as_f64().unwrap();
    assert!(
        usage(bed, id)["cost_usd"] == 0.0045 && (claimed - 0.0045).abs() < 1e-9,
        "Claude Code agrees"
    );

    // Claude Code knows nothing of these requests.
    let request = r#"curl -s --compressed -d '{"model": "claude-sonnet-4-6"}' https://api.anthropic.com/v1/messages"#;
    bed.send(
        &first,
        &bash(&format!("echo kept > file; for n in $(seq 20); do {request}; done; sleep 100")),
    )
    .fails_with(1, "budget of $0.02");
    let shown = bed.await_state(id, "suspended");
    assert_eq!(
        (&shown["usage"]["cost_usd"], &shown["usage"]["output_tokens"]),
        (&json!(0.0225), &json!(500))
    );
    assert!(
        bed.web()
            .requests("api.anthropic.com")
            .iter()
            .all(|request| request.header("accept-encoding").is_none())
    );
    bed.berth(&format!("send {id} more")).fails_with("berth session limit");
    bed.berth(&format!("session limit {id} --max-budget-usd none")).ok();
    assert_eq!(bed.send(&first, &bash("cat file")).ok(), "heard: kept");

    bed.try_routine(&format!("costly {SONNET} --max-daily-usd 0.004 --prompt"), &[&bash("true")])
        .ok();
    bed.berth_with_input("webhook add owner --on needs_input", "https://a.test/").ok();
    let run = bed.run_routine("costly");
    assert!(
        run["fault"] == "limit"
            && run["cost_usd"] == 0.0045
            && run["reason"].as_str().unwrap().contains("daily budget"),
        "{run:#}"
    );
    bed.berth("routine run costly").fails_with("the routine has spent");
    assert!(bed.berth("routine show costly").ok().contains("Its runs are skipped"));
    let notification = eventually("a notification", || bed.web().requests("a.test").pop()).json();
    assert!(
        notification["message"].as_str().unwrap().contains("No more turns start today"),
        "{notification}"
    );

    bed.berth(&format!("session delete {id}")).ok();
    let report = bed.json("usage --since 1h");
    let row = |at: usize| {
        ["user", "environment", "routine", "cost_usd"]
            .map(|field| report["rows"][at][field].clone())
    };
    assert_eq!(
        json!([row(0), row(1)]),
        json!([
            ["owner@localhost", "Default", null, 0.0315],
            ["owner@localhost", "Default", "costly", 0.0045]
        ])
    );
    assert!(
        report["total"]["input_tokens"] == 8000
            && report["total"]["sandbox_seconds"].as_f64() > Some(1.0),
        "{report:#}"
    );
    assert_eq!(bed.json("usage --since 2099-01-01")["rows"], json!([]));
    bed.berth("user limit OWNER@localhost --max-daily-usd 0.03").ok();
    bed.berth("run hello").fails_with("the user has spent");
    bed.shell("", "true").ok();

    let other_owner =
        bed.json("user add boss@a.test --role owner")["token"].as_str().unwrap().to_owned();
    let listing = bed.berth_as(&other_owner, "usage", &[]).ok();
    assert!(
        listing.contains("(private)")
            && !listing.contains("Default")
            && !listing.contains("costly"),
        "{listing}"
    );

    let member = bed.json("user add member@a.test")["token"].as_str().unwrap().to_owned();
    bed.variables.extend([("BERTH_URL", bed.api().0), ("BERTH_TOKEN", member)]);
    assert_eq!(bed.json("usage")["rows"], json!([]));
    bed.berth("user limit member@a.test --max-daily-usd none").fails_with("role owner");
    bed.variables.truncate(bed.variables.len() - 2);
}

fn time_and_concurrency_are_limited(bed: &mut Bed) {
    // The limit is lowered only once the script ignores the interrupt.
    let turn = bed
        .start_turn("run --agent shell --max-time 1h", "echo kept > file; trap '' INT; sleep 601");
    bed.await_process("sleep 601");
    bed.berth("session limit last --max-time 2s").ok();
    let slow = Turn::parse(Output::wait(turn));
    slow.fails_with(137, "limit of 2s");
    bed.await_state(&slow.session_id, "suspended");
    bed.berth(&format!("send {} true", slow.session_id)).fails_with("berth session limit");
    bed.berth(&format!("session limit {} --max-time 1h", slow.session_id)).ok();
    assert_eq!(bed.send(&slow, "cat file").ok(), "kept");

    bed.shell_routine("single --max-sessions 1 --allow-overlap", "sleep 600");
    bed.berth("routine run single").ok();
    bed.berth("routine run single").fails_with("the routine has reached the limit of 1");
    bed.berth("routine update single --at 5s").ok();
    eventually("a skipped run", || {
        bed.runs("single").into_iter().find(|run| run["status"] == "skipped")
    });

    bed.berth("user limit owner@localhost --max-sessions 3").ok();
    let starts: Vec<_> =
        (0..6).map(|_| bed.start_turn("run --agent shell --detach", "sleep 600")).collect();
    assert_eq!(starts.into_iter().map(Output::wait).filter(|output| output.status == 0).count(), 2);
    bed.berth(&format!("send {} true", slow.session_id)).fails_with("3 concurrent sessions");
}

#[test]
fn an_answer_counts_though_its_client_has_hung_up() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        let request =
            "curl -s -H 'x-hold: 1' -d '{}' https://api.anthropic.com/v1/messages; echo $?";
        let turn = bed.start_turn("run", &bash(request));
        eventually("the request", || {
            let mut requests = bed.web().requests("api.anthropic.com").into_iter();
            requests.find(|request| request.header("x-hold").is_some())
        });
        let (curl, _) =
            processes().into_iter().find(|(_, line)| line.starts_with("curl\0")).unwrap();
        rustix::process::kill_process(curl, rustix::process::Signal::KILL).unwrap();
        eventually("curl to end", || processes().iter().all(|(pid, _)| *pid != curl).then_some(()));
        bed.write("release", "");
        let turn = Turn::parse(Output::wait(turn));
        assert!(turn.ok().ends_with("137"), "{turn:?}");
        eventually("three answers", || {
            (usage(bed, &turn.session_id)["input_tokens"] == 3000).then_some(())
        });
    });
}

#[test]
fn the_relay_counts_bedrocks_streams_at_the_operators_price() {
    sealed(|bed| {
        bed.serve("--model-price sonnet=10,100");
        bed.pool("p", "");
        let _runner = bed.runner("runner", "--claude-bin claude");
        bed.berth_with_input(
            "model connect --aws-region eu-west-1 --aws-access-key-id AKID --base-url https://llm.test",
            "aws-secret-key",
        )
        .ok();
        let turn =
            bed.turn("run -e p --agent claude --model eu.anthropic.claude-sonnet-4-6", "hello");
        turn.ok();
        let used = eventually("the charge", || {
            Some(usage(bed, &turn.session_id)).filter(|used| used["cost_usd"] != 0.0)
        });
        assert_eq!(
            used["cost_usd"].as_f64().unwrap() / used["output_tokens"].as_f64().unwrap(),
            0.02 / 100.0
        );
    });
}
