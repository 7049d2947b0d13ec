//! Merging all settings into a [`Container`], and naming what is left out.

use std::fs;

use anyhow::{Context, Result};
use berth_protocol::variables::Variables;
use serde_json::Value;

use crate::config::text;
use crate::definition::Definition;
use crate::image::{DEFAULT_PATH, Settings};
use crate::metadata::{self, Metadata};
use crate::substitute::Substitution;
use crate::users::Account;
use crate::{CONTAINER_FILE, Container, Inputs, Request, Task, features, inputs, workspace};

pub(crate) fn configure(definition: &Definition, request: &Request, inputs: Inputs) -> Result<()> {
    let image = Settings::load()?;
    let entries = metadata::entries(definition, &image, &definition.substitution)?;
    let users = metadata::users(&entries, definition, &image);
    let container_user = Account::find(&users.container).context("containerUser")?;
    let remote_user = Account::find(&users.remote).context("remoteUser")?;
    let (entries, variables) = merge(definition, &image, &remote_user)?;

    let mut refused = refused(definition, &entries);
    let layout = workspace::prepare(definition, &entries, &request.checkouts, &remote_user)?;
    refused.extend(layout.refused);
    let then_relink = |mut steps: Vec<Vec<Task>>| {
        if !steps.is_empty() {
            steps.extend(layout.relinks.iter().map(|task| vec![task.clone()]));
        }
        steps
    };
    let ports = ports(definition, &entries);
    let has_services = match &definition.compose {
        Some(compose) => compose.write_services(&definition.config, &ports)?,
        None => false,
    };
    let wait_for = metadata::last(&entries, |it| &it.wait_for);
    let container = Container {
        inputs,
        commit: inputs::git(&definition.root, &["rev-parse", "HEAD"])?.trim().into(),
        remote_user: remote_user.unless_root(),
        container_user: container_user.unless_root(),
        directory: definition.substitution.workspace_folder.clone(),
        variables,
        remote_names: entries.iter().flat_map(|it| it.remote_env.keys().cloned()).collect(),
        probes_shell: metadata::last(&entries, |it| &it.user_env_probe) != Some("none"),
        has_services,
        entrypoint: entrypoint(definition, &entries, &image),
        on_create: then_relink(metadata::steps(&entries, "onCreateCommand", |it| {
            &it.on_create_command
        })),
        update_content: then_relink(metadata::steps(&entries, "updateContentCommand", |it| {
            &it.update_content_command
        })),
        post_create: then_relink(metadata::steps(&entries, "postCreateCommand", |it| {
            &it.post_create_command
        })),
        post_start: metadata::steps(&entries, "postStartCommand", |it| &it.post_start_command),
        post_attach: metadata::steps(&entries, "postAttachCommand", |it| &it.post_attach_command),
        waits_for_post_start: matches!(wait_for, Some("postStartCommand" | "postAttachCommand")),
        lacks_privileges: asks_for_privileges(definition, &entries),
        ports: ports.iter().map(|(_, port)| *port).collect(),
        notices: notices(&refused, &image, request.has_docker),
    };
    Ok(fs::write(CONTAINER_FILE, serde_json::to_vec(&container)?)?)
}

/// Returns the entries with `${containerEnv:…}` replaced, and the variables of commands.
pub(crate) fn merge(
    definition: &Definition,
    image: &Settings,
    user: &Account,
) -> Result<(Vec<Metadata>, Variables)> {
    let entries_for = |variables: &Variables| {
        let container_variables = Some(variables.clone());
        let substitution = Substitution { container_variables, ..definition.substitution.clone() };
        metadata::entries(definition, image, &substitution)
    };
    let mut variables = image.variables.clone();
    variables.extend(definition.compose.iter().flat_map(|compose| compose.variables()));
    for entry in entries_for(&variables)? {
        variables.extend(entry.container_env.iter().map(|(name, it)| (name.clone(), text(it))));
    }
    variables.entry("HOME".into()).or_insert(user.home.clone());
    variables.entry("USER".into()).or_insert(user.name.clone());
    if user.shell.ends_with("/zsh") {
        variables.entry("SHELL".into()).or_insert(user.shell.clone());
    }
    let entries = entries_for(&variables)?;
    for (name, value) in entries.iter().flat_map(|entry| &entry.remote_env) {
        match value {
            Value::Null => variables.remove(name),
            value => variables.insert(name.clone(), text(value)),
        };
    }
    // berth must find bash and git, whatever the file has done to the path.
    let path = variables.entry("PATH".into()).or_default();
    if !path.split(':').any(|dir| matches!(dir, "/usr/bin" | "/bin")) {
        *path = format!("{path}:{DEFAULT_PATH}").trim_start_matches(':').into();
    }
    Ok((entries, variables))
}

