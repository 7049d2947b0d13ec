//! A checkout's files, as the detector sees them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

/// Globs for every file that the detector reads, or that changes what a package manager installs.
/// Each counts in a repository's root, and up to two folders below it.
pub const DECIDING_FILES: &str = "\
    .tool-versions mise.toml .mise.toml .config/mise.toml .nvmrc .*-version .sdkmanrc \
    Dockerfile *compose*.y*ml \
    package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml \
    yarn.lock bun.lock bun.lockb .npmrc .yarnrc.yml bunfig.toml patches/*.patch \
    pyproject.toml setup.py setup.cfg tox.ini uv.lock poetry.lock Pipfile Pipfile.lock \
    runtime.txt *requirements*.txt requirements/*.txt \
    Cargo.toml Cargo.lock rust-toolchain rust-toolchain.toml go.mod go.sum go.work \
    pom.xml *.gradle *.gradle.kts gradle/*.toml gradle/wrapper/*.properties \
    Gemfile Gemfile.lock *.gemspec";

/// Only the start of a larger file is read. Such a file is a lockfile, whose start has its format.
const MAX_FILE_BYTES: u64 = 4 << 20;

type Reader = Box<dyn Fn(&str) -> io::Result<Vec<u8>>>;

/// The files of one checkout.
pub struct Files {
    paths: BTreeSet<String>,
    read: Reader,
    is_executable: Box<dyn Fn(&str) -> bool>,
    /// How a script reaches the checkout. Empty for the one that it starts in.
    location: String,
    warnings: RefCell<Vec<String>>,
}

impl Files {
    /// The files in the work tree `root` that git does not ignore.
    pub fn of_checkout(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        let mut git = Command::new("git");
        git.args(["-c", "core.fsmonitor=false"]).args(list).current_dir(&root).stdin(Stdio::null());
        let output = git.output()?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
        }
        let paths = output.stdout.split(|byte| *byte == 0).flat_map(str::from_utf8);
        let folder = root.clone();
        Ok(Self {
            is_executable: Box::new(move |path| is_executable(&folder.join(path))),
            ..Self::new(paths, Box::new(move |path| read_inside(&root, path)))
        })
    }

    pub(crate) fn new<'a>(paths: impl Iterator<Item = &'a str>, read: Reader) -> Self {
        let paths = paths.filter(|path| !path.is_empty() && !path.contains(char::is_control));
        Self {
            paths: paths.map(str::to_owned).collect(),
            read,
            is_executable: Box::new(|_| true),
            location: String::new(),
            warnings: RefCell::default(),
        }
    }

    /// For a checkout that scripts do not start in.
    pub(crate) fn located_at(self, location: String) -> Self {
        Self { location, ..self }
    }

    pub(crate) fn root(&self) -> Folder<'_> {
        Folder { files: self, path: "" }
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }
}

fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o100 != 0)
}

/// A link may lead to a device, a pipe or someone's private file.
fn read_inside(root: &Path, path: &str) -> io::Result<Vec<u8>> {
    let path = root.join(path).canonicalize()?;
    if !path.starts_with(root) || !path.is_file() {
        return Err(io::Error::other("it is not a file inside the checkout"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn join(folder: &str, name: &str) -> String {
    let slash = if folder.is_empty() || name.is_empty() { "" } else { "/" };
    format!("{folder}{slash}{name}")
}

/// One folder of a checkout. Names are relative to it.
#[derive(Clone, Copy)]
pub(crate) struct Folder<'a> {
    files: &'a Files,
    /// Empty for the root.
    pub(crate) path: &'a str,
}

impl<'a> Folder<'a> {
    /// `path` starts in the root.
    pub(crate) fn at(self, path: &'a str) -> Self {
        Self { path, ..self }
    }

    /// This folder, and then each one above it.
    pub(crate) fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |folder| {
            let parent = folder.path.rsplit_once('/').map_or("", |(parent, _)| parent);
            (!folder.path.is_empty()).then(|| folder.at(parent))
        })
    }

    /// The path by which a script reaches this folder. Empty for the one that it starts in.
    pub(crate) fn location(self) -> String {
        join(&self.files.location, self.path)
    }

    pub(crate) fn path_of(self, name: &str) -> String {
        join(self.path, name)
    }

    pub(crate) fn has(self, name: &str) -> bool {
        self.files.paths.contains(&self.path_of(name))
    }

    pub(crate) fn has_folder(self, name: &str) -> bool {
        self.starting_with(format!("{}/", self.path_of(name))).next().is_some()
    }

    /// The first of these names that is a file here.
    pub(crate) fn first_of<'n>(self, names: &[&'n str]) -> Option<&'n str> {
        names.iter().copied().find(|name| self.has(name))
    }

    /// The names of all files in this folder and below it.
    pub(crate) fn names(self) -> impl Iterator<Item = &'a str> {
        let start = if self.path.is_empty() { String::new() } else { format!("{}/", self.path) };
        self.starting_with(start)
    }

    fn starting_with(self, start: String) -> impl Iterator<Item = &'a str> {
        let paths = self.files.paths.range(start.clone()..);
        paths.map_while(move |path| path.strip_prefix(&start))
    }

    /// A command that runs this shell script, which a commit from Windows may have left without its
    /// mode.
    pub(crate) fn script_command(self, name: &str) -> String {
        let shell = if (self.files.is_executable)(&self.path_of(name)) { "" } else { "bash " };
        format!("{shell}./{name}")
    }

    /// The file's text with plain line ends, or `None` if it is missing.
    pub(crate) fn text(self, name: &str) -> Option<String> {
        match self.has(name).then(|| (self.files.read)(&self.path_of(name)))? {
            // A byte-order mark chooses the encoding: PowerShell's `>` writes UTF-16.
            Ok(bytes) => {
                Some(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => self.unreadable(name, &error.to_string()),
        }
    }

    pub(crate) fn mentions(self, name: &str, word: &str) -> bool {
        self.text(name).is_some_and(|text| text.to_lowercase().contains(word))
    }

    pub(crate) fn json(self, name: &str) -> Option<Value> {
        let parsed = serde_json::from_str(&self.text(name)?);
        parsed.map_or_else(|error| self.unreadable(name, &error.to_string()), Some)
    }

    pub(crate) fn toml(self, name: &str) -> Option<Value> {
        let text = self.text(name)?;
        let describe = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            self.unreadable(name, &format!("{} at line {line}", error.message()))
        };
        toml::from_str(&text).map_or_else(describe, Some)
    }

    pub(crate) fn yaml(self, name: &str) -> Option<Value> {
        match serde_saphyr::from_str(&self.text(name)?) {
            Ok(value) => Some(value),
            Err(error) => self.unreadable(name, &error.without_snippet().to_string()),
        }
    }

    fn unreadable<T>(self, name: &str, cause: &str) -> Option<T> {
        self.warn(name, &format!("cannot be read, so it is ignored: {cause}"));
        None
    }

    /// `message` follows the file's path.
    pub(crate) fn warn(self, name: &str, message: &str) {
        let warning = format!("{} {message:.300}", join(&self.location(), name));
        let warning = warning.trim_start().replace(char::is_control, " ");
        let mut warnings = self.files.warnings.borrow_mut();
        if warnings.len() < 20 && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}

/// The strings in a list, or a string by itself.
pub(crate) fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
}

/// The keys of an object.
pub(crate) fn keys(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str))
}
