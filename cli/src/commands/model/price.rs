//! `berth model price`.

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::usage::{ListedPrice, Price, PriceSource};
use serde_json::json;

use crate::Context;
use crate::output::table;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// List the prices, in US dollars for a million tokens
    List,
    /// Set the price of every model whose name contains MODEL. Owners only
    Set {
        /// US dollars for a million tokens, such as qwen3=0.2,0.6. A cache read costs a tenth of
        /// the input by default
        #[arg(value_name = "MODEL=INPUT,OUTPUT[,CACHE_READ]")]
        price: Price,
    },
    /// Remove a price that was set. Owners only
    Remove {
        /// The name that the price was set for
        model: String,
    },
}

fn row(ListedPrice { price, source }: &ListedPrice) -> [String; 5] {
    let (model, source) = match source {
        PriceSource::Team => (price.model.as_str(), "an owner"),
        PriceSource::Flag => (price.model.as_str(), "--model-price"),
        PriceSource::BuiltIn => (price.model.as_str(), "berth"),
        PriceSource::Unknown => ("(any other)", "berth"),
    };
    let usd = |price: f64| format!("${}", (price * 1e6).round() / 1e6);
    [model.into(), usd(price.input), usd(price.output), usd(price.cache_read), source.into()]
}

impl Command {
    pub(super) async fn execute(self, context: &Context, client: &Client) -> Result<()> {
        match self {
            Self::List => context.format.print(&client.model_prices().await?, |prices| {
                table(
                    ["MODEL", "INPUT", "OUTPUT", "CACHE READ", "SET BY"],
                    prices.iter().map(row),
                    "",
                )
            }),
            Self::Set { price } => {
                client.set_model_price(&price).await?;
                context.format.print(&price, |Price { model, input, output, .. }| {
                    format!(
                        "A model with {model} in its name costs ${input} for a million tokens in, \
                         and ${output} for a million out."
                    )
                })
            }
            Self::Remove { model } => {
                client.remove_model_price(&model).await?;
                let result = json!({"model": model, "removed": true});
                context.format.print(&result, |_| format!("The price of {model} is removed."))
            }
        }
    }
}
