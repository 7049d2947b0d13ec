//! What checkpoints, resuming and replaying cost.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::lease::{InboxCursor, Report, ReportBatch};
use serde_json::json;

use crate::bed::{Bed, run_ok};
use crate::browser::Browser;
use crate::start::{bare, first_output};
use crate::{compare, peak_mib};

fn time(command: &mut Command) -> Duration {
    let started = Instant::now();
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    started.elapsed()
}

pub(crate) fn checkpoint(bed: &mut Bed) {
    bed.start(&[]);
    let files = "mkdir /many; cd /many; for n in $(seq 1000); do mkdir $n; seq 100 | split -l 1 - \
                 $n/; done";
    let id = &bed.shell("", files).session_id;
    // The sandbox's disk is mounted only for its own thread of the supervisor.
    let search = r#"ls -d /proc/[0-9]*/task/*/root"$0"/sandboxes/work/*/disk/upper/many | head -1"#;
    let found = run_ok(Command::new("sh").args(["-c", search]).arg(bed.data_dir()));
    let layer = std::path::Path::new(found.trim()).parent().unwrap();
    run_ok(&mut Command::new("sync"));
    let turn = || time(bare(bed).args(["send", id, "echo $RANDOM > /many/1/aa"]));
    let find = || time(Command::new("find").arg(layer).args(["-printf", "%C@ %s\n"]));
    compare(
        "With 100,000 files in the writable layer",
        1.5,
        31,
        [("a turn that changes one", &turn), ("find", &find)],
    );
    println!(
        "  Such a turn stores {} bytes\n",
        bed.events(id, "checkpointed").pop().unwrap()["bytes"]
    );
}

/// Each round has a new session, whose checkpoint must be fetched and unpacked.
pub(crate) fn resume(bed: &mut Bed) {
    bed.start(&[]);
    let after = |turns: u32, is_fork: bool| {
        let change = "head -c 2000 /dev/urandom > /$SRANDOM";
        let id = bed.shell("", change).session_id;
        (1..turns).for_each(|_| drop(run_ok(bare(bed).args(["send", &id, change]))));
        let resumed = if is_fork { bed.fork(&id, "") } else { id.clone() };
        bed.suspend(&id);
        let (elapsed, _) = first_output(bare(bed).args(["send", &resumed, "echo hi"]));
        bed.suspend(&resumed);
        elapsed
    };
    let sides: [(_, &dyn Fn() -> _); 2] =
        [("after 100 turns", &|| after(100, false)), ("after one", &|| after(1, false))];
    compare("Resuming a suspended session", 1.5, 21, sides);
    let sides: [(_, &dyn Fn() -> _); 2] =
        [("after 100 turns", &|| after(100, true)), ("after one", &|| after(1, true))];
    compare("Starting from a chain that no suspension has squashed", 1.5, 21, sides);
}

pub(crate) fn replay(bed: &mut Bed) {
    bed.serve("");
    bed.pool("p", "");
    let counts = [10_000, 100_000];
    let sessions = counts.map(|count| {
        tokio::runtime::Runtime::new().unwrap().block_on(with_events(bed, count, |_| {
            Event::Output { text: "x".repeat(1000), bytes: None }
        }))
    });
    bed.kill_server();
    bed.serve("");
    println!("Peak resident memory when replaying events of 1 kB");
    for (count, id) in counts.into_iter().zip(sessions) {
        let started = Instant::now();
        let mut viewer =
            bed.command("session events --follow --output-format json", &[&id]).spawn().unwrap();
        assert_eq!(
            BufReader::new(viewer.stdout.as_mut().unwrap()).lines().take(count).count(),
            count
        );
        let (server, command) = (peak_mib(bed.server.as_ref().unwrap()), peak_mib(&viewer));
        println!(
            "  {count:7} in {:.2?}: the server {server:.1} MiB, the command {command:.1} MiB",
            started.elapsed()
        );
        viewer.kill().and_then(|()| viewer.wait()).unwrap();
    }
    println!();
}

