//! What `heddle inspect` tells of a component.

use super::table::Align::Left;
use super::table::table;
use crate::terminal::escape;
use heddle_proto::units::format_size;
use heddle_proto::{BlobHash, Failure};
use heddle_toolchain::Outline;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const CATALOG: &str = "heddle:plugin/catalog@";

/// An interface and one of its functions, then what a job must give a plugin that calls it.
const NEEDS: [(&str, &str, &str, &str); 5] = [
    ("heddle:plugin/http@", "send", "http", "the hosts that the job lists under `http`"),
    ("heddle:plugin/host@", "secret", "secrets", "those that the job lists under `secrets`"),
    ("heddle:plugin/host@", "read-side-file", "files", "those that the job lists under `files`"),
    ("wasi:filesystem/types@", "[method]descriptor.open-at", "file-system", "none; it is empty"),
    ("wasi:sockets/instance-network@", "instance-network", "sockets", "none; they are refused"),
];

#[derive(Serialize)]
pub(crate) struct Inspection {
    hash: String,
    bytes: u64,
    interface_version: Option<String>,
    offers: Vec<Offer>,
    imports: BTreeMap<String, BTreeSet<String>>,
    exports: Vec<String>,
    memory_bytes: u64,
    may_use: Vec<&'static str>,
    built_with: BTreeMap<String, BTreeSet<String>>,
    failure: Option<Failure>,
}

#[derive(Serialize)]
struct Offer {
    name: String,
    kind: String,
    traits: Vec<String>,
}

impl Inspection {
    pub(crate) fn new(
        component: &[u8],
        Outline { imports, exports, memory_bytes, tools }: Outline,
        offers: Result<Vec<heddle_sandbox::Offer>, Failure>,
    ) -> Self {
        let calls = |interface: &str, function: &str| {
            imports
                .iter()
                .any(|(name, used)| name.starts_with(interface) && used.contains(function))
        };
        let version = exports.iter().find_map(|name| name.strip_prefix(CATALOG));
        Self {
            hash: BlobHash::of(component).to_string(),
            bytes: component.len() as u64,
            interface_version: version.map(str::to_owned),
            may_use: NEEDS.iter().filter(|it| calls(it.0, it.1)).map(|it| it.2).collect(),
            failure: offers.as_ref().err().cloned(),
            offers: (offers.into_iter().flatten())
                .map(|offer| Offer { name: offer.name, kind: offer.kind, traits: offer.traits })
                .collect(),
            imports,
            exports,
            memory_bytes,
            built_with: tools,
        }
    }

    pub(crate) fn as_text(&self, name: &str) -> String {
        let version = self.interface_version.as_deref().unwrap_or("none");
        let tools = self.built_with.iter().map(|(tool, all)| format!("{tool} {}", joined(all)));
        let heading = [
            format!("Plugin {name}: {}, hash {}", format_size(self.bytes), self.hash),
            format!("Interface version: {version}"),
            format!("Built with: {}", Vec::from_iter(tools).join("; ")),
        ];
        let offers =
            self.offers.iter().map(|it| [it.name.clone(), it.kind.clone(), joined(&it.traits)]);
        let memory = format!("{} before it runs", format_size(self.memory_bytes));
        let needs = NEEDS.iter().filter(|need| self.may_use.contains(&need.2));
        let needs = needs.map(|(.., name, given)| [name, given].map(|text| text.to_string()));
        let needs = [["memory".into(), memory]].into_iter().chain(needs);
        // Those of WASI are many, and the same in every plugin of a language.
        let (wasi, others): (Vec<_>, Vec<_>) =
            self.imports.iter().partition(|(name, _)| name.starts_with("wasi:"));
        let packages = wasi.iter().filter_map(|(name, _)| name["wasi:".len()..].split('/').next());
        let wasi =
            (!wasi.is_empty()).then(|| ["WASI".into(), joined(BTreeSet::from_iter(packages))]);
        let imports = others.into_iter().map(|(name, used)| [name.clone(), joined(used)]);
        [
            heading.map(|line| escape(&line)).join("\n"),
            table([("OFFERS", Left), ("KIND", Left), ("TRAITS", Left)], offers),
            table([("MAY USE", Left), ("GETS", Left)], needs),
            table([("IMPORTS", Left), ("FUNCTIONS", Left)], imports.chain(wasi)),
            table([("EXPORTS", Left)], self.exports.iter().map(|name| [name.clone()])),
        ]
        .join("\n\n")
    }
}

fn joined(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(words.into_iter().map(|word| word.as_ref().to_owned())).join(", ")
}
