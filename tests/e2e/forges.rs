//! Choosing a git host's kind, and what the tests of each kind share.

use serde_json::{Value, json};

use crate::api::call;
use crate::bed::{Bed, GIT_TOKEN, Remote, await_value, with_berth};

/// Has berth poll now, and not in a minute. Saving a routine wakes the poller.
pub(crate) fn poll_now(bed: &Bed, routine: &str) {
    let is_idle = || bed.sqlite("SELECT MAX(attempts) FROM feeds");
    await_value("the last poll to end", is_idle, |attempts| attempts == "0");
    bed.sqlite("UPDATE feeds SET next_at = 0");
    let limit = fastrand::u32(100..1000);
    bed.berth(&format!("routine update {routine} --max-runs-per-hour {limit}")).ok();
}

#[track_caller]
fn get(bed: &Bed, route: &str) -> Value {
    let token = format!("Bearer {}", bed.api().1);
    let (status, body) = call(bed, &format!("GET {route}"), &[("authorization", &token)], "");
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// Asserts that a search finds this repository, and that its default branch `main` comes first.
#[track_caller]
pub(crate) fn assert_offered(bed: &Bed, search: &str, url: &str) {
    // A host that is slow to answer is left out.
    let found = || get(bed, &format!("/v1/repositories?search={search}")).to_string();
    await_value("the repository", found, |found| found.contains(&format!("\"{url}\"")));
    let branches = get(bed, &format!("/v1/repositories/branches?repository={url}"));
    assert_eq!(branches[0], json!({"name": "main", "is_default": true}));
}

/// What the console shows of a session's pull request, such as `open: test failure`.
pub(crate) fn pull_request_status(bed: &Bed, session: &str) -> String {
    let found = get(bed, &format!("/v1/sessions/{session}/pull-request"));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let checks = found["checks"].as_array().unwrap().iter();
    let checks: Vec<_> =
        checks.map(|it| format!("{} {}", text(&it["name"]), text(&it["status"]))).collect();
    format!("{}: {}", text(&found["state"]), checks.join(", "))
}

/// Waits until a session whose auto-fix prints its findings has printed `text`. Returns all of its
/// output.
#[track_caller]
pub(crate) fn await_auto_fix_output(bed: &Bed, session: &str, text: &str) -> String {
    let output = || {
        let pieces = bed.events(session, "output");
        pieces.iter().map(|piece| piece["text"].as_str().unwrap()).collect::<String>()
    };
    await_value(text, output, |output| output.contains(text))
}

#[test]
fn a_plain_host_gets_git_alone_until_its_kind_is_named() {
    with_berth(|bed| {
        let connect = |line: &str| {
            let line = format!("git connect {line} --output-format json");
            bed.berth_with_input(&line, GIT_TOKEN).json()["forge"].clone()
        };
        let remote = Remote::new(bed, "git.test/acme/private", "main");
        remote.commit(&[]);
        assert_eq!([connect("a.test"), connect("git.test")], ["plain", "github"]);
        assert_eq!([connect("git.test --forge plain"), connect("git.test")], ["plain", "plain"]);

        let repo = format!("--repo {}", remote.url);
        for line in [
            format!("run --agent shell {repo} --pr true"),
            format!("run --agent shell {repo} --from-pr 1 true"),
            format!("routine create r --agent shell --prompt true {repo} --on push"),
            "git webhook git.test".into(),
        ] {
            let refusal = bed.berth(&format!("--output-format json {line}")).json();
            assert_eq!(refusal["code"], "forge_unsupported", "{line}");
        }
        let pulls = "curl -s https://git.test/api/v3/repos/acme/private/pulls";
        let session =
            bed.shell(&repo, &format!("git commit -qm a --allow-empty; git push -q; {pulls}"));
        assert!(session.ok().contains("git.test is not allowed"), "{session:?}");
        assert_eq!(remote.git("branch").lines().count(), 2);

        assert_eq!(connect("git.test --forge github"), "github");
        await_value("the new rules", || bed.send(&session, pulls).output, |output| output == "[]");
    });
}
