//! Repositories, refs and git tokens.

use crate::bed::{GIT_TOKEN, Remote, with_berth};

#[test]
fn a_session_starts_on_its_own_branch_at_any_kind_of_ref() {
    with_berth(|bed| {
        let remote = Remote::new(bed, "git.test/acme/app", "trunk");
        let old = remote.commit(&[("file", "old")]);
        remote.commit(&[("file", "tagged")]);
        remote.git("tag --annotate --message release v1.0");
        remote.git("checkout -b feature/x");
        remote.commit(&[("file", "feature")]);
        remote.git("checkout trunk");
        remote.commit(&[("file", "tip")]);
        for (git_ref, content) in [
            ("", "tip"),
            ("feature/x", "feature"),
            ("v1.0", "tagged"),
            (&old, "old"),
            (&old[..8], "old"),
        ] {
            let flags = format!(
                "--repo {} {}",
                remote.url,
                if git_ref.is_empty() { String::new() } else { format!("--ref {git_ref}") }
            );
            for status in ["done", "cached"] {
                let turn = bed.shell(
                    &flags,
                    "pwd; git branch --show-current; cat file; git status --porcelain",
                );
                let branch = bed.json(&format!("session show {}", turn.session_id))["branch"]
                    .as_str()
                    .unwrap()
                    .to_owned();
                assert!(branch.starts_with("claude/pwd-git-branch"));
                assert_eq!(
                    (turn.ok(), turn.step("checkout")),
                    (&*format!("/workspace/acme/app\n{branch}\n{content}"), status),
                    "{git_ref}"
                );
            }
        }
    });
}

#[test]
fn a_checkout_is_like_a_developers_clone_whether_it_is_cached_or_not() {
    with_berth(|bed| {
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        remote.commit(&[("file", "first\n")]);
        for line in ["tag -a -m old v1", "tag moved", "tag gone", "branch side", "branch deleted"] {
            remote.git(line);
        }
        (0..60).for_each(|_| drop(remote.commit(&[])));
        bed.environment("", "git tag by-setup; test -e made || echo setup > made");
        let survey = "git describe | cut -d- -f1,2; git merge-base HEAD origin/side; git blame -s \
                      file; git status -s
            git for-each-ref --format='%(refname) %(objectname) %(upstream)' | grep -v -e claude/ \
                      -e by-setup; git tag | grep by-";
        let start = || bed.shell(&format!("-e e --repo {}", remote.url), survey);
        assert!(start().ok().starts_with("v1-60\n"));

        remote.commit(&[("new", "")]);
        for line in
            ["tag -a -m new v2", "tag -f moved", "tag -d gone", "branch -D deleted", "branch added"]
        {
            remote.git(line);
        }
        remote.commit(&[]);
        let cached = start();
        bed.berth("env rebuild e").ok();
        let fresh = start();
        assert_eq!(
            [cached.step("setup"), fresh.step("setup"), cached.ok()],
            ["cached", "done", fresh.ok()]
        );
        assert!(
            fresh.ok().starts_with("v2-1\n") && fresh.ok().contains("origin/added"),
            "{fresh:?}"
        );
        remote.commit(&[("made", "committed")]);
        assert_eq!(
            start().step("setup"),
            "done",
            "a commit has the name of a file that setup made"
        );

        bed.berth("env update e --clone-depth 10").ok();
        assert_eq!(
            bed.shell(
                &format!("-e e --repo {}", remote.url),
                "git rev-parse --is-shallow-repository"
            )
            .ok(),
            "true"
        );
    });
}

#[test]
fn several_repositories_or_an_empty_one_are_checked_out() {
    with_berth(|bed| {
        let (empty, library) = (
            Remote::new(bed, "git.test/acme/new", "main"),
            Remote::new(bed, "github.com/other/lib", "master"),
        );
        library.commit(&[("file", "library")]);
        let flags = format!("--repo {} --repo git@github.com:other/lib.git", empty.url);
        assert_eq!(
            bed.shell(
                &flags,
                "git commit -q --allow-empty -m first && pwd && cat ../../other/lib/file"
            )
            .ok(),
            "/workspace/acme/new\nlibrary"
        );
    });
}

