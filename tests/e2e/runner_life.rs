//! Which sessions a runner takes, when it lets them go, and how it ends.

use rustix::process::Signal;

use crate::bed::{Bed, Output, Turn, await_value, eventually, sealed, with_pool};

const PREFIX: &str = "claude_code_self_hosted_runner_";

/// It runs until the file `go` exists.
fn gated(bed: &Bed) -> String {
    format!(
        "echo work > file; until rm {}/go 2>/dev/null; do sleep 0.05; done; echo finished",
        bed.scratch.display()
    )
}

fn reason(bed: &Bed, session: &str) -> String {
    bed.await_state(session, "suspended");
    bed.events(session, "suspended").pop().unwrap()["reason"].as_str().unwrap().to_owned()
}

#[test]
fn a_runner_locks_to_its_first_owner_and_exits_when_their_sessions_have_left() {
    with_pool("", |bed| {
        let mut runner = bed.runner("runner", "--capacity 3 --health-port 9100");
        let own = [(); 2].map(|()| bed.shell("-e p", "true").session_id);
        let owner = bed.variables[1].1.clone();
        bed.variables[1].1 = bed.json("user add member@a.test")["token"].as_str().unwrap().into();
        let other = bed.start_turn("run -e p", "echo mine");
        eventually("the queue", || {
            bed.json("session list")[0]["waiting"].as_str()?.find("no runner")
        });
        assert_eq!(bed.metrics(9100, PREFIX)["locked_account"], 1.0);
        assert!(
            !bed.sh("curl -s localhost:9100/metrics localhost:9100/healthz")
                .ok()
                .contains("owner@")
        );

        bed.variables[1].1 = owner;
        bed.berth(&format!("session archive {} {}", own[0], own[1])).ok();
        assert_eq!((runner.wait(), runner.log().matches("Picked up session").count()), (0, 2));
        let mut unused =
            bed.runner("unused", "--lock-to-account owner@localhost --exit-if-unused-min 0.02");
        assert_eq!((unused.wait(), unused.log().contains("Picked up")), (0, false));
        let _fresh = bed.runner("fresh", "");
        assert_eq!(Turn::parse(Output::wait(other)).ok(), "mine");
    });
}

#[test]
fn a_drain_waits_for_a_turn_only_as_long_as_it_is_told_to() {
    with_pool("", |bed| {
        let mut waiting_runner = bed.runner("patient", "--drain-wait-sec 600");
        let turn = bed.start_turn("run -e p", &gated(bed));
        bed.await_process("sleep 0.05");
        let id = bed.json("session list")[0]["session_id"].as_str().unwrap().to_owned();
        let next = bed.start_turn(&format!("send {id}"), "echo partial >> file; sleep 1001");
        waiting_runner.signal(Signal::TERM);
        eventually("no capacity", || {
            (bed.json("pool show p")["runners"][0]["capacity"] == 0).then_some(())
        });
        bed.write("go", "");
        let session = Turn::parse(Output::wait(turn));
        assert_eq!((session.ok(), waiting_runner.wait()), ("finished", 0));

        let mut default_runner = bed.runner("hasty", "");
        bed.await_process("sleep 1001");
        default_runner.signal(Signal::INT);
        assert_eq!(default_runner.wait(), 0);
        Turn::parse(Output::wait(next)).fails_with(125, "its runner was stopped");
        let _last = bed.runner("last", "");
        assert_eq!(bed.send(&session, "cat file").ok(), "work\npartial");
    });
}

#[test]
fn a_deferred_shutdown_serves_on_and_further_signals_cut_it_short() {
    with_pool("", |bed| {
        let mut runner = bed.runner("runner", "--capacity 2 --defer-shutdown-max-min 0.05");
        let session = bed.shell("-e p", "true");
        let turn = bed.start_turn(&format!("send {}", session.session_id), &gated(bed));
        bed.await_process("sleep 0.05");
        runner.signal(Signal::TERM);
        runner.await_log("Taking no more sessions");
        let new = bed.turn("run -e p --detach", "true");
        runner.await_log("Releasing each session");
        bed.write("go", "");
        assert_eq!((Turn::parse(Output::wait(turn)).ok(), runner.wait()), ("finished", 0));
        assert_eq!(reason(bed, &session.session_id), "its runner is retiring");
        bed.await_state(&new.session_id, "queued");

        bed.script(
            "hooks/post-session",
            "exec >/dev/null 2>&1; until [[ -e $BED/go ]]; do sleep 0.07; done; echo done > \
             $BED/hook",
        );
        let mut runner = bed.runner("runner", "--defer-shutdown-max-min 60 --hooks-dir hooks");
        bed.await_state(&new.session_id, "idle");
        runner.signal(Signal::TERM);
        runner.await_log("Taking no more sessions");
        assert_eq!(bed.send(&new, "echo served").ok(), "served");
        runner.signal(Signal::TERM);
        bed.await_process("sleep 0.07");
        runner.signal(Signal::TERM);
        assert_eq!(runner.wait(), 1);
        runner.await_log("1 post-session hook(s) are still running");
        bed.write("go", "");
        assert_eq!(bed.await_file("hook"), "done", "a forced exit leaves the hook alone");
    });
}

