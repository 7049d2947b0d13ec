//! Building a Dockerfile without a container engine.
//!
//! Docker, BuildKit and Buildah all need mounts and namespaces, which a sandbox does not get. Here
//! each stage takes its turn as the sandbox's root filesystem, and `RUN` is an ordinary command.

mod copy;
mod run;
mod stage;
mod syntax;
mod tree;
mod words;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_protocol::variables::Variables;

use self::stage::{State, Tools};
use self::syntax::Instruction;
pub(crate) use self::tree::Tree;
use self::words::Expander;
pub(crate) use self::words::expand_text;
use crate::config::{self, text};
use crate::download::Downloader;
use crate::files::{self, Attributes};
use crate::image::{Settings, progress};
use crate::root::Root;

/// A parsed Dockerfile, with how to build it. Paths are relative to the repository.
pub(crate) struct Dockerfile {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    pub(crate) context: PathBuf,
    pub(crate) args: Variables,
    /// The position of the stage to build.
    pub(crate) target: usize,
    escape: char,
    /// The arguments before the first `FROM`.
    globals: Variables,
    stages: Vec<Stage>,
}

struct Stage {
    name: Option<String>,
    base: Origin,
    instructions: Vec<Instruction>,
}

/// Where files come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Origin {
    Scratch,
    Image(String),
    Stage(usize),
}

impl Dockerfile {
    pub(crate) fn new(
        path: PathBuf,
        text: &str,
        context: PathBuf,
        build: &config::Build,
    ) -> Result<Self> {
        let name = path.display().to_string();
        let (escape, instructions) = syntax::parse(text).with_context(|| name.clone())?;
        let mut file = Self {
            path,
            text: text.into(),
            context,
            args: arguments(build),
            target: 0,
            escape,
            globals: platform_arguments(),
            stages: Vec::new(),
        };
        for instruction in instructions {
            let place = file.place(&instruction);
            file.add(instruction).context(place)?;
        }
        ensure!(!file.stages.is_empty(), "{name} has no FROM");
        file.target = match build.target.as_deref().filter(|target| !target.is_empty()) {
            None => file.stages.len() - 1,
            Some(target) => match file.origin(target, file.stages.len()) {
                Origin::Stage(position) => position,
                _ => bail!("{name} has no stage {target}"),
            },
        };
        Ok(file)
    }

    fn add(&mut self, instruction: Instruction) -> Result<()> {
        let expander = Expander { variables: &self.globals, escape: self.escape };
        if instruction.keyword == "FROM" {
            let (image, name) = match words::split(&instruction.rest, self.escape)[..] {
                [image] => (image, None),
                [image, word, name] if word.eq_ignore_ascii_case("as") => (image, Some(name)),
                _ => bail!("expected FROM IMAGE or FROM IMAGE AS NAME"),
            };
            let base = self.origin(&expander.word(image)?, self.stages.len());
            let name = name.map(str::to_lowercase);
            self.stages.push(Stage { name, base, instructions: Vec::new() });
        } else if let Some(stage) = self.stages.last_mut() {
            stage.instructions.push(instruction);
        } else {
            ensure!(instruction.keyword == "ARG", "only ARG may come before FROM");
            let declared = self.declare(&instruction.rest, &self.globals)?;
            self.globals.extend(declared);
        }
        Ok(())
    }

    /// The arguments that an `ARG` gives values to.
    fn declare(&self, rest: &str, known: &Variables) -> Result<Variables> {
        let (mut known, mut declared) = (known.clone(), Variables::new());
        for word in words::split(rest, self.escape) {
            let (name, default) =
                word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
            let value = match (self.args.get(name), default) {
                (None, Some(default)) => {
                    Some(Expander { variables: &known, escape: self.escape }.word(default)?)
                }
                (given, _) => given.or(self.globals.get(name)).cloned(),
            };
            declared.extend(value.map(|value| (name.to_owned(), value)));
            known.extend(declared.clone());
        }
        Ok(declared)
    }

    fn place(&self, instruction: &Instruction) -> String {
        format!(
            "{}, line {}: {:.200}",
            self.path.display(),
            instruction.line,
            instruction.summary()
        )
    }

    /// What `name` means in the stage at `position`.
    fn origin(&self, name: &str, position: usize) -> Origin {
        let is_named = |stage: &Stage| stage.name.as_deref() == Some(name.to_lowercase().as_str());
        let numbered = name.parse().ok().filter(|number| *number < position);
        match self.stages[..position].iter().position(is_named).or(numbered) {
            Some(earlier) => Origin::Stage(earlier),
            None if name == "scratch" => Origin::Scratch,
            None => Origin::Image(name.into()),
        }
    }

    /// As [`Self::origin`], for the value of a `from` option.
    fn origin_of_option(&self, from: &str, position: usize) -> Result<Origin> {
        let expander = Expander { variables: &self.globals, escape: self.escape };
        Ok(self.origin(&expander.word(from)?, position))
    }

