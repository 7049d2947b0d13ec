//! Builds the `RunInstances` request. Its security settings override the launch template's.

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
use crate::error::{ProviderError, Result};
use crate::providers::LaunchRequest;

/// EC2's limit, which applies before base64 encoding.
const MAX_USER_DATA_BYTES: usize = 16 << 10;

/// Reads the launch template and its image, and returns the request without a market, instance type
/// or subnet.
pub(super) async fn build(
    client: &Client,
    config: &Ec2Config,
    launch: &LaunchRequest<'_>,
) -> Result<RunInstancesFluentBuilder> {
    let name = &config.launch_template;
    let user_data = user_data(launch)?;
    let missing =
        |what| ProviderError::Refused(format!("the launch template {name} has no {what}"));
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
    let version = versions.launch_template_versions().first().ok_or(missing("such version"))?;
    let template = version.launch_template_data().ok_or(missing("data"))?;
    let images = client
        .describe_images()
        .image_ids(template.image_id().ok_or(missing("image"))?)
        .send()
        .await?;
    let image = images.images().first().ok_or(missing("image that exists"))?;

    // The version is pinned by number, so that the disks below belong to the version that is
    // launched.
    let pinned = LaunchTemplateSpecification::builder()
        .set_launch_template_id(version.launch_template_id.clone())
        .set_version(version.version_number().map(|number| number.to_string()));
    let metadata = InstanceMetadataOptionsRequest::builder()
        .http_endpoint(InstanceMetadataEndpointState::Enabled)
        .http_tokens(HttpTokensState::Required)
        .http_put_response_hop_limit(1);
    let tags = tags(&config.tags, launch);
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

/// The operator's tags can replace `Name`, but not the tags by which berth finds the instance.
fn tags(extra: &[(String, String)], launch: &LaunchRequest) -> Vec<Tag> {
    let mut tags = BTreeMap::from([("Name", launch.order_id)]);
    tags.extend(extra.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    tags.extend([(FLEET_TAG, launch.fleet), (ORDER_TAG, launch.order_id)]);
    tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect()
}

/// A spot instance is terminated when it is interrupted, and never replaced.
pub(super) fn market_options(market: Market) -> Option<InstanceMarketOptionsRequest> {
    let one_time = SpotMarketOptions::builder()
        .spot_instance_type(SpotInstanceType::OneTime)
        .instance_interruption_behavior(InstanceInterruptionBehavior::Terminate);
    let spot = InstanceMarketOptionsRequest::builder()
        .market_type(MarketType::Spot)
        .spot_options(one_time.build());
    (market == Market::Spot).then(|| spot.build())
}

/// Every EBS disk of the image and of the template, encrypted, and deleted with the instance.
fn encrypted_disks(
    template: &ResponseLaunchTemplateData,
    image: &Image,
) -> Vec<BlockDeviceMapping> {
    let image_disks = image.block_device_mappings().iter().filter(|disk| disk.ebs().is_some());
    let names = image_disks
        .map(BlockDeviceMapping::device_name)
        .chain([image.root_device_name()])
        .flatten();
    let mut disks: BTreeMap<_, _> = names.map(|name| (name, EbsBlockDevice::builder())).collect();
    for (name, ebs) in template
        .block_device_mappings()
        .iter()
        .filter_map(|disk| disk.device_name().zip(disk.ebs()))
    {
        let disk = EbsBlockDevice::builder()
            .set_volume_size(ebs.volume_size)
            .set_volume_type(ebs.volume_type.clone())
            .set_iops(ebs.iops)
            .set_throughput(ebs.throughput)
            .set_snapshot_id(ebs.snapshot_id.clone())
            .set_kms_key_id(ebs.kms_key_id.clone());
        disks.insert(name, disk);
    }
    let disks = disks
        .into_iter()
        .map(|(name, disk)| (name, disk.encrypted(true).delete_on_termination(true).build()));
    disks
        .map(|(name, disk)| BlockDeviceMapping::builder().device_name(name).ebs(disk).build())
        .collect()
}

/// The boot script, with the order's token and the runner's arguments after its first line.
fn user_data(launch: &LaunchRequest) -> Result<String> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let arguments: Vec<_> = launch.arguments.iter().map(|argument| quoted(argument)).collect();
    let values =
        format!("\norder={}\narguments=({})\n", quoted(launch.token.expose()), arguments.join(" "));
    match include_str!("user-data.sh").replacen('\n', &values, 1) {
        script if script.len() > MAX_USER_DATA_BYTES => Err(ProviderError::Refused(format!(
            "the user data has {} bytes, and EC2 accepts at most {MAX_USER_DATA_BYTES}. Give the \
             runner fewer arguments",
            script.len()
        ))),
        script => Ok(script),
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::{LaunchTemplateBlockDeviceMapping, LaunchTemplateEbsBlockDevice};
    use berth_protocol::Secret;
    use berth_protocol::pool::Isolation;

    use super::*;

    fn request<'a>(token: &'a Secret, argument: &str) -> LaunchRequest<'a> {
        let arguments = vec![argument.into()];
        LaunchRequest {
            fleet: "f",
            order_id: "o",
            token,
            isolation: Isolation::Container,
            arguments,
        }
    }

    #[test]
    fn user_data_quotes_its_values_and_is_refused_over_the_limit() {
        let token = Secret::new("a.b");
        let script = user_data(&request(&token, "it's $(id)")).unwrap();
        assert!(script.starts_with("#!/bin/bash\norder='a.b'\narguments=('it'\\''s $(id)')\n"));
        let too_long = user_data(&request(&token, &"x".repeat(MAX_USER_DATA_BYTES)));
        assert!(matches!(too_long, Err(ProviderError::Refused(_))));
    }

    #[test]
    fn an_operators_tag_replaces_the_name_but_not_the_fleet() {
        let extra = ["Name", FLEET_TAG].map(|key| (key.to_owned(), "custom".to_owned()));
        let tags = tags(&extra, &request(&Secret::new("a.b"), ""));
        let pairs: Vec<_> = tags.iter().filter_map(|tag| tag.key().zip(tag.value())).collect();
        assert_eq!(pairs, [("Name", "custom"), (FLEET_TAG, "f"), (ORDER_TAG, "o")]);
    }

    #[test]
    fn every_disk_is_encrypted_and_deleted_whatever_the_template_says() {
        let ebs = LaunchTemplateEbsBlockDevice::builder()
            .volume_size(50)
            .encrypted(false)
            .delete_on_termination(false);
        let data_disk =
            LaunchTemplateBlockDeviceMapping::builder().device_name("/dev/sdb").ebs(ebs.build());
        let template =
            ResponseLaunchTemplateData::builder().block_device_mappings(data_disk.build()).build();
        let image = Image::builder().root_device_name("/dev/sda").build();
        let disks = encrypted_disks(&template, &image);
        let disks: Vec<_> = disks.iter().map(|disk| disk.ebs().unwrap()).collect();
        assert_eq!(Vec::from_iter(disks.iter().map(|ebs| ebs.volume_size)), [None, Some(50)]);
        for ebs in disks {
            assert_eq!((ebs.encrypted, ebs.delete_on_termination), (Some(true), Some(true)));
        }
    }

    #[test]
    fn only_a_spot_request_has_market_options() {
        assert_eq!(market_options(Market::OnDemand), None);
        let spot = market_options(Market::Spot).unwrap().spot_options.unwrap();
        assert_eq!(spot.spot_instance_type, Some(SpotInstanceType::OneTime));
    }
}
