//! Who may make which request.

use heddle_net::{Principal, Role};
use heddle_proto::client::Request;
use heddle_proto::stream::{Origin, StreamRequest};
use heddle_proto::tenancy::{Tenant, TenantChange, TenantName};
use heddle_proto::{Code, Failure, JobId};
use std::net::SocketAddr;
use std::sync::Arc;

/// Whoever made a request, with a credential that was in force then.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) principal: Arc<Principal>,
    pub(crate) address: SocketAddr,
    pub(crate) tenant: Option<Arc<Tenant>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Member,
    Worker,
    /// Status and logs, but no state or files.
    Sight,
    Action,
    /// The admin, or an observer.
    Oversight,
    Admin,
}

/// What the audit log gets of a request that is allowed. It gets refusals of all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trace {
    Nothing,
    /// That it was allowed, since it may last.
    Start,
    Outcome,
}

pub(crate) struct Rule {
    /// The audit log's name for it.
    pub(crate) action: &'static str,
    need: Need,
    pub(crate) trace: Trace,
    pub(crate) job: Option<JobId>,
    pub(crate) subject: Option<String>,
    /// Its answer may take much memory or time.
    pub(crate) is_heavy: bool,
}

impl Rule {
    /// There is no catch-all arm, so a new request cannot go without a rule.
    pub(crate) fn of(request: &Request) -> Self {
        use Need::*;
        let look = |action| Self::new(action, Sight, Trace::Nothing);
        match request {
            Request::Probe => Self::new("connect", Member, Trace::Nothing),
            Request::Join(_) => Self::new("join", Worker, Trace::Start),
            Request::GetBlob(hash) => Self::new("download", Worker, Trace::Nothing).about(hash),
            Request::FindBlobs(_) => Self::new("upload", Action, Trace::Nothing),
            Request::PutBlob { hash, .. } => Self::act("upload").about(hash),
            Request::Submit { .. } => Self::act("submit"),
            Request::Cancel(job) => Self::act("cancel").on(job),
            Request::Restart(job) => Self::act("restart").on(job),
            Request::Delete(job) => Self::act("delete").on(job),
            Request::Stream(request) => Self::of_stream(request),
            Request::PutBundle { job, .. } => {
                Self::new("store bundle", Worker, Trace::Nothing).on(job)
            }
            Request::GetBundle { job, task } => Self::act("replay").on(job).about(task),
            Request::Jobs => look("jobs").heavy(),
            Request::Workers => look("workers"),
            Request::Usage => look("usage"),
            Request::Tenants => look("tenant list"),
            Request::Status(job) => look("status").on(job),
            Request::Watch(job) => look("wait").on(job),
            Request::Attempts(job) => look("attempts").on(job).heavy(),
            Request::Events(job) => look("events").on(job).heavy(),
            Request::Profile(job) => look("profile").on(job).heavy(),
            Request::Why { job, .. } => look("why").on(job).heavy(),
            Request::Changes => look("jobs"),
            Request::SignIn { .. } => Self::new("ui", Sight, Trace::Outcome),
            Request::Logs { job, .. } => Self::new("logs", Sight, Trace::Start).on(job),
            Request::Audit { .. } => Self::new("audit", Oversight, Trace::Outcome).heavy(),
            Request::Drain { worker, undo } => {
                let action = if *undo { "drain --undo" } else { "drain" };
                Self::new(action, Admin, Trace::Outcome).about(worker)
            }
            Request::ChangeTenant(name, change) => {
                let action = match **change {
                    TenantChange::Add { .. } => "tenant add",
                    TenantChange::Update { .. } => "tenant update",
                    TenantChange::Issue { .. } => "tenant issue",
                    TenantChange::Revoke(_) => "tenant revoke",
                };
                Self::new(action, Admin, Trace::Outcome).about(name)
            }
        }
    }

