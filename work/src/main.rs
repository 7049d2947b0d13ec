//! The helper by itself, which its tests run. Sessions run it as a part of `berth`.

fn main() -> std::process::ExitCode {
    berth_work::run_helper().unwrap_or(std::process::ExitCode::FAILURE)
}
