//! Walking and removing folder trees that a session made.
//!
//! Such a tree can have any depth. Nothing here recurses, holds a descriptor for each level, passes
//! a whole path to the kernel or follows a link. `std::fs::remove_dir_all` and `tempfile::TempDir`
//! recurse, so use [`remove`] and [`TempTree`] in their place.

mod cursor;
mod remove;
mod walk;

pub use cursor::{Access, Cursor, path_of};
pub use remove::{TempTree, empty, empty_at, remove, remove_at};
pub use walk::{for_each_name, walk};

#[cfg(test)]
mod tests;
