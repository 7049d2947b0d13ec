//! AWS Signature Version 4, in place of whatever the sandbox signed with its placeholder key.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use berth_protocol::credential::AwsKey;
use berth_protocol::{Digest, Secret};
use http::request::Parts;

use crate::body::{self, Body};
use crate::denial::Denial;
use crate::limits::Allowance;

const PAYLOAD_HASH: &str = "x-amz-content-sha256";

/// `head` is the request as it will go upstream.
pub(crate) async fn sign(
    allowance: &Allowance,
    head: &mut Parts,
    body: &mut Body,
    key: &AwsKey,
    secret: &Secret,
) -> Result<(), Denial> {
    let refuse = |why: &str| {
        Denial::request("aws signature", format!("the request cannot be signed: {why}"))
    };
    let is_s3 = key.service == "s3";
    for name in ["authorization", "x-amz-date", "x-amz-security-token"] {
        head.headers.remove(name);
    }
    let declared =
        head.headers.remove(PAYLOAD_HASH).and_then(|value| value.to_str().ok().map(str::to_owned));
    let mut settings = SigningSettings::default();
    if is_s3 || declared.is_some() {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    if is_s3 {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    // The server checks a declared hash, so the body can stream.
    let payload = match declared {
        Some(hash) if hash.starts_with("STREAMING-AWS4") => {
            return Err(refuse("it signs each chunk. Turn chunked signing off"));
        }
        Some(hash) => SignableBody::Precomputed(hash),
        None if is_s3 => SignableBody::UnsignedPayload,
        None => SignableBody::Precomputed(
            Digest::of(body::hold(allowance, body, body::LARGEST_HELD).await?).hex(),
        ),
    };

    let identity =
        Credentials::new(&key.access_key_id, secret.expose(), None, None, "berth").into();
    let parameters = aws_sigv4::sign::v4::SigningParams::builder()
        .identity(&identity)
        .region(&key.region)
        .name(&key.service);
    let parameters = parameters
        .time(SystemTime::now())
        .settings(settings)
        .build()
        .map_err(|error| refuse(&error.to_string()))?
        .into();
    let is_signed = |name: &str| {
        name.starts_with("x-amz-") || matches!(name, "host" | "content-type" | "content-md5")
    };
    let headers = head
        .headers
        .iter()
        .filter(|(name, _)| is_signed(name.as_str()))
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let signed = SignableRequest::new(head.method.as_str(), head.uri.to_string(), headers, payload)
        .and_then(|request| aws_sigv4::http_request::sign(request, &parameters))
        .map_err(|error| refuse(&error.to_string()))?;
    for header in signed.into_parts().0.into_parts().0 {
        head.headers.insert(
            header.name(),
            header.value().parse().map_err(|_| refuse("the key's id is unusable"))?,
        );
    }
    Ok(())
}
