//! Routines that GitHub's events start, by webhook and by polling.

use std::time::Instant;

use serde_json::{Value, json};

use crate::bed::{Bed, Remote, Webhook, eventually, example_payloads, for_both_databases, sealed};

for_both_databases!(
    a_server_that_github_cannot_reach_polls,
    strangers_trigger_nothing_and_a_forks_code_gets_nothing
);

const REPO: &str = "--repo https://github.com/acme/app.git";

fn first(event: &str, action: &str) -> Value {
    example_payloads(event).into_iter().find(|payload| payload["action"] == action).unwrap()
}

fn pull(number: u64, title: &str) -> Value {
    let side = |branch| json!({"ref": branch, "sha": "abc", "repo": {"id": 1}});
    json!({"number": number, "title": title, "state": "open", "user": {"login": "octo"}, "head": side("topic"), "base": side("main"),
        "html_url": format!("https://github.com/acme/app/pull/{number}"), "created_at": "2020-01-01T00:00:00Z"})
}

/// No runner is needed: a run's session only waits.
#[test]
fn every_example_payload_is_taken_once_and_filtered() {
    sealed(|bed| {
        bed.serve("");
        Remote::connected(bed, "github.com");
        let hook = Webhook::create(bed);
        type Expected = fn(&Value) -> bool;
        let cases: [(&str, Expected); 12] = [
            ("pull_request", |it| {
                ["opened", "reopened", "synchronize", "ready_for_review"]
                    .contains(&it["action"].as_str().unwrap())
            }),
            ("pull_request.converted_to_draft --draft true --branch mas*", |it| {
                it["action"] == "converted_to_draft"
            }),
            ("pull_request.labeled --label BUG --author codertocat", |it| {
                it["action"] == "labeled"
            }),
            ("pull_request.opened --author octo", |_| false),
            ("pull_request.opened --branch release/*", |_| false),
            ("issues --contains SPELLING", |it| it["action"] == "opened"),
            ("issues.labeled --label absent", |_| false),
            ("issue_comment --contains totally", |it| it["action"] == "created"),
            ("pull_request_review", |it| it["action"] == "submitted"),
            ("pull_request_review_comment.edited", |it| it["action"] == "edited"),
            ("push --branch master", |it| {
                it["ref"] == "refs/heads/master" && it["deleted"] == false
            }),
            ("release", |it| it["action"] == "published"),
        ];
        for (number, (flags, _)) in cases.iter().enumerate() {
            bed.shell_routine(&format!("r{number} {REPO} --on {flags}"), "true");
        }
        for (number, payload) in example_payloads("*").iter().enumerate() {
            let event = payload["event"].as_str().unwrap();
            assert_eq!(
                [0, 1].map(|_| hook.send(event, &number.to_string(), payload.to_string())),
                [202, 202],
                "{event}"
            );
        }
        // This one is sent last, and as a form.
        bed.shell_routine(&format!("last {REPO} --on issues.pinned"), "true");
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("payload", &first("issues", "pinned").to_string())
            .finish();
        assert_eq!(hook.send("issues", "form", form), 202);
        eventually("the last run", || bed.runs("last").pop());
        let mut total = 0;
        for (number, (flags, is_expected)) in cases.iter().enumerate() {
            let expected = example_payloads(flags.split(['.', ' ']).next().unwrap())
                .into_iter()
                .filter(is_expected)
                .count();
            let runs = eventually(flags, || {
                Some(bed.runs(&format!("r{number}"))).filter(|runs| runs.len() >= expected)
            });
            assert!(
                runs.len() == expected && runs.iter().all(|run| run["status"] == "running"),
                "{flags}: {expected}: {runs:#?}"
            );
            total += expected;
        }
        assert!(total > 25, "{total}");

        let payload = first("issues", "pinned").to_string();
        assert_eq!(
            Webhook { secret: "wrong".into(), url: hook.url.clone() }.send(
                "issues",
                "x",
                payload.clone()
            ),
            401
        );
        assert_eq!(
            Webhook { secret: String::new(), url: hook.url.replace("/user_", "/user_0") }.send(
                "issues",
                "x",
                payload.clone()
            ),
            401
        );
        assert_eq!(
            [
                hook.send("issues", "y", "{".into()),
                hook.send("from_the_future", "z", payload.clone())
            ],
            [400, 202]
        );
        assert_eq!(bed.json("routine show last")["feeds"][0]["polled"], false);
        bed.berth("github webhook --remove").ok();
        assert_eq!(
            (
                hook.send("issues", "w", payload),
                &bed.json("routine show last")["feeds"][0]["polled"]
            ),
            (401, &json!(true))
        );
        assert_eq!(bed.runs("last").len(), 1);
    });
}

