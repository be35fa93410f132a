//! What one job may read and write.

use crate::bucket::{Clients, Prefix, S3Settings};
use crate::folder::{Folder, real_path};
use crate::reserved::refusal;
use crate::{Label, Reserved, Result, Root};
use heddle_proto::plan::{JobPlan, is_below, is_url, without_dots};
use heddle_proto::{Code, Failure};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

/// Asked while a request to a bucket is awaited.
pub type Cancelled = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Reach {
    pub(crate) rules: Arc<Rules>,
    buckets: Arc<Clients>,
    cancelled: Cancelled,
}

pub(crate) struct Rules {
    /// Those that may be written too.
    readable: Vec<String>,
    writable: Vec<String>,
    /// Whoever wrote the paths may not be trusted with the links in them.
    pub(crate) is_tenant: bool,
    pub(crate) reserved: Option<Arc<Reserved>>,
}

impl Reach {
    /// A tenant's grants, or with no owner the job's own inputs and outputs. `s3` is called when a
    /// bucket is first used.
    pub fn of_job(
        plan: &JobPlan,
        reserved: Arc<Reserved>,
        s3: impl Fn() -> Result<S3Settings> + Send + Sync + 'static,
    ) -> Self {
        let (read, write) = match &plan.owner {
            Some(owner) => (owner.grants.read.clone(), owner.grants.write.clone()),
            None => {
                let inputs = plan.vertices.iter().filter_map(|it| it.input.as_ref()?.path.as_ref());
                let outputs = plan.outputs.iter().map(|output| output.path.clone());
                (inputs.map(|path| path.divide().0).collect(), outputs.collect())
            }
        };
        Self::new(read, write, plan.owner.is_some(), Some(reserved), s3)
    }

    /// For the cluster's own files: everything, with the S3 settings of this process.
    pub fn of_cluster() -> Self {
        static ALL: LazyLock<Reach> = LazyLock::new(|| {
            Reach::new(Vec::new(), vec!["/".into()], false, None, S3Settings::from_environment)
        });
        ALL.clone()
    }

    pub(crate) fn new(
        mut readable: Vec<String>,
        writable: Vec<String>,
        is_tenant: bool,
        reserved: Option<Arc<Reserved>>,
        s3: impl Fn() -> Result<S3Settings> + Send + Sync + 'static,
    ) -> Self {
        readable.extend(writable.iter().cloned());
        Self {
            rules: Arc::new(Rules { readable, writable, is_tenant, reserved }),
            buckets: Arc::new(Clients::new(Box::new(s3))),
            cancelled: Arc::new(|| false),
        }
    }

    /// The same, for work that may be given up.
    #[must_use]
    pub fn until(&self, cancelled: Cancelled) -> Self {
        Self { cancelled, ..self.clone() }
    }

    /// `path` is a folder or a file, and need not exist.
    pub fn input(&self, path: &str) -> Result<Root> {
        self.root(path, path, Code::INPUT, false)
    }

    /// The folder that holds the input `file`, whose other files stay out of reach unless granted.
    pub fn folder_of(&self, file: &str) -> Result<Root> {
        let folder = file.rsplit_once('/').map(|(folder, _)| folder).filter(|it| !it.is_empty());
        self.root(folder.unwrap_or("/"), file, Code::INPUT, false)
    }

    /// Its failures have this `code`.
    pub fn output(&self, path: &str, code: Code) -> Result<Root> {
        self.root(path, path, code, true)
    }

    fn root(&self, name: &str, wanted: &str, code: Code, is_writable: bool) -> Result<Root> {
        let (rules, label) = (&self.rules, Label { name: name.into(), code });
        let outside = || not_granted(if is_writable { "write" } else { "read" }, wanted);
        if is_url(name) {
            if !rules.grants_url(wanted, is_writable) {
                return Err(outside());
            } else if rules.reserved.as_ref().is_some_and(|it| it.holds_url(wanted)) {
                return Err(refusal(wanted));
            }
            let (clients, cancelled) = (&self.buckets, self.cancelled.clone());
            let place = Prefix::new(label.clone(), rules.clone(), clients, cancelled)?;
            return Ok(Root { label, place: Arc::new(place), is_writable });
        }
        let real = rules.real(wanted);
        let grant = rules.grant_over(&real, is_writable).ok_or_else(outside)?;
        if rules.reserved.as_ref().is_some_and(|it| it.holds(&real)) {
            return Err(refusal(wanted));
        }
        let real = if name == wanted { real } else { rules.real(name) };
        let place = Folder::new(label.clone(), rules.clone(), real, grant, is_writable);
        Ok(Root { label, place: Arc::new(place), is_writable })
    }
}

impl Rules {
    /// Where a path of the job leads. A tenant's `..` is worked out by name, so that it learns
    /// nothing of the folders on the way.
    fn real(&self, path: &str) -> PathBuf {
        let path = if self.is_tenant { without_dots(path) } else { path.into() };
        real_path(&std::path::absolute(&path).unwrap_or(path))
    }

    /// The granted path, without links, that `real` is at or below.
    pub(crate) fn grant_over(&self, real: &Path, to_write: bool) -> Option<PathBuf> {
        let grants = if to_write { &self.writable } else { &self.readable };
        let mut folders = grants.iter().filter(|it| !is_url(it)).map(|it| self.real_grant(it));
        folders.find(|grant| real.starts_with(grant))
    }

    /// Inside another grant, a link may be the tenant's own work, so it moves no grant.
    fn real_grant(&self, grant: &str) -> PathBuf {
        let around = self.readable.iter().filter(|other| self.is_tenant && is_below(grant, other));
        match around.min_by_key(|other| other.len()) {
            Some(outer) if outer != grant => {
                self.real(outer).join(grant[outer.len()..].trim_start_matches('/'))
            }
            _ => self.real(grant),
        }
    }

    pub(crate) fn grants_url(&self, url: &str, to_write: bool) -> bool {
        let grants = if to_write { &self.writable } else { &self.readable };
        self.reserved.is_none() || grants.iter().any(|grant| is_below(url, grant))
    }
}

pub(crate) fn not_granted(verb: &str, whole: &str) -> Failure {
    Failure::new(Code::NOT_GRANTED, format!("{whole} is outside of what the job may {verb}"))
        .fix("a link leads only to a tenant's grants, or else to the job's inputs and outputs")
        .fatal()
}
