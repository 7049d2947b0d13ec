//! The EC2 provider. Each order gets one instance, which terminates when its runner exits.

mod errors;
mod request;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName};
use berth_protocol::pool::{Machine, MachineState};
use futures_util::future::BoxFuture;

use super::{LaunchRequest, Provider};
use crate::error::{ProviderError, Result, sanitize};

/// These keys have a `:`, because EC2 refuses a `/` in a key when an instance's tags are exposed in
/// its metadata.
const FLEET_TAG: &str = "berth:fleet";
const ORDER_TAG: &str = "berth:order";

/// The keys for the fleet and the order. Instances that release 0.1.0 launched have the second
/// pair.
const TAG_KEYS: [(&str, &str); 2] = [(FLEET_TAG, ORDER_TAG), ("berth/fleet", "berth/order")];

/// The state reasons of an instance that terminated normally.
const NORMAL_STATE_REASONS: [&str; 2] =
    ["Client.InstanceInitiatedShutdown", "Client.UserInitiatedShutdown"];

/// How many times one request is sent while its outcome is unknown.
const MAX_ATTEMPTS: usize = 3;

/// How an instance is bought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Market {
    /// Spare capacity, which is cheaper and which EC2 may take back.
    Spot,
    /// Capacity at the list price.
    OnDemand,
}

/// The settings of the EC2 provider. Each list of choices is in order of preference.
pub struct Ec2Config {
    /// The id or name of the launch template.
    pub launch_template: String,
    /// The template's version: a number, `$Default` or `$Latest`.
    pub template_version: String,
    /// The markets to try.
    pub markets: Vec<Market>,
    /// The types to try in each market. If empty, the template's type is used.
    pub instance_types: Vec<String>,
    /// The subnets to try for each type. If empty, the template's subnet is used.
    pub subnets: Vec<String>,
    /// Extra tags for each instance and disk.
    pub tags: Vec<(String, String)>,
}

/// Starts each runner on an EC2 instance.
pub struct Ec2 {
    client: Client,
    config: Ec2Config,
}

/// One combination to try. `None` leaves the launch template's value.
#[derive(Debug, PartialEq)]
struct Placement<'a> {
    market: Market,
    instance_type: Option<&'a str>,
    subnet: Option<&'a str>,
}

impl Ec2Config {
    /// Every combination of market, type and subnet, the most preferred first.
    fn placements(&self) -> Vec<Placement<'_>> {
        let mut placements = Vec::new();
        for &market in &self.markets {
            for instance_type in choices_or_default(&self.instance_types) {
                for subnet in choices_or_default(&self.subnets) {
                    placements.push(Placement { market, instance_type, subnet });
                }
            }
        }
        placements
    }
}

fn choices_or_default(choices: &[String]) -> Vec<Option<&str>> {
    if choices.is_empty() {
        return vec![None];
    }
    choices.iter().map(|choice| Some(choice.as_str())).collect()
}

/// EC2 requires that a reused token comes with the same parameters, so each placement has its own.
fn client_token(order_id: &str, placement_index: usize) -> String {
    match placement_index {
        0 => order_id.into(),
        index => format!("{order_id}-{index}"),
    }
}

impl Ec2 {
    /// Finds the region and the credentials as the AWS CLI does.
    pub async fn new(config: Ec2Config) -> Result<Self> {
        // The SDK's retries would waste time on an instance type that has no capacity.
        let sdk_config = aws_config::from_env().retry_config(RetryConfig::disabled()).load().await;
        sdk_config
            .region()
            .ok_or(ProviderError::Refused("no AWS region is set. Set AWS_REGION".into()))?;
        Ok(Self { client: Client::new(&sdk_config), config })
    }

    /// Tries each placement until one has capacity.
    async fn launch_instance(&self, launch: &LaunchRequest<'_>) -> Result<()> {
        let base = match request::build(&self.client, &self.config, launch).await {
            // Building the request only reads, so no instance can exist yet.
            Err(ProviderError::Unknown(message)) => return Err(ProviderError::Busy(message)),
            built => built?,
        };
        let placements = self.config.placements();
        let mut last_error = String::new();
        for (index, placement) in placements.iter().enumerate() {
            let request = base
                .clone()
                .client_token(client_token(launch.order_id, index))
                .set_instance_market_options(request::market_options(placement.market))
                .set_instance_type(placement.instance_type.map(Into::into))
                .set_subnet_id(placement.subnet.map(Into::into));
            match run_instance(request).await? {
                RunResult::Launched => return Ok(()),
                RunResult::NoCapacity(error) => last_error = error.to_string(),
            }
        }
        Err(ProviderError::Busy(format!(
            "EC2 has no capacity for any of the {} choice(s) of market, type and subnet. Add \
             choices with --market, --instance-type or --subnet. The last error: {last_error}",
            placements.len()
        )))
    }

    async fn find_instances(&self, tags: &[(&str, &str)]) -> Result<Vec<Instance>> {
        let filters = tags.iter().map(|(key, value)| {
            Filter::builder().name(format!("tag:{key}")).values(*value).build()
        });
        let pages = self
            .client
            .describe_instances()
            .set_filters(Some(filters.collect()))
            .into_paginator()
            .items();
        let reservations = pages.send().try_collect().await?;
        Ok(reservations
            .into_iter()
            .filter_map(|reservation| reservation.instances)
            .flatten()
            .collect())
    }