fn entrypoint(definition: &Definition, entries: &[Metadata], image: &Settings) -> Option<Task> {
    let mut lines: Vec<_> = entries.iter().filter_map(|it| it.entrypoint.as_deref()).collect();
    let overrides = entries.iter().rev().find_map(|entry| entry.override_command);
    let (directory, command) = match &definition.compose {
        Some(compose) if overrides != Some(true) => compose.command(image),
        None if overrides == Some(false) => {
            (image.directory.clone(), [&image.entrypoint[..], &image.command[..]].concat())
        }
        _ => Default::default(),
    };
    if !command.is_empty() {
        lines.push(r#"cd "/$0" && "$@" >/tmp/devcontainer-command.log 2>&1 &"#);
    }
    let shell = vec!["/bin/sh".to_owned(), "-c".into(), lines.join("\n"), directory];
    let title = "the dev container's entry point".to_owned();
    (!lines.is_empty()).then(|| Task { title, argv: [shell, command].concat() })
}

/// The ports of `forwardPorts` and `appPort`, each with its Compose service if it names one.
pub(crate) fn ports(definition: &Definition, entries: &[Metadata]) -> Vec<(String, u16)> {
    let forwarded = entries.iter().flat_map(|entry| &entry.forward_ports).map(text);
    let published = text(&definition.config.app_port);
    let published = published.split(',').filter_map(|it| it.rsplit(':').next()).map(String::from);
    let mut ports = Vec::new();
    for given in forwarded.chain(published) {
        let (service, port) = given.rsplit_once(':').unwrap_or(("", given.as_str()));
        let port = port.trim_end_matches("/tcp").parse::<u16>().ok();
        ports.extend(port.map(|port| (service.to_owned(), port)).filter(|it| !ports.contains(it)));
    }
    ports.truncate(berth_protocol::tunnel::MAX_LISTED_PORTS);
    ports
}

/// Names each setting that reaches for the host.
pub(crate) fn refused(definition: &Definition, entries: &[Metadata]) -> Vec<String> {
    let with_values = |key: &str, values: &[String]| {
        (!values.is_empty()).then(|| format!("{key} ({:.200})", values.join(" ")))
    };
    let config = &definition.config;
    let mut names = Vec::new();
    names.extend(
        (!text(&config.initialize_command).is_empty()).then(|| "initializeCommand".to_owned()),
    );
    names.extend(with_values("runArgs", &config.run_args));
    names.extend(with_values("build.options", &config.build.options));
    for (index, entry) in entries.iter().enumerate() {
        let targets = entry.mounts.iter().map(|mount| workspace::Mount::parse(mount).target);
        let gpu = &entry.host_requirements["gpu"];
        let asked = [
            with_values("mounts", &targets.collect::<Vec<_>>()),
            entry.privileged.then(|| "privileged".into()),
            with_values("capAdd", &entry.cap_add),
            with_values("securityOpt", &entry.security_opt),
            (gpu.is_object() || *gpu == true).then(|| "hostRequirements.gpu".into()),
        ];
        let is_own = index + 1 == entries.len();
        let origin = if is_own { String::new() } else { format!(" of {}", entry.origin) };
        names.extend(asked.into_iter().flatten().map(|name| name + &origin));
    }
    names.extend(definition.compose.iter().flat_map(|compose| compose.refused()));
    names.extend(definition.host_references());
    names
}

fn asks_for_privileges(definition: &Definition, entries: &[Metadata]) -> bool {
    let is_flag = |arg: &String| arg.starts_with("--privileged") || arg.starts_with("--cap-add");
    let mut services = definition.compose.iter().map(|compose| &compose.service);
    entries.last().is_some_and(|own| own.privileged || !own.cap_add.is_empty())
        || definition.config.run_args.iter().any(is_flag)
        || services.any(|service| service["privileged"] == true || service["cap_add"].is_array())
}

fn notices(refused: &[String], image: &Settings, has_docker: bool) -> Vec<String> {
    let mut notices = Vec::new();
    if !refused.is_empty() {
        notices.push(format!(
            "berth refuses the dev container's settings that reach for the host, and the session \
             runs without them: {:.2000}.",
            refused.join(", ")
        ));
    }
    let mut ids = image.metadata.iter().filter_map(|entry| entry["id"].as_str());
    let wants_docker = image.wants_docker
        || ids.any(features::installs_docker)
        || refused.iter().any(|name| name.contains("docker.sock") || name.contains("docker-host"));
    if wants_docker && !has_docker {
        notices.push(
            "The dev container asks for Docker, which this environment does not have. Turn it on \
             with: berth env update ENV --docker"
                .into(),
        );
    }
    notices
}
