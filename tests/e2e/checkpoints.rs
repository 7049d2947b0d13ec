//! What a checkpoint holds, and what happens when one cannot be stored or read.

use std::fs;

use fastrand::Rng;

use crate::bed::files::{describe, helpers, random_operation, set_acl, set_xattr};
use crate::bed::{Bed, Disk, Output, Turn, eventually, for_both_users, sealed, with_berth};

for_both_users!(
    every_kind_of_change_survives,
    a_second_write_through_mmap_is_seen,
    a_resumed_tree_equals_the_live_one_after_random_operations,
);

/// Runs a script in a new sandbox that starts from the session's last checkpoint. The session's own
/// stays.
fn in_a_copy(bed: &Bed, session: &Turn, script: &str) -> String {
    let copy = bed.fork(&session.session_id, "");
    let output = bed.turn(&format!("send {copy}"), script).ok().to_owned();
    bed.berth(&format!("session delete {copy}")).ok();
    output
}

#[track_caller]
fn assert_same_lines(live: &str, resumed: &str, after: &str) {
    let only = |one: &str, other: &str| -> Vec<_> {
        one.lines()
            .filter(|line| other.lines().all(|found| found != *line))
            .map(str::to_owned)
            .collect()
    };
    assert!(
        live == resumed,
        "live: {:#?}\nresumed: {:#?}\nafter:\n{after}",
        only(live, resumed),
        only(resumed, live)
    );
}

fn every_kind_of_change_survives(bed: &mut Bed) {
    let turns = [
        "rm /etc/issue; rm -r /etc/skel; mkdir /etc/skel; touch /etc/skel/new; mv \
         /usr/share/git-core /usr/share/moved
        mkdir -p /t/dir/inner /t/gone; cd /t; echo x > x; echo y > y; echo real > .wh.x; touch \
         .wh..wh..opq dir/inner/file
        ln x hard; ln -s /nowhere soft; mkfifo pipe; chown 1234:4321 x; chmod 4750 x; truncate -s \
         1G sparse; rm sparse
        cp /bin/true capable; setcap cap_net_bind_service+ep capable; touch $'line\\nbreak' é \
         $(printf 'n%.0s' {1..250})",
        "cd /t; echo real > .wh.y; rm .wh.x; rmdir gone; rm -r dir; mkdir dir; echo file > gone; \
         echo more >> hard; chmod u+s hard",
        "cd /t; rm gone soft; mkdir gone soft; mv /usr/share/moved /t/again; echo back > \
         /etc/issue; chmod 700 /etc/skel",
    ];
    let attributes = [
        set_xattr("/t/y", b"user.overlay.opaque", b"y"),
        set_xattr("/", b"user.a=\n\xff", b"\n\0"),
        set_acl("/t", "default", 1234, 5),
        set_acl("/t/pipe", "access", 65535, 6),
    ];
    let attributes = format!("{}{}; chmod 1770 /; chown 7:8 /", helpers(), attributes.join("; "));
    let describe = describe("/t /etc/skel /etc/issue* /usr/share/git-c* /usr/share/mov*");
    let session = bed.shell("", "true");
    for turn in turns.into_iter().chain([&*attributes]) {
        bed.send(&session, &format!("set -e; {turn}")).ok();
        assert_same_lines(
            bed.send(&session, &describe).ok(),
            &in_a_copy(bed, &session, &describe),
            turn,
        );
    }
    let live = bed.send(&session, &describe);
    bed.suspend(&session.session_id);
    assert_same_lines(live.ok(), bed.send(&session, &describe).ok(), "the chain was squashed");
    for expected in ["/ 1770 7:8", "/ user.a=", "M-^?=0a00", "/t system.posix_acl_default=02"] {
        assert!(live.ok().contains(expected), "{expected}: {live:?}");
    }
    let facts =
        "cd /t; stat -c '%h %a %u:%g' x; cat hard y .wh.y; ls -A dir; ls again; getcap capable";
    assert_eq!(
        bed.send(&session, facts).ok(),
        "2 4750 1234:4321\nx\nmore\ny\nreal\ncontrib\ntemplates\ncapable cap_net_bind_service=ep"
    );
}

/// Maps /mapped, and has the kernel write each word that it is sent there.
const MAPPER: &str = r#"require "syscall.ph"; open my $file, "+<", "/mapped" or die; open my $words, "+<", "/dev/shm/words" or die;
my $address = syscall(SYS_mmap(), 0, 4096, 3, 1, fileno $file, 0);
while (syscall(SYS_read(), fileno $words, $address, 3) == 3) { open my $done, ">", "/dev/shm/done" }"#;

