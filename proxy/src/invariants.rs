//! Properties that each parser must have for any input. The fuzz targets and a seeded test both
//! check them.

use std::sync::LazyLock;

use berth_protocol::egress::Policy;
use berth_protocol::{HostPattern, HostRule};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::destination::Destination;
use crate::forge::github::graphql::Scope;
use crate::git::{Branches, push};
use crate::permit::BodyRule;
use crate::rule_set::RuleSet;
use crate::rules::{Phase, Rules};
use crate::sniff::{Protocol, classify};

/// A rule has one canonical spelling. An exact rule matches its host, and a wildcard never matches
/// its own domain.
pub fn host_rule(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Ok(rule) = text.parse::<HostRule>() else { return };
    assert_eq!(rule.to_string().parse().as_ref(), Ok(&rule));
    assert_eq!(rule.to_string().to_ascii_uppercase().parse().as_ref(), Ok(&rule));
    let (HostPattern::Exact(host) | HostPattern::Subdomains(host)) = rule.pattern();
    let opens_host =
        RuleSet::from_iter([rule.clone()]).find(host, rule.port().unwrap_or(443)).is_some();
    assert_eq!(opens_host, matches!(rule.pattern(), HostPattern::Exact(_)));
}

/// More bytes never change the detected protocol, and bytes that start as TLS are never detected as
/// another protocol.
pub fn tls_peek(bytes: &[u8]) {
    let whole = classify(bytes).ok().flatten();
    assert!(
        !bytes.starts_with(&[0x16, 3]) || !matches!(whole, Some(Protocol::Http | Protocol::Other))
    );
    for end in [1, 5, bytes.len() / 2, bytes.len().saturating_sub(1)] {
        let early = classify(&bytes[..end.min(bytes.len())]).ok().flatten();
        assert!(early.is_none() || whole.is_none() || early == whole);
    }
}

/// In an allowed push, a parser as lenient as git's finds no ref except the session's branch.
pub fn git_push(mut bytes: &[u8]) {
    let branches =
        Branches::from_policy(&Policy { branch: Some("own".into()), ..Policy::default() });
    if !matches!(push::parse(bytes), Ok(Some(push)) if push.check(&branches).is_ok()) {
        return;
    }
    let length = |bytes: &[u8]| {
        usize::from_str_radix(&String::from_utf8_lossy(&bytes[..4]), 16).expect("it parsed")
    };
    while length(bytes) > 0 {
        let line;
        (line, bytes) = bytes.split_at(length(bytes));
        let command =
            line[4..].split(|byte| *byte == 0).next().unwrap_or_default().trim_ascii_end();
        let words: Vec<_> = command.split(u8::is_ascii_whitespace).collect();
        assert!(matches!(words[..], [b"shallow", _] | [_, _, b"refs/heads/own"]));
    }
}

/// A request such as `PUT /repos/…` gets the token only if its path is still in the attached
/// repository after a server decodes and resolves it. Such a request is never a merge.
pub fn api_path(bytes: &[u8]) {
    static RULES: LazyLock<Rules> = LazyLock::new(|| {
        let hosts = json!([{"host": "github.com", "port": 443, "login": {"token": "secret"}}]);
        let policy = json!({"repositories": ["https://github.com/acme/app"], "git_hosts": hosts,
            "branch": "own"});
        Rules::new(serde_json::from_value(policy).expect("it is a policy"), Phase::Agent)
    });
    let text = String::from_utf8_lossy(bytes);
    let Some((method, target)) = text.trim_end().split_once(' ') else { return };
    let Ok(request) = http::Request::builder().method(method).uri(target).body(()) else { return };
    let (request, ()) = request.into_parts();
    let to = Destination { host: "api.github.com".parse().expect("it is a host"), port: 443 };
    if !RULES.check_request(&to, true, &request).is_ok_and(|permit| !permit.add.is_empty()) {
        return;
    }
    let decoded = percent_decode_str(request.uri.path()).decode_utf8_lossy().to_ascii_lowercase();
    let mut resolved = url::Url::parse("https://api.github.com").expect("it is a URL");
    resolved.set_path(&decoded);
    let segments: Vec<_> = resolved.path().split('/').skip(1).collect();
    assert!(matches!(segments[..], ["repos", "acme", "app", ..] | ["meta"]));
    assert!(
        matches!(method, "GET" | "HEAD")
            || !matches!(segments[..], [_, _, _, "merges"] | [_, _, _, "pulls", _, "merge"])
    );
}

