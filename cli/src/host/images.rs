//! The parts of `berth image` that pack layers or fetch a kernel on this machine.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use berth_protocol::account::Role;
use berth_protocol::client::Client;
use berth_protocol::image::Image;
use berth_protocol::limits;
use berth_sandbox::{LocalImage, RegistryAccess};
use indicatif::ProgressBar;

use super::sandboxes::KernelDir;
use crate::Context;
use crate::commands::image::describe;
use crate::input::SecretSource;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Add an image from a root filesystem (a folder or a tar) or an OCI archive
    Import {
        /// The name to give it
        name: String,
        /// The folder or archive
        path: PathBuf,
    },
    /// Add an image from an OCI registry
    #[command(allow_missing_positional = true)]
    Pull {
        /// The name to give it [default: the last part of its repository]
        name: Option<String>,
        /// Such as ghcr.io/acme/dev:latest
        reference: String,
        /// Log in as this user, with a password from stdin [default: the login that Docker has]
        #[arg(long)]
        username: Option<String>,
        #[command(flatten)]
        password: SecretSource,
        /// Use HTTP, and not HTTPS
        #[arg(long)]
        plain_http: bool,
    },
    /// Fetch the kernel that virtual machines boot, from this host's apt sources
    Kernel(KernelDir),
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let image = match self {
            Self::Kernel(folder) => {
                let folder = folder.or_in(&context.folder()?);
                let release = berth_sandbox::fetch_kernel(&folder)?;
                return context.format.print(
                    &serde_json::json!({"release": release, "kernel_dir": folder}),
                    |_| {
                        format!(
                            "Linux {release} is in {}. Use it with: berth up --isolation microvm",
                            folder.display()
                        )
                    },
                );
            }
            Self::Import { name, path } => {
                let work = Transfer::begin(context, name, "Reading the image").await?;
                let image = berth_sandbox::import_image(path, std::env::temp_dir()).await?;
                work.upload(image).await?
            }
            Self::Pull { name, reference, username, password, plain_http } => {
                if username.is_none() && password.names_file() {
                    bail!("--secret-file holds the password of a --username, and none is given");
                }
                let login = match username {
                    Some(user) => Some((user, password.read("Password")?)),
                    // A public image needs no login, so a broken helper must not stop the pull.
                    None => RegistryAccess::docker_login(&reference).unwrap_or_else(|error| {
                        eprintln!("Warning: {error}. Trying without a login.");
                        None
                    }),
                };
                let last_part = || {
                    reference
                        .split('@')
                        .next()?
                        .rsplit('/')
                        .next()?
                        .split(':')
                        .next()
                        .map(str::to_owned)
                };
                let work = Transfer::begin(
                    context,
                    name.or_else(last_part).unwrap_or_default(),
                    "Reading the manifest",
                )
                .await?;
                let progress = |done: usize, all| {
                    work.spinner.set_message(format!("Downloading layer {} of {all}", done + 1))
                };
                let image = berth_sandbox::pull_image(
                    &reference,
                    RegistryAccess { login, plain_http },
                    std::env::temp_dir(),
                    progress,
                )
                .await?;
                work.upload(image).await?
            }
        };
        context.format.print(&image, describe)
    }
}

/// An image on its way from this machine to the server.
struct Transfer {
    client: Client,
    name: String,
    spinner: ProgressBar,
}

impl Transfer {
    /// Refuses now what the server would refuse after minutes of work.
    async fn begin(context: &Context, name: String, message: &'static str) -> Result<Self> {
        let client = context.client().await?;
        limits::check_name("an image", &name)?;
        if client.me().await?.role != Role::Owner {
            bail!("only a user with the role owner can add an image");
        }
        let spinner = ProgressBar::new_spinner()
            .with_message(message)
            .with_finish(indicatif::ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(100));
        Ok(Self { client, name, spinner })
    }

    async fn upload(self, image: LocalImage) -> Result<Image> {
        self.spinner.set_message("Storing the image");
        for packed in &image.layers {
            self.client.upload_blob(packed.layer.digest, packed.open()?).await?;
        }
        Ok(self.client.put_image(&self.name, &image.content()).await?)
    }
}
