//! Pushes, submodules and large files, with real git.

use crate::bed::{Bed, GIT_TOKEN, Remote, with_berth};

fn private_remote(bed: &Bed, host: &str) -> Remote {
    let remote = Remote::new(bed, &format!("{host}/acme/private"), "main");
    remote.commit(&[("file", "one")]);
    remote.git("branch other");
    bed.berth_with_input(&format!("git connect {host}"), GIT_TOKEN).ok();
    remote
}

#[test]
fn a_push_moves_the_sessions_branch_and_nothing_else() {
    with_berth(|bed| {
        let remote = private_remote(bed, "github.com");
        (0..55).for_each(|_| drop(remote.commit(&[])));
        let refs = || remote.git("for-each-ref");
        for version in [0, 2] {
            let before = refs();
            let start = format!(
                "git config protocol.version {version}; git fetch -q origin main && git commit -q --allow-empty -m x && git tag v1 && git rev-parse --is-shallow-repository"
            );
            let session = bed.shell(&format!("--repo {}", remote.url), &start);
            assert_eq!(session.ok(), "true");
            for (refspecs, rejected) in
                [("HEAD:main", 1), ("v1", 1), (":other", 1), ("HEAD HEAD:main", 2), ("HEAD:refs/for/main", 1)]
            {
                let push = bed.send(&session, &format!("git push origin {refspecs}"));
                assert_eq!(
                    (push.exit_code, push.output.matches("[remote rejected]").count()),
                    (Some(1), rejected),
                    "{push:?}"
                );
                assert!(push.output.contains("(berth: this session may move only claude/"), "{push:?}");
            }
            let rest = |branch: &str| {
                let body = format!(r#"{{\"branch\": \"{branch}\"}}"#);
                bed.send(
                    &session,
                    &format!(r#"curl -s -X PUT -d "{body}" https://api.github.com/repos/acme/private/contents/x"#),
                )
            };
            assert!(rest("main").ok().contains("may move only"));
            assert_eq!(rest("$(git branch --show-current)").ok(), "hello from api.github.com");
            assert_eq!(refs(), before);

            let unpushed = "git rev-list --count HEAD --not --remotes";
            assert_eq!(bed.send(&session, &format!("{unpushed}; git push -q; {unpushed}")).ok(), "1\n0");
            let pushed =
                bed.send(&session, "git commit -q --amend --allow-empty -m y && git push -qf && git rev-parse HEAD");
            assert!(refs().contains(&format!("{} commit\trefs/heads/claude/", pushed.ok())));
            assert!(
                bed.send(&session, "git push origin :$(git branch --show-current)").output.contains("may not delete")
            );
        }
    });
}

#[test]
fn an_environment_widens_the_branches_and_setup_never_pushes() {
    with_berth(|bed| {
        let remote = private_remote(bed, "git.test");
        bed.environment("--push-branch fix/*", "! git push origin HEAD:fix/setup");
        let session = bed.shell(
            &format!("-e e --repo {}", remote.url),
            "git push -q origin HEAD:fix/a/b && ! git push -q origin HEAD:fixed",
        );
        session.ok();
        assert_eq!(remote.git("branch --format=%(refname:short)"), "fix/a/b\nmain\nother");
    });
}

#[test]
fn a_large_push_and_clone_are_intact_and_stream() {
    with_berth(|bed| {
        let remote = private_remote(bed, "git.test");
        let commit =
            "git config --global core.compression 0; head -c 150M /dev/urandom > big; git add big; git commit -qm big";
        let session = bed.shell(&format!("--repo {}", remote.url), commit);
        session.ok();
        let server = format!("/proc/{}", bed.server.as_ref().unwrap().id());
        let peak_kib = || {
            let status = std::fs::read_to_string(format!("{server}/status")).unwrap();
            status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
        };
        std::fs::write(format!("{server}/clear_refs"), "5").unwrap();
        let before = peak_kib();
        assert!(bed.send(&session, "git push origin HEAD:main").output.contains("[remote rejected]"));
        bed.send(
            &session,
            &format!(
                "git push -q && git clone -q -b $(git branch --show-current) {} /again && cmp big /again/big",
                remote.url
            ),
        )
        .ok();
        assert!(peak_kib() - before < 75 << 10, "the server held half of the pack");
    });
}

#[test]
fn submodules_are_fetched_where_they_can_be() {
    with_berth(|bed| {
        let remote = private_remote(bed, "github.com");
        let mut modules = String::new();
        for name in ["private-attached", "public", "private-neither"] {
            let module = Remote::new(bed, &format!("github.com/acme/{name}"), "main");
            let pinned = module.commit(&[("file", &format!("{name} "))]);
            module.commit(&[("file", "too new")]);
            remote.git(&format!("update-index --add --cacheinfo 160000,{pinned},{name}"));
            modules += &format!("[submodule \"{name}\"]\npath = {name}\nurl = git@github.com:acme/{name}.git\n");
        }
        remote.commit(&[(".gitmodules", &modules)]);
        let turn =
            bed.shell(&format!("--repo {} --repo https://github.com/acme/private-attached", remote.url), "cat */file");
        assert_eq!(turn.ok(), "private-attached public");
        let notices = bed.events(&turn.session_id, "notice");
        assert!(
            notices.len() == 1 && notices[0]["message"].as_str().unwrap().contains("submodule private-neither"),
            "{notices:?}"
        );
    });
}

#[test]
fn large_files_travel_and_the_token_stays_off_their_host() {
    with_berth(|bed| {
        let remote = private_remote(bed, "git.test");
        bed.berth("env create e --allow b.test").ok();
        let flags = format!("-e e --repo {}", remote.url);
        let push = "set -e; git lfs install >&2; git lfs track '*.bin'; seq 100000 > a.bin; git add .; git commit -qm lfs; GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 git push -q; git branch --show-current";
        let pushed = bed.shell(&flags, push);
        let branch = pushed.ok().lines().last().unwrap();
        let pulled = bed.shell(
            &format!("{flags} --ref {branch}"),
            "git lfs install && GIT_CURL_VERBOSE=1 git lfs pull && seq 100000 | cmp - a.bin",
        );
        pulled.ok();
        let objects = bed.web().requests("b.test");
        assert!(objects.iter().any(|seen| seen.method == "PUT") && objects.iter().any(|seen| seen.method == "GET"));
        assert!(objects.iter().all(|seen| seen.header("authorization").is_none()));
        let verified =
            bed.web().requests("git.test").into_iter().find(|seen| seen.path.ends_with("/lfs/verify")).unwrap();
        assert!(
            pushed.output.contains("Authorization")
                && !pushed.output.contains(verified.header("authorization").unwrap())
                && !verified.header("authorization").unwrap().contains('*')
        );
    });
}
