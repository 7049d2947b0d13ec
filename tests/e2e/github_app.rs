//! A GitHub App in place of personal tokens. curl is the browser.

use std::io::{BufRead, BufReader};
use std::process::Command;

use jiff::SignedDuration;
use serde_json::json;

use crate::bed::{Bed, Output, Remote, Webhook, eventually, example_payloads, run_ok, with_berth};

fn curl(bed: &Bed, arguments: &[&str]) -> String {
    run_ok(
        Command::new("curl")
            .args(["-sL", "--cacert", "ca.crt"])
            .args(arguments)
            .current_dir(&bed.scratch),
    )
}

/// Runs a command, and follows the address that it prints.
fn in_browser(bed: &Bed, line: &str) -> String {
    let mut command = bed.command(line, &[]).spawn().unwrap();
    let url = BufReader::new(command.stderr.as_mut().unwrap())
        .lines()
        .map(Result::unwrap)
        .find(|line| line.starts_with("http"))
        .unwrap();
    assert!(
        curl(bed, &["http://127.0.0.1:47615/callback?code=forged&state=guess"])
            .contains("not the answer")
    );
    let page = curl(bed, &[&url]);
    let attribute = |name: &str| {
        Some(
            html_escape::decode_html_entities(
                page.split_once(&format!("{name}=\""))?.1.split_once('"')?.0,
            )
            .into_owned(),
        )
    };
    if let Some((action, manifest)) = attribute("action").zip(attribute("value")) {
        curl(bed, &["--data-urlencode", &format!("manifest={manifest}"), &action]);
    }
    Output::wait(command).ok()
}

/// Returns the flags that attach each repository.
fn set_up<const N: usize>(bed: &Bed, host: &str, names: [&str; N]) -> [String; N] {
    let registered = in_browser(
        bed,
        &format!(
            "github setup --host {host} --org acme --webhook https://berth.test --name \"><b>&"
        ),
    );
    assert!(registered.contains("/installations/new"));
    assert_eq!(bed.web().github().app.manifest["name"], "\"><b>&");
    names.map(|name| {
        let remote = Remote::new(bed, &format!("{host}/acme/{name}"), "main");
        remote.commit(&[]);
        bed.web().github().graph.add_repository(&format!("acme/{name}"));
        format!("--repo {}", remote.url)
    })
}

const PUSH: &str = "git commit -q --allow-empty -m work && git push -q";

