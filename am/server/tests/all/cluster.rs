//! An AM under test, and a client for it.

use heddle_am::{Am, AmConfig, StoreLocation};
use heddle_net::{
    Authority, Connection, Endpoint, Identity, MAX_PATIENCE, NetError, Receiver, Role, Sender,
};
use heddle_proto::client::{Request, Response};
use heddle_proto::plan::{
    CommitMode, EdgePlan, GuestLimits, JobPlan, OutputPlan, PluginUse, Route, SinkPlan, VertexPlan,
};
use heddle_proto::status::{JobStatus, LogLine, Transition};
use heddle_proto::tenancy::{Grants, Issued, Quotas, Tenant, TenantChange};
use heddle_proto::{BlobHash, Failure, JobId, PROTOCOL_VERSION};
use std::path::Path;
use std::time::Duration;

pub(crate) const PLUGIN: &[u8] = b"the AM never looks inside a plugin";

pub(crate) struct Cluster {
    pub(crate) am: Am,
    pub(crate) admin: Client,
    authority: Authority,
}

#[derive(Clone)]
pub(crate) struct Client(pub(crate) Connection);

pub(crate) fn config(authority: &Authority, store: StoreLocation) -> AmConfig {
    let identity = authority.issue(Role::Am, "am").unwrap();
    // The workers that tests play send no heartbeats.
    let heartbeat_timeout = MAX_PATIENCE;
    AmConfig { heartbeat_timeout, ..AmConfig::new(identity, ([127, 0, 0, 1], 0).into(), store) }
}

/// For tests that wait a heartbeat timeout out.
pub(crate) fn impatient(config: &mut AmConfig) {
    config.heartbeat_timeout = Duration::from_secs(2);
}

impl Cluster {
    pub(crate) async fn in_memory() -> Self {
        Self::start(StoreLocation::Memory, |_| {}).await
    }

    pub(crate) async fn in_folder(folder: &Path) -> Self {
        Self::start(StoreLocation::Folder(folder.into()), |_| {}).await
    }

    /// Returns once the AM leads.
    pub(crate) async fn start(store: StoreLocation, adjust: impl FnOnce(&mut AmConfig)) -> Self {
        let cluster = Self::launch(store, adjust).await;
        tokio::select! {
            () = cluster.am.leading() => {}
            failure = cluster.am.failed() => panic!("{failure}"),
        }
        cluster
    }

    /// Returns once the AM listens.
    pub(crate) async fn launch(store: StoreLocation, adjust: impl FnOnce(&mut AmConfig)) -> Self {
        let authority = Authority::generate().unwrap();
        let mut config = config(&authority, store);
        adjust(&mut config);
        let am = Am::start(config).await.unwrap();
        Self { admin: Client::connect(&am, &authority, Role::Admin).await, am, authority }
    }

    pub(crate) async fn connect(&self, role: Role) -> Client {
        Client::connect(&self.am, &self.authority, role).await
    }

    pub(crate) async fn connect_as(&self, identity: &Identity) -> Client {
        self.try_connect_as(identity).await.unwrap()
    }

    pub(crate) async fn try_connect_as(&self, identity: &Identity) -> Result<Client, NetError> {
        Client::connect_as(&self.am, identity).await
    }

    /// The cluster has yet to be told of it.
    pub(crate) fn sign(&self, role: Role, tenant: &str) -> (Identity, Issued) {
        let identity = self.authority.issue_to_tenant(role, tenant).unwrap().identity;
        let fingerprint = identity.principal().fingerprint.clone();
        (identity, Issued { role, fingerprint, valid_ms: u64::MAX })
    }

    pub(crate) async fn change(&self, tenant: &str, change: TenantChange) -> Tenant {
        match self.admin.ask(Request::ChangeTenant(tenant.into(), change.into())).await {
            Response::Tenants(mut tenants) => tenants.remove(0),
            other => panic!("{other:?}"),
        }
    }

    /// It may write below `/out`.
    pub(crate) async fn add_tenant(&self, name: &str, quotas: Quotas) -> Client {
        let (identity, issued) = self.sign(Role::Tenant, name);
        let grants = Grants { write: vec!["/out".into()], ..Grants::default() };
        self.change(name, TenantChange::Add { issued, dedicated: false, grants, quotas }).await;
        self.connect_as(&identity).await
    }

    /// The tenant's earlier credentials last.
    pub(crate) async fn issue(&self, role: Role, tenant: &str) -> Client {
        let (identity, issued) = self.sign(role, tenant);
        self.change(tenant, TenantChange::Issue { issued, grace_ms: u64::MAX }).await;
        self.connect_as(&identity).await
    }
}

impl Client {
    async fn connect(am: &Am, authority: &Authority, role: Role) -> Self {
        Self::connect_as(am, &authority.issue(role, "test").unwrap()).await.unwrap()
    }

