use serde_json::json;

use crate::permit::BodyRule;
use crate::rules::tests::{added, check, rules};
use crate::rules::{Phase, Rules};

const FETCH: [(&str, &str); 1] = [("content-type", "application/x-git-upload-pack-request")];
const LFS: [(&str, &str); 1] = [("content-type", "application/vnd.git-lfs+json; charset=utf-8")];

pub(crate) fn policy(trusted: bool, phase: Phase) -> Rules {
    let hosts = json!([{"host": "github.com", "port": 443, "login": {"token": "secret"}}]);
    let repositories = ["https://github.com/Acme/app", "https://enterprise.test/acme/app"];
    rules(
        json!({"trusted": trusted, "repositories": repositories, "git_hosts": hosts,
            "forges": {"enterprise.test": "github"}, "branch": "claude/x"}),
        phase,
    )
}

pub(crate) fn passes(rules: &Rules, line: &str, headers: &[(&str, &str)], body: &str) -> bool {
    check(rules, line, headers).is_ok_and(|permit| match permit.body {
        BodyRule::GitHubJson(field) => field.check(body.as_bytes()).is_ok(),
        BodyRule::LfsDownload => super::check_download_batch(body.as_bytes()).is_ok(),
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
