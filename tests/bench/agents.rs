//! From `berth run` to an agent's first request to the model, against the same program on the host.
//!
//! On the host, each has a home folder that its earlier rounds have filled, as a user's would be.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bed::{Bed, MODEL_KEY, Output, fixture};
use crate::compare;
use crate::start::{bare, finish};

const ROUNDS: usize = 15;

struct Agent {
    name: &'static str,
    provider: &'static str,
    host: &'static str,
    model: &'static str,
    /// How an editor would start it.
    command: &'static [&'static str],
    variables: Vec<(&'static str, String)>,
}

pub(crate) fn codex(bed: &mut Bed) {
    let config = "model = 'gpt-5.5'\nmodel_provider = 'api'\nanalytics.enabled = false\nfeatures.plugins = \
         false\n[model_providers.api]\nname = 'api'\nbase_url = 'https://api.openai.com/v1'\n\
         env_key = 'OPENAI_API_KEY'\n";
    bed.sh("mkdir -p own/.codex").ok();
    bed.write("own/.codex/config.toml", config);
    let agent = Agent {
        name: "codex",
        provider: "openai",
        host: "api.openai.com",
        model: "gpt-5.5",
        command: &["codex-acp"],
        variables: vec![
            ("OPENAI_API_KEY", MODEL_KEY.into()),
            ("INITIAL_AGENT_MODE", "agent-full-access".into()),
        ],
    };
    measure(bed, agent);
}

pub(crate) fn gemini(bed: &mut Bed) {
    bed.sh("mkdir -p own/.gemini").ok();
    let settings = json!({"privacy": {"usageStatisticsEnabled": false}});
    bed.write("own/.gemini/settings.json", settings.to_string());
    let agent = Agent {
        name: "gemini",
        provider: "google",
        host: "generativelanguage.googleapis.com",
        model: "gemini-2.5-pro",
        command: &["gemini", "--acp", "--model", "gemini-2.5-pro"],
        variables: vec![
            ("GEMINI_API_KEY", MODEL_KEY.into()),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true".into()),
            ("GEMINI_CLI_NO_RELAUNCH", "true".into()),
        ],
    };
    measure(bed, agent);
}

pub(crate) fn opencode(bed: &mut Bed) {
    // As after its first start, which downloads that package.
    bed.sh("mkdir -p own/.config/opencode/node_modules").ok();
    let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
    bed.write("own/.config/opencode/package-lock.json", lock.to_string());
    let config = json!({
        "model": "anthropic/claude-sonnet-4-6", "enabled_providers": ["anthropic"],
        "snapshot": false, "agent": {"title": {"disable": true}},
    });
    let agent = Agent {
        name: "opencode",
        provider: "anthropic",
        host: "api.anthropic.com",
        model: "claude-sonnet-4-6",
        command: &["opencode", "acp"],
        variables: vec![
            ("ANTHROPIC_API_KEY", MODEL_KEY.into()),
            ("OPENCODE_CONFIG_CONTENT", config.to_string()),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1".into()),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1".into()),
        ],
    };
    measure(bed, agent);
}

fn measure(bed: &mut Bed, agent: Agent) {
    let Agent { name, provider, host, model, .. } = agent;
    bed.start(&[]);
    bed.import_agent(name);
    bed.berth_with_input(&format!("model connect --provider {provider}"), MODEL_KEY).ok();
    bed.sh("mkdir empty").ok();
    let bed = &*bed;
    let time_to_request = |run: &dyn Fn()| {
        std::thread::sleep(Duration::from_millis(100));
        let started = Instant::now();
        run();
        let mut requests = bed.web().requests(host).into_iter();
        requests.find(|it| it.at > started && it.method == "POST").unwrap().at - started
    };
    let ours = || {
        time_to_request(&|| {
            let mut run = bare(bed);
            run.args(["run", "--agent", name, "--model", model, "hello"]).stdin(Stdio::null());
            let child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            let output = Output::wait(child);
            assert_eq!(output.stdout, "heard: hello\n", "{output:?}");
            finish(bed, output.stderr.lines().next().unwrap(), 1);
        })
    };
    let theirs = || time_to_request(&|| run_on_host(bed, &agent));
    let title = format!("To the first request to the model, with {name}");
    compare(&title, 1.2, ROUNDS, [("berth run", &ours), (&agent.command.join(" "), &theirs)]);
}

/// Has the agent answer one message, with the fewest requests that the protocol allows.
fn run_on_host(bed: &Bed, agent: &Agent) {
    let (directory, authority) = (bed.scratch.join("empty"), bed.scratch.join("ca.crt"));
    let program = fixture("agents").join(agent.name).join("bin").join(agent.command[0]);
    let mut command = Command::new(program);
    command.args(&agent.command[1..]).current_dir(&directory).process_group(0);
    command.env_clear().env("PATH", "/usr/bin").env("HOME", bed.scratch.join("own"));
    command.envs([("NODE_EXTRA_CA_CERTS", &authority), ("SSL_CERT_FILE", &authority)]);
    command.envs(agent.variables.clone()).stderr(Stdio::null());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut call = |method: &str, params: Value| {
        let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        writeln!(stdin, "{request}").unwrap();
        let mut records = lines.by_ref().flat_map(|it| serde_json::from_str::<Value>(&it.unwrap()));
        records.find(|record| record["id"] == method).unwrap()
    };
    call("initialize", json!({"protocolVersion": 1}));
    let opened = call("session/new", json!({"cwd": directory, "mcpServers": []}));
    let prompt = [json!({"type": "text", "text": "hello"})];
    let answer = call(
        "session/prompt",
        json!({"sessionId": opened["result"]["sessionId"], "prompt": prompt}),
    );
    assert_eq!(answer["result"]["stopReason"], "end_turn", "{opened} {answer}");
    bed.sh(&format!("kill -KILL -- -{}", child.id())).ok();
    child.wait().unwrap();
}
