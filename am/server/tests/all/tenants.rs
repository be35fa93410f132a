//! What tenants can tell of each other, and how their credentials and grants end.

use crate::cluster::{Client, Cluster, PLUGIN, next, plan, refused};
use crate::worker::{Worker, info, is_launch};
use heddle_net::Role;
use heddle_proto::client::{Request, Response};
use heddle_proto::control::{FromWorker, ToWorker, WorkerInfo};
use heddle_proto::plan::{JobPlan, Owner};
use heddle_proto::status::State;
use heddle_proto::tenancy::{Grants, Issued, Quotas, TenantChange, TenantUsage, Use};
use heddle_proto::{BlobHash, Code, JobId};

async fn usage(client: &Client) -> Vec<TenantUsage> {
    let Response::Usage(usage) = client.ask(Request::Usage).await else { panic!("no usage") };
    usage
}

async fn two_tenants(cluster: &Cluster) -> [Client; 2] {
    [
        cluster.add_tenant("a", Quotas::default()).await,
        cluster.add_tenant("b", Quotas::default()).await,
    ]
}

#[tokio::test]
async fn a_tenant_learns_nothing_of_anothers_jobs_plugins_or_tokens() {
    let cluster = Cluster::in_memory().await;
    let [a, b] = two_tenants(&cluster).await;
    let job = a.submit(7, plan("a", 1)).await;
    let hash = BlobHash::of(PLUGIN);
    assert_eq!(b.ask(Request::FindBlobs(vec![hash])).await, Response::MissingBlobs(vec![hash]));
    let borrowing = b.refusal(Request::Submit { token: 7, plan: plan("b", 1).into() }).await;
    assert!(borrowing.message.contains("has not been uploaded"), "{borrowing}");
    assert_eq!(b.ask(Request::Jobs).await, Response::Jobs(Vec::new()));
    let [foreign, absent] =
        [b.refusal(Request::Status(job)).await, b.refusal(Request::Status(JobId(5))).await];
    assert_eq!(
        foreign.to_string(),
        absent.to_string().replace(&JobId(5).to_string(), &job.to_string())
    );
    assert_ne!(b.submit(7, plan("b", 1)).await, job);
    assert_eq!(a.submit(7, plan("a", 1)).await, job);
    assert!(
        matches!(&usage(&b).await[..], [own] if own.tenant.as_deref() == Some("b") && own.jobs == 1)
    );
    assert!(matches!(b.ask(Request::Tenants).await, Response::Tenants(seen) if seen.len() == 1));
}

#[tokio::test]
async fn the_owner_that_a_client_writes_into_a_plan_counts_for_nothing() {
    let cluster = Cluster::in_memory().await;
    let [a, _] = two_tenants(&cluster).await;
    let grants = Grants { write: vec!["/".into()], ..Grants::default() };
    let owner =
        Some(Owner { name: "b".into(), is_dedicated: true, grants, quotas: Quotas::default() });
    let mut forged = JobPlan { owner, ..plan("x", 1) };
    let job = a.submit(1, forged.clone()).await;
    let Response::Status(status) = a.ask(Request::Status(job)).await else { panic!("no status") };
    assert_eq!(status.tenant.as_deref(), Some("a"));
    forged.outputs[0].path = "/elsewhere".into();
    assert_eq!(
        a.refusal(Request::Submit { token: 2, plan: forged.into() }).await.code,
        Code::NOT_GRANTED
    );
}

#[tokio::test]
async fn revoking_ends_open_connections_dedicated_workers_and_jobs() {
    let cluster = Cluster::in_memory().await;
    let [a, b] = two_tenants(&cluster).await;
    let own_worker = cluster.issue(Role::Worker, "a").await;
    let _joined = Worker::join_through(&own_worker, info()).await;
    let mut worker = Worker::join(&cluster).await;
    let job = a.submit(1, plan("a", 1)).await;
    worker.obey_until(is_launch).await.unwrap();
    worker.spawn();
    let (_, mut watching) = a.open(Request::Watch(job)).await;
    next(&mut watching).await;

    cluster.change("a", TenantChange::Revoke(None)).await;
    for client in [a, own_worker] {
        client.0.closed().await;
    }
    assert_eq!(
        cluster.admin.wait(job).await.failure.unwrap().message,
        "the tenant `a` was revoked"
    );
    assert_eq!(b.ask(Request::Probe).await, Response::Done);
}

