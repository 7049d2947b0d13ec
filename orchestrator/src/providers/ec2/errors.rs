//! Classifies the errors of the AWS SDK.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use berth_protocol::error_chain;

use crate::ProviderError;

/// After one of these, another instance type, zone or market may still work.
const CAPACITY_ERRORS: [&str; 10] = [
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

/// After one of these, only waiting helps.
const THROTTLING_ERRORS: [&str; 4] =
    ["RequestLimitExceeded", "Throttling", "VolumeLimitExceeded", "PendingVerification"];

pub(super) fn is_capacity_error(code: &str) -> bool {
    CAPACITY_ERRORS.contains(&code)
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for ProviderError {
    fn from(error: SdkError<E>) -> Self {
        if let Some(code) = error.code() {
            let is_client_error =
                error.raw_response().is_some_and(|response| response.status().is_client_error());
            return from_api_error(code, error.message().unwrap_or_default(), is_client_error);
        }
        let cause = error_chain(&error);
        if is_credentials_error(&error) {
            Self::Refused(format!("cannot get AWS credentials for EC2: {cause}"))
        } else {
            Self::Unknown(format!("cannot reach EC2: {cause}"))
        }
    }
}

fn from_api_error(code: &str, detail: &str, is_client_error: bool) -> ProviderError {
    let advice = match code {
        "UnauthorizedOperation" => " (compare your IAM policy with images/ec2-policy.json)",
        _ => "",
    };
    let message = format!("EC2: {code}{advice}: {detail}");
    if is_capacity_error(code) || THROTTLING_ERRORS.contains(&code) {
        ProviderError::Busy(message)
    } else if is_client_error {
        ProviderError::Refused(message)
    } else {
        ProviderError::Unknown(message)
    }
}

fn is_credentials_error(error: &(dyn Error + 'static)) -> bool {
    error.is::<CredentialsError>() || error.source().is_some_and(is_credentials_error)
}

#[cfg(test)]
mod tests {
    use aws_credential_types::credential_fn::provide_credentials_fn;
    use aws_sdk_ec2::config::{BehaviorVersion, Region};

    use super::*;

    #[test]
    fn capacity_and_throttling_are_retried_and_other_client_errors_are_not() {
        let classify = |code, is_client_error| from_api_error(code, "", is_client_error);
        assert!(matches!(classify("InsufficientInstanceCapacity", false), ProviderError::Busy(_)));
        assert!(matches!(classify("VcpuLimitExceeded", true), ProviderError::Busy(_)));
        assert!(matches!(classify("RequestLimitExceeded", false), ProviderError::Busy(_)));
        assert!(matches!(classify("UnauthorizedOperation", true), ProviderError::Refused(_)));
        assert!(matches!(classify("InternalError", false), ProviderError::Unknown(_)));
    }

    /// The SDK fails before it connects, so nothing needs to listen at the endpoint.
    #[tokio::test]
    async fn missing_credentials_are_not_retried() {
        let none = || async { Err(CredentialsError::not_loaded("none are set")) };
        let config = aws_sdk_ec2::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("test"))
            .endpoint_url("http://127.0.0.1:0")
            .credentials_provider(provide_credentials_fn(none));
        let client = aws_sdk_ec2::Client::from_conf(config.build());
        let error = ProviderError::from(client.describe_instances().send().await.unwrap_err());
        assert!(matches!(error, ProviderError::Refused(_)), "{error}");
    }
}
