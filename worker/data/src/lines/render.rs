//! Writes cells as text, as `docs/encodings.md` specifies.

use heddle_proto::batch::Encoding;
use std::io::{self, Cursor, Write};

/// How deep a MessagePack value may nest.
const DEPTH: usize = 128;

/// Appends the cell to `text`.
pub fn render(encoding: Encoding, cell: &[u8], text: &mut Vec<u8>) -> Result<(), String> {
    let word = || cell.first_chunk().copied().unwrap_or_default();
    match encoding {
        Encoding::Unit | Encoding::Bytes => text.extend_from_slice(cell),
        Encoding::U64 => integer(u64::from_le_bytes(word()), text),
        Encoding::I64 => integer(i64::from_le_bytes(word()), text),
        Encoding::F64 => float(f64::from_le_bytes(word()), text),
        Encoding::Ordered => ordered(cell, text).ok_or("its bytes do not follow that encoding")?,
        Encoding::MsgPack => message_pack(cell, text)?,
    }
    Ok(())
}

fn integer(value: impl itoa::Integer, text: &mut Vec<u8>) {
    text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn float(value: f64, text: &mut Vec<u8>) {
    write!(text, "{value}").expect("a vector takes any write");
}

fn ordered(mut cell: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let (mut depth, mut first) = (0usize, true);
    loop {
        match *cell.split_off_first()? {
            0x00 => depth = depth.checked_sub(1)?,
            0x40 => depth += 1,
            tag => {
                if !std::mem::take(&mut first) {
                    text.push(b'\t');
                }
                scalar(tag, &mut cell, text)?;
            }
        }
        if depth == 0 {
            return cell.is_empty().then_some(());
        }
    }
}

fn scalar(tag: u8, cell: &mut &[u8], text: &mut Vec<u8>) -> Option<()> {
    let mut number = |length: u8, start: u64| {
        let bytes = cell.split_off(..usize::from(length))?;
        Some(bytes.iter().fold(start, |value, &byte| value << 8 | u64::from(byte)))
    };
    match tag {
        0x01 => {}
        0x02 => text.extend_from_slice(b"false"),
        0x03 => text.extend_from_slice(b"true"),
        0x10..=0x17 => integer(number(0x18 - tag, u64::MAX)? as i64, text),
        0x18..=0x20 => integer(number(tag - 0x18, 0)?, text),
        0x28 => {
            let bits = number(8, 0)?;
            float(f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits }), text);
        }
        0x30 => loop {
            text.extend_from_slice(cell.split_off(..memchr::memchr(0, cell)?)?);
            match cell.split_off(..2)? {
                [0, 0xff] => text.push(0),
                [0, 1] => break,
                _ => return None,
            }
        },
        _ => return None,
    }
    Some(())
}

fn message_pack(cell: &[u8], text: &mut Vec<u8>) -> Result<(), String> {
    let string = match *cell {
        [tag @ 0xa0..=0xbf, ref rest @ ..] => Some((u32::from(tag & 0x1f), rest)),
        [0xd9 | 0xc4, a, ref rest @ ..] => Some((a.into(), rest)),
        [0xda | 0xc5, a, b, ref rest @ ..] => Some((u16::from_be_bytes([a, b]).into(), rest)),
        [0xdb | 0xc6, a, b, c, d, ref rest @ ..] => Some((u32::from_be_bytes([a, b, c, d]), rest)),
        _ => None,
    };
    if let Some((_, bytes)) = string.filter(|&(length, bytes)| length as usize == bytes.len()) {
        text.extend_from_slice(bytes);
        return Ok(());
    }
    let mut value = rmp_serde::Deserializer::new(Cursor::new(cell));
    value.set_max_depth(DEPTH);
    serde_transcode::transcode(
        &mut value,
        &mut serde_json::Serializer::with_formatter(text, BytesAsText),
    )
    .map_err(|error| error.to_string())?;
    if value.position() != cell.len() as u64 {
        return Err("bytes follow the value".into());
    }
    Ok(())
}

/// Compact JSON in which a byte string is a string, not a list of numbers.
struct BytesAsText;

impl serde_json::ser::Formatter for BytesAsText {
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        out.write_all(b"\"")?;
        for chunk in bytes.utf8_chunks() {
            let quoted = serde_json::to_vec(chunk.valid())?;
            out.write_all(&quoted[1..quoted.len() - 1])?;
            out.write_all(chunk.invalid())?;
        }
        out.write_all(b"\"")
    }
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
