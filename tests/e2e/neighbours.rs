//! What one session does, or what happens to its supervisor, stays with that session.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{Bed, Disk, Output, Turn, eventually, for_both_users, processes, run_ok, sealed};

for_both_users!(a_dead_supervisor_is_replaced_and_named, users_share_no_host_id);

fn a_dead_supervisor_is_replaced_and_named(bed: &mut Bed) {
    let session = bed.shell("", "echo kept > /file");
    for helper in ["__supervisor", "__namespaces"] {
        let running = bed
            .start_turn(&format!("send {}", session.session_id), "echo lost > /file; sleep 1071");
        bed.await_process("sleep 1071");
        let (pid, _) = processes()
            .into_iter()
            .find(|(_, line)| line.ends_with(&format!("\0{helper}\0")))
            .unwrap();
        rustix::process::kill_process(pid, Signal::KILL).unwrap();
        Turn::parse(Output::wait(running))
            .fails_with(125, "supervisor was killed by signal 9 (SIGKILL)");
        assert_eq!(bed.send(&session, "cat /file").ok(), "kept");
    }
    assert!(bed.server.as_mut().unwrap().try_wait().unwrap().is_none());
}

#[test]
fn a_leftover_that_cannot_be_removed_stops_nothing_and_doctor_names_it() {
    sealed(|bed| {
        let work = bed.data_dir().join("sandboxes/work");
        // A mount point cannot be removed.
        fs::create_dir_all(work.join("0/busy")).unwrap();
        rustix::mount::mount(
            "bed",
            work.join("0/busy"),
            "tmpfs",
            rustix::mount::MountFlags::empty(),
            None,
        )
        .unwrap();
        bed.start(&[]);
        assert_eq!(bed.shell("", "echo ran").ok(), "ran");
        let report = eventually("doctor to name it", || {
            Some(bed.berth("doctor").ok().to_owned())
                .filter(|report| report.contains("cannot remove"))
        });
        assert!(report.contains("sandboxes/trash/") && report.contains("busy"), "{report}");
    });
}

/// Every host id that a sandbox with this `uid_map` or `gid_map` has.
fn host_ids(map: &str) -> HashSet<u32> {
    let numbers: Vec<u32> = map.split_whitespace().map(|number| number.parse().unwrap()).collect();
    numbers.chunks(3).flat_map(|line| line[1]..line[1] + line[2]).collect()
}

fn users_share_no_host_id(bed: &mut Bed) {
    let change = "useradd -m dev; echo x >> /etc/issue; chown dev:nogroup /etc/issue; cp \
                  /bin/true /t; setcap cap_kill+p /t";
    let look =
        "stat -c '%U:%G %a' / /etc/issue /etc/shadow /usr/bin/sudo; getcap /t; su dev -c 'id -un'";
    let expected =
        "root:root 755\ndev:nogroup 644\nroot:shadow 640\nroot:root 4755\n/t cap_kill=p\ndev";
    let script = format!("{change}; {look}");
    assert_eq!(bed.shell("", &script).ok(), expected);
    let token = bed.member("ann@a.test");
    let by_member = |line: &str, script: &str| {
        Turn::parse(bed.berth_as(&token, line, &["--output-format", "json", script]))
    };
    let session = by_member("run --agent shell", &script);
    assert_eq!(session.ok(), expected);
    bed.berth_as(&token, "session suspend", &[&session.session_id]).ok();
    assert_eq!(by_member(&format!("send {}", session.session_id), look).ok(), expected);

    let has_run = |pid: &i32| fs::exists(format!("/proc/{pid}/root/t")).unwrap_or(false);
    let sandbox_inits: Vec<_> =
        bed.sandbox_inits().into_iter().map(|pid| pid.as_raw_pid()).filter(has_run).collect();
    assert_eq!(sandbox_inits.len(), 2);
    for file in ["uid_map", "gid_map"] {
        let [one, other] = [0, 1].map(|at| {
            host_ids(&fs::read_to_string(format!("/proc/{}/{file}", sandbox_inits[at])).unwrap())
        });
        assert!(one.is_disjoint(&other) && one.union(&other).all(|id| *id >= 300_000), "{file}");
    }
}

