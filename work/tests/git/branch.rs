//! The branch keeps working, whatever the agent or a person does to it.

use std::sync::LazyLock;

use berth_work::{Operation, ReplacedTip};

use crate::session::{Archive, Session};

/// With the commit "Add one" pushed.
fn delivered_session() -> Session {
    // Most tests start here, and a delivery starts about a hundred git processes.
    static DELIVERED: LazyLock<Archive> = LazyLock::new(|| {
        let session = Session::new("");
        session.turn("echo 1 > one");
        session.deliver().ok();
        session.archive()
    });
    Session::restore(&DELIVERED)
}

fn suggestion(session: &Session) -> String {
    session.reviewer("echo theirs > theirs; git add theirs; git commit -qm suggestion")
}

#[track_caller]
fn assert_kept(session: &Session, commit: &str) {
    assert_eq!(session.remote(&format!("branch --contains {commit}")), "  work");
}

#[test]
fn a_reviewers_commit_is_there_before_the_next_turn_and_is_not_the_sessions_work() {
    let session = delivered_session();
    let theirs = suggestion(&session);
    session.turn("echo 11 >> file");
    session.run(Operation::Sync).ok().has_notices(&["suggestion (Reviewer)"]);
    assert_eq!(
        session.turn("git pull -q; git rev-parse HEAD; git status --short"),
        format!("{theirs}\n M file")
    );
    assert_eq!(session.diff(), "file\none");
    assert_eq!(session.run(Operation::Sync).ok().notices, "");
}

#[test]
fn a_commit_that_is_pushed_during_a_turn_is_merged() {
    let session = delivered_session();
    let theirs = suggestion(&session);
    session.turn("touch two");
    session.deliver().ok();
    assert_kept(&session, &theirs);
    assert_eq!(session.pushed(), "A one\nA theirs\nA two");
}

#[test]
fn a_conflict_goes_to_the_agent_and_is_never_pushed() {
    for resolve in ["echo both > one", "echo both > one; git commit -qam resolved"] {
        let session = delivered_session();
        let theirs = session.reviewer("echo theirs > one; git commit -qam theirs");
        session.turn("echo ours > one");
        session
            .deliver()
            .has_fixable_problem("conflict with what others have pushed to work, in one");
        session.run(Operation::Sync).ok();
        session.deliver().has_fixable_problem("unresolved conflicts in one");
        session.turn("git add one");
        session.deliver().has_fixable_problem("unresolved conflicts in one");
        assert_eq!(session.remote("rev-parse work"), theirs);
        session.turn(resolve);
        session.deliver().ok();
        assert_kept(&session, &theirs);
        assert_eq!(session.remote("show work:one"), "both");
    }
}

#[test]
fn a_merge_that_was_committed_with_markers_is_not_pushed() {
    let session = delivered_session();
    let theirs = session.reviewer("echo theirs > one; git commit -qam theirs");
    session.turn(
        "echo ours > one; git commit -qam ours; git pull -q --no-rebase || git commit -qam merged",
    );
    session.deliver().has_fixable_problem("unresolved conflicts in one");
    assert_eq!(session.remote("rev-parse work"), theirs);
    session.turn("echo both > one");
    session.deliver().ok();
    assert_eq!(session.remote("show work:one"), "both");
}

#[test]
fn the_agent_may_rewrite_its_own_commits() {
    for (rewrite, files) in [
        ("git mv one two; git commit -q --amend -m two", "A two"),
        ("git reset -q --hard main; touch two", "A two"),
        ("git reset -q --hard main", ""),
        ("git commit -q --amend -m pushed; git push -qf; git reset -q --hard 'HEAD@{1}'", "A one"),
    ] {
        let session = delivered_session();
        session.turn(rewrite);
        session.run(Operation::Sync).ok();
        session.run(Operation::Protect { replaced: Vec::new() }).ok();
        session.turn("touch three");
        session.deliver().ok();
        assert_eq!(session.pushed().replace("A three", "").trim(), files, "{rewrite}");
        assert_eq!(session.remote("log --merges --oneline work"), "");
    }
}

