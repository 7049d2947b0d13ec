//! This program with the host's loader and libraries, so that it runs in any image.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub(crate) use berth_protocol::pod::TOOLS_DIR;

use crate::error::{Result, Step};

/// Each file of the host, with its name in [`TOOLS_DIR`].
pub(crate) struct Tools(pub(crate) Vec<(PathBuf, String)>);

impl Tools {
    pub(crate) fn of_this_process() -> Result<Self> {
        let program = std::env::current_exe().step("find berth's program")?;
        let maps = fs::read_to_string("/proc/self/maps").step("list berth's libraries")?;
        let mut libraries: Vec<_> =
            maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
        libraries.retain(|path| *path != program);
        libraries.dedup();
        let libraries = libraries.into_iter().map(|path| (path.to_owned(), load_name(path)));
        Ok(Self([(program, "berth".to_owned())].into_iter().chain(libraries).collect()))
    }

    /// The command that starts berth with this argument, in a sandbox's paths.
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

    /// Copies them, with a script `start` that runs berth with the script's own argument.
    pub(crate) fn copy_to(&self, folder: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(file, name)| copy_program(file, &folder.join(name)))?;
        fs::write(folder.join("start"), format!("exec {}\n", self.argv("\"$1\"").join(" ")))
            .step("write berth's start script")
    }
}

/// The command that starts berth with this argument inside a sandbox.
pub fn own_command(argument: &str) -> Result<Vec<String>> {
    static TOOLS: std::sync::LazyLock<Result<Tools, String>> =
        std::sync::LazyLock::new(|| Tools::of_this_process().map_err(|error| error.to_string()));
    TOOLS.as_ref().map(|tools| tools.argv(argument)).map_err(crate::SandboxError::new)
}

/// A program that was built under a strict umask is closed to the sandbox's users.
pub(crate) fn copy_program(from: &Path, to: &Path) -> Result<()> {
    let copied =
        fs::copy(from, to).and_then(|_| fs::set_permissions(to, fs::Permissions::from_mode(0o755)));
    copied.step(format_args!("copy {}", from.display()))
}

/// The name by which the loader asks for a library: the shortest link to it in its folder that
/// still has a version.
fn load_name(library: &Path) -> String {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let own = name(library);
    let Some((stem, version)) = own.split_once(".so.") else { return own };
    let major = format!("{stem}.so.{}", version.split('.').next().unwrap_or_default());
    if library.with_file_name(&major).exists() { major } else { own }
}
