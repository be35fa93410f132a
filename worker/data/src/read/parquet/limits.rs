//! Looks into a footer or a page's header before the `parquet` crate does. That would follow any
//! nesting until the stack ran out, and make room for any size that a page claims.
//!
//! Both are structs in Thrift's compact protocol. The crate reads a field by its number, whatever type
//! it is marked with, so a wrong mark could hide from this check what the crate then finds.

use Kind::{Binary, Bool, Byte, Double, Int, List, Struct};

const THRIFT_DEPTH: usize = 32;
/// About what the crate makes of a struct in a list, such as a column chunk, and of any other item.
const STRUCT_BYTES: u64 = 448;
const ITEM_BYTES: u64 = 8;

/// The type of a field, by Parquet's specification.
#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Byte,
    Int,
    Double,
    Binary,
    List(&'static Kind),
    Struct(Fields),
    /// The crate skips it by its mark.
    Unknown,
}

/// Each entry is for the numbers from the first to the last.
type Fields = &'static [(i64, i64, Kind)];

const EMPTY: Kind = Struct(&[]);
const PAIRS: Kind = List(&Struct(&[(1, 2, Binary)]));
const LOGICAL_TYPE: Fields = &[
    (5, 5, Struct(&[(1, 2, Int)])),
    (7, 8, Struct(&[(1, 1, Bool), (2, 2, Struct(&[(1, 3, EMPTY)]))])),
    (10, 10, Struct(&[(1, 1, Byte), (2, 2, Bool)])),
    (16, 16, Struct(&[(1, 1, Byte)])),
    (17, 18, Struct(&[(1, 1, Binary), (2, 2, Int)])),
    (1, 63, EMPTY),
];
const SCHEMA_ELEMENT: Fields = &[(4, 4, Binary), (1, 9, Int), (10, 10, Struct(LOGICAL_TYPE))];
const STATISTICS: Kind = Struct(&[(3, 4, Int), (1, 6, Binary), (7, 8, Bool), (9, 9, Int)]);
const COLUMN: Fields = &[
    (2, 2, List(&Int)),
    (3, 3, List(&Binary)),
    (8, 8, PAIRS),
    (12, 12, STATISTICS),
    (13, 13, List(&Struct(&[(1, 3, Int)]))),
    (1, 15, Int),
    (16, 16, Struct(&[(1, 1, Int), (2, 3, List(&Int))])),
    (17, 17, Struct(&[(1, 1, Struct(&[(1, 8, Double)])), (2, 2, List(&Int))])),
];
const ROW_GROUP: Fields = &[
    (1, 1, List(&Struct(&[(1, 1, Binary), (3, 3, Struct(COLUMN)), (2, 7, Int)]))),
    (4, 4, List(&Struct(&[(1, 1, Int), (2, 3, Bool)]))),
    (2, 7, Int),
];
const FOOTER: Fields = &[
    (2, 2, List(&Struct(SCHEMA_ELEMENT))),
    (1, 3, Int),
    (4, 4, List(&Struct(ROW_GROUP))),
    (5, 5, PAIRS),
    (6, 6, Binary),
    (7, 7, List(&Struct(&[(1, 63, EMPTY)]))),
];
const PAGE_HEADER: Fields = &[
    (1, 4, Int),
    (5, 5, Struct(&[(1, 4, Int), (5, 5, STATISTICS)])),
    (6, 6, EMPTY),
    (7, 7, Struct(&[(1, 2, Int), (3, 3, Bool)])),
    (8, 8, Struct(&[(1, 6, Int), (7, 7, Bool), (8, 8, STATISTICS)])),
];

/// What a footer would take to load.
#[derive(Default)]
pub(super) struct Extent {
    /// Of its schema.
    pub(super) fields: usize,
    pub(super) depth: usize,
    /// Of memory, roughly.
    pub(super) bytes: u64,
}

struct Thrift<'a> {
    rest: &'a [u8],
    /// What the lists that have been passed would take in memory.
    bytes: u64,
}

/// Nothing if the footer is damaged.
pub(super) fn extent(footer: &[u8]) -> Option<Extent> {
    const SCHEMA: i64 = 2;
    let (mut thrift, mut id, mut extent) = (Thrift { rest: footer, bytes: 0 }, 0, None);
    while let Some((mark, kind)) = thrift.field(FOOTER, &mut id)? {
        match id {
            SCHEMA if extent.is_none() => extent = Some(thrift.schema()?),
            SCHEMA => return None,
            _ => thrift.skip(mark, kind, 0)?,
        }
        if extent.as_ref().is_some_and(|it| it.depth > super::SCHEMA_DEPTH) {
            break;
        }
    }
    extent.map(|it| Extent { bytes: it.bytes.saturating_add(thrift.bytes), ..it })
}

