use berth_protocol::session::{Answer, Prompt};

use super::*;

/// A conversation, and the agent's side of it.
struct Peer(Conversation);

impl Peer {
    fn start(agent: &str, id: Option<&str>, capabilities: Value) -> Self {
        let setup = Setup {
            agent: agent.parse().unwrap(),
            directory: "/w".into(),
            other_directories: Vec::new(),
            servers: Vec::new(),
            instructions: Vec::new(),
        };
        let mut peer = Self(Conversation::new(setup, id.map(Into::into), "default"));
        peer.0.initialize(None);
        peer.reply("initialize", json!({"protocolVersion": 1, "agentCapabilities": capabilities}));
        peer
    }

    /// One that is answering its first message.
    fn in_turn(agent: &str) -> Self {
        let mut peer = Self::start(agent, None, json!({}));
        let modes =
            json!({"currentModeId": "ask", "availableModes": [{"id": "ask"}, {"id": "plan"}]});
        peer.reply("session/new", json!({"sessionId": "s", "modes": modes}));
        peer.0.start_turn(1, Vec::new(), "hi".into());
        peer.0.take_input();
        peer
    }

    fn send(&mut self, record: Value) {
        self.0.handle_record(&record).unwrap();
    }

    fn pending(&self, method: &str) -> u64 {
        let (awaited, _) = self.0.link.pending.as_ref().unwrap();
        assert_eq!(awaited.method, method);
        awaited.id
    }

    fn reply(&mut self, method: &str, result: Value) {
        self.send(json!({"id": self.pending(method), "result": result}));
    }

    fn update(&mut self, update: Value) {
        self.send(
            json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}),
        );
    }

    fn say(&mut self, text: &str) {
        self.update(json!({"sessionUpdate": "agent_message_chunk", "content": {"text": text}}));
    }

    /// Returns the option that berth chose by itself.
    fn ask(&mut self, kind: &str) -> Value {
        let options = json!([
            {"optionId": "always", "kind": "allow_always"},
            {"optionId": "yes", "kind": "allow_once"},
            {"optionId": "no", "kind": "reject_once"},
        ]);
        let call = json!({"toolCallId": kind, "kind": kind, "title": "x"});
        let params = json!({"options": options, "toolCall": call});
        self.send(json!({"id": 0, "method": "session/request_permission", "params": params}));
        self.0.take_input().pop().unwrap_or_default()["result"]["outcome"]["optionId"].take()
    }

    fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.0.transcript.next_event()).collect()
    }

    fn prompt(&mut self) -> Prompt {
        let Some(Event::Prompt(prompt)) = self.events().pop() else { panic!("no prompt") };
        prompt
    }

    fn end(&mut self, reason: &str) -> TurnOutcome {
        self.reply("session/prompt", json!({"stopReason": reason}));
        self.outcome()
    }

    fn outcome(&mut self) -> TurnOutcome {
        let Some(Event::TurnFinished(outcome)) = self.events().pop() else { panic!("no outcome") };
        outcome
    }
}

#[test]
fn a_replayed_history_is_dropped_and_a_lost_one_is_reported() {
    let mut peer = Peer::start("mine", Some("s"), json!({"loadSession": true}));
    peer.say("old");
    peer.reply("session/load", Value::Null);
    peer.say("old, and late");
    assert!(peer.0.is_ready() && peer.events().is_empty());

    let mut peer = Peer::start("mine", Some("gone"), json!({"loadSession": true}));
    peer.send(json!({"id": peer.pending("session/load"), "error": {"message": "not found"}}));
    assert_eq!(peer.0.id(), Some("gone"));
    peer.reply("session/new", json!({"sessionId": "s"}));
    assert!(
        matches!(&peer.events()[..], [Event::Notice { message }] if message.contains("not found"))
    );
}

