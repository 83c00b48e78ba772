//! The settings for S3 and stores like it, which come from the node's `AWS_*` variables.

use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use qstate_proto::{ApiError, ErrorCode};
use url::Url;

use crate::access::Access;
use crate::error::bad_request;
use crate::text::Quoted;

/// Given none of these, `object_store` would try EC2's metadata service, and anywhere else fail
/// slowly and obscurely. Each of the inner lists is needed whole.
const CREDENTIALS: [&[Key]; 5] = [
    &[Key::AccessKeyId, Key::SecretAccessKey],
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    &[Key::MetadataEndpoint],
];

/// How long a request that fails for a passing reason is tried again, up to ten times.
#[derive(Clone, Copy)]
pub enum Retries {
    /// A failure wastes all the work so far. So there is time for all ten to take their 30 seconds,
    /// within the 15 minutes for which a request's signature is good.
    Patient,
    /// The caller tries again by itself, and meanwhile shows the failure.
    Brief,
    /// The same, for a caller that a stop must wait for.
    Hasty,
}

impl From<Retries> for RetryConfig {
    fn from(retries: Retries) -> Self {
        let seconds = match retries {
            Retries::Patient => 600,
            Retries::Brief => 15,
            Retries::Hasty => 1,
        };
        Self { max_retries: 10, retry_timeout: Duration::from_secs(seconds), ..Self::default() }
    }
}

/// A client for `bucket`, if `access` allows its host. Nothing is sent yet.
pub fn connect(
    bucket: &str,
    access: Option<&Access>,
    retries: Retries,
) -> Result<AmazonS3, ApiError> {
    let (settings, address) = for_bucket(AmazonS3Builder::from_env(), bucket)?;
    let allowed = access.map_or(Ok(()), |it| it.check_host(&address));
    allowed.map_err(|problem| ApiError::new(ErrorCode::Forbidden, problem))?;
    check_credentials(&settings)?;
    crate::tls::install_provider();
    let store = settings.with_retry(retries.into()).build();
    store.map_err(|error| bad_request(format!("the node's AWS_* variables are wrong: {error}")))
}

/// The `host:port` that requests for `bucket` go to.
pub fn address_of(bucket: &str) -> Result<String, ApiError> {
    for_bucket(AmazonS3Builder::from_env(), bucket).map(|(_, address)| address)
}

/// Completes `settings` for `bucket`, and returns them with the `host:port` that they lead to.
fn for_bucket(
    mut settings: AmazonS3Builder,
    bucket: &str,
) -> Result<(AmazonS3Builder, String), ApiError> {
    let is_inner = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(is_inner) {
        return Err(bad_request(format!("{} is not the name of a bucket", Quoted(bucket))));
    }
    let keys = [Key::S3Endpoint, Key::Endpoint];
    let endpoint = match keys.iter().find_map(|key| settings.get_config_value(key)) {
        Some(endpoint) => endpoint,
        None => {
            let region = settings.get_config_value(&Key::Region);
            settings = settings.with_virtual_hosted_style_request(false);
            format!("https://s3.{}.amazonaws.com", region.as_deref().unwrap_or("us-east-1"))
        }
    };
    let wrong = || bad_request("the node's AWS_ENDPOINT_URL must be like https://HOST:PORT");
    let url = Url::parse(&endpoint).map_err(|_| wrong())?;
    let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or_else(wrong)?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || !matches!(url.scheme(), "http" | "https") {
        return Err(wrong());
    }
    // Setting the endpoint makes sure that the host that is checked is the one that is used.
    let settings = settings.with_config(Key::S3Endpoint, url.as_str()).with_bucket_name(bucket);
    Ok((settings.with_allow_http(url.scheme() == "http"), format!("{host}:{port}")))
}

fn check_credentials(settings: &AmazonS3Builder) -> Result<(), ApiError> {
    let is_set = |key| settings.get_config_value(key).is_some();
    if CREDENTIALS.iter().any(|keys| keys.iter().all(is_set)) {
        return Ok(());
    }
    Err(bad_request(
        "the node has no credentials for S3; start it with AWS_ACCESS_KEY_ID and \
         AWS_SECRET_ACCESS_KEY, or with AWS_METADATA_ENDPOINT to use an EC2 instance's role",
    ))
}

/// `message` with only the code of any XML answer in it, since the rest can repeat the credentials.
pub fn without_answer(message: &str) -> String {
    let Some((start, answer)) = message.split_once('<') else { return message.to_owned() };
    let code = answer.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    format!("{start}{}", code.map_or("", |(code, _)| code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(settings: &[(Key, &str)]) -> AmazonS3Builder {
        let set = |builder: AmazonS3Builder, (key, value): &(Key, &str)| {
            builder.with_config(*key, *value)
        };
        settings.iter().fold(AmazonS3Builder::new(), set)
    }

    #[test]
    fn the_address_is_that_of_the_endpoint_that_wins() {
        let address = |settings| for_bucket(with(settings), "b").ok().map(|(_, address)| address);
        assert_eq!(
            address(&[(Key::Region, "eu-west-1")]).unwrap(),
            "s3.eu-west-1.amazonaws.com:443"
        );
        assert_eq!(address(&[(Key::Endpoint, "http://a.example")]).unwrap(), "a.example:80");
        let both = [(Key::S3Endpoint, "https://b.example:9/"), (Key::Endpoint, "http://a.example")];
        assert_eq!(address(&both).unwrap(), "b.example:9");
        assert_eq!(address(&[(Key::Endpoint, "a.example:9")]), None);
        assert_eq!(address(&[(Key::Endpoint, "https://me:secret@a.example")]), None);
    }

    #[test]
    fn credentials_must_be_asked_for() {
        let has_some = |settings| check_credentials(&with(settings)).is_ok();
        assert!(has_some(&[(Key::AccessKeyId, "a"), (Key::SecretAccessKey, "b")]));
        assert!(!has_some(&[]) && !has_some(&[(Key::RoleArn, "a")]));
    }

    #[test]
    fn only_the_code_of_an_answer_is_shown() {
        let message = "403: <?xml?><Error><Code>Denied</Code><Token>secret</Token></Error>";
        assert_eq!(without_answer(message), "403: Denied");
    }
}
