use crate::{VERSION, am_and_worker};
use heddle_net::Role;
use std::net::SocketAddr;
use tokio::net::UdpSocket;

/// Passes datagrams between one client and `server`, and drops one in twenty each way.
async fn lossy_relay(server: SocketAddr, seed: u64) -> String {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut random, mut client) = (fastrand::Rng::with_seed(seed), server);
        let mut packet = vec![0; 1 << 16];
        while let Ok((size, from)) = socket.recv_from(&mut packet).await {
            let to = if from == server {
                client
            } else {
                client = from;
                server
            };
            if random.u8(..20) != 0 {
                socket.send_to(&packet[..size], to).await.unwrap();
            }
        }
    });
    address
}

async fn send_through_loss(seed: u64, size: usize) {
    let (server, client) = am_and_worker();
    let address = lossy_relay(server.local_addr(), seed).await;
    let (accepted, dialled) = tokio::join!(
        async { server.accept().await.unwrap().establish(VERSION).await.unwrap() },
        async { client.connect(&address, Role::Am, VERSION).await.unwrap() },
    );
    let sent: Vec<_> = (0..size).map(|position| (position % 251) as u8).collect();
    let mut received = vec![0; size];
    let (mut sender, _receiver) = dialled.open().await.unwrap();
    tokio::join!(async { sender.send_raw(sent.clone().into()).await.unwrap() }, async {
        accepted.accept().await.unwrap().1.read_raw(&mut received).await.unwrap();
    });
    assert!(received == sent, "seed {seed}");
}

#[tokio::test]
async fn handshakes_survive_loss() {
    for seed in 0..100 {
        send_through_loss(seed, 1).await;
    }
}

#[tokio::test]
async fn bulk_data_survives_loss() {
    send_through_loss(0, 8 << 20).await;
}
