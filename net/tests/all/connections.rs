use crate::{VERSION, am_and_worker, connected, listen, meet};
use heddle_net::{Authority, Endpoint, NetError, Role, Silence};
use heddle_proto::{Code, Failure};

#[tokio::test]
async fn each_end_learns_the_role_of_the_other() {
    let (at_am, at_worker) = connected().await;
    assert_eq!((at_am.peer().role, at_worker.peer().role), (Role::Worker, Role::Am));
    assert_eq!(at_am.remote_addr().ip(), at_worker.remote_addr().ip());
}

#[tokio::test]
async fn both_ends_name_a_version_mismatch() {
    let (server, client) = am_and_worker();
    let (accepted, dialled) = meet(&server, &client, 8).await;
    let release = env!("CARGO_PKG_VERSION");
    for (attempt, peer, theirs, ours) in [(accepted, "worker", 8, 7), (dialled, "AM", 7, 8)] {
        let message = attempt.unwrap_err().to_string();
        assert!(message.starts_with(&format!("the {peer} at 127.0.0.1:")), "{message}");
        assert!(
            message.contains(&format!("runs Heddle {release} (protocol {theirs})")),
            "{message}"
        );
        assert!(message.ends_with(&format!("Heddle {release} (protocol {ours})")), "{message}");
    }
}

#[tokio::test]
async fn an_identity_of_another_cluster_is_refused() {
    let ((server, _), (_, stranger)) = (am_and_worker(), am_and_worker());
    let (accepted, dialled) = meet(&server, &stranger, VERSION).await;
    assert!(matches!(accepted, Err(NetError::ForeignCluster { .. })), "{accepted:?}");
    let failure = Failure::from(dialled.unwrap_err());
    assert!(failure.message.contains("another cluster") && failure.fatal, "{failure}");
}

#[tokio::test]
async fn a_worker_is_not_taken_for_the_am() {
    let worker = Authority::generate().unwrap().issue(Role::Worker, "am").unwrap();
    let (_, dialled) = meet(&listen(&worker), &listen(&worker), VERSION).await;
    assert!(
        matches!(dialled, Err(NetError::WrongRole { expected: Role::Am, found: Role::Worker, .. })),
        "{dialled:?}"
    );
}

#[tokio::test]
async fn a_silent_address_is_reported_as_unreachable() {
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let error = am_and_worker().1.connect(&address, Role::Am, VERSION).await.unwrap_err();
    let failure = Failure::from(error);
    assert_eq!((failure.code, failure.fatal), (Code::UNREACHABLE, false));
    assert!(failure.message.starts_with(&format!("cannot reach the AM at {address}")), "{failure}");
    assert!(failure.message.contains("firewall drops"), "{failure}");
}

#[tokio::test]
async fn a_closed_port_is_told_from_a_blocked_one() {
    // It keeps the port from other tests, and takes packets only from itself.
    let closed = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = closed.local_addr().unwrap();
    closed.connect(address).unwrap();
    let dialled = am_and_worker().1.connect(&address.to_string(), Role::Am, VERSION).await;
    assert!(
        matches!(dialled, Err(NetError::Silent { cause: Silence::PortClosed, .. })),
        "{dialled:?}"
    );
}

#[tokio::test]
async fn an_address_needs_a_port() {
    let (_, client) = am_and_worker();
    for address in ["", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:99999", "localhost:port"] {
        let error = client.connect(address, Role::Am, VERSION).await.unwrap_err();
        assert!(matches!(error, NetError::BadAddress(_)), "{address}: {error}");
    }
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let identity = Authority::generate().unwrap().issue(Role::Am, "am").unwrap();
    let first = listen(&identity);
    let error = Endpoint::listen(&identity, first.local_addr()).unwrap_err();
    let message =
        format!("cannot listen on {}: its UDP port is already in use", first.local_addr());
    assert_eq!(error.to_string(), message);
}

#[test]
fn a_peer_hears_of_a_close_even_if_the_process_ends_at_once() {
    let runtime = || tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let authority = Authority::generate().unwrap();
    let identity = authority.issue(Role::Am, "am").unwrap();
    let (staying, leaving) = (runtime(), runtime());
    let server = staying.block_on(async { listen(&identity) });
    let address = server.local_addr().to_string();
    let heard = staying.spawn(async move {
        server.accept().await.unwrap().establish(VERSION).await.unwrap().accept().await.unwrap()
    });
    let client = leaving.block_on(async { Endpoint::client(&identity).unwrap() });
    let connection = leaving.block_on(client.connect(&address, Role::Am, VERSION)).unwrap();
    let (mut sender, _receiver) = leaving.block_on(connection.open()).unwrap();
    leaving.block_on(sender.send(&1u8)).unwrap();
    let (_, mut receiver) = staying.block_on(heard).unwrap();
    assert_eq!(staying.block_on(receiver.recv::<u8>()).unwrap(), Some(1));

    leaving.block_on(client.close());
    drop(leaving);
    let error = staying.block_on(receiver.recv::<u8>()).unwrap_err();
    assert!(error.to_string().ends_with("it closed the connection"), "{error}");
}

#[tokio::test]
async fn a_stream_keeps_its_connection_open_until_dropped() {
    let (at_am, at_worker) = connected().await;
    let mut streams = at_worker.open().await.unwrap();
    drop(at_worker);
    streams.0.send(&"still here").await.unwrap();
    let (_sender, mut receiver) = at_am.accept().await.unwrap();
    assert_eq!(receiver.recv::<String>().await.unwrap().unwrap(), "still here");
    drop(streams);
    assert!(at_am.closed().await.to_string().ends_with("it closed the connection"));
    assert!(at_am.is_closed());
}
