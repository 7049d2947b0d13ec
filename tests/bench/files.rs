//! How the cost of a session's files grows with their number.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::bed::{Bed, run_ok};

const COUNTS: [u32; 2] = [10_000, 100_000];
const ROUNDS: usize = 3;
const STEPS: [&str; 4] = ["checkpoint", "suspend", "resume", "delete"];

pub(crate) fn scaling(bed: &mut Bed) {
    bed.start(&["--warm", "0"]);
    // The first session builds the image.
    measure(bed, 100);
    let rounds: Vec<_> = (0..ROUNDS).map(|_| COUNTS.map(|count| measure(bed, count))).collect();
    println!(
        "A session with {} new files, and one with {} ({ROUNDS} rounds)",
        COUNTS[0], COUNTS[1]
    );
    for (step, name) in STEPS.into_iter().enumerate() {
        let [few, many] = [0, 1].map(|size| {
            let mut samples: Vec<_> = rounds.iter().map(|round| round[size][step]).collect();
            samples.sort();
            samples[ROUNDS / 2].as_secs_f64() * 1000.0
        });
        let (ratio, verdict) = (many / few, if many <= 12.0 * few { "met" } else { "MISSED" });
        println!(
            "  {name:12} medians {few:9.1} ms and {many:9.1} ms   ratio {ratio:.2}, target at \
             most 12: {verdict}"
        );
    }
    println!();
}

/// The time of each of [`STEPS`].
fn measure(bed: &Bed, count: u32) -> [Duration; 4] {
    let time = |step: &dyn Fn()| {
        let started = Instant::now();
        step();
        started.elapsed()
    };
    // Half are in one folder, and half in folders of a hundred.
    let make = |top: &str| {
        format!(
            "mkdir /{top}; cd /{top}; seq {0} | split -a 5 -l 1; for n in $(seq {1}); do mkdir \
             $n; seq 100 | split -l 1 - $n/; done",
            count / 2,
            count / 200
        )
    };
    // A small layer below the large one gives the suspension something to squash.
    let session = bed.shell("", "echo $SRANDOM > /first");
    let id = &session.session_id;
    bed.send(&session, &make("stored")).ok();
    let checkpoint = Duration::from_millis(
        bed.events(id, "checkpointed").pop().unwrap()["ms"].as_u64().unwrap(),
    );
    bed.send(&session, &make("more")).ok();
    let suspend = time(&|| bed.suspend(id));
    let resume = time(&|| assert_eq!(bed.send(&session, "ls -d /more").ok(), "/more"));
    bed.send(&session, &make("doomed")).ok();
    let delete = time(&|| {
        bed.berth(&format!("session delete {id}")).ok();
        // Only the folder of berth's program stays.
        while fs::read_dir(bed.data_dir().join("sandboxes/work")).unwrap().count() > 1 {
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    run_ok(&mut Command::new("sync"));
    [checkpoint, suspend, resume, delete]
}
