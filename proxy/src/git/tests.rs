use serde_json::{Value, json};

use crate::permit::BodyRule;
use crate::rules::tests::{added, check, rules};
use crate::rules::{Phase, Rules};

const FETCH: [(&str, &str); 1] = [("content-type", "application/x-git-upload-pack-request")];
const LFS: [(&str, &str); 1] = [("content-type", "application/vnd.git-lfs+json; charset=utf-8")];

fn policy(trusted: bool, phase: Phase) -> Rules {
    let hosts = json!([{"host": "github.com", "port": 443, "login": {"token": "secret"}}]);
    let repositories = ["https://github.com/Acme/app", "https://enterprise.test/acme/app"];
    rules(
        json!({"trusted": trusted, "repositories": repositories, "git_hosts": hosts,
            "branch": "claude/x"}),
        phase,
    )
}

pub(super) fn fixture(name: &str) -> Vec<u8> {
    let target = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
    std::fs::read(target.join("fixtures").join(name)).expect("run the tests with scripts/test")
}

fn passes(rules: &Rules, line: &str, headers: &[(&str, &str)], body: &str) -> bool {
    check(rules, line, headers).is_ok_and(|permit| match permit.body {
        BodyRule::GitJson(field) => field.check(body.as_bytes()).is_ok(),
        _ => true,
    })
}

#[test]
fn an_attached_repository_gets_the_token_at_every_level() {
    let rules = policy(false, Phase::Agent);
    for line in [
        "GET https://github.com/acme/APP.git/info/refs?service=git-upload-pack",
        "POST https://github.com/Acme/app/git-upload-pack",
    ] {
        assert_eq!(
            added(check(&rules, line, &FETCH)).unwrap(),
            "Basic eC1hY2Nlc3MtdG9rZW46c2VjcmV0"
        );
    }
    let api = "GET https://api.github.com/repos/acme/app/pulls";
    assert_eq!(
        added(check(&rules, api, &[("authorization", "token proxy-injected")])).unwrap(),
        "Bearer secret"
    );
    assert_eq!(added(check(&rules, api, &[("authorization", "token mine")])), None);
}

#[test]
fn other_repositories_get_no_token_and_follow_the_level() {
    for line in [
        "GET https://github.com/acme/app2/info/refs?service=git-upload-pack",
        "POST https://github.com/acme/other.git/git-upload-pack",
        "GET https://github.com/acme/other/releases/download/v1/asset",
        "GET https://api.github.com/repos/acme/app-private",
        "GET https://api.github.com/user/repos",
        "GET http://github.com/acme/app/info/refs",
    ] {
        assert_eq!(added(check(&policy(true, Phase::Agent), line, &FETCH)), None, "{line}");
        assert_eq!(
            check(&policy(false, Phase::Agent), line, &FETCH).unwrap_err().reason,
            "host_not_allowed",
            "{line}"
        );
    }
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
fn gitlabs_large_files_are_part_of_their_repository() {
    let line = |method: &str, name: &str| {
        format!("{method} https://enterprise.test/acme/{name}.git/gitlab-lfs/objects/1/2")
    };
    let (agent, setup) = (policy(false, Phase::Agent), policy(false, Phase::Setup));
    assert!(
        passes(&agent, &line("PUT", "app"), &[], "")
            && passes(&setup, &line("GET", "app"), &[], "")
    );
    assert!(
        !passes(&agent, &line("PUT", "other"), &[], "")
            && !passes(&setup, &line("PUT", "app"), &[], "")
    );
}

#[test]
fn the_placeholder_never_goes_upstream() {
    let removed = |token| {
        let permit = check(
            &policy(true, Phase::Agent),
            "GET https://api.github.com/repos/acme/other",
            &[("authorization", token)],
        );
        !permit.unwrap().remove.is_empty()
    };
    assert!(removed("token proxy-injected") && !removed("token mine"));
}

#[test]
fn a_repository_with_no_owner_opens_no_api() {
    let hosts = json!([{"host": "github.com", "port": 443, "login": {"token": "secret"}}]);
    let rules = rules(
        json!({"trusted": true, "repositories": ["https://github.com/acme"], "git_hosts": hosts}),
        Phase::Agent,
    );
    assert_eq!(added(check(&rules, "GET https://api.github.com/repos/acme/private", &[])), None);
}

#[test]
fn only_the_agent_writes_and_only_to_attached_repositories() {
    let (agent, setup) = (policy(true, Phase::Agent), policy(true, Phase::Setup));
    for line in [
        "GET https://github.com/acme/app/info/refs?service=git-receive-pack",
        "POST https://github.com/acme/app/git-receive-pack",
        "POST https://github.com/acme/app.git/info/lfs/objects/batch",
        "POST https://api.github.com/repos/acme/app/issues",
    ] {
        let upload = r#"{"operation": "upload"}"#;
        assert!(
            passes(&agent, line, &LFS, upload) && !passes(&setup, line, &LFS, upload),
            "{line}"
        );
        assert!(!passes(&agent, &line.replace("/app", "/other"), &LFS, upload), "{line}");
    }
    assert!(passes(
        &setup,
        "POST https://github.com/acme/other.git/info/lfs/objects/batch",
        &LFS,
        r#"{"operation": "download"}"#
    ));
    for line in [
        "POST https://api.github.com/repos/acme/other/contents/git-upload-pack",
        "GET https://api.github.com/graphql",
        "POST https://api.github.com/graphql?query=x",
        "POST https://gitlab.com/api/graphql",
        "GET https://api.github.com/repos/acme/app/%2e%2e/other",
    ] {
        assert!(!passes(&agent, line, &FETCH, ""), "{line}");
    }
    assert!(!passes(
        &agent,
        "POST https://api.github.com/repos/acme/app/git/trees",
        &[("x-http-method-override", "DELETE")],
        ""
    ));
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
