//! Folders named `COLUMN=VALUE`, spelled as Hive, Spark and DuckDB spell them.

use super::{NULL, Problem, Token, excerpt, json};
use std::fmt::Write;

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
/// What file systems allow in a name.
const NAME_BYTES: usize = 255;

/// The columns that the folders of a path give, each with its cell.
pub(crate) fn columns_of(path: &str) -> Vec<(String, Vec<u8>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|name| name.split_once('=')).filter(|it| !it.0.is_empty());
    let column = |(name, value)| {
        let mut cell = Vec::new();
        match value {
            NULL_VALUE => cell.extend(NULL),
            _ => Token::Text(unescape(value).as_bytes()).put(&mut cell),
        }
        (unescape(name), cell)
    };
    pairs.map(column).collect()
}

/// Text that was never escaped, such as `100%`, stays as it is.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&first) = rest.split_off_first() {
        let digit = |at: usize| char::from(*rest.get(at)?).to_digit(16);
        match digit(0).zip(digit(1)).filter(|_| first == b'%') {
            Some((high, low)) => {
                bytes.push((high * 16 + low) as u8);
                rest = &rest[2..];
            }
            None => bytes.push(first),
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|_| text.into())
}

/// Appends one folder and a `/`, whatever the cell holds.
pub(crate) fn push(name: &[u8], cell: &[u8], path: &mut String) -> Result<(), Problem> {
    let (start, mut printed) = (path.len(), Vec::new());
    // Readers would skip a hidden folder.
    escape(name, matches!(name, [b'_' | b'.', ..]), path);
    path.push('=');
    match Token::first(cell)? {
        Token::Null => path.push_str(NULL_VALUE),
        Token::Text(text) => escape(text, text == NULL_VALUE.as_bytes(), path),
        _ => json::print_bare(cell, &mut printed).map(|()| escape(&printed, false, path))?,
    }
    if path.len() - start > NAME_BYTES {
        let folder = excerpt(&path.as_bytes()[start..]);
        return Err(format!("the folder {folder} would have a name of over {NAME_BYTES} bytes"));
    }
    path.push('/');
    Ok(())
}

fn escape(text: &[u8], mut escapes_first: bool, path: &mut String) {
    for chunk in text.utf8_chunks() {
        let spell = |bytes: &[u8], path: &mut String| {
            bytes.iter().for_each(|byte| _ = write!(path, "%{byte:02X}"));
        };
        for letter in chunk.valid().chars() {
            let is_plain = letter.is_alphanumeric() || "-_.".contains(letter);
            if std::mem::take(&mut escapes_first) || !is_plain {
                spell(letter.encode_utf8(&mut [0; 4]).as_bytes(), path);
            } else {
                path.push(letter);
            }
        }
        spell(chunk.invalid(), path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_makes_one_visible_folder_and_comes_back() {
        for text in
            ["", "..", "../../x", "a/b\\c", "100%41", "a=b", "é \n\0\u{1b}", NULL_VALUE, "_x"]
        {
            let (name, mut cell, mut path) = (format!("{text}k"), Vec::new(), String::new());
            Token::Text(text.as_bytes()).put(&mut cell);
            push(name.as_bytes(), &cell, &mut path).unwrap();
            assert!(
                path.matches(['/', '=']).count() == 2 && !path.starts_with(['_', '.']),
                "{path}"
            );
            assert_eq!(columns_of(&format!("plain/{path}a=b.csv")), [(name, cell)]);
        }
    }
}
