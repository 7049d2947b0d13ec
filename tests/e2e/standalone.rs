//! `berth proxy`, with no control plane.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal};

use crate::bed::{Bed, ORDINARY_USER, Output, eventually, run_ok, sealed};

const POLICY: &str = "network: custom\nallow: [a.test]\ncredentials:\n  - {name: api, hosts: \
                      [api.test], secret_file: key}\n";

/// Writes `trusted.crt`, with the authorities of both the proxy and the servers.
fn start(bed: &Bed, flags: &str) -> Child {
    bed.write("policy.yaml", POLICY);
    bed.write("trusted.crt", std::fs::read(bed.scratch.join("ca.crt")).unwrap());
    bed.write("key", "first-secret\r\n");
    let line = format!(
        "proxy --policy policy.yaml --allow-private 127.0.0.1 --ca-cert home/proxy.crt \
         --health-listen 127.0.0.1:9090 {flags}"
    );
    let proxy = bed.command(&line, &[]).spawn().unwrap();
    eventually("the proxy", || {
        curl(bed, "http://127.0.0.1:9090/healthz").contains("ok").then_some(())
    });
    bed.write(
        "trusted.crt",
        ["ca.crt", "home/proxy.crt"]
            .map(|file| std::fs::read(bed.scratch.join(file)).unwrap())
            .concat(),
    );
    proxy
}

