//! Finds the AM that leads, and finds one again when it is lost.

use crate::args::ClientArgs;
use crate::client::{Answer, Client};
use crate::error::{Result, means_no_leader};
use crate::{show, terminal};
use futures::stream::{FuturesUnordered, StreamExt};
use heddle_net::{Endpoint, Identity, Role};
use heddle_proto::{Code, Failure, PROTOCOL_VERSION};
use std::cell::RefCell;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

/// How long a command that has just started waits for a standby to take over.
const TAKEOVER_WAIT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// An AM that is lost again sooner than this does not count as having come back.
const STEADY_AFTER: Duration = Duration::from_secs(1);

/// A command's way to a cluster.
pub(crate) struct Link {
    search: Search,
    leader: Mutex<Client>,
    patience: Duration,
}

struct Search {
    endpoint: Endpoint,
    addresses: Vec<String>,
}

/// When an address that does not answer is given up.
#[derive(Clone, Copy, PartialEq)]
enum Silence {
    /// At once, unless a standby has shown that the cluster is there.
    MeansAbsent,
    IsExpected,
}

/// Connects, does `work`, and says goodbye so that the AM need not time the connection out.
pub(crate) async fn with_link(
    args: &ClientArgs,
    patience: Duration,
    work: impl AsyncFnOnce(&Link) -> Result,
) -> Result {
    let link = Link::open(args, patience).await?;
    let result = work(&link).await;
    link.close().await;
    result
}

/// For work that is not tried again if the AM is lost.
pub(crate) async fn with_client(
    args: &ClientArgs,
    work: impl AsyncFnOnce(&Client) -> Result,
) -> Result {
    with_link(args, Duration::ZERO, async |link| work(&link.leader().await).await).await
}

impl Link {
    pub(crate) async fn open(args: &ClientArgs, patience: Duration) -> Result<Self> {
        Self::connect(&crate::keys::load(&args.identity)?, args.am.clone(), patience).await
    }

    /// `patience` is how long [`persist`](Self::persist) waits for an AM to come back.
    pub(crate) async fn connect(
        identity: &Identity,
        addresses: Vec<String>,
        patience: Duration,
    ) -> Result<Self> {
        let search = Search { endpoint: Endpoint::client(identity)?, addresses };
        match search.leader(TAKEOVER_WAIT, Silence::MeansAbsent).await {
            Ok(leader) => Ok(Self { search, leader: Mutex::new(leader), patience }),
            Err(failure) => {
                search.endpoint.close().await;
                Err(failure.into())
            }
        }
    }

    pub(crate) async fn close(self) {
        self.search.endpoint.close().await;
    }

    /// Does `work`, and starts it again with the next leader whenever the AM is lost. `advice` says
    /// what the user can do if none comes.
    pub(crate) async fn persist<T>(
        &self,
        advice: &str,
        mut work: impl AsyncFnMut(&Client) -> Result<T>,
    ) -> Result<T> {
        let mut lost_at = None;
        loop {
            let (client, began) = (self.leader().await, Instant::now());
            let cause = match work(&client).await {
                Ok(value) => return Ok(value),
                Err(error) => error.into_loss()?,
            };
            lost_at.take_if(|_| began.elapsed() >= STEADY_AFTER);
            let left =
                self.patience.saturating_sub(lost_at.get_or_insert(Instant::now()).elapsed());
            self.replace(&client, cause, left).await.map_err(|failure| {
                if means_no_leader(&failure) { failure.fix(advice) } else { failure }
            })?;
        }
    }

    async fn leader(&self) -> Client {
        self.leader.lock().await.clone()
    }

    async fn replace(&self, lost: &Client, cause: Failure, within: Duration) -> Answer<()> {
        let mut leader = self.leader.lock().await;
        // Work that runs beside the caller's may have done it already.
        if !leader.shares_connection_with(lost) {
            return Ok(());
        }
        if within.is_zero() {
            return Err(cause);
        }
        let patience = show::setting_ms(self.patience.as_millis() as u64);
        terminal::note(&format!(
            "Lost the AM ({}). Waiting up to {patience} for one to lead.",
            terminal::escape(&cause.message)
        ));
        sleep(RETRY_PAUSE).await;
        *leader = self.search.leader(within, Silence::IsExpected).await?;
        terminal::note(&format!("Reconnected to the AM at {}", leader.address()));
        Ok(())
    }
}

impl Search {
    /// Dials every address at once, and gives the first AM that serves requests.
    async fn leader(&self, within: Duration, silence: Silence) -> Answer<Client> {
        let latest = RefCell::new(vec![None; self.addresses.len()]);
        let pursue = async |index: usize| {
            loop {
                let note = |failure| latest.borrow_mut()[index] = Some(failure);
                let failure = match self.court(&self.addresses[index], note).await {
                    Ok(client) => return Some(client),
                    Err(failure) => failure,
                };
                let hopeless = !means_no_leader(&failure);
                note(failure);
                let standby = latest.borrow().iter().flatten().any(is_standby);
                if hopeless || (silence == Silence::MeansAbsent && !standby) {
                    return None;
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        let mut pursuits: FuturesUnordered<_> = (0..self.addresses.len()).map(pursue).collect();
        let first = async {
            while let Some(ended) = pursuits.next().await {
                if ended.is_some() {
                    return ended;
                }
            }
            None
        };
        let found = timeout(within, first).await.ok().flatten();
        found.ok_or_else(|| self.explain(latest.take()))
    }

    /// Waits for the AM at `address` to lead, and tells `standing_by` while it does not.
    async fn court(&self, address: &str, standing_by: impl Fn(Failure)) -> Answer<Client> {
        let client = Client::new(self.endpoint.connect(address, Role::Am, PROTOCOL_VERSION).await?);
        loop {
            match client.probe().await {
                Err(failure) if is_standby(&failure) => standing_by(failure),
                probed => return probed.map(|()| client),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// One failure for all the addresses, given the latest at each.
    fn explain(&self, latest: Vec<Option<Failure>>) -> Failure {
        if let Some(refusal) = latest.iter().flatten().find(|it| !means_no_leader(it)) {
            return refusal.clone();
        }
        let about = |(address, failure): (&String, &Option<Failure>)| match failure {
            Some(failure) if is_standby(failure) => format!("the AM at {address} is a standby"),
            Some(failure) => failure.message.clone(),
            None => format!("cannot reach the AM at {address}: no answer"),
        };
        let message = Vec::from_iter(self.addresses.iter().zip(&latest).map(about)).join("; ");
        if latest.iter().flatten().any(is_standby) {
            return Failure::new(Code::NOT_LEADER, format!("no AM leads: {message}"))
                .fix("give --am the address of every AM of the cluster");
        }
        let fix = latest.into_iter().flatten().find_map(|failure| failure.fix);
        Failure { fix, ..Failure::new(Code::UNREACHABLE, message) }
    }
}

fn is_standby(failure: &Failure) -> bool {
    failure.code == Code::NOT_LEADER
}
