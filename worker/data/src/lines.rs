//! Writes cells as text, as `docs/encodings.md` specifies.

use crate::rows::json::{self, Stray};
use crate::rows::{Token, ordered};
use heddle_proto::batch::{Column, Encoding, append_span};
use std::io::Write;

/// Appends the cell to `text`.
pub fn render(encoding: Encoding, cell: &[u8], text: &mut Vec<u8>) -> Result<(), String> {
    let word = || cell.first_chunk().copied().unwrap_or_default();
    match encoding {
        Encoding::Unit | Encoding::Bytes => text.extend_from_slice(cell),
        Encoding::U64 => json::print_integer(u64::from_le_bytes(word()).into(), text),
        Encoding::I64 => json::print_integer(i64::from_le_bytes(word()).into(), text),
        Encoding::F64 => item(Token::Float(f64::from_le_bytes(word())), text),
        Encoding::Ordered => {
            let mut is_first = true;
            ordered::each_item(cell, |token| {
                text.extend((!std::mem::take(&mut is_first)).then_some(b'\t'));
                item(token, text);
            })?;
        }
        Encoding::MsgPack => {
            let mut rest = cell;
            match Token::read(&mut rest)? {
                Token::Text(it) | Token::Bytes(it) | Token::Typed(_, it) if rest.is_empty() => {
                    text.extend_from_slice(it)
                }
                _ => json::print(cell, Stray::Kept, text)?,
            }
        }
    }
    Ok(())
}

fn item(token: Token<'_>, text: &mut Vec<u8>) {
    // A vector takes any write.
    match token {
        Token::Bool(value) => _ = write!(text, "{value}"),
        Token::Int(value) => json::print_integer(value, text),
        Token::Float(value) => _ = write!(text, "{value}"),
        Token::Text(bytes) => text.extend_from_slice(bytes),
        _ => {}
    }
}

/// Appends a record's line, without its end.
#[inline(always)]
pub(crate) fn put_record(
    keys: &Column<'_>,
    values: &Column<'_>,
    index: usize,
    text: &mut Vec<u8>,
) -> Result<(), String> {
    put_cell(keys, index, text)?;
    if keys.encoding() != Encoding::Unit && values.encoding() != Encoding::Unit {
        text.push(b'\t');
    }
    put_cell(values, index, text)
}

#[inline(always)]
fn put_cell(column: &Column<'_>, index: usize, text: &mut Vec<u8>) -> Result<(), String> {
    match column.encoding() {
        Encoding::Unit => {}
        Encoding::Bytes => append_span(text, column.data(), column.span(index)),
        encoding => render(encoding, column.cell(index), text)
            .map_err(|cause| format!("in a cell of encoding `{}`, {cause}", encoding.name()))?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(encoding: Encoding, cell: &[u8]) -> Option<String> {
        let mut text = Vec::new();
        render(encoding, cell, &mut text).ok().map(|()| String::from_utf8(text).unwrap())
    }

    #[test]
    fn ordered_keys_print_their_items_between_tabs() {
        let cases: [(&[u8], &str); 8] = [
            (b"\x18", "0"),
            (b"\x1a\x01\x2c", "300"),
            (b"\x17\xff", "-1"),
            (b"\x16\xfe\xff", "-257"),
            (b"\x28\xbf\xf8\0\0\0\0\0\0", "1.5"),
            (b"\x28\x40\x07\xff\xff\xff\xff\xff\xff", "-1.5"),
            (b"\x40\x30a\0\xffb\0\x01\x19\x01\0", "a\0b\t1"),
            (b"\x40\x01\x40\x03\x02\0\0", "\ttrue\tfalse"),
        ];
        for (cell, expected) in cases {
            assert_eq!(text(Encoding::Ordered, cell).as_deref(), Some(expected));
        }
        for bad in [&b""[..], b"\0", b"\x40", b"\x1a\x01", b"\x18\x18", b"\x30a\0", b"\x7f"] {
            assert_eq!(text(Encoding::Ordered, bad), None, "{bad:?}");
        }
    }

    #[test]
    fn message_pack_prints_as_json_unless_it_is_a_string() {
        let printed = |cell| text(Encoding::MsgPack, cell);
        assert_eq!(printed(b"\xa2a\"").as_deref(), Some("a\""));
        assert_eq!(
            printed(b"\x82\xa1a\x92\x01\xc0\x07\xc3").unwrap(),
            r#"{"a":[1,null],"7":true}"#
        );
        let deep = [vec![0x91; 100_000], vec![1]].concat();
        for bad in [&b""[..], b"\xa5a", b"\x01\x01", b"\xdd\xff\xff\xff\xff", &deep] {
            assert_eq!(printed(bad), None);
        }
    }

    #[test]
    fn byte_strings_print_as_text_at_any_depth() {
        let cases: [(&[u8], &[u8]); 2] = [
            (b"\xc4\x02a\xff", b"a\xff"),
            (b"\x92\xc4\x00\xc4\x04a\"\xff\n", b"[\"\",\"a\\\"\xff\\n\"]"),
        ];
        for (cell, expected) in cases {
            let mut text = Vec::new();
            render(Encoding::MsgPack, cell, &mut text).unwrap();
            assert_eq!(text, expected);
        }
    }

    #[test]
    fn floats_print_as_documented() {
        let alone = |value: f64| text(Encoding::F64, &value.to_le_bytes()).unwrap();
        assert_eq!([f64::INFINITY, f64::NAN, 2.0].map(alone), ["inf", "NaN", "2"]);
        assert_eq!(alone(0.1_f32.into()), "0.10000000149011612");
        let nested = rmp_serde::to_vec(&(f64::INFINITY, f64::NAN, 2.0, 0.1_f32)).unwrap();
        assert_eq!(text(Encoding::MsgPack, &nested).unwrap(), "[null,null,2.0,0.1]");
    }
}