#[test]
fn the_agents_rewrite_loses_no_one_elses_commit() {
    for (pulls, rewrite) in [
        (false, "git mv one two; git commit -q --amend -m two"),
        (true, "git reset -q --hard main; touch two"),
        (true, "git reset -q --soft main; git mv one two; git commit -qm squashed"),
    ] {
        let session = delivered_session();
        let theirs = suggestion(&session);
        pulls.then(|| session.run(Operation::Sync).ok());
        session.turn(rewrite);
        session.deliver().ok();
        assert_kept(&session, &theirs);
        assert_eq!(session.pushed(), "A theirs\nA two", "{rewrite}");
    }
}

#[test]
fn a_rebase_of_the_whole_branch_is_pushed_as_it_is() {
    let session = delivered_session();
    suggestion(&session);
    session.sh("cd app-reviewer; git checkout -q main; touch base; git add base
        git commit -qm base; git push -q");
    session.run(Operation::Sync).ok();
    session.turn("git rebase -q origin/main");
    session.deliver().ok();
    assert_eq!(
        session.remote("log --format=%s/%an work"),
        "suggestion/Reviewer\nAdd one/Session\nbase/Reviewer\nfirst/Reviewer"
    );
}

#[test]
fn someone_elses_commit_is_still_theirs_after_the_agent_has_rebased_it() {
    for continues in [false, true] {
        let session = delivered_session();
        suggestion(&session);
        session.sh("cd app-reviewer; git checkout -q main; touch base; git add base
            git commit -qm base; git push -q");
        session.run(Operation::Sync).ok();
        continues.then(|| {
            session.turn("git rev-parse HEAD > .git/berth-start; echo work > .git/berth-base")
        });
        session.turn("git rebase -q origin/main; touch two");
        session.deliver().ok();
        assert_eq!(session.diff(), if continues { "two" } else { "one\ntwo" });
        session.turn("git reset -q --hard HEAD~2; touch three");
        session.deliver().ok();
        assert_eq!(session.remote("log --author=Reviewer --format=%s main..work"), "suggestion");
        assert_eq!(session.pushed(), "A one\nA theirs\nA three");
    }
}

#[test]
fn a_deleted_branch_comes_back_with_the_commits_of_others() {
    let session = delivered_session();
    let theirs = suggestion(&session);
    session.run(Operation::Sync).ok();
    session.remote("branch -D work");
    session.turn("git reset -q --hard HEAD~; touch two");
    session.deliver().ok();
    assert_kept(&session, &theirs);
}

#[test]
fn the_diff_has_the_sessions_own_commits_however_they_come_back() {
    let session = delivered_session();
    session.reviewer("touch amended; git add amended; git commit -q --amend --no-edit");
    session.run(Operation::Sync).ok();
    session.reviewer(
        "touch lost; git add lost
        git commit -qm lost -m 'Claude-Session: https://a.test/session_1'",
    );
    session.run(Operation::Sync).ok();
    assert_eq!(session.diff(), "lost\none");
}

#[test]
fn commits_that_the_agent_force_pushed_over_are_restored() {
    for fetches in [false, true] {
        let session = delivered_session();
        let theirs = suggestion(&session);
        fetches.then(|| session.turn("git fetch -q"));
        session.turn("git mv one two; git commit -q --amend -m two; git push -qf");
        let replaced = Vec::from_iter(
            (!fetches).then(|| ReplacedTip { repository: 0, commit: theirs.clone() }),
        );
        session
            .run(Operation::Protect { replaced: replaced.clone() })
            .ok()
            .has_notices(&["puts them back"]);
        assert_kept(&session, &theirs);
        assert_eq!(session.pushed(), "A theirs\nA two");
        assert_eq!(session.run(Operation::Protect { replaced }).ok().notices, "");
    }
}

#[test]
fn a_commit_that_outlived_one_forced_push_is_still_protected() {
    let session = delivered_session();
    let theirs = suggestion(&session);
    session.turn(
        "git pull -q; git commit -q --allow-empty -m a; git push -q
        git commit -q --amend --allow-empty -m b; git push -qf",
    );
    assert_eq!(session.run(Operation::Protect { replaced: Vec::new() }).ok().notices, "");
    session.turn("git reset -q --hard main; touch two");
    session.deliver().ok();
    assert_kept(&session, &theirs);
}

#[test]
fn a_branch_that_was_there_before_keeps_its_history_when_it_is_squashed() {
    let session = delivered_session();
    session.turn("git rev-parse HEAD > .git/berth-start; echo work > .git/berth-base");
    let tip = session.remote("rev-parse work");
    session.sh("cd app-reviewer; git fetch -q; git merge -q --squash origin/work
        git commit -qm squashed; git push -q");
    session.turn("touch next");
    session.deliver().ok();
    assert_kept(&session, &tip);
}

#[test]
fn a_persons_rewrite_is_kept() {
    for before_turn in [true, false] {
        for (rewrite, files) in [
            ("git mv one renamed; git commit -q --amend --no-edit", "A next\nA renamed"),
            ("git reset -q --hard main", "A next"),
        ] {
            let session = delivered_session();
            session.reviewer(rewrite);
            before_turn.then(|| session.run(Operation::Sync).ok().has_notices(&["rewritten"]));
            session.turn("touch next");
            session.deliver().ok();
            assert_eq!(session.pushed(), files, "{rewrite}");
        }
    }
}

#[test]
fn a_persons_merge_of_the_base_is_kept() {
    let session = delivered_session();
    let merge = session.reviewer(
        "git checkout -q main; touch base; git add base; git commit -qm base; git push -q
        git checkout -q work
        git merge -q main",
    );
    session.turn("touch two");
    session.deliver().ok();
    assert_kept(&session, &merge);
    assert_eq!(session.diff(), "one\ntwo");
}

#[test]
fn after_a_merge_the_next_pull_request_has_only_what_is_new() {
    let squash = "git merge -q --squash origin/work >/dev/null; git commit -qm squashed";
    let rebase = "git commit -q --allow-empty -m other; git cherry-pick ..origin/work";
    for merge in ["git merge -q --no-ff origin/work", squash, rebase] {
        for then in ["", "git push -q origin :work"] {
            let session = delivered_session();
            session.turn("echo 2 >> one");
            session.deliver().ok();
            session.sh(&format!("cd app-reviewer; git fetch -q; {merge}; git push -q; {then}"));
            session.run(Operation::Sync).ok();
            assert!(session.deliver().ok().delivered.is_empty(), "{merge}");
            session.turn("touch next");
            session.deliver().ok();
            assert_eq!(session.remote("log --format=%s main..work"), "Add next", "{merge}; {then}");
        }
    }
}

#[test]
fn work_is_delivered_wherever_the_agent_has_left_head() {
    for (script, files) in [
        ("git checkout -qb feature; touch two; git add two; git commit -qm two", "A one\nA two"),
        ("git checkout -q --detach; touch two", "A one\nA two"),
        ("touch two; git add two; git commit -qm two; git checkout -q main", "A one\nA two"),
        ("git checkout -q main; touch two", "A one\nA two"),
        ("git branch -m renamed; touch two", "A one\nA two"),
        ("git remote remove origin; touch two", "A one\nA two"),
        ("git push -q origin :work; touch two", "A one\nA two"),
    ] {
        let session = delivered_session();
        session.turn(script);
        assert!(session.diff().contains("two"), "{script}");
        session.deliver().ok();
        assert_eq!(
            (&*session.pushed(), &*session.turn("git branch --show-current")),
            (files, "work"),
            "{script}"
        );
        assert_eq!(session.run(Operation::Diff).notices, "", "{script}");
    }
}

#[test]
fn a_failing_hooks_output_is_reported() {
    for hook in ["pre-commit", "commit-msg", "pre-push"] {
        let session = Session::new("");
        session.turn(&format!(
            r"printf '#!/bin/sh\necho checking; test -e fixed' > .git/hooks/{hook}
            chmod +x .git/hooks/{hook}; touch new"
        ));
        assert!(session.deliver().has_fixable_problem("checking").output.starts_with("checking\n"));
        session.turn("touch fixed");
        session.deliver().ok();
        assert_eq!(session.pushed(), "A fixed\nA new");
    }
}

#[test]
fn a_hooks_daemon_does_not_block_the_delivery_and_the_push_is_not_translated() {
    let session = Session::new("");
    // The daemon holds the hook's output open until the test's folder is removed.
    session.turn(
        r#"echo '#!/bin/sh
        while test -e "$HOME"; do sleep 0.1; done &
        printf "language $LANGUAGE"; exit 1' > .git/hooks/pre-push
        chmod +x .git/hooks/pre-push; touch new"#,
    );
    session.deliver().has_fixable_problem("language C");
}

#[test]
fn a_rebase_in_progress_is_reported() {
    let session = delivered_session();
    session.turn("git rebase -q --exec false main || true");
    session.deliver().has_fixable_problem("git rebase --continue");
}
