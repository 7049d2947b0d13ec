//! Describes changes in words: default commit messages and pull request text, and lists for
//! messages. It also finds the repository's pull request template.

use std::fmt::Display;

use crate::error::Result;
use crate::git::{BlobReader, Change};
use crate::path::GitPath;
use crate::repo::Repo;

const MAX_SUBJECT: usize = 72;
const MAX_LISTED: usize = 100;
const MAX_TEMPLATE: usize = 16_000;

/// Joins the first 20 items with commas, and says how many more there are.
pub fn short_list(items: impl IntoIterator<Item = impl Display>) -> String {
    const MAX_SHOWN: usize = 20;
    let mut items = items.into_iter();
    let shown: Vec<_> =
        items.by_ref().take(MAX_SHOWN).map(|item| format!("{:.200}", item.to_string())).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{}, and {more} more", shown.join(", ")),
    }
}

fn verb(change: &Change) -> &'static str {
    match (change.old.exists(), change.new.exists()) {
        (false, _) => "Add",
        (_, false) => "Remove",
        _ => "Update",
    }
}

/// A commit subject, such as `Add notes.txt` or `Update 12 files in src`.
pub(crate) fn subject(changes: &[Change]) -> String {
    let Some(first) = changes.first() else { return "Finish the merge".into() };
    let verb = if changes.iter().all(|change| verb(change) == verb(first)) {
        verb(first)
    } else {
        "Update"
    };
    let listed = |name: &dyn Fn(&GitPath) -> String| {
        let mut names: Vec<_> = changes.iter().take(4).map(|change| name(&change.path)).collect();
        let last = names.pop().unwrap_or_default();
        let text = if names.is_empty() {
            format!("{verb} {last}")
        } else {
            format!("{verb} {} and {last}", names.join(", "))
        };
        (changes.len() <= 3 && text.len() <= MAX_SUBJECT).then_some(text)
    };
    let shared = first
        .path
        .folders()
        .take_while(|folder| changes.iter().all(|change| change.path.is_within(folder)));
    let place =
        shared.filter(|folder| folder.0.len() < 40).last().map(|folder| format!(" in {folder}"));
    let files =
        if changes.len() == 1 { "a file".into() } else { format!("{} files", changes.len()) };
    listed(&|path| path.to_string())
        .or_else(|| listed(&|path| GitPath(path.name().into()).to_string()))
        .unwrap_or_else(|| {
            format!("{verb} {files}{}", place.unwrap_or_default().trim_end_matches('/'))
        })
}

/// A line for each file. `quote` surrounds its name.
pub(crate) fn listing(changes: &[Change], quote: &str) -> String {
    let line = |change: &Change| {
        format!(
            "- {} {quote}{:.200}{quote}\n",
            verb(change),
            change.path.to_string().replace('`', "'")
        )
    };
    let mut lines: String = changes.iter().take(MAX_LISTED).map(line).collect();
    if changes.len() > MAX_LISTED {
        lines += &format!("- and {} more\n", changes.len() - MAX_LISTED);
    }
    lines
}

pub(crate) fn commit_message(changes: &[Change]) -> String {
    let body =
        if changes.len() > 1 { format!("\n{}", listing(changes, "")) } else { String::new() };
    format!("{}\n{body}", subject(changes))
}

/// The title and body of a pull request.
pub(crate) fn pull_request(commits: &[String], changes: &[Change]) -> (String, String) {
    let lines: String =
        commits.iter().take(MAX_LISTED).map(|subject| format!("- {subject:.200}\n")).collect();
    let title = match commits {
        [only] => only.clone(),
        [.., last] if changes.is_empty() => last.clone(),
        _ => subject(changes),
    };
    (title, format!("Commits:\n\n{lines}\nFiles:\n\n{}", listing(changes, "`")))
}

/// Finds the pull request template where a forge looks for it, in any letter case. A folder of
/// templates counts only if it has exactly one, or is GitLab's and has a default.
pub(crate) fn template(repo: &Repo, commit: &str) -> Result<Option<String>> {
    const NAME: &str = "pull_request_template";
    const GITLAB_DEFAULT: &str = ".gitlab/merge_request_templates/default.md";
    let folders = [".forgejo/", ".gitea/", ".github/", "", "docs/"];
    let list = |flags: &str, paths: &[&str]| {
        repo.git.command(flags).arg(commit).arg("--").args(paths).paths()
    };
    let mut paths = list("ls-tree -z --name-only", &[".", "docs/"])?;
    paths.extend(list(
        "ls-tree -z --name-only -r",
        &[".forgejo/", ".gitea/", ".github/", ".gitlab/"],
    )?);
    let find = |folder: &&str| {
        let rest = |path: &GitPath| {
            Some(
                path.to_string()
                    .to_lowercase()
                    .strip_prefix(&format!("{folder}{NAME}"))?
                    .to_owned(),
            )
        };
        let plain =
            paths.iter().find(|path| matches!(rest(path).as_deref(), Some(".md" | ".txt" | "")));
        let several: Vec<_> = paths
            .iter()
            .filter(|path| rest(path).is_some_and(|rest| rest.starts_with('/')))
            .collect();
        plain.or(several.first().copied().filter(|_| several.len() == 1))
    };
    let gitlabs = paths.iter().find(|path| path.to_string().eq_ignore_ascii_case(GITLAB_DEFAULT));
    let Some(path) = gitlabs.or_else(|| folders.iter().find_map(find)) else { return Ok(None) };
    let content = BlobReader::new(&repo.git)?.read(format!("{commit}:{path}"))?;
    let text =
        String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok((!text.contains('\0')).then(|| format!("{text:.MAX_TEMPLATE$}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::Entry;

    #[test]
    fn a_subject_says_what_changed_and_is_never_cut() {
        let subject_of = |files: &[&str]| {
            let entry =
                |exists: bool| Entry { mode: if exists { 0o100644 } else { 0 }, id: String::new() };
            let change = |file: &&str| Change {
                path: GitPath(file[1..].into()),
                old: entry(!file.starts_with('+')),
                new: entry(!file.starts_with('-')),
            };
            subject(&files.iter().map(change).collect::<Vec<_>>())
        };
        let deep = format!(" {}/main.rs", "folder/".repeat(12));
        assert_eq!(subject_of(&["+notes.txt"]), "Add notes.txt");
        assert_eq!(subject_of(&["-a", "-b", "-c"]), "Remove a, b and c");
        assert_eq!(
            subject_of(&["+src/a", " src/b", " src/c", " src/d/e"]),
            "Update 4 files in src"
        );
        assert_eq!(subject_of(&[&deep]), "Update main.rs");
    }
}
