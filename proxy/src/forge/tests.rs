//! The rules for GitLab and Gitea, and for a host of no known kind.

use serde_json::{Value, json};

use crate::permit::BodyRule;
use crate::rules::tests::{added, check, rules};
use crate::rules::{Phase, Rules};

const PROJECT: &str = "https://lab.test/api/v4/projects/acme%2Fteam%2Fapp";
const REPOSITORY: &str = "https://tea.test/api/v1/repos/acme/app";

fn policy(phase: Phase) -> Rules {
    let hosts = ["lab.test", "tea.test", "plain.test"]
        .map(|host| json!({"host": host, "port": 443, "login": {"token": "secret"}}));
    let policy = json!({
        "allow_all": true,
        "repositories": ["lab.test/acme/team/app.git", "tea.test/acme/app", "plain.test/acme/app"],
        "forges": {"lab.test": "gitlab", "tea.test": "gitea"},
        "git_hosts": hosts,
        "branch": "claude/x",
        "signature": "<!-- berth -->",
    });
    rules(policy, phase)
}

/// The body that goes upstream for a request such as `POST /issues`, or the reason for its denial.
fn send(root: &str, request: &str, body: &str) -> Result<Value, String> {
    let line = request.replacen(' ', &format!(" {root}"), 1);
    let permit = check(&policy(Phase::Agent), &line, &[]).map_err(|denial| denial.message)?;
    let sent = permit.write.unwrap().check(body.as_bytes(), true);
    Ok(serde_json::from_str(&sent.map_err(|denial| denial.message)?).unwrap())
}

fn token(url: &str, headers: &[(&str, &str)]) -> Option<String> {
    added(check(&policy(Phase::Agent), &format!("GET {url}"), headers))
}

#[test]
fn only_an_attached_repository_gets_the_token() {
    for url in [
        PROJECT,
        "https://lab.test/api/v4/projects/ACME%2fteam%2Fapp/jobs/1/trace",
        "https://lab.test/api/v4/users?per_page=30&username=octo",
        "https://tea.test/api/v1/repos/Acme/App/pulls/1.diff",
        "https://tea.test/api/v1/user",
    ] {
        assert_eq!(token(url, &[("private-token", "proxy-injected")]).unwrap(), "Bearer secret");
        assert_eq!(token(url, &[("private-token", "mine")]), None, "{url}");
        assert_eq!(token(&url.replace("https", "http"), &[]), None, "{url}");
    }
    for url in [
        "https://lab.test/api/v4/projects",
        "https://lab.test/api/v4/projects/42",
        "https://lab.test/api/v4/projects/acme%2Fteam",
        "https://lab.test/api/v4/projects/acme%2Fteam%2Fapp%2Finner/issues",
        "https://lab.test/api/v4/projects/acme%252Fteam%252Fapp",
        "https://lab.test/api/v4/projects/acme/team/app",
        "https://lab.test/api/v4/groups/acme%2Fteam%2Fapp",
        "https://lab.test/api/v4/user/keys",
        "https://lab.test/api/v4/users?username=a;username=",
        "https://lab.test/api/graphql?query=x",
        "https://lab.test/acme/team/app/-/raw/main/file",
        "https://lab.test/api/v3/repos/acme/team",
        "https://tea.test/api/v1/repos/acme/app2",
        "https://tea.test/api/v1/user/repos",
        "https://tea.test/api/v3/repos/acme/app",
        "https://plain.test/api/v3/repos/acme/app",
        "https://plain.test/api/v1/repos/acme/app",
        "https://plain.test/acme/APP/info/refs",
    ] {
        assert_eq!(token(url, &[]), None, "{url}");
    }
    assert!(token("https://plain.test/acme/app/info/refs", &[]).is_some());
}

#[test]
fn secrets_and_other_users_are_out_of_reach() {
    let rules = policy(Phase::Agent);
    let is_denied = |url: String, headers: &[(&str, &str)]| {
        check(&rules, &format!("GET {url}"), headers).is_err()
    };
    let gitlabs = "/variables /variables.json /%76ariables /triggers /hooks /secure_files \
        /access_tokens /export/download /terraform/state/a /pipeline_schedules/1 /remote_mirrors \
        /pipelines/1/variables /pipelines/1/%76ariables /issues/..%2Fvariables ?sudo=root \
        /issues?a=1;sudo=root /issues?%5Bsudo%5D=root /issues?%73udo=root /issues?_method=POST \
        /issues?private_token=x /repository/compare?from_project_id=1";
    let giteas = "/hooks /keys /push_mirrors /actions/variables /actions/secrets \
        /actions/runners/registration-token ?sudo=root /issues?token=x /issues?access_token=x \
        /compare/main...other:main /compare/main...other%3Amain";
    for (root, routes) in [(PROJECT, gitlabs), (REPOSITORY, giteas)] {
        for route in routes.split_whitespace() {
            assert!(is_denied(format!("{root}{route}"), &[]), "{route}");
        }
        assert!(is_denied(root.into(), &[("Sudo", "root")]));
        assert!(!is_denied(format!("{root}/issues?search=sudo"), &[]));

        let headers = [("x_http_method_override", "PUT"), ("cookie", "a=b"), ("accept", "*/*")];
        let permit = check(&rules, &format!("GET {root}/issues"), &headers).unwrap();
        let is_removed = headers.map(|(name, _)| permit.remove.iter().any(|other| other == name));
        assert_eq!((is_removed, permit.body), ([true, true, false], BodyRule::Empty));
    }
}

