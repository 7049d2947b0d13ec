//! What a search costs in the console, among many sessions and among few.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use crate::bed::Bed;
use crate::compare;

/// From typing a word to the frame that shows its results. Each size has a server of its own, which
/// the script fills through the API.
pub(crate) fn in_console(bed: &mut Bed) {
    let _servers = [(10_000, 7000), (100, 7001)].map(|(count, port)| {
        let line = format!("server --data-dir home/{count} --listen 127.0.0.1:{port}");
        bed.daemon(&format!("server-{count}"), &bed.command(&line, &[]))
    });
    let mut script = bed.console_script("search.js");
    let mut browser = script.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
    let pipes = RefCell::new((
        browser.stdin.take().unwrap(),
        BufReader::new(browser.stdout.take().unwrap()).lines(),
    ));
    let search = |count: u32, kind: &str| {
        let (asks, answers) = &mut *pipes.borrow_mut();
        writeln!(asks, "{count} {kind}").unwrap();
        Duration::from_secs_f64(answers.next().unwrap().unwrap().parse::<f64>().unwrap() / 1000.0)
    };
    for kind in ["common", "rare", "absent"] {
        compare(
            &format!("Searching in Chromium for a word that is {kind}"),
            1.5,
            21,
            [
                ("among 10,000 sessions", &|| search(10_000, kind)),
                ("among 100", &|| search(100, kind)),
            ],
        );
    }
    drop(pipes);
    browser.wait().unwrap();
}