/// What a page's header says that it unpacks to. Nothing if the header is damaged or cut off.
pub(super) fn page_bytes(header: &[u8]) -> Option<u64> {
    const UNCOMPRESSED_PAGE_SIZE: i64 = 2;
    let (mut thrift, mut id, mut size) = (Thrift { rest: header, bytes: 0 }, 0, None);
    while let Some((mark, kind)) = thrift.field(PAGE_HEADER, &mut id)? {
        match id {
            UNCOMPRESSED_PAGE_SIZE => size = Some(thrift.count()?),
            _ => thrift.skip(mark, kind, 0)?,
        }
    }
    size
}

/// Takes a whole number of seven bits to the byte.
pub(super) fn unsigned(rest: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

pub(super) fn signed(rest: &mut &[u8]) -> Option<i64> {
    unsigned(rest).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

impl Kind {
    fn allows(self, mark: u8) -> bool {
        matches!(
            (self, mark),
            (Bool, 1 | 2)
                | (Byte, 3)
                | (Int, 4..=6)
                | (Double, 7)
                | (Binary, 8)
                | (List(_), 9)
                | (Struct(_), 12)
                | (Self::Unknown, _)
        )
    }
}

impl Thrift<'_> {
    fn count(&mut self) -> Option<u64> {
        i32::try_from(signed(&mut self.rest)?).ok()?.try_into().ok()
    }

    /// Moves `id` on to the next field and gives its mark and kind, or `Some(None)` at the struct's end.
    fn field(&mut self, fields: Fields, id: &mut i64) -> Option<Option<(u8, Kind)>> {
        let byte = *self.rest.split_off_first()?;
        let next = match (byte >> 4, byte & 15) {
            (_, 0) => return Some(None),
            (0, _) => signed(&mut self.rest)?,
            (step, _) => *id + i64::from(step),
        };
        *id = i16::try_from(next).ok()?.into();
        let known = fields.iter().find(|&&(first, last, _)| (first..=last).contains(id));
        let kind = known.map_or(Kind::Unknown, |it| it.2);
        kind.allows(byte & 15).then_some(Some((byte & 15, kind)))
    }

    /// The number of items, and their mark.
    fn list(&mut self, item: Kind) -> Option<(u64, u8)> {
        let byte = *self.rest.split_off_first()?;
        let count = if byte >> 4 == 15 { unsigned(&mut self.rest)? } else { u64::from(byte >> 4) };
        // Parquet has no lists of booleans in these structs.
        let is_sound = count == 0 || (byte & 15 > 2 && item.allows(byte & 15));
        (is_sound && count <= self.rest.len() as u64).then(|| {
            self.bytes += count * if matches!(item, Struct(_)) { STRUCT_BYTES } else { ITEM_BYTES };
            (count, byte & 15)
        })
    }

    fn schema(&mut self) -> Option<Extent> {
        const NAME: i64 = 4;
        const NUM_CHILDREN: i64 = 5;
        let fields = self.list(Struct(SCHEMA_ELEMENT))?.0 as usize;
        let mut extent = Extent { fields, ..Extent::default() };
        // For each group that is open, how many children are still to come, and its path's length.
        let mut open = Vec::<(u64, u64)>::new();
        for _ in 0..fields {
            let (mut id, mut children, mut path) = (0, 0, open.last().map_or(0, |it| it.1));
            while let Some((mark, kind)) = self.field(SCHEMA_ELEMENT, &mut id)? {
                let before = self.rest.len();
                match id {
                    NUM_CHILDREN => children = self.count().filter(|&it| it < fields as u64)?,
                    _ => self.skip(mark, kind, 0)?,
                }
                path += if id == NAME { (before - self.rest.len()) as u64 } else { 0 };
            }
            // Every column has its own copy of the names above it.
            extent.bytes = extent.bytes.saturating_add(path);
            open.last_mut().into_iter().for_each(|(left, _)| *left -= 1);
            open.push((children, path));
            extent.depth = extent.depth.max(open.len());
            if open.len() > super::SCHEMA_DEPTH {
                break;
            }
            while open.pop_if(|(left, _)| *left == 0).is_some() {}
        }
        Some(extent)
    }

    fn skip(&mut self, mark: u8, kind: Kind, depth: usize) -> Option<()> {
        let length = match mark {
            _ if depth > THRIFT_DEPTH => return None,
            // A field's mark is all of a boolean.
            1 | 2 => 0,
            3 => 1,
            4..=6 => unsigned(&mut self.rest).map(|_| 0)?,
            7 => 8,
            8 => unsigned(&mut self.rest)? as usize,
            9 | 10 => {
                let item = if let List(item) = kind { *item } else { Kind::Unknown };
                let (count, mark) = self.list(item)?;
                (0..count).try_for_each(|_| self.skip(mark, item, depth + 1)).map(|()| 0)?
            }
            12 => {
                let (fields, mut id) = (if let Struct(fields) = kind { fields } else { &[] }, 0);
                while let Some((mark, kind)) = self.field(fields, &mut id)? {
                    self.skip(mark, kind, depth + 1)?;
                }
                0
            }
            // Parquet has no maps in its own structs.
            _ => return None,
        };
        self.rest.split_off(..length).map(drop)
    }
}
