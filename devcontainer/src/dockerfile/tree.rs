//! A tree that a build copies from: its context, an image or an earlier stage.

use std::path::{Path, PathBuf};

use anyhow::Result;
use glob::{MatchOptions, Pattern};

use crate::files;

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// The rules of a `.dockerignore`. Each has whether it is an exception.
#[derive(Clone, Default)]
pub(super) struct Ignored(Vec<(Pattern, bool)>);

impl Ignored {
    pub(super) fn new<'a>(lines: impl Iterator<Item = &'a str>) -> Self {
        let rule = |line: &str| {
            let text = relative(line.trim_start_matches('!').trim());
            let text = text.to_string_lossy().replace("[^", "[!");
            // Docker allows `**` within a name, as in `**.log`.
            let within_name = || Pattern::new(&text.replace("**", "**/*"));
            let pattern = Pattern::new(&text).or_else(|_| within_name()).ok()?;
            Some((pattern, line.starts_with('!')))
        };
        let lines = lines.map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        Self(lines.filter_map(rule).collect())
    }

    /// The last rule that matches the path, or a folder above it, decides.
    pub(super) fn has(&self, path: &Path) -> bool {
        let matches = |pattern: &Pattern| {
            let mut paths = path.ancestors().filter(|it| !it.as_os_str().is_empty());
            paths.any(|it| pattern.matches_path_with(it, OPTIONS))
        };
        self.0.iter().rev().find(|rule| matches(&rule.0)).is_some_and(|rule| !rule.1)
    }
}

/// Paths are relative to `root`.
#[derive(Clone)]
pub(crate) struct Tree {
    pub(crate) root: PathBuf,
    ignored: Ignored,
}

/// A source's path, which starts at its tree's root even if it is absolute.
pub(super) fn relative(path: &str) -> PathBuf {
    files::normalize(Path::new(path.trim_start_matches('/')))
}

pub(super) fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

impl Tree {
    pub(crate) fn whole(root: PathBuf) -> Self {
        Self { root, ignored: Ignored::default() }
    }

    pub(super) fn with_ignored(root: PathBuf, rules: &str) -> Self {
        Self { root, ignored: Ignored::new(rules.lines()) }
    }

    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        files::resolve(&self.root, path)
    }

    /// The paths that a path or a glob names, and that are not ignored.
    pub(crate) fn select(&self, pattern: &Path) -> Result<Vec<PathBuf>> {
        let plain: PathBuf = pattern.iter().take_while(|name| !is_glob(Path::new(name))).collect();
        let mut found = vec![plain.clone()];
        if plain != pattern {
            let base = self.root.join(self.resolve(&plain)?);
            let escaped = Pattern::escape(&base.to_string_lossy());
            let glob = Path::new(&escaped).join(pattern.strip_prefix(&plain)?);
            let matches = glob::glob_with(&glob.to_string_lossy(), OPTIONS)?.flatten();
            found =
                matches.filter_map(|it| Some(plain.join(it.strip_prefix(&base).ok()?))).collect();
            // Only the real entries count, and `.*` also matches `.` and `..`.
            found.retain(|path| path.file_name().is_some() && *path != plain);
        }
        let mut selected = Vec::new();
        for path in found {
            let real = self.resolve(&path)?;
            let is_ignored = self.ignored.has(&path) || self.ignored.has(&real);
            if self.root.join(&real).exists() && (!is_ignored || !self.contents(&real)?.is_empty())
            {
                selected.push(path);
            }
        }
        Ok(selected)
    }

    /// What is below a resolved path and not ignored, relative to that path.
    pub(crate) fn contents(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        if !self.root.join(dir).is_dir() {
            return Ok(Vec::new());
        }
        let has_exceptions = self.ignored.0.iter().any(|rule| rule.1);
        let is_kept = |path: &Path| !self.ignored.has(&dir.join(path));
        let mut paths = files::walk(&self.root.join(dir), |path| has_exceptions || is_kept(path))?;
        paths.retain(|path| is_kept(path));
        Ok(paths)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn ignored_files_are_neither_selected_nor_listed() {
        let root = tempfile::tempdir().unwrap();
        for file in ["a.txt", "b.log", ".env", "deps/x", "deps/keep", "src/c.log", "src/d.txt"] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let tree = Tree::with_ignored(root.path().into(), "# x\n/deps/\n!deps/keep\n**/*.log\n");
        let names = |paths: Vec<PathBuf>| format!("{paths:?}").replace('"', "");
        let select = |pattern: &str| names(tree.select(&relative(pattern)).unwrap());
        let all = names(tree.contents(Path::new("")).unwrap());
        assert_eq!(all, "[.env, a.txt, deps/keep, src, src/d.txt]");
        assert_eq!(select("./*.*"), "[.env, a.txt]");
        assert_eq!(select(".*"), "[.env]");
        assert_eq!(select("/src/?.*"), "[src/d.txt]");
        assert_eq!(
            ["deps", "deps/x", "../a.txt", "no"].map(select),
            ["[deps]", "[]", "[a.txt]", "[]"]
        );
    }
}
