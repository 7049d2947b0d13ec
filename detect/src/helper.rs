//! Detection for a session. It runs in the sandbox, as `berth __detect CHECKOUT...`.

use std::io;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use serde::{Deserialize, Serialize};

use crate::{Files, Target, detect, script};

/// The first argument that makes the berth program run as this helper.
pub const ARGUMENT: &str = "__detect";

/// What the helper prints, as JSON. It comes from a sandbox, so the runner does not trust it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// A script that does all that it can, and lists the rest in the files `SCRIPT.failures` and
    /// `SCRIPT.notes`. `None` if there is nothing to install.
    pub script: Option<String>,
    pub summary: Vec<String>,
    pub check: Option<String>,
    /// The command that starts the services. It needs Docker.
    pub services: Option<String>,
    pub warnings: Vec<String>,
}

/// Runs the helper if the process's first argument is [`ARGUMENT`], and returns its exit code.
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ARGUMENT)?;
    let directories: Vec<_> = arguments.map(|it| it.to_string_lossy().into_owned()).collect();
    Some(match find_setup(&directories) {
        Ok(setup) => {
            println!("{}", serde_json::json!(setup));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    })
}

/// The script starts in the first of `directories`.
fn find_setup(directories: &[String]) -> io::Result<Setup> {
    let Some((first, rest)) = directories.split_first() else { return Ok(Setup::default()) };
    let open = |directory: &String| {
        Files::of_checkout(Path::new(directory)).map(|files| files.located_at(directory.clone()))
    };
    let others = rest.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    let found =
        detect(&Files::of_checkout(Path::new(first))?, &others, Target::Machine(&version_of));
    Ok(Setup {
        script: (!found.steps.is_empty()).then(|| script::lenient(&found.steps)),
        summary: found.summary,
        check: found.check,
        services: found.services.map(|services| services.start),
        warnings: found.warnings,
    })
}

fn version_of(program: &str) -> Option<String> {
    let mut command = Command::new(program);
    // Outside the checkout, whose files could choose another version or run code.
    command.arg(if program == "go" { "version" } else { "--version" }).current_dir("/");
    let output = command.stdin(Stdio::null()).output().ok().filter(|it| it.status.success())?;
    let text = String::from_utf8_lossy(&output.stdout);
    Some(regex!(r"\d+(\.\d+)+|\b\d+\b").find(&text)?.as_str().to_owned())
}
