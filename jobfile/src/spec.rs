//! A whole job file, read into checked values that remember their places.

use crate::error::{At, NOWHERE, Problem, quoted};
use crate::node::{Node, Table, check_label};
use crate::params::Params;
use crate::paths::Bases;
use crate::source::Source;
use crate::suggest::suggest;
use crate::vertex::{OutputSpec, UseSpec, VertexReader, VertexSpec};
use crate::{Options, PluginSource, STOCK, access, graph, overlap, policy, stream};
use heddle_proto::limits::{NAME_BYTES, VERTICES};
use heddle_proto::plan::{CommitMode, HttpPolicy, JobPolicy, S3Access, StreamPolicy};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const KEYS: &[&str] = &[
    "name",
    "params",
    "plugins",
    "files",
    "commit",
    "stream",
    "vertex",
    "priority",
    "failover",
    "restart",
    "slot_timeout",
    "speculation",
    "blacklist",
    "http",
    "s3",
    "secrets",
];
const MOST_SIDE_FILES: usize = 1_000;

#[derive(Debug)]
pub(crate) struct JobSpec {
    pub(crate) name: String,
    /// Those that are used, the stock plugin among them.
    pub(crate) plugins: BTreeMap<String, At<PluginSource>>,
    pub(crate) side_files: BTreeMap<String, At<PathBuf>>,
    pub(crate) commit: CommitMode,
    pub(crate) policy: JobPolicy,
    pub(crate) stream: Option<StreamPolicy>,
    pub(crate) http: HttpPolicy,
    pub(crate) s3: S3Access,
    pub(crate) secrets: BTreeSet<String>,
    /// Producers come before their consumers.
    pub(crate) vertices: Vec<VertexSpec>,
    pub(crate) outputs: Vec<OutputSpec>,
}

impl JobSpec {
    pub(crate) fn parse(source: &Source, options: &Options) -> Result<Self, Problem> {
        let document = parse_toml(&source.text)?;
        let no_params = Params::default();
        let params = read_params(&Node::root(&document, &no_params).table(KEYS, "")?, options)?;
        let root = Node::root(&document, &params).table(KEYS, "")?;
        let bases = Bases { job_file: &source.folder, caller: &options.caller };

        let name = root.optional("name", |node| {
            node.text().and_then(|name| check_label(&name, &node.span()).map(|()| name))
        })?;
        let name = name.unwrap_or_else(|| default_name(&source.path));
        let commit = root.optional("commit", |node| {
            node.choice(&[("job", CommitMode::Job), ("vertex", CommitMode::Vertex)])
        })?;
        let plugins = read_plugins(&root, &bases)?;
        let side_files = read_side_files(&root, &bases)?;
        let policy = policy::of_job(&root)?;
        let speculation = root.optional("speculation", Node::flag)?.unwrap_or_default();
        let stream = root.optional("stream", stream::of_job)?;
        let mut reader =
            VertexReader::new(&bases, &name, options.overwrite, speculation, stream.is_some());
        let vertices = (vertex_nodes(&root)?.iter())
            .map(|node| reader.read(node))
            .collect::<Result<_, _>>()?;

        let mut spec = Self {
            name: name.clone(),
            plugins,
            side_files,
            commit: commit.unwrap_or(CommitMode::Job),
            policy,
            stream,
            s3: root.optional("s3", access::s3)?.unwrap_or_default(),
            http: root.optional("http", |node| access::http(node, &bases))?.unwrap_or_default(),
            secrets: access::secrets(&root)?,
            vertices: graph::in_order(vertices)?,
            outputs: reader.into_outputs(),
        };
        overlap::check(&spec, &source.path)?;
        spec.plugins = spec.used_plugins()?;
        Ok(spec)
    }

    fn uses(&self) -> impl Iterator<Item = &UseSpec> {
        (self.vertices.iter().map(|vertex| &vertex.processor))
            .chain(self.vertices.iter().filter_map(VertexSpec::initializer))
            .chain(self.vertices.iter().filter_map(|vertex| vertex.manager.as_ref()))
            .chain(self.outputs.iter().map(|output| &output.committer))
    }