fn curl(bed: &Bed, arguments: &str) -> String {
    let output = Command::new("curl")
        .args(["-s", "-m", "60", "--cacert", "trusted.crt"])
        .args(arguments.split(' '))
        .current_dir(&bed.scratch)
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn last_authorization(bed: &Bed) -> String {
    bed.web().requests("api.test").last().unwrap().header("authorization").unwrap().to_owned()
}

fn stop(proxy: Child) -> Output {
    rustix::process::kill_process(Pid::from_child(&proxy), Signal::TERM).unwrap();
    Output::wait(proxy)
}

#[test]
fn as_a_forward_proxy_it_follows_its_files_and_keeps_a_good_policy() {
    sealed(|bed| {
        let proxy = start(bed, "--output-format json");
        let through = |arguments: &str| curl(bed, &format!("-x 127.0.0.1:3128 {arguments}"));
        assert_eq!(
            through("https://a.test http://a.test http://api.test https://api.test"),
            ["a", "a", "api", "api"].map(|n| format!("hello from {n}.test\n")).concat()
        );
        assert_eq!(last_authorization(bed), "Bearer first-secret");
        assert!(through("-i https://b.test").contains("x-deny-reason: host_not_allowed"));
        assert!(through("http://b.test").contains("add it to allow in the proxy's policy"));
        assert!(
            through("--connect-to b.test:443:a.test:443 https://b.test")
                .contains("they must agree")
        );
        assert!(bed.web().requests("b.test").is_empty());

        bed.write("key", "second-secret");
        bed.write(
            "policy.yaml",
            format!(
                "\u{feff}{}",
                POLICY.replace("[a.test]", "[B.test, 'a.test:9090']").replace('\n', "\r\n")
            ),
        );
        eventually("the new policy", || through("https://b.test").contains("hello").then_some(()));
        assert!(through("http://a.test:9090/metrics").contains("the proxy itself"));

        bed.write("policy.yaml", POLICY.replace("secret_file", "path_prefx: /v1, secret_file"));
        eventually("the refusal", || {
            curl(bed, "http://127.0.0.1:9090/metrics")
                .contains("berth_proxy_policy_current 0")
                .then_some(())
        });
        assert_eq!(
            through("https://b.test https://api.test"),
            "hello from b.test\nhello from api.test\n"
        );
        assert_eq!(last_authorization(bed), "Bearer second-secret");
        assert!(
            curl(bed, "http://127.0.0.1:9090/metrics")
                .contains(r#"berth_proxy_decisions_total{decision="denied"}"#)
        );

        let output = stop(proxy);
        assert!(
            output.stderr.contains("path_prefx is not a field")
                && !format!("{output:?}").contains("-secret"),
            "{output:?}"
        );
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(output.ok().lines().next().unwrap()).unwrap()
                ["rule"],
            "allow a.test"
        );
        bed.berth("proxy --policy policy.yaml").fails_with("path_prefx");
    });
}

#[test]
fn as_a_sidecar_it_takes_redirected_connections() {
    sealed(|bed| {
        bed.become_ordinary_user(false);
        let proxy = start(bed, "--transparent-listen 127.0.0.1:15001");
        let rule = format!(
            "meta skuid != {ORDINARY_USER} tcp dport {{ 80, 443, 9999 }} redirect to :15001"
        );
        run_ok(Command::new("nft").arg(format!(
            "table ip sidecar {{ chain out {{ type nat hook output priority -100; {rule}; }}; }}"
        )));

        assert_eq!(
            curl(bed, "https://a.test http://a.test https://api.test"),
            "hello from a.test\nhello from a.test\nhello from api.test\n"
        );
        assert_eq!(last_authorization(bed), "Bearer first-secret");
        assert_eq!(
            curl(bed, "https://b.test http://b.test").matches("b.test is not allowed").count(),
            2
        );
        assert_eq!(run_ok(Command::new("bash").args(["-c", "cat < /dev/tcp/a.test/9999"])), "");
        assert!(stop(proxy).ok().contains("denied 127.0.0.1:9999"));
    });
}

fn connect(first_bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect("127.0.0.1:3128").unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    stream.write_all(first_bytes.as_bytes()).unwrap();
    stream
}

fn until_closed(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).expect("the proxy closes the connection");
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn a_silent_client_is_cut_off_whatever_it_has_opened() {
    sealed(|bed| {
        let proxy = start(bed, "--idle-timeout 2s");
        bed.write("policy.yaml", POLICY.replace("[a.test]", "[a.test, b.test, 'a.test:9999']"));
        eventually("the new policy", || {
            curl(bed, "-x 127.0.0.1:3128 http://b.test").contains("hello").then_some(())
        });
        let tunnel = |port: u16, then: &str| {
            connect(&format!("CONNECT a.test:{port} HTTP/1.1\r\n\r\n{then}"))
        };
        let silent = [
            (connect(""), ""),
            (tunnel(9999, ""), "ready"),
            (tunnel(80, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"), "200 OK"),
            (
                tunnel(
                    80,
                    "GET /socket HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: \
                     websocket\r\n\r\n",
                ),
                "101",
            ),
            (tunnel(80, "GET /events HTTP/1.1\r\nHost: a.test\r\n\r\n"), "data: first"),
            (
                tunnel(80, "POST /echo HTTP/1.1\r\nHost: a.test\r\nContent-Length: 9\r\n\r\nhalf"),
                "200 OK",
            ),
        ];
        for (stream, expected) in silent {
            assert!(until_closed(stream).contains(expected), "{expected}");
        }
        stop(proxy).ok();
    });
}

#[test]
fn a_request_with_ambiguous_framing_never_goes_upstream() {
    sealed(|bed| {
        let proxy = start(bed, "");
        let post = |headers: &str| {
            until_closed(connect(&format!(
                "POST http://a.test/echo HTTP/1.1\r\nHost: \
                 a.test\r\n{headers}\r\n\r\n1\r\nx\r\n0\r\n\r\n"
            )))
        };
        for (headers, status) in [
            ("Content-Length: 3\r\nTransfer-Encoding: chunked", "403"),
            ("Transfer-Encoding: chunked\r\nContent-Length: 3", "403"),
            ("Content-Length: 3\r\nContent-Length: 4", "400"),
            ("Content-Length: +3", "400"),
            ("Transfer-Encoding: chunked, identity", "400"),
        ] {
            assert!(post(headers).starts_with(&format!("HTTP/1.1 {status}")), "{headers}");
        }
        assert!(bed.web().requests("a.test").is_empty());
        assert!(post("Transfer-Encoding: chunked").ends_with("\r\n\r\nx"));
        stop(proxy).ok();
    });
}
