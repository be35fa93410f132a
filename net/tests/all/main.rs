mod connections;
mod identities;
mod loss;
mod streams;

use heddle_net::{Authority, Connection, Endpoint, Identity, NetError, Role};

const VERSION: u32 = 7;

fn listen(identity: &Identity) -> Endpoint {
    Endpoint::listen(identity, ([127, 0, 0, 1], 0).into()).unwrap()
}

fn am_and_worker() -> (Endpoint, Endpoint) {
    let authority = Authority::generate().unwrap();
    let [am, worker] = [Role::Am, Role::Worker].map(|role| authority.issue(role, "one").unwrap());
    (listen(&am), Endpoint::client(&worker).unwrap())
}

type Attempt = Result<Connection, NetError>;

/// What the server and the client each make of one connection to an AM.
async fn meet(server: &Endpoint, client: &Endpoint, client_version: u32) -> (Attempt, Attempt) {
    let address = server.local_addr().to_string();
    tokio::join!(
        async { server.accept().await.unwrap().establish(VERSION).await },
        client.connect(&address, Role::Am, client_version)
    )
}

async fn connected() -> (Connection, Connection) {
    let (server, client) = am_and_worker();
    let (accepted, dialled) = meet(&server, &client, VERSION).await;
    (accepted.unwrap(), dialled.unwrap())
}