fn a_second_write_through_mmap_is_seen(bed: &mut Bed) {
    let start = format!(
        "printf ... > /mapped; mkfifo /dev/shm/words; setsid perl -e '{MAPPER}' &>/dev/null &"
    );
    let session = bed.shell("", &start);
    for word in ["one", "two", "six"] {
        let write = format!(
            "printf {word} > /dev/shm/words; until rm /dev/shm/done 2>/dev/null; do sleep 0.01; \
             done"
        );
        bed.send(&session, &write).ok();
        assert_eq!(in_a_copy(bed, &session, "cat /mapped"), word);
    }
}

fn a_resumed_tree_equals_the_live_one_after_random_operations(bed: &mut Bed) {
    bed.environment(
        "",
        "mkdir -p /t/a/a /t/b; echo 1 > /t/a/b; ln /t/a/b /t/b/a; echo 2 > /t/a/a/a",
    );
    for seed in 0..3 {
        let (mut random, session, mut history) =
            (Rng::with_seed(seed), bed.shell("-e e", "true"), String::new());
        for _ in 0..12 {
            let operations: String =
                (0..24).map(|_| random_operation(&mut random) + "\n").collect();
            let live = bed.send(
                &session,
                &format!("{}{{ {operations} }} 2>/dev/null; {}", helpers(), describe("/t")),
            );
            history += &operations;
            let resumed = if random.u8(..3) == 0 {
                history += "# suspended\n";
                bed.suspend(&session.session_id);
                bed.send(&session, &describe("/t")).ok().to_owned()
            } else {
                history += "# checkpoint\n";
                in_a_copy(bed, &session, &describe("/t"))
            };
            assert_same_lines(live.ok(), &resumed, &history);
            assert!(!resumed.contains("find: ") && !resumed.contains(" at -e line "), "{resumed}");
        }
    }
}

#[test]
fn a_deep_tree_and_huge_holes_are_stored_resumed_and_deleted() {
    with_berth(|bed| {
        let scatter = r#"open F, ">", "/scattered"; for (1..500) { sysseek F, $_ << 20, 0; syswrite F, "x" x 4096 }"#;
        let nest = r#"chdir "/"; for (1..5000) { mkdir "d"; chdir "d" or die } open F, ">", "file"; print F "deep""#;
        let other = bed.shell("", "true");
        let session = bed
            .shell("", &format!("truncate -s 2T /sparse; perl -e '{scatter}'; perl -e '{nest}'"));
        bed.suspend(&session.session_id);
        let read = r#"chdir "/"; $n++ while chdir "d"; open F, "file"; print "$n ", <F>"#;
        let facts = format!(
            "stat -c %s /sparse; (($(du -k /scattered | cut -f1) < 2100)) && perl -e '{read}'"
        );
        assert_eq!(bed.send(&session, &facts).ok(), "2199023255552\n5000 deep");
        bed.berth(&format!("session delete {}", session.session_id)).ok();
        assert_eq!(bed.send(&other, "echo alive").ok(), "alive");
    });
}

#[test]
fn a_checkpoint_and_a_resume_need_room_for_only_two_copies() {
    sealed(|bed| {
        let _disk = Disk::mount(&bed.data_dir(), 2000);
        bed.start(&[]);
        let session = bed.shell("", "true");
        let room = rustix::fs::statvfs(bed.data_dir()).unwrap();
        let filler = fs::File::create(bed.data_dir().join("filler")).unwrap();
        let excess = room.f_bavail * room.f_frsize - (754 << 20);
        rustix::fs::fallocate(filler, rustix::fs::FallocateFlags::empty(), 0, excess).unwrap();
        let written = bed.send(&session, "head -c 300M /dev/urandom > /large; cksum /large");
        assert!(bed.events(&session.session_id, "checkpoint_failed").is_empty());
        bed.suspend(&session.session_id);
        assert_eq!(bed.send(&session, "cksum /large").ok(), written.ok());
    });
}

#[test]
fn a_small_change_stores_little_and_background_processes_go_on() {
    with_berth(|bed| {
        let counter =
            "setsid bash -c 'while sleep 0.01; do echo >> /dev/shm/ticks; done' &>/dev/null &";
        // Until it has left the turn's process group it is a job, whose end would bring a
        // checkpoint of its own.
        let has_left = "until [[ -s /dev/shm/ticks ]]; do sleep 0.01; done";
        let session =
            bed.shell("", &format!("head -c 5M /dev/urandom > /large; {counter} {has_left}"));
        let ticks = "before=$(wc -l < /dev/shm/ticks); until (($(wc -l < /dev/shm/ticks) > \
                     before)); do sleep 0.01; done";
        bed.send(&session, &format!("echo edit > /small; {ticks}")).ok();
        bed.send(&session, ticks).ok();
        let stored = bed.events(&session.session_id, "checkpointed");
        let bytes: Vec<_> = stored.iter().map(|event| event["bytes"].as_u64().unwrap()).collect();
        assert!(bytes[0] > 5 << 20 && (1..1024).contains(&bytes[1]) && bytes[2] == 0, "{bytes:?}");
    });
}

