//! Rows of CSV, JSON Lines and Parquet files, as `docs/encodings.md` specifies.
//!
//! Read one with [`Row`]. To write one, emit any struct or map as a value.

mod read;
mod scalars;

pub use scalars::{Date, Decimal, Time, Timestamp};

use crate::encoding::Role;
use crate::{Decode, Encoding, Error, Raw, Result};
use serde::Deserialize;

/// A row, read as a struct or a map whose fields are named for its columns.
///
/// A cell of text becomes a number or a `bool` only where the field asks for one, so `007` stays as
/// it is in a `String`. An `Option` is `None` for a null, an empty cell and a missing column. Columns
/// that have no field are passed over.
///
/// ```
/// use heddle::{Output, Result, Row};
///
/// heddle::plugin! { map revenue }
///
/// #[derive(serde::Deserialize)]
/// struct Order<'a> {
///     customer: &'a str,
///     cents: u64,
///     discount: Option<u64>,
/// }
///
/// fn revenue(Row(order): Row<Order>, out: &mut Output) -> Result {
///     out.emit(order.customer, order.cents - order.discount.unwrap_or(0));
///     Ok(())
/// }
/// # fn main() {}
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<T>(pub T);

impl<'a, T: Deserialize<'a>> Decode<'a> for Row<T> {
    fn decode(cell: Raw<'a>, role: Role) -> Result<Self> {
        let name = std::any::type_name::<T>();
        if cell.encoding != Encoding::MSGPACK {
            return Err(Error::misuse(format_args!(
                "cannot read a {role} of encoding `{}` as a row of `{name}`; give the input a \
                 `format` that has rows, such as \"csv\"",
                cell.encoding
            )));
        }
        read::read(cell.bytes).map(Row).map_err(|problem| {
            Error::fatal(format_args!("cannot read the row as `{name}`: {problem}"))
        })
    }
}
