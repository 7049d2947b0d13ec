//! Exports the diff file by file, with each file's old and new content.
//!
//! The export is the contents one after another, then an [`Index`] as JSON, and then the JSON's
//! length as eight big-endian bytes. So the server can read one file without reading the rest.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::error::Result;
use crate::export::{Compared, compare, for_each_repo};
use crate::git::{BlobReader, Change, Entry, Git};
use crate::hunks::{self, Hunks};
use crate::path::GitPath;
use crate::repo::Repo;
use crate::request::{Report, Request};

const MAX_FILES: usize = 20_000;
/// A larger file has neither hunks nor content.
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TOTAL_PATCH_BYTES: usize = 16 << 20;
const MAX_TOTAL_CONTENT_BYTES: u64 = 32 << 20;

/// git calls a file binary if it has a NUL byte this early.
const SNIFFED_BYTES: usize = 8000;

/// Its fields, except for `contents`, are those of the API's `Changes`.
#[derive(Default, Serialize)]
struct Index {
    /// Where each object's content starts and ends.
    contents: BTreeMap<String, [u64; 2]>,
    files: Vec<File>,
    left_out: Vec<String>,
}

#[derive(Serialize)]
struct File {
    old: Option<Version>,
    new: Option<Version>,
    format: Format,
    is_generated: bool,
    additions: u32,
    deletions: u32,
    patch: String,
}

#[derive(Serialize)]
struct Version {
    path: String,
    mode: String,
    object: String,
    bytes: u64,
    lines: u32,
    has_content: bool,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Text,
    Binary,
    TooLarge,
}

struct Writer<W> {
    out: W,
    index: Index,
    content_bytes: u64,
    patch_bytes: usize,
    omitted_files: usize,
}

/// Prints the export of the work in all checkouts.
pub(crate) fn print(request: &Request) -> Result<()> {
    let notices = RefCell::new(Vec::new());
    let report = |report: Report| {
        if let Report::Notice(text) = report {
            notices.borrow_mut().push(text);
        }
    };
    let mut writer = Writer {
        out: BufWriter::new(io::stdout()),
        index: Index::default(),
        content_bytes: 0,
        patch_bytes: 0,
        omitted_files: 0,
    };
    for_each_repo(request, &report, |repo| writer.add_repo(repo))?;
    let Writer { mut out, mut index, omitted_files, .. } = writer;
    index.left_out = notices.take();
    if omitted_files > 0 {
        index.left_out.push(format!(
            "Not listed, because more than {MAX_FILES} files changed: {omitted_files} files. The \
             patch has them"
        ));
    }
    let json = serde_json::to_vec(&index)?;
    out.write_all(&json)?;
    out.write_all(&(json.len() as u64).to_be_bytes())?;
    Ok(out.flush()?)
}

impl<W: Write> Writer<W> {
    fn add_repo(&mut self, repo: &Repo) -> Result<()> {
        let Compared { trees: [old, new], large } = compare(repo)?;
        let mut changes = repo.git.changes_with_renames(&old, &new)?;
        changes.extend(large.into_iter().map(|(change, _)| (change.path.clone(), change)));
        let room = MAX_FILES - self.index.files.len();
        self.omitted_files += changes.len().saturating_sub(room);
        changes.truncate(room);
        let generated = generated_paths(&repo.git, changes.iter().map(|(_, change)| &change.path))?;
        let sizes = repo.git.sizes(changes.iter().map(|(_, change)| change))?;
        let mut changes: Vec<_> = changes.into_iter().zip(sizes).collect();
        // So that only the largest files go without, if the limits are reached.
        changes.sort_by_key(|(_, [old, new])| old + new);
        let mut blobs = BlobReader::new(&repo.git)?;
        let first = self.index.files.len();
        for ((old_path, change), sizes) in changes {
            let version = |path: &GitPath, entry: &Entry, bytes| {
                entry.exists().then(|| Version {
                    path: format!("{}{}", repo.prefix, readable(path)),
                    mode: format!("{:o}", entry.mode),
                    object: entry.id.clone(),
                    bytes,
                    lines: 0,
                    has_content: false,
                })
            };
            let mut file = File {
                old: version(&old_path, &change.old, sizes[0]),
                new: version(&change.path, &change.new, sizes[1]),
                format: Format::Text,
                is_generated: generated.contains(&change.path),
                additions: 0,
                deletions: 0,
                patch: String::new(),
            };
            // The diff shows nothing of a file whose name or mode alone changed.
            if change.old.id != change.new.id {
                if sizes.iter().any(|bytes| *bytes > MAX_FILE_BYTES) {
                    file.format = Format::TooLarge;
                } else {
                    self.add_contents(&mut file, &change, &mut blobs)?;
                }
            }
            self.index.files.push(file);
        }
        self.index.files[first..].sort_by_cached_key(|file| {
            file.new.as_ref().or(file.old.as_ref()).map(|version| version.path.clone())
        });
        Ok(())
    }

