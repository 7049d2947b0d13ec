//! The git filter for tracked files that a script has edited.
//!
//! On its way into git, a file loses the script's edits, and on its way out it gets them back. So `status`, `diff`,
//! `add`, `stash` and `merge` all see only what turns changed, and the project keeps working.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::path::Path;

use crate::baseline::Baseline;
use crate::error::Result;
use crate::git::Git;
use crate::line_merge::{merge, repeats_an_addition};
use crate::path::GitPath;
use crate::repo::Notes;

pub(crate) enum Direction {
    Clean,
    Smudge,
}

/// The keys and values of the section `filter "berth"`, for a session's git configuration.
pub fn filter_config(program: &[String]) -> [(&'static str, String); 3] {
    let command: String = program.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''"))).collect();
    let command = command.replace('%', "%%");
    [("clean", format!("{command}clean %f")), ("smudge", format!("{command}smudge %f")), ("required", "true".into())]
}

/// The helper's own commands have the filter whatever has become of that configuration.
pub(crate) fn enable(git: Git, program: &[String]) -> Git {
    filter_config(program).iter().fold(git, |git, (key, value)| git.with_setting(format!("filter.berth.{key}={value}")))
}

/// A blob as git would write it to `path`, without this filter.
pub(crate) fn checked_out(git: &Git, path: &GitPath, blob: impl AsRef<OsStr>) -> Result<Vec<u8>> {
    let plain = git.with_setting("filter.berth.smudge=").with_setting("filter.berth.required=false");
    plain.call("cat-file --filters").arg(path.after("--path=")).arg(blob).run()
}

/// The file with only the turns' changes. An error is the version that git has: a turn changed a line that a script
/// wrote, and kept some of the script's words, so the two cannot be told apart.
pub(crate) fn clean(git: &Git, path: &GitPath, versions: &[Vec<u8>; 2], content: &[u8]) -> Result<Vec<u8>, Vec<u8>> {
    let [before, after] = versions;
    let known = [":0:", "HEAD:"].iter().find_map(|source| checked_out(git, path, path.after(source)).ok());
    let known = known.unwrap_or_else(|| before.clone());
    // Commits may since have changed the file, or made the script's edit too.
    let untouched = merge(before, &known, after).content;
    let merged = merge(&untouched, content, &known);
    if repeats_an_addition(&merged.contested, &known, &untouched) { Err(known) } else { Ok(merged.content) }
}

pub(crate) fn serve(direction: Direction, path: GitPath) -> Result<()> {
    let (git, mut content) = (Git::new("."), Vec::new());
    std::io::stdin().read_to_end(&mut content)?;
    let notes = Notes(Path::new(&git.call("rev-parse --git-dir").text()?).join("berth"));
    let result = match (Baseline::read(&notes)?.versions(&notes, &path)?, direction) {
        (None, _) => content,
        (Some([before, after]), Direction::Smudge) => merge(&before, &content, &after).content,
        (Some(versions), Direction::Clean) => clean(&git, &path, &versions, &content).unwrap_or_else(|known| {
            eprintln!(
                "berth: git does not see the changes to {path}, because they are in lines that setup wrote. To commit \
                 the whole file when this turn ends: git config --add berth.include {path}"
            );
            known
        }),
    };
    Ok(std::io::stdout().write_all(&result)?)
}