/// From asking for the page to the frame that shows its last reply.
pub(crate) fn console(bed: &mut Bed) {
    bed.serve("");
    bed.pool("p", "");
    bed.berth("env update p --agent claude").ok();
    bed.berth_with_input("model connect --no-verify", "key").ok();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [long, short] = [1000, 1].map(|turns| runtime.block_on(with_turns(bed, turns)));
    let browser = Browser::start(bed, "open.js");
    let open = |id: &str| browser.measure(id);
    compare(
        "Opening a session in Chromium",
        1.5,
        21,
        [("of 50,000 events", &|| open(&long)), ("of 50", &|| open(&short))],
    );
    browser.close();
}

/// Makes a session, and reports its events as a runner would.
async fn with_events(bed: &Bed, count: usize, event: impl Fn(usize) -> Event) -> String {
    let id = bed.turn("run -e p --detach", "true").session_id;
    let runner = crate::runner::register(bed, &id).await;
    let lease = runner.claim().await.unwrap().unwrap().lease;
    for offset in (0..count).step_by(1000) {
        let reports =
            (offset..count.min(offset + 1000)).map(|at| Report::Event(event(at))).collect();
        runner.report(&lease, &ReportBatch { offset: offset as u64, reports }).await.unwrap();
    }
    id
}

/// What Claude does in a turn: it reads, edits and tests, and streams a reply. With the message and
/// the turn's start, that makes 50 events.
fn turn_events(turn: u32, ending: &str) -> Vec<Event> {
    let code = "export function total(items: Item[]) {\n  return sum(items);\n}\n".repeat(4);
    let file = |name: &str| format!("/workspace/acme/app/src/{name}.ts");
    let edit = json!({"file_path": file("cart"), "old_string": code, "new_string": code.replace("sum", "add")});
    let calls = [
        ("Grep", json!({"pattern": "total"}), "src/cart.ts\n".into()),
        ("Read", json!({"file_path": file("cart")}), code.repeat(10)),
        ("Read", json!({"file_path": file("cart.test")}), code.repeat(10)),
        ("Edit", edit, "The file has been updated.".into()),
        ("Bash", json!({"command": "npm test"}), "\x1b[32m✓\x1b[0m adds an item\n".repeat(100)),
    ];
    let mut events = vec![Event::Thinking { text: "The total ignores discounts. ".repeat(10) }];
    for (at, (tool, input, text)) in calls.into_iter().enumerate() {
        let id = format!("{turn}-{at}");
        events.push(Event::ToolUse { id: id.clone(), tool: tool.into(), input, parent: None });
        events.push(Event::ToolResult { id, text, is_error: false, images: Vec::new() });
    }
    let reply = ["- The **total** ", "now uses `add`, ", "so discounts count.\n"].repeat(11);
    let fence = format!("\n```ts\n{code}```\n\n");
    let pieces = reply.into_iter().chain([&*fence, ending]);
    events.extend(pieces.map(|text| Event::Output { text: text.into(), bytes: None }));
    events.push(Event::Checkpointed { bytes: 4096, ms: 20 });
    events.push(Event::TurnFinished(TurnOutcome { turn, ..TurnOutcome::default() }));
    events
}

/// Makes a session of this many turns, and reports them as a runner would.
async fn with_turns(bed: &Bed, turns: u32) -> String {
    const MESSAGE: &str = "Make the cart's total count discounts";
    let id = bed.turn("run -e p --detach", MESSAGE).session_id;
    let (url, token) = bed.api();
    let user = Client::new(&url, Secret::new(token)).unwrap();
    let runner = crate::runner::register(bed, &id).await;
    let lease = runner.claim().await.unwrap().unwrap().lease;
    let mut offset = 0;
    for turn in 1..=turns {
        if turn > 1 {
            user.send_message(&lease.session_id, &MESSAGE.into()).await.unwrap();
        }
        let events = turn_events(turn, if turn == turns { "The end" } else { "Done." });
        let reports =
            [Report::Start { turn }].into_iter().chain(events.into_iter().map(Report::Event));
        let batch = ReportBatch { offset, reports: reports.collect() };
        offset += batch.reports.len() as u64;
        runner.report(&lease, &batch).await.unwrap();
        if turn % 50 == 0 {
            runner.inbox(&lease, InboxCursor::default()).await.unwrap();
        }
    }
    id
}
