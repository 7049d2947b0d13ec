//! What is work, and what is not.

use berth_work::Operation;

use crate::session::Session;

const PROJECT: &str = "printf 'name\\nversion 1\\n\\na\\nb\\n' > lock; echo run > tool
    echo old > stale; echo dist/ > .gitignore";
/// `dist/a` gets an old time, so that it is older than the baseline however coarse the clock is.
const SETUP: &str = "echo PASSWORD=hunter2 > .env; mkdir -p venv/lib out dist
    touch venv/pyvenv.cfg venv/lib/a; touch -t 202001010000 dist/a
    echo made > out/report; echo made > 'odd [name]* #1 '
    sed -i 's/version 1/version 2/' lock; echo setup >> lock
    chmod +x tool; rm stale";

fn after_setup() -> Session {
    let session = Session::new(PROJECT);
    session.setup(SETUP);
    session.setup("echo started > app.log");
    session
}

#[test]
fn what_scripts_wrote_is_not_work() {
    let session = after_setup();
    let reports = session.deliver().ok();
    assert!(reports.pending.is_empty() && reports.notices.is_empty(), "{reports:#?}");
    assert_eq!([session.diff(), session.bundle()], ["", ""]);
    assert_eq!(session.turn("git -c core.fileMode=false status --short"), "");
}

#[test]
fn a_turns_file_arrives_alone_however_it_was_committed() {
    for commit in [
        "",
        "git add -A",
        "git add -A; git commit -qm all",
        "git add -Af; git commit -qm all",
        "rm .gitignore",
    ] {
        let session = after_setup();
        session.turn(&format!(
            "echo new > out/new; echo more >> app.log
            {commit}\ngit checkout -q HEAD -- .gitignore"
        ));
        assert_eq!([session.diff(), session.bundle()], ["out/new", "out/new"], "{commit}");
        session.deliver().ok().has_notices(&["app.log"]);
        assert_eq!(
            session.remote("log --format= --name-status main..work"),
            "A\tout/new",
            "{commit}"
        );
        assert_eq!(
            session.turn("cat .env; tail -1 lock"),
            "PASSWORD=hunter2\nsetup",
            "the project still works"
        );
        assert!(session.deliver().ok().pending.is_empty());
    }
}

#[test]
fn what_setup_ignored_stays_out_when_a_turn_rewrites_gitignore() {
    let session = after_setup();
    session.turn("echo other > .gitignore; git add -A");
    session.deliver().ok();
    assert_eq!(session.pushed(), "M .gitignore");
}

#[test]
fn of_a_file_that_both_edited_only_the_turns_lines_arrive() {
    let session = after_setup();
    session.turn(
        "sed -i s/name/renamed/ lock; echo turn >> lock; echo edited >> tool; echo back > stale",
    );
    session.turn("git stash -q; grep -q setup lock; git stash pop -q");
    session.deliver().ok();
    assert_eq!(
        session.remote("show work:lock work:stale"),
        "renamed\nversion 1\n\na\nb\nturn\nback"
    );
    assert_eq!(session.remote("ls-tree work tool | cut -c1-6"), "100644");

    session.reviewer("sed -i s/^a/A/ lock; git commit -qam theirs");
    session.run(Operation::Sync).ok();
    assert_eq!(session.turn("cat lock"), "renamed\nversion 2\n\nA\nb\nsetup\nturn");
    assert_eq!(session.turn("git diff lock"), "");
}

#[test]
fn what_setup_wrote_stays_out_when_a_turn_moves_it() {
    for commit in ["", "git add -A; git commit -qm moved"] {
        let session = Session::new("mkdir src; seq 20 30 > src/a; seq 40 50 > kept");
        session.setup(
            "echo SETUP | tee made -a file src/a kept; mkdir many; for n in $(seq 600)
            do echo SETUP > many/$n; done",
        );
        session.turn(&format!(
            "mv made made2; mv many many2; git mv src lib; mv file file2; sed -i 1d file2
            {commit}"
        ));
        assert!(
            !String::from_utf8(session.run(Operation::Diff).stdout).unwrap().contains("SETUP"),
            "{commit}"
        );
        session.deliver().ok().has_notices(&["made2", "many2/"]);
        session.turn("echo turn >> file2; git add -A");
        session.deliver().ok();
        assert_eq!(session.remote("ls-tree -r --name-only work"), "file2\nkept\nlib/a");
        assert_eq!(session.remote("show work:file2").replace('\n', " "), "2 3 4 5 6 7 8 9 10 turn");
        assert!(
            !session.remote("cat-file --batch-all-objects --batch").contains("SETUP"),
            "{commit}"
        );
    }
}

#[test]
fn converted_line_endings_are_not_an_edit() {
    let session = Session::new("echo '* text eol=crlf' > .gitattributes");
    session.setup(r"printf 'setup\r\n' >> file");
    session.turn("sed -i s/^2/two/ file");
    session.deliver().ok();
    assert_eq!(session.remote("show work:file").replace('\n', " "), "1 two 3 4 5 6 7 8 9 10");
}

