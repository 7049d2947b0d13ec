//! What every agent must do, checked with the real programs against mocks of their model APIs.
//!
//! A routine starts one session, which then goes through all the steps. An agent's start is the
//! slow part, and there are three: the first, a resume and a fork.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::attachments::PNG;
use crate::bed::{Bed, MODEL_KEY, Output, Remote, Turn, eventually, sealed, use_tool};
use crate::claude::bash;

const FILE: &str = "/workspace/acme/app/file";

/// What differs between agents.
struct Agent {
    name: &'static str,
    connect: &'static str,
    host: &'static str,
    /// The session starts with the first, and changes to the second.
    models: [&'static str; 2],
    /// The model's calls that change `walrus` to `seal` in [`FILE`], and keep a to-do list.
    edit: Value,
    /// The tool under whose name its to-do list is logged.
    todo_tool: &'static str,
    /// A call that needs the user's answer, and the prompt's `tool`.
    asks: (String, &'static str),
    /// What it tells its model in plan mode.
    plan_words: &'static str,
}

fn call(tool: &str, input: Value) -> Value {
    json!({"tool": tool, "input": input})
}

#[test]
fn claude_code() {
    let edit = json!({"file_path": FILE, "old_string": "walrus", "new_string": "seal"});
    check(Agent {
        name: "claude",
        connect: "",
        host: "api.anthropic.com",
        models: ["claude-sonnet-4-6", "claude-opus-4-6"],
        edit: json!([
            call("Read", json!({"file_path": FILE})),
            call("Edit", edit),
            call("TaskCreate", json!({"subject": "Test it", "description": ""})),
        ]),
        todo_tool: "TaskCreate",
        asks: (use_tool("ExitPlanMode", json!({})), "ExitPlanMode"),
        plan_words: "Plan mode is active",
    });
}

#[test]
fn codex() {
    let patch = "*** Begin Patch\n*** Update File: file\n@@\n-walrus\n+seal\n*** End Patch\n";
    let options = ["Red", "Blue"].map(|label| json!({"label": label, "description": label}));
    let question = json!({"id": "c", "header": "Colour", "question": "Which?", "options": options});
    check(Agent {
        name: "codex",
        connect: "--provider openai",
        host: "api.openai.com",
        models: ["gpt-5.5", "gpt-6.2-sol"],
        edit: json!([
            call("apply_patch", json!(patch)),
            call("update_plan", json!({"plan": [{"step": "Test it", "status": "pending"}]})),
        ]),
        todo_tool: "TodoWrite",
        asks: (use_tool("request_user_input", json!({"questions": [question]})), "AskUserQuestion"),
        plan_words: "# Plan Mode",
    });
}

#[test]
fn gemini_cli() {
    let edit = json!({"file_path": FILE, "old_string": "walrus", "new_string": "seal", "instruction": "x"});
    let todos = json!({"todos": [{"description": "Test it", "status": "pending"}]});
    check(Agent {
        name: "gemini",
        connect: "--provider google",
        host: "generativelanguage.googleapis.com",
        models: ["gemini-2.5-pro", "gemini-3.8-flash"],
        edit: json!([call("replace", edit), call("write_todos", todos)]),
        // It does not send the list's items.
        todo_tool: "write_todos",
        asks: (use_tool("web_fetch", json!({"prompt": "read https://a.test/"})), "WebFetch"),
        plan_words: "Active Approval Mode: Plan",
    });
}

#[test]
fn opencode() {
    let edit = json!({"filePath": FILE, "oldString": "walrus", "newString": "seal"});
    let todo = json!({"content": "Test it", "status": "pending", "priority": "high"});
    let fetch = json!({"url": "https://a.test/", "format": "text"});
    check(Agent {
        name: "opencode",
        connect: "--provider openai --base-url https://llm.test/v1",
        host: "llm.test",
        models: ["house-model", "other-model"],
        edit: json!([call("edit", edit), call("todowrite", json!({"todos": [todo]}))]),
        todo_tool: "TodoWrite",
        asks: (use_tool("webfetch", fetch), "WebFetch"),
        plan_words: "Plan mode",
    });
}

fn check(agent: Agent) {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        if agent.name != "claude" {
            bed.import_agent(agent.name);
        }
        bed.berth_with_input(&format!("model connect {}", agent.connect), MODEL_KEY).ok();
        crate::profiles::push_samples(bed);
        let id = runs_a_routine_and_describes_its_pull_request(bed, &agent);
        let session = Session { bed, agent: &agent, id };
        crate::profiles::assert_samples_arrived(
            agent.name,
            &session.request_with("Mind the heron."),
        );
        session.streams();
        session.logs_edits_and_its_to_do_list();
        session.gets_attachments_and_input();
        session.plans_and_asks();
        session.is_interrupted();
        session.resumes_with_another_model();
        session.forks_at_a_turn().stops_at_its_budget();
        assert_eq!(bed.events(&session.id, "egress_denied"), [Value::Null; 0], "it calls home");
    });
}

