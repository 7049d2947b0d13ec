//! git on a `process` runner: the host's credentials or the server's relay, signing, and pushing on
//! release.

use crate::bed::{Bed, GIT_TOKEN, Remote, Turn, with_pool};

fn private_repository(bed: &Bed, host: &str) -> Remote {
    let remote = Remote::new(bed, &format!("{host}/acme/private"), "main");
    remote.commit(&[("file", "first\n")]);
    remote
}

#[test]
fn the_hosts_credentials_clone_and_push_the_outcome_on_release() {
    with_pool("", |bed| {
        bed.configure_git();
        let remote = private_repository(bed, "git.test");
        let _runner = bed.runner(
            "runner",
            "--push-outcome-on-release --git-host-rewrite outer.test=git.test --drain-grace-sec 60",
        );
        let flags = "-e p --repo https://outer.test/acme/private.git";
        bed.shell(flags, "true").fails_with(125, "give the runner git credentials");

        bed.configure_git_login();
        let release = |session: Turn| {
            bed.suspend(&session.session_id);
            remote.git(&format!("for-each-ref --format=%(subject) refs/heads/{}", session.ok()))
        };
        assert_eq!(
            release(
                bed.shell(
                    flags,
                    "git commit -q --allow-empty -m outcome; git branch --show-current"
                )
            ),
            "outcome"
        );
        assert_eq!(
            release(bed.shell(flags, "git branch --show-current")),
            "",
            "a branch with no work is not pushed"
        );
    });
}

#[test]
fn the_relay_has_the_owners_token_and_the_push_rules() {
    with_pool("", |bed| {
        bed.configure_git();
        let remote = private_repository(bed, "github.com");
        Remote::new(bed, "github.com/acme/private2", "main").commit(&[]);
        bed.berth_with_input("git connect github.com", GIT_TOKEN).ok();
        let runner = bed.runner("runner", "--use-anthropic-git-proxy");
        let session = bed.shell(
            &format!("-e p --pr --repo {}", remote.url),
            "head -c 3M /dev/urandom > large; git branch --show-current",
        );
        assert_eq!(remote.git(&format!("cat-file -s {}:large", session.ok())), "3145728");
        assert_eq!(bed.web().github().pulls[0]["head"]["ref"], session.ok());

        let refused = bed.send(&session, "git push origin HEAD:main");
        assert!(
            refused.exit_code != Some(0) && refused.output.contains("remote rejected"),
            "{refused:?}"
        );
        let other = bed.send(
            &session,
            "git ls-remote $CLAUDE_RUNNER_API_BASE_URL/v1/session/git/github.com/acme/private2.git",
        );
        assert!(other.output.contains("403"), "{other:?}");
        assert!(
            bed.berth(&format!("session egress {}", session.session_id)).ok().contains("denied")
        );
        bed.berth(&format!("session add-repo {} acme/private2", session.session_id)).ok();
        let added = "git -C ${BERTH_SCRATCH%/run}/workspace/acme/private2 fetch -q";
        bed.send(&session, added).ok();
        assert_eq!(bed.files_containing(GIT_TOKEN, "home/runner"), [""; 0]);
        assert!(runner.log().contains(&session.session_id) && !runner.log().contains(GIT_TOKEN));

        bed.berth("git disconnect github.com").ok();
        crate::bed::eventually("the token to go", || {
            (bed.send(&session, "git fetch").exit_code == Some(128)).then_some(())
        });
    });
}

#[test]
fn configured_git_signs_with_the_servers_key_and_credits_the_owner() {
    with_pool("", |bed| {
        bed.configure_git_login();
        let remote = private_repository(bed, "git.test");
        let key = bed.berth("pool commit-key").ok();
        bed.write("signers", format!("noreply@anthropic.com {key}"));
        let _runner = bed.runner("runner", "--configure-git");
        let verify = format!("-c gpg.ssh.allowedSignersFile={}/signers", bed.scratch.display());
        let work = format!(
            "git commit -q --allow-empty -m one; git tag -m tag v1; git push -q origin HEAD v1; \
             git {verify} verify-tag v1"
        );
        let session = bed.shell(&format!("-e p --repo {}", remote.url), &work);
        assert!(session.ok().contains("Good \"git\" signature"), "{session:?}");
        let commit = remote.git(&format!("{verify} log -1 --format=%G?%n%an%n%ae%n%b v1"));
        assert!(commit.starts_with("G\nClaude\nnoreply@anthropic.com\n"), "{commit}");
        assert!(
            commit.contains("Co-authored-by: test <test@git.test>")
                && commit.contains(&session.session_id),
            "{commit}"
        );
        assert_eq!(
            bed.sh("git config user.name").ok(),
            "test\n",
            "the host's own configuration is untouched"
        );
    });
}

#[test]
fn a_host_that_takes_only_ssh_is_cloned_without_prompts() {
    with_pool("", |bed| {
        private_repository(bed, "git.test");
        bed.script(
            "ssh",
            r#"echo "$@" > $BED/ssh-arguments; cd $BED/git/git.test; eval "${*: -1}""#,
        );
        bed.variables.push(("GIT_SSH_COMMAND", bed.scratch.join("ssh").display().to_string()));
        let _runner = bed.runner("runner", "--git-ssh-rewrite git.test");
        let session = bed.shell(
            "-e p --repo https://git.test/acme/private",
            "cat file; echo $GIT_SSH_COMMAND | grep -c Batch; true",
        );
        assert_eq!(session.ok(), "first\n0");
        let arguments = bed.await_file("ssh-arguments");
        assert!(
            arguments.starts_with("-o BatchMode=yes")
                && arguments.contains("git@git.test git-upload-pack"),
            "{arguments}"
        );
    });
}
