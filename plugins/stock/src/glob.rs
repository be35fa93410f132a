//! Finds the files that a pattern selects.

use heddle::{Entry, Error, Result, Storage, bail};
use std::collections::BTreeMap;

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_CHOICES: usize = 1024;

/// The files that match `pattern` or lie below a folder that does, in path order, or `None` if
/// nothing matches. A hidden name is matched only by a pattern that spells its first character.
pub(crate) fn find(storage: &Storage, pattern: &str, followed: bool) -> Result<Option<Vec<Entry>>> {
    let (mut matched, mut unmatched) = (Vec::new(), Vec::new());
    for choice in expand_braces(pattern)? {
        match matches(storage, &choice)? {
            found if found.is_empty() => unmatched.push(choice),
            found => matched.extend(found),
        }
    }
    if matched.is_empty() {
        return Ok(None);
    }
    // In a followed input, the files may be yet to come.
    for choice in unmatched.iter().rev().filter(|_| !followed) {
        if Name::parse(choice).literal().is_some() {
            return Err(Error::fatal(format_args!(
                "`{choice}`, which `{pattern}` names, does not exist; check the choices in braces"
            )));
        }
        heddle::warn!("no file matches `{choice}`, one of the choices in `{pattern}`");
    }
    let mut files = with_all_below(storage, matched)?;
    files.retain(|entry| !entry.is_folder());
    files.iter().try_for_each(|file| check_readable(storage, file))?;
    Ok(Some(files))
}

/// A broken link or a bad name is listed as an empty file, and only `stat` tells them apart.
fn check_readable(storage: &Storage, entry: &Entry) -> Result {
    if entry.size() == 0 && !entry.is_folder() {
        storage.stat(entry.path()).map_err(Error::fatal)?;
    }
    Ok(())
}

/// Turns `a{b,c}` into `ab` and `ac`.
fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    if pattern.len() > MAX_PATTERN_BYTES {
        bail!("the input's pattern is longer than {MAX_PATTERN_BYTES} bytes");
    }
    let (mut done, mut waiting) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(text) = waiting.pop() {
        let Some(marks) = first_closed_braces(&text) else {
            done.push(text);
            continue;
        };
        let (before, after) = (&text[..marks[0]], &text[marks[marks.len() - 1] + 1..]);
        let choices = marks.windows(2).map(|pair| &text[pair[0] + 1..pair[1]]);
        waiting.extend(choices.map(|choice| format!("{before}{choice}{after}")));
        if done.len() + waiting.len() > MAX_CHOICES {
            bail!(
                "the braces in `{pattern}` give more than {MAX_CHOICES} choices; use `*` or `[]`"
            );
        }
    }
    Ok(done)
}

/// The offsets of a `{`, its commas and its `}`. Braces without a comma stand for themselves.
fn first_closed_braces(pattern: &str) -> Option<Vec<usize>> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut letters = pattern.char_indices();
    while let Some((at, letter)) = letters.next() {
        match (letter, open.last_mut()) {
            ('\\', _) => _ = letters.next(),
            ('{', _) => open.push(vec![at]),
            (',', Some(marks)) => marks.push(at),
            ('}', Some(marks)) if marks.len() > 1 => return Some([marks, &[at][..]].concat()),
            ('}', _) => _ = open.pop(),
            _ => {}
        }
    }
    None
}

fn matches(storage: &Storage, pattern: &str) -> Result<Vec<Entry>> {
    let mut matched: Vec<Entry> = storage.stat("")?.into_iter().collect();
    let mut parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    parts.dedup_by(|part, before| *part == "**" && *before == "**");
    for part in parts {
        matched.retain(Entry::is_folder);
        matched = if part == "**" {
            with_all_below(storage, matched)?
        } else {
            children(storage, &matched, &Name::parse(part))?
        };
    }
    Ok(matched)
}

/// Each entry once, in path order, though some of `entries` may lie below others.
fn with_all_below(storage: &Storage, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    entries.sort_by(|a, b| a.path().cmp(b.path()));
    let mut found = BTreeMap::new();
    for entry in entries {
        if !found.contains_key(entry.path()) {
            let below = if entry.is_folder() { storage.walk(entry.path())? } else { Vec::new() };
            found.extend(below.into_iter().chain([entry]).map(|it| (it.path().to_owned(), it)));
        }
    }
    Ok(found.into_values().collect())
}

