//! What a search costs in the console, among many sessions and among few.

use crate::bed::Bed;
use crate::browser::Browser;
use crate::compare;

/// From typing a word to the frame that shows its results. Each size has a server of its own, which
/// the script fills through the API.
pub(crate) fn in_console(bed: &mut Bed) {
    let _servers = [(10_000, 7000), (100, 7001)].map(|(count, port)| {
        let line = format!("server --data-dir home/{count} --listen 127.0.0.1:{port}");
        bed.daemon(&format!("server-{count}"), &bed.command(&line, &[]))
    });
    let browser = Browser::start(bed, "search.js");
    let search = |count: u32, kind: &str| browser.measure(&format!("{count} {kind}"));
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
    browser.close();
}
