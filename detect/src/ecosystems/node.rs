//! npm, pnpm, Yarn and Bun.

use serde_json::Value;

use crate::files::{Folder, keys};
use crate::pins;
use crate::projects::Project;
use crate::script::{Step, quote};
use crate::toolchain::{Target, Tool, Toolchain, Toolchains, Wanted};
use crate::version::{Range, Version};

/// A project that moved to another manager often keeps the lockfile of one further down.
const LOCKFILES: [(&str, &str); 6] = [
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("pnpm-lock.yaml", "pnpm"),
    ("yarn.lock", "yarn"),
    ("npm-shrinkwrap.json", "npm"),
    ("package-lock.json", "npm"),
];

struct Manager {
    name: &'static str,
    lockfile: Option<&'static str>,
    /// In npm's syntax.
    version: Option<String>,
    /// Whether the project names the version. If not, it is the one for the lockfile's format.
    is_pinned: bool,
}

pub(super) fn read(folder: Folder, toolchains: &mut Toolchains) -> Option<Project> {
    let package = folder.json("package.json")?;
    let manager = Manager::of(folder, &package);
    let is_workspace = !package["workspaces"].is_null()
        || folder
            .text("pnpm-workspace.yaml")
            .is_some_and(|it| regex!("(?m)^packages:").is_match(&it));
    let has_dependencies = ["dependencies", "devDependencies", "optionalDependencies"]
        .iter()
        .any(|kind| keys(&package[*kind]).next().is_some());
    let installs = has_dependencies || is_workspace || manager.lockfile.is_some();
    let check = check(folder, &package, &manager, is_workspace);
    if !installs && check.is_none() {
        return None;
    }
    let toolchain = toolchains.choose(Tool::Node, &wanted_node(folder, &package));
    let tools = Vec::from_iter(manager.install_itself(&toolchain, toolchains.target));
    let (install, rescue) = manager.install();
    let key_file = manager.lockfile.unwrap_or("package.json");
    let mut project = Project::new(folder, manager.title(), toolchain, &[key_file]);
    if is_workspace && manager.lockfile.is_none() {
        project.key_files.push(folder.path_of("*/package.json"));
    }
    Some(Project {
        tools,
        install: Vec::from_iter(installs.then(|| install.into())),
        rescue: Some(rescue.into()),
        check,
        is_workspace,
        ..project
    })
}

/// The name and version in an entry of `devEngines`.
fn dev_engine<'a>(package: &'a Value, kind: &str) -> Option<(&'a str, &'a str)> {
    let entry = &package["devEngines"][kind];
    let first = entry.get(0).unwrap_or(entry);
    Some((first["name"].as_str()?, first["version"].as_str().unwrap_or_default()))
}

fn wanted_node(folder: Folder, package: &Value) -> Wanted {
    let for_development = dev_engine(package, "runtime").filter(|(name, _)| *name == "node");
    let declared = (package["volta"]["node"].as_str())
        .or(for_development.map(|(_, version)| version))
        .or(package["engines"]["node"].as_str())
        .and_then(|text| pins::parse(Tool::Node, text));
    let wanted = pins::toolchain(folder, Tool::Node).or(declared).unwrap_or_else(Wanted::any);
    wanted.favouring(pins::in_dockerfile(folder, Tool::Node))
}

impl Manager {
    fn of(folder: Folder, package: &Value) -> Self {
        let field =
            package["packageManager"].as_str().map(|it| it.split_once('@').unwrap_or((it, "")));
        let named = field.or_else(|| dev_engine(package, "packageManager"));
        let named = named.and_then(|(named, version)| {
            let known = LOCKFILES.iter().find(|(_, name)| named.trim().eq_ignore_ascii_case(name));
            Some((known?.1, version))
        });
        let present = || LOCKFILES.into_iter().filter(|(file, _)| folder.has(file));
        let name = named
            .map(|(name, _)| name)
            .or_else(|| Some(present().next()?.1))
            .or_else(|| folder.has("pnpm-workspace.yaml").then_some("pnpm"))
            .or_else(|| folder.has(".yarnrc.yml").then_some("yarn"))
            .or_else(|| folder.has("bunfig.toml").then_some("bun"))
            .unwrap_or("npm");
        let lockfile = present().find(|(_, owner)| *owner == name).map(|(file, _)| file);
        // Anything else, such as a URL, would make npm install some other package.
        let is_range = |text: &&str| regex!(r"^[\d<>=^~][\w .|<>=^~*-]{0,100}$").is_match(text);
        let in_bun_file =
            || Version::parse(folder.text(".bun-version")?.trim().trim_start_matches('v'));
        let pinned =
            (named.and_then(|(_, version)| version.trim().split('+').next()).filter(is_range))
                .or(package["volta"][name].as_str().filter(is_range))
                .map(str::to_owned)
                .or_else(|| Some(pins::package_manager(folder, name)?.to_string()))
                .or_else(|| Some(in_bun_file().filter(|_| name == "bun")?.to_string()));
        let is_pinned = pinned.is_some();
        let version = pinned.or_else(|| {
            let for_format = version_for_format(folder, name);
            let engine =
                package["engines"][name].as_str().filter(is_range).filter(|_| name != "npm");
            let fits = |engine: &str| {
                let (range, major) = (Range::parse(engine)?, Version::parse(for_format?)?);
                Some(range.allows_newest_of(major))
            };
            engine.filter(|engine| fits(engine) != Some(true)).or(for_format).map(str::to_owned)
        });
        Self { name, lockfile, version, is_pinned }
    }

