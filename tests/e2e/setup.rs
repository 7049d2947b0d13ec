//! The setup script, its snapshot, and the start script.

use crate::bed::{
    Checkout, MODEL_KEY, Output, Remote, Turn, eventually, sealed, with_berth, with_cold_berth,
};
use crate::claude::bash;

#[test]
fn variables_reach_the_scripts_and_the_agent_as_written() {
    with_berth(|bed| {
        bed.write(
            "vars",
            "\u{feff}export FOO = bar # note\r\n\r\nPASSWORD=p@ss$word\r\nQUOTED='say \"hi\"'\r\n",
        );
        bed.write("start.sh", "echo STARTED=$FROM_SETUP-again >> $BERTH_ENV; sleep 1000 &");
        bed.environment(
            "--env-file vars --start-script start.sh",
            "\u{feff}echo $FOO $(id -u) $PWD\r\necho FROM_SETUP=yes >> $BERTH_ENV\r\n",
        );
        let show = r#"echo "$FOO|$PASSWORD|$QUOTED|$FROM_SETUP|$STARTED|$CLAUDE_CODE_REMOTE|$(pgrep -c sleep)""#;
        let (first, second) = (bed.shell("-e e", show), bed.shell("-e e", show));
        assert_eq!(bed.events(&first.session_id, "step_output")[0]["text"], "bar 0 /workspace\n");
        for (turn, status) in [(first, "done"), (second, "cached")] {
            assert_eq!(
                (turn.ok(), turn.step("setup")),
                (r#"bar|p@ss$word|say "hi"|yes|yes-again|true|1"#, status)
            );
            assert_eq!(
                bed.send(&turn, "echo $CLAUDE_CODE_REMOTE_SESSION_ID").ok(),
                turn.session_id.replace("session_", "cse_")
            );
        }
    });
}

#[test]
fn what_setup_put_on_the_path_or_exported_reaches_every_agent_at_every_start() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        bed.write("vars", "PATH=/from/variables:$PATH");
        bed.write("start.sh", "echo $A$B$C$D$E$F > /seen; export G=g");
        let setup = r#"trap 'cd /' EXIT
            echo 'case $- in *i*) ;; *) return;; esac' >> ~/.bashrc
            echo 'export A=a PATH=/from/bashrc:$PATH' >> ~/.bashrc
            echo 'export B=b' >> ~/.profile
            echo 'export C=c; . ~/.bashrc' >> ~/.bash_profile
            echo 'export D=d PATH=$PATH:/from/profile' > /etc/profile.d/tool.sh
            echo 'E=e' >> /etc/environment
            echo 'PATH=/from/file:$PATH' >> $BERTH_ENV
            export F=f PATH=/from/export:$PATH
            exit 0"#;
        bed.environment("--env-file vars --start-script start.sh --memory 700MiB", setup);
        let show = "echo $(cat /seen) $A$B$C$D$E$F$G $(tr : '\\n' <<< $PATH | grep /from/) \
                    $CLAUDE_CODE_REMOTE_SESSION_ID";
        let expected = |turn: &Turn| {
            let id = turn.session_id.replace("session_", "cse_");
            format!(
                "abcdef abcdefg /from/file /from/export /from/bashrc /from/variables \
                 /from/profile {id}"
            )
        };
        let (fresh, cached) = (bed.shell("-e e", show), bed.turn("run -e e", &bash(show)));
        assert_eq!((fresh.step("setup"), fresh.ok()), ("done", &*expected(&fresh)));
        assert_eq!(
            (cached.step("setup"), cached.ok()),
            ("cached", &*format!("heard: {}", expected(&cached)))
        );
        bed.suspend(&fresh.session_id);
        assert_eq!(bed.send(&fresh, show).ok(), expected(&fresh));

        bed.send(&cached, &bash("perl -e '$x = q(x) x shift' 900000000")).ok();
        let notices = bed.events(&cached.session_id, "notice");
        assert!(
            notices.iter().any(|notice| notice.to_string().contains("memory limit of 700MiB")),
            "{notices:?}"
        );
    });
}

#[test]
fn a_session_that_failed_to_start_is_retried_with_the_fixed_script() {
    with_berth(|bed| {
        bed.write("start.sh", "sleep 1 &\nsleep 1000");
        bed.environment("--start-script start.sh", "false");
        let here = Checkout::new(
            bed,
            "mine",
            "git init -q; printf uploaded > file; git add .; git commit -qm first",
        );
        let failed = here.berth("run -e e --agent shell --repo .", &["cat file > /first"]);
        let id = bed.json("session list")[0]["session_id"].as_str().unwrap().to_owned();
        failed.fails_with(&format!("berth session retry {id}"));

        bed.write("setup.sh", "true");
        bed.berth("env update e --setup-script setup.sh").ok();
        bed.berth(&format!("session retry {id} --detach")).ok();
        bed.turn(&format!("send {id} --detach"), "cat /first; exit 3");
        let notice = eventually("the notice", || {
            let notices = bed.events(&id, "notice");
            notices
                .iter()
                .filter_map(|notice| notice["message"].as_str())
                .find(|text| text.contains("start script"))
                .map(String::from)
        });
        assert!(notice.contains("waiting for `sleep 1000`"), "{notice}");
        bed.berth(&format!("session retry {id}")).fails_with("only one that failed to start");
        bed.berth(&format!("session interrupt {id}")).ok();

        bed.write("start.sh", "sleep 1000 &");
        bed.berth("env update e --start-script start.sh").ok();
        let retried = bed.berth(&format!("session retry {id}"));
        assert_eq!((retried.status, retried.stdout.as_str()), (3, "uploaded"));
        assert_eq!(bed.events(&id, "turn_finished").len(), 2);
    });
}

