//! The helper as its own program, for its tests. Sessions run it as part of `berth`.

fn main() -> std::process::ExitCode {
    berth_work::run_helper().unwrap_or(std::process::ExitCode::FAILURE)
}
