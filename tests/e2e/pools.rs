//! Pools, their secrets, and what a runner refuses to start with.

use crate::bed::{Bed, Output, with_pool};

fn runner(bed: &Bed, flags: &str, variables: &[(&str, &str)]) -> Output {
    let line = format!("self-hosted-runner --exit-if-unused-min 0.001 --health-port 0 {flags}");
    Output::wait(bed.command(&line, &[]).envs(variables.iter().copied()).spawn().unwrap())
}

#[test]
fn a_secret_is_shown_once_and_can_be_rotated_and_revoked() {
    with_pool("--lease-period 24s", |bed| {
        let (old, old_id) = (
            bed.sh("cat p.secret").ok(),
            bed.json("pool show P")["secrets"][0]["secret_id"].clone(),
        );
        assert!(!bed.has_stored(&old) && !bed.berth("pool show p").ok().contains(&old));
        let mut idle = bed.runner("idle", "--lock-to-account OWNER@localhost");
        let new = bed.berth("pool rotate p").ok();
        bed.write("p.secret", format!("\u{feff}{}\r\n\r\n", new.trim()));
        let mut kept = bed.runner("kept", "");
        assert_eq!(bed.json("pool show p")["runners"].as_array().unwrap().len(), 2);

        bed.berth(&format!("pool revoke p {}", old_id.as_str().unwrap())).ok();
        assert_eq!(idle.wait(), 1);
        idle.await_log(
            "[runner:fatal] poll auth failed: the runner's environment secret was revoked",
        );
        let session = bed.shell("-e p", "echo served");
        assert_eq!(session.ok(), "served");
        let variable = "SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET";
        for secret in [old.as_str(), "berth_wrong"] {
            runner(bed, "--base-dir w", &[(variable, secret)])
                .fails_with("the environment secret is wrong, revoked");
        }
        for (flags, variables) in [
            ("--pool-secret-file p.secret", &[][..]),
            ("", &[("SELF_HOSTED_RUNNER_POOL_SECRET", &*new)]),
        ] {
            let output = runner(bed, &format!("--base-dir w {flags}"), variables);
            assert!(output.status == 0 && output.stderr.contains("deprecated"), "{output:?}");
        }

        bed.berth("pool delete p").ok();
        kept.wait();
        bed.berth(&format!("send {} true", session.session_id)).fails_with("has been deleted");
        assert_eq!(bed.json("pool list").as_array().unwrap().len(), 1);
        bed.berth("pool delete default").fails_with("built-in");
    });
}

#[test]
fn a_process_pool_refuses_what_it_cannot_do_and_only_owners_manage_pools() {
    with_pool("", |bed| {
        bed.write("setup.sh", "true");
        for (flags, cause) in [
            ("", "a network level below full"),
            ("--network full --setup-script setup.sh", "a setup script"),
            ("--network full --memory 1GiB", "limits on CPU, memory or disk"),
        ] {
            bed.berth(&format!("env create e --pool p {flags}")).fails_with(cause);
        }
        let credential = |name| {
            bed.berth_with_input(&format!("credential add {name} --name k --host api.test"), "key")
        };
        credential("p").fails_with("cannot have credentials");
        bed.berth("env create e --network full").ok();
        credential("e").ok();
        bed.berth("env update e --pool p").fails_with("cannot have credentials");
        bed.berth("env update e --pool nowhere").fails_with("no pool");
        bed.berth("env update p --pool default").fails_with("own environment");
        bed.berth("env archive p").fails_with("berth pool delete");
        bed.berth("pool create P").fails_with("exists already");

        bed.write("variables", "GREETING=hello");
        bed.berth("env create configured --pool p --network full --env-file variables").ok();
        let _runner = bed.runner("runner", "");
        bed.variables[1].1 = bed.json("user add member@a.test")["token"].as_str().unwrap().into();
        for line in ["create q", "show p", "rotate p", "delete p", "rotate-token-key"] {
            bed.berth(&format!("pool {line}")).fails_with("role owner");
        }
        bed.berth("env create mine --pool p --network full --env-file variables").ok();
        assert_eq!(
            bed.shell("-e mine", "echo $GREETING $CCR_SESSION_ACCOUNT_EMAIL").ok(),
            "hello member@a.test"
        );
    });
}

