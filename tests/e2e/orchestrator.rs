//! Runners on demand: work orders, the `spawn-runner` hook, and what happens when either fails.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::json;

use crate::bed::{Bed, Daemon, Output, Turn, eventually, with_pool};
use crate::hooks::variables;

const PREFIX: &str = "claude_code_self_hosted_orchestrator_";

/// Starts a runner that outlives the hook and the orchestrator.
const START_RUNNER: &str = r#"echo $CLAUDE_RUNNER_ORDER_ID >> $BED/orders
export SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET=$(<$CLAUDE_RUNNER_WORK_ORDER_FILE)
setsid $BED/berth self-hosted-runner \
    --base-dir $BED/runners/$CLAUDE_RUNNER_ORDER_ID --health-port 0 $RUNNER_FLAGS &>> $BED/runners.log &"#;

/// Timeouts that never fire, so that a test can count orders.
const LONG_TIMEOUTS: &str = "--expected-spawn-seconds 900 --hook-timeout 600";

fn orchestrator(bed: &Bed, name: &str, flags: &str) -> Daemon {
    let line =
        "self-hosted-runner orchestrator --environment-secret-file p.secret --hooks-dir hooks";
    let mut command = bed.command(&format!("{line} {flags}"), &[]);
    bed.daemon(name, command.env("SELF_HOSTED_RUNNER_HEALTH_PORT", "0"))
}

fn await_spawn_state(bed: &Bed, state: &str) -> serde_json::Value {
    eventually(state, || {
        Some(bed.json("pool show p")["queue"][0].clone()).filter(|queued| queued["spawn"] == state)
    })
}

