//! The console's review page, on large diffs.

use serde_json::json;

use crate::bed::{Bed, MODEL_KEY, Remote, use_tool};
use crate::browser::Browser;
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
    let browser = Browser::start(bed, "review-bench.js");
    let measure = |action: &str, id: &str| browser.measure(&format!("{action} {id}"));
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
    browser.close();
}
