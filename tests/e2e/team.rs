//! Tokens, sharing, ceilings, the audit log and the sealing key.

use serde_json::{Value, json};

use crate::bed::{
    Bed, MODEL_KEY, Output, Remote, Turn, eventually, for_both_databases, sealed, with_berth,
};

for_both_databases!(
    sharing_revoking_and_disabling_end_streams,
    ceilings_are_enforced_and_every_change_is_audited,
    the_sealing_key_changes_while_a_session_works
);

fn shell_as(bed: &Bed, token: &str, line: &str, script: &str) -> Turn {
    Turn::parse(bed.berth_as(token, &format!("{line} --output-format json"), &[script]))
}

/// Follows a session with curl, and returns once it has begun to. curl ends when the server ends
/// the stream.
fn follow(bed: &Bed, token: &str, session: &str) -> std::process::Child {
    let (header, url) = (
        format!("authorization: Bearer {token}"),
        format!("{}/v1/sessions/{session}/events", bed.api().0),
    );
    let mut curl = bed
        .program("curl")
        .args(["-sfN", "--max-time", "100", "-H", &header, &url])
        .spawn()
        .unwrap();
    std::io::Read::read_exact(curl.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    curl
}

fn sharing_revoking_and_disabling_end_streams(bed: &mut Bed) {
    let [dev, peer] = ["dev@a.test", "peer@a.test"].map(|email| bed.member(email));
    let id = &shell_as(bed, &dev, "run --agent shell", "echo 100% walrus").session_id;
    bed.berth(&format!("session show {id}")).fails_with("no such session");
    bed.berth_as(&dev, "session share", &[id]).ok();
    assert!(bed.berth_as(&peer, "session events", &[id]).ok().contains("walrus"));
    assert_eq!(
        ["session list", "session list --shared"]
            .map(|line| bed.berth_as(&peer, line, &[]).ok().contains(id)),
        [false, true]
    );
    bed.berth_as(&peer, "send", &[id, "true"]).fails_with("Only its owner");
    let stream = follow(bed, &peer, id);
    bed.berth_as(&dev, "session unshare", &[id]).ok();
    shell_as(bed, &dev, &format!("send {id}"), "echo private again");
    assert!(!Output::wait(stream).ok().contains("private again"));

    let made =
        bed.berth_as(&dev, "token create ci --expires-in 1h --output-format json", &[]).json();
    let token = made["token"].as_str().unwrap();
    let child = bed.berth_as(token, "token create child --output-format json", &[]).json();
    assert_eq!(child["expires_at"], made["expires_at"]);
    let child = child["token"].as_str().unwrap();
    bed.berth_as(child, "routine create alert --agent shell --prompt true", &[]).ok();
    bed.berth_as(child, "routine token alert", &[]).ok();
    bed.berth_as(&peer, "token revoke", &[made["token_id"].as_str().unwrap()])
        .fails_with("no such token");
    let stream = follow(bed, token, id);
    let revoked = bed.berth_as(&dev, "token revoke", &[made["token_id"].as_str().unwrap()]);
    assert!(
        revoked.stderr.contains("the token child")
            && revoked.stderr.contains("the token of the routine alert")
    );
    bed.berth_as(child, "session list", &[]).fails_with("expired or been revoked");
    assert_eq!(
        bed.berth_as(&dev, "routine show alert --output-format json", &[]).json()["has_token"],
        false
    );
    Output::wait(stream).ok();
    bed.berth_as(token, "session list", &[]).fails_with("expired or been revoked");
    let brief = bed.berth_as(&dev, "token create brief --expires-in 8s", &[]).ok();
    Output::wait(follow(bed, brief.trim(), id)).ok();

    bed.berth_as(&dev, "routine create nightly --agent shell --prompt true --cron @daily", &[])
        .ok();
    shell_as(bed, &dev, &format!("send {id} --detach"), "sleep 444");
    bed.await_process("sleep 444");
    let stream = follow(bed, &dev, id);
    bed.berth_as(&peer, "user disable dev@a.test", &[]).fails_with("role owner");
    bed.berth("token create spy --user dev@a.test").fails_with("still has a token");
    bed.berth("user disable DEV@a.test").ok();
    Output::wait(stream).ok();
    eventually("its sandbox to end", || {
        bed.processes().iter().all(|line| !line.starts_with("sleep")).then_some(())
    });
    bed.berth("user enable dev@a.test").ok();
    bed.berth_as(&dev, "session list", &[]).fails_with("expired or been revoked");
    let dev = bed.berth("token create again --user dev@a.test").ok();
    assert!(bed.berth_as(dev.trim(), "session show", &[id]).ok().contains("archived"));
    assert!(
        bed.berth_as(dev.trim(), "routine show nightly", &[])
            .ok()
            .contains("its owner was disabled")
    );
    bed.berth("user role owner@localhost member").fails_with("stays an owner");

    // A lost token is replaced, and nothing else of its user's ends.
    let lost = dev.trim();
    bed.berth_as(lost, "routine resume nightly", &[]).ok();
    bed.berth_as(lost, "routine token nightly", &[]).ok();
    bed.berth_as(&peer, "token create new --user dev@a.test --replace", &[])
        .fails_with("role owner");
    bed.berth("token create new --user owner@localhost --replace")
        .fails_with("only another user's");
    let new = bed.berth("token create new --user dev@a.test --replace").ok();
    bed.berth_as(lost, "session list", &[]).fails_with("expired or been revoked");
    let routine = bed.berth_as(new.trim(), "routine show nightly --output-format json", &[]).json();
    assert_eq!(json!([routine["paused"], routine["has_token"]]), json!([false, false]));
    let entry: Value = serde_json::from_str(
        bed.berth("audit").ok().lines().rfind(|line| line.contains("/v1/tokens")).unwrap(),
    )
    .unwrap();
    assert!(entry["detail"]["revoked"].as_array().unwrap().contains(&routine["id"]), "{entry}");
    bed.berth("user role dev@a.test owner").ok();
    bed.berth_as(new.trim(), "token create mine --user owner@localhost --replace", &[])
        .fails_with("server's own account");
}

fn ceilings_are_enforced_and_every_change_is_audited(bed: &mut Bed) {
    let dev = &bed.member("dev@a.test");
    bed.write("secret", "api-secret-1234");
    bed.write("variables", "WHO=private-value");
    bed.berth_as(dev, "env create open --agent shell --network full --env-file variables", &[])
        .ok();
    bed.berth_as(dev, "credential add open --name api --host api.test --secret-file secret", &[])
        .ok();
    let reach = "for url in a.test b.test b.test:8443 api.test; do curl -sf https://$url \
                 >/dev/null && echo $url; done | xargs";
    let session = shell_as(bed, dev, "run -e open", reach);
    let reaches = |expected: &str| {
        eventually(expected, || {
            (shell_as(bed, dev, &format!("send {}", session.session_id), reach).ok() == expected)
                .then_some(())
        })
    };
    reaches("a.test b.test b.test:8443 api.test");
    bed.berth_as(dev, "team set --deny a.test", &[]).fails_with("role owner");
    bed.berth("team set --deny b.test --deny *.example.com").ok();
    reaches("a.test api.test");
    bed.berth("team set --max-network trusted --max-memory 512MiB --max-cpus 1 --image default")
        .ok();
    reaches("");
    bed.berth("image import other rootfs.tar.zst").ok();
    for (flags, cause) in [
        ("--network custom", "level custom"),
        ("--allow a.test", "host a.test"),
        ("--memory 1GiB", "memory"),
        ("--cpus 2", "2 CPUs"),
        ("--image other", "image other"),
    ] {
        bed.berth_as(dev, &format!("env create more {flags}"), &[]).fails_with(cause);
    }
    bed.berth_as(dev, "credential add open --name more --host a.test --secret-file secret", &[])
        .fails_with("credentials");
    assert_ne!(
        shell_as(bed, dev, "run --agent shell", "head -c 900M /dev/zero | tail").exit_code,
        Some(0)
    );
    bed.pool("p", "");
    bed.berth_as(dev, "run -e open true", &[]).ok();
    bed.berth("team set --unset max-network").ok();
    bed.berth_as(dev, "env create bare --pool p --network full --agent shell", &[]).ok();
    bed.berth_as(dev, "run -e bare true", &[]).fails_with("isolation process");

    bed.berth("env create team --shared --network full --agent shell").ok();
    bed.berth("team set --default-environment Default").fails_with("no shared environment");
    bed.berth("team set --default-environment TEAM").ok();
    assert_eq!(shell_as(bed, dev, "run", reach).ok(), "a.test b.test b.test:8443 api.test");
    bed.berth_as(dev, "env use open", &[]).ok();
    assert_eq!(shell_as(bed, dev, "run", reach).ok(), "a.test api.test");

    bed.berth_as(dev, "audit", &[]).fails_with("role owner");
    let text = bed.berth("audit --since 1h").ok();
    let log: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = |action: &str| log.iter().find(|entry| entry["action"] == action).unwrap();
    assert_eq!(
        json!([first("PATCH /v1/team")["user"], first("PATCH /v1/team")["status"]]),
        json!(["dev@a.test", 403])
    );
    let detail = &first("POST /v1/environments")["detail"];
    assert_eq!(json!([detail["network"], detail["variables"]]), json!(["full", ["WHO"]]));
    assert_eq!(
        first("PATCH /v1/team")["summary"],
        "dev@a.test tried to change the team's settings, which was not allowed"
    );
    let changed = bed.berth("audit --sentences --user owner@localhost --search DEFAULT").ok();
    assert!(changed.contains("default environment from none to team"), "{changed}");
    assert!(!changed.contains("dev@a.test tried"), "{changed}");
    assert_eq!(first("POST /v1/sessions")["detail"]["session_id"], *session.session_id);
    assert!(
        ["api-secret", "private-value", "curl", dev].iter().all(|secret| !text.contains(secret))
            && !text.contains("GET ")
    );
}

fn the_sealing_key_changes_while_a_session_works(bed: &mut Bed) {
    bed.berth("env create e --agent shell").ok();
    bed.berth_with_input("credential add e --name api --host api.test", "api-secret-1234").ok();
    bed.berth_with_input("model connect", MODEL_KEY).ok();
    bed.berth_with_input("webhook add hook --on needs_input", "https://b.test/").ok();
    let turn = bed.start_turn(
        "run -e e",
        "until [[ $(curl -sf https://api.test/ https://mirror.test/stop) == *stop ]]; do sleep \
         0.1; done",
    );
    eventually("its first request", || bed.web().requests("api.test").pop());

    let is_operators = bed.scratch.join("key").exists();
    let file = if is_operators {
        bed.scratch.join("key")
    } else {
        bed.data_dir().join("control/sealing.key")
    };
    let keys = || std::fs::read_to_string(&file).unwrap();
    let oldest = keys();
    for _ in 0..2 {
        if is_operators {
            bed.berth("team rotate-key").fails_with("has one key");
            bed.write(
                "key",
                format!("\u{feff}{}\r\n{}", keys().trim(), bed.sh("openssl rand -hex 32").ok()),
            );
        }
        assert!(bed.json("team rotate-key")["resealed"].as_u64() >= Some(3));
        if is_operators {
            bed.write("key", keys().lines().last().unwrap());
        }
    }
    assert!(!keys().contains(oldest.trim()));
    bed.write("mirror/stop", "stop");
    bed.berth("env update e --allow mirror.test").ok();
    Turn::parse(Output::wait(turn)).ok();
    assert!(
        bed.web()
            .requests("api.test")
            .iter()
            .all(|recorded| recorded.header("authorization") == Some("Bearer api-secret-1234"))
    );

    // Nothing needs an earlier key.
    std::fs::write(&file, keys().lines().last().unwrap()).unwrap();
    bed.berth_with_input("git connect git.test", "token").ok();
    if !is_operators {
        bed.down();
        bed.up(&["--allow-private", "127.0.0.1/32", "--claude-bin", "claude"]);
    }
    bed.berth("webhook test hook").ok();
    assert_eq!(bed.turn("run -e e --agent claude", "hello").ok(), "heard: hello");
}

#[test]
fn a_suspended_sessions_pull_request_can_be_opened_later() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "github.com");
        let session = bed.shell(&format!("--repo {}", remote.url), "echo one > file");
        bed.suspend(&session.session_id);
        assert_eq!(
            bed.berth(&format!("session pr {}", session.session_id)).ok(),
            "https://github.com/acme/app/pull/1\n"
        );
        for word in ["two", "three"] {
            bed.send(&session, &format!("echo {word} > file")).ok();
            bed.suspend(&session.session_id);
            assert_eq!(
                remote.git(&format!(
                    "show {}:file",
                    bed.web().github().pulls[0]["head"]["ref"].as_str().unwrap()
                )),
                word
            );
        }
    });
}

#[test]
fn a_foreign_host_header_is_refused() {
    sealed(|bed| {
        bed.serve("--public-url http://a.test:7000 --allow-host B.test");
        let status = |host: &str, path: &str| {
            let token = bed.api().1;
            bed.sh(&format!("curl -so /dev/null -w '%{{http_code}}' -H 'Host: {host}' --oauth2-bearer {token} http://127.0.0.1:7000{path}")).ok()
        };
        for path in ["/", "/v1/me", "/assets/console.js"] {
            let hosts = [
                "a.test:7000",
                "b.test",
                "localhost:1",
                "[::1]:7000",
                "api.test",
                "a.test.api.test",
                "x y",
            ];
            assert_eq!(
                hosts.map(|host| status(host, path)).join(" "),
                "200 200 200 200 403 403 403",
                "{path}"
            );
        }
        assert_eq!(status("api.test", "/healthz"), "200");
    });
}
