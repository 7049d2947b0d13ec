//! Snapshots that are built in the background.

use std::time::Duration;

use serde_json::Value;

use crate::bed::{Bed, GIT_TOKEN, Remote, Turn, await_value, eventually, sealed};

/// Each run of it is one request to a.test.
const SETUP: &str = "curl -sf https://a.test; echo $(cat lock) $RANDOM$RANDOM > /tool";

fn prebuilds(bed: &Bed) -> Vec<Value> {
    let all = bed.json("session list --all");
    all.as_array()
        .unwrap()
        .iter()
        .filter(|session| session["title"] == "Prebuild e")
        .cloned()
        .collect()
}

/// Waits until setup has run this often in all, and for the prebuild to end in this state. Setup
/// must not run again in the next three periods.
#[track_caller]
fn await_builds(bed: &Bed, count: usize, state: &str) {
    let progress = || (bed.web().requests("a.test").len(), prebuilds(bed));
    let is_done = |(builds, sessions): &(usize, Vec<Value>)| {
        *builds >= count && matches!(&sessions[..], [one] if one["state"] == state)
    };
    await_value("a prebuild", progress, is_done);
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(await_value("any later check to end", progress, is_done).0, count);
}

fn follows_lockfiles_and_settings(bed: &Bed) -> String {
    let remote = Remote::connected(bed, "git.test");
    remote.commit(&[("lock", "1")]);
    remote.git("branch side");
    bed.environment("--allow a.test --cache-key-file lock", SETUP);
    let flags = format!("-e e --repo {}", remote.url);
    let assert_cached = |start: &str| {
        let turn = bed.shell(&flags, "cat /tool");
        assert!(turn.step("setup") == "cached" && turn.ok().starts_with(start), "{turn:?}");
    };
    bed.shell(&flags, "true").ok();
    bed.shell(&format!("{flags} --ref side"), "true").ok();
    await_builds(bed, 2, "archived");

    let check = prebuilds(bed)[0]["session_id"].clone();
    remote.commit(&[("file", "no lockfile")]);
    eventually("a check", || {
        prebuilds(bed).first().filter(|one| one["session_id"] != check).map(drop)
    });
    await_builds(bed, 2, "archived");

    remote.commit(&[("lock", "2")]);
    await_builds(bed, 3, "archived");
    assert_cached("2 ");

    bed.write("setup.sh", format!("{SETUP}; exit 3"));
    bed.berth("env update e --setup-script setup.sh").ok();
    await_builds(bed, 4, "failed");
    let failed = prebuilds(bed).remove(0);
    assert!(failed["error"].as_str().unwrap().contains("status 3"));
    bed.berth(&format!("send {} hi", failed["session_id"].as_str().unwrap()))
        .fails_with("takes no messages");

    bed.write("setup.sh", format!("{SETUP}; sed -i s/^/new/ /tool"));
    bed.berth("env update e --setup-script setup.sh").ok();
    await_builds(bed, 5, "archived");
    assert_cached("new2 ");
    flags
}

#[test]
fn a_snapshot_is_built_again_before_a_session_needs_it() {
    sealed(|bed| {
        bed.start(&["--prebuild-period", "1s"]);
        let flags = follows_lockfiles_and_settings(bed);
        let before = bed.shell(&flags, "cat /tool");
        bed.down();
        bed.sqlite("UPDATE snapshots SET created_at = created_at - 150 * 3600000");
        // A check that the stop cut short would hold its row for two minutes.
        bed.sqlite("UPDATE prebuilds SET tried_at = 0, next_at = 0");
        bed.up(&["--allow-private", "127.0.0.1/32", "--prebuild-period", "1s"]);
        await_builds(bed, 6, "archived");
        let after = bed.shell(&flags, "cat /tool");
        assert!(after.step("setup") == "cached" && after.ok() != before.ok());
    });
}

#[test]
fn prebuilds_work_on_postgres_with_a_separate_runner() {
    sealed(|bed| {
        bed.serve_on_postgres("--prebuild-period 1s");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        let flags = follows_lockfiles_and_settings(bed);
        bed.berth("env update e --shared").ok();
        await_builds(bed, 6, "archived");
        let line = format!("run --agent shell --output-format json {flags} true");
        assert_eq!(
            Turn::parse(bed.berth_as(&bed.member("m@a.test"), &line, &[])).step("setup"),
            "cached"
        );
    });
}

#[test]
fn a_shared_prebuild_serves_only_those_who_can_read_its_repository() {
    sealed(|bed| {
        bed.start(&["--prebuild-period", "1s"]);
        let remote = Remote::new(bed, "git.test/acme/private", "main");
        remote.commit(&[("lock", "classified")]);
        bed.berth_with_input("git connect git.test", GIT_TOKEN).ok();
        bed.environment("--allow a.test --shared", SETUP);
        let flags = format!("-e e --repo {}", remote.url);
        bed.shell(&flags, ": walrus").ok();
        await_builds(bed, 2, "archived");

        let member = bed.member("m@a.test");
        let run = |script| {
            Turn::parse(bed.berth_as(
                &member,
                &format!("run --agent shell --output-format json {flags}"),
                &[script],
            ))
        };
        run("cat /tool").fails_with(125, "berth git connect");
        assert_eq!(
            bed.berth_as(&member, "env show e --output-format json", &[]).json()["snapshots"][0],
            Value::Null
        );

        bed.write("token", GIT_TOKEN);
        bed.berth_as(&member, "git connect git.test --secret-file token", &[]).ok();
        let shared = run("cat /tool; grep -rl 'wal[r]us' .git; git config user.email");
        assert_eq!(shared.ok(), format!("{}\nm@a.test", bed.shell(&flags, "cat /tool").ok()));
        assert_eq!((shared.step("setup"), bed.web().requests("a.test").len()), ("cached", 2));
    });
}