    /// The images and stages that a stage's instructions read.
    fn reads(&self, position: usize) -> Result<Vec<Origin>> {
        let sources =
            self.stages[position].instructions.iter().flat_map(|it| it.sources(self.escape));
        let names = sources.filter_map(|(from, _)| from);
        names.map(|from| self.origin_of_option(&from, position)).collect()
    }

    /// The target and all that it needs, with images first and then the stages in order.
    fn needed(&self) -> Result<BTreeSet<Origin>> {
        let mut needed = BTreeSet::from([Origin::Stage(self.target)]);
        for position in (0..=self.target).rev() {
            if needed.contains(&Origin::Stage(position)) {
                needed.insert(self.stages[position].base.clone());
                needed.extend(self.reads(position)?);
            }
        }
        Ok(needed)
    }

    /// The paths and globs that the build reads in its context.
    pub(crate) fn sources(&self) -> Result<BTreeSet<PathBuf>> {
        let expander = Expander { variables: &Variables::new(), escape: self.escape };
        let mut patterns = BTreeSet::new();
        for origin in self.needed()? {
            let Origin::Stage(position) = origin else { continue };
            let instructions = self.stages[position].instructions.iter();
            for (_, word) in
                instructions.flat_map(|it| it.sources(self.escape)).filter(|it| it.0.is_none())
            {
                // A variable may come from an image, which is not pulled yet.
                let path = if word.contains('$') { String::new() } else { expander.word(&word)? };
                patterns.insert(tree::relative(&path));
            }
        }
        Ok(patterns)
    }

    /// The first that exists counts.
    pub(crate) fn ignore_files(&self) -> [PathBuf; 2] {
        let own = format!("{}.dockerignore", self.path.display());
        [own.into(), self.context.join(".dockerignore")]
    }

    pub(crate) fn open_context(&self, repository: &Path) -> Result<Tree> {
        let root = repository.join(files::resolve(repository, &self.context)?);
        ensure!(root.is_dir(), "the build's context {} is not a folder", self.context.display());
        let file = self.ignore_files().into_iter().find(|file| repository.join(file).is_file());
        let ignored = file.map(|file| files::read_text(repository, &file)).transpose()?;
        Ok(Tree::with_ignored(root, ignored.as_deref().unwrap_or_default()))
    }
}

fn arguments(build: &config::Build) -> Variables {
    let given = build.args.iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.clone(), text(value))).collect()
}

fn platform_arguments() -> Variables {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let platform = format!("linux/{architecture}");
    let values =
        [("PLATFORM", platform.as_str()), ("OS", "linux"), ("ARCH", architecture), ("VARIANT", "")];
    let for_both = ["BUILD", "TARGET"].into_iter();
    for_both.flat_map(|side| values.map(|(key, it)| (format!("{side}{key}"), it.into()))).collect()
}

/// Leaves the target stage as the root filesystem, and returns its settings.
pub(crate) fn build(
    file: &Dockerfile,
    repository: &Path,
    root: &Root,
    downloader: &Downloader,
) -> Result<Settings> {
    let context = file.open_context(repository)?;
    let mut trees: HashMap<Origin, (PathBuf, State)> = HashMap::new();
    let mut stages = Vec::new();
    for origin in file.needed()? {
        let tree = root.new_path();
        let config = match &origin {
            Origin::Stage(position) => {
                stages.push(*position);
                continue;
            }
            Origin::Scratch => fs::create_dir(&tree).map(|()| serde_json::Value::Null)?,
            Origin::Image(reference) => {
                progress(5, reference);
                downloader.image(reference, &tree)?
            }
        };
        trees.insert(origin, (tree, State::new(Settings::of_oci(&config))));
    }
    root.clear()?;

    let total: usize = stages.iter().map(|at| file.stages[*at].instructions.len()).sum();
    let (mut done, mut caches) = (0, HashMap::new());
    for (index, &position) in stages.iter().enumerate() {
        let Stage { base, instructions, .. } = &file.stages[position];
        let (mut tree, mut state) = trees[base].clone();
        let mut is_read_later = stages[index + 1..].iter().any(|at| file.stages[*at].base == *base);
        for later in &stages[index..] {
            is_read_later |= file.reads(*later)?.contains(base);
        }
        if is_read_later {
            let original = std::mem::replace(&mut tree, root.new_path());
            files::copy_tree(&original, &tree, Attributes::default())?;
        }
        root.put(&tree)?;

        let source = |from: Option<&str>| -> Result<Tree> {
            let Some(from) = from else { return Ok(context.clone()) };
            let found = trees.get(&file.origin_of_option(from, position)?);
            Ok(Tree::whole(found.with_context(|| format!("there is no stage {from}"))?.0.clone()))
        };
        let mut tools = Tools { file, root, downloader, source: &source, caches: &mut caches };
        state.run_triggers(&mut tools)?;
        for instruction in instructions {
            progress(10 + 50 * done / total, &instruction.summary());
            state.apply(instruction, &mut tools).with_context(|| file.place(instruction))?;
            done += 1;
        }
        if position == file.target {
            return Ok(state.image);
        }
        trees.insert(Origin::Stage(position), (root.take()?, state));
    }
    bail!("{} has no stage to build", file.path.display())
}
