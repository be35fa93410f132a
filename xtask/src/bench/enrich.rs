//! Times the `enrich` example against a slow service, at several concurrencies.

use super::{Trials, machine};
use crate::process::CommandExt;
use crate::{files, step};
use anyhow::{Result, ensure};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(20);
/// Each run has this many keys for each record that may be pending, and so takes about 10 s.
const ROUNDS: f64 = 500.0;
const CONCURRENCIES: [usize; 3] = [1, 64, 512];
/// Of the second over the first.
const TARGET: f64 = 50.0;

/// Answers `GET /KEY` with the key twice.
fn serve(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut key = String::new();
    for line in BufReader::new(socket).lines() {
        let line = line?;
        if let Some((path, _)) = line.strip_prefix("GET /").and_then(|rest| rest.split_once(' ')) {
            key = path.into();
        } else if line.is_empty() {
            std::thread::sleep(DELAY);
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}", 2 * key.len());
            (&*socket).write_all(format!("{head}\r\n\r\n{key}{key}").as_bytes())?;
        }
    }
    Ok(())
}

impl Trials<'_> {
    pub(super) fn enrich(&self) -> Result<()> {
        step("enrich");
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("url=http://{}", listener.local_addr()?);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                std::thread::spawn(move || serve(&socket));
            }
        });
        // The first run compiles the plugin.
        self.enrich_keys(&url, 1, 1)?;
        println!("| Concurrency | Records a second | Over 1 |\n|--:|--:|--:|");
        let mut rates = Vec::new();
        for concurrency in CONCURRENCIES {
            let keys = concurrency * (ROUNDS * self.scale).ceil() as usize;
            let rate = keys as f64 / self.enrich_keys(&url, concurrency, keys)?.as_secs_f64();
            rates.push(rate);
            println!("| {concurrency} | {rate:.0} | {:.1}x |", rate / rates[0]);
        }
        println!("\nEvery output was exact, and in order; {}.\n", machine::describe()?);
        ensure!(rates[1] >= TARGET * rates[0], "concurrency missed its target of {TARGET}x");
        Ok(())
    }

    fn enrich_keys(&self, url: &str, concurrency: usize, keys: usize) -> Result<Duration> {
        let scratch = self.bench.fresh_scratch()?;
        let (input, output) = (scratch.join("keys"), scratch.join("output"));
        files::write(&input, &(0..keys).map(|key| format!("{key}\n")).collect::<String>())?;
        let mut command = self.bench.project.command(self.binary);
        command.arg("run").args(self.bench.project.example("enrich", Some(&input), &output));
        let began = Instant::now();
        command.args(["--set", url, "--set", &format!("concurrency={concurrency}")]).read()?;
        let time = began.elapsed();
        let expected: String = (0..keys).map(|key| format!("{key}\t{key}{key}\n")).collect();
        ensure!(files::committed_text(&output)? == expected, "the output is wrong");
        Ok(time)
    }
}
