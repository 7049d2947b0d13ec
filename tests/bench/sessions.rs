//! What checkpoints, resuming and replaying cost.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use berth_protocol::event::Event;
use berth_protocol::lease::{Report, ReportBatch};

use crate::bed::{Bed, succeed};
use crate::start::{bare, first_output};
use crate::{compare, peak_mib};

fn time(command: &mut Command) -> Duration {
    let started = Instant::now();
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    started.elapsed()
}

pub(crate) fn checkpoint(bed: &mut Bed) {
    bed.start(&[]);
    let files = "mkdir /many; cd /many; for n in $(seq 1000); do mkdir $n; seq 100 | split -l 1 - $n/; done";
    let id = &bed.shell("", files).session_id;
    let found = succeed(Command::new("find").arg(bed.data_dir()).args(["-path", "*/upper/many", "-prune"]));
    let layer = std::path::Path::new(found.trim()).parent().unwrap();
    succeed(&mut Command::new("sync"));
    let turn = || time(bare(bed).args(["send", id, "echo $RANDOM > /many/1/aa"]));
    let find = || time(Command::new("find").arg(layer).args(["-printf", "%C@ %s\n"]));
    compare("With 100,000 files in the writable layer", 1.5, 31, [("a turn that changes one", &turn), ("find", &find)]);
    println!("  Such a turn stores {} bytes\n", bed.events(id, "checkpointed").pop().unwrap()["bytes"]);
}

/// Each round has a new session, whose checkpoint must be fetched and unpacked.
pub(crate) fn resume(bed: &mut Bed) {
    bed.start(&[]);
    let after = |turns: u32, is_fork: bool| {
        let change = "head -c 2000 /dev/urandom > /$SRANDOM";
        let id = bed.shell("", change).session_id;
        (1..turns).for_each(|_| drop(succeed(bare(bed).args(["send", &id, change]))));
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
    let sessions = counts.map(|count| tokio::runtime::Runtime::new().unwrap().block_on(with_events(bed, count)));
    bed.kill_server();
    bed.serve("");
    println!("Peak resident memory when replaying events of 1 kB");
    for (count, id) in counts.into_iter().zip(sessions) {
        let started = Instant::now();
        let mut viewer = bed.command("session events --follow --output-format json", &[&id]).spawn().unwrap();
        assert_eq!(BufReader::new(viewer.stdout.as_mut().unwrap()).lines().take(count).count(), count);
        let (server, command) = (peak_mib(bed.server.as_ref().unwrap()), peak_mib(&viewer));
        println!("  {count:7} in {:.2?}: the server {server:.1} MiB, the command {command:.1} MiB", started.elapsed());
        viewer.kill().and_then(|()| viewer.wait()).unwrap();
    }
    println!();
}

/// Makes a session, and reports its events as a runner would.
async fn with_events(bed: &Bed, count: usize) -> String {
    let id = bed.turn("run -e p --detach", "true").session_id;
    let runner = crate::runner::register(bed, &id).await;
    let lease = runner.claim().await.unwrap().unwrap().lease;
    for offset in (0..count as u64).step_by(1000) {
        let reports = (0..1000).map(|_| Report::Event(Event::Output { text: "x".repeat(1000) })).collect();
        runner.report(&lease, &ReportBatch { offset, reports }).await.unwrap();
    }
    id
}
