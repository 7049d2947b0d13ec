//! Cargo.

use crate::files::Folder;
use crate::pins;
use crate::projects::Project;
use crate::toolchain::{Tool, Toolchains, Wanted};
use crate::version::{Range, Version};

pub(super) fn read(folder: Folder, toolchains: &mut Toolchains) -> Option<Project> {
    let manifest = folder.toml("Cargo.toml")?;
    let setting = |name: &str| {
        manifest["package"][name].as_str().or(manifest["workspace"]["package"][name].as_str())
    };
    let has_new_lockfile = folder.mentions("Cargo.lock", "\nversion = 4\n");
    let least = [
        setting("rust-version").and_then(Version::parse),
        (setting("edition") == Some("2024")).then(|| Version::new(&[1, 85])),
        has_new_lockfile.then(|| Version::new(&[1, 78])),
    ];
    let range = least.into_iter().max().flatten().map_or_else(Range::any, Range::at_least);
    let wanted = pins::toolchain(folder, Tool::Rust).unwrap_or(Wanted::Within(range));
    let toolchain = toolchains.choose(Tool::Rust, &wanted);
    let key_file = folder.first_of(&["Cargo.lock", "Cargo.toml"])?;
    let workspace = &manifest["workspace"];
    // Without the flag, a workspace that is also a package tests only that package.
    let needs_flag = manifest["package"].is_object()
        && workspace["members"].is_array()
        && workspace["default-members"].is_null();
    Some(Project {
        install: vec!["cargo fetch".into()],
        check: Some(format!("cargo test{}", if needs_flag { " --workspace" } else { "" })),
        is_workspace: workspace.is_object(),
        ..Project::new(folder, "Cargo", toolchain, &[key_file])
    })
}