fn runs_a_routine_and_describes_its_pull_request(bed: &Bed, agent: &Agent) -> String {
    let remote = Remote::connected(bed, "github.com");
    bed.berth("env create e --network none").ok();
    let (name, model, url) = (agent.name, agent.models[0], &remote.url);
    let routine = format!("r -e e --agent {name} --model {model} --repo {url} --pr --prompt");
    bed.try_routine(&routine, &[&bash("echo walrus > file; env")]).ok();
    let run = bed.run_routine("r");
    assert_eq!(run["status"], "succeeded", "{run:#}");
    let id = run["session_id"].as_str().unwrap();

    let (called, result) = (&bed.events(id, "tool_use")[0], &bed.events(id, "tool_result")[0]);
    assert_eq!(called["tool"], "Bash");
    assert_eq!(called["input"]["command"], "echo walrus > file; env");
    let variables = result["text"].as_str().unwrap();
    assert!(variables.contains("BERTH_ENV=") && !variables.contains(MODEL_KEY), "{result}");
    assert_eq!(bed.web().github().pulls[0]["title"], "The model's title");
    assert!(!bed.output_of(&run).contains("The model's title"));
    id.to_owned()
}

struct Session<'a> {
    bed: &'a Bed,
    agent: &'a Agent,
    id: String,
}

impl Session<'_> {
    fn send(&self, flags: &str, prompt: &str) -> Turn {
        self.bed.turn(&format!("send {} {flags}", self.id), prompt)
    }

    fn events(&self, kind: &str) -> Vec<Value> {
        self.bed.events(&self.id, kind)
    }

    /// The path and the body of the latest request that has these words and offers tools.
    fn request_with(&self, words: &str) -> String {
        let requests = self.bed.web().requests(self.agent.host).into_iter();
        let mut texts = requests.map(|request| format!("{} {}", request.path, request.json()));
        texts.rfind(|text| text.contains(words) && text.contains("\"tools\":[{")).unwrap()
    }

    fn streams(&self) {
        let earlier = self.events("output").len();
        let turn = self.bed.start_turn(&format!("send {}", self.id), "slowly does it");
        eventually("the first word", || (self.events("output").len() > earlier).then_some(()));
        self.bed.write("release", "");
        assert_eq!(Turn::parse(Output::wait(turn)).ok(), "heard: slowly does it");
        assert!(self.request_with("slowly does it").contains(self.agent.models[0]));
    }

    fn logs_edits_and_its_to_do_list(&self) {
        let mut script = self.agent.edit.as_array().unwrap().clone();
        script.push(json!({"text": "All done", "thinking": "Nothing is left"}));
        self.bed.write("replies.json", json!({"Edit it": script}).to_string());
        assert_eq!(self.send("", "Edit it").ok(), "All done");
        let calls = self.events("tool_use");
        let input = |tool: &str| match calls.iter().find(|call| call["tool"] == tool) {
            Some(call) => call["input"].clone(),
            None => panic!("no {tool} in {calls:#?}"),
        };
        let [path, old, new] =
            ["file_path", "old_string", "new_string"].map(|key| input("Edit")[key].clone());
        let edit = [&path, &old, &new].map(|text| text.as_str().unwrap().trim());
        assert_eq!(edit, [FILE, "walrus", "seal"]);
        assert!(input(self.agent.todo_tool).is_object());
        let results = self.events("tool_result");
        assert!(results.len() == calls.len() && results.iter().all(|it| it["is_error"] == false));
        assert!(json!(self.events("thinking")).to_string().contains("Nothing is left"));
    }

    fn gets_attachments_and_input(&self) {
        self.bed.write("shot.png", BASE64_STANDARD.decode(PNG).unwrap());
        let line = format!("send {} --attach shot.png look-at-this", self.id);
        assert!(self.bed.berth_with_input(&line, "a piped log").ok().contains("look-at-this"));
        let request = self.request_with("look-at-this");
        for part in ["image/png", &PNG[..20], "/workspace/.attachments/", "a piped log"] {
            assert!(request.contains(part), "{part}");
        }
    }

    fn plans_and_asks(&self) {
        let (bed, id, (prompt, tool)) = (self.bed, &self.id, &self.agent.asks);
        assert!(!self.request_with("look-at-this").contains(self.agent.plan_words));
        let turn = bed.start_turn(&format!("send {id} --permission-mode plan"), prompt);
        assert_eq!(bed.await_state(id, "needs_input")["prompts"][0]["tool"], *tool);
        assert!(self.request_with("look-at-this").contains(self.agent.plan_words));
        bed.berth(&format!("session answer {id} --deny --message no-thanks")).ok();
        assert!(Turn::parse(Output::wait(turn)).ok().contains("no-thanks"));
    }

    fn is_interrupted(&self) {
        let (bed, id) = (self.bed, &self.id);
        let is_running = || bed.processes().iter().any(|line| line.starts_with("tail"));
        let line = format!("send {id} --permission-mode default");
        let turn = bed.start_turn(&line, &bash("tail -f /dev/null"));
        eventually("the command", || is_running().then_some(()));
        bed.berth(&format!("session interrupt {id}")).ok();
        Turn::parse(Output::wait(turn)).fails_with(1, "interrupted");
        eventually("the command's end", || (!is_running()).then_some(()));
    }

    fn resumes_with_another_model(&self) {
        self.bed.suspend(&self.id);
        let model = self.agent.models[1];
        assert_eq!(self.send(&format!("--model {model}"), "awake?").ok(), "heard: awake?");
        let request = self.request_with("awake?");
        assert!(request.contains("slowly does it") && request.contains(model));
        let edits = self.events("tool_use").into_iter().filter(|call| call["tool"] == "Edit");
        assert_eq!(edits.count(), 1, "the history is logged twice");

        let (url, token) = self.bed.api();
        let export = format!(
            "curl -sSf -H \"authorization: Bearer {token}\" \
             {url}/v1/sessions/{}/conversation | tar -xO | grep -ac 'slowly does it'",
            self.id
        );
        self.bed.sh(&export).ok();
    }

    fn forks_at_a_turn(&self) -> Self {
        let fork = Self { id: self.bed.fork(&self.id, "--at-turn 2"), ..*self };
        assert!(fork.send("", &bash("cat file # in the fork")).ok().contains("walrus"));
        let request = self.request_with("in the fork");
        assert!(request.contains("slowly does it") && !request.contains("Edit it"));
        fork
    }

    fn stops_at_its_budget(&self) {
        let (bed, id) = (self.bed, &self.id);
        let spent = bed.json(&format!("session show {id}"))["usage"]["cost_usd"].as_f64().unwrap();
        assert!(spent > 0.0);
        bed.berth(&format!("session limit {id} --max-budget-usd {}", spent + 0.0002)).ok();
        // The call spends the rest, so the request with its result is refused.
        self.send("", &bash("true")).fails_with(1, "budget");
    }
}

