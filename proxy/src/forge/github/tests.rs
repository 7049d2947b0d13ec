use serde_json::Value;

use crate::git::tests::{passes, policy};
use crate::rules::Phase;
use crate::rules::tests::{added, check};

pub(super) fn fixture(name: &str) -> Vec<u8> {
    let target = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
    std::fs::read(target.join("fixtures").join(name)).expect("run the tests with scripts/test")
}

#[test]
fn githubs_download_hosts_get_the_token_for_an_attached_repository_alone() {
    let placeholder = [("authorization", "token proxy-injected")];
    for line in [
        "GET https://raw.githubusercontent.com/acme/APP/main/file",
        "HEAD https://codeload.github.com/acme/app/tar.gz/refs/heads/main",
        "GET https://media.githubusercontent.com/media/acme/app/main/large",
    ] {
        assert_eq!(
            added(check(&policy(false, Phase::Setup), line, &placeholder)).unwrap(),
            "token secret",
            "{line}"
        );
        assert_eq!(
            added(check(&policy(false, Phase::Agent), line, &[("authorization", "token mine")])),
            None
        );
    }
    for line in [
        "GET https://raw.githubusercontent.com/acme/app2/main/file",
        "GET https://raw.githubusercontent.com/acme/app/../other/main/file",
        "GET https://raw.githubusercontent.com/acme/app/%2e%2e/other/main/file",
        "GET https://raw.githubusercontent.com/other/repo/acme/app/file",
        "POST https://codeload.github.com/acme/app/zip/main",
        "GET https://media.githubusercontent.com/acme/app/main/large",
    ] {
        let permit = check(&policy(true, Phase::Agent), line, &placeholder).unwrap();
        assert!(permit.add.is_empty() && !permit.remove.is_empty(), "{line}");
        assert!(check(&policy(false, Phase::Agent), line, &[]).is_err(), "{line}");
    }
    assert_eq!(
        added(check(
            &policy(true, Phase::Agent),
            "GET http://codeload.github.com/acme/app/zip/main",
            &[]
        )),
        None
    );
}

