//! The `heddle` binary, as users run it.

mod support;
