//! Starting sessions from the current checkout, in Claude Code's forms, and uploading one that no
//! host has.

use serde_json::json;

use crate::bed::{Checkout, Remote, Turn, sealed, with_berth};

const JSON: &str = "--output-format json";

#[test]
fn the_repository_and_branch_come_from_the_checkout() {
    with_berth(|bed| {
        bed.berth("env update Default --agent shell").ok();
        let remote = Remote::connected(bed, "git.test");
        remote.git("checkout -b feature");
        remote.commit(&[("file", "feature\n")]);
        remote.git("checkout main");
        let here = Checkout::clone_of(bed, "here", &remote);
        let cloud = |flag| here.berth(&format!("{JSON} {flag}"), &["cat file"]);
        bed.shell(&format!("--repo {}", remote.url), "true").ok();
        let first = Turn::parse(cloud("--remote"));
        assert_eq!(
            (first.ok(), first.step("checkout")),
            ("first", "cached"),
            "the default branch has one snapshot"
        );

        here.sh("git checkout -q -b mine origin/feature");
        for url in [
            "git@git.test:acme/app.git",
            "ssh://git@git.test:2222/acme/app",
            "https://me:secret@git.test/acme/app",
        ] {
            here.sh(&format!("git remote set-url origin {url}"));
            let output = cloud("--cloud");
            assert!(!output.stderr.contains("will not have"), "{output:?}");
            assert_eq!(Turn::parse(output).ok(), "feature", "{url}");
        }
        assert!(!bed.has_stored("me:secret"));

        here.sh("git commit -q --allow-empty -m unpushed; echo edit > file");
        let output = cloud("--cloud");
        assert!(
            output.stderr.contains("1 unpushed commit")
                && output.stderr.contains("uncommitted changes"),
            "{output:?}"
        );
        assert_eq!(Turn::parse(output).ok(), "feature");

        here.sh(&format!(
            "git remote set-url origin {}; git checkout -q -f --no-track -b local",
            remote.url
        ));
        let output = cloud("--cloud");
        assert!(output.stderr.contains("local is not pushed"), "{output:?}");
        assert_eq!(Turn::parse(output).ok(), "first");
    });
}

#[test]
fn the_print_forms_create_and_send_without_waiting() {
    with_berth(|bed| {
        bed.berth("env create e --agent shell").ok();
        let remote = Remote::connected(bed, "git.test");
        remote.git("tag v1");
        remote.commit(&[("file", "second\n")]);
        let here = Checkout::clone_of(bed, "here", &remote);
        let created =
            here.berth(&format!("{JSON} --environment e --ref v1 -p"), &["cat file"]).json();
        let (id, url) = (created["session_id"].as_str().unwrap(), created["url"].as_str().unwrap());
        let sent = here.berth(&format!("{JSON} --cloud {url} -p"), &["echo more"]);
        assert_eq!(sent.json(), json!({"ok": true, "session_id": id, "url": url}));
        bed.berth_with_input(&format!("-p --cloud {id}"), "echo piped\r\n").ok();
        assert_eq!(bed.berth(&format!("--cloud {id}")).ok(), "first\nmore\npiped\n");

        bed.berth(&format!("session archive {id}")).ok();
        let refused =
            here.berth(&format!("{JSON} --cloud {id} -p"), &["late"]).fails_with("archived").json();
        assert!(
            refused["ok"] == false && refused["session_id"] == id && refused["error"].is_string()
        );
        here.berth("-p task", &[]).fails_with("--environment");

        assert!(here.berth("--cloud true -e e", &[]).ok().starts_with("Created session_"));
        let shown =
            here.sh(r#"script -qec "echo piped | ../berth --cloud 'cat - file' -e e" /dev/null"#);
        assert!(shown.contains("piped\r\nsecond"), "{shown:?}");
        let bare = here.berth("run -e e true", &[]);
        assert!(
            bare.stderr.contains("no repository")
                && bare.stderr.contains(&format!("--repo {}", remote.url)),
            "{bare:?}"
        );
    });
}

#[test]
fn an_upload_has_history_and_edits_and_leaves_out_what_may_be_secret() {
    sealed(|bed| {
        bed.start(&["--upload-limit", "1MB"]);
        bed.environment("--agent shell", "cat edited > /set-up-from");
        let here = Checkout::new(
            bed,
            "my app",
            "git init -q; for name in edited removed .env prod.tfvars deploy; do echo old > \
             $name; done
            git add .; git commit -qm one; git tag -am v1 v1; git branch side; git commit -q \
             --allow-empty -m two
            echo new > edited; rm removed; echo new > 'added é'; git add added*; echo \
             untracked-secret > notes
            echo env-secret > .env; echo tf-secret > prod.tfvars; printf -- '-----BEGIN RSA \
             PRIVATE KEY-----\\nkey-secret' > deploy",
        );
        let before = here.sh("git status --porcelain; git count-objects; git for-each-ref");
        let look = "pwd; git log --format=%s; git -c core.quotePath=off status --short; cat .env \
                    /set-up-from";
        bed.berth("env use e").ok();
        let output = here.berth(&format!("{JSON} --cloud"), &[look]);
        for named in [".env, deploy, prod.tfvars", "does not track them: notes"] {
            assert!(output.stderr.contains(named), "{output:?}");
        }
        let session = Turn::parse(output);
        assert_eq!(
            session.ok(),
            "/workspace/local/my-app\ntwo\none\n A \"added é\"\n M edited\n D removed\nold\nnew"
        );
        assert_eq!(
            bed.send(&session, "git cat-file --batch-all-objects --batch | grep -ac -- -secret")
                .output,
            "0\n"
        );
        assert_eq!(
            bed.send(&session, "git describe --abbrev=0; git log --format=%s side").ok(),
            "v1\none"
        );
        assert_eq!(
            bed.berth(&format!("session diff {}", session.session_id)).ok(),
            "",
            "the edits are the user's own"
        );
        assert_eq!(here.sh("git status --porcelain; git count-objects; git for-each-ref"), before);

        here.sh("echo newer > edited");
        let again = Turn::parse(here.berth(&format!("run {JSON} --repo ."), &["cat /set-up-from"]));
        assert_eq!(
            (again.ok(), again.step("setup")),
            ("newer", "done"),
            "an upload's snapshot serves no other session"
        );

        let shallow =
            Checkout::new(bed, "shallow", "git clone -q --depth 1 \"file://$PWD/../my app\" .");
        assert_eq!(
            Turn::parse(shallow.berth(&format!("{JSON} --cloud"), &["git log --format=%s"])).ok(),
            "two"
        );

        here.sh("head -c 2M /dev/urandom > edited");
        here.berth("--cloud true", &[]).fails_with("--upload-limit");
        here.berth("run --repo . --pr true", &[]).fails_with("on no git host");
        bed.berth("run --repo ./nowhere true").fails_with("not in a git checkout");
    });
}
