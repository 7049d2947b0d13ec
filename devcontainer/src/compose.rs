//! The Compose form. The dev container's own service becomes the sandbox, and the other services
//! run in the sandbox's Docker.
//!
//! Compose itself merges the files and replaces their variables. What it prints is edited here.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::config::{self, Config, Strings, text};
use crate::definition::{Definition, Source};
use crate::dockerfile::Dockerfile;
use crate::files;
use crate::image::Settings;
use crate::workspace::Mount;

const SERVICES_FILE: &str = "/var/lib/berth/devcontainer/compose.json";

/// The key in [`SERVICES_FILE`] that has a [`Startup`].
const STARTUP_KEY: &str = "x-berth";

/// Ends each line of `/etc/hosts` that names a service.
const HOSTS_MARK: &str = "# a service of the dev container";

const HOST_KEYS: [&str; 9] = [
    "privileged",
    "cap_add",
    "security_opt",
    "devices",
    "gpus",
    "pid",
    "ipc",
    "secrets",
    "volumes_from",
];

pub(crate) struct Compose {
    /// The whole project. In it, `$$` stands for `$`.
    project: Value,
    name: String,
    /// The dev container's service.
    pub(crate) service: Value,
    /// The paths and globs in the repository that the project is made from.
    pub(crate) inputs: Vec<PathBuf>,
}

#[derive(Debug, Default, serde::Serialize, Deserialize)]
struct Startup {
    services: Vec<String>,
    /// Those that must be healthy before the dev container's commands run.
    awaited: Vec<String>,
    /// The names by which the dev container knows each service.
    names: BTreeMap<String, Vec<String>>,
}

impl Compose {
    pub(crate) fn load(definition: &Definition) -> Result<Self> {
        let names = match definition.config.docker_compose_file.clone() {
            Some(Strings::One(name)) => vec![name],
            Some(Strings::Many(names)) => names,
            None => Vec::new(),
        };
        let name =
            definition.config.service.clone().context("dockerComposeFile needs a service")?;
        let mut arguments = vec!["compose".to_owned()];
        let mut inputs = Vec::new();
        for name in names {
            let file = definition.path(name)?;
            arguments.extend(["--file".into(), definition.root.join(&file).display().to_string()]);
            // The project does not say which files it has included, or read variables from.
            inputs.extend(["*compose*.y", ".env", "*.env"].map(|glob| file.with_file_name(glob)));
            inputs.push(file);
        }
        arguments.extend(["--profile", "*", "config", "--format", "json"].map(String::from));
        let project = serde_json::from_slice(&docker(&definition.root, &arguments)?)?;
        Self::new(project, name, inputs)
    }

    fn new(project: Value, name: String, inputs: Vec<PathBuf>) -> Result<Self> {
        let service = &project["services"][&name];
        ensure!(service.is_object(), "the Compose files have no service {name}");
        let service = serde_json::from_str(&service.to_string().replace("$$", "$"))?;
        Ok(Self { project, name, service, inputs })
    }

