//! Reads keys of the encoding `ordered`.

use super::{Problem, Token};

/// Calls `item` for each of a key's scalars, with nested tuples flattened.
pub(crate) fn each_item(cell: &[u8], item: impl FnMut(Token<'_>)) -> Result<(), Problem> {
    items(cell, item).ok_or_else(|| "its bytes do not follow that encoding".into())
}

pub(crate) fn is_tuple(cell: &[u8]) -> bool {
    cell.first() == Some(&0x40)
}

fn items(mut cell: &[u8], mut item: impl FnMut(Token<'_>)) -> Option<()> {
    let (mut depth, mut unescaped) = (0usize, Vec::new());
    loop {
        match *cell.split_off_first()? {
            0x00 => depth = depth.checked_sub(1)?,
            0x40 => depth += 1,
            0x30 => item(Token::Text(string(&mut cell, &mut unescaped)?)),
            tag => item(scalar(tag, &mut cell)?),
        }
        if depth == 0 {
            return cell.is_empty().then_some(());
        }
    }
}

fn scalar(tag: u8, cell: &mut &[u8]) -> Option<Token<'static>> {
    let mut number = |length: u8, start: u64| {
        let bytes = cell.split_off(..usize::from(length))?;
        Some(bytes.iter().fold(start, |value, &byte| value << 8 | u64::from(byte)))
    };
    Some(match tag {
        0x01 => Token::Null,
        0x02 | 0x03 => Token::Bool(tag == 0x03),
        0x10..=0x17 => Token::Int((number(0x18 - tag, u64::MAX)? as i64).into()),
        0x18..=0x20 => Token::Int(number(tag - 0x18, 0)?.into()),
        0x28 => {
            let bits = number(8, 0)?;
            Token::Float(f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits }))
        }
        _ => return None,
    })
}

fn string<'a: 'b, 'b>(cell: &mut &'a [u8], unescaped: &'b mut Vec<u8>) -> Option<&'b [u8]> {
    unescaped.clear();
    loop {
        let run = cell.split_off(..memchr::memchr(0, cell)?)?;
        match cell.split_off(..2)? {
            [0, 1] if unescaped.is_empty() => return Some(run),
            [0, 0xff] => unescaped.extend(run.iter().chain(&[0])),
            [0, 1] => {
                unescaped.extend_from_slice(run);
                return Some(unescaped);
            }
            _ => return None,
        }
    }
}
