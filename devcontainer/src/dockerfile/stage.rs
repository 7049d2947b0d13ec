//! Carrying out the instructions of the stage that is the root filesystem.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use berth_protocol::variables::Variables;

use super::syntax::{self, Instruction};
use super::words::Expander;
use super::{Dockerfile, Tree, copy, run};
use crate::download::Downloader;
use crate::files;
use crate::image::Settings;
use crate::root::Root;
use crate::users::Account;

/// What instructions work with.
pub(super) struct Tools<'a> {
    pub(super) file: &'a Dockerfile,
    pub(super) root: &'a Root,
    pub(super) downloader: &'a Downloader,
    /// Gives the tree that a `from` option names, or else the build's context.
    pub(super) source: &'a dyn Fn(Option<&str>) -> Result<Tree>,
    /// The folder of each cache mount, by its id.
    pub(super) caches: &'a mut HashMap<String, PathBuf>,
}

#[derive(Clone)]
pub(super) struct State {
    pub(super) image: Settings,
    arguments: Variables,
}

impl State {
    pub(super) fn new(image: Settings) -> Self {
        Self { image, arguments: Variables::new() }
    }

    /// The arguments and the image's variables, which win.
    pub(super) fn variables(&self) -> Variables {
        self.arguments.clone().into_iter().chain(self.image.variables.clone()).collect()
    }

    /// Makes a path absolute.
    pub(super) fn path(&self, path: &str) -> PathBuf {
        files::normalize(&Path::new("/").join(&self.image.directory).join(path))
    }

    /// The command that runs a line in the stage's shell.
    pub(super) fn in_shell(&self, line: &str) -> Vec<String> {
        let default = ["/bin/sh", "-c"].map(String::from);
        let shell = if self.image.shell.is_empty() { &default[..] } else { &self.image.shell[..] };
        [shell, &[line.to_owned()]].concat()
    }

    /// Carries out the base's `ONBUILD` instructions.
    pub(super) fn run_triggers(&mut self, tools: &mut Tools) -> Result<()> {
        for trigger in std::mem::take(&mut self.image.triggers) {
            for instruction in syntax::parse(&trigger)?.1 {
                // The image's cache key could not include those files.
                if instruction.sources(tools.file.escape).iter().any(|(from, _)| from.is_none()) {
                    bail!("berth cannot run ONBUILD {trigger:.200}. Use a base without ONBUILD");
                }
                self.apply(&instruction, tools)
                    .with_context(|| format!("ONBUILD {trigger:.200}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, instruction: &Instruction, tools: &mut Tools) -> Result<()> {
        let variables = self.variables();
        let expander = Expander { variables: &variables, escape: tools.file.escape };
        let rest = instruction.rest.as_str();
        let command = instruction.json().unwrap_or_else(|| self.in_shell(rest));
        match instruction.keyword.as_str() {
            "RUN" => run::run(instruction, self, expander, tools)?,
            "COPY" | "ADD" => copy::copy(instruction, self, expander, tools)?,
            "ARG" => self.arguments.extend(tools.file.declare(rest, &variables)?),
            "ENV" => self.image.variables.extend(expander.pairs(rest)?),
            "USER" => self.image.user = expander.word(rest)?,
            "WORKDIR" => {
                let path = self.path(&expander.word(rest)?);
                let owner = Account::find(&self.image.user).ok().map(|account| account.owner());
                files::create_dirs(&path, owner)?;
                self.image.directory = path.display().to_string();
            }
            "VOLUME" => {
                for word in instruction.words(expander.escape) {
                    files::create_dirs(&self.path(&expander.word(&word)?), None)?;
                }
            }
            "SHELL" => self.image.shell = instruction.json().context("expected a JSON list")?,
            "CMD" => self.image.command = command,
            "ENTRYPOINT" => self.image.entrypoint = command,
            "ONBUILD" => self.image.triggers.push(rest.into()),
            // The others describe the image to a container engine.
            _ => {}
        }
        Ok(())
    }
}
