//! `berth team`.

use anyhow::Result;
use berth_protocol::HostRule;
use berth_protocol::environment::NetworkLevel;
use berth_protocol::patch::Patch;
use berth_protocol::team::Team;

use crate::input::Switch;
use crate::output::{fields, join, size};
use crate::{Context, input};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Show the team's default environment, and the limits on members' private environments
    Show,
    /// Change the team's settings. Settings that you do not give stay the same. Owners only
    Set(Settings),
    /// Encrypt every stored secret again with a new sealing key, while the server keeps running.
    /// Owners only
    RotateKey,
}

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The shared environment to use for users who have not chosen one
    #[arg(long, value_name = "ENV")]
    default_environment: Option<String>,
    /// The highest network level that members may use: none, trusted, custom or full
    #[arg(long, value_name = "LEVEL")]
    max_network: Option<NetworkLevel>,
    /// Block this host, even if a member's environment allows it. Repeatable; replaces the list
    #[arg(long, value_name = "HOST[:PORT]")]
    deny: Vec<HostRule>,
    /// Allow only this image. Repeatable; replaces the list
    #[arg(long, value_name = "NAME")]
    image: Vec<String>,
    /// The maximum CPUs of a sandbox
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    max_cpus: Option<f64>,
    /// The maximum memory of a sandbox
    #[arg(long, value_name = "SIZE", value_parser = input::parse_bytes)]
    max_memory: Option<u64>,
    /// The maximum that a sandbox may write to disk
    #[arg(long, value_name = "SIZE", value_parser = input::parse_bytes)]
    max_disk: Option<u64>,
    /// Forbid --docker, which lets a container use more of the host's kernel
    #[arg(long, switch())]
    deny_docker: Option<bool>,
    /// Remove the setting of this flag. Repeatable
    #[arg(long, value_name = "FLAG", value_enum, ignore_case = true, value_delimiter = ',')]
    unset: Vec<Setting>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Setting {
    DefaultEnvironment,
    MaxNetwork,
    Deny,
    Image,
    MaxCpus,
    MaxMemory,
    MaxDisk,
    DenyDocker,
}

fn parse_cpus(text: &str) -> Result<f64, &'static str> {
    text.parse::<f64>()
        .ok()
        .filter(|cpus| cpus.is_finite())
        .ok_or("give a number, such as 2 or 0.5")
}

impl Settings {
    fn apply_to(self, mut team: Team) -> Team {
        fn change<T: Default + PartialEq>(old: &mut T, given: T, is_unset: bool) {
            if is_unset || given != T::default() {
                *old = given;
            }
        }
        let ceilings = &mut team.ceilings;
        let unset = |setting| self.unset.contains(&setting);
        change(
            &mut team.default_environment,
            self.default_environment,
            unset(Setting::DefaultEnvironment),
        );
        change(&mut ceilings.network, self.max_network, unset(Setting::MaxNetwork));
        change(&mut ceilings.denied_hosts, self.deny, unset(Setting::Deny));
        change(&mut ceilings.images, self.image, unset(Setting::Image));
        change(&mut ceilings.cpus, self.max_cpus, unset(Setting::MaxCpus));
        change(&mut ceilings.memory_bytes, self.max_memory, unset(Setting::MaxMemory));
        change(&mut ceilings.disk_bytes, self.max_disk, unset(Setting::MaxDisk));
        ceilings.deny_docker =
            self.deny_docker.unwrap_or(ceilings.deny_docker && !unset(Setting::DenyDocker));
        team
    }
}

fn describe(Team { default_environment, ceilings, .. }: &Team) -> String {
    fields([
        ("Default", default_environment.clone().unwrap_or("each user's own".into())),
        ("Max network", ceilings.network.map_or("no limit".into(), |level| level.to_string())),
        ("Denied hosts", join(&ceilings.denied_hosts, "\n")),
        ("Images", join(&ceilings.images, ", ")),
        ("Max CPUs", join(ceilings.cpus, "")),
        ("Max memory", join(ceilings.memory_bytes.map(size), "")),
        ("Max disk", join(ceilings.disk_bytes.map(size), "")),
        ("Docker", join(ceilings.deny_docker.then_some("denied"), "")),
    ])
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (context.client().await?, context.format);
        match self {
            Self::Show => format.print(&client.team().await?, describe),
            Self::Set(settings) => {
                let old = client.team().await?;
                format.print(
                    &client
                        .update_team(&Patch::between(&old, &settings.apply_to(old.clone())))
                        .await?,
                    describe,
                )
            }
            Self::RotateKey => format.print(&client.rotate_sealing_key().await?, |done| {
                format!(
                    "The sealing key is now {}. {} secrets were encrypted again.",
                    done.key_id, done.resealed
                )
            }),
        }
    }
}
