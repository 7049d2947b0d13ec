//! Signs a request with AWS Signature Version 4. The signature replaces the one that the sandbox
//! made with its placeholder key.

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
use crate::limits::Limiter;

const PAYLOAD_HASH: &str = "x-amz-content-sha256";

/// Signs the request. `head` must already be as it will go upstream.
pub(crate) async fn sign(
    limiter: &Limiter,
    head: &mut Parts,
    body: &mut Body,
    key: &AwsKey,
    secret: &Secret,
) -> Result<(), Denial> {
    let deny = |why: &str| {
        Denial::request("aws signature", format!("cannot sign the request for AWS: {why}"))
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
            return Err(deny(
                "the client signs each chunk. Turn off chunked signing in the client",
            ));
        }
        Some(hash) => SignableBody::Precomputed(hash),
        None if is_s3 => SignableBody::UnsignedPayload,
        None => SignableBody::Precomputed(
            Digest::of(body::buffer(limiter, body, body::MAX_BUFFERED_BODY).await?).hex(),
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
        .map_err(|error| deny(&error.to_string()))?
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
        .map_err(|error| deny(&error.to_string()))?;
    for header in signed.into_parts().0.into_parts().0 {
        head.headers.insert(
            header.name(),
            header
                .value()
                .parse()
                .map_err(|_| deny("the access key id is not valid in a header"))?,
        );
    }
    Ok(())
}
