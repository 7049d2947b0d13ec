//! Outgoing webhooks.

use serde_json::json;

use crate::bed::{
    Bed, MODEL_KEY, RecordedRequest, eventually, for_both_databases, sealed, use_tool,
};

for_both_databases!(a_notification_is_signed_and_retried);

#[track_caller]
fn await_posts(bed: &Bed, host: &str, count: usize) -> Vec<RecordedRequest> {
    eventually(host, || Some(bed.web().requests(host)).filter(|posts| posts.len() >= count))
}

fn a_notification_is_signed_and_retried(bed: &mut Bed) {
    let secret = bed.berth_with_input("webhook add all", "\u{feff}https://a.test/flaky\r\n").ok();
    bed.berth_with_input(
        "webhook add chat --format slack --on failed --unattended-only",
        "https://b.test/services/token-in-path",
    )
    .ok();
    let session = bed.shell("", "true");
    let posts = await_posts(bed, "a.test", 3);
    assert!(posts.iter().all(|post| post.header("webhook-id") == posts[0].header("webhook-id")
        && post.body == posts[0].body));
    let (post, body) = (&posts[2], posts[2].json());
    assert!(
        body["type"] == "finished"
            && body["session_id"] == *session.session_id
            && body["url"].is_string(),
        "{body:#}"
    );
    let [id, time] = ["webhook-id", "webhook-timestamp"].map(|name| post.header(name).unwrap());
    bed.write("signed", [format!("{id}.{time}.").as_bytes(), &post.body].concat());
    let key = format!(
        "$(echo {} | base64 -d | od -An -v -tx1 | tr -d ' \\n')",
        secret.trim().strip_prefix("whsec_").unwrap()
    );
    let expected = bed
        .sh(&format!("openssl dgst -sha256 -mac hmac -macopt hexkey:{key} -binary signed | base64"))
        .ok();
    assert_eq!(post.header("webhook-signature"), Some(&*format!("v1,{}", expected.trim())));

    bed.send(&session, "false");
    let failed = await_posts(bed, "a.test", 4)[3].json();
    assert_eq!([&failed["type"], &failed["code"]], ["failed", "command_failed"]);
    bed.environment("", "echo '<!channel> & all'; false");
    bed.shell_routine("nightly -e e --pause-after-failures 1", "true");
    bed.run_routine("nightly");
    let [post] = &await_posts(bed, "b.test", 1)[..] else {
        panic!("only the routine's failure is for it")
    };
    let text = post.json()["text"].as_str().unwrap().to_owned();
    assert!(
        text.starts_with("Failed: nightly\n") && text.contains("now paused") && !text.contains('<'),
        "{text}"
    );

    await_posts(bed, "a.test", 5);
    bed.berth_with_input("model connect", MODEL_KEY).ok();
    bed.turn(
        "run --detach",
        &use_tool("WebFetch", json!({"url": "https://a.test", "prompt": "read"})),
    );
    assert_eq!(await_posts(bed, "a.test", 6)[5].json()["type"], "needs_input");
    assert!(
        !bed.berth("webhook list --output-format json").ok().contains("token-in-path")
            && !bed.has_stored("token-in-path")
    );
    bed.berth("webhook remove chat").ok();
    bed.berth("webhook test chat").fails_with("no webhook");
}

#[test]
fn an_address_obeys_the_rule_on_private_addresses() {
    sealed(|bed| {
        bed.up(&["--allow-private", "127.0.0.1/32"]);
        for (url, cause) in [
            ("http://127.0.0.2/", "--allow-private"),
            ("ftp://a.test/", "https://"),
            ("https://me:pw@a.test/", "no user"),
        ] {
            bed.berth_with_input("webhook add bad", url).fails_with(cause);
        }
        bed.berth_with_input("webhook add moved", "https://a.test/redirect?https://b.test/").ok();
        bed.berth("webhook test moved").fails_with("302");
        bed.berth_with_input("webhook add good", "http://a.test/").ok();
        bed.berth("webhook test good").ok();
        bed.down();

        bed.up(&[]);
        bed.berth("webhook test good").fails_with("loopback address");
        assert!(bed.berth("webhook list").ok().contains("--allow-private"));
        assert_eq!(
            [bed.web().requests("a.test").len(), bed.web().requests("b.test").len()],
            [2, 0]
        );
    });
}