    fn add_contents(
        &mut self,
        file: &mut File,
        change: &Change,
        blobs: &mut BlobReader,
    ) -> Result<()> {
        let mut read = |entry: &Entry| match entry {
            _ if !entry.exists() => Ok(Vec::new()),
            _ if entry.is_submodule() => Ok(format!("Subproject commit {}\n", entry.id).into()),
            _ => blobs.read(&entry.id),
        };
        let (old, new): (Vec<u8>, Vec<u8>) = (read(&change.old)?, read(&change.new)?);
        let is_binary = |content: &[u8]| content.iter().take(SNIFFED_BYTES).any(|byte| *byte == 0);
        if is_binary(&old) || is_binary(&new) {
            file.format = Format::Binary;
        } else {
            let Hunks { text, additions, deletions } = hunks::between(&old, &new);
            (file.additions, file.deletions) = (additions, deletions);
            if self.patch_bytes + text.len() > MAX_TOTAL_PATCH_BYTES {
                file.format = Format::TooLarge;
            } else {
                self.patch_bytes += text.len();
                file.patch = text;
            }
        }
        let sides = [(&mut file.new, &change.new, new), (&mut file.old, &change.old, old)];
        for (version, entry, content) in sides {
            if let Some(version) = version.as_mut().filter(|_| !entry.is_submodule()) {
                if file.format != Format::Binary {
                    version.lines = content.split_inclusive(|byte| *byte == b'\n').count() as u32;
                }
                version.has_content = self.store(&entry.id, &content)?;
            }
        }
        Ok(())
    }

    /// Returns whether the export has the content.
    fn store(&mut self, object: &str, content: &[u8]) -> Result<bool> {
        let end = self.content_bytes + content.len() as u64;
        if !self.index.contents.contains_key(object) {
            if end > MAX_TOTAL_CONTENT_BYTES {
                return Ok(false);
            }
            self.out.write_all(content)?;
            self.index.contents.insert(object.into(), [self.content_bytes, end]);
            self.content_bytes = end;
        }
        Ok(true)
    }
}

/// Those of `paths` that git's attributes say nobody should read line by line.
fn generated_paths<'a>(
    git: &Git,
    paths: impl IntoIterator<Item = &'a GitPath>,
) -> Result<BTreeSet<GitPath>> {
    let command = git.command("check-attr -z --stdin linguist-generated diff");
    let listing = command.input(GitPath::join(paths)).run()?;
    let fields: Vec<_> = listing.split(|byte| *byte == 0).collect();
    let marked = fields.chunks_exact(3).filter(|fields| {
        matches!(
            (fields[1], fields[2]),
            (b"linguist-generated", b"set" | b"true") | (b"diff", b"unset")
        )
    });
    Ok(marked.map(|fields| GitPath(fields[0].into())).collect())
}

/// Two names that are not UTF-8 stay different.
fn readable(path: &GitPath) -> String {
    let piece =
        |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    path.0.utf8_chunks().map(piece).collect()
}
