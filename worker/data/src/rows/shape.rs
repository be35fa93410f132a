//! Picks, orders, adds to and types the columns of rows, whatever their format.

use super::cast::cast;
use super::names::Names;
use super::{Fields, NULL, Problem, Token, excerpt, in_column, put_count, put_text};
use heddle_proto::plan::{ColumnType, Columns};
use std::ops::Range;

pub(crate) struct Shape {
    /// Those that are wanted, typed or constant.
    names: Names,
    rules: Vec<Rule>,
    /// Whether the row is to have `names` and no others.
    is_picking: bool,
    /// Where each name's cell is in the row at hand.
    found: Vec<Option<Range<usize>>>,
}

#[derive(Default)]
struct Rule {
    kind: Option<ColumnType>,
    /// For a row that lacks the column.
    constant: Option<Vec<u8>>,
}

impl Shape {
    /// Gives nothing if rows would stay as they are. `constants` are names with their cells.
    pub(crate) fn new(columns: &Columns, constants: Vec<(String, Vec<u8>)>) -> Option<Self> {
        let (mut names, is_picking) =
            (Names::from_iter(&columns.wanted), !columns.wanted.is_empty());
        if !is_picking {
            let all = constants.iter().map(|it| &it.0).chain(columns.schema.iter().map(|it| &it.0));
            names = Names::from_iter(all);
        }
        let mut rules = Vec::from_iter(names.iter().map(|_| Rule::default()));
        for (name, kind) in &columns.schema {
            names.find(name.as_bytes(), &mut 0).inspect(|&at| rules[at].kind = Some(*kind));
        }
        for (name, cell) in constants {
            if let Some(at) = names.find(name.as_bytes(), &mut 0) {
                rules[at].constant = Some(cell);
            }
        }
        (!rules.is_empty()).then(|| Self {
            found: vec![None; rules.len()],
            names,
            rules,
            is_picking,
        })
    }

    pub(crate) fn wants(&self, name: &[u8]) -> bool {
        !self.is_picking || self.names.contains(name)
    }

    /// For a file whose rows all have these columns.
    pub(crate) fn check_present(&self, present: &Names) -> Result<(), Problem> {
        let mut needed = self.names.iter().zip(&self.rules).filter(|(_, it)| it.constant.is_none());
        let Some((name, _)) = needed.find(|(name, _)| !present.contains(name)) else {
            return Ok(());
        };
        let shown = Vec::from_iter(present.iter().take(20).map(excerpt)).join(", ");
        let more = if present.len() > 20 { " and more" } else { "" };
        Err(format!("has no column {}; it has {shown}{more}", excerpt(name)))
    }

    pub(crate) fn apply(&mut self, row: &[u8], out: &mut Vec<u8>) -> Result<(), Problem> {
        let (mut fields, mut next, mut count, start) = (Fields::of(row)?, 0, 0, out.len());
        self.found.fill(None);
        out.push(0);
        while let Some((name, cell)) = fields.next()? {
            let at = self.names.find(name, &mut next);
            if let Some(at) = at {
                let offset = cell.as_ptr().addr() - row.as_ptr().addr();
                self.found[at] = Some(offset..offset + cell.len());
            }
            if !self.is_picking {
                put(name, cell, at.and_then(|at| self.rules[at].kind), out)?;
                count += 1;
            }
        }
        for ((name, rule), found) in self.names.iter().zip(&self.rules).zip(&self.found) {
            let cell = match (found, &rule.constant) {
                (Some(span), _) if self.is_picking => &row[span.clone()],
                (None, Some(constant)) => constant,
                (None, None) => NULL,
                (Some(_), _) => continue,
            };
            put(name, cell, rule.kind, out)?;
            count += 1;
        }
        put_count(Token::Struct(count), start, out);
        Ok(())
    }
}

fn put(
    name: &[u8],
    cell: &[u8],
    kind: Option<ColumnType>,
    out: &mut Vec<u8>,
) -> Result<(), Problem> {
    put_text(name, out);
    match kind {
        Some(kind) => cast(cell, kind, out).map_err(in_column(name))?,
        None => out.extend_from_slice(cell),
    }
    Ok(())
}