    /// Whether it is Yarn 2 or later, which is another program than Yarn 1.
    fn is_modern_yarn(&self) -> bool {
        let range = self.version.as_deref().and_then(Range::parse);
        self.name == "yarn" && range.is_some_and(|range| !range.allows(Version::new(&[1])))
    }

    fn title(&self) -> &'static str {
        match self.name {
            "yarn" => "Yarn",
            "bun" => "Bun",
            other => other,
        }
    }

    /// It comes from npm and not from corepack, which ignores a configured mirror, fails where a
    /// mirror drops signatures, and does not run on an old Node.
    fn install_itself(&self, node: &Toolchain, target: Target) -> Option<Step> {
        let is_enough = |present: Version| {
            let range = self.version.as_deref().and_then(Range::parse);
            node.folder.is_none() && range.is_none_or(|range| range.allows(present))
        };
        let is_there = || self.name == "npm" || target.version_of(self.name).is_some_and(is_enough);
        if !self.is_pinned && is_there() {
            return None;
        }
        let package = if self.is_modern_yarn() { "@yarnpkg/cli-dist" } else { self.name };
        let version = self.version.as_ref().map(|it| format!("@{it}")).unwrap_or_default();
        let prefix = if node.folder.is_none() { " --prefix ~/.local" } else { "" };
        let spec = quote(&format!("{package}{version}"));
        Some(Step::run(format!("npm install --global{prefix} {spec}")))
    }

    /// The command that installs the dependencies. The second one does that without the two things
    /// that fail most often: a lockfile that is out of date, and a package's own download.
    fn install(&self) -> (&'static str, &'static str) {
        let (locked, unlocked, rescue) = match self.name {
            "pnpm" => (
                "pnpm install --frozen-lockfile",
                "pnpm install",
                "pnpm install --no-frozen-lockfile --ignore-scripts",
            ),
            "yarn" if self.is_modern_yarn() => {
                ("yarn install --immutable", "yarn install", "yarn install --mode skip-build")
            }
            "yarn" => (
                "yarn install --frozen-lockfile",
                "yarn install --no-lockfile",
                "yarn install --pure-lockfile --ignore-scripts --ignore-engines",
            ),
            "bun" => (
                "bun install --frozen-lockfile",
                "bun install --no-save",
                "bun install --no-save --ignore-scripts",
            ),
            _ => (
                "npm ci",
                "npm install --no-package-lock",
                "npm install --no-save --ignore-scripts --legacy-peer-deps",
            ),
        };
        (if self.lockfile.is_some() { locked } else { unlocked }, rescue)
    }
}

/// The major version that reads and writes the lockfile's format.
fn version_for_format(folder: Folder, manager: &str) -> Option<&'static str> {
    let format = |file, pattern: &regex_lite::Regex| {
        Some(pattern.captures(&folder.text(file)?)?[1].to_owned())
    };
    Some(match manager {
        "pnpm" => {
            match format("pnpm-lock.yaml", regex!(r"lockfileVersion: .?(\d\.?\d?)")).as_deref() {
                Some("5.4") => "7",
                Some(old) if old.starts_with('5') => "6",
                Some(old) if old.starts_with('6') => "8",
                _ => "10",
            }
        }
        "yarn" => match format("yarn.lock", regex!(r"__metadata:\s+version: (\d+)")).as_deref() {
            None if folder.has("yarn.lock") || !folder.has(".yarnrc.yml") => "1",
            Some("4") => "2",
            Some("5" | "6") => "3",
            _ => "4",
        },
        _ => return None,
    })
}

/// The script that runs a package's tests. `npm init` writes one that only fails.
fn test_script(package: &Value) -> Option<(&'static str, &str)> {
    ["test", "test:unit", "tests"].into_iter().find_map(|name| {
        let script = package["scripts"][name].as_str()?;
        (!script.trim().is_empty() && !script.contains("no test specified"))
            .then_some((name, script))
    })
}

fn check(folder: Folder, package: &Value, manager: &Manager, is_workspace: bool) -> Option<String> {
    let program = manager.name;
    if let Some((name, script)) = test_script(package) {
        // `bun test` is Bun's own runner, and not the script.
        let run = if name == "test" && program != "bun" { "" } else { " run" };
        let would_watch = regex!(r"(react-scripts|craco|react-app-rewired) test").is_match(script);
        let variable = if would_watch { "CI=true " } else { "" };
        return Some(format!("{variable}{program}{run} {name}"));
    }
    let members = folder.names().filter(|name| name.ends_with("/package.json"));
    let mut near = members.filter(|name| folder.path_of(name).matches('/').count() <= 2);
    let has_tests = |name: &str| {
        folder.json(name).is_some_and(|it| test_script(&it).is_some_and(|(name, _)| name == "test"))
    };
    if is_workspace && near.any(has_tests) {
        let command = match program {
            "pnpm" => "pnpm --recursive test",
            "yarn" if manager.is_modern_yarn() => "yarn workspaces foreach --all run test",
            "bun" => "bun run --filter '*' test",
            // Yarn 1 fails in a member that lacks the script.
            _ => "npm test --workspaces --if-present",
        };
        return Some(command.into());
    }
    let is_test = |name: &str| regex!(r"[._](test|spec)\.[jt]sx?$").is_match(name);
    (program == "bun" && folder.names().any(is_test)).then(|| "bun test".into())
}
