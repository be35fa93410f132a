//! One connection to each other worker, shared by every fetch.

use heddle_net::{Connection, Endpoint, NetError, Role};
use heddle_proto::control::Location;
use heddle_proto::{PROTOCOL_VERSION, WorkerId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::OnceCell;

/// The id is part of the key because a restarted worker has its old address, where the old
/// connection has yet to time out.
#[derive(Default)]
pub(crate) struct Peers(Mutex<HashMap<(WorkerId, Arc<str>), Link>>);

type Link = Arc<OnceCell<Connection>>;

impl Peers {
    pub(crate) async fn connect(
        &self,
        endpoint: &Endpoint,
        to: &Location,
    ) -> Result<Connection, NetError> {
        let link = {
            let mut links = self.0.lock();
            links.retain(|_, link| match link.get() {
                Some(connection) => !connection.is_closed(),
                None => Arc::strong_count(link) > 1,
            });
            links.entry((to.worker, to.address.clone())).or_default().clone()
        };
        let connect = || endpoint.connect(&to.address, Role::Worker, PROTOCOL_VERSION);
        link.get_or_try_init(connect).await.cloned()
    }
}
