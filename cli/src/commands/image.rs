//! `berth image`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use berth_protocol::account::Role;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::image::{DEFAULT_IMAGE, Image, ImageBuild};
use berth_protocol::limits;
use berth_sandbox::{LocalImage, RegistryAccess};
use indicatif::ProgressBar;

use crate::Context;
use crate::input::{self, SecretSource};
use crate::output::{age, list, size, table};
use crate::sandboxes::KernelDir;
use crate::view::{Verbosity, View};

#[derive(clap::Subcommand)]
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
        /// Log in as this user, with a password from stdin
        #[arg(long)]
        username: Option<String>,
        #[command(flatten)]
        password: SecretSource,
        /// Use HTTP, and not HTTPS
        #[arg(long)]
        plain_http: bool,
    },
    /// Build an image by running a recipe in a sandbox, and probe it
    Build {
        /// The name to give it
        #[arg(default_value = DEFAULT_IMAGE)]
        name: String,
        /// A bash script [default: berth's own, for the image named default]
        recipe: Option<PathBuf>,
        /// The image to start from [default: a minimal system from the runner's apt sources]
        #[arg(long, value_name = "IMAGE", requires = "recipe")]
        from: Option<String>,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Find the registries that an image's package managers use, and add them to the trusted level
    Probe {
        /// The image
        name: String,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Fetch the kernel that virtual machines boot, from this host's apt sources
    Kernel(KernelDir),
    /// List images
    List,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let image = match self {
            Self::Kernel(folder) => {
                let folder = folder.or_in(&context.folder()?);
                let release = berth_sandbox::fetch_kernel(&folder)?;
                return context.format.print(&serde_json::json!({"release": release, "kernel_dir": folder}), |_| {
                    format!("Linux {release} is in {}. Use it with: berth up --isolation microvm", folder.display())
                });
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
                let login =
                    username.map(|user| password.read("Password").map(|password| (user, password))).transpose()?;
                let last_part =
                    || reference.split('@').next()?.rsplit('/').next()?.split(':').next().map(str::to_owned);
                let work =
                    Transfer::begin(context, name.or_else(last_part).unwrap_or_default(), "Reading the manifest")
                        .await?;
                let progress =
                    |done: usize, all| work.spinner.set_message(format!("Downloading layer {} of {all}", done + 1));
                let image = berth_sandbox::pull_image(
                    &reference,
                    RegistryAccess { login, plain_http },
                    std::env::temp_dir(),
                    progress,
                )
                .await?;
                work.upload(image).await?
            }
            Self::Build { name, recipe, from, verbosity } => {
                let recipe = recipe.map(|file| input::read_script(&file, "the recipe")).transpose()?;
                build(context, &name, ImageBuild { from, recipe }, verbosity).await?
            }
            Self::Probe { name, verbosity } => {
                build(context, &name, ImageBuild { from: Some(name.clone()), recipe: None }, verbosity).await?
            }
            Self::List => {
                return context.format.print(&context.client().await?.images().await?, |images| {
                    let row = |image: &Image| {
                        let probed = list(image.content.registries.iter().map(|registry| &registry.tool), ", ");
                        [image.name.clone(), total_size(image), age(image.created_at), probed]
                    };
                    table(
                        ["NAME", "SIZE", "STORED", "PROBED"],
                        images.iter().map(row),
                        "No images. The default one is built on first use.",
                    )
                });
            }
        };
        context.format.print(&image, |image| {
            let registries = image
                .content
                .registries
                .iter()
                .map(|found| format!("\n  {:6}{}", found.tool, list(&found.hosts, ", ")));
            let advice = match image.content.registries.is_empty() {
                true => format!("No package registry is known for it. To find them: berth image probe {}", image.name),
                false => format!("The trusted level allows its package registries:{}", list(registries, "")),
            };
            format!("{} is ready ({}).\n{advice}", image.name, total_size(image))
        })
    }
}

fn total_size(image: &Image) -> String {
    size(image.content.layers.iter().map(|layer| layer.bytes).sum())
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
        let spinner = ProgressBar::new_spinner().with_message(message).with_finish(indicatif::ProgressFinish::AndClear);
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

async fn build(context: &Context, name: &str, build: ImageBuild, verbosity: Verbosity) -> Result<Image> {
    let client = &context.client().await?;
    let id = client.build_image(name, &build).await?.session_id;
    let mut view = View::new(client, &id, 0, context.format, verbosity);
    let mut is_built = false;
    loop {
        let event = tokio::select! {
            stored = view.next_event() => stored?.event,
            _ = tokio::signal::ctrl_c() => return client.delete_session(&id).await.map_err(Into::into).and(Err(anyhow!("interrupted"))),
        };
        view.show(&event)?;
        match event {
            Event::StepFinished(_) => is_built = true,
            Event::Failed { message } => bail!("{message}\nAll of its output: berth session events {id}"),
            Event::Archived if is_built => break,
            Event::Archived => bail!("the build was archived before it finished"),
            _ => {}
        }
    }
    let images = client.images().await?;
    images.into_iter().find(|image| image.name == name.to_lowercase()).ok_or(anyhow!("the image {name} was not stored"))
}