#[test]
fn the_mode_decides_which_requests_reach_the_user() {
    for (agent, mode, kind, chosen) in [
        ("mine", "default", "execute", json!("yes")),
        ("mine", "default", "fetch", Value::Null),
        ("mine", "plan", "edit", Value::Null),
        ("mine", "dontAsk", "fetch", json!("no")),
        ("mine", "bypassPermissions", "fetch", json!("yes")),
        ("opencode", "default", "execute", Value::Null),
    ] {
        let mut peer = Peer::in_turn(agent);
        peer.0.configure(None, Some(mode.into()));
        assert_eq!(peer.ask(kind), chosen, "{agent} {mode} {kind}");
        assert_eq!(peer.0.is_asking(), chosen.is_null());
    }
}

#[test]
fn the_words_of_a_denial_reach_the_agent_in_the_same_turn() {
    let mut peer = Peer::in_turn("mine");
    peer.ask("fetch");
    let (request_id, message) = (peer.prompt().request_id, Some("read the manual".into()));
    peer.0.answer(Answer { request_id, allow: false, message, answers: Default::default() });
    assert_eq!(peer.0.take_input()[1]["method"], "session/cancel");
    peer.reply("session/prompt", json!({"stopReason": "cancelled"}));
    assert!(peer.0.take_input()[0].to_string().contains("read the manual"));
    peer.say("I will");
    assert_eq!(peer.end("end_turn").reply.as_deref(), Some("I will"));
}

#[test]
fn a_form_becomes_questions_and_takes_a_typed_answer() {
    let mut peer = Peer::in_turn("codex");
    let properties = json!({
        "c": {"title": "Which?", "oneOf": [{"const": "Red"}, {"const": "None of the above"}]},
        "c_note": {"_meta": {"codex": {"questionId": "c"}}},
        "n": {"title": "How many?", "type": "integer"},
    });
    let params = json!({"mode": "form", "requestedSchema": {"properties": properties}});
    peer.send(json!({"id": "a", "method": "elicitation/create", "params": params}));
    let Prompt { request_id, input, .. } = peer.prompt();
    assert_eq!(input["questions"][0]["options"], json!([{"label": "Red", "description": ""}]));
    let answers = [("Which?".into(), "Teal".into()), ("How many?".into(), "3".into())].into();
    peer.0.answer(Answer { request_id, allow: true, message: None, answers });
    let content = json!({"c": "None of the above", "c_note": "Teal", "n": 3});
    assert_eq!(peer.0.take_input()[0]["result"], json!({"action": "accept", "content": content}));
}

#[test]
fn a_turn_that_did_not_end_well_fails() {
    for reason in ["max_tokens", "refusal", "cancelled", ""] {
        assert_eq!(Peer::in_turn("mine").end(reason).code, Some(ErrorCode::AgentFailed));
    }
    let mut peer = Peer::in_turn("codex");
    let meta = json!({"codex": {"threadStatus": {"type": "systemError"}}});
    peer.update(json!({"sessionUpdate": "session_info_update", "_meta": meta}));
    peer.say("unexpected status 402\n\n");
    assert_eq!(peer.end("end_turn").error.unwrap(), "Codex failed: unexpected status 402");
}

#[test]
fn a_message_that_opencode_lost_is_sent_once_more_unless_work_has_begun() {
    for (has_begun, attempts) in [(false, 2), (true, 1)] {
        let mut peer = Peer::in_turn("opencode");
        if has_begun {
            peer.say("working");
        }
        for _ in 0..attempts {
            let error = json!({"message": "Internal error: OpenCode service failure"});
            peer.send(json!({"id": peer.pending("session/prompt"), "error": error}));
        }
        assert_eq!(peer.outcome().code, Some(ErrorCode::AgentFailed));
    }
}

