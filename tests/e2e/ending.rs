//! Interrupting, archiving and giving way to another user. None of them costs a session its files
//! or its next turn.

use crate::bed::{Output, Remote, Turn, sealed, with_berth};

#[test]
fn archiving_stores_what_a_turn_and_a_job_have_written() {
    with_berth(|bed| {
        let job = "(trap 'echo goodbye >> /log; exit' TERM; sleep 1001 & wait) &>/dev/null &";
        let session = bed.shell("", job);
        let id = &session.session_id;
        assert_eq!(session.state, "running", "its job keeps it busy");
        bed.await_process("sleep 1001");
        let cut_short = bed.start_turn(&format!("send {id}"), "echo turn >> /log; sleep 1002");
        bed.await_process("sleep 1002");
        assert_eq!(bed.json(&format!("session archive {id}"))["state"], "archived");
        Turn::parse(Output::wait(cut_short)).fails_with(125, "archived");
        bed.berth(&format!("session unarchive {id}")).ok();
        assert_eq!(bed.send(&session, "cat /log").ok(), "turn\ngoodbye");
    });
}

#[test]
fn an_interrupt_ends_one_turn() {
    with_berth(|bed| {
        bed.write("start.sh", "if [ -e /slow ]; then sleep 1001; fi");
        bed.environment("--start-script start.sh", "true");
        let session = bed.shell("-e e", "true");
        let id = &session.session_id;
        let second = bed.start_turn(&format!("send {id}"), "sleep 1002");
        bed.await_process("sleep 1002");
        bed.turn(&format!("send --detach {id}"), "sleep 1003");
        bed.berth(&format!("session interrupt {id} --turn 2")).ok();
        assert_eq!(Turn::parse(Output::wait(second)).exit_code, Some(130));
        bed.await_process("sleep 1003");
        assert!(
            bed.berth(&format!("session interrupt {id} --turn 2")).ok().contains("has finished")
        );
        assert_eq!(bed.events(id, "interrupt").len(), 1);
        bed.berth(&format!("session interrupt {id}")).ok();

        bed.send(&session, "touch /slow").ok();
        bed.suspend(id);
        for message in ["echo fifth >> /log", "echo sixth >> /log"] {
            bed.turn(&format!("send --detach {id}"), message);
        }
        bed.await_process("sleep 1001");
        assert_eq!(bed.json(&format!("session interrupt {id}"))["current_turn"], 6);
        assert_eq!(bed.json(&format!("session interrupt {id}"))["state"], "suspended");
    });
}

#[test]
fn one_users_background_jobs_cannot_keep_another_user_out() {
    sealed(|bed| {
        bed.start(&["--capacity", "2"]);
        let token = bed.json("user add member@a.test")["token"].as_str().unwrap().to_owned();
        let as_member = |line: &str, last: &str| {
            Output::wait(
                bed.command(line, &["--output-format", "json", last])
                    .env("BERTH_TOKEN", &token)
                    .spawn()
                    .unwrap(),
            )
        };
        let job = "(trap 'echo stored > /log; exit' TERM; sleep 1001 & wait) &>/dev/null &";
        let first = Turn::parse(as_member("run --agent shell", job)).session_id;
        bed.berth("user limit member@a.test --max-sessions 1").ok();
        as_member("run --agent shell", job).fails_with("limit of 1 concurrent");
        bed.berth("user limit member@a.test --max-sessions none").ok();
        Turn::parse(as_member("run --agent shell", job)).ok();

        let owners = bed.shell("", "echo hi");
        assert_eq!(owners.ok(), "hi");
        assert!(
            bed.events(&owners.session_id, "waiting")[0]["reason"]
                .as_str()
                .unwrap()
                .contains("all 2 sandboxes")
        );
        let because = as_member("session show", &first).json()["suspended_because"].to_string();
        assert!(
            because.contains("another user was waiting") && because.contains("jobs were ended"),
            "{because}"
        );
        assert_eq!(Turn::parse(as_member(&format!("send {first}"), "cat /log")).ok(), "stored");
    });
}

#[test]
fn a_diff_that_never_ends_does_not_keep_its_sandbox() {
    sealed(|bed| {
        bed.start(&["--capacity", "1"]);
        let remote = Remote::connected(bed, "git.test");
        let stall = "git config filter.slow.clean 'sleep 1001'; echo 'new filter=slow' > \
                     .gitattributes; echo x > new";
        let session = bed.shell(&format!("--repo {}", remote.url), stall);
        let diff = bed.command("session diff", &[&session.session_id]).spawn().unwrap();
        bed.await_process("sleep 1001");
        assert_eq!(bed.shell("", "echo hi").ok(), "hi");
        Output::wait(diff).fails_with("interrupted");
    });
}
