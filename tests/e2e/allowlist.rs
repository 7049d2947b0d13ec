//! Where a sandbox can and cannot connect.

use serde_json::json;

use crate::bed::{Bed, eventually, sealed, with_berth};

/// The HTTP status that each URL gives in a new session.
fn statuses(bed: &Bed, flags: &str, urls: &str) -> String {
    bed.shell(
        flags,
        &format!(
            "for url in {urls}; do curl -s -m 60 -o /dev/null -w '%{{http_code}} ' $url; done; \
             true"
        ),
    )
    .ok()
    .to_owned()
}

#[test]
fn each_level_allows_its_own_hosts() {
    sealed(|bed| {
        bed.start(&["--trust", "api.test"]);
        let urls = "https://nodejs.org https://api.test https://a.test http://A.Test./ https://deep.sub.a.test https://b.test https://b.test:8443";
        for (name, flags, expected) in [
            ("none", "--network none", "403 403 403 403 403 403 403"),
            ("trusted", "--network trusted", "200 200 403 403 403 403 403"),
            ("custom", "--network custom --allow a.test", "403 403 200 200 403 403 403"),
            (
                "both",
                "--network custom --allow *.a.test --include-trusted",
                "200 200 403 403 200 403 403",
            ),
            ("full", "--network full", "200 200 200 200 200 200 200"),
        ] {
            bed.berth(&format!("env create {name} {flags}")).ok();
            assert_eq!(statuses(bed, &format!("-e {name}"), urls), expected, "{name}");
        }
    });
}

#[test]
fn a_redirect_to_an_unlisted_host_is_refused_readably_and_logged() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow a.test").ok();
        let turn = bed.shell("-e e", "curl -siL 'https://a.test/redirect?https://b.test/'");
        assert!(
            turn.ok().contains("x-deny-reason: host_not_allowed")
                && turn.ok().ends_with("--add-allow b.test"),
            "{turn:?}"
        );
        assert!(bed.web().requests("b.test").is_empty());
        assert_eq!(bed.events(&turn.session_id, "egress_denied")[0]["host"], "b.test");
        let egress = bed.json(&format!("session egress {}", turn.session_id));
        let decisions: Vec<_> = egress
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["host"], one["port"], one["decision"], one["rule"]]))
            .collect();
        assert_eq!(
            decisions,
            [
                json!(["a.test", 443, "allowed", "allow a.test"]),
                json!(["b.test", 443, "denied", "default deny"])
            ]
        );

        let suggested = bed.json("env suggest e");
        assert_eq!(suggested["hosts"], json!([{"host": "b.test", "count": 1, "can_allow": true}]));
        assert_eq!(suggested["command"], "berth env update e --add-allow b.test");
        bed.berth(turn.ok().rsplit_once("To allow it: berth ").unwrap().1).ok();
        assert_eq!(statuses(bed, "-e e", "https://a.test https://b.test"), "200 200");
        assert_eq!(bed.json("env suggest e")["hosts"], json!([]));
    });
}

#[test]
fn an_edit_reaches_cold_cached_and_running_sessions_and_closes_tunnels() {
    with_berth(|bed| {
        bed.environment("--network custom --allow a.test:9999", "true");
        let running = bed.shell(
            "-e e",
            "nc -d a.test 9999 > /tunnel & until grep -q ready /tunnel; do sleep 0.1; done",
        );
        bed.berth("env update e --allow b.test").ok();
        for status in ["done", "cached"] {
            let turn = bed.shell("-e e", "curl -s https://b.test");
            assert_eq!((turn.ok(), turn.step("setup")), ("hello from b.test", status));
        }
        let settled = || {
            bed.send(&running, "pgrep -x nc; curl -s https://b.test").ok() == "hello from b.test"
        };
        eventually("the running session to follow the edit", || settled().then_some(()));
    });
}

#[test]
fn a_rule_opens_only_its_ports() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow a.test --allow b.test:9999").ok();
        let turn = bed.shell(
            "-e e",
            "for host in a.test b.test; do echo $host | nc -N $host 9999; done; curl -s \
             a.test:8081 b.test",
        );
        let lines: Vec<_> =
            turn.ok().lines().map(|line| line.split(" is not").next().unwrap()).collect();
        assert_eq!(lines, ["ready", "b.test", "berth: a.test:8081", "berth: b.test"]);
        assert_eq!(bed.events(&turn.session_id, "egress_denied")[0]["port"], 9999);
    });
}

#[test]
fn a_server_never_sees_a_host_name_that_was_not_checked() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow a.test").ok();
        let fronted = [
            "-H 'Host: b.test' http://a.test",
            "--request-target http://b.test/ http://a.test",
            "--connect-to b.test:443:a.test:443 https://b.test",
        ];
        for arguments in fronted {
            assert!(
                bed.shell("-e e", &format!("curl -s {arguments}"))
                    .ok()
                    .ends_with("they must agree"),
                "{arguments}"
            );
        }
        let second_request = r"printf 'GET / HTTP/1.1\r\nHost: a.test\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\nConnection: close\r\n\r\n' | nc a.test 80";
        assert!(bed.shell("-e e", second_request).ok().contains("they must agree"));
        bed.berth("env update e --inspect all").ok();
        assert!(
            bed.shell("-e e", "curl -s -H 'Host: b.test' https://a.test")
                .ok()
                .ends_with("they must agree")
        );
        assert!(bed.web().requests("b.test").is_empty());
    });
}

#[test]
fn a_denied_name_reaches_no_resolver() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow allowed.test").ok();
        bed.shell("-e e", "getent hosts secret.evil.test; curl -s https://secret.evil.test http://secret.evil.test")
            .ok();
        assert_eq!(bed.web().lookups(), [""; 0]);
        assert_eq!(statuses(bed, "-e e", "https://allowed.test"), "502");
        assert!(bed.web().lookups().contains(&"allowed.test.".into()), "the resolver does record");
    });
}

#[test]
fn private_addresses_need_the_operators_permission_even_at_full() {
    with_berth(|bed| {
        bed.berth("env create e --network full").ok();
        let turn = bed.shell("-e e", "curl -s http://internal.test https://internal.test");
        assert_eq!(
            turn.ok().lines().filter(|line| line.ends_with("--allow-private 127.0.0.2/32")).count(),
            2,
            "{turn:?}"
        );
        assert!(bed.web().requests("internal.test").is_empty());
    });
}

#[test]
fn a_refusal_is_readable_by_a_client_that_is_still_sending() {
    with_berth(|bed| {
        let upload =
            "for v in --http1.1 --http2; do for url in https://b.test/x https://github.com/a/b; do
            (sleep 0.3; head -c 1M /dev/zero) | curl -sS $v -T - $url || exit; done; done";
        assert_eq!(bed.shell("", upload).ok().matches("berth: ").count(), 4);
    });
}
