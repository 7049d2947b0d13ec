//! Credentials that the proxy adds.

use std::process::Command;

use crate::bed::{GIT_TOKEN, Remote, with_berth};

const SECRET: &str = "marker-7f3a91c5e2";

#[test]
fn a_credential_is_added_only_over_verified_tls_to_its_own_hosts() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow b.test").ok();
        bed.berth_with_input("credential add e --name api --host api.test impostor.test", &format!("{SECRET}\r\n"))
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
                .map(|seen| seen.header(name).unwrap_or("none").to_owned())
                .collect::<Vec<_>>()
        };
        let bearer = &format!("Bearer {SECRET}");
        assert_eq!(sent("api.test", "authorization"), [bearer, bearer, "none", "none"]);
        assert_eq!(sent("b.test", "authorization"), ["none"]);
        assert_eq!(sent("a.test", "x-api-key"), ["other-secret", "none"]);
        assert!(session.ok().contains("cannot reach impostor.test: invalid peer certificate"), "{session:?}");
        assert!(bed.web().requests("impostor.test").is_empty());

        let intact = "head -c 5M /dev/urandom > f; for v in --http1.1 --http2; do curl -s $v --data-binary @f https://api.test/echo | cmp - f || exit; done";
        bed.send(&session, intact).ok();
        let strict = "openssl s_client -connect api.test:443 -verify_return_error -x509_strict -verify_hostname api.test -brief < /dev/null";
        assert!(bed.send(&session, strict).ok().contains("Verification: OK"));

        bed.berth("credential remove e api").ok();
        assert!(bed.shell("-e e", "curl -s https://api.test").ok().contains("not allowed"));
        bed.berth_with_input("credential add e --name x --host github.com", "x").fails_with("berth git connect");
        bed.berth_with_input("credential add e --name x --host a.test", "\n").fails_with("the secret is empty");
    });
}

#[test]
fn no_secret_is_in_the_sandbox_the_events_or_the_data_folder() {
    with_berth(|bed| {
        let remote = Remote::new(bed, "git.test/acme/private", "main");
        remote.commit(&[]);
        bed.environment(
            "",
            "curl -si https://api.test/reflect > /from-setup; curl -s -d x https://api.test/reflect >> /from-setup",
        );
        bed.berth_with_input("credential add e --name api --host api.test --setup", SECRET).ok();
        bed.berth_with_input("git connect git.test", GIT_TOKEN).ok();
        let turn = bed.shell(
            &format!("-e e --repo {}", remote.url),
            "cat /from-setup; curl -si https://api.test/reflect | tee /from-agent; env > /env",
        );
        assert_eq!(turn.ok().matches("Bearer *****************").count(), 4, "{turn:?}");
        assert!(turn.ok().contains("you sent none"), "setup may only read");

        // The data folder holds the database, the unpacked snapshot and the sandbox's writable layer.
        let search = |text: &str| {
            Command::new("grep").args(["-rqF", "-D", "skip", text]).arg(bed.data_dir()).status().unwrap().success()
        };
        assert!(search("you sent none") && !search(SECRET) && !search(GIT_TOKEN));
        assert!(!bed.berth("credential list e --output-format json").ok().contains(SECRET));
    });
}
