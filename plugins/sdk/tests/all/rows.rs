use heddle::row::{Date, Decimal, Timestamp};
use heddle::testing::Harness;
use heddle::{Output, Raw, Result, Row};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

heddle::plugin! { map orders, map_keyed pass }

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: String,
    count: i32,
    price: Decimal,
    paid: bool,
    weight: Option<f64>,
    size: Size,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Size {
    Small,
    Large,
}

fn orders(Row(order): Row<Order>, out: &mut Output) -> Result {
    out.emit((), order);
    Ok(())
}

fn pass(key: Raw, value: Raw, out: &mut Output) -> Result {
    out.emit(key, value);
    Ok(())
}

fn read(row: Value) -> Result<Order> {
    let mut task = Harness::new(PLUGIN).records("input", [((), row)]);
    task.process("orders")?;
    Ok(task.emitted::<(), Order>("output")?.remove(0).1)
}

fn text_row() -> Value {
    json!({
        "size": "Large", "id": "007", "other": [1, {"a": null}], "count": " -12", "price": "1.50",
        "paid": "TRUE", "weight": "",
    })
}

#[test]
fn text_becomes_the_type_that_a_field_asks_for() -> Result {
    let (id, price) = ("007".to_owned(), Decimal("1.50".into()));
    let order = Order { id, count: -12, price, paid: true, weight: None, size: Size::Large };
    assert_eq!(read(text_row())?, order);
    let typed = json!({"id": "007", "count": -300, "price": 2, "paid": false, "size": "Small"});
    let (count, price) = (-300, Decimal("2".into()));
    assert_eq!(read(typed)?, Order { count, price, paid: false, size: Size::Small, ..order });
    Ok(())
}

#[test]
fn a_cell_that_does_not_fit_is_named_with_its_column() {
    for (column, cell, expected) in [
        ("count", "1,200", r#"in "count", "1,200" is not a whole number"#),
        ("count", "3000000000", r#"in "count", invalid value"#),
        ("count", "", "make the field an `Option`"),
        ("weight", "1,5", r#"in "weight", "1,5" is not a number"#),
        ("paid", "ja", "is not true or false"),
        ("size", "Huge", "unknown variant `Huge`"),
    ] {
        let mut row = text_row();
        row[column] = cell.into();
        let error = read(row).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let error = Harness::new(PLUGIN).lines("input", "a,b").process("orders").unwrap_err();
    assert!(error.to_string().contains("a `format` that has rows"), "{error}");
}

#[test]
fn dates_and_decimals_are_extensions_that_read_back_as_themselves_or_as_text() -> Result {
    let (day, at) = (Date("2026-03-01".into()), Timestamp("2026-03-01T09:30:00Z".into()));
    let row = BTreeMap::from([("at", at.clone())]);
    let mut task = Harness::new(PLUGIN).records("input", [(day.clone(), row.clone())]);
    task.process("pass")?;
    let (_, raw) = task.emitted::<Raw, Raw>("output")?[0];
    assert_eq!(raw.bytes(), b"\x81\xa2at\xc7\x14\x042026-03-01T09:30:00Z");
    assert_eq!(raw.decode::<Row<Value>>()?.0, json!({"at": at.0}));
    assert_eq!(raw.decode::<Row<BTreeMap<&str, Timestamp>>>()?.0, row);
    assert_eq!(task.emitted::<Date, BTreeMap<&str, Timestamp>>("output")?, [(day, row)]);
    Ok(())
}
