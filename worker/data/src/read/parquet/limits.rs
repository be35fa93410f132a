//! Looks into a footer or a page's header before the `parquet` crate does. That would follow any
//! nesting until the stack ran out, and make room for any size that a page claims.
//!
//! Both are structs in Thrift's compact protocol.

const THRIFT_DEPTH: usize = 32;
const I32: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

struct Thrift<'a>(&'a [u8]);

/// How many fields a footer's schema has, and how deep they nest. Nothing if it is damaged.
pub(super) fn schema_size(footer: &[u8]) -> Option<(usize, usize)> {
    const SCHEMA: i64 = 2;
    const NUM_CHILDREN: i64 = 5;
    let (mut thrift, mut id, mut size) = (Thrift(footer), 0, None);
    while let Some(kind) = thrift.field(&mut id)? {
        if id != SCHEMA {
            thrift.skip(kind, 0)?;
            continue;
        }
        let (count, STRUCT) = thrift.list().filter(|_| kind == LIST && size.is_none())? else {
            return None;
        };
        // For each group that is open, how many children are still to come.
        let (mut open, mut deepest) = (Vec::<i64>::new(), 0);
        for _ in 0..count {
            let children = thrift.integer_field(NUM_CHILDREN)?.unwrap_or(0);
            open.last_mut().into_iter().for_each(|left| *left -= 1);
            open.push(children);
            deepest = deepest.max(open.len());
            while open.pop_if(|left| *left <= 0).is_some() {}
        }
        size = Some((count, deepest));
    }
    size
}

/// What a page's header says that it unpacks to. `header` may end after its first fields.
pub(super) fn page_bytes(header: &[u8]) -> Option<i64> {
    const UNCOMPRESSED_PAGE_SIZE: i64 = 2;
    let (mut thrift, mut id) = (Thrift(header), 0);
    loop {
        match thrift.field(&mut id)?? {
            I32 if id == UNCOMPRESSED_PAGE_SIZE => return thrift.signed(),
            kind => thrift.skip(kind, 0)?,
        }
    }
}

impl Thrift<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Moves `id` on to the next field and gives its type, or `Some(None)` at the struct's end.
    fn field(&mut self, id: &mut i64) -> Option<Option<u8>> {
        let byte = self.byte()?;
        match (byte >> 4, byte & 15) {
            (_, 0) => return Some(None),
            (0, _) => *id = i16::try_from(self.signed()?).ok()?.into(),
            (step, _) => *id += i64::from(step),
        }
        Some(Some(byte & 15))
    }

    /// The number of items, and their type.
    fn list(&mut self) -> Option<(usize, u8)> {
        let byte = self.byte()?;
        let count =
            if byte >> 4 == 15 { self.unsigned()? as usize } else { usize::from(byte >> 4) };
        (count <= self.0.len()).then_some((count, byte & 15))
    }

    /// Takes a whole struct, and gives this field of it.
    fn integer_field(&mut self, wanted: i64) -> Option<Option<i64>> {
        let (mut id, mut found) = (0, None);
        while let Some(kind) = self.field(&mut id)? {
            match (id == wanted, kind) {
                (true, I32) => found = Some(i32::try_from(self.signed()?).ok()?.into()),
                (true, _) => return None,
                (false, _) => self.skip(kind, 0)?,
            }
        }
        Some(found)
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let length = match kind {
            _ if depth > THRIFT_DEPTH => return None,
            // A field's type is all of a boolean.
            1 | 2 => 0,
            3 => 1,
            4..=6 => self.unsigned().map(|_| 0)?,
            7 => 8,
            8 => self.unsigned()? as usize,
            LIST | 10 => {
                let (count, kind) = self.list()?;
                let kind = if kind <= 2 { 3 } else { kind };
                (0..count).try_for_each(|_| self.skip(kind, depth + 1)).map(|()| 0)?
            }
            STRUCT => {
                while let Some(kind) = self.field(&mut 0)? {
                    self.skip(kind, depth + 1)?;
                }
                0
            }
            // Parquet has no maps in its own structs.
            _ => return None,
        };
        self.0.split_off(..length).map(drop)
    }
}