#[test]
fn a_token_is_for_one_repository_that_a_linked_user_can_reach() {
    with_berth(|bed| {
        bed.berth("github login").fails_with("berth github setup");
        let [private, docs, hidden] =
            set_up(bed, "github.com", ["private", "private-docs", "private-hidden"]);
        bed.berth("github setup").fails_with("--replace");
        let refusal = |flags: &str| {
            let turn = bed.shell(flags, "true");
            turn.fails_with(125, "The clone was refused");
            bed.events(&turn.session_id, "notice")[0]["message"].as_str().unwrap().to_owned()
        };
        assert!(refusal(&private).contains("berth github login"));
        assert!(bed.web().github().app.issued.is_empty());

        assert_eq!(in_browser(bed, "github login"), "You are linked to octo on github.com.\n");
        assert!(refusal(&hidden).contains("octo cannot reach it"));
        assert!(
            refusal("--repo https://github.com/acme/private-old")
                .contains("has moved to https://github.com/acme/private.")
        );
        let session = bed.shell(&format!("{private} {docs}"), PUSH);
        session.ok();
        assert_ne!(bed.send(&session, &format!("cd ../private-docs && {PUSH}")).exit_code, Some(0));
        let issued = bed.web().github().app.issued.clone();
        let mut asked: Vec<_> = issued
            .iter()
            .map(|(asked, _)| {
                json!([asked["repositories"], asked["permissions"]["issues"]]).to_string()
            })
            .collect();
        asked.sort();
        assert_eq!(asked, [r#"[["private"],"write"]"#, r#"[["private-docs"],"read"]"#]);
        assert_eq!(bed.web().github().app.user_tokens, 2, "the user's token is refreshed once");
        let second =
            json!({"query": r#"{ node(id: "acme/private-docs/1") { ... on Issue { title } } }"#});
        assert!(
            bed.send(&session, &format!("curl -s -d '{second}' https://api.github.com/graphql"))
                .ok()
                .contains("The first of")
        );
        let key = std::fs::read_to_string(bed.scratch.join("app.key")).unwrap();
        for secret in
            ["ghs_marker", "ghu_marker", "ghr_marker", "client_marker", key.lines().nth(2).unwrap()]
        {
            assert!(!bed.has_stored(secret) && !bed.log().contains(secret), "{secret}");
        }

        assert!(issued.iter().all(|(asked, _)| asked["permissions"]["workflows"].is_null()));
        bed.web().github().app.manifest["default_permissions"]["workflows"] = json!("write");
        bed.shell(&private, "true").ok();
        assert_eq!(
            bed.web().github().app.issued.last().unwrap().0["permissions"]["workflows"],
            "write"
        );

        let member = bed.json("user add member@a.test")["token"].as_str().unwrap().to_owned();
        let as_member = |line: &str| {
            Output::wait(bed.command(line, &[]).env("BERTH_TOKEN", &member).spawn().unwrap())
        };
        as_member(&format!("run --agent shell {private} true"))
            .fails_with("until you link your account");
        as_member("github remove").fails_with("role owner");

        bed.berth("github logout").ok();
        eventually("the token to go", || {
            (bed.send(&session, "git fetch -q").exit_code != Some(0)).then_some(())
        });
        bed.berth("github remove").ok();
        assert_eq!(bed.json("github status"), json!([]));
    });
}

#[test]
fn a_token_is_renewed_before_it_expires_and_only_while_the_user_has_access() {
    with_berth(|bed| {
        let [private] = set_up(bed, "git.test", ["private"]);
        in_browser(bed, "github login");
        bed.web().github().app.token_life = Some(SignedDuration::from_secs(30));
        let session = bed.shell(&private, PUSH);
        let first_expiry = bed.web().github().app.issued[0].1;
        while jiff::Timestamp::now() < first_expiry + SignedDuration::from_secs(1) {
            bed.send(&session, "git fetch -q && sleep 1").ok();
        }
        bed.web().github().app.user_has_left = true;
        let is_refused = || bed.send(&session, "sleep 1; git fetch -q").exit_code != Some(0);
        eventually("the token to go", || is_refused().then_some(()));
        // The server's own calls of the API go on meanwhile.
        let mut requests = bed.web().requests("git.test").into_iter();
        let fetch = requests.rfind(|request| request.path.contains("/info/refs")).unwrap();
        assert_eq!(fetch.header("authorization"), None);
    });
}

#[test]
fn the_apps_events_reach_only_those_who_can_see_the_repository() {
    with_berth(|bed| {
        let [reachable, hidden] = set_up(bed, "github.com", ["private", "private-board"]);
        in_browser(bed, "github login");
        let url = bed.web().github().app.manifest["hook_attributes"]["url"]
            .as_str()
            .unwrap()
            .replace("https://berth.test", &bed.api().0);
        let hook = Webhook { url, secret: "app_hook_secret".into() };
        bed.shell_routine(&format!("hidden {hidden} --on issues --anyone"), "true");
        bed.shell_routine(&format!("seen {reachable} --on issues"), "basename $PWD");
        let mut opened = example_payloads("issues")
            .into_iter()
            .find(|payload| payload["action"] == "opened")
            .unwrap();
        for name in ["acme/private-board", "acme/private"] {
            opened["repository"]["full_name"] = json!(name);
            hook.deliver(&opened);
        }
        assert_eq!(bed.output_of(&bed.await_runs("seen", 1)[0]), "private");
        assert!(bed.runs("hidden").is_empty());
    });
}
