//! Suspending, resuming and forking, on one machine and across runners.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::bed::{
    Bed, GATE, Link, Output, Remote, Runner, Turn, eventually, sealed, with_berth, with_cold_berth,
};

fn reasons(bed: &Bed, session: &str) -> Vec<String> {
    bed.events(session, "suspended")
        .iter()
        .map(|event| event["reason"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_commit_and_an_edit_outlive_the_sandbox() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "git.test");
        let work = "echo second >> file; git commit -qam second; git push -q; echo edit >> file; \
                    git rev-parse HEAD";
        let session = bed.shell(&format!("--repo {}", remote.url), work);
        bed.kill_sandboxes();
        let branch = bed.await_state(&session.session_id, "suspended")["branch"]
            .as_str()
            .unwrap()
            .to_owned();
        remote.commit(&[("file", "the default branch moves on\n")]);
        assert_eq!(
            bed.send(&session, "git rev-parse HEAD; cat file").ok(),
            format!("{}\nfirst\nsecond\nedit", remote.git(&format!("rev-parse {branch}")))
        );
    });
}

#[test]
fn work_is_not_idle_and_the_idle_clock_starts_after_it() {
    with_cold_berth(|bed| {
        bed.write("start.sh", "echo started >> /starts");
        bed.environment("--idle-timeout 2s --start-script start.sh", "echo set up >> /starts");
        let work = format!("sleep 3; ({GATE}; echo background >> /starts) &>/dev/null &");
        let session = bed.shell("-e e", &work);
        session.ok();
        let id = &session.session_id;
        // Like the turn, the job outlasts the idle timeout.
        sleep(Duration::from_secs(3));
        let job_ended = jiff::Timestamp::now();
        bed.open_gate();
        bed.await_state(id, "suspended");
        let time = bed.events(id, "suspended")[0]["time"].as_str().unwrap().to_owned();
        assert!(time.parse::<jiff::Timestamp>().unwrap() >= job_ended + Duration::from_secs(2));
        assert_eq!((reasons(bed, id), bed.sandbox_cgroups()), (vec!["it was idle".into()], vec![]));
        assert_eq!(bed.send(&session, "cat /starts").ok(), "set up\nstarted\nbackground\nstarted");

        bed.berth("env update e --idle-timeout 0").fails_with("idle");
    });
}

#[test]
fn a_start_script_that_the_session_broke_does_not_lock_it_out() {
    with_berth(|bed| {
        bed.write("start.sh", "test ! -e /broken");
        bed.environment("--start-script start.sh", "true");
        let session = bed.shell("-e e", "touch /broken");
        bed.suspend(&session.session_id);
        let mended =
            Output::wait(bed.start_turn(&format!("send {}", session.session_id), "rm /broken"));
        assert!(mended.status == 0 && mended.stderr.contains("the start script"), "{mended:?}");
    });
}

#[test]
fn the_session_that_has_been_idle_longest_gives_up_its_sandbox() {
    sealed(|bed| {
        bed.start(&["--capacity", "2"]);
        let [first, second] =
            ["first", "second"].map(|name| bed.shell("", &format!("echo {name} > /name")));
        bed.send(&first, "true").ok();
        let third = bed.shell("", "sleep 1001 &>/dev/null &");
        let states = || [&first, &second, &third].map(|one| reasons(bed, &one.session_id).len());
        assert_eq!(states(), [0, 1, 0]);
        assert_eq!(reasons(bed, &second.session_id), ["another session needed its sandbox"]);
        assert_eq!(bed.send(&second, "cat /name").ok(), "second");
        assert_eq!(bed.send(&first, "cat /name").ok(), "first");
        assert_eq!(states(), [1, 2, 0], "a session with a job running keeps its sandbox");
    });
}

