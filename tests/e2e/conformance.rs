//! What holds on every back end. Each one's own file runs it there.

use crate::bed::files::{describe, unusual_files};
use crate::bed::{Bed, GIT_TOKEN, MODEL_KEY, Output, Remote, eventually, sealed};
use crate::claude::bash;

const SECRET: &str = "marker-5be07d1c94";

/// The built-in pool must have its image, and runners with Claude Code that may reach the bed's
/// servers.
///
/// `await_nothing_left` returns once no sandbox or machine is left.
pub(crate) fn check(bed: &Bed, flags: &str, await_nothing_left: impl Fn()) {
    let remote = Remote::new(bed, "github.com/acme/private", "main");
    remote.commit(&[("file", "first\n")]);
    bed.berth_with_input("git connect github.com", GIT_TOKEN).ok();
    let setup = "cat /proc/sys/kernel/random/uuid > /root/built; curl -sf https://a.test > \
                 fetched; echo FROM_SETUP=yes >> $BERTH_ENV";
    bed.environment(&format!("--network custom --allow a.test --setup-in-volumes {flags}"), setup);
    bed.berth_with_input("credential add e --name api --host api.test", SECRET).ok();
    let start = format!("-e e --repo {}", remote.url);

    // Checkout and setup.
    let first = bed.shell(
        &start,
        "cat file fetched; echo $FROM_SETUP $PWD; git branch --show-current | cut -d/ -f1",
    );
    assert_eq!(
        (first.ok(), first.step("setup")),
        ("first\nhello from a.test\nyes /workspace/acme/private\nclaude", "done")
    );
    let (id, built) = (&first.session_id, bed.send(&first, "cat /root/built").output);

    // Commands, terminals and SSH.
    crate::exec::check(bed, id);

    // The allowlist.
    let reached = bed.send(
        &first,
        "for url in https://a.test https://b.test http://b.test:8081 http://192.0.2.1; do curl -s \
         $url; done",
    );
    assert!(
        reached.ok().starts_with("hello from a.test")
            && reached.ok().matches("berth: ").count() == 3,
        "{reached:?}"
    );
    let decisions = bed.json(&format!("session egress {id}")).to_string();
    assert!(
        decisions.contains(r#""decision":"denied","host":"b.test""#)
            && bed.web().requests("b.test").is_empty(),
        "{decisions}"
    );

    // Injection. A prompt is in the sandbox, so each secret is written in two parts. The search
    // must find a decoy of each, and nothing else.
    let (mut decoys, mut patterns) = (String::new(), String::new());
    for (number, secret) in [SECRET, GIT_TOKEN].into_iter().enumerate() {
        let (start, rest) = secret.split_at(1);
        decoys += &format!("echo {start}''{rest} > /root/decoy{number}; ");
        patterns += &format!("-e '[{start}]{rest}' ");
    }
    let places = "/proc/[0-9]*/environ /etc /root /run/berth /workspace";
    let search = format!("{decoys} grep -rlsa {patterns} {places} | sort; rm /root/decoy?");
    assert_eq!(
        bed.send(&first, &format!("curl -s https://api.test; {search}")).ok(),
        "hello from api.test\n/root/decoy0\n/root/decoy1"
    );
    assert_eq!(
        bed.web().requests("api.test")[0].header("authorization"),
        Some(&*format!("Bearer {SECRET}"))
    );

    // The push rule.
    let pushed = bed
        .send(&first, "git commit -q --allow-empty -m work && git push -q && git rev-parse HEAD");
    assert!(remote.git("for-each-ref refs/heads/claude").starts_with(pushed.ok()));
    assert!(
        bed.send(&first, "git push origin HEAD:main")
            .output
            .contains("berth: this session may push only to")
    );

    // Copies and ports. A pod's runner listens beside the session, and must not be listed.
    bed.sh(&format!("seq 99999 >sent; ./berth cp sent {id}:/root; ./berth cp {id}:/root/sent back; cmp sent back")).ok();
    let listen = "$s = IO::Socket::INET->new(LocalAddr => q(127.0.0.1:4000), Listen => 1) or die; \
                  fork or sleep 600";
    bed.send(&first, &format!("perl -MIO::Socket::INET -e '{listen}' &>/dev/null")).ok();
    let ports = bed.json(&format!("session ports {id}"));
    assert!(ports[0]["port"] == 4000 && ports[1].is_null(), "{ports}");

    // Suspend and resume, twice, so that a squashed chain is read too.
    let look = "cat draft ~/kept; readlink link; stat -c '%a %h %y' draft; ls fetched 2>&1 | grep \
                -c 'No such'; git status --short";
    bed.send(
        &first,
        "echo draft > draft; chmod 750 draft; ln draft again; ln -s draft link; rm fetched; sleep \
         600 &>/dev/null &",
    )
    .ok();
    bed.send(&first, &format!("set -e; mkdir ~/unusual; cd ~/unusual; {}", unusual_files())).ok();
    let look = &format!("{look}; {}", describe("/root/unusual"));
    for round in ["one", "two"] {
        let before = bed.send(&first, &format!("echo {round} >> ~/kept; {look}"));
        bed.suspend(id);
        await_nothing_left();
        if round == "two" {
            check_tunnel(bed, id);
        }
        assert_eq!(bed.send(&first, look).ok(), before.ok());
    }
    bed.berth(&format!("session delete {id}")).ok();

    // Cached setup, at the remote's new tip, with the real agent.
    remote.commit(&[("file", "second\n")]);
    bed.berth_with_input("model connect", MODEL_KEY).ok();
    let second = bed.turn(
        &format!("run --agent claude {start}"),
        &bash("echo $(cat file /root/built; ls) $ANTHROPIC_API_KEY"),
    );
    assert_eq!(
        (second.ok(), second.step("setup")),
        (&*format!("heard: second {} fetched file proxy-injected", built.trim()), "cached")
    );

    // Clean-up.
    bed.berth(&format!("session delete {}", second.session_id)).ok();
    await_nothing_left();
}

/// It wakes the session, has the agent's variables, folder and network, and carries more than its
/// windows hold.
fn check_tunnel(bed: &Bed, id: &str) {
    let input: String = (0..400_000).map(|line| format!("{line}\n")).collect();
    bed.write("input", &input);
    let inside = "echo $FROM_SETUP $PWD; curl -s https://a.test; cat; exit 3";
    let mut exec = bed.command(&format!("exec -i {id} -- bash -c"), &[inside]);
    exec.stdin(std::fs::File::open(bed.scratch.join("input")).unwrap());
    let ran = Output::wait(exec.spawn().unwrap());
    let expected = format!("yes /workspace/acme/private\nhello from a.test\n{input}");
    assert!(ran.status == 3 && ran.stdout == expected, "{:.200} {}", ran.stdout, ran.stderr);
}

/// For the runner of `berth up`.
pub(crate) fn await_no_sandbox(bed: &Bed) {
    let folders = || std::fs::read_dir(bed.data_dir().join("sandboxes/work")).unwrap().count();
    // berth and the supervisor's two processes stay, and so does the folder of berth's program.
    eventually("every sandbox to go", || {
        (bed.processes().len() == 3 && folders() == 1).then_some(())
    });
}

#[test]
fn containers_conform() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude", "--warm", "0"]);
        check(bed, "", || await_no_sandbox(bed));
    });
}
