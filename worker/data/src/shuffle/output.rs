//! What one attempt wrote to one edge, indexed for its consumers.

use super::Block;
use heddle_proto::AttemptId;
use heddle_proto::batch::Encodings;
use heddle_proto::shuffle::Part;

/// How much of a key is kept in an index or a sample.
const INDEX_KEY_BYTES: usize = 256;

pub struct EdgeOutput {
    /// Absent if nothing was emitted.
    pub encodings: Option<Encodings>,
    /// By partition, then in the order written.
    pub(super) index: Vec<Indexed>,
}

pub(super) struct Indexed {
    pub partition: u32,
    pub run: u32,
    /// Empty unless the edge is routed by range.
    pub first_key: Box<[u8]>,
    pub block: Block,
}

/// Blocks that are read one after another. On a sorted edge their keys ascend.
pub struct Run {
    /// Who to blame if a block cannot be read. Absent for a run that the reader made itself.
    pub producer: Option<AttemptId>,
    pub blocks: Vec<Block>,
}

pub(super) fn index_key(key: &[u8]) -> &[u8] {
    &key[..key.len().min(INDEX_KEY_BYTES)]
}

impl EdgeOutput {
    /// The blocks of each run that has any for this part.
    pub fn runs(&self, part: &Part) -> Vec<Vec<Block>> {
        let partitions = match part {
            Part::Partitions(partitions) => partitions.clone(),
            Part::Keys(_) => 0..1,
        };
        let start = self.index.partition_point(|entry| entry.partition < partitions.start);
        let end = self.index.partition_point(|entry| entry.partition < partitions.end);
        let same_run = |a: &Indexed, b: &Indexed| (a.partition, a.run) == (b.partition, b.run);
        let runs = self.index[start..end.max(start)].chunk_by(same_run).map(|mut run| {
            if let Part::Keys(keys) = part {
                if let Some(end) = &keys.end {
                    run = &run[..run.partition_point(|entry| *entry.first_key < **end)];
                }
                // The last block that starts below the range may reach into it.
                let below = run.partition_point(|entry| *entry.first_key < *index_key(&keys.start));
                run = &run[below.saturating_sub(1)..];
            }
            run.iter().map(|entry| entry.block.clone()).collect::<Vec<_>>()
        });
        runs.filter(|blocks| !blocks.is_empty()).collect()
    }
}
