//! Collects this program with the host's loader and libraries, so that it can run in any image.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub(crate) use berth_protocol::pod::TOOLS_DIR;

use crate::error::{Result, Step};

/// The host path of each file, with its name in [`TOOLS_DIR`].
pub(crate) struct Tools(pub(crate) Vec<(PathBuf, String)>);

impl Tools {
    pub(crate) fn of_this_process() -> Result<Self> {
        let program = std::env::current_exe().step("find berth's program")?;
        let maps = fs::read_to_string("/proc/self/maps").step("list berth's libraries")?;
        let mut libraries: Vec<_> =
            maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
        libraries.retain(|path| *path != program);
        libraries.dedup();
        let libraries = libraries.into_iter().map(|path| (path.to_owned(), soname(path)));
        Ok(Self([(program, "berth".to_owned())].into_iter().chain(libraries).collect()))
    }

    /// The command that starts berth with this argument inside a sandbox.
    pub(crate) fn argv(&self, argument: &str) -> Vec<String> {
        let loader = self
            .0
            .iter()
            .map(|(_, name)| name)
            .find(|name| name.starts_with("ld-") || name.starts_with("ld64"));
        let mut argv = loader.map_or_else(Vec::new, |loader| {
            vec![format!("{TOOLS_DIR}/{loader}"), "--library-path".into(), TOOLS_DIR.into()]
        });
        argv.extend([format!("{TOOLS_DIR}/berth"), argument.into()]);
        argv
    }

    /// Copies the files to `dir`, with a script `start` that runs berth with the script's
    /// argument.
    pub(crate) fn copy_to(&self, dir: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(file, name)| copy_program(file, &dir.join(name)))?;
        fs::write(dir.join("start"), format!("exec {}\n", self.argv("\"$1\"").join(" ")))
            .step("write berth's start script")
    }
}

/// The command that starts berth with this argument inside a sandbox.
pub fn sandbox_argv(argument: &str) -> Result<Vec<String>> {
    static TOOLS: LazyLock<Result<Tools>> = LazyLock::new(Tools::of_this_process);
    TOOLS.as_ref().map(|tools| tools.argv(argument)).map_err(Clone::clone)
}

/// The command by which a guest starts berth again with this argument, in a sandbox or on the host.
pub(crate) fn own_argv(argument: &str) -> Vec<String> {
    // In a sandbox, this process's program is the loader, and its words are those of `Tools::argv`.
    let words = fs::read_to_string("/proc/self/cmdline").unwrap_or_default();
    let mut argv: Vec<_> = words.split_terminator('\0').map(str::to_owned).collect();
    if !words.starts_with(TOOLS_DIR) {
        return vec!["/proc/self/exe".into(), argument.into()];
    }
    argv.pop();
    argv.push(argument.into());
    argv
}

/// Copies a program, and lets every user run the copy. A program that was built under a strict
/// umask would be unusable for the sandbox's users.
pub(crate) fn copy_program(from: &Path, to: &Path) -> Result<()> {
    let copied =
        fs::copy(from, to).and_then(|_| fs::set_permissions(to, fs::Permissions::from_mode(0o755)));
    copied.step(format_args!("copy {}", from.display()))
}

/// The name by which the loader asks for a library: the shortest link to it in its folder that
/// still has a version.
fn soname(library: &Path) -> String {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let file_name = name(library);
    let Some((stem, version)) = file_name.split_once(".so.") else { return file_name };
    let major = format!("{stem}.so.{}", version.split('.').next().unwrap_or_default());
    if library.with_file_name(&major).exists() { major } else { file_name }
}