#[test]
fn a_bot_triggers_by_its_own_pull_request_or_when_it_is_named() {
    sealed(|bed| {
        bed.serve("");
        Remote::connected(bed, "github.com");
        let hook = Webhook::create(bed);
        bed.shell_routine(&format!("bots {REPO} --on pull_request,issues --bot triage"), "true");
        let (mut opened, mut issue) = (first("pull_request", "opened"), first("issues", "opened"));
        (opened["sender"]["login"], opened["pull_request"]["user"]["login"]) =
            (json!("renovate[bot]"), json!("renovate[bot]"));
        let mut count = 0;
        let mut outcome = |payload: &Value| {
            hook.deliver(payload);
            count += 1;
            let run =
                eventually("the run", || Some(bed.runs("bots")).filter(|runs| runs.len() == count))
                    .remove(0);
            run["reason"].as_str().or(run["status"].as_str()).unwrap().to_owned()
        };
        assert_eq!(outcome(&opened), "running");
        for (login, expected) in [
            ("triage[bot]", "running"),
            ("triage", "no write access"),
            ("renovate[bot]", "add --bot renovate"),
        ] {
            issue["sender"]["login"] = json!(login);
            assert!(outcome(&issue).ends_with(expected), "{login}");
        }

        bed.berth("github webhook --remove").ok();
        bed.shell_routine("old --repo https://github.com/acme/private-old --on issues", "true");
        let error = eventually("the poll", || {
            bed.json("routine show old")["feeds"][0]["error"].as_str().map(str::to_owned)
        });
        assert!(error.contains("has moved to https://github.com/acme/private."), "{error}");
    });
}

fn strangers_trigger_nothing_and_a_forks_code_gets_nothing(bed: &mut Bed) {
    let remote = Remote::connected(bed, "github.com");
    let other = Remote::new(bed, "github.com/acme/private", "main");
    other.commit(&[]);
    remote.git("checkout -b topic");
    remote
        .git(&format!("update-ref refs/pull/2/head {}", remote.commit(&[("file", "proposed\n")])));
    remote.git("checkout main");
    bed.berth("env create e --network custom --allow api.test").ok();
    bed.berth_with_input("credential add e --name api --host api.test", "api-secret-1234").ok();
    let script = r#"cat file; ls /workspace/acme | xargs; grep -o '"fork": [a-z]*' "$BERTH_TRIGGER_FILE"; curl -so /dev/null https://api.test/
            [[ -z $CLAUDE_CODE_SESSION_ACCESS_TOKEN || -d ../private ]] || echo has a token
            git commit -qm x --allow-empty; git push -q origin HEAD 2>/dev/null && echo pushed
            curl -sf -o /dev/null -d '{"body": "again please"}' https://api.github.com/repos/acme/app/issues/2/comments && echo commented; true"#;
    bed.shell_routine(
        &format!(
            "review -e e --repo {} {REPO} --on pull_request --on issue_comment --on push",
            other.url
        ),
        script,
    );
    let (hook, mut opened) = (Webhook::create(bed), first("pull_request", "opened"));
    let authorised = |host: &str| {
        bed.web()
            .requests(host)
            .iter()
            .filter(|recorded| recorded.header("authorization").is_some())
            .count()
    };

    for (count, login) in ["reader", "stranger", "../octo"].into_iter().enumerate() {
        opened["sender"]["login"] = json!(login);
        hook.deliver(&opened);
        assert_eq!(
            bed.await_runs("review", count + 1)[0]["reason"],
            format!("{login} has no write access")
        );
    }
    (opened["sender"]["login"], opened["pull_request"]["head"]["repo"]["id"]) =
        (json!("octo"), json!(99));
    hook.deliver(&opened);
    assert_eq!(bed.output_of(&bed.await_runs("review", 4)[0]), "proposed\napp\n\"fork\": true");
    assert_eq!([authorised("api.test"), authorised("github.com")], [0, 0]);

    // A comment does not say where its pull request is from.
    let mut comment = first("issue_comment", "created");
    (comment["issue"]["number"], comment["issue"]["pull_request"]) = (json!(2), json!({}));
    bed.web().github().pulls = vec![pull(1, "one"), pull(2, "two")];
    hook.deliver(&comment);
    let run = &bed.await_runs("review", 5)[0];
    assert_eq!(bed.output_of(run), "proposed\napp private\n\"fork\": false\npushed\ncommented");
    assert_eq!(authorised("api.test"), 1);

    let mut push = example_payloads("push")
        .into_iter()
        .find(|push| push["ref"] == "refs/heads/master")
        .unwrap();
    let branch =
        bed.json(&format!("session show {}", run["session_id"].as_str().unwrap()))["branch"]
            .clone();
    push["ref"] = format!("refs/heads/{}", branch.as_str().unwrap()).into();
    let mut own_comment = comment.clone();
    own_comment["comment"]["body"] =
        bed.web().github().activity.list("issues/2/comments")[0]["body"].clone();
    [push, own_comment].iter().for_each(|payload| hook.deliver(payload));
    bed.web().github().pulls[1]["head"]["repo"] = Value::Null;
    hook.deliver(&comment);
    assert!(
        bed.output_of(&bed.await_runs("review", 6)[0]).ends_with("true"),
        "its own push and comment start nothing"
    );

    bed.pool("p", "");
    bed.shell_routine(&format!("bare -e p {REPO} --on pull_request --anyone"), "true");
    opened["sender"]["login"] = json!("stranger");
    hook.deliver(&opened);
    assert!(bed.await_runs("bare", 1)[0]["reason"].as_str().unwrap().contains("needs a sandbox"));
}

