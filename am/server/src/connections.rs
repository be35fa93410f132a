//! Accepts connections, and gives each stream a task.

use crate::am::Office;
use crate::requests;
use heddle_net::{Endpoint, Incoming};
use heddle_proto::PROTOCOL_VERSION;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

/// Workers, clients and unfinished handshakes together.
const MAX_CONNECTIONS: usize = 8192;
/// Strangers can fail handshakes at any rate, and must not fill the log.
const WARNING_PERIOD: Duration = Duration::from_secs(1);

struct Door {
    office: Arc<Office>,
    last_warning: parking_lot::Mutex<Option<Instant>>,
}

/// Serves until the AM halts, then closes every connection.
pub(crate) async fn serve(endpoint: Endpoint, office: Arc<Office>) {
    let door = Arc::new(Door { office, last_warning: Default::default() });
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
            Err(error) => return self.warn(error),
        };
        while let Ok((sender, receiver)) = connection.accept().await {
            let (office, connection) = (self.office.clone(), connection.clone());
            tokio::spawn(async move {
                let answering = requests::serve(&office, &connection, sender, receiver);
                office.halt.interrupt(answering).await;
            });
        }
    }

    fn warn(&self, cause: impl std::fmt::Display) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= WARNING_PERIOD) {
            *last = Some(Instant::now());
            tracing::warn!("turned a connection away: {cause}");
        }
    }
}
