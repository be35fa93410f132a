//! An HTTP service. By the start of the path:
//!
//! - `/hang` never answers, `/reset` closes the connection, and `/endless` never ends its body;
//! - `/status/N` has that status, and `/to/URL` redirects;
//! - `/gather/N` answers once N such requests have come;
//! - `/splits` has two lines, and any other path is answered with `<PATH>`.

use super::server::{Socket, Tls, listen};
use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, Condvar, Mutex};

pub(crate) struct Service {
    pub(crate) url: String,
    shared: Arc<(Mutex<Seen>, Condvar)>,
}

#[derive(Clone, Default)]
pub(crate) struct Seen {
    pub(crate) connections: usize,
    /// Of `/hang`, those whose client has given up.
    pub(crate) abandoned: usize,
    /// Each as `METHOD PATH AUTHORIZATION BODY`.
    pub(crate) requests: Vec<String>,
    /// While it is, every connection is closed.
    is_down: bool,
}

impl Service {
    pub(crate) fn start(tls: Option<&Tls>) -> Self {
        let shared = Arc::<(Mutex<Seen>, Condvar)>::default();
        let served = shared.clone();
        let port = listen(tls, move |socket| serve(socket, &served));
        let scheme = if tls.is_some() { "https" } else { "http" };
        Self { url: format!("{scheme}://127.0.0.1:{port}"), shared }
    }

    pub(crate) fn seen(&self) -> Seen {
        self.shared.0.lock().unwrap().clone()
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.shared.0.lock().unwrap().is_down = is_down;
    }
}

fn serve(socket: &mut dyn Socket, (seen, changed): &(Mutex<Seen>, Condvar)) -> io::Result<()> {
    seen.lock().unwrap().connections += 1;
    let mut socket = BufReader::new(socket);
    loop {
        let lines = socket.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(first) = head.first() else { return Ok(()) };
        let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or("");
        let mut body = String::new();
        let length = header("content-length: ").parse().unwrap_or(0);
        socket.by_ref().take(length).read_to_string(&mut body)?;
        let (request, _) = first.rsplit_once(' ').unwrap();
        let (_, path) = request.split_once(" /").unwrap();

        let mut now = seen.lock().unwrap();
        now.requests.push(format!("{request} {} {body}", header("authorization: ")).trim().into());
        changed.notify_all();
        let (mut status, mut location, mut text) = ("200", "", format!("<{path}>"));
        match path.split_once('/').unwrap_or((path, "")) {
            _ if now.is_down => return Ok(()),
            ("reset", _) => return Ok(()),
            ("hang", _) => {
                drop(now);
                let _ = socket.fill_buf();
                seen.lock().unwrap().abandoned += 1;
                return Ok(());
            }
            ("endless", _) => {
                drop(now);
                socket.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                return io::copy(&mut io::repeat(b'x'), socket.get_mut()).map(drop);
            }
            ("gather", count) => {
                let is_short = |seen: &mut Seen| seen.requests.len() < count.parse().unwrap();
                now = changed.wait_while(now, is_short).unwrap();
            }
            ("status", code) => status = code,
            ("to", url) => (status, location) = ("302", url),
            ("splits", _) => text = "one\ntwo\n".into(),
            _ => {}
        }
        drop(now);
        let head = format!("HTTP/1.1 {status} X\r\nlocation: {location}\r\ncontent-length");
        socket.get_mut().write_all(format!("{head}: {}\r\n\r\n{text}", text.len()).as_bytes())?;
        socket.get_mut().flush()?;
    }
}