#[test]
fn a_line_with_setups_words_is_held_back_until_it_is_included() {
    let session = Session::new("echo 'db://PASSWORD@old' > config");
    session.setup("sed -i s/PASSWORD/hunter2/ config");
    session.turn("sed -i s/old/new/ config; touch other; git add -A 2>/dev/null");
    session.deliver().ok().has_notices(&["config", "berth.include"]);
    assert_eq!(session.pushed(), "A other");
    session.turn("git config --add berth.include config");
    session.deliver().ok();
    assert_eq!(session.remote("show work:config"), "db://hunter2@new");
}

#[test]
fn a_commit_that_makes_setups_edit_too_is_not_undone() {
    let session = Session::new("");
    session.setup("echo 11 >> file");
    session.turn("touch a");
    session.deliver().ok();
    session.reviewer("echo 11 >> file; git commit -qam same");
    session.run(Operation::Sync).ok();
    session.turn("sed -i s/^1$/one/ file");
    session.deliver().ok();
    assert_eq!(session.remote("show work:file").replace('\n', " "), "one 2 3 4 5 6 7 8 9 10 11");
}

#[test]
fn a_start_script_at_a_resume_leaves_the_turns_uncommitted_work_alone() {
    let session = Session::new("");
    session.setup("echo first >> file");
    session.turn("sed -i s/^1$/one/ file; echo new > new");
    session.setup("echo second >> file; echo 1 > pid");
    assert_eq!(session.diff(), "file\nnew");
    assert_eq!(session.sh("sed -n '1p;$p' applied/file"), "one\n10");
}

#[test]
fn a_scripts_commits_are_not_work() {
    let session = Session::new("");
    session.setup(
        "git checkout -qb local; echo secret > made; echo 11 >> file; git add -A
        git commit -qm setup",
    );
    session.turn("touch new");
    session.deliver().ok();
    assert_eq!(session.remote("log --format=%s --name-only main..work"), "Add new\n\nnew");
}

#[test]
fn credentials_and_conflict_markers_are_held_back_and_named() {
    for commit in ["", "git add -A; git commit -qm all; git rm -q id; git commit -qm gone"] {
        let session = Session::new("echo A=1 > .env.test");
        session.turn(&format!(
            r"echo A=secret > .env; echo B=2 >> .env.test
            printf -- '-----BEGIN PRIVATE KEY-----\nsecret\n' > id
            printf '<<<<<<< a\nsecret\n=======\n>>>>>>> b\n' >> file; echo fine > fine; {commit}"
        ));
        session.run(Operation::Diff).has_notices(&["credentials: .env"]);
        session.deliver().ok().has_notices(&["credentials: .env", "id.", "conflict markers: file"]);
        assert_eq!(session.remote("log --format= --name-only main..work"), ".env.test\nfine");
        assert!(!session.remote("cat-file --batch-all-objects --batch").contains("secret"));
        assert_eq!(session.turn("cat .env"), "A=secret");
    }
}

#[test]
fn a_file_that_is_still_being_copied_in_is_not_work() {
    let session = Session::new("");
    session.turn(&format!("touch note .berth-cp-{:032}", 0));
    assert_eq!(session.deliver().ok().notices, "");
    assert_eq!((session.pushed(), session.diff()), ("A note".into(), "note".into()));
}

#[test]
fn a_huge_sparse_file_is_named_and_never_read() {
    let session = Session::new("");
    session.turn("truncate -s 1T disk.img; touch note");
    session.deliver().ok().has_notices(&["larger than 5 GiB: disk.img"]);
    assert_eq!((session.pushed(), session.diff()), ("A note".into(), "note".into()));
}

#[test]
fn a_key_is_found_at_the_end_of_a_large_file() {
    let session = Session::new("");
    session.turn(
        r"truncate -s 17M large; printf -- '\n-----BEGIN PRIVATE KEY-----\nsecret\n' >> large",
    );
    assert!(session.deliver().ok().has_notices(&["credentials: large"]).pending.is_empty());
}

#[test]
fn work_arrives_from_nested_repositories_and_under_any_name() {
    for commit in ["", "git add -A 2>/dev/null; git commit -qm link"] {
        let session = Session::new("");
        session.turn(&format!(
            r"git init -q inner; cd inner; echo built > .gitignore; touch code built
            git add -A; git commit -qm one
            git init -q deeper; touch deeper/code
            git -C deeper add -A; git -C deeper commit -qm one; cd ..
            touch -- -é $'\xff' $'a\nb' ':(top)x'; ln -s file link; {commit}"
        ));
        session.deliver().ok();
        let files = session.remote("ls-tree -r work");
        assert_eq!(files.matches("blob").count(), 9, "{files}");
        assert!(
            files.contains("inner/deeper/code")
                && !files.contains("commit")
                && !files.contains("built"),
            "{files}"
        );
        assert!(session.deliver().ok().pending.is_empty());
    }
}

