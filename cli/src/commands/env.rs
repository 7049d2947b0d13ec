//! `berth env`.

mod consequences;
mod show;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use berth_protocol::environment::{
    AgentKind, Environment, EnvironmentSpec, Inspect, NetworkLevel, RefusedHost, UsedBy,
};
use berth_protocol::patch::Patch;
use berth_protocol::{HostRule, variables};

use crate::output::{self, list, table};
use crate::{Context, input};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create an environment
    Create(Box<Settings>),
    /// Change the settings that are given, and keep the others
    Update(Box<Update>),
    /// Create or replace the environments and routines that a file declares: all of them, or none
    Apply(super::apply::Apply),
    /// List your environments and the shared ones
    #[command(alias = "ls")]
    List {
        /// List the archived ones instead, with their ids
        #[arg(long)]
        archived: bool,
    },
    /// Show an environment, with its credentials, snapshots and allowed hosts
    #[command(alias = "view")]
    Show {
        #[command(flatten)]
        named: Named,
        /// List every trusted host, and show long scripts and lists whole
        #[arg(short, long)]
        all: bool,
    },
    /// Make it the default for your sessions
    Use(Named),
    /// Stop new sessions from starting in it
    Archive(Named),
    /// Bring an archived one back, with its settings and credentials
    Unarchive(Named),
    /// Remove it with its credentials and snapshots. No routine or open session may be using it
    #[command(alias = "rm")]
    Delete {
        #[command(flatten)]
        named: Named,
        /// Do not ask for confirmation on a terminal
        #[arg(short, long)]
        yes: bool,
    },
    /// Forget its snapshots, so that the next session runs setup again
    Rebuild(Named),
    /// List the hosts that your sessions in it were refused, and the command that would allow them
    Suggest(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The environment's name or id
    name: String,
}

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The environment's name
    name: String,
    /// The image to start from [default: default]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// claude or shell [default: claude]
    #[arg(long)]
    agent: Option<AgentKind>,
    /// none, trusted, full or custom [default: trusted]
    #[arg(long, value_name = "LEVEL")]
    network: Option<NetworkLevel>,
    /// The hosts to allow, at custom or beyond trusted. Repeatable; *.example.com means its
    /// subdomains
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow: Vec<HostRule>,
    /// At custom, allow the trusted hosts too
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    include_trusted: Option<bool>,
    /// Which TLS connections the proxy terminates: needed or all [default: needed]
    #[arg(long, value_name = "WHICH")]
    inspect: Option<Inspect>,
    /// Below full, let the agent ask the model's servers to fetch for it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_model_fetch: Option<bool>,
    /// Branches that sessions may push besides their own, such as fix/*. Repeatable
    #[arg(long, value_name = "PATTERN")]
    push_branch: Vec<String>,
    /// Variables, one KEY=value a line. Sessions can read them: keep secrets in `berth credential`
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Set one variable, and keep the others. Repeatable
    #[arg(long = "env", value_name = "KEY=VALUE", value_parser = input::variable)]
    variables: Vec<(String, String)>,
    /// A bash script whose result is cached as a snapshot
    #[arg(long, value_name = "FILE")]
    setup_script: Option<PathBuf>,
    /// A path or glob in the repository whose change rebuilds the snapshot. Repeatable
    #[arg(long, value_name = "PATH")]
    cache_key_file: Vec<String>,
    /// How long each of checkout, setup and the start script may take [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = input::seconds)]
    setup_timeout: Option<u64>,
    /// A bash script that runs at every start, for services
    #[arg(long, value_name = "FILE")]
    start_script: Option<PathBuf>,
    /// How long a session may be idle before it is suspended [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = input::seconds)]
    idle_timeout: Option<u64>,
    /// Declare that the setup script writes only to /workspace and /root, so that sidecar pods can
    /// cache it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    setup_in_volumes: Option<bool>,
    /// Give commits a trailer that links to their session [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    commit_trailer: Option<bool>,
    /// Check out only this many commits of each branch, for a very large repository. 0 is all of
    /// them [default: 0]
    #[arg(long, value_name = "N")]
    clone_depth: Option<u32>,
    /// A sandbox's CPUs [default: 4]
    #[arg(long, value_name = "N")]
    cpus: Option<f64>,
    /// A sandbox's memory [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = input::bytes)]
    memory: Option<u64>,
    /// The most that a sandbox may write, or 0 for the default [default: a third of the runner's
    /// disk, at most 100GiB]
    #[arg(long, value_name = "SIZE", value_parser = input::bytes)]
    disk: Option<u64>,
    /// The pool whose runners take its sessions [default: default]
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
    /// Let every user start sessions in it. For owners
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shared: Option<bool>,
}