    async fn list_machines(&self, fleet: &str) -> Result<Vec<Machine>> {
        let mut machines = Vec::new();
        for (fleet_key, order_key) in TAG_KEYS {
            let found = self.find_instances(&[(fleet_key, fleet)]).await?;
            machines.extend(found.iter().filter_map(|instance| to_machine(instance, order_key)));
        }
        Ok(machines)
    }

    async fn terminate(&self, fleet: &str, order_id: &str) -> Result<()> {
        for (fleet_key, order_key) in TAG_KEYS {
            let found = self.find_instances(&[(fleet_key, fleet), (order_key, order_id)]).await?;
            for id in found.iter().filter_map(Instance::instance_id) {
                self.client.terminate_instances().instance_ids(id).send().await?;
            }
        }
        Ok(())
    }
}

impl Provider for Ec2 {
    fn launch<'a>(&'a self, request: &'a LaunchRequest<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.launch_instance(request))
    }

    fn list<'a>(&'a self, fleet: &'a str) -> BoxFuture<'a, Result<Vec<Machine>>> {
        Box::pin(self.list_machines(fleet))
    }

    fn remove<'a>(&'a self, fleet: &'a str, order_id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.terminate(fleet, order_id))
    }
}

enum RunResult {
    Launched,
    /// No instance was created, so another placement can be tried.
    NoCapacity(ProviderError),
}

/// Sends the request, and repeats it while its outcome is unknown.
async fn run_instance(request: RunInstancesFluentBuilder) -> Result<RunResult> {
    let mut unknown_outcome = None;
    let mut attempts = 0;
    loop {
        let Err(error) = request.clone().send().await else { return Ok(RunResult::Launched) };
        attempts += 1;
        let is_capacity_error = error.code().is_some_and(errors::is_capacity_error);
        match (ProviderError::from(error), unknown_outcome) {
            (error @ ProviderError::Unknown(_), _) if attempts < MAX_ATTEMPTS => {
                unknown_outcome = Some(error);
            }
            // An earlier attempt may have created the instance, so no other placement is tried.
            (_, Some(earlier)) => return Err(earlier),
            (error, None) if is_capacity_error => return Ok(RunResult::NoCapacity(error)),
            (error, None) => return Err(error),
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

/// `None` if the instance has no order tag or no state.
fn to_machine(instance: &Instance, order_key: &str) -> Option<Machine> {
    let state = match instance.state()?.name()? {
        InstanceStateName::Pending => MachineState::Waiting,
        InstanceStateName::Stopped => MachineState::Ended,
        InstanceStateName::Terminated => MachineState::Gone,
        _ => MachineState::Running,
    };
    let is_abnormal = |code: &str| code.contains('.') && !NORMAL_STATE_REASONS.contains(&code);
    let reason = instance
        .state_reason()
        .filter(|reason| reason.code().is_some_and(is_abnormal))
        .and_then(|reason| reason.message());
    Some(Machine {
        order_id: instance.tags().iter().find(|tag| tag.key() == Some(order_key))?.value()?.into(),
        state,
        reason: reason
            .map(|message| sanitize(&format!("EC2 terminated the runner's instance: {message}"))),
    })
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::{InstanceState, StateReason, Tag};

    use super::*;

    #[test]
    fn subnets_are_tried_before_markets_and_each_placement_has_its_own_token() {
        let config = Ec2Config {
            launch_template: "runners".into(),
            template_version: "$Default".into(),
            markets: vec![Market::Spot, Market::OnDemand],
            instance_types: Vec::new(),
            subnets: vec!["a".into(), "b".into()],
            tags: Vec::new(),
        };
        let expected = [
            (Market::Spot, "a"),
            (Market::Spot, "b"),
            (Market::OnDemand, "a"),
            (Market::OnDemand, "b"),
        ]
        .map(|(market, subnet)| Placement {
            market,
            instance_type: None,
            subnet: Some(subnet),
        });
        assert_eq!(config.placements(), expected);
        assert_eq!([0, 1].map(|index| client_token("order", index)), ["order", "order-1"]);
    }

    #[test]
    fn only_an_abnormal_termination_has_a_reason() {
        let terminated = |code: &str| {
            let instance = Instance::builder()
                .state(InstanceState::builder().name(InstanceStateName::Terminated).build())
                .state_reason(StateReason::builder().code(code).message(code).build())
                .tags(Tag::builder().key(ORDER_TAG).value("order").build());
            to_machine(&instance.build(), ORDER_TAG).unwrap()
        };
        let normal = Machine { order_id: "order".into(), state: MachineState::Gone, reason: None };
        assert_eq!(terminated("Client.InstanceInitiatedShutdown"), normal);
        let reason = terminated("Server.SpotInstanceTermination").reason.unwrap();
        assert!(reason.ends_with("Server.SpotInstanceTermination"), "{reason}");
    }
}
