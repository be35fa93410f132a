//! Requests that no client of ours would send. Each is refused by name, and a neighbour goes on.

use crate::cluster::{Client, Cluster, PLUGIN, next, plan, refused};
use crate::worker::Worker;
use futures::future::join_all;
use heddle_net::Role;
use heddle_proto::client::{Request, Response};
use heddle_proto::plan::{JobPlan, StreamPolicy};
use heddle_proto::status::State;
use heddle_proto::tenancy::{Quotas, TenantChange};
use heddle_proto::{BlobHash, Failure};

async fn with_strangers(quotas: Quotas) -> (Cluster, Client) {
    let cluster = Cluster::in_memory().await;
    let stranger = cluster.add_tenant("stranger", quotas).await;
    (cluster, stranger)
}

async fn assert_a_neighbour_is_served(cluster: &Cluster) {
    let neighbour = cluster.add_tenant("neighbour", Quotas::default()).await;
    Worker::join(cluster).await.spawn();
    let job = neighbour.submit(1, plan("neighbour", 2)).await;
    assert_eq!(neighbour.wait(job).await.state, State::Succeeded);
}

#[track_caller]
fn assert_says(failure: &Failure, words: &str) {
    assert!(failure.message.contains(words), "no `{words}` in: {failure}");
}

#[tokio::test]
async fn a_client_that_stalls_in_an_upload_or_a_request_holds_up_only_itself() {
    let (cluster, stranger) = with_strangers(Quotas::default()).await;
    let mut upload =
        stranger.open(Request::PutBlob { hash: BlobHash::of(b"x"), size: 9 << 20 }).await;
    upload.0.send_raw(vec![0; 1 << 20].into()).await.unwrap();
    let mut request = stranger.0.open().await.unwrap();
    request.0.send_raw(vec![0, 0, 1, 0, 7].into()).await.unwrap();
    assert_a_neighbour_is_served(&cluster).await;
    for (_sender, mut receiver) in [upload, request] {
        assert_says(&refused(next(&mut receiver).await), "waits at most 10 s");
    }
    assert_eq!(stranger.put(BlobHash::of(PLUGIN), PLUGIN).await, Response::Done);
}

#[tokio::test]
async fn plans_past_a_tenants_limits_are_refused_by_name() {
    let (cluster, stranger) =
        with_strangers(Quotas { slot_memory: 1 << 30, ..Quotas::default() }).await;
    stranger.put(BlobHash::of(PLUGIN), PLUGIN).await;
    type Change = fn(&mut JobPlan);
    let cases: [(Change, &str); 9] = [
        (|it| it.vertices = vec![it.vertices[0].clone(); 257], "at most 256 vertices"),
        (|it| it.vertices[0].processor.config = "x".repeat(5 << 20), "at most 4 MiB"),
        (|it| it.vertices[0].processor.limits.memory_bytes = 2 << 30, "`slot-memory` quota"),
        (|it| it.outputs[0].committer.limits.call_timeout_ms = 7_200_000, "at most 1h"),
        (
            |it| it.stream = Some(StreamPolicy { interval_ms: 10, ..Default::default() }),
            "100ms or more",
        ),
        (|it| it.edges[0].to = u32::MAX, "edge"),
        (|it| it.name = "\x1b]0;title\x07".into(), "name"),
        (|it| it.outputs[0].path = "/out-sibling".into(), "may not write"),
        (|it| _ = it.secrets.insert("DATABASE".into()), "may not use the secret"),
    ];
    for (change, words) in cases {
        let mut plan = plan("x", 1);
        change(&mut plan);
        let refusal = stranger.refusal(Request::Submit { token: 1, plan: plan.into() }).await;
        assert_says(&refusal, words);
    }
    assert_a_neighbour_is_served(&cluster).await;
}

#[tokio::test]
async fn a_flood_of_requests_is_refused_at_its_rate() {
    let (cluster, stranger) = with_strangers(Quotas { request_rate: 1, ..Quotas::default() }).await;
    let flood = (0..60).map(|_| {
        Box::pin(async {
            let Response::Refused(refusal) = stranger.ask(Request::Jobs).await else {
                return Err(());
            };
            Ok(refusal)
        })
    });
    assert_says(&futures::future::select_ok(flood).await.unwrap().0, "`request-rate` quota");
    assert_a_neighbour_is_served(&cluster).await;
}

#[tokio::test]
async fn requests_and_connections_that_are_left_open_are_bounded() {
    let cluster = Cluster::in_memory().await;
    let quotas = Quotas { request_rate: 100_000, ..Quotas::default() };
    let job = cluster.add_tenant("stranger", quotas).await.submit(1, plan("x", 1)).await;
    let (identity, issued) = cluster.sign(Role::ReadOnly, "stranger");
    cluster.change("stranger", TenantChange::Issue { issued, grace_ms: 0 }).await;
    let (mut clients, mut open) = (Vec::new(), Vec::new());
    while clients.len() < 128 {
        let client = cluster.connect_as(&identity).await;
        for mut watch in join_all([(); 2].map(|()| client.open(Request::Watch(job)))).await {
            assert!(matches!(next(&mut watch.1).await, Response::Status(_)));
            open.push(watch);
        }
        clients.push(client);
    }
    assert_says(&clients[0].refusal(Request::Jobs).await, "256 requests open");
    if let Ok(excess) = cluster.try_connect_as(&identity).await {
        excess.0.closed().await;
    }
    assert_a_neighbour_is_served(&cluster).await;
}

#[tokio::test]
async fn floods_of_jobs_and_of_tiny_files_stop_at_their_quotas() {
    let (cluster, stranger) =
        with_strangers(Quotas { jobs: 2, storage: 1 << 20, ..Quotas::default() }).await;
    for token in 0..2 {
        stranger.submit(token, plan(&token.to_string(), 1)).await;
    }
    assert_says(
        &stranger.refusal(Request::Submit { token: 9, plan: plan("9", 1).into() }).await,
        "`jobs` quota",
    );
    for byte in 0..15 {
        assert_eq!(stranger.put(BlobHash::of(&[byte]), &[byte]).await, Response::Done);
    }
    assert_says(&refused(stranger.put(BlobHash::of(b"x"), b"x").await), "`storage` quota");
    assert_a_neighbour_is_served(&cluster).await;
}
