//! What every instance is asked for with, whatever its launch template says.

use std::collections::BTreeMap;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    BlockDeviceMapping, EbsBlockDevice, HttpTokensState, Image, InstanceInterruptionBehavior,
    InstanceMarketOptionsRequest, InstanceMetadataEndpointState, InstanceMetadataOptionsRequest,
    LaunchTemplateSpecification, MarketType, ResourceType, ResponseLaunchTemplateData,
    ShutdownBehavior, SpotInstanceType, SpotMarketOptions, Tag, TagSpecification,
};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Ec2Config, FLEET_TAG, Market, ORDER_TAG};
use crate::fleet::{Launch, ProviderError, Result};

/// Before it is encoded.
const MAX_USER_DATA: usize = 16 << 10;

pub(super) async fn base(
    client: &Client,
    config: &Ec2Config,
    launch: &Launch<'_>,
) -> Result<RunInstancesFluentBuilder> {
    let (name, user_data) = (&config.launch_template, user_data(launch)?);
    let lacks = |what| ProviderError::Refused(format!("the launch template {name} has no {what}"));
    let versions = client
        .describe_launch_template_versions()
        .versions(&config.template_version)
        .resolve_alias(true);
    let versions = if name.starts_with("lt-") {
        versions.launch_template_id(name)
    } else {
        versions.launch_template_name(name)
    };
    let versions = versions.send().await?;
    let version = versions.launch_template_versions().first().ok_or(lacks("such version"))?;
    let template = version.launch_template_data().ok_or(lacks("data"))?;
    let images = client
        .describe_images()
        .image_ids(template.image_id().ok_or(lacks("image"))?)
        .send()
        .await?;
    let image = images.images().first().ok_or(lacks("image that exists"))?;

    // By number, so that the disks below are those of the version that is launched.
    let pinned = LaunchTemplateSpecification::builder()
        .set_launch_template_id(version.launch_template_id.clone())
        .set_version(version.version_number().map(|number| number.to_string()));
    let metadata = InstanceMetadataOptionsRequest::builder()
        .http_endpoint(InstanceMetadataEndpointState::Enabled)
        .http_tokens(HttpTokensState::Required)
        .http_put_response_hop_limit(1);
    let mut tags = BTreeMap::from([("Name", launch.order_id)]);
    tags.extend(config.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    tags.extend([(FLEET_TAG, launch.fleet), (ORDER_TAG, launch.order_id)]);
    let tags: Vec<_> =
        tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect();
    let tagged =
        |kind| TagSpecification::builder().resource_type(kind).set_tags(Some(tags.clone())).build();
    Ok(client
        .run_instances()
        .min_count(1)
        .max_count(1)
        .launch_template(pinned.build())
        .metadata_options(metadata.build())
        .set_block_device_mappings(Some(encrypted_disks(template, image)))
        .instance_initiated_shutdown_behavior(ShutdownBehavior::Terminate)
        .tag_specifications(tagged(ResourceType::Instance))
        .tag_specifications(tagged(ResourceType::Volume))
        .user_data(BASE64_STANDARD.encode(user_data)))
}

pub(super) fn in_market(
    request: RunInstancesFluentBuilder,
    market: Market,
) -> RunInstancesFluentBuilder {
    let once = SpotMarketOptions::builder()
        .spot_instance_type(SpotInstanceType::OneTime)
        .instance_interruption_behavior(InstanceInterruptionBehavior::Terminate);
    let spot = InstanceMarketOptionsRequest::builder()
        .market_type(MarketType::Spot)
        .spot_options(once.build());
    request.set_instance_market_options((market == Market::Spot).then(|| spot.build()))
}

/// Every EBS disk of the image and of the template, encrypted, and deleted with the instance.
fn encrypted_disks(
    template: &ResponseLaunchTemplateData,
    image: &Image,
) -> Vec<BlockDeviceMapping> {
    let of_image = image.block_device_mappings().iter().filter(|disk| disk.ebs().is_some());
    let names =
        of_image.map(BlockDeviceMapping::device_name).chain([image.root_device_name()]).flatten();
    let mut disks: BTreeMap<_, _> = names.map(|name| (name, EbsBlockDevice::builder())).collect();
    for (name, own) in template
        .block_device_mappings()
        .iter()
        .filter_map(|disk| disk.device_name().zip(disk.ebs()))
    {
        let disk = EbsBlockDevice::builder()
            .set_volume_size(own.volume_size)
            .set_volume_type(own.volume_type.clone())
            .set_iops(own.iops)
            .set_throughput(own.throughput)
            .set_snapshot_id(own.snapshot_id.clone())
            .set_kms_key_id(own.kms_key_id.clone());
        disks.insert(name, disk);
    }
    let disks = disks
        .into_iter()
        .map(|(name, disk)| (name, disk.encrypted(true).delete_on_termination(true).build()));
    disks
        .map(|(name, disk)| BlockDeviceMapping::builder().device_name(name).ebs(disk).build())
        .collect()
}

fn user_data(launch: &Launch) -> Result<String> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let arguments: Vec<_> = launch.arguments.iter().map(|argument| quoted(argument)).collect();
    let values =
        format!("\norder={}\narguments=({})\n", quoted(launch.token.expose()), arguments.join(" "));
    match include_str!("user-data.sh").replacen('\n', &values, 1) {
        script if script.len() > MAX_USER_DATA => Err(ProviderError::Refused(format!(
            "the user data has {} bytes, and EC2 takes {MAX_USER_DATA}. Give the runner fewer arguments",
            script.len()
        ))),
        script => Ok(script),
    }
}
