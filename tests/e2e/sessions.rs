//! Turns, follow-ups and the session commands.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::bed::{Output, Remote, Turn, eventually, sealed, with_berth, with_cold_berth};

#[test]
fn a_turn_gives_its_output_and_status_and_follow_ups_share_its_files() {
    with_berth(|bed| {
        let first = bed.shell("", "echo out; echo err >&2; echo é > kept; exit 42");
        assert_eq!(
            (first.exit_code, first.output.as_str(), first.state.as_str()),
            (Some(42), "out\nerr\n", "idle")
        );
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
        bed.berth_with_input(&format!("send {id} -"), &"x".repeat((1 << 20) + 1))
            .fails_with("limit of 1 MiB");

        let piped = Output::wait(
            bed.command("run --agent shell", &["printf 'no line end'"]).spawn().unwrap(),
        );
        assert!(
            piped.stderr.contains("\nimage    cached  ") && !piped.stderr.contains('\x1b'),
            "{piped:?}"
        );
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
        for (script, status, by_signal) in [
            ("sleep 1001", 130, false),
            ("trap '' INT; sleep 1001", 137, false),
            ("sleep 1001", 130, true),
        ] {
            let sleeping = bed.start_turn(&format!("send {id}"), script);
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
            assert_eq!(Turn::parse(Output::wait(sleeping)).exit_code, Some(status));
        }
        assert_eq!(
            bed.berth_with_input(&format!("session attach {id}"), "echo one\n\necho two\n").ok(),
            "one\ntwo\n"
        );
    });
}

#[test]
fn a_full_runner_queues_and_says_so() {
    sealed(|bed| {
        bed.start(&["--capacity", "1", "--warm", "0"]);
        let holder = bed.turn("run --agent shell --detach", "sleep 1001").session_id;
        bed.await_process("sleep 1001");
        let [cancelled, deleted] =
            [(); 2].map(|()| bed.turn("run --agent shell --detach", "true").session_id);
        assert!(
            bed.await_state(&cancelled, "queued")["waiting"]
                .as_str()
                .unwrap()
                .contains("are in use")
        );
        bed.berth(&format!("session interrupt {cancelled}")).ok();
        bed.berth(&format!("session delete {deleted}")).ok();

        let waiting = bed.start_turn("run --agent shell", "echo my turn");
        eventually("the queue", || {
            (bed.json("session list")[0]["state"] == "queued").then_some(())
        });
        let following =
            bed.command(&format!("session events {holder} --follow"), &[]).spawn().unwrap();
        bed.berth(&format!("session archive {holder}")).ok();
        let waited = Output::wait(waiting);
        assert!(waited.stderr.contains("Queued: all 1 sandboxes are in use"), "{waited:?}");
        let last = Turn::parse(waited);
        assert_eq!(last.ok(), "my turn");
        assert!(Output::wait(following).ok().ends_with("archived\n"));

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

        let running = bed.start_turn(&format!("send {}", last.session_id), "sleep 1000");
        bed.await_state(&last.session_id, "running");
        bed.berth(&format!("session delete {}", last.session_id)).ok();
        Turn::parse(Output::wait(running)).fails_with(125, "deleted");
        eventually("the sandbox to end", || bed.sandbox_cgroups().is_empty().then_some(()));
    });
}

#[test]
fn piped_input_reaches_the_shell_and_its_bytes_come_back() {
    with_berth(|bed| {
        let script = r#"head -c 300000 /dev/urandom > sent
            cat sent | ./berth run --agent shell 'cat > kept'
            ./berth send last 'cat kept' | cmp - sent
            ./berth send last --output-format json cat < sent | jq -r .output_base64 | base64 -d | cmp - sent
            wrapped() { timeout 100 ./berth "$@"; true; }
            echo function | wrapped send last cat
            { sleep 4; echo slow; } | ./berth send last cat
            printf 'a\nb\n' | while read -r word; do echo "$(./berth send last "cat; echo $word" | cat)"; done
            printf 'c\nd\n' > words
            while read -r word; do ./berth send last "cat; echo $word"; done < words
            printf 'skipped\nrest\n' | { read -r _; ./berth send last --stdin cat; }
            ./berth send last -n cat < words"#;
        let output = bed.sh(script);
        assert_eq!(output.stderr.matches("stdin is not sent").count(), 2, "{output:?}");
        assert_eq!(output.ok(), "function\nslow\na\nb\nc\nd\nrest\n");

        let mut silent =
            bed.command("send last", &["cat; echo done"]).stdin(Stdio::piped()).spawn().unwrap();
        let _open = silent.stdin.take();
        assert_eq!(Output::wait(silent).ok(), "done\n");
        bed.berth_with_input("send last cat", &"x".repeat((8 << 20) + 1))
            .fails_with("limit of 8 MiB");
    });
}

