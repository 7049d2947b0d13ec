//! Getting a session's work: its diff, a pull request, an existing branch, and teleport.

use serde_json::json;

use crate::bed::{Bed, Checkout, Remote, Turn, with_berth};

const WORK: &str = "echo committed >> file; git commit -qam one; echo edited >> file
    printf '\\0\\1' > binary; echo ignored > .git/info/exclude; touch ignored";

fn branch(bed: &Bed, session: &Turn) -> String {
    bed.json(&format!("session show {}", session.session_id))["branch"].as_str().unwrap().to_owned()
}

#[test]
fn the_diff_is_a_patch_of_all_the_work_and_changes_nothing() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "git.test");
        let session =
            bed.shell(&format!("--repo {}", remote.url), &format!("{WORK}; git status --short"));
        let id = &session.session_id;
        let patch = bed.berth(&format!("session diff {id}")).ok();
        bed.write("patch", &patch);
        let here = Checkout::clone_of(bed, "here", &remote);
        assert_eq!(
            here.sh("git apply ../patch; ls; cat file"),
            "binary\nfile\nfirst\ncommitted\nedited"
        );
        assert_eq!(bed.send(&session, "git status --short").ok(), session.ok());

        bed.suspend(id);
        let listed = bed.json(&format!("session diff {id} --stat"));
        assert_eq!(listed["files"][1]["patch"], "@@ -1 +1,3 @@\n first\n+committed\n+edited\n");
        assert_eq!(bed.events(id, "claimed").len(), 1, "the changes were read as it stopped");
        let fork = bed.json(&format!("session fork {id}"));
        let fork = fork["session_id"].as_str().unwrap();
        assert_eq!(bed.json(&format!("session diff {fork} --stat")), listed);
        assert!(bed.events(fork, "claimed").is_empty());
        bed.berth(&format!("session archive {id}")).ok();
        assert_eq!(bed.json(&format!("session diff {id}"))["diff"], patch);
        bed.await_state(id, "archived");
        bed.berth(&format!("session unarchive {id}")).ok();
        bed.send(&session, "rm -rf .git").ok();
        bed.berth(&format!("session diff {id}")).fails_with("is gone");
        bed.berth(&format!("session diff {}", bed.shell("", "true").session_id))
            .fails_with("no repository");
    });
}

#[test]
fn a_pull_request_that_the_agent_opened_is_reused() {
    with_berth(|bed| {
        let flags = format!("--repo {} --pr", Remote::connected(bed, "github.com").url);
        bed.berth("env create quiet --commit-trailer=false").ok();
        let opens_its_own = r#"echo own >> file; git commit -qam own; git push -q; git log -1 --format=%B
            curl -so /dev/null https://api.github.com/repos/acme/app/pulls -d "{\"head\": \"$(git branch --show-current)\"}""#;
        let quiet = bed.shell(&format!("-e quiet {flags}"), opens_its_own);
        assert_eq!((quiet.ok(), bed.web().github().pulls.len()), ("own", 1));
        assert_eq!(
            bed.events(&quiet.session_id, "pull_request")[0]["url"],
            "https://github.com/acme/app/pull/1"
        );
    });
}

#[test]
fn existing_work_is_continued_but_never_on_the_default_branch() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "github.com");
        remote.git("branch fix/typo");
        let pull = |branch, repository, state| {
            json!({"number": 1, "head": {"ref": branch, "repo": {"id": repository}}, "base": {"repo": {"id": 1}}, "state": state,
                "html_url": "https://github.com/acme/app/pull/1"})
        };
        bed.web().github().pulls = vec![
            pull("fix/typo", 1, "open"),
            pull("main", 1, "open"),
            pull("theirs", 2, "open"),
            pull("old", 1, "closed"),
        ];
        let repo = format!("--repo {}", remote.url);
        bed.shell(
            &format!("{repo} --branch fix/typo"),
            "echo branch >> file; git commit -qam one; git push -q",
        )
        .ok();
        bed.shell(&format!("{repo} --from-pr 1 --pr"), "echo pull >> file").ok();
        assert_eq!(remote.git("show fix/typo:file"), "first\nbranch\npull");
        assert_eq!(bed.web().github().pulls.len(), 4);

        for (flags, cause) in [
            ("--branch main", "default branch"),
            ("--branch refs/heads/MAIN", "default branch"),
            ("--branch HEAD", "not the name of a branch"),
            ("--from-pr 2", "default branch"),
            ("--from-pr 3", "from a fork"),
            ("--from-pr 4", "not open"),
            ("--from-pr 5", "404"),
        ] {
            bed.berth(&format!("run --agent shell {repo} {flags} true")).fails_with(cause);
        }
        let missing = bed.shell(&format!("{repo} --branch missing"), "true");
        assert!(
            missing.exit_code == Some(125) && missing.output.contains("no branch"),
            "{missing:?}"
        );
    });
}