#[test]
fn whatever_is_left_out_is_reported_once() {
    let session = after_setup();
    session.turn(
        "echo 11 >> file; git stash -q; git checkout -qb side
        git commit -q --allow-empty -m side; git checkout -q work
        git worktree add -q --detach tree; echo local >> .git/info/exclude
        touch local new venv/lib/b
        mkdir -p node_modules/a __pycache__; touch node_modules/a/b __pycache__/c
        echo turn >> out/report
        git update-index --assume-unchanged file; echo 12 >> file",
    );
    let names = [
        "skip them: file",
        "stash@{0}",
        "branches side",
        "tree/",
        "ignores them: local",
        "node_modules/",
        "out/report, venv/",
    ];
    assert!(!session.deliver().ok().has_notices(&names).notices.contains("pycache"));
    assert_eq!(session.pushed(), "A new");
    assert_eq!(session.deliver().notices, "");
}

#[test]
fn a_submodules_edit_is_in_the_diff_and_is_pushed_if_its_repository_is_attached() {
    let mut session = Session::new("");
    session.create_remote("lib", "");
    session.sh("cd app-reviewer; git submodule -q add ~/lib.git lib; git commit -qm lib
        git push -q; rm -rf ../app");
    session.repositories.clear();
    session.attach("app");
    session.setup("touch lib/built");
    session.turn(
        "cd lib; echo 11 >> file; git commit -qam inner; touch new; cd ..; touch outer
        git add -A; git commit -qm all",
    );
    assert!(session.diff().starts_with("lib/file\nlib/new\n"));
    session.deliver().ok().has_notices(&["submodules: lib/"]);
    assert_eq!(session.pushed(), "A outer");

    session.attach("lib");
    assert_eq!(session.deliver().ok().delivered.len(), 2);
    assert_eq!(session.sh("git -C lib.git diff --name-only main work"), "file\nnew");
    assert_eq!(session.remote("rev-parse work:lib"), session.sh("git -C lib.git rev-parse work"));
}

#[test]
fn each_changed_repository_is_delivered_with_its_template() {
    let mut session = Session::new("");
    session.create_remote(
        "lib",
        r"mkdir .github; printf '\xef\xbb\xbf## Why\r\n' > .github/PULL_REQUEST_TEMPLATE.md",
    );
    session.attach("lib");
    session.sh("touch lib/new");
    let reports = session.deliver().ok();
    let [pending] = &reports.pending[..] else { panic!("{reports:#?}") };
    assert_eq!((pending.repository, pending.template.as_deref()), (1, Some("## Why\n")));
    assert_eq!((&*reports.delivered[0].title, &*reports.delivered[0].base), ("Add new", "main"));
    assert_eq!(session.remote("branch --list work"), "");
}

#[test]
fn a_refreshed_index_is_newer_than_its_files_and_hides_no_edit() {
    let session = Session::new("touch name-{1..1000}");
    session.turn("sed s/1/x/ file > ../edited; cat ../edited > file");
    session.run(Operation::RefreshIndex);
    assert_eq!(
        session.turn("echo $(($(stat -c %Y .git/index) > $(stat -c %Y name-1000))); git status -s"),
        "1\n M file"
    );
}

#[test]
fn a_reused_clone_starts_afresh() {
    let session = Session::new("");
    session.setup("echo 11 >> file; touch made");
    session.turn("touch earlier again");
    session.run(Operation::Forget);
    session.turn("git checkout -qf work");
    session.run(Operation::AfterCheckout);
    assert_eq!(session.turn("echo new > again; tail -1 file"), "10");
    assert_eq!(session.diff(), "again");
}

#[test]
fn the_agents_own_push_is_checked_for_credentials_in_every_commit() {
    let session = Session::new("echo OLD=1 > tracked.env");
    let check = |script: &str| {
        let tip =
            session.turn(&format!("{script}; git add -A; git commit -qm work; git rev-parse HEAD"));
        session.run(berth_work::Operation::CheckPush { tips: vec!["0".repeat(40), tip] })
    };
    check("echo NEW=2 >> tracked.env; echo A= > .env.example").ok();
    check("echo PASSWORD=1 > .env").has_fixable_problem("credentials: .env.");
    check("rm .env").has_fixable_problem("credentials: .env.");
    check(r"git reset -q --hard HEAD~2; printf -- '-----BEGIN PRIVATE KEY-----\nabc\n' >> file")
        .has_fixable_problem("credentials: file.");
    check("git config --add berth.include file; echo more > other").ok();

    session.sh("cd app-reviewer; echo theirs > theirs.pem; git add -A; git commit -qm theirs
            git push -q");
    check("git fetch -q; git merge -q origin/main >&2; echo again > other").ok();
}
