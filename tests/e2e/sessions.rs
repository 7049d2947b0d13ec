//! Turns, follow-ups and the session commands.

use serde_json::json;

use crate::bed::{Ran, Turn, eventually, sealed, with_berth, with_cold_berth};

#[test]
fn a_turn_gives_its_output_and_status_and_follow_ups_share_its_files() {
    with_berth(|bed| {
        let first = bed.shell("", "echo out; echo err >&2; echo é > kept; exit 42");
        assert_eq!((first.exit_code, first.output.as_str(), first.state.as_str()), (Some(42), "out\nerr\n", "idle"));
        assert_eq!(
            ["image", "checkout", "setup", "agent"].map(|step| first.step(step)),
            ["done", "skipped", "skipped", "done"]
        );
        let id = &first.session_id;
        let url = bed.json(&format!("session show {id}"))["url"].as_str().unwrap().to_owned();
        for name in [id, &id.replace("session_", "cse_"), &url] {
            assert_eq!(bed.turn(&format!("send {name}"), "cat kept").ok(), "é");
        }
        bed.turn(&format!("send {id} --detach"), "sleep 1; echo earlier | tee order");
        assert_eq!(bed.send(&first, "echo after $(cat order)").ok(), "after earlier");
        assert_eq!(bed.send(&first, "seq 2000000").ok().lines().count(), 2_000_000);

        let long = format!("# {}\necho long", "x".repeat(1_000_000));
        assert_eq!(bed.berth_with_input(&format!("send {id} -"), &long).ok(), "long\n");
        bed.berth_with_input(&format!("send {id} -"), &"x".repeat((1 << 20) + 1)).fails_with("limit of 1 MiB");

        let piped = Ran::of(bed.command("run --agent shell", &["printf 'no line end'"]).spawn().unwrap());
        assert!(piped.stderr.contains("\nimage    cached  ") && !piped.stderr.contains('\x1b'), "{piped:?}");
        assert_eq!(piped.ok(), "no line end");
        assert!(bed.berth(&format!("session events {id}")).ok().contains("\nout\nerr\n"));
        assert_eq!(bed.berth("run --no-such-flag x").status, 125);
    });
}

#[test]
fn a_turn_can_be_interrupted_and_joined() {
    with_cold_berth(|bed| {
        let session = bed.shell("", "true");
        let id = &session.session_id;
        for (script, status, by_signal) in
            [("sleep 1001", 130, false), ("trap '' INT; sleep 1001", 137, false), ("sleep 1001", 130, true)]
        {
            let sleeping = bed.begin(&format!("send {id}"), script);
            bed.await_process("sleep 1001");
            if by_signal {
                rustix::process::kill_process(
                    rustix::process::Pid::from_child(&sleeping),
                    rustix::process::Signal::INT,
                )
                .unwrap();
            } else {
                bed.berth(&format!("session interrupt {id}")).ok();
            }
            assert_eq!(Turn::of(Ran::of(sleeping)).exit_code, Some(status));
        }
        assert_eq!(bed.berth_with_input(&format!("session attach {id}"), "echo one\n\necho two\n").ok(), "one\ntwo\n");
    });
}

#[test]
fn a_full_runner_queues_and_says_so() {
    sealed(|bed| {
        bed.start(&["--capacity", "1", "--warm", "0"]);
        let holder = bed.turn("run --agent shell --detach", "sleep 1001").session_id;
        bed.await_process("sleep 1001");
        let [cancelled, deleted] = [(); 2].map(|()| bed.turn("run --agent shell --detach", "true").session_id);
        assert!(bed.await_state(&cancelled, "queued")["waiting"].as_str().unwrap().contains("are in use"));
        bed.berth(&format!("session interrupt {cancelled}")).ok();
        bed.berth(&format!("session delete {deleted}")).ok();

        let waiting = bed.begin("run --agent shell", "echo my turn");
        eventually("the queue", || (bed.json("session list")[0]["state"] == "queued").then_some(()));
        let following = bed.command(&format!("session events {holder} --follow"), &[]).spawn().unwrap();
        bed.berth(&format!("session archive {holder}")).ok();
        let waited = Ran::of(waiting);
        assert!(waited.stderr.contains("Queued: all 1 sandboxes are in use"), "{waited:?}");
        let last = Turn::of(waited);
        assert_eq!(last.ok(), "my turn");
        assert!(Ran::of(following).ok().ends_with("archived\n"));

        bed.berth(&format!("send {holder} true")).fails_with("archived");
        bed.berth(&format!("session show {deleted}")).fails_with("no such session");
        let states = |line| {
            bed.json(line)
                .as_array()
                .unwrap()
                .iter()
                .map(|session| session["state"].clone())
                .collect::<serde_json::Value>()
        };
        assert_eq!(states("session list"), json!(["idle", "failed"]));
        assert_eq!(states("session list --all"), json!(["idle", "failed", "archived"]));

        let running = bed.begin(&format!("send {}", last.session_id), "sleep 1000");
        bed.await_state(&last.session_id, "running");
        bed.berth(&format!("session delete {}", last.session_id)).ok();
        Turn::of(Ran::of(running)).fails_with(125, "deleted");
        eventually("the sandbox to end", || bed.sandbox_cgroups().is_empty().then_some(()));
    });
}