#[tokio::test]
async fn a_credential_ends_at_its_expiry_or_with_the_grace_of_a_renewal() {
    let cluster = Cluster::in_memory().await;
    let [first, _] = two_tenants(&cluster).await;
    let second = cluster.issue(Role::Tenant, "a").await;
    assert_eq!(first.ask(Request::Probe).await, Response::Done);
    let (third, issued) = cluster.sign(Role::Tenant, "a");
    let issued = Issued { valid_ms: 1, ..issued };
    cluster.change("a", TenantChange::Issue { issued, grace_ms: 50 }).await;
    for client in [first, second] {
        client.0.closed().await;
    }
    let refusal = cluster.connect_as(&third).await.refusal(Request::Probe).await;
    assert_eq!(refusal.message, "this credential of `a` has expired");
}

#[tokio::test]
async fn taking_a_grant_away_stops_only_the_jobs_that_need_it() {
    let cluster = Cluster::in_memory().await;
    let [a, _] = two_tenants(&cluster).await;
    let jobs = [a.submit(1, plan("kept", 1)).await, a.submit(2, plan("lost", 1)).await];
    let update = |revision| {
        let grants = Grants { write: vec!["/out/kept".into()], ..Grants::default() };
        TenantChange::Update { revision, dedicated: false, grants, quotas: Quotas::default() }
    };
    cluster.change("a", update(1)).await;
    let stale = cluster.admin.refusal(Request::ChangeTenant("a".into(), update(1).into())).await;
    assert!(stale.message.contains("changed meanwhile"), "{stale}");
    let (_, mut watching) = a.open(Request::Watch(jobs[1])).await;
    while matches!(next(&mut watching).await, Response::Status(it) if it.state == State::Running) {}
    Worker::join(&cluster).await.spawn();
    assert_eq!(a.wait(jobs[0]).await.state, State::Succeeded);
    assert_eq!(a.wait(jobs[1]).await.failure.unwrap().code, Code::NOT_GRANTED);
}

#[tokio::test]
async fn a_dedicated_worker_can_fetch_and_report_only_what_is_its_tenants() {
    let cluster = Cluster::in_memory().await;
    let [a, b] = two_tenants(&cluster).await;
    let (foreign, client) =
        (b.submit(1, plan("b", 1)).await, cluster.issue(Role::Worker, "a").await);
    assert_eq!(client.refusal(Request::GetBlob(BlobHash::of(PLUGIN))).await.code, Code::STORE);
    let own = a.submit(1, plan("a", 1)).await;
    assert!(matches!(
        client.ask(Request::GetBlob(BlobHash::of(PLUGIN))).await,
        Response::Blob { .. }
    ));

    let mut worker = Worker::join_through(&client, WorkerInfo { tenant: None, ..info() }).await;
    let used = Use { cpu_us: 1_000_000, ..Use::default() };
    worker.log(foreign, "forged").await;
    worker.sender.send(&FromWorker::Usage(vec![(foreign, used), (own, used)])).await.unwrap();
    worker.sender.send(&FromWorker::Heartbeat { sent_ms: 1 }).await.unwrap();
    let is_news =
        |it: &ToWorker| matches!(it, ToWorker::HeartbeatAnswer { .. } | ToWorker::OpenJob { .. });
    assert_eq!(worker.obey_until(is_news).await, Some(ToWorker::HeartbeatAnswer { sent_ms: 1 }));
    assert_eq!(b.logs(foreign).await, [""; 0]);
    assert_eq!([usage(&a).await[0].cpu_ms, usage(&b).await[0].cpu_ms], [1_000, 0]);
    assert_eq!(b.ask(Request::Workers).await, Response::Workers(Vec::new()));
}

