//! Credentials that the proxy adds.

use std::process::Command;

use crate::bed::{GIT_TOKEN, MODEL_KEY, RecordedRequest, Remote, sealed, use_tool, with_berth};

const SECRET: &str = "marker-7f3a91c5e2";

#[test]
fn a_credential_is_added_only_over_verified_tls_to_its_own_hosts() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow b.test").ok();
        bed.berth_with_input(
            "credential add e --name api --host api.test impostor.test",
            &format!("{SECRET}\r\n"),
        )
        .ok();
        bed.berth_with_input(
            "credential add e --name key --host a.test --header X-Api-Key --path-prefix /v1",
            "other-secret",
        )
        .ok();
        let script = "curl -s --http1.1 -H 'Authorization: mine' https://api.test; curl -sL 'https://api.test/redirect?https://b.test'
            curl -s http://api.test; curl -s -X TRACE https://api.test; curl -s https://a.test/v1/x https://a.test/v2 https://impostor.test";
        let session = bed.shell("-e e", script);
        let sent = |host, name| {
            bed.web()
                .requests(host)
                .iter()
                .map(|recorded| recorded.header(name).unwrap_or("none").to_owned())
                .collect::<Vec<_>>()
        };
        let bearer = &format!("Bearer {SECRET}");
        assert_eq!(sent("api.test", "authorization"), [bearer, bearer, "none", "none"]);
        assert_eq!(sent("b.test", "authorization"), ["none"]);
        assert_eq!(sent("a.test", "x-api-key"), ["other-secret", "none"]);
        assert!(
            session.ok().contains("cannot reach impostor.test: invalid peer certificate"),
            "{session:?}"
        );
        assert!(bed.web().requests("impostor.test").is_empty());

        let intact = "head -c 5M /dev/urandom > f; for v in --http1.1 --http2; do curl -s $v --data-binary @f https://api.test/echo | cmp - f || exit; done";
        bed.send(&session, intact).ok();
        let strict = "openssl s_client -connect api.test:443 -verify_return_error -x509_strict \
                      -verify_hostname api.test -brief < /dev/null";
        assert!(bed.send(&session, strict).ok().contains("Verification: OK"));

        bed.berth("credential remove e api").ok();
        assert!(bed.shell("-e e", "curl -s https://api.test").ok().contains("not allowed"));
        bed.berth_with_input("credential add e --name x --host github.com", "x")
            .fails_with("berth git connect");
        bed.berth_with_input("credential add e --name x --host a.test", "\n")
            .fails_with("the secret is empty");
    });
}

