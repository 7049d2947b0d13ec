//! The git filter for tracked files that a script has edited.
//!
//! When git reads a file (clean), the filter removes the script's edits. When git writes it
//! (smudge), the filter puts them back. So `status`, `diff`, `add`, `stash` and `merge` see only
//! what turns changed, and the project keeps working.

mod protocol;

use std::path::Path;

use crate::baseline::Baseline;
use crate::error::Result;
use crate::git::{BlobReader, Git};
use crate::line_merge::{merge, repeats_an_addition};
use crate::path::GitPath;
use crate::state_dir::StateDir;

/// The argument after [`crate::ARGUMENT`] with which git starts the filter.
pub(crate) const ARGUMENT: &str = "filter";

/// The keys and values of the section `filter "berth"`, for a session's git configuration.
pub fn filter_config(program: &[String]) -> [(&'static str, String); 2] {
    let command: String =
        program.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''"))).collect();
    [("process", command + ARGUMENT), ("required", "true".into())]
}

/// Enables the filter for the helper's own commands, even if a turn has changed the git
/// configuration.
pub(crate) fn enable(git: Git, program: &[String]) -> Git {
    filter_config(program)
        .iter()
        .fold(git, |git, (key, value)| git.with_setting(format!("filter.berth.{key}={value}")))
}

/// Reads files as git would write them to the work tree, without this filter.
pub(crate) struct UnfilteredReader {
    git: Git,
    blobs: BlobReader,
}

impl UnfilteredReader {
    pub(crate) fn new(git: &Git) -> Result<Self> {
        let git =
            git.with_setting("filter.berth.process=").with_setting("filter.berth.required=false");
        Ok(Self { blobs: BlobReader::new(&git)?, git })
    }

    /// Reads the blob `object`. `sample` is another version of the file from the work tree, and
    /// shows whether git converts it.
    pub(crate) fn read(
        &mut self,
        path: &GitPath,
        object: &GitPath,
        sample: &[u8],
    ) -> Result<Vec<u8>> {
        let is_converted =
            sample.contains(&b'\r') || memchr::memmem::find(sample, b"$Id").is_some();
        if is_converted || object.0.iter().any(u8::is_ascii_control) {
            self.git
                .command("cat-file --filters")
                .args([path.with_prefix("--path="), object.with_prefix("")])
                .run()
        } else {
            self.blobs.read(&object.0)
        }
    }

    /// git's version of the file: from the index, or from `HEAD` during a conflict.
    pub(crate) fn known(&mut self, path: &GitPath, before: &[u8]) -> Vec<u8> {
        let known = [":0:", "HEAD:"]
            .iter()
            .find_map(|place| self.read(path, &path.with_prefix(place).into(), before).ok());
        known.unwrap_or_else(|| before.into())
    }
}

/// Removes the script's edit from `content`. `known` is git's version of the file. Returns `None`
/// if a turn changed a line that the script wrote and kept some of the script's words, so that the
/// two edits cannot be separated.
pub(crate) fn clean(
    [before, after]: &[Vec<u8>; 2],
    known: &[u8],
    content: &[u8],
) -> Option<Vec<u8>> {
    // If someone has since committed the same edit as the script, it must not be removed.
    let is_committed = known != before && merge(after, known, before).content != known;
    let untouched = is_committed.then(|| merge(before, known, after).content);
    let (with_edit, without) =
        untouched.as_ref().map_or((&after[..], &before[..]), |untouched| (untouched, known));
    if content == with_edit {
        return Some(without.into());
    }
    let merged = merge(with_edit, content, without);
    (merged.conflicting.is_empty() || !repeats_an_addition(&merged.conflicting, known, after))
        .then_some(merged.content)
}

/// Filters every file of one git command.
pub(crate) fn serve() -> Result<()> {
    let git = Git::new(".");
    let state_dir = StateDir(Path::new(&git.command("rev-parse --git-dir").text()?).join("berth"));
    let baseline = Baseline::read(&state_dir)?;
    let mut stored = UnfilteredReader::new(&git)?;
    protocol::serve(|is_clean, path, content| {
        let Some(versions @ [before, after]) = &baseline.versions(&state_dir, path)? else {
            return Ok(content);
        };
        if !is_clean {
            return Ok(merge(before, &content, after).content);
        }
        let known = stored.known(path, before);
        Ok(clean(versions, &known, &content).unwrap_or_else(|| {
            eprintln!(
                "berth: git does not see the changes to {path}, because they are in lines that \
                 setup wrote. To commit the whole file when this turn ends: git config --add \
                 berth.include {path}"
            );
            known
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_lines_never_reach_git_however_many_turns_are_committed() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut file: Vec<_> = (0..random.usize(1..6)).map(|n| format!("line{n}\n")).collect();
            let mut before = file.concat().into_bytes();
            before.truncate(before.len() - usize::from(random.bool()));
            (0..random.usize(1..3))
                .for_each(|n| file.insert(random.usize(..=file.len()), format!("secret{n}\n")));
            let versions = [before.clone(), file.concat().into_bytes()];
            let mut known = before;
            for turn in 0..3 {
                file.insert(random.usize(..=file.len()), format!("turn{turn}\n"));
                let wanted: String =
                    file.iter().filter(|line| !line.starts_with("secret")).cloned().collect();
                // In doubt, the file is held back.
                let Some(cleaned) = clean(&versions, &known, file.concat().as_bytes()) else {
                    break;
                };
                assert_eq!(
                    String::from_utf8_lossy(&cleaned).trim_end(),
                    wanted.trim_end(),
                    "{versions:?} {file:?}"
                );
                assert_eq!(
                    clean(&versions, &cleaned, file.concat().as_bytes()).as_ref(),
                    Some(&cleaned),
                    "{file:?}"
                );
                known = cleaned;
            }
        }
    }
}
