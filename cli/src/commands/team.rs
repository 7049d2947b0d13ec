//! `berth team` and `berth audit`.

use anyhow::Result;
use berth_protocol::HostRule;
use berth_protocol::environment::NetworkLevel;
use berth_protocol::patch::Patch;
use berth_protocol::team::Team;
use jiff::tz::TimeZone;

use crate::output::{self, fields, list, size};
use crate::{Context, input, times};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Show the default environment, and the ceilings on members' own environments
    Show,
    /// Change the settings that are given, and keep the others. For owners
    Set(Settings),
    /// Seal every stored secret with a new key, while the server runs. For owners
    RotateKey,
}

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The shared environment of users who have chosen none
    #[arg(long, value_name = "ENV")]
    default_environment: Option<String>,
    /// The widest network level: none, trusted, custom or full
    #[arg(long, value_name = "LEVEL")]
    max_network: Option<NetworkLevel>,
    /// A host that nothing opens. Repeatable, and replaces the list
    #[arg(long, value_name = "HOST[:PORT]")]
    deny: Vec<HostRule>,
    /// An image that may be used, where no other may. Repeatable, and replaces the list
    #[arg(long, value_name = "NAME")]
    image: Vec<String>,
    /// The most CPUs of a sandbox
    #[arg(long, value_name = "N", value_parser = |text: &str| text.parse::<f64>().ok().filter(|cpus| cpus.is_finite()).ok_or("give a number"))]
    max_cpus: Option<f64>,
    /// Its most memory
    #[arg(long, value_name = "SIZE", value_parser = input::bytes)]
    max_memory: Option<u64>,
    /// The most that it may write
    #[arg(long, value_name = "SIZE", value_parser = input::bytes)]
    max_disk: Option<u64>,
    /// Take a setting away. Repeatable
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
}

impl Settings {
    fn over(self, mut team: Team) -> Team {
        fn change<T: Default + PartialEq>(old: &mut T, given: T, is_unset: bool) {
            if is_unset || given != T::default() {
                *old = given;
            }
        }
        let (ceilings, unset) = (&mut team.ceilings, |setting| self.unset.contains(&setting));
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
        team
    }
}

fn describe(Team { default_environment, ceilings, .. }: &Team) -> String {
    fields([
        ("Default", default_environment.clone().unwrap_or("each user's own".into())),
        ("Widest network", ceilings.network.map_or("no ceiling".into(), |level| level.to_string())),
        ("Denied hosts", list(&ceilings.denied_hosts, "\n")),
        ("Images", list(&ceilings.images, ", ")),
        ("Most CPUs", list(ceilings.cpus, "")),
        ("Most memory", list(ceilings.memory_bytes.map(size), "")),
        ("Most disk", list(ceilings.disk_bytes.map(size), "")),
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
                    &client.update_team(&Patch::between(&old, &settings.over(old.clone()))).await?,
                    describe,
                )
            }
            Self::RotateKey => format.print(&client.rotate_sealing_key().await?, |done| {
                format!(
                    "The key is now {}, and {} secrets were sealed again.",
                    done.key_id, done.resealed
                )
            }),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Audit {
    /// A date, a time, or how long ago, such as 7d
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
}

impl Audit {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let since =
            self.since.map(|text| times::read(&text, &TimeZone::system(), -1)).transpose()?;
        let (client, mut last) = (context.client().await?, None::<String>);
        loop {
            let page = client.audit(since, last.as_deref()).await?;
            for entry in &page {
                output::write(serde_json::to_string(entry)? + "\n")?;
            }
            let Some(entry) = page.last() else { return Ok(()) };
            last = Some(entry.id.clone());
        }
    }
}
