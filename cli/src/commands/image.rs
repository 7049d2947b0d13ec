//! `berth image`.

use berth_protocol::Failure;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use berth_protocol::event::Event;
use berth_protocol::image::{DEFAULT_IMAGE, Image, ImageBuild};

use crate::output::{age, join, size, table};
use crate::view::{Verbosity, View};
use crate::{Context, input};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    #[cfg(feature = "host")]
    #[command(flatten)]
    Local(crate::host::images::Command),
    /// Build an image by running a script in a sandbox, and then probe it for package registries
    Build {
        /// A name for the image
        #[arg(default_value = DEFAULT_IMAGE)]
        name: String,
        /// The bash script that builds the image [default: berth's own, for the image named
        /// default]
        recipe: Option<PathBuf>,
        /// The image to start from [default: a minimal system from the runner's apt sources]
        #[arg(long, value_name = "IMAGE", requires = "recipe")]
        from: Option<String>,
        /// The pool that builds the image. Only that pool can use it, unless the runner of `berth
        /// up` builds it
        #[arg(long, default_value = "default")]
        pool: String,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Find the registries that an image's package managers use, and allow them at the network
    /// level trusted
    Probe {
        /// The image's name
        name: String,
        /// The pool that probes the image. The result applies only to that pool, unless the runner
        /// of `berth up` probes it
        #[arg(long, default_value = "default")]
        pool: String,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// List images
    List,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let image = match self {
            #[cfg(feature = "host")]
            Self::Local(command) => return command.execute(context).await,
            Self::Build { name, recipe, from, pool, verbosity } => {
                let recipe =
                    recipe.map(|file| input::read_script(&file, "the recipe")).transpose()?;
                build(context, &name, ImageBuild { from, recipe }, &pool, verbosity).await?
            }
            Self::Probe { name, pool, verbosity } => {
                build(
                    context,
                    &name,
                    ImageBuild { from: Some(name.clone()), recipe: None },
                    &pool,
                    verbosity,
                )
                .await?
            }
            Self::List => {
                let client = context.client().await?;
                let pools = client.pools().await?;
                return context.format.print(&client.images().await?, |images| {
                    let row = |image: &Image| {
                        let probed = join(
                            image.content.registries.iter().map(|registry| &registry.tool),
                            ", ",
                        );
                        let pool =
                            pools.iter().find(|pool| image.pool_id.as_ref() == Some(&pool.pool_id));
                        let pool = pool.map_or("all".into(), |pool| pool.name.clone());
                        [image.name.clone(), total_size(image), age(image.created_at), pool, probed]
                    };
                    table(
                        ["NAME", "SIZE", "STORED", "POOL", "PROBED"],
                        images.iter().map(row),
                        "No images. The default one is built on first use.",
                    )
                });
            }
        };
        context.format.print(&image, describe)
    }
}

/// The text to print for an image that has just been stored.
pub(crate) fn describe(image: &Image) -> String {
    let registries = image
        .content
        .registries
        .iter()
        .map(|found| format!("\n  {:6}{}", found.tool, join(&found.hosts, ", ")));
    let advice = if image.content.registries.is_empty() {
        format!(
            "berth does not know this image's package registries. To find them: berth image probe \
             {}",
            image.name
        )
    } else {
        format!("The network level trusted allows its package registries:{}", join(registries, ""))
    };
    format!("{} is ready ({}).\n{advice}", image.name, total_size(image))
}

fn total_size(image: &Image) -> String {
    size(image.content.layers.iter().map(|layer| layer.bytes).sum())
}

async fn build(
    context: &Context,
    name: &str,
    build: ImageBuild,
    pool: &str,
    verbosity: Verbosity,
) -> Result<Image> {
    let client = &context.client().await?;
    let id = client.build_image(name, &build, pool).await?.session_id;
    let mut view = View::new(client, &id, 0, context.format, verbosity);
    let mut is_built = false;
    loop {
        let event = tokio::select! {
            stored = view.next_event() => stored?.event,
            _ = tokio::signal::ctrl_c() => {
                client.delete_session(&id).await?;
                fail!(Cancelled, "the build was interrupted");
            }
        };
        view.show(&event)?;
        match event {
            Event::StepFinished(_) => is_built = true,
            Event::Failed(Failure { code, message }) => {
                let hint = format!("For the build's full output: berth session events {id}");
                return Err(Failure::new(code, format!("{message}\n{hint}")).into());
            }
            Event::Archived if is_built => break,
            Event::Archived => fail!(
                ImageFailed,
                "the build's session {id} was archived before it finished. Run the build again"
            ),
            _ => {}
        }
    }
    let images = client.images().await?;
    let named = images.into_iter().filter(|image| image.name == name.to_lowercase());
    named.max_by_key(|image| image.created_at).with_context(|| {
        failure!(
            ImageFailed,
            "the build ended, but the image {name} was not stored. See: berth session events {id}"
        )
    })
}