#[test]
fn an_order_describes_its_session_to_the_hook_and_registers_one_runner_once() {
    with_pool("--lease-period 24s", |bed| {
        bed.configure_git();
        let remote = crate::bed::Remote::connected(bed, "git.test");
        let record = "cp $CLAUDE_RUNNER_WORK_ORDER_FILE $BED/order$CLAUDE_RUNNER_ATTEMPT; env > \
                      $BED/seen$CLAUDE_RUNNER_ATTEMPT";
        bed.script(
            "hooks/spawn-runner",
            &format!("{record}; echo submitted with $(<$CLAUDE_RUNNER_WORK_ORDER_FILE)"),
        );
        let mut orchestrator = orchestrator(
            bed,
            "orchestrator",
            &format!("{LONG_TIMEOUTS} --debug-dir debug --health-port 9100"),
        );
        let older = bed.turn("run -e p --detach", "true").session_id;
        bed.await_file("seen1");
        bed.sh("rm seen1").ok();
        let turn = bed.start_turn(
            &format!("run -e p --repo {} --ref main --correlation-id build-7", remote.url),
            "cat file",
        );

        let (hook_env, shown) = (variables(bed, "seen1"), bed.json("session list")[0].clone());
        let variable = |name: &str| &hook_env[&format!("CLAUDE_RUNNER_{name}")];
        let sources = json!([{"url": remote.url, "revision": "main"}]).to_string();
        for (name, value) in [
            ("SESSION_ID", shown["session_id"].as_str().unwrap()),
            ("ACCOUNT_ID", shown["owner_id"].as_str().unwrap()),
            ("ACCOUNT_EMAIL", "owner@localhost"),
            ("POOL_ID", bed.json("env show p")["pool"].as_str().unwrap()),
            ("PRIMARY_REPO_URL", &remote.url),
            ("PRIMARY_REPO_REVISION", "main"),
            ("REPO_SOURCES", &sources),
            ("CORRELATION_ID", "build-7"),
            ("CLIENT_PLATFORM", "claude_code_cli"),
        ] {
            assert_eq!(variable(name), value);
        }
        assert!(
            variable("SESSION_UUID").len() == 36
                && jiff::fmt::rfc2822::parse(variable("ORDER_SERVER_TIME")).is_ok()
        );
        assert!(
            variable("ORDER_ID").len() <= 63
                && variable("ORDER_ID")
                    .bytes()
                    .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        );
        orchestrator.await_log("spawn-runner: submitted with [redacted]");
        eventually("the file to go", || {
            (!std::path::Path::new(variable("WORK_ORDER_FILE")).exists()).then_some(())
        });
        bed.sh(&format!("cmp order1 debug/{}.jwt", variable("ORDER_ID"))).ok();

        bed.sh("cp order1 first").ok();
        let start = |folder: &str| {
            bed.command(
                "self-hosted-runner --environment-secret-file first --health-port 0 --capacity 2 \
                 --base-dir",
                &[folder],
            )
        };
        let runner = bed.daemon("runner", &start("one"));
        assert_eq!(Turn::parse(Output::wait(turn)).ok(), "first");
        Output::wait(start("two").spawn().unwrap()).fails_with("has registered a runner already");
        let line = "self-hosted-runner orchestrator --environment-secret-file first --hooks-dir \
                    hooks --health-port 0";
        bed.berth(line).fails_with("poll auth failed");

        // The older session's order is due now.
        bed.sqlite(&format!("UPDATE spawns SET next_at = 0 WHERE session_id = '{older}'"));
        let again = variables(bed, "seen2");
        assert_eq!(
            again["CLAUDE_RUNNER_SESSION_ID"], older,
            "no runner arrived for it, and the other's took only its own"
        );
        assert!(runner.log().contains("Use --capacity 1"));
        let metrics = eventually("the count", || {
            Some(bed.metrics(9100, PREFIX)).filter(|all| all["spawn_hooks_total{result=ok}"] == 3.0)
        });
        let names = [
            "connected",
            "pool_pending_sessions",
            "pool_active_sessions",
            "session_queue_wait_seconds_count",
            "spawn_hook_duration_seconds_count",
        ];
        assert_eq!(names.map(|name| metrics[name]), [1.0, 1.0, 1.0, 3.0, 3.0]);
        assert!(
            metrics["clock_skew_seconds"].abs() < 5.0
                && metrics.contains_key("last_poll_age_seconds")
        );
        assert_eq!(
            bed.metrics(7000, "berth_")
                [&format!("pool_runners{{pool_id={}}}", variable("POOL_ID"))],
            1.0
        );

        bed.kill_server();
        eventually("it to notice", || (bed.health(9100)["connected"] == false).then_some(()));
        bed.serve("--lease-period 24s");
        eventually("it to come back", || (bed.health(9100)["connected"] == true).then_some(()));
        let secret = bed.json("pool show p")["secrets"][0]["secret_id"].clone();
        bed.berth(&format!("pool revoke p {}", secret.as_str().unwrap())).ok();
        assert!(
            orchestrator.wait() == 1
                && orchestrator.log().contains("[orchestrator:fatal] poll auth failed")
        );
        bed.berth(
            "self-hosted-runner --environment-secret-file order2 --health-port 0 --base-dir three",
        )
        .fails_with("revoked");
    });
}

#[test]
fn a_failed_hook_backs_off_or_breaks_the_circuit_until_a_retry() {
    with_pool("", |bed| {
        let failures = "case $CLAUDE_RUNNER_ATTEMPT in
            1) (setsid sleep 1001 &>/dev/null &); sleep 1002 ;; 2) echo no quota >&2; exit 1 ;; 3) \
                        echo bad image >&2; exit 2 ;; esac";
        bed.script("hooks/spawn-runner", &format!("{failures}\n{START_RUNNER}"));
        let _orchestrator = orchestrator(
            bed,
            "orchestrator",
            "--expected-spawn-seconds 900 --hook-timeout 6 --health-port 9100",
        );
        let turn = bed.start_turn("run -e p", "echo ran");

        let broken = await_spawn_state(bed, "circuit_broken");
        assert!(
            broken["attempts"] == 3
                && broken["error"].as_str().unwrap().ends_with("status 2: bad image")
        );
        eventually("the hook's processes to end", || {
            bed.processes().iter().all(|line| !line.starts_with("sleep")).then_some(())
        });
        eventually("the count", || {
            (bed.health(9100)["queue_counts"]["circuit_broken"] == 1).then_some(())
        });
        let metrics = bed.metrics(9100, PREFIX);
        let names = [
            "spawn_hooks_total{result=retryable}",
            "spawn_hooks_total{result=non_retryable}",
            "queue_circuit_broken_sessions",
            "queue_pending_sessions",
        ];
        assert_eq!(names.map(|name| metrics[name]), [2.0, 1.0, 1.0, 0.0]);

        bed.berth("pool retry p").ok();
        let output = Output::wait(turn);
        assert!(
            output.stderr.contains("no quota") && output.stderr.contains("berth pool retry"),
            "{output:?}"
        );
        assert!(output.stderr.contains("timed out"), "{output:?}");
        assert_eq!(Turn::parse(output).ok(), "ran");

        let line = "self-hosted-runner orchestrator --environment-secret-file p.secret";
        for (flags, cause) in [
            ("", "--hooks-dir"),
            ("--hooks-dir home", "no spawn-runner hook"),
            ("--hooks-dir hooks --hook-timeout 115", "--expected-spawn-seconds"),
            ("--hooks-dir hooks --scm-connector-id 1", "SCM connector"),
            ("--hooks-dir hooks --proxy-authorization-file x", "each runner"),
        ] {
            bed.berth(&format!("{line} {flags}")).fails_with(cause);
        }
    });
}