/// The input is a request such as `POST /api/v4/…`, and its body on the following lines. On GitLab
/// and Gitea, it gets the token only for the attached repository or the account's name. It then
/// merges nothing, approves nothing, acts as nobody else, and has no line that GitLab would run.
pub fn forge_request(bytes: &[u8]) {
    static RULES: LazyLock<Rules> = LazyLock::new(|| {
        let hosts = ["lab.test", "tea.test"]
            .map(|host| json!({"host": host, "port": 443, "login": {"token": "secret"}}));
        let policy = json!({"repositories": ["lab.test/acme/app", "tea.test/acme/app"],
            "forges": {"lab.test": "gitlab", "tea.test": "gitea"}, "git_hosts": hosts});
        Rules::new(serde_json::from_value(policy).expect("it is a policy"), Phase::Agent)
    });
    let text = String::from_utf8_lossy(bytes);
    let (line, body) = text.split_once('\n').unwrap_or((&text, ""));
    let Some((method, target)) = line.split_once(' ') else { return };
    let Ok(request) = http::Request::builder().method(method).uri(target).body(()) else { return };
    let (request, ()) = request.into_parts();
    let is_gitlab = target.starts_with("/api/v4");
    let host = if is_gitlab { "lab.test" } else { "tea.test" };
    let to = Destination { host: host.parse().expect("it is a host"), port: 443 };
    let Ok(permit) = RULES.check_request(&to, true, &request) else { return };
    if permit.add.is_empty() || !request.uri.path().starts_with("/api/") {
        return;
    }
    let decoded = percent_decode_str(request.uri.path()).decode_utf8_lossy().to_ascii_lowercase();
    let mut resolved = url::Url::parse("https://forge.test").expect("it is a URL");
    resolved.set_path(&decoded);
    let segments: Vec<_> = resolved.path().split('/').skip(3).collect();
    let mut query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    assert!(query.all(|(key, _)| key != "sudo"));
    let route = match segments[..] {
        ["projects" | "repos", "acme", "app", ref route @ ..] => route,
        ["user" | "users" | "version" | "metadata"] | ["settings", "api"] => &[],
        _ => panic!("{resolved} got the token"),
    };
    assert!(!matches!(route, ["variables" | "hooks", ..] | ["pipelines", _, "variables"]));
    let Some(write) = permit.write else {
        assert!(matches!(method, "GET" | "HEAD") && permit.body == BodyRule::Empty);
        return;
    };
    assert!(!matches!(route, ["merge_requests" | "pulls", _, "merge" | "approve", ..]));
    let Ok(sent) = write.check(body.as_bytes(), true) else { return };
    let sent: serde_json::Map<_, _> = serde_json::from_str(&sent).expect("it is an object");
    for (name, value) in &sent {
        let text = value.as_str().unwrap_or_default().replace('\r', "").to_lowercase();
        let runs = |line: &str| {
            line.strip_prefix("/merge").is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        let is_prose = is_gitlab && matches!(name.as_str(), "body" | "description" | "note");
        assert!(!(is_prose && text.trim().lines().any(runs)));
        assert!(
            !name.eq_ignore_ascii_case("sudo")
                && (!name.eq_ignore_ascii_case("event") || text != "approved")
        );
    }
}

/// The query that is sent upstream parses as the same operation as the client's query.
pub fn graphql(bytes: &[u8]) {
    let scope = Scope { repositories: vec![("acme/app".into(), None)], may_write: true };
    let variables =
        json!({"owner": "acme", "name": "app", "other": "other", "input": {"subjectId": "1"}});
    let request =
        json!({"query": String::from_utf8_lossy(bytes), "variables": variables}).to_string();
    let Ok(first) = scope.check(request.as_bytes()) else { return };
    let second = scope.check(&first.body).expect("what was sent passes too");
    assert_eq!(
        (first.body, first.repository, first.nodes),
        (second.body, second.repository, second.nodes)
    );
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;

    /// Checks each input in `fuzz/seeds`, which includes the fuzzer's findings, and then random
    /// edits of those inputs.
    fn check_seeds_and_mutations(target: &str, invariant: fn(&[u8])) {
        let files =
            std::fs::read_dir(format!("{}/../fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let mut seeds: Vec<_> =
            files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        seeds.sort();
        seeds.iter().for_each(|seed| invariant(seed));
        let words = [
            "", "/", "/..", "/%2e%2E", "%2f", "\\", ".", ":", "*", "\0", "\n", " ", "\"", "#", "é",
            "0000",
        ];
        let piece = prop_oneof![
            select(words.map(Vec::from).to_vec()),
            prop::collection::vec(any::<u8>(), 1)
        ];
        let edits = prop::collection::vec((any::<Index>(), 0..2usize, piece), 1..4);
        let config =
            ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() };
        let checked = TestRunner::new(config).run(&(select(seeds), edits), |(mut bytes, edits)| {
            for (at, removed, piece) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + removed), piece);
            }
            invariant(&bytes);
            Ok(())
        });
        checked.unwrap();
    }

    #[test]
    fn each_parser_keeps_its_invariant() {
        check_seeds_and_mutations("host_rule", host_rule);
        check_seeds_and_mutations("tls_peek", tls_peek);
        check_seeds_and_mutations("git_push", git_push);
        check_seeds_and_mutations("api_path", api_path);
        check_seeds_and_mutations("forge_request", forge_request);
        check_seeds_and_mutations("graphql", graphql);
    }
}