    fn used_plugins(&self) -> Result<BTreeMap<String, At<PluginSource>>, Problem> {
        let look_up = |UseSpec { plugin, span, .. }: &UseSpec| match self.plugins.get(plugin) {
            Some(source) => Ok((plugin.clone(), source.clone())),
            None => {
                let advice = suggest(plugin, "plugins", self.plugins.keys().map(String::as_str));
                Err(Problem::new(span.clone(), format!("unknown plugin {}", quoted(plugin)))
                    .help(format!("{advice}\nplugins are declared as `plugins.NAME = \"PATH\"`")))
            }
        };
        self.uses().map(look_up).collect()
    }
}

fn parse_toml(text: &str) -> Result<Spanned<DeValue<'_>>, Problem> {
    match DeTable::parse(text) {
        Ok(table) => Ok(Spanned::new(NOWHERE, DeValue::Table(table.into_inner()))),
        Err(error) => {
            let span = error.span().map_or(NOWHERE, |span| span.start..span.end.max(1));
            Err(Problem::new(span, format!("this is not valid TOML: {}", error.message())))
        }
    }
}

fn read_params(root: &Table, options: &Options) -> Result<Params, Problem> {
    let mut params = Params::default();
    let declared = root.entries_of("params", "params = { input = \"data\" }")?;
    for node in &declared {
        params.declare(node.name()?.value, node.default_value()?);
    }
    for (name, text) in &options.params {
        let place = declared.iter().find(|node| node.key == name).or(root.get("params"));
        params.set(name, text, place.map_or(NOWHERE, |node| node.key_span.clone()))?;
    }
    Ok(params)
}

fn read_plugins(
    root: &Table,
    bases: &Bases,
) -> Result<BTreeMap<String, At<PluginSource>>, Problem> {
    let stock = At { value: PluginSource::Stock, span: NOWHERE };
    let mut plugins = BTreeMap::from([(STOCK.to_owned(), stock)]);
    for node in root.entries_of("plugins", "plugins = { NAME = \"plugin.wasm\" }")? {
        if node.key == STOCK {
            return Err(node
                .key_problem("`stock` is the plugin that comes with Heddle")
                .help("give yours another name"));
        }
        let name = node.name()?.value;
        let path = bases.existing(&node, "the plugin")?;
        let source =
            if path.is_dir() { PluginSource::Folder(path) } else { PluginSource::Component(path) };
        plugins.insert(name, node.at(source));
    }
    Ok(plugins)
}

fn read_side_files(root: &Table, bases: &Bases) -> Result<BTreeMap<String, At<PathBuf>>, Problem> {
    let nodes = root.entries_of("files", "files = { NAME = \"table.txt\" }")?;
    if let Some(extra) = nodes.get(MOST_SIDE_FILES) {
        return Err(extra.key_problem(format!("a job has at most {MOST_SIDE_FILES} side files")));
    }
    let read = |node: &Node| {
        check_label(node.key, &node.key_span)?;
        if node.is_table() {
            return Err(node.expected("a path").help("put a name with a dot in it in quotes"));
        }
        let path = bases.existing(node, "the side file")?;
        if path.is_dir() {
            return Err(node
                .problem(format!("the side file {} is a folder", quoted(path.display())))
                .help("list each file that the plugin needs"));
        }
        Ok((node.key.to_owned(), node.at(path)))
    };
    nodes.iter().map(read).collect()
}

fn vertex_nodes<'a>(root: &Table<'a>) -> Result<Vec<Node<'a>>, Problem> {
    let nodes = root.entries_of("vertex", "[vertex.NAME]")?;
    if nodes.is_empty() {
        return Err(Problem::new(NOWHERE, "the job has no vertices")
            .help("add a `[vertex.NAME]` table with a `processor`"));
    }
    match nodes.get(VERTICES) {
        Some(extra) => Err(extra.key_problem(format!("a job has at most {VERTICES} vertices"))),
        None => Ok(nodes),
    }
}

/// The file's name, or its folder's if that is just `job.toml`.
fn default_name(path: &Path) -> String {
    let telling = path.file_stem().filter(|stem| *stem != "job");
    let name = telling.or_else(|| path.parent()?.file_name()).unwrap_or("job".as_ref());
    let name = name.to_string_lossy().replace(char::is_control, "_");
    name[..name.floor_char_boundary(NAME_BYTES)].to_owned()
}
