//! Builds small dependency-free packages with the real compiler.

use heddle_toolchain::{BuildError, BuildOptions, Built, build_plugin};
use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;

const COMPONENT_HEADER: &[u8] = b"\0asm\x0d\0\x01\0";
const MANIFEST: &str = r#"
[package]
name = "probe"
edition = "2024"
[lib]
crate-type = ["cdylib"]
[dependencies]
words = { path = "words" }
[workspace]
"#;
const SOURCE: &str = r#"
#[cfg(any(debug_assertions, not(target_feature = "simd128")))]
compile_error!("plugins are built in release, with SIMD");

#[unsafe(no_mangle)]
extern "C" fn word() -> *const u8 {
    words::WORD.as_ptr()
}
"#;

struct Plugin {
    folder: PathBuf,
    scratch: TempDir,
}

impl Plugin {
    fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        let plugin = Self { folder: scratch.path().join("a plugin's földer"), scratch };
        plugin.write("Cargo.toml", MANIFEST);
        plugin.write("src/lib.rs", SOURCE);
        plugin.write("words/Cargo.toml", "[package]\nname = 'words'\nedition = '2024'");
        plugin.write("words/src/lib.rs", r#"pub const WORD: &str = include_str!("word.txt");"#);
        plugin.write("words/src/word.txt", "first-word");
        plugin
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn try_build(&self, on_build: &dyn Fn()) -> Result<Built, BuildError> {
        let target_dir = Some(self.scratch.path().join("target"));
        build_plugin(
            &self.folder,
            &BuildOptions { target_dir, on_build: Some(on_build), kit: None },
        )
    }

    /// Also says whether cargo was needed.
    fn build(&self) -> (Built, bool) {
        let slow = Cell::new(false);
        let built = self.try_build(&|| slow.set(true)).unwrap_or_else(|error| panic!("{error}"));
        (built, slow.get())
    }

    fn error(&self) -> String {
        self.try_build(&|| ()).err().expect("the build fails").to_string()
    }
}

fn holds(built: &Built, text: &str) -> bool {
    built.component.windows(text.len()).any(|window| window == text.as_bytes())
}

#[test]
fn an_unchanged_plugin_is_returned_without_cargo() {
    let plugin = Plugin::new();
    let (first, slow) = plugin.build();
    assert!(slow && first.component.starts_with(COMPONENT_HEADER));
    assert!(first.sources.iter().all(|source| source.exists()));
    assert!(first.sources.iter().any(|source| source.ends_with("words/src/word.txt")));

    plugin.write("out/part-0", "a job's output is no source");
    let (second, slow) = plugin.build();
    assert!(!slow);
    assert!(second.component == first.component);
    assert_eq!(second.sources, first.sources);
}

#[test]
fn an_edit_in_a_dependency_reaches_the_component() {
    let plugin = Plugin::new();
    assert!(holds(&plugin.build().0, "first-word"));
    plugin.write("words/src/word.txt", "other-word");
    assert!(holds(&plugin.build().0, "other-word"));
}

#[test]
fn manifests_and_new_configuration_count_as_sources() {
    let plugin = Plugin::new();
    plugin.build();
    for name in ["Cargo.toml", "Cargo.lock", "words/Cargo.toml", ".cargo/config.toml"] {
        let text = fs::read_to_string(plugin.folder.join(name)).unwrap_or_default();
        plugin.write(name, &format!("{text}\n# edited\n"));
        assert!(plugin.build().1, "{name} changed unnoticed");
        assert!(!plugin.build().1, "{name} is still taken for changed");
    }
}

#[test]
fn an_edit_made_during_a_build_is_not_taken_for_built() {
    let plugin = Plugin::new();
    plugin.write(
        "build.rs",
        r#"fn main() {
        println!("cargo::rerun-if-changed=edited.txt");
        std::fs::write("edited.txt", "").unwrap();
    }"#,
    );
    plugin.build();
    assert!(plugin.build().1);
}

#[test]
fn simultaneous_builds_agree() {
    let plugin = Plugin::new();
    let components = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| plugin.build().0.component))
            .map(|build| build.join().unwrap())
    });
    assert!(components[0].starts_with(COMPONENT_HEADER));
    assert!(components.iter().all(|component| *component == components[0]));
}

#[test]
fn a_compile_error_shows_the_compilers_words_and_hides_the_last_good_build() {
    let plugin = Plugin::new();
    plugin.build();
    plugin.write("src/lib.rs", "pub fn broken() -> u32 { missing_name }");
    for error in [plugin.error(), plugin.error()] {
        assert!(error.contains("src/lib.rs:1:26") && error.contains("missing_name"), "{error}");
    }
}

#[test]
fn a_folder_that_is_no_plugin_is_told_what_it_lacks() {
    let plugin = Plugin::new();
    plugin.write("Cargo.toml", &MANIFEST.replace("cdylib", "rlib"));
    assert!(plugin.error().contains(r#"crate-type = ["cdylib"]"#));
    fs::remove_file(plugin.folder.join("Cargo.toml")).unwrap();
    assert!(plugin.error().contains("has no Cargo.toml"));
}

#[test]
fn a_plugins_arithmetic_is_checked_for_overflow() {
    let plugin = Plugin::new();
    plugin.write(
        "src/lib.rs",
        r#"#[unsafe(no_mangle)] extern "C" fn negate(number: i64) -> i64 { -number }"#,
    );
    assert!(holds(&plugin.build().0, "attempt to negate with overflow"));
}