/// Prints junk, cannot load a conversation, and exits at the word `crash`.
const CUSTOM_AGENT: &str = r#"echo 'Welcome!'
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]} || continue
    case $line in
    *'"initialize"'*) result='{"protocolVersion":1}' ;;
    *session/new*) result='{"sessionId":"s"}' ;;
    *crash*) echo 'out of cheese' >&2; exit 3 ;;
    *)
        update='{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"Hello"}}'
        echo "[1, 2"
        echo "{\"method\":\"session/update\",\"params\":{\"sessionId\":\"s\",\"update\":$update}}"
        result='{"stopReason":"end_turn"}' ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done"#;

#[test]
fn what_a_custom_agent_cannot_do_is_said() {
    sealed(|bed| {
        bed.start(&[]);
        let add = bed.command("agent add plain -- bash -c", &[CUSTOM_AGENT]).spawn();
        Output::wait(add.unwrap()).ok();
        bed.berth("run --agent plain --allowed-tools Bash hi").fails_with("no list of allowed");
        bed.berth("run --agent plain --permission-mode auto hi").fails_with("no permission mode");

        bed.write("shot.png", BASE64_STANDARD.decode(PNG).unwrap());
        let first = bed.turn("run --agent plain --attach shot.png", "hi");
        assert_eq!(first.ok(), "Hello");
        let send = |flags: &str| bed.turn(&format!("send {} {flags}", first.session_id), "hi");
        bed.send(&first, "crash").fails_with(1, "exited with status 3");
        send("--permission-mode plan").fails_with(1, "has no plan mode");
        assert_eq!(send("--permission-mode default").ok(), "Hello");
        send("--model big").fails_with(1, "no choice of model");
        let notices = json!(bed.events(&first.session_id, "notice")).to_string();
        assert!(notices.contains("cannot be shown images"), "{notices}");
        assert!(notices.contains("does not remember the earlier turns"), "{notices}");
    });
}