#[test]
fn a_runner_retires_at_its_time_after_the_turn() {
    with_pool("", |bed| {
        let turn = bed.start_turn("run -e p", &gated(bed));
        eventually("the queue", || bed.json("session list").get(0).cloned());
        // The clock cannot be held, so this leaves many times what the turn needs to start.
        let retire_at = jiff::Timestamp::now().as_second() + 15;
        let mut runner = bed.runner("runner", &format!("--retire-at {retire_at}"));
        bed.await_process("sleep 0.05");
        runner.await_log("Releasing each session");
        bed.write("go", "");
        let session = Turn::parse(Output::wait(turn));
        assert_eq!((session.ok(), runner.wait()), ("finished", 0));
        assert_eq!(reason(bed, &session.session_id), "its runner is retiring");
    });
}

#[test]
fn each_way_of_leaving_has_its_counter_and_its_reason_for_the_hook() {
    with_pool("", |bed| {
        bed.script(
            "hooks/post-session",
            "echo $CLAUDE_RUNNER_EXIT_REASON > $BED/$CLAUDE_RUNNER_SESSION_ID",
        );
        bed.script("hooks/command", r#"[[ ! -e $BED/hang ]] || sleep 1000; [[ ! -e $BED/refuse ]] || exit 3; exec "$CLAUDE_RUNNER_CLAUDE_BIN" "$@""#);
        bed.variables.push(("SELF_HOSTED_RUNNER_MAX_LIFETIME_GRACE_MS", "1000".into()));
        // Each time limit gets a runner of its own, so that none can fire in place of another.
        let start_runner = |limit: &str| {
            let flags = "--hooks-dir hooks --health-port 9100 --drain-grace-sec 600 \
                         --session-stop-grace-sec 1";
            bed.runner("runner", &format!("{flags} --client-label a\"b {limit}"))
        };
        let final_metrics = || {
            await_value(
                "the last to leave",
                || bed.metrics(9100, PREFIX),
                |all| all["active_sessions"] == 0.0,
            )
        };
        let counts = || {
            let metrics = final_metrics();
            ["started", "completed", "failed", "interrupted"].map(|how| {
                let name = format!("sessions_{how}_total{{client_platform=claude_code_cli}}");
                metrics.get(&name).copied().unwrap_or_default()
            })
        };
        let start = |script| bed.turn("run -e p --detach", script).session_id;

        let runner = start_runner("--release-idle-session-min 0.01");
        let idle = start("true");
        assert_eq!(
            (reason(bed, &idle), bed.await_file(&idle)),
            ("it was idle".into(), "interrupted".into())
        );
        assert_eq!(counts(), [1.0, 1.0, 0.0, 0.0]);
        runner.stop();

        let runner = start_runner("--kill-session-after-min 0.1");
        let endless = start("sleep 1001");
        assert!(
            reason(bed, &endless).contains("--kill-session-after-min")
                && bed.await_file(&endless) == "interrupted"
        );
        assert_eq!(counts(), [1.0, 0.0, 0.0, 1.0]);
        runner.stop();

        let runner = start_runner("--startup-timeout-min 0.1");
        bed.write("hang", "");
        let turn = bed.shell("-e p", "true");
        turn.fails_with(125, "--startup-timeout-min");
        assert_eq!(bed.await_file(&turn.session_id), "interrupted");
        assert_eq!(counts(), [1.0, 1.0, 0.0, 0.0]);
        runner.stop();
        bed.sh("rm hang").ok();

        let _runner = start_runner("");
        let archived = start("true");
        let gauge = format!(
            "session_idle_seconds{{client_platform=claude_code_cli,session_id={archived}}}"
        );
        eventually("the idle gauge", || {
            (*bed.metrics(9100, PREFIX).get(&gauge)? > 0.0).then_some(())
        });
        bed.turn(&format!("send {archived} --detach"), "sleep 1002");
        bed.await_process("sleep 1002");
        assert_eq!(bed.health(9100)["active_sessions"], 1);
        bed.berth(&format!("session archive {archived}")).ok();
        assert_eq!(bed.await_file(&archived), "completed");

        let crashed = start("kill -9 $PPID");
        assert_eq!(bed.await_file(&crashed), "failed");
        bed.write("refuse", "");
        let turn = bed.shell("-e p", "true");
        turn.fails_with(125, "exited with status 3");
        assert_eq!(bed.await_file(&turn.session_id), "failed");
        assert_eq!(counts(), [3.0, 1.0, 2.0, 0.0]);

        let metrics = final_metrics();
        let others = [
            "capacity",
            "initializing_sessions",
            "session_init_errors_total",
            "session_init_duration_seconds_count",
        ];
        assert_eq!(others.map(|name| metrics[name]), [1.0, 0.0, 1.0, 2.0]);
        assert_eq!(metrics.keys().filter(|name| name.starts_with("poll_errors_total")).count(), 5);
        let id = bed.health(9100)["runner_id"].as_str().unwrap().to_owned();
        assert!(
            id.starts_with("ccrunner_")
                && metrics.keys().any(|name| name.starts_with("info{") && name.contains(&id))
        );
    });
}

#[test]
fn a_runner_outlives_its_server_and_counts_the_polls_that_failed() {
    with_pool("--lease-period 6s", |bed| {
        let mut runner = bed.runner("runner", "--health-port 9100 --capacity 2");
        let session = bed.shell("-e p", "echo kept > file");
        bed.kill_server();
        await_value(
            "the outage to outlast a lease",
            || bed.metrics(9100, PREFIX),
            |metrics| {
                metrics["poll_errors_total{error_kind=transport}"] > 1.0
                    && metrics["last_poll_age_seconds"] >= 7.0
            },
        );
        assert!(
            bed.health(9100)["last_poll_age_ms"].as_u64().unwrap() >= 7000 && runner.is_running()
        );
        bed.serve("--lease-period 6s");
        assert_eq!(bed.send(&session, "cat file").ok(), "kept");
        assert_eq!(
            (bed.shell("-e p", "echo new").ok(), bed.events(&session.session_id, "claimed").len()),
            ("new", 1)
        );
    });
}

#[test]
fn with_containers_the_same_runner_has_snapshots_the_allowlist_and_credentials() {
    sealed(|bed| {
        bed.serve("");
        bed.import_image();
        bed.pool("p", "--isolation container");
        assert_eq!(bed.json("env show p")["network"], "trusted");
        bed.environment("--pool p --network custom --allow a.test", "echo built > /tool");
        bed.berth_with_input("credential add e --name k --host api.test", "the-api-key").ok();
        bed.script(
            "hooks/post-session",
            r#"echo "[$CLAUDE_RUNNER_WORKSPACE_PATHS] $CLAUDE_RUNNER_EXIT_REASON" > $BED/hook"#,
        );
        let line = "self-hosted-runner --isolation container --data-dir d \
                    --environment-secret-file p.secret --hooks-dir hooks";
        let flags = "--capacity 2 --configure-git --allow-private 127.0.0.1";
        let _runner = bed.daemon("runner", &bed.command(&format!("{line} {flags}"), &[]));

        let first = bed.shell(
            "-e e",
            "curl -s https://a.test https://api.test; curl -s https://b.test | grep -o 'not \
             allowed'",
        );
        assert_eq!(first.ok(), "hello from a.test\nhello from api.test\nnot allowed");
        assert_eq!(
            bed.web().requests("api.test")[0].header("authorization"),
            Some("Bearer the-api-key")
        );
        let second = bed.shell(
            "-e e",
            "git init -q; git commit -q --allow-empty -m x; git cat-file commit HEAD | grep -c \
             'SSH SIG'",
        );
        assert_eq!((second.ok(), second.step("setup")), ("2", "cached"));

        let token = bed.send(&second, "cat $CLAUDE_SESSION_INGRESS_TOKEN_FILE").output;
        let relayed = bed.sh(&format!(
            "curl -s -d {{}} -H 'Authorization: Bearer {token}' \
             $BERTH_URL/v1/session/model/v1/messages"
        ));
        assert_eq!(relayed.json()["error"]["type"], "permission_error");
        bed.suspend(&second.session_id);
        assert_eq!(bed.await_file("hook"), "[] interrupted");
    });
}
