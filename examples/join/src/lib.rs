//! Adds up orders by their customer's country.
//!
//! Both tables are shuffled by customer id, so neither has to fit in memory.

use heddle::{Combiner, Counter, Group, Input, Output, Processor, Result, Task, Values, text};

heddle::plugin! { map orders, map customers, processor join = Join, reduce total }

fn orders(line: &[u8], out: &mut Output) -> Result {
    if !line.is_empty() {
        let [_order, customer, cents] = text::fields(line, b',')?;
        out.emit(text::parse_u64(customer)?, text::parse_i64(cents)?);
    }
    Ok(())
}

fn customers(line: &[u8], out: &mut Output) -> Result {
    if !line.is_empty() {
        let [customer, country] = text::fields(line, b',')?;
        out.emit(text::parse_u64(customer)?, country);
    }
    Ok(())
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
