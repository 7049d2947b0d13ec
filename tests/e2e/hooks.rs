//! Wrappers, lifecycle hooks and the proxy's authorization, on a `process` runner.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::bed::{Bed, Remote, eventually, with_pool};

/// What `env > NAME` wrote.
pub(crate) fn variables(bed: &Bed, name: &str) -> BTreeMap<String, String> {
    bed.await_file(name)
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

#[test]
fn a_wrapper_sets_the_agent_up_and_may_redirect_and_outlive_it() {
    with_pool("", |bed| {
        bed.script("hooks/command", "exit 9");
        bed.script(
            "wrapper",
            r#"env > $BED/seen
            export MINTED=$("$CLAUDE_RUNNER_CLAUDE_BIN" self-hosted-runner decode-token | jq -re .act.email)
            unset CCR_SESSION_ACCOUNT_EMAIL; ulimit -n 333
            trap 'echo torn down > $BED/trap' EXIT
            "$CLAUDE_RUNNER_CLAUDE_BIN" "$@" >/dev/null 2>&1 </dev/null 3>&- &
            wait $!"#,
        );
        bed.write("start.sh", "echo STARTED=$MINTED >> $BERTH_ENV");
        bed.berth("env update p --start-script start.sh").ok();
        let _runner =
            bed.runner("runner", "--exec-path wrapper --hooks-dir hooks --debug-token-dir tokens");
        let session =
            bed.shell("-e p", "echo $MINTED $STARTED [$CCR_SESSION_ACCOUNT_EMAIL] $(ulimit -n)");
        assert_eq!(session.ok(), "owner@localhost owner@localhost [] 333");

        let (hook_env, id) = (variables(bed, "seen"), &session.session_id);
        let token = &hook_env["CLAUDE_CODE_SESSION_ACCESS_TOKEN"];
        assert_eq!(hook_env["CLAUDE_CODE_REMOTE_SESSION_ID"], id.replace("session_", "cse_"));
        assert_eq!(
            format!("session_{}", hook_env["CLAUDE_CODE_REMOTE_SESSION_UUID"].replace('-', "")),
            *id
        );
        assert_eq!(
            [&hook_env["CCR_SESSION_ACCOUNT_EMAIL"], &hook_env["CLAUDE_RUNNER_CLIENT_PLATFORM"]],
            ["owner@localhost", "claude_code_cli"]
        );
        assert!(
            hook_env["ANTHROPIC_BASE_URL"].starts_with(&bed.api().0)
                && hook_env["CLAUDE_CODE_OAUTH_TOKEN"] == *token
        );
        let files = format!(
            "test -d {}; cat {} tokens/{id}.jwt",
            hook_env["CLAUDE_CONFIG_DIR"], hook_env["CLAUDE_SESSION_INGRESS_TOKEN_FILE"]
        );
        assert_eq!(bed.sh(&files).ok(), token.repeat(2));
        bed.suspend(id);
        assert_eq!(bed.await_file("trap"), "torn down");
    });
}

#[test]
fn a_wrapper_that_refuses_a_session_is_ahead_of_all_its_code() {
    with_pool("", |bed| {
        bed.script(
            "wrapper",
            "echo no human creator: $CLAUDE_CODE_SESSION_ACCESS_TOKEN >&2; exit 1",
        );
        bed.write("start.sh", format!("touch {}/ran", bed.scratch.display()));
        bed.berth("env update p --start-script start.sh").ok();
        let runner = bed.runner("runner", "--exec-path wrapper");
        bed.shell("-e p", "true").fails_with(125, "no human creator: [redacted]");
        runner.await_log("is kept at");
        assert!(
            !bed.scratch.join("ran").exists()
                && bed.sh("cat home/runner/_runner/logs/*").ok().contains("no human")
        );
    });
}

#[test]
fn a_checkout_hook_takes_the_place_of_the_clone() {
    with_pool("", |bed| {
        bed.configure_git();
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        remote.commit(&[("file", "tagged\n")]);
        remote.git("tag v1");
        bed.script(
            "hooks/checkout",
            r#"case $CLAUDE_RUNNER_REPO_URL in
            */app.git) env > $BED/seen; git clone -q -b "$CLAUDE_RUNNER_REPO_REF" $BED/git/git.test/acme/app "$CLAUDE_RUNNER_CHECKOUT_PATH" ;;
            */plain) mkdir "$CLAUDE_RUNNER_CHECKOUT_PATH"; echo unpacked > "$CLAUDE_RUNNER_CHECKOUT_PATH/file" ;;
            *) mkdir -p "$CLAUDE_RUNNER_CHECKOUT_PATH/half"; echo the mirror lacks it >&2; exit 4 ;;
            esac"#,
        );
        bed.script("hooks/post-session", r#"env > $BED/after; cd "${CLAUDE_RUNNER_WORKSPACE_PATHS%%:*}"; cat file $CLAUDE_RUNNER_DEBUG_LOG_PATH > $BED/left; exit 1"#);
        let rewrites = "--git-host-rewrite Git.test=inner.test --git-ssh-rewrite inner.test";
        let mut runner =
            bed.runner("runner", &format!("--hooks-dir hooks --drain-grace-sec 60 {rewrites}"));
        let flags =
            format!("-e p --repo {} --ref v1 --repo https://git.test/acme/other", remote.url);
        let session = bed.shell(
            &flags,
            "git branch --show-current | cut -d/ -f1; ls -A ../other; echo edit >> file",
        );
        assert_eq!(session.ok(), "claude");
        assert!(
            bed.events(&session.session_id, "notice")[0]["message"]
                .as_str()
                .unwrap()
                .contains("the mirror lacks it")
        );
        assert!(
            bed.berth(&format!("session diff {}", session.session_id))
                .ok()
                .contains("+++ b/acme/app/file")
        );
        bed.suspend(&session.session_id);

        let (hook_env, after) = (variables(bed, "seen"), variables(bed, "after"));
        assert_eq!(
            [&hook_env["CLAUDE_RUNNER_REPO_URL"], &hook_env["CLAUDE_RUNNER_REPO_REF"]],
            ["git@inner.test:acme/app.git", "v1"]
        );
        for hook in [&hook_env, &after] {
            assert_eq!(
                [&hook["CLAUDE_RUNNER_SESSION_ID"], &hook["CLAUDE_RUNNER_API_BASE_URL"]],
                [&session.session_id, &bed.api().0]
            );
            assert!(
                hook["CLAUDE_CODE_SESSION_ACCESS_TOKEN"].starts_with("sk-ant-cc-")
                    && hook["CLAUDE_RUNNER_SESSION_UUID"].len() == 36
            );
            assert_eq!(hook["CLAUDE_RUNNER_CLIENT_PLATFORM"], "claude_code_cli");
        }
        assert!(
            bed.await_file("left").starts_with("tagged\nedit\nThe session left")
                && !hook_env.contains_key("CLAUDE_RUNNER_CLAUDE_BIN")
        );
        assert!(!std::path::Path::new(&hook_env["CLAUDE_RUNNER_CHECKOUT_PATH"]).exists());

        bed.shell("-e p --repo https://git.test/acme/other", "true")
            .fails_with(125, "status 4: the mirror lacks it");
        bed.shell("-e p --repo https://git.test/acme/plain", "true")
            .fails_with(125, "CLAUDE_RUNNER_SKIP_GIT_VERIFY");
        runner.signal(rustix::process::Signal::TERM);
        runner.wait();
        bed.variables.push(("CLAUDE_RUNNER_SKIP_GIT_VERIFY", "1".into()));
        let _runner = bed.runner("runner", "--hooks-dir hooks");
        assert_eq!(
            bed.shell("-e p --repo https://git.test/acme/plain", "cat file").ok(),
            "unpacked"
        );
    });
}

