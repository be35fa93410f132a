//! Between cells, as `docs/encodings.md` specifies them, and JSON.

use heddle_proto::batch::Encoding;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// A larger cell is shown by its size.
pub(super) const MOST: usize = 256 << 10;
/// Leaves room within the depth that parsers of JSON accept.
const DEPTH: usize = 64;

/// The cell that a user means. Where keys have structure, text that is not JSON is a string.
pub fn parse(encoding: Encoding, text: &str) -> Option<Vec<u8>> {
    let value = || serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    Some(match encoding {
        Encoding::Unit => matches!(text, "" | "null").then(Vec::new)?,
        Encoding::Bytes => text.into(),
        Encoding::U64 => text.parse::<u64>().ok()?.to_le_bytes().into(),
        Encoding::I64 => text.parse::<i64>().ok()?.to_le_bytes().into(),
        Encoding::F64 => text.parse::<f64>().ok()?.to_le_bytes().into(),
        Encoding::MsgPack => rmp_serde::to_vec(&value()).ok()?,
        Encoding::Ordered => {
            let mut cell = Vec::new();
            write_ordered(&value(), &mut cell);
            cell
        }
    })
}

fn write_ordered(value: &Value, cell: &mut Vec<u8>) {
    let length = |magnitude: u64| 8 - magnitude.leading_zeros() as u8 / 8;
    let mut number = |tag: u8, bits: u64, length: u8| {
        cell.push(tag);
        cell.extend_from_slice(&bits.to_be_bytes()[usize::from(8 - length)..]);
    };
    match value {
        Value::Null => cell.push(0x01),
        Value::Bool(value) => cell.push(0x02 + u8::from(*value)),
        Value::Number(value) => match (value.as_u64(), value.as_i64()) {
            (Some(value), _) => number(0x18 + length(value), value, length(value)),
            (_, Some(value)) => {
                let length = length(!value as u64).max(1);
                number(0x18 - length, value as u64, length);
            }
            _ => {
                // Adding zero turns -0.0 into 0.0.
                let bits = (value.as_f64().unwrap_or_default() + 0.0).to_bits();
                number(0x28, if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }, 8);
            }
        },
        Value::String(text) => {
            cell.push(0x30);
            for byte in text.bytes() {
                cell.push(byte);
                cell.extend((byte == 0).then_some(0xff));
            }
            cell.extend([0, 1]);
        }
        Value::Array(items) => write_tuple(items, cell),
        Value::Object(fields) => write_tuple(fields.values(), cell),
    }
}

fn write_tuple<'a>(items: impl IntoIterator<Item = &'a Value>, cell: &mut Vec<u8>) {
    cell.push(0x40);
    items.into_iter().for_each(|item| write_ordered(item, cell));
    cell.push(0);
}

/// A cell that does not follow its encoding is shown as bytes.
pub(super) fn json(encoding: Encoding, cell: &[u8]) -> Value {
    if cell.len() > MOST {
        return format!("({} bytes)", cell.len()).into();
    }
    let word = cell.first_chunk().copied().unwrap_or_default();
    let value = match encoding {
        Encoding::Unit => Some(Value::Null),
        Encoding::Bytes => None,
        Encoding::U64 => Some(u64::from_le_bytes(word).into()),
        Encoding::I64 => Some(i64::from_le_bytes(word).into()),
        Encoding::F64 => Some(f64::from_le_bytes(word).into()),
        Encoding::Ordered => {
            let mut rest = cell;
            read_ordered(&mut rest, DEPTH).filter(|_| rest.is_empty())
        }
        Encoding::MsgPack => {
            // The SDK puts a version before a value that has one.
            let cell =
                if let [0x92, 0xd6, b'v', _, _, _, _, value @ ..] = cell { value } else { cell };
            let mut reader = rmp_serde::Deserializer::from_read_ref(cell);
            reader.set_max_depth(DEPTH);
            Any::deserialize(&mut reader).ok().map(|any| any.0)
        }
    };
    value.unwrap_or_else(|| text(cell))
}

/// A value as the name of a field.
pub(super) fn field(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn text(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string().into(), Value::from)
}

fn read_ordered(cell: &mut &[u8], depth: usize) -> Option<Value> {
    let tag = *cell.split_off_first()?;
    let mut number = |length: u8, start: u64| {
        let bytes = cell.split_off(..usize::from(length))?;
        Some(bytes.iter().fold(start, |value, &byte| value << 8 | u64::from(byte)))
    };
    Some(match tag {
        0x01 => Value::Null,
        0x02 | 0x03 => (tag == 0x03).into(),
        0x10..=0x17 => (number(0x18 - tag, u64::MAX)? as i64).into(),
        0x18..=0x20 => number(tag - 0x18, 0)?.into(),
        0x28 => {
            let bits = number(8, 0)?;
            f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits }).into()
        }
        0x30 => {
            let mut bytes = Vec::new();
            loop {
                match *cell.split_off_first()? {
                    0 if *cell.split_off_first()? == 1 => break text(&bytes),
                    byte => bytes.push(byte),
                }
            }
        }
        0x40 => {
            let mut items = Vec::new();
            while *cell.first()? != 0 {
                items.push(read_ordered(cell, depth.checked_sub(1)?)?);
            }
            cell.split_off_first();
            items.into()
        }
        _ => return None,
    })
}

/// Takes what JSON has no form for, too: byte strings, and maps with any keys.
struct Any(Value);

impl<'de> Deserialize<'de> for Any {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyVisitor).map(Self)
    }
}

struct AnyVisitor;

macro_rules! visit_plain {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for AnyVisitor {
    type Value = Value;

    visit_plain!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(text(bytes))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.map(|item| item.map(|Any(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = serde_json::Map::new();
        while let Some((Any(key), Any(value))) = entries.next_entry()? {
            // Quoting doubles with each map that is the key of a map.
            let name = Some(field(key)).filter(|name| name.len() <= 4096);
            fields.insert(name.ok_or_else(|| de::Error::custom("a key is too long"))?, value);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordered_keys_are_read_and_written_as_documented() {
        let cases: [(&str, &[u8]); 8] = [
            ("0", b"\x18"),
            ("300", b"\x1a\x01\x2c"),
            ("-1", b"\x17\xff"),
            ("-257", b"\x16\xfe\xff"),
            ("1.0", b"\x28\xbf\xf0\0\0\0\0\0\0"),
            (r#"["a",1]"#, b"\x40\x30a\0\x01\x19\x01\0"),
            (r#""a\u0000""#, b"\x30a\0\xff\0\x01"),
            ("[null,[true]]", b"\x40\x01\x40\x03\0\0"),
        ];
        for (text, cell) in cases {
            assert_eq!(parse(Encoding::Ordered, text).as_deref(), Some(cell), "{text}");
            assert_eq!(json(Encoding::Ordered, cell).to_string(), text);
        }
        assert_eq!(parse(Encoding::Ordered, "ab").unwrap(), b"\x30ab\0\x01");
    }

    #[test]
    fn a_cell_that_is_malformed_or_too_deep_is_shown_as_bytes() {
        let shown = json(Encoding::MsgPack, b"\x82\xa1a\x92\xc4\x01\xff\xc0\x07\xc3");
        assert_eq!(shown.to_string(), r#"{"a":["\\xff",null],"7":true}"#);
        assert_eq!(json(Encoding::MsgPack, b"\xa5a"), r"\xa5a");
        assert!(json(Encoding::MsgPack, &[0x91; 100_000]).is_string());
        assert!(json(Encoding::Ordered, &[0x40; 100_000]).is_string());
    }
}
