//! No write undoes another.

use serde_json::{Value, json};

use crate::api::{call, parsed};
use crate::bed::{Bed, Output, sealed};

fn send(bed: &Bed, line: &str, body: &Value) -> (u16, Value) {
    parsed(call(
        bed,
        line,
        &[("authorization", &format!("Bearer {}", bed.api().1))],
        &body.to_string(),
    ))
}

fn writes_at_once_all_stand_and_a_stale_one_is_refused(bed: &Bed) {
    bed.berth("env create web").ok();
    bed.shell_routine("r -e web", "true");
    let member = "member@a.test";
    bed.member(member);
    let session = bed.turn("run --agent shell --detach", "true").session_id;
    let mut lines: Vec<_> =
        (0..6).map(|n| format!("env update web --add-allow h{n}.test --env V{n}=1")).collect();
    for (command, flags) in [
        ("routine update r".into(), ["--max-budget-usd 3", "--max-time 60"]),
        ("team set".into(), ["--deny paste.test", "--max-cpus 2"]),
        (format!("user limit {member}"), ["--max-sessions 2", "--max-daily-usd 3"]),
        (format!("session limit {session}"), ["--max-budget-usd 3", "--max-time 60"]),
    ] {
        lines.extend(flags.map(|flag| format!("{command} {flag}")));
    }
    lines.extend([format!("user disable {member}"), format!("user role {member} owner")]);
    let running: Vec<_> =
        lines.iter().map(|line| bed.command(line, &[]).spawn().unwrap()).collect();
    running.into_iter().for_each(|child| drop(Output::wait(child).ok()));

    let (web, user, team) =
        (bed.json("env show web"), &bed.json("user list")[1], bed.json("team show"));
    assert_eq!(
        (web["allow"].as_array().unwrap().len(), web["variables"].as_object().unwrap().len()),
        (6, 6)
    );
    for line in ["routine show r", &format!("session show {session}")] {
        assert_eq!(bed.json(line)["budget"], json!({"max_cost_usd": 3.0, "max_time_secs": 60}));
    }
    assert_eq!(
        json!([team["ceilings"]["denied_hosts"], team["ceilings"]["cpus"]]),
        json!([["paste.test"], 2.0])
    );
    assert_eq!(
        json!([user["role"], user["disabled"], user["limits"]]),
        json!(["owner", true, {"max_daily_cost_usd": 3.0, "max_sessions": 2}])
    );

    // What was read can be sent back whole, once.
    for path in ["/v1/environments/web", "/v1/routines/r", "/v1/team"] {
        let (_, read) = send(bed, &format!("GET {path}"), &Value::Null);
        let [first, second] = [(); 2].map(|()| send(bed, &format!("PUT {path}"), &read));
        assert_eq!((first.0, second.0), (200, 409), "{first:?} {second:?}");
        assert_eq!(
            send(bed, &format!("PATCH {path}"), &json!({"version": read["version"]})).0,
            409
        );
    }
    assert_eq!(send(bed, "PUT /v1/declarations", &json!({"environments": [web]})).0, 409);
    assert_eq!(send(bed, "PATCH /v1/environments/web", &json!({"network": null})).0, 400);
}

#[test]
fn writes_at_once_on_sqlite() {
    sealed(|bed| {
        bed.serve("");
        writes_at_once_all_stand_and_a_stale_one_is_refused(bed);
    });
}

#[test]
fn writes_at_once_on_postgres() {
    sealed(|bed| {
        bed.serve_on_postgres("");
        writes_at_once_all_stand_and_a_stale_one_is_refused(bed);
        a_name_in_use_is_replaced_only_when_asked(bed);
    });
}

fn a_name_in_use_is_replaced_only_when_asked(bed: &Bed) {
    for add in ["credential add default --name api --host a.test", "webhook add api"] {
        bed.berth_with_input(add, "https://a.test/").ok();
        bed.berth_with_input(&add.replace("api", "API"), "https://b.test/").fails_with("--replace");
        bed.berth_with_input(&format!("{add} --replace"), "https://b.test/").ok();
    }
    let connect = |flags: &str| {
        bed.berth_with_input(&format!("model connect --no-verify {flags}"), "key").ok()
    };
    connect("--org --base-url https://llm.test --header X-Key");
    assert!(connect("--org").contains("only to https://llm.test. Its headers: X-Key."));
    assert!(bed.berth("model show").ok().contains("https://llm.test"));
    let replaced = bed.berth_with_input("model connect --no-verify --org --replace", "key");
    assert!(replaced.stderr.contains("dropped: X-Key"), "{}", replaced.stderr);
    assert!(replaced.ok().contains("only to https://api.anthropic.com"));
    bed.berth_with_input("git connect git.test --username lead", "first").ok();
    assert!(
        bed.berth_with_input("git connect git.test", "second").ok().contains("the user name lead")
    );
    assert!(bed.berth("git list").ok().contains("lead"));
}

