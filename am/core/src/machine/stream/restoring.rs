//! What the latest checkpoint means for a job's vertices, for its new attempts, and for its users.

use super::super::{Context, Layout, VertexEvent};
use super::{Coordinator, fit};
use crate::api::Subject;
use crate::{Fact, Listing};
use heddle_proto::control::Split;
use heddle_proto::status::Metrics;
use heddle_proto::stream::{Restore, TaskSnapshot};
use heddle_proto::{Failure, JobId, VertexId};
use std::sync::Arc;

impl Coordinator {
    /// Repeating it is harmless, but would cost every task a look at each checkpoint.
    pub(super) fn announce_saved(&mut self, cx: &mut Context) {
        let members = &self.cast.members;
        let saved = members.values().filter(|member| member.saved.is_some()).count();
        if std::mem::replace(&mut self.announced, saved) == saved && !self.past.is_over {
            return;
        }
        for (&vertex, member) in members {
            let tasks = member.saved.as_ref().map(|saved| saved.len() as u32);
            cx.tell_vertex(vertex, VertexEvent::Saved { tasks, listed: tasks.is_some() });
        }
        for vertex in self.needless(cx.layout) {
            cx.tell_vertex(vertex, VertexEvent::Retire);
        }
    }

    pub(super) fn record_listing(&mut self, vertex: VertexId, splits: &[Split], cx: &mut Context) {
        let planned = cx.layout.plan.vertex(vertex);
        let is_saved = self.cast.members.get(&vertex).is_none_or(|it| it.saved.is_some());
        if planned.kafka_input().is_none() || is_saved || self.listing_of(vertex, cx).is_some() {
            return;
        }
        let (vertex, source) = (planned.name.clone(), fit::source_of(planned));
        let listing = Arc::new(Listing { vertex, source, splits: splits.to_vec() });
        self.past.listings.push(listing.clone());
        self.unrecorded += 1;
        cx.journal(Subject::Listing, Fact::Listed { job: cx.job, listing });
    }

    pub(super) fn recall_listings(&mut self, cx: &mut Context) {
        for vertex in cx.layout.checkpointed() {
            if let Some(listing) = self.listing_of(vertex, cx)
                && let Some(member) = self.cast.members.get_mut(&vertex)
                && member.saved.is_none()
                && member.splits.take_listing(listing.splits.clone()).is_ok()
            {
                cx.tell_vertex(vertex, VertexEvent::Saved { tasks: None, listed: true });
            }
        }
    }

    fn listing_of(&self, vertex: VertexId, cx: &Context) -> Option<Arc<Listing>> {
        let planned = cx.layout.plan.vertex(vertex);
        let (name, source) = (&planned.name, fit::source_of(planned));
        self.past.listings.iter().find(|it| (&it.vertex, &it.source) == (name, &source)).cloned()
    }

    /// The vertices whose work the checkpoint holds the outcome of.
    fn needless(&self, layout: &Layout) -> Vec<VertexId> {
        let all = 0..layout.plan.vertices.len() as u32;
        let mut needed = vec![false; all.len()];
        let mut found = Vec::new();
        for (&vertex, member) in self.cast.members.iter().filter(|_| !self.past.is_over) {
            needed[vertex as usize] = true;
            if member.saved.is_none() {
                found.extend(layout.plan.edges_into(vertex).map(|(_, edge)| edge.from));
            }
            if member.saved.is_none() || layout.follows(vertex) {
                found.extend(layout.plan.vertex(vertex).input.iter().flat_map(|it| &it.after));
            }
        }
        while let Some(vertex) = found.pop() {
            if !layout.is_checkpointed(vertex)
                && !std::mem::replace(&mut needed[vertex as usize], true)
            {
                found.extend(&layout.gangs.of(vertex).vertices);
                found.extend(layout.plan.edges_into(vertex).map(|(_, edge)| edge.from));
                found.extend(layout.plan.vertex(vertex).input.iter().flat_map(|it| &it.after));
            }
        }
        all.filter(|&vertex| !needed[vertex as usize]).collect()
    }

    /// Gives what each task of a checkpointed vertex starts from.
    pub(crate) fn restorer(
        &self,
        vertex: VertexId,
        cx: &Context,
    ) -> Option<impl Fn(u32) -> Restore + use<>> {
        let member = self.cast.members.get(&vertex)?;
        let bare = |task: &Arc<TaskSnapshot>| match task.splits.is_empty() {
            true => task.clone(),
            false => Arc::new(TaskSnapshot { splits: Vec::new(), ..TaskSnapshot::clone(task) }),
        };
        let saved: Vec<_> = member.saved.iter().flatten().map(bare).collect();
        let is_same_size = member.tasks() == Some(saved.len() as u32);
        let (hands, more_splits) = (member.splits.hands(), cx.layout.follows(vertex));
        let folder = Arc::<str>::from(cx.config.checkpoint_folder(cx.job));
        let checkpoint = self.past.latest().map(|checkpoint| checkpoint.id);
        Some(move |task: u32| Restore {
            folder: folder.clone(),
            checkpoint,
            tasks: saved.len() as u32,
            snapshots: if is_same_size {
                vec![saved[task as usize].clone()]
            } else {
                saved.clone()
            },
            splits: hands[task as usize].clone(),
            more_splits,
        })
    }

    /// Adds what the checkpoint counted for the tasks that have neither finished nor `reported`.
    pub(crate) fn add_saved_metrics(
        &self,
        vertex: VertexId,
        reported: impl Fn(u32) -> bool,
        metrics: &mut Metrics,
    ) {
        let Some(member) = self.cast.members.get(&vertex) else { return };
        for (index, snapshot) in (0u32..).zip(member.saved.iter().flatten()) {
            let heir = member.tasks().and_then(|tasks| index.checked_rem(tasks)).unwrap_or(index);
            if !member.has_finished(heir) && !reported(heir) {
                metrics.add(&snapshot.metrics);
            }
        }
    }

    /// Says how to go on, now that the latest checkpoint is found to be damaged.
    pub(crate) fn advise(&self, job: JobId, failure: &mut Failure) {
        let Some(damaged) = self.past.latest().map(|checkpoint| checkpoint.id) else { return };
        failure.context.push(format!("restoring checkpoint {damaged}"));
        let older = self.past.retained.iter().rev().find(|checkpoint| checkpoint.id < damaged);
        failure.fix = Some(match older.map(|checkpoint| checkpoint.id) {
            Some(id) => format!(
                "go on from an older checkpoint with `heddle submit --from {job}@{id}`, or with \
                 `heddle run --from {id}`; the records read since checkpoint {id} are read again, so \
                 first delete the files that later checkpoints committed, or their records appear twice"
            ),
            None => {
                "no older checkpoint is kept: go on from a savepoint with `heddle submit --from \
                     NAME`, which repeats the output since then, or start the job afresh"
                    .to_owned()
            }
        });
    }
}
