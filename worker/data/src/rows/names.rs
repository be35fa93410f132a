//! The names of columns, by position.

use std::collections::HashMap;

#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    names: Vec<Box<[u8]>>,
    positions: HashMap<Box<[u8]>, usize>,
}

impl Names {
    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.names.iter().map(|name| &**name)
    }

    /// Rows mostly have their columns in one order, so `next` is tried first, and then moved on.
    #[inline]
    pub(crate) fn find(&self, name: &[u8], next: &mut usize) -> Option<usize> {
        let is_next = self.names.get(*next).is_some_and(|known| **known == *name);
        let position = if is_next { *next } else { *self.positions.get(name)? };
        *next = position + 1;
        Some(position)
    }

    pub(crate) fn contains(&self, name: &[u8]) -> bool {
        self.positions.contains_key(name)
    }

    /// Returns its position, whether or not it is new.
    pub(crate) fn add(&mut self, name: &[u8]) -> usize {
        *self.positions.entry(name.into()).or_insert_with(|| {
            self.names.push(name.into());
            self.names.len() - 1
        })
    }
}

impl PartialEq for Names {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Names {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        let mut names = Self::default();
        all.into_iter().for_each(|name| _ = names.add(name.as_ref()));
        names
    }
}
