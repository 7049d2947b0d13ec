//! `berth image`.

use berth_protocol::Failure;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use berth_protocol::event::Event;
use berth_protocol::image::{DEFAULT_IMAGE, Image, ImageBuild};

use crate::output::{age, list, size, table};
use crate::view::{Verbosity, View};
use crate::{Context, input};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    #[cfg(feature = "host")]
    #[command(flatten)]
    Local(crate::host::images::Command),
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
        /// The pool that builds it. Unless the runner of `berth up` does, the image serves only
        /// that pool
        #[arg(long, default_value = "default")]
        pool: String,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Find the registries that an image's package managers use, and add them to the trusted level
    Probe {
        /// The image
        name: String,
        /// The pool that probes it. Unless the runner of `berth up` does, the result holds only
        /// for that pool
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
                        let probed = list(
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

pub(crate) fn describe(image: &Image) -> String {
    let registries = image
        .content
        .registries
        .iter()
        .map(|found| format!("\n  {:6}{}", found.tool, list(&found.hosts, ", ")));
    let advice = match image.content.registries.is_empty() {
        true => format!(
            "No package registry is known for it. To find them: berth image probe {}",
            image.name
        ),
        false => {
            format!("The trusted level allows its package registries:{}", list(registries, ""))
        }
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
            _ = tokio::signal::ctrl_c() => return client.delete_session(&id).await.map_err(Into::into).and(Err(anyhow!("interrupted"))),
        };
        view.show(&event)?;
        match event {
            Event::StepFinished(_) => is_built = true,
            Event::Failed(Failure { message, .. }) => {
                bail!("{message}\nAll of its output: berth session events {id}")
            }
            Event::Archived if is_built => break,
            Event::Archived => bail!("the build was archived before it finished"),
            _ => {}
        }
    }
    let images = client.images().await?;
    let named = images.into_iter().filter(|image| image.name == name.to_lowercase());
    named.max_by_key(|image| image.created_at).ok_or(anyhow!("the image {name} was not stored"))
}
