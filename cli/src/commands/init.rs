//! `berth init`.

use std::io::Write;

use anyhow::{Context as _, Result};
use berth_detect::{Detection, Files, Target};
use berth_protocol::environment::EnvironmentSpec;
use serde_json::json;

use crate::checkout::Checkout;
use crate::output::{self, join};
use crate::{Context, manifest};

#[derive(clap::Args)]
pub(crate) struct Init {
    /// A name for the environment [default: the repository's name]
    #[arg(long)]
    name: Option<String>,
    /// Use the project's devcontainer.json instead of a setup script
    #[arg(long)]
    devcontainer: bool,
    /// Leave out the project's Compose services, and Docker
    #[arg(long, conflicts_with = "devcontainer")]
    no_services: bool,
    /// Print the file, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace an existing berth.yaml
    #[arg(short, long)]
    force: bool,
}

impl Init {
    pub(crate) fn execute(self, context: &Context) -> Result<()> {
        let checkout = Checkout::find(".".as_ref())?;
        let files = Files::of_checkout(checkout.root())
            .with_context(|| failure!(GitFailed, "cannot list the checkout's files"))?;
        let mut found = berth_detect::detect(&files, &[], Target::DefaultImage);
        if self.no_services {
            (found.services, found.uses_testcontainers) = (None, false);
        }
        require!(
            !self.devcontainer || found.devcontainer.is_some(),
            InvalidArguments,
            "this checkout has no .devcontainer/devcontainer.json. Leave out --devcontainer"
        );
        let uses_devcontainer = found.devcontainer.is_some()
            && (self.devcontainer || (found.summary.is_empty() && !self.no_services));
        let name = self.name.clone().unwrap_or_else(|| environment_name(&checkout.project_name()));
        EnvironmentSpec { name: name.clone(), ..Default::default() }.normalised()?;
        let text = render(&name, &found, uses_devcontainer);
        manifest::check(&text).context("berth cannot describe this checkout")?;
        if !self.dry_run {
            self.write(&checkout, &text)?;
        }

        found.warnings.iter().for_each(|warning| output::warn(warning));
        let mut summary = found.summary.clone();
        if uses_devcontainer {
            summary = vec!["a dev container".into()];
        } else if let Some(services) = &found.services {
            summary.push(format!("{} in {}", services.names.join(", "), services.file));
        }
        if summary.is_empty() {
            output::warn("found no project that berth knows. Write its setup script yourself.");
        } else if found.check.is_none() {
            output::warn("found no tests. If there are some, add their command as `check`.");
        }
        let result = json!({
            "path": checkout.manifest().to_string_lossy(),
            "written": !self.dry_run,
            "environment": name,
            "detected": summary,
            "check": found.check,
            "warnings": found.warnings,
            "content": text,
        });
        context.format.print(&result, |_| {
            if self.dry_run {
                return text.clone();
            }
            let offer = match found.devcontainer.is_some() && !uses_devcontainer {
                true => "To use the project's dev container instead: berth init --force --devcontainer\n",
                false => "",
            };
            format!(
                "{}Wrote berth.yaml:\n\n{text}\n{offer}Commit it, and start a session with: berth \
                 --cloud TASK",
                join(summary.iter().map(|line| format!("Found {line}.\n")), "")
            )
        })
    }

    /// The file appears whole or not at all, and a link in its place is never followed.
    fn write(&self, checkout: &Checkout, text: &str) -> Result<()> {
        let path = checkout.manifest();
        let write = || -> std::io::Result<()> {
            let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
            let mut file =
                tempfile::Builder::new().permissions(permissions).tempfile_in(checkout.root())?;
            file.write_all(text.as_bytes())?;
            let kept = if self.force { file.persist(&path) } else { file.persist_noclobber(&path) };
            kept.map(drop).map_err(|error| error.error)
        };
        match write() {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => fail!(
                FileExists,
                "{} exists already. To see what berth would write, add --dry-run. To replace the \
                 whole file, add --force",
                path.display()
            ),
            other => other.with_context(|| format!("cannot write {}", path.display())),
        }
    }
}