#[derive(clap::Args)]
pub(crate) struct Update {
    #[command(flatten)]
    settings: Settings,
    /// Allow one more host, where --allow replaces the list. Repeatable
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    add_allow: Vec<HostRule>,
    /// Take a host off the list. Repeatable
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    remove_allow: Vec<HostRule>,
    /// Remove a variable. Repeatable
    #[arg(long, value_name = "KEY")]
    remove_env: Vec<String>,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let format = context.format;
        let said = |what: &'static str| {
            move |environment: &Environment| format!("{} {what}.", environment.spec.name)
        };
        match self {
            Self::Create(settings) => {
                let spec = EnvironmentSpec { name: settings.name.clone(), ..Default::default() };
                let spec = settings.apply_to(spec)?.normalised()?;
                format.print(
                    &context.client().await?.create_environment(&spec).await?,
                    |Environment { spec, .. }| {
                        format!("{} is created, at the network level {}.", spec.name, spec.network)
                    },
                )
            }
            Self::Update(update) => {
                let client = context.client().await?;
                let Environment { id, spec, .. } =
                    client.environment(&update.settings.name).await?.environment;
                let (allowed_before, is_replacing) =
                    (spec.allow.clone(), !update.settings.allow.is_empty());
                let given = [&update.settings.allow[..], &update.add_allow[..]].concat();
                let is_given_trusted = update.settings.include_trusted.is_some();
                let is_unsharing = spec.shared && update.settings.shared == Some(false);
                let was_team_default =
                    is_unsharing && consequences::is_team_default(&client, &spec).await?;
                let updated =
                    client.update_environment(id.as_str(), &update.patch(spec.clone())?).await?;
                consequences::warn_of_reopened(&spec, &updated.spec, &given, is_given_trusted);
                if is_unsharing {
                    let others = updated
                        .used_by
                        .clone()
                        .map(|used_by| UsedBy { routines: Vec::new(), ..used_by });
                    consequences::warn_of_closing(others.as_ref(), was_team_default);
                }
                let dropped = list(
                    allowed_before
                        .iter()
                        .filter(|rule| updated.spec.allow.binary_search(rule).is_err()),
                    ", ",
                );
                if is_replacing && !dropped.is_empty() {
                    output::note(format_args!(
                        "--allow replaced the list (--add-allow adds to it), and dropped: {dropped}"
                    ));
                }
                format.print(&updated, said("is updated"))
            }
            Self::Apply(apply) => apply.execute(context).await,
            Self::List { archived: true } => format.print(
                &context.client().await?.archived_environments().await?,
                |environments| {
                    let row = |one: &Environment| {
                        [one.spec.name.clone(), one.id.to_string(), output::age(one.created_at)]
                    };
                    table(
                        ["NAME", "ID", "CREATED"],
                        environments.iter().map(row),
                        "No archived environments.",
                    )
                },
            ),
            Self::List { archived: false } => {
                format.print(&context.client().await?.environments().await?, |environments| {
                    let row = |Environment { spec, default, .. }: &Environment| {
                        let notes = list(
                            [(*default, "default"), (spec.shared, "shared")]
                                .iter()
                                .filter(|(is, _)| *is)
                                .map(|(_, note)| note),
                            ", ",
                        );
                        [
                            spec.name.clone(),
                            spec.image.clone(),
                            spec.agent.to_string(),
                            spec.network.to_string(),
                            notes,
                        ]
                    };
                    table(
                        ["NAME", "IMAGE", "AGENT", "NETWORK", ""],
                        environments.iter().map(row),
                        "No environments.",
                    )
                })
            }
            Self::Show { named, all } => format
                .print(&context.client().await?.environment(&named.name).await?, |detail| {
                    show::describe(detail, all)
                }),
            Self::Delete { named, yes } => {
                let client = context.client().await?;
                let Environment { id, spec, .. } =
                    client.environment(&named.name).await?.environment;
                if !yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
                    let question = format!(
                        "Delete {} with its scripts, credentials and snapshots?",
                        spec.name
                    );
                    ensure!(
                        dialoguer::Confirm::new()
                            .with_prompt(question)
                            .default(false)
                            .wait_for_newline(true)
                            .interact()?,
                        "nothing was deleted"
                    );
                }
                client.delete_environment(id.as_str()).await?;
                format.print(
                    &serde_json::json!({"id": id, "name": spec.name, "deleted": true}),
                    |_| format!("{} is deleted.", spec.name),
                )
            }
            Self::Suggest(named) => {
                let client = context.client().await?;
                let (spec, refused) = (
                    client.environment(&named.name).await?.environment.spec,
                    client.refused_hosts(&named.name).await?,
                );
                let command = (!refused.is_empty()).then(|| allowing_command(&spec, &refused));
                format.print(&serde_json::json!({"hosts": refused, "command": command}), |_| {
                    let rows =
                        refused.iter().map(|one| [one.host.to_string(), one.count.to_string()]);
                    table(
                        ["HOST", "REFUSALS"],
                        rows,
                        "Nothing was refused that is not allowed now.",
                    ) + &command.map_or(String::new(), |command| {
                        format!("\nAllow only those that you expect:\n{command}")
                    })
                })
            }
            Self::Use(named) => format.print(
                &context.client().await?.use_environment(&named.name).await?,
                said("is your default"),
            ),
            Self::Archive(named) => {
                let client = context.client().await?;
                let old = client.environment(&named.name).await?.environment;
                let was_team_default = consequences::is_team_default(&client, &old.spec).await?;
                let archived = client.archive_environment(old.id.as_str()).await?;
                consequences::warn_of_closing(archived.used_by.as_ref(), was_team_default);
                if old.default {
                    consequences::warn_of_new_default(&client).await?;
                }
                output::note(format_args!("To undo this: berth env unarchive {}", archived.id));
                format.print(&archived, said("is archived"))
            }
            Self::Unarchive(named) => format.print(
                &context.client().await?.unarchive_environment(&named.name).await?,
                said("is unarchived"),
            ),
            Self::Rebuild(named) => format.print(
                &context.client().await?.rebuild_environment(&named.name).await?,
                said("will run its setup at the next start"),
            ),
        }
    }
}

