use super::*;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::collections::BTreeMap;

fn key(item: impl Encode) -> Owned {
    Owned::new(&item, Role::Key).unwrap()
}

fn value(item: impl Encode) -> Owned {
    Owned::new(&item, Role::Value).unwrap()
}

fn refusal<'a, T: Decode<'a> + fmt::Debug>(cell: &'a Owned) -> String {
    cell.raw().decode::<T>().unwrap_err().to_string()
}

#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
enum Thread {
    Loose,
    Warp(i8),
    Weft(u8, String),
    Knot { tight: bool },
}

#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
struct Row {
    name: Vec<u8>,
    width: Option<i64>,
    threads: Vec<Thread>,
}

#[test]
fn keys_have_the_documented_bytes() {
    let cases: [(Owned, &[u8]); 12] = [
        (key(0), &[0x18]),
        (key(300_u16), &[0x1a, 0x01, 0x2c]),
        (key(300_i128), &[0x1a, 0x01, 0x2c]),
        (key(-1), &[0x17, 0xff]),
        (key(-256), &[0x17, 0x00]),
        (key(-257), &[0x16, 0xfe, 0xff]),
        (key(1.0), &[0x28, 0xbf, 0xf0, 0, 0, 0, 0, 0, 0]),
        (key(("a", 1)), &[0x40, 0x30, 0x61, 0x00, 0x01, 0x19, 0x01, 0x00]),
        (key(Some(&b"\0"[..])), &[0x30, 0x00, 0xff, 0x00, 0x01]),
        (key(((), true)), &[0x40, 0x01, 0x03, 0x00]),
        (key(Thread::Warp(0)), &[0x40, 0x19, 0x01, 0x18, 0x00]),
        (key(None::<u8>), &[0x01]),
    ];
    for (cell, bytes) in cases {
        assert_eq!(cell.raw(), Raw { encoding: Encoding::ORDERED, bytes });
    }
    assert_eq!(key(-0.0), key(0.0));
    assert_eq!(key(-f64::NAN), key(f64::NAN));
    assert!(key(f64::NAN).bytes > key(f64::INFINITY).bytes);
}

#[test]
fn each_type_has_its_documented_encoding() {
    #[derive(Serialize)]
    struct Id(u32);
    let cases = [
        (key(()), Encoding::UNIT),
        (key("a"), Encoding::BYTES),
        (key(vec![1_u8]), Encoding::BYTES),
        (value(()), Encoding::UNIT),
        (value(String::new()), Encoding::BYTES),
        (value(&b"a"[..]), Encoding::BYTES),
        (value(Id(1)), Encoding::U64),
        (value(-1_i8), Encoding::I64),
        (value(1.5_f32), Encoding::F64),
        (value(vec![1_u16]), Encoding::MSGPACK),
        (value(Some(1)), Encoding::MSGPACK),
        (value(json!(1)), Encoding::MSGPACK),
    ];
    for (cell, encoding) in cases {
        assert_eq!(cell.encoding, encoding, "{cell:?}");
    }
}

#[test]
fn a_struct_value_is_a_map_with_byte_strings() {
    let row = Row { name: vec![0xff], width: None, threads: Vec::new() };
    assert_eq!(value(row).bytes, b"\x83\xa4name\xc4\x01\xff\xa5width\xc0\xa7threads\x90");
}

fn check_order_and_round_trip<T>(mut make: impl FnMut(&mut fastrand::Rng) -> T)
where
    T: Serialize + DeserializeOwned + PartialOrd + fmt::Debug,
{
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let (a, b) = (make(&mut random), make(&mut random));
        assert_eq!(key(&a).bytes.partial_cmp(&key(&b).bytes), a.partial_cmp(&b), "{a:?} {b:?}");
        assert_eq!(key(&a).raw().decode::<T>().unwrap(), a);
        assert_eq!(value(&a).raw().decode::<T>().unwrap(), a);
    }
}

#[test]
fn numbers_keep_their_order_and_value() {
    check_order_and_round_trip(|random| random.u64(..).unbounded_shr(random.u32(..=64)));
    check_order_and_round_trip(|random| random.i64(..) >> random.u32(..64));
    check_order_and_round_trip(|random| [i64::MIN, -1, 0, i64::MAX][random.usize(..4)]);
    check_order_and_round_trip(|random| (random.f64() - 0.5) * 10_f64.powi(random.i32(-320..320)));
}

