//! `RUN`. A mount is imitated: its target is moved aside while the command runs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::stage::{State, Tools};
use super::syntax::{Instruction, Mount};
use super::tree::relative;
use super::words::{self, Expander};
use crate::files::{self, Attributes};
use crate::image::Settings;

struct Mounted {
    target: PathBuf,
    /// Where the mounted files are, before and after the command.
    content: PathBuf,
    /// Where the target's own files are meanwhile.
    aside: PathBuf,
}

pub(super) fn run(
    instruction: &Instruction,
    state: &State,
    expander: Expander,
    tools: &mut Tools,
) -> Result<()> {
    let mut mounted = Vec::new();
    for flag in instruction.flags("mount") {
        let from = Mount(flag).get(&["from"]);
        let expanded = expander.word(flag)?;
        let mount = mount(Mount(&expanded), from, state, tools);
        mounted.extend(mount.with_context(|| format!("--mount={flag}"))?);
    }
    let argv = command(instruction, state, tools)?;
    tools.root.run(&argv, &Settings { variables: state.variables(), ..state.image.clone() })?;
    for Mounted { target, content, aside } in mounted.into_iter().rev() {
        for (from, to) in [(&target, &content), (&aside, &target)] {
            if from.symlink_metadata().is_ok() {
                fs::rename(from, to)?;
            }
        }
    }
    Ok(())
}

fn command(instruction: &Instruction, state: &State, tools: &Tools) -> Result<Vec<String>> {
    let words = words::split(&instruction.rest, tools.file.escape);
    let is_alone = instruction.rest.starts_with("<<")
        && words.len() <= if matches!(words[0], "<<" | "<<-") { 2 } else { 1 };
    Ok(match &instruction.heredocs[..] {
        [] => instruction.json().unwrap_or_else(|| state.in_shell(&instruction.rest)),
        [script] if is_alone && script.body.starts_with("#!") => {
            let file = tools.root.new_path();
            fs::write(&file, &script.body)?;
            fs::set_permissions(&file, Permissions::from_mode(0o755))?;
            vec![file.display().to_string()]
        }
        [script] if is_alone => state.in_shell(&script.body),
        all => {
            let parts: Vec<_> = all.iter().map(|it| format!("{}{}", it.body, it.name)).collect();
            state.in_shell(&format!("{}\n{}\n", instruction.rest, parts.join("\n")))
        }
    })
}

fn mount(
    mount: Mount,
    from: Option<&str>,
    state: &State,
    tools: &mut Tools,
) -> Result<Option<Mounted>> {
    if matches!(mount.kind(), "secret" | "ssh") {
        ensure!(
            mount.get(&["required"]) != Some("true"),
            "a build gets nothing from the host. Use a credential for setup: berth credential add"
        );
        return Ok(None);
    }
    let given = mount.get(&["target", "dst", "destination"]).context("it has no target")?;
    let target = Path::new("/").join(files::resolve(Path::new("/"), &state.path(given))?);
    ensure!(!tools.root.is_fixed(&target), "berth cannot mount on {}", target.display());
    let mut content = tools.root.new_path();
    match mount.kind() {
        "bind" => {
            let tree = (tools.source)(from)?;
            let source = tree.select(&relative(mount.source()))?.pop();
            let source = tree.resolve(&source.context("its source does not exist")?)?;
            let (top, same) = (files::normalize(&tree.root.join(&source)), Attributes::default());
            files::copy_entry(&top, &content, same)?;
            for path in tree.contents(&source)? {
                files::copy_entry(&top.join(&path), &content.join(&path), same)?;
            }
        }
        "cache" => {
            let id = mount.get(&["id"]).unwrap_or(given);
            content = tools.caches.entry(id.into()).or_insert(content).clone();
            fs::create_dir_all(&content)?;
            let number = |name: &str| mount.get(&[name]).map(str::parse::<u32>).transpose();
            lchown(&content, number("uid")?, number("gid")?)?;
            let mode = u32::from_str_radix(mount.get(&["mode"]).unwrap_or("755"), 8)?;
            fs::set_permissions(&content, Permissions::from_mode(mode))?;
        }
        "tmpfs" => {
            fs::create_dir(&content)?;
            fs::set_permissions(&content, Permissions::from_mode(0o1777))?;
        }
        other => bail!("{other} is not a type of mount"),
    }
    let aside = tools.root.new_path();
    if target.symlink_metadata().is_ok() {
        fs::rename(&target, &aside)?;
    }
    files::create_dirs(target.parent().unwrap_or(&target), None)?;
    fs::rename(&content, &target)?;
    Ok(Some(Mounted { target, content, aside }))
}
