//! What a checkout runs in containers: Compose's services, and its dev container.

use serde_json::Value;

use crate::files::{Folder, keys, strings};
use crate::script::quote;

/// In the order in which Compose looks for them.
const DEFAULT_FILES: [&str; 4] =
    ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];

/// The commands for the databases and other services that a project's code talks to.
#[derive(Debug, PartialEq)]
pub struct Services {
    /// The Compose file.
    pub file: String,
    pub names: Vec<String>,
    /// The lines of a setup script that fetch their images.
    pub pull: String,
    pub start: String,
}

#[derive(Debug, PartialEq)]
pub struct DevContainer {
    /// The path of its file, if a search of the repository would not find just this one.
    pub path: Option<String>,
    pub needs_docker: bool,
}

pub(crate) fn services(root: Folder) -> Option<Services> {
    let for_development =
        regex!(r"^(docker/)?(docker-)?compose([.-](test|dev|development|local))?\.ya?ml$");
    let default = root.first_of(&DEFAULT_FILES);
    let file = default.or_else(|| root.names().find(|name| for_development.is_match(name)))?;
    let all = root.yaml(file)?.get("services")?.clone();
    // Compose merges this file in by itself.
    let changes = root.yaml(&file.replace("compose.", "compose.override.")).unwrap_or_default();
    let mut chosen: Vec<_> = keys(&all)
        .filter(|name| regex!(r"^\w[\w.-]*$").is_match(name) && all[*name]["image"].is_string())
        .filter(|name| !is_own(&all[*name]) && !is_own(&changes["services"][*name]))
        .take(50)
        .collect();
    // Starting a service starts those that it depends on.
    while let Some(at) = chosen.iter().position(|name| {
        let needed = &all[*name]["depends_on"];
        strings(needed).chain(keys(needed)).any(|other| !chosen.contains(&other))
    }) {
        chosen.remove(at);
    }
    if chosen.is_empty() {
        return None;
    }
    let flag = if default.is_some() { String::new() } else { format!(" -f {}", quote(file)) };
    let names = chosen.join(" ");
    let example = root.first_of(&[".env.example", ".env.sample", ".env.template"]);
    let reads_variables = root.mentions(file, "env_file") || root.mentions(file, "${");
    let copy = example.filter(|_| reads_variables && !root.has(".env"));
    let copy = copy.map(|example| format!("cp {example} .env\n")).unwrap_or_default();
    Some(Services {
        file: file.into(),
        pull: format!("{copy}docker compose{flag} pull --quiet {names}\n"),
        start: format!("docker compose{flag} up --detach --wait {names}"),
        names: chosen.into_iter().map(str::to_owned).collect(),
    })
}

/// Whether a service runs the project's own code, manages Docker, or starts only on request.
fn is_own(service: &Value) -> bool {
    let volumes = service["volumes"].as_array().into_iter().flatten();
    let mut sources = volumes.filter_map(|volume| volume.as_str().or(volume["source"].as_str()));
    let is_own_source = |volume: &str| {
        let source = volume.split(':').next().unwrap_or_default().trim_end_matches('/');
        matches!(source, "." | ".." | "./src" | "$PWD" | "${PWD}")
            || source.ends_with("docker.sock")
    };
    !service["build"].is_null() || !service["profiles"].is_null() || sources.any(is_own_source)
}

pub(crate) fn devcontainer(root: Folder) -> Option<DevContainer> {
    let deeper = regex!(r"^\.devcontainer/[^/]+/devcontainer\.json$");
    let usual = root.first_of(&[".devcontainer/devcontainer.json", ".devcontainer.json"]);
    let file = usual.or_else(|| root.names().find(|name| deeper.is_match(name)))?;
    let docker = regex!(r#""dockerComposeFile"|/docker-(in|outside-of|from)-docker"#);
    let text = root.text(file)?;
    let mut uncommented = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    Some(DevContainer {
        path: usual.is_none().then(|| file.into()),
        needs_docker: uncommented.any(|line| docker.is_match(line)),
    })
}