#[test]
fn standby_runners_are_kept_and_dead_ones_are_not_capacity() {
    with_pool("--lease-period 12s", |bed| {
        bed.script(
            "hooks/spawn-runner",
            &format!("env > $BED/seen; {START_RUNNER} echo $! >> $BED/pids"),
        );
        let _orchestrator = orchestrator(
            bed,
            "orchestrator",
            &format!("{LONG_TIMEOUTS} --min-idle 2 --health-port 9100"),
        );
        let await_runners = |count| {
            eventually("the runners", || {
                (bed.json("pool show p")["runners"].as_array()?.len() == count).then_some(())
            })
        };
        await_runners(2);
        let hook_env = variables(bed, "seen");
        assert!(
            hook_env["CLAUDE_RUNNER_ATTEMPT"] == "0"
                && hook_env["CLAUDE_RUNNER_SESSION_ID"].is_empty()
        );
        assert!(!hook_env.contains_key("CLAUDE_RUNNER_CLIENT_PLATFORM"));
        let first = bed.shell("-e p", "echo kept > file");
        await_runners(3);
        assert_eq!(bed.metrics(9100, PREFIX)["warm_hints_dispatched_total"], 3.0);

        eventually("three pids", || (bed.await_file("pids").lines().count() == 3).then_some(()));
        bed.sh("kill -9 $(cat pids)").ok();
        assert_eq!(bed.shell("-e p", "echo replaced").ok(), "replaced");
        assert_eq!(bed.send(&first, "cat file").ok(), "kept");
    });
}

#[test]
fn three_replicas_that_keep_dying_run_a_hundred_sessions_and_spawn_no_order_twice() {
    with_pool("", |bed| {
        bed.script("hooks/spawn-runner", START_RUNNER);
        bed.variables.push(("RUNNER_FLAGS", "--release-idle-session-min 0.001".into()));
        // An order that a killed replica took is made again after this time.
        let flags = "--expected-spawn-seconds 10 --hook-timeout 4";
        let mut replicas = ["a", "b", "c"].map(|name| (name, orchestrator(bed, name, flags)));
        let mut random = fastrand::Rng::with_seed(1);
        for batch in 0..10 {
            let script = |number| format!("echo {number} >> {}/ran", bed.scratch.display());
            let creating: Vec<_> = (0..10)
                .map(|number| bed.start_turn("run -e p --detach", &script(batch * 10 + number)))
                .collect();
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..300)));
            let (name, replica) = &mut replicas[random.usize(..3)];
            replica.signal(Signal::KILL);
            replica.wait();
            *replica = orchestrator(bed, name, flags);
            creating.into_iter().for_each(|command| drop(Output::wait(command).ok()));
        }
        let is_done = || {
            bed.json("session list")
                .as_array()
                .unwrap()
                .iter()
                .all(|session| session["state"] == "suspended")
        };
        eventually("every session to run", || is_done().then_some(()));
        let (output, orders) = (bed.await_file("ran"), bed.await_file("orders"));
        assert_eq!(
            (output.lines().count(), output.lines().collect::<HashSet<_>>().len()),
            (100, 100)
        );
        assert_eq!(orders.lines().count(), orders.lines().collect::<HashSet<_>>().len());
        eventually("every runner to exit", || (bed.processes().len() == 4).then_some(()));
    });
}
