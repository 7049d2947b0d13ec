//! GitLab: the real `glab` and berth's own calls, against a mock of its API.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::bed::{
    Bed, GIT_TOKEN, GITLAB_PROJECT, HttpResponse, Output, Remote, await_value, fixture, with_berth,
};
use crate::forges::{assert_offered, await_auto_fix_output, poll_now, pull_request_status};

fn connect(bed: &Bed) -> Remote {
    let remote = Remote::new(bed, &format!("gitlab.test/{GITLAB_PROJECT}"), "main");
    remote.commit(&[("file", "first\n")]);
    bed.berth_with_input("git connect gitlab.test", "wrong").fails_with("refused this token");
    assert!(bed.berth_with_input("git connect gitlab.test", GIT_TOKEN).ok().contains("as GitLab"));
    remote
}

#[test]
fn glab_reads_comments_and_opens_but_never_merges() {
    with_berth(|bed| {
        let remote = connect(bed);
        bed.write("mirror/glab", std::fs::read(fixture("glab/bin/glab")).unwrap());
        let install =
            "curl -sfo /usr/local/bin/glab https://mirror.test/glab; chmod +x /usr/local/bin/glab";
        bed.environment("--network custom --allow mirror.test", install);
        bed.web().gitlab().jobs.push(json!({"id": 1, "name": "test", "status": "failed"}));
        let session = bed.shell(
            &format!("-e e --repo {}", remote.url),
            "git commit -q --allow-empty -m work && git push -q",
        );
        session.ok();
        let api = "https://gitlab.test/api/v4/projects/acme%2Fteam%2Fprivate";
        for (command, expected) in [
            ("glab mr create -y -t Fix -d $'Done\\n/merge' -b main -a octo", "merge_requests/1"),
            ("glab mr note 1 -m /approve && glab mr view 1 -c", "/approve"),
            ("glab mr update 1 -t Better -d /merge && glab mr list", "Better"),
            ("glab issue create -y -t Later -d /close && glab issue note 1 -m Yes", "issues/1"),
            ("glab api projects/:id/jobs/1/trace", "the log of job 1"),
            ("glab api projects/:fullpath | grep -c runners_token || true", "0"),
            (&format!("curl -sf -d body=a%0D%0A/merge {api}/merge_requests/1/notes"), "merge"),
        ] {
            let turn = bed.send(&session, &format!("({command}) 2>&1"));
            assert!(turn.ok().contains(expected), "{command}: {turn:?}");
        }
        for (command, cause) in [
            ("glab mr approve 1", "may not approve"),
            ("glab api -X PUT projects/:id/merge_requests/1/merge", "may not approve"),
            ("glab variable list", "may not read settings"),
            ("glab api graphql -f query='{ a }'", "not enabled"),
            ("glab api -H 'Sudo: root' projects/:id/issues", "sudo is not allowed"),
            (&format!("curl -s -X GET -d sudo=root {api}/issues"), "may not have a body"),
            (&format!("curl -s -F body=/merge {api}/merge_requests/1/notes"), "as a JSON object"),
            (&format!("curl -s -X POST {api}/merge_requests/1/notes?body=/merge"), "query string"),
        ] {
            let turn = bed.send(&session, &format!("({command}) 2>&1 | tr -s ' \\n' ' '"));
            assert!(turn.output.contains(cause), "{command}: {turn:?}");
        }
        assert_eq!(bed.web().gitlab().forbidden_acts, [""; 0]);
        assert!(bed.has_stored("merge_requests/1") && !bed.has_stored(GIT_TOKEN));
    });
}

