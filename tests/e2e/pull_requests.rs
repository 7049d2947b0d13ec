//! Delivering a session's work. `work/tests` has the many cases; these follow each path through a
//! real sandbox once.

use serde_json::{Value, json};

use crate::bed::{Bed, Checkout, MODEL_KEY, Output, Remote, Turn, sealed, use_tool, with_berth};

fn branch(bed: &Bed, session: &str) -> String {
    bed.json(&format!("session show {session}"))["branch"].as_str().unwrap().to_owned()
}

fn pulls(bed: &Bed) -> Vec<Value> {
    bed.web().github().pulls.clone()
}

fn notices(bed: &Bed, session: &str) -> String {
    Value::from(bed.events(session, "notice")).to_string()
}

/// Pushes a reviewer's commit to the branch, and returns its id.
fn review(remote: &Remote, branch: &str, file: (&str, &str)) -> String {
    remote.git(&format!("checkout {branch}"));
    let commit = remote.commit(&[file]);
    remote.git("checkout main");
    commit
}

#[test]
fn only_what_turns_changed_is_proposed() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "github.com");
        remote.commit(&[("state", "")]);
        // One service makes a new file whenever a turn asks it to, and the other writes when it is
        // stopped.
        bed.write(
            "start.sh",
            "echo up > app.log; [ -p /ask ] || mkfifo /ask; (while read -r name < /ask; do date > \
             $name; done) &
            (trap 'echo stopped >> state; exit' TERM; sleep infinity & wait) &",
        );
        let setup =
            "echo PASSWORD=hunter2 > .env; mkdir venv; touch venv/pyvenv.cfg; echo setup >> file";
        bed.environment("--start-script start.sh", setup);
        let flags = format!("-e e --repo {} --pr", remote.url);
        for cache in ["done", "cached"] {
            let idle = bed.shell(&flags, "git status --short");
            assert_eq!((idle.ok(), idle.step("setup"), pulls(bed).len()), ("", cache, 0));
            assert_eq!(bed.berth(&format!("session diff {}", idle.session_id)).ok(), "");
        }

        let work = "for name in dump.rdb journal; do echo $name > /ask; until [ -s $name ]; do \
                    sleep 0.1; done; done
            echo new > new; echo turn >> file; echo TOKEN=1 > deploy.env; git add -A; git commit \
                    -qm all; rm journal";
        let session = bed.shell(&flags, work);
        let (id, branch) = (&session.session_id, branch(bed, &session.session_id));
        session.ok();
        assert_eq!(remote.git(&format!("log --format= --name-only main..{branch}")), "file\nnew");
        assert_eq!(remote.git(&format!("show {branch}:file")), "first\nturn");
        assert!(
            ["credentials: deploy.env", "dump.rdb"]
                .iter()
                .all(|name| notices(bed, id).contains(name))
        );

        bed.suspend(id);
        let diff = bed.berth(&format!("session diff {id}"));
        assert!(
            diff.stderr.contains("deploy.env") && diff.stdout.matches("diff --git").count() == 2,
            "{diff:?}"
        );
        assert_eq!(
            bed.send(&session, "cat file .env state").ok(),
            "first\nsetup\nturn\nPASSWORD=hunter2\nstopped"
        );
    });
}

#[test]
fn each_changed_repository_gets_one_pull_request_that_stays_current() {
    with_berth(|bed| {
        let (app, library) = (
            Remote::connected(bed, "github.com"),
            Remote::new(bed, "github.com/acme/lib", "trunk"),
        );
        library.commit(&[(".gitattributes", "*.bin filter=lfs -text\n")]);
        app.git("branch next");
        bed.configure_git();
        let flags = format!("--repo {} --repo {} --pr --draft --base next", app.url, library.url);
        let session = bed.shell(
            &flags,
            "echo one > one; cd ../lib; git lfs install --skip-repo; echo large > a.bin",
        );
        let (id, branch) = (&session.session_id, branch(bed, &session.session_id));
        session.ok();
        bed.suspend(id);
        bed.send(&session, "echo two > two").ok();

        let shown = bed.json(&format!("session show {id}"));
        let summary = |pull: &Value| json!([pull["base"]["ref"], pull["title"], pull["draft"]]);
        let (first, all) =
            (pulls(bed).remove(0), pulls(bed).iter().map(summary).collect::<Value>());
        assert_eq!(all, json!([["next", "Add one and two", true], ["trunk", "Add a.bin", true]]));
        let body = first["body"].as_str().unwrap();
        assert!(
            body.contains("`two`") && body.contains(id.as_str()) && !body.contains("127.0.0.1"),
            "{body}"
        );
        assert_eq!(
            (&shown["pull_request"], &shown["pull_requests"][0]),
            (&first["html_url"], &first["html_url"])
        );
        let commits =
            app.git(&format!("log --format=%s/%an/%ae/%(trailers:separator=) main..{branch}"));
        let by = format!("test/test@git.test/Claude-Session: {}", shown["url"].as_str().unwrap());
        assert_eq!(commits, format!("Add two/{by}\nAdd one/{by}"));
        assert!(
            bed.web()
                .requests("github-cloud.s3.amazonaws.com")
                .iter()
                .any(|recorded| recorded.method == "PUT" && recorded.body == "large\n")
        );
        assert_eq!(bed.json("git identity"), json!({"name": "test", "email": "test@git.test"}));

        let fork = bed.fork(id, "");
        bed.turn(&format!("send {fork}"), "touch three").ok();
        assert_eq!(pulls(bed).len(), 2, "a fork pushes nothing until it is told to");
        bed.berth(&format!("session pr {id} --draft")).fails_with("already");
        bed.berth(&format!("session pr {id} --title Renamed")).ok();
        bed.send(&session, "touch four").ok();
        assert_eq!(pulls(bed)[0]["title"], "Renamed");
        bed.berth(&format!("run --agent shell --repo {} --draft true", app.url)).fails_with("--pr");
    });
}

