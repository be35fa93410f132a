//! Accepts connections, and gives each stream a task.

use crate::am::Office;
use crate::gate;
use crate::line::{Line, Stream};
use heddle_net::{Connection, Endpoint, Incoming, NetError, Principal};
use heddle_proto::PROTOCOL_VERSION;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

/// Workers, clients and unfinished handshakes together.
const MAX_CONNECTIONS: usize = 8192;
/// Those with a tenant's credential, which leaves room for workers and the admin.
const MAX_TENANTS_CONNECTIONS: usize = 6144;
const MAX_CLIENTS_PER_CREDENTIAL: usize = 128;
/// How long a connection that will get nothing stays open, so that it can learn why.
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// Strangers can fail handshakes at any rate, and must not fill the log.
const WARNING_PERIOD: Duration = Duration::from_secs(1);

struct Door {
    office: Arc<Office>,
    last_warning: parking_lot::Mutex<Option<Instant>>,
    /// How many connections all tenants have, and each of their credentials.
    guests: parking_lot::Mutex<(usize, HashMap<Arc<str>, usize>)>,
}

/// One connection's place among `guests`.
struct Seat<'a>(&'a Door, Arc<str>);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let (all, by_credential) = &mut *self.0.guests.lock();
        *all -= 1;
        match by_credential.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = by_credential.remove(&self.1),
        }
    }
}

/// Serves until the AM halts, then closes every connection.
pub(crate) async fn serve(endpoint: Endpoint, office: Arc<Office>) {
    let door =
        Arc::new(Door { office, last_warning: Default::default(), guests: Default::default() });
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some(Some(incoming)) = door.office.halt.interrupt(endpoint.accept()).await {
        let Ok(place) = places.clone().try_acquire_owned() else {
            door.warn(format_args!("{MAX_CONNECTIONS} are open already"));
            continue;
        };
        let door = door.clone();
        tokio::spawn(async move {
            door.office.halt.interrupt(door.admit(incoming)).await;
            drop(place);
        });
    }
    endpoint.close().await;
}

impl Door {
    async fn admit(&self, incoming: Incoming) {
        let connection = match incoming.establish(PROTOCOL_VERSION).await {
            Ok(connection) => connection,
            // A client dials every AM, and hangs up on the others once one answers.
            Err(error @ NetError::Lost { .. }) => return tracing::debug!("{error}"),
            Err(error) => return self.warn(error),
        };
        let principal = connection.peer();
        let Some(tenant) = &principal.tenant else { return self.accept(&connection).await };
        let Some(_seat) = self.seat(principal) else {
            return self
                .warn(format_args!("the tenant `{tenant}`, or all together, have too many"));
        };
        tokio::select! {
            () = self.accept(&connection) => {}
            () = self.lapsed(principal) => connection.close(),
        }
    }

    async fn accept(&self, connection: &Connection) {
        while let Ok((sender, receiver)) = connection.accept().await {
            let (office, peer) = (self.office.clone(), connection.clone());
            tokio::spawn(async move {
                let (principal, address) = (peer.peer().clone(), peer.remote_addr());
                gate::serve(
                    &office,
                    principal,
                    address,
                    Line::Quic(Stream { peer, sender, receiver }),
                )
                .await;
            });
        }
    }

    fn seat(&self, principal: &Principal) -> Option<Seat<'_>> {
        let (all, by_credential) = &mut *self.guests.lock();
        let own = by_credential.get(&principal.fingerprint).copied().unwrap_or(0);
        let most = match principal.role {
            heddle_net::Role::Worker => 8 * MAX_CLIENTS_PER_CREDENTIAL,
            _ => MAX_CLIENTS_PER_CREDENTIAL,
        };
        (*all < MAX_TENANTS_CONNECTIONS && own < most).then(|| {
            *all += 1;
            by_credential.insert(principal.fingerprint.clone(), own + 1);
            Seat(self, principal.fingerprint.clone())
        })
    }

    async fn lapsed(&self, principal: &Principal) {
        let shell = self.office.leading().await;
        if shell.tenants.vouch(principal).is_err() {
            tokio::time::sleep(REFUSAL_TIME).await;
        }
        shell.tenants.lapsed(principal).await;
    }

    fn warn(&self, cause: impl std::fmt::Display) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= WARNING_PERIOD) {
            *last = Some(Instant::now());
            tracing::warn!("turned a connection away: {cause}");
        }
    }
}
