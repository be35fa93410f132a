//! The plugin that every job can use as `stock`. It has no access that other plugins lack.

mod aggregate;
mod commit;
mod csv;
mod glob;
mod select;
mod split;
#[cfg(test)]
mod tests;

heddle::plugin! {
    initializer files = split::split_files,
    committer files = commit::Files,
    map_keyed pass = select::pass,
    map_keyed filter = select::filter,
    map key = select::key,
    processor count = aggregate::Count,
    processor sum = aggregate::Sum,
}

/// For an offer that has no settings. Refusing every key leaves it free to gain some.
fn refuse_config() -> heddle::Result {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Empty {}

    heddle::config().map(|Empty {}| ())
}