#[test]
fn a_hook_that_hangs_is_killed_with_its_whole_tree() {
    with_pool("", |bed| {
        let hang = "trap '' TERM; (setsid sleep 1001 &>/dev/null &); env -i setsid sleep 1002 & \
                    sleep 1003";
        bed.script("hooks/post-session", hang);
        bed.script("hooks/checkout", hang);
        bed.berth("env update p --setup-timeout 2s").ok();
        let runner = bed.runner(
            "runner",
            "--hooks-dir hooks --post-session-hook-timeout-sec 1 --drain-grace-sec 60",
        );
        let is_clean =
            || eventually("the tree to go", || (bed.processes().len() == 2).then_some(()));
        bed.shell("-e p --repo https://git.test/acme/app", "true")
            .fails_with(125, "the checkout hook timed out");
        is_clean();
        bed.suspend(&bed.shell("-e p", "true").session_id);
        runner.await_log("the post-session hook timed out");
        is_clean();
    });
}

/// A proxy that wants the authorization which the file `wanted` has at that moment. Its log is the
/// file `passed`.
fn guarded_proxy(bed: &Bed) {
    let (listener, scratch) = (TcpListener::bind("127.0.0.1:3128").unwrap(), bed.scratch.clone());
    let serve = move |mut client: std::net::TcpStream| {
        let mut reader = BufReader::new(client.try_clone()?);
        let head: Vec<_> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        if !head.contains(&format!(
            "Proxy-Authorization: {}",
            std::fs::read_to_string(scratch.join("wanted"))?
        )) {
            return client.write_all(b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n");
        }
        let target = head[0].split(' ').nth(1).unwrap();
        writeln!(
            std::fs::File::options().create(true).append(true).open(scratch.join("passed"))?,
            "{target}"
        )?;
        let mut server = std::net::TcpStream::connect(
            target.trim_start_matches("http://").split('/').next().unwrap(),
        )?;
        match head[0].starts_with("CONNECT") {
            true => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?,
            false => write!(server, "{}\r\n\r\n", head.join("\r\n"))?,
        }
        let mut upstream = server.try_clone()?;
        std::thread::spawn(move || std::io::copy(&mut reader, &mut upstream));
        std::io::copy(&mut server, &mut client)
            .and_then(|_| client.shutdown(std::net::Shutdown::Both))
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(client));
        }
    });
}

