//! `berth mcp`, with the official SDK's clients. The steps are in `tests/mcp/client.cjs`.

use serde_json::json;

use crate::bed::{MODEL_KEY, Output, Remote, sealed, use_tool};

#[test]
fn a_local_agent_starts_follows_answers_and_interrupts_sessions() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        let remote = Remote::new(bed, "github.com/acme/app", "main");
        remote.commit(&[("README.md", "An app\n")]);
        let options = ["Red", "Blue"].map(|label| json!({"label": label, "description": label}));
        let question = json!({
            "question": "Which colour?", "header": "Colour", "options": options, "multiSelect": false,
        });
        let question = use_tool("AskUserQuestion", json!({"questions": [question]}));
        let mut client = bed.mcp_script("client.cjs");
        Output::wait(client.args([&remote.url, &question]).spawn().unwrap()).ok();
    });
}
