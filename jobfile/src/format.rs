//! The keys of inputs and outputs that say how their files are read and written.

use crate::error::{Problem, quoted};
use crate::node::{Node, Table};
use heddle_proto::plan::{
    ColumnType, Columns, Compression, Format, Header, InputFormat, OutputFormat,
};

const TYPES: &str =
    "one of text, bool, int, float, decimal, decimal(DIGITS,SCALE), date, time and timestamp";
/// For a parameter that leaves the choice open.
const AUTO: &str = "auto";

pub(crate) fn of_input(table: &Table) -> Result<InputFormat, Problem> {
    let format = InputFormat {
        format: table.optional("format", format)?.flatten(),
        columns: columns(table)?,
        delimiter: table.optional("delimiter", Node::text)?,
        encoding: table.optional("encoding", encoding)?,
        separator: table.optional("separator", separator)?,
        ignores_quotes: table.optional("quotes", Node::flag)? == Some(false),
        header: table.optional("header", header)?.unwrap_or_default(),
        skip_lines: table.optional("skip_lines", |node| node.count(0..=u32::MAX))?,
        fill_missing: table.optional("fill_missing", Node::flag)? == Some(true),
        keep_empty_rows: table.optional("keep_empty_rows", Node::flag)?,
    };
    format.check().map_err(|problem| table.blame(&problem))?;
    Ok(format)
}

/// What the keys leave open, the extensions of the output's `path` tell.
pub(crate) fn of_output(table: &Table, path: Option<&str>) -> Result<OutputFormat, Problem> {
    let stated =
        table.optional("format", |node| match Format::of_path(&format!(".{}", node.text()?)) {
            (Some(format), Some(compression)) => Ok(Some((Some(format), Some(compression)))),
            _ => Ok(format(node)?.map(|format| (Some(format), None))),
        })?;
    let (format, compression) =
        stated.flatten().unwrap_or_else(|| Format::of_path(path.unwrap_or("")));
    let compressions = Compression::ALL.map(|compression| (compression.name(), compression));
    let format = OutputFormat {
        format: format.unwrap_or_default(),
        compression: table
            .optional("compression", |node| node.choice(&compressions))?
            .or(compression),
        columns: columns(table)?,
        partition_by: table.optional("partition_by", names)?.unwrap_or_default(),
        separator: table.optional("separator", separator)?,
        omits_header: table.optional("header", Node::flag)? == Some(false),
        spreadsheet: table.optional("spreadsheet", Node::flag)? == Some(true),
    };
    format.check().map_err(|problem| table.blame(&problem))?;
    Ok(format)
}

fn format(node: &Node) -> Result<Option<Format>, Problem> {
    let formats = Format::ALL.map(|format| (format.name(), Some(format)));
    node.choice(&[&formats[..], &[(AUTO, None)]].concat())
}

/// One name may stand without brackets, so that a parameter can give it. If it is empty, there are none.
fn names(node: &Node) -> Result<Vec<String>, Problem> {
    match node.text() {
        Ok(name) => Ok(Vec::from_iter(Some(name).filter(|name| !name.is_empty()))),
        Err(problem) if node.is_text() => Err(problem),
        Err(_) => {
            node.items(&format!("{} = [\"NAME\"]", node.key))?.iter().map(Node::text).collect()
        }
    }
}

fn columns(table: &Table) -> Result<Columns, Problem> {
    let typed = table.entries_of("schema", "schema = { price = \"decimal\" }")?;
    let typed =
        typed.iter().map(|node| Ok((node.key.to_owned(), node.parse(TYPES, ColumnType::parse)?)));
    Ok(Columns {
        wanted: table.optional("columns", names)?.unwrap_or_default(),
        schema: typed.collect::<Result<_, Problem>>()?,
    })
}

fn separator(node: &Node) -> Result<u8, Problem> {
    node.parse("one ASCII character, such as \";\" or \"\\t\"", |text| match *text.as_bytes() {
        [separator] => Some(separator),
        _ => None,
    })
}

fn header(node: &Node) -> Result<Header, Problem> {
    if let Ok(names) = node.items("") {
        return names.iter().map(Node::text).collect::<Result<_, _>>().map(Header::Absent);
    }
    let is_present = node.parse("true, false or a list of names", |text| text.parse().ok())?;
    Ok(if is_present { Header::Present } else { Header::Absent(Vec::new()) })
}

fn encoding(node: &Node) -> Result<String, Problem> {
    let label = node.text()?;
    match encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok(encoding.name().into()),
        None => Err(node
            .problem(format!("unknown encoding {}", quoted(&label)))
            .help("use a name that browsers know, such as \"windows-1252\", \"utf-16le\" or \"shift_jis\"")),
    }
}
