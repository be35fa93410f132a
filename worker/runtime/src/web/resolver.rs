//! Resolves host names to the addresses that a job may reach. The client connects to no others, so
//! neither a redirect nor a name that changes gets past it.

use heddle_proto::plan::JobPlan;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub(super) struct GrantedOnly(pub(super) Arc<JobPlan>);

#[derive(Debug)]
pub(super) struct Forbidden(String);

/// For the admin, to list a host is to grant whatever it leads to.
pub(super) fn check(plan: &JobPlan, host: &str, address: IpAddr) -> Result<(), Forbidden> {
    match &plan.owner {
        Some(owner) if !owner.grants.allows_address(host, address) => Err(Forbidden(format!(
            "{host} leads to an address that is not public; ask the cluster's admin for \
             `heddle tenant update {} --network CIDR`",
            owner.name
        ))),
        _ => Ok(()),
    }
}

impl Resolve for GrantedOnly {
    fn resolve(&self, name: Name) -> Resolving {
        let plan = self.0.clone();
        Box::pin(async move {
            let (mut granted, mut refusal) = (Vec::new(), None);
            for address in tokio::net::lookup_host((name.as_str(), 0)).await? {
                match check(&plan, name.as_str(), address.ip()) {
                    Ok(()) => granted.push(address),
                    Err(forbidden) => refusal = Some(forbidden),
                }
            }
            match refusal {
                Some(forbidden) if granted.is_empty() => Err(forbidden.into()),
                _ => Ok(Box::new(granted.into_iter()) as Addrs),
            }
        })
    }
}

impl fmt::Display for Forbidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Forbidden {}
