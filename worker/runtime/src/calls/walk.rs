//! Lists a bucket's folders ahead of a guest that walks through them, as each takes a round trip.

use heddle_storage::{Entry, Result};

const MOST_AHEAD: usize = 64;

#[derive(Default)]
pub(super) struct Walk {
    /// The folders that a walk would come to, from last to first, perhaps with their entries.
    coming: Vec<(String, Option<Vec<Entry>>)>,
    /// How many were asked for in that order. A guest that picks folders has none listed in vain.
    streak: usize,
}

impl Walk {
    /// `list_all` gives the entries of several folders at once.
    pub(super) fn list(
        &mut self,
        path: &str,
        list_all: impl Fn(&[&str]) -> Result<Vec<Vec<Entry>>>,
    ) -> Result<Vec<Entry>> {
        let known = self.coming.pop().filter(|(next, _)| next == path);
        if known.is_some() {
            self.streak += 1;
        } else {
            *self = Self::default();
        }
        let entries = match known {
            Some((_, Some(entries))) => entries,
            _ => {
                let near = self.coming.iter_mut().rev().take(MOST_AHEAD.min(self.streak / 2));
                let ahead = Vec::from_iter(near.filter(|(_, entries)| entries.is_none()));
                let paths = Vec::from_iter([path].into_iter().chain(ahead.iter().map(|it| &*it.0)));
                // A folder that cannot be listed must fail only once it is asked for.
                let listed = match list_all(&paths) {
                    Err(failure) if paths.len() == 1 => Err(failure),
                    listed => listed.or_else(|_| list_all(&[path])),
                };
                let mut listed = listed?.into_iter();
                let own = listed.next().unwrap_or_default();
                ahead.into_iter().zip(listed).for_each(|(it, entries)| it.1 = Some(entries));
                own
            }
        };
        let below = |name: &str| format!("{path}/{name}").trim_start_matches('/').to_owned();
        let folders = entries.iter().rev().filter(|entry| entry.is_folder);
        self.coming.extend(folders.map(|entry| (below(&entry.name), None)));
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::RefCell;

    /// The root has 1,000 folders, and each of them a file that is named after it.
    fn entries(path: &str) -> Vec<Entry> {
        let entry = |name, is_folder| Entry { name, is_folder, size: 0, version: String::new() };
        match path {
            "" => (0..1_000).map(|number| entry(number.to_string(), true)).collect(),
            _ => vec![entry(format!("{path}.csv"), false)],
        }
    }

    /// How many folders were listed in each round.
    fn rounds(folders: impl Iterator<Item = usize>) -> Vec<usize> {
        let (mut walk, rounds) = (Walk::default(), RefCell::new(Vec::new()));
        for path in [String::new()].into_iter().chain(folders.map(|it| it.to_string())) {
            let listed = walk.list(&path, |paths| {
                rounds.borrow_mut().push(paths.len());
                Ok(paths.iter().map(|path| entries(path)).collect())
            });
            assert_eq!(listed.unwrap(), entries(&path));
        }
        rounds.take()
    }

    #[test]
    fn a_walk_lists_each_folder_once_and_many_at_a_time() {
        let walked = rounds(0..1_000);
        assert!(walked.len() < 30 && walked.iter().sum::<usize>() == 1_001, "{walked:?}");
        assert_eq!(rounds([0, 500, 501, 7].into_iter()), [1; 5]);
    }
}
