//! `berth init`, a checkout's `berth.yaml`, and the setup that berth detects.

use crate::bed::{Bed, Checkout, MODEL_KEY, Output, Remote, Turn, fixture, sealed, with_berth};

/// Each install asks a.test once.
fn package(after_install: &str) -> String {
    serde_json::json!({
        "dependencies": {"greeting": "file:greeting"},
        "scripts": {
            "postinstall": format!("curl -s https://a.test; {after_install}"),
            "test": "node -p \"require('greeting')\"",
        },
    })
    .to_string()
}

fn cloud(checkout: &Checkout, flags: &str, script: &str) -> Output {
    checkout.berth(&format!("--output-format json --agent shell {flags} --cloud"), &[script])
}

/// All that the model has been sent.
fn told_to_agent(bed: &Bed) -> String {
    let requests = bed.web().requests("api.anthropic.com");
    requests.iter().map(|request| request.json().to_string()).collect()
}

#[test]
fn a_project_is_set_up_with_no_file_and_with_the_one_from_init() {
    sealed(|bed| {
        bed.up(&["--allow-private", "127.0.0.1/32", "--claude-bin", "claude"]);
        bed.berth(&format!("image import default {}", fixture("tools.tar.zst").display())).ok();
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        bed.berth("env update Default --allow a.test").ok();
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        remote.commit(&[
            ("package.json", &package("true")),
            (".npmrc", "audit=false\nupdate-notifier=false\n"),
            ("greeting/package.json", r#"{"name": "greeting", "version": "1.0.0"}"#),
            ("greeting/index.js", "module.exports = 'hello'"),
        ]);
        let repo = format!("--repo {}", remote.url);
        let installs = || bed.web().requests("a.test").len();
        let test = "npm test --silent; git status --porcelain";
        let first = bed.shell(&repo, test);
        assert_eq!((first.ok(), first.step("setup"), installs()), ("hello", "done", 1));
        remote.commit(&[("README", "")]);
        let second = bed.shell(&repo, test);
        assert_eq!((second.ok(), second.step("setup"), installs()), ("hello", "cached", 1));

        let checkout = Checkout::clone_of(bed, "app", &remote);
        checkout.berth("init", &[]).ok();
        checkout.berth("init", &[]).fails_with("[file_exists]");
        let third = Turn::parse(cloud(&checkout, "", test));
        assert_eq!((third.ok(), third.step("setup")), ("hello", "done"));
        assert_eq!(bed.json("env show app")["check"], "npm test");

        remote.commit(&[("package.json", &package("echo no-such-compiler; false"))]);
        let failed = bed.turn(&format!("run {repo}"), "hi");
        assert_eq!((failed.ok(), failed.step("setup"), installs()), ("heard: hi", "failed", 2));
        let notices = serde_json::json!(bed.events(&failed.session_id, "notice")).to_string();
        assert!(notices.contains("no-such-compiler"), "{notices}");
        let told = told_to_agent(bed);
        assert!(told.contains("no-such-compiler") && told.contains("npm test"));
        for status in ["failed", "cached"] {
            let later = bed.shell(&repo, test);
            assert_eq!((later.ok(), later.step("setup"), installs()), ("hello", status, 3));
        }

        bed.berth("env update Default --skip-detection --check make-check").ok();
        let bare = bed.turn(&format!("run {repo}"), "hi");
        assert_eq!((bare.ok(), bare.step("setup"), installs()), ("heard: hi", "skipped", 3));
        assert!(told_to_agent(bed).contains("make-check"));
    });
}

#[test]
fn a_checkouts_file_allows_more_only_after_a_yes() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "git.test");
        let file = |settings: &str| format!("environments:\n  app: {{{settings}}}\n");
        remote.commit(&[("berth.yaml", &file("variables: {A: 1}"))]);
        let checkout = Checkout::clone_of(bed, "app", &remote);
        let declare = |settings: &str| bed.write("app/berth.yaml", file(settings));
        let probe = "echo $A $(curl -sf https://a.test)";
        let run = |flags: &str| Turn::parse(cloud(&checkout, flags, probe)).ok().to_owned();
        let is_refused = |reason: &str| {
            let refused = cloud(&checkout, "", probe).fails_with(reason);
            assert_eq!(refused.json()["code"], "confirmation_required");
        };
        assert_eq!(run(""), "1");
        declare("variables: {A: 2}");
        assert_eq!(run(""), "2");

        declare("variables: {A: 2}, allow: a.test");
        is_refused("+ a.test");
        assert_eq!(bed.json("env show app")["allow"], serde_json::json!([]));
        let in_checkout = "cd app; exec ../berth --agent shell --cloud 'echo went-$((1+1))'";
        for (answer, shown, status) in [("n\r", "nothing was changed", 1), ("y\r", "went-2", 0)] {
            let mut terminal = bed.in_terminal(bed.program("bash").args(["-c", in_checkout]));
            terminal.see("Go ahead?");
            terminal.press(answer);
            terminal.see(shown);
            assert_eq!(terminal.wait(), status);
        }
        assert_eq!(run(""), "2 hello from a.test");

        // What the user changes by hand stays, until the file changes too.
        bed.berth("env update app --env A=by-hand --remove-allow a.test").ok();
        assert_eq!(run(""), "by-hand");
        declare("variables: {A: 3}");
        is_refused("made elsewhere");
        assert_eq!(run("--yes"), "3");
        bed.write("private.env", "A=private");
        declare("env_file: ../private.env");
        is_refused("not in the repository");
        bed.berth("env create open --network full").ok();
        bed.write("app/berth.yaml", "environments: {open: {network: full}}");
        is_refused("network: trusted -> full");

        checkout.sh("git checkout berth.yaml");
        let edit =
            "sed -i 's/A: 1/A: session/' berth.yaml; git commit -qam edit; git push -q origin HEAD";
        let session = Turn::parse(cloud(&checkout, "", edit));
        session.ok();
        let branch = bed.json(&format!("session show {}", session.session_id))["branch"].clone();
        let flags = format!("-e app --repo {} --ref {}", remote.url, branch.as_str().unwrap());
        assert_eq!(bed.shell(&flags, "echo $A").ok(), "1");
        checkout.berth("--teleport", &[&session.session_id]).ok();
        is_refused("A session may have written it");
    });
}
