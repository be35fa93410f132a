//! A batch as a guest emits it, and a shuffle frame that has a good checksum.

#![no_main]

// Included, since the rest of its crate takes minutes to build.
#[expect(dead_code, reason = "its own crate uses more of it")]
#[path = "../../worker/data/src/shuffle/frame.rs"]
mod frame;

use heddle_fuzz::Dice;
use heddle_proto::batch::{BatchBuf, ColumnBuf, Encoding};
use xxhash_rust::xxh3::xxh3_64;

/// What `frame` takes from its parent: here, the most records in a block.
const BLOCK_BYTES: usize = 64 << 10;

fn column(dice: &mut Dice) -> Option<ColumnBuf> {
    let (encoding, len) = (Encoding::from_code(dice.byte()).ok()?, dice.below(20));
    let ends = dice.bytes(20).iter().map(|&end| i32::from(end as i8) as u32).collect();
    ColumnBuf::from_parts(encoding, len, dice.bytes(200).into(), ends).ok()
}

/// Checks that the frame gives the records back.
fn pack(records: &BatchBuf) -> Vec<u8> {
    let (records, mut packed) = (records.view(), Vec::new());
    frame::Packer::default().pack(records, &mut packed);
    let again = frame::unpack(&packed).unwrap();
    assert_eq!(again.view().encodings(), records.encodings());
    assert!(again.view().records().eq(records.records()));
    packed
}

fn unpack(unchecked: &[u8]) {
    if let Ok(records) = frame::unpack(&[&xxh3_64(unchecked).to_le_bytes(), unchecked].concat()) {
        pack(&records);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    unpack(input);
    let mut dice = Dice(input);
    if let Some((keys, values)) = column(&mut dice).zip(column(&mut dice))
        && let Ok(records) = BatchBuf::from_columns(keys, values)
    {
        let mut unchecked = pack(&records).split_off(8);
        dice.damage(&mut unchecked);
        unpack(&unchecked);
    }
});
