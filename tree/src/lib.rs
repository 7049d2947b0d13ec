//! Walks and removes the folder trees that a session made. Start with [`Cursor`], on which [`walk`]
//! and [`remove`] are built.
//!
//! Such a tree can have any depth. So nothing here recurses, opens a descriptor for each level,
//! passes a whole path to the kernel or follows a symlink. `std::fs::remove_dir_all` and
//! `tempfile::TempDir` recurse, so use [`remove`] and [`TempTree`] instead.

mod cursor;
mod remove;
mod walk;

pub use cursor::{Access, Cursor, path_of};
pub use remove::{TempTree, empty, empty_at, remove, remove_at};
pub use walk::{for_each_name, walk};

#[cfg(test)]
mod tests;
