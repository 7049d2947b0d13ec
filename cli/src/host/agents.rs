//! The part of `berth agent` that packs a layer on this machine.

use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::ErrorCode;
use berth_protocol::agent::{AgentImport, Architecture, Package};
use berth_protocol::client::Client;
use berth_protocol::environment::AgentKind;

use crate::Context;
use crate::commands::agent::describe_install;
use crate::error::OrCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store a copy of an agent that was installed elsewhere, for a site with no package registry.
    /// Owners only
    Import {
        /// The agent's name
        name: AgentKind,
        /// A folder, or a tar of one, that has the agent's program in bin/
        path: PathBuf,
        /// The version that the copy is. It becomes pinned [default: the version that sessions use]
        #[arg(long)]
        version: Option<String>,
        /// The CPU architecture that the copy is for: x86_64 or aarch64 [default: this machine's]
        #[arg(long, value_name = "ARCHITECTURE")]
        arch: Option<Architecture>,
    },
}

impl Command {
    pub(crate) async fn execute(self, context: &Context, client: &Client) -> Result<()> {
        let Self::Import { name, path, version, arch } = self;
        let architecture = arch.map_or_else(Architecture::current, Ok)?;
        let program = Package::of(name).map(|package| format!("bin/{}", package.command[0]));
        let packing = berth_sandbox::import_folder(path, program, std::env::temp_dir());
        let packed = packing.await.or_code(ErrorCode::InvalidArguments)?;
        client.upload_blob(packed.layer.digest, packed.open()?).await?;
        let import = AgentImport { version, architecture, layer: packed.layer };
        context.format.print(&client.import_agent(name, &import).await?, describe_install)
    }
}