fn a_server_that_github_cannot_reach_polls(bed: &mut Bed) {
    let remote = Remote::connected(bed, "github.com");
    remote.git("update-ref refs/pull/1/head HEAD");
    bed.web().github().pulls = vec![pull(1, "From the lookup")];
    let add_event = |kind: &str, payload: Value| {
        bed.web()
            .github()
            .activity
            .add("events", json!({"type": kind, "actor": {"login": "octo"}, "payload": payload}));
    };
    let issue = |title: &str| json!({"action": "opened", "issue": {"number": 3, "title": title, "user": {"login": "octo"}}});
    add_event("IssuesEvent", issue("Before the routine"));
    bed.web().github().activity.list("events")[0]["created_at"] = json!("2020-01-01T00:00:00Z");
    let script = r#"grep -E '"(action|title)"' "$BERTH_TRIGGER_FILE" | cut -d'"' -f4 | xargs"#;
    bed.shell_routine(
        &format!("watch {REPO} --on issues --on pull_request.closed --on pull_request.synchronize"),
        script,
    );
    bed.shell_routine(
        &format!("deploy {REPO} --on push --branch main --contains [deploy]"),
        "git log --oneline | wc -l",
    );
    eventually("a conditional request", || {
        (bed.web().github().activity.unchanged > 0).then_some(())
    });

    let limited = Instant::now();
    bed.web().github().activity.limit = Some(4);
    eventually("the limit", || {
        bed.json("routine show watch")["feeds"][0]["error"]
            .as_str()?
            .contains("rate limit")
            .then_some(())
    });
    add_event("IssuesEvent", issue("On the second page"));
    (0..150).for_each(|_| add_event("WatchEvent", json!({"action": "started"})));
    bed.web().github().activity.limit = None;
    assert_eq!(bed.output_of(&bed.await_runs("watch", 1)[0]), "opened On the second page");
    assert!(limited.elapsed().as_secs() >= 4);

    for (count, kind, payload, expected) in [
        (
            2,
            "PullRequestEvent",
            json!({"action": "merged", "number": 1, "pull_request": {"number": 1}}),
            "closed From the lookup",
        ),
        (
            3,
            "PushEvent",
            json!({"ref": "refs/heads/topic", "head": "abc"}),
            "synchronize From the lookup",
        ),
    ] {
        add_event(kind, payload);
        assert_eq!(bed.output_of(&bed.await_runs("watch", count)[0]), expected);
    }
    add_event("PushEvent", json!({"ref": "refs/heads/main", "head": "abc"}));
    assert_eq!(bed.output_of(&bed.await_runs("deploy", 1)[0]), "1");

    let hook = Webhook::create(bed);
    hook.deliver(&example_payloads("ping")[0]);
    assert_eq!(
        bed.json("routine show watch")["feeds"][0],
        json!({"repository": remote.url, "polled": false, "error": null})
    );
    let mut polled = first("issues", "opened");
    polled["issue"]["number"] = json!(3);
    hook.deliver(&polled);
    hook.deliver(&first("issues", "opened"));
    assert!(
        bed.await_runs("watch", 4)[0]["event"].as_str().unwrap().contains("#1 "),
        "#3 has fired by poll"
    );
}