#[test]
fn git_does_not_read_every_file_again_after_a_resume() {
    with_berth(|bed| {
        let session = bed.shell(
            "",
            "git init -q; seq 50 | xargs touch -d yesterday; git add .; git commit -qm files
            git config filter.spy.clean 'touch /dev/shm/read; cat'; echo '* filter=spy' > \
             .git/info/attributes",
        );
        bed.suspend(&session.session_id);
        assert_eq!(bed.send(&session, "git status --short; ls /dev/shm").ok(), "");
        assert_eq!(bed.send(&session, "touch 1; git status --short; ls /dev/shm").ok(), "read");
    });
}

#[test]
fn a_long_chain_is_squashed_and_every_turn_can_still_be_forked() {
    with_berth(|bed| {
        let session = bed.shell("", "echo 1 > /turns; touch /file1");
        for turn in 2..=40 {
            bed.turn(
                &format!("send {} --detach", session.session_id),
                &format!("echo {turn} > /turns; mv /file* /file{turn}"),
            );
        }
        bed.send(&session, "true").ok();
        let layers =
            "grep -m1 ' / overlay' /proc/mounts | tr , '\\n' | grep ^lowerdir | tr : '\\n' | wc -l";
        assert!(in_a_copy(bed, &session, layers).parse::<u32>().unwrap() < 16);
        for turn in [1, 31, 32, 33, 40] {
            let fork = bed.fork(&session.session_id, &format!("--at-turn {turn}"));
            assert_eq!(
                bed.turn(&format!("send {fork}"), "cat /turns; ls /file*").ok(),
                format!("{turn}\n/file{turn}")
            );
        }
    });
}

#[test]
fn a_turn_is_not_finished_until_its_files_are_stored() {
    sealed(|bed| {
        let disk = Disk::mount(&bed.data_dir().join("control/blobs/sha256"), 400);
        bed.start(&[]);
        let session = bed.shell("", "setsid sleep 1001 &>/dev/null &");
        let id = &session.session_id;
        let await_failures = |count| {
            eventually("the report", || {
                (bed.events(id, "checkpoint_failed").len() >= count).then_some(())
            });
        };
        disk.fill();
        let waiting = bed.start_turn(&format!("send {id}"), "head -c 1M /dev/urandom > /work");
        await_failures(1);
        assert_eq!(bed.events(id, "turn_finished").len(), 1);
        bed.await_state(id, "running");
        disk.empty();
        let output = Output::wait(waiting);
        assert!(
            output.stderr.contains("could not be stored") && output.stderr.contains("disk is full"),
            "{output:?}"
        );
        Turn::parse(output).ok();
        assert_eq!(in_a_copy(bed, &session, "wc -c < /work"), "1048576");

        disk.fill();
        let earlier = bed.events(id, "checkpoint_failed").len();
        let waiting = bed.start_turn(&format!("send {id}"), "head -c 2M /dev/urandom > /work");
        await_failures(earlier + 1);
        bed.berth(&format!("session interrupt {id}")).ok();
        Turn::parse(Output::wait(waiting)).fails_with(125, "could not be stored");
        bed.berth(&format!("session suspend {id}")).fails_with("keeps its sandbox");
        bed.await_process("sleep 1001");
        disk.empty();
        bed.suspend(id);
        assert_eq!(bed.send(&session, "wc -c < /work").ok(), "2097152");
    });
}

#[test]
fn a_corrupt_blob_is_reported_and_the_session_goes_on_once_it_is_restored() {
    with_berth(|bed| {
        let image = bed.blobs();
        let session = bed.shell("", "head -c 100K /dev/urandom > /work; md5sum /work");
        bed.suspend(&session.session_id);
        let blob = bed.blobs().into_iter().find(|blob| !image.contains(blob)).unwrap();
        let (whole, name) = (fs::read(&blob).unwrap(), blob.file_name().unwrap().to_str().unwrap());
        let mut flipped = whole.clone();
        flipped[50_000] ^= 1;
        for damaged in [&flipped[..], &whole[..50_000]] {
            fs::write(&blob, damaged).unwrap();
            bed.send(&session, "md5sum /work").fails_with(125, &format!("{name} is corrupt"));
        }
        fs::write(&blob, whole).unwrap();
        assert_eq!(bed.send(&session, "md5sum /work").ok(), session.ok());
    });
}