/// A valid name that is not that of the environment which every user has.
fn environment_name(repository: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "-.".contains(c) { c } else { '-' };
    let name: String = repository.chars().map(plain).take(60).collect();
    match name.trim_matches(|c: char| !c.is_alphanumeric()) {
        name if name.is_empty() || name.eq_ignore_ascii_case("default") => "project".into(),
        name => name.into(),
    }
}

/// A YAML scalar, with quotes only if it needs them. JSON's strings are YAML too.
fn scalar(text: &str, also_plain: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || "(.".contains(c))
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "-_./".contains(c) || also_plain.contains(c))
        && !text.contains(": ")
        && !text.ends_with([':', ' '])
        && !["null", "true", "false"].contains(&text.to_lowercase().as_str());
    if is_plain { text.into() } else { json!(text).to_string() }
}

fn render(name: &str, found: &Detection, uses_devcontainer: bool) -> String {
    let command = |text: &str| scalar(text, " &()=:'*$~|{}");
    let mut lines = Vec::new();
    if let Some(devcontainer) = found.devcontainer.as_ref().filter(|_| uses_devcontainer) {
        let path = devcontainer.path.as_deref().map_or("true".into(), |path| scalar(path, ""));
        lines.push(format!("devcontainer: {path}"));
        lines.extend(devcontainer.needs_docker.then(|| "docker: true".into()));
    } else {
        let services = found.services.as_ref();
        let needs_docker = services.is_some() || found.uses_testcontainers;
        lines.extend(needs_docker.then(|| "docker: true".into()));
        let script = found.setup_script() + services.map_or("", |services| &services.pull);
        if script.is_empty() {
            lines.push("# setup_script: make install".into());
        } else {
            lines.push("setup_script: |".into());
            lines.extend(script.lines().map(|line| format!("  {line}")));
            let files = found.cache_key_files.iter().chain(services.map(|services| &services.file));
            let files = join(files.map(|file| scalar(file, "")), ", ");
            lines.extend((!files.is_empty()).then(|| format!("cache_key_files: [{files}]")));
        }
        lines
            .extend(services.map(|services| format!("start_script: {}", command(&services.start))));
    }
    lines.push(match &found.check {
        Some(check) => format!("check: {}", command(check)),
        None => "# check: make test".into(),
    });
    let settings = join(lines.iter().map(|line| format!("    {line}\n")), "");
    format!("environments:\n  {}:\n{settings}", scalar(name, ""))
}

#[cfg(test)]
mod tests {
    use berth_detect::DevContainer;

    use super::*;

    fn with_check(check: &str) -> Detection {
        let mut found = Detection::default();
        found.check = Some(check.into());
        found
    }

    #[test]
    fn any_name_and_command_read_back_as_they_were() {
        for repository in ["app", "null", "1.10", ".github", "env_x", "Default", "été: #1", "---"]
        {
            for check in ["npm test", "(cd 'a: b' && x)", "x #y", "'a' b", "go {{.Dir}} | x", "no"]
            {
                let name = environment_name(repository);
                let read = manifest::check(&render(&name, &with_check(check), false)).unwrap();
                let [spec] = &read.environments[..] else { panic!("one is declared") };
                assert_eq!((&spec.name, spec.check.as_deref()), (&name, Some(check)));
                assert_ne!(name, "Default");
            }
        }
    }

    #[test]
    fn a_dev_container_takes_the_place_of_the_scripts() {
        let mut found = with_check("npm test");
        found.devcontainer = Some(DevContainer { path: None, needs_docker: true });
        assert_eq!(
            render("app", &found, true),
            "environments:\n  app:\n    devcontainer: true\n    docker: true\n    check: npm test\n"
        );
    }

    #[test]
    fn a_checkout_with_nothing_to_detect_gets_a_valid_file() {
        assert!(manifest::check(&render("app", &Detection::default(), false)).is_ok());
    }
}
