//! Detecting how a checkout is set up and tested, from the files that it already has.
//!
//! [`detect`] is pure: it reads [`Files`], and returns a [`Detection`]. `berth init` writes that to
//! `berth.yaml`. For a session, `helper` runs the same code inside the sandbox, because a checkout
//! is hostile data.
//!
//! `projects` finds the folders that are projects, and `ecosystems` says what each needs. `pins`
//! and `toolchain` choose versions, and `script` puts the commands together.

#![forbid(unsafe_code)]

/// A regular expression that is compiled once.
macro_rules! regex {
    ($pattern:literal) => {{
        static REGEX: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new($pattern).expect("the pattern is valid")
        });
        &*REGEX
    }};
}

mod containers;
mod ecosystems;
mod files;
mod helper;
mod pins;
mod projects;
mod script;
#[cfg(test)]
mod tests;
mod toolchain;
mod version;

pub use containers::{DevContainer, Services};
pub use files::{DECIDING_FILES, Files};
pub use helper::{ARGUMENT, Setup, run_helper};
pub use toolchain::Target;

use crate::script::Step;
use crate::toolchain::Toolchains;

/// More cache key files than this are written as globs.
const MAX_LISTED_KEY_FILES: usize = 20;

/// What a checkout needs.
#[derive(Debug, Default)]
pub struct Detection {
    /// One line for each project, such as `pnpm in web, with Node 22`.
    pub summary: Vec<String>,
    steps: Vec<Step>,
    /// The files whose content decides what is installed.
    pub cache_key_files: Vec<String>,
    /// The command that runs the tests.
    pub check: Option<String>,
    pub services: Option<Services>,
    /// Whether the tests start containers of their own.
    pub uses_testcontainers: bool,
    pub devcontainer: Option<DevContainer>,
    /// What could not be read or followed.
    pub warnings: Vec<String>,
}

impl Detection {
    /// A bash script that stops at its first failure. Empty if there is nothing to install.
    pub fn setup_script(&self) -> String {
        script::strict(&self.steps)
    }
}

/// Detects what `main` needs, and what must be installed for `others`, which are checked out beside
/// it.
pub fn detect(main: &Files, others: &[Files], target: Target) -> Detection {
    let mut toolchains = Toolchains::new(target);
    let mut all = projects::find(main, &mut toolchains);
    let in_main = all.len();
    for files in others {
        all.extend(projects::find(files, &mut toolchains));
    }
    let (steps, checks) = script::assemble(&all);
    let checks: Vec<_> = checks.into_iter().take(in_main).flatten().collect();
    let mut cache_key_files: Vec<_> =
        all[..in_main].iter().flat_map(|project| project.key_files.clone()).collect();
    if cache_key_files.len() > MAX_LISTED_KEY_FILES {
        let glob = |path: &String| format!("*{}", path.rsplit('/').next().unwrap_or(path));
        cache_key_files = cache_key_files.iter().map(glob).collect();
    }
    cache_key_files.sort();
    cache_key_files.dedup();
    let services = containers::services(main.root());
    let devcontainer = containers::devcontainer(main.root());
    Detection {
        summary: all.iter().map(projects::Project::describe).collect(),
        steps,
        cache_key_files,
        check: (!checks.is_empty()).then(|| checks.join(" && ")),
        services,
        uses_testcontainers: all[..in_main].iter().any(|project| project.uses_testcontainers),
        devcontainer,
        warnings: [main].into_iter().chain(others).flat_map(Files::take_warnings).collect(),
    }
}