#[test]
fn compound_keys_keep_their_order_and_value() {
    let thread = |random: &mut fastrand::Rng| match random.u8(..4) {
        0 => Thread::Loose,
        1 => Thread::Warp(random.i8(-2..2)),
        2 => Thread::Weft(random.u8(..2), "é\0".repeat(random.usize(..3))),
        _ => Thread::Knot { tight: random.bool() },
    };
    check_order_and_round_trip(|random| Row {
        name: (0..random.usize(..3)).map(|_| [0, 1, 0xff][random.usize(..3)]).collect(),
        width: random.bool().then(|| random.i64(-1..1)),
        threads: (0..random.usize(..3)).map(|_| thread(random)).collect(),
    });
}

#[test]
fn strings_are_borrowed_where_they_can_be() {
    assert_eq!(value("warp").raw().decode::<&str>().unwrap(), "warp");
    assert_eq!(value("warp").raw().decode::<Vec<u8>>().unwrap(), b"warp");
    let pair = ("warp", &b"\xff"[..]);
    assert_eq!(key(pair).raw().decode::<(&str, &[u8])>().unwrap(), pair);
    assert_eq!(value(pair).raw().decode::<(&str, &[u8])>().unwrap(), pair);
}

#[test]
fn reading_as_another_type_names_both() {
    let message = refusal::<u64>(&value("12345678"));
    assert!(message.starts_with("cannot read a value of encoding `bytes` as `u64`"), "{message}");
    assert!(refusal::<&[u8]>(&value(1_u64)).contains("encoding `u64` as `&[u8]`"));
    assert!(refusal::<u64>(&value(-1)).contains("-1"));
    assert!(refusal::<&str>(&value(&b"\xff"[..])).contains("not UTF-8"));
    assert!(refusal::<Vec<u32>>(&value("abc")).contains("a byte of a string"));
    assert!(refusal::<(u8, u8)>(&key((1, 2, 3))).contains("more items"));
}

#[test]
fn what_a_key_cannot_hold_is_refused() {
    let refusal = |result: Result<Owned>| result.unwrap_err().to_string();
    assert!(
        refusal(Owned::new(&BTreeMap::from([(1, 2)]), Role::Key)).contains("cannot hold a map")
    );
    assert!(refusal(Owned::new(&u128::MAX, Role::Key)).contains("2^64 - 1"));
}

#[test]
fn damaged_keys_are_errors() {
    let whole = key((-70_000, 1.5, "a\0b", [true])).bytes;
    let deep = vec![0x40; 100_000];
    for bytes in
        (0..whole.len()).map(|len| &whole[..len]).chain([&deep[..], &[0x18, 0x18], &[0x99]])
    {
        let cell = Raw { encoding: Encoding::ORDERED, bytes };
        assert!(cell.decode::<serde_json::Value>().is_err(), "{bytes:x?}");
    }
}

#[test]
fn an_empty_byte_string_is_one_at_any_depth() {
    type Nested<'a> = (&'a [u8], Option<Vec<u8>>, Vec<&'a [u8]>, BTreeMap<u8, &'a [u8]>, Vec<u16>);
    let nested: Nested = (b"", Some(vec![]), vec![b""], [(1, &b""[..])].into(), vec![]);
    let cell = value(&nested);
    assert_eq!(cell.bytes, b"\x95\xc4\x00\xc4\x00\x91\xc4\x00\x81\x01\xc4\x00\x90");
    assert_eq!(cell.raw().decode::<Nested>().unwrap(), nested);
    let row = Row { name: Vec::new(), width: None, threads: Vec::new() };
    assert!(value(row).bytes.starts_with(b"\x83\xa4name\xc4\x00"));
}

#[test]
fn wide_integers_are_written_as_numbers_or_refused() {
    assert_eq!(value((7_u128, -7_i128)), value((7, -7)));
    assert_eq!(value(u128::from(u64::MAX)).raw().decode::<u128>().unwrap(), u64::MAX.into());
    assert_eq!(value(-7_i128).raw().decode::<i128>().unwrap(), -7);
    for refused in [Owned::new(&(1_u128 << 64), Role::Value), Owned::new(&[i128::MIN], Role::Value)]
    {
        assert!(refused.unwrap_err().to_string().contains("write a larger one as a string"));
    }
}
