//! The layout of `berth --help`, and the command `berth manual`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::CommandFactory;
use serde_json::json;

use crate::{Cli, Context};

/// The headings of `berth --help`. A test checks that every command is here. A client-only build
/// does not have all of them.
pub(crate) const GROUPS: [(&str, &[&str]); 8] = [
    ("Sessions", &["run", "send", "session", "open"]),
    ("Inside a session", &["exec", "shell", "cp", "forward", "ssh-config", "ssh-proxy"]),
    (
        "Setup",
        &[
            "model",
            "agent",
            "profile",
            "git",
            "github",
            "init",
            "env",
            "credential",
            "connector",
            "image",
        ],
    ),
    ("Automation", &["routine", "auto-fix", "webhook", "mcp"]),
    ("Account and team", &["login", "logout", "token", "usage", "user", "team", "audit"]),
    ("Server", &["up", "down", "service", "doctor", "server", "backup", "restore", "migrate"]),
    ("Runners", &["pool", "self-hosted-runner", "spawn-runner", "proxy"]),
    ("Shell", &["completions", "manual"]),
];

/// Lays out the main help: the commands by group, each with the first sentence of its summary. The
/// flags that `run` also has are hidden.
pub(crate) fn grouped(mut berth: clap::Command) -> clap::Command {
    let (heading, literal) = (*berth.get_styles().get_header(), *berth.get_styles().get_literal());
    let mut groups = String::new();
    for (title, names) in GROUPS {
        for (at, command) in names.iter().filter_map(|name| berth.find_subcommand(name)).enumerate()
        {
            if at == 0 {
                groups += &format!("\n{heading}{title}:{heading:#}\n");
            }
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            let summary = about.split(". ").next().unwrap_or_default();
            let width = names.iter().map(|name| name.len()).fold(11, usize::max);
            groups += &format!("  {literal}{:width$}{literal:#}  {summary}\n", command.get_name());
        }
    }
    let shown = ["cloud", "print", "teleport", "yes", "output_format", "data_dir"];
    berth = berth.mut_args(|flag| {
        if shown.contains(&flag.get_id().as_str()) { flag } else { flag.hide(true) }
    });
    berth.help_template(format!(
        "{{about}}\n\n{heading}Usage:{heading:#} berth COMMAND [FLAGS]\n       berth --cloud TASK \
         [FLAGS]\n{groups}\n{heading}Flags:{heading:#}\n{{options}}{{after-help}}"
    ))
}

#[derive(clap::Args)]
pub(crate) struct Manual {
    /// The folder to write to, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Manual {
    pub(crate) fn execute(self, context: &Context) -> Result<()> {
        let folder = &self.folder;
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
        written.with_context(|| format!("cannot write to {}", folder.display()))?;
        context.format.print(&json!({"folder": folder}), |_| {
            format!("The manual pages are in {}.", folder.display())
        })
    }
}
