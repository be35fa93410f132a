//! What each command does, once its arguments are parsed.

mod answer;
mod bundles;
pub(crate) mod check;
pub(crate) mod completions;
pub(crate) mod drain;
pub(crate) mod inspect;
pub(crate) mod project;
pub(crate) mod query;
pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod stream;
pub(crate) mod submit;
pub(crate) mod tenant;
pub(crate) mod test;
