//! Files that come with a message, and images that tools return.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::Digest;
use serde_json::{Value, json};

use crate::api::call;
use crate::bed::{MODEL_KEY, Remote, sealed, use_tool};
use crate::claude::{last_request, with_claude};

/// One red pixel.
pub(crate) const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAAB\
                   JRU5ErkJggg==";

fn last_blocks(request: &Value) -> Vec<Value> {
    let messages = request["messages"].as_array().unwrap();
    let last = messages.iter().rfind(|message| message["role"] == "user").unwrap();
    last["content"].as_array().unwrap().clone()
}

#[test]
fn attachments_reach_the_agent_and_no_commit_and_a_tools_image_comes_back() {
    with_claude("", |bed| {
        let remote = Remote::connected(bed, "git.test");
        let repository = format!("--repo {}", remote.url);
        let data: Vec<u8> = (0..3_000_000u32).map(|number| (number % 251) as u8).collect();
        bed.write("one/data.bin", &data);
        bed.write("two/data.bin", "");
        bed.write("shot", BASE64_STANDARD.decode(PNG).unwrap());

        bed.berth("run --attach one x").fails_with("which is a folder");
        bed.berth("run --attach absent x").fails_with("cannot attach absent");
        let shell = bed.shell(
            &format!("{repository} --attach one/data.bin --attach two/data.bin"),
            "git status --short; cd $BERTH_ATTACHMENTS; wc -c <data-2.bin; sha256sum <data.bin",
        );
        assert_eq!(shell.ok(), format!("0\n{}  -", Digest::of(&data).hex()));
        bed.berth(&format!("session suspend {}", shell.session_id)).ok();
        bed.await_state(&shell.session_id, "suspended");
        assert_eq!(bed.send(&shell, "wc -c </workspace/.attachments/*/data.bin").ok(), "3000000");

        let session = bed.turn(&format!("run {repository} --attach shot"), "What is this?");
        assert_eq!(session.ok(), "heard: What is this?");
        let blocks = last_blocks(&last_request(bed, "api.anthropic.com"));
        let image = blocks.iter().find(|block| block["type"] == "image").unwrap();
        assert_eq!(image["source"]["media_type"], "image/png");
        assert!(json!(blocks).to_string().contains("/workspace/.attachments/"));

        bed.write("a.png", BASE64_STANDARD.decode(PNG).unwrap());
        let id = &session.session_id;
        bed.berth(&format!("cp a.png {id}:/tmp/a.png")).ok();
        bed.send(&session, &use_tool("Read", json!({"file_path": "/tmp/a.png"}))).ok();
        let returned = bed.events(id, "tool_result").pop().unwrap()["images"][0].clone();
        assert_eq!(returned["name"], "image-1.png");

        let get = |token: &str, digest: &str| {
            let line = format!("GET /v1/sessions/{id}/attachments/{digest}");
            call(bed, &line, &[("authorization", &format!("Bearer {token}"))], "")
        };
        let (owner, member) = (bed.api().1, bed.member("member@a.test"));
        let digest = returned["digest"].as_str().unwrap();
        assert!(get(&owner, digest).1.contains("PNG"));
        assert_eq!(get(&member, digest).0, 404);
        assert_eq!(get(&owner, &Digest::of(&data).to_string()).0, 404, "it is another session's");

        // Knowing a file's digest does not give it to another user.
        let stolen = json!([{"name": "x", "digest": Digest::of(&data), "bytes": data.len()}]);
        let request = json!({"prompt": "true", "agent": "shell", "attachments": stolen});
        let headers = [("authorization", &*format!("Bearer {member}"))];
        let refusal = call(bed, "POST /v1/sessions", &headers, &request.to_string());
        assert!(refusal.1.contains("upload_missing"), "{refusal:?}");
    });
}

#[test]
fn the_console_attaches_by_paste_and_drop_and_shows_images() {
    sealed(|bed| {
        bed.serve("--public-url http://127.0.0.1:7000");
        bed.import_image();
        let _runner = bed.sandbox_runner();
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        crate::console::run(bed, "attachments.js");
    });
}