#[test]
fn sessions_are_listed_filtered_and_named_as_people_type_them() {
    with_berth(|bed| {
        bed.berth("session show last").fails_with("started none");
        bed.berth("env create e --agent shell --env A=environment --env B=kept").ok();
        Remote::connected(bed, "git.test");
        let first = bed.shell("-e e --repo git.test/acme/app --env A=x=y", "echo $A $B");
        assert_eq!(first.ok(), "x=y kept");
        bed.berth("session rename last Été").ok();
        let fork = bed.fork("last", "");
        let other = bed.shell("", "echo $A").session_id;
        let (first, fork, other) = (first.session_id.as_str(), fork.as_str(), other.as_str());
        for (filter, expected) in [
            ("-e e", vec![fork, first]),
            ("--repo acme/app --state idle,failed", vec![first]),
            ("--search éTÉ", vec![fork, first]),
            ("--search $a", vec![other, first]),
            ("--state archived", vec![]),
        ] {
            let listed = bed.json(&format!("session list {filter}"));
            assert_eq!(
                Vec::from_iter(listed.as_array().unwrap().iter().map(|one| &one["session_id"])),
                expected
            );
        }
        assert!(bed.berth("session list --limit 2").stderr.contains("There are more"));
        let piped = bed.berth("session list --limit 3");
        assert!(piped.stderr.is_empty() && piped.stdout.matches(first).count() == 2, "{piped:?}");

        let table =
            bed.sh("script -qec 'stty cols 80 rows 24; ./berth session list' /dev/null").ok();
        assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
        let row = table
            .lines()
            .find(|line| line.contains("(fork) Été") && line.contains("acme/app"))
            .expect(&table);
        assert_eq!(
            bed.json(&format!("session show {}", row.split(' ').next().unwrap()))["forked_from"],
            first
        );
        bed.berth("session delete 0").fails_with("more than one").fails_with(other);
        bed.berth("session delete last session_f").fails_with("no such session");
        assert_eq!(bed.json("session show last")["session_id"], other);

        bed.write(
            "berth.yaml",
            "environments:\n  e:\n    agent: shell\n    cpus: 2\n    variables: {A: new}\n",
        );
        assert_eq!(
            bed.berth("env apply --dry-run").ok(),
            "e would be updated.\n  cpus: 4.0 -> 2.0\n  variables:\n    - B\n    ~ A\n"
        );
        bed.berth("env update e --env C=1 --remove-env B").ok();
        assert_eq!(bed.json("env show e")["variables"], json!({"A": "environment", "C": "1"}));
        bed.berth("env delete e").fails_with("2 session(s)");
        bed.berth(&format!("session archive {first} {fork}")).ok();
        bed.berth("env delete e").ok();
        bed.berth("env show e").fails_with("no environment");
        bed.berth("env create e").ok();
        bed.berth("usage").ok();
    });
}

#[test]
fn attach_on_a_terminal_edits_lines_recalls_messages_and_shows_a_quiet_turn() {
    with_berth(|bed| {
        bed.shell("", "echo $((40 + 2))");
        let mut script = bed.program("script");
        script
            .args(["-qec", "stty cols 80 rows 24; ./berth session attach last", "/dev/null"])
            .env("TERM", "xterm");
        let mut terminal = script.stdin(Stdio::piped()).spawn().unwrap();
        let (mut keys, mut screen) =
            (terminal.stdin.take().unwrap(), BufReader::new(terminal.stdout.take().unwrap()));
        let mut expect = |text: &str| {
            let mut shown = Vec::new();
            while !shown.ends_with(text.as_bytes()) {
                let count =
                    screen.read_until(*text.as_bytes().last().unwrap(), &mut shown).unwrap();
                assert!(count > 0, "no {text:?} in {:?}", String::from_utf8_lossy(&shown));
            }
        };
        // The editor turns bracketed paste on when it is ready for keys.
        let (ready, up, left, home) = ("\x1b[?2004h", "\x1b[A", "\x1b[D", "\x01");
        expect(ready);
        write!(keys, "{up}{left}{left}0{home}sleep 1001; \r").unwrap();
        expect("Working");
        bed.berth("session interrupt last").ok();
        expect(ready);
        write!(keys, "\x04").unwrap();
        assert!(terminal.wait().unwrap().success());
        assert_eq!(bed.events("last", "message")[1]["text"], "sleep 1001; echo $((40 + 20))");
    });
}