#[test]
fn services_shut_down_before_their_files_are_stored_and_find_no_stale_lock() {
    with_berth(|bed| {
        let service = r#"[ ! -e /run/db/db.pid -a ! -e /tmp/.db.lock ]
            setsid bash -c 'trap "sleep 0.2; echo $0 >> /data; exit" TERM; mkdir -p /run/db
                echo $$ | tee /tmp/.db.lock > /run/db/db.pid; while :; do sleep 1; done' WHO &
            until [ -s /run/db/db.pid ]; do sleep 0.05; done"#;
        bed.write("start.sh", service.replace("WHO", "start"));
        bed.environment("--start-script start.sh", &service.replace("WHO", "setup"));
        let session = bed.shell("-e e", "echo mine > /tmp/yarn.lock");
        session.ok();
        bed.suspend(&session.session_id);
        assert_eq!(bed.send(&session, "cat /data /tmp/yarn.lock").ok(), "setup\nstart\nmine");
        bed.down();
        bed.up(&[]);
        assert_eq!(bed.send(&session, "cat /data").ok(), "setup\nstart\nstart");
    });
}

#[test]
fn a_failed_setup_shows_its_output_and_caches_nothing() {
    with_cold_berth(|bed| {
        bed.environment("", "");
        for (flags, script, cause) in [
            ("", "echo printed; false | cat; echo unreachable", "status 1"),
            (
                "",
                "echo printed >&2\nv=$(grep nothing /etc/hosts)",
                "at line 2: v=$(grep nothing /etc/hosts)",
            ),
            ("", "#!/usr/bin/env perl\nprint qq(printed\\n); exit 7", "status 7"),
            (
                "--memory 64MiB",
                "echo printed; exec perl -e '$x = q(x) x shift' 400000000",
                "memory limit of 64MiB",
            ),
            ("", "echo printed; echo 'not a variable' >> $BERTH_ENV", "line 1"),
            ("--setup-timeout 5s", "echo printed; sleep 1000", "timed out"),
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
        bed.shell("-e started", "true").fails_with(
            125,
            "the start script exited with status 3 at line 1: echo no database; exit 3\nno \
             database",
        );
        eventually("the sandboxes to end", || bed.sandbox_cgroups().is_empty().then_some(()));
    });
}

#[test]
fn setup_ends_with_its_script_and_leaves_no_process_or_authority_behind() {
    with_berth(|bed| {
        bed.environment(
            "",
            "sleep 100000 & sed -n 2p /run/berth/trust.crt | rev > /authority; \
             update-ca-certificates",
        );
        let turn = bed.shell(
            "-e e",
            "pgrep sleep; rev /authority > /root/decoy; grep -rlFf /root/decoy /etc /usr/local \
             /var /root",
        );
        assert_eq!(turn.ok(), "/root/decoy");
        assert!(
            bed.send(&turn, "curl -s https://b.test").ok().contains("not allowed"),
            "the new proxy is trusted"
        );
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
        for change in [
            "update e --env-file vars",
            "update e --setup-script other.sh",
            "update e --allow a.test",
            "rebuild e",
        ] {
            bed.berth(&format!("env {change}")).ok();
            assert_eq!(
                [start().step("setup"), start().step("setup")],
                ["done", "cached"],
                "{change}"
            );
        }

        bed.berth("env update e --shared").ok();
        let token = bed.json("user add member@a.test")["token"].as_str().unwrap().to_owned();
        let theirs = bed
            .command("run -e e --agent shell --output-format json true", &[])
            .env("BERTH_TOKEN", token)
            .spawn()
            .unwrap();
        assert_eq!(
            Turn::parse(Output::wait(theirs)).step("setup"),
            "done",
            "a snapshot is its owner's"
        );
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
    sealed(|bed| {
        bed.start(&["--capacity", "20"]);
        bed.environment("--allow a.test", "curl -s https://a.test; sleep 1; date +%N > /built");
        let starts: Vec<_> =
            (0..20).map(|_| bed.start_turn("run -e e --agent shell", "cat /built")).collect();
        let turns: Vec<_> =
            starts.into_iter().map(|start| Turn::parse(Output::wait(start))).collect();
        assert!(turns.iter().all(|turn| turn.ok() == turns[0].ok()));
        assert_eq!(turns.iter().filter(|turn| turn.step("setup") == "done").count(), 1);
        assert_eq!(bed.web().requests("a.test").len(), 1);
    });
}