#[test]
fn no_secret_of_any_kind_is_in_the_sandbox_a_snapshot_the_events_or_the_log() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        let remote = Remote::new(bed, "git.test/acme/private", "main");
        remote.commit(&[]);
        // Each path repeats what it was sent. The last two hosts fail, so that their errors are
        // searched too.
        let probe = "for url in https://api.test/reflect/{header,basic,query,oauth,aws} https://impostor.test https://b.test; do curl -si $url; done";
        bed.environment(
            "",
            &format!(
                "{probe} > /from-setup; curl -s -d x https://api.test/reflect/header >> \
                 /from-setup"
            ),
        );
        for (name, flags) in [
            ("header", "--host api.test --path-prefix /reflect/header"),
            ("basic", "--host api.test --path-prefix /reflect/basic --basic-user me"),
            ("query", "--host api.test --path-prefix /reflect/query --query-parameter key"),
            (
                "oauth",
                "--host api.test --path-prefix /reflect/oauth --oauth-token-url https://a.test/token --oauth-client-id app",
            ),
            (
                "aws",
                "--host api.test --path-prefix /reflect/aws --aws-access-key-id AKID --aws-region r --aws-service s",
            ),
            ("unreachable", "--host impostor.test --query-parameter key"),
            (
                "ungranted",
                "--host b.test --oauth-token-url https://a.test/reflect --oauth-client-id app",
            ),
        ] {
            bed.berth_with_input(
                &format!("credential add e --name {name} --setup {flags}"),
                &format!("{SECRET}-{name}"),
            )
            .ok();
        }
        bed.berth_with_input("git connect git.test", GIT_TOKEN).ok();
        bed.berth_with_input("model connect --base-url https://llm.test", MODEL_KEY).ok();
        let look = format!(
            "{probe} > /from-agent; cat /proc/[0-9]*/environ /run/berth/* > /seen 2>&1; \
             GIT_CURL_VERBOSE=1 git fetch 2>> /seen; cat /from-*"
        );
        let turn = bed.turn(
            &format!("run -e e --repo {}", remote.url),
            &use_tool("Bash", serde_json::json!({"command": look})),
        );
        for (text, count) in [
            ("you sent Bearer ***", 4),
            ("you sent Basic ***", 2),
            ("?key=***", 2),
            ("you sent AWS4", 2),
            ("cannot reach", 2),
            ("cannot get an OAuth token", 2),
        ] {
            assert_eq!(turn.ok().matches(text).count(), count, "{text}: {turn:?}");
        }
        assert!(turn.ok().contains("you sent none"), "setup may only read");

        let sent = ["api.test", "a.test", "git.test"]
            .into_iter()
            .flat_map(|host| bed.web().requests(host));
        let mut markers: Vec<_> = sent
            .filter_map(|recorded| {
                Some(recorded.header("authorization")?.strip_prefix("Basic ")?.to_owned())
            })
            .collect();
        markers.extend([SECRET, GIT_TOKEN, MODEL_KEY, "access-token-"].map(String::from));
        markers.dedup();
        let shown = bed.berth("env show e --output-format json").ok()
            + &bed.berth(&format!("session egress {}", turn.session_id)).ok();
        assert!(
            bed.has_stored("you sent none") && bed.has_stored("ANTHROPIC_API_KEY=proxy-injected")
        );
        for marker in markers {
            assert!(
                !bed.has_stored(&marker)
                    && !shown.contains(&marker)
                    && !bed.log().contains(&marker),
                "{marker}"
            );
        }
    });
}

#[test]
fn basic_query_and_oauth_credentials_are_sent_and_masked() {
    with_berth(|bed| {
        bed.berth("env create e --network none").ok();
        let add = |flags: &str, secret: &str| {
            bed.berth_with_input(&format!("credential add e {flags}"), secret)
        };
        let oauth = "--name oauth --host api.test --oauth-token-url https://nodejs.org/token \
                     --oauth-client-id app:1 --oauth-scope read";
        add("--name basic --host a.test --basic-user me", "pass:word+1").ok();
        add("--name query --host b.test --query-parameter key", "k&y= secret").ok();
        add(oauth, "client secret").ok();
        let script = "curl -s https://a.test/reflect 'https://b.test/?key=mine&x=1' https://b.test; curl -sZ --no-progress-meter 'https://api.test/reflect?[1-5]'";
        let session = bed.shell("-e e", script);
        assert!(
            session.ok().starts_with("you sent Basic ****")
                && session.ok().matches("Bearer *******").count() == 5,
            "{session:?}"
        );
        assert_eq!(
            bed.web().requests("a.test")[0].header("authorization"),
            Some("Basic bWU6cGFzczp3b3JkKzE=")
        );
        let paths: Vec<_> =
            bed.web().requests("b.test").into_iter().map(|recorded| recorded.path).collect();
        assert_eq!(paths, ["/?x=1&key=k%26y%3D%20secret", "/?key=k%26y%3D%20secret"]);

        let [grant] = &bed.web().requests("nodejs.org")[..] else {
            panic!("five requests share one token")
        };
        assert_eq!(
            (grant.header("authorization"), &grant.body[..]),
            (
                Some("Basic YXBwJTNBMTpjbGllbnQrc2VjcmV0"),
                &b"grant_type=client_credentials&scope=read"[..]
            )
        );
        bed.send(&session, "curl -s https://api.test/unauthorized https://api.test/").ok();
        assert_eq!(
            bed.web().requests("api.test").last().unwrap().header("authorization"),
            Some("Bearer access-token-2")
        );

        add(&oauth.replace("/token", "/unauthorized --replace"), "client secret").ok();
        let refused = || {
            bed.send(&session, "curl -s https://api.test/").ok().contains(
                "cannot get an OAuth token from https://nodejs.org/unauthorized: the server \
                 answered 401",
            )
        };
        crate::bed::eventually("the running session to get the change", || refused().then_some(()));
        add("--name x --host a.test --basic-user me --header X-Key", "x")
            .fails_with("cannot be used with");
        add("--name x --host a.test --aws-region eu-west-1", "x").fails_with("--aws-service");
    });
}