#[test]
fn a_setting_that_the_agent_lacks_fails_the_turn_before_its_message_is_sent() {
    for (model, mode) in [(Some("big".into()), None), (None, Some("plan".into()))] {
        let mut peer = Peer::start("mine", None, json!({}));
        peer.reply("session/new", json!({"sessionId": "s"}));
        peer.0.take_input();
        peer.0.configure(model, mode);
        peer.0.start_turn(1, Vec::new(), "hi".into());
        assert_eq!(peer.outcome().code, Some(ErrorCode::AgentUnsupported));
        assert!(peer.0.take_input().is_empty());
    }
}

#[test]
fn a_command_that_outlives_an_interrupt_ends_the_process() {
    let mut peer = Peer::in_turn("codex");
    let call = json!({"sessionUpdate": "tool_call", "kind": "execute", "status": "in_progress"});
    peer.update(call);
    peer.0.interrupt();
    assert!(peer.0.awaited().is_some_and(|awaited| awaited.is_cancelled));
    assert_eq!(peer.end("cancelled").code, Some(ErrorCode::Interrupted));
    assert!(peer.0.needs_kill());
}

#[test]
fn a_message_overtakes_a_side_question_whose_words_stay_out_of_the_log() {
    let mut peer = Peer::in_turn("mine");
    peer.end("end_turn");
    let (sender, mut answer) = oneshot::channel();
    peer.0.ask_side_question("describe".into(), sender);
    peer.say("a title");
    peer.0.start_turn(2, Vec::new(), "next".into());
    peer.reply("session/prompt", json!({"stopReason": "cancelled"}));
    assert!(answer.try_recv().is_err() && peer.events().is_empty());
    peer.say("done");
    assert_eq!(peer.end("end_turn").reply.as_deref(), Some("done"));
}

#[test]
fn whatever_the_agent_sends_a_turn_ends_once_and_leaves_nothing_open() {
    fn junk(random: &mut fastrand::Rng, depth: u32) -> Value {
        let words = "id result error content type diff text oldText newText path rawInput command \
                     toolCallId status completed in_progress kind edit execute title entries \
                     requestedSchema properties oneOf stopReason end_turn options é";
        let words: Vec<_> = words.split(' ').collect();
        let word = |random: &mut fastrand::Rng| words[random.usize(..words.len())].to_owned();
        match random.u32(..if depth == 0 { 3 } else { 6 }) {
            0 => Value::Null,
            1 => json!(random.u32(..5)),
            2 => json!(word(random)),
            3 => (0..3).map(|_| junk(random, depth - 1)).collect(),
            _ => (0..12).map(|_| (word(random), junk(random, depth - 1))).collect(),
        }
    }
    for seed in 0..100 {
        let (mut random, mut peer) = (fastrand::Rng::with_seed(seed), Peer::in_turn("gemini"));
        for id in 0..20 {
            let mut record = json!({});
            record
                .as_object_mut()
                .unwrap()
                .extend(junk(&mut random, 3).as_object().cloned().unwrap_or_default());
            match ["tool_call", "tool_call_update", "plan", "ask", "form", "raw"][random.usize(..6)]
            {
                "raw" => peer.send(record),
                "form" => {
                    peer.send(json!({"id": id, "method": "elicitation/create", "params": record}))
                }
                "ask" => {
                    let params = json!({"toolCall": record});
                    peer.send(
                        json!({"id": id, "method": "session/request_permission", "params": params}),
                    )
                }
                kind => {
                    record["sessionUpdate"] = json!(kind);
                    peer.update(record)
                }
            }
        }
        peer.0.handle_failure(Failure::new(ErrorCode::AgentFailed, "killed"));
        let events = peer.events();
        let count = |is_one: fn(&Event) -> bool| events.iter().filter(|it| is_one(it)).count();
        assert_eq!(count(|it| matches!(it, Event::TurnFinished(_))), 1, "{seed}");
        assert_eq!(
            count(|it| matches!(it, Event::ToolUse { .. } | Event::Prompt(_))),
            count(|it| matches!(it, Event::ToolResult { .. } | Event::PromptWithdrawn { .. })),
            "{seed}"
        );
    }
}