fn free_mebibytes(bed: &Bed) -> u64 {
    let disk = rustix::fs::statvfs(bed.data_dir()).unwrap();
    (disk.f_bavail * disk.f_frsize) >> 20
}

/// All that the session was told about its limits.
fn limit_messages(bed: &Bed, turn: &Turn) -> String {
    let notices = bed.events(&turn.session_id, "notice");
    format!("{:?} {}", turn.error, Value::from(notices))
}

fn a_full_session_stops_alone(is_root: bool) {
    sealed(|bed| {
        Disk::mount(&bed.data_dir(), 1200);
        if !is_root {
            bed.become_ordinary_user(true);
        }
        bed.start(&["--warm", "0"]);
        assert!(
            bed.berth("env show default").ok().contains("MiB of disk (the default on this host)")
        );
        let (other, before) = (bed.shell("", "echo other > /file"), free_mebibytes(bed));

        let session = bed.shell("", "echo kept > /file; head -c 3G /dev/zero > /fill");
        assert!(
            session.exit_code != Some(0)
                && limit_messages(bed, &session).contains("reached its disk limit"),
            "{session:?}"
        );
        assert_eq!(bed.send(&other, "head -c 1M /dev/urandom > /more; cat /file").ok(), "other");
        assert_eq!(bed.shell("", "echo new").ok(), "new");
        assert_eq!(bed.send(&session, "rm /fill; sync; cat /file").ok(), "kept");
        eventually("the space to come back", || (free_mebibytes(bed) + 40 > before).then_some(()));
        assert!(bed.send(&session, "fallocate -l 3G /fill").output.contains("No space left"));

        // It never ends by itself.
        let session = bed.shell(
            "",
            "mkdir /many; cd /many; exec perl -e 'open F, q(>), $n++ or die $! while 1'",
        );
        assert!(
            limit_messages(bed, &session).contains("files, so a write was stopped"),
            "{session:?}"
        );
        assert_eq!(bed.send(&session, "rm -r /many; touch /file; echo done").ok(), "done");
    });
}

#[test]
fn a_full_session_stops_alone_as_root() {
    a_full_session_stops_alone(true);
}

#[test]
fn a_full_session_stops_alone_as_an_ordinary_user() {
    a_full_session_stops_alone(false);
}

#[test]
fn without_a_cgroup_memory_and_processes_are_still_limited_and_the_user_can_clear_up() {
    sealed(|bed| {
        bed.become_ordinary_user(false);
        assert!(bed.berth("doctor").ok().contains("memory is limited by a watcher"));
        // A sandbox gets a quarter of the processes that berth may have.
        run_ok(Command::new("prlimit").args(["--pid", "1", "--nproc=1200"]));
        bed.start(&[]);
        bed.berth("env create e --memory 128MiB").ok();
        let session = bed.shell("-e e", "exec perl -e '$x = q(x) x shift; sleep' 200000000");
        session.fails_with(137, "memory limit of 128MiB");
        assert!(
            bed.send(&session, "head -c 100M /dev/zero > /dev/shm/x; rm /dev/shm/x")
                .output
                .contains("No space left")
        );

        let forks = "exec perl -e 'while (defined($child = fork)) { $child or sleep; last if ++$n \
                     > 400 } print $n; $SIG{TERM} = IGNORE; kill TERM, 0'";
        let count: u32 = bed.shell("", forks).ok().parse().unwrap();
        assert!((250..300).contains(&count), "{count}");
        assert_eq!(bed.send(&session, "echo alive").ok(), "alive");
        bed.berth("down --clear-cache").ok();
        run_ok(bed.program("rm").arg("-r").arg(bed.data_dir()));
    });
}
