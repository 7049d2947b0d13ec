//! Pushes, submodules and large files, with real git.

use crate::bed::{Bed, GIT_TOKEN, Remote, eventually, with_berth};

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
        bed.berth("env create shallow --clone-depth 50").ok();
        let refs = || remote.git("for-each-ref");
        for version in [0, 2] {
            let before = refs();
            let start = format!(
                "git config protocol.version {version}; git fetch -q origin main && git commit -q \
                 --allow-empty -m x && git tag v1 && git rev-parse --is-shallow-repository"
            );
            let session = bed.shell(&format!("-e shallow --repo {}", remote.url), &start);
            assert_eq!(session.ok(), "true");
            for (refspecs, rejected) in [
                ("HEAD:main", 1),
                ("v1", 1),
                (":other", 1),
                ("HEAD HEAD:main", 2),
                ("HEAD:refs/for/main", 1),
            ] {
                let push = bed.send(&session, &format!("git push origin {refspecs}"));
                assert_eq!(
                    (push.exit_code, push.output.matches("[remote rejected]").count()),
                    (Some(1), rejected),
                    "{push:?}"
                );
                assert!(
                    push.output.contains("(berth: this session may push only to claude/"),
                    "{push:?}"
                );
            }
            let rest = |branch: &str| {
                let body = format!(r#"{{\"branch\": \"{branch}\"}}"#);
                bed.send(
                    &session,
                    &format!(r#"curl -s -X PUT -d "{body}" https://api.github.com/repos/acme/private/contents/x"#),
                )
            };
            assert!(rest("main").ok().contains("may push only to"));
            assert_eq!(rest("$(git branch --show-current)").ok(), "hello from api.github.com");
            assert_eq!(refs(), before);

            let leak = "echo PASSWORD=1 > .env; git add .env; git commit -qm leak; git push \
                        --no-verify; git reset -q --hard HEAD~";
            assert!(
                bed.send(&session, leak).ok().contains("these files look like credentials: .env.")
            );
            assert_eq!(refs(), before);

            let unpushed = "git rev-list --count HEAD --not --remotes";
            assert_eq!(
                bed.send(&session, &format!("{unpushed}; git push -q; {unpushed}")).ok(),
                "1\n0"
            );
            let pushed = bed.send(
                &session,
                "git commit -q --amend --allow-empty -m y && git push -qf && git rev-parse HEAD",
            );
            assert!(refs().contains(&format!("{} commit\trefs/heads/claude/", pushed.ok())));
            assert!(
                bed.send(&session, "git push origin :$(git branch --show-current)")
                    .output
                    .contains("may not delete")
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
        let commit = "git config --global core.compression 0; head -c 150M /dev/urandom > big; \
                      git add big; git commit -qm big";
        let session = bed.shell(&format!("--repo {}", remote.url), commit);
        session.ok();
        let server = format!("/proc/{}", bed.server.as_ref().unwrap().id());
        let peak_kib = || {
            let status = std::fs::read_to_string(format!("{server}/status")).unwrap();
            status
                .split("VmHWM:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        std::fs::write(format!("{server}/clear_refs"), "5").unwrap();
        let before = peak_kib();
        assert!(
            bed.send(&session, "git push origin HEAD:main").output.contains("[remote rejected]")
        );
        bed.send(
            &session,
            &format!(
                "git push -q && git clone -q -b $(git branch --show-current) {} /again && cmp big \
                 /again/big",
                remote.url
            ),
        )
        .ok();
        assert!(peak_kib() - before < 75 << 10, "the server held half of the pack");
    });
}

/// libcurl 7.88 corrupts an HTTP/2 upload when its socket fills. Whether it fills is a matter of
/// timing, so this checks the two things that rule it out, and then sizes on both sides of frames,
/// windows and git's buffer.
#[test]
fn uploads_of_every_size_arrive_whole() {
    with_berth(|bed| {
        let remote = private_remote(bed, "git.test");
        bed.berth("env create e").ok();
        bed.berth_with_input("credential add e --name api --host api.test", "a-long-enough-secret")
            .ok();
        let version = "for host in git.test api.test; do curl -so /dev/null -w '%{http_version} ' https://$host/; done";
        let session = bed.shell(&format!("-e e --repo {}", remote.url), version);
        assert_eq!(session.ok().trim(), "1.1 2");
        let settings = r"printf 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\nnot a frame' |
            openssl s_client -quiet -alpn h2 -connect api.test:443 2>/dev/null | od -An -tx1 | tr -d ' \n'";
        assert!(
            bed.send(&session, settings).output.contains("00040000ffff"),
            "the window of a stream"
        );

        let sweep = "set -eo pipefail
            for size in 1 16384 65535 65536 262264 300000 393372 \
                     524300 786606 1047000 1048576 3000000; do
                head -c $size /dev/urandom \
                     > file; git commit -qam $size; git push -q origin HEAD
                curl -sS \
                     -T file https://api.test/echo | cmp - file
                curl -sS -T - https://api.test/echo \
                     < file | cmp - file
            done
            git rev-parse HEAD";
        let swept = bed.send(&session, sweep);
        assert!(remote.git("for-each-ref").contains(swept.ok()));
        remote.git("fsck --strict");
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
            modules += &format!(
                "[submodule \"{name}\"]\npath = {name}\nurl = git@github.com:acme/{name}.git\n"
            );
        }
        remote.commit(&[(".gitmodules", &modules)]);
        let turn = bed.shell(
            &format!("--repo {} --repo https://github.com/acme/private-attached", remote.url),
            "cat */file",
        );
        assert_eq!(turn.ok(), "private-attached public");
        let notices = bed.events(&turn.session_id, "notice");
        assert!(
            notices.len() == 1
                && notices[0]["message"].as_str().unwrap().contains("submodule private-neither"),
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
        let push = "set -e; git lfs install >&2; git lfs track '*.bin'; seq 100000 > a.bin; git \
                    add .; git commit -qm lfs; GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 \
                    git push -q; git branch --show-current";
        let pushed = bed.shell(&flags, push);
        let branch = pushed.ok().lines().last().unwrap();
        let pulled = bed.shell(
            &format!("{flags} --ref {branch}"),
            "git lfs install && GIT_CURL_VERBOSE=1 git lfs pull && seq 100000 | cmp - a.bin",
        );
        pulled.ok();
        let objects = bed.web().requests("b.test");
        assert!(
            objects.iter().any(|recorded| recorded.method == "PUT")
                && objects.iter().any(|recorded| recorded.method == "GET")
        );
        assert!(objects.iter().all(|recorded| recorded.header("authorization").is_none()));
        let verified = bed
            .web()
            .requests("git.test")
            .into_iter()
            .find(|recorded| recorded.path.ends_with("/lfs/verify"))
            .unwrap();
        assert!(
            pushed.output.contains("Authorization")
                && !pushed.output.contains(verified.header("authorization").unwrap())
                && !verified.header("authorization").unwrap().contains('*')
        );
    });
}

#[test]
fn a_repositorys_large_files_and_downloads_need_no_network_level() {
    with_berth(|bed| {
        let remote = private_remote(bed, "github.com");
        bed.berth("env create e --network none").ok();
        let flags = format!("-e e --repo {}", remote.url);
        let push = "set -e; git lfs install >&2; git lfs track '*.bin'; head -c 3M /dev/urandom > \
                    a.bin; seq 9 > b.bin; git add .; git commit -qm lfs; git push -q
            echo $(git branch --show-current) $(cat *.bin | sha256sum)";
        let pushed = bed.shell(&flags, push);
        let (branch, sum) = pushed.ok().lines().last().unwrap().split_once(' ').unwrap();
        assert_eq!(bed.web().requests("lfs.github.com").len(), 2);
        let session = bed.shell(
            &format!("{flags} --ref {branch}"),
            "git lfs install >/dev/null; git lfs pull; echo $(cat *.bin | sha256sum)",
        );
        assert!(session.ok().ends_with(sum), "{session:?}");

        let get = |url: &str| {
            bed.send(
                &session,
                &format!("curl -s -H \"Authorization: token $GH_TOKEN\" https://{url}"),
            )
            .ok()
            .to_owned()
        };
        assert!(
            get("github-cloud.githubusercontent.com/alambic/media/1/other").contains("not allowed")
        );
        assert_eq!(get("raw.githubusercontent.com/acme/private/main/file"), "from acme/private");
        assert_eq!(get("codeload.github.com/acme/private/tar.gz/main"), "from acme/private");
        assert!(get("raw.githubusercontent.com/acme/public/main/file").contains("not allowed"));
        bed.berth("env update e --network trusted").ok();
        eventually("the new level", || {
            (get("raw.githubusercontent.com/acme/public/main/file") == "from acme/public")
                .then_some(())
        });
        assert_eq!(get("raw.githubusercontent.com/acme/private-other/main/file"), "404: Not Found");
    });
}

#[test]
fn a_session_is_told_of_a_moved_repository_and_of_a_missing_permission() {
    with_berth(|bed| {
        private_remote(bed, "github.com");
        let (old, moved) = (
            "--repo https://github.com/acme/private-old",
            "has moved to https://github.com/acme/private",
        );
        bed.shell(old, "true").fails_with(125, moved);
        bed.berth(&format!("run --agent shell {old} --from-pr 1 true")).fails_with(moved);

        let remote = Remote::new(bed, "github.com/acme/workflows", "main");
        remote.commit(&[]);
        let push = "mkdir -p .github/workflows; touch .github/workflows/ci.yml; git add .; git \
                    commit -qm ci; git push";
        let session = bed.shell(&format!("--repo {}", remote.url), push);
        assert!(session.output.contains("[remote rejected]"), "{session:?}");
        let refusals = bed.events(&session.session_id, "egress_denied");
        assert!(
            refusals[0]["message"].as_str().unwrap().contains("Workflows: Read and write"),
            "{refusals:?}"
        );
    });
}
