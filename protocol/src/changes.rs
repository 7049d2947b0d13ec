//! A session's work file by file, for review.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// How far the server may go to bring a session's changes up to date.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    /// Whether a session with no sandbox may get one, if its files have changed since they were
    /// last read. Otherwise the answer is what was read before, and `is_current` is false.
    #[param(required = false)]
    pub wake: bool,
    /// Reads a running sandbox again, even if no event says that its files have changed. It also
    /// repeats an attempt that failed.
    #[param(required = false)]
    pub refresh: bool,
}

/// The same work as a session's diff.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    /// False if the files may have changed since they were read, or were never read.
    #[serde(default)]
    #[schema(required)]
    pub is_current: bool,
    pub files: Vec<ChangedFile>,
    /// One notice for each group of changes that is omitted, with the reason.
    pub left_out: Vec<String>,
}

/// One file that the session added, changed, renamed or deleted.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ChangedFile {
    /// Null for a new file.
    #[schema(required)]
    pub old: Option<FileVersion>,
    /// Null for a deleted file.
    #[schema(required)]
    pub new: Option<FileVersion>,
    pub format: FileFormat,
    /// Whether git's attributes mark it `linguist-generated` or `-diff`.
    pub is_generated: bool,
    pub additions: u32,
    pub deletions: u32,
    /// The hunks of a unified diff. Bytes that are not UTF-8 become U+FFFD.
    pub patch: String,
}

/// A file before or after the session's work.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileVersion {
    /// With several repositories, it starts with `<owner>/<name>/`. A byte that is not UTF-8 is
    /// written as `\xNN`.
    pub path: String,
    /// Git's mode in octal: `100644`, `100755`, `120000` for a link or `160000` for a submodule.
    pub mode: String,
    /// The id of git's blob, or of a submodule's commit.
    pub object: String,
    pub bytes: u64,
    /// 0 unless the file is text and its content changed.
    pub lines: u32,
    /// Whether `/v1/sessions/{id}/changes/{object}` has the content.
    pub has_content: bool,
}

/// Whether a change can be shown line by line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    Text,
    Binary,
    /// It has no `patch`, because it or the whole change is too large. The diff has it.
    TooLarge,
}
