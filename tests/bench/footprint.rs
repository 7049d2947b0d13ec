//! What berth itself holds: for each idle session, and over time.

use std::fs;
use std::time::{Duration, Instant};

use crate::bed::{Bed, Remote, eventually, processes};

const SOAK: Duration = Duration::from_secs(30 * 60);

/// Adds up a figure over berth's processes, each given by its folder in `/proc`.
fn total(figure: impl Fn(&str) -> usize) -> usize {
    let berth_processes = processes().into_iter().filter(|(_, line)| line.contains("berth\0"));
    berth_processes.map(|(pid, _)| figure(&format!("/proc/{}", pid.as_raw_pid()))).sum()
}

/// Each shared page is counted once.
fn proportional_mib(field: &str) -> f64 {
    let of = |process: &str| {
        let text = fs::read_to_string(format!("{process}/smaps_rollup")).unwrap();
        text.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    total(of) as f64 / 1024.0
}

fn entries(folder: &str) -> usize {
    total(|process| fs::read_dir(format!("{process}/{folder}")).unwrap().count())
}

/// Each session has made a request through its proxy and stored a checkpoint.
pub(crate) fn density(bed: &mut Bed) {
    bed.start(&["--capacity", "200", "--warm", "0"]);
    bed.berth("env create e --allow a.test").ok();
    println!(
        "The memory of berth's server, supervisor and guests (target: at most 3 MiB for each of \
         200)"
    );
    for count in [0, 20, 200] {
        while bed.sandbox_inits().len() < count {
            bed.shell("-e e", "curl -sf https://a.test > /page").ok();
        }
        std::thread::sleep(Duration::from_secs(15));
        let all = proportional_mib("Pss:");
        println!(
            "  {count:3} idle sessions: {all:6.1} MiB, {:5.2} for each",
            all / count.max(1) as f64
        );
    }
    println!();
}

/// Two users of the machine start, suspend, resume and delete sessions. Each sample is taken when
/// none is left.
pub(crate) fn soak(bed: &mut Bed) {
    bed.start(&["--prebuild-period", "1m"]);
    let remote = Remote::connected(bed, "git.test");
    bed.environment("--allow a.test --cache-key-file file", "head -c 1000000 /dev/urandom > /tool");
    let (flags, started, bed) = (&format!("-e e --repo {}", remote.url), Instant::now(), &*bed);
    let kib = |path: &str| {
        bed.sh(&format!("du -skx home/.local/share/berth/{path} | cut -f1")).ok().trim().to_owned()
    };
    println!(
        "minute  sessions  private MiB  descriptors  threads  mounts  cgroups  layers KiB  blobs \
         KiB  database KiB"
    );
    let mut sessions = 0;
    for sample in 1..=10 {
        let work = || {
            let one = |_| {
                let session = bed
                    .shell(flags, "curl -sf https://a.test; head -c 100000 /dev/urandom > /work");
                session.ok();
                bed.suspend(&session.session_id);
                bed.send(&session, "test -s /work").ok();
                bed.berth(&format!("session delete {}", session.session_id)).ok();
                std::thread::sleep(Duration::from_secs(1));
            };
            (0..)
                .take_while(|_| started.elapsed() + Duration::from_secs(20) < SOAK * sample / 10)
                .map(one)
                .count()
        };
        sessions += std::thread::scope(|scope| {
            [scope.spawn(work), scope.spawn(work)].map(|one| one.join().unwrap())
        })
        .iter()
        .sum::<usize>();
        // Unused layers go within 15 seconds.
        std::thread::sleep(Duration::from_secs(20));
        eventually("only the spare to be left", || (bed.sandbox_inits().len() == 1).then_some(()));
        let mounts = total(|process| {
            fs::read_to_string(format!("{process}/mountinfo")).unwrap().lines().count()
        });
        println!(
            "{:6}  {sessions:8}  {:11.1}  {:11}  {:7}  {mounts:6}  {:7}  {:>10}  {:>9}  {:>12}",
            started.elapsed().as_secs() / 60,
            proportional_mib("Pss_Anon:"),
            entries("fd"),
            entries("task"),
            bed.sandbox_cgroups().len(),
            kib("sandboxes"),
            kib("control/blobs"),
            kib("control/berth.db"),
        );
    }
    println!();
}