#[test]
fn a_runner_says_why_it_will_not_start() {
    with_pool("", |bed| {
        bed.script("hooks/checkout", "true");
        bed.script("wrapper", "true");
        bed.write("unusable/post-session", "#!/bin/sh\n");
        let refused = |flags: &str, variables: &[(&str, &str)], cause: &str| {
            let base = if flags.contains("--isolation") || flags.contains("--base-dir") {
                ""
            } else {
                "--base-dir w"
            };
            runner(bed, &format!("--environment-secret-file p.secret {base} {flags}"), variables)
                .fails_with(cause);
        };
        for (flags, cause) in [
            ("--isolation container --data-dir d", "has the isolation process"),
            ("--isolation container --exec-path wrapper", "needs --isolation process"),
            (
                "--isolation container --hooks-dir hooks",
                "a checkout hook needs --isolation process",
            ),
            ("--persistent", "needs --isolation container"),
            ("--hooks-dir unusable", "chmod +x"),
            ("--hooks-dir missing", "does not exist"),
            ("--base-dir /proc/berth", "cannot create or write to base directory"),
            ("--lock-to-account nobody@a.test", "there is no user"),
            ("--release-idle-session-min 10081", "at most 10080"),
            ("--drain-grace-sec 604801", "at most 604800"),
            ("--drain-wait-sec 86401", "at most 86400"),
            ("--retire-at 1800000000000", "seconds since 1970"),
            ("--proxy-authorization-file p.secret", "HTTPS_PROXY"),
        ] {
            refused(flags, &[], cause);
        }
        refused(
            "",
            &[("SELF_HOSTED_RUNNER_DRAIN_WAIT_MS", "5s")],
            "SELF_HOSTED_RUNNER_DRAIN_WAIT_MS is \"5s\"",
        );
        let both = [
            ("SELF_HOSTED_RUNNER_PROXY_AUTHORIZATION_COMMAND", "true"),
            ("HTTPS_PROXY", "http://127.0.0.1:1"),
        ];
        refused("--proxy-authorization-file p.secret", &both, "only one of");
        let _first = bed.runner("taken", "");
        refused("--base-dir home/taken", &[], "another runner is using it");

        let startup_log = |flags: &str, variables: &[(&str, &str)]| {
            runner(
                bed,
                &format!("--environment-secret-file p.secret --base-dir w {flags}"),
                variables,
            )
            .ok()
        };
        assert!(
            startup_log("", &[("SELF_HOSTED_RUNNER_RETIRE_AT", "12")])
                .contains("A drain takes up to 80 seconds")
        );
        assert!(
            startup_log("--defer-shutdown-max-min 1", &[])
                .contains("a shutdown takes up to 215 seconds")
        );
        let long = [("SELF_HOSTED_RUNNER_DRAIN_WAIT_MS", "99999999999")];
        assert!(startup_log("", &long).contains("up to 2147563 seconds"), "a variable is clamped");
        assert!(
            startup_log("--drain-wait-sec 10 --push-outcome-on-release", &long)
                .contains("up to 120 seconds"),
            "a flag wins"
        );
    });
}

#[test]
fn setup_makes_a_pool_whose_cheat_sheet_works_and_doctor_examines_its_runner() {
    with_pool("", |bed| {
        let made = bed.json("self-hosted-runner setup --name guided");
        bed.berth("self-hosted-runner setup --name other").fails_with("exists already");
        assert_eq!(bed.sh("stat -c %a runner-setup/environment-secret").ok(), "600\n");
        let start = format!("./{} --log-file own.log", made["command"].as_str().unwrap());
        let doctor = |more: &str| {
            bed.sh(&format!(
                "{} {more} --output-format json",
                start.replace("runner --", "runner doctor --")
            ))
        };
        let status = |report: &Output, name: &str| {
            report.json()["checks"]
                .as_array()
                .unwrap()
                .iter()
                .find(|check| check["name"] == name)
                .unwrap()["status"]
                .clone()
        };
        assert_eq!(status(&doctor(""), "runner"), "warning");

        let _runner =
            bed.daemon("runner", bed.program("bash").args(["-c", &format!("exec {start}")]));
        let line = bed
            .await_file("runner-setup/CHEAT-SHEET.md")
            .lines()
            .find(|line| line.contains("berth run "))
            .unwrap()
            .to_owned();
        bed.sh(&format!("./{}", line.trim())).ok();
        let report = doctor("");
        assert_eq!(["server", "runner", "log", "git"].map(|name| status(&report, name)), ["ok"; 4]);
        assert_eq!(
            bed.sh("stat -c %a own.log; grep -c 'Picked up session' own.log").ok(),
            "600\n1\n"
        );
        bed.write("runner-setup/environment-secret", "berth_wrong");
        let report = doctor("");
        assert!(report.status == 1 && status(&report, "server") == "failed");
    });
}