    pub(crate) fn source(&self, definition: &Definition) -> Result<Source> {
        let given = &self.service["build"];
        if given.is_null() {
            return Ok(Source::Image(text(&self.service["image"])));
        }
        let build: config::Build = config::typed(given)?;
        let context = Path::new(build.context.as_deref().unwrap_or("."));
        let file =
            definition.path(context.join(build.dockerfile.as_deref().unwrap_or("Dockerfile")))?;
        let text = match given["dockerfile_inline"].as_str() {
            Some(text) => text.to_owned(),
            None => files::read_text(&definition.root, &file)?,
        };
        let dockerfile = Dockerfile::new(file, &text, definition.path(context)?, &build)?;
        Ok(Source::Dockerfile(dockerfile.into()))
    }

    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        let variables = self.service["environment"].as_object().into_iter().flatten();
        variables
            .filter(|(_, it)| !it.is_null())
            .map(|(name, it)| (name.clone(), text(it)))
            .collect()
    }

    pub(crate) fn mounts(&self) -> Vec<Mount> {
        items(&self.service["volumes"]).iter().map(Mount::parse).collect()
    }

    /// The directory and the command that the service starts with.
    pub(crate) fn command(&self, image: &Settings) -> (String, Vec<String>) {
        let list = |key: &str| Vec::<String>::deserialize(&self.service[key]).ok();
        let argv = match (list("entrypoint"), list("command")) {
            (Some(entrypoint), command) => [entrypoint, command.unwrap_or_default()],
            (None, command) => [image.entrypoint.clone(), command.unwrap_or(image.command.clone())],
        };
        let directory = self.service["working_dir"].as_str().unwrap_or(&image.directory);
        (directory.to_owned(), argv.concat())
    }

    pub(crate) fn refused(&self) -> Vec<String> {
        let mut keys = Vec::from(HOST_KEYS);
        keys.retain(|key| !self.service[*key].is_null());
        keys.extend((self.service["network_mode"] == "host").then_some("network_mode"));
        keys.iter().map(|key| format!("{key} of the service {}", self.name)).collect()
    }

    /// Writes the project of the other services. Returns whether any is to run.
    pub(crate) fn write_services(&self, config: &Config, ports: &[(String, u16)]) -> Result<bool> {
        let (mut project, startup) = self.others(config.run_services.as_deref(), ports);
        project[STARTUP_KEY] = json!(startup);
        fs::write(SERVICES_FILE, project.to_string())?;
        Ok(!startup.services.is_empty())
    }

    /// The sandbox is its containers' host. So a service that shares the dev container's network
    /// gets the host's, and other services find both at the host's address.
    fn others(&self, wanted: Option<&[String]>, ports: &[(String, u16)]) -> (Value, Startup) {
        let mut services = self.project["services"].as_object().cloned().unwrap_or_default();
        let network_of = |name: &str| {
            let mode = self.project["services"][name]["network_mode"].as_str().unwrap_or_default();
            mode.strip_prefix("service:").unwrap_or(name).to_owned()
        };
        let mut on_host: Vec<_> = services.keys().cloned().collect();
        on_host.retain(|name| network_of(name) == network_of(&self.name));
        services.remove(&self.name);

        let mut startup = Startup::default();
        for (name, service) in &mut services {
            let dependency = &self.service["depends_on"][name];
            let is_wanted = wanted.map_or(service["profiles"].is_null(), |it| it.contains(name));
            if is_wanted || !dependency.is_null() {
                startup.services.push(name.clone());
            }
            if dependency["condition"] == "service_healthy" {
                startup.awaited.push(name.clone());
            }
            startup.names.insert(name.clone(), self.names_of(name, service));
            let Some(keys) = service.as_object_mut() else { continue };
            if let Some(Value::Object(dependencies)) = keys.get_mut("depends_on") {
                dependencies.remove(&self.name);
            }
            retain(keys, "volumes_from", |other| other != self.name);
            if on_host.contains(name) {
                keys.retain(|key, _| {
                    !["networks", "ports", "links", "hostname"].contains(&key.as_str())
                });
                keys.insert("network_mode".into(), "host".into());
            } else if !keys.contains_key("network_mode") {
                retain(keys, "links", |other| !on_host.iter().any(|it| it == other));
                let hosts = on_host.iter().map(|name| json!(format!("{name}:host-gateway")));
                append(keys, "extra_hosts", hosts);
                let published = keys.get("ports").map(items).unwrap_or_default().to_vec();
                let forwarded = ports.iter().filter(|(service, port)| {
                    service == name
                        && !published.iter().any(|it| text(&it["published"]) == port.to_string())
                });
                append(keys, "ports", forwarded.map(|(_, port)| json!(format!("{port}:{port}"))));
            }
        }
        startup.names.insert(self.name.clone(), vec![self.name.clone()]);
        let mut project = self.project.clone();
        project["services"] = Value::Object(services);
        (project, startup)
    }

    fn names_of(&self, name: &str, service: &Value) -> Vec<String> {
        let networks = service["networks"].as_object().into_iter().flat_map(Map::values);
        let aliases = networks.flat_map(|network| items(&network["aliases"]));
        let given = aliases.chain([&service["container_name"], &service["hostname"]]);
        let links = items(&self.service["links"]).iter().filter_map(Value::as_str);
        let linked = links.filter_map(|link| link.strip_prefix(name)?.strip_prefix(':'));
        let names = [name].into_iter().chain(given.filter_map(Value::as_str)).chain(linked);
        names.map(String::from).collect()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Filters a list whose items are `SERVICE` or `SERVICE:MORE`.
fn retain(service: &mut Map<String, Value>, key: &str, keeps: impl Fn(&str) -> bool) {
    if let Some(Value::Array(items)) = service.get_mut(key) {
        items.retain(|item| keeps(text(item).split(':').next().unwrap_or_default()));
    }
}

fn append(service: &mut Map<String, Value>, key: &str, more: impl Iterator<Item = Value>) {
    if let Value::Array(items) = service.entry(key).or_insert(json!([])) {
        items.extend(more);
    }
}

/// Starts the other services, and adds their names to `/etc/hosts`.
pub(crate) fn start_services() -> Result<()> {
    let project: Value = serde_json::from_slice(&fs::read(SERVICES_FILE)?)?;
    let startup = Startup::deserialize(&project[STARTUP_KEY])?;
    let run = |words: &str, more: &[String]| {
        let words = words.split(' ').map(String::from);
        docker(Path::new("/"), &words.chain(more.iter().cloned()).collect::<Vec<_>>())
    };
    let compose = format!("compose --progress plain --file {SERVICES_FILE}");
    run(&format!("{compose} up --detach --build"), &startup.services)?;
    if !startup.awaited.is_empty() {
        run(&format!("{compose} up --wait --no-recreate"), &startup.awaited)?;
    }
    let ids = run(&format!("{compose} ps --all --quiet"), &[])?;
    let ids: Vec<_> = String::from_utf8_lossy(&ids).lines().map(String::from).collect();
    let containers = serde_json::from_slice(&run("inspect", &ids)?)?;
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    Ok(fs::write("/etc/hosts", with_services(&hosts, &startup, &containers))?)
}

fn with_services(hosts: &str, startup: &Startup, containers: &Value) -> String {
    let own = hosts.lines().filter(|line| !line.ends_with(HOSTS_MARK));
    let services = startup.names.iter().map(|(service, names)| {
        let is_service =
            |it: &&Value| it["Config"]["Labels"]["com.docker.compose.service"] == service.as_str();
        let container = items(containers).iter().find(is_service);
        let networks = container.and_then(|it| it["NetworkSettings"]["Networks"].as_object());
        let mut addresses =
            networks.into_iter().flat_map(Map::values).map(|it| text(&it["IPAddress"]));
        let address = addresses.find(|address| !address.is_empty());
        format!("{}\t{} {HOSTS_MARK}", address.as_deref().unwrap_or("127.0.0.1"), names.join(" "))
    });
    own.map(String::from).chain(services).map(|line| line + "\n").collect()
}

/// Returns its stdout.
fn docker(directory: &Path, arguments: &[String]) -> Result<Vec<u8>> {
    let mut command = Command::new("docker");
    command.args(arguments).current_dir(directory).stderr(Stdio::inherit());
    let output = command.output().context("cannot start docker")?;
    if !output.status.success() {
        bail!("docker {} ended with {}", arguments.join(" "), output.status);
    }
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_services_and_the_dev_container_still_find_each_other() {
        let project = json!({"services": {
            "app": {
                "network_mode": "service:db",
                "environment": {"A": "a$$b", "UNSET": null},
                "depends_on": {"db": {"condition": "service_healthy"}},
                "links": ["cache:redis"],
            },
            "db": {"networks": {"default": null}, "ports": [{"published": "1"}]},
            "cache": {"depends_on": {"app": {}}, "links": ["app:web"], "command": ["$$X"]},
            "extra": {"profiles": ["debug"], "network_mode": "none"},
        }});
        let compose = Compose::new(project, "app".into(), Vec::new()).unwrap();
        assert_eq!(compose.variables(), [("A".to_owned(), "a$b".to_owned())]);
        let (others, startup) = compose.others(None, &[("cache".into(), 6379)]);
        let cache = json!({
            "depends_on": {}, "links": [], "command": ["$$X"], "ports": ["6379:6379"],
            "extra_hosts": ["app:host-gateway", "db:host-gateway"],
        });
        assert_eq!(others["services"]["cache"], cache);
        assert_eq!(others["services"]["db"], json!({"network_mode": "host"}));
        assert_eq!(startup.services, ["cache", "db"]);
        assert_eq!(startup.awaited, ["db"]);
        assert_eq!(compose.others(Some(&[]), &[]).1.services, ["db"]);

        let containers = json!([{
            "Config": {"Labels": {"com.docker.compose.service": "cache"}},
            "NetworkSettings": {"Networks": {"default": {"IPAddress": "172.18.0.2"}}},
        }]);
        let hosts = with_services("::1 own\n", &startup, &containers);
        assert!(hosts.contains("172.18.0.2\tcache redis #") && hosts.contains("127.0.0.1\tdb #"));
        assert_eq!(with_services(&hosts, &startup, &containers), hosts);
    }
}
