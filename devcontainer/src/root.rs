//! Replacing the sandbox's root filesystem, and running a build's commands in it.
//!
//! berth's own program is a mount, so it works whatever is in place. Trees change places by
//! renaming, which is why the build's folder is on the root filesystem too.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_protocol::variables::Variables;
use berth_sandbox::Preparer;
use rustix::process::{Pid, Signal};

use crate::image::Settings;
use crate::users::Account;

const BUILD_DIR: &str = "/.berth-build";

pub(crate) struct Root {
    preparer: Preparer,
    /// The mount points and the build's folder. They stay while all else is replaced.
    kept: Vec<PathBuf>,
    /// What every command gets, beneath the image's variables.
    variables: Variables,
    paths_made: Cell<usize>,
}

impl Root {
    pub(crate) fn open(preparer: Preparer, variables: Variables) -> Result<Self> {
        fs::create_dir(BUILD_DIR)?;
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
        let kept = points.filter(|path| *path != "/").chain([BUILD_DIR]).map(PathBuf::from);
        Ok(Self { preparer, kept: kept.collect(), variables, paths_made: Cell::new(0) })
    }

    /// An unused path in the build's folder.
    pub(crate) fn new_path(&self) -> PathBuf {
        Path::new(BUILD_DIR).join(self.paths_made.replace(self.paths_made.get() + 1).to_string())
    }

    /// Whether the path cannot be moved, because it is or has something that must stay.
    pub(crate) fn is_fixed(&self, path: &Path) -> bool {
        self.kept.iter().any(|kept| kept.starts_with(path))
    }

    /// Removes the environment's image. The overlay cannot rename its folders.
    pub(crate) fn clear(&self) -> Result<()> {
        kill_other_processes();
        self.remove_contents(Path::new("/")).context("cannot clear the sandbox for the build")
    }

    fn remove_contents(&self, dir: &Path) -> Result<()> {
        for path in entries(dir)? {
            if !self.is_fixed(&path) {
                berth_tree::remove(&path)?;
            } else if !self.kept.contains(&path) {
                self.remove_contents(&path)?;
            }
        }
        Ok(())
    }

    /// Moves a tree into the empty root.
    pub(crate) fn put(&self, tree: &Path) -> Result<()> {
        self.move_contents(tree, Path::new("/"), Path::new("/"))?;
        Ok(self.preparer.prepare()?)
    }

    /// Moves the root's files away, and returns their folder.
    pub(crate) fn take(&self) -> Result<PathBuf> {
        self.preparer.unprepare()?;
        let tree = self.new_path();
        self.move_contents(Path::new("/"), &tree, Path::new("/")).map(|()| tree)
    }

    /// `place` is the folder's path when its tree is the root.
    fn move_contents(&self, from: &Path, to: &Path, place: &Path) -> Result<()> {
        fs::create_dir_all(to)?;
        for path in entries(from)? {
            let name = path.file_name().unwrap_or_default();
            let (target, place) = (to.join(name), place.join(name));
            if !self.is_fixed(&place) {
                fs::rename(&path, target)
                    .with_context(|| format!("cannot move {}", place.display()))?;
            } else if !self.kept.contains(&place) && path.symlink_metadata()?.is_dir() {
                self.move_contents(&path, &target, &place)?;
            }
        }
        Ok(())
    }

    /// Runs a command with an image's user, directory and variables. Nothing of it keeps running.
    pub(crate) fn run(&self, argv: &[String], settings: &Settings) -> Result<()> {
        let (program, arguments) = argv.split_first().context("the command is empty")?;
        let account = Account::find(&settings.user)?;
        let directory = Path::new("/").join(&settings.directory);
        fs::create_dir_all(&directory)?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(directory).stdin(Stdio::null()).env_clear();
        command.envs(&self.variables).env("HOME", &account.home).envs(&settings.variables);
        account.ids.apply_to(&mut command);
        let status = command.status().with_context(|| format!("cannot start {program}"))?;
        kill_other_processes();
        ensure!(status.success(), "the command ended with {status}");
        Ok(())
    }

    /// Leaves only the image.
    pub(crate) fn close(self) -> Result<()> {
        Ok(berth_tree::remove(BUILD_DIR)?)
    }
}

fn entries(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

/// This is `kill(-1)`, which spares the caller and the guest. There may be no other process.
fn kill_other_processes() {
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
}