#[tokio::test]
async fn a_tenants_workers_share_one_rate_and_hold_up_no_other_worker() {
    let cluster = Cluster::in_memory().await;
    two_tenants(&cluster).await;
    let (noisy, quiet) =
        (cluster.issue(Role::Worker, "a").await, cluster.issue(Role::Worker, "b").await);
    // Only its length is sent, which is what the AM goes by.
    let largest = || (heddle_proto::limits::FRAME_BYTES as u32).to_le_bytes().to_vec().into();
    let mut workers = Vec::new();
    for _ in 0..32 {
        workers.push(Worker::join_through(&noisy, info()).await);
    }
    for worker in &mut workers {
        let _ = worker.sender.send_raw(largest()).await;
    }
    noisy.0.closed().await;

    let (noisy, mut refusals) = (cluster.issue(Role::Worker, "a").await, Vec::new());
    for _ in 0..32 {
        let (mut sender, mut receiver) = noisy.0.open().await.unwrap();
        sender.send_raw(largest()).await.unwrap();
        refusals.push(Box::pin(async move { (refused(next(&mut receiver).await), sender).0 }));
    }
    let (refusal, ..) = futures::future::select_all(refusals).await;
    assert_eq!((refusal.code, refusal.fatal), (Code::LIMIT, false), "{refusal}");

    for mut worker in [Worker::join_through(&quiet, info()).await, Worker::join(&cluster).await] {
        worker.sender.send(&FromWorker::Heartbeat { sent_ms: 1 }).await.unwrap();
        let answer = worker.obey_until(|it| matches!(it, ToWorker::HeartbeatAnswer { .. })).await;
        assert_eq!(answer, Some(ToWorker::HeartbeatAnswer { sent_ms: 1 }));
    }
}

#[tokio::test]
async fn tenants_usage_and_the_audit_log_outlast_the_am() {
    let store = tempfile::tempdir().unwrap();
    let cluster = Cluster::in_folder(store.path()).await;
    let [a, b] = two_tenants(&cluster).await;
    let job = a.submit(1, plan("a", 1)).await;
    let mut worker = Worker::join(&cluster).await;
    worker
        .sender
        .send(&FromWorker::Usage(vec![(job, Use { bytes_in: 9, ..Use::default() })]))
        .await
        .unwrap();
    worker.spawn();
    a.wait(job).await;
    refused(b.ask(Request::Cancel(job)).await);
    cluster.am.stop().await;

    let cluster = Cluster::in_folder(store.path()).await;
    assert_eq!(usage(&cluster.admin).await[1].bytes_in, 9);
    let [a, b] = [cluster.issue(Role::Tenant, "a").await, cluster.issue(Role::Tenant, "b").await];
    assert_eq!(a.wait(job).await.state, State::Succeeded);
    assert_eq!(b.refusal(Request::Status(job)).await.code, Code::UNKNOWN_JOB);
    let asked = Request::Audit { tenant: Some("b".into()), last: 9 };
    let Response::Audit(entries) = cluster.admin.ask(asked).await else { panic!("no entries") };
    let hidden = Some(Code::UNKNOWN_JOB);
    assert_eq!(
        Vec::from_iter(entries.iter().map(|it| (it.role, &*it.action, it.job, it.refusal))),
        [
            (Role::Admin, "tenant add", None, None),
            (Role::Tenant, "cancel", Some(job), hidden),
            (Role::Admin, "tenant issue", None, None),
            (Role::Tenant, "status", Some(job), hidden),
        ]
    );
}

#[tokio::test]
async fn a_tenants_large_jobs_do_not_make_the_list_of_all_too_long_to_send() {
    let cluster = Cluster::in_memory().await;
    let quotas = Quotas { jobs: 1_000, request_rate: 100_000, ..Quotas::default() };
    let tenant = cluster.add_tenant("a", quotas).await;
    let small = cluster.admin.submit(0, plan("small", 1)).await;
    for number in 0..270 {
        let mut large = plan("large", 1);
        let (sink, output) = (large.vertices[1].sinks.remove(0), large.outputs.remove(0));
        for id in 0..64 {
            let (mut sink, mut output) = (sink.clone(), output.clone());
            (sink.name, sink.output) = (id.to_string(), id);
            output.path = format!("/out/{number}-{id}/{}", "x".repeat(4_000));
            large.vertices[1].sinks.push(sink);
            large.outputs.push(output);
        }
        tenant.submit(number, large).await;
    }
    let Response::Jobs(jobs) = cluster.admin.ask(Request::Jobs).await else { panic!("no list") };
    assert_eq!((jobs.len(), jobs[0].id, jobs[0].outputs.len()), (271, small, 1));
}
