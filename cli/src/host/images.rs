//! The parts of `berth image` that pack layers or fetch a kernel on this machine.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use berth_protocol::account::Role;
use berth_protocol::client::Client;
use berth_protocol::image::Image;
use berth_protocol::{ErrorCode, limits};
use berth_sandbox::{LocalImage, RegistryAccess};
use indicatif::ProgressBar;

use super::sandboxes::KernelDir;
use crate::commands::image::describe;
use crate::error::OrCode;
use crate::input::SecretSource;
use crate::{Context, output};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Add an image from a root filesystem (a folder or a tar file) or from an OCI archive
    Import {
        /// A name for the image
        name: String,
        /// The folder or archive
        path: PathBuf,
    },
    /// Add an image from an OCI registry
    #[command(allow_missing_positional = true)]
    Pull {
        /// A name for the image [default: the last part of its repository's name]
        name: Option<String>,
        /// The image to pull, such as ghcr.io/acme/dev:latest
        reference: String,
        /// Log in to the registry as this user. Give the password on stdin [default: Docker's
        /// stored login]
        #[arg(long)]
        username: Option<String>,
        #[command(flatten)]
        password: SecretSource,
        /// Use HTTP instead of HTTPS
        #[arg(long)]
        plain_http: bool,
    },
    /// Download the kernel for virtual machines, from this host's apt sources
    Kernel(KernelDir),
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        self.run(context).await.or_code(ErrorCode::ImageFailed)
    }

    async fn run(self, context: &Context) -> Result<()> {
        let image = match self {
            Self::Kernel(folder) => {
                let folder = folder.or_in(&context.data_dir()?);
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
                let transfer = Transfer::begin(context, name, "Reading the image").await?;
                let image = berth_sandbox::import_image(path, std::env::temp_dir()).await?;
                transfer.upload(image).await?
            }
            Self::Pull { name, reference, username, password, plain_http } => {
                if username.is_none() && password.has_file() {
                    fail!(
                        InvalidArguments,
                        "--secret-file gives the registry password, so it needs --username too"
                    );
                }
                let login = match username {
                    Some(user) => Some((user, password.read("Password")?)),
                    // A public image needs no login, so a broken helper must not stop the pull.
                    None => RegistryAccess::docker_login(&reference).unwrap_or_else(|error| {
                        output::warn(&format!("{error}. Trying without a login."));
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
                let transfer = Transfer::begin(
                    context,
                    name.or_else(last_part).unwrap_or_default(),
                    "Reading the manifest",
                )
                .await?;
                let progress = |done: usize, all| {
                    transfer.spinner.set_message(format!("Downloading layer {} of {all}", done + 1))
                };
                let image = berth_sandbox::pull_image(
                    &reference,
                    RegistryAccess { login, plain_http },
                    std::env::temp_dir(),
                    progress,
                )
                .await?;
                transfer.upload(image).await?
            }
        };
        context.format.print(&image, describe)
    }
}

/// An upload of an image from this machine to the server.
struct Transfer {
    client: Client,
    name: String,
    spinner: ProgressBar,
}

impl Transfer {
    /// Checks the name and the role first, so that the server does not refuse them after minutes of
    /// work.
    async fn begin(context: &Context, name: String, message: &'static str) -> Result<Self> {
        let client = context.client().await?;
        limits::check_name("an image", &name)?;
        if client.me().await?.role != Role::Owner {
            fail!(
                OwnerRoleRequired,
                "only a user with the role owner can add an image. Ask an owner to run this \
                 command"
            );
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
