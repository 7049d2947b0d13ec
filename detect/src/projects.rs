//! Finding the folders of a checkout that are projects.

use std::collections::BTreeSet;

use crate::ecosystems::ECOSYSTEMS;
use crate::files::{Files, Folder};
use crate::pins;
use crate::script::Step;
use crate::toolchain::{Tool, Toolchain, Toolchains, Wanted};

/// The most projects that are set up in one checkout. A workspace counts as one.
const MAX_PROJECTS: usize = 50;

/// Folders whose manifests are not needed to work on a repository.
const SKIPPED: &str = "android bench benches benchmark benchmarks demo demos deps doc docs \
    documentation e2e example examples external fixture fixtures fuzz ios node_modules playground \
    requirements sample samples spec template templates test testdata tests third-party \
    third_party vendor website";

/// Folders that are a part of the product, even below another project of their kind.
const PARTS: &str = "api app backend client frontend server ui web";

/// A folder that one package manager sets up.
pub(crate) struct Project {
    /// As a script reaches it. Empty for the folder that scripts start in.
    pub(crate) location: String,
    /// Empty for a toolchain that is pinned, with nothing to install.
    pub(crate) manager: &'static str,
    pub(crate) toolchain: Toolchain,
    /// The commands that install the package manager. They run in any folder.
    pub(crate) tools: Vec<Step>,
    pub(crate) install: Vec<String>,
    /// What may still install most of it, if the last command of `install` fails.
    pub(crate) rescue: Option<String>,
    pub(crate) check: Option<String>,
    pub(crate) key_files: Vec<String>,
    /// Whether it also sets up the projects of its kind below it.
    pub(crate) is_workspace: bool,
    pub(crate) uses_testcontainers: bool,
}

impl Project {
    /// `key_files` are in `folder`, and need not exist.
    pub(crate) fn new(
        folder: Folder,
        manager: &'static str,
        toolchain: Toolchain,
        key_files: &[&str],
    ) -> Self {
        let present = || key_files.iter().filter(|name| folder.has(name));
        Self {
            location: folder.location(),
            manager,
            toolchain,
            tools: Vec::new(),
            install: Vec::new(),
            rescue: None,
            check: None,
            key_files: present().map(|name| folder.path_of(name)).collect(),
            is_workspace: false,
            uses_testcontainers: present().any(|name| folder.mentions(name, "testcontainers")),
        }
    }

    pub(crate) fn describe(&self) -> String {
        let Self { manager, location, toolchain: Toolchain { title, .. }, .. } = self;
        match (*manager, location.as_str()) {
            ("", _) => title.clone(),
            (_, "") => format!("{manager}, with {title}"),
            _ => format!("{manager} in {location}, with {title}"),
        }
    }
}

/// Returns the root's projects first.
pub(crate) fn find(files: &Files, toolchains: &mut Toolchains) -> Vec<Project> {
    let root = files.root();
    let mut found: Vec<(&str, Project)> = Vec::new();
    'folders: for path in folders(root) {
        for (tool, read) in ECOSYSTEMS {
            let is_covered = found.iter().any(|(above, project)| {
                project.toolchain.tool == tool && covers(project, above, path)
            });
            if is_covered {
                continue;
            }
            let Some(project) = read(root.at(path), toolchains) else { continue };
            if found.len() == MAX_PROJECTS {
                let limit = format!("berth sets up only {MAX_PROJECTS} in a repository.");
                root.warn(path, &format!("and any later projects are left out: {limit}"));
                break 'folders;
            }
            found.push((path, project));
        }
    }
    let mut projects: Vec<_> = found.into_iter().map(|(_, project)| project).collect();
    for tool in Tool::ALL {
        if !projects.iter().any(|project| project.toolchain.tool == tool)
            && let Some(wanted) = pins::toolchain(root, tool).filter(|it| *it != Wanted::any())
        {
            projects.push(Project::new(root, "", toolchains.choose(tool, &wanted), &[]));
        }
    }
    pins::warn_of_others(root);
    projects
}

/// Whether the folder `path` needs no setup of its own, given a project in the folder `above`.
///
/// A project with tests is taken to be the product, and manifests below it to be its accessories.
fn covers(project: &Project, above: &str, path: &str) -> bool {
    let rest = path.strip_prefix(above).and_then(|rest| rest.strip_prefix('/'));
    let Some(rest) = rest.or(above.is_empty().then_some(path)) else { return false };
    project.is_workspace || (project.check.is_some() && !PARTS.split(' ').any(|part| part == rest))
}

/// The root, its folders, and then theirs.
fn folders<'a>(root: Folder<'a>) -> impl Iterator<Item = &'a str> {
    let is_wanted = |name: &str| {
        !name.starts_with(['.', '_'])
            && !SKIPPED.split(' ').any(|skipped| skipped.eq_ignore_ascii_case(name))
    };
    let parents: BTreeSet<_> = root
        .names()
        .filter_map(|name| Some(name.rsplit_once('/')?.0))
        .map(|path| (path.matches('/').count(), path))
        .filter(|(slashes, _)| *slashes < 2)
        .collect();
    let paths = parents.into_iter().map(|(_, path)| path);
    [""].into_iter().chain(paths.filter(move |path| path.split('/').all(is_wanted)))
}
