//! The files in which version managers pin a tool.

use serde_json::Value;

use crate::files::{Folder, keys};
use crate::toolchain::{Tool, Wanted};
use crate::version::{Range, Version};

const MISE_FILES: [&str; 3] = ["mise.toml", ".mise.toml", ".config/mise.toml"];

/// The names of Node's long-term releases, from version 4 on in steps of two.
const NODE_NAMES: &str =
    "argon boron carbon dubnium erbium fermium gallium hydrogen iron jod krypton lithium";

/// The tools that a project can pin besides the toolchains.
const PACKAGE_MANAGERS: &str = "npm pnpm yarn bun uv poetry pipenv maven gradle";

/// The nearest pin of a toolchain, in this folder or above it.
pub(crate) fn toolchain(folder: Folder, tool: Tool) -> Option<Wanted> {
    folder.ancestors().find_map(|folder| {
        let own = tool.pin_files().iter().find_map(|name| Some((*name, read_pin(folder, name)?)));
        let (file, text) = own.or_else(|| listed_version(folder, tool.key()))?;
        let wanted = parse(tool, &text);
        if wanted.is_none() {
            let tool = tool.title();
            folder.warn(file, &format!("is ignored: {text:?} is not a version of {tool}."));
        }
        wanted
    })
}

/// The nearest pin of a package manager.
pub(crate) fn package_manager(folder: Folder, name: &str) -> Option<Version> {
    let (_, text) = folder.ancestors().find_map(|folder| listed_version(folder, name))?;
    Version::parse(text.trim_start_matches('v'))
}

/// Warns of the pinned tools that berth does not install.
pub(crate) fn warn_of_others(folder: Folder) {
    for (file, name, _) in listed(folder) {
        let mut known = Tool::ALL.map(Tool::key).into_iter().chain(PACKAGE_MANAGERS.split(' '));
        if !known.any(|known| known == name) {
            folder.warn(file, &format!("names {name}, which berth does not install."));
        }
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    lines.filter(|line| !line.is_empty())
}

fn read_pin(folder: Folder, name: &str) -> Option<String> {
    let text = folder.text(name)?;
    if name.starts_with("rust-toolchain") && text.contains("toolchain") {
        return folder.toml(name)?["toolchain"]["channel"].as_str().map(str::to_owned);
    } else if name == ".sdkmanrc" {
        return Some(regex!(r"(?m)^\s*java\s*=\s*(\S+)").captures(&text)?[1].to_owned());
    }
    let line = lines(&text).next()?;
    // pyenv takes several versions on a line.
    let end = line.find(char::is_whitespace).filter(|_| name == ".python-version");
    Some(line[..end.unwrap_or(line.len())].to_owned())
}

fn listed_version(folder: Folder, tool: &str) -> Option<(&'static str, String)> {
    let (file, _, version) = listed(folder).into_iter().find(|(_, name, _)| name == tool)?;
    Some((file, version))
}

/// The file, name and first version of each tool in the files of mise and asdf.
fn listed(folder: Folder) -> Vec<(&'static str, String, String)> {
    let mut all = Vec::new();
    let mut add = |file: &'static str, name: &str, version: String| {
        let name = match name.rsplit([':', '/']).next().unwrap_or(name).to_lowercase().as_str() {
            "nodejs" => "node".to_owned(),
            "golang" => "go".to_owned(),
            other => other.to_owned(),
        };
        all.push((file, name, version));
    };
    for file in MISE_FILES {
        let settings = folder.toml(file).unwrap_or_default();
        for name in keys(&settings["tools"]) {
            let entry = &settings["tools"][name];
            let first = entry.get(0).unwrap_or(entry);
            match first.get("version").unwrap_or(first) {
                Value::String(version) => add(file, name, version.clone()),
                other => add(file, name, other.to_string()),
            }
        }
    }
    for line in lines(&folder.text(".tool-versions").unwrap_or_default()) {
        if let [name, version, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
            add(".tool-versions", name, version.to_owned());
        }
    }
    all
}

/// Reads a version, an alias or a range, as version managers and manifests write them.
pub(crate) fn parse(tool: Tool, text: &str) -> Option<Wanted> {
    let text = text.trim().trim_matches(['"', '\'']).to_lowercase();
    let release = |numbers: &[u32]| Some(Wanted::Release(Version::new(numbers)));
    match (tool, text.as_str()) {
        (_, "system") => return Some(Wanted::any()),
        (_, "latest" | "stable") | (Tool::Node, "node" | "current") => return Some(Wanted::Newest),
        (Tool::Node, "lts" | "lts/*" | "lts-latest") => {
            return tool.preferred().map(Wanted::Release);
        }
        (Tool::Node, name) if name.starts_with("lts") => {
            let name = name.get(4..)?;
            if let Ok(back @ 1..=9) = name.trim_start_matches('-').parse::<u32>() {
                return release(&[tool.preferred()?.major() - 2 * back]);
            }
            let at = NODE_NAMES.split(' ').position(|known| known == name)?;
            return release(&[4 + 2 * at as u32]);
        }
        (Tool::Rust, channel) if regex!(r"^(nightly|beta)[-\d]*$").is_match(channel) => {
            return Some(Wanted::Channel(channel.into()));
        }
        // Each vendor numbers its builds in its own way, so only the major version is comparable.
        (Tool::Java, name) => {
            let found = regex!(r"java(\d+)").captures(name);
            let found = found.or_else(|| regex!(r"(?:^|-)(?:1\.)?(\d{1,3})").captures(name))?;
            return release(&[found[1].parse().ok()?]);
        }
        _ => {}
    }
    let text = regex!(r"^(v|go|prefix:|(c?python|ruby)[-@]?)").replace(&text, "");
    let is_one = !text.contains([' ', '|', ',']);
    match Version::parse(&text).filter(|it| is_one && it.numbers().len() >= tool.series_length()) {
        Some(version) => Some(Wanted::Release(version)),
        None if text.starts_with(char::is_alphabetic) => None,
        None => Range::parse(&text).map(Wanted::Within),
    }
}

/// The version in a Dockerfile's `FROM`, which the project is known to work with.
pub(crate) fn in_dockerfile(folder: Folder, tool: Tool) -> Option<Version> {
    let text = folder.text("Dockerfile")?;
    let mut images = regex!(r"(?im)^FROM\s+(?:--\S+\s+)*(?:\S+/)?(\w+):(\S+)").captures_iter(&text);
    let version = Version::parse(&images.find(|image| &image[1] == tool.key())?[2])?;
    (version.numbers().len() >= tool.series_length()).then(|| version.cut(tool.series_length()))
}
