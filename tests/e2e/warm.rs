//! The warm pool.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;

use crate::bed::{
    Bed, GIT_TOKEN, MODEL_KEY, Remote, eventually, for_both_users, sealed, with_cold_berth,
};

for_both_users!(a_spare_knows_no_secret_and_serves_one_session);

/// Waits until there are this many sandboxes besides those in `known`, all prepared.
#[track_caller]
fn await_spares(bed: &Bed, known: &[Pid], count: usize) -> Vec<Pid> {
    let is_prepared = |pid: &Pid| {
        fs::exists(format!("/proc/{}/root/run/berth/chromium.json", pid.as_raw_pid()))
            .unwrap_or(false)
    };
    let spares = eventually("the spares", || {
        let others: Vec<_> =
            bed.sandbox_inits().into_iter().filter(|pid| !known.contains(pid)).collect();
        (others.len() == count && others.iter().all(is_prepared)).then_some(others)
    });
    // Nothing outside shows the last step, in which the runner adds a prepared sandbox to its pool.
    std::thread::sleep(Duration::from_secs(1));
    spares
}

fn namespace(pid: Pid) -> String {
    fs::read_link(format!("/proc/{}/ns/pid", pid.as_raw_pid())).unwrap().display().to_string()
}

/// Runs a session, and returns the init of its sandbox and its output.
fn run(bed: &Bed, line: &str, script: &str) -> (Pid, String) {
    let turn = bed.shell(line, &format!("readlink /proc/self/ns/pid; {script}"));
    let (pid_namespace, rest) = turn.output.split_once('\n').unwrap();
    turn.ok();
    (
        bed.sandbox_inits().into_iter().find(|pid| namespace(*pid) == pid_namespace).unwrap(),
        rest.trim_end().into(),
    )
}

fn a_spare_knows_no_secret_and_serves_one_session(bed: &mut Bed) {
    let remote = Remote::connected(bed, "git.test");
    bed.write("vars", "MARK=variable-5f2a");
    bed.environment("--env-file vars", "echo built > /tool");
    bed.berth_with_input("credential add e --name api --host api.test", "secret-81b3").ok();
    let flags = &format!("-e e --repo {}", remote.url);
    let (first, _) = run(bed, flags, "touch /first");
    let spare = await_spares(bed, &[first], 1)[0];

    let scan = format!(
        "import re, sys\nmemory = open('/proc/{0}/mem', 'rb')\nfor a, b in \
         re.findall(r'(?m)^(\\w+)-(\\w+) rw', open('/proc/{0}/maps').read()):\n \
         memory.seek(int(a, 16)); sys.stdout.buffer.write(memory.read(int(b, 16) - int(a, 16)))",
        spare.as_raw_pid()
    );
    let memory = bed.program_as(0, "python3").args(["-c", &scan]).output().unwrap().stdout;
    let memory = String::from_utf8_lossy(&memory);
    assert!(memory.contains("/run/berth"), "its memory was read");
    assert!(
        [GIT_TOKEN, "secret-81b3", "variable-5f2a", "session_"]
            .iter()
            .all(|text| !memory.contains(text))
    );

    remote.commit(&[("file", "second\n")]);
    let script = "cat /tool file; ls /first 2>/dev/null; git config user.email; curl -s https://api.test; \
         touch /second";
    assert_eq!(
        run(bed, flags, script),
        (spare, "built\nsecond\nowner@localhost\nhello from api.test".into())
    );
    assert_eq!(
        bed.web().requests("api.test")[0].header("authorization"),
        Some("Bearer secret-81b3")
    );
    let next = await_spares(bed, &[first, spare], 1)[0];
    assert_eq!(run(bed, flags, "ls /second 2>/dev/null; true"), (next, String::new()));
}

#[test]
fn spares_fit_their_sessions_and_go_with_their_snapshots() {
    sealed(|bed| {
        bed.start(&["--warm", "2"]);
        bed.environment("", "echo $RANDOM > /tool");
        let mut used = vec![run(bed, "-e e", "true").0];
        let spares = await_spares(bed, &used, 2);
        bed.berth("env update e --memory 1GiB").ok();
        used.push(run(bed, "-e e", "true").0);
        assert!(!spares.contains(&used[1]), "they have other limits");

        await_spares(bed, &used, 4);
        bed.kill_sandboxes();
        await_spares(bed, &[], 0);
        let used = [run(bed, "-e e", "true").0];
        await_spares(bed, &used, 4);

        for session in bed.json("session list").as_array().unwrap() {
            bed.berth(&format!("session delete {}", session["session_id"].as_str().unwrap())).ok();
        }
        bed.berth("env rebuild e").ok();
        eventually("nothing to be left", || {
            (bed.sandbox_inits().is_empty() && bed.sandbox_cgroups().is_empty()).then_some(())
        });
    });
}

#[test]
fn a_spare_has_the_agent_program_that_is_installed_now() {
    sealed(|bed| {
        bed.sh("cp claude installed").ok();
        bed.start(&["--claude-bin", "installed"]);
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        bed.turn("run", "hello").ok();
        await_spares(bed, &[], 2);
        assert_eq!(bed.turn("run", "again").ok(), "heard: again");
        await_spares(bed, &[], 3);
        bed.sh("rm installed; cp /usr/bin/false installed").ok();
        bed.turn("run", "hello").fails_with(125, "exited with status 1");
    });
}

#[test]
fn warm_0_starts_no_spare() {
    with_cold_berth(|bed| {
        let used = [run(bed, "", "true").0];
        std::thread::sleep(Duration::from_secs(3));
        assert_eq!(bed.sandbox_inits(), used);
        bed.pool("p", "");
        bed.berth("self-hosted-runner --environment-secret-file p.secret --warm 1")
            .fails_with("--warm needs");
    });
}
