//! `berth profile`.

mod collect;
mod keys;
mod plugins;

use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::account::Role;
use berth_protocol::profile::{ProfileEntry, ProfileScope, item_of};
use serde_json::json;

use self::collect::{Collected, LeftOut};
use crate::output::{self, Format, age, size, table};
use crate::{Context, input};

/// A longer list has a line for each skill or plugin, and not for each file.
const MAX_LISTED_FILES: usize = 100;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Send your instructions, skills, commands, subagents and plugins, in place of the last ones.
    /// Logins, keys, settings and history stay on this machine
    Push {
        /// The folder to read [default: the first of ~/.claude, ~/.codex, ~/.gemini and
        /// ~/.config/opencode that has any of those]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
        #[command(flatten)]
        whose: Whose,
        /// List every file that would be sent, and send nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask before sending, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
    /// List the files of your profile
    Show(Whose),
    /// Remove your profile
    Clear(Whose),
}

// The flag that chooses the profile.
#[derive(clap::Args)]
pub(crate) struct Whose {
    /// The team's profile, which every user's sessions get. Only an owner can change it
    #[arg(long)]
    team: bool,
}

impl Whose {
    fn scope(&self) -> ProfileScope {
        if self.team { ProfileScope::Team } else { ProfileScope::User }
    }

    fn name(&self) -> &'static str {
        if self.team { "the team's profile" } else { "your profile" }
    }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        match self {
            Self::Push { folder, whose, dry_run, yes } => {
                push(context, folder, &whose, dry_run, yes).await
            }
            Self::Show(whose) => {
                let profile = context.client().await?.profile(whose.scope()).await?;
                context.format.print(&profile, |profile| match profile.updated_at {
                    Some(time) => format!("{}Pushed {}.", list(&profile.files, false), age(time)),
                    None => {
                        let flag = if whose.team { " DIR --team" } else { "" };
                        format!(
                            "There is nothing in {}. Fill it with: berth profile push{flag}",
                            whose.name()
                        )
                    }
                })
            }
            Self::Clear(whose) => {
                context.client().await?.clear_profile(whose.scope()).await?;
                let result = json!({"scope": whose.scope(), "cleared": true});
                context.format.print(&result, |_| format!("Cleared {}.", whose.name()))
            }
        }
    }
}

async fn push(
    context: &Context,
    folder: Option<PathBuf>,
    whose: &Whose,
    dry_run: bool,
    yes: bool,
) -> Result<()> {
    let scope = whose.scope();
    let Collected { folder, content, left_out } = collect::from(folder, scope)?;
    let files = content.check(scope)?;
    let listing = format!("From {}:\n{}", folder.display(), list(&files, dry_run));
    let listing = format!("{listing}{}", describe_left_out(&left_out));
    match context.format {
        Format::Text => output::write(listing)?,
        Format::Json => output::note(output::sanitize(listing.trim_end())),
    }
    let bytes = size(files.iter().map(|file| file.bytes).sum());
    let total = format!("{} ({bytes})", count(files.len()));
    if !dry_run {
        let client = context.client().await?;
        if whose.team && client.me().await?.role != Role::Owner {
            fail!(
                OwnerRoleRequired,
                "only a user with the role owner can change the team's profile"
            );
        }
        if !yes && !input::confirm(&format!("Send {total} as {}?", whose.name()))? {
            fail!(Cancelled, "nothing was sent");
        }
        client.put_profile(scope, &content).await?;
    }
    let result = json!({
        "scope": scope, "folder": folder.to_string_lossy(), "files": files, "left_out": left_out,
        "sent": !dry_run,
    });
    context.format.print(&result, |_| match dry_run {
        true => format!("This would send {total}. Nothing was sent."),
        false => format!("Sent {total} as {}. Each session gets it as it starts.", whose.name()),
    })
}

fn count(files: usize) -> String {
    format!("{files} file{}", if files == 1 { "" } else { "s" })
}

fn list(files: &[ProfileEntry], lists_all: bool) -> String {
    let is_grouped = !lists_all && files.len() > MAX_LISTED_FILES;
    let groups =
        files.chunk_by(|one, next| is_grouped && item_of(&one.path) == item_of(&next.path));
    let rows = groups.map(|group| {
        let name = match group {
            [file] => file.path.clone(),
            _ => format!("{}/ ({})", item_of(&group[0].path), count(group.len())),
        };
        let kind = group[0].kind.as_str().replace('_', " ");
        [kind, size(group.iter().map(|file| file.bytes).sum()), name]
    });
    table(["KIND", "SIZE", "PATH"], rows, "")
}

fn describe_left_out(left_out: &[LeftOut]) -> String {
    let lines = left_out.iter().map(|LeftOut { path, reason }| format!("  {path}: {reason}\n"));
    let lines: String = lines.collect();
    if lines.is_empty() { lines } else { format!("Left out:\n{lines}") }
}
