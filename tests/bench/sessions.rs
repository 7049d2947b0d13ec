//! What checkpoints, resuming and replaying cost.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use berth_protocol::event::Event;
use berth_protocol::lease::{Report, ReportBatch};

use crate::bed::{Bed, run_ok};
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

/// From asking for the page to the frame that shows its last event. Each five events are a tool's
/// use and a reply.
pub(crate) fn console(bed: &mut Bed) {
    bed.serve("");
    bed.pool("p", "");
    bed.berth("env update p --agent claude").ok();
    bed.berth_with_input("model connect", "key").ok();
    let [long, short] = [50_000, 50].map(|count| {
        let event = |at: usize| match at % 5 {
            0 => Event::ToolUse {
                id: at.to_string(),
                parent: None,
                tool: "Bash".into(),
                input: serde_json::json!({"command": "make test"}),
            },
            1 => Event::ToolResult {
                id: (at - 1).to_string(),
                text: "ok\n".repeat(100),
                is_error: false,
            },
            _ => Event::Output {
                text: if at + 1 == count { "The end" } else { "Some **words** of a `reply`. " }
                    .into(),
                bytes: None,
            },
        };
        tokio::runtime::Runtime::new().unwrap().block_on(with_events(bed, count, event))
    });
    let mut browser = bed
        .console_script("open.js")
        .stdin(Stdio::piped())
        .stderr(Stdio::inherit())
        .spawn()
        .unwrap();
    let pipes = RefCell::new((
        browser.stdin.take().unwrap(),
        BufReader::new(browser.stdout.take().unwrap()).lines(),
    ));
    let open = |id: &str| {
        let (asks, answers) = &mut *pipes.borrow_mut();
        writeln!(asks, "{id}").unwrap();
        Duration::from_secs_f64(answers.next().unwrap().unwrap().parse::<f64>().unwrap() / 1000.0)
    };
    compare(
        "Opening a session in Chromium",
        2.0,
        21,
        [("of 50,000 events", &|| open(&long)), ("of 50", &|| open(&short))],
    );
    drop(pipes);
    browser.wait().unwrap();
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