#[test]
fn a_checkout_that_fails_says_why_and_caches_nothing() {
    with_berth(|bed| {
        let (remote, private) = (
            Remote::new(bed, "git.test/acme/app", "main"),
            Remote::new(bed, "git.test/acme/private", "main"),
        );
        remote.commit(&[]);
        private.commit(&[]);
        for (flags, cause) in [
            (format!("--repo {} --ref nope", remote.url), "no branch, tag or commit named nope"),
            (
                format!("--repo {} --ref {}", remote.url, "a".repeat(40)),
                "no branch, tag or commit named aaaa",
            ),
            (format!("--repo {}", private.url), "berth git connect git.test"),
            ("--repo https://git.test/acme/missing".into(), "not found"),
            ("--repo https://unknown.test/acme/app".into(), "cannot reach unknown.test"),
        ] {
            let turn = bed.shell(&flags, "true");
            turn.fails_with(125, cause);
            assert_eq!(turn.step("checkout"), "failed");
        }
        assert_eq!(bed.json("env show Default")["snapshots"], serde_json::json!([]));
        bed.berth(&format!("run --agent shell --repo {} --ref=--upload-pack=x true", remote.url))
            .fails_with("not the name of a branch");
        bed.berth("run --agent shell --ref main true").fails_with("needs a repository");
    });
}

#[test]
fn the_token_opens_only_attached_repositories() {
    with_berth(|bed| {
        let [attached, other, public] = ["private", "private-other", "public"]
            .map(|name| Remote::new(bed, &format!("github.com/acme/{name}"), "main"));
        for remote in [&attached, &other, &public] {
            remote.commit(&[("file", "content")]);
        }
        for host in ["https://github.com", &attached.url] {
            bed.berth_with_input(&format!("git connect {host}"), "a-wrong-token")
                .fails_with("github.com refused this token");
        }
        bed.berth_with_input(&format!("git connect {} --username deploy", attached.url), GIT_TOKEN)
            .ok();
        bed.berth_with_input("git connect GitHub.com", &format!("\u{feff}{GIT_TOKEN}\r\n")).ok();
        let [site_checks, api_checks] =
            ["github.com", "api.github.com"].map(|host| bed.web().requests(host).len());
        let flags = format!("--repo {}", attached.url);
        let session = bed.shell(&flags, "cat file; git fetch -q");
        assert_eq!(session.ok(), "content");
        assert!(
            bed.send(&session, &format!("git ls-remote {}", other.url))
                .output
                .contains("could not read Username")
        );
        bed.send(&session, &format!("git ls-remote {}", public.url)).ok();
        let with_token = bed
            .web()
            .requests("github.com")
            .into_iter()
            .skip(site_checks)
            .filter(|recorded| recorded.header("authorization").is_some());
        assert!(
            with_token
                .map(|recorded| recorded.path)
                .all(|path| path.starts_with("/acme/private.git/"))
        );
        let login =
            format!("Basic {}", bed.sh(&format!("printf deploy:{GIT_TOKEN} | base64 -w0")).ok());
        assert!(
            bed.web()
                .requests("github.com")
                .iter()
                .skip(site_checks)
                .any(|recorded| recorded.header("authorization") == Some(&*login))
        );

        let api = r#"for p in repos/acme/private/issues user; do curl -s -H "Authorization: token $GH_TOKEN" https://api.github.com/$p; done"#;
        bed.send(&session, api).ok();
        let sent: Vec<_> = bed
            .web()
            .requests("api.github.com")
            .iter()
            .skip(api_checks)
            .map(|recorded| {
                recorded.header("authorization").is_some_and(|sent| sent.contains(GIT_TOKEN))
            })
            .collect();
        assert_eq!(sent, [true, false]);

        bed.berth("env create closed --network none").ok();
        let closed = bed.shell(
            &format!("-e closed {flags}"),
            &format!("git fetch -q && git ls-remote {}", public.url),
        );
        assert!(closed.output.contains("github.com is not allowed"), "{closed:?}");

        bed.berth("git disconnect github.com").ok();
        bed.shell(&flags, "cat file").fails_with(125, "berth git connect");
    });
}
