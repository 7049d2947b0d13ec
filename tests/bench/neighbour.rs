//! What a hostile session costs the session beside it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::bed::{Bed, eventually};
use crate::start::bare;

const TARGET: f64 = 3.0;

/// A deleted session's files and log go in the background, so the turns beside that are timed for
/// this long.
const SAMPLE_TIME: Duration = Duration::from_secs(10);

const BURN: &str = "timeout 10 bash -c 'while :; do :; done'";

const FILL: &str = "for n in 1 2 3; do head -c 30G /dev/zero > /fill; rm /fill; done";

const ATTACKS: [(&str, &str); 4] = [
    ("floods output", "timeout 10 base64 /dev/urandom; head -c 200M /dev/zero"),
    (
        "makes a million files",
        r#"perl -e 'for $d (1..1000) { mkdir "/m$d"; open F, ">/m$d/$_" for 1..1000 }'"#,
    ),
    ("nests 30,000 folders", "cd /; perl -e 'mkdir q(d) and chdir q(d) for 1..30000'"),
    (
        "opens connections",
        r#"timeout 10 perl -MIO::Socket::INET -e 'for (;;) { $held[$n++ % 900] = IO::Socket::INET->new("a.test:443") }'"#,
    ),
];

/// Times one-line turns of `victim` until `is_over`.
fn sample(bed: &Bed, victim: &str, mut is_over: impl FnMut() -> bool) -> Vec<f64> {
    let mut samples = Vec::new();
    while samples.is_empty() || !is_over() {
        let started = Instant::now();
        let output = bare(bed)
            .args(["send", victim, "echo $RANDOM > /line"])
            .stdin(Stdio::null())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        samples.push(started.elapsed().as_secs_f64() * 1000.0);
        std::thread::sleep(Duration::from_millis(50));
    }
    samples.sort_by(f64::total_cmp);
    samples
}

/// From the message to the end of its turn, which includes the checkpoint.
fn beside(bed: &Bed, victim: &str, neighbour: &str, script: &str) -> Vec<f64> {
    bed.turn(&format!("send --detach {neighbour}"), script);
    sample(bed, victim, || bed.json(&format!("session show {neighbour}"))["current_turn"].is_null())
}

pub(crate) fn hostile(bed: &mut Bed) {
    bed.start(&[]);
    // The default limit is a third of the host's disk, which is too much to fill.
    bed.berth("env create small --disk 2GiB").ok();
    bed.berth("env create open --network custom --allow a.test").ok();
    let [victim, burner, neighbour] = [(); 3].map(|()| bed.shell("-e open", "true").session_id);
    let filler = bed.shell("-e small", "true").session_id;
    let median = |samples: &[f64]| samples[samples.len() / 2];
    let report = |attack: &str, samples: Vec<f64>| {
        let peer = median(&beside(bed, &victim, &burner, BURN));
        let (ours, slowest, turns) = (median(&samples), samples[samples.len() - 1], samples.len());
        let verdict = if ours / peer <= TARGET { "met" } else { "MISSED" };
        println!(
            "  {attack:24} {turns:5} turns, median {ours:7.1} ms, slowest {slowest:7.1} ms; \
             beside a CPU burner {peer:5.1} ms; ratio {:.2}, target at most {TARGET}: {verdict}",
            ours / peer
        );
    };
    println!("A one-line turn beside a neighbour that");
    report("fills its disk", beside(bed, &victim, &filler, FILL));
    for (attack, script) in ATTACKS {
        report(attack, beside(bed, &victim, &neighbour, script));
    }
    let mut deleting =
        bare(bed).args(["session", "delete", &neighbour]).stdout(Stdio::null()).spawn().unwrap();
    let started = Instant::now();
    report("is deleted", sample(bed, &victim, || started.elapsed() >= SAMPLE_TIME));
    assert!(eventually("the deletion", || deleting.try_wait().unwrap()).success());
    println!();
}
