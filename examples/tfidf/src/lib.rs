//! Ranks each document's terms by TF-IDF: the term's share of the document's words, times the
//! logarithm of all documents over those that have the term.
//!
//! Words are found by `unicode-segmentation` and stemmed by `rust-stemmers`, both as they are on
//! crates.io. No task holds more than one document in memory, however common a term is.

use heddle::{Combiner, Error, Group, Input, Output, Processor, Record, Result, Task};
use rust_stemmers::{Algorithm, Stemmer};
use serde::Deserialize;
use std::collections::BTreeMap;
use unicode_segmentation::UnicodeSegmentation;

heddle::plugin! { processor terms = Terms, processor weigh = Weigh, processor rank = Rank }

/// No word is longer. Encoded data is, and could pass the limit for a key.
const WORD_BYTES: usize = 100;

struct Terms {
    stemmer: Stemmer,
    postings: Output,
    spread: Combiner<u64>,
    corpus: Combiner<u64>,
}

impl Processor for Terms {
    fn open(task: &Task) -> Result<Self> {
        Ok(Self {
            stemmer: Stemmer::create(Algorithm::English),
            postings: task.output_named("postings")?,
            spread: task.combiner_named("spread")?,
            corpus: task.combiner_named("corpus")?,
        })
    }

    fn record(&mut self, record: Record) -> Result {
        let line: &str = record.value()?;
        if line.trim().is_empty() {
            return Ok(());
        }
        let (name, text) = (line.split_once('\t'))
            .ok_or_else(|| Error::fatal("expected a document's name, a tab and its text"))?;
        let text = text.to_lowercase().replace('’', "'");
        let (mut counts, mut words) = (BTreeMap::<_, u32>::new(), 0);
        for word in text.unicode_words().filter(|word| word.len() <= WORD_BYTES) {
            *counts.entry(self.stemmer.stem(word)).or_default() += 1;
            words += 1;
        }
        for (term, count) in counts {
            self.postings.emit(&*term, (name.trim(), f64::from(count) / f64::from(words)));
            self.spread.add(&*term, 1);
        }
        self.corpus.add("documents", 1);
        Ok(())
    }
}

struct Weigh {
    documents: u64,
    postings: Input,
    spread: Input,
    out: Output,
}

impl Processor for Weigh {
    const GROUPED: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let (postings, spread) = (task.input("postings")?, task.input("spread")?);
        Ok(Self { documents: 0, postings, spread, out: task.output() })
    }

    /// The broadcast from `corpus`, which comes before any group.
    fn record(&mut self, total: Record) -> Result {
        self.documents = total.value()?;
        Ok(())
    }

    fn group(&mut self, group: Group) -> Result {
        let term: &str = group.key()?;
        let having: u64 = group.values_from::<u64>(self.spread).sum();
        let rarity = (self.documents as f64 / having as f64).ln();
        for (document, share) in group.values_from::<(String, f64)>(self.postings) {
            self.out.emit(document, (term, share * rarity));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Config {
    top: usize,
}

struct Rank {
    top: usize,
    out: Output,
}

impl Processor for Rank {
    const GROUPED: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let Config { top } = heddle::config()?;
        Ok(Self { top, out: task.output() })
    }

    fn group(&mut self, group: Group) -> Result {
        let document: &str = group.key()?;
        let mut terms: Vec<(String, f64)> = group.values().collect();
        terms.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        for (rank, (term, score)) in (1..).zip(terms).take(self.top) {
            self.out.emit((document, rank, term), format!("{score:.4}"));
        }
        Ok(())
    }
}