#[test]
fn forks_share_a_past_and_nothing_after_it() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "git.test");
        let parent = bed.shell(
            &format!("--repo {}", remote.url),
            "echo one >> file; git commit -qam one; git push -q",
        );
        bed.send(&parent, "echo two >> file").ok();
        let id = &parent.session_id;
        let (early, late) = (bed.fork(id, "--at-turn 1"), bed.fork(id, ""));
        bed.berth(&format!("session fork {id} --at-turn 3")).fails_with("no finished turn 3");
        bed.send(&parent, "echo parent >> file").ok();

        for (fork, lines) in [(&early, "first\none\nfork"), (&late, "first\none\ntwo\nfork")] {
            let branch = bed.await_state(fork, "suspended")["branch"].as_str().unwrap().to_owned();
            let work =
                "echo fork >> file; git commit -qam fork; git push -q; git branch --show-current";
            assert_eq!(bed.turn(&format!("send {fork}"), work).ok(), branch);
            assert_eq!(remote.git(&format!("show {branch}:file")), lines);
            assert!(remote.git(&format!("log -1 --format=%b {branch}")).ends_with(fork));
        }
        let branch = bed.await_state(id, "idle")["branch"].as_str().unwrap().to_owned();
        assert_eq!(bed.send(&parent, "cat file").ok(), "first\none\ntwo\nparent");
        assert_ne!(
            bed.turn(&format!("send {late}"), &format!("git push origin HEAD:{branch}")).exit_code,
            Some(0)
        );
        assert_eq!(remote.git(&format!("show {branch}:file")), "first\none");
    });
}

#[test]
fn a_session_moves_to_another_runner_when_its_own_stops_or_dies() {
    sealed(|bed| {
        bed.serve("--lease-period 12s");
        bed.import_image();
        let waiting = bed.start_turn("run --agent shell", "echo one >> /log");
        eventually("the queue", || {
            bed.json("session list")[0]["waiting"].as_str()?.find("no runner of its pool")
        });
        let mut first = Runner::new(bed, "first");
        let session = Turn::parse(Output::wait(waiting));
        let (id, mut second) = (&session.session_id, Runner::new(bed, "second"));
        assert!(first.stop(Signal::TERM));
        assert_eq!(bed.send(&session, "echo two >> /log; cat /log").ok(), "one\ntwo");

        let cut_short = bed.start_turn(&format!("send {id}"), "echo lost >> /log; sleep 1001");
        bed.await_process("sleep 1001");
        first.start(bed);
        second.stop(Signal::KILL);
        assert_eq!(bed.send(&session, "echo three >> /log; cat /log").ok(), "one\ntwo\nthree");
        Turn::parse(Output::wait(cut_short)).fails_with(125, "the runner stopped answering");
        assert_eq!(bed.events(id, "turn_lost").len(), 1);
        let runners: Vec<_> =
            bed.events(id, "claimed").into_iter().map(|event| event["runner"].clone()).collect();
        assert_eq!(runners, ["first", "second", "first"]);
    });
}

#[test]
fn a_turn_rides_out_a_restart_of_the_server_and_a_broken_link() {
    sealed(|bed| {
        bed.serve("");
        bed.import_image();
        let runner = Runner::new(bed, "runner");
        let counting =
            bed.start_turn("run --agent shell", "for n in $(seq 40); do echo $n; sleep 0.1; done");
        bed.await_process("sleep 0.1");
        bed.kill_server();
        sleep(Duration::from_secs(1));
        bed.serve("");
        runner.set_link(Link::Cut);
        sleep(Duration::from_secs(1));
        runner.set_link(Link::Open);
        assert!(
            Turn::parse(Output::wait(counting)).ok().lines().eq((1..=40).map(|n| n.to_string()))
        );
    });
}

#[test]
fn a_runner_that_stops_while_the_server_restarts_keeps_a_cut_turns_files() {
    sealed(|bed| {
        bed.serve("");
        bed.import_image();
        let mut runner = bed.sandbox_runner();
        let session = bed.shell("", "echo one >> /log");
        let cut_short =
            bed.start_turn(&format!("send {}", session.session_id), "echo two >> /log; sleep 1001");
        bed.await_process("sleep 1001");
        bed.kill_server();
        runner.signal(Signal::TERM);
        runner.await_log("Draining");
        sleep(Duration::from_secs(2));
        bed.serve("");
        assert_eq!(runner.wait(), 0);
        Turn::parse(Output::wait(cut_short)).fails_with(125, "its runner was stopped");
        let _runner = bed.sandbox_runner();
        assert_eq!(bed.send(&session, "cat /log").ok(), "one\ntwo");
    });
}
