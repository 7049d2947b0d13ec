//! The setup script, its snapshot, and the start script.

use crate::bed::{Ran, Remote, Turn, with_berth, with_cold_berth};

#[test]
fn variables_reach_the_scripts_and_the_agent_as_written() {
    with_berth(|bed| {
        bed.write("vars", "\u{feff}export FOO = bar # note\r\n\r\nPASSWORD=p@ss$word\r\nQUOTED='say \"hi\"'\r\n");
        bed.write("start.sh", "echo STARTED=$FROM_SETUP-again >> $BERTH_ENV; sleep 1000 &");
        bed.environment(
            "--env-file vars --start-script start.sh",
            "\u{feff}echo $FOO $(id -u) $PWD\r\necho FROM_SETUP=yes >> $BERTH_ENV\r\n",
        );
        let show = r#"echo "$FOO|$PASSWORD|$QUOTED|$FROM_SETUP|$STARTED|$CLAUDE_CODE_REMOTE|$(pgrep -c sleep)""#;
        let (first, second) = (bed.shell("-e e", show), bed.shell("-e e", show));
        assert_eq!(bed.events(&first.session_id, "step_output")[0]["text"], "bar 0 /workspace\n");
        for (turn, status) in [(first, "done"), (second, "cached")] {
            assert_eq!((turn.ok(), turn.step("setup")), (r#"bar|p@ss$word|say "hi"|yes|yes-again|true|1"#, status));
            assert_eq!(
                bed.send(&turn, "echo $CLAUDE_CODE_REMOTE_SESSION_ID").ok(),
                turn.session_id.replace("session_", "cse_")
            );
        }
    });
}

#[test]
fn a_failed_setup_shows_its_output_and_caches_nothing() {
    with_cold_berth(|bed| {
        bed.environment("", "");
        for (flags, script, cause) in [
            ("", "echo printed; false | cat; echo unreachable", "status 1"),
            ("", "echo printed >&2; exit 7", "status 7"),
            ("", "echo printed; echo 'not a variable' >> $BERTH_ENV", "line 1"),
            ("--setup-timeout 2s", "echo printed; sleep 1000", "timed out"),
        ] {
            bed.write("setup.sh", script);
            bed.berth(&format!("env update e --setup-script setup.sh {flags}")).ok();
            let turn = bed.shell("-e e", "echo agent");
            turn.fails_with(125, cause);
            assert_eq!(
                (turn.state.as_str(), turn.step("setup"), turn.output.as_str()),
                ("failed", "failed", "printed\n")
            );
            assert_eq!(bed.json("env show e")["snapshots"], serde_json::json!([]));
        }
        bed.berth("run -e e --agent shell true").fails_with("printed");
        bed.write("start.sh", "echo no database; exit 3");
        bed.berth("env create started --start-script start.sh").ok();
        bed.shell("-e started", "true").fails_with(125, "the start script exited with status 3:\nno database");
        crate::bed::eventually("the sandboxes to end", || bed.sandbox_cgroups().is_empty().then_some(()));
    });
}

#[test]
fn setup_ends_with_its_script_and_leaves_no_process_or_authority_behind() {
    with_berth(|bed| {
        bed.environment("", "sleep 100000 & sed -n 2p /run/berth/trust.crt | rev > /authority; update-ca-certificates");
        let turn =
            bed.shell("-e e", "pgrep sleep; grep -rlF $(rev /authority) /etc /usr/local /var /root; echo searched");
        assert_eq!(turn.ok(), "searched");
        assert!(bed.send(&turn, "curl -s https://b.test").ok().contains("not allowed"), "the new proxy is trusted");
    });
}

#[test]
fn a_snapshot_serves_until_something_in_its_key_changes() {
    with_berth(|bed| {
        bed.environment("", "date +%N > /built");
        let start = || bed.shell("-e e", "cat /built; echo scribble > /built");
        let first = start();
        assert_eq!(start().ok(), first.ok());
        bed.berth("env update e --cpus 1").ok();
        assert_eq!(start().step("setup"), "cached");

        bed.write("vars", "A=1");
        bed.write("other.sh", "date +%N > /built # edited");
        for change in
            ["update e --env-file vars", "update e --setup-script other.sh", "update e --allow a.test", "rebuild e"]
        {
            bed.berth(&format!("env {change}")).ok();
            assert_eq!([start().step("setup"), start().step("setup")], ["done", "cached"], "{change}");
        }

        bed.berth("env update e --shared").ok();
        let token = bed.json("user add member@a.test")["token"].as_str().unwrap().to_owned();
        let theirs = bed
            .command("run -e e --agent shell --output-format json true", &[])
            .env("BERTH_TOKEN", token)
            .spawn()
            .unwrap();
        assert_eq!(Turn::of(Ran::of(theirs)).step("setup"), "done", "a snapshot is its owner's");
    });
}

#[test]
fn a_cached_start_is_on_the_tip_and_rebuilds_for_a_new_lockfile() {
    with_berth(|bed| {
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        remote.commit(&[("web/deps.lock", "one"), ("code", "1"), ("patched", "a")]);
        bed.environment(
            "--cache-key-file */deps.lock",
            "cp web/deps.lock /installed; echo touched | tee -a web/deps.lock patched",
        );
        let start = || {
            let turn = bed.shell(
                &format!("-e e --repo {}", remote.url),
                "echo $(cat /installed) $(cat code) $(git branch | wc -l)",
            );
            format!("{} {}: {}", turn.step("checkout"), turn.step("setup"), turn.ok())
        };
        assert_eq!(start(), "done done: one 1 2");
        assert_eq!(start(), "cached cached: one 1 2");
        remote.commit(&[("code", "2")]);
        assert_eq!(start(), "cached cached: one 2 2");
        remote.git("reset --hard HEAD~");
        remote.commit(&[("code", "forced")]);
        assert_eq!(start(), "cached cached: one forced 2");
        remote.commit(&[("api/deps.lock", "new")]);
        assert_eq!([start(), start()], ["done done: one forced 2", "cached cached: one forced 2"]);
        remote.commit(&[("patched", "b")]);
        assert_eq!(start(), "done done: one forced 2", "setup's own edit would be lost");
        remote.git("checkout -b trunk");
        remote.commit(&[("code", "trunk")]);
        assert_eq!(start(), "done done: one trunk 2");
    });
}

#[test]
fn twenty_first_starts_at_once_build_one_snapshot() {
    crate::bed::sealed(|bed| {
        bed.start(&["--capacity", "20"]);
        bed.environment("--allow a.test", "curl -s https://a.test; sleep 1; date +%N > /built");
        let starts: Vec<_> = (0..20).map(|_| bed.begin("run -e e --agent shell", "cat /built")).collect();
        let turns: Vec<_> = starts.into_iter().map(|start| Turn::of(Ran::of(start))).collect();
        assert!(turns.iter().all(|turn| turn.ok() == turns[0].ok()));
        assert_eq!(turns.iter().filter(|turn| turn.step("setup") == "done").count(), 1);
        assert_eq!(bed.web().requests("a.test").len(), 1);
    });
}
