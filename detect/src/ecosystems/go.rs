//! Go's modules.

use crate::files::Folder;
use crate::pins;
use crate::projects::Project;
use crate::toolchain::{Tool, Toolchains, Wanted};
use crate::version::{Range, Version};

pub(super) fn read(folder: Folder, toolchains: &mut Toolchains) -> Option<Project> {
    let file = folder.first_of(&["go.work", "go.mod"])?;
    let text = folder.text(file)?;
    let directive = |pattern: &regex_lite::Regex| Version::parse(&pattern.captures(&text)?[1]);
    let pinned = directive(regex!(r"(?m)^\s*toolchain\s+go(\S+)")).map(Wanted::Release);
    // The `go` line is a minimum. A very old one is seldom still true of the code or its dependencies.
    let least = directive(regex!(r"(?m)^\s*go\s+(\S+)")).map(|least| match least.numbers() {
        [1, 0..=17, ..] => Wanted::Within(Range::at_least(least)),
        _ => Wanted::Release(least.cut(2)),
    });
    let wanted = pins::toolchain(folder, Tool::Go).or(pinned).or(least).unwrap_or_else(Wanted::any);
    let toolchain = toolchains.choose(Tool::Go, &wanted);
    let is_workspace = file == "go.work";
    let check = match is_workspace {
        true => "go list -f '{{.Dir}}/...' -m | xargs go test",
        false => "go test ./...",
    };
    let mut project =
        Project::new(folder, "Go modules", toolchain, &["go.work", "go.mod", "go.sum"]);
    if is_workspace {
        project.key_files.push(folder.path_of("*/go.mod"));
    }
    let install = Vec::from_iter((!folder.has_folder("vendor")).then(|| "go mod download".into()));
    Some(Project { install, check: Some(check.into()), is_workspace, ..project })
}