    async fn connect_as(am: &Am, identity: &Identity) -> Result<Self, NetError> {
        let endpoint = Endpoint::client(identity).unwrap();
        let address = am.local_addr().to_string();
        endpoint.connect(&address, Role::Am, PROTOCOL_VERSION).await.map(Self)
    }

    pub(crate) async fn open(&self, request: Request) -> (Sender, Receiver) {
        let (mut sender, receiver) = self.0.open().await.unwrap();
        // A request can be refused before it has all been read.
        let _ = sender.send(&request).await;
        (sender, receiver)
    }

    pub(crate) async fn ask(&self, request: Request) -> Response {
        next(&mut self.open(request).await.1).await
    }

    pub(crate) async fn refusal(&self, request: Request) -> Failure {
        refused(self.ask(request).await)
    }

    pub(crate) async fn put(&self, hash: BlobHash, bytes: &[u8]) -> Response {
        let request = Request::PutBlob { hash, size: bytes.len() as u64 };
        let (mut sender, mut receiver) = self.open(request).await;
        let _ = sender.send_raw(bytes.to_vec().into()).await;
        next(&mut receiver).await
    }

    pub(crate) async fn submit(&self, token: u128, plan: JobPlan) -> JobId {
        assert_eq!(self.put(BlobHash::of(PLUGIN), PLUGIN).await, Response::Done);
        match self.ask(Request::Submit { token, plan: plan.into() }).await {
            Response::Submitted(job) => job,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn wait(&self, job: JobId) -> JobStatus {
        let (_, mut receiver) = self.open(Request::Watch(job)).await;
        let mut last = None;
        while let Some(response) = receiver.recv().await.unwrap() {
            let Response::Status(status) = response else { panic!("{response:?}") };
            last = Some(*status);
        }
        last.unwrap()
    }

    pub(crate) async fn events(&self, job: JobId) -> Vec<Transition> {
        let (_, mut receiver) = self.open(Request::Events(job)).await;
        let mut events = Vec::new();
        loop {
            match next(&mut receiver).await {
                Response::Events(more) => events.extend(more),
                Response::Done => return events,
                other => panic!("{other:?}"),
            }
        }
    }

    pub(crate) async fn logs(&self, job: JobId) -> Vec<String> {
        remaining_logs(self.open(Request::Logs { job, follow: false }).await.1).await
    }

    pub(crate) async fn wait_for_workers(&self, count: usize) -> Vec<String> {
        loop {
            match self.ask(Request::Workers).await {
                Response::Workers(workers) if workers.len() == count => {
                    return workers.into_iter().map(|worker| worker.address).collect();
                }
                Response::Workers(_) => {}
                other => panic!("{other:?}"),
            }
        }
    }
}

pub(crate) async fn next(receiver: &mut Receiver) -> Response {
    receiver.recv().await.unwrap().expect("the AM ended the stream without an answer")
}

pub(crate) fn refused(response: Response) -> Failure {
    let Response::Refused(failure) = response else { panic!("{response:?}") };
    failure
}

pub(crate) async fn remaining_logs(mut receiver: Receiver) -> Vec<String> {
    let mut lines: Vec<LogLine> = Vec::new();
    loop {
        match next(&mut receiver).await {
            Response::Logs(more) => lines.extend(more),
            Response::Done => return lines.into_iter().map(|line| line.message).collect(),
            other => panic!("{other:?}"),
        }
    }
}

/// Two vertices of `tasks` tasks each, a hash edge, and an output named after the job.
pub(crate) fn plan(name: &str, tasks: u32) -> JobPlan {
    let plugin = PluginUse {
        plugin: "test".into(),
        component: BlobHash::of(PLUGIN),
        offer: "any".into(),
        config: "{}".into(),
        limits: GuestLimits::DEFAULT,
    };
    let vertex = |name: &str, sinks| VertexPlan {
        name: name.into(),
        processor: plugin.clone(),
        parallelism: Some(tasks),
        input: None,
        sinks,
        max_attempts: 1,
        policy: Default::default(),
        manager: None,
        topics: Vec::new(),
        asynchrony: None,
    };
    let sink = SinkPlan { name: "output".into(), output: 0 };
    JobPlan {
        name: name.into(),
        vertices: vec![vertex("map", vec![]), vertex("reduce", vec![sink])],
        edges: vec![EdgePlan {
            from: 0,
            to: 1,
            name: None,
            route: Route::Hash,
            sorted: false,
            pipelined: false,
        }],
        outputs: vec![OutputPlan {
            committer: plugin,
            path: format!("/out/{name}"),
            format: Default::default(),
            overwrite: false,
            rolling: Default::default(),
            binds_names: false,
        }],
        side_files: Default::default(),
        s3: Default::default(),
        owner: None,
        commit: CommitMode::Job,
        sync: true,
        stream: None,
        http: Default::default(),
        secrets: Default::default(),
        policy: Default::default(),
    }
}
