//! How each ecosystem's projects are installed and tested.
//!
//! To add one, write a function that recognises its folders, and list it in [`ECOSYSTEMS`]. Each
//! file that it reads must be in `DECIDING_FILES`.

mod go;
mod java;
mod node;
mod python;
mod ruby;
mod rust;

use crate::files::Folder;
use crate::projects::Project;
use crate::toolchain::{Tool, Toolchains};

/// Returns `None` if the folder is not a project of its kind.
type Reader = fn(Folder, &mut Toolchains) -> Option<Project>;

/// Toolchains go before those whose packages may be built with them.
pub(crate) const ECOSYSTEMS: [(Tool, Reader); 6] = [
    (Tool::Rust, rust::read),
    (Tool::Go, go::read),
    (Tool::Node, node::read),
    (Tool::Python, python::read),
    (Tool::Ruby, ruby::read),
    (Tool::Java, java::read),
];