#[test]
fn nothing_merges_approves_or_administers() {
    let gitlabs = "PUT /merge_requests/1/merge,POST /merge_requests/1/approve,\
        PUT /merge_requests/1/reset_approvals,PUT /merge_requests/1/rebase,\
        POST /merge_requests/1/draft_notes/bulk_publish,POST /merge_requests/1/approval_rules,\
        POST /merge_trains/merge_requests/1,DELETE /merge_requests/1,PUT /merge_requests/1%2Fmerge,\
        POST /repository/commits,POST /repository/files/a,POST /repository/branches,\
        POST /statuses/ab,POST /pipeline,POST /jobs/1/play,POST /members,POST /issues/1/move,\
        PUT ,DELETE ,POST /issues/1/notes?body=/close,POST /issues/1/notes.json";
    let giteas = "POST /pulls/1/merge,POST /pulls/1/update,POST /pulls/1/reviews/2/dismissals,\
        DELETE /pulls/1/reviews/2,DELETE /pulls/1/requested_reviewers,POST /contents/a,\
        POST /diffpatch,POST /branches,POST /merge-upstream,POST /statuses/ab,POST /hooks,\
        PUT /collaborators/x,DELETE /issues/1,PATCH ,DELETE ,POST /issues?sudo=root";
    for (root, requests) in [(PROJECT, gitlabs), (REPOSITORY, giteas)] {
        for request in requests.split(',') {
            assert!(send(root, request, "{}").is_err(), "{request}");
        }
        assert!(send(root, "POST /issues", "{}").is_ok());
        assert!(check(&policy(Phase::Setup), &format!("POST {root}/issues"), &[]).is_err());
        for body in [r#"{"sudo": "root"}"#, "title=a&sudo=root", "_method=PUT", "token=x", "[]"] {
            assert!(send(root, "POST /issues", body).is_err(), "{body}");
        }
    }
    for url in ["https://lab.test/api/graphql", "https://plain.test/api/v3/repos/acme/app/issues"] {
        assert!(check(&policy(Phase::Agent), &format!("POST {url}"), &[]).is_err(), "{url}");
    }
}

#[test]
fn a_quick_action_becomes_text_in_every_field_and_encoding() {
    let text = "a\n /merge\n\n<!-- berth -->";
    for (request, field) in [
        ("POST /merge_requests", "description"),
        ("PUT /merge_requests/1", "description"),
        ("POST /merge_requests/1/notes", "body"),
        ("PUT /merge_requests/1/discussions/ab/notes/2", "body"),
        ("POST /issues", "description"),
        ("POST /repository/commits/ab/comments", "note"),
    ] {
        for body in [
            format!(r#"{{"{field}": "a\n\u002fmerge"}}"#),
            format!(r#"{{"{field}": "harmless", "{field}": "a\r\n/merge"}}"#),
            format!("{field}=a%0A%2Fmerge"),
        ] {
            assert_eq!(send(PROJECT, request, &body), Ok(json!({field: text})), "{body}");
        }
        for body in [format!(r#"{{"{field}": ["/merge"]}}"#), format!("{field}[]=/merge")] {
            assert!(send(PROJECT, request, &body).is_err(), "{body}");
        }
    }
    let title = json!({"title": "/health fails"});
    assert_eq!(send(PROJECT, "POST /issues", &title.to_string()), Ok(title));
}

#[test]
fn a_pull_request_stays_in_its_repository() {
    let rules = policy(Phase::Agent);
    let opens = |body: &str| {
        let permit = check(&rules, &format!("POST {PROJECT}/merge_requests"), &[]).unwrap();
        permit.write.unwrap().check(body.as_bytes(), true).ok()
    };
    assert_eq!(opens(r#"{"target_project_id": 42}"#), None);

    let (head, ()) = http::Request::new(()).into_parts();
    let (to, _) = crate::destination::Destination::from_url(&PROJECT.parse().unwrap()).unwrap();
    rules.git().api_request(&to, true, &head).unwrap().1.repositories[0].id.set(42).unwrap();
    assert_eq!(opens("target_project_id=42").unwrap(), "{}");
    assert_eq!(opens(r#"{"target_project_id": 43}"#), None);
    let numbered = |id: &str| {
        added(check(&rules, &format!("GET https://lab.test/api/v4/projects/{id}/issues"), &[]))
    };
    assert!(numbered("42").is_some() && numbered("420").is_none());

    let from = |head: &str| send(REPOSITORY, "POST /pulls", &json!({"head": head}).to_string());
    assert!(from("claude/x").is_ok() && from("Acme:claude/x").is_ok());
    assert!(from("other:main").is_err() && from("acme/secret:main").is_err());
}

#[test]
fn a_review_on_gitea_never_approves() {
    for request in ["POST /pulls/1/reviews", "POST /pulls/1/reviews/2"] {
        assert_eq!(
            send(REPOSITORY, request, r#"{"event": "APPROVED", "event": "COMMENT", "body": "a"}"#),
            Ok(json!({"event": "COMMENT", "body": "a\n\n<!-- berth -->"}))
        );
        for body in [
            r#"{"event": "APPROVED"}"#,
            r#"{"Event": "APPROVED"}"#,
            r#"{"event": ["APPROVED"]}"#,
            r#"{"event": "COMMENT"} {"event": "APPROVED"}"#,
            "event=COMMENT&event=APPROVED",
        ] {
            assert!(send(REPOSITORY, request, body).is_err(), "{body}");
        }
    }
}