    fn of_stream(request: &StreamRequest) -> Self {
        match request {
            StreamRequest::Suspend(job) => Self::act("suspend").on(job),
            StreamRequest::Resume { job, .. } => Self::act("resume").on(job),
            StreamRequest::Upgrade { job, .. } => Self::act("upgrade").on(job).heavy(),
            StreamRequest::SubmitFrom { origin: Origin::Savepoint(name), .. } => {
                Self::act("submit --from").about(name).heavy()
            }
            StreamRequest::SubmitFrom { origin: Origin::Checkpoint { job, .. }, .. } => {
                Self::act("submit --from").on(job).about(job).heavy()
            }
            StreamRequest::Save { job, name } => Self::act("savepoint create").on(job).about(name),
            StreamRequest::DeleteSavepoint(name) => Self::act("savepoint delete").about(name),
            StreamRequest::Savepoints => {
                Self::new("savepoint list", Need::Sight, Trace::Nothing).heavy()
            }
            StreamRequest::ReadState { job, vertex, .. } => {
                Self::act("state get").on(job).about(vertex).heavy()
            }
        }
    }

    fn new(action: &'static str, need: Need, trace: Trace) -> Self {
        Self { action, need, trace, job: None, subject: None, is_heavy: false }
    }

    fn act(action: &'static str) -> Self {
        Self::new(action, Need::Action, Trace::Outcome)
    }

    fn on(self, job: &JobId) -> Self {
        Self { job: Some(*job), ..self }
    }

    fn about(self, subject: impl ToString) -> Self {
        let mut subject = subject.to_string();
        subject.truncate(subject.floor_char_boundary(256));
        subject.shrink_to_fit();
        Self { subject: Some(subject), ..self }
    }

    fn heavy(self) -> Self {
        Self { is_heavy: true, ..self }
    }
}

impl Caller {
    /// Whose the things are that it makes, with none for the admin's.
    pub(crate) fn account(&self) -> Option<&TenantName> {
        self.principal.tenant.as_ref()
    }

    /// The one tenant that it is confined to.
    pub(crate) fn scope(&self) -> Option<&TenantName> {
        self.account().filter(|_| self.tenant.as_ref().is_none_or(|tenant| !tenant.observer))
    }

    pub(crate) fn sees(&self, owner: Option<&TenantName>) -> bool {
        self.scope().is_none_or(|scope| Some(scope) == owner)
    }

    /// What it calls a savepoint, as the store names that.
    pub(crate) fn savepoint(&self, name: &str) -> Result<String, Failure> {
        let Some(tenant) = self.account() else { return Ok(name.to_owned()) };
        match name.split_once(':') {
            None => Ok(format!("{tenant}:{name}")),
            Some((named, _)) if named == &**tenant => Ok(name.to_owned()),
            Some(_) => {
                let problem = format!("`{tenant}` may not use another tenant's savepoints");
                Err(Failure::new(Code::NOT_ALLOWED, problem).fatal())
            }
        }
    }

    /// Goes by the role alone. Whose a job is comes next.
    pub(crate) fn check(&self, rule: &Rule) -> Result<(), Failure> {
        let role = self.principal.role;
        let (is_allowed, who) = match rule.need {
            Need::Member => return Ok(()),
            Need::Worker => (role == Role::Worker, "a worker's"),
            Need::Sight => (
                matches!(role, Role::Admin | Role::Tenant | Role::ReadOnly),
                "the admin's, a tenant's or a read-only one",
            ),
            Need::Action => {
                (matches!(role, Role::Admin | Role::Tenant), "the admin's or a tenant's")
            }
            Need::Oversight => (
                matches!(role, Role::Admin | Role::ReadOnly) && self.scope().is_none(),
                "the admin's or an observer's",
            ),
            Need::Admin => (role == Role::Admin, "the admin's"),
        };
        if is_allowed {
            return Ok(());
        }
        let problem = format!("an identity whose role is `{role}` may not use `{}`", rule.action);
        Err(Failure::new(Code::NOT_ALLOWED, problem).fix(format!("use {who}")).fatal())
    }
}
