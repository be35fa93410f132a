//! Every request, as every role.

use crate::cluster::{Cluster, PLUGIN, plan};
use crate::worker::{Worker, info};
use heddle_net::Role;
use heddle_proto::client::{Request, Response};
use heddle_proto::stream::{Origin, StreamRequest};
use heddle_proto::tenancy::{Quotas, TenantChange};
use heddle_proto::{BlobHash, Code, JobId, WorkerId};

/// The columns of [`answers`]. The job that a request names is the owner's.
const CALLERS: [&str; 11] = [
    "AM",
    "worker",
    "owner's worker",
    "admin",
    "owner",
    "owner's read-only",
    "other tenant",
    "other's read-only",
    "observer",
    "revoked",
    "unregistered",
];

/// `y` is served, `-` is refused for the role, and `?` is told that there is no such job. There is
/// no catch-all arm, so a new request needs a row.
fn answers(request: &Request) -> &'static str {
    use {Request::*, StreamRequest::*};
    match request {
        Probe => "yyyyyyyyy--",
        Join(_) | GetBlob(_) | PutBundle { .. } => "-yy--------",
        FindBlobs(_) | PutBlob { .. } | Submit { .. } => "---yy-y----",
        Jobs | Changes | SignIn { .. } | Workers | Usage | Tenants | Stream(Savepoints) => {
            "---yyyyyy--"
        }
        Status(_) | Watch(_) | Logs { .. } | Events(_) | Attempts(_) => "---yyy??y--",
        Profile(_) | Why { .. } => "---yyy??y--",
        Cancel(_) | Restart(_) | Delete(_) | GetBundle { .. } => "---yy-?----",
        Stream(Suspend(_) | Resume { plan: None, .. } | Save { .. } | ReadState { .. }) => {
            "---yy-?----"
        }
        Stream(SubmitFrom { origin: Origin::Checkpoint { .. }, .. }) => "---yy-?----",
        Stream(Upgrade { .. } | Resume { plan: Some(_), .. }) => "----y-?----",
        Stream(SubmitFrom { origin: Origin::Savepoint(_), .. } | DeleteSavepoint(_)) => {
            "---yy------"
        }
        Audit { .. } => "---y----y--",
        Drain { .. } | ChangeTenant(..) => "---y-------",
    }
}

fn requests(job: JobId) -> Vec<Request> {
    use {Request::*, StreamRequest::*};
    let (token, drop_state) = (job.0.into(), false);
    let (plan, savepoint) = (|| Box::new(plan(&format!("{job}"), 1)), || "owner:kept".to_owned());
    vec![
        Probe,
        GetBlob(BlobHash::of(PLUGIN)),
        FindBlobs(Vec::new()),
        PutBlob { hash: BlobHash::of(b""), size: 0 },
        Submit { token, plan: plan() },
        Jobs,
        Workers,
        Usage,
        Tenants,
        Status(job),
        Watch(job),
        Logs { job, follow: false },
        Events(job),
        Attempts(job),
        Profile(job),
        Why { job, transition: None },
        Changes,
        SignIn { valid_ms: 1 },
        Cancel(job),
        Restart(job),
        Delete(job),
        PutBundle { job, task: "map/0".into(), size: 0 },
        GetBundle { job, task: "map/0".into() },
        Stream(Savepoints),
        Stream(Suspend(job)),
        Stream(Resume { job, plan: None, rescale: Vec::new(), drop_state }),
        Stream(Resume { job, plan: Some(plan()), rescale: Vec::new(), drop_state }),
        Stream(Upgrade { job, token, plan: plan(), drop_state }),
        Stream(Save { job, name: "new".into() }),
        Stream(ReadState { job, vertex: "map".into(), key: "1".into() }),
        Stream(SubmitFrom {
            token,
            plan: plan(),
            origin: Origin::Checkpoint { job, id: None },
            drop_state,
        }),
        Stream(SubmitFrom {
            token,
            plan: plan(),
            origin: Origin::Savepoint(savepoint()),
            drop_state,
        }),
        Stream(DeleteSavepoint(savepoint())),
        Audit { tenant: None, last: 1 },
        Drain { worker: WorkerId(99), undo: false },
        ChangeTenant("nobody".into(), TenantChange::Revoke(None).into()),
        Join(info()),
    ]
}

#[tokio::test]
async fn every_request_is_answered_as_its_role_and_its_jobs_owner_demand() {
    let store = tempfile::tempdir().unwrap();
    let cluster = Cluster::in_folder(store.path()).await;
    Worker::join(&cluster).await.spawn();
    let quotas = Quotas { request_rate: 100_000, ..Quotas::default() };
    let (owner, other) =
        (cluster.add_tenant("owner", quotas).await, cluster.add_tenant("other", quotas).await);
    let (observer, issued) = cluster.sign(Role::ReadOnly, "observer");
    let grants = Default::default();
    cluster
        .change("observer", TenantChange::Add { issued, dedicated: false, grants, quotas })
        .await;
    let (revoked, issued) = cluster.sign(Role::Tenant, "revoked");
    let grants = Default::default();
    cluster.change("revoked", TenantChange::Add { issued, dedicated: false, grants, quotas }).await;
    cluster.change("revoked", TenantChange::Revoke(None)).await;
    for client in [&cluster.admin, &other] {
        client.put(BlobHash::of(PLUGIN), PLUGIN).await;
    }
    let valid = [
        cluster.connect(Role::Am).await,
        cluster.connect(Role::Worker).await,
        cluster.issue(Role::Worker, "owner").await,
        cluster.admin.clone(),
        owner.clone(),
        cluster.issue(Role::ReadOnly, "owner").await,
        other,
        cluster.issue(Role::ReadOnly, "other").await,
        cluster.connect_as(&observer).await,
    ];
    let invalid = [revoked, cluster.sign(Role::Tenant, "owner").0];

    let (mut wrong, mut tokens, mut job) = (Vec::new(), 0.., None);
    for row in 0..requests(JobId(0)).len() {
        for (column, caller) in CALLERS.into_iter().enumerate() {
            if job.is_none() {
                let submitted = owner.submit(tokens.next().unwrap(), plan("job", 1)).await;
                job = Some(owner.wait(submitted).await.id);
            }
            let request = requests(job.unwrap()).remove(row);
            let client = match valid.get(column) {
                Some(client) => client.clone(),
                // The AM does not keep such a connection.
                None => cluster.connect_as(&invalid[column - valid.len()]).await,
            };
            let got = match client.ask(request.clone()).await {
                Response::Refused(it) if it.code == Code::NOT_ALLOWED => '-',
                Response::Refused(it) if it.code == Code::UNKNOWN_JOB => '?',
                _ => 'y',
            };
            if answers(&request).as_bytes()[column] != got as u8 {
                wrong.push(format!("{caller} got `{got}` for {:.60}", format!("{request:?}")));
            }
            job.take_if(|_| got == 'y' && matches!(request, Request::Delete(_)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