#[test]
fn contents_and_refs_are_written_only_on_the_sessions_branch() {
    let rules = policy(true, Phase::Agent);
    for (request, body, expected) in [
        ("PUT contents/a/b", r#"{"branch": "claude/x", "content": ""}"#, true),
        ("PUT contents/a/b", r#"{"branch": "main"}"#, false),
        ("PUT contents/a/b", "{}", false),
        ("PUT contents/a/b", r#"["claude/x"]"#, false),
        ("PUT contents/a/b", r#"{"branch": "claude/x", "br\u0061nch": "main"}"#, false),
        ("PUT contents/a/b?branch=main", r#"{"branch": "claude/x"}"#, false),
        ("POST git/refs", r#"{"ref": "refs/heads/claude/x"}"#, true),
        ("POST git/refs", r#"{"ref": "refs/tags/v1"}"#, false),
        ("PATCH git/refs/heads%2Fclaude%2Fx", "", true),
        ("PATCH git/refs/heads/main", "", false),
        ("DELETE git/refs/heads/claude/x", "", false),
    ] {
        let line = request.replacen(' ', " https://api.github.com/repos/acme/app/", 1);
        assert_eq!(passes(&rules, &line, &[], body), expected, "{request} {body}");
    }
}

#[test]
fn a_review_may_comment_or_request_changes_and_never_approve() {
    let rules = policy(true, Phase::Agent);
    let sends = |request: &str, body: &str| {
        passes(
            &rules,
            &request.replacen(' ', " https://api.github.com/repos/acme/app/pulls/1/", 1),
            &[],
            body,
        )
    };
    for request in ["POST reviews", "POST reviews/2/events", "PUT reviews/2"] {
        for body in [
            "",
            r#"{"body": "pending", "commit_id": "abc",
                "comments": [{"path": "a", "line": 1, "body": "APPROVE"}]}"#,
            r#"{"event": "COMMENT", "body": "I would APPROVE"}"#,
            r#"{"event": "REQUEST_CHANGES"}"#,
        ] {
            assert!(sends(request, body), "{request} {body}");
        }
        for body in [
            r#"{"event": "APPROVE"}"#,
            r#"{"event": "APPROVED"}"#,
            r#"{"event": "approve"}"#,
            r#"{"event": "DISMISS"}"#,
            r#"{"event": ["APPROVE"]}"#,
            r#"{"event": 1}"#,
            r#"{"\u0065vent": "\u0041PPROVE"}"#,
            r#"{"event": "COMMENT", "event": "APPROVE"}"#,
            r#"{"event": "APPROVE", "event": "COMMENT"}"#,
            r#"{"event": "COMMENT", "Event": "APPROVE"}"#,
            r#"{"event": "COMMENT"} {"event": "APPROVE"}"#,
            r#"["COMMENT"]"#,
            "\u{feff}{\"event\": \"APPROVE\"}",
            "event=APPROVE",
        ] {
            assert!(!sends(request, body), "{request} {body}");
        }
    }
    for request in [
        "POST reviews?event=APPROVE",
        "POST reviews/",
        "POST reviews.json",
        "POST %72eviews",
        "POST reviews/2",
        "PUT reviews/2/dismissals",
    ] {
        assert!(!sends(request, "{}"), "{request}");
    }
    // Gitea's API and its web form, and GitLab's approval and its quick actions in a note.
    for route in [
        "api/v1/repos/acme/app/pulls/1/reviews",
        "api/v1/repos/acme/app/pulls/1/reviews/2",
        "api/v1/repos/acme/app/pulls/1/reviews/2/dismissals",
        "acme/app/pulls/1/files/reviews/submit",
        "api/v4/projects/acme%2Fapp/merge_requests/1/approve",
        "api/v4/projects/acme%2Fapp/merge_requests/1/notes",
    ] {
        assert!(
            !passes(&rules, &format!("POST https://enterprise.test/{route}"), &[], "{}"),
            "{route}"
        );
    }
}

#[test]
#[ignore = "needs github.json: run scripts/test"]
fn of_all_the_writes_that_github_describes_only_the_allowlist_passes() {
    let description: Value = serde_json::from_slice(&fixture("github.json")).unwrap();
    let rules = policy(true, Phase::Agent);
    for root in ["https://api.github.com", "https://enterprise.test/api/v3"] {
        let (mut writes, mut passed) = (0, Vec::new());
        for (template, operations) in description["paths"].as_object().unwrap() {
            let path =
                template.replace("{owner}/{repo}", "acme/app").replace("{ref}", "heads/claude/x");
            let path = path
                .split('/')
                .map(|segment| if segment.starts_with('{') { "1" } else { segment })
                .collect::<Vec<_>>()
                .join("/");
            for method in ["post", "put", "patch", "delete"]
                .into_iter()
                .filter(|method| operations[method].is_object())
            {
                let on_branch = r#"{"branch": "claude/x", "ref": "refs/heads/claude/x"}"#;
                let body = if path.contains("/reviews") { "{}" } else { on_branch };
                if passes(&rules, &format!("{} {root}{path}", method.to_uppercase()), &[], body) {
                    passed.push(operations[method]["operationId"].as_str().unwrap());
                }
                writes += 1;
            }
        }
        passed.sort_unstable();
        let expected = "git/create-blob git/create-commit git/create-ref git/create-tree \
            git/update-ref issues/add-assignees issues/add-labels issues/create \
            issues/create-comment issues/create-label issues/delete-comment issues/delete-label \
            issues/remove-all-labels issues/remove-assignees issues/remove-label \
            issues/set-labels issues/update issues/update-comment issues/update-label \
            pulls/create pulls/create-reply-for-review-comment pulls/create-review \
            pulls/create-review-comment pulls/delete-pending-review pulls/delete-review-comment \
            pulls/remove-requested-reviewers pulls/request-reviewers pulls/submit-review \
            pulls/update pulls/update-review pulls/update-review-comment \
            repos/create-commit-comment repos/create-or-update-file-contents \
            repos/delete-commit-comment repos/delete-file repos/update-commit-comment";
        assert_eq!(passed, expected.split(' ').collect::<Vec<_>>());
        assert!(writes > 500, "{writes}");
    }
}
