//! The console's review page, on large diffs.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::bed::{Bed, MODEL_KEY, Remote, use_tool};
use crate::compare;

/// From a key's press to the frame that shows it, in a comment halfway down the diff. Scrolling by
/// one screen is measured in the same way.
pub(crate) fn keystroke(bed: &mut Bed) {
    bed.serve("--public-url http://127.0.0.1:7000");
    bed.import_image();
    let _runner = bed.sandbox_runner();
    let remote = Remote::connected(bed, "github.com");
    bed.berth_with_input("model connect", MODEL_KEY).ok();
    let [long, many, short] = [(1, 30_000), (3000, 10), (1, 30)].map(|(files, lines)| {
        let command = format!(
            "for file in $(seq {files}); do for line in $(seq {lines}); do \
             echo \"const value$line = compute($file, 'text');\"; done > code$file.js; done"
        );
        let prompt = use_tool("Bash", json!({"command": command}));
        bed.turn(&format!("run --repo {}", remote.url), &prompt).session_id
    });
    let mut script = bed.console_script("review-bench.js");
    let mut browser = script.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
    let pipes = RefCell::new((
        browser.stdin.take().unwrap(),
        BufReader::new(browser.stdout.take().unwrap()).lines(),
    ));
    let measure = |action: &str, id: &str| {
        let (asks, answers) = &mut *pipes.borrow_mut();
        writeln!(asks, "{action} {id}").unwrap();
        Duration::from_secs_f64(answers.next().unwrap().unwrap().parse::<f64>().unwrap() / 1000.0)
    };
    for (label, large) in [("30,000 lines", &long), ("3,000 files", &many)] {
        compare(
            "A keystroke in a comment, in Chromium",
            1.5,
            101,
            [
                (&format!("on a diff of {label}"), &|| measure("type", large)),
                ("on a diff of 30 lines", &|| measure("type", &short)),
            ],
        );
    }
    for (label, large) in [("30,000 lines", &long), ("3,000 files", &many)] {
        let mut frames: Vec<_> = (0..41).map(|_| measure("scroll", large)).collect();
        frames.sort();
        println!("Scrolling a diff of {label} by a screen: median {:.1?}", frames[20]);
    }
    println!();
    drop(pipes);
    browser.wait().unwrap();
}
