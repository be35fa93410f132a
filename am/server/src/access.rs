//! Which role may make which request.

use heddle_net::Role;
use heddle_proto::client::Request;
use heddle_proto::{Code, Failure};

/// There is no catch-all arm, so a new request cannot go without a rule.
fn rule(request: &Request) -> (&'static str, Role) {
    match request {
        Request::Join(_) => ("join as a worker", Role::Worker),
        Request::GetBlob(_) => ("download plugins or side files", Role::Worker),
        Request::FindBlobs(_) | Request::PutBlob { .. } => ("upload files", Role::Admin),
        Request::Submit { .. } => ("submit jobs", Role::Admin),
        Request::Cancel(_) => ("cancel jobs", Role::Admin),
        Request::Restart(_) => ("restart jobs", Role::Admin),
        Request::Delete(_) => ("delete jobs", Role::Admin),
        Request::Stream(_) => ("manage streaming jobs", Role::Admin),
        Request::Drain { .. } => ("drain workers", Role::Admin),
        Request::Workers => ("list workers", Role::Admin),
        Request::Jobs
        | Request::Status(_)
        | Request::Watch(_)
        | Request::Logs { .. }
        | Request::Attempts(_)
        | Request::Events(_) => ("look at jobs", Role::Admin),
    }
}

pub(crate) fn check(role: Role, request: &Request) -> Result<(), Failure> {
    let (action, needed) = rule(request);
    if role == needed {
        return Ok(());
    }
    Err(Failure::new(
        Code::NOT_ALLOWED,
        format!("an identity whose role is `{role}` may not {action}"),
    )
    .fix(format!("use {}.pem", needed.name()))
    .fatal())
}
