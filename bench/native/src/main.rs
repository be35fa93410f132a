//! Data generator, native reference jobs and result checker for the peer benchmark.

mod generate;
mod jobs;
mod nexmark;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter};
use std::path::{Path, PathBuf};

const THREADS: usize = 2;
const SORT_KEY: usize = 10;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["gen", workload, scale, dir] => {
            generate::run(workload, scale.parse().expect("SCALE is a number"), dir.as_ref())
        }
        ["run", workload, input, output] => jobs::run(workload, input.as_ref(), output.as_ref()),
        ["digest", dir] => digest(dir.as_ref(), false),
        ["digest", dir, "--sorted"] => digest(dir.as_ref(), true),
        _ => {
            eprintln!(
                "usage: gen WORKLOAD SCALE DIR | run WORKLOAD IN OUT | digest DIR [--sorted]"
            );
            std::process::exit(2);
        }
    }
}

/// Prints the line count and the wrapping sum of the line hashes, which no reordering changes.
/// With `sorted`, fails unless the keys ascend across the files taken in name order.
fn digest(dir: &Path, sorted: bool) {
    let (mut count, mut sum, mut last) = (0u64, 0u64, [0; SORT_KEY]);
    for path in files(dir) {
        each_line(&path, |line| {
            count += 1;
            sum = sum.wrapping_add(line.chunks(8).fold(line.len() as u64, |hash, chunk| {
                let mut word = [0; 8];
                word[..chunk.len()].copy_from_slice(chunk);
                mix(hash ^ u64::from_le_bytes(word))
            }));
            if sorted {
                let key = *line.first_chunk().expect("line shorter than a key");
                assert!(last <= key, "{} is out of order", path.display());
                last = key;
            }
        });
    }
    println!("{count}:{sum:016x}");
}

/// The SplitMix64 finaliser: a bijection on `u64`.
fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The data files of `dir` in name order; names starting with `.` or `_` are bookkeeping.
fn files(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir)
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

fn create(dir: &Path, part: usize) -> BufWriter<File> {
    fs::create_dir_all(dir).unwrap();
    BufWriter::with_capacity(1 << 18, File::create(dir.join(format!("part-{part}"))).unwrap())
}

/// Passes about one buffer of lines (without newlines) to `f`; false at the end of the file.
fn some_lines(reader: &mut BufReader<File>, mut f: impl FnMut(&[u8])) -> bool {
    let buffer = reader.fill_buf().unwrap();
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', buffer) {
        f(&buffer[start..end]);
        start = end + 1;
    }
    reader.consume(start);
    let mut straddling = Vec::new();
    let more = reader.read_until(b'\n', &mut straddling).unwrap() > 0;
    if more {
        f(straddling.strip_suffix(b"\n").unwrap_or(&straddling));
    }
    more
}

fn each_line(path: &Path, mut f: impl FnMut(&[u8])) {
    let mut reader = BufReader::with_capacity(1 << 18, File::open(path).unwrap());
    while some_lines(&mut reader, &mut f) {}
}

/// Maps `f` over `items`, one thread each.
fn parallel<I: Send, O: Send>(
    items: impl IntoIterator<Item = I>,
    f: impl Fn(I) -> O + Sync,
) -> Vec<O> {
    std::thread::scope(|scope| {
        let f = &f;
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(move || f(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
