//! What can be told of a path from its names alone.

use std::path::{Component, Path, PathBuf};

/// Whether none of its names is empty, `.` or `..`.
pub fn has_plain_names(relative: &str) -> bool {
    relative.split('/').all(|name| !matches!(name, "" | "." | ".."))
}

/// Whether it starts with `/` or `s3://`, and has only plain names after that.
pub(crate) fn is_plain_absolute(path: &str) -> bool {
    path.strip_prefix('/').or(path.strip_prefix("s3://")).is_some_and(has_plain_names)
}

/// Whether `path` is `root` or inside it, name by name.
pub fn is_below(path: &str, root: &str) -> bool {
    match (path.split_once("://"), root.split_once("://")) {
        // A key has no parent, so one that seems to name it is not worked out.
        (Some((scheme, key)), Some((same, prefix))) if !path.starts_with('/') => {
            scheme == same
                && !key.starts_with('/')
                && key.split('/').all(|name| name != "..")
                && Path::new(key).starts_with(prefix)
        }
        (_, None) => path.starts_with('/') && without_dots(path).starts_with(root),
        (_, Some(_)) => false,
    }
}

/// Works out `..` by names alone.
pub fn without_dots(path: impl AsRef<Path>) -> PathBuf {
    let mut plain = PathBuf::new();
    for name in path.as_ref().components() {
        match name {
            Component::ParentDir => _ = plain.pop(),
            name => plain.push(name),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_below_a_grant_only_name_by_name() {
        for (path, root, want) in [
            ("/data/acme", "/data/acme", true),
            ("/data/acme/./in/*.txt", "/data/acme", true),
            ("/data/other/../acme/in", "/data/acme", true),
            ("/anything", "/", true),
            ("/data/acme-2/in", "/data/acme", false),
            ("/data/acme*/in", "/data/acme", false),
            ("/data/acme/../other", "/data/acme", false),
            ("/data", "/data/acme", false),
            ("s3://bucket/acme/in", "s3://bucket/acme", true),
            ("s3://bucket/acme", "s3://bucket", true),
            ("s3://bucket-2/acme", "s3://bucket", false),
            ("s3://bucket/acme/../other", "s3://bucket/acme", false),
            ("s3://bucket/acme", "/", false),
            ("/bucket/acme", "s3://bucket", false),
        ] {
            assert_eq!(is_below(path, root), want, "{path} below {root}");
        }
    }
}