#[test]
fn a_merge_request_is_opened_continued_fixed_and_triggers_a_routine() {
    with_berth(|bed| {
        let remote = connect(bed);
        assert_offered(bed, "team", remote.url.trim_end_matches(".git"));
        let repo = format!("--repo {}", remote.url);
        let report =
            r#"grep -E '"(body|title)"' "$BERTH_TRIGGER_FILE" | cut -d'"' -f4 | xargs; cat file"#;
        bed.shell_routine(&format!("watch {repo} --on issue_comment --contains please"), report);

        let first = bed.shell(&format!("{repo} --pr --draft --title Fix"), "echo one > file");
        first.ok();
        let request = |field: &str| bed.web().gitlab().merge_requests[0][field].clone();
        assert_eq!((request("title"), request("draft")), (json!("Draft: Fix"), json!(true)));
        let second =
            bed.shell(&format!("{repo} --from-pr 1 --pr --title Better"), "echo two >> file");
        second.ok();
        let branch = request("source_branch").as_str().unwrap().to_owned();
        assert_eq!(remote.git(&format!("show {branch}:file")), "one\ntwo");
        assert_eq!(request("title"), "Draft: Better");
        assert_eq!(bed.web().gitlab().merge_requests.len(), 1);

        // By polling.
        remote.git(&format!("update-ref refs/merge-requests/1/head {branch}"));
        let mut notes = Vec::new();
        for (count, author) in [(1, "reporter"), (2, "octo")] {
            let note = bed.web().gitlab().add_note("MergeRequest", 1, author, "Look, please");
            bed.web().gitlab().events.push(json!({"id": count, "action_name": "commented on",
                "target_type": "Note", "author_username": author, "created_at": Timestamp::now(),
                "note": note}));
            notes.push(note);
            poll_now(bed, "watch");
            bed.await_runs("watch", count);
        }
        let runs = bed.runs("watch");
        assert_eq!(runs[1]["reason"], "reporter has no write access");
        assert_eq!(bed.output_of(&runs[0]), "Draft: Better Look, please\none\ntwo");

        // By a webhook, which also repeats what was polled.
        let hook = bed.json("git webhook gitlab.test");
        let deliver = |secret: &Value, id: &Value, text: &str| {
            let payload = json!({"object_kind": "note", "event_type": "note",
                "user": {"username": "octo"}, "project": {"path_with_namespace": GITLAB_PROJECT},
                "object_attributes": {"id": id, "note": text, "noteable_type": "MergeRequest",
                    "action": "create", "system": false},
                "merge_request": {"iid": 1}});
            let headers =
                [("x-gitlab-event", "Note Hook"), ("x-gitlab-token", secret.as_str().unwrap())];
            HttpResponse::post(hook["url"].as_str().unwrap(), &headers, payload.to_string()).status
        };
        assert_eq!(deliver(&json!("wrong"), &json!(77), "Not this, please"), 401);
        assert_eq!(deliver(&hook["secret"], &notes[1]["id"], "Look, please"), 202);
        assert_eq!([0, 1].map(|_| deliver(&hook["secret"], &json!(78), "Again, please")), [202; 2]);
        assert!(bed.output_of(&bed.await_runs("watch", 3)[0]).contains("Again, please"));

        let id = &second.session_id;
        let job = |id: u32, name: &str, may_fail: bool| json!({"id": id, "name": name, "status": "failed", "allow_failure": may_fail});
        bed.web().gitlab().jobs = vec![job(1, "test", false), job(2, "optional", true)];
        bed.web().gitlab().merge_requests[0]["head_pipeline"] = json!({"id": 9, "project_id": 42,
            "sha": "abc", "ref": "refs/merge-requests/1/merge", "status": "failed"});
        assert_eq!(pull_request_status(bed, id), "open: test failure, optional neutral");
        let fix = r#"cat "$BERTH_TRIGGER_FILE"; echo /merge"#;
        Output::wait(
            bed.command(&format!("auto-fix on {id} --fix-prompt"), &[fix]).spawn().unwrap(),
        )
        .ok();
        await_auto_fix_output(bed, id, "the log of job 1");
        for author in ["stranger", "octo"] {
            bed.web().gitlab().add_note("MergeRequest", 1, author, &format!("From {author}"));
        }
        deliver(&hook["secret"], &json!(79), "From octo");
        let output = await_auto_fix_output(bed, id, "From octo");
        assert!(!output.contains("stranger") && !output.contains("optional"), "{output}");
        let notes = || json!(bed.web().gitlab().notes).to_string();
        await_value("both answers", notes, |notes| notes.contains("Turn 3 of"));
        assert_eq!(bed.web().gitlab().forbidden_acts, [""; 0]);

        bed.web().gitlab().merge_requests[0]["source_project_id"] = json!(43);
        bed.berth(&format!("run --agent shell {repo} --from-pr 1 true"))
            .fails_with("--ref refs/merge-requests/1/head");
        assert_eq!(bed.runs("watch").len(), 3);
    });
}
