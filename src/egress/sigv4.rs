//! Signs a request for AWS, in place of its caller's own signature.

use std::{sync::Arc, time::SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4::SigningParams,
};
use http::{HeaderName, Request, header};
use percent_encoding::{percent_decode_str, percent_encode};

use super::{
    Failure, Secrets,
    query::{RESERVED, encoded},
    secrets::SecretError,
};
use crate::config::Aws;

pub const CONTENT_SHA256: HeaderName = HeaderName::from_static("x-amz-content-sha256");
const MAX_URL_BYTES: usize = 60_000;
/// The parameters of a presigned URL, which AWS refuses beside a signature in a header.
const PRESIGNED: [&str; 7] =
    ["Algorithm", "Credential", "Date", "Expires", "Security-Token", "Signature", "SignedHeaders"];

pub struct Keys {
    id: Arc<str>,
    secret: Arc<str>,
    session_token: Option<Arc<str>>,
}

impl Keys {
    pub async fn load(aws: &Aws, secrets: &Secrets) -> Result<Self, SecretError> {
        Ok(Self {
            id: secrets.one_line(&aws.access_key_id.secret).await?,
            secret: secrets.current(&aws.secret_access_key.secret).await?,
            session_token: match &aws.session_token {
                Some(token) => Some(secrets.one_line(&token.secret).await?),
                None => None,
            },
        })
    }
}

/// S3 signs a path as it is sent, and lets a body go unsigned.
pub fn is_s3(aws: &Aws) -> bool {
    matches!(&*aws.service, "s3" | "s3express" | "s3-object-lambda" | "s3-outposts")
}

pub fn is_presigned_parameter(name: &str) -> bool {
    name.strip_prefix("X-Amz-").is_some_and(|rest| PRESIGNED.contains(&rest))
}

/// S3 encodes each segment in this way before it checks a signature, however it was sent.
pub fn s3_path(path: &str) -> String {
    let encode = |segment| {
        percent_encode(&Vec::from_iter(percent_decode_str(segment)), RESERVED).to_string()
    };
    Vec::from_iter(path.split('/').map(encode)).join("/")
}

/// `payload` is the body's hash in hex, or one of AWS's words for a body that is not signed.
pub fn add_signature<B>(
    request: &mut Request<B>,
    aws: &Aws,
    keys: &Keys,
    payload: &str,
) -> Result<(), Failure> {
    // The library encodes the query anew, and panics if the URL is then too long.
    let pairs = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let lengths = pairs.map(|(name, value)| {
        encoded(&name).chain(encoded(&value)).map(str::len).sum::<usize>() + 2
    });
    if request.uri().path().len() + lengths.sum::<usize>() > MAX_URL_BYTES {
        return Err(Failure::UrlTooLong);
    }
    let headers = request.headers_mut();
    let had_checksum = headers.remove(CONTENT_SHA256).is_some();
    for name in ["authorization", "x-amz-date", "x-amz-security-token"] {
        headers.remove(name);
    }
    let mut settings = SigningSettings::default();
    if is_s3(aws) {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    if is_s3(aws) || had_checksum {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    // A proxy may change other headers, and AWS requires none of them to be signed.
    let is_signed = |name: &HeaderName| {
        name.as_str().starts_with("x-amz")
            || [header::HOST, header::CONTENT_TYPE].contains(name)
            || name == "content-md5"
    };
    let signed = request.headers().iter().filter(|(name, _)| is_signed(name));
    let signed =
        signed.map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
    let signed: Vec<_> =
        signed.collect::<Option<_>>().ok_or(Failure::Unsignable("a header is not UTF-8"))?;

    let session_token = keys.session_token.as_deref().map(Into::into);
    let identity =
        Credentials::new(&*keys.id, &*keys.secret, session_token, None, "outweir").into();
    let params =
        SigningParams::builder().identity(&identity).region(&aws.region).name(&aws.service);
    let params = params.time(SystemTime::now()).settings(settings).build().ok();
    let body = SignableBody::Precomputed(payload.into());
    let uri = request.uri().to_string();
    let signable =
        SignableRequest::new(request.method().as_str(), uri, signed.into_iter(), body).ok();
    let signature = signable.zip(params).and_then(|(it, params)| sign(it, &params.into()).ok());
    let signature = signature.ok_or(Failure::Unsignable("its URL or a header is not valid"))?;
    signature.into_parts().0.apply_to_request_http1x(request);
    Ok(())
}
