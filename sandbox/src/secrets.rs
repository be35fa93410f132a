//! A job's secrets on a worker, and keeping them out of all that the AM is told.

use heddle_proto::{Code, Failure};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A piece that is shorter turns up by chance too often to be taken for a secret.
const TELLING_BYTES: usize = 8;

#[derive(Default)]
pub struct Secrets(BTreeMap<String, Secret>);

struct Secret {
    value: String,
    is_for_plugins: bool,
    /// Some plugin has been given it.
    is_told: AtomicBool,
    /// Every telling run of bytes, of each way in which it may show in a message.
    pieces: HashSet<[u8; TELLING_BYTES]>,
    /// Those ways that are too short to have any.
    short: Vec<String>,
}

/// As it is, and as URLs, JSON and Rust's quoting write it.
fn guises(value: &str) -> Vec<String> {
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    let encode = |escape: fn(u8) -> String| -> String {
        let one = |byte| if is_plain(byte) { char::from(byte).into() } else { escape(byte) };
        value.bytes().map(one).collect()
    };
    let quoted = unquoted(format!("{value:?}"));
    let plain = [
        value.to_owned(),
        encode(|byte| format!("%{byte:02X}")),
        encode(|byte| format!("%{byte:02x}")),
        quoted.replace('/', "\\/"),
        quoted.replace('+', "\\u002B"),
        quoted,
    ];
    plain.into_iter().flat_map(|guise| [unquoted(format!("{guise:?}")), guise]).collect()
}

/// The secret, and what a reader of lines makes of it: each telling line, and all end to end.
fn parts(value: &str) -> impl Iterator<Item = String> {
    let telling = value.lines().map(str::trim).filter(|line| line.len() >= TELLING_BYTES);
    [value.to_owned(), value.lines().collect()].into_iter().chain(telling.map(str::to_owned))
}

impl Secrets {
    pub fn add(&mut self, name: &str, value: String, is_for_plugins: bool) {
        let mut short = guises(&value);
        let pieces = short.iter().flat_map(|it| it.as_bytes().array_windows()).copied().collect();
        short.retain(|guise| (1..TELLING_BYTES).contains(&guise.len()));
        let secret = Secret { value, is_for_plugins, is_told: false.into(), pieces, short };
        self.0.insert(name.into(), secret);
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|secret| secret.value.as_str())
    }

    pub(crate) fn tell(&self, name: &str) -> Option<String> {
        let secret = self.0.get(name).filter(|secret| secret.is_for_plugins)?;
        secret.is_told.store(true, Relaxed);
        Some(secret.value.clone())
    }

    /// Also blanks any telling part of a secret.
    pub fn blank<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut spans = Vec::new();
        for (name, Secret { pieces, short, .. }) in &self.0 {
            let windows = text.as_bytes().array_windows().enumerate();
            spans.extend(windows.filter(|(_, bytes)| pieces.contains(*bytes)).map(|(at, _)| {
                (text.floor_char_boundary(at), text.ceil_char_boundary(at + TELLING_BYTES), name)
            }));
            for guise in short {
                spans.extend(text.match_indices(guise).map(|(at, _)| (at, at + guise.len(), name)));
            }
        }
        if spans.is_empty() {
            return text.into();
        }
        spans.sort_unstable();
        let (mut blanked, mut done) = (String::new(), 0);
        for (start, end, name) in spans {
            if start >= done {
                blanked.extend([&text[done..start], "[secret ", name, "]"]);
            }
            done = done.max(end);
        }
        (blanked + &text[done..]).into()
    }

    pub fn blank_failure(&self, failure: &mut Failure) {
        failure.texts_mut().for_each(|text| *text = self.blank(text).into_owned());
    }

    /// Puts stars in the place of each secret or line of one, so that the data keeps its layout.
    pub(crate) fn mask<'a>(&self, pieces: impl IntoIterator<Item = &'a mut Vec<u8>>) {
        let parts = self.0.values().flat_map(|secret| parts(&secret.value));
        let mut all: Vec<_> = parts.flat_map(|part| guises(&part)).collect();
        all.sort_unstable_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
        all.dedup();
        let finders = all.iter().filter(|guise| !guise.is_empty()).map(memchr::memmem::Finder::new);
        let finders: Vec<_> = finders.collect();
        for bytes in pieces {
            for finder in &finders {
                for start in Vec::from_iter(finder.find_iter(bytes)) {
                    bytes[start..][..finder.needle().len()].fill(b'*');
                }
            }
        }
    }

    pub(crate) fn masked(&self, text: &str) -> String {
        let mut bytes = Vec::from(text);
        self.mask([&mut bytes]);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Of those that plugins may read.
    pub(crate) fn lengths(&self) -> Vec<(String, u16)> {
        let readable = self.0.iter().filter(|(_, secret)| secret.is_for_plugins);
        let length = |secret: &Secret| secret.value.len().try_into().unwrap_or(u16::MAX);
        readable.map(|(name, secret)| (name.clone(), length(secret))).collect()
    }

    pub(crate) fn is_any_told(&self) -> bool {
        self.0.values().any(|secret| secret.is_told.load(Relaxed))
    }

    /// For what a plugin gives that the AM stores. `place` names it.
    pub(crate) fn check_absent(&self, bytes: &[u8], place: &str) -> Result<(), Failure> {
        let is_in_it = |Secret { value, is_told, .. }: &Secret| {
            is_told.load(Relaxed)
                && value.len() >= TELLING_BYTES
                && memchr::memmem::find(bytes, value.as_bytes()).is_some()
        };
        let Some((name, _)) = self.0.iter().find(|(_, secret)| is_in_it(secret)) else {
            return Ok(());
        };
        let message = format!("the plugin put the secret {name} in {place}, which would be stored");
        Err(Failure::new(Code::SECRET, message).fix("read the secret where it is needed").fatal())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_whole_escaped_by_line_and_cut_short() {
        let mut secrets = Secrets::default();
        secrets.add("A", "pa\"ssw\u{f6}rd-123".into(), true);
        secrets.add("B", "first line\nsecond line".into(), false);
        secrets.add("C", "x9".into(), true);
        secrets.add("D", "wJalrXU/K7MD+NGbPx=".into(), true);
        let cases = [
            (r#"<wJalrXU\\/K7MD+NGbPx=>"#, "<[secret D]>"),
            ("?key=wJalrXU%2FK7MD%2BNGbPx%3D&", "?key=[secret D]&"),
            ("...K7MD+NGbPx=", "...[secret D]"),
            ("nothing here", "nothing here"),
            ("<pa\"ssw\u{f6}rd-123>x9", "<[secret A]>[secret C]"),
            ("\"pa\\\"ssw\u{f6}rd-123\"", "\"[secret A]\""),
            ("cut: pa\"ssw\u{f6}rd...", "cut: [secret A]..."),
            ("second line", "[secret B]"),
            ("first line\nsecond line!", "[secret B]!"),
        ];
        for (text, expected) in cases {
            assert_eq!(secrets.blank(text), expected);
        }
        assert_eq!(secrets.tell("B"), None);
    }
}
