//! Starting, stopping and killing the server.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal};

use crate::bed::{Bed, GATE, Output, Turn, eventually, sealed, with_cold_berth};

fn servers(bed: &Bed) -> usize {
    bed.processes().iter().filter(|line| line.contains("\0up\0")).count()
}

#[test]
fn commands_start_one_server_in_the_background() {
    sealed(|bed| {
        let commands: Vec<_> =
            (0..6).map(|_| bed.command("env list", &[]).spawn().unwrap()).collect();
        assert!(commands.into_iter().all(|command| Output::wait(command).ok().contains("Default")));
        eventually("the other servers to give way", || (servers(bed) == 1).then_some(()));
        assert_eq!(
            fs::metadata(bed.data_dir().join("client.json")).unwrap().permissions().mode() & 0o777,
            0o600
        );
        bed.berth("up").fails_with("already running");
        bed.berth("env create kept").ok();
        let before = bed.api();

        assert_eq!(
            [bed.json("down")["stopped"].clone(), bed.json("down")["stopped"].clone()],
            [true, false]
        );
        let named = bed
            .command("env list", &[])
            .env("BERTH_URL", &before.0)
            .env("BERTH_TOKEN", &before.1)
            .spawn()
            .unwrap();
        Output::wait(named).fails_with("cannot talk to the berth server");
        assert!(bed.berth("env list").ok().contains("kept"));
        assert_eq!(bed.api(), before);
    });
}

#[test]
fn an_idle_server_exits_but_not_during_a_turn_and_its_sessions_resume() {
    sealed(|bed| {
        bed.import_image();
        bed.down();
        bed.up(&["--exit-when-idle", "3s"]);
        let id = bed.turn("run --agent shell --detach", "sleep 5; echo kept > /work").session_id;
        assert!(bed.server.take().unwrap().wait().unwrap().success());
        assert_eq!(bed.turn(&format!("send {id}"), "cat /work").ok(), "kept");
    });
}

#[test]
fn the_api_is_served_over_tls() {
    sealed(|bed| {
        bed.start(&[
            "--listen",
            "127.0.0.1:7443",
            "--public-url",
            "https://a.test:7443",
            "--tls-cert",
            "server.crt",
            "--tls-key",
            "server.key",
        ]);
        let session = bed.shell("", "echo secure");
        assert_eq!(session.ok(), "secure");
        assert!(
            bed.json("session list")[0]["url"]
                .as_str()
                .unwrap()
                .starts_with("https://a.test:7443/")
        );
    });
}

#[test]
fn nothing_outlives_a_kill_and_the_lost_turn_is_reported() {
    with_cold_berth(|bed| {
        let mounts = || fs::read_to_string("/proc/self/mountinfo").unwrap();
        let mounts_before = mounts();
        bed.environment("", GATE);
        for kill_helpers in [false, true] {
            bed.berth("env rebuild e").ok();
            let running =
                bed.turn("run --agent shell --detach", "setsid sleep 1001 & sleep 1002").session_id;
            let starting = bed.turn("run -e e --agent shell --detach", "echo started").session_id;
            bed.await_process("sleep 1002");
            bed.await_gate(1);
            assert!(!bed.sandbox_cgroups().is_empty());
            let mut server = bed.server.take().unwrap();
            if kill_helpers {
                // This process is pid 1 of the bed, so "group 1" is everything else in the bed.
                assert!(rustix::process::getpid().is_init());
                rustix::process::kill_process_group(Pid::INIT, Signal::KILL).unwrap();
            }
            server.kill().unwrap();
            server.wait().unwrap();
            // With no process left, no namespace or mount of theirs is, and nothing can reach the
            // network.
            eventually("the sandboxes to die", || bed.processes().is_empty().then_some(()));

            bed.up(&["--allow-private", "127.0.0.1/32"]);
            bed.await_state(&running, "suspended");
            assert_eq!(bed.events(&running, "turn_lost")[0]["reason"], "berth was stopped");
            bed.open_gate();
            bed.await_state(&starting, "idle");
            assert_eq!(
                bed.events(&starting, "output")[0]["text"],
                "started\n",
                "a session that had not begun starts again"
            );
            bed.berth(&format!("session archive {starting}")).ok();
            let work = || fs::read_dir(bed.data_dir().join("sandboxes/work")).unwrap().count();
            eventually("only the tools to be left", || {
                (bed.sandbox_cgroups().is_empty() && work() == 1).then_some(())
            });
            assert_eq!(mounts(), mounts_before);
        }

        let watching = bed.start_turn("run --agent shell", "echo partial > /work; sleep 1003");
        bed.await_process("sleep 1003");
        bed.down();
        let cut_short = Turn::parse(Output::wait(watching));
        cut_short.fails_with(125, "its runner was stopped");
        assert_eq!((bed.processes(), bed.sandbox_cgroups()), (vec![], vec![]));
        assert_eq!(bed.send(&cut_short, "cat /work").ok(), "partial");
    });
}
