//! The EC2 provider: one instance for each order, which ends when its runner does.

mod request;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName};
use berth_protocol::error_chain;
use berth_protocol::pool::{Machine, MachineState};

use crate::fleet::{Launch, ProviderError, Result, shown};

/// EC2 refuses a `/` in a key when the instance's tags are shown in its metadata.
const FLEET_TAG: &str = "berth:fleet";
const ORDER_TAG: &str = "berth:order";

/// The keys for the fleet and the order. Instances that release 0.1.0 launched have the second
/// pair.
const TAG_KEYS: [(&str, &str); 2] = [(FLEET_TAG, ORDER_TAG), ("berth/fleet", "berth/order")];

/// Another type, zone or market may do.
const SHORTAGES: [&str; 10] = [
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientHostCapacity",
    "InsufficientFreeAddressesInSubnet",
    "UnfulfillableCapacity",
    "Unsupported",
    "SpotMaxPriceTooLow",
    "MaxSpotInstanceCountExceeded",
    "InstanceLimitExceeded",
    "VcpuLimitExceeded",
];

/// Only waiting helps.
const DELAYS: [&str; 4] =
    ["RequestLimitExceeded", "Throttling", "VolumeLimitExceeded", "PendingVerification"];

/// An instance ends in these ways when all is well.
const USUAL_ENDS: [&str; 2] = ["Client.InstanceInitiatedShutdown", "Client.UserInitiatedShutdown"];

/// How often a request is sent while its outcome is unknown.
const TRIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Market {
    Spot,
    OnDemand,
}

pub struct Ec2Config {
    /// Its id or its name.
    pub launch_template: String,
    /// A number, `$Default` or `$Latest`.
    pub template_version: String,
    /// Each of these three lists is in order of preference. The template's type and subnet stand
    /// in for an empty one.
    pub markets: Vec<Market>,
    pub instance_types: Vec<String>,
    pub subnets: Vec<String>,
    pub tags: Vec<(String, String)>,
}

pub struct Ec2 {
    client: Client,
    config: Ec2Config,
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for ProviderError {
    fn from(error: SdkError<E>) -> Self {
        let Some(code) = error.code() else {
            let cause = error_chain(&error);
            return match error {
                SdkError::DispatchFailure(_) if cause.contains("credentials") => {
                    Self::Refused(format!("EC2: {cause}"))
                }
                _ => Self::Unknown(format!("cannot reach EC2: {cause}")),
            };
        };
        let advice = if code == "UnauthorizedOperation" {
            " (compare your IAM policy with images/ec2-policy.json)"
        } else {
            ""
        };
        let message = format!("EC2: {code}{advice}: {}", error.message().unwrap_or_default());
        match error.raw_response().is_some_and(|response| response.status().is_client_error()) {
            _ if SHORTAGES.contains(&code) || DELAYS.contains(&code) => Self::Busy(message),
            true => Self::Refused(message),
            false => Self::Unknown(message),
        }
    }
}

fn or_the_templates(choices: &[String]) -> Vec<Option<&str>> {
    if choices.is_empty() {
        vec![None]
    } else {
        choices.iter().map(|choice| Some(choice.as_str())).collect()
    }
}

impl Ec2 {
    /// Finds the region and the credentials as the AWS CLI does.
    pub async fn new(config: Ec2Config) -> Result<Self> {
        // The SDK would repeat a request for a type that has no capacity, which is only time lost.
        let access = aws_config::from_env().retry_config(RetryConfig::disabled()).load().await;
        access
            .region()
            .ok_or(ProviderError::Refused("no AWS region is set. Set AWS_REGION".into()))?;
        Ok(Self { client: Client::new(&access), config })
    }

    pub(crate) async fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        // Nothing has been made yet.
        let base =
            request::base(&self.client, &self.config, launch).await.map_err(
                |error| match error {
                    ProviderError::Unknown(message) => ProviderError::Busy(message),
                    other => other,
                },
            )?;
        let (mut tries, mut last) = (0, String::new());
        for market in &self.config.markets {
            for kind in or_the_templates(&self.config.instance_types) {
                for subnet in or_the_templates(&self.config.subnets) {
                    // A token that is used again must come with the same parameters.
                    let token = if tries == 0 {
                        launch.order_id.into()
                    } else {
                        format!("{}-{tries}", launch.order_id)
                    };
                    let request = request::in_market(base.clone(), *market).client_token(token);
                    match run(request
                        .set_instance_type(kind.map(Into::into))
                        .set_subnet_id(subnet.map(Into::into)))
                    .await?
                    {
                        Some(shortage) => (tries, last) = (tries + 1, shortage),
                        None => return Ok(()),
                    }
                }
            }
        }
        Err(ProviderError::Busy(format!(
            "none of {tries} choice(s) of market, type and subnet can be had. The last: {last}"
        )))
    }

    async fn instances(&self, tags: &[(&str, &str)]) -> Result<Vec<Instance>> {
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

    pub(crate) async fn list(&self, fleet: &str) -> Result<Vec<Machine>> {
        let mut machines = Vec::new();
        for (fleet_key, order_key) in TAG_KEYS {
            let found = self.instances(&[(fleet_key, fleet)]).await?;
            machines.extend(found.iter().filter_map(|instance| machine(instance, order_key)));
        }
        Ok(machines)
    }

    pub(crate) async fn remove(&self, fleet: &str, order_id: &str) -> Result<()> {
        for (fleet_key, order_key) in TAG_KEYS {
            let found = self.instances(&[(fleet_key, fleet), (order_key, order_id)]).await?;
            for id in found.iter().filter_map(Instance::instance_id) {
                self.client.terminate_instances().instance_ids(id).send().await?;
            }
        }
        Ok(())
    }
}

/// Returns the shortage that kept the instance from being made, if one did.
async fn run(request: RunInstancesFluentBuilder) -> Result<Option<String>> {
    let mut doubt = None;
    for _ in 0..TRIES {
        let Err(error) = request.clone().send().await else { return Ok(None) };
        let is_shortage = error.code().is_some_and(|code| SHORTAGES.contains(&code));
        match ProviderError::from(error) {
            unknown @ ProviderError::Unknown(_) => doubt = Some(unknown),
            // An earlier try may have made the instance, so no other choice is tried.
            _ if doubt.is_some() => break,
            shortage if is_shortage => return Ok(Some(shortage.to_string())),
            other => return Err(other),
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    doubt.map_or(Ok(None), Err)
}

fn machine(instance: &Instance, order_key: &str) -> Option<Machine> {
    let state = match instance.state()?.name()? {
        InstanceStateName::Pending => MachineState::Waiting,
        InstanceStateName::Stopped => MachineState::Ended,
        InstanceStateName::Terminated => MachineState::Gone,
        _ => MachineState::Running,
    };
    let is_news = |code: &str| code.contains('.') && !USUAL_ENDS.contains(&code);
    let reason = instance
        .state_reason()
        .filter(|reason| reason.code().is_some_and(is_news))
        .and_then(|reason| reason.message());
    Some(Machine {
        order_id: instance.tags().iter().find(|tag| tag.key() == Some(order_key))?.value()?.into(),
        state,
        reason: reason.map(|message| shown(&format!("EC2 ended its instance: {message}"))),
    })
}
