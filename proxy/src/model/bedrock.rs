//! Makes a short-term Bedrock API key from AWS credentials, as AWS's token generators do.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::Secret;

const URL: &str = "https://bedrock.amazonaws.com/?Action=CallWithBearerToken";
const LIFETIME: Duration = Duration::from_secs(3600);

/// A key that opens only Bedrock, in one region, for an hour or until the credentials expire. It is
/// a presigned request, so making it needs no network.
pub fn bedrock_api_key(
    access_key_id: &str,
    secret_key: &str,
    session_token: Option<&str>,
    region: &str,
    now: SystemTime,
) -> Option<Secret> {
    let token = session_token.map(Into::into);
    let identity = Credentials::new(access_key_id, secret_key, token, None, "berth").into();
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(LIFETIME);
    let parameters = aws_sigv4::sign::v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("bedrock")
        .time(now)
        .settings(settings);
    let request = SignableRequest::new("POST", URL, std::iter::empty(), SignableBody::Bytes(&[]));
    let signed = aws_sigv4::http_request::sign(request.ok()?, &parameters.build().ok()?.into());
    let mut request = http::Request::post(URL).body(()).ok()?;
    signed.ok()?.into_parts().0.apply_to_request_http1x(&mut request);
    let presigned = format!("{}&Version=1", request.uri().to_string().strip_prefix("https://")?);
    Some(Secret::new(format!("bedrock-api-key-{}", BASE64_STANDARD.encode(presigned))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_the_signature_that_botocore_gives() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let key = bedrock_api_key("AKID", "secret", Some("to/ken+="), "eu-west-1", now).unwrap();
        let encoded = key.expose().strip_prefix("bedrock-api-key-").unwrap();
        let url = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        assert!(url.starts_with("bedrock.amazonaws.com/?Action=CallWithBearerToken&"), "{url}");
        for part in [
            "X-Amz-Signature=4c6e11f459d64e1d80252a07a91e7c3b8cce3371504760b0bbb0fadc84112547",
            "X-Amz-Security-Token=to%2Fken%2B%3D",
            "&Version=1",
        ] {
            assert!(url.contains(part), "{url}");
        }
    }
}
