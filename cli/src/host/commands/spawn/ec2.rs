//! The flags of the EC2 provider.

use anyhow::Result;
use berth_orchestrator::{Ec2, Ec2Config, Market};

use super::{PreparedProvider, RunnerFlags};

#[derive(clap::Args)]
#[group(id = "ec2")]
pub(crate) struct Flags {
    /// The id or name of a launch template. Its image must have berth installed
    #[arg(long, value_name = "TEMPLATE")]
    launch_template: String,
    /// The launch template's version: a number, $Default or $Latest
    #[arg(long, value_name = "VERSION", default_value = "$Default")]
    launch_template_version: String,
    /// The markets to try, in order: spot, on-demand, or spot,on-demand
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "on-demand")]
    #[arg(value_parser = parse_market)]
    market: Vec<Market>,
    /// The instance types to try, in order [default: the template's]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    instance_type: Vec<String>,
    /// The subnets to try for each instance type, in order [default: the template's]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    subnet: Vec<String>,
    /// Add this tag to each instance and disk. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_tag)]
    tag: Vec<(String, String)>,
    #[command(flatten)]
    runners: RunnerFlags,
}

fn parse_market(text: &str) -> Result<Market, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "spot" => Ok(Market::Spot),
        "on-demand" => Ok(Market::OnDemand),
        _ => Err("write spot or on-demand"),
    }
}

fn parse_tag(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, _)) if key.starts_with("berth:") || key.starts_with("berth/") => {
            Err("keys that start with berth: or berth/ are reserved")
        }
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write a key and a value, such as team=platform"),
    }
}

impl Flags {
    pub(super) async fn prepare(self) -> Result<PreparedProvider> {
        let config = Ec2Config {
            launch_template: self.launch_template,
            template_version: self.launch_template_version,
            markets: self.market,
            instance_types: self.instance_type,
            subnets: self.subnet,
            tags: self.tag,
        };
        Ok(PreparedProvider(Box::new(Ec2::new(config).await?), self.runners))
    }
}
