//! `[http]`, `[s3]` and `secrets`: what a job may reach outside the sandbox.

use crate::error::{Problem, quoted};
use crate::node::{Node, Table};
use crate::paths::Bases;
use heddle_proto::plan::{HttpPolicy, S3Access, S3Keys, Site, check_secret_name};
use std::collections::BTreeSet;
use std::io::Read;
use url::Url;

const KEYS: &[&str] = &["hosts", "timeout", "max_response", "ca"];
const HAS_PASSWORD: &str = "a user name or password in a URL would be stored with the job";
const S3_KEYS: &[&str] =
    &["endpoint", "region", "access_key", "secret_key", "session_token", "anonymous"];
const EXAMPLE: &str = "http.hosts = [\"https://api.example.com\"]";

pub(crate) fn http(node: &Node, bases: &Bases) -> Result<HttpPolicy, Problem> {
    let table = node.table(KEYS, EXAMPLE)?;
    let default = HttpPolicy::default();
    let hosts = table.optional("hosts", |node| node.items(EXAMPLE))?.unwrap_or_default();
    let policy = HttpPolicy {
        hosts: hosts.iter().map(site).collect::<Result<_, _>>()?,
        timeout_ms: table.optional("timeout", Node::duration_ms)?.unwrap_or(default.timeout_ms),
        max_response_bytes: (table.optional("max_response", Node::size)?)
            .unwrap_or(default.max_response_bytes),
        ca: table.optional("ca", |node| certificates(node, bases))?,
    };
    policy.check().map_err(|problem| table.blame(&problem))?;
    Ok(policy)
}

/// A whole URL will do, so that one parameter can serve here and in a `config`.
fn site(node: &Node) -> Result<Site, Problem> {
    parse_site(&node.text()?).map_err(|cause| {
        let help = match &*cause {
            HAS_PASSWORD => {
                "name a secret under `secrets`, and have the plugin send it in a header"
            }
            _ => "write `HOST`, `HOST:PORT` or `*.DOMAIN` for HTTPS, or an `http://` URL",
        };
        node.problem(format!("this is no host to allow: {cause}")).help(help)
    })
}

/// As `http.hosts` takes it.
pub fn parse_site(text: &str) -> Result<Site, String> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{}", text.trim())).map_err(|error| error.to_string())?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(HAS_PASSWORD.into());
    }
    let (scheme @ ("http" | "https"), Some(host), Some(port)) =
        (url.scheme(), url.host_str(), url.port_or_known_default())
    else {
        return Err(format!("plugins cannot speak {}", quoted(url.scheme())));
    };
    let site = Site { tls: scheme == "https", host: host.into(), port };
    site.check().map(|()| site)
}

/// Only the certificates, since the file may hold a key too and the plan is stored.
fn certificates(node: &Node, bases: &Bases) -> Result<String, Problem> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let (path, mut bytes) = (bases.existing(node, "the CA file")?, Vec::new());
    let most = HttpPolicy::CA_BYTES as u64;
    (std::fs::File::open(&path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)))
        .map_err(|error| {
            node.problem(format!("cannot read {}: {error}", quoted(path.display())))
        })?;
    let text = String::from_utf8_lossy(&bytes);
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    let found: String = bodies.map(|body| format!("{BEGIN}{body}{END}\n")).collect();
    if found.is_empty() || bytes.len() as u64 > most {
        return Err(node
            .problem(format!("{} is not a file of certificates", quoted(path.display())))
            .help(format!("save them as PEM, which starts with `{BEGIN}`, in at most 1 MiB")));
    }
    Ok(found)
}

pub(crate) fn s3(node: &Node) -> Result<S3Access, Problem> {
    let table = node.table(S3_KEYS, "s3 = { access_key = \"S3_ID\", secret_key = \"S3_KEY\" }")?;
    let secret = |key| table.optional(key, secret_name);
    let is_anonymous = table.optional("anonymous", Node::flag)? == Some(true);
    let keys = match (secret("access_key")?, secret("secret_key")?, secret("session_token")?) {
        (None, None, None) if is_anonymous => S3Keys::Anonymous,
        (None, None, None) => S3Keys::Inherited,
        _ if is_anonymous => return Err(table.blame("`anonymous` goes with no keys")),
        (Some(access_key), Some(secret_key), session_token) => {
            S3Keys::Secrets { access_key, secret_key, session_token }
        }
        _ => return Err(table.blame("both `access_key` and `secret_key` must name a secret")),
    };
    let (endpoint, region) =
        (table.optional("endpoint", Node::text)?, table.optional("region", Node::text)?);
    let access = S3Access { endpoint, region, keys };
    access.check().map_err(|problem| table.blame(&problem))?;
    Ok(access)
}

pub(crate) fn secrets(root: &Table) -> Result<BTreeSet<String>, Problem> {
    let names = root.optional("secrets", |node| node.items("secrets = [\"API_TOKEN\"]"))?;
    names.iter().flatten().map(secret_name).collect()
}

pub(crate) fn secret_name(node: &Node) -> Result<String, Problem> {
    let name = node.text()?;
    check_secret_name(&name).map_err(|problem| {
        node.problem(problem).help("give its name here, and its value to the workers")
    })?;
    Ok(name)
}