#[test]
fn the_runner_and_its_sessions_get_a_changing_proxy_authorization() {
    with_pool("", |bed| {
        guarded_proxy(bed);
        bed.write("variables", "https_proxy=http://127.0.0.1:1\nNO_PROXY=a.test");
        bed.berth("env update p --env-file variables").ok();
        for (flag, value) in [
            ("--proxy-authorization-file", "token"),
            ("--proxy-authorization-command", "cat token"),
        ] {
            let rotate = |value: &str| {
                (bed.write("wanted", value), bed.write("token", format!("{value}\r\n")))
            };
            rotate("Bearer first-value");
            let line = "self-hosted-runner --api-url http://api.test:7000 \
                        --environment-secret-file p.secret --base-dir w --health-port 0";
            let mut command = bed.command(line, &[flag, value]);
            command.envs(
                ["HTTPS_PROXY", "http_proxy", "ALL_PROXY"]
                    .map(|name| (name, "http://127.0.0.1:3128")),
            );
            let mut runner = bed.daemon("runner", &command);
            let session =
                bed.shell("-e p", "curl -s https://a.test http://b.test:8081/; echo [$ALL_PROXY]");
            assert_eq!(session.ok(), "hello from a.test\nhello from b.test\n[]");
            rotate("Bearer second-value");
            assert_eq!(bed.send(&session, "curl -s https://a.test").ok(), "hello from a.test");
            let passed = bed.await_file("passed");
            assert!(
                passed.contains("a.test:443")
                    && passed.contains("http://api.test:7000/v1/runner/claim"),
                "{passed}"
            );

            bed.berth(&format!("session archive {}", session.session_id)).ok();
            assert!(runner.wait() == 0 && !runner.log().contains("-value"));
        }
    });
}