/// Prints the signature that botocore gives to a request as the server received it.
const BOTOCORE: &str = "
import json, sys
from botocore import auth, awsrequest, credentials
seen = json.loads(sys.argv[1])
signer = (auth.S3SigV4Auth if seen['service'] == 's3' else \
                        auth.SigV4Auth)(credentials.Credentials('AKID', seen['secret']), \
                        seen['service'], 'eu-west-1')
request = awsrequest.AWSRequest(seen['method'], seen['url'], seen['headers'], \
                        seen['body'].encode())
request.context['timestamp'] = seen['headers']['x-amz-date']
print(signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request))
";

pub(crate) fn assert_signed_as_botocore_would(
    recorded: &RecordedRequest,
    service: &str,
    secret: &str,
) {
    let host = &recorded.host;
    let authorization = recorded.header("authorization").unwrap();
    assert!(
        authorization.contains(&format!("/eu-west-1/{service}/aws4_request"))
            && recorded.header("x-amz-security-token").is_none()
    );
    let signed =
        authorization.split("SignedHeaders=").nth(1).unwrap().split(',').next().unwrap().split(';');
    let headers: serde_json::Value =
        signed.map(|name| (name, recorded.header(name).unwrap_or(host))).collect();
    let (url, body) =
        (format!("https://{host}{}", recorded.path), str::from_utf8(&recorded.body).unwrap());
    let request = serde_json::json!({"service": service, "secret": secret, "method": recorded.method, "url": url, "headers": headers, "body": body});
    let expected = crate::bed::run_ok(Command::new("/usr/bin/python3").args([
        "-c",
        BOTOCORE,
        &request.to_string(),
    ]));
    assert!(authorization.ends_with(&format!("Signature={}", expected.trim())), "{recorded:?}");
}

#[test]
fn an_aws_signature_is_the_one_that_botocore_makes() {
    with_berth(|bed| {
        bed.berth("env create e --network none").ok();
        for (host, service) in [("a.test", "s3"), ("b.test", "execute-api")] {
            let flags = format!(
                "--name {service} --host {host} --aws-access-key-id AKID --aws-region eu-west-1 \
                 --aws-service {service}"
            );
            bed.berth_with_input(&format!("credential add e {flags}"), SECRET).ok();
            let script = format!(
                "curl -s 'https://{host}/a%20b/c%3Ad?z=1&a=x%2Fy&acl' -H 'x-amz-security-token: placeholder'
                curl -s --http1.1 --aws-sigv4 aws:amz:us-east-1:sts -u placeholder:x -H 'x-amz-meta-note: two  words' -d 'body' https://{host}/
                curl -s -X PUT -d body -H \"x-amz-content-sha256: $(printf body | sha256sum | cut -c-64)\" https://{host}/key"
            );
            bed.shell("-e e", &script).ok();
            assert_eq!(bed.web().requests(host).len(), 3);
            for recorded in bed.web().requests(host) {
                assert_signed_as_botocore_would(&recorded, service, SECRET);
            }
        }
    });
}