#[test]
fn the_branch_is_shared_with_a_reviewer() {
    with_berth(|bed| {
        let remote = Remote::connected(bed, "github.com");
        let session = bed.shell(&format!("--repo {} --pr", remote.url), "echo ours > file");
        let branch = branch(bed, &session.session_id);
        review(&remote, &branch, ("theirs", "suggestion\n"));
        assert_eq!(bed.send(&session, "cat theirs; git pull -q").ok(), "suggestion");

        // This commit arrives during the turn, so only the proxy sees what the forced push
        // replaces.
        let force = "git commit -q --allow-empty -m empty; echo waiting
            until git ls-remote origin | grep -q refs/tags/go; do sleep 0.1; done; git push -qf";
        let turn = bed.start_turn(&format!("send {}", session.session_id), force);
        let is_waiting = |event: &Value| event["text"] == "waiting\n";
        crate::bed::eventually("the turn", || {
            bed.events(&session.session_id, "output").into_iter().find(is_waiting)
        });
        let unseen = review(&remote, &branch, ("unseen", ""));
        remote.git("tag go");
        Turn::parse(Output::wait(turn)).ok();
        assert_eq!(remote.git(&format!("branch --contains {unseen}")), branch);

        let refuses = r"printf '#!/bin/sh\necho untidy; exit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
        let refused = bed
            .command(
                &format!("send {}", session.session_id),
                &[&format!("{refuses}; echo 2 > file")],
            )
            .spawn();
        let refused = Output::wait(refused.unwrap());
        assert!(
            refused.status == 1 && refused.stdout.is_empty() && refused.stderr.contains("untidy"),
            "{refused:?}"
        );
        review(&remote, &branch, ("file", "conflict\n"));
        bed.send(&session, "rm .git/hooks/pre-commit").fails_with(1, "conflicts in file");
        bed.send(&session, "echo both > file").ok();
        assert_eq!(remote.git(&format!("show {branch}:file")), "both");

        let here = Checkout::clone_of(bed, "here", &remote);
        bed.configure_git_login();
        here.sh("touch unrelated");
        here.berth("--teleport last", &[]).ok();
        here.sh("git commit -q --allow-empty -m local; git push -q");
        assert_eq!(bed.send(&session, "git log -1 --format=%s").ok(), "local");
    });
}

#[test]
fn claude_describes_its_work_and_fixes_what_a_hook_refuses() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        let remote = Remote::connected(bed, "github.com");
        let hook = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch installed"}]}]}});
        remote.commit(&[
            (".github/pull_request_template.md", "## Why\n"),
            (".claude/settings.json", &hook.to_string()),
        ]);
        // The mock runs the command that a refusal names.
        let refusal = "echo 'To fix this, run: `touch tidy`'; test -e tidy";
        bed.environment(
            "",
            &format!(
                "cat > .git/hooks/pre-commit <<'EOF'\n#!/bin/sh\n{refusal}\nEOF\nchmod +x \
                 .git/hooks/*"
            ),
        );
        let write = use_tool("Bash", json!({"command": "echo edit > file"}));
        let session = bed.turn(&format!("run -e e --repo {} --pr", remote.url), &write);
        let branch = branch(bed, &session.session_id);
        session.ok();
        assert_eq!(
            remote.git(&format!("log --format=%s --name-only main..{branch}")),
            "The model's subject\n\nfile\ntidy"
        );
        let pull = pulls(bed).remove(0);
        assert_eq!(pull["title"], "The model's title");
        assert!(pull["body"].as_str().unwrap().starts_with("## Why\n"), "{pull}");

        review(&remote, &branch, ("theirs", ""));
        bed.send(&session, "What is new?").ok();
        let asked = bed
            .web()
            .requests("api.anthropic.com")
            .into_iter()
            .map(|recorded| recorded.json()["messages"].to_string());
        let next = asked.into_iter().find(|messages| messages.contains("What is new?")).unwrap();
        assert!(
            next.contains("what others have pushed") && !next.contains("commit_message"),
            "{next}"
        );
    });
}
