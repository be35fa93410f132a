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
