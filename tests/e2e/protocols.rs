//! Protocols through the proxy, and the proxy through a company's own.

use std::process::{Command, Stdio};

use crate::bed::{eventually, sealed, with_berth};

#[test]
fn streams_trailers_and_websockets_pass_tunnelled_and_intercepted() {
    with_berth(|bed| {
        let service = r#"syntax = "proto3"; package test; message Word { string text = 1; } service Echo { rpc Say(stream Word) returns (stream Word); }"#;
        bed.environment(
            "--network custom --allow a.test,mirror.test",
            &format!("{}; echo '{service}' > echo.proto", bed.offer_program("grpcurl")),
        );
        bed.berth_with_input("credential add e --name api --host api.test", "a-long-enough-secret")
            .ok();
        let session = bed.shell("-e e", "true");
        let inside = |script: String| bed.send(&session, &script).ok().replace('\r', "");
        for url in ["https://a.test", "https://api.test", "http://a.test"] {
            let events = format!(
                "for v in --http1.1 --http2; do read -r line < <(curl -sN $v {url}/events); echo \
                 $line; done"
            );
            assert_eq!(inside(events), "data: first\ndata: first", "{url}");

            let (scheme, host) = url.split_once("://").unwrap();
            let server = if scheme == "https" {
                format!("{host}:443")
            } else {
                format!("-plaintext {host}:80")
            };
            let grpc = inside(format!(
                r#"grpcurl -proto echo.proto -d '{{"text": "one"}} {{"text": "two"}}' {server} test.Echo/Say || true"#
            ));
            assert!(
                ["one", "two", "PermissionDenied", "said in the trailers"]
                    .iter()
                    .all(|part| grpc.contains(part)),
                "{url}: {grpc}"
            );

            let client = if scheme == "https" {
                format!("openssl s_client -quiet -verify_return_error -connect {host}:443")
            } else {
                format!("nc {host} 80")
            };
            let socket = format!(
                r#"coproc {{ {client} 2>/dev/null; }}
                printf 'GET /socket HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n' >&${{COPROC[1]}}
                read -r status <&${{COPROC[0]}}; while read -r line <&${{COPROC[0]}} && [ ${{#line}} -gt 1 ]; do :; done
                echo ping >&${{COPROC[1]}}; read -r line <&${{COPROC[0]}}; echo $status $line"#
            );
            assert_eq!(inside(socket), "HTTP/1.1 101 Switching Protocols ping", "{url}");
        }
        assert!(
            inside("curl -sI --http1.1 https://api.test/ | grep -i content-length".into())
                .ends_with(" 20")
        );
        assert!(inside("curl -sI --http2 https://b.test/".into()).contains("x-deny-reason"));
    });
}

#[test]
fn a_company_proxy_carries_tunnels_and_plain_requests() {
    sealed(|bed| {
        bed.write(
            "tinyproxy.conf",
            "Port 3128\nListen 127.0.0.1\nConnectPort 443\nConnectPort 9999\nBasicAuth user \
             password\nLogLevel Connect\n",
        );
        let log = std::fs::File::create(bed.scratch.join("tinyproxy.log")).unwrap();
        let mut company = Command::new("tinyproxy");
        let mut company = company
            .args(["-d", "-c", "tinyproxy.conf"])
            .current_dir(&bed.scratch)
            .stdout(log)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("tinyproxy", || std::net::TcpStream::connect("127.0.0.1:3128").ok());
        let address = "http://user:password@127.0.0.1:3128";
        bed.variables = [("HTTPS_PROXY", address), ("http_proxy", address), ("NO_PROXY", "b.test")]
            .map(|(name, value)| (name, value.to_owned()))
            .into();
        bed.start(&[]);
        bed.berth("env create e --network full").ok();
        bed.berth_with_input("credential add e --name api --host api.test", "secret").ok();

        let turn = bed.shell("-e e", "curl -s https://a.test http://a.test https://api.test http://b.test; head -1 < /dev/tcp/a.test/9999; curl -s https://internal.test https://a.test:8443");
        let lines: Vec<_> = turn.ok().lines().collect();
        assert_eq!(
            lines[..5],
            [
                "hello from a.test",
                "hello from a.test",
                "hello from api.test",
                "hello from b.test",
                "ready"
            ]
        );
        assert!(
            lines[5].contains("--allow-private")
                && lines[6].ends_with("the company proxy answered 403"),
            "{turn:?}"
        );
        company.kill().and_then(|()| company.wait()).unwrap();
        let log = std::fs::read_to_string(bed.scratch.join("tinyproxy.log")).unwrap();
        assert!(
            ["CONNECT a.test:443", "GET http://a.test/", "CONNECT api.test:443"]
                .iter()
                .all(|request| log.contains(request)),
            "{log}"
        );
        assert!(!log.contains("b.test") && !log.contains("internal.test"), "{log}");
        assert!(
            ["a.test", "b.test", "api.test"]
                .iter()
                .flat_map(|host| bed.web().requests(host))
                .all(|recorded| recorded.header("proxy-authorization").is_none())
        );
    });
}

#[test]
fn a_session_that_floods_its_proxy_waits_and_no_other_does() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow a.test,a.test:9999").ok();
        let flood = r#"ulimit -n 4096; for n in {1..1024}; do exec {last}<>/dev/tcp/a.test/9999; done
            read -r greeting <&$last; echo $greeting
            exec {extra}<>/dev/tcp/a.test/9999; read -t 1 -r greeting <&$extra || echo waiting
            sleep infinity >/dev/null 2>&1 & echo $! > /holder"#;
        let flooding = bed.shell("-e e", flood);
        assert_eq!(flooding.ok(), "ready\nwaiting");
        let burst = "curl -sZ --no-progress-meter 'http://a.test/?[1-10000]' | grep -c hello";
        assert_eq!(bed.shell("-e e", burst).ok(), "10000");
        assert_eq!(
            bed.send(&flooding, "kill $(cat /holder); curl -s http://a.test").ok(),
            "hello from a.test"
        );
    });
}