impl Settings {
    fn apply_to(self, old: EnvironmentSpec) -> Result<EnvironmentSpec> {
        let network = self.network.unwrap_or(old.network);
        if network == NetworkLevel::None
            && (!self.allow.is_empty() || self.include_trusted == Some(true))
        {
            bail!("the network level none allows no hosts. Add --network custom");
        }
        let script = |file: Option<PathBuf>, what| {
            file.map(|file| input::read_script(&file, what)).transpose()
        };
        let mut variables = self
            .env_file
            .map(|file| input::read_variables(&file))
            .transpose()?
            .unwrap_or(old.variables);
        variables.extend(variables::unique(self.variables)?);
        Ok(EnvironmentSpec {
            name: old.name,
            image: self.image.unwrap_or(old.image),
            agent: self.agent.unwrap_or(old.agent),
            network,
            allow: if self.allow.is_empty() { old.allow } else { self.allow },
            include_trusted: self.include_trusted.unwrap_or(old.include_trusted),
            inspect: self.inspect.unwrap_or(old.inspect),
            allow_model_fetch: self.allow_model_fetch.unwrap_or(old.allow_model_fetch),
            variables,
            setup_script: script(self.setup_script, "the setup script")?.or(old.setup_script),
            push_branches: replaced(old.push_branches, self.push_branch),
            cache_key_files: replaced(old.cache_key_files, self.cache_key_file),
            setup_timeout_secs: self.setup_timeout.unwrap_or(old.setup_timeout_secs),
            start_script: script(self.start_script, "the start script")?.or(old.start_script),
            idle_timeout_secs: self.idle_timeout.unwrap_or(old.idle_timeout_secs),
            setup_in_volumes: self.setup_in_volumes.unwrap_or(old.setup_in_volumes),
            commit_trailer: self.commit_trailer.unwrap_or(old.commit_trailer),
            clone_depth: self.clone_depth.map_or(old.clone_depth, std::num::NonZero::new),
            cpus: self.cpus.unwrap_or(old.cpus),
            memory_bytes: self.memory.unwrap_or(old.memory_bytes),
            disk_bytes: self.disk.or(old.disk_bytes).filter(|bytes| *bytes > 0),
            shared: self.shared.unwrap_or(old.shared),
            pool: self.pool.or(old.pool),
            version: old.version,
        })
    }
}

/// A repeatable flag replaces its whole list, and an empty value clears it.
fn replaced(old: Vec<String>, given: Vec<String>) -> Vec<String> {
    if given.is_empty() {
        old
    } else {
        given.into_iter().filter(|value| !value.is_empty()).collect()
    }
}

impl Update {
    fn patch(self, old: EnvironmentSpec) -> Result<Patch> {
        let mut spec = self.settings.apply_to(old.clone())?;
        if spec.network == NetworkLevel::None && !self.add_allow.is_empty() {
            bail!("the network level none allows no hosts. Add --network custom");
        } else if let Some(absent) =
            self.remove_allow.iter().find(|rule| !spec.allow.contains(rule))
        {
            bail!("{absent} is not on the list of {}. See it with: berth env show", spec.name);
        }
        if let Some(absent) = self.remove_env.iter().find(|key| !spec.variables.contains_key(*key))
        {
            bail!(
                "{} has no variable {absent:?}. See its variables with: berth env show",
                spec.name
            );
        }
        spec.variables.retain(|key, _| !self.remove_env.contains(key));
        // The server edits the list, so that hosts which others add or remove meanwhile stay that
        // way.
        let mut patch = Patch::between(&old, &spec.normalised()?);
        patch
            .remove
            .insert("allow".into(), serde_json::json!(BTreeSet::from_iter(self.remove_allow)));
        patch.add.insert("allow".into(), serde_json::json!(self.add_allow));
        Ok(patch)
    }
}

/// Names and hosts hold no quotes, and nothing else that a shell acts on but spaces.
fn allowing_command(spec: &EnvironmentSpec, refused: &[RefusedHost]) -> String {
    let name = if spec.name.contains(' ') { format!("'{}'", spec.name) } else { spec.name.clone() };
    let level = if spec.network == NetworkLevel::None { " --network custom" } else { "" };
    format!(
        "berth env update {name}{level} --add-allow {}",
        list(refused.iter().map(|one| &one.host), ",")
    )
}
