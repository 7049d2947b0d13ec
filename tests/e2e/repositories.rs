//! Adding a repository to a session that has started.

use serde_json::json;

use crate::bed::{Remote, with_berth};

#[test]
fn an_added_repository_gets_the_token_and_the_push_rules_and_disturbs_nothing() {
    with_berth(|bed| {
        let app = Remote::connected(bed, "github.com");
        let library = Remote::new(bed, "github.com/acme/private", "main");
        library.commit(&[("version", "1\n")]);
        library.git("tag v1");
        library.commit(&[("version", "2\n")]);
        let reach = format!("git ls-remote {} HEAD", library.url);
        let start = format!("echo work > new; sleep 1000 > /dev/null 2>&1 & {reach}");
        let session = bed.shell(&format!("--repo {}", app.url), &start);
        let id = &session.session_id;
        assert_ne!(session.exit_code, Some(0), "{session:?}");

        let complete = |line: &str| {
            let script = format!(
                "PATH=$PWD:$PATH; eval \"$(berth completions bash)\"; COMP_WORDS=({line}); \
                 COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
                 _clap_complete_berth berth \"${{COMP_WORDS[-1]}}\"; echo -n \"${{COMPREPLY[*]}}\""
            );
            bed.sh(&script).ok()
        };
        assert_eq!(complete("berth session add-repo sess"), *id);
        assert_eq!(complete("berth session add-repo last acme/pri"), "acme/private");
        assert_eq!(complete("berth run --repo acme/private --ref m"), "main");

        let add = |flags: &str| bed.berth(&format!("session add-repo {id} acme/private {flags}"));
        add("--ref nothing").fails_with("no branch, tag or commit named nothing");
        let after_failure = bed.send(&session, &format!("ls ..; ! {reach} 2> /dev/null"));
        assert_eq!(after_failure.ok(), "app");
        bed.send(&session, "mkdir ../private; touch ../private/mine").ok();
        add("").fails_with("already has files");
        bed.send(&session, "rm ../private/mine").ok();
        add("--ref v1").ok();
        add("").fails_with("repository_attached");

        let used = "pgrep -x sleep > /dev/null && cd ../private && cat version && echo 3 > added \
                    && ! git push -q origin HEAD:refs/heads/other 2> /dev/null";
        assert_eq!(bed.send(&session, used).ok(), "1");
        assert_eq!(bed.berth(&format!("session pr {id}")).ok().lines().count(), 2);
        let shown = bed.json(&format!("session show {id}"));
        let branch = shown["branch"].as_str().unwrap();
        assert_eq!(shown["repositories"], json!([app.url, "https://github.com/acme/private"]));
        assert_eq!(app.git(&format!("show {branch}:new")), "work");
        assert_eq!(library.git(&format!("show {branch}:added")), "3");

        bed.suspend(id);
        let resumed = bed.send(&session, &format!("{reach} > /dev/null && cat ../private/added"));
        assert_eq!(resumed.ok(), "3");
        let fork = bed.json(&format!("session fork {id} --at-turn 1"));
        assert_eq!(fork["repositories"], json!([app.url]));

        let bare = bed.shell("", "true");
        bed.berth(&format!("session add-repo {} acme/private", bare.session_id)).ok();
        bed.suspend(&bare.session_id);
        let resumed = bed.send(&bare, "pwd; cat acme/private/version");
        assert_eq!(resumed.ok(), "/workspace\n2", "its first repository does not move a session");
    });
}