fn children(storage: &Storage, folders: &[Entry], name: &Name) -> Result<Vec<Entry>> {
    let mut found = Vec::new();
    for folder in folders.iter().map(Entry::path) {
        if let Some(literal) = name.literal() {
            let path = if folder.is_empty() { literal } else { format!("{folder}/{literal}") };
            found.extend(storage.stat(&path)?);
        } else {
            let hidden = matches!(name.0.first(), Some(Token::Letter('_' | '.')));
            let entries = if hidden { storage.list_all(folder)? } else { storage.list(folder)? };
            for entry in entries.into_iter().filter(|entry| name.matches(entry.name())) {
                // A broken link may have led to a folder that the rest of the pattern is for.
                check_readable(storage, &entry)?;
                found.push(entry);
            }
        }
    }
    Ok(found)
}

/// A pattern for one name of a path.
struct Name(Vec<Token>);

enum Token {
    Letter(char),
    /// `?`
    AnyLetter,
    /// `*`
    AnyRun,
    /// `[a-z_]`, or `[!a-z_]` if negated
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
}

impl Name {
    fn parse(pattern: &str) -> Self {
        let letters: Vec<char> = pattern.chars().collect();
        let (mut rest, mut tokens) = (&letters[..], Vec::new());
        while let [first, after @ ..] = rest {
            let token;
            (token, rest) = match (first, after) {
                ('\\', [escaped, after @ ..]) => (Token::Letter(*escaped), after),
                ('?', _) => (Token::AnyLetter, after),
                ('*', _) => (Token::AnyRun, after),
                // As in a shell, a bracket that is never closed stands for itself.
                ('[', _) => parse_class(after).unwrap_or((Token::Letter('['), after)),
                _ => (Token::Letter(*first), after),
            };
            tokens.push(token);
        }
        Self(tokens)
    }

    /// The one name that matches, if the pattern has no wildcard.
    fn literal(&self) -> Option<String> {
        let letter = |token: &Token| if let Token::Letter(it) = token { Some(*it) } else { None };
        self.0.iter().map(letter).collect()
    }

    /// Goes back only to the latest `*`, so the time is at most the product of the two lengths.
    fn matches(&self, name: &str) -> bool {
        let name: Vec<char> = name.chars().collect();
        let (mut token, mut letter) = (0, 0);
        let mut retry = None;
        while letter < name.len() {
            match (self.0.get(token), retry) {
                (Some(Token::AnyRun), _) => {
                    token += 1;
                    retry = Some((token, letter + 1));
                }
                (Some(one), _) if one.accepts(name[letter]) => {
                    (token, letter) = (token + 1, letter + 1)
                }
                (_, Some((after_run, later))) => {
                    (token, letter) = (after_run, later);
                    retry = Some((after_run, later + 1));
                }
                (_, None) => return false,
            }
        }
        self.0[token..].iter().all(|token| matches!(token, Token::AnyRun))
    }
}

impl Token {
    fn accepts(&self, letter: char) -> bool {
        match self {
            Self::Letter(wanted) => *wanted == letter,
            Self::AnyLetter | Self::AnyRun => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&letter)) != *negated
            }
        }
    }
}

/// Reads what follows a `[`, up to and with its `]`.
fn parse_class(letters: &[char]) -> Option<(Token, &[char])> {
    let negated = matches!(letters.first(), Some('!' | '^'));
    let mut rest = &letters[usize::from(negated)..];
    let mut ranges = Vec::new();
    loop {
        let range;
        (range, rest) = match *rest {
            [']', ref after @ ..] if !ranges.is_empty() => {
                return Some((Token::Class { negated, ranges }, after));
            }
            ['\\', escaped, ref after @ ..] => ((escaped, escaped), after),
            [low, '-', high, ref after @ ..] if high != ']' => ((low, high), after),
            [letter, ref after @ ..] => ((letter, letter), after),
            [] => return None,
        };
        ranges.push(range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_in_a_shell() {
        let cases = [
            ("*.txt", "a.txt", true),
            ("*.txt", "a.txt.gz", false),
            ("a*b*c", "aXbXbXc", true),
            ("a*b*c", "aXbXbX", false),
            ("a**", "a", true),
            ("caf?", "café", true),
            ("caf?", "caf", false),
            ("[a-c]1", "b1", true),
            ("[!a-c]1", "b1", false),
            ("[]-]", "-", true),
            ("a[1", "a[1", true),
            (r"a\[1\]\*", "a[1]*", true),
            (r"a\*", "ab", false),
        ];
        for (pattern, name, expected) in cases {
            assert_eq!(Name::parse(pattern).matches(name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!Name::parse(&("*a".repeat(100) + "b")).matches(&"a".repeat(255)));
    }
}
