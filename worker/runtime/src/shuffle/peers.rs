//! Which other workers this one deals with, and one connection to each, shared by every fetch.

use heddle_net::{Connection, Endpoint, NetError, Principal, Role};
use heddle_proto::control::Location;
use heddle_proto::{PROTOCOL_VERSION, WorkerId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::sync::OnceCell;

pub(crate) struct Peers {
    own: Principal,
    /// For a dedicated worker: its tenant's workers' fingerprints, and when each expires.
    credentials: Mutex<Vec<(Arc<str>, u64)>>,
    /// The id is part of the key because a restarted worker has its old address, where the old
    /// connection has yet to time out.
    links: Mutex<HashMap<(WorkerId, Arc<str>), Link>>,
}

type Link = Arc<OnceCell<Connection>>;

impl Peers {
    pub(crate) fn new(own: Principal) -> Self {
        Self { own, credentials: Mutex::default(), links: Mutex::default() }
    }

    pub(crate) fn trust(&self, credentials: Vec<(Arc<str>, u64)>) {
        *self.credentials.lock() = credentials;
    }

    /// Only a worker of the same pool may have this one's data, or give it any.
    pub(crate) fn includes(&self, peer: &Principal) -> bool {
        let is_in_force = |(fingerprint, expires_at_ms): &(Arc<str>, u64)| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            *fingerprint == peer.fingerprint && now < Duration::from_millis(*expires_at_ms)
        };
        (peer.role, &peer.tenant) == (Role::Worker, &self.own.tenant)
            && (peer.tenant.is_none()
                || *peer == self.own
                || self.credentials.lock().iter().any(is_in_force))
    }

    pub(crate) async fn connect(
        &self,
        endpoint: &Endpoint,
        to: &Location,
    ) -> Result<Connection, NetError> {
        let link = {
            let mut links = self.links.lock();
            links.retain(|_, link| match link.get() {
                Some(connection) => !connection.is_closed(),
                None => Arc::strong_count(link) > 1,
            });
            links.entry((to.worker, to.address.clone())).or_default().clone()
        };
        let connect = async || {
            let connection = endpoint.connect(&to.address, Role::Worker, PROTOCOL_VERSION).await?;
            let cause = "a worker of another pool is there now".into();
            let stranger = NetError::Unreachable {
                role: Role::Worker,
                address: to.address.to_string(),
                cause,
            };
            if self.includes(connection.peer()) { Ok(connection) } else { Err(stranger) }
        };
        link.get_or_try_init(connect).await.cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_workers_of_one_pool_with_credentials_in_force_are_peers() {
        let principal = |role, tenant: Option<&str>, fingerprint: &str| Principal {
            role,
            tenant: tenant.map(Into::into),
            fingerprint: fingerprint.into(),
        };
        let shared = Peers::new(principal(Role::Worker, None, "shared"));
        let dedicated = Peers::new(principal(Role::Worker, Some("acme"), "own"));
        dedicated.trust(vec![("renewed".into(), u64::MAX), ("expired".into(), 1)]);
        for (peer, want) in [
            (principal(Role::Worker, None, "any"), (true, false)),
            (principal(Role::Admin, None, "any"), (false, false)),
            (principal(Role::Worker, Some("acme"), "own"), (false, true)),
            (principal(Role::Worker, Some("acme"), "renewed"), (false, true)),
            (principal(Role::Worker, Some("acme"), "expired"), (false, false)),
            (principal(Role::Worker, Some("acme"), "revoked"), (false, false)),
            (principal(Role::Tenant, Some("acme"), "renewed"), (false, false)),
            (principal(Role::Worker, Some("other"), "renewed"), (false, false)),
        ] {
            assert_eq!((shared.includes(&peer), dedicated.includes(&peer)), want, "{peer:?}");
        }
    }
}
