//! Paths in buckets, and how a job reaches the service that holds them.

use super::check::require;
use super::{InputPath, JobPlan};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const SCHEME: &str = "s3://";

/// What it leaves open, each worker takes from its own variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct S3Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub keys: S3Keys,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum S3Keys {
    /// The worker's own, which no tenant may use.
    #[default]
    Inherited,
    /// Requests are not signed.
    Anonymous,
    /// By the secrets' names.
    Secrets { access_key: String, secret_key: String, session_token: Option<String> },
}

pub fn is_url(path: &str) -> bool {
    path.starts_with(SCHEME)
}

/// Gives the bucket and the key, which has no `/` at either end.
pub fn split_url(url: &str) -> Result<(&str, &str), String> {
    let rest = url.strip_prefix(SCHEME).ok_or_else(|| format!("{url:?} is no {SCHEME} URL"))?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || ".-_".contains(letter);
    require!(
        (3..=255).contains(&bucket.len())
            && bucket.chars().all(is_allowed)
            && bucket.starts_with(|first: char| first.is_ascii_alphanumeric()),
        "{bucket:?} is not the name of a bucket"
    );
    let key = key.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(key);
    require!(
        key.is_empty() || super::has_plain_names(key),
        "a path in a bucket has no `.`, `..` or empty name"
    );
    require!(!key.contains(char::is_control), "a path in a bucket has no control character");
    Ok((bucket, key))
}

impl S3Keys {
    pub const ADVICE: &str = "name secrets in the job file, as in `s3 = { access_key = \"S3_ID\", \
                              secret_key = \"S3_KEY\" }`, or set `s3.anonymous = true`";

    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        let names = match self {
            Self::Secrets { access_key, secret_key, session_token } => {
                [Some(access_key), Some(secret_key), session_token.as_ref()]
            }
            Self::Inherited | Self::Anonymous => [None; 3],
        };
        names.into_iter().flatten()
    }
}

impl S3Access {
    pub fn check(&self) -> Result<(), String> {
        let is_endpoint = |url: &String| {
            let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"));
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:/[]".contains(&byte);
            rest.is_some_and(|it| (1..=1_024).contains(&it.len()) && it.bytes().all(is_allowed))
        };
        require!(
            self.endpoint.iter().all(is_endpoint),
            "the S3 `endpoint` must be a URL such as \"https://HOST:PORT\""
        );
        // It becomes part of a host's name.
        let is_region = |name: &String| {
            (1..=64).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        require!(self.region.iter().all(is_region), "the S3 `region` is letters, digits and `-`");
        Ok(())
    }
}

impl InputPath {
    /// The characters that make a name a pattern.
    pub const GLOB: [char; 4] = ['*', '?', '[', '{'];

    /// The folder or file that all of the input is in, and the names from the first pattern on.
    pub fn divide(&self) -> (String, String) {
        let written = self.written.as_str();
        let start = match written.find(Self::GLOB) {
            Some(glob) => written[..glob].rfind('/').map_or(0, |at| at + 1),
            None => written.len(),
        };
        let tidy = |path: &Path| PathBuf::from_iter(path.components()).display().to_string();
        let (fixed, rest) = written.split_at(start);
        match is_url(written) {
            true => (fixed.trim_end_matches('/').into(), tidy(rest.as_ref())),
            false => (tidy(&Path::new(&self.base).join(fixed)), tidy(rest.as_ref())),
        }
    }
}

impl JobPlan {
    fn urls(&self) -> impl Iterator<Item = &str> {
        let inputs = self.vertices.iter().filter_map(|vertex| vertex.input.as_ref()?.path.as_ref());
        let outputs = self.outputs.iter().map(|output| &output.path);
        let paths = inputs.map(|path| &path.written).chain(outputs);
        paths.map(String::as_str).filter(|path| is_url(path))
    }

    pub(super) fn check_s3(&self) -> Result<(), String> {
        self.s3.check()?;
        self.urls().try_for_each(|url| split_url(url).map(drop))
    }

    /// A tenant reaches only the service that the workers are set up for, and as itself.
    pub(super) fn check_s3_for_tenant(&self) -> Result<(), String> {
        require!(self.s3.endpoint.is_none(), "a tenant's job cannot set the S3 `endpoint`");
        require!(
            self.s3.keys != S3Keys::Inherited || self.urls().next().is_none(),
            "a tenant's job needs S3 keys of its own; {}",
            S3Keys::ADVICE
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_divided_before_its_first_pattern() {
        for (written, fixed, rest) in [
            ("in/", "/[2026]/in", ""),
            ("./in/*/b?.txt", "/[2026]/in", "*/b?.txt"),
            ("*.txt", "/[2026]", "*.txt"),
            ("/a[1]//b", "/", "a[1]/b"),
            ("s3://bucket/in/", "s3://bucket/in", ""),
            ("s3://bucket/day=*/", "s3://bucket", "day=*"),
        ] {
            let path = InputPath { base: "/[2026]".into(), written: written.into() };
            assert_eq!(path.divide(), (fixed.into(), rest.into()));
        }
    }

    #[test]
    fn a_url_names_one_bucket_and_a_plain_key() {
        assert_eq!(split_url("s3://logs/a b/c/"), Ok(("logs", "a b/c")));
        assert_eq!(split_url("s3://logs"), Ok(("logs", "")));
        for bad in
            ["s3://", "s3://../x", "s3://a?b/x", "s3://logs/../x", "s3://logs//x", "s3://logs//"]
        {
            assert!(split_url(bad).is_err(), "{bad}");
        }
    }
}
