//! berth beside its peers, in one run. Run it with `scripts/bench`.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest of the bed")]
#[path = "../bed/mod.rs"]
mod bed;

mod agents;
mod browser;
mod docker;
mod files;
mod fleet;
mod footprint;
mod inside;
mod neighbour;
mod proxy;
mod queue;
mod review;
mod routines;
mod runner;
mod search;
mod sessions;
mod start;

use std::time::Duration;

use bed::{Bed, Network};

type Benchmark = (&'static str, fn(&mut Bed));

const BENCHMARKS: [Benchmark; 33] = [
    ("warm", start::warm),
    ("cold", start::cold),
    ("burst", start::burst),
    ("snapshot", start::from_a_large_snapshot),
    ("repository", start::one_commit_behind),
    ("claude", start::claude),
    ("codex", agents::codex),
    ("gemini", agents::gemini),
    ("opencode", agents::opencode),
    ("docker", docker::cached_start),
    ("density", footprint::density),
    ("queue", queue::claims),
    ("checkpoint", sessions::checkpoint),
    ("resume", sessions::resume),
    ("files", files::scaling),
    ("replay", sessions::replay),
    ("console", sessions::console),
    ("console-review", review::keystroke),
    ("console-search", search::in_console),
    ("exec", inside::exec),
    ("copy", inside::copy),
    ("keystroke", inside::keystroke),
    ("neighbour", neighbour::hostile),
    ("claim", runner::claim),
    ("idle", runner::idle),
    ("routines", routines::due_together),
    ("microvm", fleet::microvm),
    ("pod", fleet::pod),
    ("tunnel", proxy::tunnel),
    ("intercept", proxy::interception),
    ("rules", proxy::many_rules),
    ("memory", proxy::memory),
    ("soak", footprint::soak),
];

fn main() {
    let chosen: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) =
        chosen.iter().find(|name| BENCHMARKS.iter().all(|(known, _)| known != name))
    {
        panic!(
            "there is no benchmark {unknown}: choose from {:?}",
            BENCHMARKS.map(|(name, _)| name)
        );
    }
    for (name, benchmark) in BENCHMARKS
        .into_iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.contains(&name.to_string()))
    {
        bed::sealed_as(&[name], Network::Loopback, benchmark);
    }
}

/// Measures the two in turn, so that they meet the same conditions, and prints the ratio of their
/// medians.
fn compare(
    title: &str,
    target: f64,
    rounds: usize,
    [ours, theirs]: [(&str, &dyn Fn() -> Duration); 2],
) {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..=rounds {
        for (samples, (_, measure)) in samples.iter_mut().zip([ours, theirs]) {
            let sample = measure().as_secs_f64() * 1000.0;
            // The first round only warms up.
            samples.extend((round > 0).then_some(sample));
        }
    }
    println!("{title} ({rounds} rounds)");
    let [ours, theirs] = [(ours.0, 0), (theirs.0, 1)].map(|(label, side)| {
        samples[side].sort_by(f64::total_cmp);
        let percentile = |rank: usize| samples[side][(rounds * rank).div_ceil(100) - 1];
        println!("  {label:40} median {:9.2} ms   p99 {:9.2} ms", percentile(50), percentile(99));
        percentile(50)
    });
    let ratio = ours / theirs;
    println!(
        "  ratio {ratio:.3}, target at most {target}: {}\n",
        if ratio <= target { "met" } else { "MISSED" }
    );
}

fn peak_mib(process: &std::process::Child) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}