#[test]
fn a_change_says_what_else_it_does_and_archiving_can_be_undone() {
    sealed(|bed| {
        bed.serve("");
        let assert_warns = |line: &str, parts: &[&str]| {
            let output = bed.berth(line);
            assert!(
                output.status == 0 && parts.iter().all(|part| output.stderr.contains(part)),
                "{line}: {}",
                output.stderr
            );
        };
        let old =
            bed.json("env create web --shared --network custom --allow old.test")["id"].clone();
        bed.berth("env update web --network none").ok();
        assert!(bed.berth("env show web").ok().contains("old.test"));
        assert_warns(
            "env update web --network custom --add-allow new.test",
            &["also opens", "--remove-allow 'old.test'"],
        );

        bed.berth("team set --default-environment web").ok();
        bed.berth_as(
            &bed.member("member@a.test"),
            "routine create theirs -e web --prompt true",
            &[],
        )
        .ok();
        assert_warns(
            "env update web --shared=false",
            &["1 routine(s) of other users", "the team's default"],
        );
        bed.berth("env use web").ok();
        bed.berth_with_input("credential add web --name api --host a.test", "api-secret-1234").ok();
        assert_warns(
            "env archive web",
            &["now Default, at the network level trusted", "berth env unarchive"],
        );
        bed.berth("env create web").ok();
        bed.berth("env unarchive web").fails_with("--archived");
        let unarchive = format!("env unarchive {}", old.as_str().unwrap());
        bed.berth(&unarchive).fails_with("another environment is named web");
        bed.berth("env delete web").ok();
        assert_eq!(bed.json("env list --archived").as_array().unwrap().len(), 1);
        bed.berth(&unarchive).ok();
        let web = bed.json("env show web");
        assert_eq!(
            json!([web["id"], web["default"], web["credentials"][0]["name"]]),
            json!([old, true, "api"])
        );

        bed.berth("routine create t --prompt true --label bug").fails_with("add --on");
        bed.berth(
            "routine create t --prompt true --repo github.com/acme/app --on pull_request --author \
             joe",
        )
        .ok();
        bed.berth("routine update t --branch main").ok();
        let on = &bed.json("routine update t --on pull_request --label bug")["github"][0];
        assert_eq!(
            json!([on["authors"], on["branches"], on["labels"]]),
            json!([["joe"], ["main"], ["bug"]])
        );
        assert_warns("routine update t --on issues", &["dropped", "by joe, on main"]);
        assert!(
            bed.berth("routine update t --max-daily-usd none")
                .ok()
                .contains("All runs        no limit")
        );
    });
}

#[test]
fn settings_are_not_lost_to_a_namesake_or_an_archived_environment() {
    sealed(|bed| {
        bed.serve("");
        a_name_in_use_is_replaced_only_when_asked(bed);
        bed.berth("env update default --env A=1 --env A=2").fails_with("A is given twice");

        let old = bed.json("env create web --shared --network none")["id"].clone();
        let made = bed.berth("routine create mine -e web --prompt true").ok();
        assert!(made.contains("up to $25 in a run, and up to $100 a day"), "{made}");
        bed.berth_as(
            &bed.member("member@a.test"),
            "routine create secretive -e web --prompt true",
            &[],
        )
        .ok();
        let warning = bed.berth("env archive web").stderr;
        assert!(
            warning.contains("mine and 1 routine(s) of other users")
                && !warning.contains("secretive"),
            "{warning}"
        );

        let new = bed.json("env create web")["id"].clone();
        let kept = bed.json("routine update mine --max-daily-usd none");
        assert!(kept["warnings"][0].as_str().unwrap().contains("web is archived"));
        assert_eq!(send(bed, "PUT /v1/routines/mine", &kept).1["environment_id"], old);
        let moved = bed.json("routine update mine -e web");
        assert_eq!(
            json!([
                moved["environment_id"],
                moved["warnings"],
                moved["limits"]["max_daily_cost_usd"]
            ]),
            json!([new, null, null])
        );

        bed.write("berth.yaml", "routines:\n  mine: {prompt: other, max_budget_usd: none}\n");
        let applied = bed.berth("routine apply").ok();
        assert!(
            applied.contains("prompt: changed") && applied.contains("max_cost_usd: 25.0 -> none"),
            "{applied}"
        );
        assert_eq!(bed.json("routine show mine")["environment_id"], new);
    });
}
