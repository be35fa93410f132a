//! How an S3 service is reached, and as whom.
//!
//! Credentials are always given outright. Without them `object_store` would ask a cloud's metadata
//! service, and so lend the machine's role to any job.

use crate::Result;
use heddle_proto::plan::{S3Access, S3Keys, split_url};
use heddle_proto::{Code, Failure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use object_store::prefix::PrefixStore;
use object_store::{
    BackoffConfig, ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider,
};
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_REGION: &str = "us-east-1";
/// How long a request is tried again while the service is away or busy.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
/// For a whole request, which may carry a large part over a slow link.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The journal's requests are small, and a lease runs while they hang.
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct S3Settings {
    endpoint: Option<String>,
    pub(super) region: String,
    /// Absent for a public bucket.
    pub(super) credential: Option<Arc<AwsCredential>>,
}

fn unusable(message: impl Into<String>) -> Failure {
    Failure::new(Code::S3_SETTINGS, message).fatal()
}

fn credential(key_id: String, secret_key: String, token: Option<String>) -> Result<AwsCredential> {
    let is_plain = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
    match is_plain(&key_id) && token.iter().all(is_plain) {
        true => Ok(AwsCredential { key_id, secret_key, token }),
        false => Err(unusable("the S3 access key or token has a space or an odd character")),
    }
}

impl S3Settings {
    /// From the variables that AWS's tools read.
    pub fn from_environment() -> Result<Self> {
        Self::from_variables(variable)
    }

    pub(crate) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        Self::choose(&S3Access::default(), false, |_| None, variable)
    }

    /// What the job leaves open comes from this process's variables, but never a tenant's keys.
    pub fn of_job(
        access: &S3Access,
        is_tenant: bool,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        Self::choose(access, is_tenant, secret, variable)
    }

    fn choose(
        access: &S3Access,
        is_tenant: bool,
        secret: impl Fn(&str) -> Option<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let first = |names: &[&str]| names.iter().find_map(|name| variable(name));
        let secret = |name: &String| {
            secret(name).ok_or_else(|| unusable(format!("the secret {name} is not set")))
        };
        let credential = match &access.keys {
            S3Keys::Anonymous => None,
            S3Keys::Secrets { access_key, secret_key, session_token } => {
                let token = session_token.as_ref().map(secret).transpose()?;
                Some(credential(secret(access_key)?, secret(secret_key)?, token)?)
            }
            S3Keys::Inherited if is_tenant => {
                return Err(unusable("a tenant's job needs S3 keys of its own").fix(S3Keys::ADVICE));
            }
            S3Keys::Inherited => {
                let keys = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
                let (id, key) = keys.ok_or_else(|| {
                    unusable("there are no credentials for S3").fix(
                        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for the AM and every \
                         worker, or for `heddle run`; a job can also name secrets under `[s3]`",
                    )
                })?;
                Some(credential(id, key, variable("AWS_SESSION_TOKEN"))?)
            }
        };
        let endpoint = (access.endpoint.clone().filter(|_| !is_tenant))
            .or_else(|| first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]));
        let region = access.region.clone().or_else(|| first(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let chosen = S3Access { endpoint, region, ..S3Access::default() };
        chosen.check().map_err(unusable)?;
        let endpoint = chosen.endpoint.map(|text| match url::Url::parse(&text) {
            Ok(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
            Err(error) => Err(unusable(format!("the S3 endpoint {text:?} is no URL: {error}"))),
        });
        Ok(Self {
            endpoint: endpoint.transpose()?,
            region: chosen.region.unwrap_or_else(|| DEFAULT_REGION.into()),
            credential: credential.map(Arc::new),
        })
    }

    /// The objects below `url`, for a caller that tries again by itself. A create-if-absent that was
    /// repeated here could find its own object, and report it as another's.
    pub fn objects(&self, url: &str) -> Result<Arc<dyn ObjectStore>> {
        let (bucket, prefix) = split_url(url).map_err(unusable)?;
        let prefix =
            object_store::path::Path::parse(prefix).map_err(|it| unusable(it.to_string()))?;
        let store = self.connect(bucket, self.options().with_timeout(JOURNAL_TIMEOUT), 0)?;
        Ok(Arc::new(PrefixStore::new(store, prefix)))
    }

    pub(super) fn address(&self, bucket: &str) -> String {
        match &self.endpoint {
            Some(endpoint) => format!("{endpoint}/{bucket}"),
            None => format!("https://s3.{}.amazonaws.com/{bucket}", self.region),
        }
    }

    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster")]
    pub(super) fn options(&self) -> ClientOptions {
        // It fails if one is installed already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let is_plain = self.endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));
        (ClientOptions::new().with_allow_http(is_plain).with_no_system_certificates(is_plain))
            .with_timeout(REQUEST_TIMEOUT)
            .with_connect_timeout(CONNECT_TIMEOUT)
    }

    pub(super) fn connect(
        &self,
        bucket: &str,
        options: ClientOptions,
        max_retries: usize,
    ) -> Result<AmazonS3> {
        let (key_id, secret_key, token) = match self.credential.as_deref() {
            Some(it) => (it.key_id.clone(), it.secret_key.clone(), it.token.clone()),
            None => Default::default(),
        };
        let keys = StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token });
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(3), ..Default::default() };
        let mut builder = AmazonS3Builder::new()
            .with_credentials(Arc::new(keys))
            .with_skip_signature(self.credential.is_none())
            .with_bucket_name(bucket)
            .with_region(&self.region)
            .with_client_options(options)
            .with_http_connector(super::answers::Connector)
            .with_retry(RetryConfig { backoff, max_retries, retry_timeout: PATIENCE });
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        builder.build().map_err(|error| unusable(format!("cannot set up S3: {error}")))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_worker(name: &str) -> Option<String> {
        match name {
            "AWS_ACCESS_KEY_ID" | "AWS_SECRET_ACCESS_KEY" | "AWS_SESSION_TOKEN" => {
                Some("worker".into())
            }
            "AWS_ENDPOINT_URL" => Some("http://127.0.0.1:1".into()),
            _ => None,
        }
    }

    #[test]
    fn without_keys_there_is_no_client_to_look_for_any() {
        assert_eq!(S3Settings::from_variables(|_| None).err().unwrap().code, Code::S3_SETTINGS);
    }

    #[test]
    fn a_tenant_has_the_workers_endpoint_and_none_of_its_keys() {
        let choose = |access: &S3Access, is_tenant| {
            S3Settings::choose(access, is_tenant, |name| Some(name.to_lowercase()), of_worker)
        };
        let mut access =
            S3Access { endpoint: Some("http://127.0.0.1:2".into()), ..Default::default() };
        let admin = choose(&access, false).unwrap();
        assert_eq!(admin.address("b"), "http://127.0.0.1:2/b");
        assert_eq!(admin.credential.unwrap().key_id, "worker");
        assert!(choose(&access, true).is_err());
        let (access_key, secret_key) = ("ID".into(), "KEY".into());
        access.keys = S3Keys::Secrets { access_key, secret_key, session_token: None };
        let tenant = choose(&access, true).unwrap();
        assert_eq!(tenant.address("b"), "http://127.0.0.1:1/b");
        let own = AwsCredential { key_id: "id".into(), secret_key: "key".into(), token: None };
        assert_eq!(*tenant.credential.unwrap(), own);
        access.region = Some("x.example/".into());
        assert!(choose(&access, true).is_err());
    }
}
