//! Adds up orders by their customer's country.
//!
//! Both tables are shuffled by customer id, so neither has to fit in memory.

use heddle::{Combiner, Counter, Error, Group, Input, Output, Processor, Result, Task};
use heddle::{Values, text};

heddle::plugin! { map orders, map customers, processor join = Join, reduce total }

fn orders(line: &[u8], out: &mut Output) -> Result {
    if let Some([_order, customer, cents]) = row(line)? {
        out.emit(text::parse_u64(customer)?, text::parse_i64(cents)?);
    }
    Ok(())
}

fn customers(line: &[u8], out: &mut Output) -> Result {
    if let Some([customer, country]) = row(line)? {
        if country.is_empty() || country.contains(&b',') {
            return Err(Error::fatal("expected a customer id and one country"));
        }
        out.emit(text::parse_u64(customer)?, country);
    }
    Ok(())
}

/// The fields of a line that is not blank, without spaces around them or a comma at the end.
#[inline(always)]
fn row<const N: usize>(line: &[u8]) -> Result<Option<[&[u8]; N]>> {
    let line = line.trim_ascii_end();
    if line.is_empty() {
        return Ok(None);
    }
    let mut fields = text::fields(line.strip_suffix(b",").unwrap_or(line), b',')?;
    for field in &mut fields {
        *field = field.trim_ascii();
    }
    Ok(Some(fields))
}

struct Join {
    orders: Input,
    customers: Input,
    totals: Combiner<i64>,
    unmatched: Counter,
}

impl Processor for Join {
    const GROUPED: bool = true;

    fn open(task: &Task) -> Result<Self> {
        Ok(Self {
            orders: task.input("orders")?,
            customers: task.input("customers")?,
            totals: task.combiner(),
            unmatched: Counter::new("orders without a customer"),
        })
    }

    /// Called once for each customer id, with its rows from both tables.
    fn group(&mut self, group: Group) -> Result {
        let amounts = group.values_from::<i64>(self.orders);
        let (orders, cents) =
            amounts.fold((0, 0), |(orders, sum), cents| (orders + 1, sum + cents));
        if orders == 0 {
            return Ok(());
        }
        let mut countries = group.values_from::<&[u8]>(self.customers);
        let mut matched = false;
        while let Some(country) = countries.next_borrowed::<&[u8]>()? {
            self.totals.add(country, cents);
            matched = true;
        }
        if !matched {
            self.unmatched.add(orders);
        }
        Ok(())
    }
}

fn total(country: &[u8], cents: Values<i64>, out: &mut Output) -> Result {
    out.emit(country, cents.sum::<i64>());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle::testing::Harness;

    #[test]
    fn stray_spaces_commas_and_blank_lines_change_nothing() -> Result {
        let mut task = Harness::new(PLUGIN).lines("input", "101,NO,\n101, NO\n   \n\n 101 ,NO , ");
        task.process("customers")?;
        assert_eq!(task.emitted::<u64, &str>("output")?, [(101, "NO"); 3]);

        let mut task = Harness::new(PLUGIN).lines("input", "1, 101, -5,\n \t");
        task.process("orders")?;
        assert_eq!(task.emitted::<u64, i64>("output")?, [(101, -5)]);
        Ok(())
    }

    #[test]
    fn a_customer_without_exactly_one_country_is_refused() {
        for line in ["101", "101,", "101, ,", "101,NO,Oslo"] {
            let error = Harness::new(PLUGIN).lines("input", line).process("customers").unwrap_err();
            assert!(error.to_string().starts_with("expected"), "{error}");
        }
    }
}