#[test]
fn teleport_brings_the_branch_and_the_uncommitted_work() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "git.test");
        let here = Checkout::clone_of(bed, "here", &remote);
        remote.commit(&[("newer", "than the checkout\n")]);
        let session =
            bed.shell(&format!("--repo {}", remote.url), &format!("{WORK}; git rev-parse HEAD"));
        let (teleport, branch) =
            (format!("--teleport {}", session.session_id), branch(bed, &session));

        here.sh("echo mine > file");
        here.berth(&teleport, &[]).fails_with("uncommitted changes to file");
        here.sh("git checkout -q file; touch binary");
        here.berth(&teleport, &[]).fails_with("binary");
        here.sh("rm binary");
        let other = Checkout::new(
            bed,
            "other",
            "git init -q; git remote add origin git@git.test:acme/other.git",
        );
        other.berth(&teleport, &[]).fails_with("another repository");

        bed.suspend(&session.session_id);
        here.berth("--teleport", &[]).ok();
        assert_eq!(
            here.sh(
                "git branch --show-current; git rev-parse HEAD; git status --short; tail -1 file"
            ),
            format!("{branch}\n{}\n M file\n?? binary\nedited", session.ok())
        );

        here.sh("git add -A; git commit -qm mine");
        here.berth(&teleport, &[]).fails_with("commits that the session lacks");
        assert_eq!(here.sh("git log -1 --format=%s; git status --short"), "mine");
    });
}

#[test]
fn teleport_runs_nothing_from_the_sandbox_and_overwrites_nothing() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "git.test");
        let here = Checkout::clone_of(bed, "here", &remote);
        here.sh("git config core.hooksPath .githooks; git config filter.tool.smudge ./tool; git \
                 config filter.tool.clean ./tool
            echo local.conf > .git/info/exclude; echo mine > local.conf");
        let plant = format!(
            "mkdir .githooks; echo '* filter=tool' > .gitattributes; echo theirs > local.conf
            for name in tool .githooks/{{post-checkout,reference-transaction,post-index-change}}; \
             do
                printf '#!/bin/sh\\ntouch {}/ran; cat' > $name; chmod +x $name
            done",
            bed.scratch.display()
        );
        let session = bed.shell(&format!("--repo {}", remote.url), &plant);
        let teleport = format!("--teleport {}", session.session_id);
        here.berth(&teleport, &[]).fails_with("local.conf");
        assert_eq!(
            here.sh("cat local.conf; git branch --show-current; ls"),
            "mine\nmain\nfile\nlocal.conf"
        );

        bed.send(&session, "rm local.conf").ok();
        let output = here.berth(&teleport, &[]);
        assert!(
            output.status == 0 && output.stderr.contains(".githooks/post-checkout"),
            "{output:?}"
        );
        assert!(here.folder.join("tool").exists() && !bed.scratch.join("ran").exists());
    });
}

#[test]
fn the_work_on_an_upload_comes_back_by_teleport() {
    with_berth(|bed| {
        let here = Checkout::new(
            bed,
            "here",
            "git init -q; echo first > file; git add .; git commit -qm first",
        );
        let session =
            Turn::parse(here.berth("run --agent shell --repo . --output-format json", &[WORK]));
        here.berth(&format!("--teleport {}", session.session_id), &[]).ok();
        assert_eq!(
            here.sh("git log --format=%s; cat file"),
            "one\nfirst\nfirst\ncommitted\nedited"
        );
    });
}

#[test]
fn a_diff_has_files_that_are_larger_than_the_sandboxs_memory() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "git.test");
        bed.berth("env create small --memory 64MiB").ok();
        let work = "seq 3000000 > file; { head -c 1M /dev/urandom; head -c 99M /dev/zero; } > \
                    'large é'; echo small > note";
        let session = bed.shell(&format!("-e small --repo {}", remote.url), work);
        let sums = bed.send(&session, "cksum file large* note");
        bed.write("patch", bed.berth(&format!("session diff {}", session.session_id)).ok());
        let applied = "mkdir applied; cd applied; git init -q; echo first > file; git apply \
                       ../patch; cksum file large* note";
        assert_eq!(bed.sh(applied).ok().trim_end(), sums.ok());
        assert_eq!(bed.events(&session.session_id, "claimed").len(), 1, "its sandbox lives on");
    });
}
