//! The flags of the EC2 provider.

use anyhow::Result;
use berth_orchestrator::{Ec2, Ec2Config, Market, Provider};

use super::{Prepared, Runners};

#[derive(clap::Args)]
#[group(id = "ec2")]
pub(crate) struct Flags {
    /// The id or name of a launch template, whose image has berth
    #[arg(long, value_name = "TEMPLATE")]
    launch_template: String,
    /// A number, $Default or $Latest
    #[arg(long, value_name = "VERSION", default_value = "$Default")]
    launch_template_version: String,
    /// spot, on-demand, or spot,on-demand to fall back from one to the other
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "on-demand", value_parser = market)]
    market: Vec<Market>,
    /// The types to try, in order [default: the template's]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    instance_type: Vec<String>,
    /// The subnets to try for each type, in order [default: the template's]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    subnet: Vec<String>,
    /// A tag of each instance and disk. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = tag)]
    tag: Vec<(String, String)>,
    #[command(flatten)]
    runners: Runners,
}

fn market(text: &str) -> Result<Market, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "spot" => Ok(Market::Spot),
        "on-demand" => Ok(Market::OnDemand),
        _ => Err("write spot or on-demand"),
    }
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, _)) if key.starts_with("berth:") || key.starts_with("berth/") => {
            Err("keys that start with berth: or berth/ are berth's own")
        }
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write a key and a value, such as team=platform"),
    }
}

impl Flags {
    pub(super) async fn prepare(self) -> Result<Prepared> {
        let config = Ec2Config {
            launch_template: self.launch_template,
            template_version: self.launch_template_version,
            markets: self.market,
            instance_types: self.instance_type,
            subnets: self.subnet,
            tags: self.tag,
        };
        Ok(Prepared(Provider::Ec2(Ec2::new(config).await?.into()), self.runners))
    }
}
