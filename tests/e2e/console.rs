//! The web console in Chromium, with a real identity provider. The steps are in `console/test`.

use serde_json::json;

use crate::bed::{Bed, Daemon, Output, Remote, sealed};

fn with_provider(bed: &mut Bed) -> Daemon {
    let account = |name: &str, group: &str| json!({"email": format!("{name}@a.test"), "email_verified": true, "groups": [group]});
    bed.write(
        "accounts.json",
        json!({"lead": account("lead", "admins"), "dev": account("dev", "staff")}).to_string(),
    );
    bed.write("oidc.secret", "\u{feff}s3cret +/%\r\n");
    let provider = bed.daemon("provider", &bed.console_script("provider.js"));
    let client = "--oidc-issuer http://localhost:7100 --oidc-client-id berth \
                  --oidc-client-secret-file oidc.secret";
    bed.berth(&format!("server --public-url http://a.test {client}"))
        .fails_with("--oidc-member-group");
    bed.serve(&format!(
        "--public-url http://127.0.0.1:7000 {client} --oidc-scope groups --oidc-owner-group \
         admins --oidc-member-group staff --oidc-member-domain b.test"
    ));
    provider
}

pub(crate) fn run(bed: &Bed, script: &str) {
    let output = Output::wait(bed.console_script(script).spawn().unwrap());
    assert!(output.status == 0, "{}", output.stderr);
}

#[test]
fn the_workbench_starts_finds_and_manages_sessions() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        Remote::new(bed, "github.com/acme/app", "main").commit(&[("README.md", "An app\n")]);
        run(bed, "workbench.js");
    });
}

#[test]
fn groups_decide_who_signs_in_and_other_sites_get_nothing() {
    sealed(|bed| {
        let _provider = with_provider(bed);
        run(bed, "sign-in.js");
        assert!(
            bed.berth("audit")
                .ok()
                .lines()
                .any(|line| line.contains(r#""user":"dev@a.test","via":"oidc""#))
        );
    });
}

#[test]
fn a_stale_page_undoes_nothing() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        run(bed, "updates.js");
    });
}

#[test]
fn an_environment_and_a_routine_are_set_up_without_the_terminal() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        run(bed, "environments.js");
    });
}

#[test]
fn comments_follow_their_code_and_the_work_becomes_a_pull_request() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        let remote = Remote::connected(bed, "github.com");
        let steps: String = (1..=60).map(|number| format!("  step({number});\n")).collect();
        let code = format!("function signIn() {{\n{steps}  await sleep(500);\n}}\n");
        let logo = r#"<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20"/>"#;
        remote.commit(&[("login.js", &code), ("logo.svg", logo)]);
        bed.web().github().activity.add(
            "commits/abc/check-runs",
            json!({"name": "build", "conclusion": "success", "html_url": "javascript:alert(4)"}),
        );
        run(bed, "review.js");
        let pull = bed.web().github().pulls[0].clone();
        assert_eq!((&pull["title"], &pull["draft"]), (&json!("Wait for the page"), &json!(true)));
    });
}

#[test]
fn settings_the_team_and_pools_need_no_terminal() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        run(bed, "admin.js");
    });
}

#[test]
fn a_conversation_is_read_and_steered() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        bed.berth_with_input("model connect", crate::bed::MODEL_KEY).ok();
        run(bed, "conversation.js");
    });
}

#[test]
fn vite_reloads_in_a_preview_that_reaches_no_other_login_and_files_can_be_browsed() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        run(bed, "previews.js");
    });
}

#[test]
fn a_terminal_works_under_the_policy_and_wakes_nothing_by_itself() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        run(bed, "terminal.js");
    });
}
