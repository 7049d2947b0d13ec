//! What a test needs of the host, and what happens when the host lacks it.
//!
//! `scripts/test` checks the host and installs the fixtures. For each need that it cannot meet, it
//! writes the reason to `missing/NEED` in its report folder. A test that requires such a need stops
//! and adds itself to `skipped` there, which the script prints at its end. Without the script
//! nothing is skipped: the test goes on, and fails.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Names the report folder.
pub(super) const REPORT_VARIABLE: &str = "BERTH_TEST_REPORT";

/// Ends the test, as one that this host cannot run, unless the host meets this need.
/// `scripts/needs.sh` lists the needs.
pub(crate) fn require(need: &str) {
    let Some(report) = std::env::var_os(REPORT_VARIABLE).map(PathBuf::from) else { return };
    if !report.join("missing").join(need).exists() {
        return;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut skipped = fs::File::options().append(true).open(report.join("skipped")).unwrap();
    // One write, because other tests append at the same time.
    skipped.write_all(format!("{need} {test}\n").as_bytes()).unwrap();
    super::seal::exit_skipped(need);
}

/// The path of something that `scripts/test` has installed. The first part of `name` is a need,
/// which this requires.
pub(crate) fn fixture(name: &str) -> PathBuf {
    require(name.split('/').next().unwrap());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("fixtures").join(name);
    assert!(path.exists(), "{} is missing: run the tests with scripts/test", path.display());
    path
}
