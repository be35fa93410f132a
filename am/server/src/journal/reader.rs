//! Reads the journal from its end, back to the last snapshot or to what is already known.

use super::segment::{self, Kind, Segment};
use super::{Journal, State};
use crate::sealed::Problem;
use heddle_proto::Failure;
use std::sync::atomic::Ordering;

impl Journal {
    /// Takes in what other AMs have written. It changes nothing in the store.
    pub(crate) async fn catch_up(&mut self) -> Result<(), Failure> {
        let mut end = self.end().await?;
        let newest_first = loop {
            match self.read_back_from(end).await {
                Ok(Some(segments)) => break segments,
                Ok(None) => self.state = State::default(),
                // A leader's snapshot may have replaced the segments that were being read.
                Err(failure) => {
                    if std::mem::replace(&mut end, self.end().await?) == end {
                        return Err(failure);
                    }
                }
            }
        };
        for Segment { header, facts, bytes } in newest_first.into_iter().rev() {
            if matches!(header.kind, Kind::Snapshot { .. }) {
                self.state = State::default();
            }
            facts.iter().for_each(|fact| self.state.ledger.apply(fact));
            self.state.advance(header, bytes);
        }
        self.next.store(end + 1, Ordering::SeqCst);
        Ok(())
    }

    async fn end(&self) -> Result<u64, Failure> {
        let numbers = self.store.persist(|| segment::numbers(&self.store)).await?;
        Ok(numbers.into_iter().max().unwrap_or(0))
    }

    /// `None` if the journal does not continue from the last segment that is known.
    async fn read_back_from(&self, end: u64) -> Result<Option<Vec<Segment>>, Failure> {
        let (mut number, mut segments) = (end, Vec::new());
        while number > self.state.last {
            let path = segment::path(number);
            let file = self.store.persist(|| self.store.read(&path)).await?;
            match file.ok_or(Problem::Missing).and_then(|file| segment::decode(&file, number)) {
                Ok(segment) => {
                    let is_snapshot = matches!(segment.header.kind, Kind::Snapshot { .. });
                    number = segment.header.previous;
                    segments.push(segment);
                    if is_snapshot {
                        return Ok(Some(segments));
                    }
                }
                Err(Problem::Damaged) if number == end => number -= 1,
                Err(problem) => return Err(problem.explain(&self.store, &path)),
            }
        }
        Ok((number == self.state.last).then_some(segments))
    }
}
